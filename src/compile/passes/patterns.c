#include "compile/passes/patterns.h"

#include <stdlib.h>

kiln_step *kiln_match_writer(const kiln_matcher *m, const kiln_view *view) {
    const kiln_uses *uses = &m->uses[view->block];
    if (uses->writer_count != 1 || m->program->blocks.items[view->block].mutated) return NULL;
    kiln_step *writer = &m->program->steps.items[uses->writers[0]];
    const bool whole = writer->output.block == view->block && kiln_view_covers_block(m->program, &writer->output);
    return whole && writer->output.type == view->type ? writer : NULL;
}

kiln_status kiln_match_replace(const kiln_matcher *m, kiln_step *step, const kiln_step *replacement) {
    kiln_view *inputs =
        kiln_arena_copy(&m->program->arena, replacement->inputs, (size_t)replacement->input_count, sizeof *inputs);
    if (!inputs) return kiln_out_of_memory(m->err);
    *step = *replacement;
    step->inputs = inputs;
    return KILN_OK;
}

kiln_status kiln_match_steps(kiln_program *program, const kiln_target *target,
                             kiln_status (*rewrite)(const kiln_matcher *, kiln_step *), kiln_error *err) {
    kiln_uses *uses = kiln_uses_find(program);
    bool *needed = calloc(program->blocks.count + 1, sizeof *needed);
    const kiln_matcher m = {program, target, uses, err};
    kiln_status status = uses && needed ? KILN_OK : kiln_out_of_memory(err);
    for (size_t i = 0; i < program->steps.count && !status; i++)
        if (!kiln_step_is_removed(&program->steps.items[i])) status = rewrite(&m, &program->steps.items[i]);
    if (!status) kiln_remove_unneeded(program, needed);
    free(needed);
    free(uses);
    return status;
}
