/* Layers that work on each element. */
#include "import/ncnn/ncnn.h"

#include <float.h>

int ncnn_fused_activation(ncnn_importer *n, int x, int id) {
    enum { NONE, RELU, LEAKY, CLIP, SIGMOID, MISH, HARD_SWISH };
    static const char *const formulas[] = {"x",
                                           "Relu(x)",
                                           "LeakyRelu(x, alpha=a)",
                                           "Clip(x, a, b)",
                                           "Sigmoid(x)",
                                           "Mish(x)",
                                           "x * HardSigmoid(x, alpha=a, beta=b)"};
    const int kind = ncnn_choice(n, id, NONE, NONE, HARD_SWISH);
    const int needed = (kind == LEAKY) + 2 * (kind == CLIP || kind == HARD_SWISH);
    const ncnn_array given = ncnn_floats(n, id + 1);
    if (given.count < needed) ncnn_fail(n, KILN_INVALID_FILE, "its activation lacks its parameters");
    if (n->e.status) return x;
    const int a = needed > 0 ? kiln_edit_scalar(&n->e, (float)given.at[0]) : KILN_NO_VALUE;
    const int b = needed > 1 ? kiln_edit_scalar(&n->e, (float)given.at[1]) : KILN_NO_VALUE;
    return NCNN_FORMULA(n, formulas[kind], x, a, b);
}

/* The formula's a and b are parameters 0 and 1. */
static int with_parameters(ncnn_importer *n, int x, float default_a, float default_b) {
    const int a = ncnn_scalar(n, 0, default_a), b = ncnn_scalar(n, 1, default_b);
    return NCNN_FORMULA(n, n->type->formula, x, a, b);
}

static int import_plain(ncnn_importer *n, int x) { return NCNN_FORMULA(n, n->type->formula, x); }
static int import_celu(ncnn_importer *n, int x) { return with_parameters(n, x, 1, 0); }
static int import_clip(ncnn_importer *n, int x) { return with_parameters(n, x, -FLT_MAX, FLT_MAX); }
static int import_elu(ncnn_importer *n, int x) { return with_parameters(n, x, 0.1F, 0); }
static int import_hard(ncnn_importer *n, int x) { return with_parameters(n, x, 0.2F, 0.5F); }
static int import_selu(ncnn_importer *n, int x) { return with_parameters(n, x, 1.67326324F, 1.050700987F); }
static int import_threshold(ncnn_importer *n, int x) { return with_parameters(n, x, 0, 0.5F); }
static int import_relu(ncnn_importer *n, int x) { return kiln_edit_leaky(&n->e, x, ncnn_float(n, 0, 0)); }
static int import_dropout(ncnn_importer *n, int x) { return kiln_edit_times(&n->e, x, ncnn_float(n, 0, 1)); }

static int import_gelu(ncnn_importer *n, int x) {
    return NCNN_FORMULA(n, ncnn_int(n, 0, 0) ? "Gelu(x, approximate=tanh)" : "Gelu(x)", x);
}

/* Caffe's Power, Exp and Log scale and shift their input. A base of -1 stands for e. */
static int import_scaled(ncnn_importer *n, int x) {
    const bool is_power = *n->type->name == 'P';
    const int a = ncnn_scalar(n, 0, 1), scale = ncnn_scalar(n, 1, 1), shift = ncnn_scalar(n, 2, 0);
    x = NCNN_FORMULA(n, "x * scale + shift", x, scale, shift);
    if (!is_power && ncnn_float(n, 0, -1) == -1) return NCNN_OP(n, n->type->name, x);
    return NCNN_FORMULA(n, n->type->formula, x, a);
}

typedef struct function {
    char name[12]; /* in expressions */
    const char *formula;
} function;

/* In the order of UnaryOp's numbers. */
static const function unary_functions[] = {
    {"abs", "Abs(x)"},
    {"neg", "Neg(x)"},
    {"floor", "Floor(x)"},
    {"ceil", "Ceil(x)"},
    {"square", "x * x"},
    {"sqrt", "Sqrt(x)"},
    {"rsqrt", "Reciprocal(Sqrt(x))"},
    {"exp", "Exp(x)"},
    {"log", "Log(x)"},
    {"sin", "Sin(x)"},
    {"cos", "Cos(x)"},
    {"tan", "Tan(x)"},
    {"asin", "Asin(x)"},
    {"acos", "Acos(x)"},
    {"atan", "Atan(x)"},
    {"reciprocal", "Reciprocal(x)"},
    {"tanh", "Tanh(x)"},
    {"log10", "Log(x) * 0.434294482"},
    {"round", "Round(x)"},
    {"trunc", "Floor(Abs(x)) * Sign(x)"},
    {"sign", "Sign(x)"},
    {"expm1", "Expm1(x)"},
    {"sinh", "Sinh(x)"},
    {"asinh", "Asinh(x)"},
    {"cosh", "Cosh(x)"},
    {"acosh", "Acosh(x)"},
    {"atanh", "Atanh(x)"},
    {"log1p", "Log1p(x)"},
    {"erf", "Erf(x)"},
};

