/* Microkernels that multiply f32 operands in 16 bits: as int16 on x86, and as fp16 or bf16 on Arm. The files in
 * simd/half/ are built once for each such instruction, and fill a kiln_half_isa.
 *
 * Each row of A and each column of B is scaled to one Euclidean norm before it is rounded. By Cauchy-Schwarz no sum can
 * then overflow, and the error of an int16 result is about 1.2e-5 times the product of the two norms.
 *
 * Rounded operands lie in memory as 32-bit words, each with two neighbours along K. They are typed as floats, and
 * strides count words.
 *
 * With AVX-512, half of a panel's columns can be `paired`: they take two words at a time by Winograd's inner product
 * (see paired_isa.h). In integers that is exact, so long as an element of A plus one of B fits 16 bits. */
#pragma once

#include "base/math.h"
#include "kernels/cpu/costs.h"
#include "kernels/cpu/isa.h"

/* Pairing adds two elements, so each stays within half the norm: an energy is at least this times any square. */
#define KILN_PAIRED_ENERGY_PER_SQUARE 4.0F

#define KILN_HALF_MAX_DEPTH 768 /* of K that shares a scale */
#define KILN_HALF_PAIRED_ROWS 4 /* of a paired register tile */

typedef struct kiln_half_gemm {
    const float *a, *b;
    const float *row_scales, *column_scales;
    int64_t a_stride, scale_stride, rows, words, width;
    int64_t column;    /* the panel's first, in the epilogue's rectangle */
    const float *next; /* the next panel, to prefetch; or NULL */
    /* NULL, or a flag for each row. It is set to 1 if the row is not finite, or if all its results are so small beside
     * the operands' norms that rounding may have drowned them. */
    uint8_t *doubts;
    const uint32_t *row_corrections; /* as the scales, if it is paired. The columns' are the row before `b` */
} kiln_half_gemm;

typedef struct kiln_half_isa {
    int64_t step;     /* K is padded to a multiple of this */
    int largest_tile; /* for which Winograd's method is accurate enough */
    float norm;       /* of a rounded row or column */
    float headroom;   /* sums stay in range if a column's norm is this many times larger, so long as its elements fit */
    double seconds_per_multiply;

    /* Writes whole vectors of words and of scales. With `corrections`, the rows are fit for pairing. */
    void (*round_rows)(const float *in, int64_t stride, int64_t rows, int64_t depth, float *out, int64_t out_stride,
                       float *scales, uint32_t *corrections);
    /* For the next two, `width` is whole vectors. This adds each column's sum of squares to `energies`. */
    void (*add_energies)(const float *in, int64_t stride, int64_t rows, int64_t width, float *energies);
    /* `rows` may be some of the rows that `energies` were summed over, if they begin at a multiple of `step`. `out` may
     * be `in`. */
    void (*round_columns)(const float *in, int64_t stride, int64_t rows, int64_t width, const float *energies,
                          float *out, int64_t out_stride, float *scales);
    void (*multiply)(const kiln_half_gemm *gemm, const kiln_tile_epilogue *post);

    /* These are NULL if the set cannot pair. The first goes from one dense vector of columns, to a row of scales,
     * one of corrections, and the rows of words. */
    void (*round_paired_columns)(const float *in, int64_t rows, float *out, int64_t out_stride);
    /* Fills the row before a vector of rounded columns. */
    void (*correct_columns)(float *rounded, int64_t words, int64_t stride);
} kiln_half_isa;

extern const kiln_half_isa kiln_half_isa_avx2, kiln_half_isa_avx2_vnni, kiln_half_isa_avx512_vnni,
    kiln_half_isa_neon_fp16, kiln_half_isa_neon_bf16;

/* It has the lanes of kiln_isa_at(architecture). NULL if there is none, or if the step must stay in f32. Only a
 * `coarse` kernel, which does not magnify rounding errors, may get bf16. */
const kiln_half_isa *kiln_half_isa_for(kiln_multiplication allowed, uint32_t architecture, bool coarse);

static inline int64_t kiln_half_words(const kiln_half_isa *half, int64_t depth) {
    return ((depth + half->step - 1) & -half->step) / 2;
}

/* Only whole panels are paired. */
static inline bool kiln_half_can_pair(const kiln_half_isa *half, int64_t columns) {
    return half->round_paired_columns && columns >= KILN_MAX_PANEL_WIDTH;
}

static inline int64_t kiln_tile_rows(bool half_paired) { return half_paired ? KILN_HALF_PAIRED_ROWS : KILN_TILE_ROWS; }

static inline double kiln_half_multiply_seconds(const kiln_half_isa *half, bool paired) {
    if (!paired) return half->seconds_per_multiply;
    return KILN_COST_FMA_INT16_PAIRED * (kiln_idle_adders() != KILN_ADDERS_NONE ? 1 : 2);
}

/* For one row of A. */
static inline double kiln_half_rounding_seconds(int64_t depth, bool paired) {
    return (double)depth * KILN_COST_ROUND + (1 + paired) * KILN_COST_ROUND_ROW;
}

/* The rows before the words in a slice of a GEMM's packed panel. One packing serves with and without pairing. */
static inline int64_t kiln_half_head_rows(const kiln_half_isa *half) { return half->round_paired_columns ? 2 : 1; }

/* For rounded rows: an odd number of cache lines. */
static inline int64_t kiln_half_row_stride(int64_t depth) {
    return kiln_round_up(depth, 2 * KILN_MAX_LANES) / 2 | KILN_MAX_LANES;
}
