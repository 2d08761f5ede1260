/* Attention and rotary embeddings. */
#include "ops/attention.h"

#include <math.h>

kiln_view kiln_split_heads(kiln_builder *b, kiln_view x, int64_t heads, const char *name) {
    if (x.rank == 4) return x;
    kiln_require_rank(b, x, 3, name);
    kiln_require(b, heads >= 1 && x.shape[2] % heads == 0, "%s's width of %lld cannot be split into %lld heads", name,
                 (long long)x.shape[2], (long long)heads);
    return kiln_move_axis(b, kiln_regroup(b, x, 2, 3, KILN_INTS(heads, x.shape[2] / heads)), 2, 1);
}

kiln_view kiln_join_heads(kiln_builder *b, kiln_view x) {
    return kiln_regroup(b, kiln_move_axis(b, x, 1, 2), 2, 4, KILN_INTS(x.shape[1] * x.shape[3]));
}

kiln_view kiln_after_past(kiln_builder *b, kiln_view past, kiln_view x) {
    return past.block ? kiln_concat(b, (kiln_view[]){past, x}, 2, 2) : x;
}

kiln_view kiln_rotate(kiln_builder *b, kiln_view heads, kiln_view cosines, kiln_view sines, bool interleaved) {
    kiln_require_rank(b, cosines, 3, "the table of cosines");
    kiln_require_shape(b, sines, KILN_SHAPE_OF(cosines), "the table of sines");
    const int64_t pairs = cosines.shape[2], width = heads.shape[3];
    kiln_require(b, 2 * pairs <= width, "%lld pairs do not fit a head of %lld", (long long)pairs, (long long)width);
    /* With each pair's members along an axis of their own, a flip swaps them, and one map does it all. */
    const int members = interleaved ? 4 : 3;
    kiln_view x = kiln_widen(b, kiln_slice(b, heads, 3, 0, 2 * pairs));
    x = kiln_regroup(b, x, 3, 4, interleaved ? KILN_INTS(pairs, 2) : KILN_INTS(2, pairs));
    const kiln_view signs = kiln_cast(b, kiln_constant(b, KILN_F32, KILN_INTS(2), (float[]){-1, 1}), x.type);
    cosines = kiln_unsqueeze(b, kiln_unsqueeze(b, cosines, 1), members);
    sines = kiln_unsqueeze(b, kiln_unsqueeze(b, kiln_cast(b, sines, x.type), 1), members);
    const kiln_view crossed =
        kiln_affine(b, kiln_flip(b, x, members), kiln_mul(b, sines, kiln_along(b, signs, members, 5)), KILN_NO_VIEW);
    x = kiln_regroup(b, kiln_cast(b, kiln_affine(b, x, cosines, crossed), heads.type), 3, 5, KILN_INTS(2 * pairs));
    if (2 * pairs == width) return x;
    return kiln_concat(b, (kiln_view[]){x, kiln_slice(b, heads, 3, 2 * pairs, width - 2 * pairs)}, 2, 3);
}

kiln_view kiln_per_sample(kiln_builder *b, kiln_view numbers, const kiln_attending *a, const char *name) {
    if (!numbers.block) return numbers;
    kiln_require(b, kiln_elements(numbers) == a->q.shape[0], "%s has shape %s, but the batch is of %lld", name,
                 KILN_SHAPE_TEXT(numbers), (long long)a->q.shape[0]);
    return kiln_reshape(b, kiln_cast(b, numbers, KILN_I32), KILN_INTS(a->q.shape[0], 1, 1, 1));
}

kiln_view kiln_key_positions(kiln_builder *b, const kiln_attending *a) {
    return kiln_along(b, kiln_iota(b, KILN_I32, a->k.shape[2]), 3, 4);
}

void kiln_mask_add(kiln_builder *b, kiln_attending *a, kiln_view bias) {
    if (!bias.block) return;
    kiln_require(b, bias.rank <= 4, "the mask has rank %d, which is more than the scores' 4", bias.rank);
    bias = kiln_cast(b, bias, kiln_type_compute(a->q.type));
    while (bias.rank < 4) bias = kiln_unsqueeze(b, bias, 0);
    a->mask = a->mask.block ? kiln_add(b, a->mask, bias) : bias;
}

