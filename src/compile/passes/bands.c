/* A kernel reaches only so far into a buffer: Vulkan promises 128 MiB, and indices have 31 bits. A step on a larger
 * block is cut into bands, each of which sees a window of it. Where a band's elements lie too far apart for any window,
 * as in planes, they go through a compact copy, and that is cut in turn. */
#include "base/math.h"
#include "compile/passes/passes.h"
#include "ir/step_part.h"

#include <stdlib.h>

enum {
    MAX_BANDS = 1 << 14, /* of one step */
    GRAIN = 8,           /* positions: bands of channels stay in vectors */
    LEAST_ALIGNMENT = 256,
};

typedef struct cutter {
    const kiln_capabilities *device;
    kiln_program *program; /* receives the bands; NULL only asks whether there can be any */
    int band_count;
    int imagined_blocks;
    bool out_of_memory;
} cutter;

/* Bytes of a block. */
typedef struct window {
    int64_t begin, end;
} window;

static kiln_view *view_of(kiln_step *step, int index) { return (kiln_view *)kiln_step_view(step, index); }

static int64_t reachable_bytes(const cutter *c, kiln_type type) {
    const uint64_t indexable = (uint64_t)INT32_MAX * kiln_type_size(type), bindable = c->device->info.max_tensor_bytes;
    return (int64_t)(indexable < bindable ? indexable : bindable) / 4 * 4;
}

static window own_window(const cutter *c, const kiln_step *step, int index) {
    const kiln_view *view = kiln_step_view(step, index);
    const int64_t size = (int64_t)kiln_type_size(view->type), end = kiln_step_reach(step, index);
    const int64_t alignment = kiln_max(c->device->binding_alignment, LEAST_ALIGNMENT);
    int64_t begin = kiln_view_begin(view);
    if (kiln_step_indexes(step, index)) begin += kiln_min(0, (step->indexing.limit - 1) * step->indexing.stride);
    return (window){end ? begin * size / alignment * alignment : 0, kiln_round_up(kiln_max(end * size, 1), 4)};
}

/* Bindings may not overlap in part, so views that would share one window. */
static window shared_window(const cutter *c, const kiln_step *step, int index) {
    window all = own_window(c, step, index);
    for (int i = 0; i <= step->input_count; i++) {
        if (kiln_step_view(step, i)->block != kiln_step_view(step, index)->block) continue;
        const window other = own_window(c, step, i);
        if (other.begin >= all.end || other.end <= all.begin || (other.begin >= all.begin && other.end <= all.end))
            continue;
        all = (window){kiln_min(all.begin, other.begin), kiln_max(all.end, other.end)};
        i = -1;
    }
    return all;
}

static int64_t span_of(const cutter *c, const kiln_step *step, int index) {
    const window own = own_window(c, step, index);
    return own.end - own.begin;
}

/* The widest view of those whose windows are too large; -1 if there is none. */
static int find_unreachable(const cutter *c, const kiln_step *step) {
    int widest = -1;
    for (int i = 0; i <= step->input_count; i++) {
        const window all = shared_window(c, step, i);
        if (all.end - all.begin <= reachable_bytes(c, kiln_step_view(step, i)->type)) continue;
        if (widest < 0 || span_of(c, step, i) > span_of(c, step, widest)) widest = i;
    }
    return widest;
}

static bool is_large(const cutter *c, const kiln_view *view) {
    return (int64_t)c->program->blocks.items[view->block].bytes > reachable_bytes(c, view->type);
}

