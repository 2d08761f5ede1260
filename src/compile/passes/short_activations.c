/* 16-bit activations on the CPU. Depth-first fusion keeps most activations in the cache, where f32 costs no more. But
 * one that waits for its own global pooling, as in squeeze-and-excite or an instance norm, goes to DRAM whole, and the
 * map that reads it back does little but wait. So a 16-bit copy goes there instead, and the f32 tensors on either side
 * become windows of their fused groups. */
#include "compile/passes/passes.h"

#include <stdlib.h>

typedef struct short_copy {
    size_t after;    /* the step that reduces the block's lines; 0 if the block has no copy */
    kiln_view lines; /* of the copy, once its step is added */
} short_copy;

/* Whether the step is one of kiln_reduce_lines_first()'s, on one picture that the cache cannot hold. */
static bool reduces_large_picture(const kiln_program *program, const kiln_step *step, const kiln_step *next) {
    if (step->primitive != KILN_REDUCE || next->primitive != KILN_REDUCE || next->inputs->block != step->output.block)
        return false;
    const kiln_view *x = step->inputs;
    const kiln_block *block = &program->blocks.items[x->block];
    return (double)block->bytes > KILN_HOST_CACHE_BYTES && block->role == KILN_BLOCK_TEMPORARY && !block->mutated &&
           x->type == KILN_F32 && x->rank == 3 && x->stride[0] == x->shape[1] * x->shape[2] && x->shape[0] > 1 &&
           kiln_view_count(&next->output) == x->shape[1] && kiln_view_covers_block(program, x);
}

/* Whether a fused group can widen the block for the step, a few lines at a time. A convolution would hide the wait for
 * memory anyway. */
static bool maps_in_order(const kiln_step *step, int block) {
    for (int i = 0; i < step->input_count; i++)
        if (step->inputs[i].block == block && !kiln_view_is_dense(&step->inputs[i])) return false;
    return step->primitive == KILN_MAP;
}

static bool is_then_read_by_maps(const kiln_program *program, const kiln_uses *uses, int block, size_t after) {
    const kiln_uses *own = &uses[block];
    int i = own->reader_count - 1;
    for (; (size_t)own->readers[i] > after; i--)
        if (!maps_in_order(&program->steps.items[own->readers[i]], block)) return false;
    return i < own->reader_count - 1;
}

/* Appends a step that converts `from` to a new block, and gives that block's view. */
static bool convert(kiln_program *program, const kiln_node *node, kiln_builtin builtin, kiln_view from, kiln_view *to) {
    const bool narrows = builtin == KILN_BUILTIN_NARROW;
    const int64_t shape[] = {from.shape[0], from.shape[1] + (narrows ? KILN_NARROW_SPARE : -KILN_NARROW_SPARE)};
    *to = kiln_view_dense((int)program->blocks.count, KILN_F32, 2, shape);
    const kiln_block block = {KILN_BLOCK_TEMPORARY, (size_t)kiln_view_count(to) * sizeof(float)};
    const kiln_call_plan call = {narrows ? "narrow" : "widen", .builtin = builtin};
    const kiln_step step = {KILN_CALL, 1, 1, &from, .output = *to, .call = call, .node = node};
    return KILN_APPEND(program->blocks, block) && kiln_program_add_copy_of(program, &step);
}

/* Appends the step, with the conversions before and after it. */
static bool add_step(kiln_program *program, short_copy *copies, kiln_step *step, size_t index) {
    const int first_wide = (int)program->blocks.count;
    for (int i = 0; i < step->input_count; i++) {
        const int block = step->inputs[i].block;
        if (block >= first_wide || !copies[block].lines.block) continue;
        kiln_view wide;
        if (!convert(program, step->node, KILN_BUILTIN_WIDEN, copies[block].lines, &wide)) return false;
        for (int same = i; same < step->input_count; same++)
            if (step->inputs[same].block == block) step->inputs[same].block = wide.block;
    }
    if (!KILN_APPEND(program->steps, *step)) return false;
    const kiln_view *x = step->inputs;
    if (!index || step->primitive != KILN_REDUCE || copies[x->block].after != index) return true;
    const kiln_view lines = kiln_view_dense(x->block, KILN_F32, 2, (int64_t[]){x->shape[0], x->stride[0]});
    return convert(program, step->node, KILN_BUILTIN_NARROW, lines, &copies[x->block].lines);
}

kiln_status kiln_shorten_activations(kiln_program *program, const kiln_target *target, kiln_error *err) {
    if (target->device->language != KILN_LANGUAGE_HOST || target->precision != KILN_PRECISION_FP16) return KILN_OK;
    kiln_uses *uses = NULL;
    short_copy *copies = calloc(program->blocks.count + 1, sizeof *copies);
    bool stored = copies, found = false;
    for (size_t i = 1; stored && i + 1 < program->steps.count; i++) {
        const kiln_step *step = &program->steps.items[i];
        if (!reduces_large_picture(program, step, step + 1)) continue;
        if (!uses) uses = kiln_uses_find(program);
        stored = uses;
        if (!stored || !is_then_read_by_maps(program, uses, step->inputs->block, i)) continue;
        copies[step->inputs->block].after = i;
        found = true;
    }
    size_t count = 0;
    kiln_step *steps = found ? kiln_program_take_steps(program, &count) : NULL;
    for (size_t i = 0; stored && i < count; i++) stored = add_step(program, copies, &steps[i], i);
    free(steps);
    free(copies);
    free(uses);
    return stored ? KILN_OK : kiln_out_of_memory(err);
}
