/* Checks a run's inputs against the model's ports. */
#include "runtime/session.h"

#include <stdlib.h>

static bool has_declared_shape(const kiln_port *port, const kiln_tensor *array) {
    if (port->rank == 0) return array->count == 1; /* programs pass a scalar with the shape [1], which others allow */
    if (port->rank > 0 && port->rank != array->rank) return false;
    for (int i = 0; i < port->rank; i++)
        if (port->dimensions[i].size >= 0 && port->dimensions[i].size != array->shape[i]) return false;
    return true;
}

static kiln_status compare(const kiln_port *port, const kiln_tensor *tensor, kiln_error *err) {
    static const char *const kinds[] = {"an array", "a sequence", "an absent value"};
    if (!tensor) return kiln_fail(err, KILN_INVALID_ARGUMENT, "no tensor was given");
    if (tensor->kind == KILN_ABSENT && port->optional) return KILN_OK;
    if (tensor->kind != port->kind)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected %s, but got %s", kinds[port->kind], kinds[tensor->kind]);
    if (port->type && tensor->type != port->type && (tensor->kind == KILN_ARRAY || tensor->count))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected type %s, but got %s", kiln_type_name(port->type),
                         kiln_type_name(tensor->type));
    if (tensor->kind != KILN_ARRAY || has_declared_shape(port, tensor)) return KILN_OK;
    kiln_text expected = {0};
    kiln_append_dimensions(&expected, port);
    kiln_error_set(err, KILN_INVALID_ARGUMENT, "expected shape %s, but got %s", expected.data ? expected.data : "?",
                   kiln_shape_text(tensor->rank, tensor->shape).text);
    free(expected.data);
    return KILN_INVALID_ARGUMENT;
}

kiln_status kiln_check_input(const kiln_port *port, const kiln_tensor *tensor, kiln_error *err) {
    const kiln_status status = compare(port, tensor, err);
    return status ? kiln_error_wrap(err, status, "input \"%s\"", port->name) : KILN_OK;
}

kiln_status kiln_check_inputs(const kiln_model *model, kiln_tensor *const *inputs, size_t count, kiln_error *err) {
    if (count != kiln_model_input_count(model) || (count && !inputs))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected %zu input(s), but got %zu",
                         kiln_model_input_count(model), inputs ? count : 0);
    for (size_t i = 0; i < count; i++) KILN_TRY(kiln_check_input(kiln_model_input(model, i), inputs[i], err));
    return KILN_OK;
}
