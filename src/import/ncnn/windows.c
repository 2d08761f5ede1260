/* Convolution, pooling and interpolation. */
#include "import/ncnn/ncnn.h"

#include <string.h>

enum { SAME_UPPER = -233, SAME_LOWER = -234 };

/* Pairs are height and width, and pads are top, left, bottom and right. */
typedef struct window {
    int64_t kernel[2], strides[2], dilations[2], pads[4];
} window;

/* The height's parameter is 10 after the width's, and the same by default. */
static void read_pair(ncnn_importer *n, int id, int64_t fallback, int64_t *pair) {
    pair[1] = ncnn_positive(n, id, fallback);
    pair[0] = ncnn_positive(n, id + 10, pair[1]);
}

static void read_pads(ncnn_importer *n, int left_id, int64_t *pads) {
    pads[1] = ncnn_int(n, left_id, 0);
    pads[0] = ncnn_int(n, left_id + 10, pads[1]);
    pads[3] = ncnn_int(n, left_id + 11, pads[1]);
    pads[2] = ncnn_int(n, left_id + 12, pads[0]);
}

static window read_convolution(ncnn_importer *n) {
    window w;
    read_pair(n, 1, 0, w.kernel);
    read_pair(n, 2, 1, w.dilations);
    read_pair(n, 3, 1, w.strides);
    read_pads(n, 4, w.pads);
    if (n->layer->input_count > 1) ncnn_fail(n, KILN_UNSUPPORTED, "its weights come from a blob");
    if (ncnn_int(n, 8, 0)) ncnn_fail(n, KILN_UNSUPPORTED, "it is int8; use the model from before ncnn2int8");
    return w;
}

static void add_window(ncnn_importer *n, const window *w) {
    kiln_edit_ints(&n->e, "kernel_shape", 2, w->kernel);
    kiln_edit_ints(&n->e, "strides", 2, w->strides);
    kiln_edit_ints(&n->e, "dilations", 2, w->dilations);
    if (w->pads[1] == SAME_UPPER || w->pads[1] == SAME_LOWER)
        kiln_edit_string(&n->e, "auto_pad", w->pads[1] == SAME_UPPER ? "SAME_UPPER" : "SAME_LOWER");
    else
        kiln_edit_ints(&n->e, "pads", 4, w->pads);
}

/* The input with channels, height and width. A vector is one pixel, and a matrix is one channel. */
static int as_picture(ncnn_importer *n) {
    if (RANK > 3) ncnn_fail(n, KILN_INVALID_FILE, "its input has four axes");
    n->outputs[0].rank = 3;
    return RANK == 3 ? INPUT : NCNN_OP(n, "Unsqueeze", INPUT, RANK == 1 ? NCNN_INTS(n, 2, 3) : NCNN_INTS(n, 1));
}

/* The weights' shape: outputs, the inputs of one group, and the kernel. Yields the number of groups. */
static int64_t read_weight_shape(ncnn_importer *n, const window *w, int64_t shape[4]) {
    const int64_t groups = strstr(n->layer->type, "DepthWise") ? ncnn_positive(n, 7, 1) : 1;
    const int64_t size = ncnn_positive(n, 6, 0), outputs = ncnn_positive(n, 0, 0);
    const int64_t inputs = size / outputs / w->kernel[0] / w->kernel[1];
    if (inputs * outputs * w->kernel[0] * w->kernel[1] != size || outputs % groups)
        ncnn_fail(n, KILN_INVALID_FILE, "the size of its weights does not fit its outputs, groups and kernel");
    memcpy(shape, (int64_t[]){outputs, inputs, w->kernel[0], w->kernel[1]}, 4 * sizeof *shape);
    /* This is where the file says how many channels the model's input has. */
    if (!n->e.status && n->inputs[0].input != KILN_NO_VALUE && RANK == 3) {
        const kiln_port *port = &n->e.network->values.items[n->inputs[0].input].port;
        ((kiln_dimension *)port->dimensions)[1] = (kiln_dimension){inputs * groups, NULL};
    }
    return groups;
}

static int read_bias(ncnn_importer *n, int64_t outputs) {
    return ncnn_int(n, 5, 0) ? ncnn_channel_weights(n, outputs, 1) : KILN_NO_VALUE;
}

