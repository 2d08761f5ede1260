/* The vector layer's integers, and bytes in memory as their lanes. */
#pragma once

#include "kernels/cpu/dot_isa.h"
#include "kernels/cpu/simd/vector.h"

typedef uint32_t words __attribute__((vector_size(LANES * 4))); /* unsigned, so that sums may wrap */
typedef uint32_t unaligned_words __attribute__((vector_size(LANES * 4), aligned(1), may_alias));

INLINE words words_load(const void *from) { return *(const unaligned_words *)from; }
INLINE void words_store(void *to, words x) { *(unaligned_words *)to = x; }
INLINE words words_splat(uint32_t x) { return (words){0} + x; }
INLINE vec words_to_vec(words x) { return __builtin_convertvector((vec_mask)x, vec); }

/* The same for a word that is held as a float. */
INLINE words words_splat_lane(float lane) {
#ifdef __aarch64__
    return (words)vdupq_n_f32(lane);
#else
    uint32_t word;
    memcpy(&word, &lane, sizeof word);
    return words_splat(word);
#endif
}

/* A short run of bytes, as the low ones of a number. */
INLINE uint64_t bytes_gather(const uint8_t *from, int count) {
    uint64_t bits = 0;
    if (count == LANES)
        memcpy(&bits, from, LANES < sizeof bits ? LANES : sizeof bits);
    else
        for (int i = 0; i < count; i++) bits |= (uint64_t)from[i] << 8 * i;
    return bits;
}

/* The first `count` lanes, from 1 to all, each from an unsigned byte. */
INLINE words bytes_load(const uint8_t *from, int count) {
#if defined(__AVX512F__)
    return (words)_mm512_cvtepu8_epi32(count == LANES ? _mm_loadu_si128((const __m128i *)from)
                                                      : _mm_maskz_loadu_epi8((__mmask16)((1U << count) - 1), from));
#elif defined(__AVX2__)
    return (words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes_gather(from, count)));
#elif defined(__x86_64__)
    const __m128i zero = _mm_setzero_si128(), bytes = _mm_cvtsi32_si128((int32_t)bytes_gather(from, count));
    return (words)_mm_unpacklo_epi16(_mm_unpacklo_epi8(bytes, zero), zero);
#elif defined(__aarch64__)
    return (words)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes_gather(from, count)))));
#else
    return words_splat((uint32_t)bytes_gather(from, count)) >> (words){0, 8, 16, 24} & UINT8_MAX;
#endif
}

/* Four vectors, none above 2^31, as one of bytes: rounded, moved by `zero` and saturated to [low, 255]. */
INLINE words bytes_pack(const vec *x, int16_t zero, uint8_t low) {
#if defined(__x86_64__)
#if defined(__AVX512F__)
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define X86(name) _mm256_##name
#else
#define X86(name) _mm_##name
#endif
#define PAIR(a, b, zero)                                                                                               \
    X86(adds_epi16)(X86(packs_epi32)(X86(cvtps_epi32)(a), X86(cvtps_epi32)(b)), X86(set1_epi16)(zero))
    const words bytes = (words)X86(max_epu8)(X86(packus_epi16)(PAIR(x[0], x[1], zero), PAIR(x[2], x[3], zero)),
                                             X86(set1_epi8)((char)low));
#undef PAIR
#undef X86
    words ordered; /* the instructions pack each 128 bits by themselves */
#if defined(__AVX512F__)
    ordered = (words)_mm512_permutexvar_epi32(_mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0),
                                              (__m512i)bytes);
#elif defined(__AVX2__)
    ordered = (words)_mm256_permutevar8x32_epi32((__m256i)bytes, _mm256_set_epi32(7, 3, 6, 2, 5, 1, 4, 0));
#else
    ordered = bytes;
#endif
    return ordered;
#elif defined(__aarch64__)
    int16x8_t pairs[2];
    UNROLLED for (int i = 0; i < 2; i++) {
        pairs[i] = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(x[2 * i])), vcvtnq_s32_f32(x[2 * i + 1])),
                              vdupq_n_s16(zero));
    }
    return (words)vmaxq_u8(vqmovun_high_s16(vqmovun_s16(pairs[0]), pairs[1]), vdupq_n_u8(low));
#else
    uint8_t bytes[sizeof(words)];
    for (int i = 0; i < 4 * LANES; i++) {
        const float q8 = vec_round(x[i / LANES])[i % LANES] + (float)zero;
        bytes[i] = q8 > low ? (uint8_t)q8 : low;
    }
    return words_load(bytes);
#endif
}

/* Each byte's entry in a table of 256. */
INLINE words bytes_look_up(const uint8_t *table, words x) {
#if defined(__AVX512F__)
    __m512i found[2]; /* for the even bytes and the odd, from pairs of entries */
    UNROLLED for (int odd = 0; odd < 2; odd++) {
        const __m512i q8 = odd ? _mm512_srli_epi16((__m512i)x, 8) : (__m512i)x, pair = _mm512_srli_epi16(q8, 1);
        __m512i halves[2];
        UNROLLED for (int i = 0; i < 2; i++) halves[i] = _mm512_permutex2var_epi16(
            (__m512i)words_load(table + 128 * i), pair, (__m512i)words_load(table + 128 * i + 64));
        const __m512i both =
            _mm512_mask_mov_epi16(halves[0], _mm512_test_epi16_mask(q8, _mm512_set1_epi16(128)), halves[1]);
        const __mmask32 second = _mm512_test_epi16_mask(q8, _mm512_set1_epi16(1));
        found[odd] =
            odd ? _mm512_mask_slli_epi16(both, ~second, both, 8) : _mm512_mask_srli_epi16(both, second, both, 8);
    }
    return (words)_mm512_mask_mov_epi8(found[0], 0xAAAAAAAAAAAAAAAA, found[1]);
#elif defined(__AVX2__)
    __m256i found = {0};
    UNROLLED for (int i = 0; i < 16; i++) { /* a byte with its top bit set finds 0 */
        const __m256i part = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + i));
        found |= _mm256_shuffle_epi8(part, _mm256_adds_epu8((__m256i)x, _mm256_set1_epi8(0x70)));
        x = (words)_mm256_sub_epi8((__m256i)x, _mm256_set1_epi8(16));
    }
    return (words)found;
#elif defined(__aarch64__)
    uint8x16_t found = vdupq_n_u8(0);
    UNROLLED for (int i = 0; i < 4; i++) found =
        vqtbx4q_u8(found, vld1q_u8_x4(table + 64 * i), (uint8x16_t)x - (uint8_t)(64 * i));
    return (words)found;
#else
    uint8_t bytes[sizeof x];
    words_store(bytes, x);
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = table[bytes[i]];
    return words_load(bytes);
#endif
}

/* The first `count` bytes of one quarter of a vector. */
INLINE void bytes_store_quarter(uint8_t *to, words x, int quarter, int count) {
    typedef uint8_t part __attribute__((vector_size(LANES)));
    const union {
        words whole;
        part parts[4];
    } split = {x};
    if (count == LANES) memcpy(to, &split.parts[quarter], LANES);
#if defined(__AVX512F__)
    else
        _mm_mask_storeu_epi8(to, (__mmask16)((1U << count) - 1), (__m128i)split.parts[quarter]);
#else
    else
        for (int i = 0; i < count; i++) to[i] = split.parts[quarter][i];
#endif
}

void PER_ISA(requantize)(const kiln_requantization *how, int64_t rows, int64_t width);
