/* Pooling, and its partial inverse. */
#include "ops/layers.h"

#include <math.h>

static kiln_window unfitted_window(kiln_builder *b, kiln_view x) {
    kiln_required_attr(b, "kernel_shape", KILN_ATTRIBUTE_INTS);
    const kiln_window window = kiln_node_window(b, kiln_attr_ints(b, "kernel_shape"));
    kiln_require_rank(b, x, window.rank + 2, "the input");
    return window;
}

static kiln_window pool_window(kiln_builder *b, kiln_view x) {
    kiln_window window = unfitted_window(b, x);
    kiln_window_fit(b, &window, x.shape + 2, kiln_attr_int(b, "ceil_mode", 0));
    return window;
}

kiln_view kiln_node_pool(kiln_builder *b, kiln_reduction reduction, kiln_view x) {
    kiln_window window = pool_window(b, x);
    if (kiln_attr_int(b, "count_include_pad", 0)) /* but not what ceil_mode adds beyond the padding */
        for (int i = 0; i < window.rank; i++) {
            window.slides[i].count_begin -= window.slides[i].pad;
            window.slides[i].count_end += window.pad_after[i];
        }
    return kiln_pool(b, reduction, x, window.slides);
}

kiln_view kiln_global_pool(kiln_builder *b, kiln_reduction reduction, kiln_view x) {
    kiln_require(b, x.rank >= 2, "the input has rank %d, and so no channel axis", x.rank);
    return x.rank == 2 ? x : kiln_reduce(b, reduction, x, (1U << x.rank) - 4);
}

/* [N, C, spatial...] -> [N, C, windows..., taps...], with `fill` outside the input. */
static kiln_view unfold(kiln_builder *b, kiln_view x, const kiln_window *window, double fill) {
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    for (int i = 0; i < window->rank; i++) {
        const kiln_slide *slide = &window->slides[i];
        const int64_t reach = (slide->outputs - 1) * slide->stride + (slide->size - 1) * slide->dilation + 1;
        before[2 + i] = slide->pad;
        after[2 + i] = kiln_max(reach - slide->pad - x.shape[2 + i], 0);
    }
    x = kiln_dense(b, kiln_pad(b, x, before, after, kiln_scalar(b, x.type, fill)));
    for (int i = 0; i < window->rank; i++) {
        const kiln_slide *slide = &window->slides[i];
        x.shape[x.rank] = slide->size;
        x.stride[x.rank++] = slide->size > 1 ? x.stride[2 + i] * slide->dilation : 0;
        x.shape[2 + i] = slide->outputs;
        x.stride[2 + i] *= slide->outputs > 1 ? slide->stride : 0;
    }
    int64_t count = 0;
    kiln_require(b, !kiln_shape_check(x.rank, x.shape, &count, NULL), "the windows hold too many elements");
    return x;
}

/* Where in x each window first holds its maximum, y. */
static kiln_view maximum_indices(kiln_builder *b, kiln_view x, kiln_view y) {
    const kiln_window window = pool_window(b, x);
    const int64_t plane = kiln_extent(x, 2, x.rank);
    kiln_require(b, plane < INT32_MAX, "a channel of %lld elements is too large", (long long)plane);
    int64_t shape[KILN_MAX_RANK] = {1, 1}, reversed[KILN_MAX_RANK] = {0}, order[KILN_MAX_RANK] = {0};
    int64_t planes[KILN_MAX_RANK] = {x.shape[0], x.shape[1], 1, 1, 1};
    kiln_view best = y;
    for (int i = 0; i < window.rank; i++) {
        shape[2 + i] = reversed[window.rank - 1 - i] = x.shape[2 + i];
        order[i] = window.rank - 1 - i;
        best = kiln_unsqueeze(b, best, -1);
    }
    const kiln_view positions = kiln_iota(b, KILN_I32, plane);
    const kiln_view candidates =
        kiln_select(b, kiln_binary(b, KILN_OP_LESS, unfold(b, x, &window, -INFINITY), best),
                    kiln_scalar_int(b, KILN_I32, plane - 1),
                    unfold(b, kiln_reshape(b, positions, (kiln_ints){x.rank, shape}), &window, (double)plane - 1));
    kiln_view by_tap = candidates; /* with the taps outermost, all loops are long */
    for (int i = 0; i < window.rank; i++) by_tap = kiln_move_axis(b, by_tap, -1, 0);
    kiln_view first = kiln_reduce(b, KILN_MINIMUM, kiln_dense(b, by_tap), (1U << window.rank) - 1);
    first = kiln_reshape(b, first, KILN_SHAPE_OF(y));
    if (kiln_attr_int(b, "storage_order", 0)) {
        const kiln_view column_major = kiln_permute(b, kiln_reshape(b, positions, (kiln_ints){window.rank, reversed}),
                                                    (kiln_ints){window.rank, order});
        first = kiln_take(b, kiln_reshape(b, column_major, KILN_INTS(plane)), first, 0);
    }
    const kiln_view starts =
        kiln_mul(b, kiln_iota(b, KILN_I64, kiln_extent(x, 0, 2)), kiln_scalar_int(b, KILN_I64, plane));
    return kiln_add(b, kiln_cast(b, first, KILN_I64), kiln_reshape(b, starts, (kiln_ints){x.rank, planes}));
}

