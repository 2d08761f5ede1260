/* Layers that reduce or normalise. */
#include "import/ncnn/ncnn.h"

static int import_batch_norm(ncnn_importer *n, int x) {
    enum { SLOPE, MEAN, VARIANCE, BIAS };
    int arrays[4];
    for (int i = 0; i < 4; i++) arrays[i] = ncnn_channel_weights(n, ncnn_positive(n, 0, 0), 1);
    x = NCNN_OP(n, "BatchNormalization", x, arrays[SLOPE], arrays[BIAS], arrays[MEAN], arrays[VARIANCE]);
    kiln_edit_float(&n->e, "epsilon", ncnn_float(n, 1, 0));
    return x;
}

/* Normalises the last axis of the input seen as `shape`, and yields the result in that shape. */
static int normalize_rows(ncnn_importer *n, int x, int shape, int epsilon_id) {
    const int one = kiln_edit_array(&n->e, NULL, KILN_F32, 1, (int64_t[]){1}, (float[]){1});
    x = NCNN_OP(n, n->type->formula, NCNN_OP(n, "Reshape", x, shape), one);
    kiln_edit_float(&n->e, "epsilon", ncnn_float(n, epsilon_id, 0.001F));
    return x;
}

static int apply_affine(ncnn_importer *n, int x, int64_t count, int rank, int flag_id) {
    if (!ncnn_int(n, flag_id, 1)) return x;
    x = NCNN_OP(n, "Mul", x, ncnn_channel_weights(n, count, rank));
    return strcmp(n->type->name, "RMSNorm") ? NCNN_OP(n, "Add", x, ncnn_channel_weights(n, count, rank)) : x;
}

static int shaped_as(ncnn_importer *n, int y, int x) { return NCNN_FORMULA(n, "Reshape(y, Shape(x))", y, x); }

static int import_instance_norm(ncnn_importer *n, int x) {
    const int y = normalize_rows(n, x, NCNN_INTS(n, 0, 0, -1), 1);
    return apply_affine(n, shaped_as(n, y, x), ncnn_int(n, 0, 0), n->rank, 2);
}

static int import_group_norm(ncnn_importer *n, int x) {
    const int y = normalize_rows(n, x, NCNN_INTS(n, 0, ncnn_positive(n, 0, 1), -1), 2);
    return apply_affine(n, shaped_as(n, y, x), ncnn_int(n, 1, 0), n->rank, 3);
}

static int import_layer_norm(ncnn_importer *n, int x) {
    const int64_t size = ncnn_int(n, 0, 0);
    const int shape = size ? NCNN_INTS(n, 0, -1, size) : NCNN_FORMULA(n, "[0, -1, dim(x, -1)]", x);
    return shaped_as(n, apply_affine(n, normalize_rows(n, x, shape, 1), size, 1, 2), x);
}

/* [batch, channel, the rest]. A vector or a matrix is one channel. */
static int by_channel(ncnn_importer *n, int x) { return NCNN_OP(n, "Reshape", x, NCNN_INTS(n, 0, n->rank < 3, -1)); }

static int import_mvn(ncnn_importer *n, int x) {
    const int axes = ncnn_int(n, 1, 0) ? NCNN_INTS(n, 1, 2) : NCNN_INTS(n, 2), epsilon = ncnn_scalar(n, 2, 0.0001F);
    int y = by_channel(n, x);
    y = NCNN_FORMULA(n, "y - ReduceMean(y, axes)", y, axes);
    if (ncnn_int(n, 0, 0)) y = NCNN_FORMULA(n, "y / (Sqrt(ReduceMean(y * y, axes)) + epsilon)", y, axes, epsilon);
    return shaped_as(n, y, x);
}

/* Caffe, PyTorch and TensorFlow each put epsilon in another place. */
static int import_normalize(ncnn_importer *n, int x) {
    static const char *const lengths[] = {"Sqrt(sum + epsilon)", "Max(Sqrt(sum), epsilon)", "Sqrt(Max(sum, epsilon))"};
    const bool across_space = ncnn_int(n, 0, 0), across_channels = ncnn_int(n, 4, 1);
    int scales = ncnn_channel_weights(n, ncnn_positive(n, 3, 0), 2);
    if (!across_space && !across_channels) return x;
    if (ncnn_int(n, 1, 0)) scales = NCNN_FORMULA(n, "Gather(scales, 0)", scales);
    const int axes = kiln_edit_list(&n->e, (size_t)across_space + across_channels, (int64_t[]){2 - across_channels, 2});
    const int y = by_channel(n, x), sum = NCNN_OP(n, "ReduceSumSquare", y, axes), epsilon = ncnn_scalar(n, 2, 0.0001F);
    const int length = NCNN_FORMULA(n, lengths[ncnn_choice(n, 9, 0, 0, 2)], sum, epsilon);
    return shaped_as(n, NCNN_FORMULA(n, "y / length * scales", y, length, scales), x);
}

