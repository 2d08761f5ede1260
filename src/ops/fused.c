/* The fused layers that ONNX Runtime's optimisers leave in saved models, taken apart again. */
#include "ops/activation.h"

#include <string.h>

/* FusedConv lists its activation's alpha and beta, or Clip's bounds. */
static kiln_view activate(kiln_builder *b, kiln_view x) {
    const kiln_attribute *list = kiln_attr(b, "activation_params", KILN_ATTRIBUTE_FLOATS);
    const size_t count = list ? list->count : 0;
    const char *name = kiln_attr_string(b, "activation", "");
    if (!*name) return x;
    if (strcmp(name, "Clip") == 0) {
        kiln_require(b, count == 2, "the activation Clip needs two parameters");
        return kiln_clip(b, x, list->floats[0], list->floats[1]);
    }
    const kiln_activation *found = kiln_find_activation(b, name);
    return kiln_activate(b, found, x, count > 0 ? list->floats[0] : found->alpha,
                         count > 1 ? list->floats[1] : found->beta);
}

static void lower_fused_conv(kiln_builder *b) {
    kiln_view y = kiln_node_conv(b, kiln_input(b, 0), kiln_input(b, 1), kiln_optional_input(b, 2));
    kiln_output(b, 0, activate(b, kiln_affine(b, y, KILN_NO_VIEW, kiln_optional_input(b, 3))));
}

static void lower_fused_gemm(kiln_builder *b) {
    const kiln_view y = kiln_node_gemm(b, kiln_input(b, 0), kiln_input(b, 1), kiln_optional_input(b, 2));
    const char *name = kiln_attr_string(b, "activation", "");
    if (!*name) {
        kiln_output(b, 0, y);
        return;
    }
    const kiln_activation *found = kiln_find_activation(b, name);
    const double second = kiln_attr_float(b, "activation_beta", kiln_attr_float(b, "activation_gamma", found->beta));
    kiln_output(b, 0, kiln_activate(b, found, y, kiln_attr_float(b, "activation_alpha", found->alpha), second));
}

static kiln_view matmul_operand(kiln_builder *b, int index, const char *transposed, const char *batch_transposed) {
    kiln_view x = kiln_input(b, index);
    if (x.rank < 2) return x;
    if (kiln_attr_int(b, batch_transposed, 0)) x = kiln_move_axis(b, x, 0, x.rank - 2);
    return kiln_attr_int(b, transposed, 0) ? kiln_transposed(b, x) : x;
}

static void lower_fused_matmul(kiln_builder *b) {
    const kiln_view product =
        kiln_matmul(b, matmul_operand(b, 0, "transA", "transBatchA"), matmul_operand(b, 1, "transB", "transBatchB"));
    kiln_output(b, 0, kiln_scaled(b, product, kiln_attr_float(b, "alpha", 1)));
}

enum { EXACT, BY_TANH, BY_SIGMOID };

static void lower_gelu(kiln_builder *b) {
    const kiln_view input = kiln_float_input(b, 0);
    const kiln_view x = kiln_affine(b, kiln_widen(b, input), KILN_NO_VIEW, kiln_optional_input(b, 1));
    const kiln_view y = kiln_variant(b) == BY_SIGMOID ? kiln_swish(b, x, kiln_attr_float(b, "alpha", 1.702F))
                                                      : kiln_gelu(b, x, kiln_variant(b) == BY_TANH);
    kiln_output(b, 0, kiln_cast(b, y, input.type));
}

static kiln_view normalize_rows(kiln_builder *b, kiln_normalization kind, kiln_view x, kiln_view scale,
                                kiln_view shift) {
    kiln_require(b, x.rank >= 1, "the input is a scalar");
    const kiln_view y = kiln_normalize(b, kind, x, x.rank - 1, x.rank, kiln_attr_float(b, "epsilon", 1e-12F));
    return kiln_affine(b, y, scale, shift);
}

