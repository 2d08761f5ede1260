/* Softmaxes and normalisations. Statistics are taken in at least 32 bits, whatever stash_type asks. */
#include "ops/expression.h"

enum { LONG_AXIS = 8192 };

static kiln_view square(kiln_builder *b, kiln_view x) { return kiln_mul(b, x, x); }

static kiln_view root_of_sum(kiln_builder *b, kiln_view x, double epsilon) {
    return kiln_unary(b, KILN_OP_SQRT, kiln_binary_scalar(b, KILN_OP_ADD, x, epsilon));
}

typedef struct moments {
    kiln_view mean, variance;
} moments;

static moments moments_of(kiln_builder *b, kiln_view x, uint32_t axes) {
    const kiln_view mean = kiln_reduce(b, KILN_MEAN, x, axes);
    return (moments){mean, kiln_reduce(b, KILN_MEAN, square(b, kiln_sub(b, x, mean)), axes)};
}

/* The axes [first, end) that a softmax spans: before opset 13, all from `axis` on. */
static int softmax_axes(kiln_builder *b, kiln_view x, int *end) {
    const bool single = kiln_opset(b) >= 13;
    const int first = kiln_axis(b, kiln_attr_int(b, "axis", single || x.rank == 1 ? -1 : 1), x.rank);
    *end = single ? first + 1 : x.rank;
    return first;
}

static void lower_softmax(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    int end = 0;
    const int first = softmax_axes(b, x, &end);
    if (kiln_variant(b) != KILN_SOFTMAX || end != first + 1 || x.shape[first] < LONG_AXIS || x.stride[first] == 1) {
        kiln_output(b, 0, kiln_normalize(b, kiln_variant(b), x, first, end, 0));
        return;
    }
    /* The fused step would gather each long line from all over memory. */
    const kiln_view wide = kiln_widen(b, x);
    const kiln_view powers =
        kiln_unary(b, KILN_OP_EXP, kiln_sub(b, wide, kiln_reduce(b, KILN_MAXIMUM, wide, 1U << first)));
    const kiln_view scale = kiln_div(b, kiln_scalar(b, wide.type, 1), kiln_reduce(b, KILN_SUM, powers, 1U << first));
    kiln_output(b, 0, kiln_cast(b, kiln_mul(b, powers, scale), x.type));
}

static void lower_hardmax(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    int end = 0;
    const int first = softmax_axes(b, x, &end);
    if (!kiln_view_count(&x)) {
        kiln_output(b, 0, x);
        return;
    }
    const int64_t length = kiln_extent(x, first, end);
    const kiln_view lines =
        kiln_reshape(b, x, KILN_INTS(kiln_extent(x, 0, first), length, kiln_extent(x, end, x.rank)));
    const kiln_view chosen = kiln_binary(b, KILN_OP_EQUAL, kiln_reduce(b, KILN_ARG_MAXIMUM, lines, 1U << 1),
                                         kiln_along(b, kiln_iota(b, KILN_I32, length), 1, 3));
    kiln_output(b, 0, kiln_reshape(b, kiln_cast(b, chosen, x.type), KILN_SHAPE_OF(x)));
}

/* A parameter of BatchNormalization: one for each channel, or with spatial = 0 for each element of a sample. */
static kiln_view batch_parameter(kiln_builder *b, int index, kiln_view x, bool spatial) {
    static const char *const names[] = {"X", "scale", "B", "mean", "var"};
    const kiln_view parameter = kiln_cast(b, kiln_input(b, index), x.type);
    if (spatial || parameter.rank == 1) return kiln_per_channel(b, parameter, x, names[index]);
    kiln_require_shape(b, parameter, (kiln_ints){x.rank - 1, x.shape + 1}, names[index]);
    return kiln_unsqueeze(b, parameter, 0);
}

static void output_running_average(kiln_builder *b, int index, kiln_view before, kiln_view now) {
    const double momentum = kiln_attr_float(b, "momentum", 0.9F);
    const kiln_view given = kiln_input(b, index + 2);
    const kiln_view after = kiln_add(b, kiln_scaled(b, before, momentum), kiln_scaled(b, now, 1 - momentum));
    kiln_output(b, index, kiln_cast(b, kiln_reshape(b, after, KILN_SHAPE_OF(given)), given.type));
    kiln_output(b, index + 2, kiln_cast(b, kiln_reshape(b, now, KILN_SHAPE_OF(given)), given.type));
}

