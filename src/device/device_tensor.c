/* Tensors in a device's memory. */
#include "base/math.h"
#include "device/device.h"

#include <stdlib.h>

static void release_memory(void *owner) {
    kiln_device_memory *memory = owner;
    if (memory->mapped) kiln_device_unmap(memory->device, memory->range, KILN_READ, memory->mapped, NULL);
    if (!memory->whole) kiln_device_free(memory->device, &memory->range);
    kiln_tensor_release(memory->whole);
    kiln_device_release(memory->device);
    free(memory);
}

static kiln_status attach_memory(kiln_tensor *tensor, kiln_device *device, kiln_placement where, kiln_error *err) {
    if (!kiln_type_is_plain(tensor->type))
        return kiln_fail(err, KILN_UNSUPPORTED, "a GPU cannot hold the type %s", kiln_type_name(tensor->type));
    kiln_device_memory *memory = calloc(1, sizeof *memory);
    if (!memory) return kiln_out_of_memory(err);
    memory->device = kiln_device_retain(device);
    memory->pinned = where == KILN_PLACE_PINNED;
    tensor->owner = tensor->device_memory = memory;
    tensor->release_owner = release_memory;
    return kiln_device_allocate(device, kiln_tensor_bytes(tensor), where, &memory->range, err);
}

static kiln_status create(kiln_device *device, kiln_placement where, kiln_type type, int rank, const int64_t *shape,
                          kiln_tensor **out, kiln_error *err) {
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the tensor");
    if (!device || kiln_device_is_cpu(device)) return kiln_tensor_allocate(type, rank, shape, out, err);
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    const kiln_status status = attach_memory(*out, device, where, err);
    if (status) {
        kiln_tensor_release(*out);
        *out = NULL;
    }
    return status;
}

kiln_status kiln_tensor_create(kiln_device *device, kiln_type type, int rank, const int64_t *shape, kiln_tensor **out,
                               kiln_error *err) {
    return create(device, KILN_PLACE_FOR_BOTH, type, rank, shape, out, err);
}

kiln_status kiln_tensor_create_pinned(kiln_device *device, kiln_type type, int rank, const int64_t *shape,
                                      kiln_tensor **out, kiln_error *err) {
    return create(device, KILN_PLACE_PINNED, type, rank, shape, out, err);
}

kiln_status kiln_tensor_alias(kiln_tensor *whole, kiln_type type, int rank, const int64_t *shape, kiln_tensor **out,
                              kiln_error *err) {
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    kiln_device_memory *memory = malloc(sizeof *memory);
    if (!memory) return kiln_tensor_abandon(out, kiln_out_of_memory(err));
    *memory = (kiln_device_memory){.device = kiln_device_retain(whole->device_memory->device),
                                   .range = whole->device_memory->range,
                                   .whole = kiln_tensor_retain(whole)};
    memory->range.size = (size_t)kiln_round_up(kiln_max((int64_t)kiln_tensor_bytes(*out), 1), 16);
    (*out)->owner = (*out)->device_memory = memory;
    (*out)->release_owner = release_memory;
    return KILN_OK;
}
