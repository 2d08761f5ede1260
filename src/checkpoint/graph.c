#include "checkpoint/graph.h"

#include "onnx.pb-c.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

enum { IR_VERSION = 10, OPSET = 21, STORED_EXTERNALLY = 1 };
enum { ATTRIBUTE_FLOAT = 1, ATTRIBUTE_INT = 2, ATTRIBUTE_STRING = 3, ATTRIBUTE_INTS = 7 };
enum { MOST_ATTRIBUTES = 4, MOST_METADATA = 4, LARGEST_INLINE_CONSTANT = 1024 };

#define MICROSOFT "com.microsoft"

struct ck_graph {
    kiln_arena arena;
    KILN_ARRAY_OF(KilnOnnx__Node) nodes;
    KILN_ARRAY_OF(ProtobufCBinaryData) constants;
    KILN_ARRAY_OF(kiln_external_file) files; /* one for each large constant, so that only libkiln copies it */
    kiln_table lists;                        /* from their contents to their names */
    ProtobufCBinaryData input, output;
    int64_t side;
    KilnOnnx__Entry *metadata[MOST_METADATA];
    size_t metadata_count;
    const char *label;
    kiln_status status;
    kiln_error *err;
    jmp_buf escape;
};

void ck_refuse(ck_graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    graph->status = KILN_UNSUPPORTED;
    kiln_error_set_v(graph->err, graph->status, format, arguments);
    va_end(arguments);
    longjmp(graph->escape, 1);
}

static void require_memory(ck_graph *graph, bool allocated) {
    if (allocated) return;
    graph->status = kiln_out_of_memory(graph->err);
    longjmp(graph->escape, 1);
}

void *ck_allocate(ck_graph *graph, int64_t count, size_t size) {
    void *memory = kiln_arena_allocate(&graph->arena, (size_t)count, size);
    require_memory(graph, memory);
    return memory;
}

const char *ck_format_v(ck_graph *graph, const char *format, va_list arguments) {
    char text[256];
    vsnprintf(text, sizeof text, format, arguments);
    const char *copy = kiln_arena_string(&graph->arena, text);
    require_memory(graph, copy);
    return copy;
}

const char *ck_format(ck_graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = ck_format_v(graph, format, arguments);
    va_end(arguments);
    return text;
}

static ProtobufCBinaryData pack(ck_graph *graph, const ProtobufCMessage *message) {
    uint8_t *bytes = ck_allocate(graph, (int64_t)protobuf_c_message_get_packed_size(message), 1);
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, bytes), bytes};
}

static KilnOnnx__Entry *new_entry(ck_graph *graph, const char *key, const char *value) {
    KilnOnnx__Entry *entry = ck_allocate(graph, 1, sizeof *entry);
    kiln_onnx__entry__init(entry);
    entry->key = (char *)key;
    entry->value = (char *)value;
    return entry;
}

void ck_graph_metadata(ck_graph *graph, const char *key, const char *value) {
    if (graph->metadata_count == MOST_METADATA) ck_refuse(graph, "it has too much metadata");
    graph->metadata[graph->metadata_count++] = new_entry(graph, key, value);
}

void ck_graph_label(ck_graph *graph, const char *label) { graph->label = label; }

/* ---- Inputs and outputs ---- */

static ProtobufCBinaryData describe_picture(ck_value x) {
    static const char *const axes[] = {"batch", NULL, "height", "width"};
    const int64_t scale = (int64_t)x.scale, sizes[] = {0, x.channels, x.graph->side * scale, x.graph->side * scale};
    KilnOnnx__Dimension dimensions[4], *list[4];
    for (int i = 0; i < 4; i++) {
        kiln_onnx__dimension__init(list[i] = &dimensions[i]);
        dimensions[i].has_size = sizes[i] != 0;
        dimensions[i].size = sizes[i];
        if (sizes[i]) continue;
        const char *name = i && scale > 1 ? ck_format(x.graph, "%" PRId64 "*%s", scale, axes[i]) : axes[i];
        dimensions[i].name = (char *)name;
    }
    KilnOnnx__Shape shape = KILN_ONNX__SHAPE__INIT;
    shape.n_dimensions = 4;
    shape.dimensions = list;
    KilnOnnx__TensorType tensor = KILN_ONNX__TENSOR_TYPE__INIT;
    tensor.has_type = true;
    tensor.type = KILN_F32;
    tensor.shape = &shape;
    KilnOnnx__Type type = KILN_ONNX__TYPE__INIT;
    type.tensor = &tensor;
    KilnOnnx__ValueInfo info = KILN_ONNX__VALUE_INFO__INIT;
    info.name = (char *)x.name;
    info.has_type = true;
    info.type = pack(x.graph, &type.base);
    return pack(x.graph, &info.base);
}

