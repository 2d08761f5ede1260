/* PLKSR, with Partial Large Kernel convolutions (Lee et al., 2024), and its variant RealPLKSR, which adds a
 * normalisation to each block and may end in DySample (Liu et al., 2023). */
#include "checkpoint/architectures/architectures.h"

enum { NORM_GROUPS = 4, LARGEST_KERNEL = 63, MOST_BRANCHES = 4 };

/* Parallel convolutions as one, with each one's taps `dilations[i]` apart around the centre. */
static ck_filter sum_branches(ck_module m, const ck_filter *branches, const int64_t *dilations, int count) {
    ck_filter sum = {branches->source, branches->outputs, branches->inputs};
    for (int i = 0; i < count; i++) {
        sum.height = kiln_max(sum.height, (branches[i].height - 1) * dilations[i] + 1);
        sum.width = kiln_max(sum.width, (branches[i].width - 1) * dilations[i] + 1);
        ck_require_fit(m, branches[i].source,
                       branches[i].outputs == sum.outputs && branches[i].inputs == sum.inputs &&
                           kiln_max(sum.height, sum.width) <= LARGEST_KERNEL);
    }
    float *weights = ck_allocate(m.graph, sum.outputs * sum.inputs * sum.height * sum.width, sizeof *weights);
    float *bias = ck_allocate(m.graph, sum.outputs, sizeof *bias);
    for (int i = 0; i < count; i++) {
        const ck_filter *b = &branches[i];
        for (int64_t tap = 0; tap < b->outputs * b->inputs * b->height * b->width; tap++) {
            const int64_t y = sum.height / 2 + (tap / b->width % b->height - b->height / 2) * dilations[i];
            const int64_t x = sum.width / 2 + (tap % b->width - b->width / 2) * dilations[i];
            weights[(tap / (b->height * b->width) * sum.height + y) * sum.width + x] += b->weights[tap];
        }
        for (int64_t o = 0; b->bias && o < b->outputs; o++) bias[o] += b->bias[o];
    }
    sum.weights = weights;
    sum.bias = bias;
    return sum;
}

/* A checkpoint does not record the sparse variant's dilations, so they are taken to be the published ones. */
static ck_filter large_kernel(ck_module m) {
    static const char *const rectangles[] = {"mn_conv", "nm_conv", "nn_conv"};
    if (ck_has(m, "conv.weight")) return ck_filter_of(m, "conv");
    const bool sparse = ck_has(m, "convs.0.weight");
    const int count = sparse ? MOST_BRANCHES : (int)KILN_COUNT(rectangles);
    ck_filter branches[MOST_BRANCHES];
    int64_t dilations[MOST_BRANCHES];
    for (int i = 0; i < count; i++) {
        branches[i] = ck_filter_of(m, sparse ? ck_format(m.graph, "convs.%d", i) : rectangles[i]);
        dilations[i] = sparse ? i + 1 : 1;
    }
    return sum_branches(m, branches, dilations, count);
}

/* The original spells its mixer "channe_mixer", which tells the two apart. */
static ck_value block(ck_module m, ck_value input) {
    const bool real = ck_has(m, "channel_mixer.0.weight"), layer_norm = ck_has(m, "layer_norm.weight");
    const ck_module mixer = ck_child(m, "%s", real ? "channel_mixer" : "channe_mixer");
    ck_value x = layer_norm ? ck_layer_norm(m, "layer_norm", input, 1e-6) : input;
    x = ck_conv(mixer, "2", CK_OP(real ? "Mish" : "Gelu", ck_conv(mixer, "0", x)));
    const ck_filter large = large_kernel(ck_child(m, "lk"));
    const ck_value part = ck_apply_filter(m, large, ck_channels(x, 0, large.inputs));
    x = ck_concat(1, CK_VALUES(part, ck_channels(x, large.inputs, x.channels)));
    if (ck_has(m, "attn.f.0.weight")) x = ck_mul(x, ck_sigmoid(ck_conv(m, "attn.f.0", x)));
    x = ck_conv(m, "refine", x);
    if (real && !layer_norm) x = ck_group_norm(m, "norm", x, NORM_GROUPS);
    return ck_add(x, input);
}

