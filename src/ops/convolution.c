/* Convolutions, ordinary and transposed. */
#include "ops/layers.h"

kiln_window kiln_weights_window(kiln_builder *b, kiln_view x, kiln_view weights) {
    kiln_require(b, x.rank >= 3, "the input has rank %d, and so no spatial axis", x.rank);
    kiln_require_rank(b, weights, x.rank, "W");
    const kiln_ints kernel = {x.rank - 2, weights.shape + 2}, stated = kiln_attr_ints(b, "kernel_shape");
    kiln_require(b, !stated.count || kiln_shape_equal(kernel.count, kernel.at, stated.count, stated.at),
                 "kernel_shape contradicts the shape of W, %s", kiln_shape_text(weights.rank, weights.shape).text);
    return kiln_node_window(b, kernel);
}

kiln_view kiln_node_conv(kiln_builder *b, kiln_view x, kiln_view weights, kiln_view bias) {
    kiln_window window = kiln_weights_window(b, x, weights);
    kiln_window_fit(b, &window, x.shape + 2, false);
    const int64_t groups = kiln_group_count(b, "group", x.shape[1]);
    kiln_require(b, weights.shape[1] == x.shape[1] / groups, "the input has %lld channels a group, but W expects %lld",
                 (long long)(x.shape[1] / groups), (long long)weights.shape[1]);
    const kiln_view y = kiln_conv(b, x, weights, groups, window.slides);
    return kiln_add_bias(b, y, kiln_per_channel(b, bias, y, "B"));
}

/* The part of a transposed convolution's full result that is kept along one axis. It may reach past either end. */
typedef struct crop {
    int64_t start, count;
} crop;

static crop transposed_crop(kiln_builder *b, const kiln_window *window, int axis, int64_t size) {
    const kiln_slide *slide = &window->slides[axis];
    const kiln_ints extra = kiln_attr_ints(b, "output_padding"), wanted = kiln_attr_ints(b, "output_shape");
    kiln_require(b, !extra.count || extra.count == window->rank, "output_padding has %d values, but must have %d",
                 extra.count, window->rank);
    /* Some exporters put N and C in output_shape too. */
    kiln_require(b, !wanted.count || wanted.count == window->rank || wanted.count == window->rank + 2,
                 "output_shape has %d values, but must have %d", wanted.count, window->rank);
    const int64_t padding = extra.count ? extra.at[axis] : 0;
    kiln_require(b, padding >= 0 && padding <= INT32_MAX, "output_padding[%d] is out of range", axis);
    const int64_t stretched = kiln_size_mul(b, size, slide->stride);
    const int64_t full = kiln_size_add(b, stretched, (slide->size - 1) * slide->dilation + 1 + padding - slide->stride);

    const bool automatic = wanted.count || window->auto_pad >= KILN_PAD_SAME_UPPER;
    crop kept = {slide->pad, full - slide->pad - window->pad_after[axis]};
    if (automatic) kept.count = wanted.count ? wanted.at[wanted.count - window->rank + axis] : stretched;
    kiln_require(b, kept.count >= 0 && kept.count <= INT32_MAX, "the output's axis %d would have size %lld", axis + 2,
                 (long long)kept.count);
    /* SAME pads by a negative amount if the kernel is smaller than its stride. An output_shape that is too large is
     * filled at its end, as in ONNX Runtime. */
    const int64_t total = wanted.count ? kiln_max(full - kept.count, 0) : full - kept.count;
    if (automatic) kept.start = kiln_floor_div(total + (window->auto_pad != KILN_PAD_SAME_UPPER), 2);
    if (automatic && kiln_attr_int(b, "truncate_pads", 0)) kept.start = total / 2; /* set by MNN's importer */
    return kept;
}

/* Position q * stride + r of the full result is an ordinary convolution at q, with some of the taps: those of phase r.
 * Neighbouring phases whose taps lie alike share one convolution, as further channels. Other phases cannot: the zero
 * weights that would even them out cost time, and would spread a NaN or an infinity. */
typedef struct phase_group {
    int64_t phase, phases;
    int64_t last_tap, tap_step; /* the first phase's taps, from the last one down; each next phase has the next ones */
    kiln_slide slide;           /* its size is 0 if the phases have no taps */
} phase_group;

typedef struct phase_groups {
    phase_group *items;
    int64_t count;
} phase_groups;