ck_value ck_graph_input(ck_graph *graph, int64_t channels, int64_t side) {
    const ck_value x = {graph, "input", channels, 1};
    graph->side = side;
    graph->input = describe_picture(x);
    return x;
}

void ck_graph_output(ck_value x) {
    x = CK_OP("Identity", x);
    x.name = x.graph->nodes.items[x.graph->nodes.count - 1].outputs[0] = "output";
    x.graph->output = describe_picture(x);
}

/* ---- Constants ---- */

ck_value ck_constant(ck_graph *graph, kiln_type type, ck_ints shape, const void *data) {
    const char *name = ck_format(graph, "%zu", graph->constants.count);
    size_t size = kiln_type_size(type);
    for (size_t i = 0; i < shape.count; i++) size *= (size_t)shape.at[i];
    KilnOnnx__Tensor tensor = KILN_ONNX__TENSOR__INIT;
    KilnOnnx__Entry *location;
    tensor.name = (char *)name;
    tensor.has_type = true;
    tensor.type = (int32_t)type;
    tensor.n_shape = shape.count;
    tensor.shape = (int64_t *)shape.at;
    if (size <= LARGEST_INLINE_CONSTANT) {
        tensor.has_raw = true;
        tensor.raw = (ProtobufCBinaryData){size, (uint8_t *)data};
    } else {
        location = new_entry(graph, "location", name);
        tensor.has_location = true;
        tensor.location = STORED_EXTERNALLY;
        tensor.n_external = 1;
        tensor.external = &location;
        require_memory(graph, KILN_APPEND(graph->files, (kiln_external_file){name, data, size}));
    }
    const ProtobufCBinaryData packed = pack(graph, &tensor.base);
    require_memory(graph, KILN_APPEND(graph->constants, packed));
    return (ck_value){graph, name};
}

ck_value ck_float(ck_graph *graph, double number) {
    return ck_constant(graph, KILN_F32, (ck_ints){0}, &(float){(float)number});
}

ck_value ck_list(ck_graph *graph, ck_ints numbers) {
    const kiln_hash key = kiln_hash_bytes(numbers.at, numbers.count * sizeof *numbers.at);
    const char *name = kiln_table_find(&graph->lists, key);
    if (!name) {
        name = ck_constant(graph, KILN_I64, CK_INTS((int64_t)numbers.count), numbers.at).name;
        require_memory(graph, kiln_table_put(&graph->lists, key, (void *)name));
    }
    return (ck_value){graph, name};
}

/* ---- Nodes ---- */

ck_value ck_node(const char *op, size_t count, const ck_value *inputs) {
    ck_value result = inputs[0];
    ck_graph *graph = result.graph;
    result.name = ck_format(graph, "%.200s/%zu", graph->label, graph->nodes.count);
    KilnOnnx__Node node = KILN_ONNX__NODE__INIT;
    node.op = (char *)op;
    if (ck_starts_with(op, MICROSOFT ".")) {
        node.domain = MICROSOFT;
        node.op += strlen(MICROSOFT ".");
    }
    node.n_inputs = count;
    node.inputs = ck_allocate(graph, (int64_t)count + 1, sizeof(char *));
    for (size_t i = 0; i < count; i++) node.inputs[i] = inputs[i].name ? (char *)inputs[i].name : "";
    node.n_outputs = 1;
    node.outputs = node.inputs + count;
    node.outputs[0] = (char *)result.name;
    node.attributes = ck_allocate(graph, MOST_ATTRIBUTES, sizeof *node.attributes);
    require_memory(graph, KILN_APPEND(graph->nodes, node));
    return result;
}

