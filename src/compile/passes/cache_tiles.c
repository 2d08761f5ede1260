/* Depth-first fusion (grouping.h) on a GPU. A layer of 64 channels in f16 takes about as long to move through device
 * memory as to compute. So a group of convolutions goes through the picture one tile at a time, with tiles small enough
 * for the L2 cache. A block that only the group uses shrinks to one tile, which the memory plan keeps at the same
 * address, and never reaches device memory. The earlier layers compute a margin around each tile, for the later ones'
 * windows. */
#include "base/math.h"
#include "compile/passes/grouping.h"
#include "configuration.h"
#include "ir/step_part.h"
#include "kernels/gpu/portable/estimate.h"

#include <math.h>
#include <stdlib.h>

enum { H = 2, W = 3, CHANNELS = 4 }; /* axes */
enum {
    MOST_MEMBERS = 8,  /* more would save little traffic, and widen the margins */
    MOST_STEPS = 1024, /* that tiling may add to a program, each of which has to be planned at every start */
};
#define PLANNING_SECONDS 3e-4 /* for a step, on the host */
#define CACHE_SHARE 0.5       /* for the tensors of one launch */

typedef struct member {
    kiln_step step;
    int64_t margin;
    bool is_private; /* its output need only hold one tile */
} member;

typedef struct group {
    member members[MOST_MEMBERS];
    int count;
    int64_t widest_margin;
    int64_t height, width, tile_h, tile_w;
} group;

/* The new steps are appended to the old, which are removed at the end. */
typedef struct tiling {
    kiln_program *program;
    const kiln_capabilities *device;
    kiln_gpu_layer_costs costs;
    double step_seconds;    /* a run's share of planning one */
    size_t old_count, done; /* of the old steps: all, and those that have their replacements */
    int64_t added;          /* steps */
    group group;
} tiling;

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

static double step_bytes(const kiln_step *step) {
    double bytes = 0;
    for (int i = 0; i <= step->input_count; i++) bytes += view_bytes(kiln_step_view(step, i));
    return bytes;
}

/* Whether the step before wrote to the block, and touched so little that it is still in the cache. */
static bool is_fresh(const kiln_program *program, const kiln_step *step, int block, double room) {
    return step > program->steps.items && step[-1].output.block == block && step_bytes(step - 1) <= room;
}

double kiln_program_traffic(const kiln_program *program, const kiln_capabilities *device) {
    const double room = CACHE_SHARE * (double)device->cache_bytes;
    double bytes = 0;
    for (const kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++)
        for (int i = 0; i <= step->input_count && !kiln_step_is_removed(step); i++) {
            const kiln_view *view = kiln_step_view(step, i);
            const kiln_block *block = &program->blocks.items[view->block];
            const bool stays = block->role == KILN_BLOCK_TEMPORARY && (double)block->bytes <= room;
            if (!stays && !(i < step->input_count && is_fresh(program, step, view->block, room)))
                bytes += view_bytes(view);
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
    if (g->count == MOST_MEMBERS || step->primitive != KILN_CONV || step->inputs->type != KILN_F16) return false;
    const kiln_view *x = step->inputs, *y = &step->output, *first = g->count ? &g->members->step.output : y;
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
        for (int m = 0; m < g->count; m++) {
            const kiln_view *written = &g->members[m].step.output;
            if (written->block == view->block &&
                ((i == 1 && i < step->input_count) || view->type != written->type || !is_interleaved(view) ||
                 !is_interleaved(written) || view->stride[W] != written->stride[W]))
                return false;
        }
    }
    return true;
}

static void find_margins(group *g) {
    for (member *own = g->members + g->count; own-- > g->members;) {
        for (const member *later = own + 1; later < g->members + g->count; later++)
            for (int input = 0; input < later->step.input_count; input++)
                if (later->step.inputs[input].block == own->step.output.block)
                    own->margin = kiln_max(own->margin, later->margin + (input ? 0 : reach_of(&later->step)));
        g->widest_margin = kiln_max(g->widest_margin, own->margin);
    }
}

