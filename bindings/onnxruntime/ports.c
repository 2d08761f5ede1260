/* A session's inputs, outputs and overridable initializers: their names and types. */
#include "session.h"
#include "type_info.h"

#include "base/strings.h"

#include <kiln/description.h>

int64_t ort_dimension_size(const OrtSession *session, const kiln_port *port, int axis) {
    const kiln_dimension dimension = port->dimensions[axis];
    if (dimension.size >= 0) return dimension.size;
    const char *size = ort_GetKeyValue(&session->sizes_by_name, dimension.name);
    const OrtKeyValuePairs *denoted = &session->sizes_by_denotation;
    for (size_t i = 0; !size && i < denoted->keys.count; i++)
        if (kiln_equal_any_case(denoted->keys.items[i], kiln_model_denotation(session->main.model, port->name, axis)))
            size = denoted->values.items[i];
    return size ? strtoll(size, NULL, 10) : -1;
}

/* As in ONNX Runtime, a dimension has the file's name for it unless its size is known. `inferred` may be NULL. */
static OrtStatus *type_of(const OrtSession *session, const kiln_port *declared, const kiln_port *inferred,
                          const OrtValue *labels, OrtTypeInfo **out) {
    kiln_port port = inferred && declared->rank != inferred->rank ? *inferred : *declared;
    if (inferred) port.type = inferred->type;
    kiln_dimension dimensions[KILN_MAX_RANK];
    for (int axis = 0; axis < port.rank; axis++) {
        int64_t size = ort_dimension_size(session, &port, axis);
        if (inferred && size < 0) size = ort_dimension_size(session, inferred, axis);
        dimensions[axis] = (kiln_dimension){.size = size, .name = size < 0 ? port.dimensions[axis].name : NULL};
    }
    port.dimensions = dimensions;
    return ort_type_of_port(&port, labels, kiln_model_denotation(session->main.model, port.name, -1), out);
}

static OrtStatus *check_index(size_t index, size_t count, const char *what) {
    return index < count ? NULL : ort_invalid("there is no %s %zu: the model has %zu", what, index, count);
}

OrtStatus *ort_SessionGetInputCount(const OrtSession *session, size_t *out) {
    *out = session->input_count;
    return NULL;
}

OrtStatus *ort_SessionGetInputName(const OrtSession *session, size_t index, OrtAllocator *allocator, char **out) {
    ORT_TRY(check_index(index, session->input_count, "input"));
    return ort_give_text(allocator, kiln_model_input(session->main.model, index)->name, out);
}

OrtStatus *ort_SessionGetInputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **out) {
    ORT_TRY(check_index(index, session->input_count, "input"));
    return type_of(session, kiln_model_input(session->main.model, index), NULL, NULL, out);
}

OrtStatus *ort_SessionGetOutputCount(const OrtSession *session, size_t *out) {
    *out = session->output_count;
    return NULL;
}

OrtStatus *ort_SessionGetOutputName(const OrtSession *session, size_t index, OrtAllocator *allocator, char **out) {
    ORT_TRY(check_index(index, session->output_count, "output"));
    return ort_give_text(allocator, kiln_model_output_name(session->main.model, index), out);
}

OrtStatus *ort_SessionGetOutputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **out) {
    ORT_TRY(check_index(index, session->output_count, "output"));
    const kiln_model *model = session->main.model;
    return type_of(session, kiln_model_declared_output(model, index), kiln_model_output(model, index),
                   session->labels[index], out);
}

OrtStatus *ort_SessionGetOverridableInitializerCount(const OrtSession *session, size_t *out) {
    *out = session->default_count;
    return NULL;
}

OrtStatus *ort_SessionGetOverridableInitializerName(const OrtSession *session, size_t index, OrtAllocator *allocator,
                                                    char **out) {
    ORT_TRY(check_index(index, session->default_count, "overridable initializer"));
    return ort_give_text(allocator, kiln_model_default(session->main.model, index)->name, out);
}

OrtStatus *ort_SessionGetOverridableInitializerTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **out) {
    ORT_TRY(check_index(index, session->default_count, "overridable initializer"));
    return type_of(session, kiln_model_default(session->main.model, index), NULL, NULL, out);
}

/* All tensors pass through the host's memory. */
static OrtStatus *list_memory(const OrtMemoryInfo **out, size_t room, size_t count) {
    if (room < count) return ort_invalid("expected room for %zu memory infos, but got %zu", count, room);
    for (size_t i = 0; i < count; i++) out[i] = &ort_cpu_memory;
    return NULL;
}

OrtStatus *ort_SessionGetMemoryInfoForInputs(const OrtSession *session, const OrtMemoryInfo **out, size_t room) {
    return list_memory(out, room, session->input_count);
}

OrtStatus *ort_SessionGetMemoryInfoForOutputs(const OrtSession *session, const OrtMemoryInfo **out, size_t room) {
    return list_memory(out, room, session->output_count);
}
