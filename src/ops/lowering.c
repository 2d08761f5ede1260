/* A node's inputs and outputs, and the walk over nodes. */
#include "ops/lowering.h"

#include "ops/symbolic.h"

#include <string.h>

/* As many operations as it takes to lower a node, for each of its inputs and outputs. */
enum { LINK_OPERATIONS = 256 };

static void spend_on_links(kiln_builder *b, size_t count) {
    kiln_builder_check(b, kiln_program_spend(b->program, 0, LINK_OPERATIONS * (double)(count + 1), b->err));
}

/* A subgraph's attributes may be read any number of times. */
static void spend_on_attributes(kiln_builder *b, const kiln_node *node) {
    size_t size = 0;
    for (const kiln_attribute *a = node->attributes; a < node->attributes + node->attribute_count; a++) {
        size += a->count;
        for (size_t i = 0; a->kind == KILN_ATTRIBUTE_STRINGS && i < a->count; i++) size += strlen(a->strings[i]);
    }
    kiln_builder_check(b, kiln_program_spend(b->program, 0, (double)size, b->err));
}

static kiln_lowering *lowering_of(const kiln_builder *b) { return (kiln_lowering *)b; }

static kiln_item *find_item(const kiln_lowering *lowering, int value) {
    return kiln_table_find(&lowering->items, kiln_hash_number((uint64_t)value));
}

static kiln_item define(kiln_lowering *lowering, int value, kiln_item item) {
    kiln_builder *b = &lowering->builder;
    kiln_item *place = find_item(lowering, value);
    if (!place &&
        !kiln_table_put(&lowering->items, kiln_hash_number((uint64_t)value), place = kiln_scratch(b, 1, sizeof item)))
        kiln_builder_check(b, kiln_out_of_memory(b->err));
    return *place = item;
}

kiln_item kiln_lowering_item(kiln_lowering *lowering, int value) {
    const kiln_item *known = find_item(lowering, value);
    if (known) return *known;
    kiln_tensor *constant = lowering->network->values.items[value].constant;
    return define(lowering, value,
                  constant ? (kiln_item){KILN_ARRAY, kiln_constant_tensor(&lowering->builder, constant)}
                           : lowering->import(lowering, value));
}

const kiln_node *kiln_current_node(const kiln_builder *b) { return b->node; }
int kiln_opset(const kiln_builder *b) { return b->node->opset; }
int kiln_variant(const kiln_builder *b) { return b->node->row->variant; }
int kiln_input_count(const kiln_builder *b) { return b->node->input_count; }
int kiln_output_count(const kiln_builder *b) { return b->node->output_count; }

bool kiln_has_input(const kiln_builder *b, int index) {
    return index >= 0 && index < b->node->input_count && b->node->inputs[index] != KILN_NO_VALUE;
}

bool kiln_has_output(const kiln_builder *b, int index) {
    return index >= 0 && index < b->node->output_count && b->node->outputs[index] != KILN_NO_VALUE;
}

bool kiln_gives_model_output(const kiln_builder *b, int index) {
    const kiln_graph *graph = &lowering_of(b)->network->main;
    for (size_t i = 0; kiln_has_output(b, index) && i < graph->outputs.count; i++)
        if (graph->outputs.items[i] == b->node->outputs[index]) return true;
    return false;
}

kiln_item kiln_input_item(kiln_builder *b, int index) {
    return kiln_has_input(b, index) ? kiln_lowering_item(lowering_of(b), b->node->inputs[index])
                                    : (kiln_item){.kind = KILN_ABSENT};
}

kiln_view kiln_input(kiln_builder *b, int index) {
    const kiln_item item = kiln_input_item(b, index);
    kiln_require(b, item.kind == KILN_ARRAY, "input %d is %s", index,
                 item.kind == KILN_SEQUENCE ? "a sequence, not a tensor" : "missing");
    return item.array;
}

kiln_view kiln_optional_input(kiln_builder *b, int index) {
    return kiln_has_input(b, index) ? kiln_input(b, index) : (kiln_view){0};
}

