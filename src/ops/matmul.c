/* Matrix multiplication and determinants. */
#include "ops/expression.h"

#define MAX_DET_ORDER 4096 /* each row costs several steps */

kiln_view kiln_node_gemm(kiln_builder *b, kiln_view x, kiln_view y, kiln_view addend) {
    kiln_require_rank(b, y, 2, "B");
    if (kiln_attr_int(b, "transA", 0) && x.rank > 1) x = kiln_transposed(b, x);
    if (kiln_attr_int(b, "transB", 0)) y = kiln_transposed(b, y);
    const kiln_view product = kiln_scaled(b, kiln_matmul(b, x, y), kiln_attr_float(b, "alpha", 1));
    const double beta = kiln_attr_float(b, "beta", 1);
    if (!addend.block || beta == 0) return product;
    return kiln_add_bias(b, product, kiln_scaled(b, addend, beta));
}

static void lower_gemm(kiln_builder *b) {
    if (kiln_opset(b) < 29) kiln_require_rank(b, kiln_input(b, 0), 2, "A");
    kiln_output(b, 0, kiln_node_gemm(b, kiln_input(b, 0), kiln_input(b, 1), kiln_optional_input(b, 2)));
}

static void lower_matmul(kiln_builder *b) { kiln_output(b, 0, kiln_matmul(b, kiln_input(b, 0), kiln_input(b, 1))); }

static void lower_grouped_matmul(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), choices = kiln_input(b, 2);
    kiln_view weights = kiln_input(b, 1), y;
    kiln_require_rank(b, weights, 3, "weights");
    kiln_require_rank(b, choices, 2, "group_indices");
    if (kiln_attr_int(b, "transB", 0)) weights = kiln_transposed(b, weights);
    kiln_require_shape(b, x, KILN_INTS(choices.shape[0], weights.shape[1]), "the input");
    kiln_require_shape(b, kiln_optional_input(b, 3), KILN_INTS(weights.shape[0], weights.shape[2]), "the bias");
    if (kiln_elements(choices) < weights.shape[0]) { /* so few that copying their matrices beats trying every group */
        y = kiln_matmul(b, kiln_unsqueeze(b, kiln_unsqueeze(b, x, 1), 1), kiln_take(b, weights, choices, 0));
        y = kiln_pick(b, y, 2, 0);
    } else {
        const kiln_ints shape = KILN_INTS(choices.shape[0], choices.shape[1], weights.shape[2]);
        y = kiln_move_axis(b, kiln_matmul(b, x, weights), 0, 1);
        y = kiln_gather(b, y, kiln_broadcast(b, kiln_unsqueeze(b, choices, 2), shape), 1);
    }
    kiln_output(b, 0, kiln_has_input(b, 3) ? kiln_add(b, y, kiln_take(b, kiln_input(b, 3), choices, 0)) : y);
}

/* Gaussian elimination with partial pivoting, of all the matrices at once. */
static void lower_det(kiln_builder *b) {
    const kiln_view input = kiln_float_input(b, 0);
    const int last = input.rank - 2;
    kiln_require(b, last >= 0 && input.shape[last] == input.shape[last + 1],
                 "the input's shape, %s, is not of square matrices", KILN_SHAPE_TEXT(input));
    if (input.shape[last] > MAX_DET_ORDER) kiln_unsupported(b, "the matrices have more than %d rows", MAX_DET_ORDER);
    const int64_t count = kiln_extent(input, 0, last);
    kiln_view x = kiln_regroup(b, kiln_widen(b, input), 0, last, KILN_INTS(count));
    kiln_view product = kiln_filled(b, x.type, KILN_INTS(count, 1, 1), 1);
    for (int64_t n = x.shape[1]; n > 0; n--) {
        const kiln_view best =
            kiln_reduce(b, KILN_ARG_MAXIMUM, kiln_unary(b, KILN_OP_ABS, kiln_slice(b, x, 2, 0, 1)), 1U << 1);
        const kiln_view row = kiln_gather(b, x, kiln_broadcast(b, best, KILN_INTS(count, 1, n)), 1);
        const kiln_view pivot = kiln_slice(b, row, 2, 0, 1);
        product =
            kiln_mul(b, product, kiln_select(b, kiln_equals(b, best, 0), pivot, kiln_unary(b, KILN_OP_NEG, pivot)));
        x = kiln_select(b, kiln_binary(b, KILN_OP_EQUAL, kiln_positions(b, KILN_I32, x, 1), best),
                        kiln_slice(b, x, 1, 0, 1), x);
        const kiln_view ratios =
            kiln_select(b, kiln_equals(b, pivot, 0), pivot, kiln_div(b, kiln_slice(b, x, 2, 0, 1), pivot));
        x = kiln_slice(b, kiln_slice(b, kiln_sub(b, x, kiln_mul(b, ratios, row)), 1, 1, n - 1), 2, 1, n - 1);
    }
    kiln_output(b, 0, kiln_cast(b, kiln_reshape(b, product, (kiln_ints){last, input.shape}), input.type));
}

static const kiln_op rows[] = {
    {"Det", 11, 1, 1, lower_det},
    {"Gemm", 1, 2, 3, lower_gemm},
    {"GroupedMatMul", 29, 3, 4, lower_grouped_matmul},
    {"MatMul", 1, 2, 2, lower_matmul},
};
KILN_OP_FAMILY(kiln_product_ops, "", rows);
