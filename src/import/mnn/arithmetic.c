/* Operators that work on each element, reduce, normalise or multiply matrices. */
#include "import/mnn/mnn.h"

#include <math.h>

static int like_input(mnn_importer *m, double value) { return mnn_number(m, value, m->op.inputs[0].type); }
static int as_bool(mnn_importer *m, int x) { return kiln_edit_cast(&m->e, x, KILN_BOOL); }

static int from_bool(mnn_importer *m, int x) { return kiln_edit_cast(&m->e, x, m->op.outputs[0].type = KILN_I32); }

static bool is_number(const mnn_importer *m, int input, double value) {
    const kiln_tensor *constant = mnn_constant_of(m, mnn_input(m, input));
    return constant && !constant->rank && kiln_load_double(constant->data, constant->type, 0) == value;
}

static int unary(mnn_importer *m, int32_t kind) {
    enum { SQUARE = 4, RSQRT = 6, LOG1P = 16, ERFC = 26, EXPM1 = 28, TANH_GELU = 32, SILU = 34 };
    static const char *const plain[] = {"Abs",   "Neg",        "Floor", "Ceil",      NULL,    "Sqrt", NULL,
                                        "Exp",   "Log",        "Sin",   "Cos",       "Tan",   "Asin", "Acos",
                                        "Atan",  "Reciprocal", NULL,    "Softplus",  "Acosh", "Sinh", "Asinh",
                                        "Atanh", "Sign",       "Round", "Cosh",      "Erf",   NULL,   NULL,
                                        NULL,    "Sigmoid",    "Tanh",  "HardSwish", "Gelu",  "Gelu"};
    switch (kind) {
    case SQUARE: return MNN_OP(m, "Mul", mnn_input(m, 0), mnn_input(m, 0));
    case RSQRT: return MNN_OP(m, "Reciprocal", MNN_OP(m, "Sqrt", mnn_input(m, 0)));
    case LOG1P: return MNN_OP(m, "Log", MNN_OP(m, "Add", mnn_input(m, 0), like_input(m, 1)));
    case ERFC: return MNN_OP(m, "Sub", like_input(m, 1), MNN_OP(m, "Erf", mnn_input(m, 0)));
    case EXPM1: return MNN_OP(m, "Sub", MNN_OP(m, "Exp", mnn_input(m, 0)), like_input(m, 1));
    case SILU: return MNN_OP(m, "Mul", mnn_input(m, 0), MNN_OP(m, "Sigmoid", mnn_input(m, 0)));
    default: break;
    }
    const char *op = (uint32_t)kind < KILN_COUNT(plain) ? plain[kind] : NULL;
    if (!op) mnn_refuse(m, "of this kind");
    const int y = MNN_OP(m, op, mnn_input(m, 0));
    if (kind == TANH_GELU) kiln_edit_string(&m->e, "approximate", "tanh");
    return y;
}

static void import_unary(mnn_importer *m) { m->op.outputs[0].value = unary(m, mnn_op_int(m, 0, 0)); }

enum {
    MUL = 2,
    GREATER = 10,
    GREATER_OR_EQUAL,
    LESS,
    FLOOR_DIV,
    SQUARED_DIFFERENCE,
    EQUAL,
    LESS_OR_EQUAL,
    FLOOR_MOD,
    MOD = 19,
    ATAN2,
    OR,
    NOT_EQUAL,
    XOR = 26,
    MUL_SILU = 29
};

