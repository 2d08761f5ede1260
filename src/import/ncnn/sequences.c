/* Recurrent layers, and the short-time Fourier transform and its inverse. */
#include "import/ncnn/ncnn.h"

/* Where ONNX's gates are among ncnn's. Its two rows of biases are gathered from ncnn's one, with zeros after it. */
static const struct cell {
    int gates, stored_biases, states;
    int64_t order[8];
} rnn = {.gates = 1, .stored_biases = 1, .states = 1, .order = {0, 1}},
  gru = {.gates = 3, .stored_biases = 4, .states = 1, .order = {1, 0, 2, 4, 4, 3}},
  lstm = {.gates = 4, .stored_biases = 4, .states = 2, .order = {0, 2, 1, 3, 4, 4, 4, 4}};

/* Of one direction, from [direction, gate, unit, input]. */
static int gate_weights(ncnn_importer *n, int all, int direction, int order) {
    return NCNN_FORMULA(n, "Reshape(Gather(Gather(all, direction), order, axis=1), [1, -1, dim(all, 3)])", all,
                        direction, order);
}

/* An LSTM may project its output, which is then also what it feeds back. Here the projection joins the recurrent
 * weights; an initial state, which is already projected, joins the first step's input. */
static int import_recurrent(ncnn_importer *n, int x) {
    enum { FORWARD, REVERSE, BOTH };
    const struct cell *cell = *n->type->name == 'L' ? &lstm : *n->type->name == 'G' ? &gru : &rnn;
    const int mode = ncnn_choice(n, 2, FORWARD, FORWARD, BOTH), directions = mode == BOTH ? 2 : 1;
    const int64_t outputs = ncnn_positive(n, 0, 0), units = cell == &lstm ? ncnn_positive(n, 3, outputs) : outputs;
    const int64_t size = ncnn_positive(n, 1, 0) / directions / units / cell->gates;
    const bool projects = units != outputs, has_state = n->layer->input_count > cell->states;
    int weights[2] = {ncnn_weights(n, true, 4, (int64_t[]){directions, cell->gates, units, size})};
    const int biases = ncnn_weights(n, true, 3, (int64_t[]){directions, cell->stored_biases, units});
    weights[1] = ncnn_weights(n, true, 4, (int64_t[]){directions, cell->gates, units, outputs});
    const int projections =
        projects ? ncnn_weights(n, true, 3, (int64_t[]){directions, outputs, units}) : KILN_NO_VALUE;
    for (int i = 0; i < 2 && ncnn_int(n, 8, 0); i++) /* int8; the activations stay floats */
        weights[i] = NCNN_OP(n, "Div", kiln_edit_cast(&n->e, weights[i], KILN_F32),
                             ncnn_weights(n, false, 4, (int64_t[]){directions, cell->gates, units, 1}));
    const int order = kiln_edit_list(&n->e, (size_t)cell->gates, cell->order);
    const int bias_order = kiln_edit_list(&n->e, 2 * (size_t)cell->gates, cell->order);
    const int steps = NCNN_FORMULA(n, "Transpose(Reshape(x, [0, -1, dim(x, -1)]), perm=[1, 0, 2])", x);

    int results[3][2]; /* the sequence and the last states, for each direction */
    for (int d = 0; d < directions; d++) {
        const bool is_reverse = mode == REVERSE || d;
        const int direction = NCNN_INTS(n, d);
        int states[] = {KILN_NO_VALUE, KILN_NO_VALUE};
        for (int i = 0; i < cell->states && has_state; i++) {
            const int given = ncnn_input(n, 1 + i);
            states[i] =
                NCNN_FORMULA(n, "Gather(Transpose(Reshape(given, [0, -1, dim(given, -1)]), perm=[1, 0, 2]), direction)",
                             given, direction);
        }
        int w = gate_weights(n, weights[0], direction, order), r = gate_weights(n, weights[1], direction, order);
        const int bias =
            NCNN_FORMULA(n, "Flatten(Gather(Pad(Gather(biases, direction), [0, 0, 0, 0, 1, 0]), bias_order, axis=1))",
                         biases, direction, bias_order);
        const int p = projects ? NCNN_FORMULA(n, "Squeeze(Gather(projections, direction), [0])", projections, direction)
                               : KILN_NO_VALUE;
        x = steps;
        if (projects && has_state) {
            const int h = states[0], ends = is_reverse ? NCNN_INTS(n, 1, 0) : NCNN_INTS(n, 0, 1);
            x = NCNN_FORMULA(n, "Concat(x, Pad(h, ends * (dim(x, 0) - 1), 0.0, [0]), axis=2)", x, h, ends);
            w = NCNN_FORMULA(n, "Concat(w, r, axis=2)", w, r);
            states[0] = KILN_NO_VALUE;
        }
        if (projects) r = NCNN_OP(n, "MatMul", r, p);
        int given[3];
        kiln_edit_outputs_of(&n->e, n->type->name, 5 + cell->states,
                             (int[]){x, w, r, bias, KILN_NO_VALUE, states[0], states[1]}, 1 + cell->states, given);
        kiln_edit_int(&n->e, "hidden_size", units);
        kiln_edit_string(&n->e, "direction", is_reverse ? "reverse" : "forward");
        if (cell == &gru) kiln_edit_int(&n->e, "linear_before_reset", 1);
        for (int i = 0; i <= cell->states; i++) {
            int y = i ? given[i] : NCNN_OP(n, "Squeeze", given[i], NCNN_INTS(n, 1));
            if (projects && i < 2) y = NCNN_FORMULA(n, "MatMul(y, Transpose(p))", y, p);
            results[i][d] = NCNN_FORMULA(n, "Transpose(y, perm=[1, 0, 2])", y);
        }
    }
    for (int i = 1; i <= cell->states; i++)
        ncnn_set_output(n, i, kiln_edit_concat(&n->e, directions, results[i], 1), 2);
    return kiln_edit_concat(&n->e, directions, results[0], 2);
}

