/* Reductions, normalisations and blends of contiguous rows. */
#include "kernels/cpu/vector/functions.h"

enum { SUM_BLOCK = 2048 }; /* longer sums are carried in double precision */

INLINE float lane_sum(vec x) {
    float lanes[LANES];
    vec_store(lanes, x);
    UNROLLED for (int half = LANES / 2; half; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    }
    return lanes[0];
}

INLINE vec add_term(vec sum, vec x, float centre, bool squares) {
    return squares ? sum + (x - centre) * (x - centre) : sum + x;
}

/* The sum of x, or of (x - centre)^2. */
INLINE double sum_of(const float *x, int64_t count, float centre, bool squares) {
    double total = 0;
    int64_t i = 0;
    while (i + LANES <= count) {
        const int64_t end = kiln_min(count, i + SUM_BLOCK);
        vec sums[4] = {0};
        for (; i + 4 * LANES <= end; i += 4 * LANES) {
            UNROLLED for (int v = 0; v < 4; v++) sums[v] =
                add_term(sums[v], vec_load(x + i + v * LANES), centre, squares);
        }
        for (; i + LANES <= end; i += LANES) sums[0] = add_term(sums[0], vec_load(x + i), centre, squares);
        total += lane_sum(sums[0] + sums[1] + (sums[2] + sums[3]));
    }
    float rest = 0;
    for (; i < count; i++) rest += squares ? (x[i] - centre) * (x[i] - centre) : x[i];
    return total + rest;
}

/* The largest of sign * x, or NaN. */
INLINE float peak_of(const float *x, int64_t count, float sign) {
    float lanes[LANES], peak = -INFINITY;
    if (count >= LANES) {
        vec even = sign * vec_load(x), odd = sign * vec_load(x + count - LANES);
        for (int64_t i = LANES; i + LANES < count; i += 2 * LANES) {
            even = vec_maximum(even, sign * vec_load(x + i));
            odd = vec_maximum(odd, sign * vec_load(x + kiln_min(i + LANES, count - LANES)));
        }
        vec_store(lanes, sign * vec_maximum(even, odd));
        x = lanes;
        count = LANES;
    }
    bool unordered = false;
    for (int64_t i = 0; i < count; i++) {
        peak = sign * x[i] > peak ? sign * x[i] : peak;
        unordered |= isnan(x[i]) != 0;
    }
    return unordered ? NAN : peak;
}

double PER_ISA(reduce)(kiln_reduction reduction, const float *in, int64_t count) {
    if (reduction == KILN_SUM) return sum_of(in, count, 0, false);
    return reduction == KILN_MAXIMUM ? peak_of(in, count, 1) : -peak_of(in, count, -1);
}

/* out = exp(in - peak). The last part is padded to a vector, since scalar code would take longer than the rest. */
static void exponentials(const float *in, float peak, float *out, int64_t count) {
    const int64_t whole = count / LANES * LANES;
    EACH(i, whole) out[i] = fast_exp(in[i] - peak);
    if (whole == count) return;
    float lanes[LANES];
    vec_store(lanes, vec_load_first(in + whole, (int)(count - whole)));
    EACH(i, LANES) lanes[i] = fast_exp(lanes[i] - peak);
    vec_store_first(out + whole, vec_load(lanes), (int)(count - whole));
}

static void log_softmax(const float *in, float *out, int64_t count) {
    const float peak = (float)PER_ISA(reduce)(KILN_MAXIMUM, in, count);
    float terms[256];
    double sum = 0;
    for (int64_t i = 0; i < count; i += (int64_t)KILN_COUNT(terms)) {
        const int64_t part = kiln_min(count - i, KILN_COUNT(terms));
        exponentials(in + i, peak, terms, part);
        sum += PER_ISA(reduce)(KILN_SUM, terms, part);
    }
    const float logarithm = (float)log(sum);
    EACH(i, count) out[i] = in[i] - peak - logarithm;
}

void PER_ISA(normalize)(kiln_normalization kind, float epsilon, const float *in, float *out, int64_t count) {
    if (kind == KILN_LOG_SOFTMAX) {
        log_softmax(in, out, count);
    } else if (kind == KILN_SOFTMAX) {
        exponentials(in, (float)PER_ISA(reduce)(KILN_MAXIMUM, in, count), out, count);
        const float scale = (float)(1 / PER_ISA(reduce)(KILN_SUM, out, count));
        EACH(i, count) out[i] *= scale;
    } else {
        const float mean = kind == KILN_RMS ? 0 : (float)(PER_ISA(reduce)(KILN_SUM, in, count) / (double)count);
        const float scale = (float)(1 / sqrt(sum_of(in, count, mean, true) / (double)count + epsilon));
        EACH(i, count) out[i] = (in[i] - mean) * scale;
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
        if (lanes == LANES)
            vec_store(out + i, sum);
        else
            vec_store_first(out + i, sum, lanes);
    }
}
