#include "tune/slice.h"

#include "base/math.h"

#include <math.h>

/* Below these, a kernel's partly filled tiles would weigh on its time. */
enum { TYPICAL_SIDE = 48, TYPICAL_ROWS = 384 };

void kiln_slice_whole(kiln_slice *slice, const kiln_step *step) {
    slice->step = *step;
    slice->step.inputs = slice->inputs;
    slice->step.instructions = slice->instructions;
    for (int i = 0; i < step->input_count; i++) slice->inputs[i] = step->inputs[i];
    for (int i = 0; i < step->instruction_count; i++) slice->instructions[i] = step->instructions[i];
}

/* Whether outputs along this axis are computed apart from each other. */
static bool is_free(const kiln_step *step, int axis) {
    switch (step->primitive) {
    case KILN_MAP:
    case KILN_GATHER:
    case KILN_REDUCE: return true;
    case KILN_RESAMPLE: return axis != step->resample.axis;
    case KILN_SCATTER: return false;
    default: return axis < step->inputs[0].rank - 1;
    }
}

static bool input_follows(const kiln_step *step, int input, int axis) {
    if (input >= step->operand_count) return true;
    switch (step->primitive) {
    case KILN_CONV:
    case KILN_WINDOW: return input == 0 && axis == 0;
    case KILN_RESAMPLE: return input == 0;
    case KILN_MATMUL:
    case KILN_ATTENTION: return axis < 2 || input == 0 || input == 3;
    default: return true;
    }
}

static kiln_taps *taps_along(kiln_step *step, int axis) {
    if (axis == 0) return NULL;
    return step->primitive == KILN_CONV ? &step->conv.taps : step->primitive == KILN_WINDOW ? &step->window.taps : NULL;
}

static void keep(kiln_step *step, int axis, int64_t first, int64_t count, int64_t gap) {
    for (int i = 0; i <= step->input_count; i++) {
        if (!input_follows(step, i, axis)) continue;
        kiln_view *view = i < step->input_count ? &step->inputs[i] : &step->output;
        view->offset += first * view->stride[axis];
        view->shape[axis] = count;
        if (count > 1) view->stride[axis] *= gap;
    }
    kiln_taps *taps = taps_along(step, axis);
    if (!taps) return;
    const int a = axis - 1;
    taps->pad[a] -= first * taps->stride[a];
    if (count > 1) taps->stride[a] *= gap;
    const int64_t needed = (count - 1) * taps->stride[a] + (taps->size[a] - 1) * taps->dilation[a] + 1 - taps->pad[a];
    step->inputs[0].shape[axis] = kiln_min(step->inputs[0].shape[axis], kiln_max(needed, 1));
}

bool kiln_slice_halve(kiln_slice *slice) {
    kiln_step *step = &slice->step;
    const bool has_rows = step->primitive == KILN_MATMUL || step->primitive == KILN_ATTENTION;
    for (int axis = 0; axis < step->output.rank; axis++) {
        const bool is_long = (has_rows && axis == 2) || axis == step->output.rank - 1;
        const int64_t least = is_long ? TYPICAL_ROWS : taps_along(step, axis) && axis > 1 ? TYPICAL_SIDE : 1;
        const int64_t size = step->output.shape[axis];
        if (!is_free(step, axis) || size < 2 * least) continue;
        keep(step, axis, 0, kiln_round_up(size / 2, least), 1);
        return true;
    }
    return false;
}

void kiln_slice_thin(kiln_slice *slice, double share, bool from_end) {
    kiln_step *step = &slice->step;
    int axes = 0;
    for (int axis = 0; axis < step->output.rank; axis++) axes += is_free(step, axis) && step->output.shape[axis] > 1;
    for (int axis = 0; axis < step->output.rank && share < 1; axis++) {
        const int64_t size = step->output.shape[axis];
        if (!is_free(step, axis) || size == 1) continue;
        /* A gap that shares no factor with the usual tiles meets each position in a tile. */
        int64_t gap = (int64_t)fmin(ceil(pow(share, -1.0 / axes--)), (double)size);
        while (gap % 2 == 0 || gap % 3 == 0) gap++;
        const int64_t first = from_end ? (size - 1) % gap : size <= 2 * gap ? kiln_min(gap, size) / 2 : 0;
        const int64_t count = kiln_ceil_div(size - first, gap);
        keep(step, axis, first, count, gap);
        share *= (double)size / (double)count;
    }
}
