/* Omni-SR (Wang et al., 2023). Each block attends over pixels and then over channels, first within windows and then
 * across a grid that spans the picture. */
#include "checkpoint/architectures/architectures.h"
#include "checkpoint/attention.h"

enum { HEADS = 4, USUAL_WINDOW = 8, LEAST_SIDE = 16 };
static const double EPSILON = 1e-6; /* of the normalisations before convolutions */

typedef struct partitions {
    ck_windows windows, grid, phases;
} partitions;

static ck_value inverted_bottleneck(ck_module m, ck_value input) {
    const ck_value x = ck_gelu(ck_conv(m, "2", ck_gelu(ck_conv(m, "0", input))));
    const ck_value gate = ck_sigmoid(ck_conv(m, "4.gate.3", ck_silu(ck_conv(m, "4.gate.1", ck_global_mean(x)))));
    return ck_add(ck_conv(m, "5", ck_mul(x, gate)), input);
}

static ck_value spatial_attention(ck_module m, const ck_windows *windows, ck_value x) {
    const int64_t span = 2 * windows->height - 1;
    int64_t heads = HEADS;
    ck_value table = CK_ABSENT;
    if (ck_has(m, "fn.rel_pos_bias.weight")) table = ck_bias_table(m, "fn.rel_pos_bias.weight", span * span, &heads);
    const ck_qkv qkv = ck_split_qkv(ck_conv(m, "fn.to_qkv", ck_layer_norm(m, "norm", x, CK_DEFAULT_EPSILON)));
    return ck_add(ck_conv(m, "fn.to_out.0", ck_window_attention(windows, qkv, heads, table)), x);
}

static ck_value channel_attention(ck_module m, const ck_windows *windows, ck_value x) {
    const ck_value qkv = ck_conv(m, "fn.qkv_dwconv", ck_conv(m, "fn.qkv", ck_layer_norm(m, "norm", x, EPSILON)));
    const ck_qkv parts = ck_split_qkv(qkv);
    return ck_add(ck_conv(m, "fn.project_out", ck_channel_attention(ck_child(m, "fn"), windows, parts)), x);
}

static ck_value feed_forward(ck_module m, ck_value x) {
    const ck_value both = ck_conv(m, "fn.dwconv", ck_conv(m, "fn.project_in", ck_layer_norm(m, "norm", x, EPSILON)));
    const ck_value gate = ck_gelu(ck_chunk(both, 0, 2));
    return ck_add(ck_conv(m, "fn.project_out", ck_mul(gate, ck_chunk(both, 1, 2))), x);
}

static ck_value omni_block(ck_module m, const partitions *p, ck_value x) {
    x = inverted_bottleneck(ck_child(m, "0.fn"), x);
    x = feed_forward(ck_child(m, "4"), spatial_attention(ck_child(m, "2"), &p->windows, x));
    x = feed_forward(ck_child(m, "6"), channel_attention(ck_child(m, "5"), &p->windows, x));
    x = feed_forward(ck_child(m, "10"), spatial_attention(ck_child(m, "8"), &p->grid, x));
    return feed_forward(ck_child(m, "12"), channel_attention(ck_child(m, "11"), &p->phases, x));
}

/* "Enhanced spatial attention": a gate that is computed at a sixth of the size. */
static ck_value spatial_gate(ck_module m, ck_value x) {
    const ck_value narrow = ck_conv(m, "conv1", x);
    ck_value coarse = CK_OP("MaxPool", ck_strided_conv(m, "conv2", narrow, 2));
    coarse = ck_with_ints(ck_with_ints(coarse, "kernel_shape", CK_INTS(7, 7)), "strides", CK_INTS(3, 3));
    coarse = ck_conv(m, "conv3", coarse);
    coarse = ck_with_text(CK_OP("Resize", coarse, CK_ABSENT, CK_ABSENT, ck_shape(x, 2, 4)), "mode", "linear");
    coarse = ck_with_ints(coarse, "axes", CK_INTS(2, 3));
    return ck_mul(x, ck_sigmoid(ck_conv(m, "conv4", ck_add(ck_conv(m, "conv_f", narrow), coarse))));
}

static ck_value residual_group(ck_module m, const partitions *p, ck_value input) {
    const int blocks = ck_length(m, "residual_layer") - 1;
    ck_value x = input;
    for (int i = 0; i < blocks; i++) x = omni_block(ck_child(m, "residual_layer.%d.layer", i), p, x);
    x = ck_add(ck_conv(m, ck_format(m.graph, "residual_layer.%d", blocks), x), input);
    return spatial_gate(ck_child(m, "esa"), x);
}

static int64_t find_window(ck_module root) {
    const ck_module first = ck_child(root, "residual_layer.0.residual_layer.0.layer.2.fn.rel_pos_bias");
    if (!ck_has(first, "weight")) return USUAL_WINDOW;
    const ck_weight *table = ck_get(first, "weight");
    return (ck_side(root, table, table->shape[0]) + 1) / 2;
}

ck_value ck_omnisr(ck_module root) {
    const int64_t window = find_window(root);
    const ck_picture_form form = {ck_filter_of(root, "input").inputs, LEAST_SIDE, .window = window};
    const ck_value shallow = ck_conv(root, "input", ck_pad_to_multiple(ck_input(root, form), window, "constant"));
    partitions p;
    p.windows = ck_make_windows(shallow, window, window, false);
    p.grid = ck_make_grid(shallow, window);
    p.phases = ck_make_phases(shallow, window);
    ck_value x = shallow;
    const int groups = ck_length(root, "residual_layer");
    for (int i = 0; i < groups; i++) x = residual_group(ck_child(root, "residual_layer.%d", i), &p, x);
    return ck_conv_to_picture(root, "up.0", ck_add(ck_conv(root, "output", x), shallow), form.channels);
}
