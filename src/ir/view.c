#include "ir/view.h"

#include <stdlib.h>

kiln_view kiln_view_dense(int block, kiln_type type, int rank, const int64_t *shape) {
    kiln_view view = {.block = block, .type = type, .rank = rank};
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        view.shape[i] = shape[i];
        view.stride[i] = stride;
        stride *= shape[i] ? shape[i] : 1;
    }
    return view;
}

int64_t kiln_view_count(const kiln_view *view) {
    int64_t count = 1;
    for (int i = 0; i < view->rank; i++) count *= view->shape[i];
    return count;
}

bool kiln_view_is_dense(const kiln_view *view) {
    int64_t stride = 1;
    for (int i = view->rank - 1; i >= 0; i--) {
        if (view->shape[i] != 1 && view->stride[i] != stride) return !kiln_view_count(view);
        stride *= view->shape[i];
    }
    return true;
}

bool kiln_view_equal(const kiln_view *a, const kiln_view *b) {
    if (a->block != b->block || a->type != b->type || a->offset != b->offset ||
        !kiln_shape_equal(a->rank, a->shape, b->rank, b->shape))
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->shape[i] != 1 && a->stride[i] != b->stride[i]) return false;
    return true;
}

int64_t kiln_view_end(const kiln_view *view) {
    if (!kiln_view_count(view)) return 0;
    int64_t last = view->offset;
    for (int i = 0; i < view->rank; i++)
        if (view->stride[i] > 0) last += (view->shape[i] - 1) * view->stride[i];
    return last + 1;
}

int64_t kiln_view_begin(const kiln_view *view) {
    int64_t first = view->offset;
    for (int i = 0; i < view->rank; i++)
        if (view->stride[i] < 0 && view->shape[i]) first += (view->shape[i] - 1) * view->stride[i];
    return first;
}

int64_t kiln_view_locate(const kiln_view *view, int64_t index) {
    int64_t element = view->offset;
    for (int i = view->rank - 1; i >= 0 && index; i--) {
        element += index % view->shape[i] * view->stride[i];
        index /= view->shape[i];
    }
    return element;
}

void kiln_view_memory_order(const kiln_view *view, int *order) {
    for (int axis = 0; axis < view->rank; axis++) {
        int at = axis;
        for (; at > 0 && llabs(view->stride[order[at - 1]]) < llabs(view->stride[axis]); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
}

int kiln_view_innermost_axis(const kiln_view *view) {
    int best = -1;
    for (int i = 0; i < view->rank; i++)
        if (view->shape[i] > 1 && view->stride[i] && (best < 0 || llabs(view->stride[i]) < llabs(view->stride[best])))
            best = i;
    return best;
}

void kiln_view_hash(kiln_hash *hash, const kiln_view *view) {
    int64_t fields[2 + 2 * KILN_MAX_RANK] = {view->type, view->offset};
    size_t count = 2;
    for (int i = 0; i < view->rank; i++) {
        fields[count++] = view->shape[i];
        fields[count++] = view->shape[i] == 1 ? 0 : view->stride[i];
    }
    kiln_hash_add(hash, fields, count * sizeof *fields);
}

static void remove_axis(kiln_view *const *views, int count, int axis) {
    for (int v = 0; v < count; v++) {
        kiln_view *view = views[v];
        view->rank--;
        for (int i = axis; i < view->rank; i++) {
            view->shape[i] = view->shape[i + 1];
            view->stride[i] = view->stride[i + 1];
        }
    }
}

int kiln_views_join_axes(kiln_view *const *views, int count, int first, int end) {
    for (int axis = end - 1; axis >= first; axis--) {
        const int64_t size = views[0]->shape[axis];
        bool joins = axis + 1 < end;
        for (int v = 0; v < count && joins; v++)
            joins = views[v]->stride[axis] == views[v]->stride[axis + 1] * views[v]->shape[axis + 1];
        if (!joins && size != 1) continue;
        for (int v = 0; v < count && joins; v++) views[v]->shape[axis + 1] *= size;
        remove_axis(views, count, axis);
        end--;
    }
    return end - first;
}
