#include "checkpoint/architectures/swin.h"

static const double SLOPE = 0.2, PYTORCH_SLOPE = 0.01;

int64_t ck_swin_only_side(ck_module root) {
    if (!ck_has(root, "absolute_pos_embed")) return 0;
    const ck_weight *positions = ck_get(root, "absolute_pos_embed");
    return ck_side(root, positions, positions->shape[1]);
}

ck_value ck_swin_embed(ck_module root, ck_value x) {
    if (ck_has(root, "patch_embed.norm.weight")) x = ck_layer_norm(root, "patch_embed.norm", x, CK_DEFAULT_EPSILON);
    const int64_t side = ck_swin_only_side(root);
    if (!side) return x;
    const float *positions = ck_numbers(root, "absolute_pos_embed", side * side * x.channels);
    const ck_value table = ck_constant(root.graph, KILN_F32, CK_INTS(side, side, x.channels), positions);
    return CK_OP("Add", x, ck_transpose(table, CK_INTS(2, 0, 1)));
}

ck_value ck_swin_attention(ck_module m, const ck_windows *windows, ck_value x) {
    const int64_t offsets = (2 * windows->height - 1) * (2 * windows->width - 1);
    int64_t heads;
    const ck_value table = ck_bias_table(m, "relative_position_bias_table", offsets, &heads);
    ck_skip(m, "relative_position_index");
    return ck_conv(m, "proj", ck_window_attention(windows, ck_split_qkv(ck_conv(m, "qkv", x)), heads, table));
}

ck_value ck_swin_feed_forward(ck_module m, ck_value x) {
    const ck_value hidden = ck_gelu(ck_conv(m, "mlp.fc1", ck_layer_norm(m, "norm2", x, CK_DEFAULT_EPSILON)));
    return ck_add(ck_conv(m, "mlp.fc2", hidden), x);
}

ck_value ck_swin_close_group(ck_module m, const char *name, ck_value x, ck_value shortcut) {
    const ck_module layers = ck_child(m, "%s", name);
    if (ck_has(layers, "weight")) {
        x = ck_conv(m, name, x);
    } else if (ck_has(layers, "0.weight")) {
        x = ck_leaky_relu(ck_conv(layers, "0", x), SLOPE);
        x = ck_conv(layers, "4", ck_leaky_relu(ck_conv(layers, "2", x), SLOPE));
    }
    return ck_add(x, shortcut);
}

ck_value ck_swin_reconstruct(ck_module root, ck_value x, int64_t channels) {
    if (!ck_has(root, "conv_before_upsample.0.weight")) return ck_conv_to_picture(root, "upsample.0", x, channels);
    x = ck_leaky_relu(ck_conv(root, "conv_before_upsample.0", x), PYTORCH_SLOPE);
    for (int i = 0; ck_has(root, "upsample.%d.weight", i); i += 2) {
        const ck_filter f = ck_filter_of(root, ck_format(root.graph, "upsample.%d", i));
        x = ck_pixel_shuffle(ck_apply_filter(root, f, x), ck_side(root, f.source, f.outputs / f.inputs));
    }
    for (int i = 1; ck_has(root, "conv_up%d.weight", i); i++)
        x = ck_leaky_relu(ck_conv(root, ck_format(root.graph, "conv_up%d", i), ck_upsample_nearest(x, 2)), SLOPE);
    if (ck_has(root, "conv_hr.weight")) x = ck_leaky_relu(ck_conv(root, "conv_hr", x), SLOPE);
    return ck_conv(root, "conv_last", x);
}
