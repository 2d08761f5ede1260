/* Convolutions over 1 to 3 axes, and the layers that take windows apart and put them together. */
#include "import/ncnn/ncnn.h"

int ncnn_window_axes(const ncnn_importer *n) {
    return strstr(n->type->name, "1D") ? 1 : 2 + (strstr(n->type->name, "3D") != NULL);
}

void ncnn_read_sizes(ncnn_importer *n, int axes, int id, int step, int64_t fallback, int64_t *sizes) {
    for (int i = 0; i < axes; i++) sizes[axes - 1 - i] = ncnn_int(n, id + i * step, i ? sizes[axes - 1] : fallback);
}

ncnn_window ncnn_read_window(ncnn_importer *n, int64_t default_kernel, int stride_id, int pad_id) {
    const int axes = ncnn_window_axes(n);
    ncnn_window w = {.axes = axes, .dilations = {1, 1, 1}};
    ncnn_read_sizes(n, axes, 1, 10, default_kernel, w.kernel);
    ncnn_read_sizes(n, axes, stride_id, 10, 1, w.strides);
    if (stride_id > 2) ncnn_read_sizes(n, axes, 2, 10, 1, w.dilations);
    ncnn_read_sizes(n, axes, pad_id, 10, 0, w.pads);
    for (int i = 0; i < axes; i++) {
        w.pads[axes + i] = ncnn_int(n, pad_id + 10 + axes - i, w.pads[i]);
        if (kiln_min(w.kernel[i], kiln_min(w.strides[i], w.dilations[i])) >= 1) continue;
        ncnn_fail(n, KILN_INVALID_FILE, "its kernel, strides and dilations must be positive");
        w.kernel[i] = 1;
    }
    return w;
}

static bool pads_automatically(const ncnn_window *w) {
    return w->pads[0] == NCNN_SAME_UPPER || w->pads[0] == NCNN_SAME_LOWER;
}

static void add_steps(ncnn_importer *n, const ncnn_window *w) {
    kiln_edit_ints(&n->e, "strides", (size_t)w->axes, w->strides);
    kiln_edit_ints(&n->e, "dilations", (size_t)w->axes, w->dilations);
    if (pads_automatically(w))
        kiln_edit_string(&n->e, "auto_pad", w->pads[0] == NCNN_SAME_UPPER ? "SAME_UPPER" : "SAME_LOWER");
    else
        kiln_edit_ints(&n->e, "pads", 2 * (size_t)w->axes, w->pads);
}

void ncnn_add_window(ncnn_importer *n, const ncnn_window *w) {
    kiln_edit_ints(&n->e, "kernel_shape", (size_t)w->axes, w->kernel);
    add_steps(n, w);
}

int ncnn_with_channels(ncnn_importer *n, int x, int axes) {
    if (n->rank > axes + 1) ncnn_fail(n, KILN_INVALID_FILE, "its input has %d axes", n->rank);
    n->outputs[0].rank = axes + 1;
    if (n->rank == 1 && axes == 2) return NCNN_FORMULA(n, "Unsqueeze(x, [2, 3])", x);
    if (n->rank == 3 && axes == 3) return NCNN_FORMULA(n, "Unsqueeze(x, [2])", x);
    for (int rank = n->rank; rank <= axes; rank++) x = NCNN_FORMULA(n, "Unsqueeze(x, [1])", x);
    return x;
}

int ncnn_pad_window(ncnn_importer *n, int x, ncnn_window *w, int kernel, float value) {
    const size_t axes = (size_t)w->axes;
    int before = kiln_edit_list(&n->e, axes, w->pads), after = kiln_edit_list(&n->e, axes, w->pads + axes);
    if (pads_automatically(w)) {
        const int64_t lower = w->pads[0] == NCNN_SAME_LOWER;
        const int strides = kiln_edit_list(&n->e, axes, w->strides),
                  dilations = kiln_edit_list(&n->e, axes, w->dilations);
        const int odd =
            kiln_edit_list(&n->e, axes, (int64_t[]){lower && axes < 3, lower, lower}); /* not for the depth */
        const int total = NCNN_FORMULA(n, "Max((kernel - 1) * dilations - Mod(Shape(x, start=2) - 1, strides), 0)",
                                       kernel, dilations, x, strides);
        before = NCNN_FORMULA(n, "(total + odd) / 2", total, odd);
        after = NCNN_OP(n, "Sub", total, before);
    }
    memset(w->pads, 0, sizeof w->pads);
    const int fill = kiln_edit_scalar(&n->e, value);
    return NCNN_FORMULA(n, "Pad(x, [0, 0, before, 0, 0, after], fill)", x, before, after, fill);
}

typedef struct filters {
    int64_t groups, outputs;
    int weights, bias;
} filters;

