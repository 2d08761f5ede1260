/* The names, documentation and denotations of a model. */
#include "ir/description.h"

#include "import/onnx/onnx.h"

#include <string.h>

static bool copy_text(kiln_arena *arena, onnx_bytes bytes, const char **out) {
    char *text = kiln_arena_allocate(arena, bytes.len + 1, 1);
    if (text && bytes.len) memcpy(text, bytes.data, bytes.len);
    *out = text;
    return text != NULL;
}

static bool add_denotation(kiln_arena *arena, kiln_denoted_port *port, int axis, const char *text) {
    if (!*text) return true;
    const kiln_denotation denotation = {kiln_arena_string(arena, text), axis, port->denotations};
    port->denotations = kiln_arena_copy(arena, &denotation, 1, sizeof denotation);
    return denotation.text && port->denotations;
}

static kiln_status read_denotations(onnx_importer *in, onnx_bytes bytes, kiln_arena *scratch, kiln_description *out) {
    KilnOnnx__ValueInfo *info;
    KilnOnnx__Type *type;
    KILN_TRY(ONNX_UNPACK(value_info, bytes, scratch, &info, in->err));
    KILN_TRY(ONNX_UNPACK(type, info->type, scratch, &type, in->err));
    kiln_arena *arena = &in->edit.network->arena;
    const KilnOnnx__Shape *shape = type->tensor ? type->tensor->shape : NULL;
    kiln_denoted_port port = {.next = out->ports};
    bool added = add_denotation(arena, &port, -1, type->denotation);
    for (size_t axis = 0; added && shape && axis < shape->n_dimensions && axis < KILN_MAX_RANK; axis++)
        added = add_denotation(arena, &port, (int)axis, shape->dimensions[axis]->denotation);
    if (added && port.denotations) {
        port.name = kiln_arena_string(arena, info->name);
        out->ports = kiln_arena_copy(arena, &port, 1, sizeof port);
        added = port.name && out->ports;
    }
    return added ? KILN_OK : kiln_out_of_memory(in->err);
}

kiln_status kiln_onnx_description(onnx_importer *in, kiln_arena *scratch) {
    KilnOnnx__GraphDescription *graph;
    KILN_TRY(ONNX_UNPACK(graph_description, in->model->graph, scratch, &graph, in->err));
    kiln_arena *arena = &in->edit.network->arena;
    kiln_description *description = kiln_arena_allocate(arena, 1, sizeof *description);
    if (!description) return kiln_out_of_memory(in->err);
    kiln_model_description *fields = &description->fields;
    fields->version = in->model->version;
    if (!copy_text(arena, in->model->producer, &fields->producer) ||
        !copy_text(arena, in->model->domain, &fields->domain) ||
        !copy_text(arena, in->model->documentation, &fields->documentation) ||
        !copy_text(arena, graph->name, &fields->graph_name) ||
        !copy_text(arena, graph->documentation, &fields->graph_documentation))
        return kiln_out_of_memory(in->err);
    for (size_t i = 0; i < graph->n_inputs; i++) KILN_TRY(read_denotations(in, graph->inputs[i], scratch, description));
    for (size_t i = 0; i < graph->n_outputs; i++)
        KILN_TRY(read_denotations(in, graph->outputs[i], scratch, description));
    in->edit.network->description = description;
    return KILN_OK;
}