static bool extend(void *state, const kiln_uses *uses, size_t first, size_t index) {
    const kiln_program *program = ((tiling *)state)->program;
    const kiln_step *step = &program->steps.items[index];
    group *g = &((tiling *)state)->group;
    if (index == first) g->count = 0;
    if (!can_join(program, g, step)) return false;
    g->members[g->count++] = (member){*step};
    g->height = step->output.shape[H];
    g->width = step->output.shape[W];
    g->widest_margin = 0;
    find_margins(g);
    for (member *own = g->members; own < g->members + g->count; own++) {
        const int block = own->step.output.block;
        own->is_private = !kiln_block_is_shared(program, uses, block, first, index + 1) &&
                          uses[block].writer_count == 1 && uses[block].readers[0] > uses[block].writers[0];
    }
    return true;
}

/* ---- The size of the tiles ---- */

/* Of a member's tensors but its weights. With `uncached`, without those that the group has written just before, and an
 * output that it keeps to itself. */
static double member_bytes(const group *g, const member *own, bool uncached) {
    double bytes = uncached && own->is_private ? 0 : view_bytes(&own->step.output);
    for (int i = 0; i < own->step.input_count; i++) {
        bool counts = i != 1;
        for (const member *earlier = g->members; uncached && earlier < own; earlier++)
            counts &= earlier->step.output.block != own->step.inputs[i].block;
        if (counts) bytes += view_bytes(&own->step.inputs[i]);
    }
    return bytes;
}

/* Cuts a side into like parts of at most `most`, which with their margins are multiples of `unit`. */
static int64_t part_of(int64_t size, int64_t most, int64_t margin, int64_t unit) {
    const int64_t longest = kiln_max(most / unit * unit - 2 * margin, 1);
    return kiln_round_up(kiln_ceil_div(size, kiln_ceil_div(size, longest)) + 2 * margin, unit) - 2 * margin;
}

static int64_t count_tiles(const group *g, int64_t tile_h, int64_t tile_w) {
    return kiln_ceil_div(g->height, tile_h) * kiln_ceil_div(g->width, tile_w);
}

/* Of all the launches, but for their traffic. */
static double launch_seconds(const tiling *t, int64_t tile_h, int64_t tile_w) {
    const group *g = &t->group;
    double seconds = g->count * t->step_seconds;
    for (const member *own = g->members; own < g->members + g->count; own++)
        seconds += kiln_gpu_layer_seconds(&t->costs, kiln_min(tile_h + 2 * own->margin, g->height),
                                          kiln_min(tile_w + 2 * own->margin, g->width),
                                          (double)kiln_step_flops(&own->step) / (double)(g->height * g->width));
    return seconds * (double)count_tiles(g, tile_h, tile_w);
}

/* Tries tiles of up to `pixels` that are about square. Their shape decides how evenly the GPU's units are filled. */
static double choose_tiles(tiling *t, int64_t pixels) {
    group *g = &t->group;
    const int64_t side = (int64_t)sqrt((double)pixels), margin = g->widest_margin;
    double best = HUGE_VAL;
    for (int64_t most = side / 2; most <= 2 * side; most += t->costs.tile_h) {
        const int64_t tile_h = part_of(g->height, most, margin, t->costs.tile_h);
        const int64_t tile_w = part_of(g->width, pixels / (tile_h + 2 * margin), margin, t->costs.tile_w);
        const double seconds = launch_seconds(t, tile_h, tile_w);
        if (seconds >= best) continue;
        best = seconds;
        g->tile_h = tile_h;
        g->tile_w = tile_w;
    }
    return best;
}

