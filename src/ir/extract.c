/* A subgraph as a network of its own, whose values are numbered afresh. */
#include "ir/edit.h"

typedef struct extractor {
    kiln_editor *e;
    const kiln_network *from;
    kiln_table copies; /* of values */
    kiln_arena scratch;
} extractor;

/* Records a failed allocation, and yields whether all is still well. */
static bool check(const extractor *x, bool allocated) {
    if (!allocated && !x->e->status) x->e->status = kiln_out_of_memory(x->e->err);
    return !x->e->status;
}

static int copy_value(extractor *x, int value) {
    if (value == KILN_NO_VALUE || x->e->status) return KILN_NO_VALUE;
    const kiln_hash key = kiln_hash_number((uint64_t)value);
    const int *known = kiln_table_find(&x->copies, key);
    if (known) return *known;
    const kiln_value *original = &x->from->values.items[value];
    const int copy = kiln_edit_value(x->e, original->port.name);
    kiln_edit_declare(x->e, copy, &original->port);
    if (original->constant) kiln_edit_set_constant(x->e, copy, kiln_tensor_retain(original->constant));
    int *entry = kiln_arena_copy(&x->scratch, &copy, 1, sizeof copy);
    return check(x, entry && kiln_table_put(&x->copies, key, entry)) ? copy : KILN_NO_VALUE;
}

static int *copy_values(extractor *x, const int *values, int count) {
    int *copies = kiln_arena_allocate(&x->scratch, (size_t)count, sizeof *copies);
    check(x, copies);
    for (int i = 0; copies && i < count; i++) copies[i] = copy_value(x, values[i]);
    return copies;
}

static void add_inputs(extractor *x, const int *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const int copy = copy_value(x, values[i]);
        if (!x->e->status) check(x, KILN_APPEND(x->e->graph->inputs, copy));
    }
}

static void copy_graph(extractor *x, const kiln_graph *graph);

static void copy_subgraph(extractor *x, kiln_attribute *attribute) {
    const kiln_graph *original = attribute->graph;
    kiln_network *network = x->e->network;
    kiln_graph *outer = x->e->graph, *copy = kiln_arena_allocate(&network->arena, 1, sizeof *copy);
    if (!check(x, copy && KILN_APPEND(network->subgraphs, copy))) return;
    x->e->graph = attribute->graph = copy;
    copy_graph(x, original);
    x->e->graph = outer;
}

/* Only a list with graphs in it needs a copy. */
static void share_attributes(extractor *x, const kiln_node *from, kiln_node *to) {
    to->attribute_count = from->attribute_count;
    to->attributes = from->attributes;
    for (int i = 0; i < from->attribute_count; i++) {
        if (from->attributes[i].kind != KILN_ATTRIBUTE_GRAPH) continue;
        if (to->attributes == from->attributes)
            to->attributes = kiln_arena_copy(&x->e->network->arena, from->attributes, (size_t)from->attribute_count,
                                             sizeof *to->attributes);
        if (!check(x, to->attributes)) return;
        copy_subgraph(x, &to->attributes[i]);
    }
}

static void copy_graph(extractor *x, const kiln_graph *graph) {
    add_inputs(x, graph->inputs.items, graph->inputs.count);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        kiln_node node = graph->nodes.items[i];
        node.inputs = copy_values(x, node.inputs, node.input_count);
        node.outputs = copy_values(x, node.outputs, node.output_count);
        kiln_edit_node(x->e, &node);
        if (!x->e->status) share_attributes(x, &node, &x->e->graph->nodes.items[i]);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) kiln_edit_output(x->e, copy_value(x, graph->outputs.items[i]));
}

void kiln_edit_extract(kiln_editor *e, const kiln_network *from, const kiln_node *node, const kiln_graph *graph) {
    extractor x = {e, from};
    e->network->file_bytes = from->file_bytes;
    copy_graph(&x, graph);
    add_inputs(&x, node->captures, (size_t)node->capture_count);
    kiln_table_free(&x.copies);
    kiln_arena_free(&x.scratch);
}
