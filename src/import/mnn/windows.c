/* Convolution and pooling. */
#include "import/mnn/mnn.h"

#include <string.h>

enum { EXPLICIT, VALID, SAME }; /* ways to pad */

/* Pairs are height and width, and pads are top, left, bottom and right. */
typedef struct convolution {
    int64_t kernel[2], strides[2], dilations[2], pads[4], outputs, groups;
    int padding;
    bool has_relu, has_relu6, has_output_shape;
    mnn_list output_pads;
} convolution;

static convolution read_convolution(mnn_importer *m) {
    enum {
        PAD_Y = 1,
        KERNEL_Y = 3,
        STRIDE_Y = 5,
        DILATION_Y = 7,
        PADDING,
        GROUPS,
        OUTPUTS,
        RELU = 12,
        RELU6,
        PADS,
        OUTPUT_PADS,
        HAS_SHAPE
    };
    const mnn_table common = mnn_child(m, m->op.parameters, 0);
    convolution c = {.outputs = mnn_int(m, common, OUTPUTS, 0),
                     .padding = mnn_byte(m, common, PADDING, EXPLICIT),
                     .has_relu = mnn_byte(m, common, RELU, 0),
                     .has_relu6 = mnn_byte(m, common, RELU6, 0),
                     .has_output_shape = mnn_byte(m, common, HAS_SHAPE, 0),
                     .output_pads = mnn_list_of(m, common, OUTPUT_PADS)};
    c.groups = strstr(m->op.type->name, "Depthwise") && c.outputs ? c.outputs : mnn_int(m, common, GROUPS, 1);
    const mnn_list pads = mnn_list_of(m, common, PADS);
    for (int i = 0; i < 2; i++) { /* each X comes just before its Y */
        c.kernel[i] = mnn_int(m, common, KERNEL_Y - i, 1);
        c.strides[i] = mnn_int(m, common, STRIDE_Y - i, 1);
        c.dilations[i] = mnn_int(m, common, DILATION_Y - i, 1);
        if (c.padding != EXPLICIT) continue;
        c.pads[i] = pads.count >= 2 ? pads.at[i] : mnn_int(m, common, PAD_Y - i, 0);
        c.pads[2 + i] = pads.count >= 4 ? pads.at[2 + i] : c.pads[i];
    }
    if (c.groups < 1) mnn_damaged(m, "it has no groups");
    c.groups = kiln_max(c.groups, 1);
    m->op.outputs[0].rank = 4;
    return c;
}

static void add_padding(mnn_importer *m, int padding, size_t count, const int64_t *pads) {
    if (padding == SAME)
        kiln_edit_string(&m->e, "auto_pad", "SAME_UPPER");
    else
        kiln_edit_ints(&m->e, "pads", count, pads);
}

static void add_window(mnn_importer *m, const convolution *c) {
    kiln_edit_ints(&m->e, "strides", 2, c->strides);
    kiln_edit_ints(&m->e, "dilations", 2, c->dilations);
    kiln_edit_int(&m->e, "group", c->groups);
    add_padding(m, c->padding, 4, c->pads);
}

static int activate(mnn_importer *m, int y, bool has_relu, bool has_relu6) {
    return has_relu6 ? kiln_edit_clip(&m->e, y, 0, 6) : has_relu ? MNN_OP(m, "Relu", y) : y;
}

/* Weights and bias are stored, or are the inputs after the first. */
static int convolve(mnn_importer *m, const char *op, const convolution *c, int x, const int64_t shape[4]) {
    const int given = m->op.input_count - c->has_output_shape;
    int weights = given > 1 ? mnn_input(m, 1) : mnn_convolution_weights(m, shape);
    /* TensorFlow's depthwise weights may have their channels second. */
    if (given > 1 && strstr(m->op.type->name, "Depthwise"))
        weights = MNN_OP(m, "Reshape", weights, MNN_INTS(m, -1, 1, 0, 0));
    const int bias = given > 2                       ? mnn_input(m, 2)
                     : given > 1 || m->op.omits_bias ? KILN_NO_VALUE
                                                     : mnn_convolution_bias(m);
    x = MNN_OP(m, op, x, weights, bias);
    add_window(m, c);
    return x;
}

enum { PACKING = 3, INT8 }; /* fields of a convolution, and then of its INT8 table */
enum { INT8_WEIGHTS, INT8_BIAS, INT8_SCALES, INPUT_ZERO = 6, OUTPUT_ZERO, LOW, HIGH };

