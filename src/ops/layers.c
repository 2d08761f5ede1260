#include "ops/layers.h"

kiln_view kiln_scaled(kiln_builder *b, kiln_view x, double factor) {
    if (factor == 1) return x;
    const kiln_type wide = kiln_type_is_float(x.type) ? kiln_type_compute(x.type) : KILN_F64;
    return kiln_cast(b, kiln_binary_scalar(b, KILN_OP_MUL, kiln_cast(b, x, wide), factor), x.type);
}

static kiln_view like(kiln_builder *b, kiln_view operand, kiln_view x) {
    return kiln_broadcast(b, kiln_cast(b, operand, x.type), KILN_SHAPE_OF(x));
}

kiln_view kiln_affine(kiln_builder *b, kiln_view x, kiln_view scale, kiln_view shift) {
    if (scale.block) x = kiln_mul(b, x, like(b, scale, x));
    if (shift.block) x = kiln_add(b, x, like(b, shift, x));
    return x;
}

kiln_view kiln_per_channel(kiln_builder *b, kiln_view vector, kiln_view x, const char *name) {
    if (!vector.block) return vector;
    kiln_require(b, x.rank >= 2, "the input has rank %d, and so no channel axis", x.rank);
    kiln_require_shape(b, vector, KILN_INTS(x.shape[1]), name);
    return kiln_along(b, vector, 1, x.rank);
}

void kiln_require_rank(kiln_builder *b, kiln_view x, int rank, const char *name) {
    kiln_require(b, x.rank == rank, "%s has shape %s, but must have rank %d", name,
                 kiln_shape_text(x.rank, x.shape).text, rank);
}

void kiln_require_shape(kiln_builder *b, kiln_view x, kiln_ints shape, const char *name) {
    kiln_require(b, !x.block || kiln_shape_equal(x.rank, x.shape, shape.count, shape.at),
                 "%s has shape %s, but must have %s", name, kiln_shape_text(x.rank, x.shape).text,
                 kiln_shape_text(shape.count, shape.at).text);
}

int64_t kiln_group_count(kiln_builder *b, const char *name, int64_t channels) {
    const int64_t groups = kiln_attr_int(b, name, 1);
    kiln_require(b, groups >= 1 && channels % groups == 0, "%s = %lld does not divide the %lld channels", name,
                 (long long)groups, (long long)channels);
    return groups;
}

kiln_view kiln_filled(kiln_builder *b, kiln_type type, kiln_ints shape, double value) {
    return kiln_broadcast(b, kiln_scalar(b, type, value), shape);
}

kiln_view kiln_transposed(kiln_builder *b, kiln_view x) {
    kiln_require(b, x.rank >= 2, "an array of rank %d is not a matrix", x.rank);
    return kiln_move_axis(b, x, x.rank - 1, x.rank - 2);
}

static void check_list(kiln_builder *b, const char *name, kiln_ints list, int count, int64_t least) {
    kiln_require(b, list.count == 0 || list.count == count, "%s has %d values, but must have %d", name, list.count,
                 count);
    for (int i = 0; i < list.count; i++)
        kiln_require(b, list.at[i] >= least && list.at[i] <= INT32_MAX, "%s[%d] = %lld is out of range", name, i,
                     (long long)list.at[i]);
}

static kiln_ints checked_attribute(kiln_builder *b, const char *name, int count, int64_t least) {
    const kiln_ints list = kiln_attr_ints(b, name);
    check_list(b, name, list, count, least);
    return list;
}

kiln_window kiln_node_window(kiln_builder *b, kiln_ints kernel) {
    kiln_window window = {.rank = kernel.count};
    kiln_require(b, window.rank >= 1, "the kernel has no spatial axis");
    if (window.rank > KILN_MAX_SPATIAL)
        kiln_unsupported(b, "%d spatial axes are more than %d", window.rank, KILN_MAX_SPATIAL);
    check_list(b, "kernel_shape", kernel, window.rank, 1);
    const kiln_ints strides = checked_attribute(b, "strides", window.rank, 1);
    const kiln_ints dilations = checked_attribute(b, "dilations", window.rank, 1);
    const kiln_ints pads = checked_attribute(b, "pads", 2 * window.rank, 0);
    if (*kiln_attr_string(b, "auto_pad", "")) /* some exporters write "" for the default */
        window.auto_pad = kiln_attr_choice(b, "auto_pad", KILN_CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
    const bool padded = pads.count && window.auto_pad == KILN_PAD_NOTSET;
    for (int i = 0; i < window.rank; i++) {
        window.slides[i] = (kiln_slide){.size = kernel.at[i],
                                        .stride = strides.count ? strides.at[i] : 1,
                                        .dilation = dilations.count ? dilations.at[i] : 1,
                                        .pad = padded ? pads.at[i] : 0};
        window.pad_after[i] = padded ? pads.at[window.rank + i] : 0;
    }
    return window;
}

void kiln_window_fit(kiln_builder *b, kiln_window *window, const int64_t *sizes, bool ceil_mode) {
    for (int i = 0; i < window->rank && i < KILN_MAX_SPATIAL; i++) {
        kiln_slide *slide = &window->slides[i];
        const int64_t span = (slide->size - 1) * slide->dilation + 1;
        slide->count_end = sizes[i];
        if (window->auto_pad >= KILN_PAD_SAME_UPPER) {
            slide->outputs = kiln_ceil_div(sizes[i], slide->stride);
            const int64_t total = kiln_max((slide->outputs - 1) * slide->stride + span - sizes[i], 0);
            slide->pad = (total + (window->auto_pad == KILN_PAD_SAME_LOWER)) / 2;
            window->pad_after[i] = total - slide->pad;
            continue;
        }
        const int64_t padded = sizes[i] + slide->pad + window->pad_after[i];
        slide->outputs = kiln_floor_div(padded - span + (ceil_mode ? slide->stride - 1 : 0), slide->stride) + 1;
        kiln_require(b, slide->outputs > 0 || sizes[i] == 0,
                     "axis %d has size %lld with its padding, which is less than the kernel's span of %lld", i + 2,
                     (long long)padded, (long long)span);
        if (ceil_mode && (slide->outputs - 1) * slide->stride >= sizes[i] + slide->pad) slide->outputs--;
        slide->outputs = kiln_max(slide->outputs, 0);
    }
}

void kiln_require_unrollable(kiln_builder *b, int64_t steps) {
    enum { MAX_TIME_STEPS = 65536 };
    if (steps > MAX_TIME_STEPS)
        kiln_unsupported(b, "%lld time steps are more than %d", (long long)steps, MAX_TIME_STEPS);
}
