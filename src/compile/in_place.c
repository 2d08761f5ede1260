/* Outputs that begin as a copy of an input, as a key-value cache does. Where the output is computed in the input's own
 * memory, that copy is dropped, and a run costs only what it adds. */
#include "compile/stage.h"

#include <stdlib.h>
#include <string.h>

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

static void close_up_steps(kiln_program *program) {
    size_t kept = 0;
    for (size_t i = 0; i < program->steps.count; i++)
        if (!kiln_step_is_removed(&program->steps.items[i])) program->steps.items[kept++] = program->steps.items[i];
    program->steps.count = kept;
}

static kiln_status compute_in_place(kiln_stage *stage, kiln_error *err) {
    kiln_uses *uses = NULL;
    for (const kiln_stage_io *input = stage->inputs.items; input < stage->inputs.items + stage->inputs.count; input++) {
        if (!input->overwritten_by || stage->read_until[input->value] > stage->end) continue;
        if (!uses && !(uses = kiln_uses_find(&stage->program))) return kiln_out_of_memory(err);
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
    KILN_TRY(compute_in_place(stage, err));
    drop_unread_inputs(stage);
    return KILN_OK;
}
