/* Tensors of strings. As in kiln, a string ends at its first zero byte. */
#include "pairs.h"
#include "value.h"

static OrtStatus *strings_of(const OrtValue *value, char ***out) {
    if (!value || !ort_holds_strings(value)) return ort_invalid("the value is not a tensor of strings");
    *out = value->data;
    return NULL;
}

static OrtStatus *element_of(const OrtValue *value, size_t index, char ***out) {
    ORT_TRY(strings_of(value, out));
    if (index >= value->count) return ort_invalid("there is no string %zu: the tensor has %zu", index, value->count);
    *out += index;
    return NULL;
}

OrtStatus *ort_FillStringTensorElement(OrtValue *value, const char *text, size_t index) {
    char **element = NULL;
    ORT_TRY(element_of(value, index, &element));
    return text ? ort_set_text(element, text) : ort_invalid("string %zu is NULL", index);
}

OrtStatus *ort_FillStringTensor(OrtValue *value, const char *const *texts, size_t count) {
    char **elements = NULL;
    ORT_TRY(strings_of(value, &elements));
    if (count != value->count) return ort_invalid("the tensor has %zu strings, but got %zu", value->count, count);
    for (size_t i = 0; i < count; i++) ORT_TRY(ort_FillStringTensorElement(value, texts[i], i));
    return NULL;
}

OrtStatus *ort_GetResizedStringTensorElementBuffer(OrtValue *value, size_t index, size_t length, char **out) {
    char **element = NULL;
    ORT_TRY(element_of(value, index, &element));
    char *resized = length < PTRDIFF_MAX ? calloc(length + 1, 1) : NULL;
    if (!resized) return ort_out_of_memory();
    strncpy(resized, *element, length);
    free(*element);
    *out = *element = resized;
    return NULL;
}

OrtStatus *ort_GetStringTensorElementLength(const OrtValue *value, size_t index, size_t *out) {
    char **element = NULL;
    ORT_TRY(element_of(value, index, &element));
    *out = strlen(*element);
    return NULL;
}

OrtStatus *ort_GetStringTensorElement(const OrtValue *value, size_t room, size_t index, void *out) {
    char **element = NULL;
    ORT_TRY(element_of(value, index, &element));
    const size_t length = strlen(*element);
    if (room < length) return ort_invalid("string %zu needs %zu bytes, but got %zu", index, length, room);
    if (length) memcpy(out, *element, length);
    return NULL;
}

OrtStatus *ort_GetStringTensorDataLength(const OrtValue *value, size_t *out) {
    char **elements = NULL;
    ORT_TRY(strings_of(value, &elements));
    *out = 0;
    for (size_t i = 0; i < value->count; i++) *out += strlen(elements[i]);
    return NULL;
}

OrtStatus *ort_GetStringTensorContent(const OrtValue *value, void *out, size_t room, size_t *offsets, size_t count) {
    size_t total = 0;
    ORT_TRY(ort_GetStringTensorDataLength(value, &total));
    if (count != value->count)
        return ort_invalid("the tensor has %zu strings, but got %zu offsets", value->count, count);
    if (room < total) return ort_invalid("the strings need %zu bytes, but got %zu", total, room);
    char *const *elements = value->data;
    for (size_t i = 0, offset = 0; i < count; i++) {
        const size_t length = strlen(elements[i]);
        if (length) memcpy((char *)out + offset, elements[i], length);
        offsets[i] = offset;
        offset += length;
    }
    return NULL;
}
