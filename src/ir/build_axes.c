/* The primitives that work along axes: reductions, norms, scans, sorting, indexing and resampling. */
#include "ir/builder_state.h"

#include <inttypes.h>
#include <stdlib.h>

static void require_float(kiln_builder *b, kiln_view x) {
    kiln_require(b, kiln_type_is_float(x.type), "expected floats, not %s", kiln_type_name(x.type));
}

static void require_short_axis(kiln_builder *b, kiln_view x, int axis) {
    if (x.shape[axis] > INT32_MAX) kiln_unsupported(b, "axis %d is longer than 2^31", axis);
}

kiln_view kiln_reduce(kiln_builder *b, kiln_reduction reduction, kiln_view x, uint32_t axes) {
    const bool positions = reduction == KILN_ARG_MAXIMUM || reduction == KILN_ARG_MINIMUM;
    const kiln_type type = x.type;
    if (reduction == KILN_MEAN) require_float(b, x);
    int memory_order[KILN_MAX_RANK], kept = 0;
    int64_t order[KILN_MAX_RANK], shape[KILN_MAX_RANK];
    kiln_view_memory_order(&x, memory_order);
    for (int i = 0; i < x.rank; i++) {
        shape[i] = axes >> i & 1 ? 1 : x.shape[i];
        if (!(axes >> memory_order[i] & 1)) order[kept++] = memory_order[i];
    }
    for (int i = 0, at = kept; i < x.rank; i++)
        if (axes >> memory_order[i] & 1) order[at++] = memory_order[i];
    if (positions) {
        kiln_require(b, kept == x.rank - 1 && x.shape[order[kept]], "there is no axis with elements to choose among");
        require_short_axis(b, x, (int)order[kept]);
    } else if (kiln_shape_equal(x.rank, x.shape, x.rank, shape)) {
        return x;
    }

    x = kiln_widen(b, x);
    const kiln_view result = kiln_new_like(b, positions ? KILN_I32 : x.type, (kiln_ints){x.rank, shape}, x);
    kiln_view input = kiln_permute(b, x, (kiln_ints){x.rank, order});
    kiln_view output = kiln_permute(b, result, (kiln_ints){x.rank, order});
    output.rank = kept;
    kiln_emit(b, (kiln_step){KILN_REDUCE, 1, .inputs = &input, .output = output, .reduction = reduction});
    return positions ? result : kiln_narrow(b, result, type);
}

/* Emits a step that works along its last axis, for `axis` of x. The result has `count` elements there. */
static kiln_view emit_along(kiln_builder *b, kiln_step step, kiln_view x, int axis, kiln_type type, int64_t count) {
    kiln_view input = kiln_move_axis(b, x, axis, -1), sized = input;
    sized.shape[x.rank - 1] = count;
    step.operand_count = 1;
    step.inputs = &input;
    step.output = kiln_new_like(b, type, KILN_SHAPE_OF(sized), input);
    kiln_emit(b, step);
    return kiln_move_axis(b, step.output, -1, axis);
}

kiln_view kiln_normalize(kiln_builder *b, kiln_normalization kind, kiln_view x, int first, int end, double epsilon) {
    require_float(b, x);
    if (first < 0) first += x.rank;
    if (end < 0) end += x.rank;
    kiln_require(b, first >= 0 && first <= end && end <= x.rank, "axes %d to %d are out of range for rank %d", first,
                 end, x.rank);
    int64_t shape[KILN_MAX_RANK + 1];
    int rank = 0;
    for (int i = 0; i < first; i++) shape[rank++] = x.shape[i];
    shape[rank++] = kiln_extent(x, first, end);
    for (int i = end; i < x.rank; i++) shape[rank++] = x.shape[i];
    const kiln_view rows = kiln_reshape(b, kiln_widen(b, x), (kiln_ints){rank, shape});
    const kiln_step step = {KILN_NORMALIZE, .normalize = {kind, epsilon}};
    const kiln_view result = emit_along(b, step, rows, first, rows.type, shape[first]);
    return kiln_reshape(b, kiln_narrow(b, result, x.type), KILN_SHAPE_OF(x));
}

kiln_view kiln_scan(kiln_builder *b, kiln_reduction reduction, kiln_view x, int axis) {
    axis = kiln_axis(b, axis, x.rank);
    const kiln_view wide = kiln_widen(b, x);
    const kiln_step step = {KILN_SCAN, .reduction = reduction};
    return kiln_narrow(b, emit_along(b, step, wide, axis, wide.type, x.shape[axis]), x.type);
}

kiln_view kiln_sort(kiln_builder *b, kiln_view x, int axis, int64_t count, bool descending) {
    axis = kiln_axis(b, axis, x.rank);
    require_short_axis(b, x, axis);
    kiln_require(b, count >= 0 && count <= x.shape[axis], "cannot take %" PRId64 " of %" PRId64 " elements", count,
                 x.shape[axis]);
    return emit_along(b, (kiln_step){KILN_SORT, .sort = {descending}}, kiln_widen(b, x), axis, KILN_I32, count);
}

static kiln_view as_indices(kiln_builder *b, kiln_view indices) {
    kiln_require(b, kiln_type_is_integer(indices.type), "indices are %s, not integers", kiln_type_name(indices.type));
    return kiln_cast(b, indices, kiln_type_compute(indices.type) == KILN_I32 ? KILN_I32 : KILN_I64);
}

