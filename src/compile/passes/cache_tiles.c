/* Depth-first fusion on a GPU. A layer of 64 channels in f16 takes about as long to move through device memory as to
 * compute. So a group of neighbouring convolutions goes through the picture together, one tile at a time, with tiles
 * small enough for the L2 cache. A block that only the group uses shrinks to one tile, which the memory plan keeps at
 * the same address, and never reaches device memory. The earlier layers compute a margin around each tile, for the
 * later ones' windows. */
#include "base/math.h"
#include "compile/passes/passes.h"
#include "configuration.h"
#include "ir/step_part.h"
#include "kernels/gpu/portable/estimate.h"

#include <math.h>
#include <stdlib.h>

enum { H = 2, W = 3, CHANNELS = 4 }; /* axes */
enum {
    MOST_MEMBERS = 5,  /* more would save little traffic, and widen the margins */
    MOST_STEPS = 1024, /* that tiling may make of a program, each of which has to be planned at every start */
    KERNEL_TILE = 16,  /* pixels on a side */
};
#define CACHE_SHARE 0.5 /* for the tensors of one launch */

typedef struct group {
    const kiln_step *members;
    size_t first; /* its place in the program */
    int count;
    int64_t margins[MOST_MEMBERS], widest_margin;
    int64_t height, width, tile_h, tile_w;
} group;

typedef struct tile {
    int64_t top, left;
    int blocks[MOST_MEMBERS]; /* that stand for the members' outputs; 0 if an output is stored whole */
} tile;

static double view_bytes(const kiln_view *view) {
    double bytes = (double)kiln_type_size(view->type);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->stride[axis]) bytes *= (double)view->shape[axis];
    return bytes;
}

double kiln_program_traffic(const kiln_program *program, const kiln_capabilities *device) {
    double bytes = 0;
    for (const kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++)
        for (int i = 0; i <= step->input_count; i++) {
            const kiln_view *view = kiln_step_view(step, i);
            const kiln_block *block = &program->blocks.items[view->block];
            const bool stays = block->role == KILN_BLOCK_TEMPORARY &&
                               (double)block->bytes <= CACHE_SHARE * (double)device->cache_bytes;
            if (!stays) bytes += view_bytes(view);
        }
    return bytes;
}

/* Whether the view is of one picture, with its rows in order and each pixel's elements together. */
static bool is_interleaved(const kiln_view *view) {
    int64_t end = view->offset + 1;
    for (int axis = CHANNELS; axis < view->rank; axis++) end += (view->shape[axis] - 1) * llabs(view->stride[axis]);
    return kiln_view_begin(view) == view->offset && end <= view->stride[W] &&
           view->stride[H] == view->shape[W] * view->stride[W];
}

/* How far a convolution's window reaches from its pixel. */
static int64_t reach_of(const kiln_step *step) {
    const kiln_taps *taps = &step->conv.taps;
    int64_t reach = 0;
    for (int i = 1; i < 3; i++)
        reach = kiln_max(reach, kiln_max(taps->pad[i], (taps->size[i] - 1) * taps->dilation[i] - taps->pad[i]));
    return reach;
}

static bool can_join(const kiln_program *program, const group *g, const kiln_step *step) {
    if (step->primitive != KILN_CONV || step->inputs->type != KILN_F16) return false;
    const kiln_view *x = step->inputs, *y = &step->output, *first = &g->members->output;
    const kiln_taps *taps = &step->conv.taps;
    if (x->shape[0] * x->shape[1] * y->shape[1] != 1) return false;
    for (int axis = H; axis <= W; axis++)
        if (taps->stride[axis - 1] != 1 || taps->pad[axis - 1] < 0 || x->shape[axis] != y->shape[axis] ||
            y->shape[axis] != first->shape[axis] ||
            taps->pad[axis - 1] > (taps->size[axis - 1] - 1) * taps->dilation[axis - 1])
            return false;
    /* What one member hands to another must be found at the same pixel. */
    for (int i = 0; i <= step->input_count; i++) {
        const kiln_view *view = kiln_step_view(step, i);
        if (program->blocks.items[view->block].mutated || program->blocks.items[view->block].whole) return false;
        for (const kiln_step *member = g->members; member < step; member++)
            if (member->output.block == view->block &&
                ((i == 1 && i < step->input_count) || view->type != member->output.type || !is_interleaved(view) ||
                 !is_interleaved(&member->output) || view->stride[W] != member->output.stride[W]))
                return false;
    }
    return true;
}

