/* A convolution or matmul of dequantised inputs multiplies the 8-bit values instead. The maps that dequantised them
 * are then dead, unless something else reads them. */
#include "ir/builder_state.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* All have one shape. */
struct kiln_dequantization {
    kiln_view numbers, values, zero, scale;
};

bool kiln_is_for_cpu(const kiln_builder *b) { return b->for_cpu; }

static kiln_view as_stored(kiln_view x) {
    x.type = kiln_type_storage(x.type);
    return x;
}

void kiln_note_quantized(kiln_builder *b, kiln_view numbers, kiln_view values, kiln_view zero, kiln_view scale) {
    const bool suits =
        values.type == KILN_I32 || (kiln_type_is_integer(values.type) && kiln_type_size(values.type) == 1);
    if (!b->for_cpu || !suits || (zero.block && zero.type != values.type) || !kiln_view_count(&values)) return;
    values = as_stored(values);
    zero = zero.block ? as_stored(zero) : kiln_scalar_int(b, values.type, 0);
    struct kiln_dequantization *note = kiln_scratch(b, 1, sizeof *note);
    *note = (struct kiln_dequantization){numbers, values, kiln_broadcast(b, zero, KILN_SHAPE_OF(values)),
                                         scale.block ? kiln_broadcast(b, scale, KILN_SHAPE_OF(values)) : scale};
    if (numbers.block >= b->note_count) {
        struct kiln_dequantization **notes = kiln_scratch(b, 2 * numbers.block, sizeof(struct kiln_dequantization *));
        for (int i = 0; i < b->note_count; i++) notes[i] = b->notes[i];
        b->notes = notes;
        b->note_count = 2 * numbers.block;
    }
    b->notes[numbers.block] = note;
}

static bool varies_only_along(const kiln_view *x, int axis) {
    for (int i = 0; i < x->rank; i++)
        if (i != axis && x->shape[i] > 1 && x->stride[i]) return false;
    return true;
}

/* The axis of `whole` that is `axis` of x; or -1. */
static int same_axis(const kiln_view *whole, const kiln_view *x, int axis) {
    for (int i = 0; i < whole->rank; i++)
        if (whole->shape[i] == x->shape[axis] && whole->stride[i] == x->stride[axis]) return i;
    return -1;
}

/* The note as it applies to x, which may be any view of the numbers if they have one scale and lie as their quantised
 * values do, and else must have their axes in some order. */
static bool follow_view(const struct kiln_dequantization *note, kiln_view x, struct kiln_dequantization *out) {
    *out = *note;
    bool permuted = x.offset == note->numbers.offset;
    bool alike = varies_only_along(&note->zero, -1) && varies_only_along(&note->scale, -1);
    for (int i = 0; i < x.rank; i++) permuted &= x.shape[i] == 1 || same_axis(&note->numbers, &x, i) >= 0;
    for (int i = 0; i < note->values.rank; i++)
        alike &= note->values.shape[i] == 1 || note->values.stride[i] == note->numbers.stride[i];
    const kiln_view *from[] = {&note->values, &note->zero, &note->scale};
    kiln_view *to[] = {&out->values, &out->zero, &out->scale};
    for (size_t v = 0; v < KILN_COUNT(to); v++) {
        to[v]->rank = x.rank;
        for (int i = 0; i < x.rank; i++) {
            const int axis = same_axis(&note->numbers, &x, i);
            to[v]->shape[i] = x.shape[i];
            to[v]->stride[i] = permuted && axis >= 0 ? from[v]->stride[axis] : v ? 0 : x.stride[i];
        }
    }
    out->values.offset += x.offset;
    return permuted || alike;
}

static bool find_note(const kiln_builder *b, kiln_view x, struct kiln_dequantization *out) {
    const struct kiln_dequantization *note = x.block < b->note_count ? b->notes[x.block] : NULL;
    return note && x.type == note->numbers.type && kiln_view_count(&x) && follow_view(note, x, out);
}

/* With a zero point and a scale that vary only along `axis`, if that is not -1. */
static bool find_quantized(const kiln_builder *b, kiln_view x, int axis, struct kiln_dequantization *out) {
    return find_note(b, x, out) && kiln_is_quantized(out->values.type) && varies_only_along(&out->zero, axis) &&
           varies_only_along(&out->scale, axis);
}

static kiln_view first_of(kiln_view x) { return (kiln_view){x.block, x.type, .offset = x.offset}; }

static kiln_view line_of(kiln_view x, int axis) {
    return (kiln_view){x.block, x.type, 1, x.offset, {x.shape[axis]}, {x.shape[axis] > 1 ? x.stride[axis] : 0}};
}

bool kiln_find_quantized(kiln_builder *b, kiln_view x, kiln_quantized_array *out) {
    struct kiln_dequantization note;
    if (!find_quantized(b, x, -1, &note) || !note.scale.block || !kiln_is_constant(b, note.scale) ||
        !kiln_is_constant(b, note.zero))
        return false;
    *out = (kiln_quantized_array){note.values, (int32_t)kiln_read_int(b, first_of(note.zero)),
                                  (float)kiln_read_double(b, first_of(note.scale))};
    return isnormal(out->scale) && out->scale > 0;
}

