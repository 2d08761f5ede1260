/* The calls of <kiln/description.h>. */
#include "ir/description.h"

#include "model/model.h"

#include <string.h>

/* A derived model has the description of the file that it came from. */
static const kiln_description *description_of(const kiln_model *model) {
    static const kiln_description empty = {{"", "", "", "", ""}};
    while (model->parent) model = model->parent;
    return model->network.description ? model->network.description : &empty;
}

const kiln_model_description *kiln_model_describe(const kiln_model *model) { return &description_of(model)->fields; }

const kiln_port *kiln_model_declared_output(const kiln_model *model, size_t index) {
    const kiln_graph *graph = &model->network.main;
    return index < graph->outputs.count ? kiln_port_of(model, graph->outputs.items[index]) : NULL;
}

const char *kiln_model_denotation(const kiln_model *model, const char *port, int axis) {
    const kiln_denoted_port *denoted = description_of(model)->ports;
    while (denoted && strcmp(denoted->name, port) != 0) denoted = denoted->next;
    for (const kiln_denotation *each = denoted ? denoted->denotations : NULL; each; each = each->next)
        if (each->axis == axis) return each->text;
    return "";
}

/* The node that computes a value, looking through Identity nodes; NULL for an input or a constant. */
static const kiln_node *source_of(const kiln_graph *graph, int value) {
    for (size_t i = graph->nodes.count; i--;) {
        const kiln_node *node = &graph->nodes.items[i];
        if (node->output_count != 1 || node->outputs[0] != value) continue;
        if (node->input_count != 1 || strcmp(node->op, "Identity") != 0) return node;
        value = node->inputs[0];
    }
    return NULL;
}

kiln_status kiln_model_output_labels(const kiln_model *model, size_t index, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    const kiln_graph *graph = &model->network.main;
    KILN_TRY(kiln_check_index(index, graph->outputs.count, "output", err));
    const kiln_node *node = source_of(graph, graph->outputs.items[index]);
    if (!node || strcmp(node->op, "ZipMap") != 0) return KILN_OK;
    const kiln_attribute *texts = kiln_node_attribute(node, "classlabels_strings");
    const kiln_attribute *numbers = kiln_node_attribute(node, "classlabels_int64s");
    if (texts && texts->kind == KILN_ATTRIBUTE_STRINGS && texts->count)
        return kiln_tensor_create_from(texts->strings, KILN_STRING, 1, &(int64_t){(int64_t)texts->count}, out, err);
    if (numbers && numbers->kind == KILN_ATTRIBUTE_INTS)
        return kiln_tensor_create_from(numbers->ints, KILN_I64, 1, &(int64_t){(int64_t)numbers->count}, out, err);
    return kiln_fail(err, KILN_INVALID_FILE, "node \"%s\" (ZipMap) has no labels", node->name);
}
