/* The f32 GEMM microkernels, which convolution and attention use too. B is packed; A is read in place and broadcast. */
#include "kernels/cpu/simd/epilogue.h"
#include "kernels/cpu/simd/prefetch.h"
#include "kernels/cpu/simd/totals.h"

enum { MAX_SETS = 4 };

/* Adds column `k` of A times a row of B. */
INLINE void add_products(vec *sums, const char *const *a, int64_t k, const float *b, uintptr_t ahead,
                         tile_shape shape) {
    vec columns[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < shape.vectors; v++) columns[v] = vec_load(b + v * LANES);
    prefetch_panel(ahead, shape.vectors);
    float factors[KILN_TILE_ROWS];
    UNROLLED for (int r = 0; r < shape.rows; r++) {
        load_ahead(factors, a, k * (int64_t)sizeof(float), r, shape.rows);
        const vec factor = vec_splat(factors[r]);
        UNROLLED for (int v = 0; v < shape.vectors; v++) sums[r * shape.vectors + v] += factor * columns[v];
    }
}

INLINE void multiply_tiles(const kiln_gemm *p, const kiln_tile_epilogue *post, progress *at, int64_t tiles, int rows,
                           int vectors) {
    const tile_shape shape = {rows, vectors, rows, (int)p->width - (vectors - 1) * LANES};
    /* A small tile keeps several sets of accumulators, to hide the latency of FMA. */
    const int size = rows * vectors, sets = size <= 2 ? MAX_SETS : size <= 4 ? 2 : 1;
    const int64_t a_stride = p->a_stride, depth = p->depth, last_run = p->starts ? (p->runs - 1) * a_stride : 0;
    const uintptr_t ahead_step = at->ahead_step;
    uintptr_t ahead = at->ahead;
    for (; tiles; tiles--, at->row += rows) {
        prefetch_epilogue(post, at, p->column, rows, vectors);
        vec sums[MAX_TILE_VECTORS];
        UNROLLED for (int i = 0; i < MAX_TILE_VECTORS; i++) sums[i] = (vec){0};
        const char *a[KILN_TILE_ROWS];
        const float *b = p->b;
        if (p->starts) {
            UNROLLED for (int r = 0; r < rows; r++) a[r] = (const char *)(p->a + p->starts[at->row + r]);
        } else {
            UNROLLED for (int r = 0; r < rows; r++) a[r] = (const char *)(p->a + (at->row + r) * a_stride);
        }
        for (int64_t run = 0;; run += a_stride) {
            const int64_t end = run + depth;
            int64_t k = run;
            for (; sets > 1 && k + sets <= end; k += sets, b += sets * vectors * LANES, ahead += sets * ahead_step) {
                UNROLLED for (int set = 0; set < MAX_SETS; set++) {
                    if (set < sets)
                        add_products(sums + set * size, a, k + set, b + set * vectors * LANES, ahead + set * ahead_step,
                                     shape);
                }
            }
            for (; k < end; k++, b += vectors * LANES, ahead += ahead_step) add_products(sums, a, k, b, ahead, shape);
            if (run == last_run) break;
        }
        UNROLLED for (int set = 1; set < MAX_SETS; set++) {
            UNROLLED for (int i = 0; i < size; i++) if (set < sets) sums[i] += sums[set * size + i];
        }
        store_tiles_with_epilogue(sums, shape, (tile_group){1, .rare = rows < KILN_TILE_ROWS}, post, at->row, p->column,
                                  post->out + at->row * post->row_stride + p->column);
    }
    at->ahead = ahead;
}

typedef void tiles_function(const kiln_gemm *p, const kiln_tile_epilogue *post, progress *at, int64_t tiles);

#define DEFINE_TILES(rows, vectors)                                                                                    \
    static void tiles_##rows##_##vectors(const kiln_gemm *p, const kiln_tile_epilogue *post, progress *at,             \
                                         int64_t tiles) {                                                              \
        if ((vectors) <= PANEL_VECTORS) multiply_tiles(p, post, at, tiles, rows, vectors);                             \
    }
#define NAME_TILES(rows, vectors) tiles_##rows##_##vectors,
#define FOR_WIDTHS(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#define FOR_SHAPES(X)                                                                                                  \
    FOR_WIDTHS(X, 1) FOR_WIDTHS(X, 2) FOR_WIDTHS(X, 3) FOR_WIDTHS(X, 4) FOR_WIDTHS(X, 5) FOR_WIDTHS(X, 6)

FOR_SHAPES(DEFINE_TILES)

void PER_ISA(multiply)(const kiln_gemm *p, const kiln_tile_epilogue *post) {
    static tiles_function *const functions[] = {FOR_SHAPES(NAME_TILES)};
    const int64_t vectors = kiln_ceil_div(p->width, LANES), tiles = kiln_ceil_div(p->rows, KILN_TILE_ROWS);
    progress at = begin_panel(post, p->b, p->next, vectors, tiles);
    /* A tile of few rows is bound by latency, so the last two tiles share the remaining rows. */
    const int64_t whole = p->rows % KILN_TILE_ROWS ? kiln_max(tiles - 2, 0) : tiles;
    if (whole) functions[(KILN_TILE_ROWS - 1) * 4 + vectors - 1](p, post, &at, whole);
    while (at.row < p->rows) {
        const int64_t left = p->rows - at.row, rows = left > KILN_TILE_ROWS ? left / 2 : left;
        functions[(rows - 1) * 4 + vectors - 1](p, post, &at, 1);
    }
}

enum { NARROW_ROWS = 4 };

/* The result's lanes add up to the dot product. One row is read after another, which hardware prefetchers follow
 * best. */
INLINE vec dot(const float *row, const float *column, int64_t depth) {
    vec sums[4] = {0};
    int64_t k = 0;
    for (; k + 4 * LANES <= depth; k += 4 * LANES) {
        UNROLLED for (int v = 0; v < 4; v++) sums[v] +=
            vec_load(row + k + v * LANES) * vec_load(column + k + v * LANES);
    }
    for (; k + LANES <= depth; k += LANES) sums[0] += vec_load(row + k) * vec_load(column + k);
    if (k < depth) sums[1] += vec_load_first(row + k, (int)(depth - k)) * vec_load_first(column + k, (int)(depth - k));
    return sums[0] + sums[1] + (sums[2] + sums[3]);
}

void PER_ISA(multiply_narrow)(const kiln_gemm *p, int64_t b_stride, const kiln_tile_epilogue *post) {
    for (int64_t row = 0; row < p->rows; row += NARROW_ROWS) {
        const tile_shape shape = {NARROW_ROWS, 1, (int)kiln_min(p->rows - row, NARROW_ROWS), (int)p->width};
        const float *rows[NARROW_ROWS];
        UNROLLED for (int r = 0; r < NARROW_ROWS; r++) rows[r] = p->a + kiln_min(row + r, p->rows - 1) * p->a_stride;
        vec tile[NARROW_ROWS] = {0};
        for (int c = (int)p->width - 1; c >= 0; c--) {
            vec dots[NARROW_ROWS];
            UNROLLED for (int r = 0; r < NARROW_ROWS; r++) dots[r] = dot(rows[r], p->b + c * b_stride, p->depth);
            const vec results = vec_fold_four(dots, false);
            UNROLLED for (int r = 0; r < NARROW_ROWS; r++) tile[r] =
                vec_select(first_lanes(c + 1), vec_splat(results[r]), tile[r]);
        }
        store_with_epilogue(tile, shape, post, row, 0, post->out + row * post->row_stride);
    }
}
