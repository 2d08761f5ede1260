/* Gathers and scatters. The kernels report an index that is out of range. */
#include "ops/expression.h"

#include <inttypes.h>

static kiln_view index_input(kiln_builder *b, int index) {
    const kiln_view indices = kiln_input(b, index);
    kiln_require(b, indices.type == KILN_I64 || indices.type == KILN_I32, "indices must be int64 or int32, not %s",
                 kiln_type_name(indices.type));
    return indices;
}

static void lower_gather(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), indices = index_input(b, 1);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank);
    kiln_quantized_array quantized; /* a quantised table of embeddings stays so */
    kiln_output(b, 0,
                kiln_find_quantized(b, x, &quantized)
                    ? kiln_dequantize_like(b, quantized, kiln_take(b, quantized.values, indices, axis))
                    : kiln_take(b, x, indices, axis));
}

static void lower_gather_elements(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    kiln_output(b, 0, kiln_gather(b, x, index_input(b, 1), kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank)));
}

/* Rounds toward negative infinity, for a positive divisor. */
static kiln_view floor_divide(kiln_builder *b, kiln_view x, kiln_view divisor) {
    const kiln_view quotient = kiln_div(b, x, divisor);
    if (kiln_type_is_float(x.type)) return quotient;
    return kiln_sub(b, quotient, kiln_cast(b, kiln_below(b, kiln_binary(b, KILN_OP_REM, x, divisor), 0), x.type));
}

/* By the node's `reduction`. */
static kiln_view scatter(kiln_builder *b, kiln_view x, kiln_view indices, kiln_view updates, int axis) {
    static const kiln_reduction kinds[] = {KILN_REPLACE, KILN_SUM, KILN_PRODUCT, KILN_MAXIMUM, KILN_MINIMUM, KILN_MEAN};
    const kiln_reduction kind =
        kinds[kiln_attr_choice(b, "reduction", KILN_CHOICES("none", "add", "mul", "max", "min", "mean"))];
    if (kind != KILN_MEAN) return kiln_scatter(b, kind, x, indices, updates, axis);
    const kiln_type wide = kiln_type_compute(x.type);
    const kiln_view sums = kiln_scatter(b, KILN_SUM, kiln_widen(b, x), indices, kiln_widen(b, updates), axis);
    const kiln_view counts = kiln_scatter(b, KILN_SUM, kiln_filled(b, wide, KILN_SHAPE_OF(x), 1), indices,
                                          kiln_filled(b, wide, KILN_SHAPE_OF(updates), 1), axis);
    return kiln_cast(b, floor_divide(b, sums, counts), x.type);
}

static void lower_scatter_elements(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), indices = index_input(b, 1), updates = kiln_input(b, 2);
    kiln_require_shape(b, updates, KILN_SHAPE_OF(indices), "updates");
    kiln_output(b, 0, scatter(b, x, indices, updates, kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank)));
}

/* Turns the tuples along the last axis of `indices` into positions in an array of `total` elements and these sizes.
 * A tuple with any part out of range becomes `total`, since it might otherwise land on another element. */
static kiln_view flat_positions(kiln_builder *b, kiln_view indices, kiln_ints sizes, int64_t total) {
    const int last = indices.rank - 1;
    if (sizes.count == 1) return kiln_pick(b, indices, last, 0);
    if (total > INT32_MAX || !total) indices = kiln_cast(b, indices, KILN_I64);
    kiln_view flat = kiln_filled(b, indices.type, (kiln_ints){last, indices.shape}, 0);
    kiln_view valid = kiln_scalar(b, KILN_BOOL, 1);
    for (int i = 0; i < sizes.count; i++) {
        const kiln_view given = kiln_pick(b, indices, last, i), size = kiln_scalar_int(b, flat.type, sizes.at[i]);
        const kiln_view part = kiln_select(b, kiln_below(b, given, 0), kiln_add(b, given, size), given);
        const kiln_view inside =
            kiln_binary(b, KILN_OP_AND, kiln_above(b, part, -1), kiln_binary(b, KILN_OP_LESS, part, size));
        valid = kiln_binary(b, KILN_OP_AND, valid, inside);
        flat = kiln_add(b, kiln_mul(b, flat, size), part);
    }
    return kiln_select(b, valid, flat, kiln_scalar_int(b, flat.type, total));
}

static int64_t greatest_divisor(int64_t x, int64_t y) { return y ? greatest_divisor(y, x % y) : x; }

/* GatherND and ScatterND, as work along axis 1 of three: batch, position, slice. */
typedef struct tuple_problem {
    kiln_view data, positions;
    kiln_ints slices; /* the shape of the selected slices together */
} tuple_problem;

/* The most elements that constant positions always take together, from a multiple of that number on. */
static int64_t common_run(kiln_builder *b, kiln_view positions, int64_t total) {
    if (!kiln_is_settled(b, positions) || !kiln_elements(positions)) return 1;
    const kiln_ints at = kiln_read_ints(b, positions);
    int64_t run = greatest_divisor(total, positions.shape[1]);
    for (int i = 0; i < at.count && run > 1; i++) {
        if (at.at[i] < 0 || at.at[i] >= total) return 1;
        if (i % run && at.at[i] != at.at[i - 1] + 1) run = greatest_divisor(run, i);
        if (i % run == 0) run = greatest_divisor(run, at.at[i]);
    }
    return run;
}