/* Moves the views of a step that fits into their windows, and keeps it if the device then has a kernel for it. */
static bool add_band(cutter *c, kiln_step *step) {
    window windows[KILN_MAX_INPUTS + 1];
    int wholes[KILN_MAX_INPUTS + 1];
    for (int i = 0; i <= step->input_count; i++) windows[i] = shared_window(c, step, i);
    for (int i = 0; i <= step->input_count; i++) {
        kiln_view *view = view_of(step, i);
        wholes[i] = view->block;
        if (c->program && !is_large(c, view)) continue;
        view->offset =
            kiln_step_reach(step, i) ? view->offset - windows[i].begin / (int64_t)kiln_type_size(view->type) : 0;
        int first = 0;
        while (wholes[first] != wholes[i] || windows[first].begin != windows[i].begin) first++;
        if (first < i)
            view->block = view_of(step, first)->block;
        else if (c->program)
            view->block = kiln_program_add_window(c->program, view->block, (size_t)windows[i].begin,
                                                  (size_t)(windows[i].end - windows[i].begin));
        c->out_of_memory |= !view->block;
    }
    if (c->out_of_memory || ++c->band_count > MAX_BANDS || !kiln_device_has_kernel(c->device, step)) return false;
    c->out_of_memory |= c->program && !kiln_program_add_copy_of(c->program, step);
    return !c->out_of_memory;
}

static bool place(cutter *c, kiln_step_part *slice);

/* ---- Copies ---- */

/* Each element that the step may touch through the view, once. What indices add is a last axis. */
static kiln_view footprint(const kiln_step *step, int index) {
    kiln_view view = *kiln_step_view(step, index);
    if (kiln_step_indexes(step, index)) {
        view.shape[view.rank] = step->indexing.limit;
        view.stride[view.rank++] = step->indexing.stride;
    }
    for (int i = 0; i < view.rank; i++)
        if (!view.stride[i]) view.shape[i] = 1;
    return view;
}

/* The same order in memory, with no gaps. */
static kiln_view compacted(kiln_view view) {
    int order[KILN_MAX_RANK];
    kiln_view_memory_order(&view, order);
    view.offset = 0;
    for (int64_t i = view.rank - 1, stride = 1; i >= 0; stride *= view.shape[order[i--]])
        if (view.stride[order[i]]) view.stride[order[i]] = stride;
    return view;
}

static bool place_copy(cutter *c, const kiln_node *node, kiln_view from, kiln_view to) {
    kiln_instruction load = {.op = KILN_OP_LOAD, .type = (uint8_t)from.type};
    kiln_views_simplify((kiln_view *[]){&to, &from}, 2);
    kiln_step_part copy;
    kiln_step_part_whole(&copy, &(kiln_step){KILN_MAP, .input_count = 1, .inputs = &from, .output = to,
                                             .instruction_count = 1, .instructions = &load, .node = node});
    return place(c, &copy);
}

static bool place_through_copy(cutter *c, kiln_step_part *slice, int index, int64_t bytes) {
    kiln_step *step = &slice->step;
    const kiln_view spread = footprint(step, index);
    kiln_view compact = compacted(spread), *view = view_of(step, index);
    compact.block = c->program ? (int)c->program->blocks.count : --c->imagined_blocks;
    c->out_of_memory |= c->program && !KILN_APPEND(c->program->blocks, (kiln_block){.bytes = (size_t)bytes});
    if (c->out_of_memory) return false;

    const bool written = index == step->input_count, indexed = kiln_step_indexes(step, index);
    view->block = compact.block;
    view->offset = 0;
    for (int i = 0; i < view->rank; i++) view->stride[i] = compact.stride[i];
    if (indexed) step->indexing.stride = compact.stride[view->rank];
    step->constant_inputs &= ~(1U << index);
    return ((written && !indexed) || place_copy(c, step->node, spread, compact)) && place(c, slice) &&
           (!written || place_copy(c, step->node, compact, spread));
}

/* ---- Cuts ---- */

static void keep_middle(kiln_step_part *slice, int axis) {
    kiln_step_part_keep(slice, axis, slice->step.output.shape[axis] / 2, 1, 1);
}

