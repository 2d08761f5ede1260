/* The quantised depthwise microkernel, a vector of channels at a time. Values that lie under each other in a group of
 * lines are first interleaved into 32-bit words, so that one dot product takes a column of the window. */
#include "kernels/cpu/simd/dot/dot.h"

enum { PIXELS = 7 };

/* Lane i has the i-th byte of each line. */
INLINE words interleave(const uint8_t *const *lines, int64_t at, int lanes) {
#if defined(__AVX512F__) && GROUP == 4
    if (lanes == LANES) {
        __m512i all = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(lines[0] + at)));
        UNROLLED for (int i = 1; i < GROUP; i++) {
            all = _mm512_mask_broadcast_i32x4(all, 0xF << 4 * i, _mm_loadu_si128((const __m128i *)(lines[i] + at)));
        }
        all = _mm512_permutexvar_epi32(_mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0), all);
        return (words)_mm512_shuffle_epi8(all, _mm512_set4_epi32(0x0F0B0703, 0x0E0A0602, 0x0D090501, 0x0C080400));
    }
#endif
    words all = bytes_load(lines[0] + at, lanes);
    UNROLLED for (int i = 1; i < GROUP; i++) all |= bytes_load(lines[i] + at, lanes) << VALUE_BITS * i;
    return all;
}

INLINE void gather_words(const kiln_dot_stencil *s, int64_t channel, int lanes) {
    const words flip = words_splat(repeat_int8(s->flip)), padding = words_splat(repeat_int8((uint8_t)s->zero));
    int32_t *to = s->words;
    for (int64_t group = 0; group < s->groups; group++) {
        const uint8_t *lines[GROUP];
        UNROLLED for (int i = 0; i < GROUP; i++) lines[i] = s->lines[group * GROUP + i];
        for (int64_t i = 0; i < s->before; i++, to += LANES) words_store(to, padding);
        for (int64_t i = 0, at = channel; i < s->inside; i++, at += s->pixel_stride, to += LANES)
            words_store(to, interleave(lines, at, lanes) ^ flip);
        for (int64_t i = 0; i < s->after; i++, to += LANES) words_store(to, padding);
    }
}

INLINE void sum_windows(const kiln_dot_stencil *s, const int8_t *panel, words first, int64_t pixel, int pixels,
                        int32_t *out, int64_t out_stride) {
    const int64_t span = s->before + s->inside + s->after, step = s->stride * LANES;
    const int8_t *weights = panel + sizeof(words);
    words sums[PIXELS];
    UNROLLED for (int p = 0; p < pixels; p++) sums[p] = first;
    for (int64_t group = 0; group < s->groups; group++) {
        for (int64_t tap = 0; tap < s->taps; tap++, weights += WEIGHT_BYTES) {
            const int32_t *from = s->words + (group * span + tap * s->dilation) * LANES + pixel * step;
            const words column = load_weights(weights);
            UNROLLED for (int p = 0; p < pixels; p++) sums[p] = add_dots(sums[p], words_load(from + p * step), column);
        }
    }
    UNROLLED for (int p = 0; p < pixels; p++) words_store(out + (pixel + p) * out_stride, sums[p]);
}

INLINE words word_at(const kiln_dot_stencil *s, const uint8_t *const *lines, int64_t pixel, int lanes) {
    const int64_t at = pixel - s->before;
    if (__builtin_expect((uint64_t)at >= (uint64_t)s->inside, 0)) return words_splat(repeat_int8((uint8_t)s->zero));
    return interleave(lines, at * s->pixel_stride, lanes) ^ repeat_int8(s->flip);
}

/* The usual window, of one group and three taps, moves along in registers. */
INLINE void slide(const kiln_dot_stencil *s, const int8_t *panel, int64_t channel, int64_t out_stride, int stride) {
    const words first = first_sums(panel, 0, s->zero);
    const uint8_t *lines[GROUP];
    words weights[3], x[3];
    UNROLLED for (int i = 0; i < GROUP; i++) lines[i] = s->lines[i] + channel;
    UNROLLED for (int t = 0; t < 3; t++) weights[t] = load_weights(panel + sizeof(words) + t * WEIGHT_BYTES);
    UNROLLED for (int t = stride; t < 3; t++) x[t] = word_at(s, lines, t - stride, LANES);
    int32_t *out = s->sums + channel;
    for (int64_t pixel = 0; pixel < s->pixels; pixel++, out += out_stride) {
        UNROLLED for (int t = 0; t < 3; t++) x[t] =
            t + stride < 3 ? x[t + stride] : word_at(s, lines, pixel * stride + t, LANES);
        words upper = first, lower = first;
        UNROLLED for (int t = 0; t < 3; t++) upper = add_dots(upper, x[t], weights[t]);
        words_store(out, upper);
        if (stride > 1 || !s->paired) continue;
        UNROLLED for (int t = 0; t < 3; t++) lower = add_dots(lower, x[t], weights[t] << VALUE_BITS);
        words_store(out + s->pixels * out_stride, lower);
    }
}

void PER_DOT(depthwise)(const kiln_dot_stencil *stencil) {
    const kiln_dot_stencil s = *stencil;
    const int64_t out_stride = (s.channels + LANES - 1) & -LANES;
    const int8_t *panel = s.panels;
    for (int64_t channel = 0; channel < s.channels; channel += LANES, panel += s.panel_stride) {
        if (GROUP == 4 && s.groups == 1 && s.taps == 3 && s.dilation == 1 && s.stride <= 2 &&
            channel + LANES <= s.channels) {
            if (s.stride == 1)
                slide(&s, panel, channel, out_stride, 1);
            else
                slide(&s, panel, channel, out_stride, 2);
            continue;
        }
        if (channel + LANES <= s.channels)
            gather_words(&s, channel, LANES);
        else
            gather_words(&s, channel, (int)(s.channels - channel));
        const words first = first_sums(panel, 0, s.zero);
        for (int64_t pixel = 0; pixel < s.pixels;) {
            if (s.pixels < PIXELS || pixel + 2 >= s.pixels) {
                sum_windows(&s, panel, first, pixel++, 1, s.sums + channel, out_stride);
                continue;
            }
            pixel = kiln_min(pixel, s.pixels - PIXELS); /* the last ones overlap those before */
            sum_windows(&s, panel, first, pixel, PIXELS, s.sums + channel, out_stride);
            pixel += PIXELS;
        }
    }
}
