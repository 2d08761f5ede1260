/* Reductions, normalisations and blends of contiguous rows. */
#include "kernels/cpu/simd/epilogue.h"
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/totals.h"

enum {
    SUM_BLOCK = 2048, /* longer sums are carried in double precision */
    PEAKS = 4,        /* running maxima that are kept apart, so that one comparison need not wait for the last */
    SHORT_ROW = 256,  /* up to here, four rows share the work across vectors */
    AHEAD_ROWS = 16,
    ROWS_AT_ONCE = 8, /* so that the latencies of several rows' statistics overlap */
};

/* What remains of a row, padded with `fill`. */
INLINE vec load_rest(const float *x, int64_t count, float fill) {
    return vec_select(first_lanes((int)count), vec_load_first(x, (int)count), vec_splat(fill));
}

typedef enum term { PLAIN, SQUARE, EXPONENTIAL } term;

INLINE vec term_of(vec x, float centre, term kind) {
    return kind == PLAIN ? x : kind == SQUARE ? (x - centre) * (x - centre) : vec_exp_negative(x - centre);
}

/* The sum of x, (x - centre)^2 or exp(x - centre). The exponentials are left in `out`. */
INLINE double sum_of(const float *x, int64_t count, float centre, term kind, float *out) {
    const int together = kind == EXPONENTIAL ? 1 : 4;
    double total = 0;
    for (int64_t i = 0; i < count;) {
        const int64_t end = kiln_min(count, i + SUM_BLOCK);
        vec sums[4] = {0};
        for (; i + together * LANES <= end; i += together * LANES) {
            UNROLLED for (int v = 0; v < together; v++) {
                const vec next = term_of(vec_load(x + i + v * LANES), centre, kind);
                if (kind == EXPONENTIAL) vec_store(out + i, next);
                if (kind == EXPONENTIAL) prefetch_strided(x, i + count, 1, 0); /* most often the next row */
                sums[v] += next;
            }
        }
        for (; i < end; i += LANES) {
            const int lanes = (int)kiln_min(end - i, LANES);
            const vec next = term_of(vec_load_first(x + i, lanes), centre, kind);
            if (kind == EXPONENTIAL) vec_store_first(out + i, next, lanes);
            sums[0] += vec_select(first_lanes(lanes), next, (vec){0});
        }
        total += vec_total(sums[0] + sums[1] + (sums[2] + sums[3]));
    }
    return total;
}

/* The largest of sign * x, or NaN. */
INLINE float peak_of(const float *x, int64_t count, float sign) {
    if (count < LANES) return vec_peak(sign * load_rest(x, count, -sign * INFINITY));
    vec peaks[PEAKS];
    UNROLLED for (int v = 0; v < PEAKS; v++) peaks[v] = sign * vec_load(v % 2 ? x : x + count - LANES);
    int64_t i = (int64_t)(-(uintptr_t)x % sizeof(vec) / sizeof *x); /* so that no load spans two cache lines */
    for (; i + PEAKS * LANES <= count; i += PEAKS * LANES) {
        UNROLLED for (int v = 0; v < PEAKS; v++) peaks[v] = vec_maximum(peaks[v], sign * vec_load(x + i + v * LANES));
    }
    UNROLLED for (int v = 0; v < PEAKS; v++) {
        if (i + (v + 1) * LANES <= count) peaks[v] = vec_maximum(peaks[v], sign * vec_load(x + i + v * LANES));
    }
    UNROLLED for (int v = 1; v < PEAKS; v++) peaks[0] = vec_maximum(peaks[0], peaks[v]);
    return vec_peak(peaks[0]);
}

double PER_ISA(reduce)(kiln_reduction reduction, const float *in, int64_t count) {
    if (reduction == KILN_SUM) return sum_of(in, count, 0, PLAIN, NULL);
    return reduction == KILN_MAXIMUM ? peak_of(in, count, 1) : -peak_of(in, count, -1);
}

