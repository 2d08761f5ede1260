/* A picture's three channels are no whole vector, so a GPU's first layer would load them one by one for every tap. A
 * map writes them once with zeros after them instead, and the weights get zeros to match. */
#include "compile/passes/expr_builder.h"
#include "compile/passes/passes.h"
#include "compile/passes/reindex.h"
#include "ir/builder_state.h"
#include "kernels/gpu/portable/estimate.h"

#include <stdlib.h>

enum { CHANNELS = 4, RANK }; /* of the input and the weights */
enum { VECTOR = 4, CHUNK = 8 /* what matrix kernels load */, FEWEST_CHANNELS = 3 /* fewer would be mostly padding */ };

typedef struct padding {
    kiln_builder *b;
    const kiln_capabilities *device;
    kiln_step *steps; /* the program's old ones */
    const kiln_uses *uses;
} padding;

/* Only where windows overlap is a pixel loaded more than once. */
static bool wants_padding(const kiln_step *step) {
    if (step->primitive != KILN_CONV || step->conv.groups != 1 || !(step->constant_inputs >> 1 & 1)) return false;
    const kiln_view *x = step->inputs;
    const kiln_taps *taps = &step->conv.taps;
    return (x->type == KILN_F32 || x->type == KILN_F16) && x->shape[CHANNELS] >= FEWEST_CHANNELS &&
           x->shape[CHANNELS] < CHUNK && x->shape[CHANNELS] != VECTOR && kiln_view_count(x) &&
           kiln_view_count(&step->inputs[1]) && taps->size[1] > taps->stride[1] && taps->size[2] > taps->stride[2];
}

/* The map that writes x for one reader alone, and its views in the shape of x; or NULL. */
static kiln_step *find_producer(const padding *p, const kiln_view *x, kiln_space *views) {
    const kiln_program *program = p->b->program;
    const kiln_uses *own = &p->uses[x->block];
    if (program->blocks.items[x->block].role != KILN_BLOCK_TEMPORARY || own->writer_count != 1 ||
        own->reader_count != 1)
        return NULL;
    kiln_step *map = &p->steps[own->writers[0]];
    if (map->primitive != KILN_MAP || map->output.type != x->type || !kiln_view_covers_block(program, &map->output))
        return NULL;
    *views = (kiln_space){map->input_count + 1, {map->output}};
    for (int i = 0; i < map->input_count; i++) views->views[1 + i] = map->inputs[i];
    return kiln_reindex(views, &(kiln_space){1, {*x}}, RANK) ? map : NULL;
}

/* Gives `map`, which has its output, an expression that selects each channel of `source` by its position. The source's
 * inputs are `views`, which have `channels`. False if that does not fit a step. */
static bool write_selection(const padding *p, kiln_step *map, const kiln_step *source, const kiln_view *views,
                            int64_t channels) {
    static const float positions[CHUNK] = {0, 1, 2, 3, 4, 5, 6, 7};
    kiln_builder *b = p->b;
    const kiln_view y = map->output;
    kiln_expr_builder expr;
    kiln_expr_builder_begin(&expr, map, (int)p->device->max_bindings - 1);
    expr.inputs[expr.input_count++] =
        kiln_broadcast(b, kiln_constant(b, KILN_F32, KILN_INTS(y.shape[CHANNELS]), positions), KILN_SHAPE_OF(y));
    const int position = kiln_expr_builder_add(&expr, (kiln_instruction){KILN_OP_LOAD, KILN_F32});
    int value = kiln_expr_builder_add(&expr, (kiln_instruction){KILN_OP_CONSTANT, KILN_F32});
    for (int64_t c = 0; c < channels; c++) {
        kiln_view planes[KILN_MAX_INPUTS];
        for (int i = 0; i < source->input_count; i++)
            planes[i] = kiln_broadcast(b, kiln_slice(b, views[i], CHANNELS, c, 1), KILN_SHAPE_OF(y));
        const int own = kiln_expr_builder_add_expression(&expr, b->program, source, planes, NULL);
        const int number =
            kiln_expr_builder_add(&expr, (kiln_instruction){KILN_OP_CONSTANT, KILN_F32, .real = (double)c});
        const int here = kiln_expr_builder_add(&expr, (kiln_instruction){KILN_OP_EQUAL, KILN_BOOL, {position, number}});
        value = kiln_expr_builder_add(&expr, (kiln_instruction){KILN_OP_SELECT, KILN_F32, {here, own, value}});
    }
    if (!kiln_expr_builder_fits(&expr)) return false;
    kiln_builder_check(b, kiln_expr_builder_commit(&expr, b->program, map, b->err));
    return true;
}

