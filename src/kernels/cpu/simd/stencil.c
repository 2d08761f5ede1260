/* Depthwise convolution and pooling microkernels, a vector of channels at a time. An indirection table holds the
 * address of each input pixel under a few neighbouring windows, or that of the padding. */
#include "kernels/cpu/conv/stencil.h"

#include "kernels/cpu/simd/epilogue.h"

#include <math.h>

enum { PIXELS = KILN_STENCIL_PIXELS, MAX_TAPS = 7, SPAN = KILN_STENCIL_SPAN, ADDRESSES = LANES / 2 };
typedef enum operation { WEIGHTED, SUM, MAXIMUM } operation;
typedef int64_t addresses __attribute__((vector_size(sizeof(vec)), aligned(8), may_alias));

/* The compile-time constants of one microkernel. */
typedef struct form {
    operation kind;
    int taps, stride;
    bool grouped; /* each output is of all the channels of its group */
    bool pair;    /* of output lines */
} form;

INLINE int span_of(form f) { return (PIXELS - 1) * f.stride + f.taps; }

INLINE void fill_table(const kiln_stencil *s, int64_t pixel, form f) {
    static const int64_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const int64_t step = f.taps > 1 ? 1 : s->step, bytes = s->pixel_stride * (int64_t)sizeof(float);
    const addresses steps = *(const addresses *)counting * step, offsets = steps * bytes;
    for (int64_t line = 0; line < s->line_count; line++) {
        const int64_t width = s->lines[line].pixels ? s->width : 0;
        UNROLLED for (int i = 0; i < span_of(f); i += ADDRESSES) {
            const int64_t at = s->lines[line].position + pixel * s->step + i * step;
            const addresses inside = (steps >= -at) & (steps < width - at);
            const addresses pixels = offsets + ((intptr_t)s->lines[line].pixels + at * bytes);
            *(addresses *)(s->table + line * SPAN + i) = (inside & pixels) | (~inside & (intptr_t)s->padding);
        }
    }
}

INLINE vec load_channels(const float *from, int lanes, form f) {
    return f.taps > 1 && LANES < KILN_MAX_LANES ? vec_load(from) : vec_load_first(from, lanes);
}

/* Adds one line of the table, and one channel of each group, to the accumulators of the upper output line, the lower,
 * or both. */
INLINE void add_member(vec *sums, const kiln_stencil *s, int64_t line, int64_t channel, int lanes, bool upper,
                       bool lower, int32_t member, form f) {
    const vec_mask members = (lane_numbers() & -s->group) + member;
    const int64_t tap_stride = f.grouped ? s->group * s->channels : s->channels;
    vec weights[2][MAX_TAPS];
    UNROLLED for (int y = !upper; y <= lower; y++) {
        UNROLLED for (int t = 0; t < f.taps; t++) {
            if (f.kind != WEIGHTED) continue;
            weights[y][t] = load_channels(
                s->lines[line - y * f.stride].weights + t * tap_stride + member * s->channels + channel, lanes, f);
        }
    }
    UNROLLED for (int i = 0; i < span_of(f); i++) {
        const float *pixel = (const float *)(intptr_t)s->table[line * SPAN + i]; /* NOLINT(*-int-to-ptr) */
        vec x = load_channels(pixel + channel, lanes, f);
        if (f.grouped) x = vec_pick(x, members);
        UNROLLED for (int y = !upper; y <= lower; y++) {
            UNROLLED for (int t = 0; t < f.taps; t++) {
                if (i < t || (i - t) % f.stride || (i - t) / f.stride >= PIXELS) continue;
                vec *sum = &sums[y * PIXELS + (i - t) / f.stride];
                *sum = f.kind == WEIGHTED ? *sum + x * weights[y][t] : f.kind == SUM ? *sum + x : vec_maximum(*sum, x);
            }
        }
    }
}

INLINE void add_line(vec *sums, const kiln_stencil *s, int64_t line, int64_t channel, int lanes, bool upper, bool lower,
                     form f) {
    for (int32_t member = 0; member < (f.grouped ? s->group : 1); member++)
        add_member(sums, s, line, channel, lanes, upper, lower, member, f);
}

