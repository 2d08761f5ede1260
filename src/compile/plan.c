/* From a lowered stage to tasks and a memory layout. */
#include "compile/plan.h"

#include "base/math.h"
#include "compile/passes/passes.h"

#include <stdlib.h>

static kiln_status allocate_lists(kiln_plan *plan, kiln_error *err) {
    kiln_program *program = &plan->stage.program;
    kiln_arena *arena = &program->arena;
    const size_t steps = program->steps.count, blocks = program->blocks.count;
    plan->task_of_step = kiln_arena_allocate(arena, steps, sizeof(kiln_task *));
    plan->group_of_step = kiln_arena_allocate(arena, steps, sizeof(kiln_fused_group *));
    plan->scratch_of_step = kiln_arena_allocate(arena, steps, sizeof(kiln_lifetime *));
    plan->lifetime_of_block = kiln_arena_allocate(arena, blocks, sizeof(kiln_lifetime *));
    plan->port_of_block = kiln_arena_allocate(arena, blocks, sizeof *plan->port_of_block);
    plan->pointers = kiln_arena_allocate(arena, blocks, sizeof *plan->pointers);
    return plan->task_of_step && plan->group_of_step && plan->scratch_of_step && plan->lifetime_of_block &&
                   plan->port_of_block && plan->pointers
               ? KILN_OK
               : kiln_out_of_memory(err);
}

static kiln_status count_cpu_fallback(kiln_plan *plan, const kiln_node *node, kiln_error *err) {
    const kiln_session_options *options = plan->engine->options;
    plan->figures.host_steps++;
    kiln_log(&options->logger, KILN_LOG_INFO, "node \"%s\" (%s) has a step that runs on the host", node->name,
             node->op);
    if (options->placement != KILN_DEVICE_ONLY) return KILN_OK;
    kiln_error_set(err, KILN_UNSUPPORTED, "%s cannot run it, and the host may not",
                   kiln_device_describe(plan->engine->device)->id);
    kiln_error_at_node(err, node);
    return KILN_UNSUPPORTED;
}

static kiln_status place_steps(kiln_plan *plan, kiln_error *err) {
    kiln_program *program = &plan->stage.program;
    KILN_TRY(kiln_engine_find_tasks(plan->engine, program, plan->task_of_step, err));
    plan->figures.steps = program->steps.count;
    for (size_t i = 0; i < program->steps.count; i++) {
        plan->figures.flops += kiln_step_flops(&program->steps.items[i]);
        if (!plan->task_of_step[i]) KILN_TRY(count_cpu_fallback(plan, program->steps.items[i].node, err));
    }
    const bool groups =
        kiln_device_is_cpu(plan->engine->device) && plan->engine->options->optimization == KILN_OPTIMIZE_ALL;
    return groups ? kiln_plan_fuse_depth_first(plan, err) : KILN_OK;
}

/* Whether the block lives in the workers' own windows. `group` may be NULL. */
static bool is_windowed(const kiln_fused_group *group, int block) {
    for (int i = 0; group && i < group->count; i++)
        if (group->members[i].step->output.block == block) return !group->members[i].shared;
    return false;
}

static kiln_status plan_memory(kiln_plan *plan, kiln_error *err) {
    const kiln_engine *engine = plan->engine;
    kiln_program *program = &plan->stage.program;
    size_t most = 0, count = 0;
    for (size_t i = 0; i < program->steps.count; i++) most += (size_t)program->steps.items[i].input_count + 2;
    kiln_lifetime *lifetimes = kiln_arena_allocate(&program->arena, most, sizeof *lifetimes);
    if (!lifetimes) return kiln_out_of_memory(err);
    for (size_t i = 0, launch = 0; i < program->steps.count; i++) {
        const kiln_step *step = &program->steps.items[i];
        if (i == kiln_plan_launch_end(plan, launch)) launch = i;
        for (int v = 0; v <= step->input_count; v++) {
            const int block = kiln_program_whole(program, kiln_step_view(step, v)->block);
            kiln_lifetime **lifetime = &plan->lifetime_of_block[block];
            if (program->blocks.items[block].role != KILN_BLOCK_TEMPORARY ||
                is_windowed(plan->group_of_step[launch], block))
                continue;
            if (!*lifetime)
                *(*lifetime = &lifetimes[count++]) = (kiln_lifetime){program->blocks.items[block].bytes, launch};
            (*lifetime)->last = i;
        }
        const kiln_task *task = plan->task_of_step[i];
        if (task && task->scratch_bytes)
            *(plan->scratch_of_step[i] = &lifetimes[count++]) = (kiln_lifetime){task->scratch_bytes, launch, i};
        plan->may_fault |= task && task->may_fault;
    }
    const kiln_capabilities *device = kiln_device_capabilities(engine->device);
    const size_t alignment = (size_t)kiln_max(device->binding_alignment, kiln_device_is_cpu(engine->device) ? 1 : 256);
    KILN_TRY(kiln_plan_memory(lifetimes, count, alignment,
                              engine->options->plain_allocation ? 0 : (size_t)device->max_buffer_bytes,
                              &plan->chunk_sizes, err));
    if (kiln_device_is_cpu(engine->device) && device->compute_units > 1 && !engine->options->plain_allocation)
        kiln_centre_memory(lifetimes, count, alignment, &plan->chunk_sizes);
    for (size_t i = 0; i < plan->chunk_sizes.count; i++) plan->figures.memory_bytes += plan->chunk_sizes.items[i];
    return KILN_OK;
}

