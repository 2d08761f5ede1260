/* Branches and loops, which are resolved and unrolled while planning. */
#include "ops/sequence.h"

#include <inttypes.h>
#include <string.h>

static kiln_item *new_items(kiln_builder *b, size_t count) {
    return kiln_scratch(b, (int64_t)count, sizeof(kiln_item));
}

static const kiln_graph *subgraph(kiln_builder *b, const char *name, int inputs, int outputs) {
    const kiln_graph *graph = kiln_required_attr(b, name, KILN_ATTRIBUTE_GRAPH)->graph;
    kiln_require(b, graph->inputs.count == (size_t)inputs && graph->outputs.count == (size_t)outputs,
                 "%s has %zu inputs and %zu outputs, but needs %d and %d", name, graph->inputs.count,
                 graph->outputs.count, inputs, outputs);
    return graph;
}

static void lower_if(kiln_builder *b) {
    const int count = kiln_output_count(b);
    const bool condition = kiln_read_int(b, kiln_input(b, 0));
    kiln_item *outputs = new_items(b, count);
    kiln_lower_graph(b, subgraph(b, condition ? "then_branch" : "else_branch", 0, count), NULL, outputs);
    for (int i = 0; i < count; i++) kiln_output_item(b, i, outputs[i]);
}

/* A body whose first values are carried from each iteration to the next, and whose other outputs are collected. */
typedef struct loop {
    const kiln_graph *body;
    int carried, collected;
    kiln_item *inputs, *outputs;
    kiln_item *state; /* where the carried values are among the inputs */
    int iterations, capacity;
    kiln_view **results; /* for each collected output, an array for each iteration */
} loop;

static loop begin_loop(kiln_builder *b, int inputs, int outputs, int first_carried, int carried) {
    kiln_require(b, outputs >= carried, "there are too few outputs for the values that are carried");
    loop l = {subgraph(b, "body", inputs, outputs), carried, outputs - carried, new_items(b, inputs),
              new_items(b, outputs)};
    l.state = l.inputs + first_carried;
    l.results = kiln_scratch(b, l.collected, sizeof(kiln_view *));
    return l;
}

static void iterate(kiln_builder *b, loop *l) {
    if (l->iterations == KILN_MAX_ITERATIONS)
        kiln_unsupported(b, "the loop runs for over %d iterations", KILN_MAX_ITERATIONS);
    kiln_lower_graph(b, l->body, l->inputs, l->outputs);
    memcpy(l->state, l->outputs, l->carried * sizeof *l->state);
    const bool full = l->iterations == l->capacity;
    if (full) l->capacity = 2 * l->capacity + 8;
    for (int i = 0; i < l->collected; i++) {
        if (full) l->results[i] = kiln_copy_arrays(b, l->results[i], l->iterations, l->capacity);
        l->results[i][l->iterations] = kiln_item_array(b, l->outputs[l->carried + i]);
    }
    l->iterations++;
}

static const kiln_port *collected_port(kiln_builder *b, const loop *l, int index) {
    return kiln_declared(b, l->body->outputs.items[l->carried + index]);
}

/* After no iterations, only the file's declaration says what the results would have been like. */
static kiln_view no_results(kiln_builder *b, const kiln_port *port, int64_t axis) {
    const int rank = (int)kiln_max(port->rank, 0);
    int64_t *shape = kiln_scratch(b, rank + 1, sizeof *shape);
    for (int i = 0; i < rank; i++) shape[i + 1] = kiln_max(port->dimensions[i].size, 0);
    const kiln_view none = kiln_constant(b, port->type ? port->type : KILN_F32, (kiln_ints){rank + 1, shape}, shape);
    return port->rank < 0 ? none : kiln_move_axis(b, none, 0, kiln_axis(b, axis, rank + 1));
}

static kiln_view stacked(kiln_builder *b, const loop *l, int index, int64_t axis, bool reversed) {
    if (!l->iterations) return no_results(b, collected_port(b, l, index), axis);
    const kiln_view all = kiln_stack(b, l->results[index], l->iterations, axis);
    return reversed ? kiln_flip(b, all, (int)axis) : all;
}