static void import_convolution(ncnn_importer *n) {
    window w = read_convolution(n);
    int64_t shape[4];
    const int64_t groups = read_weight_shape(n, &w, shape);
    const int weights = ncnn_weights(n, true, 4, shape), bias = read_bias(n, shape[0]);
    const float pad_value = ncnn_float(n, 18, 0);
    int x = as_picture(n);
    if (pad_value) {
        if (w.pads[1] < 0) ncnn_fail(n, KILN_UNSUPPORTED, "it pads automatically with a value other than 0");
        const int pads = NCNN_INTS(n, 0, 0, w.pads[0], w.pads[1], 0, 0, w.pads[2], w.pads[3]);
        x = NCNN_OP(n, "Pad", x, pads, kiln_edit_scalar(&n->e, pad_value));
        memset(w.pads, 0, sizeof w.pads);
    }
    x = NCNN_OP(n, "Conv", x, weights, bias);
    add_window(n, &w);
    kiln_edit_int(&n->e, "group", groups);
    OUTPUT = ncnn_fused_activation(n, x);
    if (RANK > 1) return;
    OUTPUT = NCNN_OP(n, "Flatten", OUTPUT);
    n->outputs[0].rank = 1;
}

static void import_deconvolution(ncnn_importer *n) {
    window w = read_convolution(n);
    int64_t shape[4];
    const int64_t groups = read_weight_shape(n, &w, shape);
    /* ONNX has each group's inputs before its outputs. */
    int weights = ncnn_weights(n, true, 5, (int64_t[]){groups, shape[0] / groups, shape[1], shape[2], shape[3]});
    weights = NCNN_OP(n, "Reshape", kiln_edit_transpose(&n->e, weights, KILN_LIST(0, 2, 1, 3, 4)),
                      NCNN_INTS(n, -1, shape[0] / groups, shape[2], shape[3]));
    const int64_t right = ncnn_int(n, 18, 0), width = ncnn_int(n, 20, 0);
    const bool is_sized = w.pads[1] < 0 && width > 0;
    if (w.pads[1] < 0 && !is_sized) memset(w.pads, 0, sizeof w.pads); /* automatic pads need a size to aim for */
    const int bias = read_bias(n, shape[0]), y = NCNN_OP(n, "ConvTranspose", as_picture(n), weights, bias);
    add_window(n, &w);
    kiln_edit_int(&n->e, "group", groups);
    kiln_edit_ints(&n->e, "output_padding", KILN_LIST(ncnn_int(n, 19, right), right));
    if (is_sized) kiln_edit_ints(&n->e, "output_shape", KILN_LIST(ncnn_int(n, 21, width), width));
    OUTPUT = ncnn_fused_activation(n, y);
}

/* The matrix that averages an axis of `size` to `count` positions: row i spans floor(i * size / count) up to
 * ceil((i + 1) * size / count). */
static int averaging_matrix(ncnn_importer *n, int size, int64_t count) {
    const int zero = NCNN_INTS(n, 0), one = NCNN_INTS(n, 1), rows = NCNN_INTS(n, count);
    const int i = NCNN_OP(n, "Unsqueeze", NCNN_OP(n, "Range", zero, rows, one), one);
    const int j = NCNN_OP(n, "Range", zero, size, one);
    const int gap = NCNN_OP(n, "Sub", NCNN_OP(n, "Mul", j, rows), NCNN_OP(n, "Mul", i, size));
    const int spans =
        NCNN_OP(n, "And", NCNN_OP(n, "Less", gap, size), NCNN_OP(n, "Greater", gap, NCNN_INTS(n, -count)));
    const int ones = kiln_edit_cast(&n->e, spans, KILN_F32);
    return NCNN_OP(n, "Div", ones, NCNN_OP(n, "ReduceSum", ones, one));
}

static void pool_adaptively(ncnn_importer *n, int x, bool is_average) {
    const int64_t width = ncnn_int(n, 8, 0), height = ncnn_int(n, 18, width);
    if (width == 1 && height == 1) {
        OUTPUT = NCNN_OP(n, is_average ? "GlobalAveragePool" : "GlobalMaxPool", x);
        return;
    }
    if (!is_average) ncnn_fail(n, KILN_UNSUPPORTED, "it is adaptive max pooling to more than one pixel");
    if (height != NCNN_UNSET) x = NCNN_OP(n, "MatMul", averaging_matrix(n, kiln_edit_sizes(&n->e, x, 2, 1), height), x);
    if (width != NCNN_UNSET)
        x = NCNN_OP(n, "MatMul", x,
                    NCNN_OP(n, "Transpose", averaging_matrix(n, kiln_edit_sizes(&n->e, x, 3, 1), width)));
    OUTPUT = x;
}

