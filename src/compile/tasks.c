/* Tasks that plans share, so that a resize gives kernels only to the steps that it changes. */
#include "compile/engine.h"
#include "compile/passes/fold.h"
#include "compile/passes/passes.h"

#include <stdlib.h>
#include <string.h>

enum { GROUP_BYTES = 2 << 20 };

/* It owns all that its task points to, as it may outlive the plan that it was made for. */
typedef struct shared_task {
    kiln_task task; /* first, so that a plan's pointer to it finds the rest */
    size_t references;
    kiln_hash key;
    kiln_tensor *constants[KILN_MAX_INPUTS];
    kiln_step step;
    /* A step that varies with the lengths has a task of its plan's own, which is prepared again for each. */
    uint32_t varying_views;
    uint64_t resize;       /* the engine's count, when that was last done */
    uint64_t chosen_flops; /* the most work that a kernel was chosen for */
    kiln_task replaced;    /* the one with the previous kernel, whose packs may be needed again */
    kiln_view inputs[];    /* and then the instructions */
} shared_task;

static kiln_hash key_of(const kiln_program *program, const kiln_step *step) {
    kiln_hash facts[KILN_MAX_INPUTS + 1] = {0}; /* each view's constant, or the first view in its block */
    for (int i = 0; i <= step->input_count; i++) {
        const int block = kiln_step_view(step, i)->block;
        while (kiln_step_view(step, (int)facts[i].low)->block != block) facts[i].low++;
        if (step->constant_inputs >> i & 1) facts[i] = program->blocks.items[block].identity;
    }
    kiln_hash key = kiln_hash_bytes(facts, (size_t)(step->input_count + 1) * sizeof *facts);
    kiln_step_hash(&key, step);
    return key;
}

static kiln_status hold_constant(kiln_block *block, kiln_tensor **out, kiln_error *err) {
    if (!block->data && block->bytes) return KILN_OK; /* only another session's packs of it are left */
    if (!block->holder) {                             /* it lies in the program's arena */
        KILN_TRY(
            kiln_tensor_create_from(block->data, KILN_U8, 1, &(int64_t){(int64_t)block->bytes}, &block->holder, err));
        block->data = block->holder->data;
    }
    *out = kiln_tensor_retain(block->holder);
    return KILN_OK;
}

static kiln_status create_task(kiln_program *program, const kiln_step *step, kiln_hash key, kiln_task **out,
                               kiln_error *err) {
    const size_t input_bytes = (size_t)step->input_count * sizeof *step->inputs;
    const size_t instruction_bytes = (size_t)step->instruction_count * sizeof *step->instructions;
    shared_task *shared = calloc(1, sizeof *shared + input_bytes + instruction_bytes);
    if (!shared) return kiln_out_of_memory(err);
    *shared = (shared_task){.references = 1, .key = key, .step = *step, .chosen_flops = kiln_step_flops(step)};
    *out = &shared->task;
    shared->step.inputs = memcpy(shared->inputs, step->inputs, input_bytes);
    shared->step.instructions = (kiln_instruction *)(shared->inputs + step->input_count);
    if (instruction_bytes) memcpy(shared->step.instructions, step->instructions, instruction_bytes);
    for (int i = 0; i < step->input_count; i++)
        if (step->constant_inputs >> i & 1)
            KILN_TRY(hold_constant(&program->blocks.items[step->inputs[i].block], &shared->constants[i], err));
    shared->task = kiln_task_for(program, &shared->step);
    return KILN_OK;
}

/* Folded weights are of no use once they are packed or uploaded. Another length may need another pack, so a varying
 * step keeps those that cost no memory, and those that it sees a varying part of. */
static void release_constants(shared_task *shared, kiln_task *task) {
    for (int i = 0; i < KILN_MAX_INPUTS; i++) {
        const kiln_tensor *source = shared->constants[i];
        if (!source || (task->constants_bound | shared->varying_views) >> i & 1 ||
            (shared->varying_views && source->file))
            continue;
        kiln_tensor_release(shared->constants[i]);
        shared->constants[i] = NULL;
        task->constants[i].data = NULL;
    }
}

/* Keeps only the constants that steps that fall back to the CPU read. Tasks hold on to what they need themselves. */
static void forget_constants(kiln_program *program, kiln_task *const *tasks) {
    const size_t mark = ++program->visits;
    for (size_t i = 0; i < program->steps.count; i++)
        for (int input = 0; !tasks[i] && input < program->steps.items[i].input_count; input++)
            program->blocks.items[program->steps.items[i].inputs[input].block].visit = mark;
    for (size_t i = 0; i < program->blocks.count; i++)
        if (program->blocks.items[i].visit != mark) kiln_block_forget(&program->blocks.items[i]);
}

