/* Quantised depthwise convolution. A block is a few output lines, or a segment of one. Its channels are computed
 * KILN_MAX_PANEL_WIDTH at a time. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/quantized/common.h"

#include <stdlib.h>
#include <string.h>

typedef struct depthwise_plan {
    kiln_quantized_plan quantized;
    int64_t groups;                              /* of a window's lines */
    bool pairs;                                  /* two lines of the output can be made at once */
    int64_t segment_pixels, segments, run_lines; /* in a block */
    int64_t word_count, padding_bytes;
    kiln_partition split;
} depthwise_plan;

static int64_t window_span(const kiln_taps *taps, int64_t pixels) {
    return (pixels - 1) * taps->stride[2] + (taps->size[2] - 1) * taps->dilation[2] + 1;
}

/* Points to the input under an output line's windows, from `first` on, or to a line of padding. */
static void find_lines(const depthwise_plan *p, const uint8_t *first, const uint8_t *padding, int64_t line, bool paired,
                       const uint8_t **lines) {
    const kiln_step *step = p->quantized.step;
    const kiln_view *x = &step->inputs[0];
    const kiln_taps *taps = &step->conv.taps;
    const int64_t *shape = step->output.shape, plane = line / shape[2], picture = plane / shape[1];
    int64_t count = 0;
    for (int64_t i = 0; i < taps->size[0]; i++) {
        const int64_t d = kiln_tap_position(taps, 0, plane - picture * shape[1], i);
        for (int64_t j = 0; j < taps->size[1] + paired; j++) {
            const int64_t h = kiln_tap_position(taps, 1, line - plane * shape[2], j);
            const bool inside = d >= 0 && d < x->shape[1] && h >= 0 && h < x->shape[2];
            lines[count++] = inside ? first + picture * x->stride[0] + d * x->stride[1] + h * x->stride[2] : padding;
        }
    }
    for (; count < p->groups * p->quantized.isa->group; count++) lines[count] = padding; /* their weights are 0 */
}

static void run_block(const depthwise_plan *p, const kiln_cpu_arguments *call, kiln_dot_stencil s,
                      const uint8_t *padding, kiln_span run, int64_t pixel) {
    const kiln_step *step = p->quantized.step;
    const kiln_dot_isa *isa = p->quantized.isa;
    const kiln_view *x = &step->inputs[0];
    const int64_t width = step->output.shape[3], start = kiln_tap_position(&step->conv.taps, 2, pixel, 0);
    s.pixels = kiln_min(p->segment_pixels, width - pixel);
    const int64_t span = window_span(&step->conv.taps, s.pixels);
    s.before = kiln_clamp(-start, 0, span);
    s.inside = kiln_clamp(x->shape[3] - start, s.before, span) - s.before;
    s.after = span - s.before - s.inside;
    const uint8_t *input =
        (const uint8_t *)kiln_view_data(call, step, 0) + (s.inside ? (start + s.before) * x->stride[3] : 0);
    const uint8_t *lines[KILN_MAX_WINDOW_LINES];
    int32_t *sums = s.sums, *totals = sums + KILN_TILE_SUMS;
    s.lines = lines;
    for (int64_t channel = 0; channel < x->shape[4]; channel += s.channels) {
        s.channels = kiln_min(x->shape[4] - channel, KILN_MAX_PANEL_WIDTH);
        const int64_t padded = (s.channels + isa->lanes - 1) & -isa->lanes;
        for (int64_t line = run.first; line < run.end; line += 1 + s.paired) {
            s.paired = p->pairs && padded == s.channels && line + 1 < run.end && (line + 1) % step->output.shape[2];
            find_lines(p, input + channel, padding, line, s.paired, lines);
            for (int ones = 0; ones <= p->quantized.weights.has_zeros; ones++) {
                s.panels = kiln_quantized_panel(&p->quantized, call, ones, ones ? 0 : channel);
                s.panel_stride = ones ? 0 : isa->lanes * p->quantized.weights.column_bytes;
                s.sums = (ones ? totals : sums) + (line - run.first) * s.pixels * padded;
                isa->depthwise(&s);
            }
        }
        const int64_t together = p->segments > 1 ? 1 : run.end - run.first; /* lines whose rows adjoin */
        for (int64_t line = run.first; line < run.end; line += together) {
            const int64_t at = (line - run.first) * s.pixels * padded;
            const kiln_rectangle r = {line * width + pixel, together * s.pixels, channel, s.channels};
            kiln_quantized_store(&p->quantized, call, r, sums + at, totals + at, padded);
        }
    }
}