static void import_pooling(ncnn_importer *n) {
    enum { FULL, VALID, UPPER, LOWER };
    const bool is_average = ncnn_int(n, 0, 0);
    const int x = as_picture(n);
    if (ncnn_int(n, 4, 0)) {
        OUTPUT = NCNN_OP(n, "Flatten", NCNN_OP(n, is_average ? "GlobalAveragePool" : "GlobalMaxPool", x));
        n->outputs[0].rank = 1;
        return;
    }
    if (ncnn_int(n, 7, 0)) {
        pool_adaptively(n, x, is_average);
        return;
    }
    window w = {.dilations = {1, 1}};
    read_pair(n, 1, 0, w.kernel);
    read_pair(n, 2, 1, w.strides);
    read_pads(n, 3, w.pads);
    const int64_t mode = ncnn_int(n, 5, FULL);
    /* FULL pads the end until the last window fits, and unlike ceil_mode may count that padding. */
    for (int i = 0; mode == FULL && i < 2; i++) w.pads[2 + i] += w.strides[i] - 1;
    if (mode == UPPER || mode == LOWER) w.pads[1] = mode == UPPER ? SAME_UPPER : SAME_LOWER;
    OUTPUT = NCNN_OP(n, is_average ? "AveragePool" : "MaxPool", x);
    add_window(n, &w);
    if (is_average) kiln_edit_int(&n->e, "count_include_pad", ncnn_int(n, 6, 0) || mode >= UPPER);
}

/* The height and width that the result has, if they do not come from scales. */
static int read_target_size(ncnn_importer *n) {
    const char *expression = ncnn_string(n, 9);
    int items[NCNN_MAX_RANK];
    if (expression) {
        if (ncnn_expressions(n, expression, items) < 2) items[1] = ncnn_named_size(n, n->inputs, 'h');
    } else if (n->layer->input_count > 1) {
        for (int i = 0; i < 2; i++) items[i] = ncnn_named_size(n, &n->inputs[1], "wh"[i]);
    } else {
        const int64_t height = ncnn_int(n, 3, 0), width = ncnn_int(n, 4, 0);
        return height && width ? NCNN_INTS(n, height, width) : KILN_NO_VALUE;
    }
    return kiln_edit_concat(&n->e, 2, (int[]){items[1], items[0]}, 0);
}

static void import_interp(ncnn_importer *n) {
    enum { NEAREST = 1, CUBIC = 3 };
    static const char *const modes[] = {[NEAREST] = "nearest", "linear", "cubic"};
    const int64_t mode = ncnn_int(n, 0, 0);
    if (mode < NEAREST || mode > CUBIC) ncnn_fail(n, KILN_INVALID_FILE, "it has no type %d", (int)mode);
    if (RANK == 2) ncnn_fail(n, KILN_UNSUPPORTED, "its input is a matrix");
    if (n->e.status) return;
    const int x = as_picture(n);
    const float factors[] = {ncnn_float(n, 1, 1), ncnn_float(n, 2, 1)};
    const int scales = kiln_edit_array(&n->e, NULL, KILN_F32, 1, (int64_t[]){2}, factors);
    const int sizes = read_target_size(n);
    OUTPUT = NCNN_OP(n, "Resize", x, KILN_NO_VALUE, sizes == KILN_NO_VALUE ? scales : KILN_NO_VALUE, sizes);
    kiln_edit_ints(&n->e, "axes", KILN_LIST(2, 3));
    kiln_edit_string(&n->e, "mode", modes[mode]);
    kiln_edit_string(&n->e, "nearest_mode", "floor");
    kiln_edit_string(&n->e, "coordinate_transformation_mode",
                     mode == NEAREST     ? "asymmetric"
                     : ncnn_int(n, 6, 0) ? "align_corners"
                                         : "half_pixel");
}

const ncnn_layer_type ncnn_window_layers[] = {
    {"Convolution", 1, import_convolution},
    {"ConvolutionDepthWise", 1, import_convolution},
    {"Deconvolution", 1, import_deconvolution},
    {"DeconvolutionDepthWise", 1, import_deconvolution},
    {"Interp", 1, import_interp},
    {"Pooling", 1, import_pooling},
    {0},
};
