/* The outputs' dimensions in terms of the inputs' names. The model is lowered once, with symbolic shape inference. */
#include "base/math.h"
#include "compile/stage.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_SIZE = 256 };

typedef struct inference {
    kiln_model *model;
    KILN_ARRAY_OF(kiln_open_axis) axes;
    int symbol_count;
    kiln_table symbols; /* by name */
    kiln_tensor **inputs;
    bool *is_input; /* by value */
    kiln_stage stage;
} inference;

typedef struct symbol {
    int number;
    int64_t hint;
} symbol;

static bool is_identifier(const char *name) {
    if (!name || isdigit((unsigned char)*name)) return false;
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '_') return false;
    return *name;
}

/* The size to lower at, which the model is likely to take. A first axis is usually a batch, which some models want to
 * be 1, and a decoder's mask is as long as the past and the new tokens together. */
static int64_t likely_size(const kiln_port *port, int axis) {
    const char *name = port->dimensions[axis].name, *plus = name ? strchr(name, '+') : NULL;
    if (!axis && port->rank > 1) return 1;
    return plus ? 2 * USUAL_SIZE : USUAL_SIZE;
}

static bool open_axis(inference *n, size_t input, int axis, int64_t *size) {
    const kiln_port *port = kiln_model_input(n->model, input);
    const char *name = is_identifier(port->dimensions[axis].name) ? port->dimensions[axis].name : NULL;
    symbol *found = name ? kiln_table_find(&n->symbols, kiln_hash_text(name)) : NULL;
    if (!found) {
        const symbol fresh = {n->symbol_count++, likely_size(port, axis)};
        if (!(found = kiln_arena_copy(&n->stage.program.arena, &fresh, 1, sizeof fresh)) ||
            (name && !kiln_table_put(&n->symbols, kiln_hash_text(name), found)))
            return false;
    }
    *size = found->hint;
    return KILN_APPEND(n->axes, (kiln_open_axis){.value = n->model->network.main.inputs.items[input],
                                                 .axis = axis,
                                                 .symbol = found->number,
                                                 .name = name});
}

/* False if some input's rank or type is open. */
static bool describe_inputs(inference *n) {
    bool described = true;
    for (size_t i = 0; i < kiln_model_input_count(n->model); i++) {
        const kiln_port *port = kiln_model_input(n->model, i);
        int64_t shape[KILN_MAX_RANK] = {0};
        bool known = port->kind == KILN_ARRAY && port->rank >= 0 && port->rank <= KILN_MAX_RANK;
        for (int axis = 0; known && axis < port->rank; axis++)
            known = (shape[axis] = port->dimensions[axis].size) >= 0 || open_axis(n, i, axis, &shape[axis]);
        described &= known && !kiln_tensor_describe(port->type, port->rank, shape, &n->inputs[i], NULL);
    }
    return described;
}

/* What the file calls a dimension that could not be derived, if that is a mere label and claims nothing. */
static kiln_dimension unknown_dimension(const inference *n, const kiln_port *declared, int rank, int axis) {
    const char *name = declared->rank == rank ? declared->dimensions[axis].name : NULL;
    const bool is_label = is_identifier(name) && !kiln_table_find(&n->symbols, kiln_hash_text(name));
    return (kiln_dimension){-1, is_label ? name : NULL};
}

