/* Classification losses. */
#include "ops/expression.h"

static kiln_view total(kiln_builder *b, kiln_view x) {
    return kiln_reshape(b, kiln_reduce(b, KILN_SUM, x, (1U << x.rank) - 1), KILN_NO_INTS);
}

enum { OF_LOG_PROBABILITIES, OF_LOGITS };

static void lower_loss(kiln_builder *b) {
    enum { MEAN, SUM, NONE };
    const int reduction = kiln_attr_choice(b, "reduction", KILN_CHOICES("mean", "sum", "none"));
    const kiln_view input = kiln_float_input(b, 0);
    kiln_require(b, input.rank >= 2, "the input has rank %d, and so no axis of classes", input.rank);
    kiln_view logs = kiln_widen(b, input), labels = kiln_unsqueeze(b, kiln_input(b, 1), 1), expected = input;
    expected.shape[1] = 1;
    kiln_require(b, kiln_shape_equal(labels.rank, labels.shape, expected.rank, expected.shape),
                 "labels of shape %s do not suit an input of %s", KILN_SHAPE_TEXT(kiln_input(b, 1)),
                 KILN_SHAPE_TEXT(input));
    kiln_require_shape(b, kiln_optional_input(b, 2), KILN_INTS(input.shape[1]), "the weight");
    if (kiln_variant(b) == OF_LOGITS) {
        logs = kiln_normalize(b, KILN_LOG_SOFTMAX, logs, 1, 2, 0);
        kiln_output(b, 1, kiln_cast(b, logs, input.type));
    }

    kiln_view ignored = kiln_scalar(b, KILN_BOOL, 0);
    if (kiln_has_attr(b, "ignore_index"))
        ignored = kiln_binary(b, KILN_OP_EQUAL, labels,
                              kiln_scalar_int(b, labels.type, kiln_required_int(b, "ignore_index")));
    labels = kiln_select(b, ignored, kiln_number(b, labels, 0), labels);
    const kiln_view zero = kiln_number(b, logs, 0);
    const kiln_view weights = kiln_has_input(b, 2) ? kiln_take(b, kiln_widen(b, kiln_input(b, 2)), labels, 0)
                                                   : kiln_filled(b, logs.type, KILN_SHAPE_OF(labels), 1);
    kiln_view loss = kiln_unary(b, KILN_OP_NEG, kiln_mul(b, kiln_gather(b, logs, labels, 1), weights));
    loss = kiln_pick(b, kiln_select(b, ignored, zero, loss), 1, 0);
    if (reduction != NONE) loss = total(b, loss);
    if (reduction == MEAN) loss = kiln_div(b, loss, total(b, kiln_select(b, ignored, zero, weights)));
    kiln_output(b, 0, kiln_cast(b, loss, input.type));
}

static const kiln_op rows[] = {
    {"NegativeLogLikelihoodLoss", 12, 2, 3, lower_loss, .variant = OF_LOG_PROBABILITIES},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, lower_loss, .variant = OF_LOGITS},
};
KILN_OP_FAMILY(kiln_loss_ops, "", rows);