void kiln_mask_unless(kiln_builder *b, kiln_attending *a, kiln_view allowed, double penalty) {
    const kiln_type type = kiln_type_compute(a->q.type);
    kiln_mask_add(b, a, kiln_select(b, allowed, kiln_scalar(b, type, 0), kiln_scalar(b, type, penalty)));
}

void kiln_mask_band(kiln_builder *b, kiln_attending *a, kiln_view first, int64_t before, int64_t after) {
    kiln_require(b, before >= -1 && after >= -1, "a window's size must be -1 or more");
    if (before < 0 && after < 0) return;
    const kiln_view queries = kiln_add(b, kiln_positions(b, KILN_I32, a->q, 2), first);
    const kiln_view lead = kiln_sub(b, kiln_key_positions(b, a), queries);
    const double least = -(double)(before < 0 ? INT32_MAX : kiln_min(before, INT32_MAX));
    const double most = (double)(after < 0 ? INT32_MAX : kiln_min(after, INT32_MAX));
    kiln_mask_unless(b, a, kiln_binary(b, KILN_OP_EQUAL, lead, kiln_clip(b, lead, least, most)), -INFINITY);
}

static void check_heads(kiln_builder *b, const kiln_attending *a) {
    const kiln_view q = a->q, k = a->k, v = a->v;
    kiln_require(b, q.rank == 4 && k.rank == 4 && v.rank == 4, "the queries, keys and values must have rank 4");
    kiln_require(b, kiln_type_is_float(q.type), "the queries are not floats");
    kiln_require(b, k.shape[1] >= 1 && q.shape[1] % k.shape[1] == 0, "%lld heads cannot share %lld heads of keys",
                 (long long)q.shape[1], (long long)k.shape[1]);
    kiln_require_shape(b, k, KILN_INTS(q.shape[0], k.shape[1], k.shape[2], q.shape[3]), "the array of keys");
    kiln_require_shape(b, v, KILN_INTS(q.shape[0], k.shape[1], k.shape[2], v.shape[3]), "the array of values");
}

/* [batch, heads, ...] -> [batch, heads of keys, heads that share one, ...] */
static kiln_view by_key_head(kiln_builder *b, const kiln_attending *a, kiln_view x) {
    x = kiln_cast(b, x, kiln_type_compute(a->q.type));
    return kiln_regroup(b, x, 1, 2, KILN_INTS(a->k.shape[1], x.shape[1] / a->k.shape[1]));
}

static kiln_view by_head(kiln_builder *b, const kiln_attending *a, kiln_view x) {
    return kiln_regroup(b, x, 1, 3, KILN_INTS(a->q.shape[1]));
}

static double scale_of(const kiln_attending *a) {
    return a->scale != 0 ? a->scale : 1 / sqrt((double)kiln_max(a->q.shape[3], 1));
}

static kiln_view scores_of(kiln_builder *b, const kiln_attending *a) {
    const kiln_view products = kiln_matmul(b, by_key_head(b, a, a->q), kiln_transposed(b, by_key_head(b, a, a->k)));
    return by_head(b, a, kiln_scaled(b, products, scale_of(a)));
}

static kiln_view weighted_values(kiln_builder *b, const kiln_attending *a, kiln_view weights) {
    return by_head(b, a, kiln_matmul(b, by_key_head(b, a, weights), by_key_head(b, a, a->v)));
}

static kiln_view guard(kiln_builder *b, const kiln_attending *a, kiln_view rows) {
    if (!a->guarded || !a->mask.block) return rows;
    const kiln_view blind = kiln_equals(b, kiln_reduce(b, KILN_MAXIMUM, a->mask, 1U << 3), -INFINITY);
    return kiln_select(b, blind, kiln_number(b, rows, 0), rows);
}

static kiln_view softmax_with_sink(kiln_builder *b, const kiln_attending *a, kiln_view scores) {
    if (!a->sink.block) return kiln_normalize(b, KILN_SOFTMAX, scores, 3, 4, 0);
    const kiln_view sink =
        kiln_broadcast(b, kiln_per_channel(b, kiln_cast(b, a->sink, scores.type), scores, "head_sink"),
                       KILN_INTS(scores.shape[0], scores.shape[1], scores.shape[2], 1));
    const kiln_view all = kiln_concat(b, (kiln_view[]){scores, sink}, 2, 3);
    return kiln_slice(b, kiln_normalize(b, KILN_SOFTMAX, all, 3, 4, 0), 3, 0, scores.shape[3]);
}

