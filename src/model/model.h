/* A loaded model: its network, and what every session wants to know about it. */
#pragma once

#include "ir/graph.h"
#include "os/thread.h"

struct kiln_model {
    atomic_int references;
    kiln_model *parent; /* owns the nodes' lists, the subgraphs and the weights of a derived model */
    kiln_network network;
    /* For each value, one more than the last node of the main graph that reads it. For an output, more than that. */
    size_t *read_until;
    KILN_ARRAY_OF(kiln_operator_use) operators;
    KILN_ARRAY_OF(const kiln_mapped_file *) files; /* those that its weights lie in, unless it has a parent */
    /* The outputs' shapes are worked out when they are first asked for. */
    kiln_mutex lock;
    bool outputs_inferred;
    kiln_port *outputs;
};

kiln_model *kiln_model_retain(const kiln_model *model);
/* Fails, listing them all, if the model has unsupported operators. */
kiln_status kiln_model_check_operators(const kiln_model *model, kiln_error *err);

/* Call before reading weights: fails if a file that they lie in has been written to. */
kiln_status kiln_model_check_files(const kiln_model *model, kiln_error *err);

/* A model that shares the parent's nodes and weights. `edit` may add values and nodes to the main graph, keeping the
 * nodes in an order that can be run, and change its inputs and outputs. Nodes that no output needs are dropped.
 * With no parent, `edit` begins with an empty network. */
kiln_status kiln_model_derive(const kiln_model *parent, kiln_status (*edit)(kiln_network *, void *user, kiln_error *),
                              void *user, kiln_model **out, kiln_error *err);

/* The model as a GPU runs it: in the main graph, each node whose operator has a prologue becomes two. */
kiln_status kiln_model_split_nodes(const kiln_model *model, kiln_model **out, kiln_error *err);

static inline const kiln_port *kiln_port_of(const kiln_model *model, int value) {
    return &model->network.values.items[value].port;
}

static inline bool kiln_is_model_output(const kiln_model *model, int value) {
    return model->read_until[value] > model->network.main.nodes.count;
}

/* `what` is "input" or "output". */
kiln_status kiln_check_index(size_t index, size_t count, const char *what, kiln_error *err);

/* "batch x 3 x 224 x 224", with "?" for what is unknown. */
void kiln_append_dimensions(kiln_text *text, const kiln_port *port);
