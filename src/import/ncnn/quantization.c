/* int8 models, and weights with a scale for each block. Where both operands of a product come from DequantizeLinear,
 * the CPU multiplies the integers. */
#include "import/ncnn/ncnn.h"

/* Halves round away from zero, and the cast truncates. */
static int round_to_int8(ncnn_importer *n, int x) {
    return NCNN_FORMULA(n, "int8(Clip(x + Where(Less(x, 0.0), -0.5, 0.5), -127.0, 127.0))", x);
}

int ncnn_quantize(ncnn_importer *n, int x, int scale) {
    return kiln_edit_cast(&n->e, round_to_int8(n, NCNN_OP(n, "Mul", x, scale)), KILN_F32);
}

static int dequantize(ncnn_importer *n, int x, int scales) {
    return NCNN_FORMULA(n, "DequantizeLinear(x, Where(Equal(scales, 0.0), 0.0, 1.0 / scales), axis=0)", x, scales);
}

/* A file may also have float weights beside their scales. */
int ncnn_dequantize_weights(ncnn_importer *n, int weights, int64_t rows, int64_t count) {
    int scales = ncnn_channel_weights(n, count, 2);
    if (n->e.status) return weights;
    const int shape = NCNN_INTS(n, count, rows / count);
    scales = NCNN_FORMULA(n, "Reshape(Expand(scales, shape), [-1])", scales, shape);
    const kiln_tensor *stored = n->e.network->values.items[weights].constant;
    if (stored->type != KILN_I8) {
        const int column = kiln_edit_list(&n->e, (size_t)stored->rank, (int64_t[]){-1, 1, 1, 1, 1});
        weights = round_to_int8(n, NCNN_FORMULA(n, "weights * Reshape(scales, column)", weights, scales, column));
    }
    return dequantize(n, weights, scales);
}

int ncnn_quantized_input(ncnn_importer *n, int x) {
    const int scale = ncnn_weights(n, false, 0, &(int64_t){0});
    x = n->inputs[0].is_quantized ? kiln_edit_cast(&n->e, x, KILN_I8) : round_to_int8(n, NCNN_OP(n, "Mul", x, scale));
    return dequantize(n, x, scale);
}

/* From 400 on, the digits are the bits, whether inputs have scales, and the block's size. */
ncnn_quantization ncnn_read_quantization(ncnn_importer *n) {
    const int term = (int)ncnn_int(n, 18, 0), bits = term / 100;
    if (term < 400) return (ncnn_quantization){.is_int8 = term != 0};
    if (bits > 8 || bits % 2 || term % 100 / 10 > 1 || term % 10 > 2) {
        ncnn_fail(n, KILN_UNSUPPORTED, "its weights are quantised in the unknown way %d", term);
        return (ncnn_quantization){0};
    }
    return (ncnn_quantization){.bits = bits, .block_size = 32 << term % 10, .has_input_scales = term % 100 / 10};
}

int ncnn_matrix_weights(ncnn_importer *n, ncnn_quantization q, int64_t rows, int64_t columns) {
    if (q.bits) return ncnn_byte_weights(n, rows, kiln_ceil_div(columns * q.bits, 8));
    return ncnn_weights(n, true, 2, (int64_t[]){rows, columns});
}

int ncnn_dequantize_blocks(ncnn_importer *n, ncnn_quantization q, int weights, int64_t rows, int64_t columns) {
    const int scales = ncnn_weights(n, false, 2, (int64_t[]){rows, kiln_ceil_div(columns, q.block_size)});
    const int count = kiln_edit_integer(&n->e, columns), block = kiln_edit_integer(&n->e, q.block_size);
    const int bits = kiln_edit_integer(&n->e, q.bits), range = kiln_edit_scalar(&n->e, (float)(1 << q.bits));
    weights = NCNN_FORMULA(n, "float32(Unpack(BitCast(weights, to=2), count, bits=bits))", weights, count, bits);
    return NCNN_FORMULA(n,
                        "Where(Less(weights * 2.0, range), weights, weights - range) / "
                        "Gather(scales, Range(0, count, 1) / block, axis=1)",
                        weights, range, scales, count, block);
}

/* One value for all, or one for each channel. A vector's are all for one. */
static int read_factors(ncnn_importer *n, int id, int64_t fallback) {
    const int factors = ncnn_channel_weights(n, ncnn_positive(n, id, fallback), n->rank);
    return n->rank > 1 ? factors : NCNN_FORMULA(n, "Gather(factors, 0)", factors);
}

static int import_quantize(ncnn_importer *n, int x) {
    n->outputs[0].is_quantized = true;
    return ncnn_quantize(n, x, read_factors(n, 0, 1));
}

static int add_bias(ncnn_importer *n, int x, int id) {
    return ncnn_int(n, id, 0) ? NCNN_OP(n, "Add", x, read_factors(n, id, 0)) : x;
}

static int import_dequantize(ncnn_importer *n, int x) {
    n->outputs[0].is_quantized = false;
    return add_bias(n, NCNN_OP(n, "Mul", kiln_edit_cast(&n->e, x, KILN_F32), read_factors(n, 0, 1)), 1);
}

static int import_requantize(ncnn_importer *n, int x) {
    x = NCNN_OP(n, "Mul", kiln_edit_cast(&n->e, x, KILN_F32), read_factors(n, 0, 1));
    const int scales = read_factors(n, 1, 1);
    n->outputs[0].is_quantized = true;
    return ncnn_quantize(n, ncnn_fused_activation(n, add_bias(n, x, 2), 3), scales);
}

const ncnn_layer_type ncnn_quantization_layers[] = {
    {"Dequantize", import_dequantize, .least_inputs = 1,
     .flags = NCNN_KEEPS_RANK | NCNN_USES_RANK | NCNN_READS_INTEGERS},
    {"Quantize", import_quantize, .least_inputs = 1, .flags = NCNN_KEEPS_RANK | NCNN_USES_RANK},
    {"Requantize", import_requantize, .least_inputs = 1,
     .flags = NCNN_KEEPS_RANK | NCNN_USES_RANK | NCNN_READS_INTEGERS},
    {0},
};
