/* The operator graph that every importer produces. Operators have ONNX's names and meaning. */
#pragma once

#include "os/system.h"
#include "tensor/tensor.h"

#define KILN_NO_VALUE (-1)  /* an optional input or output that is left out */
#define KILN_MAX_NESTING 32 /* of subgraphs, and of functions */

typedef struct kiln_graph kiln_graph;

typedef enum kiln_attribute_kind {
    KILN_ATTRIBUTE_INTS,
    KILN_ATTRIBUTE_FLOATS,
    KILN_ATTRIBUTE_STRINGS,
    KILN_ATTRIBUTE_TENSOR,
    KILN_ATTRIBUTE_GRAPH,
    KILN_ATTRIBUTE_TYPE,
} kiln_attribute_kind;

/* A single number or string is a list of one. */
typedef struct kiln_attribute {
    const char *name;
    kiln_attribute_kind kind;
    size_t count;
    union {
        const int64_t *ints;
        const float *floats;
        const char *const *strings;
        kiln_tensor *tensor;
        kiln_graph *graph;
        const kiln_port *type;
    };
} kiln_attribute;

/* For a GPU, a node whose operator has a prologue is split in two (see kiln_model_split_nodes). */
typedef enum kiln_node_part {
    KILN_WHOLE_NODE,
    KILN_NODE_PROLOGUE,
    KILN_NODE_BODY, /* it has one more input: the prologue's result */
} kiln_node_part;

typedef struct kiln_node {
    const char *name; /* never empty: an unnamed node is called after its first output */
    const char *op;
    const char *domain; /* "" for the default one */
    int opset;          /* the model's version of that domain */
    int input_count, output_count, attribute_count, capture_count;
    int *inputs, *outputs; /* indices of the network's values */
    kiln_attribute *attributes;
    int *captures;             /* outer values that its subgraphs read; set by kiln_network_finish() */
    const struct kiln_op *row; /* set by kiln_ops_resolve(); NULL if kiln lacks the operator */
    kiln_node_part part;
} kiln_node;

/* Values are numbered across a network's graphs, so a subgraph names outer ones directly. Each has one source: a
 * constant, a graph's input or a node's output. */
typedef struct kiln_value {
    kiln_port port;        /* the name, and for inputs and outputs what the file declares */
    kiln_tensor *constant; /* an initializer or a Constant node's result */
} kiln_value;

struct kiln_graph {
    KILN_ARRAY_OF(kiln_node) nodes;     /* in an order that can be run, after kiln_network_finish() */
    KILN_ARRAY_OF(int) inputs, outputs; /* an input with an initializer is a constant, and is not listed */
};

typedef struct kiln_metadata {
    const char *key, *value;
} kiln_metadata;

/* All that was read from a model's files. A zeroed network is empty. */
typedef struct kiln_network {
    kiln_arena arena; /* names, attributes and the nodes' lists */
    kiln_graph main;
    KILN_ARRAY_OF(kiln_graph *) subgraphs;
    KILN_ARRAY_OF(kiln_value) values;
    KILN_ARRAY_OF(kiln_tensor *) tensors; /* a reference to each constant and tensor attribute */
    KILN_ARRAY_OF(kiln_metadata) metadata;
    KILN_ARRAY_OF(int) defaults; /* the constants that are also declared as inputs of the main graph */
    /* NULL if the format has none. */
    const struct kiln_description *description;
    uint64_t file_bytes;    /* of the files that importers have opened so far; the limits grow with it */
    uint64_t decoded_bytes; /* of all the above */
} kiln_network;

/* Sorts each graph's nodes and finds their captures. A cycle, or a value with no source or two, is an error. */
kiln_status kiln_network_finish(kiln_network *network, kiln_error *err);
void kiln_network_free(kiln_network *network);

const kiln_attribute *kiln_node_attribute(const kiln_node *node, const char *name); /* NULL if absent */
