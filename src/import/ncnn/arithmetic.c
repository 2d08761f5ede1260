/* Layers that work on each element, reduce, normalise or multiply matrices. */
#include "import/ncnn/ncnn.h"

#include <float.h>
#include <math.h>

static int hard_sigmoid(ncnn_importer *n, int x, float alpha, float beta) {
    x = NCNN_OP(n, "HardSigmoid", x);
    kiln_edit_float(&n->e, "alpha", alpha);
    kiln_edit_float(&n->e, "beta", beta);
    return x;
}

int ncnn_fused_activation(ncnn_importer *n, int x) {
    enum { NONE, RELU, LEAKY, CLIP, SIGMOID, MISH, HARD_SWISH };
    const int64_t kind = ncnn_int(n, 9, NONE);
    const ncnn_array given = ncnn_floats(n, 10);
    if (given.count < (kind == LEAKY ? 1 : kind == CLIP || kind == HARD_SWISH ? 2 : 0))
        ncnn_fail(n, KILN_INVALID_FILE, "its activation lacks its parameters");
    const float a = given.count ? (float)given.at[0] : 0, b = given.count > 1 ? (float)given.at[1] : 0;
    switch (kind) {
    case NONE: return x;
    case RELU: return kiln_edit_leaky(&n->e, x, 0);
    case LEAKY: return kiln_edit_leaky(&n->e, x, a);
    case CLIP: return kiln_edit_clip(&n->e, x, a, b);
    case SIGMOID: return NCNN_OP(n, "Sigmoid", x);
    case MISH: return NCNN_OP(n, "Mish", x);
    case HARD_SWISH: return NCNN_OP(n, "Mul", x, hard_sigmoid(n, x, a, b));
    default: ncnn_fail(n, KILN_UNSUPPORTED, "its activation is of the unknown kind %d", (int)kind); return x;
    }
}

static void import_plain(ncnn_importer *n) { OUTPUT = NCNN_OP(n, ncnn_type_of(n->layer)->op, INPUT); }
static void import_relu(ncnn_importer *n) { OUTPUT = kiln_edit_leaky(&n->e, INPUT, ncnn_float(n, 0, 0)); }
static void import_swish(ncnn_importer *n) { OUTPUT = NCNN_OP(n, "Mul", INPUT, NCNN_OP(n, "Sigmoid", INPUT)); }
static void import_dropout(ncnn_importer *n) { OUTPUT = kiln_edit_times(&n->e, INPUT, ncnn_float(n, 0, 1)); }

static void import_clip(ncnn_importer *n) {
    OUTPUT = kiln_edit_clip(&n->e, INPUT, ncnn_float(n, 0, -FLT_MAX), ncnn_float(n, 1, FLT_MAX));
}

static void import_hard_sigmoid(ncnn_importer *n) {
    OUTPUT = hard_sigmoid(n, INPUT, ncnn_float(n, 0, 0.2F), ncnn_float(n, 1, 0.5F));
}

static void import_hard_swish(ncnn_importer *n) {
    import_hard_sigmoid(n);
    OUTPUT = NCNN_OP(n, "Mul", INPUT, OUTPUT);
}

static void import_elu(ncnn_importer *n) {
    import_plain(n);
    kiln_edit_float(&n->e, "alpha", ncnn_float(n, 0, 0.1F));
}

static void import_selu(ncnn_importer *n) {
    import_plain(n);
    kiln_edit_float(&n->e, "alpha", ncnn_float(n, 0, 1.67326324F));
    kiln_edit_float(&n->e, "gamma", ncnn_float(n, 1, 1.050700987F));
}

static void import_gelu(ncnn_importer *n) {
    import_plain(n);
    kiln_edit_string(&n->e, "approximate", ncnn_int(n, 0, 0) ? "tanh" : "none");
}

static void import_prelu(ncnn_importer *n) {
    OUTPUT = NCNN_OP(n, "PRelu", INPUT, ncnn_channel_weights(n, ncnn_positive(n, 0, 0), RANK));
}