/* In the order of BinaryOp's numbers. One with no formula is the row `name` with its operands swapped. */
static const function binary_functions[] = {
    {"+", "a + b"},
    {"-", "a - b"},
    {"*", "a * b"},
    {"/", "a / b"},
    {"max", "Max(a, b)"},
    {"min", "Min(a, b)"},
    {"pow", "Pow(a, b)"},
    {"-"},
    {"/"},
    {"pow"},
    {"atan2", ""},
    {"atan2"},
    {"fmod", "Mod(a, b, fmod=1)"},
    {"fmod"},
    {"logaddexp", "Max(a, b) + Softplus(Min(a, b) - Max(a, b))"},
    {"//", "Floor(a / b)"},
    {"//"},
    {"remainder", "a - Round(a / b) * b"},
    {"remainder"},
};

int ncnn_unary(ncnn_importer *n, const char *name, int x) {
    for (size_t i = 0; i < KILN_COUNT(unary_functions); i++)
        if (!strcmp(name, unary_functions[i].name)) return NCNN_FORMULA(n, unary_functions[i].formula, x);
    return KILN_NO_VALUE;
}

int ncnn_binary(ncnn_importer *n, const char *name, int a, int b) {
    if (!strcmp(name, "atan2")) return kiln_edit_atan2(&n->e, a, b);
    for (size_t i = 0; i < KILN_COUNT(binary_functions); i++)
        if (!strcmp(name, binary_functions[i].name)) return NCNN_FORMULA(n, binary_functions[i].formula, a, b);
    return KILN_NO_VALUE;
}

static int import_unary(ncnn_importer *n, int x) {
    enum { LAST = KILN_COUNT(unary_functions) - 2 }; /* erf has a layer of its own */
    return NCNN_FORMULA(n, unary_functions[ncnn_choice(n, 0, 0, 0, LAST)].formula, x);
}

/* ncnn adds inner axes to the lesser blob; but a vector that does not match the outermost axis lies along the last. */
static int broadcast(ncnn_importer *n, const ncnn_blob *blob, const ncnn_blob *larger) {
    if (blob->rank >= larger->rank) return blob->value;
    int64_t first[] = {0, 0, 0, 0, 0}, last[] = {0, 1, 1, 1, 1};
    for (int axis = blob->rank + 1; axis <= larger->rank; axis++) first[axis] = 1;
    last[larger->rank] = -1;
    const int x = blob->value, other = larger->value, outer = kiln_edit_list(&n->e, larger->rank + 1, first);
    if (blob->rank > 1) return NCNN_OP(n, "Reshape", x, outer);
    const int inner = kiln_edit_list(&n->e, larger->rank + 1, last);
    return NCNN_FORMULA(n, "Reshape(x, Where(Equal(dim(x, 1), dim(other, 1)), outer, inner))", x, other, outer, inner);
}

static int import_binary(ncnn_importer *n, int x) {
    const function *f = &binary_functions[ncnn_choice(n, 0, 0, 0, KILN_COUNT(binary_functions) - 1)];
    int y;
    if (ncnn_int(n, 1, 0)) {
        y = ncnn_scalar(n, 2, 0);
    } else {
        if (n->layer->input_count != 2) ncnn_fail(n, KILN_INVALID_FILE, "it needs two inputs, or a scalar");
        x = broadcast(n, &n->inputs[0], &n->inputs[1]);
        y = broadcast(n, &n->inputs[1], &n->inputs[0]);
        n->outputs[0].rank = (int)kiln_max(n->rank, n->inputs[1].rank);
    }
    return f->formula ? ncnn_binary(n, f->name, x, y) : ncnn_binary(n, f->name, y, x);
}

static int import_eltwise(ncnn_importer *n, int x) {
    enum { PRODUCT, SUM, MAXIMUM };
    static const char ops[][4] = {"Mul", "Add", "Max"};
    const int kind = ncnn_choice(n, 0, PRODUCT, PRODUCT, MAXIMUM);
    const ncnn_array factors = kind == SUM ? ncnn_floats(n, 1) : (ncnn_array){0};
    if (factors.count && factors.count < n->layer->input_count)
        ncnn_fail(n, KILN_INVALID_FILE, "it lacks coefficients");
    for (int i = 0; i < n->layer->input_count; i++) {
        const int term = kiln_edit_times(&n->e, n->inputs[i].value, i < factors.count ? (float)factors.at[i] : 1);
        x = i ? NCNN_OP(n, ops[kind], x, term) : term;
    }
    return x;
}

/* The formula's w has a value for each channel. */
static int import_per_channel(ncnn_importer *n, int x) {
    const int w = ncnn_channel_weights(n, ncnn_positive(n, 0, 0), n->rank);
    return NCNN_FORMULA(n, n->type->formula, x, w);
}

