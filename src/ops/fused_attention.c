/* The attention operators that ONNX Runtime's optimisers and model builders leave in saved models. */
#include "ops/attention.h"
#include "ops/quantization.h"

#include <math.h>

static void refuse_attribute(kiln_builder *b, const char *name) {
    if (kiln_attr_int(b, name, 0)) kiln_unsupported(b, "the attribute %s is not supported", name);
}

static void refuse_input(kiln_builder *b, int index, const char *name) {
    if (kiln_has_input(b, index)) kiln_unsupported(b, "the input %s is not supported", name);
}

/* A padding mask holds 0 for a key to ignore. A vector holds instead where each sample's keys end, and then perhaps
 * where they start. */
static void mask_padding(kiln_builder *b, kiln_attending *a, kiln_view mask) {
    if (!mask.block) return;
    const int64_t batch = a->q.shape[0];
    kiln_view allowed;
    if (mask.rank == 1) {
        const kiln_view keys = kiln_key_positions(b, a);
        kiln_require(b, mask.shape[0] >= batch, "the mask has fewer lengths than the batch has samples");
        allowed =
            kiln_binary(b, KILN_OP_LESS, keys, kiln_per_sample(b, kiln_slice(b, mask, 0, 0, batch), a, "the mask"));
        if (mask.shape[0] == 2 * batch) {
            const kiln_view starts = kiln_per_sample(b, kiln_slice(b, mask, 0, batch, batch), a, "the mask");
            allowed = kiln_binary(b, KILN_OP_AND, allowed, kiln_binary(b, KILN_OP_LESS_EQUAL, starts, keys));
        }
    } else {
        kiln_require(b, mask.rank >= 2 && mask.rank <= 4, "the mask has rank %d", mask.rank);
        if (mask.rank == 4) /* made for the longest sequence */
            mask = kiln_slice(b, kiln_slice(b, mask, 3, 0, a->k.shape[2]), 2, a->k.shape[2] - a->q.shape[2],
                              a->q.shape[2]);
        while (mask.rank < 4) mask = kiln_unsqueeze(b, mask, 1);
        allowed = kiln_above(b, mask, 0);
    }
    kiln_mask_unless(b, a, allowed, kiln_attr_float(b, "mask_filter_value", -10000));
}

/* What Attention and MultiHeadAttention do once they have their heads. `past` counts the keys before the queries. */
static void attend(kiln_builder *b, kiln_attending *a, kiln_view padding, int64_t past, kiln_view *stages) {
    a->scale = kiln_attr_float(b, "scale", 0);
    mask_padding(b, a, padding);
    if (!kiln_variant(b)) kiln_mask_add(b, a, kiln_optional_input(b, 5));
    if (kiln_attr_int(b, "unidirectional", 0) && a->q.shape[2] > 1)
        kiln_mask_band(b, a, kiln_scalar_int(b, KILN_I32, past), -1, 0);
    kiln_output(b, 0, kiln_join_heads(b, kiln_attend(b, a, stages)));
}

/* QAttention's projection. */
static kiln_view quantized_projection(kiln_builder *b) {
    const kiln_view accumulators = kiln_integer_matmul(b, kiln_input(b, 0), kiln_optional_input(b, 6), kiln_input(b, 1),
                                                       kiln_optional_input(b, 7));
    const kiln_view unit = kiln_mul(b, kiln_input(b, 3), kiln_input(b, 4));
    return kiln_cast(b, kiln_affine(b, kiln_cast(b, accumulators, KILN_F32), unit, KILN_NO_VIEW), unit.type);
}

