/* Layouts for Arm's matrix instructions, SMMLA and BFMMLA. Each multiplies two words of two rows of A by two words of
 * two columns of B, and adds to a 2x2 block of sums. */
#pragma once

#include "kernels/cpu/simd/bytes.h"

#ifdef __aarch64__
INLINE words load_row_pair(const void *first, const void *second) {
    return (words)vcombine_u8(vld1_u8(first), vld1_u8(second));
}

/* From a word of four columns in each vector, to both words of two columns in each. */
INLINE void pair_columns(words *two) {
    const uint32x4_t first = (uint32x4_t)two[0], second = (uint32x4_t)two[1];
    two[0] = (words)vzip1q_u32(first, second);
    two[1] = (words)vzip2q_u32(first, second);
}

/* Row `r` of vector `v`, where each two rows have the blocks of every vector's first two columns, and then those of
 * every vector's last two. */
INLINE words row_of_blocks(const words *blocks, int r, int v, int vectors) {
    const uint64x2_t left = (uint64x2_t)blocks[(r & ~1) * vectors + v],
                     right = (uint64x2_t)blocks[(r | 1) * vectors + v];
    return (words)(r % 2 ? vzip2q_u64(left, right) : vzip1q_u64(left, right));
}
#endif