static mnn_scale int8_scale(mnn_importer *m, bool of_output) {
    enum { INPUT_SCALE = 5 };
    const mnn_table q = mnn_child(m, m->op.parameters, INT8);
    const float scale = mnn_float(m, mnn_child(m, m->op.parameters, PACKING), INPUT_SCALE + of_output, 0);
    if (!scale) mnn_refuse(m, "on int8 with no scale");
    return (mnn_scale){scale, (float)mnn_byte(m, q, INPUT_ZERO + of_output, 0), (float)mnn_byte(m, q, LOW, INT8_MIN),
                       (float)mnn_byte(m, q, HIGH, INT8_MAX)};
}

/* The oldest int8 form: integer sums, and one factor for each output channel. */
static void convolve_integers(mnn_importer *m, const convolution *c, mnn_table q, const int64_t shape[4]) {
    if (mnn_byte(m, q, INPUT_ZERO, 0) || mnn_byte(m, q, OUTPUT_ZERO, 0))
        mnn_refuse(m, "with integer biases and zero points");
    if (m->op.inputs[0].type != KILN_I8) mnn_refuse(m, "on floats, whose weights' scales the converter has lost");
    const int one = kiln_edit_scalar(&m->e, 1), zero = mnn_number(m, 0, KILN_I8);
    const int weights = mnn_constant(m, mnn_vector_of(m, q, INT8_WEIGHTS, KILN_I8), 4, shape);
    const int scales = mnn_constant(m, mnn_vector_of(m, q, INT8_SCALES, KILN_F32), KILN_LIST(c->outputs));
    const int bias = mnn_constant(m, mnn_vector_of(m, q, INT8_BIAS, KILN_I32), KILN_LIST(c->outputs));
    const int y = MNN_OP(m, "QLinearConv", mnn_input(m, 0), one, zero, weights, scales, zero, one, zero, bias);
    add_window(m, c);
    const int low = c->has_relu || c->has_relu6 ? 0 : mnn_byte(m, q, LOW, INT8_MIN);
    m->op.outputs[0].value =
        MNN_OP(m, "Clip", y, mnn_number(m, low, KILN_I8), mnn_number(m, mnn_byte(m, q, HIGH, INT8_MAX), KILN_I8));
}

/* MNN takes a missing height or width for 1. These add the axes to the first input, and take them from a result. */
static int with_four_axes(mnn_importer *m, int x) {
    const int sizes = kiln_edit_concat(&m->e, 2, (int[]){MNN_OP(m, "Shape", mnn_input(m, 0)), MNN_INTS(m, 1, 1)}, 0);
    return MNN_OP(m, "Reshape", x,
                  MNN_OP(m, "Slice", sizes, MNN_INTS(m, 0),
                         MNN_OP(m, "Max", MNN_OP(m, "Shape", MNN_OP(m, "Shape", mnn_input(m, 0))), MNN_INTS(m, 4))));
}

static int with_axes_of_input(mnn_importer *m, int y) {
    return MNN_OP(m, "Reshape", y,
                  MNN_OP(m, "Slice", MNN_OP(m, "Shape", y), MNN_INTS(m, 0),
                         MNN_OP(m, "Shape", MNN_OP(m, "Shape", mnn_input(m, 0)))));
}

static void import_convolution(mnn_importer *m) {
    const convolution c = read_convolution(m);
    const int64_t shape[] = {c.outputs, -1, c.kernel[0], c.kernel[1]};
    const mnn_table q = mnn_child(m, m->op.parameters, INT8);
    if (mnn_vector_of(m, q, INT8_BIAS, KILN_I32).count) {
        convolve_integers(m, &c, q, shape);
        return;
    }
    const bool is_int8 = m->op.inputs[0].type == KILN_I8;
    const bool may_lack_width = m->op.inputs[0].rank != 4 && c.kernel[1] == 1 && !c.pads[1] && !c.pads[3];
    int x = may_lack_width ? with_four_axes(m, mnn_input(m, 0)) : mnn_input(m, 0);
    if (is_int8) x = mnn_dequantise(m, x, int8_scale(m, false));
    m->op.outputs[0].value = activate(m, convolve(m, "Conv", &c, x, shape), c.has_relu, c.has_relu6);
    if (is_int8) m->op.outputs[0].value = mnn_quantise(m, m->op.outputs[0].value, int8_scale(m, true));
    if (!may_lack_width) return;
    m->op.outputs[0].value = with_axes_of_input(m, m->op.outputs[0].value);
    m->op.outputs[0].rank = m->op.inputs[0].rank;
}

