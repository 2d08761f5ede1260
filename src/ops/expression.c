#include "ops/expression.h"

#include <inttypes.h>

kiln_view kiln_number(kiln_builder *b, kiln_view x, double value) { return kiln_scalar(b, x.type, value); }

kiln_view kiln_above(kiln_builder *b, kiln_view x, double number) {
    return kiln_binary(b, KILN_OP_LESS, kiln_number(b, x, number), x);
}

kiln_view kiln_reciprocal(kiln_builder *b, kiln_view x) { return kiln_div(b, kiln_number(b, x, 1), x); }

kiln_view kiln_clip(kiln_builder *b, kiln_view x, double low, double high) {
    return kiln_binary_scalar(b, KILN_OP_MIN, kiln_binary_scalar(b, KILN_OP_MAX, x, low), high);
}

kiln_view kiln_real(kiln_builder *b, kiln_view x) {
    if (kiln_type_is_float(x.type)) return kiln_widen(b, x);
    return kiln_cast(b, x, kiln_type_size(x.type) <= 2 ? KILN_F32 : KILN_F64);
}

/* `direct`, but near 0 the series x + c2 x^2 + c3 x^3 + c4 x^4. The bound is where their errors meet. A series, unlike
 * the usual corrections, does not rely on a GPU's logarithm being accurate near 1. */
static kiln_view series_near_zero(kiln_builder *b, kiln_view x, kiln_view direct, double c2, double c3, double c4) {
    kiln_view sum = kiln_plus(b, kiln_times(b, x, c4), c3);
    sum = kiln_plus(b, kiln_mul(b, sum, x), c2);
    sum = kiln_plus(b, kiln_mul(b, sum, x), 1);
    const kiln_view near = kiln_below(b, kiln_unary(b, KILN_OP_ABS, x), x.type == KILN_F64 ? 0x1p-10 : 0x1p-4);
    return kiln_select(b, near, kiln_mul(b, sum, x), direct);
}

kiln_view kiln_expm1(kiln_builder *b, kiln_view x) {
    return series_near_zero(b, x, kiln_plus(b, kiln_unary(b, KILN_OP_EXP, x), -1), 1.0 / 2, 1.0 / 6, 1.0 / 24);
}

kiln_view kiln_log1p(kiln_builder *b, kiln_view x) {
    return series_near_zero(b, x, kiln_unary(b, KILN_OP_LOG, kiln_plus(b, x, 1)), -1.0 / 2, 1.0 / 3, -1.0 / 4);
}

kiln_view kiln_positions(kiln_builder *b, kiln_type type, kiln_view x, int axis) {
    return kiln_along(b, kiln_iota(b, type, x.shape[axis]), axis, x.rank);
}

kiln_type kiln_index_type(int64_t limit) { return limit <= INT32_MAX ? KILN_I32 : KILN_I64; }

kiln_view kiln_single(kiln_builder *b, kiln_view x, const char *name) {
    kiln_require(b, kiln_elements(x) == 1, "%s must have one element, but has shape %s", name, KILN_SHAPE_TEXT(x));
    return kiln_reshape(b, x, KILN_NO_INTS);
}

kiln_view kiln_regroup(kiln_builder *b, kiln_view x, int first, int end, kiln_ints sizes) {
    int64_t *shape = kiln_scratch(b, (int64_t)x.rank + sizes.count, sizeof *shape);
    int rank = 0;
    for (int i = 0; i < first; i++) shape[rank++] = x.shape[i];
    for (int i = 0; i < sizes.count; i++) shape[rank++] = sizes.at[i];
    for (int i = end; i < x.rank; i++) shape[rank++] = x.shape[i];
    return kiln_reshape(b, x, (kiln_ints){rank, shape});
}

/* How much a piece tells of the result's shape. */
static int known_sizes(kiln_view x) {
    int count = x.rank;
    for (int i = 0; i < x.rank; i++) count += x.shape[i] > 0;
    return kiln_elements(x) ? 2 * KILN_MAX_RANK + 1 : count;
}