static void lower_attention(kiln_builder *b) {
    const bool quantized = kiln_variant(b);
    refuse_attribute(b, "do_rotary");
    refuse_attribute(b, "past_present_share_buffer");
    kiln_require_rank(b, kiln_input(b, 0), 3, "the input");
    kiln_require_rank(b, kiln_input(b, 1), 2, "the weight");
    const kiln_view projected =
        quantized ? quantized_projection(b) : kiln_matmul(b, kiln_input(b, 0), kiln_input(b, 1));
    const kiln_view all = kiln_affine(b, projected, KILN_NO_VIEW, kiln_optional_input(b, 2));
    const int64_t third = all.shape[2] / 3, heads = kiln_required_int(b, "num_heads");
    const kiln_ints widths =
        kiln_has_attr(b, "qkv_hidden_sizes") ? kiln_attr_ints(b, "qkv_hidden_sizes") : KILN_INTS(third, third, third);
    kiln_require(b,
                 widths.count == 3 &&
                     kiln_size_add(b, kiln_size_add(b, widths.at[0], widths.at[1]), widths.at[2]) == all.shape[2],
                 "the weight's %lld columns do not divide among Q, K and V", (long long)all.shape[2]);
    const kiln_view past = kiln_optional_input(b, quantized ? 8 : 4);
    kiln_require(b, !past.block || (past.rank == 5 && past.shape[0] == 2),
                 "past has shape %s, but must hold keys and values", KILN_SHAPE_TEXT(past));
    kiln_view parts[3];
    for (int64_t i = 0, start = 0; i < 3; start += widths.at[i++]) {
        parts[i] = kiln_split_heads(b, kiln_slice(b, all, 2, start, widths.at[i]), heads, "the projection");
        if (i > 0 && past.block) parts[i] = kiln_after_past(b, kiln_pick(b, past, 0, i - 1), parts[i]);
    }
    kiln_attending a = {parts[0], parts[1], parts[2]};
    attend(b, &a, kiln_optional_input(b, quantized ? 5 : 3), past.block ? past.shape[3] : 0, NULL);
    if (kiln_has_output(b, 1))
        kiln_output(b, 1, kiln_concat(b, (kiln_view[]){kiln_unsqueeze(b, a.k, 0), kiln_unsqueeze(b, a.v, 0)}, 2, 0));
}

/* MultiHeadAttention's query, key or value, with its bias, which starts at `*used`. */
static kiln_view projected_heads(kiln_builder *b, int index, int64_t *used) {
    static const char *const names[] = {"the query", "the key", "the value"};
    const int source = kiln_has_input(b, index) ? index : kiln_has_input(b, 1);
    kiln_view x = kiln_input(b, source);
    const bool cached = index > 0 && x.rank == 4; /* its bias was added when it was made */
    if (x.rank == 5)
        x = kiln_move_axis(b, kiln_pick(b, x, 3, index - source), 1, 2);
    else
        kiln_require(b, source == index, "%s is missing", names[index]);
    x = kiln_split_heads(b, x, kiln_required_int(b, "num_heads"), names[index]);
    const int64_t width = x.shape[1] * x.shape[3];
    *used += width;
    if (cached || !kiln_has_input(b, 3)) return x;
    const kiln_view bias = kiln_slice(b, kiln_input(b, 3), 0, *used - width, width);
    return kiln_affine(b, x, KILN_NO_VIEW, kiln_reshape(b, bias, KILN_INTS(x.shape[1], 1, x.shape[3])));
}

static void lower_multi_head_attention(kiln_builder *b) {
    refuse_input(b, 8, "past_sequence_length");
    refuse_input(b, 9, "cache_indirection");
    const kiln_view past = kiln_optional_input(b, 6);
    int64_t used = 0;
    kiln_attending a = {projected_heads(b, 0, &used)};
    a.k = kiln_after_past(b, past, projected_heads(b, 1, &used));
    a.v = kiln_after_past(b, kiln_optional_input(b, 7), projected_heads(b, 2, &used));
    kiln_view stages[KILN_SCORE_STAGES] = {0};
    attend(b, &a, kiln_optional_input(b, 4), past.block ? past.shape[2] : 0, kiln_has_output(b, 3) ? stages : NULL);
    kiln_output(b, 1, a.k);
    kiln_output(b, 2, a.v);
    kiln_output(b, 3, stages[KILN_SCORES_MASKED]);
}