static void lower_batch_normalization(kiln_builder *b) {
    const kiln_view input = kiln_input(b, 0);
    const kiln_view x = kiln_widen(b, input.rank == 1 ? kiln_unsqueeze(b, input, 1) : input);
    kiln_require(b, x.rank >= 2, "the input is a scalar");
    const bool spatial = kiln_attr_int(b, "spatial", 1);
    moments used = {batch_parameter(b, 3, x, spatial), batch_parameter(b, 4, x, spatial)};
    if (kiln_opset(b) >= 14 ? kiln_attr_int(b, "training_mode", 0) : kiln_has_output(b, 1)) {
        const moments batch = moments_of(b, x, spatial ? (1U << x.rank) - 3 : 1);
        output_running_average(b, 1, used.mean, batch.mean);
        output_running_average(b, 2, used.variance, batch.variance);
        used = batch;
    }
    const kiln_view deviation = root_of_sum(b, used.variance, kiln_attr_float(b, "epsilon", 1e-5F));
    const kiln_view scale = kiln_div(b, batch_parameter(b, 1, x, spatial), deviation);
    const kiln_view shift = kiln_sub(b, batch_parameter(b, 2, x, spatial), kiln_mul(b, used.mean, scale));
    kiln_output(b, 0, kiln_reshape(b, kiln_cast(b, kiln_affine(b, x, scale, shift), input.type), KILN_SHAPE_OF(input)));
}

/* Also RMSNormalization, and ONNX Runtime's earlier name for it, whose second output is the inverse deviation. */
static void lower_layer_normalization(kiln_builder *b) {
    const kiln_view input = kiln_input(b, 0), x = kiln_widen(b, input), scale = kiln_input(b, 1);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", -1), x.rank);
    const double epsilon = kiln_attr_float(b, "epsilon", 1e-5F);
    const bool centred = kiln_variant(b) == KILN_STANDARDIZE;
    const kiln_view y = kiln_normalize(b, kiln_variant(b), x, axis, x.rank, epsilon);
    kiln_output(b, 0, kiln_cast(b, kiln_affine(b, y, scale, kiln_optional_input(b, 2)), scale.type));
    if (kiln_output_count(b) < 2) return;

    const kiln_type stash = kiln_attr_type(b, "stash_type", KILN_F32);
    const uint32_t axes = (1U << x.rank) - (1U << axis);
    const moments taken = moments_of(b, x, axes);
    const kiln_view spread = centred ? taken.variance : kiln_reduce(b, KILN_MEAN, square(b, x), axes);
    const kiln_view inverse = kiln_div(b, kiln_scalar(b, x.type, 1), root_of_sum(b, spread, epsilon));
    if (centred) kiln_output(b, 1, kiln_cast(b, taken.mean, stash));
    kiln_output(b, centred ? 2 : 1, kiln_cast(b, inverse, stash));
}

/* From [N, C, 1], the mean of each group's channels, for each of them. */
static kiln_view group_means(kiln_builder *b, kiln_view x, int64_t groups) {
    const kiln_view grouped = kiln_reshape(b, x, KILN_INTS(x.shape[0], groups, x.shape[1] / groups));
    const kiln_view means = kiln_broadcast(b, kiln_reduce(b, KILN_MEAN, grouped, 1U << 2), KILN_SHAPE_OF(grouped));
    return kiln_reshape(b, means, KILN_SHAPE_OF(x));
}

/* Where the groups are not contiguous, as with channels last, two reductions read x in place, which beats transposing
 * it for the fused step and back. */