typedef struct framing {
    int64_t size;
    int length, hop; /* scalars */
    int window;      /* padded to a frame's length */
    int gain;        /* what a normalised spectrum was divided by */
} framing;

static framing read_framing(ncnn_importer *n) {
    static const char *const windows[] = {"Expand(1.0, Shape(angle))", "0.5 - 0.5 * Cos(angle)",
                                          "0.54 - 0.46 * Cos(angle)"};
    static const char *const gains[] = {"1.0", "Sqrt(float32(length))", "ReduceL2(window)"};
    const int64_t size = ncnn_positive(n, 0, 0), used = ncnn_positive(n, 3, size), before = (size - used) / 2;
    const int length = kiln_edit_integer(&n->e, size), count = kiln_edit_scalar(&n->e, (float)used);
    const int angle = NCNN_FORMULA(n, "Range(0.0, count, 1.0) * 6.28318531 / count", count);
    const int window = NCNN_OP(n, "Pad", NCNN_FORMULA(n, windows[ncnn_choice(n, 4, 0, 0, 2)], angle),
                               NCNN_INTS(n, before, size - used - before));
    return (framing){.size = size,
                     .length = length,
                     .hop = kiln_edit_integer(&n->e, ncnn_positive(n, 2, size / 4)),
                     .window = window,
                     .gain = NCNN_FORMULA(n, gains[ncnn_choice(n, 7, 0, 0, 2)], length, window)};
}

