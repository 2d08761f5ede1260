/* Builds a network, for importers and tests:
 *
 *     kiln_editor e = kiln_edit(&network, 21, err);
 *     const int x = kiln_edit_input(&e, "x", KILN_F32, 2, (int64_t[]){-1, 4});
 *     kiln_edit_output(&e, KILN_EDIT_OP(&e, "Softmax", x));
 *     kiln_edit_int(&e, "axis", 1);
 *     status = e.status ? e.status : kiln_network_finish(&network, err);
 *
 * The first failure stays in `status`, and later calls then do nothing and yield KILN_NO_VALUE or NULL. Names and lists
 * are copied. A function that is given a tensor takes over the caller's reference, even if it fails. */
#pragma once

#include "ir/graph.h"

typedef struct kiln_editor {
    kiln_network *network;
    kiln_graph *graph; /* where nodes, inputs and outputs go */
    int opset;         /* for KILN_EDIT_OP() */
    kiln_status status;
    kiln_error *err;
} kiln_editor;

static inline kiln_editor kiln_edit(kiln_network *network, int opset, kiln_error *err) {
    return (kiln_editor){.network = network, .graph = &network->main, .opset = opset, .err = err};
}

/* ---- Values. With a NULL name, one is made up. ---- */

int kiln_edit_value(kiln_editor *e, const char *name); /* with no source yet */
int kiln_edit_constant(kiln_editor *e, const char *name, kiln_tensor *tensor);
/* A constant that holds a copy of dense elements. */
int kiln_edit_array(kiln_editor *e, const char *name, kiln_type type, int rank, const int64_t *shape, const void *data);
void kiln_edit_set_constant(kiln_editor *e, int value, kiln_tensor *tensor);
/* Says what a value is. It keeps its name. */
void kiln_edit_declare(kiln_editor *e, int value, const kiln_port *port);

/* An array that the graph takes. The rank, or a size, is -1 if unknown. */
int kiln_edit_input(kiln_editor *e, const char *name, kiln_type type, int rank, const int64_t *shape);
void kiln_edit_output(kiln_editor *e, int value);

/* ---- Nodes ---- */

/* Adds a node with this one's name, operator, domain, opset, inputs and outputs. The name and domain may be NULL. */
void kiln_edit_node(kiln_editor *e, const kiln_node *node);
/* Adds a node of the default domain, and yields its one output, which has the same name. */
int kiln_edit_op(kiln_editor *e, const char *name, const char *op, int input_count, const int *inputs);
#define KILN_EDIT_OP(e, op, ...)                                                                                       \
    kiln_edit_op(e, NULL, op, (int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int)), (int[]){__VA_ARGS__})

/* ---- Attributes, which go to the graph's latest node ---- */

void kiln_edit_attribute(kiln_editor *e, kiln_attribute attribute);
void kiln_edit_ints(kiln_editor *e, const char *name, size_t count, const int64_t *values);
void kiln_edit_int(kiln_editor *e, const char *name, int64_t value);
void kiln_edit_float(kiln_editor *e, const char *name, float value);
void kiln_edit_string(kiln_editor *e, const char *name, const char *value);
/* An attribute that holds a new, empty graph. Point the editor's `graph` at it to fill it. */
kiln_graph *kiln_edit_subgraph(kiln_editor *e, const char *name);

void kiln_edit_metadata(kiln_editor *e, const char *key, const char *value);

/* Fills an empty network with a copy of one of a node's graphs. The node's captures follow that graph's own inputs.
 * The copy shares its attributes with `from`, which must outlive it. */
void kiln_edit_extract(kiln_editor *e, const kiln_network *from, const kiln_node *node, const kiln_graph *graph);
