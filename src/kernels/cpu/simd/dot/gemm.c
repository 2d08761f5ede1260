/* The int8 GEMM microkernels. B is packed; A is read in place, a 32-bit word at a time. */
#include "kernels/cpu/simd/dot/dot.h"

enum { ROWS = KILN_TILE_ROWS };

typedef struct progress {
    words first[PANEL_VECTORS];
    int64_t row;
    uintptr_t ahead, ahead_step; /* what to prefetch, and how far that moves for each step */
} progress;

/* Adds a word of each row of A times a step of the panel. */
INLINE void add_step(words *sums, const char *const *a, int64_t k, const int8_t *b, int rows, int vectors) {
    words columns[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) columns[v] = load_weights(b + v * WEIGHT_BYTES);
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r * vectors + v] = add_dots_of_word(sums[r * vectors + v], a[r] + k, columns[v]);
        }
    }
}

INLINE void multiply_tiles(const kiln_int8_gemm *p, progress *at, int64_t tiles, int rows, int vectors) {
    const int64_t run_bytes = p->steps * (int64_t)sizeof(uint32_t), gap = p->pitch - run_bytes;
    const uintptr_t ahead_step = at->ahead_step;
    const int8_t *weights = p->panel + vectors * sizeof(words);
    const int8_t *end = weights + p->runs * p->steps * vectors * WEIGHT_BYTES;
    int32_t *out = p->sums + at->row * vectors * LANES;
    uintptr_t ahead = at->ahead;
    for (int64_t row = at->row; row < at->row + tiles * rows; row += rows, out += rows * vectors * LANES) {
        words sums[ROWS * PANEL_VECTORS];
        UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i] = at->first[i % vectors];
        const char *a[ROWS];
        UNROLLED for (int r = 0; r < rows; r++) {
            a[r] = p->a + (p->starts ? p->starts[row + r] * (int64_t)(VALUE_BITS / 8) : (row + r) * p->a_stride);
        }
        const int8_t *b = weights;
        int64_t k = 0;
        do {
            const int64_t last = k + run_bytes;
            do {
                add_step(sums, a, k, b, rows, vectors);
                prefetch(ahead);
                b += vectors * WEIGHT_BYTES, ahead += ahead_step;
            } while ((k += (int64_t)sizeof(uint32_t)) < last);
            k += gap;
        } while (b < end);
        UNROLLED for (int i = 0; i < rows * vectors; i++) words_store(out + i * LANES, sums[i]);
    }
    at->ahead = ahead;
    at->row += tiles * rows;
}

typedef void tiles_function(const kiln_int8_gemm *p, progress *at, int64_t tiles);

#define DEFINE_TILES(rows, vectors)                                                                                    \
    static void tiles_##rows##_##vectors(const kiln_int8_gemm *p, progress *at, int64_t tiles) {                       \
        if ((vectors) <= PANEL_VECTORS) multiply_tiles(p, at, tiles, rows, vectors);                                   \
    }
#define NAME_TILES(rows, vectors) tiles_##rows##_##vectors,
#define FOR_HEIGHTS(X, vectors) X(6, vectors) X(2, vectors) X(1, vectors)
#define FOR_SHAPES(X) FOR_HEIGHTS(X, 1) FOR_HEIGHTS(X, 2) FOR_HEIGHTS(X, 3) FOR_HEIGHTS(X, 4)

FOR_SHAPES(DEFINE_TILES)

void PER_DOT(multiply_int8)(const kiln_int8_gemm *p) {
    static tiles_function *const functions[] = {FOR_SHAPES(NAME_TILES)};
    const uint32_t vectors = (uint32_t)p->padded_width / LANES, rows = (uint32_t)p->rows;
    const uint32_t counts[] = {rows / ROWS, rows % ROWS / 2, rows % 2}, tiles = counts[0] + counts[1] + counts[2];
    progress at;
    at.row = 0;
    at.ahead = (uintptr_t)p->next;
    at.ahead_step = (vectors * WEIGHT_BYTES + tiles - 1) / tiles;
    for (uint32_t v = 0; v < vectors; v++) at.first[v] = first_sums(p->panel, (int)v, p->zero);
    for (size_t i = 0; i < KILN_COUNT(counts) && vectors; i++)
        if (counts[i]) functions[(vectors - 1) * KILN_COUNT(counts) + i](p, &at, counts[i]);
}
