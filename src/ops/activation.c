#include "ops/activation.h"

#include "base/strings.h"

#include <math.h>

kiln_view kiln_swish(kiln_builder *b, kiln_view x, double alpha) {
    return kiln_mul(b, x, kiln_unary(b, KILN_OP_SIGMOID, kiln_scaled(b, x, alpha)));
}

kiln_view kiln_gelu(kiln_builder *b, kiln_view x, bool tanh_approximation) {
    if (!tanh_approximation) {
        const kiln_view error = kiln_unary(b, KILN_OP_ERF, kiln_times(b, x, M_SQRT1_2));
        return kiln_mul(b, x, kiln_plus(b, kiln_times(b, error, 0.5), 0.5));
    }
    /* (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel. */
    const double factor = 2 * sqrt(M_2_PI);
    const kiln_view slope = kiln_plus(b, kiln_times(b, kiln_mul(b, x, x), 0.044715 * factor), factor);
    return kiln_mul(b, x, kiln_unary(b, KILN_OP_SIGMOID, kiln_mul(b, x, slope)));
}

#define ACTIVATION(name)                                                                                               \
    static kiln_view name(kiln_builder *b, kiln_view x, __attribute__((unused)) double alpha,                          \
                          __attribute__((unused)) double beta)

ACTIVATION(relu) { return kiln_binary_scalar(b, KILN_OP_MAX, x, 0); }
ACTIVATION(leaky_relu) { return kiln_binary_scalar(b, KILN_OP_PRELU, x, alpha); }
ACTIVATION(sigmoid) { return kiln_unary(b, KILN_OP_SIGMOID, x); }
ACTIVATION(plain_tanh) { return kiln_unary(b, KILN_OP_TANH, x); }
ACTIVATION(scaled_tanh) { return kiln_scaled(b, kiln_unary(b, KILN_OP_TANH, kiln_scaled(b, x, beta)), alpha); }
ACTIVATION(affine) { return kiln_plus(b, kiln_scaled(b, x, alpha), beta); }
ACTIVATION(thresholded_relu) { return kiln_select(b, kiln_above(b, x, alpha), x, kiln_number(b, x, 0)); }
ACTIVATION(hard_sigmoid) { return kiln_clip(b, affine(b, x, alpha, beta), 0, 1); }
ACTIVATION(hard_swish) { return kiln_mul(b, x, hard_sigmoid(b, x, 1.0 / 6, 0.5)); }
ACTIVATION(swish) { return kiln_swish(b, x, alpha); }
ACTIVATION(softsign) { return kiln_div(b, x, kiln_plus(b, kiln_unary(b, KILN_OP_ABS, x), 1)); }

/* x, or where that is negative, alpha * (exp(exponent) - 1). */
static kiln_view exponential_unit(kiln_builder *b, kiln_view x, kiln_view exponent, double alpha) {
    const kiln_view tail = kiln_scaled(b, kiln_plus(b, kiln_unary(b, KILN_OP_EXP, exponent), -1), alpha);
    return kiln_select(b, kiln_below(b, x, 0), tail, x);
}

ACTIVATION(elu) { return exponential_unit(b, x, x, alpha); }
ACTIVATION(selu) { return kiln_scaled(b, exponential_unit(b, x, x, alpha), beta); }
ACTIVATION(celu) { return exponential_unit(b, x, kiln_scaled(b, x, 1 / alpha), alpha); }

ACTIVATION(softplus) {
    const kiln_view small = kiln_unary(b, KILN_OP_EXP, kiln_unary(b, KILN_OP_NEG, kiln_unary(b, KILN_OP_ABS, x)));
    return kiln_add(b, relu(b, x, 0, 0), kiln_log1p(b, small));
}

ACTIVATION(parametric_softplus) { return kiln_scaled(b, softplus(b, kiln_scaled(b, x, beta), 0, 0), alpha); }

/* tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2), and is 1 in every type once x passes 20. */
ACTIVATION(mish) {
    const kiln_view e = kiln_unary(b, KILN_OP_EXP, kiln_binary_scalar(b, KILN_OP_MIN, x, 20));
    const kiln_view n = kiln_mul(b, e, kiln_plus(b, e, 2));
    return kiln_mul(b, x, kiln_div(b, n, kiln_plus(b, n, 2)));
}

static const kiln_activation activations[] = {
    {"Affine", 2, 1, 0, affine},
    {"Celu", 1, 1, 0, celu},
    {"Elu", 1, 1, 0, elu},
    {"HardSigmoid", 2, 0.2F, 0.5, hard_sigmoid},
    {"HardSwish", 0, 0, 0, hard_swish},
    {"LeakyRelu", 1, 0.01F, 0, leaky_relu},
    {"Mish", 0, 0, 0, mish},
    {"ParametricSoftplus", 2, 1, 1, parametric_softplus},
    {"Relu", 0, 0, 0, relu},
    {"ScaledTanh", 2, 1, 1, scaled_tanh},
    {"Selu", 2, 1.67326319217681884765625, 1.05070102214813232421875, selu},
    {"Sigmoid", 0, 0, 0, sigmoid},
    {"Softplus", 0, 0, 0, softplus},
    {"Softsign", 0, 0, 0, softsign},
    {"Swish", 1, 1, 0, swish},
    {"Tanh", 0, 0, 0, plain_tanh},
    {"ThresholdedRelu", 1, 1, 0, thresholded_relu},
};

const kiln_activation *kiln_find_activation(kiln_builder *b, const char *name) {
    for (size_t i = 0; i < KILN_COUNT(activations); i++)
        if (kiln_equal_any_case(name, activations[i].name)) return &activations[i];
    kiln_unsupported(b, "the activation \"%s\" is unknown", name);
}

kiln_view kiln_activate(kiln_builder *b, const kiln_activation *activation, kiln_view x, double alpha, double beta) {
    if (activation->apply == relu) return relu(b, x, alpha, beta); /* exact in any type */
    kiln_require(b, kiln_type_is_float(x.type), "%s needs floats, not %s", activation->name, kiln_type_name(x.type));
    return kiln_cast(b, activation->apply(b, kiln_widen(b, x), alpha, beta), x.type);
}

static void lower_activation(kiln_builder *b) {
    const kiln_activation *activation = kiln_find_activation(b, kiln_current_node(b)->op);
    const double alpha = kiln_attr_float(b, "alpha", activation->alpha);
    const double beta = kiln_attr_float(b, activation->apply == selu ? "gamma" : "beta", activation->beta);
    kiln_output(b, 0, kiln_activate(b, activation, kiln_input(b, 0), alpha, beta));
}

static void lower_prelu(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    kiln_view slope = kiln_input(b, 1);
    if (kiln_opset(b) < 7 && slope.rank == 1 && x.rank > 1) slope = kiln_along(b, slope, 1, x.rank);
    kiln_output(b, 0, kiln_binary(b, KILN_OP_PRELU, x, kiln_broadcast(b, slope, KILN_SHAPE_OF(x))));
}

static kiln_view apply_bound(kiln_builder *b, kiln_scalar_op op, kiln_view x, const char *name, int index) {
    if (kiln_has_input(b, index)) return kiln_binary(b, op, x, kiln_single(b, kiln_input(b, index), name));
    return kiln_has_attr(b, name) ? kiln_binary_scalar(b, op, x, kiln_attr_float(b, name, 0)) : x;
}

static void lower_clip(kiln_builder *b) {
    const kiln_view floored = apply_bound(b, KILN_OP_MAX, kiln_input(b, 0), "min", 1);
    kiln_output(b, 0, apply_bound(b, KILN_OP_MIN, floored, "max", 2));
}

