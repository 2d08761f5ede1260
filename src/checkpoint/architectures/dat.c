/* DAT, the Dual Aggregation Transformer (Chen et al., 2023). Its blocks attend over space and over channels in turn,
 * and each exchanges gates with a depthwise convolution beside it. */
#include "checkpoint/architectures/swin.h"

/* Half of the heads have wide windows, and half have tall ones. */
typedef struct partitions {
    int64_t multiple;
    ck_windows windows[2][2]; /* by whether they are shifted, and by half */
} partitions;

/* A small network gives the [heads, offsets] table of biases. Its input is constant, so libkiln folds it. */
static ck_value position_biases(ck_module m, const ck_windows *windows, int64_t *heads) {
    const int64_t offsets = (2 * windows->height - 1) * (2 * windows->width - 1);
    ck_skip(m, "relative_position_index");
    ck_value x = ck_constant(m.graph, KILN_F32, CK_INTS(1, 1, offsets, 2), ck_numbers(m, "rpe_biases", 2 * offsets));
    x.channels = 2;
    x = ck_conv(m, "pos.pos_proj", ck_transpose(x, CK_INTS(0, 3, 1, 2)));
    for (int i = 1; i <= 3; i++) {
        const ck_module layer = ck_child(m, "pos.pos%d", i);
        x = ck_conv(layer, "2", ck_relu(ck_layer_norm(layer, "0", x, CK_DEFAULT_EPSILON)));
    }
    *heads = x.channels;
    return ck_reshape(x, CK_VALUES(CK_VECTOR(m.graph, *heads, offsets)));
}

static ck_value spatial_attention(ck_module m, const partitions *p, bool shifted, ck_value projected) {
    enum { LEAST_FOR_BIASES = 32 }; /* with fewer channels, the bias network has no hidden units */
    const ck_qkv all = ck_split_qkv(ck_pad_to_multiple(projected, p->multiple, "constant"));
    const ck_value size = ck_shape(projected, 2, 4);
    ck_value halves[2];
    for (int i = 0; i < 2; i++) {
        const ck_module branch = ck_child(m, "attns.%d", i);
        int64_t heads = ck_get(branch, "pos.pos3.2.bias")->count;
        ck_value table = CK_ABSENT;
        if (all.q.channels >= LEAST_FOR_BIASES)
            table = position_biases(branch, &p->windows[shifted][i], &heads);
        else
            ck_skip(branch, "");
        const ck_value q = ck_chunk(all.q, i, 2), k = ck_chunk(all.k, i, 2), v = ck_chunk(all.v, i, 2);
        halves[i] = ck_window_attention(&p->windows[shifted][i], (ck_qkv){q, k, v}, heads, table);
    }
    return ck_crop(ck_concat(1, 2, halves), size);
}

static ck_value channel_gate(ck_module m, ck_value x) {
    x = ck_conv_batch_norm(m, "channel_interaction.1", "channel_interaction.2", ck_global_mean(x));
    return ck_sigmoid(ck_conv(m, "channel_interaction.4", ck_gelu(x)));
}

static ck_value spatial_gate(ck_module m, ck_value x) {
    x = ck_conv_batch_norm(m, "spatial_interaction.0", "spatial_interaction.1", x);
    return ck_sigmoid(ck_conv(m, "spatial_interaction.3", ck_gelu(x)));
}

static ck_value adaptive_attention(ck_module m, const partitions *p, int group, int block, ck_value x) {
    const bool over_space = block % 2 == 0, shifted = block % 4 == (group % 2 ? 0 : 2);
    const ck_value projected = ck_conv(m, "qkv", x);
    const ck_qkv qkv = ck_split_qkv(projected);
    const ck_value local = ck_gelu(ck_conv_batch_norm(m, "dwconv.0", "dwconv.1", qkv.v));
    const ck_value attended =
        over_space ? spatial_attention(m, p, shifted, projected) : ck_channel_attention(m, NULL, qkv);
    /* The branch that mixes pixels gates the other by pixel, and is gated by channel in return. */
    const ck_value spatial = over_space ? attended : local, other = over_space ? local : attended;
    const ck_value by_channel = channel_gate(m, other), by_pixel = spatial_gate(m, spatial);
    const ck_value gated = ck_mul(spatial, by_channel);
    return ck_conv(m, "proj", ck_add(gated, ck_mul(other, by_pixel)));
}

static ck_value gated_feed_forward(ck_module m, ck_value x) {
    x = ck_gelu(ck_conv(m, "fc1", x));
    const ck_value gate = ck_conv(m, "sg.conv", ck_layer_norm(m, "sg.norm", ck_chunk(x, 1, 2), CK_DEFAULT_EPSILON));
    return ck_conv(m, "fc2", ck_mul(gate, ck_chunk(x, 0, 2)));
}

static ck_value residual_group(ck_module m, const partitions *p, int group, ck_value input) {
    ck_value x = input;
    const int depth = ck_length(m, "blocks");
    for (int i = 0; i < depth; i++) {
        const ck_module block = ck_child(m, "blocks.%d", i);
        ck_value normalized = ck_layer_norm(block, "norm1", x, CK_DEFAULT_EPSILON);
        x = ck_add(adaptive_attention(ck_child(block, "attn"), p, group, i, normalized), x);
        normalized = ck_layer_norm(block, "norm2", x, CK_DEFAULT_EPSILON);
        x = ck_add(gated_feed_forward(ck_child(block, "ffn"), normalized), x);
    }
    return ck_swin_close_group(m, "conv", x, input);
}

/* The last of the relative offsets is the window's size less one. */
static void find_window(ck_module root, int64_t sides[2]) {
    const ck_weight *offsets = ck_get(root, "layers.0.blocks.0.attn.attns.0.rpe_biases");
    ck_require_fit(root, offsets, offsets->count >= 2);
    for (int i = 0; i < 2; i++) {
        const float last = offsets->data[offsets->count - 2 + i];
        ck_require_fit(root, offsets, last >= 0 && last < (float)offsets->count);
        sides[i] = (int64_t)last + 1;
    }
    ck_require_fit(root, offsets, kiln_max(sides[0], sides[1]) % kiln_min(sides[0], sides[1]) == 0);
}

ck_value ck_dat(ck_module root) {
    int64_t sides[2];
    find_window(root, sides);
    partitions p = {kiln_max(sides[0], sides[1])};
    const ck_filter first = ck_filter_of(root, "conv_first");
    const ck_picture_form form = {first.inputs, CK_SWIN_LEAST_SIDE, .window = p.multiple};
    const ck_value shallow = ck_apply_filter(root, first, ck_subtract_mean(ck_input(root, form), 1));

    const ck_value padded = ck_pad_to_multiple(shallow, p.multiple, "constant");
    for (int i = 0; i < 4; i++)
        p.windows[i / 2][i % 2] = ck_make_windows(padded, sides[i % 2], sides[1 - i % 2], i / 2);
    ck_value x = ck_layer_norm(root, "before_RG.1", shallow, CK_DEFAULT_EPSILON);
    const int groups = ck_length(root, "layers");
    for (int i = 0; i < groups; i++) x = residual_group(ck_child(root, "layers.%d", i), &p, i, x);
    x = ck_swin_close_group(root, "conv_after_body", ck_layer_norm(root, "norm", x, CK_DEFAULT_EPSILON), shallow);
    return ck_add_mean(ck_swin_reconstruct(root, x, form.channels), 1);
}
