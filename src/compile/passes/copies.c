/* Removes a copy by moving its source into its destination: whoever wrote the source now writes there. The source's
 * rows may be spaced out on the way, which is what makes a concatenation of channels free. */
#include "compile/passes/passes.h"

#include <stdlib.h>

/* Element e of the source goes to element offset + e / row * pitch + e % row of `block`. */
typedef struct move {
    int source, block;
    kiln_type type;
    int64_t offset, row, pitch;
} move;

static bool plan_move(const kiln_program *program, kiln_view from, kiln_view to, move *out) {
    enum { SHORTEST_ROW = 4 }; /* shorter ones would turn vector stores into scattered ones */
    if (program->blocks.items[from.block].role != KILN_BLOCK_TEMPORARY || program->blocks.items[to.block].mutated ||
        from.block == to.block || !kiln_view_covers_block(program, &from))
        return false;
    kiln_views_simplify((kiln_view *[]){&from, &to}, 2);
    const int64_t row = from.rank ? from.shape[from.rank - 1] : 1;
    *out = (move){from.block, to.block, from.type, to.offset, row, from.rank == 2 ? to.stride[0] : row};
    return from.rank == 0 || (to.stride[from.rank - 1] == 1 &&
                              (from.rank == 1 || (from.rank == 2 && row >= SHORTEST_ROW && out->pitch > row)));
}

/* False if the view runs across the end of a row. */
static bool move_view(const move *how, kiln_view *view) {
    if (kiln_type_size(view->type) != kiln_type_size(how->type)) return false;
    view->block = how->block;
    if (how->pitch == how->row) {
        view->offset += how->offset;
        return true;
    }
    int64_t low = view->offset % how->row, high = low;
    view->offset = how->offset + view->offset / how->row * how->pitch + low;
    for (int i = 0; i < view->rank; i++) {
        if (view->stride[i] % how->row == 0)
            view->stride[i] = view->stride[i] / how->row * how->pitch;
        else if (view->shape[i])
            *(view->stride[i] > 0 ? &high : &low) += (view->shape[i] - 1) * view->stride[i];
    }
    return low >= 0 && high < how->row;
}

static bool move_views_of_step(kiln_step *step, const move *how, bool apply) {
    for (int i = 0; !kiln_step_is_removed(step) && i <= step->input_count; i++) {
        kiln_view *view = i < step->input_count ? &step->inputs[i] : &step->output, moved = *view;
        if (view->block != how->source) continue;
        const bool needs_dense = kiln_step_indexes(step, i) || step->primitive == KILN_CALL ||
                                 (step->primitive == KILN_RESAMPLE && (i == 1 || i == 2));
        if ((needs_dense && how->pitch != how->row) || !move_view(how, &moved)) return false;
        if (apply) *view = moved;
    }
    return true;
}

/* Moves all the source's views, or with `apply` unset only finds whether they can be. `uses` dates from before the
 * pass, so those of the blocks that have moved into the source count too: `ring` links them, unless it is NULL. */
static bool move_views(kiln_program *program, const kiln_uses *uses, const int *ring, const move *how, bool apply) {
    int block = how->source;
    do {
        for (int use = 0; use < uses[block].reader_count + uses[block].writer_count; use++)
            if (!move_views_of_step(&program->steps.items[uses[block].readers[use]], how, apply)) return false;
    } while (ring && (block = ring[block]) != how->source);
    return true;
}

bool kiln_move_block(kiln_program *program, const kiln_uses *uses, kiln_view from, kiln_view to, bool apply) {
    move how;
    return plan_move(program, from, to, &how) && move_views(program, uses, NULL, &how, apply);
}

static void remove_copy(kiln_program *program, const kiln_uses *uses, int *ring, kiln_step *copy) {
    move how;
    if (!plan_move(program, copy->inputs[0], copy->output, &how) || !move_views(program, uses, ring, &how, false))
        return;
    copy->output.block = 0;
    move_views(program, uses, ring, &how, true);
    kiln_block *blocks = program->blocks.items;
    blocks[how.block].half_in_model |= blocks[how.source].half_in_model;
    blocks[how.block].mutated |= blocks[how.source].mutated;
    const int next = ring[how.block];
    ring[how.block] = ring[how.source];
    ring[how.source] = next;
}

kiln_status kiln_remove_copies(kiln_program *program, const kiln_target *target, kiln_error *err) {
    (void)target;
    kiln_uses *uses = kiln_uses_find(program);
    int *ring = calloc(program->blocks.count + 1, sizeof *ring);
    const kiln_status status = uses && ring ? KILN_OK : kiln_out_of_memory(err);
    for (int block = 0; !status && (size_t)block < program->blocks.count; block++) ring[block] = block;
    /* From the end, so that a destination has usually found its own place before anything moves into it. */
    for (size_t i = program->steps.count; !status && i--;)
        if (kiln_step_is_copy(&program->steps.items[i])) remove_copy(program, uses, ring, &program->steps.items[i]);
    free(ring);
    free(uses);
    return status;
}
