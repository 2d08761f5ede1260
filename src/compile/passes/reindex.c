#include "compile/passes/reindex.h"

#include "compile/passes/passes.h"

#include <stdlib.h>

void kiln_space_simplify(kiln_space *space) {
    kiln_view *views[KILN_MAX_INPUTS + 2] = {0};
    for (int i = 0; i < space->count; i++) views[i] = &space->views[i];
    kiln_views_simplify(views, space->count);
}

static void split_axis(kiln_space *space, int axis, int64_t inner) {
    for (kiln_view *view = space->views; view < space->views + space->count; view++) {
        for (int i = view->rank++; i > axis; i--) {
            view->shape[i] = view->shape[i - 1];
            view->stride[i] = view->stride[i - 1];
        }
        view->shape[axis + 1] = inner;
        view->shape[axis] /= inner;
        view->stride[axis] *= inner;
    }
}

/* The axis of a dense view in memory order that a stride moves along. */
static int axis_of_stride(const kiln_view *dense, int64_t stride) {
    int axis = 0;
    while (axis + 1 < dense->rank && dense->stride[axis] > llabs(stride)) axis++;
    return axis;
}

static bool moves(const kiln_view *view, int axis) { return view->shape[axis] > 1 && view->stride[axis]; }

/* Splits the axes of `to` until each moves along one axis of `dense` alone. */
static bool split_to_fit(const kiln_view *dense, kiln_space *to, int first_splittable) {
    const kiln_view *shared = &to->views[0];
    for (int axis = shared->rank - 1; axis >= 0; axis--) {
        while (moves(shared, axis)) {
            const int along = axis_of_stride(dense, shared->stride[axis]);
            if (shared->stride[axis] % dense->stride[along]) return false;
            const int64_t step = llabs(shared->stride[axis]) / dense->stride[along], size = dense->shape[along];
            if (step * (shared->shape[axis] - 1) < size) break;
            if (axis < first_splittable || shared->rank == KILN_MAX_RANK || size % step ||
                shared->shape[axis] % (size / step))
                return false;
            split_axis(to, axis, size / step);
        }
    }
    return true;
}

bool kiln_reindex(kiln_space *from, kiln_space *to, int first_splittable) {
    kiln_space_simplify(from);
    const kiln_view dense = from->views[0], *shared = &to->views[0];
    if (!split_to_fit(&dense, to, first_splittable)) return false;

    /* Where `to` starts along each axis of `from`, which it must not leave. */
    int64_t start[KILN_MAX_RANK] = {0};
    for (int along = 0; along < dense.rank; along++) {
        int64_t low = start[along] = shared->offset / dense.stride[along] % dense.shape[along], high = low;
        for (int axis = 0; axis < shared->rank; axis++)
            if (moves(shared, axis) && axis_of_stride(&dense, shared->stride[axis]) == along)
                *(shared->stride[axis] > 0 ? &high : &low) +=
                    (shared->shape[axis] - 1) * (shared->stride[axis] / dense.stride[along]);
        if (low < 0 || high >= dense.shape[along]) return false;
    }
    for (kiln_view *view = from->views; view < from->views + from->count; view++) {
        const kiln_view given = *view;
        view->rank = shared->rank;
        for (int along = 0; along < dense.rank; along++) view->offset += start[along] * given.stride[along];
        for (int axis = 0; axis < shared->rank; axis++) {
            const int along = axis_of_stride(&dense, shared->stride[axis]);
            view->shape[axis] = shared->shape[axis];
            view->stride[axis] =
                moves(shared, axis) ? shared->stride[axis] / dense.stride[along] * given.stride[along] : 0;
        }
    }
    return true;
}
