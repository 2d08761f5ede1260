/* Depthwise convolution, grouped convolution with small groups, and pooling, a segment of an output line at a time. */
#include "kernels/cpu/conv/stencil.h"

#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/patches.h"

#include <math.h>

enum {
    MAX_TAPS = 4096,       /* which bounds the table */
    SEGMENT_FLOATS = 8192, /* of a line, at a time */
    LEAST_PHASE = 4,       /* pixels */
    TASK_LINES = 6,        /* that a task should have, if it takes them in pairs */
    COLD_FLOATS = 1 << 20, /* an input this large is not in L2 */
    COLD_CHANNELS = 128,   /* with fewer, pixels lie close enough for the processor's own prefetching */
};

typedef struct stencil_plan {
    const kiln_step *step;
    const kiln_taps *taps;
    kiln_stencil_function *function;
    int64_t line_taps; /* that the microkernel takes at once */
    int64_t phases;    /* of a dilated line; see run_phases() */
    int64_t channels, padded_channels, group, max_lines, cold_lines;
    int64_t segment_pixels, segments; /* of each line */
    bool mean, pairs;
    float padding;
    kiln_epilogue epilogue;
    kiln_partition split;
} stencil_plan;

/* A worker's state, most of it in its workspace. */
typedef struct stencil_work {
    float *tile;
    kiln_stencil_line *lines;
    kiln_stencil stencil;
    int64_t picture, depth, height; /* of the output line */
} stencil_work;

/* Lists the lines of the output line's window, and returns how many there are. Only a pair has some in the padding. */
static int64_t list_lines(const stencil_plan *p, const kiln_cpu_arguments *call, const stencil_work *w) {
    const kiln_view *x = &p->step->inputs[0];
    const kiln_taps *taps = p->taps;
    const kiln_span depths = kiln_taps_within(taps, 0, w->depth, 0, x->shape[1]);
    const kiln_span heights = w->stencil.pair ? (kiln_span){0, taps->size[1] + taps->stride[1]}
                                              : kiln_taps_within(taps, 1, w->height, 0, x->shape[2]);
    const float *picture = (const float *)call->buffers[0] + x->offset + w->picture * x->stride[0];
    kiln_stencil_line *line = w->lines;
    for (int64_t d = depths.first; d < depths.end; d++) {
        const float *plane = picture + kiln_tap_position(taps, 0, w->depth, d) * x->stride[1];
        for (int64_t h = heights.first; h < heights.end; h++) {
            const int64_t y = kiln_tap_position(taps, 1, w->height, h);
            for (int64_t tap = 0; tap < taps->size[2]; tap += p->line_taps, line++) {
                *line = (kiln_stencil_line){y >= 0 && y < x->shape[2] ? plane + y * x->stride[2] : NULL,
                                            kiln_tap_position(taps, 2, 0, tap)};
                if (p->step->primitive == KILN_CONV && h < taps->size[1])
                    line->weights = (const float *)call->buffers[1] +
                                    ((d * taps->size[1] + h) * taps->size[2] + tap) * p->group * p->channels;
            }
        }
    }
    return line - w->lines;
}

static void divide_sums(const stencil_plan *p, const stencil_work *w, kiln_span pixels,
                        const kiln_tile_epilogue *post) {
    const int64_t lines = kiln_counted_taps(p->step, 0, w->depth) * kiln_counted_taps(p->step, 1, w->height);
    const int32_t position = 0;
    for (int64_t at = pixels.first; at < pixels.end; at++) {
        const float scale = 1 / (float)(lines * kiln_counted_taps(p->step, 2, at));
        float *sums = post->out + (at - pixels.first) * post->row_stride;
        p->epilogue.rest.isa->blend(sums, 0, &position, &scale, 1, sums, p->channels);
    }
}

/* With dilation d, every d-th pixel of a line forms an undilated convolution of its own: a phase. */
static void run_phases(const stencil_plan *p, const stencil_work *w, const kiln_tile_epilogue *post) {
    const kiln_stencil *whole = &w->stencil;
    const int64_t phases = p->phases;
    kiln_stencil s = *whole;
    kiln_tile_epilogue own = *post;
    s.pixel_stride *= phases;
    own.row_stride *= phases;
    for (int i = 0; i < own.op_count; i++) own.ops[i].row_stride *= phases;
    for (int64_t i = 0; i < s.line_count; i++) w->lines[i].position /= phases;
    for (int64_t phase = 0; phase < kiln_min(phases, whole->end); phase++) {
        s.width = kiln_ceil_div(whole->width - phase, phases);
        s.end = kiln_ceil_div(whole->end - phase, phases);
        p->function(&s, &own);
        own.out += post->row_stride;
        for (int i = 0; i < own.op_count; i++) own.ops[i].data += post->ops[i].row_stride;
        for (int64_t i = 0; i < s.line_count; i++) w->lines[i].pixels += whole->pixel_stride;
    }
}