/* The weights are [outputs, the inputs of one group, kernel...], unless they are the second input. */
static filters read_filters(ncnn_importer *n, const ncnn_window *w, bool from_inputs) {
    filters f = {.groups = strstr(n->layer->type, "DepthWise") ? ncnn_positive(n, 7, 1) : 1, .bias = KILN_NO_VALUE};
    const bool has_bias = ncnn_int(n, 5, 0);
    if (from_inputs) {
        if (n->layer->input_count < 2 + has_bias) ncnn_fail(n, KILN_INVALID_FILE, "it has too few inputs");
        f.weights = NCNN_OP(n, "Squeeze", ncnn_input(n, 1), NCNN_INTS(n, 0));
        if (has_bias) f.bias = NCNN_OP(n, "Reshape", ncnn_input(n, 2), NCNN_INTS(n, -1));
        return f;
    }
    f.outputs = ncnn_positive(n, 0, 0);
    int64_t shape[] = {f.outputs, ncnn_positive(n, 6, 0), w->kernel[0], w->kernel[1], w->kernel[2]};
    bool fits = f.outputs % f.groups == 0;
    for (int i = 0; i < 2 + w->axes; i++) {
        if (i == 1) continue;
        fits &= shape[1] % shape[i] == 0;
        shape[1] /= shape[i];
    }
    if (!fits) ncnn_fail(n, KILN_INVALID_FILE, "the size of its weights does not fit its outputs, groups and kernel");
    /* This is where the file says how many channels the model's input has. */
    const kiln_port *port = n->e.status || n->inputs[0].input == KILN_NO_VALUE
                                ? NULL
                                : &n->e.network->values.items[n->inputs[0].input].port;
    if (port && port->rank == 2 + w->axes)
        ((kiln_dimension *)port->dimensions)[1] = (kiln_dimension){.size = shape[1] * f.groups};
    f.weights = ncnn_weights(n, true, 2 + w->axes, shape);
    if (has_bias) f.bias = ncnn_channel_weights(n, f.outputs, 1);
    return f;
}

/* An int8 layer's parameter 8 is 1 for a scale to each output or group, and 2 for one in all; 100 more if its output is
 * int8 too. */
static int import_convolution(ncnn_importer *n, int x) {
    const bool from_inputs = ncnn_int(n, 19, 0);
    ncnn_window w = ncnn_read_window(n, from_inputs, 3, 4);
    filters f = read_filters(n, &w, from_inputs);
    const int64_t int8_term = w.axes == 2 && !from_inputs ? ncnn_int(n, 8, 0) : 0;
    const float pad_value = ncnn_float(n, 18, 0);
    x = ncnn_with_channels(n, x, w.axes);
    if (pad_value || (w.axes == 3 && pads_automatically(&w)))
        x = ncnn_pad_window(n, x, &w, kiln_edit_sizes(&n->e, f.weights, 2, w.axes), pad_value);
    if (int8_term) {
        const int64_t grouped_scales = int8_term % 100 == 2 ? 1 : f.groups;
        f.weights = ncnn_dequantize_weights(n, f.weights, f.outputs,
                                            strstr(n->layer->type, "DepthWise") ? grouped_scales : f.outputs);
        x = ncnn_quantized_input(n, x);
    }
    x = NCNN_OP(n, "Conv", x, f.weights, f.bias);
    add_steps(n, &w);
    kiln_edit_int(&n->e, "group", f.groups);
    x = ncnn_fused_activation(n, x, 9);
    n->outputs[0].is_quantized = int8_term > 100;
    if (int8_term > 100) x = ncnn_quantize(n, x, ncnn_channel_weights(n, 1, 1));
    if (n->rank > 1 || w.axes != 2) return x;
    n->outputs[0].rank = 1;
    return NCNN_OP(n, "Flatten", x);
}