/* Rotates by the rows at `positions` of the inputs `tables` and `tables` + 1. A lone position is the first token's. */
static kiln_view rotate_at(kiln_builder *b, kiln_view heads, kiln_view positions, int tables, bool interleaved) {
    if (kiln_elements(positions) == 1)
        positions =
            kiln_add(b, kiln_reshape(b, positions, KILN_INTS(1, 1)), kiln_iota(b, positions.type, heads.shape[2]));
    return kiln_rotate(b, heads, kiln_take(b, kiln_input(b, tables), positions, 0),
                       kiln_take(b, kiln_input(b, tables + 1), positions, 0), interleaved);
}

static void lower_rotary_embedding(kiln_builder *b) {
    refuse_attribute(b, "is_packed_batching");
    const kiln_view x = kiln_float_input(b, 0), table = kiln_input(b, 2);
    kiln_require_rank(b, table, 2, "cos_cache");
    const int64_t rotated = 2 * table.shape[1], stated = kiln_attr_int(b, "rotary_embedding_dim", 0);
    kiln_require(b, rotated && (!stated || stated == rotated),
                 "cos_cache's %lld angles do not suit rotary_embedding_dim", (long long)table.shape[1]);
    const int64_t heads = kiln_attr_int(b, "num_heads", 0);
    kiln_view y = kiln_split_heads(b, x, heads || x.rank != 3 ? heads : x.shape[2] / rotated, "the input");
    y = rotate_at(b, y, kiln_input(b, 1), 2, kiln_attr_int(b, "interleaved", 0));
    kiln_output(b, 0, x.rank == 3 ? kiln_join_heads(b, y) : y);
}

static kiln_attending grouped_heads(kiln_builder *b) {
    const int64_t heads = kiln_required_int(b, "num_heads"), shared = kiln_required_int(b, "kv_num_heads");
    if (kiln_has_input(b, 1))
        return (kiln_attending){kiln_split_heads(b, kiln_input(b, 0), heads, "the query"),
                                kiln_split_heads(b, kiln_input(b, 1), shared, "the key"),
                                kiln_split_heads(b, kiln_input(b, 2), shared, "the value")};
    const kiln_view all =
        kiln_split_heads(b, kiln_input(b, 0), kiln_size_add(b, heads, kiln_size_mul(b, shared, 2)), "the query");
    const kiln_view q = kiln_slice(b, all, 1, 0, heads), k = kiln_slice(b, all, 1, heads, shared);
    return (kiln_attending){q, k, kiln_slice(b, all, 1, heads + shared, shared)};
}

/* At least `total` tokens: for each sample, the first `before` of the optional `past`, then `fresh`, then zeros.
 */
static kiln_view update_cache(kiln_builder *b, kiln_view past, kiln_view fresh, kiln_view before, int64_t total) {
    const int64_t held = past.block ? past.shape[2] : 0, all = held + fresh.shape[2];
    if (fresh.shape[0] == 1 && all == total) return kiln_after_past(b, past, fresh); /* there is no padding */
    if (held >= total && kiln_is_overwritten(b, past)) /* what follows the new tokens is then left as it is */
        return kiln_scatter(b, KILN_REPLACE, past, kiln_add(b, before, kiln_positions(b, KILN_I32, fresh, 2)), fresh,
                            2);
    const int64_t capacity = kiln_max(total, held);
    const kiln_view slots = kiln_along(b, kiln_iota(b, KILN_I32, capacity), 2, 4);
    kiln_view source = kiln_select(b, kiln_binary(b, KILN_OP_LESS, slots, before), slots,
                                   kiln_plus(b, kiln_sub(b, slots, before), (double)held));
    const kiln_view used = kiln_below(b, source, (double)all);
    source = kiln_broadcast(b, kiln_clip(b, source, 0, (double)all - 1),
                            KILN_INTS(fresh.shape[0], fresh.shape[1], capacity, fresh.shape[3]));
    return kiln_select(b, used, kiln_gather(b, kiln_after_past(b, past, fresh), source, 2), kiln_number(b, fresh, 0));
}

