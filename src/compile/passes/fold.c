#include "compile/passes/fold.h"

#include "tune/signature.h"

#include <stdlib.h>

static int compare_indices(const void *a, const void *b) {
    const size_t x = *(const size_t *)a, y = *(const size_t *)b;
    return (x > y) - (x < y);
}

static bool reach(kiln_program *program, size_t index, kiln_indices *steps) {
    kiln_block *block = &program->blocks.items[index];
    if (block->data || block->visit == program->visits) return true;
    block->visit = program->visits;
    for (const kiln_writer *writer = block->writers; writer; writer = writer->earlier)
        if (!KILN_APPEND(*steps, writer->step)) return false;
    return true;
}

kiln_status kiln_steps_behind(kiln_program *program, const size_t *blocks, size_t count, kiln_indices *steps,
                              kiln_error *err) {
    program->visits++;
    for (size_t i = 0; i < count; i++)
        if (!reach(program, blocks[i], steps)) return kiln_out_of_memory(err);
    for (size_t i = 0; i < steps->count; i++) {
        const kiln_step *step = &program->steps.items[steps->items[i]];
        for (int input = 0; input < step->input_count; input++)
            if (!reach(program, (size_t)step->inputs[input].block, steps)) return kiln_out_of_memory(err);
    }
    if (steps->count) qsort(steps->items, steps->count, sizeof *steps->items, compare_indices);
    return KILN_OK;
}

uint32_t kiln_constant_inputs(const kiln_program *program, const kiln_step *step) {
    uint32_t mask = 0;
    for (int i = 0; i < step->input_count; i++)
        if (program->blocks.items[step->inputs[i].block].role == KILN_BLOCK_CONSTANT) mask |= 1U << i;
    return mask;
}

kiln_task kiln_task_for(const kiln_program *program, const kiln_step *step) {
    kiln_task task = {.step = step};
    for (int i = 0; i < step->input_count; i++) {
        const kiln_block *block = &program->blocks.items[step->inputs[i].block];
        if (step->constant_inputs >> i & 1)
            task.constants[i] = (kiln_constant_block){block->data, block->bytes, block->identity,
                                                      block->holder ? block->holder->file : NULL};
    }
    return task;
}

static kiln_status give_memory(kiln_block *block, kiln_error *err) {
    if (block->data) return KILN_OK;
    KILN_TRY(kiln_tensor_allocate(KILN_U8, 1, &(int64_t){(int64_t)block->bytes}, &block->holder, err));
    block->data = block->holder->data;
    return KILN_OK;
}

static kiln_status run_step(kiln_program *program, kiln_loader *host, kiln_step *step, kiln_error *err) {
    void *memory[KILN_MAX_INPUTS + 1];
    for (int i = 0; i <= step->input_count; i++) {
        kiln_block *block = &program->blocks.items[kiln_step_view(step, i)->block];
        KILN_TRY(give_memory(block, err)); /* for the output, and for an empty input that nothing wrote */
        memory[i] = (void *)block->data;
    }
    step->constant_inputs = kiln_constant_inputs(program, step);
    kiln_task task = kiln_task_for(program, step);
    return kiln_task_run_once(host, &task, memory, err);
}

/* For each block that the steps compute on the way, one more than the position of the last that reads it. */
static size_t *find_last_uses(const kiln_program *program, const kiln_indices *steps, const size_t *kept,
                              size_t count) {
    size_t *last_use = calloc(program->blocks.count, sizeof *last_use);
    if (!last_use) return NULL;
    for (size_t i = 0; i < steps->count; i++) {
        const kiln_step *step = &program->steps.items[steps->items[i]];
        for (int input = 0; input < step->input_count; input++)
            if (!program->blocks.items[step->inputs[input].block].data) last_use[step->inputs[input].block] = i + 1;
    }
    for (size_t i = 0; i < count; i++) last_use[kept[i]] = 0;
    return last_use;
}

/* Before any of them runs, so that a refusal is quick. */
static kiln_status spend_on_steps(kiln_program *program, const kiln_indices *steps, bool name_node, kiln_error *err) {
    for (size_t i = 0; i < steps->count; i++) {
        const kiln_step *step = &program->steps.items[steps->items[i]];
        const double elements = (double)kiln_view_count(&step->output);
        const double operations = program->is_evaluated ? 0 : kiln_step_work(step);
        const kiln_status status =
            kiln_program_spend(program, elements * (double)kiln_type_size(step->output.type), operations, err);
        if (status && name_node) kiln_error_at_node(err, step->node);
        if (status) return status;
    }
    return KILN_OK;
}

kiln_status kiln_fold(kiln_program *program, kiln_loader *host, const size_t *blocks, size_t count, bool keep_all,
                      kiln_error *err) {
    kiln_indices steps = {0};
    size_t *last_use = NULL;
    kiln_status status = kiln_steps_behind(program, blocks, count, &steps, err);
    if (!status) status = spend_on_steps(program, &steps, !keep_all, err);
    if (!status && !keep_all && steps.count && !(last_use = find_last_uses(program, &steps, blocks, count)))
        status = kiln_out_of_memory(err);
    for (size_t i = 0; i < steps.count && !status; i++) {
        kiln_step *step = &program->steps.items[steps.items[i]];
        status = run_step(program, host, step, err);
        if (status && !keep_all) kiln_error_at_node(err, step->node); /* else a lowering is under way, and names it */
        for (int input = 0; last_use && input < step->input_count; input++)
            if (last_use[step->inputs[input].block] == i + 1)
                kiln_block_forget(&program->blocks.items[step->inputs[input].block]);
    }
    for (size_t i = 0; i < count && !status; i++) status = give_memory(&program->blocks.items[blocks[i]], err);
    free(last_use);
    free(steps.items);
    return status;
}
