#include "type_info.h"

#include "pairs.h"
#include "value.h"

struct OrtTensorTypeAndShapeInfo {
    ONNXTensorElementDataType type;
    bool unknown_rank;
    size_t rank;
    int64_t sizes[KILN_MAX_RANK];
    char *names[KILN_MAX_RANK]; /* NULL for none */
};

/* The infos of sequences, maps and optionals are this one, under other names. */
struct OrtTypeInfo {
    ONNXType kind;
    OrtTensorTypeAndShapeInfo tensor; /* for a map, its keys */
    OrtTypeInfo *contained;           /* the type of a sequence's items, a map's values or an optional's contents */
    char *denotation;
};

/* ---- Tensors ---- */

static void free_names(OrtTensorTypeAndShapeInfo *info) {
    for (size_t i = 0; i < KILN_MAX_RANK; i++) free(info->names[i]);
}

static OrtTensorTypeAndShapeInfo info_of(const OrtValue *tensor) {
    OrtTensorTypeAndShapeInfo info = {.type = tensor->type, .rank = (size_t)tensor->rank};
    memcpy(info.sizes, tensor->shape, sizeof info.sizes);
    return info;
}

OrtStatus *ort_CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo **out) {
    return ort_check_allocated((*out = calloc(1, sizeof **out)));
}

OrtStatus *ort_GetTensorTypeAndShape(const OrtValue *value, OrtTensorTypeAndShapeInfo **out) {
    if (!value || value->kind != ONNX_TYPE_TENSOR) return ort_invalid("the value is not a tensor");
    if (!(*out = malloc(sizeof **out))) return ort_out_of_memory();
    **out = info_of(value);
    return NULL;
}

void ort_ReleaseTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo *info) {
    if (info) free_names(info);
    free(info);
}

OrtStatus *ort_SetTensorElementType(OrtTensorTypeAndShapeInfo *info, ONNXTensorElementDataType type) {
    info->type = type;
    return NULL;
}

/* New axes have unknown sizes. */
static OrtStatus *extend(OrtTensorTypeAndShapeInfo *info, size_t rank) {
    if (rank > KILN_MAX_RANK)
        return ort_fail(ORT_NOT_IMPLEMENTED, "rank %zu is over kiln's limit of %d", rank, KILN_MAX_RANK);
    while (info->rank < rank) info->sizes[info->rank++] = -1;
    info->unknown_rank = false;
    return NULL;
}

OrtStatus *ort_SetDimensions(OrtTensorTypeAndShapeInfo *info, const int64_t *sizes, size_t rank) {
    ORT_TRY(extend(info, rank));
    info->rank = rank;
    for (size_t i = 0; i < rank; i++) info->sizes[i] = sizes[i];
    return NULL;
}

OrtStatus *ort_SetSymbolicDimensions(OrtTensorTypeAndShapeInfo *info, const char **names, size_t count) {
    ORT_TRY(extend(info, count));
    for (size_t i = 0; i < info->rank; i++) ORT_TRY(ort_set_text(&info->names[i], i < count ? names[i] : NULL));
    return NULL;
}

OrtStatus *ort_GetTensorElementType(const OrtTensorTypeAndShapeInfo *info, ONNXTensorElementDataType *out) {
    *out = info->type;
    return NULL;
}

bool ort_TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo *info) { return !info->unknown_rank; }

OrtStatus *ort_GetDimensionsCount(const OrtTensorTypeAndShapeInfo *info, size_t *out) {
    *out = info->rank;
    return NULL;
}

OrtStatus *ort_GetDimensions(const OrtTensorTypeAndShapeInfo *info, int64_t *sizes, size_t room) {
    for (size_t i = 0; i < room && i < info->rank; i++) sizes[i] = info->sizes[i];
    return NULL;
}

OrtStatus *ort_GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo *info, const char **names, size_t room) {
    for (size_t i = 0; i < room && i < info->rank; i++) names[i] = info->names[i] ? info->names[i] : "";
    return NULL;
}

/* It is (size_t)-1 if a size is unknown. */
OrtStatus *ort_GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo *info, size_t *out) {
    *out = SIZE_MAX;
    int64_t count = 1;
    for (size_t i = 0; i < info->rank; i++) {
        if (info->sizes[i] < 0) return NULL;
        if (__builtin_mul_overflow(count, info->sizes[i], &count))
            return ort_invalid("the shape has too many elements");
    }
    *out = (size_t)count;
    return NULL;
}

/* ---- Any type ---- */

void ort_ReleaseTypeInfo(OrtTypeInfo *info) {
    if (!info) return;
    ort_ReleaseTypeInfo(info->contained);
    free_names(&info->tensor);
    free(info->denotation);
    free(info);
}

/* A copy that owns all its parts, of a type that may borrow them. */
static OrtStatus *copy_type(const OrtTypeInfo *from, OrtTypeInfo **out) {
    OrtTypeInfo *to = calloc(1, sizeof *to);
    if (!to) return ort_out_of_memory();
    to->kind = from->kind;
    to->tensor = from->tensor;
    memset(to->tensor.names, 0, sizeof to->tensor.names);
    OrtStatus *status = ort_set_text(&to->denotation, from->denotation);
    for (size_t i = 0; !status && i < from->tensor.rank; i++)
        status = ort_set_text(&to->tensor.names[i], from->tensor.names[i]);
    if (!status && from->contained) status = copy_type(from->contained, &to->contained);
    if (status) ort_ReleaseTypeInfo(to);
    *out = status ? NULL : to;
    return status;
}