/* Some segments of some output lines. */
static void run_segments(const kiln_cpu_arguments *call, kiln_span lines, kiln_span segments) {
    const depthwise_plan *p = call->parameters;
    const kiln_taps *taps = &p->quantized.step->conv.taps;
    const int64_t pixel_stride = p->quantized.step->inputs[0].stride[3];
    kiln_dot_stencil s = {NULL,
                          p->groups,
                          taps->size[2],
                          taps->stride[2],
                          taps->dilation[2],
                          pixel_stride,
                          .flip = p->quantized.flip,
                          .zero = kiln_quantized_zero(&p->quantized, call),
                          .sums = (int32_t *)kiln_quantized_plan_spare(&p->quantized, call)};
    s.words = s.sums + 2 * KILN_TILE_SUMS;
    const uint8_t *padding = memset(s.words + p->word_count, (uint8_t)s.zero ^ s.flip, (size_t)p->padding_bytes);
    if (pixel_stride < 0) padding += p->padding_bytes - KILN_MAX_PANEL_WIDTH;
    for (int64_t line = lines.first; line < lines.end; line += p->run_lines)
        for (int64_t segment = segments.first; segment < segments.end; segment++)
            run_block(p, call, s, padding, (kiln_span){line, kiln_min(line + p->run_lines, lines.end)},
                      segment * p->segment_pixels);
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const depthwise_plan *p = call->parameters;
    run_segments(call, (kiln_span){first, end}, (kiln_span){0, p->segments});
}

/* Tasks divide the pairs of lines, or the segments if there is just one pair. */
static void run_depthwise(const kiln_cpu_arguments *call, size_t task) {
    const depthwise_plan *p = call->parameters;
    const int64_t lines = kiln_axes_count(&p->quantized.step->output, 0, 3);
    const kiln_span own = kiln_partition_span(p->split, task);
    if (lines > 2)
        run_lines(call, 2 * own.first, kiln_min(2 * own.end, lines));
    else
        run_segments(call, (kiln_span){0, lines}, own);
}

static double depthwise_seconds(const kiln_step *step) {
    return (double)kiln_step_flops(step) / 2 * KILN_COST_INT8_DEPTHWISE;
}

static void propose_depthwise(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                              kiln_candidates *out) {
    if (!kiln_step_is_quantized(step) || !kiln_quantized_is_depthwise(step)) return;
    kiln_candidates_offer(out,
                          (kiln_candidate){self, .seconds = (float)(depthwise_seconds(step) / device->compute_units)});
}

static kiln_status prepare_depthwise(const kiln_candidate *candidate, const kiln_step *step,
                                     const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                     kiln_error *err) {
    (void)candidate;
    const kiln_view *x = &step->inputs[0];
    const int64_t width = step->output.shape[3];
    const kiln_taps *taps = &step->conv.taps;
    depthwise_plan p = {0};
    KILN_TRY(kiln_quantized_plan_prepare(step, device, arena, &p.quantized, err));
    const int64_t lanes = p.quantized.isa->lanes, lines = kiln_axes_count(&step->output, 0, 3);
    const int64_t most = KILN_TILE_SUMS / 2 / kiln_min(kiln_round_up(x->shape[4], lanes), KILN_MAX_PANEL_WIDTH);
    p.groups = p.quantized.weights.runs;
    p.pairs = p.quantized.isa->group == KILN_MAX_GROUP && taps->size[0] == 1;
    for (int axis = 1; axis < 3; axis++)
        p.pairs &= taps->size[axis] == 3 && taps->stride[axis] == 1 && taps->dilation[axis] == 1;
    p.segment_pixels = kiln_ceil_div(width, kiln_ceil_div(width, most));
    p.segments = kiln_ceil_div(width, p.segment_pixels);
    p.run_lines = 2 * (most / p.segment_pixels);
    p.split = kiln_partition_items(lines > 2 ? kiln_ceil_div(lines, 2) : p.segments, depthwise_seconds(step), device);
    recipe->lines = (kiln_lines){run_lines, 2, depthwise_seconds(step)};
    const int64_t span = window_span(&step->conv.taps, p.segment_pixels);
    p.word_count = p.groups * span * lanes;
    p.padding_bytes = (kiln_min(span, x->shape[3]) - 1) * llabs(x->stride[3]) + KILN_MAX_PANEL_WIDTH;
    const int64_t spare = (2 * KILN_TILE_SUMS + p.word_count) * (int64_t)sizeof(int32_t) + p.padding_bytes;
    return kiln_quantized_plan_launch(&p.quantized, sizeof p, run_depthwise, p.split.tasks, spare, device, arena,
                                      recipe, err);
}

const kiln_family kiln_cpu_conv_depthwise_int8 = {"conv_depthwise_codes", KILN_CONV, .plain = true,
                                                  .propose = propose_depthwise, .prepare = prepare_depthwise};
