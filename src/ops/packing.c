/* Small integers that are packed along the last axis, least significant first, and weights that are stored that way. */
#include "ops/algorithms/packed_matmul.h"
#include "ops/quantization.h"

#include <inttypes.h>

/* radix^0 to radix^(count - 1). */
static kiln_view place_values(kiln_builder *b, kiln_type type, uint64_t radix, int64_t count) {
    uint64_t *values = kiln_scratch(b, count, sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = i ? values[i - 1] * radix : 1;
    return kiln_cast(b, kiln_constant(b, KILN_U64, KILN_INTS(count), values), type);
}

/* Replaces each number with its `count` digits. */
static kiln_view split_digits(kiln_builder *b, kiln_view x, int64_t radix, int64_t count) {
    if (count == 1) return x;
    const kiln_view shifted = kiln_div(b, kiln_unsqueeze(b, x, x.rank), place_values(b, x.type, radix, count));
    const kiln_view digits = kiln_binary(b, KILN_OP_REM, shifted, kiln_scalar_int(b, x.type, radix));
    return kiln_regroup(b, digits, x.rank - 1, x.rank + 1, KILN_INTS(x.shape[x.rank - 1] * count));
}

/* Makes a number of each `count` digits. Missing ones at the end are 0. */
static kiln_view join_digits(kiln_builder *b, kiln_view x, int64_t radix, int64_t count, kiln_type type) {
    x = kiln_cast(b, x, type);
    if (count == 1) return x;
    const int last = x.rank - 1;
    const int64_t numbers = kiln_ceil_div(x.shape[last], count);
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    after[last] = numbers * count - x.shape[last];
    x = kiln_regroup(b, kiln_pad(b, x, before, after, kiln_number(b, x, 0)), last, x.rank, KILN_INTS(numbers, count));
    return kiln_pick(b, kiln_reduce(b, KILN_SUM, kiln_mul(b, x, place_values(b, type, radix, count)), 2U << last), -1,
                     0);
}

/* The same stream of bits in numbers of another width, by way of the widest digits that divide both. */
static kiln_view rechunk(kiln_builder *b, kiln_view x, int from_bits, int to_bits, kiln_type type) {
    int digit = from_bits;
    while (from_bits % digit || to_bits % digit) digit--;
    const int64_t radix = (int64_t)1 << digit;
    return join_digits(b, split_digits(b, x, radix, from_bits / digit), radix, to_bits / digit, type);
}

/* Each `group` values make a number in base `radix`, which takes `bits` bits. */
typedef struct packing {
    int64_t radix, group;
    int bits;
    kiln_type type; /* holds that number */
} packing;

static int value_bits(kiln_builder *b, int64_t bits) {
    kiln_require(b, bits >= 1 && bits <= 8, "bits is %" PRId64 ", but must be from 1 to 8", bits);
    return (int)bits;
}

static packing node_packing(kiln_builder *b) {
    if (kiln_has_attr(b, "bits")) {
        kiln_require(b, !kiln_has_attr(b, "radix") && !kiln_has_attr(b, "group_size"),
                     "bits excludes radix and group_size");
        const int bits = value_bits(b, kiln_required_int(b, "bits"));
        return (packing){1 << bits, 1, bits, KILN_U8};
    }
    packing p = {kiln_required_int(b, "radix"), kiln_required_int(b, "group_size")};
    kiln_require(b, p.radix >= 2 && p.radix <= 256 && p.group > 0,
                 "radix must be from 2 to 256, and group_size positive");
    int64_t values = 1;
    for (int64_t i = 0; i < p.group; i++) values = kiln_size_mul(b, values, p.radix);
    while ((values - 1) >> p.bits) p.bits++;
    p.type = p.bits <= 32 ? KILN_U32 : KILN_U64;
    return p;
}

static int word_bits(kiln_builder *b, kiln_type type) {
    kiln_require(b, type == KILN_U8 || type == KILN_U32, "packed words must be uint8 or uint32, not %s",
                 kiln_type_name(type));
    return kiln_type_bits(type);
}

static void lower_pack(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", -1), x.rank);
    const kiln_type word = kiln_attr_type(b, "output_type", KILN_U8);
    const packing p = node_packing(b);
    const kiln_view groups = join_digits(b, kiln_move_axis(b, x, axis, -1), p.radix, p.group, p.type);
    kiln_output(b, 0, kiln_move_axis(b, rechunk(b, groups, p.bits, word_bits(b, word), word), -1, axis));
}

static void lower_unpack(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", -1), x.rank), word = word_bits(b, x.type);
    const int64_t count = kiln_read_int(b, kiln_input(b, 1));
    const packing p = node_packing(b);
    kiln_require(
        b, count >= 0 && kiln_ceil_div(kiln_size_mul(b, kiln_ceil_div(count, p.group), p.bits), word) == x.shape[axis],
        "%" PRId64 " values do not pack into %" PRId64 " words", count, x.shape[axis]);
    const kiln_view groups = rechunk(b, kiln_move_axis(b, x, axis, -1), word, p.bits, p.type);
    const kiln_view values = kiln_slice(b, split_digits(b, groups, p.radix, p.group), -1, 0, count);
    kiln_output(b, 0, kiln_move_axis(b, kiln_cast(b, values, KILN_U8), -1, axis));
}

static const kiln_op rows[] = {
    {"Pack", 29, 1, 1, lower_pack},
    {"Unpack", 29, 2, 2, lower_unpack},
};
KILN_OP_FAMILY(kiln_packing_ops, "", rows);

/* ---- Weights with a scale for each block. ---- */

static kiln_view unpack_bytes(kiln_builder *b, kiln_view bytes, int bits) {
    kiln_require(b, bytes.type == KILN_U8 && bytes.rank, "packed values must be an array of uint8");
    return rechunk(b, bytes, 8, bits, KILN_U8);
}

/* Bytes hold packed zero points, and the default is the middle value. */
static kiln_view block_zeros(kiln_builder *b, kiln_view zeros, kiln_view scales, int bits) {
    if (!zeros.block) return kiln_filled(b, KILN_U8, KILN_SHAPE_OF(scales), 1 << (bits - 1));
    if (zeros.type != KILN_U8) return kiln_reshape(b, zeros, KILN_SHAPE_OF(scales));
    kiln_view packed = scales;
    packed.shape[scales.rank - 1] = kiln_ceil_div(scales.shape[scales.rank - 1] * bits, 8);
    const kiln_view values = unpack_bytes(b, kiln_reshape(b, zeros, KILN_SHAPE_OF(packed)), bits);
    return kiln_slice(b, values, -1, 0, scales.shape[scales.rank - 1]);
}

/* N columns of K weights. */
typedef struct blocked_weights {
    int bits;
    int64_t n, k, block;
    kiln_view bytes, scales, zeros; /* [N, bytes], and [N, blocks] twice; none if there are no weights */
} blocked_weights;

static blocked_weights node_weights(kiln_builder *b) {
    blocked_weights w = {value_bits(b, kiln_attr_int(b, "bits", 4)), kiln_required_int(b, "N"),
                         kiln_required_int(b, "K"), kiln_required_int(b, "block_size")};
    kiln_require(b, w.n > 0 && w.k > 0 && w.block > 0 && w.block % 8 == 0,
                 "N, K and block_size must be positive, the last a multiple of 8");
    if (kiln_attr_int(b, "weight_prepacked", 0))
        kiln_unsupported(b, "the weights are packed for another runtime's kernels");
    if (!kiln_elements(kiln_input(b, 1))) return w;
    const int64_t blocks = kiln_ceil_div(w.k, w.block);
    w.bytes = kiln_reshape(b, kiln_input(b, 1), KILN_INTS(w.n, kiln_size_mul(b, blocks, w.block / 8 * w.bits)));
    w.scales = kiln_reshape(b, kiln_input(b, 2), KILN_INTS(w.n, blocks));
    w.zeros = block_zeros(b, kiln_optional_input(b, 3), w.scales, w.bits);
    return w;
}

static kiln_view expand(kiln_builder *b, const blocked_weights *w) {
    if (!w->bytes.block) return kiln_filled(b, KILN_F32, KILN_INTS(w->n, w->k), 0);
    const kiln_view values = kiln_slice(b, unpack_bytes(b, w->bytes, w->bits), 1, 0, w->k);
    /* g_idx lists each column's block, for weights that were quantised in another order. */
    const kiln_view owners = kiln_has_input(b, 4)
                                 ? kiln_slice(b, kiln_input(b, 4), 0, 0, w->k)
                                 : kiln_binary_scalar(b, KILN_OP_DIV, kiln_iota(b, KILN_I64, w->k), (double)w->block);
    return kiln_dequantize(b, values,
                           (kiln_quantizer){kiln_take(b, w->scales, owners, 1), kiln_take(b, w->zeros, owners, 1)});
}

static int64_t padded_k(const blocked_weights *w) { return kiln_round_up(w->k, w->block); }

static kiln_view call_matmul(kiln_builder *b, const blocked_weights *w, kiln_call_plan call,
                             const kiln_view inputs[4]) {
    const int64_t m = inputs[0].shape[0];
    call.operations = (uint64_t)kiln_size_mul(b, kiln_size_mul(b, m, w->n), 2 * w->k);
    return kiln_call(b, call, inputs, inputs[3].block ? 4 : 3, inputs[0].type, KILN_INTS(m, w->n));
}

/* The kernel has a factor for each half of a byte. For 8 bits those are x and 16 x, which between them take a shift 17
 * times. */
static kiln_view multiply_in_floats(kiln_builder *b, kiln_view x, const blocked_weights *w) {
    const kiln_view scales = kiln_cast(b, w->scales, KILN_F32);
    kiln_view shifts = kiln_scalar(b, KILN_F32, w->bits == 4 ? 8 : 128.0 / 17);
    if (kiln_has_input(b, 3))
        shifts = kiln_times(b, kiln_mul(b, kiln_cast(b, w->zeros, KILN_F32), scales), w->bits == 4 ? -1 : -1.0 / 17);
    if (w->bits == 4)
        x = kiln_move_axis(b, kiln_reshape(b, x, KILN_INTS(x.shape[0], w->bytes.shape[1], 2)), 2, 1);
    else
        x = kiln_mul(b, kiln_unsqueeze(b, x, 1), kiln_constant(b, KILN_F32, KILN_INTS(2, 1), (float[]){1, 16}));
    const kiln_call_plan call = {"matmul_int4", .builtin = KILN_BUILTIN_MATMUL_INT4};
    return call_matmul(b, w, call, (kiln_view[]){x, w->bytes, scales, shifts});
}

static kiln_view multiply_in_integers(kiln_builder *b, kiln_view x, const blocked_weights *w) {
    const kiln_view zeros = kiln_has_input(b, 3) ? kiln_cast(b, w->zeros, KILN_F32) : kiln_scalar(b, KILN_F32, 0);
    const kiln_call_plan call = {"matmul_blocks", .builtin = KILN_BUILTIN_MATMUL_BLOCKS};
    return call_matmul(b, w, call, (kiln_view[]){x, w->bytes, kiln_cast(b, w->scales, KILN_F32), zeros});
}

static kiln_view as_f16_or_f32(kiln_builder *b, kiln_view x) {
    return x.type == KILN_F16 ? x : kiln_cast(b, x, KILN_F32);
}

static kiln_view multiply_on_gpu(kiln_builder *b, kiln_view x, const blocked_weights *w) {
    kiln_view zeros = kiln_has_input(b, 3) ? w->zeros : KILN_NO_VIEW;
    if (zeros.block && zeros.type != KILN_U8) zeros = as_f16_or_f32(b, zeros);
    const kiln_call_plan call = {"matmul_packed", kiln_multiply_packed, .builtin = KILN_BUILTIN_MATMUL_PACKED};
    return call_matmul(b, w, call, (kiln_view[]){x, w->bytes, as_f16_or_f32(b, w->scales), zeros});
}

static bool stays_packed(kiln_builder *b, kiln_view x, const blocked_weights *w) {
    const bool block_suits = kiln_is_for_cpu(b) ? w->block % KILN_INT4_BLOCK == 0 : !(w->block & (w->block - 1));
    return (w->bits == 4 || w->bits == 8) && block_suits && !kiln_has_input(b, 4) && w->bytes.type == KILN_U8 &&
           x.type != KILN_F64 && x.rank && x.shape[x.rank - 1] == w->k;
}

static kiln_view multiply_packed(kiln_builder *b, kiln_view x, const blocked_weights *w) {
    enum { INT8_LEVEL = 4 };
    const bool on_cpu = kiln_is_for_cpu(b);
    kiln_view matrix = on_cpu ? kiln_cast(b, x, KILN_F32) : as_f16_or_f32(b, x);
    matrix = kiln_reshape(b, matrix, KILN_INTS(kiln_extent(x, 0, x.rank - 1), w->k));
    if (padded_k(w) > w->k)
        matrix = kiln_pad(b, matrix, (int64_t[]){0, 0}, (int64_t[]){0, padded_k(w) - w->k}, kiln_number(b, matrix, 0));
    const bool in_integers = kiln_attr_int(b, "accuracy_level", 0) == INT8_LEVEL && kiln_is_constant(b, w->bytes) &&
                             kiln_is_constant(b, w->scales) && kiln_is_constant(b, w->zeros);
    const kiln_view y = (!on_cpu       ? multiply_on_gpu
                         : in_integers ? multiply_in_integers
                                       : multiply_in_floats)(b, matrix, w);
    x.shape[x.rank - 1] = w->n;
    return kiln_cast(b, kiln_reshape(b, y, KILN_SHAPE_OF(x)), x.type);
}

static void lower_matmul_nbits(kiln_builder *b) {
    const kiln_view x = kiln_float_input(b, 0);
    const blocked_weights w = node_weights(b);
    const kiln_view y = stays_packed(b, x, &w)
                            ? multiply_packed(b, x, &w)
                            : kiln_matmul(b, x, kiln_transposed(b, kiln_cast(b, expand(b, &w), x.type)));
    kiln_output(b, 0, kiln_affine(b, y, KILN_NO_VIEW, kiln_optional_input(b, 5)));
}

/* Only the rows that are looked up are dequantised, unless the lookup is along the blocks or the packing. */
static void lower_gather_blocks(kiln_builder *b) {
    kiln_view values = kiln_input(b, 0);
    const kiln_view indices = kiln_input(b, 1);
    kiln_quantizer q = kiln_quantizer_input(b, 2);
    kiln_require_rank(b, q.scale, values.rank, "scales");
    int axis = kiln_axis(b, kiln_attr_int(b, "quantize_axis", 1), values.rank);
    const int gather_axis = kiln_axis(b, kiln_attr_int(b, "gather_axis", 0), values.rank);
    const int64_t count = values.shape[gather_axis];
    const bool gathers_first = gather_axis != axis && gather_axis != values.rank - 1 &&
                               q.scale.shape[gather_axis] == count &&
                               (!q.zero.block || (q.zero.rank == values.rank && q.zero.shape[gather_axis] == count));
    if (gathers_first) {
        values = kiln_take(b, values, indices, gather_axis);
        q.scale = kiln_take(b, q.scale, indices, gather_axis);
        if (q.zero.block) q.zero = kiln_take(b, q.zero, indices, gather_axis);
        if (axis > gather_axis) axis += indices.rank - 1;
    }
    if (values.type == KILN_U8) {
        const int bits = value_bits(b, kiln_attr_int(b, "bits", 4));
        values = unpack_bytes(b, values, bits);
        q.zero = block_zeros(b, q.zero, q.scale, bits);
    }
    const int64_t block = kiln_attr_int(b, "block_size", 128);
    if (q.scale.shape[axis] != 1)
        q = (kiln_quantizer){kiln_spread_blocks(b, q.scale, values, axis, block),
                             kiln_spread_blocks(b, q.zero, values, axis, block)};
    const kiln_view table = kiln_cast(b, kiln_dequantize(b, values, q), q.scale.type);
    kiln_output(b, 0, gathers_first ? table : kiln_take(b, table, indices, gather_axis));
}

static const kiln_op microsoft_rows[] = {
    {"GatherBlockQuantized", 1, 3, 4, lower_gather_blocks},
    {"MatMulNBits", 1, 3, 6, lower_matmul_nbits},
};
KILN_OP_FAMILY(kiln_microsoft_packing_ops, "com.microsoft", microsoft_rows);