static tuple_problem pose_tuples(kiln_builder *b, kiln_view x, kiln_view indices, int64_t batch_axes) {
    kiln_require(b, batch_axes >= 0 && batch_axes < x.rank && batch_axes < indices.rank,
                 "data of shape %s and indices of shape %s need more axes than the %" PRId64 " of the batch",
                 KILN_SHAPE_TEXT(x), KILN_SHAPE_TEXT(indices), batch_axes);
    const int first = (int)batch_axes, last = indices.rank - 1;
    kiln_require(b, kiln_shape_equal(first, x.shape, first, indices.shape) && indices.shape[last] <= x.rank - first,
                 "indices of shape %s do not fit data of shape %s", KILN_SHAPE_TEXT(indices), KILN_SHAPE_TEXT(x));
    const int end = first + (int)indices.shape[last], rank = last + x.rank - end;
    int64_t *shape = kiln_scratch(b, rank, sizeof *shape);
    for (int i = 0; i < rank; i++) shape[i] = i < last ? indices.shape[i] : x.shape[end + i - last];
    const int64_t batch = kiln_extent(x, 0, first), total = kiln_extent(x, first, end);
    const int64_t slice = kiln_extent(x, end, x.rank), tuples = kiln_extent(indices, first, last);
    kiln_view flat = flat_positions(b, indices, (kiln_ints){end - first, x.shape + first}, total);
    flat = kiln_reshape(b, flat, KILN_INTS(batch, tuples, 1));
    /* Exporters spell out an assignment to a slice element by element. */
    const int64_t run = common_run(b, flat, total);
    if (run > 1)
        flat = kiln_div(b, kiln_slice_by(b, flat, 1, 0, tuples / run, run), kiln_scalar_int(b, flat.type, run));
    return (tuple_problem){
        .data = kiln_reshape(b, x, KILN_INTS(batch, total / run, run * slice)),
        .positions = kiln_broadcast(b, flat, KILN_INTS(batch, tuples / run, run * slice)),
        .slices = {rank, shape},
    };
}

static void lower_gather_nd(kiln_builder *b) {
    const tuple_problem p = pose_tuples(b, kiln_input(b, 0), index_input(b, 1), kiln_attr_int(b, "batch_dims", 0));
    kiln_output(b, 0, kiln_reshape(b, kiln_gather(b, p.data, p.positions, 1), p.slices));
}

static void lower_scatter_nd(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), updates = kiln_input(b, 2);
    const tuple_problem p = pose_tuples(b, x, index_input(b, 1), 0);
    kiln_require_shape(b, updates, p.slices, "updates");
    const kiln_view y = scatter(b, p.data, p.positions, kiln_reshape(b, updates, KILN_SHAPE_OF(p.positions)), 1);
    kiln_output(b, 0, kiln_reshape(b, y, KILN_SHAPE_OF(x)));
}

/* A vector with an element for each of x's positions along `axis`, laid along it. */
static kiln_view per_batch_input(kiln_builder *b, int index, kiln_view x, int axis, const char *name) {
    const kiln_view vector = index_input(b, index);
    kiln_require_shape(b, vector, KILN_INTS(x.shape[axis]), name);
    return kiln_along(b, vector, axis, x.rank);
}

static void lower_tensor_scatter(kiln_builder *b) {
    const kiln_view cache = kiln_input(b, 0), update = kiln_input(b, 1);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", -2), cache.rank);
    kiln_require(b, axis > 0, "the axis must not be the batch's");
    kiln_view fitting = cache;
    if (update.rank == cache.rank) fitting.shape[axis] = kiln_min(update.shape[axis], cache.shape[axis]);
    kiln_require_shape(b, update, KILN_SHAPE_OF(fitting), "update");
    const kiln_view start =
        kiln_has_input(b, 2) ? per_batch_input(b, 2, cache, 0, "write_indices") : kiln_scalar(b, KILN_I64, 0);
    const kiln_view limit = kiln_scalar_int(b, start.type, cache.shape[axis]);
    kiln_view positions = kiln_add(b, start, kiln_positions(b, start.type, update, axis));
    /* The kernel counts a negative index from the end, which is right only for a ring. */
    positions = kiln_attr_choice(b, "mode", KILN_CHOICES("linear", "circular"))
                    ? kiln_binary(b, KILN_OP_REM, positions, limit)
                    : kiln_select(b, kiln_below(b, positions, 0), limit, positions);
    kiln_output(b, 0, kiln_scatter(b, KILN_REPLACE, cache, positions, update, axis));
}

static void lower_reverse_sequence(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int batch = kiln_axis(b, kiln_attr_int(b, "batch_axis", 1), x.rank);
    const int time = kiln_axis(b, kiln_attr_int(b, "time_axis", 0), x.rank);
    kiln_require(b, batch != time, "batch_axis and time_axis are both %d", time);
    const kiln_view lengths = per_batch_input(b, 1, x, batch, "sequence_lens");
    const kiln_view steps = kiln_positions(b, lengths.type, x, time);
    const kiln_view mirrored = kiln_sub(b, kiln_plus(b, lengths, -1), steps);
    const kiln_view positions = kiln_select(b, kiln_binary(b, KILN_OP_LESS, steps, lengths), mirrored, steps);
    kiln_output(b, 0, kiln_gather(b, x, kiln_broadcast(b, positions, KILN_SHAPE_OF(x)), time));
}

static const kiln_op rows[] = {
    {"Gather", 1, 2, 2, lower_gather},
    {"GatherElements", 11, 2, 2, lower_gather_elements},
    {"GatherND", 11, 2, 2, lower_gather_nd},
    {"ReverseSequence", 10, 2, 2, lower_reverse_sequence},
    {"Scatter", 9, 3, 3, lower_scatter_elements},
    {"ScatterElements", 11, 3, 3, lower_scatter_elements},
    {"ScatterND", 11, 3, 3, lower_scatter_nd},
    {"TensorScatter", 24, 2, 3, lower_tensor_scatter},
};
KILN_OP_FAMILY(kiln_indexing_ops, "", rows);
