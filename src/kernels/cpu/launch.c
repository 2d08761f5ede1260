#include "kernels/cpu/launch.h"

#define MIN_TASK_SECONDS 2e-6
enum { TASKS_PER_THREAD = 8 };

kiln_split kiln_split_items(int64_t items, double seconds, const kiln_capabilities *device) {
    const int64_t threads = kiln_max(device->compute_units, 1);
    int64_t tasks = threads > 1 ? threads * TASKS_PER_THREAD : 1;
    if (seconds < (double)tasks * MIN_TASK_SECONDS) tasks = (int64_t)(seconds / MIN_TASK_SECONDS);
    tasks = kiln_min(tasks, items);
    if (tasks > threads && tasks < items) tasks -= tasks % threads;
    return (kiln_split){items, kiln_max(tasks, 1)};
}

kiln_status kiln_add_launch(const kiln_step *step, kiln_host_function *function, int64_t tasks, const void *parameters,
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
