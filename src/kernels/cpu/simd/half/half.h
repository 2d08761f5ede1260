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

/* Adds STEP_WORDS words of each row of A, from byte `k` on, times as many rows of B. GCC would copy each accumulator
 * in and out of a register around the intrinsics. */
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
        UNROLLED for (int v = 0; v < vectors; v++) {
            words *sum = &sums[r * vectors + v];
#if defined(__aarch64__)
            __asm__("fmla %0.8h, %1.8h, %2.8h" : "+w"(*sum) : "w"(factor), "w"(columns[v]));
#elif defined(__AVX512VNNI__)
            __asm__("vpdpwssd %2, %1, %0" : "+v"(*sum) : "v"(factor), "v"(columns[v]));
#elif defined(__AVXVNNI__)
            __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(*sum) : "x"(factor), "x"(columns[v]));
#else
            words products;
            __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                    : "+x"(*sum), "=x"(products)
                    : "x"(factor), "x"(columns[v]));
#endif
        }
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
