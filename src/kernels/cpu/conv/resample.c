/* Resampling of f32. Where another axis is contiguous, whole runs of it are blended at once. */
#include "kernels/cpu/families.h"

enum { COLOURS = 3, LINES = 4 };
enum { PICKED_LINES = 32 }; /* the fewest that repay building the permute tables */

typedef float line_values __attribute__((vector_size(LINES * sizeof(float))));

typedef struct resample_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    kiln_view from, to; /* the other axes, but for the run */
    int64_t outputs, taps, run;
    int64_t lines, together; /* without runs, LINES lines share the loads of each position and weight */
    bool may_pick; /* the output's lines are contiguous, and the split is of their groups, not of the groups' outputs */
    int64_t copy_floats; /* of an input line, if picking needs a copy: it is strided, or shorter than two vectors */
    kiln_partition split;
} resample_plan;

static void blend_pixels(const float *in, int64_t stride, const int32_t *positions, const float *weights, int64_t taps,
                         float *out) {
    line_values sums = {0};
    for (int64_t t = 0; t < taps; t++) {
        const float *pixel = in + positions[t] * stride;
        sums += weights[t] * (line_values){pixel[0], pixel[1], pixel[2]};
    }
    out[0] = sums[0], out[1] = sums[1], out[2] = sums[2];
}

static int64_t picks_count(const resample_plan *p) { return kiln_round_up(p->outputs, p->isa->lanes) * p->taps; }

/* Builds the permute tables for contiguous lines. False if some vector's inputs lie too far apart. */
static bool find_picks(const resample_plan *p, const kiln_cpu_arguments *call, kiln_permute_tables *out) {
    const int32_t *positions = kiln_view_data(call, p->step, 1);
    const float *weights = kiln_view_data(call, p->step, 2);
    const int64_t width = p->isa->lanes, taps = p->taps,
                  length = kiln_max(p->step->inputs[0].shape[p->step->resample.axis], 2 * width);
    float *factors = (float *)call->workspace + p->copy_floats;
    int32_t *lanes = (int32_t *)factors + picks_count(p), *starts = lanes + picks_count(p);
    *out = (kiln_permute_tables){p->outputs, taps, starts, lanes, factors};
    for (int64_t first = 0; first < p->outputs; first += width) {
        const int64_t last = kiln_min(first + width, p->outputs) - 1;
        const int64_t start = kiln_min(kiln_min(positions[first * taps], positions[last * taps]), length - 2 * width);
        *starts++ = (int32_t)start;
        for (int64_t t = 0; t < taps; t++) {
            for (int64_t o = first; o < first + width; o++, lanes++) {
                *lanes = (int32_t)(positions[kiln_min(o, last) * taps + t] - start);
                *factors++ = weights[kiln_min(o, last) * taps + t];
                if (*lanes < 0 || *lanes >= 2 * width) return false;
            }
        }
    }
    return true;
}

/* The span is of whole groups of lines. */
static bool pick_along_lines(const resample_plan *p, const kiln_cpu_arguments *call, kiln_span span) {
    kiln_permute_tables picks;
    if (!find_picks(p, call, &picks)) return false;
    const int64_t length = p->step->inputs[0].shape[p->step->resample.axis];
    const int64_t stride = p->step->inputs[0].stride[p->step->resample.axis];
    float *copy = call->workspace;
    for (int64_t line = span.first * LINES; line < kiln_min(span.end * LINES, p->lines); line++) {
        const float *in = (const float *)call->buffers[0] + kiln_view_locate(&p->from, line);
        for (int64_t i = 0; i < length && p->copy_floats; i++) copy[i] = in[i * stride];
        p->isa->resample_line(p->copy_floats ? copy : in, &picks,
                              (float *)call->buffers[3] + kiln_view_locate(&p->to, line));
    }
    return true;
}

