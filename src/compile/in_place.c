/* Outputs that begin as a copy of an input, as a key-value cache does. Where the output is computed in the input's own
 * memory, or extends it there, that copy is dropped, and a run costs only what it adds. */
#include "compile/stage.h"
#include "tensor/growing.h"

#include <stdlib.h>

/* The step that copies all of an input to the same places in an output, if nothing else reads the input. A run may be
 * repeated after a failure, so the output's other writers must not add to what they find. */
static kiln_step *find_copy(const kiln_program *program, const kiln_uses *uses, const kiln_view *input,
                            const kiln_view *output) {
    const kiln_uses *reads = &uses[input->block], *writes = &uses[output->block];
    if (!input->block || !output->block || reads->reader_count != 1 || !writes->writer_count) return NULL;
    kiln_step *copy = &program->steps.items[reads->readers[0]];
    kiln_view from = copy->inputs[0];
    from.block = output->block;
    if (reads->readers[0] != writes->writers[0] || !kiln_step_is_copy(copy) || !kiln_view_equal(&from, &copy->output) ||
        !kiln_view_covers_block(program, &copy->output))
        return NULL;
    for (int i = 1; i < writes->writer_count; i++) {
        const kiln_step *writer = &program->steps.items[writes->writers[i]];
        if (writer->primitive != KILN_SCATTER || writer->indexing.reduction != KILN_REPLACE) return NULL;
    }
    return copy;
}

/* The view in rows that are `pitch` apart. False if it runs across the end of a row. */
static bool space_view(kiln_view *view, int64_t row, int64_t pitch) {
    int64_t low = view->offset % row, high = low;
    view->offset = view->offset / row * pitch + low;
    for (int i = 0; i < view->rank; i++) {
        const int64_t reach = (view->shape[i] - 1) * view->stride[i];
        if (view->stride[i] % row == 0)
            view->stride[i] = view->stride[i] / row * pitch;
        else if (reach > 0)
            high += reach;
        else
            low += reach;
    }
    return low >= 0 && high < row;
}

/* Whether the step can use the output in spaced rows, as it is made to if `apply` is set. */
static bool space_step(kiln_step *step, const kiln_view *output, int64_t rows, bool apply) {
    const int64_t row = kiln_view_count(output) / rows;
    for (int i = 0; i <= step->input_count; i++) {
        kiln_view *view = i < step->input_count ? &step->inputs[i] : &step->output;
        if (view->block != output->block) continue;
        kiln_view spaced = *view;
        if (kiln_step_indexes(step, i) || step->primitive == KILN_CALL || step->primitive == KILN_RESAMPLE ||
            kiln_type_size(view->type) != kiln_type_size(output->type) ||
            !space_view(&spaced, row, kiln_growing_pitch(row)))
            return false;
        if (apply) *view = spaced;
    }
    return true;
}

/* If the input's one reader copies it to the start of each row of an output, how many rows there are; else 0. */
static int64_t count_rows(const kiln_step *copy, const kiln_view *input, const kiln_view *output) {
    int axis = 0;
    while (axis < input->rank && input->shape[axis] == output->shape[axis]) axis++;
    if (input->type != output->type || input->rank != output->rank || axis == input->rank ||
        !kiln_shape_equal(input->rank - axis - 1, input->shape + axis + 1, input->rank - axis - 1,
                          output->shape + axis + 1))
        return 0;
    kiln_view from = *input, to = *output;
    to.shape[axis] = from.shape[axis];
    kiln_views_simplify((kiln_view *[]){&to, &from}, 2);
    const bool appends =
        kiln_step_is_copy(copy) && kiln_view_equal(&from, copy->inputs) && kiln_view_equal(&to, &copy->output);
    return appends ? kiln_extent(*input, 0, axis) : 0;
}

static void grow_in_place(kiln_stage *stage, const kiln_uses *uses, const kiln_stage_io *input) {
    kiln_program *program = &stage->program;
    if (!input->view.block || uses[input->view.block].reader_count != 1) return;
    kiln_step *copy = &program->steps.items[uses[input->view.block].readers[0]];
    for (kiln_stage_io *output = stage->outputs.items; output < stage->outputs.items + stage->outputs.count; output++) {
        const int block = output->view.block;
        if (!block || block != copy->output.block || output->item >= 0 || program->blocks.items[block].mutated)
            continue;
        int64_t rows = count_rows(copy, &input->view, &output->view);
        for (int use = 0; rows && use < uses[block].reader_count + uses[block].writer_count; use++)
            if (!space_step(&program->steps.items[uses[block].readers[use]], &output->view, rows, false)) rows = 0;
        int axis = 0;
        while (rows && input->view.shape[axis] == output->view.shape[axis]) axis++;
        if (!rows || !(input->open >> axis & 1)) return;
        copy->output.block = 0;
        output->in_place_of = input->value + 1;
        output->growing_rows = rows;
    }
}