static void import_power(ncnn_importer *n) {
    const int base = NCNN_OP(n, "Add", kiln_edit_times(&n->e, INPUT, ncnn_float(n, 1, 1)),
                             kiln_edit_scalar(&n->e, ncnn_float(n, 2, 0)));
    OUTPUT = NCNN_OP(n, "Pow", base, kiln_edit_scalar(&n->e, ncnn_float(n, 0, 1)));
}

/* Parameter 0, as a position in a list of `count`. */
static int64_t operation(ncnn_importer *n, size_t count) {
    const int64_t kind = ncnn_int(n, 0, 0);
    if (kind < 0 || (size_t)kind >= count) ncnn_fail(n, KILN_UNSUPPORTED, "its operation %d is unsupported", (int)kind);
    return n->e.status ? 0 : kind;
}

static void import_unary(ncnn_importer *n) {
    enum { SQUARE = 4, RSQRT = 6, LOG10 = 17, TRUNCATE = 19 };
    static const char *const ops[] = {"Abs",  "Neg",        "Floor", "Ceil", "Mul",   "Sqrt", "Sqrt",
                                      "Exp",  "Log",        "Sin",   "Cos",  "Tan",   "Asin", "Acos",
                                      "Atan", "Reciprocal", "Tanh",  "Log",  "Round", "Abs",  "Sign"};
    const int64_t kind = operation(n, KILN_COUNT(ops));
    OUTPUT = kiln_edit_op(&n->e, NULL, ops[kind], kind == SQUARE ? 2 : 1, (int[]){INPUT, INPUT});
    if (kind == RSQRT) OUTPUT = NCNN_OP(n, "Reciprocal", OUTPUT);
    if (kind == LOG10) OUTPUT = kiln_edit_times(&n->e, OUTPUT, (float)M_LOG10E);
    if (kind == TRUNCATE) OUTPUT = NCNN_OP(n, "Mul", NCNN_OP(n, "Floor", OUTPUT), NCNN_OP(n, "Sign", INPUT));
}

/* ncnn adds inner axes to the lesser blob; but a vector that does not match the outermost axis lies along the last. */
static int broadcast(ncnn_importer *n, const ncnn_blob *blob, const ncnn_blob *other) {
    if (blob->rank >= other->rank) return blob->value;
    int64_t outer[] = {0, 0, 0, 0, 0}, inner[] = {0, 1, 1, 1, 1};
    for (int axis = blob->rank + 1; axis <= other->rank; axis++) outer[axis] = 1;
    int shape = kiln_edit_list(&n->e, other->rank + 1, outer);
    if (blob->rank == 1) {
        inner[other->rank] = -1;
        const int matches =
            NCNN_OP(n, "Equal", kiln_edit_sizes(&n->e, blob->value, 1, 1), kiln_edit_sizes(&n->e, other->value, 1, 1));
        shape = NCNN_OP(n, "Where", matches, shape, kiln_edit_list(&n->e, other->rank + 1, inner));
    }
    return NCNN_OP(n, "Reshape", blob->value, shape);
}

static void import_binary(ncnn_importer *n) {
    enum { FIRST_REVERSED = 7 };
    static const char *const ops[] = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Sub", "Div", "Pow"};
    const int64_t kind = operation(n, KILN_COUNT(ops));
    int a = INPUT, b;
    if (ncnn_int(n, 1, 0)) {
        b = kiln_edit_scalar(&n->e, ncnn_float(n, 2, 0));
    } else {
        if (n->layer->input_count != 2) ncnn_fail(n, KILN_INVALID_FILE, "it needs two inputs, or a scalar");
        if (n->e.status) return;
        a = broadcast(n, &n->inputs[0], &n->inputs[1]);
        b = broadcast(n, &n->inputs[1], &n->inputs[0]);
        n->outputs[0].rank = (int)kiln_max(RANK, n->inputs[1].rank);
    }
    OUTPUT = kind < FIRST_REVERSED ? NCNN_OP(n, ops[kind], a, b) : NCNN_OP(n, ops[kind], b, a);
}

