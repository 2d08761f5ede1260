/* Views, which cost nothing. */
#include "ir/builder_state.h"

#include <inttypes.h>

kiln_view kiln_permute(kiln_builder *b, kiln_view x, kiln_ints order) {
    kiln_require(b, order.count == x.rank, "the permutation has %d axes, but the input has %d", order.count, x.rank);
    kiln_view result = x;
    unsigned seen = 0;
    for (int i = 0; i < x.rank; i++) {
        const int axis = kiln_axis(b, order.at[i], x.rank);
        kiln_require(b, !(seen >> axis & 1), "axis %d is repeated in the permutation", axis);
        seen |= 1U << axis;
        result.shape[i] = x.shape[axis];
        result.stride[i] = x.stride[axis];
    }
    return result;
}

kiln_view kiln_move_axis(kiln_builder *b, kiln_view x, int from, int to) {
    from = kiln_axis(b, from, x.rank);
    to = kiln_axis(b, to, x.rank);
    int64_t order[KILN_MAX_RANK];
    for (int i = 0, next = 0; i < x.rank; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return kiln_permute(b, x, (kiln_ints){x.rank, order});
}

kiln_view kiln_slice_by(kiln_builder *b, kiln_view x, int axis, int64_t start, int64_t count, int64_t step) {
    axis = kiln_axis(b, axis, x.rank);
    const int64_t size = x.shape[axis];
    kiln_require(b, count >= 0, "a slice has the negative length %" PRId64, count);
    if (count) {
        const int64_t last = kiln_size_add(b, start, kiln_size_mul(b, count - 1, step));
        kiln_require(b, start >= 0 && start < size && last >= 0 && last < size,
                     "positions %" PRId64 " to %" PRId64 " are out of range for axis %d of shape %s", start, last, axis,
                     kiln_shape_text(x.rank, x.shape).text);
        x.offset += start * x.stride[axis];
    }
    if (count > 1) x.stride[axis] *= step;
    x.shape[axis] = count;
    if (count > size) kiln_require_shape_limits(b, KILN_SHAPE_OF(x)); /* a step of 0 repeats */
    return x;
}

kiln_view kiln_slice(kiln_builder *b, kiln_view x, int axis, int64_t start, int64_t count) {
    return kiln_slice_by(b, x, axis, start, count, 1);
}

kiln_view kiln_flip(kiln_builder *b, kiln_view x, int axis) {
    const int64_t size = x.shape[kiln_axis(b, axis, x.rank)];
    return kiln_slice_by(b, x, axis, size - 1, size, -1);
}

kiln_view kiln_pick(kiln_builder *b, kiln_view x, int axis, int64_t index) {
    x = kiln_move_axis(b, kiln_slice(b, x, axis, index, 1), axis, -1);
    x.rank--;
    return x;
}

kiln_view kiln_unsqueeze(kiln_builder *b, kiln_view x, int axis) {
    if (x.rank == KILN_MAX_RANK) kiln_unsupported(b, "rank %d is over the limit of %d", x.rank + 1, KILN_MAX_RANK);
    x.shape[x.rank] = 1;
    x.stride[x.rank++] = 0;
    return kiln_move_axis(b, x, -1, axis);
}

kiln_view kiln_broadcast(kiln_builder *b, kiln_view x, kiln_ints shape) {
    kiln_require_shape_limits(b, shape);
    kiln_view result = x;
    result.rank = shape.count;
    bool fits = x.rank <= shape.count;
    for (int i = 0; i < shape.count && fits; i++) {
        const int own = i - (shape.count - x.rank);
        const bool repeats = own < 0 || x.shape[own] == 1;
        fits = repeats || x.shape[own] == shape.at[i];
        result.shape[i] = shape.at[i];
        result.stride[i] = repeats ? 0 : x.stride[own];
    }
    kiln_require(b, fits, "shape %s does not broadcast to %s", kiln_shape_text(x.rank, x.shape).text,
                 kiln_shape_text(shape.count, shape.at).text);
    return result;
}

kiln_view kiln_along(kiln_builder *b, kiln_view vector, int axis, int rank) {
    kiln_require(b, vector.rank <= 1, "expected a vector, not shape %s",
                 kiln_shape_text(vector.rank, vector.shape).text);
    axis = kiln_axis(b, axis, rank);
    while (vector.rank < rank) vector = kiln_unsqueeze(b, vector, -1);
    return kiln_move_axis(b, vector, 0, axis);
}

kiln_ints kiln_common_shape(kiln_builder *b, kiln_ints x, kiln_ints y) {
    const int rank = (int)kiln_max(x.count, y.count);
    int64_t *shape = kiln_scratch(b, rank, sizeof *shape);
    for (int back = 1; back <= rank; back++) {
        const int64_t m = back <= x.count ? x.at[x.count - back] : 1, n = back <= y.count ? y.at[y.count - back] : 1;
        kiln_require(b, m == n || m == 1 || n == 1, "shapes %s and %s do not broadcast",
                     kiln_shape_text(x.count, x.at).text, kiln_shape_text(y.count, y.at).text);
        shape[rank - back] = m == 1 ? n : m;
    }
    return (kiln_ints){rank, shape};
}

kiln_view kiln_bitcast(kiln_builder *b, kiln_view x, kiln_type type) {
    kiln_require(b, kiln_type_size(x.type) == kiln_type_size(type) && (x.type == KILN_STRING) == (type == KILN_STRING),
                 "%s cannot be read as %s", kiln_type_name(x.type), kiln_type_name(type));
    x.type = type;
    return x;
}

bool kiln_view_reshape(kiln_view x, kiln_ints shape, kiln_view *out) {
    *out = kiln_view_dense(x.block, x.type, shape.count, shape.at);
    if (!kiln_view_count(&x)) return true;
    out->offset = x.offset;
    kiln_views_join_axes((kiln_view *[]){&x}, 1, 0, x.rank);
    /* Each axis that is left must be divided exactly among new ones. */
    int source = x.rank - 1;
    int64_t used = 1;
    for (int i = shape.count - 1; i >= 0; i--) {
        if (shape.at[i] == 1) continue;
        if (x.shape[source] / used % shape.at[i]) return false;
        out->stride[i] = x.stride[source] * used;
        used *= shape.at[i];
        if (used == x.shape[source]) {
            source--;
            used = 1;
        }
    }
    return true;
}
