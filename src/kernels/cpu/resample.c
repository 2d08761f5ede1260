/* Resampling of f32. Where another axis is contiguous, whole runs of it are blended at once. */
#include "kernels/cpu/families.h"

enum { MIN_RUN = 3 };

typedef struct resample_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    kiln_view from, to; /* the other axes, but for the run */
    int64_t outputs, taps, run;
    kiln_split split;
} resample_plan;

static void run_resample(const kiln_host_call *call, size_t task) {
    const resample_plan *p = call->parameters;
    const kiln_step *step = p->step;
    const int64_t in_stride = step->inputs[0].stride[step->resample.axis];
    const int64_t out_stride = step->output.stride[step->resample.axis], taps = p->taps;
    const int32_t *positions = kiln_view_data(call, step, 1);
    const float *weights = kiln_view_data(call, step, 2);
    const kiln_span span = kiln_split_span(p->split, task);
    for (int64_t at = span.first; at < span.end;) {
        const int64_t line = at / p->outputs, first = at % p->outputs,
                      end = kiln_min(p->outputs, first + span.end - at);
        const float *in =
            (const float *)call->buffers[0] + p->from.offset + kiln_axes_offset(&p->from, 0, p->from.rank, line);
        float *out = (float *)call->buffers[3] + p->to.offset + kiln_axes_offset(&p->to, 0, p->to.rank, line);
        for (int64_t o = first; o < end; o++) {
            if (p->run > 1) {
                p->isa->blend(in, in_stride, positions + o * taps, weights + o * taps, taps, out + o * out_stride,
                              p->run);
                continue;
            }
            float sum = 0;
            for (int64_t t = o * taps; t < (o + 1) * taps; t++) sum += weights[t] * in[positions[t] * in_stride];
            out[o * out_stride] = sum;
        }
        at += end - first;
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
    kiln_simplify_views((kiln_view *[]){&p.to, &p.from}, 2);
    const int last = p.to.rank - 1;
    if (p.from.stride[last] == 1 && p.to.stride[last] == 1 && p.to.shape[last] >= MIN_RUN) {
        p.run = p.to.shape[last];
        p.from.rank = p.to.rank = last;
    }
    p.split = kiln_split_items(kiln_view_count(&p.to) * p.outputs, 2 * kiln_vector_seconds(step), device);
    return kiln_add_launch(step, run_resample, p.split.tasks, &p, sizeof p, 0, arena, recipe, err);
}

const kiln_family kiln_cpu_resample_vector = {"resample_vector", KILN_RESAMPLE, .propose = kiln_propose_vector,
                                              .prepare = prepare_resample};