static int binary(mnn_importer *m, int32_t kind, int a, int b) {
    static const char *const plain[] = {"Add",       "Sub",       "Mul", "Div", "Max",         "Min",
                                        "Pow",       "Div",       "Min", "Max", [MOD] = "Mod", [23] = "BitwiseAnd",
                                        "BitwiseOr", "BitwiseXor"};
    const bool is_float = m->op.inputs[0].type == KILN_F32;
    switch (kind) {
    case GREATER: return from_bool(m, MNN_OP(m, "Greater", a, b));
    case GREATER_OR_EQUAL: return from_bool(m, MNN_OP(m, "GreaterOrEqual", a, b));
    case LESS: return from_bool(m, MNN_OP(m, "Less", a, b));
    case LESS_OR_EQUAL: return from_bool(m, MNN_OP(m, "LessOrEqual", a, b));
    case EQUAL: return from_bool(m, MNN_OP(m, "Equal", a, b));
    case NOT_EQUAL: return from_bool(m, MNN_OP(m, "Not", MNN_OP(m, "Equal", a, b)));
    case OR: return from_bool(m, MNN_OP(m, "Or", as_bool(m, a), as_bool(m, b)));
    case XOR: return from_bool(m, MNN_OP(m, "Xor", as_bool(m, a), as_bool(m, b)));
    case FLOOR_DIV:
        return is_float ? MNN_OP(m, "Floor", MNN_OP(m, "Div", a, b))
                        : MNN_OP(m, "Div", MNN_OP(m, "Sub", a, MNN_OP(m, "Mod", a, b)), b);
    case FLOOR_MOD: /* on integers MNN truncates, and its converter counts on that */
        return MNN_OP(
            m, "Sub", a,
            MNN_OP(m, "Mul", is_float ? MNN_OP(m, "Floor", MNN_OP(m, "Div", a, b)) : MNN_OP(m, "Div", a, b), b));
    case SQUARED_DIFFERENCE: a = MNN_OP(m, "Sub", a, b); return MNN_OP(m, "Mul", a, a);
    case ATAN2: return kiln_edit_atan2(&m->e, a, b);
    case MUL_SILU: return MNN_OP(m, "Mul", a, MNN_OP(m, "Mul", b, MNN_OP(m, "Sigmoid", b)));
    default: break;
    }
    const char *op = (uint32_t)kind < KILN_COUNT(plain) ? plain[kind] : NULL;
    if (!op) mnn_refuse(m, "of this kind");
    const int y = MNN_OP(m, op, a, b);
    if (kind == MOD) kiln_edit_int(&m->e, "fmod", is_float);
    return y;
}

static void import_binary(mnn_importer *m) {
    enum { KIND, HAS_RELU = 2 };
    const int32_t kind = mnn_op_int(m, KIND, 0);
    mnn_keep_larger(m, &m->op.inputs[0], &m->op.inputs[1]);
    const bool is_prelu =
        kind == MUL && m->op.inputs[1].slope != KILN_NO_VALUE && m->op.inputs[1].tested == mnn_input(m, 0);
    m->op.outputs[0].value = is_prelu ? MNN_OP(m, "PRelu", mnn_input(m, 0), m->op.inputs[1].slope)
                                      : binary(m, kind, mnn_input(m, 0), mnn_input(m, 1));
    if (mnn_op_int(m, HAS_RELU, 0)) m->op.outputs[0].value = MNN_OP(m, "Relu", m->op.outputs[0].value);
    if (kind == LESS && is_number(m, 1, 0)) m->op.outputs[0].tested = mnn_input(m, 0);
}

static void import_select(mnn_importer *m) {
    mnn_keep_larger(m, &m->op.inputs[1], &m->op.inputs[2]);
    mnn_keep_larger(m, m->op.outputs, &m->op.inputs[0]);
    m->op.outputs[0].type = m->op.inputs[1].type;
    m->op.outputs[0].value = MNN_OP(m, "Where", as_bool(m, mnn_input(m, 0)), mnn_input(m, 1), mnn_input(m, 2));
    const kiln_tensor *slope = mnn_constant_of(m, mnn_input(m, 1));
    if (!slope || slope->rank > m->op.inputs[0].rank || !is_number(m, 2, 1) || m->op.inputs[0].slope != KILN_NO_VALUE)
        return;
    m->op.outputs[0].tested = m->op.inputs[0].tested;
    m->op.outputs[0].slope = mnn_input(m, 1);
}

static void import_eltwise(mnn_importer *m) {
    enum { KIND, FACTORS };
    static const char *const ops[] = {"Mul", "Add", "Max", "Sub"};
    const unsigned kind = (unsigned)mnn_op_byte(m, KIND, 0);
    const mnn_vector factors = mnn_vector_of(m, m->op.parameters, FACTORS, KILN_F32);
    if (kind >= KILN_COUNT(ops)) mnn_refuse(m, "of this kind");
    for (int i = 0; i < m->op.input_count && !m->e.status; i++) {
        const int term =
            kiln_edit_times(&m->e, mnn_input(m, i), factors.count ? (float)mnn_number_at(m, factors, (size_t)i) : 1);
        m->op.outputs[0].value = i ? MNN_OP(m, ops[kind], m->op.outputs[0].value, term) : term;
    }
}

static void import_plain(mnn_importer *m) { m->op.outputs[0].value = MNN_OP(m, m->op.type->op, mnn_input(m, 0)); }
static void import_relu(mnn_importer *m) {
    m->op.outputs[0].value = kiln_edit_leaky(&m->e, mnn_input(m, 0), mnn_op_float(m, 0, 0));
}
static void import_zeros(mnn_importer *m) {
    m->op.outputs[0].value = MNN_OP(m, "Expand", like_input(m, 0), MNN_OP(m, "Shape", mnn_input(m, 0)));
}