static phase_groups group_phases(kiln_builder *b, kiln_slide from, crop kept) {
    const int64_t first = kiln_floor_div(kept.start, from.stride);
    const int64_t outputs = kiln_floor_div(kept.start + kept.count + from.stride - 1, from.stride) - first;
    int64_t *first_taps = kiln_scratch(b, from.stride, sizeof *first_taps); /* plus 1; 0 for none */
    first_taps[0] = 1;
    int64_t period = 1; /* after which taps meet a phase again */
    while (period < from.size && !first_taps[period * from.dilation % from.stride]) {
        first_taps[period * from.dilation % from.stride] = period + 1;
        period++;
    }
    const int64_t dilation = kiln_max(period * from.dilation / from.stride, 1);
    phase_groups groups = {kiln_scratch(b, kiln_min(from.stride, 2 * period + 1), sizeof(phase_group))};
    for (int64_t phase = 0; phase < from.stride; phase++) {
        const int64_t tap = first_taps[phase] - 1, taps = tap < 0 ? 0 : kiln_ceil_div(from.size - tap, period);
        const int64_t last_tap = tap + (taps - 1) * period, pad = last_tap * from.dilation / from.stride - first;
        phase_group *open = groups.count ? &groups.items[groups.count - 1] : NULL;
        if (open && open->slide.size == taps &&
            (!taps || (open->slide.pad == pad && open->last_tap + open->phases == last_tap))) {
            open->phases++;
            continue;
        }
        const kiln_slide slide = {.size = taps, .stride = 1, .dilation = dilation, .pad = pad, .outputs = outputs};
        groups.items[groups.count++] = (phase_group){phase, 1, last_tap, period, slide};
    }
    return groups;
}

/* One of those convolutions: a group of phases for each axis. */
typedef struct phase_conv {
    int rank;
    int64_t groups, maps; /* `maps` are the output channels of each group */
    bool depthwise;
    const phase_group *axes[KILN_MAX_SPATIAL];
} phase_conv;

/* [C, maps, kernel...] -> [groups * phases... * maps, C / groups, taps...] */
static kiln_view phase_weights(kiln_builder *b, const phase_conv *c, kiln_view weights, int64_t filters) {
    const int64_t channels = weights.shape[0] / c->groups;
    int64_t shape[KILN_MAX_RANK] = {filters, channels};
    kiln_view split = weights;
    split.rank = 3 + 2 * c->rank;
    const int maps = 1 + c->rank;
    split.shape[0] = c->groups;
    split.stride[0] = weights.stride[0] * channels;
    split.shape[maps] = c->maps;
    split.stride[maps] = weights.stride[1];
    split.shape[maps + 1] = channels;
    split.stride[maps + 1] = weights.stride[0];
    for (int i = 0; i < c->rank; i++) {
        const int64_t stride = weights.stride[2 + i];
        split.offset += c->axes[i]->last_tap * stride;
        split.shape[1 + i] = c->axes[i]->phases;
        split.stride[1 + i] = stride;
        split.shape[maps + 2 + i] = shape[2 + i] = c->axes[i]->slide.size;
        split.stride[maps + 2 + i] = -c->axes[i]->tap_step * stride;
    }
    return kiln_reshape(b, split, (kiln_ints){2 + c->rank, shape});
}

/* [N, groups * phases... * maps, positions...] -> [N, groups, maps, (positions, phases)...] */
static kiln_view channels_to_phases(kiln_builder *b, const phase_conv *c, kiln_view y) {
    const int rank = c->rank;
    int64_t split[KILN_MAX_RANK] = {y.shape[0], c->groups}, order[KILN_MAX_RANK] = {0, 1, rank + 2};
    split[rank + 2] = c->maps;
    for (int i = 0; i < rank; i++) {
        split[2 + i] = c->axes[i]->phases;
        split[rank + 3 + i] = y.shape[2 + i];
        order[3 + 2 * i] = rank + 3 + i;
        order[4 + 2 * i] = 2 + i;
    }
    return kiln_permute(b, kiln_reshape(b, y, (kiln_ints){3 + 2 * rank, split}), (kiln_ints){3 + 2 * rank, order});
}

/* [N, C, positions...] -> [N, count * C, positions...] */
static kiln_view repeat_channels(kiln_builder *b, kiln_view x, int64_t count) {
    const kiln_view pixels = kiln_unsqueeze(b, kiln_dense(b, kiln_move_axis(b, x, 1, -1)), -2);
    kiln_view wide = pixels;
    wide.shape[x.rank - 1] = count;
    const kiln_view copies = kiln_broadcast(b, pixels, KILN_SHAPE_OF(wide));
    wide.shape[x.rank - 1] = kiln_size_mul(b, count, x.shape[1]);
    return kiln_move_axis(b, kiln_reshape(b, copies, (kiln_ints){x.rank, wide.shape}), -1, 1);
}

/* The result is as channels_to_phases() gives it. */
static kiln_view convolve_phases(kiln_builder *b, const phase_conv *c, kiln_view x, kiln_view weights, kiln_view bias) {
    kiln_slide slides[KILN_MAX_SPATIAL] = {0};
    int64_t shape[KILN_MAX_RANK] = {x.shape[0]}, phases = 1;
    bool has_taps = true;
    for (int i = 0; i < c->rank; i++) {
        slides[i] = c->axes[i]->slide;
        shape[2 + i] = slides[i].outputs;
        has_taps &= slides[i].size > 0;
        phases = kiln_size_mul(b, phases, c->axes[i]->phases);
    }
    shape[1] = kiln_size_mul(b, phases, c->groups * c->maps);
    kiln_view y = kiln_filled(b, x.type, (kiln_ints){x.rank, shape}, 0);
    if (has_taps) {
        if (c->depthwise && phases > 1) x = repeat_channels(b, x, phases);
        y = kiln_conv(b, x, phase_weights(b, c, weights, shape[1]), c->depthwise ? x.shape[1] : c->groups, slides);
    }
    if (!bias.block) return channels_to_phases(b, c, y);
    bias = kiln_reshape(b, bias, KILN_INTS(c->groups, 1, c->maps));
    bias = kiln_reshape(b, kiln_broadcast(b, bias, KILN_INTS(c->groups, phases, c->maps)), KILN_INTS(shape[1]));
    bias = kiln_along(b, bias, 1, y.rank);
    y = has_taps ? kiln_affine(b, y, KILN_NO_VIEW, bias) : kiln_broadcast(b, bias, KILN_SHAPE_OF(y));
    return channels_to_phases(b, c, y);
}