static void find_margins(group *g) {
    for (int i = g->count - 1; i >= 0; i--) {
        for (int later = i + 1; later < g->count; later++) {
            const kiln_step *reader = &g->members[later];
            for (int input = 0; input < reader->input_count; input++)
                if (reader->inputs[input].block == g->members[i].output.block)
                    g->margins[i] = kiln_max(g->margins[i], g->margins[later] + (input ? 0 : reach_of(reader)));
        }
        g->widest_margin = kiln_max(g->widest_margin, g->margins[i]);
    }
}

/* Cuts a side into like parts of at most `most`, which with their margins are whole tiles of the kernels. */
static int64_t part_of(int64_t size, int64_t most, int64_t margin) {
    const int64_t longest = kiln_max(most / KERNEL_TILE * KERNEL_TILE - 2 * margin, 1);
    return kiln_round_up(kiln_ceil_div(size, kiln_ceil_div(size, longest)) + 2 * margin, KERNEL_TILE) - 2 * margin;
}

static int64_t count_tiles(const group *g) {
    return kiln_ceil_div(g->height, g->tile_h) * kiln_ceil_div(g->width, g->tile_w);
}

/* The group that begins at step `first`; with a count of 0 if tiling does not pay there. */
static group find_group(const kiln_program *program, const kiln_capabilities *device, const kiln_step *steps,
                        size_t first, size_t end) {
    group g = {.members = steps + first, .first = first};
    while (g.count < MOST_MEMBERS && first + (size_t)g.count < end && can_join(program, &g, &g.members[g.count]))
        g.count++;
    if (g.count < 2) return (group){0};
    find_margins(&g);
    g.height = g.members->output.shape[H];
    g.width = g.members->output.shape[W];

    double largest = 0, bytes = 0, flops = 0;
    for (const kiln_step *member = g.members; member < g.members + g.count; member++) {
        double own = 0;
        for (int i = 0; i <= member->input_count; i++) own += i == 1 ? 0 : view_bytes(kiln_step_view(member, i));
        largest = fmax(largest, own);
        bytes += own;
        flops += (double)kiln_step_flops(member);
    }
    if (largest <= (double)device->cache_bytes) return (group){0};
    const int64_t pixels =
        (int64_t)((double)(g.height * g.width) * CACHE_SHARE * (double)device->cache_bytes / largest);
    g.tile_h = part_of(g.height, (int64_t)sqrt((double)pixels), g.widest_margin);
    g.tile_w = part_of(g.width, pixels / (g.tile_h + 2 * g.widest_margin), g.widest_margin);
    const double launches = (double)(count_tiles(&g) * g.count);
    const bool roomy = 8 * g.widest_margin <= kiln_min(g.tile_h, g.tile_w);
    return KILN_GPU_KERNELS && roomy &&
                   kiln_gpu_gains_from_cache(device, g.tile_h * g.tile_w, flops / launches, bytes / launches)
               ? g
               : (group){0};
}

static bool is_private(const kiln_program *program, const kiln_uses *uses, const group *g, const kiln_view *output) {
    const kiln_uses *own = &uses[output->block];
    const int first = (int)g->first, end = first + g->count;
    return program->blocks.items[output->block].role == KILN_BLOCK_TEMPORARY && own->reader_count &&
           own->writer_count == 1 && own->readers[0] > own->writers[0] && own->writers[0] >= first &&
           own->readers[own->reader_count - 1] < end;
}

