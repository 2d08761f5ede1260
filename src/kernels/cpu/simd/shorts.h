/* The vector layer's conversions between f32 and the 16-bit floats. */
#pragma once

#include "kernels/cpu/simd/bytes.h"

enum { EXPONENT_GAP = (127 - 15) << 23, DROPPED_BITS = 13 };

typedef uint16_t shorts __attribute__((vector_size(LANES * 2), aligned(2), may_alias));

/* From f16 or bf16. */
INLINE vec load_short(const uint16_t *from, kiln_type type) {
    const shorts x = *(const shorts *)from;
#if defined(__AVX512F__)
    return type == KILN_F16 ? (vec)_mm512_cvtph_ps((__m256i)x) : (vec)((words)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#elif defined(__AVX2__)
    return type == KILN_F16 ? (vec)_mm256_cvtph_ps((__m128i)x) : (vec)((words)_mm256_cvtepu16_epi32((__m128i)x) << 16);
#elif defined(__aarch64__)
    return type == KILN_F16 ? (vec)vcvt_f32_f16((float16x4_t)x) : (vec)vshll_n_u16((uint16x4_t)x, 16);
#else
    const words wide = __builtin_convertvector(x, words), size = ((wide & 0x7FFF) << DROPPED_BITS) + EXPONENT_GAP;
    if (type == KILN_BF16) return (vec)(wide << 16);
    const vec value = vec_select((wide & 0x7C00) == 0, (vec)(size + (1 << 23)) - 0x1p-14F, (vec)size);
    return (vec)((words)value | wide >> 15 << 31);
#endif
}

/* The nearest f16 to numbers that lie in its finite range. */
INLINE shorts round_to_f16(vec x) {
#if defined(__AVX512F__)
    return (shorts)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (shorts)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__aarch64__)
    return (shorts)vcvt_f16_f32(x);
#else
    const words size = (words)x & INT32_MAX, normal = (size - EXPONENT_GAP + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS;
    const vec half = vec_select((vec)size < 0x1p-14F, (vec)((words)((vec)size + 0.5F) & 0x7FF), (vec)normal);
    return __builtin_convertvector((words)half | (words)x >> 31 << 15, shorts);
#endif
}

/* An aligned store that bypasses the caches on x86, which would else read each line from DRAM first. Other threads may
 * read it after end_streaming(). */
INLINE void stream_shorts(uint16_t *to, shorts x) {
#if defined(__AVX512F__)
    _mm256_stream_si256((__m256i *)to, (__m256i)x);
#elif defined(__AVX2__)
    _mm_stream_si128((__m128i *)to, (__m128i)x);
#else
    *(shorts *)to = x;
#endif
}

INLINE void end_streaming(void) {
#ifdef __AVX2__
    _mm_sfence();
#endif
}
