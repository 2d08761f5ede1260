#include "session/transfer.h"

#include "device/device.h"

#include <stdlib.h>

static kiln_status copy_through_host(kiln_tensor *from, kiln_tensor *to, kiln_error *err) {
    void *source = NULL, *target = NULL;
    KILN_TRY(kiln_tensor_map(from, KILN_READ, &source, err));
    kiln_status status = kiln_tensor_map(to, KILN_WRITE, &target, err);
    if (!status) {
        if (source != target) kiln_convert(source, from->type, target, to->type, from->count);
        status = kiln_tensor_unmap(to, err);
    }
    const kiln_status unmapped = kiln_tensor_unmap(from, status ? NULL : err);
    return status ? status : unmapped;
}

kiln_status kiln_tensor_copy(kiln_tensor *from, kiln_tensor *to, kiln_error *err) {
    const kiln_device_memory *source = from->device_memory, *target = to->device_memory;
    if (from == to || !from->count) return KILN_OK;
    if (!from->data && !source) return kiln_fail(err, KILN_NOT_READY, "the tensor has a shape, but no contents");
    if (source && target && source->device == target->device && from->type == to->type) {
        if (source->mapped || target->mapped) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a tensor is still mapped");
        return kiln_device_copy(source->device, source->range, target->range, err);
    }
    KILN_TRY(copy_through_host(from, to, err));
    if (to->type != KILN_STRING) return KILN_OK;
    kiln_arena old_strings = to->strings; /* they may be the ones that are being copied */
    to->strings = (kiln_arena){0};
    const kiln_status status = kiln_tensor_own_strings(to, err);
    for (size_t i = 0; status && i < to->count; i++) ((const char **)to->data)[i] = "";
    kiln_arena_free(&old_strings);
    return status;
}

static kiln_status copy_to_host(kiln_tensor *array, kiln_type type, kiln_tensor **out, kiln_error *err) {
    KILN_TRY(kiln_tensor_allocate(type, array->rank, array->shape, out, err));
    const kiln_status status = kiln_tensor_copy(array, *out, err);
    if (status) {
        kiln_tensor_release(*out);
        *out = NULL;
    }
    return status;
}

kiln_status kiln_tensor_cast(kiln_tensor *tensor, kiln_type type, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    if (!tensor || tensor->kind != KILN_ARRAY || tensor->type == KILN_STRING || type == KILN_STRING)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "only an array of numbers can be cast, and only to numbers");
    return copy_to_host(tensor, type, out, err);
}

kiln_status kiln_tensor_duplicate(kiln_tensor *tensor, kiln_tensor **out, kiln_error *err) {
    if (tensor->kind == KILN_ARRAY) return copy_to_host(tensor, tensor->type, out, err);
    KILN_TRY(kiln_tensor_create_container(tensor->kind, tensor->type, tensor->count, out, err));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < tensor->count && !status; i++)
        status = copy_to_host(tensor->items[i], tensor->items[i]->type, &(*out)->items[i], err);
    if (status) {
        kiln_tensor_release(*out);
        *out = NULL;
    }
    return status;
}
