/* Parts of a model, bounded by the names of its tensors. */
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

typedef struct bounds {
    const char *const *inputs, *const *outputs;
    size_t input_count, output_count;
} bounds;

static bool is_named(const kiln_network *network, int value, const char *name) {
    return value != KILN_NO_VALUE && !strcmp(network->values.items[value].port.name, name);
}

/* Among the main graph's inputs and its nodes' outputs. */
static kiln_status find_value(const kiln_network *network, const char *name, int *value, kiln_error *err) {
    const kiln_graph *graph = &network->main;
    for (size_t i = 0; name && i < graph->inputs.count; i++)
        if (is_named(network, *value = graph->inputs.items[i], name)) return KILN_OK;
    for (size_t i = 0; name && i < graph->nodes.count; i++)
        for (int o = 0; o < graph->nodes.items[i].output_count; o++)
            if (is_named(network, *value = graph->nodes.items[i].outputs[o], name)) return KILN_OK;
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the model has no tensor \"%s\" that its outputs depend on",
                     name ? name : "");
}

/* Leaves the given values to the caller: a node that made one now leaves that output out. */
static kiln_status detach_inputs(kiln_network *network, const bool *given, kiln_error *err) {
    for (kiln_node *node = network->main.nodes.items; node < network->main.nodes.items + network->main.nodes.count;
         node++) {
        for (int o = 0; o < node->output_count; o++) {
            if (node->outputs[o] == KILN_NO_VALUE || !given[node->outputs[o]]) continue;
            node->outputs = kiln_arena_copy(&network->arena, node->outputs, (size_t)node->output_count, sizeof(int));
            if (!node->outputs) return kiln_out_of_memory(err);
            node->outputs[o] = KILN_NO_VALUE;
        }
    }
    return KILN_OK;
}

static kiln_status replace_inputs(kiln_network *network, const bounds *part, bool *given, kiln_error *err) {
    kiln_graph *graph = &network->main;
    const size_t old_count = graph->inputs.count;
    for (size_t i = 0; i < part->input_count; i++) {
        int value;
        KILN_TRY(find_value(network, part->inputs[i], &value, err));
        if (given[value])
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "\"%s\" is named twice as an input", part->inputs[i]);
        given[value] = true;
        if (!KILN_APPEND(graph->inputs, value)) return kiln_out_of_memory(err);
    }
    memmove(graph->inputs.items, graph->inputs.items + old_count, part->input_count * sizeof(int));
    graph->inputs.count = part->input_count;
    return detach_inputs(network, given, err);
}

static kiln_status cut(kiln_network *network, void *user, kiln_error *err) {
    const bounds *part = user;
    if (part->outputs) network->main.outputs.count = 0;
    for (size_t i = 0; part->outputs && i < part->output_count; i++) {
        int value;
        KILN_TRY(find_value(network, part->outputs[i], &value, err));
        if (!KILN_APPEND(network->main.outputs, value)) return kiln_out_of_memory(err);
    }
    if (!part->inputs) return KILN_OK;
    bool *given = calloc(network->values.count + 1, sizeof *given);
    const kiln_status status = given ? replace_inputs(network, part, given, err) : kiln_out_of_memory(err);
    free(given);
    return status;
}

kiln_status kiln_model_slice(const kiln_model *model, const char *const *inputs, size_t input_count,
                             const char *const *outputs, size_t output_count, kiln_model **out, kiln_error *err) {
    if (out) *out = NULL;
    if (!model || !out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a part needs a model, and somewhere to go");
    KILN_TRY(kiln_model_derive(model, cut, &(bounds){inputs, outputs, input_count, output_count}, out, err));
    for (size_t i = 0; i < kiln_model_input_count(model); i++) {
        const int value = model->network.main.inputs.items[i];
        const char *name = kiln_port_of(model, value)->name;
        size_t index;
        if (!(*out)->read_until[value] || !kiln_model_find_input(*out, name, &index, NULL)) continue;
        kiln_model_release(*out);
        *out = NULL;
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the part's outputs also depend on the input \"%s\"", name);
    }
    return KILN_OK;
}