/* As from TensorFlow: the last input is the result's shape, in NHWC order. */
static int deconvolve_to_shape(mnn_importer *m, const convolution *c, const int64_t shape[4]) {
    convolution whole = *c;
    whole.padding = VALID;
    memset(whole.pads, 0, sizeof whole.pads);
    const int y = convolve(m, "ConvTranspose", &whole, mnn_input(m, 0), shape);
    const int64_t spare[] = {c->strides[0] - 1, c->strides[1] - 1};
    kiln_edit_ints(&m->e, "output_padding", 2, spare);
    const int wanted = MNN_OP(m, "Slice", mnn_indices(m, m->op.input_count - 1), MNN_INTS(m, 1), MNN_INTS(m, 3));
    const int excess =
        MNN_OP(m, "Sub", MNN_OP(m, "Sub", kiln_edit_sizes(&m->e, y, 2, 2), kiln_edit_list(&m->e, 2, spare)), wanted);
    const int start = c->padding == SAME ? MNN_OP(m, "Div", MNN_OP(m, "Max", excess, MNN_INTS(m, 0)), MNN_INTS(m, 2))
                                         : kiln_edit_list(&m->e, 2, c->pads);
    return MNN_OP(m, "Slice", y, start, MNN_OP(m, "Add", start, wanted), MNN_INTS(m, 2, 3));
}

/* Where a transposed convolution's kernel is smaller than its stride, SAME pads by a negative amount. ONNX rounds the
 * half of that down, and MNN toward zero. */
static void round_pads_as_mnn(mnn_importer *m, int padding, size_t rank, const int64_t *kernel,
                              const int64_t *strides) {
    bool negative = false;
    for (size_t i = 0; i < rank; i++) negative |= kernel[i] < strides[i];
    if (padding == SAME && negative) kiln_edit_int(&m->e, "truncate_pads", 1);
}

static void import_deconvolution(mnn_importer *m) {
    const convolution c = read_convolution(m);
    const int64_t shape[] = {-1, c.outputs / c.groups, c.kernel[0], c.kernel[1]};
    if (c.has_output_shape && m->op.input_count < 2) mnn_damaged(m, "it has too few inputs");
    const int y = c.has_output_shape ? deconvolve_to_shape(m, &c, shape)
                                     : convolve(m, "ConvTranspose", &c, mnn_input(m, 0), shape);
    if (!c.has_output_shape && c.padding != SAME) kiln_edit_ints(&m->e, "output_padding", 2, c.output_pads.at);
    if (!c.has_output_shape) round_pads_as_mnn(m, c.padding, 2, c.kernel, c.strides);
    m->op.outputs[0].value = activate(m, y, c.has_relu, c.has_relu6);
}

static void add_list(mnn_importer *m, const char *name, mnn_list list) {
    if (list.count) kiln_edit_ints(&m->e, name, list.count, list.at);
}

/* Three pads stand for both ends. */
static void add_padding_3d(mnn_importer *m, int padding, mnn_list pads) {
    if (pads.count == 3) memcpy(pads.at + 3, pads.at, 3 * sizeof *pads.at);
    add_padding(m, padding, 6, pads.at);
}

