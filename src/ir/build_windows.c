/* Convolution and pooling. Both work channels-last; to the model, their results are permuted views. */
#include "ir/builder_state.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SPATIAL_AXES = 3, LONG_LINE = 24, MANY_CHANNELS = 32, LEAST_PHASE = 4 };

/* [N, C, spatial...] as [N, D, H, W, C]. */
static kiln_view to_step_order(kiln_builder *b, kiln_view x) {
    while (x.rank < 2 + SPATIAL_AXES) x = kiln_unsqueeze(b, x, 2);
    return kiln_move_axis(b, x, 1, -1);
}

static kiln_view to_model_order(kiln_builder *b, kiln_view x, int rank) {
    x = kiln_move_axis(b, x, -1, 1);
    while (x.rank > rank) x = kiln_pick(b, x, 2, 0);
    return x;
}

/* Checks the slides, sets `taps` and the step's input, and makes its output. */
static kiln_view begin_window(kiln_builder *b, kiln_view x, const kiln_slide *slides, int64_t channels, kiln_type type,
                              kiln_taps *taps, kiln_view *input) {
    *input = to_step_order(b, x);
    if (!kiln_view_is_unit(input, 4)) *input = kiln_dense(b, *input);
    int64_t shape[] = {x.shape[0], 1, 1, 1, channels};
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        const int own = axis - (2 + SPATIAL_AXES - x.rank);
        const kiln_slide slide =
            own < 0 ? (kiln_slide){.size = 1, .stride = 1, .dilation = 1, .outputs = 1} : slides[own];
        kiln_require(b, slide.size > 0 && slide.stride > 0 && slide.dilation > 0 && slide.outputs >= 0,
                     "a window's size, stride and dilation must be positive, and it must fit the padded input");
        const int64_t span = kiln_size_add(b, kiln_size_mul(b, slide.outputs, slide.stride),
                                           kiln_size_mul(b, slide.size, slide.dilation));
        if (span > 1 << 30 || slide.pad > 1 << 30 || slide.pad < -(1 << 30))
            kiln_unsupported(b, "the windows reach over 2^30 positions");
        taps->size[axis] = slide.size;
        taps->stride[axis] = slide.stride;
        taps->dilation[axis] = slide.dilation;
        taps->pad[axis] = slide.pad;
        shape[1 + axis] = slide.outputs;
    }
    return kiln_new(b, type, (kiln_ints){5, shape});
}

static void require_spatial(kiln_builder *b, kiln_view x) {
    kiln_require(b, x.rank >= 3, "expected batch, channel and spatial axes, not shape %s",
                 kiln_shape_text(x.rank, x.shape).text);
    if (x.rank > 2 + SPATIAL_AXES) kiln_unsupported(b, "there are more than %d spatial axes", SPATIAL_AXES);
}

/* Whether the CPU should pool each channel where it lies, as a picture of its own. */
static bool has_long_planes(kiln_view x) {
    return x.type == KILN_F32 && x.rank <= 4 && x.shape[1] > 1 && x.shape[x.rank - 1] >= LONG_LINE &&
           x.stride[x.rank - 1] == 1;
}

kiln_view kiln_pool(kiln_builder *b, kiln_reduction reduction, kiln_view x, const kiln_slide *slides) {
    require_spatial(b, x);
    if (b->for_cpu && has_long_planes(x)) {
        kiln_view planes = x;
        planes.shape[0] *= x.shape[1];
        planes.shape[1] = 1;
        const kiln_view y = kiln_pool(b, reduction, kiln_reshape(b, x, KILN_SHAPE_OF(planes)), slides);
        for (int i = 2; i < x.rank; i++) x.shape[i] = y.shape[i];
        return kiln_reshape(b, y, KILN_SHAPE_OF(x));
    }
    const kiln_type type = x.type;
    const bool may_take_codes = b->for_cpu && reduction == KILN_MAXIMUM &&
                                x.shape[1] >= KILN_MIN_QUANTIZED_POOL_CHANNELS && kiln_view_count(&x);
    kiln_quantized_array quantized;
    if (may_take_codes && kiln_find_quantized(b, x, &quantized))
        return kiln_dequantize_like(b, quantized, kiln_pool(b, reduction, quantized.values, slides));
    if (kiln_type_is_float(type))
        x = kiln_widen(b, x);
    else if (!may_take_codes || !kiln_is_quantized(type))
        x = kiln_cast(b, x, kiln_type_size(type) < 4 ? KILN_F32 : KILN_F64);
    kiln_view input;
    kiln_step step = {KILN_WINDOW, 1, .inputs = &input, .window = {.reduction = reduction, .count_end = {1, 1, 1}}};
    step.output = begin_window(b, x, slides, x.shape[1], x.type, &step.window.taps, &input);
    for (int i = 0; i < x.rank - 2; i++) {
        step.window.count_begin[2 + SPATIAL_AXES - x.rank + i] = slides[i].count_begin;
        step.window.count_end[2 + SPATIAL_AXES - x.rank + i] = slides[i].count_end;
    }
    kiln_emit(b, step);
    return kiln_narrow(b, to_model_order(b, step.output, x.rank), type);
}

/* A convolution reads zeros outside its input anyway, so a border of them need not be made. */
static kiln_view absorb_padding(kiln_builder *b, kiln_view x, kiln_slide *slides) {
    const struct kiln_padding *padding = kiln_block_of(b, x)->padding;
    if (!padding || !kiln_view_equal(&x, &padding->result) || !kiln_shape_equal(2, x.shape, 2, padding->source.shape))
        return x;
    for (int i = 2; i < x.rank; i++) slides[i - 2].pad = kiln_size_add(b, slides[i - 2].pad, padding->before[i]);
    return padding->source;
}