/* The axis along which cutting narrows the view most, or -1; and the span that is left after cutting along all. */
static int choose_axis(const cutter *c, const kiln_step *step, int index, int64_t *least_span) {
    int best = -1;
    int64_t best_span = span_of(c, step, index);
    kiln_step_part along_one, along_all;
    kiln_step_part_whole(&along_all, step);
    for (int axis = 0; axis < step->output.rank; axis++) {
        if (step->output.shape[axis] == 1 || !kiln_step_is_free_along(step, axis)) continue;
        kiln_step_part_whole(&along_one, step);
        keep_middle(&along_one, axis);
        keep_middle(&along_all, axis);
        const int64_t span = span_of(c, &along_one.step, index);
        if (span < best_span) best = axis;
        best_span = kiln_min(best_span, span);
    }
    *least_span = span_of(c, &along_all.step, index);
    return best;
}

/* In two or more bands of like size, each at most about `share` of the axis. */
static bool place_bands(cutter *c, const kiln_step *step, int axis, double share) {
    const int64_t size = step->output.shape[axis];
    const int64_t most = kiln_clamp((int64_t)((double)size * share * 15 / 16), 1, size - 1); /* with room for a halo */
    const int64_t grain = most < GRAIN ? 1 : GRAIN;
    const int64_t each = kiln_round_up(kiln_ceil_div(size, kiln_ceil_div(size, most / grain * grain)), grain);
    for (int64_t first = 0; first < size; first += each) {
        kiln_step_part band;
        kiln_step_part_whole(&band, step);
        kiln_step_part_keep(&band, axis, first, kiln_min(each, size - first), 1);
        if (!place(c, &band)) return false;
    }
    return true;
}

static bool place(cutter *c, kiln_step_part *slice) {
    kiln_step *step = &slice->step;
    const int index = find_unreachable(c, step);
    if (index < 0) return add_band(c, step);
    const kiln_view *view = kiln_step_view(step, index);
    const int64_t limit = reachable_bytes(c, view->type);
    int64_t least_span;
    const int axis = choose_axis(c, step, index, &least_span);
    if (axis >= 0 && least_span <= limit / 2)
        return place_bands(c, step, axis, (double)limit / (double)span_of(c, step, index));
    if (view->rank + kiln_step_indexes(step, index) > KILN_MAX_RANK) return false;
    const kiln_view elements = footprint(step, index);
    const int64_t bytes = kiln_view_count(&elements) * (int64_t)kiln_type_size(view->type);
    if (bytes <= limit) return place_through_copy(c, slice, index, bytes);
    return axis >= 0 && place_bands(c, step, axis, (double)limit / (double)bytes);
}

static bool place_step(cutter *c, const kiln_step *step) {
    kiln_step_part slice;
    kiln_step_part_whole(&slice, step);
    c->band_count = 0;
    return place(c, &slice);
}

bool kiln_device_runs(const kiln_capabilities *device, const kiln_step *step) {
    return kiln_device_has_kernel(device, step) || place_step(&(cutter){device}, step);
}

static bool touches_large_block(const cutter *c, const kiln_step *step) {
    for (int i = 0; i <= step->input_count; i++)
        if (is_large(c, kiln_step_view(step, i))) return true;
    return false;
}

kiln_status kiln_cut_into_bands(kiln_program *program, const kiln_target *target, kiln_error *err) {
    if (target->device->language == KILN_LANGUAGE_HOST) return KILN_OK;
    cutter c = {target->device, program};
    size_t count;
    kiln_step *steps = kiln_program_take_steps(program, &count);
    for (size_t i = 0; i < count && !c.out_of_memory; i++) {
        const size_t before = program->steps.count;
        if (touches_large_block(&c, &steps[i]) && place_step(&c, &steps[i])) continue;
        program->steps.count = before;
        c.out_of_memory |= !KILN_APPEND(program->steps, steps[i]);
    }
    free(steps);
    return c.out_of_memory ? kiln_out_of_memory(err) : KILN_OK;
}