/* The padded input is written in the place of the map that made the old one, if that can be; else by a new step. */
static void pad(const padding *p, kiln_step *conv, kiln_step **new_step) {
    kiln_builder *b = p->b;
    const kiln_view x = conv->inputs[0];
    const int64_t channels = x.shape[CHANNELS];
    const bool chunks = channels > VECTOR || (x.type == KILN_F16 && kiln_gpu_has_matrices(p->device));
    b->node = conv->node;
    kiln_step map = {KILN_MAP, .node = conv->node};
    map.output =
        kiln_new(b, x.type, KILN_INTS(x.shape[0], x.shape[1], x.shape[2], x.shape[3], chunks ? CHUNK : VECTOR));
    kiln_block_of(b, map.output)->role = KILN_BLOCK_TEMPORARY;

    kiln_space views;
    kiln_step *producer = find_producer(p, &x, &views);
    for (int i = 1; i < conv->input_count; i++)
        if (conv->inputs[i].block == x.block) producer = NULL;
    const kiln_step copy = {
        .input_count = 1, .instruction_count = 1, .instructions = &(kiln_instruction){KILN_OP_LOAD}};
    if (producer && write_selection(p, &map, producer, views.views + 1, channels) &&
        kiln_device_runs(p->device, &map)) {
        *producer = map;
    } else if (write_selection(p, &map, &copy, &x, channels) && kiln_device_runs(p->device, &map)) {
        *new_step = kiln_scratch(b, 1, sizeof map);
        **new_step = map;
    } else {
        return;
    }
    const int64_t before[RANK] = {0}, after[RANK] = {[CHANNELS] = map.output.shape[CHANNELS] - channels};
    conv->inputs[0] = map.output;
    conv->inputs[1] = kiln_pad(b, conv->inputs[1], before, after, kiln_scalar(b, conv->inputs[1].type, 0));
}

static kiln_status rebuild(const padding *p, size_t count) {
    kiln_builder *b = p->b;
    if (setjmp(b->escape)) return b->status;
    kiln_step **new_steps = kiln_scratch(b, (int64_t)count, sizeof(kiln_step *));
    for (size_t i = 0; i < count; i++)
        if (wants_padding(&p->steps[i])) pad(p, &p->steps[i], &new_steps[i]);
    for (size_t i = 0; i < count; i++)
        if ((new_steps[i] && !KILN_APPEND(b->program->steps, *new_steps[i])) ||
            !KILN_APPEND(b->program->steps, p->steps[i]))
            return kiln_out_of_memory(b->err);
    return KILN_OK;
}

kiln_status kiln_pad_channels(kiln_program *program, const kiln_target *target, kiln_error *err) {
    if (target->device->language == KILN_LANGUAGE_HOST) return KILN_OK;
    bool wanted = false;
    for (size_t i = 0; i < program->steps.count; i++) wanted |= wants_padding(&program->steps.items[i]);
    if (!wanted) return KILN_OK;
    kiln_uses *uses = kiln_uses_find(program);
    if (!uses) return kiln_out_of_memory(err);
    size_t count;
    kiln_step *steps = kiln_program_take_steps(program, &count);
    const kiln_status status =
        rebuild(&(padding){&(kiln_builder){program, .err = err}, target->device, steps, uses}, count);
    free(steps);
    free(uses);
    return status;
}
