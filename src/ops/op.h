/* The operator table, and what a lowering may ask about its node. */
#pragma once

#include "ir/builder.h"

#define KILN_ANY_COUNT INT32_MAX
#define KILN_MAX_ITERATIONS 100000 /* so that a loop that never ends is stopped */

/* A row holds from `since` until a later row for the same operator. One row may serve many versions by asking
 * kiln_opset(). */
typedef struct kiln_op {
    const char *name;
    int since;
    int min_inputs, max_inputs; /* the first min_inputs are present */
    void (*lower)(kiln_builder *b);
    int variant; /* tells apart the rows that share a lowering */
    enum {
        KILN_ON_DEVICE,
        KILN_ON_HOST,        /* as if its lowering began with kiln_on_host() */
        KILN_ON_HOST_ALWAYS, /* the same, but never folded: its result differs from run to run */
    } place;
    /* Gives the few numbers with which a device can compute a node of one output after all: a size, from the node's
     * inputs; or with KILN_ON_HOST_ALWAYS a random key, from none. */
    void (*lower_prologue)(kiln_builder *b);
} kiln_op;

/* The rows of one file. */
typedef struct kiln_op_family {
    const char *domain;
    const kiln_op *rows;
    size_t count;
} kiln_op_family;

#define KILN_OP_FAMILY(name, domain, rows) const kiln_op_family name = {domain, rows, KILN_COUNT(rows)}

/* Every family, and then NULL. */
extern const kiln_op_family *const kiln_op_families[];

/* The newest version of a domain whose meaning kiln knows; 0 for an unknown domain. */
int kiln_ops_newest_opset(const char *domain);
/* Sets each node's row, or leaves it NULL. */
void kiln_ops_resolve(kiln_network *network);

static inline bool kiln_node_draws_key(const kiln_node *node) {
    return node->part == KILN_NODE_PROLOGUE && node->row->place == KILN_ON_HOST_ALWAYS;
}

/* ---- The node being lowered ---- */

const kiln_node *kiln_current_node(const kiln_builder *b);
int kiln_opset(const kiln_builder *b);
int kiln_variant(const kiln_builder *b);
kiln_view kiln_prologue_result(kiln_builder *b); /* its block is 0 unless the node was split */

/* From here on the inputs' contents can be had from kiln_read(), whatever their size, and the results are computed on
 * the host on every run: for sizes that depend on data. A node that has a string input is always lowered that way. */
void kiln_on_host(kiln_builder *b);

/* For a Loop that would be unrolled differently for other data. Returns only if the node is being evaluated. */
void kiln_decide_at_run_time(kiln_builder *b);
/* Says that a Loop carries a sequence, for which each iteration would need a plan of its own. */
void kiln_forbid_nesting(kiln_builder *b);

/* What a graph's value is while lowering. */
typedef struct kiln_item {
    kiln_kind kind;
    kiln_view array; /* for a sequence, only its `type` is set */
    int count;
    const kiln_view *sequence; /* from kiln_scratch() */
    int spare;                 /* slots after those, for appending in place */
} kiln_item;

int kiln_input_count(const kiln_builder *b);
bool kiln_has_input(const kiln_builder *b, int index);
kiln_view kiln_input(kiln_builder *b, int index);          /* an array that must be there */
kiln_view kiln_optional_input(kiln_builder *b, int index); /* its block is 0 if it is left out */
kiln_item kiln_input_item(kiln_builder *b, int index);

int kiln_output_count(const kiln_builder *b);
bool kiln_has_output(const kiln_builder *b, int index);
bool kiln_gives_model_output(const kiln_builder *b, int index);
/* Setting an output that the node leaves out does nothing, and unused results cost nothing when the model runs. */
void kiln_output(kiln_builder *b, int index, kiln_view array);
void kiln_output_item(kiln_builder *b, int index, kiln_item item);

/* Lowers a subgraph in place, once for each call: control flow is resolved and unrolled while planning. If its
 * decisions depend on data that a plan cannot be keyed by, a Loop or an If is run from the
 * session instead, and another node is lowered on the host. */
void kiln_lower_graph(kiln_builder *b, const kiln_graph *graph, const kiln_item *inputs, kiln_item *outputs);
/* What the file declares of a graph's value. */
const kiln_port *kiln_declared(const kiln_builder *b, int value);

/* ---- Its attributes. One of the wrong kind is an error. ---- */

bool kiln_has_attr(const kiln_builder *b, const char *name);
/* NULL if it is absent. */
const kiln_attribute *kiln_attr(kiln_builder *b, const char *name, kiln_attribute_kind kind);
const kiln_attribute *kiln_required_attr(kiln_builder *b, const char *name, kiln_attribute_kind kind);
int64_t kiln_attr_int(kiln_builder *b, const char *name, int64_t fallback);
int64_t kiln_required_int(kiln_builder *b, const char *name);
double kiln_attr_float(kiln_builder *b, const char *name, double fallback);
const char *kiln_attr_string(kiln_builder *b, const char *name, const char *fallback);
kiln_ints kiln_attr_ints(kiln_builder *b, const char *name); /* empty if it is absent */
kiln_type kiln_attr_type(kiln_builder *b, const char *name, kiln_type fallback);
/* The position of a string attribute among `choices`, which end with NULL. The first is the default. */
int kiln_attr_choice(kiln_builder *b, const char *name, const char *const *choices);
#define KILN_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
/* A list that older opsets give as an attribute, and newer ones as an input; empty if it is neither. */
kiln_ints kiln_attr_or_input_ints(kiln_builder *b, const char *name, int index);