/* Leaves out the taps at either end that only ever fall on padding, as a wide dilation's do on a small picture. */
static void trim_taps(kiln_builder *b, kiln_step *step) {
    kiln_taps *taps = &step->conv.taps;
    for (int axis = 0; axis < SPATIAL_AXES && kiln_view_count(&step->output); axis++) {
        const int64_t dilation = taps->dilation[axis], travel = (step->output.shape[1 + axis] - 1) * taps->stride[axis];
        const int64_t first = kiln_ceil_div(kiln_max(taps->pad[axis] - travel, 0), dilation);
        const int64_t end = kiln_min(
            kiln_ceil_div(kiln_max(step->inputs[0].shape[1 + axis] + taps->pad[axis], 0), dilation), taps->size[axis]);
        if (first >= end) continue;
        step->inputs[1] = kiln_slice(b, step->inputs[1], 1 + axis, first, end - first);
        taps->size[axis] = end - first;
        taps->pad[axis] -= first * dilation;
    }
}

/* Whether a dilated convolution would gain more from Winograd's method than it loses by two copies. */
static bool gains_by_phases(kiln_view x, kiln_view weights, const kiln_slide *slides) {
    const int64_t dilation = slides[0].dilation;
    bool suits = x.rank == 4 && dilation > 1 && kiln_min(weights.shape[0], weights.shape[1]) >= MANY_CHANNELS;
    for (int i = 0; i < 2 && suits; i++)
        suits = slides[i].size == 3 && slides[i].stride == 1 && slides[i].dilation == dilation &&
                slides[i].pad == dilation && slides[i].outputs == x.shape[2 + i] &&
                x.shape[2 + i] / dilation >= LEAST_PHASE;
    return suits;
}

/* Pixels that are a multiple of the dilation apart make a picture of their own, whose convolution has none. */
static kiln_view convolve_phases(kiln_builder *b, kiln_view x, kiln_view weights, int64_t dilation) {
    const int64_t n = x.shape[0], height = kiln_ceil_div(x.shape[2], dilation),
                  width = kiln_ceil_div(x.shape[3], dilation);
    const int64_t none[4] = {0}, after[] = {0, height * dilation - x.shape[2], width * dilation - x.shape[3], 0};
    kiln_view y = kiln_pad(b, kiln_move_axis(b, x, 1, -1), none, after, kiln_scalar(b, x.type, 0));
    y = kiln_reshape(b, y, KILN_INTS(n, height, dilation, width, dilation, x.shape[1]));
    y = kiln_dense(b, kiln_permute(b, y, KILN_INTS(0, 2, 4, 1, 3, 5)));
    y = kiln_reshape(b, y, KILN_INTS(n * dilation * dilation, height, width, x.shape[1]));
    const kiln_slide slides[] = {{3, 1, 1, 1, height}, {3, 1, 1, 1, width}};
    y = kiln_move_axis(b, kiln_conv(b, kiln_move_axis(b, y, -1, 1), weights, 1, slides), 1, -1);
    y = kiln_reshape(b, y, KILN_INTS(n, dilation, dilation, height, width, weights.shape[0]));
    y = kiln_dense(b, kiln_permute(b, y, KILN_INTS(0, 3, 1, 4, 2, 5)));
    y = kiln_move_axis(b, kiln_reshape(b, y, KILN_INTS(n, height * dilation, width * dilation, weights.shape[0])), -1,
                       1);
    return kiln_slice(b, kiln_slice(b, y, 2, 0, x.shape[2]), 3, 0, x.shape[3]);
}

kiln_view kiln_conv(kiln_builder *b, kiln_view x, kiln_view weights, int64_t groups, const kiln_slide *slides) {
    require_spatial(b, x);
    kiln_require_one_type(b, x, weights);
    kiln_slide own[SPATIAL_AXES] = {0};
    bool fits = weights.rank == x.rank && groups > 0 && weights.shape[0] % groups == 0 && x.shape[1] % groups == 0 &&
                weights.shape[1] == x.shape[1] / groups;
    for (int i = 2; i < x.rank; i++) {
        own[i - 2] = slides[i - 2];
        fits = fits && weights.shape[i] == own[i - 2].size;
    }
    kiln_require(b, fits, "weights of shape %s in %" PRId64 " group(s) do not fit an input of shape %s",
                 kiln_shape_text(weights.rank, weights.shape).text, groups, kiln_shape_text(x.rank, x.shape).text);
    x = absorb_padding(b, x, own);

    kiln_quantized_operands int8;
    const bool quantized = kiln_find_quantized_operands(b, x, weights, 0, &int8);
    if (b->for_cpu && !quantized && groups == 1 && kiln_type_compute(x.type) == KILN_F32 &&
        gains_by_phases(x, weights, own))
        return convolve_phases(b, x, weights, own[0].dilation);
    kiln_view inputs[2];
    kiln_step step = {KILN_CONV, 2, .inputs = inputs, .conv = {.groups = groups}};
    step.output = begin_window(b, quantized ? int8.operands[0] : kiln_widen(b, x), own, weights.shape[0],
                               quantized ? KILN_I32 : kiln_type_compute(x.type), &step.conv.taps, &inputs[0]);
    inputs[1] = to_step_order(b, quantized ? int8.operands[1] : kiln_widen(b, weights));
    trim_taps(b, &step);
    kiln_emit_gemm(b, step, quantized ? &int8 : NULL);
    const kiln_view y = to_model_order(b, step.output, x.rank);
    return quantized ? kiln_scale_accumulators(b, y, 1, &int8) : kiln_narrow(b, y, x.type);
}
