/* Fusion: maps into the maps that read them, and then maps into the steps that they read. */
#include "compile/passes/expr_builder.h"
#include "compile/passes/passes.h"
#include "compile/passes/reindex.h"

#include <stdlib.h>

typedef struct fusion {
    kiln_program *program;
    kiln_uses *uses; /* reader_count is kept up to date; the lists of readers are not */
    int input_limit;
    int *roots; /* for each map, 1 + the step whose epilogue it could be part of; or 0 */
    /* The CPU has fast paths from one quantised tensor to the next, so an expression that is too long should be cut at
     * them. While this is set, no map with a quantised result is inlined, and each reader dequantises for itself. */
    bool stops_at_quantized;
    kiln_error *err;
} fusion;

static void count_reads(const fusion *f, const kiln_step *step, int change) {
    for (int i = 0; i < step->input_count; i++)
        if (kiln_is_first_of_block(step, i)) f->uses[step->inputs[i].block].reader_count += change;
}

/* The one step that writes a temporary, as the same type; or NULL. */
static kiln_step *only_writer(const fusion *f, const kiln_view *view) {
    const kiln_block *block = &f->program->blocks.items[view->block];
    const kiln_uses *uses = &f->uses[view->block];
    if (block->role != KILN_BLOCK_TEMPORARY || block->mutated || uses->writer_count != 1) return NULL;
    kiln_step *writer = &f->program->steps.items[uses->writers[0]];
    return writer->output.type == view->type && kiln_view_covers_block(f->program, &writer->output) ? writer : NULL;
}

/* The same, if only one step reads it. */
static kiln_step *sole_writer(const fusion *f, const kiln_view *view) {
    return f->uses[view->block].reader_count == 1 ? only_writer(f, view) : NULL;
}

/* A map's views: `shared`, the output, and then the inputs. */
static void space_of_map(const kiln_step *map, const kiln_view *shared, kiln_space *space) {
    space->count = map->input_count + 2;
    space->views[0] = *shared;
    space->views[1] = map->output;
    for (int i = 0; i < map->input_count; i++) space->views[2 + i] = map->inputs[i];
}

/* Adds the map's expression, with `value` in place of one input. */
static void add_map(const fusion *f, kiln_expr_builder *expr, const kiln_step *map, const kiln_space *space, int input,
                    int value) {
    int values[KILN_MAX_INPUTS];
    for (int i = 0; i < map->input_count; i++) values[i] = i == input ? value : -1;
    kiln_expr_builder_add_expression(expr, f->program, map, space->views + 2, values);
}

static bool only_moves(const kiln_step *map) {
    for (int i = 0; i < map->instruction_count; i++)
        if (map->instructions[i].op > KILN_OP_CAST) return false;
    return true;
}

/* Whether the map is a part of (quantised - zero) * scale. */
static bool dequantises(const fusion *f, const kiln_step *map) {
    for (int i = 0; i < 3 && map && map->primitive == KILN_MAP && map->input_count == 1; i++) {
        if (kiln_is_quantized(map->inputs->type)) return map->output.type == KILN_F32;
        map = only_writer(f, map->inputs);
    }
    return false;
}

static bool worth_inlining(const fusion *f, const kiln_step *producer, const kiln_step *consumer) {
    /* Under a broadcast, the producer's arithmetic would be repeated. */
    if (kiln_view_count(&consumer->output) > kiln_view_count(&producer->output) && !only_moves(producer)) return false;
    /* A bias stays with its own convolution, even when the sum of two is taken next. But 8-bit tensors stay small. */
    const int root = f->roots[producer - f->program->steps.items];
    return !root || root == f->roots[consumer - f->program->steps.items] || dequantises(f, producer);
}

static kiln_status inline_input(const fusion *f, kiln_step *consumer, int input, bool *inlined) {
    const kiln_view *read = &consumer->inputs[input];
    kiln_step *producer = only_writer(f, read);
    if (!producer || producer->primitive != KILN_MAP || !worth_inlining(f, producer, consumer)) return KILN_OK;
    if (f->stops_at_quantized && kiln_is_quantized(read->type)) return KILN_OK;
    if (!sole_writer(f, read) && !(f->stops_at_quantized && dequantises(f, producer))) return KILN_OK;
    kiln_space from, to;
    space_of_map(producer, &producer->output, &from);
    space_of_map(consumer, read, &to);
    kiln_space_simplify(&to);
    if (!kiln_reindex(&from, &to, 0)) return KILN_OK;

    kiln_expr_builder expr;
    kiln_expr_builder_begin(&expr, consumer, f->input_limit);
    add_map(f, &expr, consumer, &to, input,
            kiln_expr_builder_add_expression(&expr, f->program, producer, from.views + 2, NULL));
    if (!kiln_expr_builder_fits(&expr)) return KILN_OK;

    count_reads(f, consumer, -1);
    consumer->output = to.views[1];
    KILN_TRY(kiln_expr_builder_commit(&expr, f->program, consumer, f->err));
    count_reads(f, consumer, 1);
    if (!f->uses[producer->output.block].reader_count) {
        count_reads(f, producer, -1);
        producer->output.block = 0;
    }
    *inlined = true;
    return KILN_OK;
}

