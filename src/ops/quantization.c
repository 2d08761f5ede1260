#include "ops/quantization.h"

#include <inttypes.h>
#include <math.h>

static kiln_view to_f32(kiln_builder *b, kiln_view x) { return kiln_encode(b, x, KILN_F32); }

static kiln_view to_i32(kiln_builder *b, kiln_view x) { return kiln_cast(b, x, KILN_I32); }

kiln_quantizer kiln_quantizer_input(kiln_builder *b, int index) {
    return (kiln_quantizer){kiln_input(b, index), kiln_optional_input(b, index + 1)};
}

kiln_quantizer kiln_scalar_quantizer_input(kiln_builder *b, int index) {
    const kiln_quantizer q = kiln_quantizer_input(b, index);
    return (kiln_quantizer){kiln_single(b, q.scale, "a scale"),
                            q.zero.block ? kiln_single(b, q.zero, "a zero point") : q.zero};
}

kiln_view kiln_spread_blocks(kiln_builder *b, kiln_view parameter, kiln_view x, int axis, int64_t block) {
    if (!parameter.block) return parameter;
    kiln_require(b, block > 0, "block_size is %" PRId64, block);
    const int64_t length = x.shape[axis];
    x.shape[axis] = kiln_ceil_div(length, block);
    kiln_require_shape(b, parameter, KILN_SHAPE_OF(x), "a blocked scale or zero point");
    block = kiln_min(block, length);
    const kiln_view repeated = kiln_slice_by(b, kiln_unsqueeze(b, parameter, axis + 1), axis + 1, 0, block, 0);
    return kiln_slice(b, kiln_regroup(b, repeated, axis, axis + 2, KILN_INTS(x.shape[axis] * block)), axis, 0, length);
}

/* Whether a zero point changes anything. Symmetric quantisers store zeros. */
static bool shifts(kiln_builder *b, kiln_view zero) {
    if (!zero.block) return false;
    return kiln_elements(zero) != 1 || !kiln_is_constant(b, zero) || kiln_read_double(b, zero) != 0;
}

/* From f32 multiples of the scale. */
static kiln_view round_to_codes(kiln_builder *b, kiln_view steps, kiln_view zero, kiln_type type) {
    const bool integer = kiln_type_is_integer(type);
    kiln_require(b, kiln_type_bits(type) <= 16 || type == KILN_I32, "%s is not a quantised type", kiln_type_name(type));
    if (integer) steps = kiln_unary(b, KILN_OP_ROUND, steps);
    if (shifts(b, zero)) steps = kiln_add(b, steps, kiln_broadcast(b, to_f32(b, zero), KILN_SHAPE_OF(steps)));
    if (integer) {
        const double values = ldexp(1, kiln_type_bits(type)), lowest = kiln_type_is_signed(type) ? -values / 2 : 0;
        steps = kiln_clip(b, steps, lowest, fmin(lowest + values - 1, nextafterf(0x1p31F, 0)));
    }
    return kiln_encode(b, steps, type);
}

static bool is_known_number(kiln_builder *b, kiln_view x) { return !x.block || (!x.rank && kiln_is_constant(b, x)); }

static kiln_view quantize_in(kiln_builder *b, kiln_type precision, kiln_view x, kiln_quantizer q, kiln_type type) {
    const kiln_view scale = kiln_broadcast(b, kiln_encode(b, q.scale, precision), KILN_SHAPE_OF(x));
    return round_to_codes(b, to_f32(b, kiln_div(b, kiln_encode(b, x, precision), scale)), q.zero, type);
}

/* Quantised values that would come back as they were are kept. */
static kiln_view quantize_piece(kiln_builder *b, kiln_view x, kiln_quantizer q, kiln_type type) {
    kiln_quantized_array quantized;
    if (kiln_find_quantized(b, x, &quantized) && quantized.values.type == type &&
        quantized.scale == kiln_read_double(b, to_f32(b, q.scale)) &&
        quantized.zero == (q.zero.block ? kiln_read_int(b, q.zero) : 0))
        return quantized.values;
    return quantize_in(b, KILN_F32, x, q, type);
}