/* Tasks are prepared a few at a time, so that the folded weights and their packs are not all in memory together. */
static size_t end_of_group(const kiln_task *tasks, size_t first, size_t count) {
    size_t end = first;
    for (size_t bytes = 0; end < count && bytes < GROUP_BYTES; end++)
        for (int i = 0; i < tasks[end].step->input_count; i++)
            bytes += tasks[end].constants[i].file ? 0 : tasks[end].constants[i].bytes;
    return end;
}

/* The tuner and the loader work on tasks side by side in one list. */
static kiln_status prepare(kiln_engine *engine, shared_task *const *fresh, size_t count, bool tune, kiln_error *err) {
    kiln_task *tasks = calloc(count, sizeof *tasks);
    if (!tasks) return kiln_out_of_memory(err);
    for (size_t i = 0; i < count; i++) tasks[i] = fresh[i]->task;
    kiln_status status = tune ? kiln_tune(&engine->tuner, tasks, count, err) : KILN_OK;
    if (!status) kiln_tasks_load(engine->loader, tasks, count);
    kiln_tasks_expect(engine->loader, tasks, count);
    for (size_t done = 0; done < count && !status;) {
        const size_t end = end_of_group(tasks, done, count);
        status = kiln_engine_check_cancelled(engine, err);
        if (!status) status = kiln_tasks_prepare(engine->loader, tasks + done, end - done, err);
        for (; done < end; done++) release_constants(fresh[done], &tasks[done]);
    }
    kiln_tasks_expect(engine->loader, NULL, 0);
    kiln_cache_save(kiln_loader_cache(engine->loader));
    for (size_t i = 0; i < count; i++) {
        fresh[i]->task = tasks[i];
        if (status || fresh[i]->varying_views) continue;
        if (!kiln_table_put(&engine->tasks, fresh[i]->key, fresh[i])) status = kiln_out_of_memory(err);
    }
    free(tasks);
    if (tune) engine->steps_planned += count;
    return status;
}

kiln_status kiln_engine_find_tasks(kiln_engine *engine, kiln_program *program, const kiln_length_range *range,
                                   const kiln_candidate *kernels, kiln_task **tasks, kiln_error *err) {
    KILN_ARRAY_OF(shared_task *) fresh = {0};
    kiln_table varying_tasks = {0};
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < program->steps.count && !status; i++) {
        const kiln_step *step = &program->steps.items[i];
        kiln_hash key = key_of(program, step);
        const uint32_t varying = range->count ? range->varying_views[i] : 0;
        if (varying) kiln_hash_add(&key, &range->step_keys[i], sizeof *range->step_keys);
        shared_task *known = kiln_table_find(varying ? &varying_tasks : &engine->tasks, key);
        if (known) {
            known->references++;
            tasks[i] = &known->task;
        } else if (kiln_device_has_kernel(kiln_device_capabilities(engine->device), step)) {
            status = create_task(program, step, key, &tasks[i], err);
            if (!status) ((shared_task *)tasks[i])->varying_views = varying;
            if (!status && kernels) tasks[i]->choice = kernels[i];
            if (!status && !(KILN_APPEND(fresh, (shared_task *)tasks[i]) &&
                             (!varying || kiln_table_put(&varying_tasks, key, tasks[i]))))
                status = kiln_out_of_memory(err);
        }
    }
    kiln_table_free(&varying_tasks);
    if (!status) forget_constants(program, tasks);
    if (!status && fresh.count) status = prepare(engine, fresh.items, fresh.count, !kernels, err);
    free(fresh.items);
    return status;
}

kiln_tensor *kiln_engine_held_constant(const kiln_task *task, int input) {
    return ((const shared_task *)task)->constants[input];
}

/* ---- Other lengths ---- */

static bool is_same_kernel(const kiln_candidate *x, const kiln_candidate *y) {
    return x->family == y->family && !memcmp(x->parameters, y->parameters, sizeof x->parameters);
}

static const kiln_candidate *find_kernel(const kiln_candidates *candidates, const kiln_candidate *kernel) {
    for (int i = 0; i < candidates->count; i++)
        if (is_same_kernel(&candidates->items[i], kernel)) return &candidates->items[i];
    return NULL;
}