static void run_resample(const kiln_cpu_arguments *call, size_t task) {
    const resample_plan *p = call->parameters;
    kiln_span span = kiln_partition_span(p->split, task);
    if (p->may_pick && pick_along_lines(p, call, span)) return;
    if (p->may_pick) span = (kiln_span){span.first * p->outputs, span.end * p->outputs};
    const kiln_step *step = p->step;
    const int64_t in_stride = step->inputs[0].stride[step->resample.axis];
    const int64_t out_stride = step->output.stride[step->resample.axis], taps = p->taps;
    const int32_t *positions = kiln_view_data(call, step, 1);
    const float *weights = kiln_view_data(call, step, 2);
    for (int64_t at = span.first, first, end; at < span.end; at += end - first) {
        first = at % p->outputs, end = kiln_min(p->outputs, first + span.end - at);
        const float *in[LINES];
        float *out[LINES];
        for (int64_t i = 0; i < LINES; i++) { /* past the end, the last line is done again */
            const int64_t line = kiln_min(at / p->outputs * p->together + i, p->lines - 1);
            in[i] = (const float *)call->buffers[0] + kiln_view_locate(&p->from, line);
            out[i] = (float *)call->buffers[3] + kiln_view_locate(&p->to, line);
        }
        if (p->run == COLOURS) {
            for (int64_t o = first; o < end; o++)
                blend_pixels(*in, in_stride, positions + o * taps, weights + o * taps, taps, *out + o * out_stride);
            continue;
        }
        if (p->run > 1) {
            for (int64_t o = first; o < end; o++)
                p->isa->blend(*in, in_stride, positions + o * taps, weights + o * taps, taps, *out + o * out_stride,
                              p->run);
            continue;
        }
        for (int64_t o = first; o < end; o++) {
            line_values sums = {0};
            for (int64_t t = o * taps; t < (o + 1) * taps; t++) {
                const int64_t from = positions[t] * in_stride;
                sums += weights[t] * (line_values){in[0][from], in[1][from], in[2][from], in[3][from]};
            }
            _Pragma("GCC unroll 4") for (int i = 0; i < LINES; i++) out[i][o * out_stride] = sums[i];
        }
    }
}

static kiln_status prepare_resample(const kiln_candidate *candidate, const kiln_step *step,
                                    const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                    kiln_error *err) {
    (void)candidate;
    const int axis = step->resample.axis;
    resample_plan p = {step, kiln_isa_of(device), step->inputs[0], step->output, step->output.shape[axis], .run = 1};
    p.taps = kiln_view_count(&step->inputs[1]) / p.outputs;
    p.from.shape[axis] = p.to.shape[axis] = 1;
    /* Where the layout changes, lines are taken in the input's order, as neighbours share its cache lines. */
    const bool to_lines = step->output.stride[axis] == 1, from_lines = step->inputs[0].stride[axis] == 1;
    kiln_simplify_views(to_lines && !from_lines ? (kiln_view *[]){&p.from, &p.to} : (kiln_view *[]){&p.to, &p.from}, 2);
    const int last = p.to.rank - 1;
    if (p.from.stride[last] == 1 && p.to.stride[last] == 1 && p.to.shape[last] >= COLOURS) {
        p.run = p.to.shape[last];
        p.from.rank = p.to.rank = last;
    }
    p.lines = kiln_view_count(&p.to);
    p.together = p.run > 1 ? 1 : LINES;
    p.may_pick = p.run == 1 && to_lines && p.lines >= PICKED_LINES;
    if (!from_lines || step->inputs[0].shape[axis] < 2 * p.isa->lanes)
        p.copy_floats = kiln_round_up(step->inputs[0].shape[axis], 2 * p.isa->lanes);
    const int64_t groups = kiln_ceil_div(p.lines, p.together);
    p.split = kiln_partition_items(groups * (p.may_pick ? 1 : p.outputs), 2 * kiln_vector_seconds(step), device);
    if (p.may_pick)
        p.split.tasks =
            kiln_min(p.split.tasks, kiln_max(p.lines / PICKED_LINES / 2, kiln_min(device->compute_units, groups)));
    const size_t workspace = p.may_pick ? (size_t)(p.copy_floats + 3 * picks_count(&p)) * sizeof(float) : 0;
    return kiln_add_launch(step, run_resample, p.split.tasks, &p, sizeof p, workspace, arena, recipe, err);
}

const kiln_family kiln_cpu_resample_vector = {"resample_vector", KILN_RESAMPLE, .propose = kiln_propose_vector,
                                              .prepare = prepare_resample};