/* On the CPU, a concatenation is quantised piece by piece, so that it is never made of floats. */
kiln_view kiln_quantize(kiln_builder *b, kiln_view x, kiln_quantizer q, kiln_type type) {
    if (!kiln_is_for_cpu(b) || !kiln_is_quantized(type) || !is_known_number(b, q.scale) || !is_known_number(b, q.zero))
        return quantize_in(b, KILN_F32, x, q, type);
    const kiln_view *pieces;
    int axis;
    const int count = kiln_pieces_of(b, x, &pieces, &axis);
    if (!count) return quantize_piece(b, x, q, type);
    kiln_view *quantized = kiln_scratch(b, count, sizeof *quantized);
    for (int i = 0; i < count; i++) quantized[i] = quantize_piece(b, pieces[i], q, type);
    return kiln_concat(b, quantized, count, axis);
}

static kiln_view centered_in(kiln_builder *b, kiln_type type, kiln_view x, kiln_view zero) {
    x = kiln_encode(b, x, type);
    return shifts(b, zero) ? kiln_sub(b, x, kiln_broadcast(b, kiln_encode(b, zero, type), KILN_SHAPE_OF(x))) : x;
}

kiln_view kiln_dequantize(kiln_builder *b, kiln_view x, kiln_quantizer q) {
    const kiln_view scale = to_f32(b, q.scale);
    const kiln_view y = kiln_affine(b, centered_in(b, KILN_F32, x, q.zero), scale, KILN_NO_VIEW);
    kiln_note_quantized(b, y, x, q.zero, scale);
    return y;
}

kiln_view kiln_requantize(kiln_builder *b, kiln_view sums, kiln_view unit, kiln_quantizer output) {
    const kiln_view factor = kiln_div(b, unit, to_f32(b, output.scale));
    return round_to_codes(b, kiln_affine(b, to_f32(b, sums), factor, KILN_NO_VIEW), output.zero,
                          output.zero.block ? output.zero.type : KILN_U8);
}

/* The range takes in 0. */
static kiln_view range_end(kiln_builder *b, kiln_view x, kiln_reduction reduction, kiln_scalar_op op) {
    return kiln_binary_scalar(b, op, kiln_reshape(b, kiln_reduce(b, reduction, x, (1U << x.rank) - 1), KILN_NO_INTS),
                              0);
}

/* A few numbers with the same range. */
static kiln_view ends_of_parts(kiln_builder *b, kiln_view x) {
    int memory_order[KILN_MAX_RANK];
    int64_t order[KILN_MAX_RANK];
    kiln_view_memory_order(&x, memory_order);
    for (int i = 0; i < x.rank; i++) order[i] = memory_order[i];
    const int64_t count = kiln_elements(x);
    x = kiln_reshape(b, kiln_permute(b, x, (kiln_ints){x.rank, order}), KILN_INTS(count));
    const kiln_call_plan call = {"range", .operations = (uint64_t)count, .builtin = KILN_BUILTIN_RANGE};
    return kiln_call(b, call, &x, 1, KILN_F32, KILN_INTS(2, KILN_RANGE_PARTS));
}

kiln_quantizer kiln_fit_quantizer(kiln_builder *b, kiln_view x) {
    x = to_f32(b, x);
    if (kiln_is_for_cpu(b) && kiln_elements(x) >= 16 * KILN_RANGE_PARTS) x = ends_of_parts(b, x);
    const kiln_view low = range_end(b, x, KILN_MINIMUM, KILN_OP_MIN);
    const kiln_view width = kiln_sub(b, range_end(b, x, KILN_MAXIMUM, KILN_OP_MAX), low);
    const kiln_view scale = kiln_select(b, kiln_equals(b, width, 0), kiln_number(b, x, 1),
                                        kiln_binary_scalar(b, KILN_OP_DIV, width, UINT8_MAX));
    return (kiln_quantizer){scale, kiln_quantize(b, kiln_unary(b, KILN_OP_NEG, low), (kiln_quantizer){scale}, KILN_U8)};
}

