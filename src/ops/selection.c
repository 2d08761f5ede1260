/* Operators whose result's size depends on their input's values. */
#include "ops/cpu_fallback.h"

#include "ops/algorithms/nonzero.h"

#include <inttypes.h>

/* The coordinates of the elements that are not 0, as [rank, count]. */
static kiln_view find_nonzero(kiln_builder *b, kiln_view x) {
    const uint8_t *set = kiln_read(b, kiln_cast(b, x, KILN_BOOL));
    const int64_t count = kiln_count_set(set, kiln_elements(x));
    kiln_view found;
    kiln_find_set(set, x.rank, x.shape, count, kiln_new_constant(b, KILN_I64, KILN_INTS(x.rank, count), &found));
    return found;
}

/* A vector with 1 for each element that is not 0. */
static kiln_view flag_nonzero(kiln_builder *b, kiln_view x) {
    const kiln_view flags = kiln_cast(b, kiln_cast(b, x, KILN_BOOL), kiln_index_type(kiln_elements(x)));
    return kiln_reshape(b, flags, KILN_INTS(kiln_elements(x)));
}

static void lower_nonzero_count(kiln_builder *b) {
    kiln_output(b, 0, kiln_reduce(b, KILN_SUM, flag_nonzero(b, kiln_input(b, 0)), 1));
}

/* Stream compaction: a prefix sum gives each element's place. The zeros fill the places from the end, so that no two
 * updates of the scatter meet. */
static kiln_view compact_nonzero(kiln_builder *b, kiln_view x, int64_t count) {
    const int64_t total = kiln_elements(x);
    const kiln_view flags = flag_nonzero(b, x), zero = kiln_number(b, flags, 0);
    const kiln_view back = kiln_select(b, kiln_equals(b, flags, 0), kiln_iota(b, flags.type, total), zero);
    const kiln_view places = kiln_sub(b, kiln_plus(b, kiln_scan(b, KILN_SUM, flags, 0), -1), back);
    kiln_view rows[KILN_MAX_RANK];
    for (int axis = 0; axis < x.rank; axis++) {
        const kiln_view positions = kiln_broadcast(b, kiln_positions(b, flags.type, x, axis), KILN_SHAPE_OF(x));
        rows[axis] = kiln_reshape(b, positions, KILN_INTS(1, total));
    }
    const kiln_view coordinates = kiln_concat(b, rows, x.rank, 0);
    const kiln_view moved = kiln_scatter(b, KILN_REPLACE, coordinates, kiln_unsqueeze(b, places, 0), coordinates, 1);
    return kiln_cast(b, kiln_slice(b, moved, 1, 0, count), KILN_I64);
}

static void lower_non_zero(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), count = kiln_prologue_result(b);
    if (kiln_is_constant(b, x) && !kiln_is_settled(b, x)) kiln_decide_at_run_time(b); /* it follows a length */
    if (count.block && x.rank && !kiln_is_constant(b, x)) {
        kiln_output(b, 0, compact_nonzero(b, x, kiln_read_int(b, count)));
        return;
    }
    kiln_on_host(b);
    kiln_output(b, 0, find_nonzero(b, kiln_input(b, 0)));
}

/* The first input and the node's axis. With no axis, the input is flattened. */
static kiln_view input_with_axis(kiln_builder *b, int *axis) {
    kiln_view x = kiln_input(b, 0);
    if (!kiln_has_attr(b, "axis")) x = kiln_reshape(b, x, KILN_INTS(kiln_elements(x)));
    *axis = kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank);
    return x;
}

static kiln_view vector_of(kiln_builder *b, const int64_t *values, int64_t count) {
    return kiln_borrow(b, KILN_I64, KILN_INTS(count), values);
}

/* The positions are in range. A small result is copied at once, in less time than it takes to set up a step. */
static kiln_view take_slices(kiln_builder *b, kiln_view x, kiln_view positions, int axis) {
    enum { SMALL_BYTES = 1 << 20 };
    const int64_t count = positions.shape[0], width = kiln_extent(x, 1, x.rank);
    if (axis || !kiln_is_constant(b, x) || !kiln_type_is_plain(x.type) || !kiln_view_is_dense(&x) ||
        count * width * (int64_t)kiln_type_size(x.type) > SMALL_BYTES)
        return kiln_take(b, x, positions, axis);
    const kiln_rows rows = {kiln_read(b, x), x.type, x.shape[0], width};
    kiln_view y;
    x.shape[0] = count;
    kiln_rows_pick(&rows, kiln_read(b, positions), count, kiln_new_constant(b, x.type, KILN_SHAPE_OF(x), &y));
    return y;
}