kiln_view kiln_node_group_norm(kiln_builder *b, kiln_view x, int64_t groups) {
    const double epsilon = kiln_attr_float(b, "epsilon", 1e-5F);
    const int64_t pixels = kiln_extent(x, 2, x.rank);
    if (!groups || !kiln_view_count(&x)) return x;
    if (kiln_view_is_dense(&x)) {
        const kiln_view rows = kiln_reshape(b, x, KILN_INTS(x.shape[0], groups, x.shape[1] / groups * pixels));
        return kiln_reshape(b, kiln_normalize(b, KILN_STANDARDIZE, rows, 2, 3, epsilon), KILN_SHAPE_OF(x));
    }
    const kiln_view lines = kiln_reshape(b, x, KILN_INTS(x.shape[0], x.shape[1], pixels));
    const kiln_view mean = group_means(b, kiln_reduce(b, KILN_MEAN, lines, 1U << 2), groups);
    const kiln_view squares = square(b, kiln_sub(b, lines, mean));
    const kiln_view variance = group_means(b, kiln_reduce(b, KILN_MEAN, squares, 1U << 2), groups);
    const kiln_view inverse = kiln_div(b, kiln_scalar(b, x.type, 1), root_of_sum(b, variance, epsilon));
    return kiln_reshape(b, kiln_mul(b, kiln_sub(b, lines, mean), inverse), KILN_SHAPE_OF(x));
}

/* The node's input `index`, which has a value for each of `count` runs of y's channels, along those channels. */
static kiln_view per_group(kiln_builder *b, int index, int64_t count, kiln_view y, const char *name) {
    const kiln_view values = kiln_input(b, index);
    kiln_require_shape(b, values, KILN_INTS(count), name);
    const kiln_view repeated =
        kiln_broadcast(b, kiln_unsqueeze(b, values, 1), KILN_INTS(count, y.shape[1] / kiln_max(count, 1)));
    return kiln_along(b, kiln_reshape(b, repeated, KILN_INTS(y.shape[1])), 1, y.rank);
}

static void output_groups(kiln_builder *b, kiln_view x, int64_t groups, int64_t parameters) {
    const kiln_view input = kiln_input(b, 0), y = kiln_node_group_norm(b, kiln_widen(b, x), groups);
    const kiln_view scale = per_group(b, 1, parameters, y, "scale"), bias = per_group(b, 2, parameters, y, "the bias");
    kiln_output(b, 0, kiln_reshape(b, kiln_cast(b, kiln_affine(b, y, scale, bias), input.type), KILN_SHAPE_OF(input)));
}

/* PyTorch writes a group norm as an instance norm between two reshapes, which would undo channels last. */
static void lower_instance_normalization(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), picture = kiln_before_reshape(b, x);
    kiln_require(b, x.rank >= 3, "the input has rank %d, and so no spatial axis", x.rank);
    const int64_t groups = x.shape[1];
    const bool grouped =
        picture.rank >= 3 && picture.shape[0] == x.shape[0] && groups && picture.shape[1] % groups == 0;
    output_groups(b, grouped ? picture : x, groups, groups);
}

static void lower_group_normalization(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    kiln_require(b, x.rank >= 2, "the input has rank %d, and so no channel axis", x.rank);
    kiln_required_int(b, "num_groups");
    const int64_t groups = kiln_group_count(b, "num_groups", x.shape[1]);
    output_groups(b, x, groups, kiln_opset(b) >= 21 ? x.shape[1] : groups);
}

static void lower_lp_normalization(kiln_builder *b) {
    const kiln_view input = kiln_input(b, 0), x = kiln_widen(b, input);
    const int64_t p = kiln_attr_int(b, "p", 2);
    kiln_require(b, p == 1 || p == 2, "p = %lld, but must be 1 or 2", (long long)p);
    const uint32_t axis = 1U << kiln_axis(b, kiln_attr_int(b, "axis", -1), x.rank);
    kiln_view norm = kiln_reduce(b, KILN_SUM, p == 1 ? kiln_unary(b, KILN_OP_ABS, x) : square(b, x), axis);
    if (p == 2) norm = kiln_unary(b, KILN_OP_SQRT, norm);
    const kiln_view vanishes = kiln_binary_scalar(b, KILN_OP_EQUAL, norm, 0);
    kiln_output(b, 0, kiln_cast(b, kiln_select(b, vanishes, norm, kiln_div(b, x, norm)), input.type));
}

