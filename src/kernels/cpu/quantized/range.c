/* The minimum and maximum of each part of a vector in one pass, for dynamic quantisation. */
#include "kernels/cpu/families.h"

typedef struct range_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    kiln_partition split;
} range_plan;

static void run_range(const kiln_cpu_arguments *call, size_t task) {
    const range_plan *p = call->parameters;
    const float *x = kiln_view_data(call, p->step, 0);
    float *ends = kiln_view_data(call, p->step, 1);
    const int64_t count = kiln_view_count(p->step->inputs), all = p->split.items;
    const kiln_span parts = kiln_partition_span(p->split, task);
    for (int64_t part = parts.first; part < parts.end; part++) {
        const kiln_span own = kiln_partition_span((kiln_partition){count, all}, (size_t)part);
        p->isa->find_range(x + own.first, own.end - own.first, &ends[part], &ends[all + part]);
    }
}

static kiln_status prepare_range(const kiln_candidate *candidate, const kiln_step *step,
                                 const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                 kiln_error *err) {
    (void)candidate;
    const range_plan p = {step, kiln_isa_of(device),
                          kiln_partition_items(step->output.shape[1], kiln_vector_seconds(step), device)};
    return kiln_add_launch(step, run_range, p.split.tasks, &p, sizeof p, 0, arena, recipe, err);
}

const kiln_family kiln_cpu_range = {"range_vector", KILN_CALL, .plain = true, .prepare = prepare_range};