/* The iteration's number or condition. Old exporters declare them as vectors. */
static kiln_item counter(kiln_builder *b, const loop *l, int index, kiln_type type, int64_t value) {
    const kiln_view x = kiln_scalar_int(b, type, value);
    return kiln_array_item(kiln_declared(b, l->body->inputs.items[index])->rank == 1 ? kiln_unsqueeze(b, x, 0) : x);
}

static void lower_loop(kiln_builder *b) {
    const int count = (int)kiln_max(kiln_input_count(b) - 2, 0);
    /* The condition is carried too, ahead of the others. */
    loop l = begin_loop(b, count + 2, kiln_output_count(b) + 1, 1, count + 1);
    bool arrays = true;
    for (int i = 0; i < count; i++) arrays &= (l.state[i + 1] = kiln_input_item(b, i + 2)).kind == KILN_ARRAY;
    if (!arrays) kiln_forbid_nesting(b);
    const bool counted = kiln_has_input(b, 0), conditional = kiln_has_input(b, 1) || !counted;
    const int64_t trip_count = counted ? kiln_read_int(b, kiln_input(b, 0)) : INT64_MAX;
    l.state[0] = kiln_array_item(kiln_has_input(b, 1) ? kiln_input(b, 1) : kiln_scalar(b, KILN_BOOL, 1));
    while (l.iterations < trip_count && (!conditional || kiln_read_int(b, kiln_item_array(b, l.state[0])))) {
        l.inputs[0] = counter(b, &l, 0, KILN_I64, l.iterations);
        l.inputs[1] = counter(b, &l, 1, KILN_BOOL, 1);
        iterate(b, &l);
        if (conditional && arrays && !kiln_is_constant(b, kiln_item_array(b, l.state[0]))) kiln_decide_at_run_time(b);
    }
    for (int i = 0; i < count; i++) kiln_output_item(b, i, l.state[i + 1]);
    for (int i = 0; i < l.collected; i++) kiln_output(b, count + i, stacked(b, &l, i, 0, false));
}

/* An element of a list attribute of `count` numbers, which are 0 by default. */
static int64_t listed(kiln_builder *b, const char *name, int index, int count) {
    const kiln_ints list = kiln_attr_ints(b, name);
    kiln_require(b, !list.count || list.count == count, "%s has %d values, but needs %d", name, list.count, count);
    return list.count ? list.at[index] : 0;
}

static int scanned_count(kiln_builder *b, int inputs) {
    const int64_t count = kiln_required_int(b, "num_scan_inputs");
    kiln_require(b, count > 0 && count <= inputs, "num_scan_inputs is %" PRId64 ", with %d inputs", count, inputs);
    return (int)count;
}

/* `arrays` holds the initial state, and then the scanned inputs, which are walked along their first axis. */
static loop scan(kiln_builder *b, const kiln_view *arrays, int count, int scanned, const char *directions) {
    const int carried = count - scanned;
    loop l = begin_loop(b, count, kiln_output_count(b), 0, carried);
    const int64_t length = arrays[carried].shape[0];
    for (int i = 0; i < count; i++) {
        l.inputs[i] = kiln_array_item(arrays[i]);
        kiln_require(b, i < carried || arrays[i].shape[0] == length, "the scanned inputs differ in length");
    }
    for (int64_t step = 0; step < length; step++) {
        for (int i = carried; i < count; i++) {
            const bool reversed = listed(b, directions, i - carried, scanned);
            l.inputs[i] = kiln_array_item(kiln_pick(b, arrays[i], 0, reversed ? length - 1 - step : step));
        }
        iterate(b, &l);
    }
    return l;
}

