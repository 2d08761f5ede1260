#include "ir/edit.h"

#include "base/limits.h"

#include <string.h>

/* Records a failed allocation, and yields whether all is still well. */
static bool check(kiln_editor *e, bool allocated) {
    if (!allocated && !e->status) e->status = kiln_out_of_memory(e->err);
    return !e->status;
}

/* Functions, shared tables and packed weights let a small file stand for a graph of any size. */
static void count_bytes(kiln_editor *e, size_t bytes) {
    e->network->decoded_bytes += bytes;
    if (!e->status) e->status = kiln_check_decoded_size(e->network->decoded_bytes, e->network->file_bytes, e->err);
}

static void *copy(kiln_editor *e, const void *source, size_t count, size_t size) {
    count_bytes(e, count * size);
    void *result = kiln_arena_copy(&e->network->arena, source, count, size);
    check(e, result);
    return result;
}

static const char *copy_string(kiln_editor *e, const char *text) {
    return text ? copy(e, text, strlen(text) + 1, 1) : NULL;
}

static bool keep(kiln_editor *e, kiln_tensor *tensor) {
    if (!e->status) count_bytes(e, sizeof *tensor + kiln_tensor_bytes(tensor));
    if (!e->status && check(e, KILN_APPEND(e->network->tensors, tensor))) return true;
    kiln_tensor_release(tensor);
    return false;
}

int kiln_edit_value(kiln_editor *e, const char *name) {
    count_bytes(e, sizeof(kiln_value));
    if (e->status) return KILN_NO_VALUE;
    kiln_network *network = e->network;
    name = name ? copy_string(e, name) : kiln_arena_format(&network->arena, "value_%zu", network->values.count);
    const kiln_value value = {.port = {.name = name, .rank = -1}};
    const bool added = name && network->values.count < INT32_MAX && KILN_APPEND(network->values, value);
    return check(e, added) ? (int)network->values.count - 1 : KILN_NO_VALUE;
}

void kiln_edit_set_constant(kiln_editor *e, int value, kiln_tensor *tensor) {
    if (keep(e, tensor)) e->network->values.items[value].constant = tensor;
}

int kiln_edit_constant(kiln_editor *e, const char *name, kiln_tensor *tensor) {
    const int value = kiln_edit_value(e, name);
    kiln_edit_set_constant(e, value, tensor);
    return e->status ? KILN_NO_VALUE : value;
}

int kiln_edit_array(kiln_editor *e, const char *name, kiln_type type, int rank, const int64_t *shape,
                    const void *data) {
    kiln_tensor *tensor = NULL;
    if (!e->status) e->status = kiln_tensor_allocate(type, rank, shape, &tensor, e->err);
    if (e->status) return KILN_NO_VALUE;
    if (tensor->count) memcpy(tensor->data, data, kiln_tensor_bytes(tensor));
    if (type == KILN_STRING) e->status = kiln_tensor_own_strings(tensor, e->err);
    return kiln_edit_constant(e, name, tensor);
}

static kiln_port copy_port(kiln_editor *e, kiln_port port, const char *name) {
    kiln_dimension *dimensions = copy(e, port.dimensions, port.rank > 0 ? port.rank : 0, sizeof *dimensions);
    for (int i = 0; dimensions && i < port.rank; i++) dimensions[i].name = copy_string(e, dimensions[i].name);
    port.dimensions = dimensions;
    port.name = name;
    return port;
}

void kiln_edit_declare(kiln_editor *e, int value, const kiln_port *port) {
    if (e->status) return;
    kiln_port *declared = &e->network->values.items[value].port;
    *declared = copy_port(e, *port, declared->name);
}

int kiln_edit_input(kiln_editor *e, const char *name, kiln_type type, int rank, const int64_t *shape) {
    if (!e->status && rank > KILN_MAX_RANK)
        e->status = kiln_fail(e->err, KILN_UNSUPPORTED, "an input has %d axes; the limit is %d", rank, KILN_MAX_RANK);
    const int value = kiln_edit_value(e, name);
    if (e->status) return KILN_NO_VALUE;
    kiln_dimension dimensions[KILN_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) dimensions[i].size = shape[i];
    kiln_edit_declare(e, value, &(kiln_port){.type = type, .rank = rank, .dimensions = dimensions});
    return check(e, KILN_APPEND(e->graph->inputs, value)) ? value : KILN_NO_VALUE;
}

void kiln_edit_output(kiln_editor *e, int value) {
    if (!e->status) check(e, KILN_APPEND(e->graph->outputs, value));
}

static const char *node_name(kiln_editor *e, const kiln_node *node) {
    if (node->name && *node->name) return copy_string(e, node->name);
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] != KILN_NO_VALUE) return e->network->values.items[node->outputs[i]].port.name;
    return "unnamed";
}

