/* Common subexpression elimination. Each layer of a transformer works out the same mask and rotations for itself. */
#include "compile/passes/passes.h"

#include <stdlib.h>

static bool is_repeatable(const kiln_program *program, const kiln_uses *uses, const kiln_step *step) {
    const kiln_block *blocks = program->blocks.items;
    for (int i = 0; i <= step->input_count; i++)
        if (blocks[kiln_step_view(step, i)->block].mutated) return false;
    return (step->primitive == KILN_MAP || step->primitive == KILN_GATHER) &&
           blocks[step->output.block].role == KILN_BLOCK_TEMPORARY && uses[step->output.block].writer_count == 1 &&
           kiln_view_covers_block(program, &step->output);
}

static kiln_hash key_of(const kiln_program *program, const kiln_step *step) {
    kiln_hash sources[KILN_MAX_INPUTS] = {0};
    for (int i = 0; i < step->input_count; i++) {
        const int block = step->inputs[i].block;
        sources[i] =
            step->constant_inputs >> i & 1 ? program->blocks.items[block].identity : (kiln_hash){(uint64_t)block};
    }
    kiln_hash key = kiln_hash_bytes(sources, (size_t)step->input_count * sizeof *sources);
    kiln_step_hash(&key, step);
    return key;
}

kiln_status kiln_remove_repeated_steps(kiln_program *program, kiln_error *err) {
    for (size_t i = 0; i < program->blocks.count; i++)
        if (program->blocks.items[i].whole) return KILN_OK; /* a block's uses are then not all listed under it */
    kiln_uses *uses = kiln_uses_find(program);
    int *replacement = calloc(program->blocks.count + 1, sizeof *replacement);
    kiln_table known = {0};
    bool done = uses && replacement;
    for (size_t index = 0; index < program->steps.count && done; index++) {
        kiln_step *step = &program->steps.items[index];
        for (kiln_view *input = step->inputs; input < step->inputs + step->input_count; input++)
            if (replacement[input->block]) input->block = replacement[input->block];
        if (!is_repeatable(program, uses, step)) continue;
        const kiln_hash key = key_of(program, step);
        const kiln_step *earlier = kiln_table_find(&known, key);
        if (earlier) {
            replacement[step->output.block] = earlier->output.block;
            step->output.block = 0;
        } else {
            done = kiln_table_put(&known, key, step);
        }
    }
    kiln_table_free(&known);
    free(replacement);
    free(uses);
    return done ? KILN_OK : kiln_out_of_memory(err);
}