static void lower_pool(kiln_builder *b) {
    const kiln_view input = kiln_input(b, 0);
    const kiln_view x = kiln_type_is_float(input.type) ? input : kiln_cast(b, input, KILN_F32);
    const kiln_view y = kiln_node_pool(b, kiln_variant(b), x);
    kiln_output(b, 0, kiln_cast(b, y, input.type));
    if (kiln_variant(b) == KILN_MAXIMUM && kiln_has_output(b, 1)) kiln_output(b, 1, maximum_indices(b, x, y));
}

static void lower_global_pool(kiln_builder *b) {
    kiln_output(b, 0, kiln_global_pool(b, kiln_variant(b), kiln_input(b, 0)));
}

static kiln_view window_sums(kiln_builder *b, kiln_view x) {
    kiln_window window = pool_window(b, x);
    double taps = 1;
    for (int i = 0; i < window.rank; i++) {
        kiln_slide *slide = &window.slides[i];
        slide->count_begin = -slide->pad;
        slide->count_end = slide->outputs * slide->stride + slide->size * slide->dilation;
        taps *= (double)slide->size;
    }
    return kiln_scaled(b, kiln_pool(b, KILN_MEAN, x, window.slides), taps);
}

enum { WINDOWED, GLOBAL };

static void lower_lp_pool(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const double p = kiln_opset(b) < 2 ? kiln_attr_float(b, "p", 2) : (double)kiln_attr_int(b, "p", 2);
    kiln_require(b, p > 0, "p = %g is not positive", p);
    const kiln_view powers = kiln_binary_scalar(b, KILN_OP_POW, kiln_unary(b, KILN_OP_ABS, kiln_widen(b, x)), p);
    const kiln_view sums = kiln_variant(b) == GLOBAL ? kiln_global_pool(b, KILN_SUM, powers) : window_sums(b, powers);
    kiln_output(b, 0, kiln_cast(b, kiln_binary_scalar(b, KILN_OP_POW, sums, 1 / p), x.type));
}

static void lower_max_unpool(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), indices = kiln_input(b, 1);
    kiln_require_shape(b, indices, KILN_SHAPE_OF(x), "I");
    const kiln_window window = unfitted_window(b, x);
    int64_t natural[KILN_MAX_RANK] = {x.shape[0], x.shape[1]};
    for (int i = 0; i < window.rank; i++) {
        const kiln_slide *slide = &window.slides[i];
        natural[2 + i] = kiln_size_add(b, kiln_size_mul(b, x.shape[2 + i], slide->stride),
                                       slide->size - slide->stride - slide->pad - window.pad_after[i]);
    }
    const kiln_ints shape = kiln_has_input(b, 2) ? kiln_read_ints(b, kiln_input(b, 2)) : (kiln_ints){x.rank, natural};
    kiln_require(b, shape.count == x.rank, "output_shape has %d values, but must have %d", shape.count, x.rank);
    const kiln_view zeros = kiln_filled(b, x.type, shape, 0);
    const kiln_ints all = KILN_INTS(kiln_view_count(&x));
    const kiln_view flat = kiln_scatter(b, KILN_REPLACE, kiln_reshape(b, zeros, KILN_INTS(kiln_view_count(&zeros))),
                                        kiln_reshape(b, indices, all), kiln_reshape(b, x, all), 0);
    kiln_output(b, 0, kiln_reshape(b, flat, shape));
}

static const kiln_op rows[] = {
    {"AveragePool", 1, 1, 1, lower_pool, .variant = KILN_MEAN},
    {"GlobalAveragePool", 1, 1, 1, lower_global_pool, .variant = KILN_MEAN},
    {"GlobalLpPool", 1, 1, 1, lower_lp_pool, .variant = GLOBAL},
    {"GlobalMaxPool", 1, 1, 1, lower_global_pool, .variant = KILN_MAXIMUM},
    {"LpPool", 1, 1, 1, lower_lp_pool, .variant = WINDOWED},
    {"MaxPool", 1, 1, 1, lower_pool, .variant = KILN_MAXIMUM},
    {"MaxUnpool", 9, 2, 3, lower_max_unpool},
};
KILN_OP_FAMILY(kiln_pooling_ops, "", rows);
