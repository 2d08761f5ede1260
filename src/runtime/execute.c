/* Recording a plan and replaying it. */
#include "base/math.h"
#include "compile/passes/fold.h"
#include "compile/plan.h"

#include <stdlib.h>

/* What varies is bound with the room that it has to grow, so that its binding seldom changes. */
static kiln_range fit_range(const kiln_plan *plan, kiln_range room, size_t bytes) {
    const int64_t least = kiln_round_up(kiln_max((int64_t)bytes, 1), 4);
    const int64_t most = (int64_t)kiln_device_describe(plan->engine->device)->max_tensor_bytes / 16 * 16;
    room.size = (size_t)kiln_max(least, plan->range.count ? kiln_min((int64_t)room.size, most) : 0);
    return room;
}

static kiln_range range_of(const kiln_plan *plan, const kiln_lifetime *lifetime, size_t bytes) {
    const kiln_range chunk = plan->engine->chunks.items[lifetime->chunk];
    return fit_range(plan, (kiln_range){chunk.buffer, chunk.offset + lifetime->offset, lifetime->bytes}, bytes);
}

static kiln_range range_of_block(const kiln_plan *plan, int index) {
    const kiln_block *block = &plan->stage.program.blocks.items[index];
    const int whole = kiln_program_whole(&plan->stage.program, index);
    const kiln_lifetime *lifetime = plan->lifetime_of_block[whole];
    const kiln_plan_port *port = plan->port_of_block[whole];
    kiln_range range = {0};
    if (port) /* a tensor's buffer is rounded so */
        range = fit_range(plan, port->range, (size_t)kiln_round_up(kiln_max((int64_t)block->bytes, 1), 16));
    if (lifetime) range = range_of(plan, lifetime, block->bytes);
    if (whole == index) return range;
    return (kiln_range){range.buffer, range.offset + block->start, (size_t)kiln_round_up((int64_t)block->bytes, 4)};
}

static kiln_task_memory memory_of_step(const kiln_plan *plan, size_t index) {
    const kiln_step *step = &plan->stage.program.steps.items[index];
    kiln_task_memory memory = {.fault = plan->engine->fault};
    for (int i = 0; i <= step->input_count; i++)
        memory.blocks[i] = range_of_block(plan, kiln_step_view(step, i)->block);
    if (plan->task_of_step[index] && plan->scratch_of_step[index])
        memory.scratch = range_of(plan, plan->scratch_of_step[index], plan->task_of_step[index]->scratch_bytes);
    return memory;
}

/* `timed` is for depth-first groups. */
static kiln_status record_steps(const kiln_plan *plan, kiln_segment *segment, bool timed, kiln_error *err) {
    size_t count = 0;
    for (size_t i = segment->first; i < segment->end; i++) count += (size_t)plan->task_of_step[i]->launch_count;
    kiln_launch *launches = calloc(count + 1, sizeof *launches), *next = launches;
    if (!launches) return kiln_out_of_memory(err);
    for (size_t first = segment->first, end; first < segment->end; first = end) {
        kiln_fused_group *group = plan->group_of_step[first];
        end = kiln_plan_launch_end(plan, first);
        for (size_t i = first; i < end; i++) {
            const kiln_task_memory memory = memory_of_step(plan, i);
            kiln_task_launches(plan->task_of_step[i], &memory, next);
            next += plan->task_of_step[i]->launch_count;
            if (group) *group->members[i - first].launch = *--next;
        }
        if (group) *next++ = kiln_fused_group_launch(group, timed);
    }
    for (const kiln_launch *launch = launches; launch < next && !kiln_device_is_cpu(plan->engine->device); launch++)
        segment->has_empty_launch |= kiln_launch_is_empty(launch);
    const kiln_status status =
        kiln_device_record(plan->engine->device, launches, (size_t)(next - launches), &segment->recording, err);
    free(launches);
    return status;
}

void kiln_plan_forget_recordings(kiln_plan *plan) {
    for (size_t i = 0; i < plan->segments.count; i++)
        if (plan->segments.items[i].recording)
            kiln_device_forget(plan->engine->device, plan->segments.items[i].recording);
    plan->segments.count = 0;
    plan->generation = 0;
}

