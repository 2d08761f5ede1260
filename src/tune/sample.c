#include "tune/sample.h"

#include "base/math.h"

#include <math.h>

/* Below these, a kernel's partly filled tiles would weigh on its time. */
enum { TYPICAL_SIDE = 48, TYPICAL_ROWS = 384 };

bool kiln_slice_halve(kiln_step_part *slice) {
    kiln_step *step = &slice->step;
    const bool has_taps = step->primitive == KILN_CONV || step->primitive == KILN_WINDOW;
    const bool has_rows = step->primitive == KILN_MATMUL || step->primitive == KILN_ATTENTION;
    for (int axis = 0; axis < step->output.rank; axis++) {
        const bool is_long = (has_rows && axis == 2) || axis == step->output.rank - 1;
        const int64_t least = is_long ? TYPICAL_ROWS : has_taps && axis > 1 ? TYPICAL_SIDE : 1;
        const int64_t size = step->output.shape[axis];
        if (!kiln_step_is_free_along(step, axis) || size < 2 * least) continue;
        kiln_step_part_keep(slice, axis, 0, kiln_round_up(size / 2, least), 1);
        return true;
    }
    return false;
}

void kiln_slice_thin(kiln_step_part *slice, double share, bool from_end) {
    kiln_step *step = &slice->step;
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
        kiln_step_part_keep(slice, axis, first, count, gap);
        share *= (double)size / (double)count;
    }
}
