/* A hash of all that decides a model's results. */
#include "model/model.h"

static void add_tensor(kiln_hash *hash, const kiln_tensor *tensor) {
    kiln_hash_add_int(hash, tensor->type);
    kiln_hash_add(hash, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape);
    if (tensor->type != KILN_STRING) kiln_hash_add(hash, tensor->data, kiln_tensor_bytes(tensor));
    for (size_t i = 0; tensor->type == KILN_STRING && i < tensor->count; i++)
        kiln_hash_add_text(hash, ((const char *const *)tensor->data)[i]);
}

static void add_graph(kiln_hash *hash, const kiln_graph *graph);

static void add_attribute(kiln_hash *hash, const kiln_attribute *a) {
    kiln_hash_add_text(hash, a->name);
    if (a->kind == KILN_ATTRIBUTE_INTS) kiln_hash_add(hash, a->ints, a->count * sizeof *a->ints);
    if (a->kind == KILN_ATTRIBUTE_FLOATS) kiln_hash_add(hash, a->floats, a->count * sizeof *a->floats);
    if (a->kind == KILN_ATTRIBUTE_TENSOR) add_tensor(hash, a->tensor);
    if (a->kind == KILN_ATTRIBUTE_GRAPH) add_graph(hash, a->graph);
    for (size_t i = 0; a->kind == KILN_ATTRIBUTE_STRINGS && i < a->count; i++) kiln_hash_add_text(hash, a->strings[i]);
}

static void add_graph(kiln_hash *hash, const kiln_graph *graph) {
    kiln_hash_add(hash, graph->inputs.items, graph->inputs.count * sizeof(int));
    kiln_hash_add(hash, graph->outputs.items, graph->outputs.count * sizeof(int));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kiln_node *node = &graph->nodes.items[i];
        kiln_hash_add_text(hash, node->domain);
        kiln_hash_add_text(hash, node->op);
        kiln_hash_add_int(hash, node->opset);
        kiln_hash_add(hash, node->inputs, (size_t)node->input_count * sizeof(int));
        kiln_hash_add(hash, node->outputs, (size_t)node->output_count * sizeof(int));
        for (int a = 0; a < node->attribute_count; a++) add_attribute(hash, &node->attributes[a]);
    }
}

void kiln_model_fingerprint(const kiln_model *model, uint64_t fingerprint[2]) {
    const kiln_network *network = &model->network;
    const bool readable = !kiln_model_check_files(model, NULL);
    kiln_hash hash = {0};
    if (readable) add_graph(&hash, &network->main);
    for (size_t i = 0; readable && i < network->values.count; i++) {
        if (!network->values.items[i].constant) continue;
        kiln_hash_add_int(&hash, (int64_t)i);
        add_tensor(&hash, network->values.items[i].constant);
    }
    fingerprint[0] = hash.low;
    fingerprint[1] = hash.high;
}
