/* f32 weights that are stored as f16 or bf16, which holds them exactly. All arithmetic is in f32. */
#include "kernels/cpu/simd/epilogue.h"

enum { PREFETCH_BYTES = 2048, LINE_BYTES = 64 };
enum { EXPONENT_GAP = (127 - 15) << 23, DROPPED_BITS = 13 };

typedef uint16_t shorts __attribute__((vector_size(LANES * 2), aligned(2), may_alias));
typedef uint32_t bits __attribute__((vector_size(LANES * 4)));

INLINE vec load_short(const uint16_t *from, kiln_type type) {
    const shorts x = *(const shorts *)from;
#if defined(__AVX512F__)
    return type == KILN_F16 ? (vec)_mm512_cvtph_ps((__m256i)x) : (vec)((bits)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#elif defined(__AVX2__)
    return type == KILN_F16 ? (vec)_mm256_cvtph_ps((__m128i)x) : (vec)((bits)_mm256_cvtepu16_epi32((__m128i)x) << 16);
#elif defined(__aarch64__)
    return type == KILN_F16 ? (vec)vcvt_f32_f16((float16x4_t)x) : (vec)vshll_n_u16((uint16x4_t)x, 16);
#else
    const bits wide = __builtin_convertvector(x, bits), size = ((wide & 0x7FFF) << DROPPED_BITS) + EXPONENT_GAP;
    if (type == KILN_BF16) return (vec)(wide << 16);
    const vec value = vec_select((wide & 0x7C00) == 0, (vec)(size + (1 << 23)) - 0x1p-14F, (vec)size);
    return (vec)((bits)value | wide >> 15 << 31);
#endif
}

void PER_ISA(shorten)(const float *from, int64_t count, kiln_type type, uint16_t *to) {
    for (int64_t i = 0; i < count; i += LANES) {
        const bits x = (bits)vec_load(from + i), size = x & INT32_MAX;
        const bits half = (bits)vec_select((vec)size < 0x1p-14F, (vec)((bits)((vec)size + 0.5F) & 0x3FF),
                                           (vec)((size - EXPONENT_GAP) >> DROPPED_BITS));
        *(shorts *)(to + i) = __builtin_convertvector(type == KILN_BF16 ? x >> 16 : half | x >> 31 << 15, shorts);
    }
}

void PER_ISA(widen)(const uint16_t *from, int64_t count, kiln_type type, float *to) {
    for (int64_t i = 0; i < count; i += LANES) vec_store(to + i, load_short(from + i, type));
}

/* It reads whole rows of PANEL_VECTORS, past the end of a narrower panel's. */
INLINE void multiply_row(const float *a, const uint16_t *b, int64_t depth, int64_t stride, kiln_type type, vec *out) {
    vec sums[2][PANEL_VECTORS] = {0};
    for (int64_t k = 0; k < depth; k += 2) {
        UNROLLED for (int set = 0; set < 2; set++, b += stride) {
            if (set && k + 1 == depth) break;
            UNROLLED for (size_t byte = 0; byte < sizeof sums / 4; byte += LINE_BYTES)
                prefetch((uintptr_t)b + PREFETCH_BYTES + byte);
            UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) sums[set][v] +=
                a[k + set] * load_short(b + v * LANES, type);
        }
    }
    UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) out[v] = sums[0][v] + sums[1][v];
}

void PER_ISA(multiply_short)(const kiln_gemm *p, kiln_type type, const kiln_tile_epilogue *post) {
    const int64_t stride = kiln_round_up(p->width, LANES);
    for (int64_t row = 0; row < p->rows; row++) {
        vec sums[PANEL_VECTORS];
        if (type == KILN_F16)
            multiply_row(p->a + row * p->a_stride, (const uint16_t *)p->b, p->depth, stride, KILN_F16, sums);
        else
            multiply_row(p->a + row * p->a_stride, (const uint16_t *)p->b, p->depth, stride, KILN_BF16, sums);
        for (int64_t at = 0; at < p->width; at += LANES)
            store_with_epilogue(&sums[at / LANES], (tile_shape){1, 1, 1, (int)kiln_min(p->width - at, LANES)}, post,
                                row, p->column + at, post->out + row * post->row_stride + p->column + at);
    }
}
