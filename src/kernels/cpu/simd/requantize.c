/* From accumulators, quantised values or floats to quantised values or floats, in one pass. dot_isa.h has the
 * formula. */
#include "kernels/cpu/simd/bytes.h"

enum { VECTORS = 4 }; /* at a time, which make one vector of bytes */

/* So few processors have nothing better that it gets only the most general strip. */
#if defined(__x86_64__) && !defined(__AVX2__)
#define IS_SSE2 true
#else
#define IS_SSE2 false
#endif

/* The vectors are neighbours in a row if it is `wide`, and else in a column, with `lanes` each. A `usual` strip goes
 * from accumulators to 8 bits by one affine function. */
typedef struct strip {
    bool wide, usual;
    int lanes;
} strip;

/* A strip's vectors, and where they are. */
typedef struct batch {
    vec x[VECTORS];
    int64_t rows[VECTORS], columns[VECTORS];
} batch;

#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < VECTORS; v++) /* NOLINT(bugprone-macro-parentheses) */

INLINE int64_t place(const batch *b, int v, int64_t stride) { return b->rows[v] * stride + b->columns[v]; }

INLINE vec load_floats(const void *from, int64_t at, int lanes) {
    return lanes == LANES ? vec_load((const float *)from + at) : vec_load_first((const float *)from + at, lanes);
}

/* Signed values are flipped, and worked on as unsigned ones. */
INLINE uint32_t flip_of(kiln_type type) { return type == KILN_I8 ? 0x80 : 0; }

INLINE words load_int8(const void *from, kiln_type type, int64_t at, int lanes) {
    return bytes_load((const uint8_t *)from + at, lanes) ^ flip_of(type);
}

INLINE void raise_to_low(batch *b, const kiln_affine *affine) {
    EACH_VECTOR(v) b->x[v] = vec_at_least(b->x[v], vec_splat(affine->low));
}

typedef struct factors {
    words offsets[VECTORS];
    vec scales[VECTORS], biases[VECTORS];
} factors;

INLINE void load_factors(const kiln_requantization *q, int64_t column, strip s, factors *f) {
    EACH_VECTOR(v) {
        if (v && !s.wide) continue;
        const int64_t at = column + v * LANES;
        f->offsets[v] = words_splat((uint32_t)q->offset - flip_of(q->in_type));
        f->scales[v] = vec_splat(q->first.gain);
        f->biases[v] = vec_splat(q->first.shift);
        if (q->offsets) f->offsets[v] += (words)load_floats(q->offsets, at, s.lanes);
        if (q->scales) f->scales[v] *= load_floats(q->scales, at, s.lanes);
        if (q->biases) f->biases[v] += load_floats(q->biases, at, s.lanes) * q->bias_gain;
        f->scales[v] /= q->divisor;
    }
}

/* The lower clamp is left to whatever follows, since packing to bytes saturates anyway. */
INLINE void first_affine(const kiln_requantization *q, const factors *f, strip s, batch *b) {
    if (s.usual || q->in_type != KILN_F32) {
        words in[VECTORS];
        if (s.usual || q->in_type == KILN_I32) {
            EACH_VECTOR(v) in[v] = (words)load_floats(q->in, place(b, v, q->in_stride), s.lanes);
        } else {
            EACH_VECTOR(v) in[v] = load_int8(q->in, q->in_type, place(b, v, q->in_stride), s.lanes);
        }
        EACH_VECTOR(v) {
            const int own = s.wide ? v : 0;
            b->x[v] = words_to_vec(in[v] + f->offsets[own]) * f->scales[own] + f->biases[own];
        }
    } else {
        const vec for_nan = vec_splat(q->has_second ? 0 : -q->last.shift); /* NaN gives 0, as from a cast */
        EACH_VECTOR(v) {
            const vec steps = load_floats(q->in, place(b, v, q->in_stride), s.lanes) / q->divisor;
            b->x[v] = vec_select(steps == steps, steps, for_nan); /* NOLINT(misc-redundant-expression) */
        }
    }
    EACH_VECTOR(v) b->x[v] = vec_at_most(b->x[v], vec_splat(q->first.high));
}