static kiln_view attend_in_stages(kiln_builder *b, const kiln_attending *a, kiln_view *stages) {
    kiln_view scores = stages[KILN_SCORES_SCALED] = scores_of(b, a);
    if (a->softcap > 0)
        scores = kiln_times(b, kiln_unary(b, KILN_OP_TANH, kiln_times(b, scores, 1 / a->softcap)), a->softcap);
    stages[KILN_SCORES_CAPPED] = scores;
    scores = stages[KILN_SCORES_MASKED] = kiln_affine(b, scores, KILN_NO_VIEW, a->mask);
    scores = stages[KILN_SCORES_NORMALIZED] = guard(b, a, softmax_with_sink(b, a, scores));
    for (int i = 0; i < KILN_SCORE_STAGES; i++) stages[i] = kiln_cast(b, stages[i], a->q.type);
    return weighted_values(b, a, scores);
}

kiln_view kiln_attend(kiln_builder *b, const kiln_attending *a, kiln_view *stages) {
    check_heads(b, a);
    kiln_view unused[KILN_SCORE_STAGES], mask = a->mask;
    if (stages || a->softcap > 0 || a->sink.block || !a->k.shape[2])
        return kiln_cast(b, attend_in_stages(b, a, stages ? stages : unused), a->q.type);
    if (mask.block) {
        mask = kiln_broadcast(b, mask, KILN_INTS(a->q.shape[0], a->q.shape[1], a->q.shape[2], a->k.shape[2]));
        mask = by_key_head(b, a, mask);
    }
    const kiln_view y =
        kiln_attention(b, by_key_head(b, a, a->q), by_key_head(b, a, a->k), by_key_head(b, a, a->v), mask, scale_of(a));
    return kiln_cast(b, guard(b, a, by_head(b, a, y)), a->q.type);
}

/* A mask that is shorter than the keys hides the rest of them. */
static void add_given_mask(kiln_builder *b, kiln_attending *a, kiln_view mask) {
    if (mask.type == KILN_BOOL)
        kiln_mask_unless(b, a, mask, -INFINITY);
    else
        kiln_mask_add(b, a, mask);
    const int64_t none[4] = {0}, missing[4] = {[3] = a->k.shape[2] - a->mask.shape[3]};
    if (missing[3] > 0 && (kiln_opset(b) >= 24 || a->mask.shape[3] != 1) && mask.rank)
        a->mask = kiln_pad(b, a->mask, none, missing, kiln_number(b, a->mask, -INFINITY));
}

static kiln_score_stage wanted_stage(kiln_builder *b, const kiln_attending *a) {
    const int64_t mode = kiln_attr_int(b, "qk_matmul_output_mode", 0);
    kiln_require(b, mode >= 0 && mode < KILN_SCORE_STAGES, "qk_matmul_output_mode must be 0, 1, 2 or 3");
    /* As opsets 23 and 24 were first published, mode 1 meant "with the mask". It was later corrected to "after the
     * soft cap", which a node that has none would not ask for. */
    if (mode == KILN_SCORES_CAPPED && a->softcap <= 0 && kiln_opset(b) < 25) return KILN_SCORES_MASKED;
    return (kiln_score_stage)mode;
}

