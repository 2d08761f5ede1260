#include "tune/resize.h"

#include "base/math.h"

#include <math.h>
#include <stdlib.h>

static bool is_spatial(const kiln_step *step, int axis) {
    return axis > 0 && (step->primitive == KILN_CONV || step->primitive == KILN_WINDOW);
}

static bool is_constant(const kiln_step *step, int index) { return step->constant_inputs >> index & 1; }

static kiln_view *view_of(kiln_step *step, int index) {
    return index < step->input_count ? &step->inputs[index] : &step->output;
}

bool kiln_part_halve(kiln_step_part *part, int axis, int64_t side, bool ragged) {
    const kiln_step *step = &part->step;
    const bool has_rows = step->primitive == KILN_MATMUL || step->primitive == KILN_ATTENTION;
    const bool is_long = (has_rows && axis == 2) || axis == step->output.rank - 1;
    const int64_t least = is_long ? 8 * side : is_spatial(step, axis) && axis > 1 ? side : 1;
    const int64_t size = step->output.shape[axis];
    if (!kiln_step_is_free_along(step, axis) || size < 2 * least) return false;
    kiln_step_part_keep(part, axis, 0, ragged ? size - size / 2 / least * least : kiln_round_up(size / 2, least), 1);
    return true;
}

bool kiln_part_halve_weights(kiln_step_part *part) {
    enum { COLUMN_MULTIPLE = 256 }; /* the widest tile */
    kiln_step *step = &part->step;
    if (step->primitive == KILN_GATHER && !is_constant(step, 1) && step->indexing.limit > 1) {
        step->indexing.limit /= 2;
        return true;
    }
    if (step->primitive != KILN_MATMUL || !is_constant(step, 1) || step->output.rank != 4) return false;
    kiln_view *weights = &step->inputs[1];
    const int64_t columns = weights->shape[3], kept = columns - columns / 2 / COLUMN_MULTIPLE * COLUMN_MULTIPLE;
    if (weights->stride[2] == columns && weights->stride[3] == 1) weights->stride[2] = kept;
    for (int i = 1; i <= step->input_count; i++) view_of(step, i)->shape[3] = kept;
    return kept < columns;
}

/* Whether an input stays clear of the output when both grow along the axis, as the slices of a concatenation do. */
static bool stays_clear(const kiln_view *input, const kiln_view *output, int axis) {
    if (input->block != output->block) return true;
    return input->rank > axis && input->stride[axis] == output->stride[axis] &&
           llabs(input->offset - output->offset) < output->stride[axis];
}

bool kiln_part_double(kiln_step_part *part, int axis) {
    kiln_step *step = &part->step;
    const int64_t size = step->output.shape[axis];
    if (step->primitive == KILN_SCATTER || size < 2 || !kiln_step_is_free_along(step, axis)) return false;
    kiln_step_part before;
    kiln_step_part_whole(&before, step);
    if (is_spatial(step, axis)) {
        const kiln_taps *taps = step->primitive == KILN_CONV ? &step->conv.taps : &step->window.taps;
        step->inputs[0].shape[axis] += size * taps->stride[axis - 1];
        if (step->primitive == KILN_WINDOW) step->window.count_end[axis - 1] += size * taps->stride[axis - 1];
    }
    kiln_step_part_keep(part, axis, 0, 2 * size, 1);
    for (int i = 0; i <= step->input_count; i++) {
        kiln_view *view = view_of(step, i);
        if (i < step->input_count && !stays_clear(view, &step->output, axis)) return false;
        if (axis >= view->rank || !view->stride[axis] || kiln_view_equal(view, view_of(&before.step, i))) continue;
        /* Integer constants are the real ones, of which there are no more. */
        if (view->stride[axis] < 0 || (is_constant(step, i) && !kiln_type_is_float(view->type))) return false;
        for (int outer = 0; outer < view->rank; outer++)
            if (view->stride[outer] > view->stride[axis]) view->stride[outer] *= 2;
    }
    return true;
}

void kiln_part_thin(kiln_step_part *part, double share, bool from_end) {
    kiln_step *step = &part->step;
    int axes = 0;
    for (int axis = 0; axis < step->output.rank; axis++)
        axes += kiln_step_is_free_along(step, axis) && step->output.shape[axis] > 1;
    for (int axis = 0; axis < step->output.rank && share < 1; axis++) {
        const int64_t size = step->output.shape[axis];
        if (!kiln_step_is_free_along(step, axis) || size == 1) continue;
        /* A gap that shares no factor with the usual tiles meets each position in a tile. */
        int64_t gap = (int64_t)fmin(ceil(pow(share, -1.0 / axes--)), (double)size);
        while (gap % 2 == 0 || gap % 3 == 0) gap++;
        const int64_t first = from_end ? (size - 1) % gap : size <= 2 * gap ? kiln_min(gap, size) / 2 : 0;
        const int64_t count = kiln_ceil_div(size - first, gap);
        kiln_step_part_keep(part, axis, first, count, gap);
        share *= (double)size / (double)count;
    }
}