void kiln_edit_node(kiln_editor *e, const kiln_node *node) {
    count_bytes(e, sizeof *node);
    if (e->status) return;
    const kiln_node added = {.name = node_name(e, node),
                             .op = copy_string(e, node->op),
                             .domain = node->domain && *node->domain ? copy_string(e, node->domain) : "",
                             .opset = node->opset,
                             .input_count = node->input_count,
                             .output_count = node->output_count,
                             .inputs = copy(e, node->inputs, node->input_count, sizeof(int)),
                             .outputs = copy(e, node->outputs, node->output_count, sizeof(int))};
    if (!e->status) check(e, KILN_APPEND(e->graph->nodes, added));
}

int kiln_edit_op(kiln_editor *e, const char *name, const char *op, int input_count, const int *inputs) {
    int output = kiln_edit_value(e, name);
    kiln_edit_node(e, &(kiln_node){.op = op,
                                   .opset = e->opset,
                                   .input_count = input_count,
                                   .inputs = (int *)inputs,
                                   .output_count = 1,
                                   .outputs = &output});
    return e->status ? KILN_NO_VALUE : output;
}

static const char *const *copy_strings(kiln_editor *e, const char *const *strings, size_t count) {
    const char **copies = copy(e, strings, count, sizeof *strings);
    for (size_t i = 0; copies && i < count; i++) copies[i] = copy_string(e, strings[i]);
    return copies;
}

static void own_attribute(kiln_editor *e, kiln_attribute *a) {
    a->name = copy_string(e, a->name);
    if (a->kind == KILN_ATTRIBUTE_INTS) a->ints = copy(e, a->ints, a->count, sizeof *a->ints);
    if (a->kind == KILN_ATTRIBUTE_FLOATS) a->floats = copy(e, a->floats, a->count, sizeof *a->floats);
    if (a->kind == KILN_ATTRIBUTE_STRINGS) a->strings = copy_strings(e, a->strings, a->count);
    if (a->kind == KILN_ATTRIBUTE_TYPE) {
        const kiln_port port = copy_port(e, *a->type, a->name);
        a->type = copy(e, &port, 1, sizeof port);
    }
}

void kiln_edit_attribute(kiln_editor *e, kiln_attribute attribute) {
    if (attribute.kind == KILN_ATTRIBUTE_TENSOR) keep(e, attribute.tensor);
    count_bytes(e, sizeof attribute);
    if (e->status) return;
    own_attribute(e, &attribute);
    kiln_node *node = &e->graph->nodes.items[e->graph->nodes.count - 1];
    const size_t count = node->attribute_count;
    if (!(count & (count - 1))) { /* the list doubles at each power of two */
        kiln_attribute *grown = kiln_arena_allocate(&e->network->arena, count ? 2 * count : 1, sizeof *grown);
        if (!grown) {
            check(e, false);
            return;
        }
        if (count) memcpy(grown, node->attributes, count * sizeof *grown);
        node->attributes = grown;
    }
    if (!e->status) node->attributes[node->attribute_count++] = attribute;
}

void kiln_edit_ints(kiln_editor *e, const char *name, size_t count, const int64_t *values) {
    kiln_edit_attribute(e, (kiln_attribute){name, KILN_ATTRIBUTE_INTS, count, .ints = values});
}

void kiln_edit_int(kiln_editor *e, const char *name, int64_t value) { kiln_edit_ints(e, name, 1, &value); }

void kiln_edit_float(kiln_editor *e, const char *name, float value) {
    kiln_edit_attribute(e, (kiln_attribute){name, KILN_ATTRIBUTE_FLOATS, 1, .floats = &value});
}

void kiln_edit_string(kiln_editor *e, const char *name, const char *value) {
    kiln_edit_attribute(e, (kiln_attribute){name, KILN_ATTRIBUTE_STRINGS, 1, .strings = &value});
}

kiln_graph *kiln_edit_subgraph(kiln_editor *e, const char *name) {
    kiln_graph *graph = kiln_arena_allocate(&e->network->arena, 1, sizeof *graph);
    check(e, graph && KILN_APPEND(e->network->subgraphs, graph));
    kiln_edit_attribute(e, (kiln_attribute){name, KILN_ATTRIBUTE_GRAPH, 1, .graph = graph});
    return e->status ? NULL : graph;
}

void kiln_edit_metadata(kiln_editor *e, const char *key, const char *value) {
    const kiln_metadata entry = {copy_string(e, key), copy_string(e, value)};
    if (!e->status) check(e, KILN_APPEND(e->network->metadata, entry));
}