static void derive_port(inference *n, size_t output, const kiln_view *lowered) {
    kiln_arena *arena = &n->model->network.arena;
    kiln_port *port = &n->model->outputs[output];
    const kiln_symbolic *symbolic = &n->stage.symbolic;
    const kiln_symbolic_shape *shape = kiln_symbolic_find(symbolic, n->model->network.main.outputs.items[output]);
    const int rank = !shape || shape->has_rank ? lowered->rank : port->rank;
    kiln_dimension *dimensions = kiln_arena_allocate(arena, (size_t)kiln_max(rank, 0), sizeof *dimensions);
    if (!dimensions) return;
    for (int axis = 0; axis < rank; axis++) {
        const kiln_symint *size = shape && shape->has_rank ? shape->sizes[axis] : NULL;
        if (!shape || kiln_symint_is_constant(size)) {
            dimensions[axis] = (kiln_dimension){lowered->shape[axis]};
            continue;
        }
        dimensions[axis] = (kiln_dimension){-1, kiln_symint_text(&symbolic->env, size, arena)};
        if (!dimensions[axis].name) dimensions[axis] = unknown_dimension(n, port, rank, axis);
    }
    port->type = lowered->type;
    port->rank = rank;
    port->dimensions = dimensions;
}

static bool is_fully_declared(const kiln_port *port) {
    for (int axis = 0; axis < port->rank; axis++)
        if (port->dimensions[axis].size < 0) return false;
    return port->kind != KILN_ARRAY || (port->type && port->rank >= 0);
}

/* For an output that lowering did not reach. Exporters often leave one run's sizes on a model with open inputs, so
 * declared sizes are believed only beside an open one. */
static void keep_declaration(inference *n, kiln_port *port) {
    if (port->rank <= 0 || !n->symbol_count) return;
    kiln_dimension *dimensions = kiln_arena_allocate(&n->model->network.arena, (size_t)port->rank, sizeof *dimensions);
    if (!dimensions) return;
    const bool believed = !is_fully_declared(port);
    for (int axis = 0; axis < port->rank; axis++)
        dimensions[axis] = believed && port->dimensions[axis].size >= 0 ? port->dimensions[axis]
                                                                        : unknown_dimension(n, port, port->rank, axis);
    port->dimensions = dimensions;
}

static void infer_ports(inference *n, kiln_view *views) {
    kiln_model *model = n->model;
    const size_t count = kiln_model_output_count(model);
    const bool described = describe_inputs(n);
    bool declared = !n->symbol_count;
    for (size_t i = 0; i < count; i++) declared &= is_fully_declared(&model->outputs[i]);
    if (declared) return;
    n->stage.open_axes = n->axes.items;
    n->stage.open_axis_count = n->axes.count;
    if (described && !kiln_stage_probe(model, n->inputs, &(double){0}, &n->stage, NULL))
        kiln_stage_output_views(&n->stage, model, views);
    for (size_t i = 0; i < kiln_model_input_count(model); i++) n->is_input[model->network.main.inputs.items[i]] = true;
    for (size_t i = 0; i < count; i++) {
        if (views[i].type)
            derive_port(n, i, &views[i]);
        else if (!n->is_input[model->network.main.outputs.items[i]])
            keep_declaration(n, &model->outputs[i]);
    }
}

static void infer_outputs(kiln_model *model) {
    inference n = {.model = model, .inputs = calloc(kiln_model_input_count(model) + 1, sizeof(kiln_tensor *))};
    kiln_view *views = calloc(kiln_model_output_count(model), sizeof *views);
    n.is_input = calloc(model->network.values.count, sizeof *n.is_input);
    if (n.inputs && n.is_input && views) infer_ports(&n, views);
    kiln_stage_free(&n.stage);
    for (size_t i = 0; n.inputs && i < kiln_model_input_count(model); i++) kiln_tensor_release(n.inputs[i]);
    kiln_table_free(&n.symbols);
    free(n.axes.items);
    free(n.inputs);
    free(n.is_input);
    free(views);
}

const kiln_port *kiln_model_output(const kiln_model *model, size_t index) {
    if (index >= kiln_model_output_count(model)) return NULL;
    kiln_model *memo = (kiln_model *)model;
    kiln_mutex_lock(&memo->lock);
    if (!memo->outputs_inferred) infer_outputs(memo);
    memo->outputs_inferred = true;
    kiln_mutex_unlock(&memo->lock);
    return &model->outputs[index];
}
