/* What the attention operators of every domain share. Heads are [batch, heads, tokens, width]. */
#pragma once

#include "ops/expression.h"

/* [batch, tokens, heads * width] as heads, and back. An array of rank 4 is taken to be heads already. */
kiln_view kiln_split_heads(kiln_builder *b, kiln_view x, int64_t heads, const char *name);
kiln_view kiln_join_heads(kiln_builder *b, kiln_view x);
/* The optional `past` and then x, along the tokens. */
kiln_view kiln_after_past(kiln_builder *b, kiln_view past, kiln_view x);

/* Rotates pairs among the first 2 * n elements of each head, by angles whose tables are [batch or 1, tokens, n]. */
kiln_view kiln_rotate(kiln_builder *b, kiln_view heads, kiln_view cosines, kiln_view sines, bool interleaved);

typedef struct kiln_attending {
    kiln_view q, k, v; /* k and v may have fewer heads, each serving neighbouring ones of q */
    kiln_view mask;    /* optional; added to the scores */
    kiln_view sink;    /* optional; a further score for each head, whose share of the softmax is dropped */
    double scale;      /* 0 for 1 / sqrt(width) */
    double softcap;    /* 0 for none */
    bool guarded;      /* a query whose keys are all masked by -infinity gives 0, not NaN */
} kiln_attending;

/* An optional i32 or i64 number for each sample, as i32 [batch, 1, 1, 1]. */
kiln_view kiln_per_sample(kiln_builder *b, kiln_view numbers, const kiln_attending *a, const char *name);
/* Each key's position, as i32 [1, 1, 1, keys]. */
kiln_view kiln_key_positions(kiln_builder *b, const kiln_attending *a);
/* Adds to the mask: `bias`, or `penalty` wherever `allowed` is false. */
void kiln_mask_add(kiln_builder *b, kiln_attending *a, kiln_view bias);
void kiln_mask_unless(kiln_builder *b, kiln_attending *a, kiln_view allowed, double penalty);
/* Lets query i, which stands at position first + i, see only so many keys before and after it. -1 is no limit. */
void kiln_mask_band(kiln_builder *b, kiln_attending *a, kiln_view first, int64_t before, int64_t after);

typedef enum kiln_score_stage {
    KILN_SCORES_SCALED,
    KILN_SCORES_CAPPED,
    KILN_SCORES_MASKED,
    KILN_SCORES_NORMALIZED,
    KILN_SCORE_STAGES
} kiln_score_stage;

/* The result, as heads of q's type. `stages`, unless NULL, receives the scores as they are at each stage. */
kiln_view kiln_attend(kiln_builder *b, const kiln_attending *a, kiln_view *stages);
