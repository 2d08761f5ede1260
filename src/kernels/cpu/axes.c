#include "kernels/cpu/axes.h"

void kiln_reorder_views(kiln_view *const *views, int count, const int *order) {
    for (int v = 0; v < count; v++) {
        const kiln_view old = *views[v];
        for (int i = 0; i < old.rank; i++) {
            views[v]->shape[i] = old.shape[order[i]];
            views[v]->stride[i] = old.stride[order[i]];
        }
    }
}

void kiln_simplify_views(kiln_view *const *views, int count) {
    int order[KILN_MAX_RANK];
    kiln_view_memory_order(views[0], order);
    kiln_reorder_views(views, count, order);
    if (kiln_views_join_axes(views, count, 0, views[0]->rank)) return;
    for (int v = 0; v < count; v++) views[v]->shape[0] = views[v]->stride[0] = views[v]->rank = 1;
}