static void lower_group_query_attention(kiln_builder *b) {
    refuse_attribute(b, "kv_cache_bit_width");
    refuse_attribute(b, "sliding_window_cache");
    kiln_attending a = grouped_heads(b);
    const kiln_view past = kiln_optional_input(b, 3);
    if (past.block) kiln_require_rank(b, past, 4, "past_key");
    const int64_t tokens = a.q.shape[2], total = kiln_read_int(b, kiln_input(b, 6));
    kiln_require(b, total >= tokens && total <= INT32_MAX, "total_sequence_length = %lld is out of range",
                 (long long)total);
    const kiln_view lengths = kiln_plus(b, kiln_per_sample(b, kiln_input(b, 5), &a, "seqlens_k"), 1);
    /* A first prompt starts at 0, however much of it is padding. */
    const kiln_view before =
        total == tokens ? kiln_filled(b, KILN_I32, KILN_SHAPE_OF(lengths), 0) : kiln_plus(b, lengths, -(double)tokens);
    if (kiln_attr_int(b, "do_rotary", 0)) {
        const kiln_view natural =
            kiln_add(b, kiln_regroup(b, before, 1, 4, KILN_INTS(1)), kiln_iota(b, KILN_I32, tokens));
        const kiln_view positions = kiln_has_input(b, 9) ? kiln_input(b, 9) : natural;
        a.q = rotate_at(b, a.q, positions, 7, kiln_attr_int(b, "rotary_interleaved", 0));
        a.k = rotate_at(b, a.k, positions, 7, kiln_attr_int(b, "rotary_interleaved", 0));
    }
    const kiln_view keys = update_cache(b, past, a.k, before, total);
    const kiln_view values = update_cache(b, kiln_optional_input(b, 4), a.v, before, total);
    a.k = kiln_slice(b, keys, 2, 0, total);
    a.v = kiln_slice(b, values, 2, 0, total);
    a.scale = kiln_attr_float(b, "scale", 0);
    a.softcap = kiln_attr_float(b, "softcap", 0);
    a.sink = kiln_optional_input(b, 11);
    if (!a.sink.block && kiln_attr_int(b, "smooth_softmax", 0) == 1)
        a.sink = kiln_filled(b, a.q.type, KILN_INTS(a.q.shape[1]), 0);

    const int64_t window = kiln_attr_int(b, "local_window_size", -1); /* it counts the query's own token */
    a.guarded = window > 0;
    kiln_mask_add(b, &a, kiln_optional_input(b, 10));
    kiln_mask_unless(b, &a, kiln_binary(b, KILN_OP_LESS, kiln_key_positions(b, &a), lengths), -INFINITY);
    kiln_mask_band(b, &a, before, window > 0 ? window - 1 : -1, kiln_attr_int(b, "causal", 1) ? 0 : -1);
    kiln_output(b, 0, kiln_join_heads(b, kiln_attend(b, &a, NULL)));
    kiln_output(b, 1, keys);
    kiln_output(b, 2, values);
    if (kiln_has_output(b, 3)) kiln_unsupported(b, "the output output_qk is not supported");
}

static const kiln_op rows[] = {
    {"Attention", 1, 2, 7, lower_attention},
    {"GroupQueryAttention", 1, 1, 12, lower_group_query_attention},
    {"MultiHeadAttention", 1, 1, 10, lower_multi_head_attention},
    {"QAttention", 1, 5, 9, lower_attention, true},
    {"RotaryEmbedding", 1, 4, 4, lower_rotary_embedding},
};
KILN_OP_FAMILY(kiln_fused_attention_ops, "com.microsoft", rows);
