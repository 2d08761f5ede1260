/* The inner loops for quantised data. The files in simd/dot/ are built once for each instruction that sums the
 * products of neighbouring codes, and fill a kiln_dot_isa. On Arm, the product is built for f16 too. */
#pragma once

#include "kernels/cpu/isa.h"

#define KILN_MAX_GROUP 4

/* clamp(x * gain + shift, low, high), and then rounded if it `rounds`. */
typedef struct kiln_ramp {
    float gain, shift, low, high;
    bool rounds;
} kiln_ramp;

/* Takes a rectangle of sums (i32), codes (u8 or i8) or f32 to codes or f32:
 *
 *     x = in / divisor, from f32; else
 *     x = (in + offset + offsets[c]) * (scales[c] * first.gain / divisor) + biases[c] * bias_gain + first.shift
 *     x = clamp(x, first.low, first.high), and rounded if `first` rounds
 *     x = second(x), with (addend + addend_offset) * addend_gain added before the clamp
 *     out = x * last.gain + last.shift
 *
 * Codes come from a ramp that rounds, with a last gain of 1, and then pass through the table if there is one. */
typedef struct kiln_requantization {
    const void *in, *addend; /* the addend, which is optional, holds codes or f32 */
    void *out;
    int64_t in_stride, addend_stride, out_stride;
    kiln_type in_type, addend_type, out_type;
    const int32_t *offsets; /* these three may be NULL */
    const float *scales, *biases;
    const uint8_t *table; /* an entry for each byte; may be NULL */
    int32_t offset, addend_offset;
    float divisor, bias_gain, addend_gain;
    bool has_second;
    kiln_ramp first, second, last;
} kiln_requantization;

/* A panel of weights begins with each column's sum as an int32_t. Then for each step along the depth, it has a group of
 * int8_t for each column. Its width is padded to whole vectors. */

/* (A - zero) times a panel. A holds words, as `arrange` writes them. Row r is `runs` runs of `steps` words, which are
 * `pitch` bytes apart and begin at starts[r] codes, or else at r * a_stride bytes. */
typedef struct kiln_dot_product {
    const char *a;
    const int8_t *panel;
    const int8_t *next; /* a panel of about the same size to fetch meanwhile */
    const int32_t *starts;
    int64_t a_stride, pitch;
    int64_t rows, runs, steps, padded_width;
    int32_t zero;
    int32_t *sums; /* [rows, padded_width] */
} kiln_dot_product;

/* Neighbouring outputs of a depthwise convolution, less `zero`. The lines of the window come in groups. */
typedef struct kiln_dot_stencil {
    const uint8_t *const *lines; /* each at its first pixel that exists */
    int64_t groups, taps, stride, dilation, pixel_stride;
    int64_t before, inside, after; /* the pixels under the windows: padding, the line's own, and padding */
    int64_t pixels, channels;
    bool paired;          /* a window is 3 of the 4 lines of one group, and the next line of outputs is made too */
    const int8_t *panels; /* one for each vector of channels, with a step for each group and tap */
    int64_t panel_stride;
    uint8_t flip;
    int32_t zero;
    int32_t *words; /* room for a vector for each group and each pixel under the windows */
    int32_t *sums;  /* [lines, pixels, channels padded to whole vectors] */
} kiln_dot_stencil;

typedef struct kiln_dot_isa {
    int64_t lanes, panel_width;
    int64_t group;  /* how many codes of A a word of 32 bits holds: 2 or 4 */
    bool is_signed; /* whether they are; others have their top bit flipped */
    double seconds_per_multiply;

    /* Rows of `depth` bytes, XORed with `flip`, to rows of words. It writes whole vectors. */
    void (*arrange)(char *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows, int64_t depth,
                    uint8_t flip);
    void (*multiply)(const kiln_dot_product *product);
    void (*depthwise)(const kiln_dot_stencil *stencil);
    /* sums[r, c] -= zeros[c] * totals[r, c], where totals of one vector's width stand for every vector. */
    void (*subtract_zeros)(int32_t *sums, int64_t rows, int64_t padded_width, const int32_t *zeros,
                           const int32_t *totals, int64_t totals_width);
    void (*requantize)(const kiln_requantization *how, int64_t rows, int64_t width);
    /* Only a set for f16 has this, and of the others just `arrange` and `multiply`. Its A is f32 until it is arranged,
     * its weights have two bytes, and its sums are f32. */
    void (*finish)(const float *sums, int64_t stride, int64_t rows, int64_t width, const kiln_sink *sink);
} kiln_dot_isa;

extern const kiln_dot_isa kiln_dot_isa_baseline, kiln_dot_isa_avx2, kiln_dot_isa_avx2_vnni, kiln_dot_isa_avx512,
    kiln_dot_isa_avx512_vnni, kiln_dot_isa_neon_dot, kiln_dot_isa_neon_fp16;

const kiln_dot_isa *kiln_dot_isa_at(uint32_t architecture);
const kiln_dot_isa *kiln_half_isa_at(uint32_t architecture); /* NULL if there is no arithmetic on f16 */
