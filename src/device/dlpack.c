/* Tensors that are exchanged with other libraries, in the host's memory or CUDA's. */
#include "device/device.h"
#include "tensor/growing.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>

enum { DLPACK_BOOL = 6 }; /* newer than some systems' header */

static DLDataType dlpack_type(kiln_type type) {
    if (!type || kiln_type_storage(type) != type) return (DLDataType){0};
    const int code = type == KILN_BOOL           ? DLPACK_BOOL
                     : type == KILN_BF16         ? kDLBfloat
                     : kiln_type_is_float(type)  ? kDLFloat
                     : kiln_type_is_signed(type) ? kDLInt
                                                 : kDLUInt;
    return (DLDataType){(uint8_t)code, (uint8_t)kiln_type_bits(type), 1};
}

static void call_deleter(void *owner) {
    DLManagedTensor *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

static kiln_status find_type(DLDataType given, kiln_type *out, kiln_error *err) {
    for (*out = KILN_BF16; *out; --*out) {
        const DLDataType own = dlpack_type(*out);
        if (own.lanes && own.code == given.code && own.bits == given.bits && given.lanes == 1) return KILN_OK;
    }
    return kiln_fail(err, KILN_UNSUPPORTED, "DLPack's type %d of %d x %d bits is not supported", given.code,
                     given.lanes, given.bits);
}

/* An array over all the memory that `shaped` reaches, on `device` or else the host. */
static kiln_status wrap_reach(kiln_device *device, const DLTensor *given, const kiln_tensor *shaped, int64_t *offset,
                              kiln_tensor **out, kiln_error *err) {
    int64_t low, high;
    if (!kiln_tensor_find_reach(shaped, &low, &high))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the strides are too large");
    *offset = -low;
    char *first = given->data;
    if (first) first += (int64_t)given->byte_offset + low * (int64_t)kiln_type_size(shaped->type);
    KILN_TRY(kiln_tensor_wrap(first, shaped->type, 1, &(int64_t){high - low}, out, err));
    if (!device) return KILN_OK;
    (*out)->data = NULL;
    return kiln_tensor_import(*out, device, (uintptr_t)first, err);
}

static kiln_status take(kiln_device *device, DLManagedTensor *managed, kiln_tensor **out, kiln_error *err) {
    const DLTensor *given = &managed->dl_tensor;
    kiln_tensor *shaped = NULL, *base = NULL;
    kiln_type type;
    int64_t offset = 0;
    KILN_TRY(find_type(given->dtype, &type, err));
    KILN_TRY(kiln_tensor_describe(type, given->ndim, given->shape, &shaped, err));
    const bool dense = kiln_tensor_set_strides(shaped, given->strides);
    kiln_status status = wrap_reach(device, given, shaped, &offset, &base, err);
    if (!status && device && dense) { /* kernels cannot use a view where it lies */
        base->rank = shaped->rank;
        kiln_tensor_set_shape(base, shaped->shape);
        *out = kiln_tensor_retain(base);
    } else if (!status) {
        status = kiln_tensor_view(base, type, offset, shaped->rank, shaped->shape, shaped->strides, out, err);
    }
    if (!status && device) {
        base->device_memory->lender = managed;
        base->device_memory->release_lender = call_deleter;
    } else if (!status) {
        base->owner = managed;
        base->release_owner = call_deleter;
    }
    kiln_tensor_release(shaped);
    kiln_tensor_release(base);
    return status;
}

kiln_status kiln_tensor_from_dlpack(struct DLManagedTensor *managed, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    if (!managed) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the DLPack tensor is NULL");
    const DLDeviceType where = managed->dl_tensor.device.device_type;
    if (where != kDLCPU && where != kDLCUDAHost)
        return kiln_fail(err, KILN_UNSUPPORTED, "the DLPack tensor is not in the host's memory");
    return take(NULL, managed, out, err);
}

kiln_status kiln_tensor_from_dlpack_cuda(kiln_device *device, struct DLManagedTensor *managed, void *stream,
                                         kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    if (!device || !managed) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the device or the DLPack tensor is NULL");
    const DLDevice where = managed->dl_tensor.device;
    if (where.device_type != kDLCUDA && where.device_type != kDLCUDAManaged)
        return kiln_fail(err, KILN_UNSUPPORTED, "the DLPack tensor is not in CUDA's memory");
    if (where.device_id < 0 || (where.device_type == kDLCUDA && where.device_id != kiln_device_cuda_index(device)))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the DLPack tensor is on cuda:%d, and not on %s", where.device_id,
                         kiln_device_describe(device)->id);
    KILN_TRY(kiln_device_wait_for_stream(device, stream, err));
    return take(device, managed, out, err);
}

static void delete_managed(DLManagedTensor *managed) {
    kiln_tensor_release(managed->manager_ctx);
    free(managed);
}

static kiln_status give(kiln_tensor *array, char *memory, DLDevice where, DLManagedTensor **out, kiln_error *err) {
    if (!dlpack_type(array->type).lanes)
        return kiln_fail(err, KILN_UNSUPPORTED, "DLPack has no type for %s", kiln_type_name(array->type));
    if (!(*out = malloc(sizeof **out))) return kiln_out_of_memory(err);
    **out = (DLManagedTensor){.dl_tensor = {.data = memory ? memory + array->base_offset : NULL,
                                            .device = where,
                                            .ndim = array->rank,
                                            .dtype = dlpack_type(array->type),
                                            .shape = array->shape,
                                            .strides = array->strides},
                              .manager_ctx = kiln_tensor_retain(array),
                              .deleter = delete_managed};
    return KILN_OK;
}

kiln_status kiln_tensor_to_dlpack(kiln_tensor *array, struct DLManagedTensor **out, kiln_error *err) {
    *out = NULL;
    if (array) KILN_TRY(kiln_tensor_settle(array, err));
    char *memory = !array ? NULL : array->base ? array->base->data : array->data;
    if (!memory) return kiln_fail(err, KILN_UNSUPPORTED, "only an array in the host's memory can go to DLPack");
    return give(array, memory, (DLDevice){kDLCPU, 0}, out, err);
}

kiln_status kiln_tensor_to_dlpack_cuda(kiln_tensor *array, void *stream, struct DLManagedTensor **out,
                                       kiln_error *err) {
    *out = NULL;
    kiln_device_memory *memory = !array ? NULL : array->base ? array->base->device_memory : array->device_memory;
    const int index = memory && !memory->pinned ? kiln_device_cuda_index(memory->device) : -1;
    if (index < 0) return kiln_fail(err, KILN_UNSUPPORTED, "the array is not in CUDA's memory");
    if (memory->mapped) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensor is still mapped");
    KILN_TRY(kiln_device_order_streams(memory->device, kiln_device_stream(memory->device), stream, err));
    (memory->whole ? memory->whole->device_memory : memory)->exported = true;
    char *address = (char *)(uintptr_t)memory->address; /* NOLINT(performance-no-int-to-ptr) */
    return give(array, address, (DLDevice){kDLCUDA, index}, out, err);
}
