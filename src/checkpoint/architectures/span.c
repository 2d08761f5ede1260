/* SPAN, the Swift Parameter-free Attention Network (Wan et al., 2024). */
#include "checkpoint/architectures/architectures.h"

enum { BLOCKS = 6, LARGEST_FILTER = 1 << 22 };

/* to[i] += factor * from[i] */
static void add_scaled(float *restrict to, const float *restrict from, float factor, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] += factor * from[i];
}

/* The one filter that does `first` and then `second`, of which at least one is 1x1. */
static ck_filter compose(ck_module m, ck_filter first, ck_filter second) {
    const int64_t first_taps = first.height * first.width, second_taps = second.height * second.width;
    ck_require_fit(m, second.source, second.inputs == first.outputs && (first_taps == 1 || second_taps == 1));
    ck_filter both = {first.source, second.outputs, first.inputs, first.height * second.height,
                      first.width * second.width};
    const int64_t first_row = first.inputs * first_taps, row = first_row * second_taps;
    ck_require_fit(m, second.source, both.outputs * row <= LARGEST_FILTER);
    float *weights = ck_allocate(m.graph, both.outputs * row, sizeof *weights);
    float *bias = ck_allocate(m.graph, both.outputs, sizeof *bias);
    float *sums = ck_allocate(m.graph, first_row, sizeof *sums);
    for (int64_t o = 0; o < both.outputs; o++) {
        bias[o] = second.bias ? second.bias[o] : 0;
        for (int64_t tap = 0; tap < second_taps; tap++) {
            memset(sums, 0, (size_t)first_row * sizeof *sums);
            for (int64_t k = 0; k < second.inputs; k++) {
                const float factor = second.weights[(o * second.inputs + k) * second_taps + tap];
                add_scaled(sums, first.weights + k * first_row, factor, first_row);
                bias[o] += first.bias ? factor * first.bias[k] : 0;
            }
            for (int64_t i = 0; i < first_row; i++) weights[o * row + i * second_taps + tap] = sums[i];
        }
    }
    both.weights = weights;
    both.bias = bias;
    return both;
}

/* Trained as 1x1, 3x3 and 1x1 convolutions beside a 1x1 skip. The file's folded copy, eval_conv, may be stale. */
static ck_value folded_conv(ck_module parent, const char *name, ck_value x) {
    const ck_module m = ck_child(parent, "%s", name);
    if (!ck_has(m, "sk.weight")) return ck_conv(m, "eval_conv", x);
    ck_skip(m, "eval_conv.");
    const ck_filter widening = ck_filter_of(m, "conv.0"), spatial = ck_filter_of(m, "conv.1");
    const ck_filter branch = compose(m, widening, compose(m, spatial, ck_filter_of(m, "conv.2")));
    const ck_filter skip = ck_filter_of(m, "sk");
    ck_require_fit(m, skip.source,
                   skip.outputs == branch.outputs && skip.inputs == branch.inputs && skip.height * skip.width == 1);
    const int64_t taps = branch.height * branch.width;
    for (int64_t i = 0; i < skip.outputs * skip.inputs; i++)
        ((float *)branch.weights)[i * taps + taps / 2] += skip.weights[i];
    if (skip.bias) add_scaled((float *)branch.bias, skip.bias, 1, skip.outputs);
    return ck_apply_filter(m, branch, x);
}

/* `hidden` receives the first layer's activation. */
static ck_value attention_block(ck_module m, ck_value x, ck_value *hidden) {
    *hidden = ck_silu(folded_conv(m, "c1_r", x));
    const ck_value y = folded_conv(m, "c3_r", ck_silu(folded_conv(m, "c2_r", *hidden)));
    const ck_value gate = ck_sigmoid(y), attention = CK_OP("Sub", gate, ck_float(m.graph, 0.5));
    return ck_mul(ck_add(y, x), attention);
}

ck_value ck_span(ck_module root) {
    const int64_t channels =
        ck_filter_of(root, ck_has(root, "conv_1.sk.weight") ? "conv_1.sk" : "conv_1.eval_conv").inputs;
    ck_value x = ck_input(root, (ck_picture_form){channels}), after_first = x, hidden = x;
    if (!ck_has(root, "no_norm")) x = ck_subtract_mean(x, 255);
    ck_skip(root, "no_norm");
    const ck_value shallow = x = folded_conv(root, "conv_1", x);
    for (int i = 1; i <= BLOCKS; i++) {
        x = attention_block(ck_child(root, "block_%d", i), x, &hidden);
        if (i == 1) after_first = x;
    }
    x = folded_conv(root, "conv_2", x);
    x = ck_conv(root, "conv_cat", ck_concat(1, CK_VALUES(shallow, x, after_first, hidden)));
    return ck_conv_to_picture(root, "upsampler.0", x, channels);
}
