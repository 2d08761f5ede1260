/* Attention within windows of a feature map.
 *
 * A partition is a table of pixel numbers, which libkiln computes while planning. One gather then takes the place of a
 * roll and a window partition, and another of their reverses. Shifted windows need no mask: the partial windows along
 * the edges are groups of their own, with fewer tokens. */
#pragma once

#include "checkpoint/layers.h"

/* Windows of one shape. */
typedef struct ck_window_group {
    ck_value pixels;  /* int32 [windows, tokens] */
    ck_value offsets; /* int32 [tokens, tokens]: each pair's row in a table of relative position biases */
} ck_window_group;

typedef struct ck_windows {
    int64_t height, width; /* of a whole window */
    int count;
    ck_window_group groups[9];
    ck_value places; /* int32 [N, H, W]: each pixel's place among all the groups' tokens */
} ck_windows;

/* For feature maps of x's size, which is a multiple of the window's. Shifted ones start half a window in. */
ck_windows ck_make_windows(ck_value x, int64_t height, int64_t width, bool shifted);
/* Each window has `side` x `side` pixels, spread evenly over the whole map. */
ck_windows ck_make_grid(ck_value x, int64_t side);
/* Each window has the pixels that lie a multiple of `step` apart. For channel attention only. */
ck_windows ck_make_phases(ck_value x, int64_t step);

/* A [heads, rows] table of biases, from a weight of [rows, heads]. */
ck_value ck_bias_table(ck_module m, const char *name, int64_t rows, int64_t *heads);

typedef struct ck_qkv {
    ck_value q, k, v;
} ck_qkv;

static inline ck_qkv ck_split_qkv(ck_value x) {
    const ck_value q = ck_chunk(x, 0, 3), k = ck_chunk(x, 1, 3);
    return (ck_qkv){q, k, ck_chunk(x, 2, 3)};
}

/* Multi-head attention among each window's pixels. `table` may be absent. */
ck_value ck_window_attention(const ck_windows *windows, ck_qkv x, int64_t heads, ck_value table);
/* The queries' windows are unshifted, and each attends to a larger one around it, with zeros outside the map. */
ck_windows ck_make_overlapping_windows(ck_value x, int64_t side, int64_t outer_side);
ck_value ck_overlapping_attention(const ck_windows *windows, const ck_windows *outer, ck_qkv x, int64_t heads,
                                  ck_value table);
/* Restormer's transposed attention, among channels, by their cosine similarity over a window; or with NULL `windows`,
 * over the whole map. The module has a "temperature" for each head. */
ck_value ck_channel_attention(ck_module m, const ck_windows *windows, ck_qkv x);
