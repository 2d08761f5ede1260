/* One step of gradient descent. After the rate and the step's number come the inputs in groups, each with an array for
 * every optimised tensor: the tensors, their gradients, then each kind of state. The outputs lack the gradients. */
#include "ops/expression.h"

enum { TENSOR, GRADIENT, STATE, SECOND_STATE };

/* Updates the groups' arrays for one tensor. */
typedef void update_rule(kiln_builder *b, kiln_view rate, kiln_view step, kiln_view *v);

static kiln_view blend(kiln_builder *b, kiln_view x, double x_weight, kiln_view y, double y_weight) {
    return kiln_add(b, kiln_times(b, x, x_weight), kiln_times(b, y, y_weight));
}

static kiln_view descend_adaptively(kiln_builder *b, kiln_view x, kiln_view rate, kiln_view direction,
                                    kiln_view squares) {
    const kiln_view spread = kiln_plus(b, kiln_unary(b, KILN_OP_SQRT, squares), kiln_attr_float(b, "epsilon", 1e-6F));
    return kiln_sub(b, x, kiln_div(b, kiln_mul(b, rate, direction), spread));
}

static void adagrad(kiln_builder *b, kiln_view rate, kiln_view step, kiln_view *v) {
    rate = kiln_div(b, rate, kiln_plus(b, kiln_times(b, step, kiln_attr_float(b, "decay_factor", 0)), 1));
    v[STATE] = kiln_add(b, v[STATE], kiln_mul(b, v[GRADIENT], v[GRADIENT]));
    v[TENSOR] = descend_adaptively(b, v[TENSOR], rate, v[GRADIENT], v[STATE]);
}

static kiln_view warmed_up(kiln_builder *b, double decay, kiln_view step) {
    return kiln_sub(b, kiln_number(b, step, 1), kiln_binary(b, KILN_OP_POW, kiln_number(b, step, decay), step));
}

static void adam(kiln_builder *b, kiln_view rate, kiln_view step, kiln_view *v) {
    const double alpha = kiln_attr_float(b, "alpha", 0.9F), beta = kiln_attr_float(b, "beta", 0.999F);
    const kiln_view correction =
        kiln_div(b, kiln_unary(b, KILN_OP_SQRT, warmed_up(b, beta, step)), warmed_up(b, alpha, step));
    rate = kiln_select(b, kiln_above(b, step, 0), kiln_mul(b, rate, correction), rate);
    v[STATE] = blend(b, v[STATE], alpha, v[GRADIENT], 1 - alpha);
    v[SECOND_STATE] = blend(b, v[SECOND_STATE], beta, kiln_mul(b, v[GRADIENT], v[GRADIENT]), 1 - beta);
    v[TENSOR] = kiln_scaled(b, descend_adaptively(b, v[TENSOR], rate, v[STATE], v[SECOND_STATE]),
                            1 - kiln_attr_float(b, "norm_coefficient_post", 0));
}

static void momentum(kiln_builder *b, kiln_view rate, kiln_view step, kiln_view *v) {
    const double alpha = kiln_attr_float(b, "alpha", 0);
    const kiln_view damped = kiln_times(b, v[GRADIENT], kiln_attr_float(b, "beta", 1));
    v[STATE] = blend(b, v[STATE], alpha, kiln_select(b, kiln_above(b, step, 0), damped, v[GRADIENT]), 1);
    const bool nesterov = kiln_attr_choice(b, "mode", KILN_CHOICES("standard", "nesterov"));
    v[TENSOR] =
        kiln_sub(b, v[TENSOR], kiln_mul(b, rate, nesterov ? blend(b, v[STATE], alpha, v[GRADIENT], 1) : v[STATE]));
}

enum { ADAGRAD, ADAM, MOMENTUM };

static void lower_optimizer(kiln_builder *b) {
    static update_rule *const rules[] = {[ADAGRAD] = adagrad, [ADAM] = adam, [MOMENTUM] = momentum};
    const int groups = kiln_variant(b) == ADAM ? 4 : 3, tensors = (kiln_input_count(b) - 2) / groups;
    kiln_require(b, kiln_input_count(b) == 2 + tensors * groups, "each optimised tensor needs %d inputs", groups);
    for (int i = 0; i < tensors; i++) {
        kiln_view v[4];
        for (int group = 0; group < groups; group++) v[group] = kiln_float_input(b, 2 + group * tensors + i);
        v[GRADIENT] = blend(b, v[TENSOR], kiln_attr_float(b, "norm_coefficient", 0), v[GRADIENT], 1);
        const kiln_view rate = kiln_cast(b, kiln_single(b, kiln_input(b, 0), "R"), v[TENSOR].type);
        rules[kiln_variant(b)](b, rate, kiln_cast(b, kiln_single(b, kiln_input(b, 1), "T"), rate.type), v);
        kiln_output(b, i, v[TENSOR]);
        for (int group = STATE; group < groups; group++) kiln_output(b, (group - 1) * tensors + i, v[group]);
    }
}

static const kiln_op rows[] = {
    {"Adagrad", 1, 5, KILN_ANY_COUNT, lower_optimizer, .variant = ADAGRAD},
    {"Adam", 1, 6, KILN_ANY_COUNT, lower_optimizer, .variant = ADAM},
    {"Momentum", 1, 5, KILN_ANY_COUNT, lower_optimizer, .variant = MOMENTUM},
};
KILN_OP_FAMILY(kiln_optimizer_ops, "ai.onnx.preview.training", rows);