static int import_scale(ncnn_importer *n, int x) {
    if (ncnn_int(n, 0, 0) == NCNN_UNSET && n->layer->input_count == 2) {
        const int shape = kiln_edit_list(&n->e, n->rank + 1, (int64_t[]){0, -1, 1, 1, 1});
        return NCNN_OP(n, "Mul", x, NCNN_OP(n, "Reshape", n->inputs[1].value, shape));
    }
    x = import_per_channel(n, x);
    return ncnn_int(n, 1, 0) ? NCNN_OP(n, "Add", x, ncnn_channel_weights(n, ncnn_int(n, 0, 0), n->rank)) : x;
}

static int import_glu(ncnn_importer *n, int x) {
    const int64_t position = ncnn_axis(n, ncnn_int(n, 0, 0), n->rank);
    const int axis = NCNN_INTS(n, position),
              half = NCNN_OP(n, "Div", kiln_edit_size(&n->e, x, (int)position), NCNN_INTS(n, 2));
    return NCNN_FORMULA(n, "Slice(x, [0], half, axis) * Sigmoid(Slice(x, half, half * 2, axis))", x, half, axis);
}

/* Blobs stay f32 here, so all that remains is the rounding. */
static int import_cast(ncnn_importer *n, int x) {
    enum { FLOAT16 = 2, BFLOAT16 = 4 };
    const int64_t to = ncnn_int(n, 1, 0);
    n->outputs[0].is_quantized = false;
    if (to != FLOAT16 && to != BFLOAT16) return x;
    return kiln_edit_cast(&n->e, kiln_edit_cast(&n->e, x, to == FLOAT16 ? KILN_F16 : KILN_BF16), KILN_F32);
}

#define EACH_ELEMENT .least_inputs = 1, .flags = NCNN_KEEPS_RANK
#define ALONG_AN_AXIS .least_inputs = 1, .flags = NCNN_KEEPS_RANK | NCNN_USES_RANK

const ncnn_layer_type ncnn_elementwise_layers[] = {
    {"AbsVal", import_plain, EACH_ELEMENT, .formula = "Abs(x)"},
    {"BNLL", import_plain, EACH_ELEMENT, .formula = "Softplus(x)"},
    {"Bias", import_per_channel, ALONG_AN_AXIS, .formula = "x + w"},
    {"BinaryOp", import_binary, .least_inputs = 1, .flags = NCNN_USES_ALL_RANKS},
    {"CELU", import_celu, EACH_ELEMENT, .formula = "Celu(x, alpha=a)"},
    {"Cast", import_cast, EACH_ELEMENT},
    {"Clip", import_clip, EACH_ELEMENT, .formula = "Clip(x, a, b)"},
    {"Dropout", import_dropout, EACH_ELEMENT},
    {"ELU", import_elu, EACH_ELEMENT, .formula = "Elu(x, alpha=a)"},
    {"Eltwise", import_eltwise, EACH_ELEMENT},
    {"Erf", import_plain, EACH_ELEMENT, .formula = "Erf(x)"},
    {"Exp", import_scaled, EACH_ELEMENT, .formula = "Pow(a, x)"},
    {"GELU", import_gelu, EACH_ELEMENT},
    {"GLU", import_glu, ALONG_AN_AXIS},
    {"HardSigmoid", import_hard, EACH_ELEMENT, .formula = "HardSigmoid(x, alpha=a, beta=b)"},
    {"HardSwish", import_hard, EACH_ELEMENT, .formula = "x * HardSigmoid(x, alpha=a, beta=b)"},
    {"Log", import_scaled, EACH_ELEMENT, .formula = "Log(x) / Log(a)"},
    {"Mish", import_plain, EACH_ELEMENT, .formula = "Mish(x)"},
    {"PReLU", import_per_channel, ALONG_AN_AXIS, .formula = "PRelu(x, w)"},
    {"Power", import_scaled, EACH_ELEMENT, .formula = "Pow(x, a)"},
    {"ReLU", import_relu, EACH_ELEMENT},
    {"SELU", import_selu, EACH_ELEMENT, .formula = "Selu(x, alpha=a, gamma=b)"},
    {"Scale", import_scale, ALONG_AN_AXIS, .formula = "x * w"},
    {"Shrink", import_threshold, EACH_ELEMENT, .formula = "Shrink(x, bias=a, lambd=b)"},
    {"Sigmoid", import_plain, EACH_ELEMENT, .formula = "Sigmoid(x)"},
    {"Softplus", import_plain, EACH_ELEMENT, .formula = "Softplus(x)"},
    {"Swish", import_plain, EACH_ELEMENT, .formula = "x * Sigmoid(x)"},
    {"TanH", import_plain, EACH_ELEMENT, .formula = "Tanh(x)"},
    {"Threshold", import_threshold, EACH_ELEMENT, .formula = "float32(Greater(x, a))"},
    {"UnaryOp", import_unary, EACH_ELEMENT},
    {0},
};