static void import_eltwise(ncnn_importer *n) {
    enum { SUM = 1 };
    static const char *const ops[] = {"Mul", "Add", "Max"};
    const int64_t kind = operation(n, KILN_COUNT(ops));
    const ncnn_array factors = kind == SUM ? ncnn_floats(n, 1) : (ncnn_array){0};
    if (factors.count && factors.count < n->layer->input_count)
        ncnn_fail(n, KILN_INVALID_FILE, "it lacks coefficients");
    for (int i = 0; i < n->layer->input_count; i++) {
        const int term = kiln_edit_times(&n->e, n->inputs[i].value, i < factors.count ? (float)factors.at[i] : 1);
        OUTPUT = i ? NCNN_OP(n, ops[kind], OUTPUT, term) : term;
    }
}

static void import_scale(ncnn_importer *n) {
    const int64_t count = ncnn_int(n, 0, 0);
    if (count == NCNN_UNSET && n->layer->input_count == 2) {
        const int shape = kiln_edit_list(&n->e, RANK + 1, (int64_t[]){0, -1, 1, 1, 1});
        OUTPUT = NCNN_OP(n, "Mul", INPUT, NCNN_OP(n, "Reshape", n->inputs[1].value, shape));
        return;
    }
    OUTPUT = NCNN_OP(n, "Mul", INPUT, ncnn_channel_weights(n, count, RANK));
    if (ncnn_int(n, 1, 0)) OUTPUT = NCNN_OP(n, "Add", OUTPUT, ncnn_channel_weights(n, count, RANK));
}

static void import_bias(ncnn_importer *n) {
    OUTPUT = NCNN_OP(n, "Add", INPUT, ncnn_channel_weights(n, ncnn_positive(n, 0, 0), RANK));
}

static void import_batch_norm(ncnn_importer *n) {
    enum { SLOPE, MEAN, VARIANCE, BIAS };
    int arrays[4];
    for (int i = 0; i < 4; i++) arrays[i] = ncnn_channel_weights(n, ncnn_positive(n, 0, 0), 1);
    OUTPUT = NCNN_OP(n, "BatchNormalization", INPUT, arrays[SLOPE], arrays[BIAS], arrays[MEAN], arrays[VARIANCE]);
    kiln_edit_float(&n->e, "epsilon", ncnn_float(n, 1, 0));
}

/* Standardises the last axis of the input seen as `shape`. Yields the result in that shape. */
static int standardize(ncnn_importer *n, int shape, int epsilon_id) {
    const int one = kiln_edit_array(&n->e, NULL, KILN_F32, 1, (int64_t[]){1}, (float[]){1});
    const int x = NCNN_OP(n, "LayerNormalization", NCNN_OP(n, "Reshape", INPUT, shape), one);
    kiln_edit_float(&n->e, "epsilon", ncnn_float(n, epsilon_id, 0.001F));
    return x;
}

static int apply_affine(ncnn_importer *n, int x, int64_t count, int rank, int flag_id) {
    if (!ncnn_int(n, flag_id, 1)) return x;
    x = NCNN_OP(n, "Mul", x, ncnn_channel_weights(n, count, rank));
    return NCNN_OP(n, "Add", x, ncnn_channel_weights(n, count, rank));
}

static int like_input(ncnn_importer *n, int x) { return NCNN_OP(n, "Reshape", x, NCNN_OP(n, "Shape", INPUT)); }

static void import_instance_norm(ncnn_importer *n) {
    OUTPUT = apply_affine(n, like_input(n, standardize(n, NCNN_INTS(n, 0, 0, -1), 1)), ncnn_int(n, 0, 0), RANK, 2);
}

static void import_group_norm(ncnn_importer *n) {
    const int shape = NCNN_INTS(n, 0, ncnn_positive(n, 0, 1), -1);
    OUTPUT = apply_affine(n, like_input(n, standardize(n, shape, 2)), ncnn_int(n, 1, 0), RANK, 3);
}

static void import_layer_norm(ncnn_importer *n) {
    const int64_t size = ncnn_positive(n, 0, 0);
    OUTPUT = like_input(n, apply_affine(n, standardize(n, NCNN_INTS(n, 0, -1, size), 1), size, 1, 2));
}

