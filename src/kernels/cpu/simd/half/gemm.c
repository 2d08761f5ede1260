/* The 16-bit GEMM microkernels. */
#include "kernels/cpu/simd/epilogue.h"
#include "kernels/cpu/simd/half/half.h"
#include "kernels/cpu/simd/prefetch.h"

#include <float.h>

#define LEAST_SUM (FAINT * NORM * NORM)

static __attribute__((noinline)) void note_doubtful_rows(const vec *tile, tile_shape shape, const float *scales,
                                                         uint8_t *doubts) {
    for (int r = 0; r < shape.live_rows; r++) {
        vec squares = {0};
        for (int i = r * shape.vectors; i < (r + 1) * shape.vectors; i++) squares += tile[i] * tile[i];
        doubts[r] |= !(scales[r] <= (vec_any_at_least(squares, LEAST_SUM * LEAST_SUM) ? FLT_MAX : 0));
    }
}

/* Nearly always, the first vector of each row clears it. */
INLINE void note_doubts(const vec *tile, tile_shape shape, const float *scales, uint8_t *doubts) {
    float all_scales = 0;
    bool clear = true;
    UNROLLED for (int r = 0; r < shape.rows; r++) {
        all_scales += scales[r];
        clear = clear && vec_any_at_least(tile[r * shape.vectors], LEAST_SUM);
    }
    if (__builtin_expect(clear && all_scales <= FLT_MAX, 1)) return;
    vec spilled[MAX_TILE_VECTORS];
    float own_scales[KILN_TILE_ROWS] = {0};
    UNROLLED for (int i = 0; i < shape.rows * shape.vectors; i++) spilled[i] = tile[i];
    UNROLLED for (int r = 0; r < shape.rows; r++) own_scales[r] = scales[r];
    note_doubtful_rows(spilled, shape, own_scales, doubts);
}

INLINE void multiply_tiles(const kiln_half_gemm *p, const kiln_tile_epilogue *post, progress *at, int64_t tiles,
                           int rows, int vectors) {
    const int64_t a_stride = p->a_stride, depth = p->words;
    const uintptr_t ahead_step = at->ahead_step * STEP_WORDS;
    if (depth < 1) __builtin_unreachable();
    uintptr_t ahead = at->ahead;
    for (; tiles; tiles--, at->row += rows) {
        const int live_rows = rows >= PAIRED_ROWS ? rows : rows - (at->row + rows > p->rows);
        const tile_shape shape = {rows, vectors, live_rows, (int)p->width - (vectors - 1) * LANES};
        prefetch_epilogue(post, at, p->column, rows, vectors);
        const char *a[KILN_TILE_ROWS];
        const float *b = p->b;
        UNROLLED for (int r = 0; r < rows; r++) a[r] =
            (const char *)(p->a + (at->row + kiln_min(r, live_rows - 1)) * a_stride);
        vec tile[MAX_TILE_VECTORS];
        UNROLLED for (int i = 0; i < rows * vectors; i++) tile[i] = (vec){0};
        int64_t k = 0;
        do {
            const int64_t end = FLUSH_WORDS ? kiln_min(k + FLUSH_WORDS, depth) : depth;
            words sums[MAX_TILE_VECTORS];
            UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i] = (words){0};
            if (rows == PAIRED_ROWS) {
                UNROLLED for (int i = 0; i < rows * vectors; i++) if (i % vectors < PAIRED_VECTORS) sums[i] =
                    words_load(b + (i % vectors - vectors) * LANES) +
                    p->row_corrections[(at->row + i / vectors) * p->scale_stride];
                for (; k + 2 <= end; k += 2, b += 2 * vectors * LANES, ahead += 2 * ahead_step) {
                    add_paired_steps(sums, a, k * (int64_t)sizeof(float), b);
                    prefetch_panel(ahead, vectors);
                }
            }
            for (; k < end; k += STEP_WORDS, b += STEP_WORDS * vectors * LANES, ahead += ahead_step) {
                add_step(sums, a, k * (int64_t)sizeof(float), b, rows, vectors);
                prefetch_panel(ahead, vectors * STEP_WORDS);
            }
            UNROLLED for (int i = 0; i < rows * vectors; i++) {
                const vec sum = sums_at(sums, i / vectors, i % vectors, vectors);
                tile[i] = FLUSH_WORDS ? tile[i] + sum : sum;
            }
        } while (FLUSH_WORDS && k < depth);
        float scales[KILN_TILE_ROWS];
        UNROLLED for (int r = 0; r < rows; r++) scales[r] =
            p->row_scales[(at->row + kiln_min(r, live_rows - 1)) * p->scale_stride];
        if (p->doubts) note_doubts(tile, shape, scales, p->doubts + at->row);
        UNROLLED for (int i = 0; i < rows * vectors; i++) tile[i] =
            tile[i] * vec_load(p->column_scales + i % vectors * LANES) * scales[i / vectors];
        store_tiles_with_epilogue(tile, shape, (tile_group){1, .rare = rows < PAIRED_ROWS}, post, at->row, p->column,
                                  post->out + at->row * post->row_stride + p->column);
    }
    at->ahead = ahead;
}

typedef void tiles_function(const kiln_half_gemm *p, const kiln_tile_epilogue *post, progress *at, int64_t tiles);

#define DEFINE_TILES(rows, vectors)                                                                                    \
    static void tiles_##rows##_##vectors(const kiln_half_gemm *p, const kiln_tile_epilogue *post, progress *at,        \
                                         int64_t tiles) {                                                              \
        if ((vectors) <= PANEL_VECTORS) multiply_tiles(p, post, at, tiles, rows, vectors);                             \
    }
#define NAME_TILES(rows, vectors) tiles_##rows##_##vectors,
#define FOR_HEIGHTS(X, vectors) X(6, vectors) X(2, vectors)
#define FOR_SHAPES(X) FOR_HEIGHTS(X, 1) FOR_HEIGHTS(X, 2) FOR_HEIGHTS(X, 3) FOR_HEIGHTS(X, 4)

FOR_SHAPES(DEFINE_TILES)

static __attribute__((noinline)) void paired_tiles(const kiln_half_gemm *p, const kiln_tile_epilogue *post,
                                                   progress *at, int64_t tiles) {
    multiply_tiles(p, post, at, tiles, PAIRED_ROWS, PANEL_VECTORS);
}

void PER_HALF(multiply_half)(const kiln_half_gemm *p, const kiln_tile_epilogue *post) {
    static tiles_function *const functions[] = {FOR_SHAPES(NAME_TILES)};
    const uint32_t vectors = ((uint32_t)p->width + LANES - 1) / LANES, rows = (uint32_t)p->rows;
    const bool paired = CAN_PAIR && p->row_corrections && vectors == PANEL_VECTORS;
    const uint32_t whole = paired ? rows / PAIRED_ROWS : rows / KILN_TILE_ROWS;
    const uint32_t low = (rows - whole * (paired ? PAIRED_ROWS : KILN_TILE_ROWS) + 1) / 2;
    progress at = begin_panel(post, p->b, p->next, vectors, whole + low);
    if (whole) (paired ? paired_tiles : functions[2 * vectors - 2])(p, post, &at, whole);
    if (low) functions[2 * vectors - 1](p, post, &at, low);
}