static void import_relu6(mnn_importer *m) {
    enum { LOW, HIGH };
    m->op.outputs[0].value = kiln_edit_clip(&m->e, mnn_input(m, 0), mnn_op_float(m, LOW, 0), mnn_op_float(m, HIGH, 6));
    if (m->op.inputs[0].type != KILN_F32) mnn_refuse(m, "on integers");
}

static void import_prelu(mnn_importer *m) {
    enum { SLOPES = 1 };
    m->op.outputs[0].value =
        MNN_OP(m, "PRelu", mnn_input(m, 0), mnn_per_channel(m, mnn_vector_of(m, m->op.parameters, SLOPES, KILN_F32)));
}

static void import_elu(mnn_importer *m) {
    import_plain(m);
    kiln_edit_float(&m->e, "alpha", mnn_op_float(m, 0, 0));
}

static void import_selu(mnn_importer *m) {
    enum { SCALE, ALPHA };
    import_plain(m);
    kiln_edit_float(&m->e, "gamma", mnn_op_float(m, SCALE, 0));
    kiln_edit_float(&m->e, "alpha", mnn_op_float(m, ALPHA, 0));
}

static void import_threshold(mnn_importer *m) {
    m->op.outputs[0].value = kiln_edit_cast(
        &m->e, MNN_OP(m, "Greater", mnn_input(m, 0), like_input(m, mnn_op_float(m, 0, 0))), m->op.outputs[0].type);
}

static void import_scale(mnn_importer *m) {
    enum { SCALES = 1, BIASES, EXTERNAL };
    const mnn_vector biases = mnn_stored(m, BIASES, KILN_F32, EXTERNAL, 2);
    m->op.outputs[0].value =
        MNN_OP(m, "Mul", mnn_input(m, 0), mnn_per_channel(m, mnn_stored(m, SCALES, KILN_F32, EXTERNAL, 1)));
    if (biases.count) m->op.outputs[0].value = MNN_OP(m, "Add", m->op.outputs[0].value, mnn_per_channel(m, biases));
}

static void import_cast(mnn_importer *m) {
    enum { TO = 1, BOOL = 10, BF16 = 14 };
    if (mnn_op_int(m, TO, 0) == BF16) m->op.inputs[0].value = kiln_edit_cast(&m->e, mnn_input(m, 0), KILN_BF16);
    m->op.outputs[0].type = mnn_type(m, mnn_op_int(m, TO, 0));
    m->op.outputs[0].value = kiln_edit_cast(
        &m->e, mnn_op_int(m, TO, 0) == BOOL ? as_bool(m, mnn_input(m, 0)) : mnn_input(m, 0), m->op.outputs[0].type);
}

static void import_cast_like(mnn_importer *m) {
    m->op.outputs[0].value = kiln_edit_cast(&m->e, mnn_input(m, 0), m->op.outputs[0].type = m->op.inputs[1].type);
}

static void import_softmax(mnn_importer *m) {
    import_plain(m);
    kiln_edit_int(&m->e, "axis", mnn_op_int(m, 0, 0));
}

static bool is_known_empty(const mnn_importer *m, int input) {
    if (input >= m->op.input_count) return false;
    const kiln_port *port = &m->e.network->values.items[mnn_input(m, input)].port;
    return !mnn_constant_length(m, input) || (port->rank == 1 && !port->dimensions[0].size);
}

static void import_reduction(mnn_importer *m) {
    enum { KIND, AXES, KEEPS_AXES = 3 };
    static const char *const ops[] = {"ReduceSum", "ReduceL1",   "ReduceSumSquare", "ReduceMean", "ReduceMax",
                                      "ReduceMin", "ReduceProd", "ReduceMax",       "ReduceMin"};
    const unsigned kind = (unsigned)mnn_op_byte(m, KIND, 0);
    const mnn_list axes = mnn_op_list(m, AXES);
    /* The converter writes the same for "all axes" and for "none". */
    if (!axes.count && is_known_empty(m, 1)) mnn_refuse(m, "with an empty list of axes");
    if (kind >= KILN_COUNT(ops)) mnn_refuse(m, "of this kind");
    if (m->e.status) return;
    m->op.outputs[0].value = MNN_OP(m, ops[kind], mnn_input(m, 0),
                                    axes.count ? kiln_edit_list(&m->e, axes.count, axes.at) : mnn_indices(m, 1));
    kiln_edit_int(&m->e, "keepdims", mnn_op_byte(m, KEEPS_AXES, 0));
    kiln_edit_int(&m->e, "noop_with_empty_axes", m->op.input_count > 1);
    if (!mnn_op_byte(m, KEEPS_AXES, 0)) m->op.outputs[0].rank = MNN_UNKNOWN_RANK;
}