static int import_statistics_pooling(ncnn_importer *n, int x) {
    x = by_channel(n, x);
    int y = NCNN_FORMULA(n, "ReduceMean(x, [2])", x);
    if (ncnn_int(n, 0, 0)) y = NCNN_FORMULA(n, "Concat(y, Sqrt(ReduceMean((x - y) * (x - y), [2])), axis=1)", x, y);
    return NCNN_OP(n, "Flatten", y);
}

static int import_lrn(ncnn_importer *n, int x) {
    const int64_t width = ncnn_positive(n, 1, 5), before = width / 2, after = width - before - 1;
    const int size = NCNN_INTS(n, width), kernel = NCNN_INTS(n, width, width),
              pads = NCNN_INTS(n, before, before, after, after);
    const int alpha = ncnn_scalar(n, 2, 1), beta = ncnn_scalar(n, 3, 0.75F), bias = ncnn_scalar(n, 4, 1);
    const char *formula =
        ncnn_int(n, 0, 0) /* within each channel */
            ? "x / Pow(bias + alpha * AveragePool(x * x, kernel_shape=kernel, pads=pads, count_include_pad=1), beta)"
            : "LRN(x, size=size, alpha=alpha, beta=beta, bias=bias)";
    return NCNN_FORMULA(n, formula, x, size, kernel, pads, alpha, beta, bias);
}

/* Old converters numbered axes otherwise, and newer ones say so by a flag. */
static void refuse_old_axes(ncnn_importer *n, bool has_axes, int flag_id) {
    if (has_axes && !ncnn_int(n, flag_id, 0))
        ncnn_fail(n, KILN_UNSUPPORTED, "its axes are in an old numbering that ncnn refuses too; convert it again");
}

static int import_along_axis(ncnn_importer *n, int x) {
    if (!strcmp(n->type->name, "Softmax")) refuse_old_axes(n, ncnn_int(n, 0, 0), 1);
    const int axis = kiln_edit_integer(&n->e, n->rank == 1 ? 1 : ncnn_axis(n, ncnn_int(n, 0, 0), n->rank));
    return NCNN_FORMULA(n, n->type->formula, x, axis);
}

static int import_reduction(ncnn_importer *n, int x) {
    static const char ops[][16] = {"ReduceSum", "ReduceL1",     "ReduceSumSquare", "ReduceMean",
                                   "ReduceMax", "ReduceMin",    "ReduceProd",      "ReduceL1",
                                   "ReduceL2",  "ReduceLogSum", "ReduceLogSumExp"};
    int64_t axes[NCNN_MAX_RANK] = {1, 2, 3, 4};
    const bool keep = ncnn_int(n, 4, 0);
    refuse_old_axes(n, ncnn_ints(n, 3).count, 5);
    const int count = ncnn_int(n, 1, 1) ? n->rank : ncnn_axes(n, 3, n->rank, axes);
    if (!count) ncnn_fail(n, KILN_INVALID_FILE, "it reduces no axis");
    x = NCNN_OP(n, ops[ncnn_choice(n, 0, 0, 0, KILN_COUNT(ops) - 1)], x, kiln_edit_list(&n->e, count, axes));
    kiln_edit_int(&n->e, "keepdims", keep);
    if (!keep && count == n->rank) x = NCNN_OP(n, "Unsqueeze", x, NCNN_INTS(n, 1));
    if (!keep) n->outputs[0].rank = (int)kiln_max(n->rank - count, 1);
    return kiln_edit_times(&n->e, x, ncnn_float(n, 2, 1));
}

#define AT_ANY_RANK .least_inputs = 1, .flags = NCNN_KEEPS_RANK
#define BY_RANK .least_inputs = 1, .flags = NCNN_KEEPS_RANK | NCNN_USES_RANK

const ncnn_layer_type ncnn_statistics_layers[] = {
    {"BatchNorm", import_batch_norm, AT_ANY_RANK},
    {"CumulativeSum", import_along_axis, BY_RANK, .formula = "CumSum(x, axis)"},
    {"GroupNorm", import_group_norm, BY_RANK, .formula = "LayerNormalization"},
    {"InstanceNorm", import_instance_norm, BY_RANK, .formula = "LayerNormalization"},
    {"LRN", import_lrn, .least_inputs = 1, .input_rank = 3},
    {"LayerNorm", import_layer_norm, AT_ANY_RANK, .formula = "LayerNormalization"},
    {"MVN", import_mvn, BY_RANK},
    {"Normalize", import_normalize, BY_RANK},
    {"RMSNorm", import_layer_norm, AT_ANY_RANK, .formula = "RMSNormalization"},
    {"Reduction", import_reduction, .least_inputs = 1, .flags = NCNN_USES_RANK},
    {"Softmax", import_along_axis, BY_RANK, .formula = "Softmax(x, axis=axis)"},
    {"StatisticsPooling", import_statistics_pooling, .least_inputs = 1, .flags = NCNN_USES_RANK, .output_rank = 1},
    {0},
};
