#include "ir/step_part.h"

#include "base/math.h"

void kiln_step_part_whole(kiln_step_part *slice, const kiln_step *step) {
    slice->step = *step;
    slice->step.inputs = slice->inputs;
    slice->step.instructions = slice->instructions;
    for (int i = 0; i < step->input_count; i++) slice->inputs[i] = step->inputs[i];
    for (int i = 0; i < step->instruction_count; i++) slice->instructions[i] = step->instructions[i];
}

/* Updates that might meet keep their order only if they are parted along the outermost axis that has such. */
static bool keeps_order(const kiln_view *output, int axis) {
    for (int outer = 0; outer < axis && !output->stride[axis]; outer++)
        if (output->shape[outer] > 1 && !output->stride[outer]) return false;
    return true;
}

static bool is_packed_matmul(const kiln_step *step) {
    return step->primitive == KILN_CALL && step->call.builtin == KILN_BUILTIN_MATMUL_PACKED;
}

bool kiln_step_is_free_along(const kiln_step *step, int axis) {
    if (is_packed_matmul(step)) return true;
    switch (step->primitive) {
    case KILN_MAP:
    case KILN_GATHER:
    case KILN_REDUCE: return true;
    case KILN_RESAMPLE: return axis != step->resample.axis;
    case KILN_SCATTER: return keeps_order(&step->output, axis);
    default: return axis < step->inputs[0].rank - 1;
    }
}

static bool view_follows(const kiln_step *step, int index, int axis) {
    if (index >= step->operand_count) return true;
    if (is_packed_matmul(step)) return axis == (index > 0);
    switch (step->primitive) {
    case KILN_CONV:
    case KILN_WINDOW: return index == 0 && axis == 0;
    case KILN_RESAMPLE: return index == 0;
    case KILN_MATMUL:
    case KILN_ATTENTION: return axis < 2 || index == 0 || index == 3;
    default: return true;
    }
}

/* Along D, H or W. The input keeps one position even if the taps meet only padding. */
static void keep_taps(kiln_step *step, int axis, int64_t first, int64_t count, int64_t gap) {
    kiln_taps *taps = step->primitive == KILN_CONV ? &step->conv.taps : &step->window.taps;
    kiln_view *x = &step->inputs[0];
    const int a = axis - 1;
    const int64_t start = first * taps->stride[a] - taps->pad[a];
    const int64_t skipped = kiln_max(kiln_min(start, x->shape[axis] - 1), 0);
    taps->pad[a] = skipped - start;
    if (count > 1) taps->stride[a] *= gap;
    const int64_t needed = (count - 1) * taps->stride[a] + (taps->size[a] - 1) * taps->dilation[a] + 1 - taps->pad[a];
    x->offset += skipped * x->stride[axis];
    x->shape[axis] = kiln_min(x->shape[axis] - skipped, kiln_max(needed, 1));
    if (step->primitive != KILN_WINDOW) return;
    step->window.count_begin[a] -= skipped;
    step->window.count_end[a] -= skipped;
}

void kiln_step_part_keep(kiln_step_part *slice, int axis, int64_t first, int64_t count, int64_t gap) {
    kiln_step *step = &slice->step;
    for (int i = 0; i <= step->input_count; i++) {
        if (!view_follows(step, i, axis)) continue;
        kiln_view *view = i < step->input_count ? &step->inputs[i] : &step->output;
        const int own = is_packed_matmul(step) && i < step->input_count ? 0 : axis; /* a column's weights are a row */
        view->offset += first * view->stride[own];
        view->shape[own] = count;
        if (count > 1) view->stride[own] *= gap;
    }
    if (is_packed_matmul(step))
        step->call.operations = 2 * (uint64_t)kiln_view_count(&step->output) * (uint64_t)step->inputs[0].shape[1];
    if (axis && (step->primitive == KILN_CONV || step->primitive == KILN_WINDOW))
        keep_taps(step, axis, first, count, gap);
}
