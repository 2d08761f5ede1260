/* Depthwise convolution and pooling, a vector of channels at a time. */
#include "kernels/cpu/vector/sink.h"

#include <math.h>

enum { PIXELS = KILN_STENCIL_PIXELS, MAX_TAPS = 7 };
typedef enum operation { WEIGHTED, SUM, MAXIMUM } operation;

INLINE void add_line(vec *sums, const kiln_stencil *s, int64_t line, int64_t channel, int lanes, operation kind,
                     int taps, int stride) {
    const int span = (PIXELS - 1) * stride + taps;
    const float *const *sources = s->sources + line * span;
    const int64_t offset = s->offset + channel;
    vec weights[MAX_TAPS];
    UNROLLED for (int t = 0; t < taps; t++) {
        if (kind != WEIGHTED) continue;
        const float *from = s->weights[line] + t * s->channels + channel;
        weights[t] = taps > 1 ? vec_load(from) : vec_load_first(from, lanes);
    }
    UNROLLED for (int i = 0; i < span; i++) {
        const vec x = taps > 1 ? vec_load(sources[i] + offset) : vec_load_first(sources[i] + offset, lanes);
        UNROLLED for (int t = 0; t < taps; t++) {
            if (i < t || (i - t) % stride || (i - t) / stride >= PIXELS) continue;
            vec *sum = &sums[(i - t) / stride];
            *sum = kind == WEIGHTED ? *sum + x * weights[t] : kind == SUM ? *sum + x : vec_maximum(*sum, x);
        }
    }
}

INLINE void run_stencil(const kiln_stencil *stencil, const kiln_sink *sink, operation kind, int taps, int stride) {
    const kiln_stencil s = *stencil;
    const int lanes = taps > 1 ? LANES : (int)kiln_min(s.channels, LANES);
    float *out = sink->out + s.row * sink->row_stride;
    for (int64_t next = 0; next < s.channels; next += LANES) {
        const int64_t channel = kiln_min(next, s.channels - lanes); /* the last vector overlaps the one before */
        vec sums[PIXELS];
        UNROLLED for (int p = 0; p < PIXELS; p++) sums[p] = vec_splat(kind == MAXIMUM ? -INFINITY : 0);
        for (int64_t line = 0; line < s.lines; line++) add_line(sums, &s, line, channel, lanes, kind, taps, stride);
        finish_tile(sums, (tile_shape){PIXELS, 1, (int)s.pixels, lanes}, sink, s.row, channel, out + channel);
    }
}

#define FOR_SHAPES(X) X(1, 1) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE_STENCIL(taps, stride)                                                                                   \
    static void weighted_##taps##_##stride(const kiln_stencil *s, const kiln_sink *sink) {                             \
        run_stencil(s, sink, WEIGHTED, taps, stride);                                                                  \
    }
FOR_SHAPES(DEFINE_STENCIL)

kiln_stencil_function *PER_ISA(find_stencil)(int64_t taps, int64_t stride) {
#define MATCH_STENCIL(t, s)                                                                                            \
    if (taps == (t) && stride == (s)) return weighted_##t##_##s;
    FOR_SHAPES(MATCH_STENCIL)
    return NULL;
}

void PER_ISA(stencil_sum)(const kiln_stencil *s, const kiln_sink *sink) { run_stencil(s, sink, SUM, 1, 1); }
void PER_ISA(stencil_maximum)(const kiln_stencil *s, const kiln_sink *sink) { run_stencil(s, sink, MAXIMUM, 1, 1); }
