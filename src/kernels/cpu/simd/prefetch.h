/* What a GEMM microkernel prefetches beside its own operands. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum { LINE_BYTES = 64 };

typedef struct progress {
    int64_t row;
    const kiln_epilogue_op *matrices; /* the first operation with an operand for each element, or the end */
    uintptr_t ahead, ahead_step;      /* what to prefetch, and how far that moves for each row of B */
} progress;

/* The next panel, if there is one, is prefetched once while `tiles` tiles read the rows of `b`. */
INLINE progress begin_panel(const kiln_tile_epilogue *post, const float *b, const float *next, int64_t vectors,
                            int64_t tiles) {
    progress at = {0, post->ops, (uintptr_t)(next ? next : b)};
    while (at.matrices < post->ops + post->op_count && !at.matrices->row_stride) at.matrices++;
    if (next) at.ahead_step = ((uint32_t)(vectors * sizeof(vec)) + (uint32_t)tiles - 1) / (uint32_t)tiles;
    return at;
}

INLINE void prefetch_panel(uintptr_t ahead, int vectors) {
    prefetch(ahead);
    if (vectors * sizeof(vec) > 2 * LINE_BYTES) prefetch(ahead + LINE_BYTES);
}

/* Where rows are not aligned, a tile's first cache line is the previous tile's last, so it asks for the lines' ends. */
INLINE void prefetch_tile(const float *first, int64_t stride, int rows, int vectors) {
    for (int r = 0; r < rows; r++) {
        UNROLLED for (size_t byte = 0; byte < vectors * sizeof(vec); byte += LINE_BYTES)
            prefetch((uintptr_t)(first + r * stride) + byte + LINE_BYTES - sizeof(float));
    }
}

/* Prefetches a tile's destination and its epilogue's operands while it is computed. */
INLINE void prefetch_epilogue(const kiln_tile_epilogue *post, const progress *at, int64_t column, int rows,
                              int vectors) {
    const int64_t row = at->row;
    prefetch_tile(post->out + row * post->row_stride + column, post->row_stride, rows, vectors);
    for (const kiln_epilogue_op *post_op = at->matrices, *end = post->ops + post->op_count; post_op < end; post_op++)
        if (post_op->row_stride)
            prefetch_tile(post_op->data + row * post_op->row_stride + column, post_op->row_stride, rows, vectors);
}