static void import_arg(mnn_importer *m) {
    enum { GIVES_VALUES, COUNT, AXIS };
    const bool is_caffe = m->op.inputs[0].layout == MNN_NC4HW4; /* which keeps the axis, and gives floats */
    if (is_caffe && (mnn_op_int(m, GIVES_VALUES, 0) || mnn_op_int(m, COUNT, 0) != 1 || mnn_op_int(m, AXIS, 0) < 1 ||
                     mnn_op_int(m, AXIS, 0) > KILN_MAX_RANK))
        mnn_refuse(m, "with Caffe's options");
    import_plain(m);
    kiln_edit_int(&m->e, "axis", mnn_op_int(m, AXIS, 0));
    kiln_edit_int(&m->e, "keepdims", is_caffe);
    m->op.outputs[0].value =
        kiln_edit_cast(&m->e, m->op.outputs[0].value, m->op.outputs[0].type = is_caffe ? KILN_F32 : KILN_I32);
    if (!is_caffe && m->op.outputs[0].rank > 0) m->op.outputs[0].rank--;
}

static void import_cumulative_sum(mnn_importer *m) {
    enum { IS_EXCLUSIVE, IS_REVERSED };
    m->op.outputs[0].value = MNN_OP(m, "CumSum", mnn_input(m, 0), mnn_input(m, 1));
    kiln_edit_int(&m->e, "exclusive", mnn_op_byte(m, IS_EXCLUSIVE, 0));
    kiln_edit_int(&m->e, "reverse", mnn_op_byte(m, IS_REVERSED, 0));
}

static int transpose_matrices(mnn_importer *m, const mnn_tensor *x) {
    if (x->rank == 1) return x->value;
    const int y = MNN_OP(m, "Einsum", x->value);
    kiln_edit_string(&m->e, "equation", "...ij->...ji");
    return y;
}

static void multiply(mnn_importer *m, int first_flag) {
    int factors[2];
    for (int i = 0; i < 2; i++)
        factors[i] = mnn_op_byte(m, first_flag + i, 0) ? transpose_matrices(m, &m->op.inputs[i]) : mnn_input(m, i);
    m->op.outputs[0].value = MNN_OP(m, "MatMul", factors[0], factors[1]);
    if (m->op.input_count > 2) m->op.outputs[0].value = MNN_OP(m, "Add", m->op.outputs[0].value, mnn_input(m, 2));
    m->op.outputs[0].rank = kiln_min(m->op.inputs[0].rank, m->op.inputs[1].rank) < 2
                                ? MNN_UNKNOWN_RANK
                                : (int)kiln_max(m->op.inputs[0].rank, m->op.inputs[1].rank);
}

static void import_matmul(mnn_importer *m) { multiply(m, 1); }
static void import_batch_matmul(mnn_importer *m) { multiply(m, 0); }

static void import_layer_norm(mnn_importer *m) {
    enum { AXES, EPSILON, GAMMA, BETA, GROUPS, EXTERNAL, IS_RMS, RMS_OPSET = 23 };
    if (m->op.inputs[0].layout == MNN_NC4HW4) mnn_refuse(m, "in NC4HW4");
    const bool is_grouped = mnn_op_int(m, GROUPS, 1) > 1;
    const int axis = is_grouped ? -1 : -(int)mnn_op_list(m, AXES).count;
    if (!axis) mnn_refuse(m, "with no axes");
    const int x = is_grouped ? MNN_OP(m, "Reshape", mnn_input(m, 0), MNN_INTS(m, 0, mnn_op_int(m, GROUPS, 1), -1))
                             : mnn_input(m, 0);
    const int shape = kiln_edit_sizes(&m->e, x, axis, KILN_MAX_RANK - axis);
    const mnn_vector gamma = mnn_stored(m, GAMMA, KILN_F32, EXTERNAL, 1),
                     beta = mnn_stored(m, BETA, KILN_F32, EXTERNAL, 2);
    const int scale = gamma.count ? MNN_OP(m, "Reshape", mnn_constant(m, gamma, KILN_LIST(-1)), shape)
                                  : MNN_OP(m, "Expand", like_input(m, 1), shape);
    m->e.opset = RMS_OPSET;
    int y = MNN_OP(m, mnn_op_byte(m, IS_RMS, 0) ? "RMSNormalization" : "LayerNormalization", x, scale);
    m->e.opset = MNN_OPSET;
    kiln_edit_int(&m->e, "axis", axis);
    kiln_edit_float(&m->e, "epsilon", mnn_op_float(m, EPSILON, 0));
    if (beta.count) y = MNN_OP(m, "Add", y, MNN_OP(m, "Reshape", mnn_constant(m, beta, KILN_LIST(-1)), shape));
    m->op.outputs[0].value = is_grouped ? MNN_OP(m, "Reshape", y, MNN_OP(m, "Shape", mnn_input(m, 0))) : y;
}

