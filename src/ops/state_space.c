/* Language models' layers that carry a state of fixed size from one run to the next. */
#include "ops/activation.h"
#include "ops/attention.h"

#include <math.h>

static void lower_causal_conv(kiln_builder *b) {
    const kiln_view x = kiln_float_input(b, 0), weights = kiln_input(b, 1);
    kiln_require_rank(b, x, 3, "the input");
    kiln_require_rank(b, weights, 3, "the weight");
    const kiln_slide slide = {
        .size = weights.shape[2], .stride = 1, .dilation = kiln_attr_int(b, "dilation", 1), .outputs = x.shape[2]};
    kiln_require(b, slide.size >= 1 && slide.dilation >= 1, "the kernel's size and dilation must be at least 1");
    kiln_require_shape(b, weights, KILN_INTS(x.shape[1], 1, slide.size), "the weight");
    const kiln_ints kept = KILN_INTS(x.shape[0], x.shape[1], kiln_size_mul(b, slide.size - 1, slide.dilation));
    const kiln_view past = kiln_has_input(b, 3) ? kiln_input(b, 3) : kiln_filled(b, x.type, kept, 0);
    kiln_require_shape(b, past, kept, "past_state");
    const kiln_view whole = kiln_after_past(b, past, x);
    kiln_view y = kiln_widen(b, kiln_conv(b, whole, weights, kiln_max(x.shape[1], 1), &slide));
    y = kiln_affine(b, y, KILN_NO_VIEW, kiln_per_channel(b, kiln_optional_input(b, 2), y, "the bias"));
    if (kiln_attr_choice(b, "activation", KILN_CHOICES("none", "silu", "swish"))) y = kiln_swish(b, y, 1);
    kiln_output(b, 0, kiln_cast(b, y, x.type));
    kiln_output(b, 1, kiln_slice(b, whole, 2, x.shape[2], kept.at[2]));
}

/* An input of LinearAttention as f32 [time, batch, heads of keys, heads that share one, width]. */
static kiln_view linear_heads(kiln_builder *b, int index, int64_t heads, int64_t key_heads, const char *name) {
    const kiln_view x = kiln_input(b, index), query = kiln_input(b, 0);
    kiln_require_rank(b, x, 3, name);
    kiln_require_shape(b, x, KILN_INTS(query.shape[0], query.shape[1], x.shape[2]), name);
    kiln_require(b, key_heads >= 1 && heads % key_heads == 0, "%lld heads cannot share %lld heads of keys",
                 (long long)heads, (long long)key_heads);
    const kiln_view split = kiln_split_heads(b, kiln_cast(b, x, KILN_F32), heads, name);
    return kiln_regroup(b, kiln_move_axis(b, split, 2, 0), 2, 3, KILN_INTS(key_heads, heads / key_heads));
}

static void lower_linear_attention(kiln_builder *b) {
    enum { GATED_DELTA, LINEAR, GATED, DELTA };
    const int rule = kiln_attr_choice(b, "update_rule", KILN_CHOICES("gated_delta", "linear", "gated", "delta"));
    const bool gated = rule == GATED_DELTA || rule == GATED, delta = rule == GATED_DELTA || rule == DELTA;
    const int64_t shared = kiln_required_int(b, "kv_num_heads"), stated = kiln_attr_int(b, "v_num_heads", 0);
    const int64_t heads = stated ? stated : shared;
    const kiln_view q = linear_heads(b, 0, kiln_required_int(b, "q_num_heads"), shared, "the query");
    const kiln_view k = linear_heads(b, 1, shared, shared, "the key"),
                    v = linear_heads(b, 2, heads, shared, "the value");
    kiln_require(b, !stated || q.shape[3] == 1, "with v_num_heads, q_num_heads must equal kv_num_heads");
    const kiln_view decay =
        gated ? kiln_unary(b, KILN_OP_EXP, linear_heads(b, 4, heads, shared, "decay")) : KILN_NO_VIEW;
    const bool one_rate = delta && kiln_input(b, 5).rank == 3 && kiln_input(b, 5).shape[2] == 1;
    const kiln_view rate =
        delta ? linear_heads(b, 5, one_rate ? 1 : heads, one_rate ? 1 : shared, "beta") : KILN_NO_VIEW;
    const int64_t steps = q.shape[0], batch = q.shape[1], served = q.shape[3] * v.shape[3];
    kiln_require_unrollable(b, steps);

    const kiln_ints shape = KILN_INTS(batch, heads, k.shape[4], v.shape[4]);
    const kiln_view past = kiln_has_input(b, 3) ? kiln_input(b, 3) : kiln_filled(b, kiln_input(b, 0).type, shape, 0);
    kiln_require_shape(b, past, shape, "past_state");
    kiln_view s = kiln_regroup(b, kiln_cast(b, past, KILN_F32), 1, 2, KILN_INTS(shared, v.shape[3]));
    const kiln_view y = kiln_new(b, KILN_F32, KILN_INTS(batch, steps, shared, served, 1, v.shape[4]));
    const kiln_view states = kiln_new(b, past.type, KILN_INTS(batch, steps, heads, k.shape[4], v.shape[4]));
    for (int64_t t = 0; t < steps; t++) {
        const kiln_view key = kiln_unsqueeze(b, kiln_pick(b, k, 0, t), 3);
        kiln_view update = kiln_unsqueeze(b, kiln_pick(b, v, 0, t), 3);
        if (gated) s = kiln_affine(b, s, kiln_unsqueeze(b, kiln_pick(b, decay, 0, t), 4), KILN_NO_VIEW);
        if (delta)
            update = kiln_affine(b, kiln_sub(b, update, kiln_matmul(b, key, s)),
                                 kiln_unsqueeze(b, kiln_pick(b, rate, 0, t), 4), KILN_NO_VIEW);
        s = kiln_add(b, s, kiln_mul(b, kiln_transposed(b, key), update));
        kiln_assign(b, kiln_pick(b, y, 1, t), kiln_matmul(b, kiln_unsqueeze(b, kiln_pick(b, q, 0, t), 3), s));
        kiln_assign(b, kiln_pick(b, states, 1, t), kiln_cast(b, kiln_reshape(b, s, shape), past.type));
    }
    const double scale = kiln_attr_float(b, "scale", 0);
    const kiln_view scaled = kiln_scaled(b, y, scale != 0 ? scale : 1 / sqrt((double)kiln_max(k.shape[4], 1)));
    kiln_output(b, 0,
                kiln_regroup(b, kiln_cast(b, scaled, kiln_input(b, 0).type), 2, 6, KILN_INTS(kiln_extent(y, 2, 6))));
    kiln_output(b, 1, kiln_cast(b, kiln_reshape(b, s, shape), past.type));
    kiln_output(b, 2, states);
}

static const kiln_op rows[] = {
    {"CausalConvWithState", 27, 2, 4, lower_causal_conv},
    {"LinearAttention", 27, 3, 6, lower_linear_attention},
};
KILN_OP_FAMILY(kiln_state_space_ops, "", rows);
