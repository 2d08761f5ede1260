/* A plan can be keyed only by a value between two nodes, and be fed only such a value. So what a device needs to know
 * before it can run NonZero or a random operator, a count or a key, is made the result of a node of its own. */
#include "ir/edit.h"
#include "model/model.h"
#include "ops/op.h"

static bool can_split(const kiln_node *node) {
    if (!node->row->lower_prologue || node->part != KILN_WHOLE_NODE) return false;
    if (node->input_count != node->row->max_inputs || node->output_count != 1) return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] == KILN_NO_VALUE) return false;
    return true;
}

/* Turns `node` into its body. */
static kiln_status split(kiln_network *network, kiln_node *node, kiln_node *prologue, kiln_error *err) {
    kiln_editor e = kiln_edit(network, 0, err);
    const int result = kiln_edit_value(&e, NULL), count = node->input_count;
    KILN_TRY(e.status);
    int *inputs = kiln_arena_allocate(&network->arena, (size_t)count + 1, sizeof *inputs);
    if (!inputs) return kiln_out_of_memory(err);
    for (int i = 0; i < count; i++) inputs[i] = node->inputs[i];
    inputs[count] = result;
    *prologue = *node;
    prologue->part = KILN_NODE_PROLOGUE;
    prologue->outputs = &inputs[count];
    if (kiln_node_draws_key(prologue)) prologue->input_count = 0;
    node->part = KILN_NODE_BODY;
    node->inputs = inputs;
    node->input_count++;
    return KILN_OK;
}

/* Keys are drawn before all else, so that they cut no stage in two. */
static kiln_status split_nodes(kiln_network *network, void *user, kiln_error *err) {
    const kiln_graph *from = user;
    kiln_graph *to = &network->main;
    kiln_node *others = kiln_arena_allocate(&network->arena, 2 * from->nodes.count, sizeof *others);
    if (!others) return kiln_out_of_memory(err);
    size_t count = 0;
    to->nodes.count = 0;
    for (size_t i = 0; i < from->nodes.count; i++) {
        kiln_node node = from->nodes.items[i], prologue;
        if (can_split(&node)) {
            KILN_TRY(split(network, &node, &prologue, err));
            if (!kiln_node_draws_key(&prologue))
                others[count++] = prologue;
            else if (!KILN_APPEND(to->nodes, prologue))
                return kiln_out_of_memory(err);
        }
        others[count++] = node;
    }
    for (size_t i = 0; i < count; i++)
        if (!KILN_APPEND(to->nodes, others[i])) return kiln_out_of_memory(err);
    return KILN_OK;
}

kiln_status kiln_model_split_nodes(const kiln_model *model, kiln_model **out, kiln_error *err) {
    const kiln_graph *graph = &model->network.main;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (can_split(&graph->nodes.items[i])) return kiln_model_derive(model, split_nodes, (void *)graph, out, err);
    *out = kiln_model_retain(model);
    return KILN_OK;
}
