/* What all of the CPU's families share: dividing a step into tasks, and describing the launch. */
#pragma once

#include "kernels/cpu/axes.h"
#include "kernels/cpu/elementwise/evaluator.h"

/* Work items, divided evenly among tasks. */
typedef struct kiln_partition {
    int64_t items, tasks;
} kiln_partition;

/* A few tasks for each thread, or just one where sharing would cost more than it saves. `seconds` is for all items. */
kiln_partition kiln_partition_items(int64_t items, double seconds, const kiln_capabilities *device);

static inline kiln_span kiln_partition_span(kiln_partition split, size_t task) {
    if (split.tasks == 1) return (kiln_span){0, split.items};
    const int64_t index = (int64_t)task;
    return (kiln_span){split.items * index / split.tasks, split.items * (index + 1) / split.tasks};
}

/* Adds a launch that binds kiln_step_view(step, i) at i, with a copy of `parameters`. */
kiln_status kiln_add_launch(const kiln_step *step, kiln_cpu_function *function, int64_t tasks, const void *parameters,
                            size_t parameter_bytes, size_t workspace_bytes, kiln_arena *arena, kiln_recipe *recipe,
                            kiln_error *err);

/* Makes the recipe's first launch read `pack` where it bound the pack's one input, or if it names none, the weights. If
 * that is not a constant, this is kiln_pack_on_each_run(). */
kiln_status kiln_bind_packed(const kiln_step *step, kiln_pack pack, const kiln_capabilities *device, kiln_arena *arena,
                             kiln_recipe *recipe, kiln_error *err);
/* The same for a recipe of one launch, by a new first launch that fills the scratch. */
kiln_status kiln_pack_on_each_run(const kiln_step *step, kiln_pack pack, const kiln_capabilities *device,
                                  kiln_arena *arena, kiln_recipe *recipe, kiln_error *err);

static inline bool kiln_has_constant_weights(const kiln_step *step) { return step->constant_inputs >> 1 & 1; }

/* The first element of kiln_step_view(step, index). */
static inline void *kiln_view_data(const kiln_cpu_arguments *call, const kiln_step *step, int index) {
    const kiln_view *view = kiln_step_view(step, index);
    return call->buffers[index] ? (char *)call->buffers[index] + view->offset * (int64_t)kiln_type_size(view->type)
                                : NULL;
}

/* Whether the primitive's first operand is f32 and none is empty, as the fast kernels need. */
static inline bool kiln_has_f32_operands(const kiln_step *step) {
    for (int i = 0; i < step->operand_count; i++)
        if (!kiln_view_count(&step->inputs[i])) return false;
    return step->inputs[0].type == KILN_F32;
}