/* GridSample's [N * groups, scale * H, scale * W, 2], from offsets in pixels: x for each group and phase, then y. */
static ck_value sampling_grid(ck_value offsets, int64_t scale) {
    ck_graph *graph = offsets.graph;
    ck_value coordinates[2];
    for (int i = 0; i < 2; i++) {
        const ck_value size = ck_shape(offsets, 3 - i, 4 - i), counting = ck_range(size, KILN_F32);
        const ck_value along = ck_reshape(counting, CK_VALUES(i ? CK_VECTOR(graph, -1, 1) : CK_VECTOR(graph, -1)));
        const ck_value centres = CK_OP("Add", along, ck_float(graph, 0.5));
        const ck_value half_size = ck_times(ck_with_int(CK_OP("Cast", size), "to", KILN_F32), 0.5);
        ck_value c = CK_OP("Div", CK_OP("Add", ck_chunk(offsets, i, 2), centres), half_size);
        c = ck_pixel_shuffle(CK_OP("Sub", c, ck_float(graph, 1)), scale);
        const ck_value area = ck_shape(c, 2, 4), maps = CK_VECTOR(graph, -1);
        coordinates[i] = ck_reshape(c, CK_VALUES(maps, area, CK_VECTOR(graph, 1)));
    }
    return ck_concat(3, 2, coordinates);
}

/* Each group of channels is sampled at its own learned offsets, and a 1x1 convolution mixes them into RGB. Both are
 * linear, so each group's share of that convolution comes first, which leaves far fewer channels to sample. */
static ck_value dysample(ck_module m, ck_value x, int64_t scale) {
    const int64_t groups = scale % 2 ? 3 : 4, members = x.channels / groups;
    const ck_value scope = ck_sigmoid(ck_conv(m, "scope", x));
    ck_value offsets = ck_times(ck_mul(ck_conv(m, "offset", x), scope), 0.5);
    ck_require_fit(m, ck_get(m, "offset.weight"), offsets.channels == 2 * groups * scale * scale);
    offsets = CK_OP("Add", offsets, ck_per_channel(m, "init_pos", offsets));
    const ck_value grid = sampling_grid(offsets, scale);

    ck_filter end = {0};
    if (scale > 1) {
        end = ck_filter_of(m, "end_conv");
        ck_require_fit(m, end.source, end.outputs == 3 && end.source->count == 3 * x.channels && end.bias);
        float *shares = ck_allocate(m.graph, groups * 3 * x.channels, sizeof *shares);
        for (int64_t i = 0; i < 3 * x.channels; i++)
            shares[i % x.channels / members * 3 * x.channels + i] = end.weights[i];
        x = ck_apply_filter(m, (ck_filter){end.source, groups * 3, x.channels, 1, 1, shares}, x);
    }
    const ck_value batch = ck_shape(x, 0, 1), size = ck_shape(x, 2, 4),
                   each = CK_VECTOR(m.graph, -1, x.channels / groups);
    x = ck_with_text(CK_OP("GridSample", ck_reshape(x, CK_VALUES(each, size)), grid), "padding_mode", "border");
    const ck_value enlarged = CK_OP("Mul", size, CK_VECTOR(m.graph, scale));
    x = ck_reshape(x, CK_VALUES(batch, CK_VECTOR(m.graph, x.channels), enlarged));
    x.scale = (double)scale;
    if (scale == 1) return x;
    ck_value sum = ck_chunk(x, 0, (int)groups);
    for (int i = 1; i < groups; i++) sum = ck_add(sum, ck_chunk(x, i, (int)groups));
    return CK_OP("Add", sum, ck_per_channel(m, "end_conv.bias", sum));
}

ck_value ck_plksr(ck_module root) {
    const ck_value input = ck_input(root, (ck_picture_form){.channels = 3});
    const int last = ck_length(root, "feats") - 1;
    ck_value x = ck_conv(root, "feats.0", input);
    for (int i = 1; i < last && ck_has(root, "feats.%d.refine.weight", i); i++)
        x = block(ck_child(root, "feats.%d", i), x);
    const ck_filter end = ck_filter_of(root, ck_format(root.graph, "feats.%d", last));
    const int64_t scale = ck_side(root, end.source, end.outputs % 3 ? 0 : end.outputs / 3);
    if (!ck_has(root, "to_img.init_pos")) {
        x = ck_pixel_shuffle(ck_apply_filter(root, end, x), scale);
        return ck_add(x, ck_upsample_nearest(input, scale));
    }
    float *repeats = ck_allocate(root.graph, end.outputs * 3, sizeof *repeats);
    for (int64_t i = 0; i < end.outputs; i++) repeats[i * 3 + i / (scale * scale)] = 1;
    const ck_value repeated = ck_apply_filter(root, (ck_filter){end.source, end.outputs, 3, 1, 1, repeats}, input);
    return dysample(ck_child(root, "to_img"), ck_add(ck_apply_filter(root, end, x), repeated), scale);
}
