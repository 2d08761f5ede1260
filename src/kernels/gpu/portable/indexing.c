/* Turns a thread's index into positions in strided views. */
#include "kernels/gpu/portable/sources.h"
#include "kernels/gpu/portable/writer.h"

static bool has_bit(uint32_t bits, int index) { return bits >> index & 1; }

static bool continues_indexer(const kiln_gpu_writer *w, const kiln_gpu_indexer *indexer, int axis) {
    for (int v = 0; v <= w->output; v++) {
        const kiln_view *view = &w->views[v];
        if (has_bit(indexer->views, v) &&
            indexer->stride[v][indexer->rank - 1] != view->stride[axis] * view->shape[axis])
            return false;
    }
    return true;
}

kiln_gpu_indexer kiln_gpu_plan_indexer(const kiln_gpu_writer *w, uint32_t views, uint32_t axes, int leader) {
    const kiln_view *model = &w->views[leader == KILN_GPU_ROW_MAJOR ? __builtin_ctz(views) : leader];
    int order[KILN_MAX_RANK];
    for (int i = 0; i < model->rank; i++) order[i] = i;
    if (leader != KILN_GPU_ROW_MAJOR) kiln_view_memory_order(model, order);

    kiln_gpu_indexer indexer = {.views = views, .count = 1, .shape = {1}};
    for (int i = 0; i < model->rank; i++) {
        const int axis = order[i];
        if (!has_bit(axes, axis) || model->shape[axis] == 1) continue;
        if (!indexer.rank || !continues_indexer(w, &indexer, axis)) indexer.shape[indexer.rank++] = 1;
        indexer.shape[indexer.rank - 1] *= model->shape[axis];
        indexer.count *= model->shape[axis];
        for (int v = 0; v <= w->output; v++)
            if (has_bit(views, v)) indexer.stride[v][indexer.rank - 1] = w->views[v].stride[axis];
    }
    if (!indexer.rank) indexer.rank = 1;
    return indexer;
}

void kiln_gpu_make_regular(kiln_gpu_indexer *indexer, int view, int64_t stride) {
    for (int i = indexer->rank - 1; i >= 0; stride *= indexer->shape[i--]) indexer->stride[view][i] = stride;
}

/* Axes are numbered from the innermost here. Three are written as four, which makes for fewer sources.
 */
void kiln_gpu_write_indexer(kiln_gpu_writer *w, const char *name, const kiln_gpu_indexer *indexer) {
    const int rank = indexer->rank == 3 ? 4 : indexer->rank;
    kiln_gpu_int(w, indexer->count, "%s_count", name);
    KILN_GPU_EMIT(w, macros, "#define %s_rest0(i) (i)\n", name);
    for (int i = 0; i + 1 < rank; i++) {
        kiln_gpu_int(w, kiln_max(indexer->shape[indexer->rank - 1 - i], 1), "%s_size%d", name, i);
        KILN_GPU_EMIT(w, macros, "#define %s_rest%d(i) DIVIDE(%s_rest%d(i), p.%s_size%d)\n", name, i + 1, name, i, name,
                      i);
    }
    for (int v = 0; v <= w->output; v++) {
        if (!has_bit(indexer->views, v)) continue;
        const char *view = w->names[v];
        KILN_GPU_EMIT(w, macros, "#define %s_%s(i) (", view, name);
        for (int i = 0; i < rank; i++) {
            kiln_gpu_int(w, i < indexer->rank ? indexer->stride[v][indexer->rank - 1 - i] : 0, "%s_%s%d", view, name,
                         i);
            if (i + 1 < rank)
                KILN_GPU_EMIT(w, macros, "MODULO(%s_rest%d(i), p.%s_size%d) * p.%s_%s%d + ", name, i, name, i, view,
                              name, i);
            else
                KILN_GPU_EMIT(w, macros, "%s_rest%d(i) * p.%s_%s%d)\n", name, i, view, name, i);
        }
    }
}

int64_t kiln_gpu_add_indexer(kiln_gpu_writer *w, const char *name, uint32_t views, uint32_t axes, int leader) {
    const kiln_gpu_indexer indexer = kiln_gpu_plan_indexer(w, views, axes, leader);
    kiln_gpu_write_indexer(w, name, &indexer);
    return indexer.count;
}

bool kiln_gpu_has_vectors_of(const kiln_view *view, int axis, int width) {
    if (!kiln_gpu_is_single(view->type) || view->offset % width || view->shape[axis] % width || view->stride[axis] != 1)
        return false;
    for (int i = 0; i < view->rank; i++)
        if (i != axis && view->shape[i] > 1 && view->stride[i] % width) return false;
    return true;
}

bool kiln_gpu_indexes_vectors(const kiln_gpu_writer *w, const kiln_gpu_indexer *indexer, int view) {
    kiln_view joined = {.type = w->views[view].type, .offset = w->views[view].offset, .rank = indexer->rank};
    for (int i = 0; i < indexer->rank; i++) {
        joined.shape[i] = indexer->shape[i];
        joined.stride[i] = indexer->stride[view][i];
    }
    return kiln_gpu_has_vectors(&joined, indexer->rank - 1);
}

int64_t kiln_gpu_add_taps(kiln_gpu_writer *w, const kiln_taps *taps) {
    static const char *const axes[] = {"d", "h", "w"};
    const kiln_view *x = &w->views[0], *y = &w->step->output;
    const bool volume = x->shape[1] != 1 || y->shape[1] != 1 || taps->size[0] != 1 || taps->pad[0] != 0;
    kiln_gpu_define(w, "VOLUME", volume);
    kiln_gpu_stride(w, 0, 0, "n");
    for (int i = !volume; i < 3; i++) {
        const int64_t last = (y->shape[i + 1] - 1) * taps->stride[i] + taps->size[i] * taps->dilation[i];
        kiln_gpu_require(w, last - kiln_min(taps->pad[i], 0) <= INT32_MAX);
        kiln_gpu_stride(w, 0, i + 1, axes[i]);
        kiln_gpu_int(w, x->shape[i + 1], "input_%s", axes[i]);
        kiln_gpu_int(w, y->shape[i + 1], "output_%s", axes[i]);
        kiln_gpu_int(w, taps->size[i], "taps_%s", axes[i]);
        kiln_gpu_int(w, taps->stride[i], "stride_%s", axes[i]);
        kiln_gpu_int(w, taps->dilation[i], "dilation_%s", axes[i]);
        kiln_gpu_int(w, taps->pad[i], "pad_%s", axes[i]);
    }
    const int64_t count = taps->size[0] * taps->size[1] * taps->size[2];
    kiln_gpu_int(w, count, "tap_count");
    kiln_gpu_include(w, kiln_source_taps);
    return count;
}
