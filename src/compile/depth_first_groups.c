/* Depth-first fusion on the CPU: a group (passes/grouping.h) becomes one launch of its steps' tasks. */
#include "compile/passes/grouping.h"
#include "compile/plan.h"

enum { SEGMENTS = 4 }; /* of work in a group at most, since it cannot be cancelled */
enum { LARGE_ELEMENTS = 256 * 1024 };

typedef struct trial {
    kiln_plan *plan;
    int64_t threads;
    kiln_fused_group group;
} trial;

/* Adds the next step to the group that begins at `first`. */
static bool extend(const kiln_plan *plan, const kiln_uses *uses, size_t first, kiln_fused_group *group) {
    const size_t index = first + (size_t)group->count;
    const kiln_step *step = &plan->stage.program.steps.items[index];
    if (!plan->task_of_step[index] || kiln_plan_step_varies(plan, index) ||
        plan->stage.program.blocks.items[step->output.block].mutated ||
        !kiln_fused_group_append(group, step, plan->task_of_step[index]))
        return false;
    for (kiln_fused_step *member = group->members; member < group->members + group->count; member++)
        member->shared = kiln_block_is_shared(&plan->stage.program, uses, member->step->output.block, first, index + 1);
    return true;
}

static bool extend_trial(void *state, const kiln_uses *uses, size_t first, size_t index) {
    trial *t = state;
    if (index == first) t->group.count = 0;
    return extend(t->plan, uses, first, &t->group);
}

static double estimate_trial(void *state) {
    trial *t = state;
    return kiln_fused_group_seconds(&t->group, t->threads);
}

static kiln_status create_group(void *state, const kiln_uses *uses, size_t first, size_t end, kiln_error *err) {
    kiln_plan *plan = ((trial *)state)->plan;
    kiln_arena *arena = &plan->stage.program.arena;
    kiln_fused_group *group = plan->group_of_step[first] = kiln_arena_allocate(arena, 1, sizeof *group);
    if (!group) return kiln_out_of_memory(err);
    for (size_t i = first; i < end; i++) extend(plan, uses, first, group);
    KILN_TRY(kiln_fused_group_prepare(plan->engine->loader, group, arena, err));
    kiln_log(
        &plan->engine->options->logger, KILN_LOG_DEBUG,
        "steps %zu to %zu are fused depth-first: %lld lines in %lld bands, in strips of %lld, with %zu KiB a thread",
        first, end - 1, (long long)group->units, (long long)group->bands, (long long)group->strip_units,
        group->workspace_bytes >> 10);
    return KILN_OK;
}

kiln_status kiln_plan_fuse_depth_first(kiln_plan *plan, kiln_error *err) {
    trial t = {plan, kiln_device_capabilities(plan->engine->device)->compute_units};
    const kiln_grouper grouper = {
        &t, SEGMENTS * (double)plan->engine->segment_flops, LARGE_ELEMENTS, extend_trial, estimate_trial, create_group};
    return kiln_group_depth_first(&plan->stage.program, &grouper, err);
}
