/* Values, and tensors of numbers. */
#include "value.h"

#include "os/thread.h"

#include <inttypes.h>

/* ---- Element types ---- */

kiln_type ort_to_kiln_type(ONNXTensorElementDataType type) {
    switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2: return KILN_U2;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2: return KILN_I2;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0: return KILN_F8E8M0;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128: return KILN_NO_TYPE;
    default: return (unsigned)type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1 ? (kiln_type)type : KILN_NO_TYPE;
    }
}

ONNXTensorElementDataType ort_from_kiln_type(kiln_type type) {
    switch (type) {
    case KILN_U2: return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2;
    case KILN_I2: return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2;
    case KILN_F8E8M0: return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0;
    default: return (ONNXTensorElementDataType)type;
    }
}

size_t ort_element_bits(ONNXTensorElementDataType type) {
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64) return 64;
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128) return 128;
    const kiln_type own = ort_to_kiln_type(type);
    if (own == KILN_U2 || own == KILN_I2) return 2;
    if (own == KILN_U4 || own == KILN_I4 || own == KILN_F4E2M1) return 4;
    return 8 * kiln_type_size(own);
}

/* ---- Any value ---- */

OrtValue *ort_value_create(ONNXType kind) {
    OrtValue *value = malloc(sizeof *value);
    if (value) *value = (OrtValue){.references = 1, .kind = kind, .memory = ort_cpu_memory};
    return value;
}

OrtValue *ort_value_retain(const OrtValue *value) {
    OrtValue *counted = (OrtValue *)value; /* the count is no part of what callers see as constant */
    atomic_fetch_add(&counted->references, 1);
    return counted;
}

void ort_ReleaseValue(OrtValue *value) {
    if (!value || atomic_fetch_sub(&value->references, 1) > 1) return;
    for (size_t i = 0; value->items && i < value->count; i++) ort_ReleaseValue(value->items[i]);
    free(value->items);
    kiln_tensor_release(value->tensor);
    if (value->mapped) kiln_tensor_unmap(value->mapped, NULL);
    kiln_tensor_release(value->mapped);
    if (value->owner) {
        for (size_t i = 0; ort_holds_strings(value) && i < value->count; i++) free(((char **)value->data)[i]);
        value->owner->Free(value->owner, value->data);
    }
    free(value);
}

OrtStatus *ort_value_finish(OrtValue *value, OrtStatus *status, OrtValue **out) {
    if (status) ort_ReleaseValue(value);
    *out = status ? NULL : value;
    return status;
}

OrtStatus *ort_GetValueType(const OrtValue *value, ONNXType *out) {
    *out = value->kind;
    return NULL;
}

OrtStatus *ort_IsTensor(const OrtValue *value, int *out) {
    *out = value->kind == ONNX_TYPE_TENSOR;
    return NULL;
}

OrtStatus *ort_IsSparseTensor(const OrtValue *value, int *out) {
    (void)value;
    *out = false;
    return NULL;
}

OrtStatus *ort_HasValue(const OrtValue *value, int *out) {
    *out = value->kind != ONNX_TYPE_UNKNOWN;
    return NULL;
}

/* ---- Creating tensors ---- */

/* A tensor with no elements yet. */
static OrtStatus *describe(const int64_t *shape, size_t rank, ONNXTensorElementDataType type, OrtValue **out) {
    const size_t most_elements = PTRDIFF_MAX / 128; /* so that their bits can be counted */
    if (!ort_element_bits(type)) return ort_invalid("%d is not an element type", (int)type);
    if (rank > KILN_MAX_RANK)
        return ort_fail(ORT_NOT_IMPLEMENTED, "rank %zu is over kiln's limit of %d", rank, KILN_MAX_RANK);
    size_t count = 1;
    for (size_t i = 0; i < rank; i++) {
        if (shape[i] < 0) return ort_invalid("axis %zu of the shape has the negative size %" PRId64, i, shape[i]);
        if (__builtin_mul_overflow(count, shape[i], &count) || count > most_elements)
            return ort_invalid("the shape has too many elements");
    }
    OrtValue *value = *out = ort_value_create(ONNX_TYPE_TENSOR);
    if (!value) return ort_out_of_memory();
    value->type = type;
    value->rank = (int)rank;
    value->count = count;
    for (size_t i = 0; i < rank; i++) value->shape[i] = shape[i];
    return NULL;
}

/* Makes kiln's tensor over `data`, if kiln can read the elements as they lie. */
static OrtStatus *share_with_kiln(OrtValue *value, void *data) {
    const kiln_type type = ort_to_kiln_type(value->type);
    if (!type || ort_element_bits(value->type) < 8 || (uintptr_t)data % kiln_type_alignment(type)) return NULL;
    kiln_tensor *tensor = NULL;
    kiln_error err;
    ORT_TRY(ort_check(kiln_tensor_wrap(data, type, value->rank, value->shape, &tensor, &err), &err));
    atomic_store_explicit(&value->tensor, tensor, memory_order_release);
    return NULL;
}

static OrtStatus *allocate_elements(OrtValue *value, OrtAllocator *allocator) {
    const size_t bytes = ort_tensor_bytes(value);
    void *data = allocator->Alloc(allocator, bytes ? bytes : 1);
    if (!data) return ort_fail(ORT_FAIL, "out of memory for a tensor of %zu bytes", bytes);
    atomic_init(&value->data, data);
    value->owner = ort_lasting_allocator(allocator);
    value->memory = *allocator->Info(allocator);
    if (ort_holds_strings(value)) {
        memset(data, 0, bytes);
        for (size_t i = 0; i < value->count; i++)
            if (!(((char **)data)[i] = calloc(1, 1))) return ort_out_of_memory();
    }
    return share_with_kiln(value, data);
}