bool kiln_stage_space_rows(kiln_stage *stage) {
    kiln_program *program = &stage->program;
    bool grows = false;
    const size_t mark = ++program->visits;
    for (size_t i = 0; i < stage->outputs.count; i++) {
        const kiln_stage_io *output = &stage->outputs.items[i];
        if (!output->growing_rows) continue;
        kiln_block *block = &program->blocks.items[output->view.block];
        const int64_t pitch = kiln_growing_pitch(kiln_view_count(&output->view) / output->growing_rows);
        block->bytes = (size_t)(output->growing_rows * pitch) * kiln_type_size(output->view.type);
        block->visit = mark;
        block->input = i;
        grows = true;
    }
    for (size_t index = 0; grows && index < program->steps.count; index++) {
        kiln_step *step = &program->steps.items[index];
        for (int i = 0; i <= step->input_count; i++) {
            const int number = kiln_step_view(step, i)->block;
            const kiln_block *block = &program->blocks.items[number];
            bool first = block->visit == mark;
            for (int earlier = 0; first && earlier < i; earlier++) first = step->inputs[earlier].block != number;
            const kiln_stage_io *output = first ? &stage->outputs.items[block->input] : NULL;
            if (output && !space_step(step, &output->view, output->growing_rows, true)) return false;
        }
    }
    return true;
}

static void close_up_steps(kiln_program *program) {
    size_t kept = 0;
    for (size_t i = 0; i < program->steps.count; i++)
        if (!kiln_step_is_removed(&program->steps.items[i])) program->steps.items[kept++] = program->steps.items[i];
    program->steps.count = kept;
}

/* The rows are spaced anew for each length, from the numbers that the range rewrites, so their length must be one. */
static bool grows_by_length(const kiln_stage *stage, const kiln_stage_io *input) {
    return stage->for_cpu && input->open && !input->contents && input->item < 0;
}

static kiln_status compute_in_place(kiln_stage *stage, kiln_error *err) {
    kiln_uses *uses = NULL;
    for (const kiln_stage_io *input = stage->inputs.items; input < stage->inputs.items + stage->inputs.count; input++) {
        const bool grows = input->overwritten_by == KILN_MAY_GROW && grows_by_length(stage, input);
        if ((input->overwritten_by <= 0 && !grows) || stage->read_until[input->value] > stage->end) continue;
        if (!uses && !(uses = kiln_uses_find(&stage->program))) return kiln_out_of_memory(err);
        if (grows) grow_in_place(stage, uses, input);
        for (kiln_stage_io *output = stage->outputs.items; output < stage->outputs.items + stage->outputs.count;
             output++) {
            if (output->value != input->overwritten_by - 1 || output->item >= 0 ||
                output->view.type != input->view.type ||
                !kiln_shape_equal(output->view.rank, output->view.shape, input->view.rank, input->view.shape))
                continue;
            kiln_step *copy = find_copy(&stage->program, uses, &input->view, &output->view);
            if (!copy) continue;
            copy->output.block = 0;
            output->in_place_of = input->value + 1;
        }
    }
    if (uses) close_up_steps(&stage->program);
    free(uses);
    return KILN_OK;
}

/* An input that only gave its shape need not be brought to the device. */
static void drop_unread_inputs(kiln_stage *stage) {
    kiln_program *program = &stage->program;
    const size_t mark = ++program->visits;
    for (const kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++)
        for (int input = 0; input < step->input_count; input++)
            program->blocks.items[kiln_program_whole(program, step->inputs[input].block)].visit = mark;
    for (size_t i = 0; i < stage->inputs.count; i++) {
        kiln_view *view = &stage->inputs.items[i].view;
        if (view->block && program->blocks.items[view->block].visit != mark) view->block = 0;
    }
    size_t kept = 0;
    for (size_t i = 0; i < stage->parameters.count; i++)
        if (program->blocks.items[stage->parameters.items[i].view.block].visit == mark)
            stage->parameters.items[kept++] = stage->parameters.items[i];
    stage->parameters.count = kept;
}

kiln_status kiln_stage_optimize(kiln_stage *stage, const kiln_target *target, kiln_loader *cpu_loader,
                                kiln_error *err) {
    KILN_TRY(kiln_optimize(&stage->program, target, cpu_loader, err));
    if (target->optimization == KILN_OPTIMIZE_ALL) KILN_TRY(kiln_remove_repeated_steps(&stage->program, err));
    close_up_steps(&stage->program);
    KILN_TRY(compute_in_place(stage, err));
    drop_unread_inputs(stage);
    return KILN_OK;
}