static void lower_gemm_gelu(kiln_builder *b) {
    const kiln_view x = kiln_float_input(b, 0), product = kiln_widen(b, kiln_matmul(b, x, kiln_input(b, 1)));
    const kiln_view sum = kiln_affine(b, product, KILN_NO_VIEW, kiln_optional_input(b, 2));
    kiln_output(b, 0, kiln_cast(b, kiln_gelu(b, sum, true), x.type));
}

static void lower_bias_split_gelu(kiln_builder *b) {
    const kiln_view input = kiln_float_input(b, 0), bias = kiln_input(b, 1);
    kiln_require(b, input.rank >= 1 && input.shape[input.rank - 1] % 2 == 0, "the last axis of %s has no two halves",
                 KILN_SHAPE_TEXT(input));
    const int64_t half = input.shape[input.rank - 1] / 2;
    kiln_require_shape(b, bias, KILN_INTS(2 * half), "the bias");
    const kiln_view x = kiln_affine(b, kiln_widen(b, input), KILN_NO_VIEW, bias);
    const kiln_view gate = kiln_gelu(b, kiln_slice(b, x, -1, half, half), false);
    kiln_output(b, 0, kiln_cast(b, kiln_mul(b, kiln_slice(b, x, -1, 0, half), gate), input.type));
}

static void lower_bias_add(kiln_builder *b) {
    const kiln_view biased = kiln_affine(b, kiln_float_input(b, 0), KILN_NO_VIEW, kiln_input(b, 1));
    kiln_output(b, 0, kiln_affine(b, biased, KILN_NO_VIEW, kiln_input(b, 2)));
}

/* The weights are channels-last too. */
static void lower_nhwc_conv(kiln_builder *b) {
    const kiln_view x = kiln_move_axis(b, kiln_input(b, 0), -1, 1),
                    weights = kiln_move_axis(b, kiln_input(b, 1), -1, 1);
    kiln_output(b, 0, kiln_move_axis(b, kiln_node_conv(b, x, weights, kiln_optional_input(b, 2)), 1, -1));
}

/* GroupNorm, and SkipGroupNorm, which first adds a skip, for each pixel or each sample, and a bias. */
static void lower_group_norm(kiln_builder *b) {
    const kiln_view input = kiln_float_input(b, 0);
    kiln_require_rank(b, input, 4, "X");
    const int channels = kiln_attr_int(b, "channels_last", 1) ? 3 : 1;
    kiln_view x = kiln_move_axis(b, kiln_widen(b, input), channels, 1), skip = kiln_optional_input(b, 3);
    if (skip.block)
        skip = skip.rank == 2 ? kiln_unsqueeze(b, kiln_unsqueeze(b, skip, 2), 2) : kiln_move_axis(b, skip, channels, 1);
    x = kiln_affine(b, x, KILN_NO_VIEW, kiln_per_channel(b, kiln_optional_input(b, 4), x, "the bias"));
    x = kiln_affine(b, x, KILN_NO_VIEW, skip);
    kiln_required_int(b, "groups");
    kiln_view y = kiln_node_group_norm(b, x, kiln_group_count(b, "groups", x.shape[1]));
    y = kiln_affine(b, y, kiln_per_channel(b, kiln_input(b, 1), y, "gamma"),
                    kiln_per_channel(b, kiln_input(b, 2), y, "beta"));
    if (kiln_required_int(b, "activation")) y = kiln_swish(b, y, 1);
    kiln_output(b, 0, kiln_cast(b, kiln_move_axis(b, y, 1, channels), input.type));
    kiln_output(b, 1, kiln_cast(b, kiln_move_axis(b, x, 1, channels), input.type));
}

