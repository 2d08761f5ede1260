/* HAT, the Hybrid Attention Transformer (Chen et al., 2023): SwinIR with a convolutional branch in each block, and
 * attention to overlapping windows at the end of each group. */
#include "checkpoint/architectures/swin.h"

static const double CONV_SCALE = 0.01;

typedef struct partitions {
    ck_windows windows[2]; /* by whether they are shifted */
    ck_windows overlapping;
} partitions;

static ck_value hybrid_block(ck_module m, const ck_windows *windows, ck_value x) {
    const ck_value normalized = ck_layer_norm(m, "norm1", x, CK_DEFAULT_EPSILON);
    const ck_module branch = ck_child(m, "conv_block.cab");
    const ck_value local = ck_conv(branch, "2", ck_gelu(ck_conv(branch, "0", normalized)));
    const ck_value squeezed = ck_relu(ck_conv(branch, "3.attention.1", ck_global_mean(local)));
    const ck_value gate = ck_times(ck_sigmoid(ck_conv(branch, "3.attention.3", squeezed)), CONV_SCALE);
    x = ck_add(ck_swin_attention(ck_child(m, "attn"), windows, normalized), x);
    return ck_swin_feed_forward(m, ck_add(x, ck_mul(local, gate)));
}

static ck_value overlapping_block(ck_module m, const partitions *p, ck_value x) {
    const int64_t span = p->windows->height + p->overlapping.height - 1;
    int64_t heads;
    const ck_value table = ck_bias_table(m, "relative_position_bias_table", span * span, &heads);
    const ck_qkv qkv = ck_split_qkv(ck_conv(m, "qkv", ck_layer_norm(m, "norm1", x, CK_DEFAULT_EPSILON)));
    const ck_value attended = ck_overlapping_attention(p->windows, &p->overlapping, qkv, heads, table);
    return ck_swin_feed_forward(m, ck_add(ck_conv(m, "proj", attended), x));
}

static ck_value residual_group(ck_module m, const partitions *p, ck_value input) {
    ck_value x = input;
    const int depth = ck_length(m, "residual_group.blocks");
    for (int i = 0; i < depth; i++) x = hybrid_block(ck_child(m, "residual_group.blocks.%d", i), &p->windows[i % 2], x);
    x = overlapping_block(ck_child(m, "residual_group.overlap_attn"), p, x);
    return ck_swin_close_group(m, "conv", x, input);
}

ck_value ck_hat(ck_module root) {
    const ck_weight *index = ck_get(root, "relative_position_index_OCA");
    const int64_t window = ck_side(root, index, index->shape[0]), outer = ck_side(root, index, index->shape[1]);
    ck_skip(root, "relative_position_index_SA");
    const ck_filter first = ck_filter_of(root, "conv_first");
    const ck_picture_form form = {first.inputs, CK_SWIN_LEAST_SIDE, .window = window,
                                  .only_side = ck_swin_only_side(root)};
    const ck_value input = ck_pad_to_multiple(ck_subtract_mean(ck_input(root, form), 1), window, "reflect");
    const ck_value shallow = ck_apply_filter(root, first, input);

    partitions p;
    p.windows[0] = ck_make_windows(shallow, window, window, false);
    p.windows[1] = ck_make_windows(shallow, window, window, form.only_side != window);
    p.overlapping = ck_make_overlapping_windows(shallow, window, outer);
    ck_value x = ck_swin_embed(root, shallow);
    const int groups = ck_length(root, "layers");
    for (int i = 0; i < groups; i++) x = residual_group(ck_child(root, "layers.%d", i), &p, x);
    x = ck_swin_close_group(root, "conv_after_body", ck_layer_norm(root, "norm", x, CK_DEFAULT_EPSILON), shallow);
    return ck_add_mean(ck_swin_reconstruct(root, x, form.channels), 1);
}
