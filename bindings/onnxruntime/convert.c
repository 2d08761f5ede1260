/* Between values and kiln's tensors. */
#include "value.h"

/* ONNX Runtime packs elements of 2 or 4 bits from each byte's low end. kiln gives each a byte, sign-extended. */
static void unpack(const uint8_t *packed, size_t count, size_t bits, bool is_signed, uint8_t *out) {
    const unsigned mask = (1U << bits) - 1, sign = is_signed ? 1U << (bits - 1) : 0;
    for (size_t i = 0; i < count; i++)
        out[i] = (uint8_t)(((packed[i * bits / 8] >> i * bits % 8 & mask) ^ sign) - sign);
}

static void pack(const uint8_t *elements, size_t count, size_t bits, uint8_t *out) {
    const unsigned mask = (1U << bits) - 1;
    memset(out, 0, (count * bits + 7) / 8);
    for (size_t i = 0; i < count; i++) out[i * bits / 8] |= (uint8_t)((elements[i] & mask) << i * bits % 8);
}

/* ---- To kiln ---- */

static OrtStatus *copy_to_kiln(const OrtValue *value, kiln_tensor **out) {
    const kiln_type type = ort_to_kiln_type(value->type);
    if (!type) return ort_fail(ORT_NOT_IMPLEMENTED, "kiln does not compute with complex numbers");
    kiln_error err;
    void *elements = NULL;
    kiln_status status = kiln_tensor_create(NULL, type, value->rank, value->shape, out, &err);
    if (!status) status = kiln_tensor_map(*out, KILN_WRITE, &elements, &err);
    if (!status) {
        const size_t bits = ort_element_bits(value->type);
        if (bits < 8)
            unpack(value->data, value->count, bits, type == KILN_I4 || type == KILN_I2, elements);
        else
            memcpy(elements, value->data, ort_tensor_bytes(value));
        status = kiln_tensor_unmap(*out, &err);
    }
    if (!status) return NULL;
    kiln_tensor_release(*out);
    *out = NULL;
    return ort_from_error(&err);
}

static OrtStatus *sequence_to_kiln(const OrtValue *value, kiln_tensor **out) {
    kiln_tensor **items = calloc(value->count + 1, sizeof(kiln_tensor *));
    if (!items) return ort_out_of_memory();
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && i < value->count; i++) status = ort_value_to_kiln(value->items[i], &items[i]);
    kiln_error err;
    const kiln_type type = ort_to_kiln_type(value->type);
    if (!status) status = ort_check(kiln_tensor_create_sequence(type, items, value->count, out, &err), &err);
    for (size_t i = 0; i < value->count; i++) kiln_tensor_release(items[i]);
    free(items);
    return status;
}

OrtStatus *ort_value_to_kiln(const OrtValue *value, kiln_tensor **out) {
    if ((*out = kiln_tensor_retain(value->tensor))) return NULL;
    kiln_error err;
    switch (value->kind) {
    case ONNX_TYPE_TENSOR: return copy_to_kiln(value, out);
    case ONNX_TYPE_SEQUENCE: return sequence_to_kiln(value, out);
    case ONNX_TYPE_MAP: return ort_fail(ORT_NOT_IMPLEMENTED, "kiln takes no map as a model's input");
    default: return ort_check(kiln_tensor_create_absent(out, &err), &err);
    }
}

/* ---- From kiln ---- */

static OrtStatus *copy_from_kiln(kiln_tensor *tensor, OrtValue *value) {
    void *elements = NULL;
    kiln_error err;
    ORT_TRY(ort_check(kiln_tensor_map(tensor, KILN_READ, &elements, &err), &err));
    OrtStatus *status = NULL;
    if (ort_holds_strings(value))
        status = ort_FillStringTensor(value, elements, value->count);
    else
        pack(elements, value->count, ort_element_bits(value->type), value->data);
    kiln_tensor_unmap(tensor, NULL);
    return status;
}

static OrtStatus *array_from_kiln(kiln_tensor *tensor, OrtValue **out) {
    const ONNXTensorElementDataType type = ort_from_kiln_type(kiln_tensor_type(tensor));
    const int rank = kiln_tensor_rank(tensor);
    const int64_t *shape = kiln_tensor_shape(tensor);
    OrtValue *value = NULL;
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING || ort_element_bits(type) < 8) {
        ORT_TRY(ort_CreateTensorAsOrtValue(ort_default_allocator(), shape, (size_t)rank, type, &value));
        return ort_value_finish(value, copy_from_kiln(tensor, value), out);
    }
    if (!(*out = value = ort_value_create(ONNX_TYPE_TENSOR))) return ort_out_of_memory();
    value->type = type;
    value->rank = rank;
    value->count = kiln_tensor_count(tensor);
    for (int i = 0; i < rank; i++) value->shape[i] = shape[i];
    atomic_init(&value->tensor, kiln_tensor_retain(tensor));
    return NULL;
}

OrtStatus *ort_value_from_kiln(kiln_tensor *tensor, OrtValue **out) {
    const kiln_kind kind = kiln_tensor_kind(tensor);
    if (kind == KILN_ARRAY) return array_from_kiln(tensor, out);
    if (kind == KILN_ABSENT) return ort_check_allocated((*out = ort_value_create(ONNX_TYPE_UNKNOWN)));
    OrtValue *sequence = NULL;
    ORT_TRY(ort_container_create(ONNX_TYPE_SEQUENCE, kiln_tensor_count(tensor), &sequence));
    sequence->type = ort_from_kiln_type(kiln_tensor_type(tensor));
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && i < sequence->count; i++)
        status = array_from_kiln(kiln_tensor_item(tensor, i), &sequence->items[i]);
    return ort_value_finish(sequence, status, out);
}

/* ---- Between values ---- */

OrtStatus *ort_tensor_copy(const OrtValue *from, OrtValue *to) {
    void *source = NULL, *target = NULL;
    ORT_TRY(ort_tensor_data(from, &source));
    ORT_TRY(ort_tensor_data(to, &target));
    if (from->type != to->type || from->rank != to->rank ||
        memcmp(from->shape, to->shape, (size_t)from->rank * sizeof *from->shape) != 0)
        return ort_invalid("a tensor cannot be written into one of another type or shape");
    if (ort_holds_strings(from)) return ort_FillStringTensor(to, source, from->count);
    if (from->count) memmove(target, source, ort_tensor_bytes(from));
    return NULL;
}

OrtStatus *ort_CopyTensors(const OrtEnv *env, const OrtValue *const *from, OrtValue *const *to, OrtSyncStream *stream,
                           size_t count) {
    (void)env;
    (void)stream;
    for (size_t i = 0; i < count; i++) ORT_TRY(ort_tensor_copy(from[i], to[i]));
    return NULL;
}