/* Points a view of a private block at the tile's own. */
static void move_into_tile(const group *g, const tile *t, kiln_view *view) {
    for (int i = 0; i < g->count; i++) {
        if (!t->blocks[i] || view->block != g->members[i].output.block) continue;
        const int64_t pitch = view->stride[W], pixel = view->offset / pitch,
                      row_pixels = g->tile_w + 2 * g->widest_margin;
        const int64_t down = pixel / g->width - t->top + g->widest_margin,
                      right = pixel % g->width - t->left + g->widest_margin;
        view->block = t->blocks[i];
        view->offset = (down * row_pixels + right) * pitch + view->offset % pitch;
        view->stride[H] = row_pixels * pitch;
        return;
    }
}

static void keep_range(kiln_step_part *part, int axis, int64_t first, int64_t end) {
    first = kiln_max(first, 0);
    kiln_step_part_keep(part, axis, first, kiln_min(end, part->step.output.shape[axis]) - first, 1);
}

static bool add_tile(kiln_program *program, const kiln_uses *uses, const group *g, tile t) {
    const int64_t pixels = (g->tile_h + 2 * g->widest_margin) * (g->tile_w + 2 * g->widest_margin);
    for (int i = 0; i < g->count; i++) {
        const kiln_view *output = &g->members[i].output;
        if (is_private(program, uses, g, output)) {
            t.blocks[i] = (int)program->blocks.count;
            const size_t bytes = (size_t)(pixels * output->stride[W]) * kiln_type_size(output->type);
            if (!KILN_APPEND(program->blocks, (kiln_block){.bytes = bytes})) return false;
        }
        kiln_step_part part;
        kiln_step_part_whole(&part, &g->members[i]);
        keep_range(&part, H, t.top - g->margins[i], t.top + g->tile_h + g->margins[i]);
        keep_range(&part, W, t.left - g->margins[i], t.left + g->tile_w + g->margins[i]);
        move_into_tile(g, &t, &part.step.output);
        for (int input = 0; input < part.step.input_count; input++) move_into_tile(g, &t, &part.inputs[input]);
        if (!kiln_program_add_copy_of(program, &part.step)) return false;
    }
    return true;
}

static bool add_group(kiln_program *program, const kiln_uses *uses, const group *g) {
    for (int64_t top = 0; top < g->height; top += g->tile_h)
        for (int64_t left = 0; left < g->width; left += g->tile_w)
            if (!add_tile(program, uses, g, (tile){.top = top, .left = left})) return false;
    return true;
}

static int64_t count_new_steps(const kiln_program *program, const kiln_capabilities *device) {
    int64_t count = 0;
    for (size_t i = 0; i < program->steps.count;) {
        const group g = find_group(program, device, program->steps.items, i, program->steps.count);
        if (g.count) count += g.count * count_tiles(&g);
        i += g.count ? (size_t)g.count : 1;
    }
    return count;
}

kiln_status kiln_tile_for_cache(kiln_program *program, const kiln_target *target, kiln_error *err) {
    const kiln_capabilities *device = target->device;
    const int64_t new_steps =
        device->language == KILN_LANGUAGE_HOST || !device->cache_bytes ? 0 : count_new_steps(program, device);
    if (!new_steps || new_steps > MOST_STEPS) return KILN_OK;
    kiln_uses *uses = kiln_uses_find(program);
    if (!uses) return kiln_out_of_memory(err);
    size_t count;
    kiln_step *steps = kiln_program_take_steps(program, &count);
    bool added = true;
    for (size_t i = 0; i < count && added;) {
        const group g = find_group(program, device, steps, i, count);
        added = g.count ? add_group(program, uses, &g) : KILN_APPEND(program->steps, steps[i]);
        i += g.count ? (size_t)g.count : 1;
    }
    free(steps);
    free(uses);
    return added ? KILN_OK : kiln_out_of_memory(err);
}
