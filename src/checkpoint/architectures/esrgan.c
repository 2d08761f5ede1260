/* ESRGAN's RRDBNet (Wang et al., 2018), with ESRGAN+'s extra connections and Real-ESRGAN's pixel unshuffle. */
#include "checkpoint/architectures/architectures.h"

enum { MOST_DOUBLINGS = 8 };
static const double SLOPE = 0.2, RESIDUAL_SCALE = 0.2;

/* The same layers have had three sets of names. */
typedef struct naming {
    const char *first, *trunk, *after_trunk, *high_resolution, *last;
    const char *dense_block, *after_conv; /* "RDB" and ".0" give "RDB1.conv1.0" */
    int blocks, doublings;
    const char *after_doubling[MOST_DOUBLINGS];
} naming;

/* One nn.Sequential, in which upsampling and activations take up numbers too. */
static naming original_names(ck_module root) {
    naming n = {.first = "model.0", .trunk = "model.1.sub", .dense_block = "RDB", .after_conv = ".0"};
    n.blocks = ck_length(root, n.trunk) - 1;
    n.doublings = (int)kiln_clamp((ck_length(root, "model") - 5) / 3, 0, MOST_DOUBLINGS);
    for (int i = 0; i < n.doublings; i++) n.after_doubling[i] = ck_format(root.graph, "model.%d", 3 * i + 3);
    n.after_trunk = ck_format(root.graph, "model.1.sub.%d", n.blocks);
    n.high_resolution = ck_format(root.graph, "model.%d", 3 * n.doublings + 2);
    n.last = ck_format(root.graph, "model.%d", 3 * n.doublings + 4);
    return n;
}

static naming later_names(ck_module root) {
    const bool basicsr = ck_has(root, "conv_body.weight");
    naming n = {.first = "conv_first",
                .trunk = basicsr ? "body" : "RRDB_trunk",
                .after_trunk = basicsr ? "conv_body" : "trunk_conv",
                .high_resolution = ck_has(root, "HRconv.weight") ? "HRconv" : "conv_hr",
                .last = "conv_last",
                .dense_block = basicsr ? "rdb" : "RDB",
                .after_conv = ""};
    const char *upsampler = ck_has(root, "upconv1.weight") ? "upconv" : "conv_up";
    n.blocks = ck_length(root, n.trunk);
    for (; n.doublings < MOST_DOUBLINGS && ck_has(root, "%s%d.weight", upsampler, n.doublings + 1); n.doublings++)
        n.after_doubling[n.doublings] = ck_format(root.graph, "%s%d", upsampler, n.doublings + 1);
    return n;
}

static ck_value dense_block(ck_module m, const naming *n, ck_value x) {
    const bool plus = ck_has(m, "conv1x1.weight");
    ck_value features[5] = {x};
    for (size_t i = 1; i < 5; i++) {
        const ck_value shortcut = plus && i == 2 ? ck_conv(m, "conv1x1", x) : features[2];
        const ck_value y = ck_conv(m, ck_format(m.graph, "conv%zu%s", i, n->after_conv), ck_concat(1, i, features));
        features[i] = ck_leaky_relu(y, SLOPE);
        if (plus && i % 2 == 0) features[i] = ck_add(features[i], shortcut);
    }
    const ck_value y = ck_conv(m, ck_format(m.graph, "conv5%s", n->after_conv), ck_concat(1, 5, features));
    return ck_add(ck_times(y, RESIDUAL_SCALE), x);
}

static ck_value residual_in_residual(ck_module m, const naming *n, ck_value x) {
    ck_value y = x;
    for (int i = 1; i <= 3; i++) y = dense_block(ck_child(m, "%s%d", n->dense_block, i), n, y);
    return ck_add(ck_times(y, RESIDUAL_SCALE), x);
}

ck_value ck_esrgan(ck_module root) {
    const naming n = ck_has(root, "model.0.weight") ? original_names(root) : later_names(root);
    const int64_t inputs = ck_filter_of(root, n.first).inputs, outputs = ck_filter_of(root, n.last).outputs;
    const int64_t unshuffle = inputs == 4 * outputs ? 2 : inputs == 16 * outputs ? 4 : 1;
    const ck_picture_form form = {inputs / (unshuffle * unshuffle), .minimum = 2, .multiple = unshuffle > 1 ? 4 : 1};
    const ck_value shallow = ck_conv(root, n.first, ck_pixel_unshuffle(ck_input(root, form), unshuffle));
    ck_value x = shallow;
    for (int i = 0; i < n.blocks; i++) x = residual_in_residual(ck_child(root, "%s.%d", n.trunk, i), &n, x);
    x = ck_add(ck_conv(root, n.after_trunk, x), shallow);
    for (int i = 0; i < n.doublings; i++)
        x = ck_leaky_relu(ck_conv(root, n.after_doubling[i], ck_upsample_nearest(x, 2)), SLOPE);
    return ck_conv(root, n.last, ck_leaky_relu(ck_conv(root, n.high_resolution, x), SLOPE));
}
