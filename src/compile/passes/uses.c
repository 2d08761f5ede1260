/* Questions that several passes ask. */
#include "compile/passes/passes.h"

#include <stdlib.h>

bool kiln_is_first_of_block(const kiln_step *step, int index) {
    for (int i = 0; i < index; i++)
        if (step->inputs[i].block == step->inputs[index].block) return false;
    return true;
}

/* Counts the uses, and lists them where there is room. */
static void note_uses(const kiln_program *program, kiln_uses *uses) {
    for (int index = 0; (size_t)index < program->steps.count; index++) {
        const kiln_step *step = &program->steps.items[index];
        if (kiln_step_is_removed(step)) continue;
        for (int i = 0; i < step->input_count; i++) {
            kiln_uses *read = &uses[step->inputs[i].block];
            if (!kiln_is_first_of_block(step, i)) continue;
            if (read->readers) read->readers[read->reader_count] = index;
            read->reader_count++;
        }
        kiln_uses *written = &uses[step->output.block];
        if (written->writers) written->writers[written->writer_count] = index;
        written->writer_count++;
    }
}

kiln_uses *kiln_uses_find(const kiln_program *program) {
    size_t entries = 1;
    for (size_t i = 0; i < program->steps.count; i++) entries += (size_t)program->steps.items[i].input_count + 1;
    kiln_uses *uses = calloc(1, (program->blocks.count + 1) * sizeof *uses + entries * sizeof(int));
    if (!uses) return NULL;
    note_uses(program, uses);
    int *next = (int *)(uses + program->blocks.count + 1);
    for (size_t i = 0; i < program->blocks.count; i++) {
        const kiln_uses counted = uses[i];
        uses[i] = (kiln_uses){.readers = next, .writers = next + counted.reader_count};
        next += counted.reader_count + counted.writer_count;
    }
    note_uses(program, uses);
    return uses;
}

bool kiln_step_is_copy(const kiln_step *step) {
    return step->primitive == KILN_MAP && step->instruction_count == 1 && step->instructions[0].op == KILN_OP_LOAD &&
           step->inputs[0].type == step->output.type;
}

void kiln_views_simplify(kiln_view *const *views, int count) {
    int order[KILN_MAX_RANK];
    kiln_view_memory_order(views[0], order);
    for (int v = 0; v < count; v++) {
        const kiln_view given = *views[v];
        for (int i = 0; i < given.rank; i++) {
            views[v]->shape[i] = given.shape[order[i]];
            views[v]->stride[i] = given.stride[order[i]];
        }
    }
    kiln_views_join_axes(views, count, 0, views[0]->rank);
}

bool kiln_view_covers_block(const kiln_program *program, const kiln_view *view) {
    kiln_view flat = *view;
    kiln_views_simplify((kiln_view *[]){&flat}, 1);
    return !flat.offset && kiln_view_is_dense(&flat) &&
           (size_t)kiln_view_count(&flat) * kiln_type_size(flat.type) == program->blocks.items[flat.block].bytes;
}

void kiln_retype_block(kiln_program *program, const kiln_uses *uses, int block, kiln_type type) {
    const kiln_uses *own = &uses[block];
    kiln_block *resized = &program->blocks.items[block];
    resized->bytes =
        resized->bytes / kiln_type_size(program->steps.items[own->writers[0]].output.type) * kiln_type_size(type);
    for (int i = 0; i < own->writer_count; i++) program->steps.items[own->writers[i]].output.type = type;
    for (int i = 0; i < own->reader_count; i++) {
        kiln_step *reader = &program->steps.items[own->readers[i]];
        for (int input = 0; input < reader->input_count; input++)
            if (reader->inputs[input].block == block) reader->inputs[input].type = type;
    }
}

bool kiln_device_has_kernel(const kiln_capabilities *device, const kiln_step *step) {
    if (device->language == KILN_LANGUAGE_HOST) return true;
    kiln_candidates candidates;
    kiln_candidates_find(step, device, &candidates);
    return kiln_candidates_best(&candidates) != NULL;
}

bool kiln_program_add_copy_of(kiln_program *program, const kiln_step *step) {
    kiln_step copy = *step;
    copy.inputs = kiln_arena_copy(&program->arena, step->inputs, (size_t)step->input_count, sizeof *step->inputs);
    copy.instructions = kiln_arena_copy(&program->arena, step->instructions, (size_t)step->instruction_count,
                                        sizeof *step->instructions);
    return copy.inputs && copy.instructions && KILN_APPEND(program->steps, copy);
}