static void lower_compress(kiln_builder *b) {
    const kiln_view condition = kiln_input(b, 1);
    if (!kiln_is_constant(b, condition)) kiln_on_host(b);
    kiln_require_rank(b, condition, 1, "condition");
    int axis;
    const kiln_view x = input_with_axis(b, &axis);
    const kiln_view found = kiln_pick(b, find_nonzero(b, condition), 0, 0);
    const int64_t *positions = kiln_read(b, found), count = found.shape[0];
    kiln_require(b, !count || positions[count - 1] < x.shape[axis],
                 "the condition selects position %" PRId64 " of only %" PRId64, positions[count - 1], x.shape[axis]);
    kiln_output(b, 0, take_slices(b, x, found, axis));
}

/* These find each slice's leader, which is the first one equal to it. They list the leaders in ascending order, and
 * count them. */

static int64_t lead_by_sorting(kiln_builder *b, kiln_view vector, const kiln_rows *rows, int64_t *leaders,
                               int64_t *list) {
    const int32_t *order = kiln_read(b, kiln_sort(b, vector, 0, rows->count, false));
    int64_t distinct = 0;
    for (int64_t i = 0; i < rows->count; i++) {
        if (!i || kiln_rows_compare(rows, order[i - 1], order[i])) list[distinct++] = order[i];
        leaders[order[i]] = list[distinct - 1];
    }
    return distinct;
}

static int64_t lead_by_hashing(kiln_builder *b, const kiln_rows *rows, int64_t *leaders, int64_t *list) {
    const kiln_row_index index = kiln_empty_index(b, *rows);
    int64_t distinct = 0;
    for (int64_t i = 0; i < rows->count; i++)
        if ((leaders[i] = kiln_row_index_add(&index, i)) == i) list[distinct++] = i;
    kiln_rows_sort(rows, list, distinct);
    return distinct;
}

static void lower_unique(kiln_builder *b) {
    enum { FEW = 16 };
    int axis;
    const kiln_view x = input_with_axis(b, &axis);
    kiln_view slices = kiln_move_axis(b, x, axis, 0);
    const kiln_rows rows = {kiln_read(b, slices), x.type, x.shape[axis], kiln_extent(slices, 1, x.rank)};
    const int64_t total = rows.count;
    int64_t *groups = kiln_scratch(b, 4 * total, sizeof *groups), *leaders = groups + total, *firsts = leaders + total;
    int64_t *counts = firsts + total;
    const bool sortable = x.rank == 1 && kiln_type_storage(x.type) == x.type && total <= INT32_MAX;
    const int64_t distinct = sortable && total > FEW ? lead_by_sorting(b, x, &rows, leaders, firsts)
                                                     : lead_by_hashing(b, &rows, leaders, firsts);
    if (!kiln_attr_int(b, "sorted", 1))
        for (int64_t i = 0, listed = 0; i < total; i++)
            if (leaders[i] == i) firsts[listed++] = i;
    for (int64_t i = 0; i < distinct; i++) groups[firsts[i]] = i;
    for (int64_t i = 0; i < total; i++) counts[groups[i] = groups[leaders[i]]]++;
    void *chosen = kiln_scratch(b, distinct * rows.width, kiln_type_size(x.type));
    kiln_rows_pick(&rows, firsts, distinct, chosen);
    slices.shape[0] = distinct;
    kiln_output(b, 0, kiln_move_axis(b, kiln_borrow(b, x.type, KILN_SHAPE_OF(slices), chosen), 0, axis));
    kiln_output(b, 1, vector_of(b, firsts, distinct));
    kiln_output(b, 2, vector_of(b, groups, total));
    kiln_output(b, 3, vector_of(b, counts, distinct));
}

static const kiln_op rows[] = {
    {"Compress", 9, 2, 2, lower_compress},
    {"NonZero", 9, 1, 1, lower_non_zero, .place = KILN_ON_HOST, .lower_prologue = lower_nonzero_count},
    {"Unique", 11, 1, 1, lower_unique, .place = KILN_ON_HOST},
};
KILN_OP_FAMILY(kiln_selection_ops, "", rows);