/* The `part`-th share of the input that the next pixels add, on the lines that the output line before did not read. */
__attribute__((noinline)) static void prefetch_next(const kiln_stencil *s, int64_t pixel, int64_t part) {
    const int64_t floats = PIXELS * s->step * LANES,
                  first = (pixel + PIXELS) * s->step * s->pixel_stride + part * floats;
    for (int64_t line = kiln_max(s->line_count - (s->cold_lines << s->pair), 0); line < s->line_count; line++)
        for (int64_t i = 0; i < floats && s->lines[line].pixels; i += KILN_MAX_LANES)
            prefetch_strided(s->lines[line].pixels, first + i, 1, 0);
    __asm__ volatile(""); /* GCC drops calls to a function that only prefetches */
}

INLINE void run_lines(const kiln_stencil *stencil, const kiln_tile_epilogue *post, form f) {
    const kiln_stencil s = *stencil;
    const int lanes = f.taps > 1 && LANES < KILN_MAX_LANES ? LANES : (int)kiln_min(s.channels, LANES);
    for (int64_t pixel = s.first; pixel < s.end; pixel += PIXELS) {
        const tile_shape shape = {PIXELS, 1, (int)kiln_min(s.end - pixel, PIXELS), lanes};
        float *out = post->out + (pixel - s.first) * post->row_stride;
        fill_table(&s, pixel, f);
        for (int64_t next = 0; next < s.channels; next += LANES) {
            const int64_t channel = kiln_min(next, s.channels - lanes); /* the last vector overlaps the one before */
            if (f.taps > 1 && s.cold_lines) prefetch_next(stencil, pixel, next / LANES);
            vec sums[2 * PIXELS];
            UNROLLED for (int p = 0; p < 2 * PIXELS; p++) sums[p] = vec_splat(f.kind == MAXIMUM ? -INFINITY : 0);
            if (f.pair) {
                UNROLLED for (int line = 0; line < f.taps + f.stride; line++)
                    add_line(sums, &s, line, channel, lanes, line < f.taps, line >= f.stride, f);
            } else {
                for (int64_t line = 0; line < s.line_count; line++)
                    add_line(sums, &s, line, channel, lanes, true, false, f);
            }
            store_tiles_with_epilogue(
                sums, shape, (tile_group){1 + f.pair, s.end - s.first, f.taps == 1 || f.taps == 7 || f.grouped}, post,
                pixel - s.first, channel, out + channel);
        }
    }
}

#define FOR_SHAPES(X) X(1, 1) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE_STENCIL(taps, stride)                                                                                   \
    static void weighted_##taps##_##stride(const kiln_stencil *s, const kiln_tile_epilogue *post) {                    \
        if (PANEL_VECTORS == 4 && (taps) == 3 && s->pair)                                                              \
            run_lines(s, post, (form){WEIGHTED, taps, stride, .pair = true});                                          \
        else                                                                                                           \
            run_lines(s, post, (form){WEIGHTED, taps, stride});                                                        \
    }
FOR_SHAPES(DEFINE_STENCIL)

static void grouped_3_1(const kiln_stencil *s, const kiln_tile_epilogue *post) {
    run_lines(s, post, (form){WEIGHTED, 3, 1, true});
}

static void grouped_3_2(const kiln_stencil *s, const kiln_tile_epilogue *post) {
    run_lines(s, post, (form){WEIGHTED, 3, 2, true});
}

kiln_stencil_function *PER_ISA(find_stencil)(int64_t taps, int64_t stride, bool grouped) {
    if (grouped) return IS_OLD_X86 || taps != 3 || stride > 2 ? NULL : stride == 1 ? grouped_3_1 : grouped_3_2;
#define STENCIL_ROW(t, s) {t, s, !IS_OLD_X86 || (t) == 1 ? weighted_##t##_##s : NULL},
    static const struct {
        int taps, stride;
        kiln_stencil_function *function;
    } rows[] = {FOR_SHAPES(STENCIL_ROW)};
    for (size_t i = 0; i < KILN_COUNT(rows); i++)
        if (rows[i].taps == taps && rows[i].stride == stride) return rows[i].function;
    return NULL;
}

void PER_ISA(stencil_sum)(const kiln_stencil *s, const kiln_tile_epilogue *post) {
    run_lines(s, post, (form){SUM, 1, 1});
}

void PER_ISA(stencil_maximum)(const kiln_stencil *s, const kiln_tile_epilogue *post) {
    run_lines(s, post, (form){MAXIMUM, 1, 1});
}
