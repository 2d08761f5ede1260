/* All that differs between the integer dot-product instructions. A 32-bit lane holds GROUP values of A, each in the low
 * byte of its part. Without an instruction for four bytes, two are widened to 16 bits: x86's vpmaddubsw would
 * saturate. */
#pragma once

#include "kernels/cpu/simd/bytes.h"

#ifndef KILN_DOT
#define KILN_DOT baseline
#endif
#define PER_DOT(name) ISA_EXPAND(name, KILN_DOT)

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define GROUP 4
#else
#define GROUP 2
#endif

#ifdef __aarch64__
#define SIGNED_INT8 true
#else
#define SIGNED_INT8 false
#endif

enum { VALUE_BITS = 32 / GROUP, WEIGHT_BYTES = LANES * GROUP };

/* A group of weights for each lane, in the form that add_dots() takes. */
INLINE words load_weights(const int8_t *from) {
#if GROUP == 4
    return words_load(from);
#elif defined(__AVX512F__)
    return (words)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
#elif defined(__AVX2__)
    return (words)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
#elif defined(__x86_64__)
    const __m128i bytes = _mm_loadl_epi64((const __m128i *)from);
    return (words)_mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8);
#elif defined(__aarch64__)
    return (words)vcombine_s8(vld1_s8(from), vdup_n_s8(0));
#else
    words pairs;
    for (int i = 0; i < LANES; i++) pairs[i] = (uint16_t)from[2 * i] | (uint32_t)(uint16_t)from[2 * i + 1] << 16;
    return pairs;
#endif
}

/* GCC copies each accumulator in and out of a register around the intrinsics for VNNI. */
INLINE words add_dots(words sums, words quantized, words weights) {
#if defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(quantized), "v"(weights));
    return sums;
#elif defined(__AVXVNNI__)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(quantized), "x"(weights));
    return sums;
#elif defined(__AVX512F__)
    return sums + (words)_mm512_madd_epi16((__m512i)quantized, (__m512i)weights);
#elif defined(__AVX2__)
    return sums + (words)_mm256_madd_epi16((__m256i)quantized, (__m256i)weights);
#elif defined(__x86_64__)
    return sums + (words)_mm_madd_epi16((__m128i)quantized, (__m128i)weights);
#elif defined(__ARM_FEATURE_DOTPROD)
    return (words)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)quantized);
#elif defined(__aarch64__)
    return (words)vpadalq_s16((int32x4_t)sums,
                              vmull_s8(vmovn_s16((int16x8_t)quantized), vget_low_s8((int8x16_t)weights)));
#else
    return sums + (quantized & UINT16_MAX) * (words)((vec_mask)(weights << 16) >> 16) +
           (quantized >> 16) * (words)((vec_mask)weights >> 16);
#endif
}

/* The same, with one word of A broadcast to every lane. As a float, it is loaded straight into a vector register. */
INLINE words add_dots_of_lane(words sums, float lane, words weights) {
#if defined(__ARM_FEATURE_DOTPROD)
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(weights), "w"(lane));
    return sums;
#else
    return add_dots(sums, words_splat_lane(lane), weights);
#endif
}

INLINE words add_dots_of_word(words sums, const char *quantized, words weights) {
    return add_dots_of_lane(sums, *(const unaligned_float *)quantized, weights);
}

/* A word whose every element is this value. */
INLINE uint32_t repeat_int8(uint8_t q8) { return q8 * (GROUP == 4 ? 0x01010101U : 0x00010001U); }

/* The accumulators' initial values for a panel's `vector`, which subtract A's zero point. */
INLINE words first_sums(const int8_t *panel, int vector, int32_t zero) {
    return words_load(panel + vector * sizeof(words)) * -(uint32_t)zero;
}

void PER_DOT(depthwise)(const kiln_dot_stencil *stencil);
void PER_DOT(pair_steps)(int8_t *weights, int64_t runs, int64_t steps, int64_t padded_width);
void PER_DOT(multiply_int8)(const kiln_int8_gemm *gemm);
void PER_DOT(quantize_blocks)(const float *x, int64_t blocks, int64_t block_size, kiln_int8_run *out, int planes);
void PER_DOT(multiply_blocks)(const kiln_block_matmul *matmul);