static kiln_status record_plan(kiln_plan *plan, kiln_error *err) {
    kiln_plan_forget_recordings(plan);
    KILN_TRY(kiln_engine_reserve(plan->engine, plan->chunk_sizes.items, plan->chunk_sizes.count, plan->may_fault, err));
    const kiln_step *steps = plan->stage.program.steps.items;
    const size_t count = plan->stage.program.steps.count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        const bool on_device = plan->task_of_step[first] != NULL;
        uint64_t flops = 0;
        do {
            for (const size_t launched = kiln_plan_launch_end(plan, end); end < launched;)
                flops += kiln_step_flops(&steps[end++]);
        } while (on_device && end < count && plan->task_of_step[end] && flops < plan->engine->segment_flops);
        if (!KILN_APPEND(plan->segments, (kiln_segment){first, end})) return kiln_out_of_memory(err);
        if (on_device) KILN_TRY(record_steps(plan, &plan->segments.items[plan->segments.count - 1], false, err));
    }
    plan->generation = plan->engine->generation;
    plan->recorded_flops = plan->figures.flops;
    return KILN_OK;
}

static bool is_outdated(const kiln_plan *plan, size_t index) {
    const kiln_program *program = &plan->stage.program;
    const kiln_step *step = &program->steps.items[index];
    for (int i = 0; plan->rebound && i <= step->input_count; i++) {
        const kiln_plan_port *port = plan->port_of_block[kiln_program_whole(program, kiln_step_view(step, i)->block)];
        if (port && port->moved) return true;
    }
    return plan->resized && kiln_plan_step_varies(plan, index);
}

static kiln_status update_segment(const kiln_plan *plan, const kiln_segment *segment, kiln_error *err) {
    if (segment->has_empty_launch) return KILN_UNSUPPORTED;
    size_t position = 0;
    for (size_t first = segment->first, end; first < segment->end; first = end) {
        end = kiln_plan_launch_end(plan, first);
        if (is_outdated(plan, first)) {
            const kiln_task_memory memory = memory_of_step(plan, first);
            kiln_launch launches[KILN_MAX_LAUNCHES];
            kiln_task_launches(plan->task_of_step[first], &memory, launches);
            for (int i = 0; i < plan->task_of_step[first]->launch_count; i++)
                KILN_TRY(kiln_device_update(plan->engine->device, segment->recording, position + (size_t)i,
                                            &launches[i], err));
        }
        /* A group's steps share their last launch. */
        for (size_t i = first; i < end; i++) position += (size_t)plan->task_of_step[i]->launch_count - (i > first);
    }
    return KILN_OK;
}

/* Segments are cut, and a short one is kept to one thread, for the work at the time of recording. */
static kiln_status update_plan(kiln_plan *plan, kiln_error *err) {
    if (plan->generation != plan->engine->generation || plan->figures.flops > 2 * plan->recorded_flops)
        return record_plan(plan, err);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < plan->segments.count && !status; i++)
        if (plan->segments.items[i].recording) status = update_segment(plan, &plan->segments.items[i], err);
    if (status) plan->generation = 0;
    if (status != KILN_UNSUPPORTED) return status;
    plan->update_refused = true;
    return record_plan(plan, err);
}

kiln_status kiln_plan_make_ready(kiln_plan *plan, kiln_error *err) {
    if (plan->generation == plan->engine->generation && !plan->resized && !plan->rebound) return KILN_OK;
    KILN_TRY(update_plan(plan, err));
    for (size_t i = 0; plan->rebound && i < plan->stage.program.blocks.count; i++)
        if (plan->port_of_block[i]) plan->port_of_block[i]->moved = false;
    plan->resized = plan->rebound = false;
    return KILN_OK;
}

