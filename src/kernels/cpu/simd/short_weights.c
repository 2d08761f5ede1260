/* f32 weights that are stored as f16 or bf16, which holds them exactly. All arithmetic is in f32. */
#include "kernels/cpu/simd/epilogue.h"
#include "kernels/cpu/simd/shorts.h"

enum { PREFETCH_BYTES = 2048, LINE_BYTES = 64 };

void PER_ISA(shorten)(const float *from, int64_t count, kiln_type type, uint16_t *to) {
    for (int64_t i = 0; i < count; i += LANES) {
        const vec x = vec_load(from + i);
        *(shorts *)(to + i) = type == KILN_BF16 ? __builtin_convertvector((words)x >> 16, shorts) : round_to_f16(x);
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
