/* Operators whose result's size depends on their input's values. */
#include "ops/expression.h"

#include "host/rows.h"

#include <inttypes.h>

/* The row-major positions of the elements that are not 0. */
static int64_t *find_nonzero(kiln_builder *b, kiln_view x, int64_t *count) {
    const uint8_t *set = kiln_read(b, kiln_cast(b, x, KILN_BOOL));
    const int64_t total = kiln_elements(x);
    *count = 0;
    for (int64_t i = 0; i < total; i++) *count += set[i] != 0;
    int64_t *positions = kiln_scratch(b, *count, sizeof *positions), *next = positions;
    for (int64_t i = 0; i < total; i++)
        if (set[i]) *next++ = i;
    return positions;
}

static void lower_non_zero(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    int64_t count;
    const int64_t *positions = find_nonzero(b, x, &count);
    int64_t *coordinates = kiln_scratch(b, x.rank * count, sizeof *coordinates);
    for (int64_t i = 0; i < count; i++) {
        int64_t rest = positions[i];
        for (int axis = x.rank - 1; axis >= 0; rest /= x.shape[axis--])
            coordinates[axis * count + i] = rest % x.shape[axis];
    }
    kiln_output(b, 0, kiln_constant(b, KILN_I64, KILN_INTS(x.rank, count), coordinates));
}

/* The first input and the node's axis. With no axis, the input is flattened. */
static kiln_view input_with_axis(kiln_builder *b, int *axis) {
    kiln_view x = kiln_input(b, 0);
    if (!kiln_has_attr(b, "axis")) x = kiln_reshape(b, x, KILN_INTS(kiln_elements(x)));
    *axis = kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank);
    return x;
}

static kiln_view vector_of(kiln_builder *b, const int64_t *values, int64_t count) {
    return kiln_constant(b, KILN_I64, KILN_INTS(count), values);
}

static void lower_compress(kiln_builder *b) {
    const kiln_view condition = kiln_input(b, 1);
    if (!kiln_is_constant(b, condition)) kiln_on_host(b);
    kiln_require_rank(b, condition, 1, "condition");
    int axis;
    const kiln_view x = input_with_axis(b, &axis);
    int64_t count;
    const int64_t *positions = find_nonzero(b, condition, &count);
    kiln_require(b, !count || positions[count - 1] < x.shape[axis],
                 "the condition selects position %" PRId64 " of only %" PRId64, positions[count - 1], x.shape[axis]);
    kiln_output(b, 0, kiln_take(b, x, vector_of(b, positions, count), axis));
}

static void lower_unique(kiln_builder *b) {
    int axis;
    const kiln_view x = input_with_axis(b, &axis), slices = kiln_move_axis(b, x, axis, 0);
    const kiln_rows rows = {kiln_read(b, slices), x.type, x.shape[axis], kiln_extent(slices, 1, x.rank)};
    const int64_t total = rows.count;
    int64_t *order = kiln_scratch(b, 5 * total, sizeof *order), *leaders = order + total, *firsts = leaders + total;
    int64_t *groups = firsts + total, *counts = groups + total, distinct = 0;
    kiln_rows_sort(&rows, order);
    /* A slice's leader is the first one equal to it, which comes first in either order of the result. */
    for (int64_t i = 0; i < total; i++) {
        const bool repeated = i && !kiln_rows_compare(&rows, order[i - 1], order[i]);
        leaders[order[i]] = repeated ? leaders[order[i - 1]] : order[i];
    }
    const bool sorted = kiln_attr_int(b, "sorted", 1);
    for (int64_t i = 0; i < total; i++) {
        const int64_t slice = sorted ? order[i] : i;
        if (leaders[slice] == slice) firsts[groups[slice] = distinct++] = slice;
        counts[groups[slice] = groups[leaders[slice]]]++;
    }
    const kiln_view chosen = vector_of(b, firsts, distinct);
    kiln_output(b, 0, kiln_take(b, x, chosen, axis));
    kiln_output(b, 1, chosen);
    kiln_output(b, 2, vector_of(b, groups, total));
    kiln_output(b, 3, vector_of(b, counts, distinct));
}

static const kiln_op rows[] = {
    {"Compress", 9, 2, 2, lower_compress},
    {"NonZero", 9, 1, 1, lower_non_zero, .place = KILN_ON_HOST},
    {"Unique", 11, 1, 1, lower_unique, .place = KILN_ON_HOST},
};
KILN_OP_FAMILY(kiln_selection_ops, "", rows);