/* Checks that `x` covers the shape of `indices` off `axis`. Gives the view from which indexing along `axis` starts. */
static kiln_view indexing_base(kiln_builder *b, kiln_view x, kiln_view indices, int axis) {
    kiln_require(b, indices.rank == x.rank, "the indices have rank %d, but the data has rank %d", indices.rank, x.rank);
    kiln_require(b, x.shape[axis] || !kiln_view_count(&indices), "an empty axis cannot be indexed");
    for (int i = 0; i < x.rank; i++) {
        kiln_require(b, i == axis || indices.shape[i] <= x.shape[i], "the indices are longer than the data on axis %d",
                     i);
        x.shape[i] = indices.shape[i];
    }
    x.stride[axis] = 0;
    return x;
}

static kiln_view emit_gather(kiln_builder *b, kiln_view x, int axis, kiln_view base, kiln_view indices,
                             kiln_view result) {
    kiln_emit(b, (kiln_step){KILN_GATHER, 2, .inputs = (kiln_view[]){base, indices}, .output = result,
                             .indexing = {x.stride[axis], x.shape[axis]}});
    return result;
}

kiln_view kiln_gather(kiln_builder *b, kiln_view x, kiln_view indices, int axis) {
    axis = kiln_axis(b, axis, x.rank);
    const kiln_view base = indexing_base(b, x, indices, axis);
    return emit_gather(b, x, axis, base, as_indices(b, indices), kiln_new_like(b, x.type, KILN_SHAPE_OF(base), x));
}

kiln_view kiln_take(kiln_builder *b, kiln_view x, kiln_view indices, int axis) {
    axis = kiln_axis(b, axis, x.rank);
    indices = as_indices(b, indices);
    const int64_t size = x.shape[axis];
    const bool one = kiln_view_count(&indices) == 1 && kiln_is_settled(b, indices);
    const int64_t index = one ? kiln_read_int(b, indices) : 0;
    kiln_require(b, (index >= -size && index < size) || !kiln_view_count(&indices),
                 "index %" PRId64 " is out of range for an axis of size %" PRId64, index, size);

    kiln_view base = x;
    base.shape[axis] = kiln_max(size, 1);
    base = kiln_pick(b, base, axis, index < 0 ? index + size : index);
    for (int i = 0; i < indices.rank; i++) {
        base = kiln_unsqueeze(b, base, axis + i);
        base.shape[axis + i] = indices.shape[i];
    }
    if (one) return base;
    while (indices.rank < base.rank - axis) indices = kiln_unsqueeze(b, indices, -1);
    indices = kiln_broadcast(b, indices, KILN_SHAPE_OF(base));
    /* Whole slices are moved, so they should be contiguous in the result if they are in the source. */
    const kiln_view result = base.rank == x.rank && !kiln_is_constant(b, x)
                                 ? kiln_new_like(b, x.type, KILN_SHAPE_OF(base), x)
                                 : kiln_new(b, x.type, KILN_SHAPE_OF(base));
    return emit_gather(b, x, axis, base, indices, result);
}

kiln_view kiln_scatter(kiln_builder *b, kiln_reduction reduction, kiln_view x, kiln_view indices, kiln_view updates,
                       int axis) {
    axis = kiln_axis(b, axis, x.rank);
    kiln_require_one_type(b, x, updates);
    const kiln_type type = x.type;
    if (reduction != KILN_REPLACE) x = kiln_widen(b, x), updates = kiln_widen(b, updates);
    indices = kiln_broadcast(b, as_indices(b, indices), KILN_SHAPE_OF(updates));
    const kiln_view result = kiln_new_like(b, x.type, KILN_SHAPE_OF(x), x);
    kiln_assign(b, result, x);
    kiln_block_of(b, result)->mutated = true;
    kiln_emit(b, (kiln_step){KILN_SCATTER, 2, .inputs = (kiln_view[]){updates, indices},
                             .output = indexing_base(b, result, indices, axis),
                             .indexing = {result.stride[axis], result.shape[axis], reduction}});
    return reduction == KILN_REPLACE ? result : kiln_narrow(b, result, type);
}

kiln_view kiln_resample_at(kiln_builder *b, kiln_view x, int axis, kiln_view positions, kiln_view weights) {
    axis = kiln_axis(b, axis, x.rank);
    require_float(b, x);
    const kiln_view wide = kiln_widen(b, x);
    kiln_view inputs[] = {wide, kiln_dense(b, positions), kiln_dense(b, kiln_cast(b, weights, wide.type))};
    x.shape[axis] = positions.shape[0];
    const kiln_view result = kiln_new_like(b, wide.type, KILN_SHAPE_OF(x), wide);
    kiln_emit(b, (kiln_step){KILN_RESAMPLE, 3, .inputs = inputs, .output = result, .resample = {axis}});
    return kiln_narrow(b, result, x.type);
}

kiln_view kiln_resample(kiln_builder *b, kiln_view x, int axis, int64_t size, int64_t taps, const int32_t *positions,
                        const double *weights) {
    axis = kiln_axis(b, axis, x.rank);
    const kiln_view table = kiln_constant(b, KILN_I32, KILN_INTS(size, taps), positions);
    for (int64_t i = 0; i < size * taps; i++)
        kiln_require(b, positions[i] >= 0 && positions[i] < x.shape[axis], "a sample lies outside axis %d", axis);
    return kiln_resample_at(b, x, axis, table, kiln_constant(b, KILN_F64, KILN_INTS(size, taps), weights));
}

kiln_view kiln_call(kiln_builder *b, kiln_call_plan call, const kiln_view *inputs, int count, kiln_type type,
                    kiln_ints shape) {
    kiln_view dense[KILN_MAX_INPUTS];
    for (int i = 0; i < count; i++) dense[i] = kiln_dense(b, inputs[i]);
    const kiln_view result = kiln_new(b, type, shape);
    kiln_emit(b, (kiln_step){KILN_CALL, count, .inputs = dense, .output = result, .call = call});
    return result;
}
