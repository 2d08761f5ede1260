#include "checkpoint/layers.h"

#include <inttypes.h>
#include <math.h>

enum { LARGEST_SCALE = 64 };

/* ---- The picture ---- */

/* `amounts` are the rows to add below and the columns to add on the right. */
static ck_value pad_end(ck_value x, ck_value amounts, const char *mode) {
    const ck_value pads = ck_concat(0, CK_VALUES(CK_VECTOR(x.graph, 0, 0), amounts));
    return ck_with_text(CK_OP("Pad", x, pads, CK_ABSENT, CK_VECTOR(x.graph, 2, 3)), "mode", mode);
}

static ck_value round_up(ck_value sizes, int64_t multiple) {
    const ck_value step = CK_VECTOR(sizes.graph, multiple);
    return CK_OP("Mul", CK_OP("Div", CK_OP("Add", sizes, CK_VECTOR(sizes.graph, multiple - 1)), step), step);
}

/* As spandrel pads: one mirror image at most, and then the edge repeated. */
static ck_value pad_to_form(ck_value x, ck_picture_form form) {
    const ck_value size = ck_shape(x, 2, 4);
    const ck_value wanted = round_up(CK_OP("Max", size, CK_VECTOR(x.graph, form.minimum)), kiln_max(form.multiple, 1));
    const ck_value lacking = CK_OP("Sub", wanted, size);
    const ck_value mirrored = CK_OP("Min", lacking, CK_OP("Sub", size, CK_VECTOR(x.graph, 1)));
    x = pad_end(x, mirrored, "reflect");
    return pad_end(x, CK_OP("Sub", lacking, mirrored), "edge");
}

ck_value ck_input(ck_module root, ck_picture_form form) {
    const ck_value x = root.network->input = ck_graph_input(root.graph, form.channels, form.only_side);
    ck_graph_metadata(root.graph, "value_range", "0,1");
    if (form.window) ck_graph_metadata(root.graph, "tile_alignment", ck_format(root.graph, "%" PRId64, form.window));
    return form.minimum || form.multiple ? pad_to_form(x, form) : x;
}

void ck_output(ck_module root, ck_value x) {
    if (x.scale < 1 || x.scale > LARGEST_SCALE || x.scale != floor(x.scale))
        ck_refuse(root.graph, "its scale would be %g, and not a whole number up to %d", x.scale, LARGEST_SCALE);
    ck_graph_label(root.graph, "output");
    const ck_value size = ck_shape(root.network->input, 2, 4);
    x = ck_crop(x, CK_OP("Mul", size, CK_VECTOR(root.graph, (int64_t)x.scale)));
    const ck_value black = ck_float(root.graph, 0), white = ck_float(root.graph, 1);
    ck_graph_output(CK_OP("Clip", x, black, white));
}

static ck_value mean_colour(ck_graph *graph) {
    static const float mean[] = {0.4488F, 0.4371F, 0.4040F};
    return ck_constant(graph, KILN_F32, CK_INTS(3, 1, 1), mean);
}

ck_value ck_subtract_mean(ck_value x, double range) {
    return ck_times(x.channels == 3 ? CK_OP("Sub", x, mean_colour(x.graph)) : x, range);
}

ck_value ck_add_mean(ck_value x, double range) {
    x = ck_times(x, 1 / range);
    return x.channels == 3 ? CK_OP("Add", x, mean_colour(x.graph)) : x;
}

/* ---- Layers with weights ---- */

ck_filter ck_filter_of(ck_module m, const char *name) {
    const ck_module layer = ck_child(m, "%s", name);
    const ck_weight *w = ck_get(layer, "weight");
    ck_require_fit(m, w, (w->rank == 2 || w->rank == 4) && w->shape[2] % 2 && w->shape[3] % 2);
    const float *bias = ck_has(layer, "bias") ? ck_numbers(layer, "bias", w->shape[0]) : NULL;
    return (ck_filter){w, w->shape[0], w->shape[1], w->shape[2], w->shape[3], w->data, bias};
}

static ck_value convolve(ck_module m, ck_filter f, ck_value x) {
    const int64_t groups = x.channels / f.inputs;
    ck_require_fit(m, f.source, x.channels == f.inputs || (f.inputs == 1 && f.outputs == x.channels));
    ck_graph_label(m.graph, f.source->name);
    const ck_value weights = ck_constant(m.graph, KILN_F32, CK_INTS(f.outputs, f.inputs, f.height, f.width), f.weights);
    const ck_value bias = f.bias ? ck_constant(m.graph, KILN_F32, CK_INTS(f.outputs), f.bias) : CK_ABSENT;
    x.channels = f.outputs;
    return ck_with_int(CK_OP("Conv", x, weights, bias), "group", groups);
}