static void import_lrn(ncnn_importer *n) {
    if (ncnn_int(n, 0, 0)) ncnn_fail(n, KILN_UNSUPPORTED, "it normalises within channels");
    import_plain(n);
    kiln_edit_int(&n->e, "size", ncnn_int(n, 1, 5));
    kiln_edit_float(&n->e, "alpha", ncnn_float(n, 2, 1));
    kiln_edit_float(&n->e, "beta", ncnn_float(n, 3, 0.75F));
    kiln_edit_float(&n->e, "bias", ncnn_float(n, 4, 1));
}

/* Old converters numbered axes otherwise, and newer ones say so by a flag. */
static void refuse_old_axes(ncnn_importer *n, bool has_axes, int flag_id) {
    if (has_axes && !ncnn_int(n, flag_id, 0))
        ncnn_fail(n, KILN_UNSUPPORTED, "its axes are in an old numbering that ncnn refuses too; convert it again");
}

static void import_softmax(ncnn_importer *n) {
    refuse_old_axes(n, ncnn_int(n, 0, 0), 1);
    import_plain(n);
    kiln_edit_int(&n->e, "axis", ncnn_axis(n, ncnn_int(n, 0, 0), RANK));
}

static void import_reduction(ncnn_importer *n) {
    static const char *const ops[] = {"ReduceSum", "ReduceL1",     "ReduceSumSquare", "ReduceMean",
                                      "ReduceMax", "ReduceMin",    "ReduceProd",      "ReduceL1",
                                      "ReduceL2",  "ReduceLogSum", "ReduceLogSumExp"};
    const ncnn_array given = ncnn_ints(n, 3);
    const bool all = ncnn_int(n, 1, 1), keep = ncnn_int(n, 4, 0);
    refuse_old_axes(n, given.count, 5);
    const int count = all ? RANK : given.count;
    if (!count || count > RANK) ncnn_fail(n, KILN_INVALID_FILE, "it reduces %d of %d axes", count, RANK);
    if (n->e.status) return;
    int64_t axes[NCNN_MAX_RANK];
    for (int i = 0; i < count; i++) axes[i] = ncnn_axis(n, all ? i : (int64_t)given.at[i], RANK);
    OUTPUT = NCNN_OP(n, ops[operation(n, KILN_COUNT(ops))], INPUT, kiln_edit_list(&n->e, count, axes));
    kiln_edit_int(&n->e, "keepdims", keep);
    if (!keep && count == RANK) OUTPUT = NCNN_OP(n, "Unsqueeze", OUTPUT, NCNN_INTS(n, 1));
    if (!keep) n->outputs[0].rank = (int)kiln_max(RANK - count, 1);
    OUTPUT = kiln_edit_times(&n->e, OUTPUT, ncnn_float(n, 2, 1));
}

/* A matrix is taken row by row; anything else is flattened. */
static void import_inner_product(ncnn_importer *n) {
    const int64_t outputs = ncnn_positive(n, 0, 0), size = ncnn_positive(n, 2, 0);
    if (size % outputs) ncnn_fail(n, KILN_INVALID_FILE, "its weights do not divide among its outputs");
    if (ncnn_int(n, 8, 0)) ncnn_fail(n, KILN_UNSUPPORTED, "it is int8; use the model from before ncnn2int8");
    const int weights = ncnn_weights(n, true, 2, (int64_t[]){outputs, size / outputs});
    const int shape = RANK == 2 ? NCNN_INTS(n, 0, -1, size / outputs) : NCNN_INTS(n, 0, -1);
    int y = NCNN_OP(n, "MatMul", NCNN_OP(n, "Reshape", INPUT, shape), NCNN_OP(n, "Transpose", weights));
    if (ncnn_int(n, 1, 0)) y = NCNN_OP(n, "Add", y, ncnn_channel_weights(n, outputs, 1));
    OUTPUT = ncnn_fused_activation(n, y);
    n->outputs[0].rank = RANK == 2 ? 2 : 1;
}

