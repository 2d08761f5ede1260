#include "ir/graph.h"

#include <stdlib.h>
#include <string.h>

enum { NO_NODE = -1 };

/* Where a value that is not a constant comes from. */
typedef struct source {
    bool defined;
    int depth;                /* of its graph, from 1, while that graph is being finished; else 0 */
    int node;                 /* in that graph, or NO_NODE for an input */
    const kiln_node *capture; /* the latest node that captured it */
} source;

typedef struct finisher {
    kiln_network *network;
    source *sources;
    KILN_ARRAY_OF(int) captures; /* of the node at hand */
    kiln_error *err;
} finisher;

static kiln_status finish_graph(finisher *f, kiln_graph *graph, int depth);

static const char *value_name(const finisher *f, int value) { return f->network->values.items[value].port.name; }

static kiln_status define(finisher *f, int value, int depth, int node) {
    if (value == KILN_NO_VALUE) return KILN_OK;
    if (f->sources[value].defined || f->network->values.items[value].constant)
        return kiln_fail(f->err, KILN_INVALID_FILE, "the value \"%s\" has two sources", value_name(f, value));
    f->sources[value] = (source){.defined = true, .depth = depth, .node = node};
    return KILN_OK;
}

static kiln_status check_sources(const finisher *f, const int *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const int value = values[i];
        if (value != KILN_NO_VALUE && !f->sources[value].depth && !f->network->values.items[value].constant)
            return kiln_fail(f->err, KILN_INVALID_FILE, "the value \"%s\" has no source", value_name(f, value));
    }
    return KILN_OK;
}

/* A finished subgraph's own values are out of scope, so those still in scope are outer ones. */
static bool capture(finisher *f, const kiln_node *node, const int *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (values[i] == KILN_NO_VALUE) continue;
        source *from = &f->sources[values[i]];
        if (!from->depth || from->capture == node) continue;
        from->capture = node;
        if (!KILN_APPEND(f->captures, values[i])) return false;
    }
    return true;
}

static bool capture_graph(finisher *f, const kiln_node *node, const kiln_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kiln_node *inner = &graph->nodes.items[i];
        if (!capture(f, node, inner->inputs, inner->input_count)) return false;
        if (!capture(f, node, inner->captures, inner->capture_count)) return false;
    }
    return capture(f, node, graph->outputs.items, graph->outputs.count);
}

static kiln_status finish_node(finisher *f, kiln_node *node, int depth) {
    KILN_TRY(check_sources(f, node->inputs, node->input_count));
    for (int i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].kind == KILN_ATTRIBUTE_GRAPH)
            KILN_TRY(finish_graph(f, node->attributes[i].graph, depth + 1));
    f->captures.count = 0;
    for (int i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].kind == KILN_ATTRIBUTE_GRAPH && !capture_graph(f, node, node->attributes[i].graph))
            return kiln_out_of_memory(f->err);
    node->capture_count = (int)f->captures.count;
    node->captures = kiln_arena_copy(&f->network->arena, f->captures.items, f->captures.count, sizeof(int));
    return node->captures ? KILN_OK : kiln_out_of_memory(f->err);
}

/* A node's state in the depth-first walk, which keeps its own stack because chains are long. */
typedef struct visit {
    enum { WAITING, OPEN, PLACED } state;
    int next_read; /* among its inputs, and then its captures */
    int reader;    /* the node to go back to */
} visit;