ck_value ck_apply_filter(ck_module m, ck_filter f, ck_value x) {
    return ck_with_ints(convolve(m, f, x), "pads", CK_INTS(f.height / 2, f.width / 2, f.height / 2, f.width / 2));
}

ck_value ck_conv(ck_module m, const char *name, ck_value x) { return ck_apply_filter(m, ck_filter_of(m, name), x); }

ck_value ck_strided_conv(ck_module m, const char *name, ck_value x, int64_t stride) {
    return ck_with_ints(convolve(m, ck_filter_of(m, name), x), "strides", CK_INTS(stride, stride));
}

ck_value ck_conv_batch_norm(ck_module m, const char *conv, const char *norm, ck_value x) {
    ck_filter f = ck_filter_of(m, conv);
    const ck_module layer = ck_child(m, "%s", norm);
    const float *gamma = ck_numbers(layer, "weight", f.outputs), *beta = ck_numbers(layer, "bias", f.outputs);
    const float *mean = ck_numbers(layer, "running_mean", f.outputs);
    const float *variance = ck_numbers(layer, "running_var", f.outputs);
    const int64_t row = f.inputs * f.height * f.width;
    float *weights = ck_allocate(m.graph, f.outputs * row, sizeof *weights);
    float *bias = ck_allocate(m.graph, f.outputs, sizeof *bias);
    for (int64_t o = 0; o < f.outputs; o++) {
        const float factor = gamma[o] / sqrtf(variance[o] + (float)CK_DEFAULT_EPSILON);
        for (int64_t i = o * row; i < (o + 1) * row; i++) weights[i] = f.weights[i] * factor;
        bias[o] = ((f.bias ? f.bias[o] : 0) - mean[o]) * factor + beta[o];
    }
    f.weights = weights;
    f.bias = bias;
    return ck_apply_filter(m, f, x);
}

static ck_value normalize(const char *op, ck_module layer, ck_value x) {
    ck_graph_label(layer.graph, ck_get(layer, "weight")->name);
    const ck_ints shape = CK_INTS(x.channels);
    const ck_value gamma = ck_constant(layer.graph, KILN_F32, shape, ck_numbers(layer, "weight", x.channels));
    const ck_value beta = ck_constant(layer.graph, KILN_F32, shape, ck_numbers(layer, "bias", x.channels));
    return CK_OP(op, x, gamma, beta);
}

ck_value ck_layer_norm(ck_module m, const char *name, ck_value x, double epsilon) {
    x = normalize("LayerNormalization", ck_child(m, "%s", name), ck_transpose(x, CK_INTS(0, 2, 3, 1)));
    return ck_transpose(ck_with_float(x, "epsilon", epsilon), CK_INTS(0, 3, 1, 2));
}

ck_value ck_group_norm(ck_module m, const char *name, ck_value x, int64_t groups) {
    ck_require_fit(m, ck_get(m, "%s.weight", name), x.channels % groups == 0);
    return ck_with_int(normalize("GroupNormalization", ck_child(m, "%s", name), x), "num_groups", groups);
}

ck_value ck_per_channel(ck_module m, const char *name, ck_value x) {
    return ck_constant(m.graph, KILN_F32, CK_INTS(x.channels, 1, 1), ck_numbers(m, name, x.channels));
}

ck_value ck_prelu(ck_module m, const char *name, ck_value x) {
    return CK_OP("PRelu", x, ck_per_channel(ck_child(m, "%s", name), "weight", x));
}

ck_value ck_conv_to_picture(ck_module m, const char *name, ck_value x, int64_t channels) {
    const int64_t candidates[] = {channels, 3, 4, 1};
    x = ck_conv(m, name, x);
    for (size_t i = 0; i < KILN_COUNT(candidates); i++) {
        const int64_t factor = llround(sqrt((double)x.channels / (double)candidates[i]));
        if (factor * factor * candidates[i] == x.channels) return ck_pixel_shuffle(x, factor);
    }
    ck_require_fit(m, ck_get(m, "%s.weight", name), false);
    return x;
}

/* ---- Elementwise ---- */

static ck_value combine(const char *op, ck_value a, ck_value b) {
    if ((a.channels != b.channels && a.channels != 1 && b.channels != 1) || a.scale != b.scale)
        ck_refuse(a.graph, "the shapes of \"%s\" and \"%s\" do not fit each other", a.name, b.name);
    a.channels = kiln_max(a.channels, b.channels);
    return CK_OP(op, a, b);
}

