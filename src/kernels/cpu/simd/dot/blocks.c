/* Integer matmul with block-quantised weights; dot_isa.h has the layouts. A lane belongs to one column, so nothing is
 * ever summed across lanes, and each word of the input is broadcast. */
#include "kernels/cpu/simd/dot/dot.h"

#include <float.h>

enum { VECTORS = KILN_BLOCK_PANEL_VECTORS, RUN_VECTORS = KILN_INT4_RUN / 8, MAX_ROWS = 4 };
enum { PREFETCH_BYTES = 2048, LINE_BYTES = 64 };

typedef int16_t shorts __attribute__((vector_size(sizeof(words))));

/* Adds the products of each lane's four weights, which are below 16, and four inputs. Without a dot-product instruction
 * a lane holds two 16-bit sums, which a run cannot overflow: 16 * 15 * 127 < 2^15. */
INLINE words add_products(words sums, words weights, const int8_t *inputs) {
#if defined(__ARM_FEATURE_DOTPROD)
    return add_dots_of_word(sums, (const char *)inputs, weights);
#else
    uint32_t word;
    memcpy(&word, inputs, sizeof word);
    const words x = words_splat(word);
#if GROUP == 4
    return add_dots(sums, weights, x);
#elif defined(__AVX2__)
#ifdef __AVX512F__
    sums = (words)((shorts)sums + (shorts)_mm512_maddubs_epi16((__m512i)weights, (__m512i)x));
#else
    sums = (words)((shorts)sums + (shorts)_mm256_maddubs_epi16((__m256i)weights, (__m256i)x));
#endif
    __asm__("" : "+v"(sums)); /* GCC would put off the additions, and spill the products */
    return sums;
#else
    const shorts even = (shorts)(x << 8) >> 8, odd = (shorts)x >> 8;
    return (words)((shorts)sums + ((shorts)weights & 15) * even + ((shorts)weights >> 8) * odd);
#endif
#endif
}

INLINE vec total_of(words sums) {
#if GROUP == 4
    return words_to_vec(sums);
#elif defined(__x86_64__)
    return words_to_vec(add_dots((words){0}, sums, words_splat(0x00010001)));
#else
    return words_to_vec((words)(((vec_mask)(sums << 16) >> 16) + ((vec_mask)sums >> 16)));
#endif
}

/* A number for each column of a panel, from the upper halves of their bits and the optional lower halves. */
INLINE void load_numbers(vec numbers[VECTORS], const uint8_t *upper, const uint8_t *lower) {
    words first = words_load(upper) << 16, second = words_load(upper) & 0xFFFF0000;
    if (lower) {
        first |= words_load(lower) & 0xFFFF;
        second |= words_load(lower) >> 16;
    }
    numbers[0] = (vec)first;
    numbers[1] = (vec)second;
}

INLINE void multiply_rows(const kiln_block_matmul *p, const kiln_int8_run *x, float *out, int rows) {
    const int64_t row_runs = p->blocks * p->runs;
    const uint8_t *weights = p->panel, *lower = p->lower_halves;
    vec totals[MAX_ROWS][VECTORS] = {0};
    for (int64_t block = 0; block < p->blocks; block++) {
        vec scales[VECTORS], zeros[VECTORS] = {vec_splat(p->zero), vec_splat(p->zero)};
        load_numbers(scales, weights, lower);
        weights += sizeof(words);
        if (lower) lower += sizeof(words);
        if (p->has_zeros) {
            load_numbers(zeros, weights, lower);
            weights += sizeof(words);
            if (lower) lower += sizeof(words);
        }
        for (const kiln_int8_run *end = x + p->runs; x < end; x++, weights += RUN_VECTORS * VECTORS * sizeof(words)) {
            words sums[MAX_ROWS][VECTORS] = {0};
            UNROLLED for (int line = 0; line * LINE_BYTES < (RUN_VECTORS * VECTORS + 1) * (int)sizeof(words); line++)
                __builtin_prefetch(
                    (const void *)((uintptr_t)weights + PREFETCH_BYTES + line * LINE_BYTES)); /* NOLINT */
            UNROLLED for (int i = 0; i < 2 * RUN_VECTORS; i++) {
                words values[VECTORS];
                UNROLLED for (int v = 0; v < VECTORS; v++) values[v] =
                    words_load(weights + (i / 2 * VECTORS + v) * sizeof(words)) >> i % 2 * 4 & 0x0F0F0F0F;
                UNROLLED for (int r = 0; r < rows; r++) {
                    UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] =
                        add_products(sums[r][v], values[v], x[r * row_runs].values + 4 * i);
                }
            }
            UNROLLED for (int r = 0; r < rows; r++) {
                const kiln_int8_run *run = &x[r * row_runs];
                UNROLLED for (int v = 0; v < VECTORS; v++) totals[r][v] +=
                    (total_of(sums[r][v]) - zeros[v] * run->sum) * (scales[v] * run->scale);
            }
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < VECTORS; v++) vec_store(out + r * p->out_stride + v * LANES, totals[r][v]);
    }
}

void PER_DOT(multiply_blocks)(const kiln_block_matmul *matmul) {
    const kiln_block_matmul p = *matmul;
    int64_t row = 0;
    for (; row + MAX_ROWS <= p.rows; row += MAX_ROWS)
        multiply_rows(&p, p.x + row * p.blocks * p.runs, p.out + row * p.out_stride, MAX_ROWS);
    for (; row < p.rows; row++) multiply_rows(&p, p.x + row * p.blocks * p.runs, p.out + row * p.out_stride, 1);
}

/* Gives the sum of the rounded values. */
INLINE float round_run(const float *x, float factor, int8_t *out) {
    enum { AT_ONCE = 4 * LANES < KILN_INT4_RUN ? 4 * LANES : KILN_INT4_RUN };
    vec sum = {0};
    UNROLLED for (int at = 0; at < KILN_INT4_RUN; at += AT_ONCE) {
        vec rounded[4] = {0};
        UNROLLED for (int i = 0; i < AT_ONCE / LANES; i++) sum += rounded[i] =
            vec_round(vec_load(x + at + i * LANES) * factor);
        const words bytes = bytes_pack(rounded, 128, 0) ^ 0x80808080;
        memcpy(out + at, &bytes, AT_ONCE);
    }
    return vec_total(sum);
}

void PER_DOT(quantize_blocks)(const float *x, int64_t blocks, int64_t block_size, kiln_int8_run *out, int planes) {
    for (; blocks--; x += block_size) {
        vec_mask largest = {0}; /* the bits of magnitudes are ordered as integers, with NaN last */
        for (int64_t i = 0; i < block_size; i += LANES) {
            const vec_mask size = (vec_mask)vec_load(x + i) & INT32_MAX;
            largest = (vec_mask)vec_select(size > largest, (vec)size, (vec)largest);
        }
        const float peak = vec_peak((vec)largest), scale = peak / INT8_MAX;
        const float factor = peak > INT8_MAX * FLT_MIN && peak <= FLT_MAX ? INT8_MAX / peak : 0;
        for (int64_t i = 0; i < block_size; i += KILN_INT4_RUN, out += planes) {
            out->sum = factor ? round_run(x + i, factor, out->values) : 0;
            if (!factor) memset(out->values, 0, sizeof out->values);
            out->scale = scale;
            if (planes == 1) continue;
            out[1] = *out;
            out[1].scale = 16 * scale;
            out[1].sum = 0;
        }
    }
}