static ck_value with_attribute(ck_value x, const char *name, int kind, KilnOnnx__Attribute *attribute) {
    KilnOnnx__Node *node = &x.graph->nodes.items[x.graph->nodes.count - 1];
    if (node->outputs[0] != x.name || node->n_attributes == MOST_ATTRIBUTES)
        ck_refuse(x.graph, "the attribute %s has no place on node %s", name, x.name);
    attribute->name = (char *)name;
    attribute->has_kind = true;
    attribute->kind = kind;
    node->attributes[node->n_attributes++] = pack(x.graph, &attribute->base);
    return x;
}

ck_value ck_with_int(ck_value x, const char *name, int64_t number) {
    KilnOnnx__Attribute attribute = KILN_ONNX__ATTRIBUTE__INIT;
    attribute.has_integer = true;
    attribute.integer = number;
    return with_attribute(x, name, ATTRIBUTE_INT, &attribute);
}

ck_value ck_with_ints(ck_value x, const char *name, ck_ints numbers) {
    KilnOnnx__Attribute attribute = KILN_ONNX__ATTRIBUTE__INIT;
    attribute.n_integers = numbers.count;
    attribute.integers = (int64_t *)numbers.at;
    return with_attribute(x, name, ATTRIBUTE_INTS, &attribute);
}

ck_value ck_with_float(ck_value x, const char *name, double number) {
    KilnOnnx__Attribute attribute = KILN_ONNX__ATTRIBUTE__INIT;
    attribute.has_real = true;
    attribute.real = (float)number;
    return with_attribute(x, name, ATTRIBUTE_FLOAT, &attribute);
}

ck_value ck_with_text(ck_value x, const char *name, const char *text) {
    KilnOnnx__Attribute attribute = KILN_ONNX__ATTRIBUTE__INIT;
    attribute.text = (char *)text;
    return with_attribute(x, name, ATTRIBUTE_STRING, &attribute);
}

/* ---- The whole ---- */

static ProtobufCBinaryData pack_graph(ck_graph *graph) {
    KilnOnnx__Graph message = KILN_ONNX__GRAPH__INIT;
    message.n_nodes = graph->nodes.count;
    message.nodes = ck_allocate(graph, (int64_t)graph->nodes.count, sizeof *message.nodes);
    for (size_t i = 0; i < graph->nodes.count; i++) message.nodes[i] = pack(graph, &graph->nodes.items[i].base);
    message.n_initializers = graph->constants.count;
    message.initializers = graph->constants.items;
    message.n_inputs = message.n_outputs = 1;
    message.inputs = &graph->input;
    message.outputs = &graph->output;
    return pack(graph, &message.base);
}

static ProtobufCBinaryData pack_model(ck_graph *graph) {
    KilnOnnx__Opset standard = KILN_ONNX__OPSET__INIT, microsoft = KILN_ONNX__OPSET__INIT;
    standard.has_version = microsoft.has_version = true;
    standard.version = OPSET;
    microsoft.domain = MICROSOFT;
    microsoft.version = 1;
    KilnOnnx__Opset *opsets[] = {&standard, &microsoft};
    KilnOnnx__Model model = KILN_ONNX__MODEL__INIT;
    model.has_ir_version = model.has_graph = true;
    model.ir_version = IR_VERSION;
    model.graph = pack_graph(graph);
    model.n_opsets = KILN_COUNT(opsets);
    model.opsets = opsets;
    model.n_metadata = graph->metadata_count;
    model.metadata = graph->metadata;
    return pack(graph, &model.base);
}

static kiln_status build(ck_graph *graph, void (*describe)(ck_graph *, void *), void *user, kiln_model **out) {
    if (setjmp(graph->escape)) return graph->status;
    describe(graph, user);
    const ProtobufCBinaryData file = pack_model(graph);
    return kiln_model_load_memory(file.data, file.len, graph->files.items, graph->files.count, out, graph->err);
}

kiln_status ck_graph_build(void (*describe)(ck_graph *graph, void *user), void *user, kiln_model **out,
                           kiln_error *err) {
    ck_graph graph = {.label = "input", .err = err};
    const kiln_status status = build(&graph, describe, user, out);
    free(graph.nodes.items);
    free(graph.constants.items);
    free(graph.files.items);
    kiln_table_free(&graph.lists);
    kiln_arena_free(&graph.arena);
    return status;
}