static bool only_maps_read(const fusion *f, int block) {
    if (f->uses[block].reader_count > KILN_MAX_INSTRUCTIONS) return false; /* too many to end up in one */
    for (int i = 0; i < f->uses[block].reader_count; i++)
        if (f->program->steps.items[f->uses[block].readers[i]].primitive != KILN_MAP) return false;
    return f->program->blocks.items[block].role == KILN_BLOCK_TEMPORARY;
}

static void find_roots(const fusion *f) {
    for (int index = 0; (size_t)index < f->program->steps.count; index++) {
        const kiln_step *step = &f->program->steps.items[index];
        if (kiln_step_is_removed(step)) continue;
        if (kiln_primitive_takes_epilogue(step->primitive)) f->roots[index] = index + 1;
        for (int i = 0; step->primitive == KILN_MAP && i < step->input_count; i++) {
            const kiln_view *input = &step->inputs[i];
            const kiln_uses *uses = &f->uses[input->block];
            const int root = uses->writer_count == 1 ? f->roots[uses->writers[0]] : 0;
            if (root > f->roots[index] && kiln_view_covers_block(f->program, input) && only_maps_read(f, input->block))
                f->roots[index] = root;
        }
    }
}

static kiln_status absorb_producers(const fusion *f, kiln_step *consumer) {
    for (int input = 0; input < consumer->input_count;) {
        bool inlined = false;
        KILN_TRY(inline_input(f, consumer, input, &inlined));
        input = inlined ? 0 : input + 1;
    }
    return KILN_OK;
}

/* Replaces the map with the step that writes its input, with the map as an epilogue. */
static kiln_status become_epilogue(const fusion *f, kiln_step *map, int input, bool *fused) {
    const kiln_view *read = &map->inputs[input];
    kiln_step *producer = sole_writer(f, read);
    if (!producer || !kiln_primitive_takes_epilogue(producer->primitive) || producer->instruction_count ||
        !kiln_view_covers_block(f->program, read))
        return KILN_OK;
    for (int i = 0; i < map->input_count; i++)
        if (i != input && map->inputs[i].block == read->block) return KILN_OK;
    kiln_space from, to = {1, {producer->output}};
    space_of_map(map, read, &from);
    const int last = producer->output.rank - 1;
    if (!kiln_reindex(&from, &to, last) || to.views[0].rank > last + KILN_MAX_SPLIT) return KILN_OK;

    kiln_expr_builder expr;
    kiln_expr_builder_begin(&expr, producer, f->input_limit);
    add_map(f, &expr, map, &from, input, kiln_expr_builder_add(&expr, (kiln_instruction){KILN_OP_RESULT, read->type}));
    if (!kiln_expr_builder_fits(&expr)) return KILN_OK;

    *map = *producer;
    map->output = from.views[1];
    producer->output.block = 0;
    *fused = true;
    return kiln_expr_builder_commit(&expr, f->program, map, f->err);
}

/* Blocks are numbered as they were made. The latest result is tried first, as the earlier ones are finished by then. */
static kiln_status join_producer(const fusion *f, kiln_step *map) {
    bool fused = false;
    for (int below = INT32_MAX; !fused;) {
        int latest = -1;
        for (int i = 0; i < map->input_count; i++)
            if (map->inputs[i].block < below && (latest < 0 || map->inputs[i].block > map->inputs[latest].block))
                latest = i;
        if (latest < 0) break;
        below = map->inputs[latest].block;
        KILN_TRY(become_epilogue(f, map, latest, &fused));
    }
    return KILN_OK;
}

typedef kiln_status fuse_function(const fusion *, kiln_step *);

static kiln_status visit_maps(const fusion *f, fuse_function *fuse, bool backward) {
    const size_t count = f->program->steps.count;
    for (size_t i = 0; i < count; i++) {
        kiln_step *step = &f->program->steps.items[backward ? count - 1 - i : i];
        if (step->primitive == KILN_MAP && !kiln_step_is_removed(step)) KILN_TRY(fuse(f, step));
    }
    return KILN_OK;
}

static fusion begin_fusion(kiln_program *program, const kiln_target *target, kiln_error *err) {
    return (fusion){program, kiln_uses_find(program), (int)target->device->max_bindings - 1, .err = err};
}

/* From the end, so that the branches of a diamond have met by the time that their source is looked at. The stretches
 * between quantised tensors are then joined from the beginning, where a matmul's epilogue can take them. */
kiln_status kiln_fuse_maps(kiln_program *program, const kiln_target *target, kiln_error *err) {
    fusion f = begin_fusion(program, target, err);
    f.roots = calloc(program->steps.count + 1, sizeof *f.roots);
    for (size_t i = 0; i < program->steps.count && target->device->language == KILN_LANGUAGE_HOST; i++)
        f.stops_at_quantized |= kiln_step_is_quantized(&program->steps.items[i]);
    kiln_status status = f.uses && f.roots ? KILN_OK : kiln_out_of_memory(err);
    if (!status) find_roots(&f);
    if (!status) status = visit_maps(&f, absorb_producers, true);
    if (!status && f.stops_at_quantized) {
        f.stops_at_quantized = false;
        status = visit_maps(&f, absorb_producers, false);
    }
    free(f.uses);
    free(f.roots);
    return status;
}

kiln_status kiln_fuse_epilogues(kiln_program *program, const kiln_target *target, kiln_error *err) {
    const fusion f = begin_fusion(program, target, err);
    const kiln_status status = f.uses ? visit_maps(&f, join_producer, true) : kiln_out_of_memory(err);
    free(f.uses);
    return status;
}