kiln_view kiln_dequantize_like(kiln_builder *b, kiln_quantized_array like, kiln_view values) {
    const kiln_view scale = kiln_scalar(b, KILN_F32, like.scale);
    const kiln_view numbers =
        kiln_mul(b, kiln_binary_scalar(b, KILN_OP_SUB, kiln_cast(b, values, KILN_F32), like.zero), scale);
    kiln_note_quantized(b, numbers, values, kiln_scalar_int(b, values.type, like.zero), scale);
    return numbers;
}

static kiln_view without_repeats(kiln_view x) {
    for (int i = 0; i < x.rank; i++)
        if (!x.stride[i]) x.shape[i] = 1;
    return x;
}

/* Whether every zero point is in the middle of its type's range. */
static bool is_symmetric(kiln_builder *b, kiln_view zeros) {
    if (!kiln_is_constant(b, zeros)) return false;
    zeros = without_repeats(zeros);
    const uint8_t *bytes = kiln_read(b, zeros);
    return bytes[0] == (zeros.type == KILN_U8 ? 128 : 0) &&
           !memcmp(bytes, bytes + 1, (size_t)kiln_view_count(&zeros) * kiln_type_size(zeros.type) - 1);
}

bool kiln_find_quantized_operands(kiln_builder *b, kiln_view x, kiln_view weights, int axis,
                                  kiln_quantized_operands *out) {
    struct kiln_dequantization left, right;
    if (!find_quantized(b, x, -1, &left) || !find_quantized(b, weights, axis, &right)) return false;
    /* Packing the weights on each run takes longer than it saves, unless the result must be exact. */
    if (left.scale.block && !kiln_is_constant(b, right.values)) return false;
    *out = (kiln_quantized_operands){{left.values, right.values, first_of(left.zero), line_of(right.zero, axis)},
                                     .scales = {first_of(left.scale), line_of(right.scale, axis)}};
    out->operand_count = KILN_WEIGHTS_ZERO + !is_symmetric(b, out->operands[KILN_WEIGHTS_ZERO]);
    return true;
}

bool kiln_multiplies_quantized(kiln_builder *b, kiln_view x, kiln_view weights, int axis) {
    struct kiln_dequantization values;
    return find_quantized(b, x, -1, &values) && find_quantized(b, weights, axis, &values);
}

void kiln_emit_gemm(kiln_builder *b, kiln_step step, const kiln_quantized_operands *values) {
    if (!values) {
        kiln_emit(b, step);
        return;
    }
    kiln_view operands[] = {step.inputs[0], step.inputs[1], values->operands[2], values->operands[3]};
    step.inputs = operands;
    step.operand_count = values->operand_count;
    kiln_emit(b, step);
}

static kiln_view scaled(kiln_builder *b, kiln_view accumulators, kiln_view scale) {
    const kiln_view numbers = kiln_mul(b, kiln_cast(b, accumulators, KILN_F32), scale);
    kiln_note_quantized(b, numbers, accumulators, (kiln_view){0}, scale);
    return numbers;
}

kiln_view kiln_scale_accumulators(kiln_builder *b, kiln_view accumulators, int axis,
                                  const kiln_quantized_operands *values) {
    if (!values->scales[0].block) return accumulators;
    kiln_view scales = values->scales[1];
    scales = scales.stride[0] ? kiln_along(b, scales, axis, accumulators.rank) : first_of(scales);
    return scaled(b, accumulators, kiln_mul(b, values->scales[0], scales));
}

/* Whether two constants differ by no more than rounding. */
static bool are_alike(kiln_builder *b, kiln_view x, kiln_view y) {
    if (!kiln_is_constant(b, x) || !kiln_is_constant(b, y)) return false;
    x = without_repeats(x);
    y = without_repeats(y);
    const kiln_ints shape = kiln_common_shape(b, KILN_SHAPE_OF(x), KILN_SHAPE_OF(y));
    x = kiln_broadcast(b, x, shape);
    y = kiln_broadcast(b, y, shape);
    const float *left = kiln_read(b, x), *right = kiln_read(b, y);
    for (int64_t i = 0, count = kiln_view_count(&x); i < count; i++)
        if (!(fabsf(left[i] - right[i]) <= 2 * FLT_EPSILON * fabsf(left[i]))) return false;
    return true;
}

/* Quantisers keep a bias below 2^31, but not the sum. */
static bool leaves_room(kiln_builder *b, kiln_view bias) {
    if (!kiln_is_constant(b, bias)) return false;
    const int32_t *values = kiln_read(b, bias);
    for (int64_t i = 0, count = kiln_view_count(&bias); i < count; i++)
        if (values[i] > 1 << 28 || values[i] < -(1 << 28)) return false;
    return true;
}

kiln_view kiln_add_bias(kiln_builder *b, kiln_view result, kiln_view bias) {
    if (!bias.block) return result;
    const kiln_view spread = kiln_broadcast(b, kiln_cast(b, bias, result.type), KILN_SHAPE_OF(result));
    struct kiln_dequantization accumulators, own;
    if (result.type == KILN_F32 && find_note(b, result, &accumulators) && find_note(b, bias, &own) &&
        accumulators.values.type == KILN_I32 && own.values.type == KILN_I32 && own.scale.block &&
        leaves_room(b, own.values) && is_symmetric(b, own.zero) && are_alike(b, accumulators.scale, own.scale))
        return scaled(b, kiln_add(b, accumulators.values, own.values), accumulators.scale);
    return kiln_add(b, result, spread);
}
