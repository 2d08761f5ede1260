/* The int8 GEMM microkernels. B is packed; A is read in place, a 32-bit word at a time. */
#include "kernels/cpu/simd/dot/dot.h"
#include "kernels/cpu/simd/mmla.h"

enum { ROWS = KILN_TILE_ROWS };

typedef struct progress {
    words first[PANEL_VECTORS];
    int64_t row;
    uintptr_t ahead, ahead_step; /* what to prefetch, and how far that moves for each step */
} progress;

INLINE const char *find_row(const kiln_int8_gemm *p, int64_t row) {
    return p->a + (p->starts ? p->starts[row] * (int64_t)(VALUE_BITS / 8) : row * p->a_stride);
}

#ifdef __ARM_FEATURE_MATMUL_INT8
/* SMMLA takes the steps of a run in pairs. An odd one stays as it is. */
void PER_DOT(pair_steps)(int8_t *weights, int64_t runs, int64_t steps, int64_t padded_width) {
    const int64_t step_bytes = padded_width * GROUP;
    for (int64_t run = 0; run < runs; run++, weights += steps * step_bytes) {
        for (int8_t *b = weights; b < weights + (steps - 1) * step_bytes; b += 2 * step_bytes) {
            for (int64_t i = 0; i < step_bytes; i += WEIGHT_BYTES) {
                words two[] = {words_load(b + i), words_load(b + step_bytes + i)};
                pair_columns(two);
                words_store(b + i, two[0]);
                words_store(b + step_bytes + i, two[1]);
            }
        }
    }
}

/* Adds two steps, or one and zeros, to 2x2 blocks of sums. */
INLINE void add_pair(words *blocks, const char *const *a, int64_t k, const int8_t *b, bool both, int rows,
                     int vectors) {
    words pairs[ROWS / 2];
    UNROLLED for (int r = 0; r < rows; r += 2) {
        uint32_t lone[2][2] = {0};
        UNROLLED for (int i = 0; i < 2; i++) if (!both) memcpy(lone[i], a[r + i] + k, sizeof(uint32_t));
        pairs[r / 2] = both ? load_row_pair(a[r] + k, a[r + 1] + k) : words_load(lone);
    }
    UNROLLED for (int i = 0; i < 2 * vectors; i++) {
        words columns[2] = {words_load(b + (both ? i : i % vectors) * WEIGHT_BYTES)};
        if (!both) pair_columns(columns);
        UNROLLED for (int r = 0; r < rows; r += 2) __asm__("smmla %0.4s, %1.16b, %2.16b" :
                                                           "+w"(blocks[r * vectors + i]) : "w"(pairs[r / 2]),
                                                           "w"(columns[!both && i >= vectors]));
    }
}

/* A tile of one row is computed as two. */
INLINE void multiply_tiles(const kiln_int8_gemm *p, progress *at, int64_t tiles, int rows, int vectors) {
    const int even_rows = rows + rows % 2;
    const int64_t run_bytes = p->steps * (int64_t)sizeof(uint32_t);
    const uintptr_t ahead_step = 2 * at->ahead_step;
    uintptr_t ahead = at->ahead;
    for (; tiles; tiles--, at->row += rows) {
        words blocks[ROWS * PANEL_VECTORS];
        UNROLLED for (int i = 0; i < even_rows * vectors; i++) blocks[i] = (words){0};
        const char *a[ROWS];
        UNROLLED for (int r = 0; r < even_rows; r++) a[r] = find_row(p, at->row + kiln_min(r, rows - 1));
        const int8_t *b = p->panel + vectors * sizeof(words);
        for (int64_t run = 0; run < p->runs; run++) {
            int64_t k = run * p->pitch;
            for (const int64_t end = k + (run_bytes & -8); k < end; k += 8, b += 2 * vectors * WEIGHT_BYTES) {
                add_pair(blocks, a, k, b, true, even_rows, vectors);
                prefetch(ahead += ahead_step);
            }
            if (p->steps % 2) {
                add_pair(blocks, a, k, b, false, even_rows, vectors);
                b += vectors * WEIGHT_BYTES;
            }
        }
        UNROLLED for (int i = 0; i < rows * vectors; i++)
            words_store(p->sums + (at->row * vectors + i) * LANES,
                        at->first[i % vectors] + row_of_blocks(blocks, i / vectors, i % vectors, vectors));
    }
    at->ahead = ahead;
}
#else
/* Adds a word of each row of A times a step of the panel. */
INLINE void add_step(words *sums, const char *const *a, int64_t k, const int8_t *b, int rows, int vectors) {
    words columns[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) columns[v] = load_weights(b + v * WEIGHT_BYTES);
    float factors[ROWS];
    UNROLLED for (int r = 0; r < rows; r++) {
        load_ahead(factors, a, k, r, rows);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r * vectors + v] = add_dots_of_lane(sums[r * vectors + v], factors[r], columns[v]);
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
        UNROLLED for (int r = 0; r < rows; r++) a[r] = find_row(p, row + r);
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
#endif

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
