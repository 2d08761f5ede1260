#include "kernels/cpu/launch.h"

#include "kernels/cpu/costs.h"

enum { TASKS_PER_THREAD = 8 };

kiln_partition kiln_partition_items(int64_t items, double seconds, const kiln_capabilities *device) {
    const int64_t threads = kiln_max(device->compute_units, 1);
    int64_t tasks = threads > 1 ? threads * TASKS_PER_THREAD : 1;
    if (seconds < (double)tasks * KILN_COST_MIN_TASK) tasks = (int64_t)(seconds / KILN_COST_MIN_TASK);
    tasks = kiln_min(tasks, items);
    if (tasks > threads && tasks < items) tasks -= tasks % threads;
    return (kiln_partition){items, kiln_max(tasks, 1)};
}

kiln_status kiln_add_launch(const kiln_step *step, kiln_cpu_function *function, int64_t tasks, const void *parameters,
                            size_t parameter_bytes, size_t workspace_bytes, kiln_arena *arena, kiln_recipe *recipe,
                            kiln_error *err) {
    if (tasks > UINT32_MAX) return kiln_fail(err, KILN_UNSUPPORTED, "the step is too large");
    kiln_recipe_launch *launch = &recipe->launches[recipe->launch_count++];
    *launch = (kiln_recipe_launch){
        .function = function,
        .groups = {(uint32_t)tasks, 1, 1},
        .binding_count = step->input_count + 1,
        .parameters = kiln_arena_copy(arena, parameters, 1, parameter_bytes),
        .parameter_bytes = parameter_bytes,
        .workspace_bytes = workspace_bytes,
    };
    for (int i = 0; i < launch->binding_count; i++) launch->bindings[i] = (kiln_binding){KILN_BIND_VIEW, i};
    return launch->parameters ? KILN_OK : kiln_out_of_memory(err);
}

typedef struct packing_plan {
    const kiln_step *step;
    kiln_pack pack;
    kiln_partition split;
} packing_plan;

static void run_packing(const kiln_cpu_arguments *call, size_t task) {
    const packing_plan *p = call->parameters;
    const kiln_span parts = kiln_partition_span(p->split, task);
    for (int64_t part = parts.first; part < parts.end; part++)
        p->pack.fill(p->step, p->pack.layout, (const void *const *)call->buffers, (size_t)part,
                     call->buffers[p->step->input_count]);
}

static int input_of(const kiln_pack *pack) { return pack->inputs ? __builtin_ctz(pack->inputs) : 1; }

kiln_status kiln_bind_packed(const kiln_step *step, kiln_pack pack, const kiln_capabilities *device, kiln_arena *arena,
                             kiln_recipe *recipe, kiln_error *err) {
    const int input = input_of(&pack);
    if (!(step->constant_inputs >> input & 1)) return kiln_pack_on_each_run(step, pack, device, arena, recipe, err);
    pack.inputs = 1U << input;
    recipe->launches[0].bindings[input] = (kiln_binding){KILN_BIND_PACK, recipe->pack_count};
    recipe->packs[recipe->pack_count++] = pack;
    return KILN_OK;
}

kiln_status kiln_pack_on_each_run(const kiln_step *step, kiln_pack pack, const kiln_capabilities *device,
                                  kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    const packing_plan p = {
        step, pack, kiln_partition_items((int64_t)pack.parts, (double)pack.bytes * KILN_COST_PACK_BYTE, device)};
    const kiln_recipe_launch reader = recipe->launches[--recipe->launch_count];
    KILN_TRY(kiln_add_launch(step, run_packing, p.split.tasks, &p, sizeof p, 0, arena, recipe, err));
    recipe->launches[recipe->launch_count++] = reader;
    recipe->launches[0].bindings[step->input_count] = (kiln_binding){KILN_BIND_SCRATCH};
    recipe->launches[1].bindings[input_of(&pack)] = (kiln_binding){KILN_BIND_SCRATCH};
    recipe->scratch_bytes = pack.bytes;
    return KILN_OK;
}