void kiln_output_item(kiln_builder *b, int index, kiln_item item) {
    if (kiln_has_output(b, index)) define(lowering_of(b), b->node->outputs[index], item);
}

void kiln_output(kiln_builder *b, int index, kiln_view array) {
    kiln_output_item(b, index, (kiln_item){KILN_ARRAY, array});
}

const kiln_port *kiln_declared(const kiln_builder *b, int value) {
    return &lowering_of(b)->network->values.items[value].port;
}

static bool is_constant(const kiln_builder *b, kiln_item item) {
    for (int i = 0; item.kind == KILN_SEQUENCE && i < item.count; i++)
        if (!kiln_is_constant(b, item.sequence[i])) return false;
    return item.kind != KILN_ARRAY || kiln_is_constant(b, item.array);
}

void kiln_on_host(kiln_builder *b) {
    for (int i = 0; i < kiln_input_count(b); i++)
        if (!is_constant(b, kiln_input_item(b, i))) lowering_of(b)->require_host(lowering_of(b));
}

void kiln_decide_at_run_time(kiln_builder *b) { lowering_of(b)->require_host(lowering_of(b)); }
void kiln_forbid_nesting(kiln_builder *b) { lowering_of(b)->nesting_forbidden = true; }

kiln_view kiln_prologue_result(kiln_builder *b) {
    return b->node->part == KILN_NODE_BODY ? kiln_input(b, b->node->input_count - 1) : (kiln_view){0};
}

void kiln_call_lowering(kiln_builder *b) {
    (b->node->part == KILN_NODE_PROLOGUE ? b->node->row->lower_prologue : b->node->row->lower)(b);
}

static void check_input_count(kiln_builder *b, const kiln_op *row) {
    kiln_require(b, kiln_input_count(b) <= row->max_inputs, "it has %d inputs, but takes at most %d",
                 kiln_input_count(b), row->max_inputs);
    for (int i = 0; i < row->min_inputs; i++) kiln_require(b, kiln_has_input(b, i), "input %d is missing", i);
}

void kiln_lower_node(kiln_lowering *lowering, const kiln_node *node) {
    kiln_builder *b = &lowering->builder;
    const kiln_node *outer = b->node;
    const kiln_op *row = node->row;
    b->node = node;
    spend_on_links(b, (size_t)node->input_count + (size_t)node->output_count + (size_t)node->attribute_count);
    if (outer) spend_on_attributes(b, node);
    if (!row) kiln_unsupported(b, "the operator is not supported at opset %d", node->opset);
    if (node->part == KILN_WHOLE_NODE) check_input_count(b, row);

    bool on_host = row->place == KILN_ON_HOST && node->part == KILN_WHOLE_NODE;
    for (int i = 0; i < node->input_count; i++) on_host |= kiln_input_item(b, i).array.type == KILN_STRING;
    if (on_host) kiln_on_host(b);
    if (row->place == KILN_ON_HOST_ALWAYS && node->part != KILN_NODE_BODY) lowering->require_host(lowering);
    if (lowering->symbolic)
        kiln_symbolic_lower(lowering);
    else
        kiln_call_lowering(b);
    for (int i = 0; i < node->output_count; i++)
        if (kiln_has_output(b, i) && !find_item(lowering, node->outputs[i]))
            kiln_unsupported(b, "output %d is not supported", i);
    b->node = outer;
}

void kiln_lower_graph(kiln_builder *b, const kiln_graph *graph, const kiln_item *inputs, kiln_item *outputs) {
    kiln_lowering *lowering = lowering_of(b);
    spend_on_links(b, graph->inputs.count + graph->outputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) define(lowering, graph->inputs.items[i], inputs[i]);
    for (size_t i = 0; i < graph->nodes.count; i++) kiln_lower_node(lowering, &graph->nodes.items[i]);
    for (size_t i = 0; i < graph->outputs.count; i++)
        outputs[i] = kiln_lowering_item(lowering, graph->outputs.items[i]);
}
