/* RNN, GRU and LSTM, unrolled along time unless the CPU has a kernel for the cell. */
#include "ops/activation.h"
#include "ops/quantization.h"

#include <math.h>

typedef enum cell_kind { RNN, GRU, LSTM, QUANTIZED_LSTM } cell_kind;
static const struct {
    int gates, functions;
    const char *defaults[3];
} cell_kinds[] = {{1, 1, {"Tanh"}},
                  {3, 2, {"Sigmoid", "Tanh"}},
                  {4, 3, {"Sigmoid", "Tanh", "Tanh"}},
                  {4, 3, {"Sigmoid", "Tanh", "Tanh"}}};

typedef struct function {
    const kiln_activation *activation;
    double alpha, beta;
} function;

/* One direction of a layer. */
typedef struct cell {
    int64_t width;
    kiln_view recurrence; /* [width, gates * width] */
    kiln_view reset_bias; /* GRU: the bias that the reset gate scales, with linear_before_reset */
    kiln_view peepholes;
    const function *functions;
    double clip;
    bool linear_before_reset, coupled;
} cell;

typedef struct state {
    kiln_view hidden, memory;
} state;

static double next_parameter(const kiln_attribute *list, size_t *used, double fallback) {
    return list && *used < list->count ? list->floats[(*used)++] : fallback;
}

static const function *read_functions(kiln_builder *b, int64_t directions) {
    const int each = cell_kinds[kiln_variant(b)].functions, count = each * (int)directions;
    const kiln_attribute *names = kiln_attr(b, "activations", KILN_ATTRIBUTE_STRINGS);
    const kiln_attribute *alphas = kiln_attr(b, "activation_alpha", KILN_ATTRIBUTE_FLOATS);
    const kiln_attribute *betas = kiln_attr(b, "activation_beta", KILN_ATTRIBUTE_FLOATS);
    kiln_require(b, !names || names->count >= (size_t)count, "activations must name %d functions", count);
    function *functions = kiln_scratch(b, count, sizeof *functions);
    size_t alphas_used = 0, betas_used = 0;
    for (int i = 0; i < count; i++) {
        const kiln_activation *found =
            kiln_find_activation(b, names ? names->strings[i] : cell_kinds[kiln_variant(b)].defaults[i % each]);
        functions[i] =
            (function){found, next_parameter(found->parameter_count > 0 ? alphas : NULL, &alphas_used, found->alpha),
                       next_parameter(found->parameter_count > 1 ? betas : NULL, &betas_used, found->beta)};
    }
    return functions;
}

static kiln_view apply(kiln_builder *b, const function *f, kiln_view x) {
    return kiln_activate(b, f->activation, x, f->alpha, f->beta);
}

static kiln_view open_gate(kiln_builder *b, const cell *c, int which, kiln_view x) {
    return apply(b, &c->functions[which], isinf(c->clip) ? x : kiln_clip(b, x, -c->clip, c->clip));
}

/* `count` gates' part of x's last axis, from gate `first`. */
static kiln_view gates(kiln_builder *b, const cell *c, kiln_view x, int first, int count) {
    return kiln_slice(b, x, -1, first * c->width, count * c->width);
}

/* ONNX Runtime's quantised LSTM rounds what it multiplies by its weights to 8 bits. */
static kiln_view times_weights(kiln_builder *b, kiln_view x, kiln_view weights) {
    if (kiln_variant(b) == QUANTIZED_LSTM) {
        const kiln_quantizer q = kiln_fit_quantizer(b, x);
        x = kiln_dequantize(b, kiln_quantize(b, x, q, KILN_U8), q);
    }
    return kiln_matmul(b, x, weights);
}

static state step_rnn(kiln_builder *b, const cell *c, kiln_view input, state s) {
    return (state){open_gate(b, c, 0, kiln_add(b, kiln_matmul(b, s.hidden, c->recurrence), input))};
}

