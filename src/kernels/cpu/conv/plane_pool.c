/* Pooling of one-channel images, which serves NCHW inputs plane by plane. Vectors lie along the lines: the lines under
 * each output line are combined, then the horizontal taps at every position, and the outputs are taken from those by
 * the stride. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/patches.h"

#include <math.h>

enum { MAX_TAPS = 64, BLOCK_FLOATS = 2048, DOWN = 1, ALONG = 2 };

typedef struct pool_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    int64_t pitch, block_lines; /* of the combined lines, which have their padding */
    kiln_span taken;            /* the part of one that is not padding */
    kiln_span whole;            /* the outputs along it whose windows hold no padding */
    float padding;
    int32_t counting[MAX_TAPS];
    kiln_partition split;
} pool_plan;

/* The maximum of `taps` runs that are `stride` apart, or their sum over `divisor`. */
static void combine(const pool_plan *p, const float *in, int64_t stride, int64_t taps, int64_t divisor, float *out,
                    int64_t count) {
    if (!taps) {
        const float nothing = p->padding / (float)divisor;
        p->isa->move(&(kiln_grid){out, 0, 1}, &(kiln_grid){.data = (void *)&nothing}, 1, count, sizeof nothing);
    } else if (p->step->window.reduction == KILN_MAXIMUM) {
        p->isa->peak_rows(in, stride, taps, count, 1, out);
    } else {
        float weights[MAX_TAPS];
        for (int64_t t = 0; t < taps; t++) weights[t] = 1 / (float)divisor;
        p->isa->blend(in, stride, p->counting, weights, taps, out, count);
    }
}

static void run_block(const pool_plan *p, const kiln_cpu_arguments *call, int64_t picture, kiln_span lines) {
    const kiln_view *x = &p->step->inputs[0], *y = &p->step->output;
    const kiln_taps *taps = &p->step->window.taps;
    const float *in = (const float *)call->buffers[0] + x->offset + picture * x->stride[0];
    float *combined = call->workspace, *pooled = combined + p->block_lines * p->pitch;
    const int64_t count = lines.end - lines.first, reach = (taps->size[ALONG] - 1) * taps->dilation[ALONG];
    for (int64_t line = lines.first; line < lines.end; line++) {
        const kiln_span rows = kiln_taps_within(taps, DOWN, line, 0, x->shape[2]);
        const int64_t first = rows.first < rows.end ? kiln_tap_position(taps, DOWN, line, rows.first) : 0;
        combine(p, in + first * x->stride[2] + p->taken.first - taps->pad[ALONG], taps->dilation[DOWN] * x->stride[2],
                rows.end - rows.first, p->padding < 0 ? 1 : kiln_counted_taps(p->step, DOWN, line),
                combined + (line - lines.first) * p->pitch + p->taken.first, p->taken.end - p->taken.first);
    }
    combine(p, combined, taps->dilation[ALONG], taps->size[ALONG], taps->size[ALONG], pooled, count * p->pitch - reach);
    for (int64_t at = 0; p->step->window.reduction == KILN_MEAN && at < y->shape[3]; at++) {
        if (at == p->whole.first && (at = p->whole.end) == y->shape[3]) break;
        const float correction = (float)taps->size[ALONG] / (float)kiln_counted_taps(p->step, ALONG, at);
        for (int64_t line = 0; line < count; line++) pooled[line * p->pitch + at * taps->stride[ALONG]] *= correction;
    }
    float *out = (float *)call->buffers[1] + y->offset + picture * y->stride[0] + lines.first * y->stride[2];
    p->isa->move(&(kiln_grid){out, y->stride[2], y->stride[3]}, &(kiln_grid){pooled, p->pitch, taps->stride[ALONG]},
                 count, y->shape[3], sizeof *out);
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const pool_plan *p = call->parameters;
    const int64_t height = p->step->output.shape[2];
    if (p->taken.end - p->taken.first < p->pitch) combine(p, NULL, 0, 0, 1, call->workspace, p->block_lines * p->pitch);
    for (int64_t count; first < end; first += count) {
        const int64_t line = first % height;
        count = kiln_min(kiln_min(p->block_lines, height - line), end - first);
        run_block(p, call, first / height, (kiln_span){line, line + count});
    }
}

static void run_pool(const kiln_cpu_arguments *call, size_t task) {
    const kiln_span lines = kiln_partition_span(((const pool_plan *)call->parameters)->split, task);
    run_lines(call, lines.first, lines.end);
}

static int64_t pitch_of(const kiln_step *step) {
    const kiln_taps *taps = &step->window.taps;
    return kiln_tap_position(taps, ALONG, step->output.shape[3] - 1, taps->size[ALONG] - 1) + taps->pad[ALONG] + 1;
}

static double pool_seconds(const kiln_step *step, const kiln_isa *isa) {
    const int64_t passes = step->window.taps.size[DOWN] + step->window.taps.size[ALONG] + 4;
    return (double)kiln_axes_count(&step->output, 0, 3) *
           (KILN_COST_POOL_LINE + (double)(kiln_ceil_div(pitch_of(step), isa->lanes) * passes) * KILN_COST_VECTOR_TAP);
}

static void propose_pool(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                         kiln_candidates *out) {
    const kiln_view *x = &step->inputs[0];
    const kiln_taps *taps = &step->window.taps;
    if (!kiln_has_f32_operands(step) || !kiln_is_flat(step, taps) || x->shape[4] != 1 || x->stride[3] != 1) return;
    if (kiln_max(taps->size[DOWN], taps->size[ALONG]) > MAX_TAPS || pitch_of(step) > 2 * x->shape[3] + MAX_TAPS) return;
    if (taps->pad[ALONG] >= pitch_of(step) || taps->pad[ALONG] <= -x->shape[3]) return;
    const double seconds = pool_seconds(step, kiln_isa_of(device)) / device->compute_units;
    kiln_candidates_offer(out, (kiln_candidate){self, .seconds = (float)seconds});
}

static kiln_status prepare_pool(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    const int64_t pad = step->window.taps.pad[ALONG], width = step->output.shape[3];
    pool_plan p = {step, kiln_isa_of(device), pitch_of(step)};
    p.block_lines = kiln_min(kiln_ceil_div(BLOCK_FLOATS, p.pitch), step->output.shape[2]);
    p.taken = (kiln_span){kiln_max(pad, 0), kiln_min(step->inputs[0].shape[3] + pad, p.pitch)};
    p.padding = step->window.reduction == KILN_MAXIMUM ? -INFINITY : 0;
    const int64_t taps = step->window.taps.size[ALONG];
    for (p.whole = (kiln_span){0, width};
         p.whole.first < width && kiln_counted_taps(step, ALONG, p.whole.first) < taps;)
        p.whole.first++;
    while (p.whole.end > p.whole.first && kiln_counted_taps(step, ALONG, p.whole.end - 1) < taps) p.whole.end--;
    for (int i = 0; i < MAX_TAPS; i++) p.counting[i] = i;
    p.split = kiln_partition_items(kiln_axes_count(&step->output, 0, 3), pool_seconds(step, p.isa), device);
    recipe->lines = (kiln_lines){run_lines, 1, pool_seconds(step, p.isa)};
    return kiln_add_launch(step, run_pool, p.split.tasks, &p, sizeof p,
                           (size_t)(2 * p.block_lines * p.pitch) * sizeof(float), arena, recipe, err);
}

const kiln_family kiln_cpu_window_plane = {"window_plane", KILN_WINDOW, .propose = propose_pool,
                                           .prepare = prepare_pool};