/* A GPU's families say so themselves when they are asked to prepare a step that they cannot run. */
static bool may_keep_kernel(const kiln_engine *engine, const kiln_task *task) {
    const kiln_family *family = task->choice.family;
    if (!kiln_device_is_cpu(engine->device) || family->plain) return true;
    kiln_candidates offered;
    offered.count = 0;
    family->propose(family, task->step, kiln_device_capabilities(engine->device), &offered);
    return find_kernel(&offered, &task->choice);
}

/* Prepares the task again with this kernel. If that fails, the task keeps its kernel and packs. */
static kiln_status try_kernel(kiln_engine *engine, shared_task *shared, kiln_candidate kernel) {
    kiln_task *task = &shared->task;
    if (is_same_kernel(&kernel, &task->choice) && kiln_task_refresh(engine->loader, task, shared->varying_views))
        return KILN_OK;
    kiln_task next = {.step = task->step, .choice = kernel, .usage = task->usage};
    memcpy(next.constants, task->constants, sizeof next.constants);
    kiln_status status = kiln_tasks_prepare(engine->loader, &next, 1, NULL);
    bool usable = true;
    if (!status && !kiln_device_is_cpu(engine->device) &&
        !kiln_hash_equal(kiln_task_source_hash(&next), kiln_task_source_hash(task)))
        status = kiln_tuner_check(&engine->tuner, &next, &usable, NULL);
    if (status || !usable) {
        kiln_task_release(engine->loader, &next);
        return status ? status : KILN_UNSUPPORTED;
    }
    if (is_same_kernel(&kernel, &task->choice)) {
        kiln_task_release(engine->loader, task);
    } else {
        kiln_task_release(engine->loader, &shared->replaced);
        shared->replaced = *task;
    }
    *task = next;
    return KILN_OK;
}

static bool has_same_views(const kiln_step *step, const kiln_step *other) {
    for (int i = 0; i <= step->input_count; i++) {
        const kiln_view *x = kiln_step_view(step, i), *y = kiln_step_view(other, i);
        if (x->offset != y->offset || !kiln_shape_equal(x->rank, x->shape, y->rank, y->shape) ||
            !kiln_shape_equal(x->rank, x->stride, y->rank, y->stride))
            return false;
    }
    return true;
}

/* The kernel stays, unless it cannot run the step, or the work has doubled and the estimates favour another by far. */
bool kiln_engine_resize_task(kiln_engine *engine, const kiln_step *step, double least_saving, kiln_task *task) {
    enum { MOST_TRIED = 4 };
    shared_task *shared = (shared_task *)task;
    if (shared->resize == engine->resizes) return has_same_views(step, &shared->step); /* spaced rows could differ */
    shared->resize = engine->resizes;
    kiln_instruction *instructions = shared->step.instructions;
    shared->step = *step;
    shared->step.inputs = memcpy(shared->inputs, step->inputs, (size_t)step->input_count * sizeof *step->inputs);
    shared->step.instructions = instructions;

    const uint64_t flops = kiln_step_flops(step);
    const bool outgrown = flops > 2 * shared->chosen_flops;
    if (!outgrown && may_keep_kernel(engine, task) && !try_kernel(engine, shared, task->choice)) return true;
    if (outgrown) shared->chosen_flops = flops;
    kiln_candidates candidates;
    kiln_candidates_find(task->step, kiln_device_capabilities(engine->device), &candidates);
    const kiln_candidate *own = find_kernel(&candidates, &task->choice), *best = candidates.items;
    const kiln_candidate *earlier = find_kernel(&candidates, &shared->replaced.choice);
    if (own && own->seconds > 1.5 * best->seconds + least_saving && !try_kernel(engine, shared, *best)) return true;
    if ((own && !try_kernel(engine, shared, *own)) || (earlier && !try_kernel(engine, shared, *earlier))) return true;
    for (int i = 0; i < candidates.count && i < MOST_TRIED; i++)
        if (candidates.items[i].seconds < 2 * best->seconds && !try_kernel(engine, shared, candidates.items[i]))
            return true;
    return false;
}

void kiln_engine_release_task(kiln_engine *engine, kiln_task *task) {
    shared_task *shared = (shared_task *)task;
    if (!shared || --shared->references) return;
    if (kiln_table_find(&engine->tasks, shared->key) == shared) kiln_table_remove(&engine->tasks, shared->key);
    kiln_task_release(engine->loader, task);
    kiln_task_release(engine->loader, &shared->replaced);
    for (int i = 0; i < KILN_MAX_INPUTS; i++) kiln_tensor_release(shared->constants[i]);
    free(shared);
}