static void import_normalize(mnn_importer *m) {
    enum { IS_ACROSS_SPACE, EPSILON = 2, SCALES };
    const int sum = MNN_OP(m, "ReduceSumSquare", mnn_input(m, 0),
                           mnn_op_int(m, IS_ACROSS_SPACE, 0) ? MNN_INTS(m, 1, 2, 3) : MNN_INTS(m, 1));
    const int unit = MNN_OP(m, "Div", mnn_input(m, 0),
                            MNN_OP(m, "Sqrt", MNN_OP(m, "Add", sum, like_input(m, mnn_op_float(m, EPSILON, 0)))));
    m->op.outputs[0].value =
        MNN_OP(m, "Mul", unit, mnn_per_channel(m, mnn_vector_of(m, m->op.parameters, SCALES, KILN_F32)));
}

static void import_lrn(mnn_importer *m) {
    enum { IS_WITHIN_CHANNEL, SIZE, ALPHA, BETA, BIAS };
    const int64_t size = mnn_op_int(m, SIZE, 0);
    if (mnn_op_int(m, IS_WITHIN_CHANNEL, 0)) {
        const int mean = MNN_OP(m, "AveragePool", MNN_OP(m, "Mul", mnn_input(m, 0), mnn_input(m, 0)));
        kiln_edit_ints(&m->e, "kernel_shape", KILN_LIST(size, size));
        kiln_edit_string(&m->e, "auto_pad", "SAME_LOWER");
        kiln_edit_int(&m->e, "count_include_pad", 1);
        const int base = MNN_OP(m, "Add", kiln_edit_times(&m->e, mean, mnn_op_float(m, ALPHA, 0)),
                                like_input(m, mnn_op_float(m, BIAS, 1)));
        m->op.outputs[0].value =
            MNN_OP(m, "Mul", mnn_input(m, 0), MNN_OP(m, "Pow", base, like_input(m, -mnn_op_float(m, BETA, 0))));
        return;
    }
    import_plain(m);
    kiln_edit_int(&m->e, "size", size);
    kiln_edit_float(&m->e, "alpha", mnn_op_float(m, ALPHA, 0));
    kiln_edit_float(&m->e, "beta", mnn_op_float(m, BETA, 0));
    kiln_edit_float(&m->e, "bias", mnn_op_float(m, BIAS, 1));
}

const mnn_op_type mnn_arithmetic_ops[] = {
    {"ArgMax", 1, import_arg, .op = "ArgMax"},
    {"ArgMin", 1, import_arg, .op = "ArgMin"},
    {"BatchMatMul", 2, import_batch_matmul},
    {"BinaryOp", 2, import_binary, MNN_ROUNDS},
    {"Cast", 1, import_cast},
    {"CastLike", 2, import_cast_like},
    {"CumSum", 2, import_cumulative_sum},
    {"ELU", 1, import_elu, .op = "Elu"},
    {"Eltwise", 2, import_eltwise, MNN_ROUNDS},
    {"LRN", 1, import_lrn, MNN_CHANNELS_FIRST, "LRN"},
    {"LayerNorm", 1, import_layer_norm},
    {"MatMul", 2, import_matmul},
    {"Normalize", 1, import_normalize, MNN_CHANNELS_FIRST},
    {"PReLU", 1, import_prelu, MNN_CHANNELS_FIRST | MNN_ROUNDS},
    {"ReLU", 1, import_relu, MNN_KEEPS_SCALE},
    {"ReLU6", 1, import_relu6, MNN_KEEPS_SCALE},
    {"Reduction", 1, import_reduction},
    {"Scale", 1, import_scale, MNN_CHANNELS_FIRST | MNN_ROUNDS},
    {"Select", 3, import_select},
    {"Selu", 1, import_selu, .op = "Selu"},
    {"Sigmoid", 1, import_plain, .op = "Sigmoid"},
    {"Softmax", 1, import_softmax, .op = "Softmax"},
    {"TanH", 1, import_plain, .op = "Tanh"},
    {"Threshold", 1, import_threshold},
    {"UnaryOp", 1, import_unary},
    {"ZerosLike", 1, import_zeros},
    {0},
};