void PER_ISA(find_range)(const float *in, int64_t count, float *least, float *largest) {
    vec lows[PEAKS], highs[PEAKS];
    UNROLLED for (int v = 0; v < PEAKS; v++) lows[v] = highs[v] = load_rest(in, kiln_min(count, LANES), *in);
    int64_t i = count < LANES ? count : (int64_t)(-(uintptr_t)in % sizeof(vec) / sizeof *in);
    for (; i < count; i += PEAKS * LANES) {
        UNROLLED for (int v = 0; v < PEAKS; v++) {
            const vec x = vec_load(in + kiln_min(i + v * LANES, count - LANES));
            highs[v] = vec_maximum(highs[v], x);
            lows[v] = vec_at_most(lows[v], x);
        }
    }
    UNROLLED for (int v = 1; v < PEAKS; v++) highs[0] = vec_maximum(highs[0], highs[v]),
                                             lows[0] = vec_at_most(lows[0], lows[v]);
    *largest = vec_peak(highs[0]);
    *least = isnan(*largest) ? *largest : -vec_peak(-lows[0]);
}

double PER_ISA(sum_f64)(const double *in, int64_t count) {
    typedef double doubles __attribute__((vector_size(sizeof(vec))));
    enum { WIDTH = LANES / 2 };
    doubles sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 * WIDTH <= count; i += 4 * WIDTH) {
        UNROLLED for (int v = 0; v < 4; v++) sums[v] += (doubles)vec_load((const float *)(in + i + v * WIDTH));
    }
    for (; i < count; i += WIDTH)
        sums[0] += (doubles)vec_load_first((const float *)(in + i), 2 * (int)kiln_min(count - i, WIDTH));
    const doubles all = sums[0] + sums[1] + (sums[2] + sums[3]);
    double total = 0;
    UNROLLED for (int lane = 0; lane < WIDTH; lane++) total += all[lane];
    return total;
}

/* The largest x. A NaN may drop out, but it reaches a softmax's sum. */
INLINE float top_of(const float *x, int64_t count) {
    if (count < 4 * LANES) return peak_of(x, count, 1);
    vec peaks[4];
    UNROLLED for (int v = 0; v < 4; v++) peaks[v] = vec_load(x + count - (v + 1) * LANES);
    for (int64_t i = 0; i + 4 * LANES < count; i += 4 * LANES) {
        UNROLLED for (int v = 0; v < 4; v++) peaks[v] = vec_at_least(vec_load(x + i + v * LANES), peaks[v]);
    }
    return vec_peak(vec_at_least(vec_at_least(peaks[0], peaks[1]), vec_at_least(peaks[2], peaks[3])));
}

/* A normalised row is (x - centre) * scale + shift. */
typedef struct row_form {
    const float *x;
    float centre, scale, shift;
} row_form;

INLINE row_form form_of(kiln_normalization kind, float epsilon, const float *x, int64_t count, float *spare) {
    if (kind == KILN_SOFTMAX || kind == KILN_LOG_SOFTMAX) {
        const float peak = top_of(x, count), sum = (float)sum_of(x, count, peak, EXPONENTIAL, spare);
        return kind == KILN_SOFTMAX ? (row_form){spare, 0, 1 / sum, 0} : (row_form){x, peak, 1, -logf(sum)};
    }
    const float mean = kind == KILN_RMS ? 0 : (float)(sum_of(x, count, 0, PLAIN, NULL) / (double)count);
    return (row_form){x, mean, 1 / sqrtf((float)sum_of(x, count, mean, SQUARE, NULL) / (float)count + epsilon), 0};
}

/* Lane i gets the largest element of rows[i % 4]. */
INLINE vec four_peaks(const float *const *rows, int64_t width) {
    vec peaks[4];
    UNROLLED for (int r = 0; r < 4; r++) peaks[r] = vec_splat(-INFINITY);
    for (int64_t c = 0; c < width; c += LANES) {
        UNROLLED for (int r = 0; r < 4; r++) peaks[r] =
            vec_at_least(load_rest(rows[r] + c, kiln_min(width - c, LANES), -INFINITY), peaks[r]);
    }
    return vec_fold_four(peaks, true);
}