/* Interleaves the results of each combination of the axes' groups, in a channels-last array. */
static kiln_view convolve_all_phases(kiln_builder *b, phase_conv c, const phase_groups *axes, const kiln_window *window,
                                     kiln_view x, kiln_view weights, kiln_view bias) {
    int64_t shape[KILN_MAX_RANK] = {x.shape[0]}, combinations = 1;
    for (int i = 0; i < c.rank; i++) {
        kiln_require(b, axes[i].count > 0, "axis %d has no stride", i + 2);
        c.axes[i] = axes[i].items;
        combinations = kiln_size_mul(b, combinations, axes[i].count);
        shape[1 + 2 * i] = c.axes[i]->slide.outputs;
        shape[2 + 2 * i] = window->slides[i].stride;
    }
    if (combinations == 1) return convolve_phases(b, &c, x, weights, bias);
    shape[1 + 2 * c.rank] = c.groups;
    shape[2 + 2 * c.rank] = c.maps;
    const kiln_view channels_last = kiln_new(b, x.type, (kiln_ints){3 + 2 * c.rank, shape});
    const kiln_view y = kiln_move_axis(b, kiln_move_axis(b, channels_last, -1, 1), -1, 1);
    for (int64_t combination = 0; combination < combinations; combination++) {
        kiln_view part = y;
        for (int64_t i = 0, rest = combination; i < c.rank; rest /= axes[i++].count) {
            c.axes[i] = &axes[i].items[rest % axes[i].count];
            part = kiln_slice(b, part, 4 + 2 * (int)i, c.axes[i]->phase, c.axes[i]->phases);
        }
        kiln_assign(b, part, convolve_phases(b, &c, x, weights, bias));
    }
    return y;
}

static kiln_view convolve_transposed(kiln_builder *b, kiln_view x, kiln_view weights, kiln_view bias) {
    const kiln_window window = kiln_weights_window(b, x, weights);
    phase_conv c = {.rank = window.rank, .groups = kiln_group_count(b, "group", x.shape[1]), .maps = weights.shape[1]};
    kiln_require(b, weights.shape[0] == x.shape[1], "the input has %lld channels, but W expects %lld",
                 (long long)x.shape[1], (long long)weights.shape[0]);
    int64_t shape[KILN_MAX_RANK] = {x.shape[0], kiln_size_mul(b, c.groups, c.maps)};
    kiln_require_shape(b, bias, KILN_INTS(shape[1]), "B");

    /* A depthwise one stays depthwise, on a copy of the channels for each phase. */
    c.depthwise = c.groups > 1 && c.groups == x.shape[1] && c.maps == 1;
    if (c.depthwise) {
        weights = kiln_move_axis(b, weights, 0, 1);
        c.maps = c.groups;
        c.groups = 1;
    }
    crop kept[KILN_MAX_SPATIAL] = {0};
    phase_groups axes[KILN_MAX_SPATIAL] = {0};
    for (int i = 0; i < c.rank; i++) {
        kept[i] = transposed_crop(b, &window, i, x.shape[2 + i]);
        axes[i] = group_phases(b, window.slides[i], kept[i]);
        shape[2 + i] = axes[i].items->slide.outputs * window.slides[i].stride;
    }
    kiln_view y =
        kiln_reshape(b, convolve_all_phases(b, c, axes, &window, x, weights, bias), (kiln_ints){x.rank, shape});
    for (int i = 0; i < c.rank; i++) {
        const int64_t stride = window.slides[i].stride;
        y = kiln_slice(b, y, 2 + i, kept[i].start - kiln_floor_div(kept[i].start, stride) * stride, kept[i].count);
    }
    return y;
}

static void lower_conv(kiln_builder *b) {
    kiln_output(b, 0, kiln_node_conv(b, kiln_input(b, 0), kiln_input(b, 1), kiln_optional_input(b, 2)));
}

static void lower_conv_transpose(kiln_builder *b) {
    kiln_output(b, 0, convolve_transposed(b, kiln_input(b, 0), kiln_input(b, 1), kiln_optional_input(b, 2)));
}

static const kiln_op rows[] = {
    {"Conv", 1, 2, 3, lower_conv},
    {"ConvTranspose", 1, 2, 3, lower_conv_transpose},
};
KILN_OP_FAMILY(kiln_convolution_ops, "", rows);