static void lower_mean_variance_normalization(kiln_builder *b) {
    const kiln_view input = kiln_input(b, 0), x = kiln_widen(b, input);
    const kiln_ints listed = kiln_has_attr(b, "axes") ? kiln_attr_ints(b, "axes") : KILN_INTS(0, 2, 3);
    uint32_t axes = listed.count ? 0 : (1U << x.rank) - 1;
    for (int i = 0; i < listed.count; i++) axes |= 1U << kiln_axis(b, listed.at[i], x.rank);
    const moments taken = moments_of(b, x, axes);
    const kiln_view deviation = kiln_binary_scalar(b, KILN_OP_ADD, kiln_unary(b, KILN_OP_SQRT, taken.variance),
                                                   kiln_attr_float(b, "epsilon", 1e-9F));
    kiln_output(b, 0, kiln_cast(b, kiln_div(b, kiln_sub(b, x, taken.mean), deviation), input.type));
}

static void lower_lrn(kiln_builder *b) {
    const kiln_view input = kiln_input(b, 0), x = kiln_widen(b, input);
    kiln_require(b, x.rank >= 2, "the input has rank %d, and so no channel axis", x.rank);
    const int64_t size = kiln_required_int(b, "size"), channels = x.shape[1];
    kiln_require(b, size >= 1 && size <= INT32_MAX, "size = %lld is out of range", (long long)size);
    kiln_require(b, channels <= INT32_MAX, "%lld channels are too many", (long long)channels);
    const int64_t taps = kiln_min(size, channels);
    int32_t *positions = kiln_scratch(b, channels * taps, sizeof *positions);
    double *weights = kiln_scratch(b, channels * taps, sizeof *weights);
    const double weight = kiln_attr_float(b, "alpha", 1e-4F) / (double)size;
    for (int64_t c = 0; c < channels; c++) {
        const int64_t first = kiln_max(c - (size - 1) / 2, 0), last = kiln_min(c + size / 2, channels - 1);
        for (int64_t t = 0; t < taps; t++) {
            positions[c * taps + t] = (int32_t)kiln_min(first + t, last);
            weights[c * taps + t] = first + t <= last ? weight : 0;
        }
    }
    const kiln_view sums = kiln_weighted_sums(b, square(b, x), 1, channels, kiln_max(taps, 1), positions, weights);
    const kiln_view base = kiln_binary_scalar(b, KILN_OP_ADD, sums, kiln_attr_float(b, "bias", 1));
    const kiln_view factor = kiln_binary_scalar(b, KILN_OP_POW, base, -kiln_attr_float(b, "beta", 0.75));
    kiln_output(b, 0, kiln_cast(b, kiln_mul(b, x, factor), input.type));
}

static void lower_dropout(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    if (kiln_has_input(b, 2) && kiln_read_int(b, kiln_input(b, 2)) &&
        (!kiln_has_input(b, 1) || kiln_read_double(b, kiln_input(b, 1)) != 0))
        kiln_unsupported(b, "training_mode asks for a random mask; export the model for inference");
    kiln_output(b, 0, x);
    kiln_output(b, 1, kiln_filled(b, kiln_opset(b) < 10 ? x.type : KILN_BOOL, KILN_SHAPE_OF(x), 1));
}

static const kiln_op rows[] = {
    {"BatchNormalization", 1, 5, 5, lower_batch_normalization},
    {"Dropout", 1, 1, 3, lower_dropout},
    {"GroupNormalization", 18, 3, 3, lower_group_normalization},
    {"Hardmax", 1, 1, 1, lower_hardmax},
    {"InstanceNormalization", 1, 3, 3, lower_instance_normalization},
    {"LRN", 1, 1, 1, lower_lrn},
    /* ONNX Runtime's optimiser writes this at any opset. */
    {"LayerNormalization", 1, 2, 3, lower_layer_normalization, .variant = KILN_STANDARDIZE},
    {"LogSoftmax", 1, 1, 1, lower_softmax, .variant = KILN_LOG_SOFTMAX},
    {"LpNormalization", 1, 1, 1, lower_lp_normalization},
    {"MeanVarianceNormalization", 9, 1, 1, lower_mean_variance_normalization},
    {"RMSNormalization", 23, 2, 2, lower_layer_normalization, .variant = KILN_RMS},
    {"SimplifiedLayerNormalization", 1, 2, 2, lower_layer_normalization, .variant = KILN_RMS},
    {"Softmax", 1, 1, 1, lower_softmax, .variant = KILN_SOFTMAX},
};
KILN_OP_FAMILY(kiln_normalization_ops, "", rows);