static double estimate(void *state) {
    tiling *t = state;
    const group *g = &t->group;
    const double cache = (double)t->device->cache_bytes;
    double largest = 0, traffic = 0;
    for (const member *own = g->members; own < g->members + g->count; own++) {
        largest = fmax(largest, member_bytes(g, own, false));
        traffic += member_bytes(g, own, true) / t->costs.bandwidth;
    }
    if (largest <= cache) return g->count == 1 ? launch_seconds(t, g->height, g->width) : HUGE_VAL;
    if (g->count == 1) return launch_seconds(t, g->height, g->width) + traffic;
    return choose_tiles(t, (int64_t)((double)(g->height * g->width) * CACHE_SHARE * cache / largest)) + traffic;
}

/* ---- The steps of each tile ---- */

/* Points a view of a private block at the tile's own. */
static void move_into_tile(const group *g, const tile *t, kiln_view *view) {
    for (int i = 0; i < g->count; i++) {
        if (!t->blocks[i] || view->block != g->members[i].step.output.block) continue;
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

static bool add_tile(kiln_program *program, const group *g, tile t) {
    const int64_t pixels = (g->tile_h + 2 * g->widest_margin) * (g->tile_w + 2 * g->widest_margin);
    for (int i = 0; i < g->count; i++) {
        const member *own = &g->members[i];
        const kiln_view *output = &own->step.output;
        if (own->is_private) {
            t.blocks[i] = (int)program->blocks.count;
            const size_t bytes = (size_t)(pixels * output->stride[W]) * kiln_type_size(output->type);
            if (!KILN_APPEND(program->blocks, (kiln_block){.bytes = bytes})) return false;
        }
        kiln_step_part part;
        kiln_step_part_whole(&part, &own->step);
        keep_range(&part, H, t.top - own->margin, t.top + g->tile_h + own->margin);
        keep_range(&part, W, t.left - own->margin, t.left + g->tile_w + own->margin);
        move_into_tile(g, &t, &part.step.output);
        for (int input = 0; input < part.step.input_count; input++) move_into_tile(g, &t, &part.inputs[input]);
        if (!kiln_program_add_copy_of(program, &part.step)) return false;
    }
    return true;
}

static bool keep_steps_before(tiling *t, size_t end) {
    for (; t->done < end; t->done++) {
        const kiln_step step = t->program->steps.items[t->done];
        if (!KILN_APPEND(t->program->steps, step)) return false;
    }
    return true;
}

static kiln_status adopt(void *state, const kiln_uses *uses, size_t first, size_t end, kiln_error *err) {
    tiling *t = state;
    const group *g = &t->group;
    for (size_t index = first; index < end; index++) extend(t, uses, first, index);
    estimate(t);
    const int64_t added = g->count * (count_tiles(g, g->tile_h, g->tile_w) - 1);
    if (t->added + added > MOST_STEPS) return KILN_OK;
    t->added += added;
    if (!keep_steps_before(t, first)) return kiln_out_of_memory(err);
    for (int64_t top = 0; top < g->height; top += g->tile_h)
        for (int64_t left = 0; left < g->width; left += g->tile_w)
            if (!add_tile(t->program, g, (tile){.top = top, .left = left})) return kiln_out_of_memory(err);
    t->done = end;
    return KILN_OK;
}

kiln_status kiln_tile_for_cache(kiln_program *program, const kiln_target *target, kiln_error *err) {
    const kiln_capabilities *device = target->device;
    if (!KILN_GPU_KERNELS || device->language == KILN_LANGUAGE_HOST || !device->cache_bytes ||
        kiln_gpu_describe(device).software)
        return KILN_OK;
    tiling t = {program, device, kiln_gpu_describe_layers(device), .old_count = program->steps.count};
    if (target->expected_runs) t.step_seconds = PLANNING_SECONDS / (double)target->expected_runs;
    KILN_TRY(kiln_group_depth_first(program, &(kiln_grouper){&t, HUGE_VAL, HUGE_VAL, extend, estimate, adopt}, err));
    if (!t.done) return KILN_OK;
    if (!keep_steps_before(&t, t.old_count)) return kiln_out_of_memory(err);
    for (size_t i = 0; i < t.old_count; i++) program->steps.items[i].output.block = 0;
    return KILN_OK;
}