/* One value, or one for each of x's positions along `axis`, as a view that broadcasts to x. */
static kiln_view per_axis(kiln_builder *b, kiln_view parameter, kiln_view x, int64_t axis) {
    if (!parameter.block) return parameter;
    if (kiln_elements(parameter) == 1) return kiln_reshape(b, parameter, KILN_NO_INTS);
    const int along = kiln_axis(b, axis, x.rank);
    kiln_require_shape(b, parameter, KILN_INTS(x.shape[along]), "a per-axis scale or zero point");
    return kiln_along(b, parameter, along, x.rank);
}

static kiln_view by_granularity(kiln_builder *b, kiln_view parameter, kiln_view x) {
    const int64_t axis = kiln_attr_int(b, "axis", 1), block = kiln_attr_int(b, "block_size", 0);
    if (!block || kiln_elements(parameter) == 1) return per_axis(b, parameter, x, axis);
    return kiln_spread_blocks(b, parameter, x, kiln_axis(b, axis, x.rank), block);
}

static kiln_quantizer node_quantizer(kiln_builder *b, kiln_view x) {
    const kiln_quantizer q = kiln_quantizer_input(b, 1);
    return (kiln_quantizer){by_granularity(b, q.scale, x), by_granularity(b, q.zero, x)};
}

static void lower_quantize(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_quantizer q = node_quantizer(b, x);
    const kiln_type type = kiln_attr_type(b, "output_dtype", q.zero.block ? q.zero.type : KILN_U8);
    kiln_require(b, !q.zero.block || q.zero.type == type, "output_dtype is %s, but the zero point is %s",
                 kiln_type_name(type), kiln_type_name(q.zero.type));
    const bool half = q.scale.type == KILN_F16 || q.scale.type == KILN_BF16;
    const kiln_type precision = kiln_attr_type(b, "precision", half ? q.scale.type : KILN_F32);
    kiln_output(b, 0, precision == KILN_F32 ? kiln_quantize(b, x, q, type) : quantize_in(b, precision, x, q, type));
}

static void lower_dequantize(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_quantizer q = node_quantizer(b, x);
    const kiln_type type = kiln_attr_type(b, "output_dtype", q.scale.type == KILN_F8E8M0 ? KILN_F32 : q.scale.type);
    kiln_output(b, 0, kiln_cast(b, kiln_dequantize(b, x, q), type));
}

static void lower_dynamic_quantize(kiln_builder *b) {
    const kiln_view x = kiln_float_input(b, 0);
    const kiln_quantizer q = kiln_fit_quantizer(b, x);
    kiln_output(b, 0, kiln_quantize(b, x, q, KILN_U8));
    kiln_output(b, 1, q.scale);
    kiln_output(b, 2, q.zero);
}

/* ---- Integer matmuls and convolutions ---- */

/* A left operand's scale or zero point, where a vector has a value for each row. */
static kiln_view per_row(kiln_builder *b, kiln_view parameter, kiln_view x) {
    return parameter.rank > 1 ? parameter : per_axis(b, parameter, x, -2);
}

static kiln_view per_column(kiln_builder *b, kiln_view parameter) {
    return parameter.block && kiln_elements(parameter) == 1 ? kiln_reshape(b, parameter, KILN_NO_INTS) : parameter;
}

/* A matmul or a convolution: the axes that pair up, and all the axes of the weights that one sum runs over. */
typedef struct contraction {
    kiln_view (*multiply)(kiln_builder *b, kiln_view x, kiln_view weights);
    int x_axis, weights_axis;
    uint32_t summed;
    int columns_axis; /* of the weights */
} contraction;

static double largest(kiln_builder *b, kiln_view constant) {
    return kiln_read_double(b, kiln_reduce(b, KILN_MAXIMUM, constant, (1U << constant.rank) - 1));
}