static void lower_shrink(kiln_builder *b) {
    const kiln_view input = kiln_input(b, 0), x = kiln_real(b, input);
    const double bias = kiln_attr_float(b, "bias", 0), lambda = kiln_attr_float(b, "lambd", 0.5);
    const kiln_view upper = kiln_select(b, kiln_above(b, x, lambda), kiln_plus(b, x, -bias), kiln_number(b, x, 0));
    kiln_output(b, 0,
                kiln_cast(b, kiln_select(b, kiln_below(b, x, -lambda), kiln_plus(b, x, bias), upper), input.type));
}

/* Scale, and ImageScaler, which adds a bias to each channel. */
static void lower_scale(kiln_builder *b) {
    const kiln_view x = kiln_float_input(b, 0), y = kiln_scaled(b, x, kiln_attr_float(b, "scale", 1));
    const kiln_attribute *given = kiln_attr(b, "bias", KILN_ATTRIBUTE_FLOATS);
    const kiln_view bias =
        given ? kiln_constant(b, KILN_F32, KILN_INTS((int64_t)given->count), given->floats) : KILN_NO_VIEW;
    kiln_output(b, 0, kiln_affine(b, y, KILN_NO_VIEW, kiln_per_channel(b, bias, x, "bias")));
}

enum { GELU, SWISH };

/* Gelu, and the gated units, which multiply by a second input. */
static void lower_gate(kiln_builder *b) {
    const kiln_view x = kiln_float_input(b, 0), wide = kiln_widen(b, x);
    kiln_view y = kiln_variant(b) == SWISH
                      ? kiln_swish(b, wide, kiln_attr_float(b, "alpha", 1))
                      : kiln_gelu(b, wide, kiln_attr_choice(b, "approximate", KILN_CHOICES("none", "tanh")));
    if (kiln_has_input(b, 1)) {
        const kiln_view value = kiln_float_input(b, 1);
        kiln_require(b, kiln_shape_equal(x.rank, x.shape, value.rank, value.shape),
                     "the gate has shape %s, but the value has %s", KILN_SHAPE_TEXT(x), KILN_SHAPE_TEXT(value));
        y = kiln_mul(b, y, kiln_widen(b, value));
    }
    kiln_output(b, 0, kiln_cast(b, y, x.type));
}

static const kiln_op rows[] = {
    {"Celu", 12, 1, 1, lower_activation},
    {"Clip", 1, 1, 1, lower_clip},
    {"Clip", 11, 1, 3, lower_clip},
    {"Elu", 1, 1, 1, lower_activation},
    {"GeGLU", 29, 2, 2, lower_gate, .variant = GELU},
    {"Gelu", 20, 1, 1, lower_gate, .variant = GELU},
    {"HardSigmoid", 1, 1, 1, lower_activation},
    {"HardSwish", 14, 1, 1, lower_activation},
    {"LeakyRelu", 1, 1, 1, lower_activation},
    {"Mish", 18, 1, 1, lower_activation},
    {"PRelu", 1, 2, 2, lower_prelu},
    {"Relu", 1, 1, 1, lower_activation},
    {"Selu", 6, 1, 1, lower_activation},
    {"Shrink", 9, 1, 1, lower_shrink},
    {"Sigmoid", 1, 1, 1, lower_activation},
    {"Softplus", 1, 1, 1, lower_activation},
    {"Softsign", 1, 1, 1, lower_activation},
    {"SwiGLU", 28, 2, 2, lower_gate, .variant = SWISH},
    {"Swish", 24, 1, 1, lower_activation},
    {"Tanh", 1, 1, 1, lower_activation},
    {"ThresholdedRelu", 1, 1, 1, lower_activation},
    /* ONNX has dropped these experimental operators, but old models still use them. */
    {"Affine", 1, 1, 1, lower_activation},
    {"ImageScaler", 1, 1, 1, lower_scale},
    {"ParametricSoftplus", 1, 1, 1, lower_activation},
    {"Scale", 1, 1, 1, lower_scale},
    {"ScaledTanh", 1, 1, 1, lower_activation},
};
KILN_OP_FAMILY(kiln_activation_ops, "", rows);