static void run_segment(const stencil_plan *p, const kiln_cpu_arguments *call, stencil_work *w, int64_t line) {
    kiln_stencil *s = &w->stencil;
    const kiln_rectangle r = {line * p->step->output.shape[3] + s->first, (s->end - s->first) << s->pair, 0,
                              p->channels};
    kiln_tile_epilogue post;
    kiln_epilogue_begin(&p->epilogue, call, r, w->tile, &post);
    s->line_count = list_lines(p, call, w);
    if (p->phases > 1)
        run_phases(p, w, &post);
    else
        p->function(s, &post);
    if (p->mean) divide_sums(p, w, (kiln_span){s->first, s->end}, &post);
    kiln_epilogue_end(&p->epilogue, call, r, w->tile);
}

static int64_t tile_floats(const stencil_plan *p) {
    return p->epilogue.direct ? 0 : p->segment_pixels * p->padded_channels << p->pairs;
}

static void run_segments(const kiln_cpu_arguments *call, kiln_span segments) {
    const stencil_plan *p = call->parameters;
    const kiln_view *x = &p->step->inputs[0];
    const int64_t *shape = p->step->output.shape;
    float *padding = kiln_epilogue_spare(&p->epilogue, call);
    stencil_work w = {padding + p->padded_channels};
    w.lines = (kiln_stencil_line *)(w.tile + tile_floats(p) + p->max_lines * KILN_STENCIL_SPAN * 2);
    w.stencil = (kiln_stencil){w.lines,
                               0,
                               p->channels,
                               x->shape[3],
                               x->stride[3],
                               p->taps->stride[2],
                               .padding = padding,
                               .group = (int32_t)p->group,
                               .table = (int64_t *)(w.tile + tile_floats(p))};
    w.stencil.cold_lines = p->cold_lines;
    const kiln_grid to = kiln_grid_rows(padding, 0), value = {.data = (void *)&p->padding};
    p->epilogue.rest.isa->move(&to, &value, 1, p->padded_channels, sizeof(float));
    for (int64_t segment = segments.first; segment < segments.end; segment += 1 + w.stencil.pair) {
        const int64_t line = segment / p->segments;
        w.height = line % shape[2];
        w.depth = line / shape[2] % shape[1];
        w.picture = line / shape[2] / shape[1];
        w.stencil.first = segment % p->segments * p->segment_pixels;
        w.stencil.end = kiln_min(w.stencil.first + p->segment_pixels, shape[3]);
        w.stencil.pair = p->pairs && segment + 1 < segments.end && w.height + 1 < shape[2];
        run_segment(p, call, &w, line);
    }
}

static void run_stencil(const kiln_cpu_arguments *call, size_t task) {
    const stencil_plan *p = call->parameters;
    run_segments(call, kiln_partition_span(p->split, task));
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const stencil_plan *p = call->parameters;
    run_segments(call, (kiln_span){first * p->segments, end * p->segments});
}

/* The weights are [taps, group, channels]. */
static void pack_weights(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t tap,
                         void *packed) {
    const kiln_view *w = &step->inputs[1];
    const kiln_grid to = kiln_grid_rows((float *)packed + (int64_t)tap * w->shape[4] * w->shape[0], w->shape[0]);
    const kiln_grid from = {(float *)blocks[1] + w->offset + kiln_axes_offset(w, 1, 4, (int64_t)tap), w->stride[4],
                            w->stride[0]};
    kiln_isa_at((uint32_t)layout[0])->move(&to, &from, w->shape[4], w->shape[0], sizeof(float));
}

static const kiln_taps *taps_of(const kiln_step *step) {
    return step->primitive == KILN_CONV ? &step->conv.taps : &step->window.taps;
}

static double tap_count(const kiln_taps *taps) {
    return (double)taps->size[0] * (double)taps->size[1] * (double)taps->size[2];
}

static int64_t group_of(const kiln_step *step) { return step->primitive == KILN_CONV ? step->inputs[1].shape[4] : 1; }

static double stencil_seconds(const kiln_step *step, const kiln_isa *isa) {
    const double vectors = (double)kiln_ceil_div(step->inputs[0].shape[4], isa->lanes);
    return (double)kiln_axes_count(&step->output, 0, 4) * vectors *
           (tap_count(taps_of(step)) * (double)group_of(step) + 4) * KILN_COST_VECTOR_TAP;
}

/* Groups that are narrower than a vector would leave most of a GEMM's lanes idle. */
static bool has_small_groups(const kiln_step *step, const kiln_isa *isa) {
    const kiln_taps *taps = &step->conv.taps;
    const int64_t group = group_of(step);
    return group < isa->lanes && isa->lanes % group == 0 && step->inputs[0].shape[4] >= isa->lanes &&
           taps->dilation[2] == 1 && isa->find_stencil(taps->size[2], taps->stride[2], true);
}

