/* The matrix product that convolutions and attention are also made of. A is read where it lies, a number at a time. */
#include "kernels/cpu/vector/sink.h"

enum { LINE_BYTES = 64 };

typedef struct progress {
    int64_t row;
    uintptr_t ahead, ahead_step; /* what to prefetch, and how far that moves for each row of B */
} progress;

INLINE void multiply_tiles(const kiln_product *p, const kiln_sink *sink, progress *at, int64_t tiles, int rows,
                           int vectors) {
    const tile_shape shape = {rows, vectors, rows, (int)p->width - (vectors - 1) * LANES};
    const int64_t a_stride = p->a_stride;
    const uintptr_t ahead_step = at->ahead_step;
    uintptr_t ahead = at->ahead;
    for (; tiles; tiles--, at->row += rows) {
        vec sums[KILN_TILE_ROWS * PANEL_VECTORS];
        UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i] = (vec){0};
        const float *a = p->a + at->row * a_stride, *b = p->b;
        for (int64_t k = 0, depth = p->depth; k < depth; k++, b += vectors * LANES, ahead += ahead_step) {
            vec columns[PANEL_VECTORS];
            UNROLLED for (int v = 0; v < vectors; v++) columns[v] = vec_load(b + v * LANES);
            prefetch(ahead);
            if (vectors * sizeof(vec) > 2 * LINE_BYTES) prefetch(ahead + LINE_BYTES);
            UNROLLED for (int r = 0; r < rows; r++) {
                const vec factor = vec_splat(a[r * a_stride + k]);
                UNROLLED for (int v = 0; v < vectors; v++) sums[r * vectors + v] += factor * columns[v];
            }
        }
        finish_tile(sums, shape, sink, at->row, p->column, sink->out + at->row * sink->row_stride + p->column);
    }
    at->ahead = ahead;
}

typedef void tiles_function(const kiln_product *p, const kiln_sink *sink, progress *at, int64_t tiles);

#define DEFINE_TILES(rows, vectors)                                                                                    \
    static void tiles_##rows##_##vectors(const kiln_product *p, const kiln_sink *sink, progress *at, int64_t tiles) {  \
        if ((vectors) <= PANEL_VECTORS) multiply_tiles(p, sink, at, tiles, rows, vectors);                             \
    }
#define NAME_TILES(rows, vectors) tiles_##rows##_##vectors,
#define FOR_WIDTHS(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#define FOR_SHAPES(X)                                                                                                  \
    FOR_WIDTHS(X, 1) FOR_WIDTHS(X, 2) FOR_WIDTHS(X, 3) FOR_WIDTHS(X, 4) FOR_WIDTHS(X, 5) FOR_WIDTHS(X, 6)

FOR_SHAPES(DEFINE_TILES)

void PER_ISA(multiply)(const kiln_product *p, const kiln_sink *sink) {
    static tiles_function *const functions[] = {FOR_SHAPES(NAME_TILES)};
    const int64_t vectors = kiln_ceil_div(p->width, LANES), tiles = kiln_ceil_div(p->rows, KILN_TILE_ROWS);
    progress at = {.ahead = (uintptr_t)p->b};
    if (p->next) {
        at.ahead = (uintptr_t)p->next;
        at.ahead_step = ((uint32_t)(vectors * sizeof(vec)) + (uint32_t)tiles - 1) / (uint32_t)tiles;
    }
    /* A low tile waits on its own sums, so the last two share what is left. */
    const int64_t whole = p->rows % KILN_TILE_ROWS ? kiln_max(tiles - 2, 0) : tiles;
    if (whole) functions[(KILN_TILE_ROWS - 1) * 4 + vectors - 1](p, sink, &at, whole);
    while (at.row < p->rows) {
        const int64_t left = p->rows - at.row, rows = left > KILN_TILE_ROWS ? left / 2 : left;
        functions[(rows - 1) * 4 + vectors - 1](p, sink, &at, 1);
    }
}