OrtStatus *ort_CreateTensorAsOrtValue(OrtAllocator *allocator, const int64_t *shape, size_t rank,
                                      ONNXTensorElementDataType type, OrtValue **out) {
    if (!allocator) return ort_invalid("the allocator is NULL");
    ORT_TRY(ort_require_host_memory(allocator->Info(allocator)));
    OrtValue *value = NULL;
    ORT_TRY(describe(shape, rank, type, &value));
    return ort_value_finish(value, allocate_elements(value, allocator), out);
}

static OrtStatus *borrow_elements(OrtValue *value, void *data, size_t bytes) {
    if (ort_holds_strings(value))
        return ort_invalid("a tensor of strings cannot lie in the caller's memory; use CreateTensorAsOrtValue");
    const size_t needed = ort_tensor_bytes(value);
    if (bytes < needed || (needed && !data))
        return ort_invalid("the shape needs %zu bytes, but got %zu", needed, data ? bytes : 0);
    atomic_init(&value->data, data);
    return share_with_kiln(value, data);
}

OrtStatus *ort_CreateTensorWithDataAsOrtValue(const OrtMemoryInfo *memory, void *data, size_t bytes,
                                              const int64_t *shape, size_t rank, ONNXTensorElementDataType type,
                                              OrtValue **out) {
    ORT_TRY(ort_require_host_memory(memory));
    OrtValue *value = NULL;
    ORT_TRY(describe(shape, rank, type, &value));
    value->memory = *memory;
    return ort_value_finish(value, borrow_elements(value, data, bytes), out);
}

OrtStatus *ort_CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator *deleter, void *data, size_t bytes,
                                                        const int64_t *shape, size_t rank,
                                                        ONNXTensorElementDataType type, OrtValue **out) {
    if (!deleter) return ort_invalid("the allocator is NULL");
    ORT_TRY(ort_CreateTensorWithDataAsOrtValue(deleter->Info(deleter), data, bytes, shape, rank, type, out));
    (*out)->owner = ort_lasting_allocator(deleter);
    return NULL;
}

/* ---- Reading tensors ---- */

static OrtStatus *require_tensor(const OrtValue *value) {
    return value && value->kind == ONNX_TYPE_TENSOR ? NULL : ort_invalid("the value is not a tensor");
}

/* The caller may use the pointer until it releases the value, so the mapping stays, and later runs read from it. */
static OrtStatus *map_result(OrtValue *value) {
    kiln_tensor *result = value->tensor;
    void *data = NULL;
    kiln_error err;
    ORT_TRY(ort_check(kiln_tensor_map(result, KILN_READ_WRITE, &data, &err), &err));
    OrtStatus *status = share_with_kiln(value, data);
    if (status) {
        kiln_tensor_unmap(result, NULL);
        return status;
    }
    value->mapped = result;
    atomic_store_explicit(&value->data, data, memory_order_release);
    return NULL;
}

OrtStatus *ort_tensor_data(const OrtValue *tensor, void **out) {
    static kiln_mutex lock;
    ORT_TRY(require_tensor(tensor));
    if ((*out = tensor->data) || !tensor->count) return NULL;
    kiln_mutex_lock(&lock);
    OrtStatus *status = tensor->data ? NULL : map_result((OrtValue *)tensor);
    kiln_mutex_unlock(&lock);
    *out = tensor->data;
    return status;
}

OrtStatus *ort_GetTensorMutableData(OrtValue *value, void **out) {
    if (value && ort_holds_strings(value))
        return ort_fail(ORT_NOT_IMPLEMENTED, "strings are read with GetStringTensorContent, not through a pointer");
    return ort_tensor_data(value, out);
}

OrtStatus *ort_GetTensorData(const OrtValue *value, const void **out) {
    void *data = NULL;
    ORT_TRY(ort_GetTensorMutableData((OrtValue *)value, &data));
    *out = data;
    return NULL;
}

OrtStatus *ort_TensorAt(OrtValue *value, const int64_t *position, size_t rank, void **out) {
    void *data = NULL;
    ORT_TRY(ort_GetTensorMutableData(value, &data));
    if (rank != (size_t)value->rank) return ort_invalid("the position has %zu axes, not %d", rank, value->rank);
    size_t index = 0;
    for (size_t i = 0; i < rank; i++) {
        if (position[i] < 0 || position[i] >= value->shape[i])
            return ort_invalid("%" PRId64 " is outside axis %zu, of size %" PRId64, position[i], i, value->shape[i]);
        index = index * (size_t)value->shape[i] + (size_t)position[i];
    }
    *out = (char *)data + index * ort_element_bits(value->type) / 8;
    return NULL;
}

OrtStatus *ort_GetTensorSizeInBytes(const OrtValue *value, size_t *out) {
    ORT_TRY(require_tensor(value));
    if (ort_holds_strings(value)) return ort_invalid("a tensor of strings has no fixed size in bytes");
    *out = ort_tensor_bytes(value);
    return NULL;
}

OrtStatus *ort_GetTensorMemoryInfo(const OrtValue *value, const OrtMemoryInfo **out) {
    ORT_TRY(require_tensor(value));
    *out = &value->memory;
    return NULL;
}

OrtStatus *ort_GetTensorElementTypeAndShapeDataReference(const OrtValue *value, ONNXTensorElementDataType *type,
                                                         const int64_t **shape, size_t *rank) {
    ORT_TRY(require_tensor(value));
    *type = value->type;
    *shape = value->rank ? value->shape : NULL;
    *rank = (size_t)value->rank;
    return NULL;
}
