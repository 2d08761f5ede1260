/* SwinIR (Liang et al., 2021): groups of Swin transformer blocks, whose windows are shifted in every other one. */
#include "checkpoint/architectures/swin.h"

static ck_value residual_group(ck_module m, const ck_windows windows[2], ck_value input) {
    ck_value x = input;
    const int depth = ck_length(m, "residual_group.blocks");
    for (int i = 0; i < depth; i++) {
        const ck_module block = ck_child(m, "residual_group.blocks.%d", i);
        const ck_value normalized = ck_layer_norm(block, "norm1", x, CK_DEFAULT_EPSILON);
        x = ck_add(ck_swin_attention(ck_child(block, "attn"), &windows[i % 2], normalized), x);
        x = ck_swin_feed_forward(block, x);
    }
    return ck_swin_close_group(m, "conv", x, input);
}

ck_value ck_swinir(ck_module root) {
    const ck_weight *table = ck_get(root, "layers.0.residual_group.blocks.0.attn.relative_position_bias_table");
    const int64_t window = (ck_side(root, table, table->shape[0]) + 1) / 2;
    /* No checkpoint records it, but the published JPEG models alone have windows of 7, and count to 255. */
    const double range = window == 7 ? 255 : 1;
    const bool unshuffles = ck_has(root, "conv_first.1.weight");
    const ck_filter first = ck_filter_of(root, unshuffles ? "conv_first.1" : "conv_first");
    const int64_t factor = unshuffles ? ck_side(root, first.source, first.inputs / 3) : 1;
    const ck_picture_form form = {.channels = first.inputs / (factor * factor),
                                  .minimum = CK_SWIN_LEAST_SIDE,
                                  .multiple = factor * factor,
                                  .window = window * factor,
                                  .only_side = ck_swin_only_side(root) * factor};
    const ck_value padded = ck_pad_to_multiple(ck_input(root, form), form.window, "reflect");
    const ck_value input = ck_pixel_unshuffle(ck_subtract_mean(padded, range), factor);
    const ck_value shallow = ck_apply_filter(root, first, input);

    ck_windows windows[2];
    for (int shifted = 0; shifted < 2; shifted++) windows[shifted] = ck_make_windows(shallow, window, window, shifted);
    ck_value x = ck_swin_embed(root, shallow);
    const int groups = ck_length(root, "layers");
    for (int i = 0; i < groups; i++) x = residual_group(ck_child(root, "layers.%d", i), windows, x);
    x = ck_swin_close_group(root, "conv_after_body", ck_layer_norm(root, "norm", x, CK_DEFAULT_EPSILON), shallow);

    const bool restores = !ck_has(root, "conv_before_upsample.0.weight") && !ck_has(root, "upsample.0.weight");
    x = restores ? ck_add(ck_conv(root, "conv_last", x), input) : ck_swin_reconstruct(root, x, form.channels);
    return ck_add_mean(x, range);
}
