/* Convolutions of one input, with the same window and epilogue, become one that has all their output channels. The
 * input is then read once, and the wider result fills a GPU's tiles better. Their results become slices of one block.
 */
#include "compile/passes/passes.h"
#include "ir/builder_state.h"

#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 4, RANK }; /* of a result */
enum {
    MOST_MEMBERS = 8,
    MOST_READERS = 64,      /* of an input, which are compared in pairs */
    MOST_WEIGHTS = 1 << 20, /* of a member: they are copied at every start, and a larger one fills the GPU alone */
    ALIGNMENT = 8,          /* channels, so that each slice can still be read in vectors */
};

typedef struct stacking {
    kiln_builder *b;
    const kiln_uses *uses;
    size_t old_blocks; /* those that have `uses` */
} stacking;

/* The axis of an input, other than the first, that runs along the output's channels. */
static int channel_axis(int input) { return input == 1 ? 0 : CHANNELS; }

static bool depends_only_on_channel(const kiln_view *view) {
    for (int axis = 0; axis < CHANNELS; axis++)
        if (view->shape[axis] > 1 && view->stride[axis]) return false;
    return true;
}

/* Room for a result, with `channels` in each pixel. */
static kiln_view pixels_like(const kiln_view *y, int block, int64_t channels) {
    return kiln_view_dense(block, y->type, RANK,
                           (int64_t[]){y->shape[0], y->shape[1], y->shape[2], y->shape[3], channels});
}

static bool can_be_stacked(const stacking *s, const kiln_step *step) {
    kiln_program *program = s->b->program;
    const kiln_view *y = &step->output;
    if (kiln_step_is_removed(step) || step->primitive != KILN_CONV || step->conv.groups != 1 || y->rank != RANK ||
        y->shape[CHANNELS] % ALIGNMENT || (size_t)y->block >= s->old_blocks ||
        (size_t)step->inputs->block >= s->old_blocks || step->constant_inputs + 2 != 1U << step->input_count ||
        !kiln_view_count(&step->inputs[1]) || kiln_view_count(&step->inputs[1]) > MOST_WEIGHTS ||
        program->blocks.items[step->inputs->block].mutated || program->blocks.items[y->block].mutated ||
        s->uses[y->block].writer_count != 1)
        return false;
    for (int i = step->operand_count; i < step->input_count; i++)
        if (!depends_only_on_channel(&step->inputs[i])) return false;
    /* Whether its readers can do with a slice does not depend on which. */
    kiln_view slice = pixels_like(y, 0, 2 * y->shape[CHANNELS]);
    slice.shape[CHANNELS] = y->shape[CHANNELS];
    return kiln_move_block(program, s->uses, *y, slice, false);
}

/* All that must be the same in a stack: the step, as it would be with one output channel. */
static kiln_hash kind_of(const kiln_program *program, const kiln_step *step) {
    kiln_view inputs[KILN_MAX_INPUTS] = {step->inputs[0]};
    for (int i = 1; i < step->input_count; i++) inputs[i].type = step->inputs[i].type;
    kiln_step narrow = *step;
    narrow.inputs = inputs;
    narrow.output = pixels_like(&step->output, 0, 1);
    const int64_t facts[] = {step->inputs->block, step->exact, program->blocks.items[step->output.block].half_in_model};
    kiln_hash kind = kiln_hash_bytes(facts, sizeof facts);
    kiln_step_hash(&kind, &narrow);
    return kind;
}