/* Appends `root` to `sorted`, after the nodes that it needs. */
static kiln_status place(const finisher *f, const kiln_graph *graph, int depth, int root, visit *visits,
                         kiln_node **sorted) {
    visits[root] = (visit){OPEN, 0, NO_NODE};
    for (int at = root; at != NO_NODE;) {
        const kiln_node *node = &graph->nodes.items[at];
        const int read = visits[at].next_read++;
        if (read == node->input_count + node->capture_count) {
            *(*sorted)++ = *node;
            visits[at].state = PLACED;
            at = visits[at].reader;
            continue;
        }
        const int value = read < node->input_count ? node->inputs[read] : node->captures[read - node->input_count];
        if (value == KILN_NO_VALUE || f->sources[value].depth != depth) continue;
        const int writer = f->sources[value].node;
        if (writer == NO_NODE || visits[writer].state == PLACED) continue;
        if (visits[writer].state == OPEN)
            return kiln_fail(f->err, KILN_INVALID_FILE, "node \"%s\" (%s) is part of a cycle, through the value \"%s\"",
                             node->name, node->op, value_name(f, value));
        visits[writer] = (visit){OPEN, 0, at};
        at = writer;
    }
    return KILN_OK;
}

/* Nodes that are already in order stay as they are. */
static kiln_status sort_nodes(const finisher *f, kiln_graph *graph, int depth) {
    const size_t count = graph->nodes.count;
    if (!count) return KILN_OK;
    visit *visits = calloc(count, sizeof *visits);
    kiln_node *sorted = calloc(count, sizeof *sorted), *end = sorted;
    kiln_status status = visits && sorted ? KILN_OK : kiln_out_of_memory(f->err);
    for (size_t i = 0; i < count && !status; i++)
        if (visits[i].state == WAITING) status = place(f, graph, depth, (int)i, visits, &end);
    if (!status) memcpy(graph->nodes.items, sorted, count * sizeof *sorted);
    free(visits);
    free(sorted);
    return status;
}

static void leave_scope(finisher *f, const int *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (values[i] != KILN_NO_VALUE) f->sources[values[i]].depth = 0;
}

static kiln_status finish_graph(finisher *f, kiln_graph *graph, int depth) {
    if (depth > KILN_MAX_NESTING + 1)
        return kiln_fail(f->err, KILN_UNSUPPORTED, "subgraphs are nested more than %d deep", KILN_MAX_NESTING);
    kiln_node *nodes = graph->nodes.items;
    for (size_t i = 0; i < graph->inputs.count; i++) KILN_TRY(define(f, graph->inputs.items[i], depth, NO_NODE));
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int k = 0; k < nodes[i].output_count; k++) KILN_TRY(define(f, nodes[i].outputs[k], depth, (int)i));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kiln_status status = finish_node(f, &nodes[i], depth);
        if (status) return kiln_error_wrap(f->err, status, "node \"%s\" (%s)", nodes[i].name, nodes[i].op);
    }
    KILN_TRY(check_sources(f, graph->outputs.items, graph->outputs.count));
    KILN_TRY(sort_nodes(f, graph, depth));
    leave_scope(f, graph->inputs.items, graph->inputs.count);
    for (size_t i = 0; i < graph->nodes.count; i++) leave_scope(f, nodes[i].outputs, nodes[i].output_count);
    return KILN_OK;
}

kiln_status kiln_network_finish(kiln_network *network, kiln_error *err) {
    finisher f = {.network = network, .sources = calloc(network->values.count + 1, sizeof(source)), .err = err};
    const kiln_status status = f.sources ? finish_graph(&f, &network->main, 1) : kiln_out_of_memory(err);
    free(f.sources);
    free(f.captures.items);
    return status;
}

static void free_graph(kiln_graph *graph) {
    free(graph->nodes.items);
    free(graph->inputs.items);
    free(graph->outputs.items);
}

void kiln_network_free(kiln_network *network) {
    free_graph(&network->main);
    for (size_t i = 0; i < network->subgraphs.count; i++) free_graph(network->subgraphs.items[i]);
    for (size_t i = 0; i < network->tensors.count; i++) kiln_tensor_release(network->tensors.items[i]);
    free(network->subgraphs.items);
    free(network->values.items);
    free(network->tensors.items);
    free(network->metadata.items);
    free(network->defaults.items);
    kiln_arena_free(&network->arena);
    *network = (kiln_network){0};
}

const kiln_attribute *kiln_node_attribute(const kiln_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++)
        if (!strcmp(node->attributes[i].name, name)) return &node->attributes[i];
    return NULL;
}
