/* Runs a `call` step: its function on a range of rows for each task. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"

typedef struct call_plan {
    const kiln_step *step;
    kiln_partition split;
} call_plan;

static void run_call(const kiln_cpu_arguments *call, size_t task) {
    const call_plan *p = call->parameters;
    void *data[KILN_MAX_INPUTS + 1];
    for (int i = 0; i <= p->step->input_count; i++) data[i] = kiln_view_data(call, p->step, i);
    const kiln_span rows = kiln_partition_span(p->split, task);
    p->step->call.function(p->step, data, rows.first, rows.end, call->workspace);
}

static kiln_status prepare_call(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    call_plan p = {
        step, kiln_partition_items(step->output.shape[0], KILN_COST_SCALAR * (double)step->call.operations, device)};
    p.split.tasks = kiln_min(p.split.tasks, device->compute_units); /* each may have to bring tables into its cache */
    return kiln_add_launch(step, run_call, p.split.tasks, &p, sizeof p, step->call.workspace_bytes, arena, recipe, err);
}

static void propose_call(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                         kiln_candidates *out) {
    const kiln_family *const families[] = {
        [KILN_NO_BUILTIN] = self,
        [KILN_BUILTIN_RANGE] = &kiln_cpu_range,
        [KILN_BUILTIN_MATMUL_INT4] = &kiln_cpu_matmul_int4,
        [KILN_BUILTIN_MATMUL_BLOCKS] = &kiln_cpu_matmul_blocks,
        [KILN_BUILTIN_MATMUL_PACKED] = self,
        [KILN_BUILTIN_NARROW] = &kiln_cpu_narrow,
        [KILN_BUILTIN_WIDEN] = &kiln_cpu_widen,
    };
    kiln_propose_plain(families[step->call.builtin], step, device, out);
}

const kiln_family kiln_cpu_call = {"call", KILN_CALL, .plain = true, .propose = propose_call, .prepare = prepare_call};
