/* An f32 GEMM for cores whose vector adders are apart from their FMA units, and so lie idle in the usual one.
 *
 * Winograd's inner product takes two terms in one multiplication and two additions:
 *
 *     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * The sums of the last two products, the corrections, belong to a row of A and to a column of B. The first third of K
 * is multiplied as usual and the other two are paired, which keeps both kinds of unit busy. Zen 4 cannot feed its
 * adders that fast, and does best with a `wide` tile, of which only half the columns are paired.
 *
 * The error is relative to the norms of the row and the column, so powers of two scale both norms to about 1. Where
 * results are small beside that, or the weights are sparse, kiln_isa.multiply() computes them instead. */
#pragma once

#include "kernels/cpu/isa.h"

#define KILN_PAIRED_MAX_DEPTH 384  /* of K that shares a scale */
#define KILN_PAIRED_ROW_FLOATS 400 /* a scaled row of A and a few numbers about it: an odd number of cache lines */
#define KILN_PAIRED_TILE_WIDTH 32
#define KILN_PAIRED_WIDE_ROWS 5
#define KILN_PAIRED_LEAST_ROWS 21 /* fewer are multiplied as usual, and need not be scaled */
#define KILN_PAIRED_HEAD_ROWS 2   /* a slice of a panel begins with its scales and corrections */

typedef struct kiln_paired_isa {
    /* Scales the `depth` rows after a slice's head in place, and fills in the head. */
    void (*scale_slice)(float *slice, int64_t depth, int64_t padded_width);
    void (*scale_rows)(const float *in, int64_t stride, int64_t rows, int64_t depth, float *out);
    /* `gemm` has A as it was, and B scaled. `post` has room for one more operation. */
    void (*multiply)(const kiln_gemm *gemm, const float *scaled_a, const kiln_tile_epilogue *post);
    void (*multiply_wide)(const kiln_gemm *gemm, const float *scaled_a, const kiln_tile_epilogue *post);
} kiln_paired_isa;

extern const kiln_paired_isa kiln_paired_isa_avx512;
