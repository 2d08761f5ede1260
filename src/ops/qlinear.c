/* The operators that ONNX Runtime's quantiser writes. Most dequantise, compute in f32 and quantise again. */
#include "ops/quantization.h"

/* The input at `index`, which its scale and zero point follow. */
static kiln_view real_input(kiln_builder *b, int index) {
    return kiln_dequantize(b, kiln_input(b, index), kiln_scalar_quantizer_input(b, index + 1));
}

/* With the quantizer at `index`, in the type of input `like`. */
static void output_quantized(kiln_builder *b, kiln_view y, int index, int like) {
    kiln_output(b, 0, kiln_quantize(b, y, kiln_scalar_quantizer_input(b, index), kiln_input(b, like).type));
}

static void lower_binary(kiln_builder *b) {
    output_quantized(b, kiln_binary(b, kiln_variant(b), real_input(b, 0), real_input(b, 3)), 6, 0);
}

static void lower_sigmoid(kiln_builder *b) {
    output_quantized(b, kiln_unary(b, KILN_OP_SIGMOID, real_input(b, 0)), 3, 0);
}

static void lower_leaky_relu(kiln_builder *b) {
    output_quantized(b, kiln_binary_scalar(b, KILN_OP_PRELU, real_input(b, 0), kiln_attr_float(b, "alpha", 0.01F)), 3,
                     0);
}

static void lower_where(kiln_builder *b) {
    output_quantized(b, kiln_select(b, kiln_input(b, 0), real_input(b, 1), real_input(b, 4)), 7, 1);
}

static void lower_concat(kiln_builder *b) {
    const int count = kiln_input_count(b) / 3;
    const kiln_quantizer q = kiln_scalar_quantizer_input(b, 0);
    kiln_view *pieces = kiln_scratch(b, count, sizeof *pieces);
    for (int i = 0; i < count; i++) pieces[i] = kiln_quantize(b, real_input(b, 2 + 3 * i), q, q.zero.type);
    kiln_output(b, 0, kiln_concat(b, pieces, count, kiln_axis(b, kiln_required_int(b, "axis"), pieces[0].rank)));
}

static void lower_softmax(kiln_builder *b) {
    const kiln_view x = real_input(b, 0);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", -1), x.rank);
    output_quantized(
        b, kiln_normalize(b, KILN_SOFTMAX, x, axis, kiln_required_int(b, "opset") < 13 ? x.rank : axis + 1, 0), 3, 0);
}

enum { WINDOWED, GLOBAL };

static void lower_average_pool(kiln_builder *b) {
    const bool channels_last = kiln_attr_int(b, "channels_last", 0), global = kiln_variant(b) == GLOBAL;
    const kiln_view x = channels_last ? kiln_move_axis(b, real_input(b, 0), -1, 1) : real_input(b, 0);
    const kiln_view y = global ? kiln_global_pool(b, KILN_MEAN, x) : kiln_node_pool(b, KILN_MEAN, x);
    output_quantized(b, channels_last ? kiln_move_axis(b, y, 1, -1) : y, 3, 0);
}

static kiln_view gemm_operand(kiln_builder *b, int index, const char *transposed) {
    const kiln_view x = kiln_input(b, index);
    kiln_require_rank(b, x, 2, index ? "B" : "A");
    return kiln_attr_int(b, transposed, 0) ? kiln_transposed(b, x) : x;
}

static void lower_gemm(kiln_builder *b) {
    const kiln_view product = kiln_integer_matmul(b, gemm_operand(b, 0, "transA"), kiln_input(b, 2),
                                                  gemm_operand(b, 3, "transB"), kiln_input(b, 5));
    const kiln_view sums = kiln_add_integer_bias(b, product, kiln_optional_input(b, 6));
    const kiln_view unit =
        kiln_mul(b, kiln_scaled(b, kiln_input(b, 1), kiln_attr_float(b, "alpha", 1)), kiln_input(b, 4));
    kiln_output(b, 0,
                kiln_has_input(b, 7) ? kiln_requantize(b, sums, unit, kiln_scalar_quantizer_input(b, 7))
                                     : kiln_dequantize(b, sums, (kiln_quantizer){unit}));
}

static void output_real_product(kiln_builder *b, kiln_view x, kiln_quantizer weights, int bias) {
    const kiln_view product = kiln_matmul(b, x, kiln_dequantize(b, kiln_input(b, 1), weights));
    kiln_output(b, 0,
                kiln_cast(b, kiln_affine(b, product, KILN_NO_VIEW, kiln_optional_input(b, bias)), weights.scale.type));
}

static void lower_integer_to_float(kiln_builder *b) {
    const kiln_view x =
        kiln_dequantize(b, kiln_input(b, 0), (kiln_quantizer){kiln_input(b, 2), kiln_optional_input(b, 4)});
    output_real_product(b, x, (kiln_quantizer){kiln_input(b, 3), kiln_optional_input(b, 5)}, 6);
}

static void lower_dynamic_matmul(kiln_builder *b) {
    const kiln_view x = kiln_float_input(b, 0);
    const kiln_quantizer q = kiln_fit_quantizer(b, x);
    output_real_product(b, kiln_dequantize(b, kiln_quantize(b, x, q, KILN_U8), q), kiln_quantizer_input(b, 2), 4);
}

static const kiln_op rows[] = {
    {"DynamicQuantizeMatMul", 1, 3, 5, lower_dynamic_matmul},
    {"MatMulIntegerToFloat", 1, 4, 7, lower_integer_to_float},
    {"QGemm", 1, 6, 9, lower_gemm},
    {"QLinearAdd", 1, 2, 8, lower_binary, .variant = KILN_OP_ADD},
    {"QLinearAveragePool", 1, 2, 5, lower_average_pool, .variant = WINDOWED},
    {"QLinearConcat", 1, 4, KILN_ANY_COUNT, lower_concat},
    {"QLinearGlobalAveragePool", 1, 5, 5, lower_average_pool, .variant = GLOBAL},
    {"QLinearLeakyRelu", 1, 2, 5, lower_leaky_relu},
    {"QLinearMul", 1, 2, 8, lower_binary, .variant = KILN_OP_MUL},
    {"QLinearSigmoid", 1, 2, 5, lower_sigmoid},
    {"QLinearSoftmax", 1, 2, 5, lower_softmax},
    {"QLinearWhere", 1, 9, 9, lower_where},
};
KILN_OP_FAMILY(kiln_qlinear_ops, "com.microsoft", rows);
