/* int8 models. Older ones have operators that go to and from int8; newer ones give float tensors a scale. */
#include "import/mnn/mnn.h"

#include <math.h>

enum { SCALES = 3, ZERO = 6, LOW = 8, HIGH, FLOAT_ZEROS = 12 };

static int round_to_int8(mnn_importer *m, int x, float low, float high) {
    return kiln_edit_cast(&m->e, MNN_OP(m, "Round", kiln_edit_clip(&m->e, x, low, high)), KILN_I8);
}

static int zero_point(mnn_importer *m, mnn_scale s) {
    if (s.zero != roundf(s.zero) || s.zero < INT8_MIN || s.zero > INT8_MAX)
        mnn_refuse(m, "with a zero point that is no int8");
    return mnn_number(m, s.zero, KILN_I8);
}

int mnn_quantise(mnn_importer *m, int x, mnn_scale s) {
    if (s.low > INT8_MIN || s.high < INT8_MAX)
        x = kiln_edit_clip(&m->e, x, (s.low - s.zero) * s.scale, (s.high - s.zero) * s.scale);
    return MNN_OP(m, "QuantizeLinear", x, kiln_edit_scalar(&m->e, s.scale), zero_point(m, s));
}

int mnn_dequantise(mnn_importer *m, int x, mnn_scale s) {
    return MNN_OP(m, "DequantizeLinear", x, kiln_edit_scalar(&m->e, s.scale), zero_point(m, s));
}

void mnn_round_to_scale(mnn_importer *m, mnn_tensor *x) {
    if (x->is_rounded || x->type != KILN_F32) return;
    x->value = mnn_dequantise(m, mnn_quantise(m, x->value, x->quantised), x->quantised);
    x->is_rounded = true;
}

static int scales_in(mnn_importer *m, mnn_table table) {
    return mnn_per_channel(m, mnn_vector_of(m, table, SCALES, KILN_F32));
}

static int zeros(mnn_importer *m) {
    const mnn_vector given = mnn_vector_of(m, m->op.parameters, FLOAT_ZEROS, KILN_F32);
    return given.count ? mnn_per_channel(m, given) : kiln_edit_scalar(&m->e, (float)mnn_op_byte(m, ZERO, 0));
}

static void import_to_int8(mnn_importer *m) {
    const int scaled = MNN_OP(m, "Add", MNN_OP(m, "Mul", mnn_input(m, 0), scales_in(m, m->op.parameters)), zeros(m));
    m->op.outputs[0].value =
        round_to_int8(m, scaled, (float)mnn_op_byte(m, LOW, INT8_MIN), (float)mnn_op_byte(m, HIGH, INT8_MAX));
    m->op.outputs[0].type = KILN_I8;
}

static void import_to_float(mnn_importer *m) {
    if (m->op.inputs[0].type != KILN_I8) mnn_refuse(m, "on other than int8");
    m->op.outputs[0].value =
        MNN_OP(m, "Mul", MNN_OP(m, "Sub", kiln_edit_cast(&m->e, mnn_input(m, 0), KILN_F32), zeros(m)),
               scales_in(m, m->op.parameters));
    m->op.outputs[0].type = KILN_F32;
}

/* It is a sum, whatever its first field says. */
static void import_sum(mnn_importer *m) {
    enum { FIRST_INPUT = 1, OUTPUT = 3 };
    int terms[2];
    for (int i = 0; i < 2; i++)
        terms[i] = MNN_OP(m, "Mul", kiln_edit_cast(&m->e, mnn_input(m, i), KILN_F32),
                          scales_in(m, mnn_child(m, m->op.parameters, FIRST_INPUT + i)));
    const int sum =
        MNN_OP(m, "Mul", MNN_OP(m, "Add", terms[0], terms[1]), scales_in(m, mnn_child(m, m->op.parameters, OUTPUT)));
    m->op.outputs[0].value = round_to_int8(m, sum, -INT8_MAX, INT8_MAX);
}

const mnn_op_type mnn_int8_ops[] = {
    {"EltwiseInt8", 2, import_sum},
    {"FloatToInt8", 1, import_to_int8, MNN_CHANNELS_FIRST},
    {"Int8ToFloat", 1, import_to_float, MNN_CHANNELS_FIRST},
    {0},
};