static void lower_skip_normalization(kiln_builder *b) {
    const bool centred = kiln_variant(b) == KILN_STANDARDIZE;
    if (kiln_has_output(b, 1) || kiln_has_output(b, 2)) kiln_unsupported(b, "the statistics are only for training");
    const kiln_view input = kiln_float_input(b, 0);
    kiln_view sum = kiln_affine(b, kiln_widen(b, input), KILN_NO_VIEW, kiln_optional_input(b, centred ? 4 : 3));
    sum = kiln_affine(b, sum, KILN_NO_VIEW, kiln_input(b, 1));
    const kiln_view y =
        normalize_rows(b, kiln_variant(b), sum, kiln_input(b, 2), centred ? kiln_optional_input(b, 3) : KILN_NO_VIEW);
    kiln_output(b, 0, kiln_cast(b, y, input.type));
    kiln_output(b, 3, kiln_cast(b, sum, input.type));
}

static void lower_embed_normalization(kiln_builder *b) {
    const kiln_view words = kiln_input(b, 0), mask = kiln_optional_input(b, 7);
    const kiln_type type = kiln_float_input(b, 2).type;
    kiln_require_rank(b, words, 2, "input_ids");
    kiln_require_shape(b, mask, KILN_SHAPE_OF(words), "the mask");
    const kiln_view positions = kiln_has_input(b, 8) ? kiln_input(b, 8) : kiln_iota(b, KILN_I32, words.shape[1]);
    kiln_view sum = kiln_widen(b, kiln_take(b, kiln_input(b, 2), words, 0));
    sum = kiln_affine(b, sum, KILN_NO_VIEW, kiln_take(b, kiln_input(b, 3), positions, 0));
    if (kiln_has_input(b, 1))
        sum = kiln_affine(b, sum, KILN_NO_VIEW, kiln_take(b, kiln_input(b, 4), kiln_input(b, 1), 0));
    kiln_output(b, 0, kiln_cast(b, normalize_rows(b, KILN_STANDARDIZE, sum, kiln_input(b, 5), kiln_input(b, 6)), type));
    const kiln_view counted = mask.block ? kiln_cast(b, kiln_equals(b, mask, 1), KILN_I32)
                                         : kiln_filled(b, KILN_I32, KILN_SHAPE_OF(words), 0);
    kiln_output(b, 1, kiln_pick(b, kiln_reduce(b, KILN_SUM, counted, 1U << 1), 1, 0));
    kiln_output(b, 2, kiln_cast(b, sum, type));
}

static const kiln_op rows[] = {
    {"BiasAdd", 1, 3, 3, lower_bias_add},
    {"BiasGelu", 1, 2, 2, lower_gelu, .variant = EXACT},
    {"BiasSplitGelu", 1, 2, 2, lower_bias_split_gelu},
    {"EmbedLayerNormalization", 1, 1, 9, lower_embed_normalization},
    {"FastGelu", 1, 1, 2, lower_gelu, .variant = BY_TANH},
    {"FusedConv", 1, 2, 4, lower_fused_conv},
    {"FusedGemm", 1, 2, 3, lower_fused_gemm},
    {"FusedMatMul", 1, 2, 2, lower_fused_matmul},
    {"Gelu", 1, 1, 1, lower_gelu, .variant = EXACT},
    {"GemmFastGelu", 1, 2, 3, lower_gemm_gelu},
    {"GroupNorm", 1, 3, 3, lower_group_norm},
    {"NhwcConv", 1, 2, 3, lower_nhwc_conv},
    {"QuickGelu", 1, 1, 1, lower_gelu, .variant = BY_SIGMOID},
    {"SkipGroupNorm", 1, 4, 5, lower_group_norm},
    {"SkipLayerNormalization", 1, 3, 5, lower_skip_normalization, .variant = KILN_STANDARDIZE},
    {"SkipSimplifiedLayerNormalization", 1, 3, 4, lower_skip_normalization, .variant = KILN_RMS},
};
KILN_OP_FAMILY(kiln_fused_ops, "com.microsoft", rows);
