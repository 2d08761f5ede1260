/* Operators on sequences and optionals. An optional that has a value is just that value. */
#include "ops/sequence.h"

#include <inttypes.h>

#define MAX_PIECES (1 << 20)

kiln_view kiln_item_array(kiln_builder *b, kiln_item item) {
    kiln_require(b, item.kind == KILN_ARRAY, "a tensor is needed where there is a sequence or an absent optional");
    return item.array;
}

static void require_element(kiln_builder *b, kiln_type type, kiln_view x) {
    kiln_require(b, x.type == type, "a sequence of %s cannot hold %s", kiln_type_name(type), kiln_type_name(x.type));
}

kiln_item kiln_sequence_item(kiln_builder *b, kiln_type type, const kiln_view *arrays, int count) {
    for (int i = 0; i < count; i++) require_element(b, type, arrays[i]);
    return (kiln_item){KILN_SEQUENCE, {.type = type}, count, arrays};
}

kiln_item kiln_sequence_input(kiln_builder *b, int index) {
    const kiln_item item = kiln_input_item(b, index);
    kiln_require(b, item.kind == KILN_SEQUENCE, "input %d must be a sequence", index);
    return item;
}

kiln_view *kiln_copy_arrays(kiln_builder *b, const kiln_view *arrays, int count, int64_t capacity) {
    kiln_view *copy = kiln_scratch(b, capacity, sizeof *copy);
    for (int i = 0; i < count; i++) copy[i] = arrays[i];
    return copy;
}

kiln_view kiln_stack(kiln_builder *b, const kiln_view *arrays, int count, int64_t axis) {
    const int added = kiln_axis(b, axis, arrays[0].rank + 1);
    kiln_view *pieces = kiln_scratch(b, count, sizeof *pieces);
    for (int i = 0; i < count; i++) pieces[i] = kiln_unsqueeze(b, arrays[i], added);
    return kiln_concat(b, pieces, count, added);
}

/* The position that an input names, at most `last`, which is also the default. */
static int position_input(kiln_builder *b, int index, int count, int last) {
    const int64_t position = kiln_has_input(b, index) ? kiln_read_int(b, kiln_input(b, index)) : last;
    kiln_require(b, position >= -count && position <= last, "position %" PRId64 " is outside a sequence of %d",
                 position, count);
    return (int)(position < 0 ? position + count : position);
}

static void lower_empty(kiln_builder *b) {
    kiln_output_item(b, 0, kiln_sequence_item(b, kiln_attr_type(b, "dtype", KILN_F32), NULL, 0));
}

static void lower_construct(kiln_builder *b) {
    const int count = kiln_input_count(b);
    kiln_view *arrays = kiln_scratch(b, count, sizeof *arrays);
    for (int i = 0; i < count; i++) arrays[i] = kiln_input(b, i);
    kiln_output_item(b, 0, kiln_sequence_item(b, arrays[0].type, arrays, count));
}

static void lower_length(kiln_builder *b) {
    kiln_output(b, 0, kiln_scalar_int(b, KILN_I64, kiln_sequence_input(b, 0).count));
}

static void lower_at(kiln_builder *b) {
    const kiln_item s = kiln_sequence_input(b, 0);
    kiln_output(b, 0, s.sequence[position_input(b, 1, s.count, s.count - 1)]);
}

/* Loops append again and again, so each list is followed by spare slots, which the first append to it takes. */
static void lower_insert(kiln_builder *b) {
    kiln_item s = kiln_sequence_input(b, 0);
    const kiln_view x = kiln_input(b, 1);
    const int position = position_input(b, 2, s.count, s.count);
    if (s.count) require_element(b, s.array.type, x);
    kiln_view *arrays = (kiln_view *)s.sequence;
    if (position < s.count || !s.spare || arrays[s.count].block) {
        s.spare = position < s.count ? 1 : s.count + 1;
        arrays = kiln_copy_arrays(b, s.sequence, position, (int64_t)s.count + s.spare);
        for (int i = position; i < s.count; i++) arrays[i + 1] = s.sequence[i];
    }
    arrays[position] = x;
    kiln_output_item(b, 0, (kiln_item){KILN_SEQUENCE, {.type = x.type}, s.count + 1, arrays, s.spare - 1});
}

