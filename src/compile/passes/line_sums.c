/* Global pooling reads a whole picture, which threads wrote a band each. Reducing each line first lets them do that in
 * their own caches, as the last step of a depth-first fusion. */
#include "base/math.h"
#include "compile/passes/passes.h"
#include "ir/builder.h"

#include <stdlib.h>

enum { MIN_ELEMENTS = 16 * 1024, MIN_WIDTH = 4 };

/* Whether the step reduces each channel of pictures that the step before it wrote, channels last, and whose size is
 * that of `picture`, the latest convolution's output. A map between the two may have gated or squared them. */
static bool pools_globally(const kiln_program *program, const kiln_view *picture, const kiln_step *step) {
    if (!picture || step->primitive != KILN_REDUCE || step->inputs[0].type != KILN_F32) return false;
    const kiln_view *x = &step->inputs[0];
    const int kept = step->output.rank;
    return (step->reduction == KILN_SUM || step->reduction == KILN_MEAN || step->reduction == KILN_MAXIMUM) &&
           x->block == step[-1].output.block && picture->rank == 5 && kiln_view_covers_block(program, x) &&
           x->rank == kept + 1 && x->shape[kept] == picture->shape[2] * picture->shape[3] &&
           x->stride[kept] * kiln_extent(*picture, 0, 4) == kiln_view_count(x) && picture->shape[2] > 1 &&
           picture->shape[3] >= MIN_WIDTH && kiln_view_count(x) >= MIN_ELEMENTS;
}

/* Appends the step that reduces the lines, and leaves `step` to reduce its results. */
static bool reduce_lines(kiln_program *program, const kiln_view *picture, kiln_step *step) {
    const int64_t lines = picture->shape[0] * picture->shape[1] * picture->shape[2], width = picture->shape[3],
                  channels = step->inputs->stride[step->output.rank];
    kiln_step first = *step;
    first.output = kiln_view_dense((int)program->blocks.count, KILN_F32, 2, (int64_t[]){lines, channels});
    const kiln_view pixels = {
        step->inputs->block, KILN_F32, 3, 0, {lines, channels, width}, {width * channels, 1, channels}};
    first.inputs = kiln_arena_copy(&program->arena, &pixels, 1, sizeof pixels);
    kiln_view *x = step->inputs;
    x->block = first.output.block;
    x->shape[x->rank - 1] /= width;
    for (int i = 0; i < x->rank - 1; i++)
        if (x->stride[i] >= width * channels) x->stride[i] /= width;
    const kiln_block block = {KILN_BLOCK_TEMPORARY, (size_t)(lines * channels) * sizeof(float)};
    return first.inputs && KILN_APPEND(program->blocks, block) && KILN_APPEND(program->steps, first);
}

kiln_status kiln_reduce_lines_first(kiln_program *program, const kiln_target *target, kiln_error *err) {
    if (target->device->language != KILN_LANGUAGE_HOST) return KILN_OK;
    kiln_step *steps = program->steps.items;
    size_t count = program->steps.count;
    const kiln_view *picture = NULL;
    size_t found = 0;
    for (; found < count && !pools_globally(program, picture, &steps[found]); found++)
        if (steps[found].primitive == KILN_CONV) picture = &steps[found].output;
    if (found == count) return KILN_OK;
    steps = kiln_program_take_steps(program, &count);
    bool stored = true;
    for (size_t i = 0; i < count && stored; i++) {
        if (i >= found && pools_globally(program, picture, &steps[i]))
            stored = reduce_lines(program, picture, &steps[i]);
        if (steps[i].primitive == KILN_CONV) picture = &steps[i].output;
        stored = stored && KILN_APPEND(program->steps, steps[i]);
    }
    free(steps);
    return stored ? KILN_OK : kiln_out_of_memory(err);
}