ck_value ck_add(ck_value a, ck_value b) { return combine("Add", a, b); }
ck_value ck_mul(ck_value a, ck_value b) { return combine("Mul", a, b); }
ck_value ck_times(ck_value x, double factor) { return factor == 1 ? x : CK_OP("Mul", x, ck_float(x.graph, factor)); }
ck_value ck_leaky_relu(ck_value x, double slope) { return ck_with_float(CK_OP("LeakyRelu", x), "alpha", slope); }

/* ---- Shapes ---- */

ck_value ck_shape(ck_value x, int first, int end) {
    return ck_with_int(ck_with_int(CK_OP("Shape", x), "start", first), "end", end);
}

ck_value ck_transpose(ck_value x, ck_ints order) { return ck_with_ints(CK_OP("Transpose", x), "perm", order); }

ck_value ck_reshape(ck_value x, size_t count, const ck_value *sizes) {
    return ck_with_int(CK_OP("Reshape", x, ck_concat(0, count, sizes)), "allowzero", 1);
}

ck_value ck_slice(ck_value x, int axis, int64_t first, int64_t end) {
    const ck_value starts = CK_VECTOR(x.graph, first), ends = CK_VECTOR(x.graph, end);
    return CK_OP("Slice", x, starts, ends, CK_VECTOR(x.graph, axis));
}

ck_value ck_concat(int axis, size_t count, const ck_value *pieces) {
    if (count == 1) return pieces[0];
    ck_value whole = ck_with_int(ck_node("Concat", count, pieces), "axis", axis);
    for (size_t i = 1; i < count && axis == 1; i++) whole.channels += pieces[i].channels;
    return whole;
}

ck_value ck_channels(ck_value x, int64_t first, int64_t end) {
    if (end > x.channels) ck_refuse(x.graph, "\"%s\" has too few channels", x.name);
    x.channels = end - first;
    return ck_slice(x, 1, first, end);
}

ck_value ck_chunk(ck_value x, int index, int count) {
    if (x.channels % count) ck_refuse(x.graph, "the channels of \"%s\" do not split into %d parts", x.name, count);
    return ck_channels(x, x.channels / count * index, x.channels / count * (index + 1));
}

ck_value ck_pad_to_multiple(ck_value x, int64_t multiple, const char *mode) {
    const ck_value size = ck_shape(x, 2, 4);
    return pad_end(x, CK_OP("Sub", round_up(size, multiple), size), mode);
}

/* A negative pad, unlike a slice, leaves no doubt in shape inference that the result has this size. */
ck_value ck_crop(ck_value x, ck_value size) { return pad_end(x, CK_OP("Sub", size, ck_shape(x, 2, 4)), "constant"); }

ck_value ck_pixel_shuffle(ck_value x, int64_t factor) {
    if (factor == 1) return x;
    if (x.channels % (factor * factor)) ck_refuse(x.graph, "the channels of \"%s\" do not make pixels", x.name);
    x.channels /= factor * factor;
    x.scale *= (double)factor;
    return ck_with_text(ck_with_int(CK_OP("DepthToSpace", x), "blocksize", factor), "mode", "CRD");
}

/* ONNX's SpaceToDepth puts each channel's phases apart, and PyTorch keeps them together. */
ck_value ck_pixel_unshuffle(ck_value x, int64_t factor) {
    if (factor == 1) return x;
    int64_t *order = ck_allocate(x.graph, x.channels * factor * factor, sizeof *order);
    for (int64_t i = 0; i < x.channels * factor * factor; i++)
        order[i] = i % (factor * factor) * x.channels + i / (factor * factor);
    x = ck_with_int(CK_OP("SpaceToDepth", x), "blocksize", factor);
    x.channels *= factor * factor;
    x.scale /= (double)factor;
    return ck_with_int(CK_OP("Gather", x, ck_constant(x.graph, KILN_I64, CK_INTS(x.channels), order)), "axis", 1);
}

ck_value ck_upsample_nearest(ck_value x, int64_t factor) {
    if (factor == 1) return x;
    const float scales[] = {1, 1, (float)factor, (float)factor};
    x.scale *= (double)factor;
    x = CK_OP("Resize", x, CK_ABSENT, ck_constant(x.graph, KILN_F32, CK_INTS(4), scales));
    return ck_with_text(ck_with_text(x, "coordinate_transformation_mode", "asymmetric"), "nearest_mode", "floor");
}

ck_value ck_range(ck_value count, kiln_type type) {
    static const int64_t numbers[] = {0, 1};
    const ck_value zero = ck_constant(count.graph, KILN_I64, (ck_ints){0}, &numbers[0]);
    const ck_value one = ck_constant(count.graph, KILN_I64, (ck_ints){0}, &numbers[1]);
    return ck_with_int(CK_OP("Cast", CK_OP("Range", zero, CK_OP("Squeeze", count), one)), "to", type);
}