/* The same for sum_of(). Row r's exponentials go to out + r * SHORT_ROW. */
INLINE vec four_sums(const float *const *rows, int64_t width, vec centres, term kind, float *out) {
    vec sums[4] = {0};
    for (int64_t c = 0; c < width; c += LANES) {
        const int lanes = (int)kiln_min(width - c, LANES);
        UNROLLED for (int r = 0; r < 4; r++) {
            const vec x = vec_load_first(rows[r] + c, lanes);
            const vec next =
                term_of(kind == PLAIN ? x : vec_select(first_lanes(lanes), x, vec_splat(centres[r])), centres[r], kind);
            if (kind == EXPONENTIAL) vec_store(out + r * SHORT_ROW + c, next);
            sums[r] += kind == EXPONENTIAL ? vec_select(first_lanes(lanes), next, (vec){0}) : next;
        }
    }
    return vec_fold_four(sums, false);
}

INLINE void four_forms(kiln_normalization kind, float epsilon, const float *const *rows, int64_t width, float *spare,
                       row_form *forms) {
    if (kind == KILN_SOFTMAX || kind == KILN_LOG_SOFTMAX) {
        const vec peaks = four_peaks(rows, width), sums = four_sums(rows, width, peaks, EXPONENTIAL, spare);
        for (int r = 0; r < 4; r++)
            forms[r] = kind == KILN_SOFTMAX ? (row_form){spare + r * SHORT_ROW, 0, 1 / sums[r], 0}
                                            : (row_form){rows[r], peaks[r], 1, -logf(sums[r])};
        return;
    }
    const vec means = kind == KILN_RMS ? (vec){0} : four_sums(rows, width, (vec){0}, PLAIN, NULL) / (float)width;
    const vec squares = four_sums(rows, width, means, SQUARE, NULL) / (float)width + epsilon;
    float scales[4];
    EACH(r, 4) scales[r] = 1 / sqrtf(squares[r]);
    UNROLLED for (int r = 0; r < 4; r++) forms[r] = (row_form){rows[r], means[r], scales[r], 0};
}

INLINE void complete_part(const row_form *forms, tile_shape shape, const kiln_tile_epilogue *post, int64_t row,
                          int64_t column) {
    vec tile[4];
    UNROLLED for (int r = 0; r < shape.rows; r++) {
        const row_form *form = forms + (r < shape.live_rows ? r : 0);
        UNROLLED for (int v = 0; v < shape.vectors; v++) tile[r * shape.vectors + v] =
            (load_operand(form->x + column + v * LANES, v, shape) - form->centre) * form->scale + form->shift;
    }
    store_with_epilogue(tile, shape, post, row, column, post->out + row * post->row_stride + column);
}

void PER_ISA(normalize)(kiln_normalization kind, float epsilon, const float *in, int64_t stride, int64_t rows,
                        int64_t width, const kiln_tile_epilogue *post) {
    row_form forms[ROWS_AT_ONCE];
    _Alignas(vec) float spare[ROWS_AT_ONCE * SHORT_ROW];
    for (int64_t first = 0; first < rows; first += ROWS_AT_ONCE) {
        const int64_t count = kiln_min(rows - first, ROWS_AT_ONCE);
        int64_t done = 0;
        /* The processor's own prefetching does not get ahead while short rows are worked on in the cache. */
        for (int64_t r = first + AHEAD_ROWS; width <= SHORT_ROW && r < first + AHEAD_ROWS + count; r++) {
            for (int64_t c = 0; c < width; c += KILN_MAX_LANES) {
                prefetch_strided(in, r * stride + c, 1, 0);
                prefetch_strided(post->out, r * post->row_stride + c, 1, 0);
            }
        }
        for (; width <= SHORT_ROW && done + 1 < count; done += 4) {
            const float *four[4];
            UNROLLED for (int r = 0; r < 4; r++) four[r] = in + kiln_min(first + done + r, rows - 1) * stride;
            four_forms(kind, epsilon, four, width, spare + done * SHORT_ROW, forms + done);
        }
        for (int64_t r = first + done; r < first + count; r++)
            forms[r - first] = form_of(kind, epsilon, in + r * stride, width, post->out + r * post->row_stride);
        const int64_t wide = (width + LANES - 1) & -4 * LANES; /* the columns that come four vectors at a time */
        for (int64_t r = 0; r < count; r++)
            for (int64_t c = 0; c < wide; c += 4 * LANES)
                complete_part(forms + r, (tile_shape){1, 4, 1, (int)kiln_min(width - c - 3 * LANES, LANES)}, post,
                              first + r, c);
        for (int64_t r = 0; r < count; r += 4)
            for (int64_t c = wide; c < width; c += LANES)
                complete_part(forms + r,
                              (tile_shape){4, 1, (int)kiln_min(count - r, 4), (int)kiln_min(width - c, LANES)}, post,
                              first + r, c);
    }
}

