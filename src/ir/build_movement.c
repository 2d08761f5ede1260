/* Copies: reshaping, concatenation and padding. */
#include "ir/builder_state.h"

#include <stdlib.h>
#include <string.h>

struct kiln_concatenation {
    int axis, count;
    const kiln_view *pieces;
    kiln_view result;
};

struct kiln_reshaping {
    kiln_view source, result;
};

void kiln_assign(kiln_builder *b, kiln_view to, kiln_view from) {
    kiln_require(b, from.block, "an input is missing");
    kiln_require_one_type(b, to, from);
    from = kiln_broadcast(b, from, KILN_SHAPE_OF(to));
    kiln_instruction load = {.op = KILN_OP_LOAD, .type = kiln_type_storage(from.type)};
    kiln_emit(b, (kiln_step){.primitive = KILN_MAP,
                             .input_count = 1,
                             .inputs = &from,
                             .output = to,
                             .instruction_count = 1,
                             .instructions = &load});
}

kiln_view kiln_dense(kiln_builder *b, kiln_view x) {
    kiln_view result = kiln_view_dense(x.block, x.type, x.rank, x.shape);
    result.offset = x.offset;
    if (kiln_view_is_dense(&x)) return result;
    result = kiln_new(b, x.type, KILN_SHAPE_OF(x));
    kiln_assign(b, result, x);
    return result;
}

/* Works out the size that is -1, and checks the total. */
static void complete_shape(kiln_builder *b, kiln_view x, kiln_ints shape, int64_t *sizes) {
    int unknown = -1;
    for (int i = 0; i < shape.count && i < KILN_MAX_RANK; i++) {
        sizes[i] = shape.at[i];
        if (sizes[i] == -1 && unknown < 0) sizes[unknown = i] = 1;
    }
    int64_t count = 0;
    kiln_builder_check(b, kiln_shape_check(shape.count, sizes, &count, b->err));
    if (unknown >= 0 && count) count *= sizes[unknown] = kiln_view_count(&x) / count;
    kiln_require(b, count == kiln_view_count(&x), "shape %s cannot be reshaped to %s",
                 kiln_shape_text(x.rank, x.shape).text, kiln_shape_text(shape.count, shape.at).text);
}

/* The new shape's axis that takes in the one along which `x` is contiguous. */
static int innermost_after_reshape(kiln_view x, kiln_ints shape) {
    int unit = x.rank - 1;
    while (unit > 0 && (x.shape[unit] == 1 || llabs(x.stride[unit]) != 1)) unit--;
    int axis = shape.count - 1;
    if (llabs(x.stride[unit]) != 1) return axis;
    /* After a pixel shuffle, that is a few columns; the channels lie just around them. */
    for (int i = 0, last = x.rank - 1; i < last && unit == last && x.stride[last - 1] != x.shape[last]; i++)
        if (x.shape[last] <= 4 && x.stride[i] == x.shape[last] * x.shape[last] && x.shape[i] >= 8) unit = i;
    const int64_t inside = kiln_extent(x, unit + 1, x.rank);
    for (int64_t passed = shape.at[axis]; axis > 0 && passed <= inside;) passed *= shape.at[--axis];
    return axis;
}

kiln_view kiln_before_reshape(const kiln_builder *b, kiln_view x) {
    const struct kiln_reshaping *copy = kiln_block_of(b, x)->reshaping;
    return copy && kiln_view_equal(&x, &copy->result) ? copy->source : x;
}

kiln_view kiln_reshape(kiln_builder *b, kiln_view x, kiln_ints shape) {
    int64_t sizes[KILN_MAX_RANK] = {0};
    complete_shape(b, x, shape, sizes);
    shape.at = sizes;
    kiln_view result, target;
    if (kiln_view_reshape(kiln_before_reshape(b, x), shape, &result) || kiln_view_reshape(x, shape, &result))
        return result;

    kiln_quantized_array quantized;
    if (kiln_find_quantized(b, x, &quantized))
        return kiln_dequantize_like(b, quantized, kiln_reshape(b, quantized.values, shape));

    /* The copy keeps what was contiguous innermost, so that pictures stay channels-last. */
    const int innermost = innermost_after_reshape(x, shape);
    int order[KILN_MAX_RANK];
    for (int i = 0; i < shape.count; i++) order[i] = i == shape.count - 1 ? innermost : i + (i >= innermost);
    result = kiln_new_ordered(b, x.type, shape, order);
    if (!kiln_view_reshape(result, KILN_SHAPE_OF(x), &target)) {
        result = kiln_view_dense(result.block, x.type, shape.count, sizes);
        target = kiln_view_dense(result.block, x.type, x.rank, x.shape);
    }
    kiln_assign(b, target, x);
    struct kiln_reshaping *copy = kiln_scratch(b, 1, sizeof *copy);
    *copy = (struct kiln_reshaping){x, result};
    kiln_block_of(b, result)->reshaping = copy;
    return result;
}

/* How many leading pieces an earlier concatenation has already joined. Dense networks join a growing list again and
 * again; built on each other, the results can all be slices of the last. */
static int joined_before(const struct kiln_concatenation *earlier, const kiln_view *pieces, int count, int axis) {
    if (!earlier || earlier->axis != axis || earlier->count > count) return 0;
    for (int i = 0; i < earlier->count; i++)
        if (!kiln_view_equal(&earlier->pieces[i], &pieces[i])) return 0;
    return earlier->count;
}

