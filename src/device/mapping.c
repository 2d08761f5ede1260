/* Mapping tensors: in place where the elements already lie as they are wanted, else through a rearranged copy. */
#include "base/math.h"
#include "device/device.h"
#include "ir/view.h"
#include "tensor/growing.h"

#include <stdlib.h>
#include <string.h>

struct kiln_rearrangement {
    kiln_view view; /* of the tensor's own elements, in the order of the copy's */
    char *first;    /* the tensor's first element */
    kiln_access access;
    _Alignas(max_align_t) char copy[];
};

static kiln_status map_whole(kiln_tensor *array, kiln_access access, void **data, kiln_error *err) {
    kiln_device_memory *memory = array->device_memory;
    if (!memory) {
        KILN_TRY(kiln_tensor_settle(array, err));
        *data = array->data;
        return *data ? KILN_OK : kiln_fail(err, KILN_NOT_READY, "the tensor has a shape, but no contents");
    }
    if (memory->mapped) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensor is already mapped");
    KILN_TRY(kiln_device_map(memory->device, memory->range, access, &memory->mapped, err));
    memory->access = access;
    *data = memory->mapped;
    return KILN_OK;
}

static kiln_status unmap_whole(kiln_tensor *array, kiln_error *err) {
    kiln_device_memory *memory = array->device_memory;
    if (!memory) return KILN_OK;
    void *mapped = memory->mapped;
    if (!mapped) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensor is not mapped");
    memory->mapped = NULL;
    return kiln_device_unmap(memory->device, memory->range, memory->access, mapped, err);
}

kiln_status kiln_tensor_map_strided(kiln_tensor *tensor, kiln_access access, void **data, kiln_error *err) {
    if (!data) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the pointer");
    *data = NULL;
    if (!tensor || tensor->kind != KILN_ARRAY) return kiln_fail(err, KILN_INVALID_ARGUMENT, "only arrays are mapped");
    if (access < KILN_READ || access > KILN_READ_WRITE)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%d is not a kind of access", (int)access);
    if (tensor->rearrangement) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensor is already mapped");
    if (!tensor->base) return map_whole(tensor, access, data, err);
    KILN_TRY(map_whole(tensor->base, access | KILN_READ, data, err)); /* what lies outside the view is kept */
    *data = (char *)*data + tensor->base_offset;
    return KILN_OK;
}

/* Rows and columns of elements, with the bytes between them. */
typedef struct sheet {
    char *first;
    int64_t row_step, column_step;
} sheet;

/* With a constant `size`, each element is one load and one store. Tiles keep both sides' cache lines in use. */
static inline void move_sheet(sheet to, sheet from, int64_t rows, int64_t columns, size_t size) {
    enum { TILE = 32 };
    for (int64_t top = 0; top < rows; top += TILE)
        for (int64_t left = 0; left < columns; left += TILE)
            for (int64_t row = top; row < kiln_min(top + TILE, rows); row++)
                for (int64_t column = left; column < kiln_min(left + TILE, columns); column++)
                    memcpy(to.first + row * to.row_step + column * to.column_step,
                           from.first + row * from.row_step + column * from.column_step, size);
}

static void rearrange(struct kiln_rearrangement *how, bool into_copy) {
    const kiln_view *view = &how->view;
    const int last = view->rank - 1;
    const int64_t size = (int64_t)kiln_type_size(view->type), count = kiln_view_count(view);
    const int64_t rows = last ? view->shape[last - 1] : 1, columns = view->shape[last];
    for (int64_t i = 0; i < count; i += rows * columns) {
        const sheet own = {how->first + kiln_view_locate(view, i) * size, last ? view->stride[last - 1] * size : 0,
                           view->stride[last] * size};
        const sheet copy = {how->copy + i * size, columns * size, size};
        const sheet to = into_copy ? copy : own, from = into_copy ? own : copy;
        switch (size) {
        case 1: move_sheet(to, from, rows, columns, 1); break;
        case 2: move_sheet(to, from, rows, columns, 2); break;
        case 4: move_sheet(to, from, rows, columns, 4); break;
        default: move_sheet(to, from, rows, columns, (size_t)size);
        }
    }
}

static kiln_view view_in_layout(const kiln_tensor *array, kiln_layout layout) {
    kiln_view view = {.type = array->type, .rank = array->rank};
    for (int i = 0; i < view.rank; i++) {
        const int axis = layout == KILN_NCHW || !i ? i : i == view.rank - 1 ? 1 : i + 1;
        view.shape[i] = array->shape[axis];
        view.stride[i] = array->strides[axis];
    }
    kiln_views_join_axes((kiln_view *[]){&view}, 1, 0, view.rank);
    return view;
}

kiln_status kiln_tensor_map_as(kiln_tensor *tensor, kiln_access access, kiln_layout layout, void **data,
                               kiln_error *err) {
    if (layout != KILN_NCHW && layout != KILN_NHWC)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%d is not a layout", (int)layout);
    KILN_TRY(kiln_tensor_map_strided(tensor, access, data, err));
    if (layout == KILN_NCHW && !tensor->base) return KILN_OK;
    const kiln_view view = view_in_layout(tensor, layout);
    if (kiln_view_is_dense(&view)) return KILN_OK;
    struct kiln_rearrangement *how = kiln_allocate_aligned(sizeof *how + kiln_tensor_bytes(tensor));
    if (!how) {
        kiln_tensor_unmap(tensor, NULL);
        *data = NULL;
        return kiln_out_of_memory(err);
    }
    *how = (struct kiln_rearrangement){view, *data, access};
    if (access & KILN_READ) rearrange(how, true);
    tensor->rearrangement = how;
    *data = how->copy;
    return KILN_OK;
}

kiln_status kiln_tensor_map(kiln_tensor *tensor, kiln_access access, void **data, kiln_error *err) {
    return kiln_tensor_map_as(tensor, access, KILN_NCHW, data, err);
}

kiln_status kiln_tensor_unmap(kiln_tensor *tensor, kiln_error *err) {
    if (!tensor) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no tensor to unmap");
    if (tensor->rearrangement) {
        if (tensor->rearrangement->access & KILN_WRITE) rearrange(tensor->rearrangement, false);
        kiln_free_aligned(tensor->rearrangement);
        tensor->rearrangement = NULL;
    }
    return unmap_whole(tensor->base ? tensor->base : tensor, err);
}