INLINE void softmax_columns(float *panel, int64_t rows, int64_t stride, float *scales, int vectors) {
    vec peaks[PANEL_VECTORS], sums[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) {
        peaks[v] = vec_splat(-INFINITY);
        sums[v] = (vec){0};
    }
    for (int64_t r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) peaks[v] =
            vec_at_least(vec_load(panel + r * stride + v * LANES), peaks[v]);
    }
    for (int64_t r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec next = vec_exp_negative(vec_load(panel + r * stride + v * LANES) - peaks[v]);
            vec_store(panel + r * stride + v * LANES, next);
            sums[v] += next;
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) vec_store(scales + v * LANES, 1 / sums[v]);
}

/* A NaN may drop out of a maximum, but it reaches the sum. */
void PER_ISA(softmax_panel)(float *panel, int64_t rows, int64_t padded_width, float *scales) {
    if (padded_width == PANEL_VECTORS * LANES)
        softmax_columns(panel, rows, padded_width, scales, PANEL_VECTORS);
    else
        for (int64_t c = 0; c < padded_width; c += LANES) softmax_columns(panel + c, rows, padded_width, scales + c, 1);
}

void PER_ISA(select_masked)(float *scores, const float *mask, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const vec bias = vec_load(mask + i);
        vec_store(scores + i, vec_select(bias <= KILN_MASKED_OUT, bias, vec_load(scores + i)));
    }
    for (; i < count; i++)
        if (mask[i] <= KILN_MASKED_OUT) scores[i] = mask[i];
}

void PER_ISA(row_energies)(const float *in, int64_t stride, int64_t rows, int64_t width, float *out) {
    for (int64_t first = 0; first < rows; first += 4) {
        const float *four[4];
        UNROLLED for (int r = 0; r < 4; r++) four[r] = in + kiln_min(first + r, rows - 1) * stride;
        const vec sums = vec_four_energies(four, width);
        UNROLLED for (int r = 0; r < 4; r++) out[kiln_min(first + r, rows - 1)] = sums[r];
    }
}

void PER_ISA(blend)(const float *in, int64_t stride, const int32_t *positions, const float *weights, int64_t taps,
                    float *out, int64_t count) {
    int64_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        vec sums[4] = {0};
        for (int64_t t = 0; t < taps; t++) {
            const float *from = in + positions[t] * stride + i;
            UNROLLED for (int v = 0; v < 4; v++) sums[v] += weights[t] * vec_load(from + v * LANES);
        }
        UNROLLED for (int v = 0; v < 4; v++) vec_store(out + i + v * LANES, sums[v]);
    }
    for (; i < count; i += LANES) {
        const int lanes = (int)kiln_min(count - i, LANES);
        vec sum = {0};
        for (int64_t t = 0; t < taps; t++) sum += weights[t] * vec_load_first(in + positions[t] * stride + i, lanes);
        vec_store_first(out + i, sum, lanes);
    }
}

void PER_ISA(resample_line)(const float *in, const kiln_permute_tables *picks, float *out) {
    kiln_permute_tables p = *picks;
    for (int64_t first = 0; first < p.outputs; first += LANES, p.starts++) {
        const vec low = vec_load(in + *p.starts), high = vec_load(in + *p.starts + LANES);
        vec sum = {0};
        for (int64_t t = 0; t < p.taps; t++, p.lanes += LANES, p.weights += LANES)
            sum += vec_load(p.weights) * vec_pick_from_two(low, high, (vec_mask)vec_load((const float *)p.lanes));
        vec_store_first(out + first, sum, (int)kiln_min(p.outputs - first, LANES));
    }
}