/* [frequency, frame], with a further axis of 2 if it is complex. */
static int import_spectrogram(ncnn_importer *n, int x) {
    static const char *const powers[] = {"x", "ReduceL2(x, [3], keepdims=0)", "ReduceSumSquare(x, [3], keepdims=0)"};
    static const char modes[][9] = {"constant", "edge", "reflect"};
    const framing f = read_framing(n);
    const int power = ncnn_choice(n, 1, 0, 0, 2), gain = f.gain;
    x = NCNN_OP(n, "Flatten", x);
    if (ncnn_int(n, 5, 1) == 1) {
        x = NCNN_OP(n, "Pad", x, NCNN_INTS(n, 0, f.size / 2, 0, f.size / 2));
        kiln_edit_string(&n->e, "mode", modes[ncnn_choice(n, 6, 2, 0, 2)]);
    }
    x = NCNN_OP(n, "STFT", NCNN_FORMULA(n, "Unsqueeze(x, [2])", x), f.hop, f.window);
    kiln_edit_int(&n->e, "onesided", ncnn_int(n, 8, 1) != 0);
    x = NCNN_FORMULA(n, "Transpose(x, perm=[0, 2, 1, 3]) / gain", x, gain);
    n->outputs[0].rank = power ? 2 : 3;
    return NCNN_FORMULA(n, powers[power], x);
}

/* Sums [batch, channel * place in a frame, frame] to [batch, channel, 1, sample]. */
static int overlap_and_add(ncnn_importer *n, int x, const framing *f) {
    const int length = NCNN_INTS(n, f->size), hop = f->hop;
    const int y = NCNN_FORMULA(n, "Col2Im(x, [1, (dim(x, 2) - 1) * hop + length], [1, length])", x, hop, length);
    kiln_edit_ints(&n->e, "strides", KILN_LIST(1, ncnn_int(n, 2, f->size / 4)));
    return y;
}

static int import_inverse_spectrogram(ncnn_importer *n, int x) {
    enum { COMPLEX, REAL, IMAGINARY };
    const framing f = read_framing(n);
    const int length = f.length, gain = f.gain, window = f.window,
              part = ncnn_choice(n, 1, COMPLEX, COMPLEX, IMAGINARY);
    /* The frequencies that a one-sided spectrum lacks are the conjugates of those that it has. */
    const int k = NCNN_FORMULA(n, "Range(0, length, 1)", length),
              is_given = NCNN_FORMULA(n, "Less(k, dim(x, 1))", k, x);
    x = NCNN_FORMULA(n,
                     "Gather(x, Where(is_given, k, length - k), axis=1) * "
                     "Where(Reshape(is_given, [-1, 1, 1]), 1.0, float32([1, -1])) * gain",
                     x, is_given, k, length, gain);
    x = NCNN_FORMULA(
        n,
        "Reshape(Transpose(DFT(x, _, 1, inverse=1), perm=[0, 3, 1, 2]) * Unsqueeze(window, [1]), [0, -1, dim(x, 2)])",
        x, window);
    const int weight = overlap_and_add(
        n, NCNN_FORMULA(n, "Expand(Unsqueeze(window * window, [1]), [1, 1, dim(x, 2)])", window, x), &f);
    x = overlap_and_add(n, x, &f);
    const int margin = NCNN_INTS(n, ncnn_int(n, 5, 1) ? f.size / 2 : 0);
    x = NCNN_FORMULA(n,
                     "Slice(Squeeze(x / Where(Equal(weight, 0.0), 1.0, weight), [2]), margin, dim(x, 3) - margin, [2])",
                     x, weight, margin);
    n->outputs[0].rank = part == COMPLEX ? 2 : 1;
    const int channel = kiln_edit_integer(&n->e, part == IMAGINARY);
    return NCNN_FORMULA(n, part == COMPLEX ? "Transpose(x, perm=[0, 2, 1])" : "Gather(x, channel, axis=1)", x, channel);
}

const ncnn_layer_type ncnn_sequence_layers[] = {
    {"GRU", import_recurrent, .least_inputs = 1, .input_rank = 2, .output_rank = 2},
    {"InverseSpectrogram", import_inverse_spectrogram, .least_inputs = 1, .input_rank = 3},
    {"LSTM", import_recurrent, .least_inputs = 1, .input_rank = 2, .output_rank = 2},
    {"RNN", import_recurrent, .least_inputs = 1, .input_rank = 2, .output_rank = 2},
    {"Spectrogram", import_spectrogram, .least_inputs = 1, .input_rank = 1},
    {0},
};
