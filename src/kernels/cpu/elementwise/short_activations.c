/* Stores activations in 16 bits and reads them back, a line at a time: KILN_BUILTIN_NARROW and KILN_BUILTIN_WIDEN. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"

typedef struct conversion_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    kiln_partition split;
} conversion_plan;

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const conversion_plan *p = call->parameters;
    const kiln_view *from = p->step->inputs, *to = &p->step->output;
    for (int64_t line = first; line < end; line++) {
        const float *in = (const float *)call->buffers[0] + (from->offset + line * from->stride[0]);
        float *out = (float *)call->buffers[1] + (to->offset + line * to->stride[0]);
        if (p->step->call.builtin == KILN_BUILTIN_NARROW)
            p->isa->narrow_line(in, from->shape[1], out);
        else
            p->isa->widen_line(in, to->shape[1], out);
    }
}

static void run_conversion(const kiln_cpu_arguments *call, size_t task) {
    const kiln_span lines = kiln_partition_span(((const conversion_plan *)call->parameters)->split, task);
    run_lines(call, lines.first, lines.end);
}

static kiln_status prepare_conversion(const kiln_candidate *candidate, const kiln_step *step,
                                      const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                      kiln_error *err) {
    (void)candidate;
    const double seconds = (double)kiln_view_count(&step->output) * KILN_COST_ROUND;
    const conversion_plan p = {step, kiln_isa_of(device), kiln_partition_items(step->output.shape[0], seconds, device)};
    recipe->lines = (kiln_lines){run_lines, 1, seconds};
    return kiln_add_launch(step, run_conversion, p.split.tasks, &p, sizeof p, 0, arena, recipe, err);
}

const kiln_family kiln_cpu_narrow = {"narrow_half", KILN_CALL, .plain = true, .prepare = prepare_conversion};
const kiln_family kiln_cpu_widen = {"widen_half", KILN_CALL, .plain = true, .prepare = prepare_conversion};