static state step_gru(kiln_builder *b, const cell *c, kiln_view input, state s) {
    const kiln_view fed = kiln_matmul(b, s.hidden, gates(b, c, c->recurrence, 0, c->linear_before_reset ? 3 : 2));
    const kiln_view update = open_gate(b, c, 0, kiln_add(b, gates(b, c, fed, 0, 1), gates(b, c, input, 0, 1)));
    const kiln_view reset = open_gate(b, c, 0, kiln_add(b, gates(b, c, fed, 1, 1), gates(b, c, input, 1, 1)));
    const kiln_view recalled =
        c->linear_before_reset ? kiln_mul(b, reset, kiln_affine(b, gates(b, c, fed, 2, 1), KILN_NO_VIEW, c->reset_bias))
                               : kiln_matmul(b, kiln_mul(b, reset, s.hidden), gates(b, c, c->recurrence, 2, 1));
    const kiln_view candidate = open_gate(b, c, 1, kiln_add(b, recalled, gates(b, c, input, 2, 1)));
    return (state){kiln_add(b, candidate, kiln_mul(b, update, kiln_sub(b, s.hidden, candidate)))};
}

static kiln_view peeping_gate(kiln_builder *b, const cell *c, kiln_view sums, int gate, kiln_view memory) {
    kiln_view x = gates(b, c, sums, gate, 1);
    if (c->peepholes.block) x = kiln_add(b, x, kiln_mul(b, memory, gates(b, c, c->peepholes, gate, 1)));
    return open_gate(b, c, 0, x);
}

static state step_lstm(kiln_builder *b, const cell *c, kiln_view input, state s) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    const kiln_view sums = kiln_add(b, times_weights(b, s.hidden, c->recurrence), input);
    const kiln_view admit = peeping_gate(b, c, sums, INPUT, s.memory);
    const kiln_view keep =
        c->coupled ? kiln_sub(b, kiln_number(b, admit, 1), admit) : peeping_gate(b, c, sums, FORGET, s.memory);
    const kiln_view candidate = open_gate(b, c, 1, gates(b, c, sums, CANDIDATE, 1));
    const kiln_view memory = kiln_add(b, kiln_mul(b, keep, s.memory), kiln_mul(b, admit, candidate));
    return (state){kiln_mul(b, peeping_gate(b, c, sums, OUTPUT, memory), apply(b, &c->functions[2], memory)), memory};
}

/* One direction's part of an optional input whose first axis is the directions. */
static kiln_view directed(kiln_builder *b, kiln_view all, int64_t direction) {
    return all.block ? kiln_widen(b, kiln_pick(b, all, 0, direction)) : all;
}

/* W or R, as [directions, inputs, gates * width]. */
static kiln_view weights_input(kiln_builder *b, int index) {
    const kiln_view weights = kiln_input(b, index);
    kiln_require_rank(b, weights, 3, index == 1 ? "W" : "R");
    if (kiln_variant(b) != QUANTIZED_LSTM) return kiln_transposed(b, weights);
    const kiln_ints spread = KILN_INTS(weights.shape[0], 1, -1);
    const kiln_view scale = kiln_input(b, 6 + 2 * index), zero = kiln_input(b, 7 + 2 * index);
    return kiln_dequantize(b, weights, (kiln_quantizer){kiln_reshape(b, scale, spread), kiln_reshape(b, zero, spread)});
}

/* Adds the biases, [..., 2 * gates * width], to what the inputs give to the gates. */
static kiln_view add_biases(kiln_builder *b, cell *c, kiln_view sums, kiln_view biases) {
    const int count = cell_kinds[kiln_variant(b)].gates;
    if (!biases.block) return sums;
    kiln_view recurrent = gates(b, c, biases, count, count);
    if (c->linear_before_reset) {
        c->reset_bias = gates(b, c, recurrent, 2, 1);
        const kiln_view zeros = kiln_filled(b, sums.type, KILN_SHAPE_OF(c->reset_bias), 0);
        recurrent = kiln_concat(b, (kiln_view[]){gates(b, c, recurrent, 0, 2), zeros}, 2, -1);
    }
    return kiln_add(b, sums, kiln_reshape(b, kiln_add(b, gates(b, c, biases, 0, count), recurrent), KILN_INTS(-1)));
}