static void lower_erase(kiln_builder *b) {
    const kiln_item s = kiln_sequence_input(b, 0);
    const int position = position_input(b, 1, s.count, s.count - 1);
    kiln_view *arrays = kiln_copy_arrays(b, s.sequence, position, s.count - 1);
    for (int i = position + 1; i < s.count; i++) arrays[i - 1] = s.sequence[i];
    kiln_output_item(b, 0, kiln_sequence_item(b, s.array.type, arrays, s.count - 1));
}

static void lower_join(kiln_builder *b) {
    const kiln_item s = kiln_sequence_input(b, 0);
    const int64_t axis = kiln_required_int(b, "axis");
    kiln_require(b, s.count > 0, "the sequence is empty");
    kiln_output(b, 0,
                kiln_attr_int(b, "new_axis", 0) ? kiln_stack(b, s.sequence, s.count, axis)
                                                : kiln_join(b, s.sequence, s.count, axis));
}

static kiln_ints equal_sizes(kiln_builder *b, int64_t length, int64_t size) {
    kiln_require(b, size > 0, "split is %" PRId64, size);
    const int64_t count = kiln_ceil_div(length, size);
    if (count > MAX_PIECES) kiln_unsupported(b, "the sequence would hold over %d tensors", MAX_PIECES);
    int64_t *sizes = kiln_scratch(b, count, sizeof *sizes);
    for (int64_t i = 0; i < count; i++) sizes[i] = kiln_min(size, length - i * size);
    return (kiln_ints){(int)count, sizes};
}

static void lower_split_to_sequence(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), split = kiln_optional_input(b, 1);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank);
    const kiln_ints sizes = split.block && split.rank
                                ? kiln_read_ints(b, split)
                                : equal_sizes(b, x.shape[axis], split.block ? kiln_read_int(b, split) : 1);
    kiln_view *pieces = kiln_split(b, x, axis, sizes);
    if (!split.block && !kiln_attr_int(b, "keepdims", 1))
        for (int i = 0; i < sizes.count; i++) pieces[i] = kiln_pick(b, pieces[i], axis, 0);
    kiln_output_item(b, 0, kiln_sequence_item(b, x.type, pieces, sizes.count));
}

static kiln_item optional_input(kiln_builder *b) {
    return kiln_has_input(b, 0) ? kiln_input_item(b, 0) : (kiln_item){KILN_ABSENT};
}

static void lower_optional(kiln_builder *b) { kiln_output_item(b, 0, optional_input(b)); }

static void lower_has_element(kiln_builder *b) {
    kiln_output(b, 0, kiln_scalar_int(b, KILN_BOOL, optional_input(b).kind != KILN_ABSENT));
}

static void lower_get_element(kiln_builder *b) {
    kiln_require(b, optional_input(b).kind != KILN_ABSENT, "the optional has no value");
    lower_optional(b);
}

static const kiln_op rows[] = {
    {"ConcatFromSequence", 11, 1, 1, lower_join},
    {"Optional", 15, 0, 1, lower_optional},
    {"OptionalGetElement", 15, 1, 1, lower_get_element},
    {"OptionalHasElement", 15, 0, 1, lower_has_element},
    {"SequenceAt", 11, 2, 2, lower_at},
    {"SequenceConstruct", 11, 1, KILN_ANY_COUNT, lower_construct},
    {"SequenceEmpty", 11, 0, 0, lower_empty},
    {"SequenceErase", 11, 1, 2, lower_erase},
    {"SequenceInsert", 11, 2, 3, lower_insert},
    {"SequenceLength", 11, 1, 1, lower_length},
    {"SplitToSequence", 11, 1, 2, lower_split_to_sequence},
};
KILN_OP_FAMILY(kiln_sequence_ops, "", rows);
