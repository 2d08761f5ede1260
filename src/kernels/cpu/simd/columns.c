/* Work down the columns of a matrix, with a column in each lane. */
#include "kernels/cpu/simd/vector.h"

enum { AHEAD = 1024 };
enum { BAND = 8 }; /* rows that are read side by side, which the processor's prefetching can follow */

/* Four vectors of columns, from `at[v]` on, so that no comparison waits for the one before. */
INLINE void four_peaks(const float *in, int64_t stride, int64_t rows, int lanes, float sign, const int64_t *at,
                       vec *peaks) {
    UNROLLED for (int v = 0; v < 4; v++) peaks[v] = sign * vec_load_first(in + at[v], lanes);
    for (int64_t r = 1; r < rows; r++) {
        prefetch_strided(in + r * stride, AHEAD, 2, at[2]);
        UNROLLED for (int v = 0; v < 4; v++) peaks[v] =
            vec_maximum(peaks[v], sign * vec_load_first(in + r * stride + at[v], lanes));
    }
}

/* Vectors may overlap, as may the two halves of the rows that a narrow matrix is cut into. */
void PER_ISA(peak_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float sign, float *out) {
    vec peaks[4];
    if (width <= 2 * LANES) {
        const int lanes = (int)kiln_min(width, LANES);
        const int64_t last = width - lanes, lower = rows / 2 * stride;
        four_peaks(in, stride, rows - rows / 2, lanes, sign, (int64_t[]){0, last, lower, lower + last}, peaks);
        vec_store_first(out, sign * vec_maximum(peaks[0], peaks[2]), lanes);
        vec_store_first(out + last, sign * vec_maximum(peaks[1], peaks[3]), lanes);
        return;
    }
    for (int64_t c = 0; c < width; c += 4 * LANES) {
        int64_t at[4];
        UNROLLED for (int v = 0; v < 4; v++) at[v] = kiln_min(c + v * LANES, width - LANES);
        four_peaks(in, stride, rows, LANES, sign, at, peaks);
        UNROLLED for (int v = 0; v < 4; v++) vec_store(out + at[v], sign * peaks[v]);
    }
}

void PER_ISA(best_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float sign, int32_t *out) {
    for (int64_t c = 0; c < width; c += LANES) {
        const int lanes = (int)kiln_min(width - c, LANES);
        vec peak = sign * vec_load_first(in + c, lanes), best = {0};
        vec_mask row = {0};
        for (int64_t r = 1; r < rows; r++) {
            const vec x = sign * vec_load_first(in + r * stride + c, lanes);
            row += 1;
            best = vec_select(~(x <= peak) & (peak == peak), (vec)row, best); /* NOLINT(misc-redundant-expression) */
            peak = vec_maximum(peak, x);
        }
        vec_store_first((float *)(out + c), best, lanes);
    }
}

INLINE vec_mask ordered_bits(vec x) {
    const vec_mask size = (vec_mask)x & INT32_MAX, negative = (vec_mask)x >> 31;
    return (vec_mask)vec_select(size > 0x7F800000, (vec)(size | INT32_MAX), (vec)((size ^ negative) - negative));
}

/* Where `chosen`, the lanes change places with those in memory. */
INLINE vec exchange_with(float *place, vec_mask chosen, vec x) {
    const vec held = vec_load(place);
    vec_store(place, vec_select(chosen, x, held));
    return vec_select(chosen, held, x);
}

void PER_ISA(rank_rows)(const void *in, int64_t stride, int64_t rows, int64_t width, kiln_top_k *top_k) {
    const kiln_top_k t = *top_k;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0, filled = kiln_min(t.seen + r, t.wanted); c < width; c += LANES) {
            const vec x = vec_load_first((const float *)in + r * stride + c, (int)kiln_min(width - c, LANES));
            const vec_mask key = (t.real ? ordered_bits(x) : (vec_mask)x) ^ t.flip;
            vec carried = (vec)key, row = (vec)((vec_mask){0} + (int32_t)(t.seen + r));
            float *keys = (float *)t.keys + c, *places = (float *)t.rows + c;
            for (int64_t rank = 0; rank < filled; rank++, keys += t.stride, places += t.stride) {
                const vec_mask before = key < (vec_mask)vec_load(keys);
                carried = exchange_with(keys, before, carried);
                row = exchange_with(places, before, row);
            }
            if (filled < t.wanted) vec_store(keys, carried), vec_store(places, row);
        }
    top_k->seen += rows;
}

void PER_ISA(scan_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float *out, int64_t out_stride) {
    const int64_t band = width <= LANES ? rows : width <= 4 * LANES ? 8 * BAND : BAND;
    for (int64_t first = 0; first < rows; first += band)
        for (int64_t c = 0; c < width; c += LANES) {
            const int lanes = (int)kiln_min(width - c, LANES);
            vec sum = first ? vec_load_first(out + (first - 1) * out_stride + c, lanes) : (vec){0};
            for (int64_t r = first; r < kiln_min(first + band, rows); r++) {
                sum += vec_load_first(in + r * stride + c, lanes);
                vec_store_first(out + r * out_stride + c, sum, lanes);
            }
        }
}
