#include "kernels/cpu/costs.h"
#include "kernels/cpu/simd/dot/dot.h"

typedef uint8_t row_part __attribute__((vector_size(WEIGHT_BYTES), aligned(1), may_alias));

/* The first `count` values for a vector of words; the rest are undefined. */
INLINE words load_row(const uint8_t *from, int64_t count) {
    row_part x = {0};
    if (count == WEIGHT_BYTES) x = *(const row_part *)from;
#if defined(__AVX512F__) && GROUP == 4
    else
        x = (row_part)_mm512_maskz_loadu_epi8(((uint64_t)1 << count) - 1, from);
#else
    else
        memcpy(&x, from, (size_t)count);
#endif
#if GROUP == 4
    return (words)x;
#elif defined(__AVX512F__)
    return (words)_mm512_cvtepu8_epi16((__m256i)x);
#elif defined(__AVX2__)
    return (words)_mm256_cvtepu8_epi16((__m128i)x);
#else
    typedef uint16_t wide_int8 __attribute__((vector_size(sizeof(words))));
    return (words) __builtin_convertvector(x, wide_int8);
#endif
}

static void arrange(char *to, int64_t to_stride, const void *quantized, int64_t from_stride, int64_t rows,
                    int64_t depth, uint8_t flip) {
    const uint8_t *from = quantized;
    const words flips = words_splat(repeat_int8(flip));
    for (int64_t row = 0; row < rows; row++) {
        char *out = to + row * to_stride;
        for (int64_t at = row * from_stride, last = at + depth; at < last; at += WEIGHT_BYTES, out += sizeof(words)) {
            const int64_t left = last - at;
            if (left >= WEIGHT_BYTES)
                words_store(out, load_row(from + at, WEIGHT_BYTES) ^ flips);
            else
                words_store(out, load_row(from + at, left) ^ flips);
        }
    }
}

static void subtract_zeros(int32_t *sums, int64_t rows, int64_t padded_width, const int32_t *zeros,
                           const int32_t *totals, int64_t totals_width) {
    const int64_t across = totals_width > LANES;
    for (int64_t row = 0; row < rows; row++, totals += totals_width)
        for (int64_t c = 0; c < padded_width; c += LANES, sums += LANES)
            words_store(sums, words_load(sums) - words_load(zeros + c) * words_load(totals + c * across));
}

const kiln_dot_isa PER_DOT(dot_isa) = {
    .lanes = LANES,
    .panel_width = LANES * PANEL_VECTORS,
    .group = GROUP,
    .is_signed = SIGNED_INT8,
    .seconds_per_multiply = (LANES == 4 ? KILN_COST_FMA_NARROW : KILN_COST_FMA_WIDE) / GROUP,
    .arrange = arrange,
#ifdef __ARM_FEATURE_MATMUL_INT8
    .pair_steps = PER_DOT(pair_steps),
#endif
    .multiply = PER_DOT(multiply_int8),
    .depthwise = PER_DOT(depthwise),
    .subtract_zeros = subtract_zeros,
    .requantize = PER_ISA(requantize),
    .quantize_blocks = PER_DOT(quantize_blocks),
    .multiply_blocks = PER_DOT(multiply_blocks),
};
