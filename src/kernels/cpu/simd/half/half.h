/* All that differs between the 16-bit multiply instructions. */
#pragma once

#include "kernels/cpu/costs.h"
#include "kernels/cpu/half_isa.h"
#include "kernels/cpu/simd/mmla.h"

#ifndef KILN_HALF
#define KILN_HALF baseline
#endif
#define PER_HALF(name) ISA_EXPAND(name, KILN_HALF)

/* A row is in doubt if all its sums are under FAINT times the largest possible. The sums of FLUSH_WORDS words at a time
 * are added up in f32. */
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
enum { STEP_WORDS = 2, FLUSH_WORDS = 0, LARGEST_TILE = 0 };
#define NORM 1.0F
#define HEADROOM 1.0F
#define FAINT 0.0F
#define SECONDS_PER_MULTIPLY KILN_COST_FMA_BF16
#elif defined(__aarch64__)
enum { STEP_WORDS = 1, FLUSH_WORDS = 64, LARGEST_TILE = 2 };
#define NORM 128.0F
#define HEADROOM 1.0F
#define FAINT 0x1p-20F
#define SECONDS_PER_MULTIPLY KILN_COST_FMA_FP16
#else
enum { STEP_WORDS = 1, FLUSH_WORDS = 0, LARGEST_TILE = 4 };
#define NORM 32760.0F
#define HEADROOM 1.99F
#define FAINT 0x1p-9F
#define SECONDS_PER_MULTIPLY KILN_COST_FMA_INT16
#endif

#ifdef __AVX512VNNI__
enum { CAN_PAIR = true };
#else
enum { CAN_PAIR = false };
#endif
enum {
    PAIRED_ROWS = KILN_HALF_PAIRED_ROWS,
    PAIRED_VECTORS = PANEL_VECTORS / 2
}; /* of a tile; the other vectors are multiplied as usual */

/* The low half of each lane gets the 16-bit form of x * gain. */
INLINE words round_lanes(vec x, vec gain) {
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    return (words)vmovl_u16((uint16x4_t)vcvt_bf16_f32(x * gain));
#elif defined(__aarch64__)
    return (words)vmovl_u16((uint16x4_t)vcvt_f16_f32(x * gain));
#else
    return (words)(x * gain + 0x1.8p23F);
#endif
}

/* The low halves of the first's lanes, and then of the second's. */
INLINE words join_low_halves(words first, words second) {
#if defined(__AVX512F__)
    const words even = (words)lane_numbers() * 0x00040004 + 0x00020000;
    return (words)_mm512_permutex2var_epi16((__m512i)first, (__m512i)even, (__m512i)second);
#elif defined(__AVX2__)
    const __m256i packed = _mm256_packus_epi32((__m256i)(first & UINT16_MAX), (__m256i)(second & UINT16_MAX));
    return (words)_mm256_permute4x64_epi64(packed, 0xD8);
#else
    return (words)vuzp1q_u16((uint16x8_t)first, (uint16x8_t)second);
#endif
}

/* Adds the products of both halves of each lane. GCC would copy each accumulator in and out of a register around the
 * intrinsics. */
INLINE words add_word_products(words sums, words a, words b) {
#if defined(__aarch64__)
    __asm__("fmla %0.8h, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
#elif defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(__AVXVNNI__)
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#else
    words products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=x"(products) : "x"(a), "x"(b));
#endif
    return sums;
}

/* Adds two words of each row of a paired tile. */
INLINE void add_paired_steps(words *sums, const char *const *a, int64_t k, const float *b) {
    typedef uint16_t halves __attribute__((vector_size(sizeof(vec))));
    words b0[PANEL_VECTORS], b1[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) b0[v] = words_load(b + v * LANES),
                                                     b1[v] = words_load(b + (PANEL_VECTORS + v) * LANES);
    UNROLLED for (int r = 0; r < PAIRED_ROWS; r++) {
        const unaligned_float *row = (const unaligned_float *)(a[r] + k);
        const words a0 = words_splat_lane(row[0]), a1 = words_splat_lane(row[1]);
        UNROLLED for (int v = 0; v < PAIRED_VECTORS; v++) {
            words *paired = &sums[r * PANEL_VECTORS + v], *usual = paired + PAIRED_VECTORS;
            const halves first = (halves)a0 + (halves)b1[v], second = (halves)a1 + (halves)b0[v];
            *usual = add_word_products(*usual, a0, b0[PAIRED_VECTORS + v]);
            *usual = add_word_products(*usual, a1, b1[PAIRED_VECTORS + v]);
            *paired = add_word_products(*paired, (words)first, (words)second);
        }
    }
}

/* Adds STEP_WORDS words of each row of A, from byte `k` on, times as many rows of B. */
INLINE void add_step(words *sums, const char *const *a, int64_t k, const float *b, int rows, int vectors) {
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    words pairs[KILN_TILE_ROWS / 2];
    UNROLLED for (int r = 0; r < rows; r += 2) pairs[r / 2] = load_row_pair(a[r] + k, a[r + 1] + k);
    UNROLLED for (int i = 0; i < 2 * vectors; i++) {
        const words columns = words_load(b + i * LANES);
        UNROLLED for (int r = 0; r < rows; r += 2) __asm__("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums[r * vectors + i]) :
                                                           "w"(pairs[r / 2]), "w"(columns));
    }
#else
    words columns[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) columns[v] = words_load(b + v * LANES);
    float factors[KILN_TILE_ROWS];
    UNROLLED for (int r = 0; r < rows; r++) {
        load_ahead(factors, a, k, r, rows);
        const words factor = words_splat_lane(factors[r]);
        UNROLLED for (int v = 0; v < vectors; v++) sums[r * vectors + v] =
            add_word_products(sums[r * vectors + v], factor, columns[v]);
    }
#endif
}

/* Puts the STEP_WORDS rows of a vector of B's columns in the order that add_step() reads. */
INLINE void arrange_step(words *step) {
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    pair_columns(step);
#else
    (void)step;
#endif
}

/* The sums of row `r` and vector `v`, from what add_step() left. */
INLINE vec sums_at(const words *sums, int r, int v, int vectors) {
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    return (vec)row_of_blocks(sums, r, v, vectors);
#elif defined(__aarch64__)
    const float16x8_t halves = (float16x8_t)sums[r * vectors + v];
    return vpaddq_f32(vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves));
#else
    return words_to_vec(sums[r * vectors + v]);
#endif
}

void PER_HALF(multiply_half)(const kiln_half_gemm *gemm, const kiln_tile_epilogue *post);