static void lower_attention(kiln_builder *b) {
    const int64_t key_heads = kiln_attr_int(b, "kv_num_heads", 0);
    const kiln_view past = kiln_optional_input(b, 4);
    kiln_require(b, kiln_has_input(b, 4) == kiln_has_input(b, 5), "past_key and past_value must be given together");
    kiln_attending a = {
        .q = kiln_split_heads(b, kiln_input(b, 0), kiln_attr_int(b, "q_num_heads", 0), "Q"),
        .k = kiln_after_past(b, past, kiln_split_heads(b, kiln_input(b, 1), key_heads, "K")),
        .v = kiln_after_past(b, kiln_optional_input(b, 5), kiln_split_heads(b, kiln_input(b, 2), key_heads, "V")),
        .scale = kiln_attr_float(b, "scale", 0),
        .softcap = kiln_attr_float(b, "softcap", 0),
    };
    if (kiln_has_attr(b, "scale") && a.scale == 0) a.q = kiln_times(b, a.q, 0);
    if (kiln_has_input(b, 3)) add_given_mask(b, &a, kiln_input(b, 3));

    kiln_view first = kiln_scalar_int(b, KILN_I32, past.block ? past.shape[2] : 0);
    const kiln_view lengths = kiln_per_sample(b, kiln_optional_input(b, 6), &a, "nonpad_kv_seqlen");
    if (lengths.block) {
        kiln_require(b, !past.block, "nonpad_kv_seqlen cannot be given with past_key");
        kiln_mask_unless(b, &a, kiln_binary(b, KILN_OP_LESS, kiln_key_positions(b, &a), lengths), -INFINITY);
        first = kiln_plus(b, lengths, -(double)a.q.shape[2]);
    }
    const int64_t before = kiln_attr_int(b, "left_window_size", -1);
    a.guarded = a.mask.block || before >= 0;
    kiln_mask_band(b, &a, first, before,
                   kiln_attr_int(b, "is_causal", 0) ? 0 : kiln_attr_int(b, "right_window_size", -1));

    const kiln_score_stage stage = wanted_stage(b, &a);
    kiln_view stages[KILN_SCORE_STAGES] = {0};
    const kiln_view y = kiln_attend(b, &a, kiln_has_output(b, 3) ? stages : NULL);
    kiln_output(b, 0, kiln_input(b, 0).rank == 3 ? kiln_join_heads(b, y) : y);
    kiln_output(b, 1, a.k);
    kiln_output(b, 2, a.v);
    kiln_output(b, 3, stages[stage]);
}

static void lower_rotary_embedding(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), heads = kiln_split_heads(b, x, kiln_attr_int(b, "num_heads", 0), "X");
    kiln_view tables[] = {kiln_input(b, 1), kiln_input(b, 2)};
    for (int i = 0; i < 2 && kiln_has_input(b, 3); i++) tables[i] = kiln_take(b, tables[i], kiln_input(b, 3), 0);
    kiln_require_rank(b, tables[0], 3, "the table of cosines");
    const int64_t stated = kiln_attr_int(b, "rotary_embedding_dim", 0), rotated = stated ? stated : heads.shape[3];
    kiln_require(b, 2 * tables[0].shape[2] == rotated, "cos_cache has %lld angles, but %lld elements are rotated",
                 (long long)tables[0].shape[2], (long long)rotated);
    const kiln_view y = kiln_rotate(b, heads, tables[0], tables[1], kiln_attr_int(b, "interleaved", 0));
    kiln_output(b, 0, x.rank == 3 ? kiln_join_heads(b, y) : y);
}

static kiln_view modified(kiln_builder *b, const char *name, kiln_view x) {
    const kiln_attribute *modifier = kiln_attr(b, name, KILN_ATTRIBUTE_GRAPH);
    if (!modifier) return x;
    kiln_require(b, modifier->graph->inputs.count == 1 && modifier->graph->outputs.count == 1,
                 "%s must have one input and one output", name);
    kiln_item given = {.kind = KILN_ARRAY, .array = kiln_cast(b, x, kiln_attr_type(b, "softmax_precision", x.type))};
    kiln_item result = {0};
    kiln_lower_graph(b, modifier->graph, &given, &result);
    kiln_require(b, result.kind == KILN_ARRAY, "%s's result is not an array", name);
    kiln_require_shape(b, result.array, KILN_SHAPE_OF(x), name);
    return kiln_cast(b, result.array, x.type);
}

static void lower_flex_attention(kiln_builder *b) {
    const kiln_attending a = {kiln_input(b, 0), kiln_input(b, 1), kiln_input(b, 2),
                              .scale = kiln_attr_float(b, "scale", 0)};
    check_heads(b, &a);
    const kiln_view weights = softmax_with_sink(b, &a, modified(b, "score_mod", scores_of(b, &a)));
    kiln_output(b, 0, kiln_cast(b, weighted_values(b, &a, modified(b, "prob_mod", weights)), a.q.type));
}

static const kiln_op rows[] = {
    {"Attention", 23, 3, 7, lower_attention},
    {"RotaryEmbedding", 23, 3, 4, lower_rotary_embedding},
};
KILN_OP_FAMILY(kiln_attention_ops, "", rows);

static const kiln_op preview_rows[] = {{"FlexAttention", 1, 3, 3, lower_flex_attention}};
KILN_OP_FAMILY(kiln_preview_attention_ops, "ai.onnx.preview", preview_rows);
