/* TypeProto: what a file declares of a value. */
#include "import/onnx/onnx.h"

#include <string.h>

static kiln_dimension dimension_of(const KilnOnnx__Dimension *proto) {
    if (proto->has_size && proto->size >= 0) return (kiln_dimension){proto->size, NULL};
    /* Exporters write these for sizes that are unknown, and not equal to one another. */
    const bool unnamed = !*proto->name || !strcmp(proto->name, "?") || !strcmp(proto->name, "None");
    return (kiln_dimension){-1, unnamed ? NULL : proto->name};
}

static kiln_status read_array(const KilnOnnx__TensorType *proto, kiln_arena *arena, kiln_port *out, kiln_error *err) {
    KILN_TRY(kiln_onnx_element_type(proto->type, &out->type, err));
    if (!proto->shape) return KILN_OK;
    const size_t rank = proto->shape->n_dimensions;
    KILN_TRY(kiln_onnx_check_rank(rank, err));
    kiln_dimension *dimensions = kiln_arena_allocate(arena, rank, sizeof *dimensions);
    if (!dimensions) return kiln_out_of_memory(err);
    for (size_t i = 0; i < rank; i++) dimensions[i] = dimension_of(proto->shape->dimensions[i]);
    out->rank = (int)rank;
    out->dimensions = dimensions;
    return KILN_OK;
}

static kiln_status unwrap(onnx_bytes bytes, kiln_arena *arena, KilnOnnx__Type **out, kiln_error *err) {
    KilnOnnx__ElementType *element;
    KILN_TRY(ONNX_UNPACK(element_type, bytes, arena, &element, err));
    return ONNX_UNPACK(type, element->type, arena, out, err);
}

kiln_status kiln_onnx_type(onnx_bytes bytes, kiln_arena *arena, kiln_port *out, kiln_error *err) {
    *out = (kiln_port){.rank = -1};
    KilnOnnx__Type *type;
    KILN_TRY(ONNX_UNPACK(type, bytes, arena, &type, err));
    out->optional = type->has_optional;
    if (type->has_optional) KILN_TRY(unwrap(type->optional, arena, &type, err));
    if (type->has_sequence) {
        KILN_TRY(unwrap(type->sequence, arena, &type, err));
        /* A sequence of maps is ZipMap's result, which kiln gives as the array of its values. */
        out->kind = type->has_map ? KILN_ARRAY : KILN_SEQUENCE;
    }
    if (type->has_sequence || type->has_optional)
        return kiln_fail(err, KILN_UNSUPPORTED, "nested sequences and optionals are not supported");
    const KilnOnnx__TensorType *array = type->tensor ? type->tensor : type->sparse_tensor;
    return array ? read_array(array, arena, out, err) : KILN_OK;
}
