#include "ops/ml.h"

#include <inttypes.h>
#include <math.h>

kiln_view kiln_ml_features(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    kiln_require(b, x.rank == 1 || x.rank == 2, "the features must be a vector or a matrix, not %s",
                 KILN_SHAPE_TEXT(x));
    return kiln_cast(b, x.rank == 1 ? kiln_unsqueeze(b, x, 0) : x, x.type == KILN_F64 ? KILN_F64 : KILN_F32);
}

kiln_view kiln_ml_list(kiln_builder *b, const char *name) {
    const kiln_attribute *list = kiln_node_attribute(kiln_current_node(b), name);
    if (!list) return KILN_NO_VIEW;
    const int64_t count = (int64_t)(list->kind == KILN_ATTRIBUTE_TENSOR ? list->tensor->count : list->count);
    if (!count) return KILN_NO_VIEW;
    switch (list->kind) {
    case KILN_ATTRIBUTE_INTS: return kiln_constant(b, KILN_I64, KILN_INTS(count), list->ints);
    case KILN_ATTRIBUTE_FLOATS: return kiln_constant(b, KILN_F32, KILN_INTS(count), list->floats);
    case KILN_ATTRIBUTE_STRINGS: return kiln_constant(b, KILN_STRING, KILN_INTS(count), list->strings);
    case KILN_ATTRIBUTE_TENSOR: return kiln_reshape(b, kiln_constant_tensor(b, list->tensor), KILN_INTS(count));
    default: kiln_reject(b, KILN_INVALID_ARGUMENT, "%s must be a list or a tensor", name);
    }
}

kiln_view kiln_ml_first_list(kiln_builder *b, const char *const *names) {
    kiln_view list = KILN_NO_VIEW;
    for (; *names && !list.block; names++) list = kiln_ml_list(b, *names);
    return list;
}

kiln_view kiln_ml_numbers(kiln_builder *b, const char *name, int64_t count, kiln_type type) {
    const kiln_view list = kiln_ml_list(b, name);
    kiln_require(b, list.shape[0] == count, "%s has %" PRId64 " values, but %" PRId64 " are needed", name,
                 list.shape[0], count);
    return count ? kiln_cast(b, list, type) : kiln_filled(b, type, KILN_INTS(0), 0);
}

kiln_view kiln_ml_labels(kiln_builder *b) {
    const kiln_view labels =
        kiln_ml_first_list(b, KILN_CHOICES("classlabels_strings", "classlabels_ints", "classlabels_int64s"));
    kiln_require(b, labels.block, "it has no class labels");
    if (kiln_has_attr(b, "label_positions")) return kiln_iota(b, KILN_I64, labels.shape[0]);
    if (labels.type == KILN_STRING) kiln_on_host(b);
    return labels;
}

void kiln_ml_classify(kiln_builder *b, kiln_view labels, kiln_view merits, kiln_view scores) {
    kiln_require(b, merits.shape[1] == labels.shape[0], "it has %" PRId64 " labels for %" PRId64 " classes",
                 labels.shape[0], merits.shape[1]);
    const kiln_view best = kiln_pick(b, kiln_reduce(b, KILN_ARG_MAXIMUM, merits, 1U << 1), 1, 0);
    kiln_output(b, 0, kiln_take(b, labels, best, 0));
    kiln_output(b, 1, kiln_cast(b, scores, KILN_F32));
}

kiln_view kiln_ml_both_classes(kiln_builder *b, kiln_view score, bool probability) {
    return kiln_concat(b, (kiln_view[]){kiln_sub(b, kiln_number(b, score, probability), score), score}, 2, 1);
}

kiln_post_transform kiln_ml_post_transform(kiln_builder *b) {
    return kiln_attr_choice(b, "post_transform", KILN_CHOICES("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"));
}

/* A softmax in which scores of zero take no part. */
static kiln_view softmax_zero(kiln_builder *b, kiln_view x) {
    const kiln_view counts = kiln_above(b, kiln_unary(b, KILN_OP_ABS, x), 1e-7);
    const kiln_view masked = kiln_select(b, counts, x, kiln_number(b, x, -1e30));
    return kiln_normalize(b, KILN_SOFTMAX, masked, 1, 2, 0);
}

/* Winitzki's approximation of the inverse error function, which is what ONNX's reference implementation uses. */
static kiln_view probit(kiln_builder *b, kiln_view p) {
    const double a = 0.147;
    const kiln_view x = kiln_plus(b, kiln_times(b, p, 2), -1);
    const kiln_view logarithm = kiln_log1p(b, kiln_times(b, kiln_mul(b, x, x), -1));
    const kiln_view v = kiln_plus(b, kiln_times(b, logarithm, 0.5), 2 / (M_PI * a));
    const kiln_view root = kiln_unary(b, KILN_OP_SQRT, kiln_sub(b, kiln_mul(b, v, v), kiln_times(b, logarithm, 1 / a)));
    const kiln_view size = kiln_unary(b, KILN_OP_SQRT, kiln_clip(b, kiln_sub(b, root, v), 0, INFINITY));
    return kiln_times(b, kiln_mul(b, kiln_unary(b, KILN_OP_SIGN, x), size), M_SQRT2);
}

kiln_view kiln_ml_transform(kiln_builder *b, kiln_view scores, kiln_post_transform transform) {
    switch (transform) {
    case KILN_POST_NONE: return scores;
    case KILN_POST_SOFTMAX: return kiln_normalize(b, KILN_SOFTMAX, scores, 1, 2, 0);
    case KILN_POST_LOGISTIC: return kiln_unary(b, KILN_OP_SIGMOID, scores);
    case KILN_POST_SOFTMAX_ZERO: return softmax_zero(b, scores);
    case KILN_POST_PROBIT: return probit(b, scores);
    }
    kiln_reject(b, KILN_INVALID_ARGUMENT, "there is no post_transform %d", (int)transform);
}
