/* From a lowered stage to tasks and a memory layout. */
#include "compile/plan.h"

#include "base/math.h"
#include "compile/passes/passes.h"

#include <stdlib.h>
#include <string.h>

/* A GPU's varying step gets another kernel if that saves as long as this many of the plan's steps take on average. */
#define STEPS_WORTH_A_COMPILATION 8.0

static kiln_status allocate_lists(kiln_plan *plan, kiln_error *err) {
    kiln_program *program = &plan->stage.program;
    kiln_arena *arena = &program->arena;
    const size_t steps = program->steps.count, blocks = program->blocks.count;
    plan->task_of_step = kiln_arena_allocate(arena, steps, sizeof(kiln_task *));
    plan->group_of_step = kiln_arena_allocate(arena, steps, sizeof(kiln_fused_group *));
    plan->scratch_of_step = kiln_arena_allocate(arena, steps, sizeof(kiln_lifetime *));
    plan->lifetime_of_block = kiln_arena_allocate(arena, blocks, sizeof(kiln_lifetime *));
    plan->port_of_block = kiln_arena_allocate(arena, blocks, sizeof(kiln_plan_port *));
    plan->lifetimes = kiln_arena_allocate(arena, steps + blocks, sizeof *plan->lifetimes);
    return plan->task_of_step && plan->group_of_step && plan->scratch_of_step && plan->lifetime_of_block &&
                   plan->port_of_block && plan->lifetimes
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
    KILN_TRY(kiln_engine_find_tasks(plan->engine, program, &plan->range, plan->executable->kernels, plan->task_of_step,
                                    err));
    plan->figures.steps = program->steps.count;
    for (size_t i = 0; i < program->steps.count; i++) {
        if (plan->task_of_step[i] && !kiln_device_is_cpu(plan->engine->device))
            plan->least_saving +=
                STEPS_WORTH_A_COMPILATION * plan->task_of_step[i]->choice.seconds / (double)program->steps.count;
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

size_t kiln_plan_capacity(size_t bytes) {
    enum { SMALL_BYTES = 1 << 20 };
    return bytes + (size_t)kiln_max(kiln_min((int64_t)bytes, SMALL_BYTES), (int64_t)bytes / 8);
}

static size_t block_capacity(const kiln_plan *plan, int block) {
    const size_t bytes = plan->stage.program.blocks.items[block].bytes;
    return plan->range.count && plan->range.varying_blocks[block] ? kiln_plan_capacity(bytes) : bytes;
}

static size_t find_lifetimes(kiln_plan *plan) {
    const kiln_program *program = &plan->stage.program;
    size_t count = 0;
    memset(plan->lifetime_of_block, 0, program->blocks.count * sizeof(kiln_lifetime *));
    for (size_t i = 0, launch = 0; i < program->steps.count; i++) {
        const kiln_step *step = &program->steps.items[i];
        if (i == kiln_plan_launch_end(plan, launch)) launch = i;
        for (int v = 0; v <= step->input_count; v++) {
            const int block = kiln_program_whole(program, kiln_step_view(step, v)->block);
            kiln_lifetime **lifetime = &plan->lifetime_of_block[block];
            if (program->blocks.items[block].role != KILN_BLOCK_TEMPORARY ||
                is_windowed(plan->group_of_step[launch], block))
                continue;
            if (!*lifetime) {
                *lifetime = &plan->lifetimes[count++];
                **lifetime = (kiln_lifetime){.bytes = block_capacity(plan, block), .first = launch};
            }
            (*lifetime)->last = i;
        }
        const kiln_task *task = plan->task_of_step[i];
        plan->scratch_of_step[i] = task && task->scratch_bytes ? &plan->lifetimes[count++] : NULL;
        if (plan->scratch_of_step[i])
            *plan->scratch_of_step[i] = (kiln_lifetime){
                .bytes = kiln_plan_step_varies(plan, i) ? kiln_plan_capacity(task->scratch_bytes) : task->scratch_bytes,
                .first = launch,
                .last = i};
        plan->may_fault |= task && task->may_fault;
    }
    return count;
}

static kiln_status plan_memory(kiln_plan *plan, kiln_error *err) {
    const kiln_engine *engine = plan->engine;
    const size_t count = find_lifetimes(plan);
    const kiln_capabilities *device = kiln_device_capabilities(engine->device);
    const size_t alignment = (size_t)kiln_max(device->binding_alignment, kiln_device_is_cpu(engine->device) ? 1 : 256);
    plan->chunk_sizes.count = 0;
    plan->generation = 0;
    KILN_TRY(kiln_plan_memory(plan->lifetimes, count, alignment,
                              engine->options->plain_allocation ? 0 : (size_t)device->max_buffer_bytes,
                              &plan->chunk_sizes, err));
    if (kiln_device_is_cpu(engine->device) && device->compute_units > 1 && !engine->options->plain_allocation &&
        !plan->range.count)
        kiln_centre_memory(plan->lifetimes, count, alignment, &plan->chunk_sizes);
    return KILN_OK;
}

static kiln_status create_ports(kiln_plan *plan, const kiln_stage_ios *list, kiln_error *err) {
    kiln_program *program = &plan->stage.program;
    for (const kiln_stage_io *io = list->items; io < list->items + list->count; io++) {
        if (!io->view.block) continue;
        kiln_plan_port *port = plan->port_of_block[io->view.block] =
            kiln_arena_allocate(&program->arena, 1, sizeof *port);
        if (!port) return kiln_out_of_memory(err);
        if (kiln_device_is_cpu(plan->engine->device)) port->range = kiln_cpu_buffer_range(&port->pointer, 0);
    }
    return KILN_OK;
}

static uint64_t port_bytes(const kiln_plan *plan, const kiln_stage_ios *list) {
    uint64_t bytes = 0;
    for (const kiln_stage_io *io = list->items; io < list->items + list->count; io++)
        if (io->view.block) bytes += plan->stage.program.blocks.items[io->view.block].bytes;
    return bytes;
}

static void count_figures(kiln_plan *plan) {
    const kiln_program *program = &plan->stage.program;
    plan->figures.flops = 0;
    for (size_t i = 0; i < program->steps.count; i++) plan->figures.flops += kiln_step_flops(&program->steps.items[i]);
    plan->figures.memory_bytes = port_bytes(plan, &plan->stage.inputs) + port_bytes(plan, &plan->stage.outputs);
    for (size_t i = 0; i < plan->chunk_sizes.count; i++) plan->figures.memory_bytes += plan->chunk_sizes.items[i];
}

kiln_target kiln_plan_target(const kiln_plan *plan) {
    const kiln_engine *engine = plan->engine;
    return (kiln_target){kiln_device_capabilities(engine->device), engine->options->optimization,
                         engine->options->precision, engine->options->expected_runs};
}

static kiln_status instantiate(kiln_plan *plan, kiln_error *err) {
    KILN_TRY(allocate_lists(plan, err));
    KILN_TRY(place_steps(plan, err));
    KILN_TRY(plan_memory(plan, err));
    KILN_TRY(create_ports(plan, &plan->stage.inputs, err));
    KILN_TRY(create_ports(plan, &plan->stage.parameters, err));
    KILN_TRY(create_ports(plan, &plan->stage.outputs, err));
    count_figures(plan);
    return KILN_OK;
}

kiln_status kiln_plan_adopt(kiln_plan *plan, kiln_error *err) {
    KILN_TRY(kiln_executable_copy(plan->executable, &plan->stage, &plan->range, err));
    return instantiate(plan, err);
}

kiln_status kiln_plan_build(kiln_plan *plan, const kiln_model *model, kiln_error *err) {
    const kiln_engine *engine = plan->engine;
    kiln_stage *stage = &plan->stage;
    if (stage->evaluated) {
        kiln_program_free(&stage->program);
        plan->figures.steps = 1;
        /* Drawing a random key moves no tensor to the host. */
        if (kiln_device_is_cpu(engine->device) || kiln_node_draws_key(stage->first_node)) return KILN_OK;
        return count_cpu_fallback(plan, stage->first_node, err);
    }
    const kiln_target target = kiln_plan_target(plan);
    if (!plan->range.count) KILN_TRY(kiln_stage_optimize(stage, &target, engine->cpu_loader, err));
    if (kiln_device_is_cpu(engine->device)) kiln_engine_mark_exact_weights(plan->engine, &stage->program);
    KILN_TRY(kiln_executable_create(model, stage, &plan->range, &plan->executable, err));
    return instantiate(plan, err);
}

/* Whether a step's blocks and scratch fit the places that they were given. */
static bool fits_memory(const kiln_plan *plan, size_t index) {
    const kiln_program *program = &plan->stage.program;
    const kiln_step *step = &program->steps.items[index];
    for (int v = 0; v <= step->input_count; v++) {
        const int block = kiln_step_view(step, v)->block;
        const kiln_lifetime *lifetime = plan->lifetime_of_block[block];
        if (lifetime && lifetime->bytes < program->blocks.items[block].bytes) return false;
    }
    const kiln_task *task = plan->task_of_step[index];
    const kiln_lifetime *scratch = plan->scratch_of_step[index];
    return !task || (task->scratch_bytes <= (scratch ? scratch->bytes : 0) && task->may_fault <= plan->may_fault);
}

bool kiln_plan_resize(kiln_plan *plan, const int64_t *lengths) {
    const kiln_program *program = &plan->stage.program;
    const bool on_gpu = !kiln_device_is_cpu(plan->engine->device);
    bool same = true, fits = true;
    for (int i = 0; i < plan->range.count; i++) same &= lengths[i] == plan->range.lengths[i].now;
    if (same) return true;
    if (!kiln_range_set_lengths(&plan->range, &plan->stage, lengths)) return false;
    plan->resized = true;
    plan->engine->resizes++;
    for (size_t i = 0; i < program->steps.count; i++) {
        kiln_task *task = plan->task_of_step[i];
        if (!kiln_plan_step_varies(plan, i)) continue;
        const int launch_count = task ? task->launch_count : 0;
        const kiln_hash kernels = task && on_gpu ? kiln_task_source_hash(task) : (kiln_hash){0};
        if (task && !kiln_engine_resize_task(plan->engine, &program->steps.items[i], plan->least_saving, task))
            return false;
        if (task &&
            (task->launch_count != launch_count || (on_gpu && !kiln_hash_equal(kernels, kiln_task_source_hash(task)))))
            plan->generation = 0;
        fits &= fits_memory(plan, i);
    }
    if (!fits && plan_memory(plan, NULL)) return false;
    count_figures(plan);
    return true;
}

void kiln_plan_destroy(kiln_plan *plan) {
    if (!plan) return;
    kiln_plan_forget_recordings(plan);
    for (size_t i = 0; plan->group_of_step && i < plan->stage.program.steps.count; i++)
        if (plan->group_of_step[i]) kiln_fused_group_release(plan->engine->loader, plan->group_of_step[i]);
    for (size_t i = 0; plan->task_of_step && i < plan->stage.program.steps.count; i++)
        kiln_engine_release_task(plan->engine, plan->task_of_step[i]);
    for (size_t i = 0; plan->port_of_block && i < plan->stage.program.blocks.count; i++)
        if (plan->port_of_block[i]) kiln_tensor_release(plan->port_of_block[i]->memory);
    if (!plan->executable) free((void *)plan->stage.open_axes);
    kiln_stage_free(&plan->stage);
    kiln_executable_release(plan->executable);
    free(plan->segments.items);
    free(plan->chunk_sizes.items);
    free(plan);
}
