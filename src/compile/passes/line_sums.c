/* Global pooling reads a whole picture, which threads wrote a band each. Reducing each line first lets them do that in
 * their own caches, as the last step of a depth-first fusion. */
#include "base/math.h"
#include "compile/passes/passes.h"

#include <stdlib.h>

enum { MIN_ELEMENTS = 16 * 1024, MIN_WIDTH = 4 };

/* Whether the step reduces each channel of each picture that a convolution has just written. */
static bool pools_globally(const kiln_program *program, const kiln_step *conv, const kiln_step *step) {
    if (conv->primitive != KILN_CONV || step->primitive != KILN_REDUCE || step->inputs[0].type != KILN_F32)
        return false;
    const kiln_view *x = &step->inputs[0], *picture = &conv->output;
    const int kept = step->output.rank;
    return (step->reduction == KILN_SUM || step->reduction == KILN_MEAN || step->reduction == KILN_MAXIMUM) &&
           x->block == picture->block && picture->rank == 5 && kiln_view_is_dense(picture) &&
           kiln_view_covers_block(program, picture) && kiln_view_covers_block(program, x) && x->rank == kept + 1 &&
           x->stride[kept] == picture->shape[4] && x->shape[kept] == picture->shape[2] * picture->shape[3] &&
           picture->shape[2] > 1 && picture->shape[3] >= MIN_WIDTH && kiln_view_count(x) >= MIN_ELEMENTS;
}

/* Appends the step that reduces the lines, and leaves `step` to reduce its results. */
static bool reduce_lines(kiln_program *program, const kiln_view *picture, kiln_step *step) {
    const int64_t lines = picture->shape[0] * picture->shape[1] * picture->shape[2], width = picture->shape[3],
                  channels = picture->shape[4];
    kiln_step first = *step;
    first.output = kiln_view_dense((int)program->blocks.count, KILN_F32, 2, (int64_t[]){lines, channels});
    const kiln_view pixels = {
        picture->block, KILN_F32, 3, 0, {lines, channels, width}, {width * channels, 1, channels}};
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
    size_t found = 1;
    while (found < count && !pools_globally(program, &steps[found - 1], &steps[found])) found++;
    if (found >= count) return KILN_OK;
    steps = kiln_program_take_steps(program, &count);
    bool stored = true;
    for (size_t i = 0; i < count && stored; i++) {
        if (i && pools_globally(program, &steps[i - 1], &steps[i]))
            stored = reduce_lines(program, &steps[i - 1].output, &steps[i]);
        stored = stored && KILN_APPEND(program->steps, steps[i]);
    }
    free(steps);
    return stored ? KILN_OK : kiln_out_of_memory(err);
}
