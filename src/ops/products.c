/* Matrix products. */
#include "ops/layers.h"

kiln_view kiln_node_gemm(kiln_builder *b, kiln_view x, kiln_view y, kiln_view addend) {
    kiln_require_rank(b, y, 2, "B");
    if (kiln_attr_int(b, "transA", 0) && x.rank > 1) x = kiln_transposed(b, x);
    if (kiln_attr_int(b, "transB", 0)) y = kiln_transposed(b, y);
    const kiln_view product = kiln_scaled(b, kiln_matmul(b, x, y), kiln_attr_float(b, "alpha", 1));
    const double beta = kiln_attr_float(b, "beta", 1);
    if (!addend.block || beta == 0) return product;
    return kiln_affine(b, product, KILN_NO_VIEW, kiln_scaled(b, addend, beta));
}

static void lower_gemm(kiln_builder *b) {
    if (kiln_opset(b) < 29) kiln_require_rank(b, kiln_input(b, 0), 2, "A");
    kiln_output(b, 0, kiln_node_gemm(b, kiln_input(b, 0), kiln_input(b, 1), kiln_optional_input(b, 2)));
}

static void lower_matmul(kiln_builder *b) { kiln_output(b, 0, kiln_matmul(b, kiln_input(b, 0), kiln_input(b, 1))); }

static const kiln_op rows[] = {
    {"Gemm", 1, 2, 3, lower_gemm},
    {"MatMul", 1, 2, 2, lower_matmul},
};
KILN_OP_FAMILY(kiln_product_ops, "", rows);