/* The whole result is computed and then cut, by the pads or to a given size. */
static int import_deconvolution(ncnn_importer *n, int x) {
    const bool from_inputs = ncnn_int(n, 28, 0);
    ncnn_window w = ncnn_read_window(n, from_inputs, 3, 4);
    const filters f = read_filters(n, &w, from_inputs);
    int weights = f.weights;
    if (!from_inputs) { /* ONNX has each group's inputs before its outputs */
        const int groups = NCNN_INTS(n, f.groups), outputs = NCNN_INTS(n, f.outputs / f.groups);
        weights = NCNN_FORMULA(
            n,
            "Reshape(Transpose(Reshape(weights, [groups, outputs, dim(weights, 1), -1]), perm=[0, 2, 1, 3]), "
            "[-1, outputs, Shape(weights, start=2)])",
            weights, groups, outputs);
    }
    int64_t extra[3], sizes[3];
    ncnn_read_sizes(n, w.axes, 18, 1, 0, extra);
    ncnn_read_sizes(n, w.axes, w.axes == 3 ? 25 : 20, 1, 0, sizes);
    const bool is_sized = pads_automatically(&w) && sizes[0] > 0;
    if (w.pads[0] < 0 && !is_sized) memset(w.pads, 0, sizeof w.pads); /* automatic pads need a size to aim for */
    x = NCNN_OP(n, "ConvTranspose", ncnn_with_channels(n, x, w.axes), weights, f.bias);
    add_steps(n, &w);
    kiln_edit_int(&n->e, "group", f.groups);
    kiln_edit_ints(&n->e, "output_padding", (size_t)w.axes, extra);
    if (is_sized) kiln_edit_ints(&n->e, "output_shape", (size_t)w.axes, sizes);
    return ncnn_fused_activation(n, x, 9);
}

static int import_deformable_convolution(ncnn_importer *n, int x) {
    const ncnn_window w = ncnn_read_window(n, 0, 3, 4);
    const filters f = read_filters(n, &w, false);
    x = NCNN_OP(n, "DeformConv", x, f.weights, ncnn_input(n, 1), f.bias, ncnn_input(n, 2));
    ncnn_add_window(n, &w);
    return ncnn_fused_activation(n, x, 9);
}

/* A row for each channel and place in the kernel, and a column for each window. */
static int import_unfold(ncnn_importer *n, int x) {
    ncnn_window w = ncnn_read_window(n, 0, 3, 4);
    x = ncnn_pad_window(n, ncnn_with_channels(n, x, 2), &w, kiln_edit_list(&n->e, 2, w.kernel), ncnn_float(n, 18, 0));
    for (int i = 2; i--;) {
        const int axis = kiln_edit_integer(&n->e, 2 + i),
                  extent = kiln_edit_integer(&n->e, (w.kernel[i] - 1) * w.dilations[i]);
        const int stride = kiln_edit_integer(&n->e, w.strides[i]), dilation = kiln_edit_integer(&n->e, w.dilations[i]);
        x = NCNN_FORMULA(n,
                         "Gather(x, Unsqueeze(Range(0, extent + 1, dilation), [1]) + "
                         "Range(0, Gather(Shape(x), axis) - extent, stride), axis=axis)",
                         x, axis, extent, stride, dilation);
    }
    n->outputs[0].rank = 2;
    return NCNN_FORMULA(n, "Reshape(Transpose(x, perm=[0, 1, 2, 4, 3, 5]), [0, -1, dim(x, 3) * dim(x, 5)])", x);
}

static int import_fold(ncnn_importer *n, int x) {
    const ncnn_window w = ncnn_read_window(n, 0, 3, 4);
    int64_t sizes[2];
    ncnn_read_sizes(n, 2, 20, 1, 0, sizes);
    x = NCNN_OP(n, "Col2Im", x, kiln_edit_list(&n->e, 2, sizes), kiln_edit_list(&n->e, 2, w.kernel));
    add_steps(n, &w);
    return x;
}

const ncnn_layer_type ncnn_convolution_layers[] = {
    {"Convolution", import_convolution, .least_inputs = 1, .input_rank = 3},
    {"Convolution1D", import_convolution, .least_inputs = 1, .input_rank = 2},
    {"Convolution3D", import_convolution, .least_inputs = 1, .input_rank = 4},
    {"ConvolutionDepthWise", import_convolution, .least_inputs = 1, .input_rank = 3},
    {"ConvolutionDepthWise1D", import_convolution, .least_inputs = 1, .input_rank = 2},
    {"ConvolutionDepthWise3D", import_convolution, .least_inputs = 1, .input_rank = 4},
    {"Deconvolution", import_deconvolution, .least_inputs = 1, .input_rank = 3},
    {"Deconvolution1D", import_deconvolution, .least_inputs = 1, .input_rank = 2},
    {"Deconvolution3D", import_deconvolution, .least_inputs = 1, .input_rank = 4},
    {"DeconvolutionDepthWise", import_deconvolution, .least_inputs = 1, .input_rank = 3},
    {"DeconvolutionDepthWise1D", import_deconvolution, .least_inputs = 1, .input_rank = 2},
    {"DeconvolutionDepthWise3D", import_deconvolution, .least_inputs = 1, .input_rank = 4},
    {"DeformableConv2D", import_deformable_convolution, .least_inputs = 2, .input_rank = 3},
    {"Fold", import_fold, .least_inputs = 1, .input_rank = 2, .output_rank = 3},
    {"Unfold", import_unfold, .least_inputs = 1, .input_rank = 3},
    {0},
};