static void lower_scan(kiln_builder *b) {
    const int count = kiln_input_count(b), scanned = scanned_count(b, count), carried = count - scanned;
    kiln_view *arrays = kiln_scratch(b, count, sizeof *arrays);
    for (int i = 0; i < count; i++) {
        const kiln_view x = kiln_input(b, i);
        arrays[i] =
            i < carried
                ? x
                : kiln_move_axis(b, x, kiln_axis(b, listed(b, "scan_input_axes", i - carried, scanned), x.rank), 0);
    }
    const loop l = scan(b, arrays, count, scanned, "scan_input_directions");
    for (int i = 0; i < carried; i++) kiln_output_item(b, i, l.state[i]);
    for (int i = 0; i < l.collected; i++) {
        const int64_t axis = listed(b, "scan_output_axes", i, l.collected);
        kiln_output(b, carried + i, stacked(b, &l, i, axis, listed(b, "scan_output_directions", i, l.collected)));
    }
}

/* In opset 8 every value has a batch axis in front, and each sequence of the batch has a length of its own. */
static void lower_batched_scan(kiln_builder *b) {
    const int count = kiln_input_count(b) - 1, scanned = scanned_count(b, count), outputs = kiln_output_count(b);
    const kiln_view last = kiln_input(b, count), given = kiln_optional_input(b, 0);
    kiln_require(b, last.rank >= 2 && last.shape[0] > 0 && last.shape[0] <= KILN_MAX_ITERATIONS,
                 "a scanned input must be batch x length x ..., not %s", KILN_SHAPE_TEXT(last));
    const int64_t batch = last.shape[0], longest = last.shape[1];
    kiln_require_shape(b, given, KILN_INTS(batch), "sequence_lens");
    const int64_t *lengths = given.block ? kiln_read_ints(b, given).at : NULL;
    kiln_view *arrays = kiln_scratch(b, count, sizeof *arrays),
              *results = kiln_scratch(b, outputs * batch, sizeof *results);
    for (int64_t n = 0; n < batch; n++) {
        const int64_t length = lengths ? lengths[n] : longest;
        kiln_require(b, length >= 0 && length <= longest, "sequence_lens[%" PRId64 "] is out of range", n);
        for (int i = 0; i < count; i++) {
            arrays[i] = kiln_pick(b, kiln_input(b, i + 1), 0, n);
            if (i >= count - scanned) arrays[i] = kiln_slice(b, arrays[i], 0, 0, length);
        }
        const loop l = scan(b, arrays, count, scanned, "directions");
        const int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {longest - length};
        for (int i = 0; i < outputs; i++) {
            const kiln_view y =
                i < l.carried ? kiln_item_array(b, l.state[i]) : stacked(b, &l, i - l.carried, 0, false);
            results[i * batch + n] = i < l.carried ? y : kiln_pad(b, y, before, after, kiln_number(b, y, 0));
        }
    }
    for (int i = 0; i < outputs; i++) kiln_output(b, i, kiln_stack(b, results + i * batch, (int)batch, 0));
}

static void lower_sequence_map(kiln_builder *b) {
    const int count = kiln_input_count(b), length = kiln_sequence_input(b, 0).count;
    loop l = begin_loop(b, count, kiln_output_count(b), 0, 0);
    for (int step = 0; step < length; step++) {
        for (int i = 0; i < count; i++) {
            const kiln_item item = kiln_input_item(b, i);
            kiln_require(b, item.kind != KILN_SEQUENCE || item.count == length, "the sequences differ in length");
            l.inputs[i] = item.kind == KILN_SEQUENCE ? kiln_array_item(item.sequence[step]) : item;
        }
        iterate(b, &l);
    }
    for (int i = 0; i < l.collected; i++) {
        const kiln_type type = length ? l.results[i][0].type : no_results(b, collected_port(b, &l, i), 0).type;
        kiln_output_item(b, i, kiln_sequence_item(b, type, l.results[i], length));
    }
}

static const kiln_op rows[] = {
    {"If", 1, 1, 1, lower_if},
    {"Loop", 1, 0, KILN_ANY_COUNT, lower_loop},
    {"Scan", 8, 0, KILN_ANY_COUNT, lower_batched_scan},
    {"Scan", 9, 1, KILN_ANY_COUNT, lower_scan},
    {"SequenceMap", 17, 1, KILN_ANY_COUNT, lower_sequence_map},
};
KILN_OP_FAMILY(kiln_control_ops, "", rows);