static kiln_status create_ports(kiln_plan *plan, kiln_stage_io *ports, size_t count, kiln_error *err) {
    const kiln_engine *engine = plan->engine;
    for (size_t i = 0; i < count; i++) {
        const kiln_view *view = &ports[i].view;
        if (!view->block) continue;
        const size_t bytes = plan->stage.program.blocks.items[view->block].bytes;
        plan->figures.memory_bytes += bytes;
        if (kiln_device_is_cpu(engine->device)) {
            plan->port_of_block[view->block] = kiln_cpu_buffer_range(&plan->pointers[view->block], bytes);
        } else {
            KILN_TRY(kiln_tensor_create(engine->device, view->type, view->rank, view->shape, &ports[i].tensor, err));
            plan->port_of_block[view->block] = ports[i].tensor->device_memory->range;
        }
    }
    return KILN_OK;
}

/* An input that only gave its shape need not be brought to the device. */
static void drop_unread_inputs(kiln_stage *stage) {
    kiln_program *program = &stage->program;
    const size_t mark = ++program->visits;
    for (size_t i = 0; i < program->steps.count; i++)
        for (int input = 0; input < program->steps.items[i].input_count; input++)
            program->blocks.items[kiln_program_whole(program, program->steps.items[i].inputs[input].block)].visit =
                mark;
    for (size_t i = 0; i < stage->inputs.count; i++) {
        kiln_view *view = &stage->inputs.items[i].view;
        if (view->block && program->blocks.items[view->block].visit != mark) view->block = 0;
    }
}

kiln_status kiln_plan_build(kiln_plan *plan, kiln_error *err) {
    const kiln_engine *engine = plan->engine;
    kiln_stage *stage = &plan->stage;
    if (stage->evaluated) {
        kiln_program_free(&stage->program);
        plan->figures.steps = 1;
        return kiln_device_is_cpu(engine->device) ? KILN_OK : count_cpu_fallback(plan, stage->first_node, err);
    }
    const kiln_target target = {kiln_device_capabilities(engine->device), engine->options->optimization,
                                engine->options->precision};
    KILN_TRY(kiln_optimize(&stage->program, &target, engine->cpu_loader, err));
    KILN_TRY(allocate_lists(plan, err));
    KILN_TRY(place_steps(plan, err));
    drop_unread_inputs(stage);
    KILN_TRY(plan_memory(plan, err));
    KILN_TRY(create_ports(plan, stage->inputs.items, stage->inputs.count, err));
    return create_ports(plan, stage->outputs.items, stage->outputs.count, err);
}

void kiln_plan_destroy(kiln_plan *plan) {
    if (!plan) return;
    kiln_plan_forget_recordings(plan);
    for (size_t i = 0; plan->group_of_step && i < plan->stage.program.steps.count; i++)
        if (plan->group_of_step[i]) kiln_fused_group_release(plan->engine->loader, plan->group_of_step[i]);
    for (size_t i = 0; plan->task_of_step && i < plan->stage.program.steps.count; i++)
        kiln_engine_release_task(plan->engine, plan->task_of_step[i]);
    kiln_stage_free(&plan->stage);
    free(plan->segments.items);
    free(plan->chunk_sizes.items);
    free(plan);
}
