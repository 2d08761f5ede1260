/* Users' views of arrays, and DLPack's. */
#include "base/math.h"
#include "tensor/growing.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>

/* The lowest element that the array's strides reach from its first, and one more than the highest. */
static bool find_reach(const kiln_tensor *array, int64_t *low, int64_t *high) {
    *low = 0;
    *high = array->count != 0;
    for (int i = 0; array->count && i < array->rank; i++) {
        int64_t reach, *end = array->strides[i] < 0 ? low : high;
        if (!kiln_checked_mul(array->shape[i] - 1, array->strides[i], &reach) || !kiln_checked_add(*end, reach, end))
            return false;
    }
    return *low > -KILN_MAX_ELEMENTS && *high < KILN_MAX_ELEMENTS;
}

/* Sets the strides of an array that has its row-major ones, and says whether they make no difference. */
static bool set_strides(kiln_tensor *array, const int64_t *strides) {
    bool dense = true;
    for (int i = 0; strides && array->count && i < array->rank; i++) {
        if (array->shape[i] == 1) continue;
        dense &= strides[i] == array->strides[i];
        array->strides[i] = strides[i];
    }
    return dense;
}

kiln_status kiln_tensor_view(kiln_tensor *array, kiln_type type, int64_t offset, int rank, const int64_t *shape,
                             const int64_t *strides, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    if (!array || array->kind != KILN_ARRAY || !kiln_type_is_plain(array->type) || !kiln_type_is_plain(type))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "only an array of numbers can be viewed, and only as numbers");
    KILN_TRY(kiln_tensor_settle(array, err));
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    kiln_tensor *view = *out, *base = view->base = kiln_tensor_retain(array->base ? array->base : array);
    const bool dense = set_strides(view, strides);
    const int64_t size = (int64_t)kiln_type_size(type);
    int64_t low, high;
    bool inside = offset > -KILN_MAX_ELEMENTS && offset < KILN_MAX_ELEMENTS && find_reach(view, &low, &high);
    if (inside) view->base_offset = array->base_offset + offset * size;
    if (!inside || view->base_offset + low * size < 0 ||
        view->base_offset + high * size > (int64_t)kiln_tensor_bytes(base))
        return kiln_tensor_abandon(out, kiln_fail(err, KILN_INVALID_ARGUMENT,
                                                  "the view reaches outside the array's %zu bytes",
                                                  kiln_tensor_bytes(base)));
    if (((uintptr_t)base->data + (uintptr_t)view->base_offset) % (size_t)size)
        return kiln_tensor_abandon(
            out, kiln_fail(err, KILN_INVALID_ARGUMENT, "the view is not aligned for %s", kiln_type_name(type)));
    if (dense && base->data) view->data = (char *)base->data + view->base_offset;
    return KILN_OK;
}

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

/* An array over all the memory that `shaped`, whose first element is at `first`, reaches. */
static kiln_status wrap_reach(const kiln_tensor *shaped, char *first, int64_t *offset, kiln_tensor **out,
                              kiln_error *err) {
    int64_t low, high;
    if (!find_reach(shaped, &low, &high)) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the strides are too large");
    *offset = -low;
    return kiln_tensor_wrap(first ? first + low * (int64_t)kiln_type_size(shaped->type) : NULL, shaped->type, 1,
                            &(int64_t){high - low}, out, err);
}

kiln_status kiln_tensor_from_dlpack(struct DLManagedTensor *managed, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    if (!managed) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the DLPack tensor is NULL");
    const DLTensor *given = &managed->dl_tensor;
    if (given->device.device_type != kDLCPU && given->device.device_type != kDLCUDAHost)
        return kiln_fail(err, KILN_UNSUPPORTED, "the DLPack tensor is not in the host's memory");
    kiln_type type = KILN_BF16;
    for (; type; type--) {
        const DLDataType own = dlpack_type(type);
        if (own.lanes && own.code == given->dtype.code && own.bits == given->dtype.bits && given->dtype.lanes == 1)
            break;
    }
    if (!type)
        return kiln_fail(err, KILN_UNSUPPORTED, "DLPack's type %d of %d x %d bits is not supported", given->dtype.code,
                         given->dtype.lanes, given->dtype.bits);
    kiln_tensor *shaped = NULL, *base = NULL;
    int64_t offset = 0;
    kiln_status status;
    if ((status = kiln_tensor_describe(type, given->ndim, given->shape, &shaped, err))) goto done;
    set_strides(shaped, given->strides);
    if ((status =
             wrap_reach(shaped, given->data ? (char *)given->data + given->byte_offset : NULL, &offset, &base, err)))
        goto done;
    if ((status = kiln_tensor_view(base, type, offset, shaped->rank, shaped->shape, shaped->strides, out, err)))
        goto done;
    base->owner = managed;
    base->release_owner = call_deleter;
done:
    kiln_tensor_release(shaped);
    kiln_tensor_release(base);
    return status;
}

static void delete_managed(DLManagedTensor *managed) {
    kiln_tensor_release(managed->manager_ctx);
    free(managed);
}

kiln_status kiln_tensor_to_dlpack(kiln_tensor *array, struct DLManagedTensor **out, kiln_error *err) {
    *out = NULL;
    if (array) KILN_TRY(kiln_tensor_settle(array, err));
    char *memory = !array ? NULL : array->base ? array->base->data : array->data;
    if (!memory) return kiln_fail(err, KILN_UNSUPPORTED, "only an array in the host's memory can go to DLPack");
    if (!dlpack_type(array->type).lanes)
        return kiln_fail(err, KILN_UNSUPPORTED, "DLPack has no type for %s", kiln_type_name(array->type));
    if (!(*out = malloc(sizeof **out))) return kiln_out_of_memory(err);
    **out = (DLManagedTensor){.dl_tensor = {.data = memory + array->base_offset,
                                            .device = {kDLCPU, 0},
                                            .ndim = array->rank,
                                            .dtype = dlpack_type(array->type),
                                            .shape = array->shape,
                                            .strides = array->strides},
                              .manager_ctx = kiln_tensor_retain(array),
                              .deleter = delete_managed};
    return KILN_OK;
}