OrtStatus *ort_type_of_port(const kiln_port *port, const OrtValue *labels, const char *denotation, OrtTypeInfo **out) {
    OrtTypeInfo layers[4] = {{.kind = ONNX_TYPE_TENSOR}}, *outer = layers; /* each contains the one before */
    outer->tensor.type = ort_from_kiln_type(labels ? KILN_F32 : port->type);
    outer->tensor.unknown_rank = labels || port->rank < 0;
    for (int i = 0; !labels && i < port->rank; i++) {
        outer->tensor.sizes[i] = port->dimensions[i].size;
        outer->tensor.names[i] = (char *)port->dimensions[i].name;
        outer->tensor.rank++;
    }
    const ONNXType wrappers[] = {labels ? ONNX_TYPE_MAP : ONNX_TYPE_UNKNOWN,
                                 labels || port->kind == KILN_SEQUENCE ? ONNX_TYPE_SEQUENCE : ONNX_TYPE_UNKNOWN,
                                 port->optional ? ONNX_TYPE_OPTIONAL : ONNX_TYPE_UNKNOWN};
    for (size_t i = 0; i < sizeof wrappers / sizeof *wrappers; i++) {
        if (!wrappers[i]) continue;
        outer[1] = (OrtTypeInfo){.kind = wrappers[i], .contained = outer};
        outer++;
    }
    if (labels) layers[1].tensor.type = labels->type;
    outer->denotation = (char *)denotation;
    return copy_type(outer, out);
}

OrtStatus *ort_GetTypeInfo(const OrtValue *value, OrtTypeInfo **out) {
    *out = NULL;
    if (value->kind == ONNX_TYPE_UNKNOWN) return NULL;
    if (value->kind == ONNX_TYPE_TENSOR)
        return copy_type(&(OrtTypeInfo){.kind = ONNX_TYPE_TENSOR, .tensor = info_of(value)}, out);
    const OrtValue *map = value->kind == ONNX_TYPE_SEQUENCE && value->count ? value->items[0] : value;
    OrtTypeInfo element = {.kind = ONNX_TYPE_TENSOR, .tensor = {.type = value->type, .unknown_rank = true}};
    OrtTypeInfo item = element;
    if (map->kind == ONNX_TYPE_MAP) {
        element.tensor.type = map->items[ORT_MAP_VALUES]->type;
        item =
            (OrtTypeInfo){.kind = ONNX_TYPE_MAP, .tensor.type = map->items[ORT_MAP_KEYS]->type, .contained = &element};
    }
    if (value->kind == ONNX_TYPE_MAP) return copy_type(&item, out);
    return copy_type(&(OrtTypeInfo){.kind = ONNX_TYPE_SEQUENCE, .contained = &item}, out);
}

OrtStatus *ort_GetOnnxTypeFromTypeInfo(const OrtTypeInfo *info, ONNXType *out) {
    *out = info->kind;
    return NULL;
}

OrtStatus *ort_GetDenotationFromTypeInfo(const OrtTypeInfo *info, const char **out, size_t *length) {
    *out = info->denotation ? info->denotation : "";
    *length = strlen(*out);
    return NULL;
}

/* A cast to another kind than the type's own gives NULL. */

OrtStatus *ort_CastTypeInfoToTensorInfo(const OrtTypeInfo *info, const OrtTensorTypeAndShapeInfo **out) {
    *out = info->kind == ONNX_TYPE_TENSOR ? &info->tensor : NULL;
    return NULL;
}

static const void *cast(const OrtTypeInfo *info, ONNXType kind) { return info->kind == kind ? info : NULL; }

OrtStatus *ort_CastTypeInfoToSequenceTypeInfo(const OrtTypeInfo *info, const OrtSequenceTypeInfo **out) {
    *out = cast(info, ONNX_TYPE_SEQUENCE);
    return NULL;
}

OrtStatus *ort_CastTypeInfoToMapTypeInfo(const OrtTypeInfo *info, const OrtMapTypeInfo **out) {
    *out = cast(info, ONNX_TYPE_MAP);
    return NULL;
}

OrtStatus *ort_CastTypeInfoToOptionalTypeInfo(const OrtTypeInfo *info, const OrtOptionalTypeInfo **out) {
    *out = cast(info, ONNX_TYPE_OPTIONAL);
    return NULL;
}

OrtStatus *ort_GetSequenceElementType(const OrtSequenceTypeInfo *info, OrtTypeInfo **out) {
    return copy_type(((const OrtTypeInfo *)info)->contained, out);
}

OrtStatus *ort_GetOptionalContainedTypeInfo(const OrtOptionalTypeInfo *info, OrtTypeInfo **out) {
    return copy_type(((const OrtTypeInfo *)info)->contained, out);
}

OrtStatus *ort_GetMapValueType(const OrtMapTypeInfo *info, OrtTypeInfo **out) {
    return copy_type(((const OrtTypeInfo *)info)->contained, out);
}

OrtStatus *ort_GetMapKeyType(const OrtMapTypeInfo *info, ONNXTensorElementDataType *out) {
    *out = ((const OrtTypeInfo *)info)->tensor.type;
    return NULL;
}