static void propose_stencil(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                            kiln_candidates *out) {
    if (!kiln_has_f32_operands(step) || tap_count(taps_of(step)) > MAX_TAPS) return;
    if (step->primitive == KILN_CONV && (step->inputs[1].shape[0] != step->inputs[0].shape[4] ||
                                         (group_of(step) > 1 && !has_small_groups(step, kiln_isa_of(device)))))
        return;
    const double seconds = stencil_seconds(step, kiln_isa_of(device)) / device->compute_units;
    kiln_candidates_offer(out, (kiln_candidate){self, .seconds = (float)seconds});
}

static void choose_function(stencil_plan *p, const kiln_isa *isa) {
    const kiln_taps *taps = p->taps;
    p->line_taps = 1;
    if (p->step->primitive == KILN_WINDOW) {
        p->mean = p->step->window.reduction == KILN_MEAN;
        p->function = p->mean ? isa->stencil_sum : isa->stencil_maximum;
        p->padding = p->mean ? 0 : -INFINITY;
        return;
    }
    const int64_t dilation = taps->dilation[2], width = p->step->inputs[0].shape[3];
    const bool has_phases = taps->stride[2] == 1 && taps->pad[2] % dilation == 0 && width >= dilation * LEAST_PHASE;
    if ((p->channels >= isa->lanes || kiln_stencils_take_few(isa)) && (dilation == 1 || has_phases) &&
        (p->function = isa->find_stencil(taps->size[2], taps->stride[2], p->group > 1))) {
        p->line_taps = taps->size[2];
        p->phases = dilation;
    } else {
        p->function = isa->find_stencil(1, 1, false);
    }
    p->pairs = kiln_stencils_take_pairs(isa) && p->group == 1 && dilation == 1 && p->line_taps == 3 &&
               taps->size[1] == 3 && taps->dilation[1] == 1 && taps->stride[1] == taps->stride[2] &&
               kiln_is_flat(p->step, taps);
}

static void divide_lines(stencil_plan *p, double seconds, const kiln_capabilities *device) {
    const int64_t lines = kiln_axes_count(&p->step->output, 0, 3), width = p->step->output.shape[3];
    const int64_t threads = device->compute_units;
    p->segment_pixels = p->phases > 1 || (p->epilogue.direct && lines >= threads * 2)
                            ? width
                            : kiln_round_up(kiln_ceil_div(SEGMENT_FLOATS, p->padded_channels), KILN_STENCIL_PIXELS);
    p->segments = kiln_ceil_div(width, p->segment_pixels);
    p->pairs &= p->segments == 1;
    p->split = kiln_partition_items(lines * p->segments, seconds, device);
    if (p->pairs) p->split.tasks = kiln_min(p->split.tasks, kiln_ceil_div(lines, TASK_LINES * threads + 2) * threads);
}

static kiln_status prepare_stencil(const kiln_candidate *candidate, const kiln_step *step,
                                   const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                   kiln_error *err) {
    (void)candidate;
    stencil_plan p = {step, taps_of(step), .channels = step->inputs[0].shape[4], .group = group_of(step)};
    const kiln_isa *isa = kiln_isa_of(device);
    const int64_t taps = (int64_t)tap_count(p.taps);
    KILN_TRY(kiln_epilogue_prepare(step, p.channels, isa, arena, &p.epilogue, err));
    choose_function(&p, isa);
    p.padded_channels = kiln_round_up(p.channels, KILN_MAX_LANES);
    p.max_lines = taps / p.line_taps + (p.pairs ? p.taps->stride[1] : 0);
    if (p.channels >= COLD_CHANNELS && kiln_view_count(&step->inputs[0]) >= COLD_FLOATS && p.line_taps > 1 &&
        p.phases == 1 && step->inputs[0].stride[3] == p.channels)
        p.cold_lines = p.taps->stride[1];
    divide_lines(&p, stencil_seconds(step, isa), device);
    const size_t workspace = kiln_epilogue_workspace(&p.epilogue, p.padded_channels + tile_floats(&p)) +
                             (size_t)p.max_lines * (KILN_STENCIL_SPAN * sizeof(int64_t) + sizeof(kiln_stencil_line));
    KILN_TRY(kiln_add_launch(step, run_stencil, p.split.tasks, &p, sizeof p, workspace, arena, recipe, err));
    recipe->lines = (kiln_lines){run_lines, p.pairs && p.taps->stride[1] == 1 ? 2 : 1, stencil_seconds(step, isa)};
    if (step->primitive == KILN_WINDOW) return KILN_OK;
    const kiln_pack pack = {.bytes = (size_t)(taps * p.group * p.channels) * sizeof(float),
                            .parts = (size_t)taps,
                            .fill = pack_weights,
                            .layout = {isa->architecture},
                            .any_alignment = true};
    return kiln_bind_packed(step, pack, device, arena, recipe, err);
}

const kiln_family kiln_cpu_conv_depthwise = {"conv_depthwise", KILN_CONV, .propose = propose_stencil,
                                             .prepare = prepare_stencil};
const kiln_family kiln_cpu_window_vector = {"window_vector", KILN_WINDOW, .propose = propose_stencil,
                                            .prepare = prepare_stencil};
