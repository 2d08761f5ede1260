/* Cuts a plan's steps into the depth-first groups that have the lowest estimate in all. */
#include "compile/passes/passes.h"
#include "compile/plan.h"

#include <math.h>
#include <stdlib.h>

enum { SEGMENTS = 4 }; /* of work in a group at most, since it cannot be cancelled */

/* The best way to run the steps before some step. */
typedef struct prefix {
    double seconds;
    size_t last_group; /* where it begins */
} prefix;

static bool is_shared(const kiln_plan *plan, const kiln_uses *uses, int block, size_t first, size_t end) {
    const kiln_block *known = &plan->stage.program.blocks.items[block];
    const kiln_uses *own = &uses[block];
    if (known->role != KILN_BLOCK_TEMPORARY || known->mutated || !own->reader_count) return true;
    return (size_t)own->writers[0] < first || (size_t)own->writers[own->writer_count - 1] >= end ||
           (size_t)own->readers[0] < first || (size_t)own->readers[own->reader_count - 1] >= end;
}

/* Adds the next step to the group that begins at `first`. */
static bool extend(const kiln_plan *plan, const kiln_uses *uses, size_t first, kiln_fused_group *group) {
    const size_t index = first + (size_t)group->count;
    const kiln_step *step = &plan->stage.program.steps.items[index];
    if (index == plan->stage.program.steps.count || !plan->task_of_step[index] || kiln_plan_step_varies(plan, index) ||
        plan->stage.program.blocks.items[step->output.block].mutated ||
        !kiln_fused_group_append(group, step, plan->task_of_step[index]))
        return false;
    for (kiln_fused_step *member = group->members; member < group->members + group->count; member++)
        member->shared = is_shared(plan, uses, member->step->output.block, first, index + 1);
    return true;
}

static void offer(prefix *best, size_t first, size_t end, double seconds) {
    seconds += best[first].seconds;
    if (seconds < best[end].seconds) best[end] = (prefix){seconds, first};
}

/* Only a group with a convolution is considered, which spares long runs of small maps the search. */
static void search(const kiln_plan *plan, const kiln_uses *uses, int64_t threads, prefix *best) {
    const size_t count = plan->stage.program.steps.count;
    for (size_t end = 1; end <= count; end++) best[end].seconds = HUGE_VAL;
    for (size_t first = 0; first < count; first++) {
        kiln_fused_group group;
        uint64_t flops = 0;
        bool convolves = false;
        for (group.count = 0; flops < SEGMENTS * plan->engine->segment_flops && extend(plan, uses, first, &group);) {
            const kiln_step *step = group.members[group.count - 1].step;
            flops += kiln_step_flops(step);
            convolves |= step->primitive == KILN_CONV;
            if (convolves || group.count == 1)
                offer(best, first, first + (size_t)group.count, kiln_fused_group_seconds(&group, threads));
        }
        if (!group.count) offer(best, first, first + 1, 0);
    }
}

static kiln_status create_group(kiln_plan *plan, const kiln_uses *uses, size_t first, size_t end, kiln_error *err) {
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
    const kiln_program *program = &plan->stage.program;
    const int64_t threads = kiln_device_capabilities(plan->engine->device)->compute_units;
    bool convolves = false;
    for (size_t i = 0; i < program->steps.count; i++) convolves |= program->steps.items[i].primitive == KILN_CONV;
    if (!convolves) return KILN_OK;
    kiln_uses *uses = kiln_uses_find(program);
    prefix *best = calloc(program->steps.count + 1, sizeof *best);
    kiln_status status = uses && best ? KILN_OK : kiln_out_of_memory(err);
    if (!status) search(plan, uses, threads, best);
    for (size_t end = program->steps.count; end && !status; end = best[end].last_group)
        if (end - best[end].last_group > 1) status = create_group(plan, uses, best[end].last_group, end, err);
    free(best);
    free(uses);
    return status;
}
