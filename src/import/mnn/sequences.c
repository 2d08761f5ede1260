/* Recurrent layers, and the short-time Fourier transform. The converter writes a layer whose weights it can read as a
 * loop instead, unless it is told otherwise. */
#include "import/mnn/mnn.h"

static int optional(mnn_importer *m, int input) {
    return input < m->op.input_count ? mnn_input(m, input) : KILN_NO_VALUE;
}

/* The outputs are the whole history, and then the last states. */
static void add_layer(mnn_importer *m, const char *op, int input_count, const int *inputs, bool is_bidirectional) {
    mnn_node(m, NULL, op, input_count, inputs);
    if (is_bidirectional) kiln_edit_string(&m->e, "direction", "bidirectional");
    for (int i = 0; i < m->op.output_count; i++) m->op.outputs[i].rank = i ? 3 : 4;
}

/* As in ONNX, but that the two biases are summed, and there are no lengths. */
static void import_lstm(mnn_importer *m) {
    enum { WEIGHTS = 1, RECURRENCE, BIAS, HIDDEN, MEMORY };
    if (m->op.input_count <= BIAS) mnn_refuse(m, "from Caffe");
    if (m->e.status) return;
    const kiln_tensor *weights = mnn_constant_of(m, mnn_input(m, WEIGHTS));
    const int zeros = MNN_OP(m, "Expand", kiln_edit_scalar(&m->e, 0), MNN_OP(m, "Shape", mnn_input(m, BIAS)));
    const int biases = kiln_edit_concat(&m->e, 2, (int[]){mnn_input(m, BIAS), zeros}, 1);
    const int inputs[] = {mnn_input(m, 0), mnn_input(m, WEIGHTS), mnn_input(m, RECURRENCE), biases,
                          KILN_NO_VALUE,   optional(m, HIDDEN),   optional(m, MEMORY)};
    add_layer(m, m->op.type->name, m->op.input_count > MEMORY ? 7 : 6, inputs,
              weights && weights->rank && weights->shape[0] == 2);
}

/* Each direction has five inputs. Weights have a row for each input and then for each unit. */
static void import_gru(mnn_importer *m) {
    enum { UNITS, IS_BIDIRECTIONAL, IS_LINEAR_BEFORE_RESET, KEEPS_HISTORY };
    enum { GATES, GATE_BIAS, CANDIDATE, CANDIDATE_BIAS, RECURRENT_BIAS, EACH };
    const int directions = mnn_op_byte(m, IS_BIDIRECTIONAL, 0) ? 2 : 1;
    if (m->op.input_count <= directions * EACH) mnn_refuse(m, "in its old form");
    if (!mnn_op_byte(m, KEEPS_HISTORY, 0)) mnn_refuse(m, "with the last state alone");
    if (m->e.status) return;
    int weights[2], biases[2 * 3], bias_count = 0;
    for (int d = 0; d < directions; d++) {
        const mnn_tensor *own = &m->op.inputs[1 + d * EACH];
        const int gates = kiln_edit_concat(&m->e, 2, (int[]){own[GATES].value, own[CANDIDATE].value}, 1);
        weights[d] = MNN_OP(m, "Unsqueeze", MNN_OP(m, "Transpose", gates), MNN_INTS(m, 0));
        for (int i = GATE_BIAS; i < EACH; i++)
            if (i != CANDIDATE) biases[bias_count++] = MNN_OP(m, "Reshape", own[i].value, MNN_INTS(m, -1));
    }
    const int64_t units = mnn_op_int(m, UNITS, 0);
    const int all = kiln_edit_concat(&m->e, directions, weights, 0);
    const int inputs[] = {
        mnn_input(m, 0),
        mnn_slice(m, all, 2, 0, -units),
        mnn_slice(m, all, 2, -units, INT32_MAX),
        MNN_OP(m, "Reshape", kiln_edit_concat(&m->e, bias_count, biases, 0), MNN_INTS(m, directions, -1)),
        KILN_NO_VALUE,
        optional(m, 1 + directions * EACH)};
    add_layer(m, "GRU", KILN_COUNT(inputs), inputs, directions == 2);
    kiln_edit_int(&m->e, "linear_before_reset", mnn_op_byte(m, IS_LINEAR_BEFORE_RESET, 0));
}

static void import_stft(mnn_importer *m) {
    enum { IS_ONE_SIDED = 2 };
    m->op.outputs[0].value = MNN_OP(m, "STFT", MNN_OP(m, "Reshape", mnn_input(m, 0), MNN_INTS(m, 0, 0, -1)),
                                    mnn_input(m, 1), mnn_input(m, 2));
    kiln_edit_int(&m->e, "onesided", mnn_op_byte(m, IS_ONE_SIDED, 1));
    m->op.outputs[0].rank = 4;
}

const mnn_op_type mnn_sequence_ops[] = {
    {"LSTM", 1, import_lstm}, {"RNN", 1, import_lstm}, {"RNNSequenceGRU", 1, import_gru}, {"Stft", 3, import_stft}, {0},
};