static int swap_last_axes(ncnn_importer *n, int x, int rank, bool wanted) {
    int64_t order[] = {0, 1, 2, 3, 4};
    order[rank] = rank - 1;
    order[rank - 1] = rank;
    return wanted ? kiln_edit_transpose(&n->e, x, rank + 1, order) : x;
}

static void import_matmul(ncnn_importer *n) {
    if (RANK < 2 || RANK != n->inputs[1].rank)
        ncnn_fail(n, KILN_UNSUPPORTED, "its inputs are vectors, or differ in rank");
    OUTPUT = NCNN_OP(n, "MatMul", INPUT, swap_last_axes(n, n->inputs[1].value, RANK, ncnn_int(n, 0, 0)));
}

/* As converters write a linear layer: a matrix times constants, plus a constant row. */
static void import_gemm(ncnn_importer *n) {
    enum { NO_BIAS = -1, ROW_BIAS = 4 };
    const int64_t bias = ncnn_int(n, 6, 0) ? ncnn_int(n, 10, 0) : NO_BIAS;
    if (RANK != 2 || n->layer->input_count != 1 || ncnn_int(n, 4, 0) || !ncnn_int(n, 5, 0) || ncnn_int(n, 11, 0) ||
        ncnn_int(n, 18, 0) || (bias != NO_BIAS && bias != ROW_BIAS))
        ncnn_fail(n, KILN_UNSUPPORTED, "only a matrix times constant floats, plus a constant row, is supported");
    const bool transposed = ncnn_int(n, 3, 0);
    const int64_t columns = ncnn_positive(n, 8, 0), depth = ncnn_positive(n, 9, 0);
    const int b = ncnn_weights(n, true, 3, (int64_t[]){1, transposed ? columns : depth, transposed ? depth : columns});
    int y = NCNN_OP(n, "MatMul", swap_last_axes(n, INPUT, 2, ncnn_int(n, 2, 0)), swap_last_axes(n, b, 2, transposed));
    if (bias == ROW_BIAS)
        y = NCNN_OP(n, "Add", y, kiln_edit_times(&n->e, ncnn_weights(n, true, 1, &columns), ncnn_float(n, 1, 1)));
    OUTPUT = swap_last_axes(n, kiln_edit_times(&n->e, y, ncnn_float(n, 0, 1)), 2, ncnn_int(n, 14, 0));
}

const ncnn_layer_type ncnn_arithmetic_layers[] = {
    {"AbsVal", 1, import_plain, "Abs"},
    {"BatchNorm", 1, import_batch_norm},
    {"Bias", 1, import_bias},
    {"BinaryOp", 1, import_binary},
    {"Clip", 1, import_clip},
    {"Dropout", 1, import_dropout},
    {"ELU", 1, import_elu, "Elu"},
    {"Eltwise", 1, import_eltwise},
    {"Erf", 1, import_plain, "Erf"},
    {"GELU", 1, import_gelu, "Gelu"},
    {"Gemm", 1, import_gemm},
    {"GroupNorm", 1, import_group_norm},
    {"HardSigmoid", 1, import_hard_sigmoid},
    {"HardSwish", 1, import_hard_swish},
    {"InnerProduct", 1, import_inner_product},
    {"InstanceNorm", 1, import_instance_norm},
    {"LRN", 1, import_lrn, "LRN"},
    {"LayerNorm", 1, import_layer_norm},
    {"MatMul", 2, import_matmul},
    {"Mish", 1, import_plain, "Mish"},
    {"PReLU", 1, import_prelu},
    {"Power", 1, import_power},
    {"ReLU", 1, import_relu},
    {"Reduction", 1, import_reduction},
    {"SELU", 1, import_selu, "Selu"},
    {"Scale", 1, import_scale},
    {"Sigmoid", 1, import_plain, "Sigmoid"},
    {"Softmax", 1, import_softmax, "Softmax"},
    {"Softplus", 1, import_plain, "Softplus"},
    {"Swish", 1, import_swish},
    {"TanH", 1, import_plain, "Tanh"},
    {"UnaryOp", 1, import_unary},
    {0},
};