/* Only older files have these: today's converter spells them in 2-D, with Im2Col or Col2Im. */
static void import_convolution_3d(mnn_importer *m) {
    enum { COMMON, WEIGHTS, BIAS, EXTERNAL };
    enum { DILATIONS, STRIDES, KERNEL, PADS, PADDING, OUTPUTS = 6, RELU, RELU6, GROUPS, OUTPUT_PADS };
    const mnn_table common = mnn_child(m, m->op.parameters, COMMON);
    const mnn_list kernel = mnn_list_of(m, common, KERNEL);
    const int64_t outputs = mnn_int(m, common, OUTPUTS, 0), groups = kiln_max(mnn_int(m, common, GROUPS, 1), 1);
    const bool is_transposed = strcmp(m->op.type->op, "Conv") != 0;
    const int weights = mnn_constant(m, mnn_stored(m, WEIGHTS, KILN_F32, EXTERNAL, 1),
                                     KILN_LIST(is_transposed ? -1 : outputs, is_transposed ? outputs / groups : -1,
                                               kernel.at[0], kernel.at[1], kernel.at[2]));
    const int y = MNN_OP(m, m->op.type->op, mnn_input(m, 0), weights,
                         mnn_constant(m, mnn_stored(m, BIAS, KILN_F32, EXTERNAL, 2), KILN_LIST(-1)));
    add_list(m, "dilations", mnn_list_of(m, common, DILATIONS));
    add_list(m, "strides", mnn_list_of(m, common, STRIDES));
    if (is_transposed) kiln_edit_ints(&m->e, "output_padding", 3, mnn_list_of(m, common, OUTPUT_PADS).at);
    add_padding_3d(m, mnn_byte(m, common, PADDING, EXPLICIT), mnn_list_of(m, common, PADS));
    if (is_transposed)
        round_pads_as_mnn(m, mnn_byte(m, common, PADDING, EXPLICIT), 3, kernel.at, mnn_list_of(m, common, STRIDES).at);
    kiln_edit_int(&m->e, "group", groups);
    m->op.outputs[0].value = activate(m, y, mnn_byte(m, common, RELU, 0), mnn_byte(m, common, RELU6, 0));
}

static int range_to(mnn_importer *m, int end, int64_t step) {
    return MNN_OP(m, "Range", mnn_number(m, 0, KILN_I64), MNN_OP(m, "Squeeze", end),
                  mnn_number(m, (double)step, KILN_I64));
}

/* A row for each channel and tap, and a column for each picture and place. */
static void import_to_columns(mnn_importer *m) {
    const convolution c = read_convolution(m);
    if (c.padding == SAME) mnn_refuse(m, "with padding that is not explicit");
    int x = MNN_OP(m, "Pad", mnn_input(m, 0), kiln_edit_list(&m->e, 4, c.pads), KILN_NO_VALUE, MNN_INTS(m, 2, 3));
    for (int i = 1; i >= 0; i--) {
        const int64_t reach = (c.kernel[i] - 1) * c.dilations[i];
        const int places = range_to(m, MNN_OP(m, "Sub", mnn_size_of(m, x, 2 + i), MNN_INTS(m, reach)), c.strides[i]);
        const int taps = MNN_OP(m, "Unsqueeze", range_to(m, MNN_INTS(m, reach + 1), c.dilations[i]), MNN_INTS(m, 1));
        x = MNN_OP(m, "Gather", x, MNN_OP(m, "Add", taps, places));
        kiln_edit_int(&m->e, "axis", 2 + i);
    }
    m->op.outputs[0].value = MNN_OP(m, "Flatten", kiln_edit_transpose(&m->e, x, KILN_LIST(1, 2, 4, 0, 3, 5)));
    kiln_edit_int(&m->e, "axis", 3);
    m->op.outputs[0].rank = 2;
}

static void import_from_columns(mnn_importer *m) {
    const convolution c = read_convolution(m);
    m->op.outputs[0].value = MNN_OP(m, "Col2Im", MNN_OP(m, "Expand", mnn_input(m, 0), MNN_INTS(m, 1, 1, 1)),
                                    mnn_indices(m, 1), kiln_edit_list(&m->e, 2, c.kernel));
    kiln_edit_ints(&m->e, "strides", 2, c.strides);
    kiln_edit_ints(&m->e, "dilations", 2, c.dilations);
    kiln_edit_ints(&m->e, "pads", 4, c.pads);
}

static void pool_globally(mnn_importer *m, bool is_average) {
    m->op.outputs[0].value = MNN_OP(m, is_average ? "GlobalAveragePool" : "GlobalMaxPool", mnn_input(m, 0));
}

