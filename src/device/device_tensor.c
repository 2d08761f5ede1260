/* Tensors in a device's memory, and the mapping of any tensor. */
#include "device/device.h"

#include <stdlib.h>

static void release_memory(void *owner) {
    kiln_device_memory *memory = owner;
    if (memory->mapped) kiln_device_unmap(memory->device, memory->range, KILN_READ, memory->mapped, NULL);
    kiln_device_free(memory->device, &memory->range);
    kiln_device_release(memory->device);
    free(memory);
}

static kiln_status attach_memory(kiln_tensor *tensor, kiln_device *device, kiln_error *err) {
    if (tensor->type == KILN_STRING) return kiln_fail(err, KILN_UNSUPPORTED, "a GPU cannot hold strings");
    kiln_device_memory *memory = calloc(1, sizeof *memory);
    if (!memory) return kiln_out_of_memory(err);
    memory->device = kiln_device_retain(device);
    tensor->owner = tensor->device_memory = memory;
    tensor->release_owner = release_memory;
    return kiln_device_allocate(device, kiln_tensor_bytes(tensor), true, &memory->range, err);
}

kiln_status kiln_tensor_create(kiln_device *device, kiln_type type, int rank, const int64_t *shape, kiln_tensor **out,
                               kiln_error *err) {
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the tensor");
    if (!device || kiln_device_is_host(device)) return kiln_tensor_allocate(type, rank, shape, out, err);
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    const kiln_status status = attach_memory(*out, device, err);
    if (status) {
        kiln_tensor_release(*out);
        *out = NULL;
    }
    return status;
}

kiln_status kiln_tensor_map(kiln_tensor *tensor, kiln_access access, void **data, kiln_error *err) {
    if (!data) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the pointer");
    *data = NULL;
    if (!tensor || tensor->kind != KILN_ARRAY) return kiln_fail(err, KILN_INVALID_ARGUMENT, "only arrays are mapped");
    if (access < KILN_READ || access > KILN_READ_WRITE)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%d is not a kind of access", (int)access);
    kiln_device_memory *memory = tensor->device_memory;
    if (!memory) {
        *data = tensor->data;
        return KILN_OK;
    }
    if (memory->mapped) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensor is already mapped");
    KILN_TRY(kiln_device_map(memory->device, memory->range, access, &memory->mapped, err));
    memory->access = access;
    *data = memory->mapped;
    return KILN_OK;
}

kiln_status kiln_tensor_unmap(kiln_tensor *tensor, kiln_error *err) {
    if (!tensor) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no tensor to unmap");
    kiln_device_memory *memory = tensor->device_memory;
    if (!memory) return KILN_OK;
    void *mapped = memory->mapped;
    if (!mapped) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensor is not mapped");
    memory->mapped = NULL;
    return kiln_device_unmap(memory->device, memory->range, memory->access, mapped, err);
}