/* Fills `history`, [time, batch, width]. A sample's state stands still beyond its length. */
static state run_cell(kiln_builder *b, const cell *c, kiln_view inputs, state s, bool backward, kiln_view history) {
    static state (*const steps[])(kiln_builder *, const cell *, kiln_view, state) = {step_rnn, step_gru, step_lstm,
                                                                                     step_lstm};
    const kiln_view lengths = kiln_optional_input(b, 4);
    for (int64_t i = 0; i < inputs.shape[0]; i++) {
        const int64_t t = backward ? inputs.shape[0] - 1 - i : i;
        state next = steps[kiln_variant(b)](b, c, kiln_pick(b, inputs, 0, t), s);
        kiln_view shown = next.hidden;
        if (lengths.block) {
            const kiln_view live = kiln_above(b, kiln_unsqueeze(b, lengths, 1), (double)t);
            shown = kiln_select(b, live, shown, kiln_number(b, shown, 0));
            next.hidden = kiln_select(b, live, next.hidden, s.hidden);
            if (next.memory.block) next.memory = kiln_select(b, live, next.memory, s.memory);
        }
        kiln_assign(b, kiln_pick(b, history, 0, t), shown);
        s = next;
    }
    return s;
}

/* A layer's states, [directions, batch, width], are its first ones and then its last. These two return the history. */
static kiln_view unroll_layer(kiln_builder *b, cell c, kiln_view x, bool backward, state *s) {
    const int64_t directions = s->hidden.shape[0];
    kiln_require_unrollable(b, x.shape[0]);
    const kiln_view history = kiln_new(b, x.type, KILN_INTS(x.shape[0], directions, x.shape[1], c.width));
    kiln_view hidden[2], memory[2];
    for (int d = 0; d < directions; d++, c.functions += cell_kinds[kiln_variant(b)].functions) {
        c.recurrence = directed(b, weights_input(b, 2), d);
        c.peepholes = directed(b, kiln_optional_input(b, 7), d);
        const kiln_view inputs = add_biases(b, &c, times_weights(b, x, directed(b, weights_input(b, 1), d)),
                                            directed(b, kiln_optional_input(b, 3), d));
        const state first = {directed(b, s->hidden, d), directed(b, s->memory, d)};
        const state last = run_cell(b, &c, inputs, first, d || backward, kiln_pick(b, history, 1, d));
        hidden[d] = kiln_unsqueeze(b, last.hidden, 0);
        if (kiln_variant(b) >= LSTM) memory[d] = kiln_unsqueeze(b, last.memory, 0);
    }
    s->hidden = kiln_concat(b, hidden, (int)directions, 0);
    if (kiln_variant(b) >= LSTM) s->memory = kiln_concat(b, memory, (int)directions, 0);
    return history;
}

static kiln_view fuse_layer(kiln_builder *b, cell c, kiln_view x, bool backward, state *s) {
    const int64_t steps = x.shape[0], directions = s->hidden.shape[0];
    const kiln_view w = kiln_reshape(b, kiln_widen(b, kiln_input(b, 1)), KILN_INTS(-1, x.shape[2]));
    const kiln_view biases = kiln_has_input(b, 3) ? kiln_cast(b, kiln_input(b, 3), KILN_F32) : KILN_NO_VIEW;
    const kiln_view sums = add_biases(b, &c, kiln_matmul(b, x, kiln_transposed(b, w)), biases);
    if (c.reset_bias.block) s->memory = kiln_broadcast(b, kiln_unsqueeze(b, c.reset_bias, 1), KILN_SHAPE_OF(s->hidden));
    kiln_view operands[] = {
        kiln_move_axis(b, kiln_regroup(b, sums, 2, 3, KILN_INTS(directions, sums.shape[2] / directions)), 2, 1),
        weights_input(b, 2), s->hidden, s->memory, kiln_optional_input(b, 4)};
    for (int i = 0; i < 5 && operands[i].block; i++)
        operands[i] = kiln_cast(b, operands[i], i < 4 ? KILN_F32 : KILN_I32);
    const kiln_cell cells[] = {KILN_CELL_RNN, c.linear_before_reset ? KILN_CELL_GRU_RESET_AFTER : KILN_CELL_GRU,
                               KILN_CELL_LSTM};
    const kiln_view all = kiln_recur(b, cells[kiln_variant(b)], backward, operands);
    *s = (state){kiln_pick(b, all, 0, steps), kiln_pick(b, all, 0, steps + 1)};
    return kiln_slice(b, all, 0, 0, steps);
}