INLINE void second_affine(const kiln_requantization *q, strip s, batch *b) {
    raise_to_low(b, &q->first);
    if (q->first.rounds) {
        EACH_VECTOR(v) b->x[v] = vec_round(b->x[v]);
    }
    EACH_VECTOR(v) b->x[v] = b->x[v] * q->second.gain + q->second.shift;
    if (q->addend_type == KILN_F32) {
        EACH_VECTOR(v) b->x[v] += load_floats(q->addend, place(b, v, q->addend_stride), s.lanes) * q->addend_gain;
    } else if (q->addend_type) {
        const uint32_t offset = (uint32_t)q->addend_offset - flip_of(q->addend_type);
        EACH_VECTOR(v) {
            const words quantized = load_int8(q->addend, q->addend_type, place(b, v, q->addend_stride), s.lanes);
            b->x[v] += words_to_vec(quantized + offset) * q->addend_gain;
        }
    }
    EACH_VECTOR(v) b->x[v] = vec_at_most(b->x[v], vec_splat(q->second.high));
}

INLINE void store_floats(const kiln_requantization *q, const kiln_affine *latest, strip s, batch *b) {
    raise_to_low(b, latest);
    if (latest->rounds) {
        EACH_VECTOR(v) b->x[v] = vec_round(b->x[v]) * q->last.gain + q->last.shift;
    }
    EACH_VECTOR(v) vec_store_first((float *)q->out + place(b, v, q->out_stride), b->x[v], s.lanes);
}

INLINE void run_strip(const kiln_requantization *how, int64_t rows, int64_t column, strip s) {
    const kiln_requantization q = *how; /* which no store of a byte can change */
    const kiln_affine latest = q.has_second ? q.second : q.first;
    const bool to_int8 = s.usual || q.out_type != KILN_F32;
    const int32_t zero = to_int8 ? (int32_t)q.last.shift + (int32_t)flip_of(q.out_type) : 0;
    const int32_t low = to_int8 ? (int32_t)vec_round(vec_splat(latest.low))[0] + zero : 0;
    factors f;
    load_factors(&q, column, s, &f);
    for (int64_t row = 0; row < rows; row += s.wide ? 1 : VECTORS) {
        if (!s.wide && s.usual) row = kiln_min(row, rows - VECTORS); /* the last ones overlap those before */
        batch b;
        EACH_VECTOR(v) {
            b.rows[v] = s.wide ? row : s.usual ? row + v : kiln_min(row + v, rows - 1);
            b.columns[v] = s.wide ? column + v * LANES : column;
        }
        first_affine(&q, &f, s, &b);
        if (!s.usual && q.has_second) second_affine(&q, s, &b);
        if (!to_int8) {
            store_floats(&q, &latest, s, &b);
            continue;
        }
        words quantized = bytes_pack(b.x, (int16_t)zero, (uint8_t)low) ^ flip_of(q.out_type) * 0x01010101U;
        if (q.table) quantized = bytes_look_up(q.table, quantized);
        if (s.wide) {
            words_store((uint8_t *)q.out + place(&b, 0, q.out_stride), quantized);
        } else {
            EACH_VECTOR(v) bytes_store_quarter((uint8_t *)q.out + place(&b, v, q.out_stride), quantized, v, s.lanes);
        }
    }
}

#define DEFINE_STRIP(name, ...)                                                                                        \
    __attribute__((noinline)) static void name(const kiln_requantization *how, int64_t rows, int64_t column,           \
                                               int lanes) {                                                            \
        (void)lanes;                                                                                                   \
        run_strip(how, rows, column, (strip){__VA_ARGS__});                                                            \
    }
DEFINE_STRIP(usual_wide, true, true, LANES)
DEFINE_STRIP(usual_narrow, false, true, LANES)
DEFINE_STRIP(any_wide, true, false, LANES)
DEFINE_STRIP(any_narrow, false, false, lanes)

void PER_ISA(requantize)(const kiln_requantization *how, int64_t rows, int64_t width) {
    const bool usual = !IS_SSE2 && how->in_type == KILN_I32 && !how->has_second && how->out_type != KILN_F32;
    int64_t column = 0;
    for (; !IS_SSE2 && column + VECTORS * LANES <= width; column += VECTORS * LANES)
        if (usual)
            usual_wide(how, rows, column, LANES);
        else
            any_wide(how, rows, column, LANES);
    for (; column < width; column += LANES) {
        const int lanes = (int)kiln_min(width - column, LANES);
        (usual && lanes == LANES && rows >= VECTORS ? usual_narrow : any_narrow)(how, rows, column, lanes);
    }
}