/* Whether every partial sum is an integer that f32 holds, for any x of up to 255 either way. */
static bool fits_f32(kiln_builder *b, const contraction *p, kiln_view weights) {
    const double limit = 0x1p24 / UINT8_MAX;
    double worst = UINT8_MAX;
    for (int axis = 0; axis < weights.rank; axis++)
        if (p->summed >> axis & 1) worst *= (double)weights.shape[axis];
    if (worst <= limit || !kiln_is_constant(b, weights)) return worst <= limit;
    return largest(b, kiln_reduce(b, KILN_SUM, kiln_unary(b, KILN_OP_ABS, weights), p->summed)) <= limit;
}

/* Where the fast kernels are those for f32, the sum is halved until they give each part exactly. */
static kiln_view sum_exactly(kiln_builder *b, const contraction *p, kiln_view x, kiln_view weights) {
    if (fits_f32(b, p, weights)) {
        const kiln_view sums = p->multiply(b, x, weights);
        kiln_keep_exact(b, sums);
        return sums;
    }
    const int64_t depth = weights.shape[p->weights_axis], half = depth / 2;
    if (!half || x.shape[p->x_axis] != depth) return p->multiply(b, to_i32(b, x), to_i32(b, weights));
    kiln_view parts[2];
    for (int i = 0; i < 2; i++) {
        const int64_t start = i * half, count = i ? depth - half : half;
        parts[i] = to_i32(b, sum_exactly(b, p, kiln_slice(b, x, p->x_axis, start, count),
                                         kiln_slice(b, weights, p->weights_axis, start, count)));
    }
    return kiln_add(b, parts[0], parts[1]);
}

/* An addition in f32 rounds as converting the integer sum would, and fuses better, provided that f32 holds the bias. */
kiln_view kiln_add_integer_bias(kiln_builder *b, kiln_view sums, kiln_view bias) {
    if (!bias.block) return sums;
    const bool fits = sums.type == KILN_F32 && kiln_is_constant(b, bias) &&
                      largest(b, kiln_unary(b, KILN_OP_ABS, to_f32(b, bias))) < 0x1p24;
    return kiln_affine(b, fits ? sums : to_i32(b, sums), KILN_NO_VIEW, bias);
}

static kiln_view as_integers(kiln_builder *b, kiln_view quantized, kiln_view zero) {
    const kiln_view integers = centered_in(b, KILN_I32, quantized, zero);
    kiln_note_quantized(b, integers, quantized, zero, KILN_NO_VIEW);
    return integers;
}

static kiln_view contract_integers(kiln_builder *b, const contraction *p, kiln_view x, kiln_view x_zero, kiln_view w,
                                   kiln_view w_zero) {
    kiln_require(b, (!x_zero.block || x_zero.type == x.type) && (!w_zero.block || w_zero.type == w.type),
                 "a zero point differs in type from its input");
    const bool real = kiln_type_is_float(x.type), bytes = kiln_type_size(x.type) == 1 && kiln_type_size(w.type) == 1;
    if (!real) {
        const kiln_view left = as_integers(b, x, x_zero), right = as_integers(b, w, w_zero);
        if (!bytes || kiln_multiplies_quantized(b, left, right, p->columns_axis)) return p->multiply(b, left, right);
    }
    x = centered_in(b, KILN_F32, x, x_zero);
    w = centered_in(b, KILN_F32, w, w_zero);
    return real ? p->multiply(b, x, w) : sum_exactly(b, p, x, w);
}

kiln_view kiln_integer_matmul(kiln_builder *b, kiln_view x, kiln_view x_zero, kiln_view y, kiln_view y_zero) {
    kiln_require(b, x.rank && y.rank, "a scalar cannot be multiplied as a matrix");
    const int depth_axis = (int)kiln_max(y.rank - 2, 0);
    const contraction p = {.multiply = kiln_matmul,
                           .x_axis = x.rank - 1,
                           .weights_axis = depth_axis,
                           .summed = 1U << depth_axis,
                           .columns_axis = y.rank > 1 ? y.rank - 1 : -1};
    return contract_integers(b, &p, x, per_row(b, x_zero, x), y, per_column(b, y_zero));
}

static void lower_matmul_integer(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), y = kiln_input(b, 1);
    kiln_output(b, 0, to_i32(b, kiln_integer_matmul(b, x, kiln_optional_input(b, 2), y, kiln_optional_input(b, 3))));
}