static bool can_fuse(kiln_builder *b, const cell *c, kiln_view x, int64_t directions) {
    const int each = cell_kinds[kiln_variant(b)].functions;
    for (int i = 0; i < each * directions; i++)
        if (c->functions[i].activation != kiln_find_activation(b, cell_kinds[kiln_variant(b)].defaults[i % each]))
            return false;
    return kiln_is_for_cpu(b) && kiln_variant(b) != QUANTIZED_LSTM && x.type == KILN_F32 && kiln_view_count(&x) &&
           c->width && isinf(c->clip) && !c->coupled && !kiln_has_input(b, 7);
}

static kiln_view initial_states(kiln_builder *b, int index, kiln_ints shape, kiln_type type, bool batch_first) {
    if (!kiln_has_input(b, index)) return kiln_filled(b, type, shape, 0);
    const char *name = index == 5 ? "initial_h" : "initial_c";
    kiln_require_rank(b, kiln_input(b, index), 3, name);
    const kiln_view states = kiln_move_axis(b, kiln_input(b, index), batch_first, 0);
    kiln_require_shape(b, states, shape, name);
    return states;
}

static void lower_recurrent(kiln_builder *b) {
    enum { FORWARD, REVERSE, BOTH };
    const int way = kiln_attr_choice(b, "direction", KILN_CHOICES("forward", "reverse", "bidirectional"));
    const bool batch_first = kiln_attr_int(b, "layout", 0);
    const kiln_view input = kiln_float_input(b, 0);
    kiln_require_rank(b, input, 3, "X");
    const kiln_view x = kiln_widen(b, kiln_move_axis(b, input, batch_first, 0));
    const int64_t directions = way == BOTH ? 2 : 1, batch = x.shape[1], width = weights_input(b, 2).shape[1];
    const int64_t all_gates = kiln_size_mul(b, cell_kinds[kiln_variant(b)].gates, width);
    kiln_require(b, kiln_attr_int(b, "hidden_size", width) == width, "hidden_size contradicts the shape of R");
    kiln_require_shape(b, weights_input(b, 1), KILN_INTS(directions, x.shape[2], all_gates), "W, inputs before gates,");
    kiln_require_shape(b, weights_input(b, 2), KILN_INTS(directions, width, all_gates), "R, inputs before gates,");
    kiln_require_shape(b, kiln_optional_input(b, 3), KILN_INTS(directions, 2 * all_gates), "B");
    kiln_require_shape(b, kiln_optional_input(b, 4), KILN_INTS(batch), "sequence_lens");
    kiln_require_shape(b, kiln_optional_input(b, 7), KILN_INTS(directions, 3 * width), "P");

    const cell c = {.width = width,
                    .functions = read_functions(b, directions),
                    .clip = kiln_attr_float(b, "clip", INFINITY),
                    .linear_before_reset = kiln_variant(b) == GRU && kiln_attr_int(b, "linear_before_reset", 0),
                    .coupled = kiln_attr_int(b, "input_forget", 0)};
    state s = {initial_states(b, 5, KILN_INTS(directions, batch, width), x.type, batch_first),
               initial_states(b, 6, KILN_INTS(directions, batch, width), x.type, batch_first)};
    const kiln_view history = (can_fuse(b, &c, x, directions) ? fuse_layer : unroll_layer)(b, c, x, way == REVERSE, &s);
    kiln_output(b, 0, kiln_cast(b, batch_first ? kiln_move_axis(b, history, 2, 0) : history, input.type));
    kiln_output(b, 1, kiln_cast(b, kiln_move_axis(b, s.hidden, 0, batch_first), input.type));
    if (kiln_variant(b) >= LSTM)
        kiln_output(b, 2, kiln_cast(b, kiln_move_axis(b, s.memory, 0, batch_first), input.type));
}

static const kiln_op rows[] = {
    {"GRU", 3, 3, 6, lower_recurrent, .variant = GRU},
    {"LSTM", 1, 3, 8, lower_recurrent, .variant = LSTM},
    {"RNN", 1, 3, 6, lower_recurrent, .variant = RNN},
};
KILN_OP_FAMILY(kiln_recurrent_ops, "", rows);

static const kiln_op quantized_rows[] = {{"DynamicQuantizeLSTM", 1, 3, 12, lower_recurrent, .variant = QUANTIZED_LSTM}};
KILN_OP_FAMILY(kiln_quantized_recurrent_ops, "com.microsoft", quantized_rows);