/* Maps each of the step's variable blocks once, and runs the CPU's kernel on them. */
static kiln_status run_on_cpu(const kiln_plan *plan, size_t index, kiln_error *err) {
    const kiln_step *step = &plan->stage.program.steps.items[index];
    const kiln_task_memory memory = memory_of_step(plan, index);
    kiln_task task = kiln_task_for(&plan->stage.program, step);
    void *blocks[KILN_MAX_INPUTS + 1] = {0};
    kiln_access mapped[KILN_MAX_INPUTS + 1] = {0};
    kiln_status status = KILN_OK;
    for (int i = 0; i <= step->input_count && !status; i++) {
        const int block = kiln_step_view(step, i)->block;
        if (step->constant_inputs >> i & 1) blocks[i] = (void *)task.constants[i].data;
        for (int earlier = 0; earlier < i; earlier++)
            if (step->inputs[earlier].block == block) blocks[i] = blocks[earlier];
        if (blocks[i]) continue;
        const kiln_access access = block == step->output.block ? KILN_READ_WRITE : KILN_READ;
        status = kiln_device_map(plan->engine->device, memory.blocks[i], access, &blocks[i], err);
        if (!status) mapped[i] = access;
    }
    if (!status) status = kiln_task_run_once(plan->engine->cpu_loader, &task, blocks, err);
    for (int i = 0; i <= step->input_count; i++) {
        if (!mapped[i]) continue;
        const kiln_status unmapped =
            kiln_device_unmap(plan->engine->device, memory.blocks[i], mapped[i], blocks[i], status ? NULL : err);
        if (!status) status = unmapped;
    }
    if (status) kiln_error_at_node(err, step->node);
    return status;
}

static kiln_status time_on_device(const kiln_plan *plan, size_t index, double *seconds, kiln_error *err) {
    kiln_segment alone = {index, kiln_plan_launch_end(plan, index)};
    KILN_TRY(record_steps(plan, &alone, true, err));
    kiln_status status = kiln_device_time(plan->engine->device, alone.recording, seconds, err);
    kiln_device_forget(plan->engine->device, alone.recording);
    if (!status && plan->task_of_step[index]->may_fault) status = kiln_engine_check_fault(plan->engine, err);
    if (status) kiln_error_at_node(err, plan->stage.program.steps.items[index].node);
    return status;
}

static void report_step(const kiln_plan *plan, size_t index, double seconds, const kiln_profiler *profiler) {
    const kiln_step *step = &plan->stage.program.steps.items[index];
    const kiln_task *task = plan->task_of_step[index];
    const kiln_candidate_string kernel = task ? kiln_candidate_text(&task->choice) : (kiln_candidate_string){"host"};
    const kiln_shape_string shape = kiln_shape_text(step->output.rank, step->output.shape);
    profiler->visit(profiler->user, &(kiln_step_profile){step->node->name, step->node->op, kernel.text, shape.text,
                                                         !task, kiln_step_flops(step), seconds * 1e3});
}

static kiln_status run_step_by_step(const kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err) {
    for (size_t first = 0, end; first < plan->stage.program.steps.count; first = end) {
        const kiln_fused_group *group = plan->group_of_step[first];
        const bool on_device = plan->task_of_step[first] != NULL;
        double seconds = -kiln_seconds();
        KILN_TRY(on_device ? time_on_device(plan, first, &seconds, err) : run_on_cpu(plan, first, err));
        if (!on_device) seconds += kiln_seconds();
        end = kiln_plan_launch_end(plan, first);
        for (size_t i = first; profiler && i < end; i++)
            report_step(plan, i, group ? seconds * kiln_fused_group_share(group, (int)(i - first)) : seconds, profiler);
    }
    return KILN_OK;
}

kiln_status kiln_plan_execute(kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err) {
    kiln_tuner_count_run(&plan->engine->tuner, plan->task_of_step, plan->stage.program.steps.count);
    if (profiler) return run_step_by_step(plan, profiler, err);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < plan->segments.count && !status; i++) {
        const kiln_segment *segment = &plan->segments.items[i];
        if (i && (status = kiln_device_finish(plan->engine->device, err))) break;
        if ((status = kiln_engine_check_cancelled(plan->engine, err))) break;
        status = segment->recording ? kiln_device_replay(plan->engine->device, segment->recording, err)
                                    : run_on_cpu(plan, segment->first, err);
    }
    if (!plan->may_fault) return status;
    const kiln_status fault =
        kiln_engine_check_fault(plan->engine, status ? NULL : err); /* it also clears the word for the next run */
    /* The word does not say which step set it; a slower run does. */
    if (fault == KILN_INVALID_ARGUMENT) KILN_TRY(run_step_by_step(plan, NULL, err));
    return status ? status : fault;
}