static int64_t *votes_for(int64_t *votes, const kiln_view *piece) {
    return &votes[kiln_view_innermost_axis(piece) + 1];
}

/* It lies in memory as the largest piece does, among those whose layout needs the least transposing. */
static kiln_view new_concatenation(kiln_builder *b, const kiln_view *pieces, int count, int axis) {
    kiln_view whole = pieces[0], pattern = pieces[0];
    int64_t total = 0, votes[1 + KILN_MAX_RANK] = {0}; /* the length of the pieces, by their innermost axis */
    for (int i = 0; i < count; i++) {
        const kiln_view piece = pieces[i];
        kiln_require_one_type(b, whole, piece);
        whole.shape[axis] = piece.shape[axis];
        kiln_require(b, kiln_shape_equal(whole.rank, whole.shape, piece.rank, piece.shape),
                     "shapes %s and %s cannot be joined along axis %d",
                     kiln_shape_text(pieces[0].rank, pieces[0].shape).text,
                     kiln_shape_text(piece.rank, piece.shape).text, axis);
        total = kiln_size_add(b, total, piece.shape[axis]);
        if (!kiln_is_constant(b, piece)) *votes_for(votes, &piece) += piece.shape[axis];
    }
    for (const kiln_view *piece = pieces; piece < pieces + count; piece++) {
        if (kiln_is_constant(b, *piece)) continue;
        const int64_t lead = *votes_for(votes, piece) - *votes_for(votes, &pattern);
        if (kiln_is_constant(b, pattern) || lead > 0 || (!lead && piece->shape[axis] >= pattern.shape[axis]))
            pattern = *piece;
    }
    whole.shape[axis] = total;
    return kiln_new_like(b, whole.type, KILN_SHAPE_OF(whole), pattern);
}

kiln_view kiln_concat(kiln_builder *b, const kiln_view *pieces, int count, int axis) {
    kiln_require(b, count > 0, "there is nothing to join");
    axis = kiln_axis(b, axis, pieces[0].rank);
    if (count == 1) return pieces[0];
    const struct kiln_concatenation *earlier = kiln_block_of(b, pieces[0])->concatenation;
    const int joined = joined_before(earlier, pieces, count, axis);
    if (joined == count) return earlier->result;

    const kiln_view result = new_concatenation(b, pieces, count, axis);
    int64_t at = 0;
    for (int i = joined ? joined - 1 : 0; i < count; i++) {
        const kiln_view piece = i < joined ? earlier->result : pieces[i];
        kiln_assign(b, kiln_slice(b, result, axis, at, piece.shape[axis]), piece);
        at += piece.shape[axis];
    }
    struct kiln_concatenation *record = kiln_scratch(b, 1, sizeof *record);
    kiln_view *kept = memcpy(kiln_scratch(b, count, sizeof *kept), pieces, (size_t)count * sizeof *kept);
    *record = (struct kiln_concatenation){axis, count, kept, result};
    kiln_block_of(b, pieces[0])->concatenation = kiln_block_of(b, result)->concatenation = record;
    return result;
}

int kiln_pieces_of(kiln_builder *b, kiln_view x, const kiln_view **pieces, int *axis) {
    const struct kiln_concatenation *record = kiln_block_of(b, x)->concatenation;
    if (!record || !kiln_view_equal(&x, &record->result)) return 0;
    *pieces = record->pieces;
    *axis = record->axis;
    return record->count;
}

static bool is_constant_zero(kiln_builder *b, kiln_view x) {
    return x.type != KILN_STRING && kiln_is_constant(b, x) && kiln_read_double(b, x) == 0;
}

kiln_view kiln_pad(kiln_builder *b, kiln_view x, const int64_t *before, const int64_t *after, kiln_view fill) {
    struct kiln_padding *padding = kiln_scratch(b, 1, sizeof *padding);
    int64_t shape[KILN_MAX_RANK];
    for (int i = 0; i < x.rank; i++) {
        shape[i] = kiln_size_add(b, kiln_size_add(b, x.shape[i], before[i]), after[i]);
        kiln_require(b, shape[i] >= 0 && before[i] > INT64_MIN, "the pads crop more than all of axis %d", i);
        const int64_t start = kiln_clamp(-before[i], 0, x.shape[i]);
        padding->before[i] = kiln_clamp(before[i], 0, shape[i]);
        x = kiln_slice(b, x, i, start, kiln_min(x.shape[i] - start, shape[i] - padding->before[i]));
    }
    if (kiln_shape_equal(x.rank, x.shape, x.rank, shape)) return x;

    fill = kiln_reshape(b, fill, KILN_NO_INTS);
    const kiln_view result = kiln_new_like(b, x.type, (kiln_ints){x.rank, shape}, x);
    kiln_view inside = result;
    for (int i = 0; i < x.rank; i++) {
        const int64_t start = padding->before[i], end = start + x.shape[i];
        kiln_assign(b, kiln_slice(b, inside, i, 0, start), fill);
        kiln_assign(b, kiln_slice(b, inside, i, end, shape[i] - end), fill);
        inside = kiln_slice(b, inside, i, start, x.shape[i]);
    }
    kiln_assign(b, inside, x);
    padding->source = x;
    padding->result = result;
    if (is_constant_zero(b, fill)) kiln_block_of(b, result)->padding = padding;
    return result;
}