static void import_pooling(mnn_importer *m) {
    enum {
        PAD_X,
        PAD_Y,
        IS_GLOBAL,
        KERNEL_X,
        KERNEL_Y,
        STRIDE_X,
        STRIDE_Y,
        IS_AVERAGE,
        PADDING,
        CEILS = 10,
        PADS,
        COUNTING
    };
    enum { BY_DEFAULT, WITH_PADDING };
    const bool is_average = mnn_op_byte(m, IS_AVERAGE, 0);
    if (is_average && m->op.inputs[0].type != KILN_F32) mnn_refuse(m, "that averages integers");
    if (mnn_op_byte(m, IS_GLOBAL, 0)) {
        pool_globally(m, is_average);
        return;
    }
    const int padding = mnn_op_byte(m, PADDING, EXPLICIT), counting = mnn_op_byte(m, COUNTING, BY_DEFAULT);
    mnn_list pads = mnn_op_list(m, PADS);
    const bool counts_padding =
        counting == WITH_PADDING || (counting == BY_DEFAULT && padding == EXPLICIT && !pads.count);
    if (!pads.count)
        pads = (mnn_list){
            4, {mnn_op_int(m, PAD_Y, 0), mnn_op_int(m, PAD_X, 0), mnn_op_int(m, PAD_Y, 0), mnn_op_int(m, PAD_X, 0)}};
    if (pads.count == 2) pads = (mnn_list){4, {pads.at[0], 0, pads.at[1], 0}};
    const bool may_lack_width = m->op.inputs[0].rank != 4 && mnn_op_int(m, KERNEL_X, 0) == 1 &&
                                mnn_op_int(m, STRIDE_X, 0) < 2 && !pads.at[1] && !pads.at[3];
    m->op.outputs[0].value = MNN_OP(m, is_average ? "AveragePool" : "MaxPool",
                                    may_lack_width ? with_four_axes(m, mnn_input(m, 0)) : mnn_input(m, 0));
    kiln_edit_ints(&m->e, "kernel_shape", KILN_LIST(mnn_op_int(m, KERNEL_Y, 0), mnn_op_int(m, KERNEL_X, 0)));
    kiln_edit_ints(&m->e, "strides", KILN_LIST(mnn_op_int(m, STRIDE_Y, 1), mnn_op_int(m, STRIDE_X, 1)));
    kiln_edit_int(&m->e, "ceil_mode", padding == EXPLICIT && mnn_op_byte(m, CEILS, 1));
    add_padding(m, padding, pads.count, pads.at);
    if (is_average) kiln_edit_int(&m->e, "count_include_pad", counts_padding);
    if (may_lack_width) m->op.outputs[0].value = with_axes_of_input(m, m->op.outputs[0].value);
}

static void import_pooling_3d(mnn_importer *m) {
    enum { STRIDES, KERNEL, PADS, IS_AVERAGE, PADDING, IS_GLOBAL };
    const bool is_average = mnn_op_byte(m, IS_AVERAGE, 0);
    if (mnn_op_byte(m, IS_GLOBAL, 0)) {
        pool_globally(m, is_average);
        return;
    }
    const mnn_list kernel = mnn_op_list(m, KERNEL);
    if (kernel.count != 3) mnn_refuse(m, "on other than three axes");
    m->op.outputs[0].value = MNN_OP(m, is_average ? "AveragePool" : "MaxPool", mnn_input(m, 0));
    kiln_edit_ints(&m->e, "kernel_shape", 3, kernel.at);
    add_list(m, "strides", mnn_op_list(m, STRIDES));
    add_padding_3d(m, mnn_op_byte(m, PADDING, EXPLICIT), mnn_op_list(m, PADS));
}

const mnn_op_type mnn_window_ops[] = {
    {"Col2Im", 2, import_from_columns},
    {"ConvInt8", 1, import_convolution, MNN_CHANNELS_FIRST | MNN_ROUNDS},
    {"ConvTranspose3D", 1, import_convolution_3d, MNN_CHANNELS_FIRST, "ConvTranspose"},
    {"Convolution", 1, import_convolution, MNN_CHANNELS_FIRST | MNN_ROUNDS},
    {"Convolution3D", 1, import_convolution_3d, MNN_CHANNELS_FIRST, "Conv"},
    {"ConvolutionDepthwise", 1, import_convolution, MNN_CHANNELS_FIRST | MNN_ROUNDS},
    {"Deconvolution", 1, import_deconvolution, MNN_CHANNELS_FIRST},
    {"DeconvolutionDepthwise", 1, import_deconvolution, MNN_CHANNELS_FIRST},
    {"DepthwiseConvInt8", 1, import_convolution, MNN_CHANNELS_FIRST | MNN_ROUNDS},
    {"Im2Col", 1, import_to_columns},
    {"Pooling", 1, import_pooling, MNN_CHANNELS_FIRST | MNN_KEEPS_SCALE},
    {"Pooling3D", 1, import_pooling_3d, MNN_CHANNELS_FIRST | MNN_KEEPS_SCALE},
    {0},
};