kiln_view kiln_join(kiln_builder *b, const kiln_view *pieces, int count, int64_t axis) {
    kiln_require(b, count > 0, "there is nothing to join");
    kiln_view model = pieces[0], *kept = kiln_scratch(b, count, sizeof *kept);
    for (int i = 1; i < count; i++)
        if (known_sizes(pieces[i]) > known_sizes(model)) model = pieces[i];
    const int along = kiln_axis(b, axis, model.rank);
    int kept_count = 0;
    for (int i = 0; i < count; i++) {
        const kiln_view piece = pieces[i];
        model.shape[along] = piece.shape[along];
        if (kiln_elements(piece) ||
            (piece.type == model.type && kiln_shape_equal(piece.rank, piece.shape, model.rank, model.shape)))
            kept[kept_count++] = piece;
    }
    return kiln_concat(b, kept, kept_count, along);
}

kiln_view *kiln_split(kiln_builder *b, kiln_view x, int axis, kiln_ints sizes) {
    int64_t total = 0;
    for (int i = 0; i < sizes.count; i++) {
        kiln_require(b, sizes.at[i] >= 0, "part %d has a negative size", i);
        total = kiln_size_add(b, total, sizes.at[i]);
    }
    kiln_require(b, total == x.shape[axis], "the parts add up to %" PRId64 ", but axis %d has size %" PRId64, total,
                 axis, x.shape[axis]);
    kiln_view *pieces = kiln_scratch(b, sizes.count, sizeof *pieces);
    for (int i = sizes.count - 1; i >= 0; i--) pieces[i] = kiln_slice(b, x, axis, total -= sizes.at[i], sizes.at[i]);
    return pieces;
}

/* Taps of weight 0 share the position and the weight of the nearest that has some. False if none has. */
static bool share_weights(int64_t taps, int32_t *positions, double *weights) {
    for (int64_t first = 0, end; first < taps; first = end) {
        int64_t live = first;
        while (live < taps && weights[live] == 0) live++;
        if (live == taps) return false;
        for (end = live + 1; end < taps && weights[end] == 0;) end++;
        const double share = weights[live] / (double)(end - first);
        for (int64_t t = first; t < end; t++) {
            positions[t] = positions[live];
            weights[t] = share;
        }
    }
    return true;
}

kiln_view kiln_weighted_sums(kiln_builder *b, kiln_view x, int axis, int64_t size, int64_t taps, int32_t *positions,
                             double *weights) {
    uint8_t *reached = kiln_scratch(b, size, sizeof *reached);
    bool all = true;
    for (int64_t i = 0; i < size; i++)
        all &= reached[i] = share_weights(taps, positions + i * taps, weights + i * taps);
    const kiln_view y = kiln_resample(b, x, axis, size, taps, positions, weights);
    if (all) return y;
    const kiln_view kept = kiln_along(b, kiln_constant(b, KILN_BOOL, KILN_INTS(size), reached), axis, y.rank);
    return kiln_select(b, kept, y, kiln_number(b, y, 0));
}

kiln_view kiln_int_vector(kiln_builder *b, kiln_ints values) {
    return kiln_constant(b, KILN_I64, KILN_INTS(values.count), values.at);
}

uint32_t kiln_axis_set(kiln_builder *b, kiln_ints axes, int rank) {
    uint32_t set = 0;
    for (int i = 0; i < axes.count; i++) {
        const int axis = kiln_axis(b, axes.at[i], rank);
        kiln_require(b, !(set >> axis & 1), "axis %d is listed twice", axis);
        set |= 1U << axis;
    }
    return set;
}

kiln_view kiln_drop_axes(kiln_builder *b, kiln_view x, uint32_t axes) {
    for (int axis = x.rank - 1; axis >= 0; axis--)
        if (axes >> axis & 1) x = kiln_pick(b, x, axis, 0);
    return x;
}

kiln_view kiln_float_input(kiln_builder *b, int index) {
    const kiln_view x = kiln_input(b, index);
    kiln_require(b, kiln_type_is_float(x.type) && kiln_type_size(x.type) > 1, "input %d must hold floats, not %s",
                 index, kiln_type_name(x.type));
    return x;
}
