/* Tensors in a device's memory. */
#include "base/math.h"
#include "device/device.h"

#include <stdlib.h>

static void release_memory(void *owner) {
    kiln_device_memory *memory = owner;
    if (memory->mapped) kiln_device_unmap(memory->device, memory->range, KILN_READ, memory->mapped, NULL);
    if (!memory->whole) kiln_device_free(memory->device, &memory->range);
    if (memory->release_lender) memory->release_lender(memory->lender);
    kiln_tensor_release(memory->whole);
    kiln_device_release(memory->device);
    free(memory);
}

static kiln_status attach_memory(kiln_tensor *tensor, kiln_device *device, kiln_error *err) {
    if (!kiln_type_is_plain(tensor->type))
        return kiln_fail(err, KILN_UNSUPPORTED, "a GPU cannot hold the type %s", kiln_type_name(tensor->type));
    kiln_device_memory *memory = calloc(1, sizeof *memory);
    if (!memory) return kiln_out_of_memory(err);
    memory->device = kiln_device_retain(device);
    tensor->owner = tensor->device_memory = memory;
    tensor->release_owner = release_memory;
    return KILN_OK;
}

static kiln_status allocate(kiln_tensor *tensor, kiln_device *device, kiln_placement where, kiln_error *err) {
    KILN_TRY(attach_memory(tensor, device, err));
    kiln_device_memory *memory = tensor->device_memory;
    memory->pinned = where == KILN_PLACE_PINNED;
    KILN_TRY(kiln_device_allocate(device, kiln_tensor_bytes(tensor), where, &memory->range, err));
    memory->address = kiln_device_address_of(device, memory->range);
    return KILN_OK;
}

kiln_status kiln_tensor_import(kiln_tensor *array, kiln_device *device, uint64_t address, kiln_error *err) {
    KILN_TRY(attach_memory(array, device, err));
    array->device_memory->address = address;
    return kiln_device_import(device, address, kiln_tensor_bytes(array), &array->device_memory->range, err);
}

static kiln_status create(kiln_device *device, kiln_placement where, kiln_type type, int rank, const int64_t *shape,
                          kiln_tensor **out, kiln_error *err) {
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the tensor");
    if (!device || kiln_device_is_cpu(device)) return kiln_tensor_allocate(type, rank, shape, out, err);
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    const kiln_status status = allocate(*out, device, where, err);
    return status ? kiln_tensor_abandon(out, status) : KILN_OK;
}

kiln_status kiln_tensor_create(kiln_device *device, kiln_type type, int rank, const int64_t *shape, kiln_tensor **out,
                               kiln_error *err) {
    return create(device, KILN_PLACE_FOR_BOTH, type, rank, shape, out, err);
}

kiln_status kiln_tensor_create_pinned(kiln_device *device, kiln_type type, int rank, const int64_t *shape,
                                      kiln_tensor **out, kiln_error *err) {
    return create(device, KILN_PLACE_PINNED, type, rank, shape, out, err);
}

kiln_device *kiln_tensor_device(const kiln_tensor *tensor) {
    const kiln_device_memory *memory = (tensor->base ? tensor->base : tensor)->device_memory;
    return memory && !memory->pinned ? memory->device : NULL;
}

void kiln_tensor_reshape_alias(kiln_tensor *alias, const int64_t *shape) {
    kiln_tensor_set_shape(alias, shape);
    if (alias->device_memory)
        alias->device_memory->range.size = (size_t)kiln_round_up(kiln_max((int64_t)kiln_tensor_bytes(alias), 1), 16);
}

static void release_whole(void *whole) { kiln_tensor_release(whole); }

kiln_status kiln_tensor_alias(kiln_tensor *whole, kiln_type type, int rank, const int64_t *shape, kiln_tensor **out,
                              kiln_error *err) {
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    if (whole->data) {
        (*out)->data = whole->data;
        (*out)->owner = kiln_tensor_retain(whole);
        (*out)->release_owner = release_whole;
        return KILN_OK;
    }
    const kiln_status status = attach_memory(*out, whole->device_memory->device, err);
    if (status) return kiln_tensor_abandon(out, status);
    kiln_device_memory *memory = (*out)->device_memory;
    memory->range = whole->device_memory->range;
    memory->address = whole->device_memory->address;
    memory->whole = kiln_tensor_retain(whole);
    kiln_tensor_reshape_alias(*out, shape);
    return KILN_OK;
}