/* The members' constant `input`, joined along the channels. */
static kiln_view join_constants(kiln_builder *b, const kiln_step *members, int count, int input, kiln_view y) {
    const int axis = channel_axis(input);
    int64_t shape[RANK] = {1, 1, 1, 1, 1};
    if (input == 1) memcpy(shape, members->inputs[1].shape, sizeof shape);
    shape[axis] = y.shape[CHANNELS];
    const kiln_view joined = kiln_new(b, members->inputs[input].type, (kiln_ints){RANK, shape});
    int64_t first = 0;
    for (const kiln_step *member = members; member < members + count; member++) {
        const kiln_view place = kiln_slice(b, joined, axis, first, member->output.shape[CHANNELS]);
        kiln_view own = member->inputs[input];
        memcpy(own.shape, place.shape, sizeof own.shape);
        kiln_assign(b, place, own);
        first += place.shape[axis];
    }
    return input == 1 ? joined : kiln_broadcast(b, joined, KILN_SHAPE_OF(y));
}

/* The stack takes the place of the earliest member. */
static void stack(const stacking *s, const int *indices, int count) {
    kiln_builder *b = s->b;
    kiln_step members[MOST_MEMBERS] = {0};
    int64_t channels = 0;
    for (int i = 0; i < count; i++) {
        members[i] = b->program->steps.items[indices[i]];
        channels += members[i].output.shape[CHANNELS];
    }
    b->node = members->node;
    kiln_view y = pixels_like(&members->output, 0, channels);
    y.block = kiln_new(b, y.type, KILN_SHAPE_OF(y)).block;
    kiln_block_of(b, y)->role = KILN_BLOCK_TEMPORARY;
    kiln_block_of(b, y)->half_in_model = kiln_block_of(b, members->output)->half_in_model;
    for (int input = 1; input < members->input_count; input++)
        members->inputs[input] = join_constants(b, members, count, input, y);
    for (int64_t i = 0, first = 0; i < count; first += members[i++].output.shape[CHANNELS]) {
        const kiln_view own = members[i].output;
        kiln_move_block(b->program, s->uses, own, kiln_slice(b, y, CHANNELS, first, own.shape[CHANNELS]), true);
        b->program->steps.items[indices[i]].output = i ? (kiln_view){0} : y;
    }
}

/* Stacks step `last` with the earlier ones of its kind. */
static void stack_with_earlier(const stacking *s, int last) {
    const kiln_program *program = s->b->program;
    const kiln_step *steps = program->steps.items;
    const kiln_uses *input = &s->uses[steps[last].inputs->block];
    const kiln_hash kind = kind_of(program, &steps[last]);
    int indices[MOST_MEMBERS], count = 0;
    for (const int *reader = input->readers; *reader < last && count + 1 < MOST_MEMBERS; reader++)
        if (can_be_stacked(s, &steps[*reader]) && kiln_hash_equal(kind, kind_of(program, &steps[*reader])))
            indices[count++] = *reader;
    indices[count++] = last;
    if (count > 1) stack(s, indices, count);
}

/* From the end, so that an input has seldom moved before its readers are looked at. */
static kiln_status stack_all(const stacking *s) {
    if (setjmp(s->b->escape)) return s->b->status;
    for (int i = (int)s->b->program->steps.count; i--;) {
        const kiln_step *step = &s->b->program->steps.items[i];
        if (can_be_stacked(s, step) && s->uses[step->inputs->block].reader_count <= MOST_READERS)
            stack_with_earlier(s, i);
    }
    return KILN_OK;
}

kiln_status kiln_stack_convolutions(kiln_program *program, const kiln_target *target, kiln_error *err) {
    size_t convolutions = 0;
    for (size_t i = 0; i < program->steps.count; i++) convolutions += program->steps.items[i].primitive == KILN_CONV;
    if (target->device->language == KILN_LANGUAGE_HOST || convolutions < 2) return KILN_OK;
    KILN_TRY(kiln_remove_repeated_steps(program, err)); /* each has its own channels-last copy of a planar input */
    kiln_uses *uses = kiln_uses_find(program);
    if (!uses) return kiln_out_of_memory(err);
    const kiln_status status =
        stack_all(&(stacking){&(kiln_builder){program, .err = err}, uses, program->blocks.count});
    free(uses);
    return status;
}