static void lower_qlinear_matmul(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), y = kiln_input(b, 3);
    const kiln_quantizer qx = kiln_quantizer_input(b, 1), qy = kiln_quantizer_input(b, 4),
                         qz = kiln_quantizer_input(b, 6);
    const kiln_view sums = kiln_integer_matmul(b, x, qx.zero, y, qy.zero);
    const kiln_view unit = kiln_mul(b, to_f32(b, per_row(b, qx.scale, x)), to_f32(b, per_column(b, qy.scale)));
    kiln_output(
        b, 0, kiln_requantize(b, sums, unit, (kiln_quantizer){per_row(b, qz.scale, sums), per_row(b, qz.zero, sums)}));
}

static kiln_view convolve(kiln_builder *b, kiln_view x, kiln_view weights) {
    return kiln_node_conv(b, x, weights, KILN_NO_VIEW);
}

/* Padding stands for the zero point, so it is 0 once that is taken away. */
static kiln_view integer_conv(kiln_builder *b, kiln_view x, kiln_view x_zero, kiln_view w, kiln_view w_zero,
                              kiln_view bias) {
    kiln_require(b, x.rank > 2 && w.rank > 2, "the input and the weights need a spatial axis");
    const contraction p = {.multiply = convolve, .x_axis = 1, .weights_axis = 1, .summed = (1U << w.rank) - 2};
    const kiln_view sums = contract_integers(b, &p, x, per_axis(b, x_zero, x, 1), w, per_axis(b, w_zero, w, 0));
    return kiln_add_integer_bias(b, sums, kiln_per_channel(b, bias, sums, "B"));
}

static void lower_conv_integer(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), w = kiln_input(b, 1);
    kiln_output(b, 0,
                to_i32(b, integer_conv(b, x, kiln_optional_input(b, 2), w, kiln_optional_input(b, 3), KILN_NO_VIEW)));
}

static void lower_qlinear_conv(kiln_builder *b) {
    const bool channels_last = kiln_attr_int(b, "channels_last", 0); /* in com.microsoft's version */
    const kiln_view x = channels_last ? kiln_move_axis(b, kiln_input(b, 0), -1, 1) : kiln_input(b, 0);
    const kiln_quantizer qx = kiln_scalar_quantizer_input(b, 1), qw = kiln_quantizer_input(b, 4);
    const kiln_view sums = integer_conv(b, x, qx.zero, kiln_input(b, 3), qw.zero, kiln_optional_input(b, 8));
    const kiln_view unit = kiln_mul(b, to_f32(b, qx.scale), to_f32(b, per_axis(b, qw.scale, sums, 1)));
    const kiln_view y = kiln_requantize(b, sums, unit, kiln_scalar_quantizer_input(b, 6));
    kiln_output(b, 0, channels_last ? kiln_move_axis(b, y, 1, -1) : y);
}

static const kiln_op rows[] = {
    {"ConvInteger", 10, 2, 4, lower_conv_integer},
    {"DequantizeLinear", 10, 2, 3, lower_dequantize},
    {"DynamicQuantizeLinear", 11, 1, 1, lower_dynamic_quantize},
    {"MatMulInteger", 10, 2, 4, lower_matmul_integer},
    {"QLinearConv", 10, 8, 9, lower_qlinear_conv},
    {"QLinearMatMul", 10, 8, 8, lower_qlinear_matmul},
    {"QuantizeLinear", 10, 2, 3, lower_quantize},
};
KILN_OP_FAMILY(kiln_quantization_ops, "", rows);

static const kiln_op microsoft_rows[] = {
    {"DequantizeLinear", 1, 2, 3, lower_dequantize},
    {"MatMulInteger16", 1, 2, 2, lower_matmul_integer},
    {"QLinearConv", 1, 8, 9, lower_qlinear_conv},
    {"QuantizeLinear", 1, 2, 3, lower_quantize},
};
KILN_OP_FAMILY(kiln_microsoft_quantization_ops, "com.microsoft", microsoft_rows);
