/* Microkernels for 8-bit quantised data. The files in simd/dot/ are built once for each integer dot-product instruction
 * (VNNI, SDOT, SMMLA, or pairs of 16 bits), and fill a kiln_dot_isa. */
#pragma once

#include "kernels/cpu/isa.h"

#define KILN_MAX_GROUP 4

/* An affine function with a clamp: clamp(x * gain + shift, low, high), and then rounded if it `rounds`. */
typedef struct kiln_affine {
    float gain, shift, low, high;
    bool rounds;
} kiln_affine;

/* Converts a rectangle of accumulators (i32), quantised values (u8 or i8) or f32 to quantised values or f32:
 *
 *     x = in / divisor, from f32; else
 *     x = (in + offset + offsets[c]) * (scales[c] * first.gain / divisor) + biases[c] * bias_gain + first.shift
 *     x = clamp(x, first.low, first.high), and rounded if `first` rounds
 *     x = second(x), with (addend + addend_offset) * addend_gain added before the clamp
 *     out = x * last.gain + last.shift
 *
 * For a quantised output, `first` or `second` rounds, the last gain is 1, and the result goes through `table`, if
 * any. */
typedef struct kiln_requantization {
    const void *in, *addend; /* the optional addend is quantised or f32 */
    void *out;
    int64_t in_stride, addend_stride, out_stride;
    kiln_type in_type, addend_type, out_type;
    const int32_t *offsets; /* these three may be NULL */
    const float *scales, *biases;
    const uint8_t *table; /* an entry for each byte; may be NULL */
    int32_t offset, addend_offset;
    float divisor, bias_gain, addend_gain;
    bool has_second;
    kiln_affine first, second, last;
} kiln_requantization;

/* A packed panel of weights begins with each column's sum as an int32_t. Then, for each step along K, it has `group`
 * int8_t for each column. Its width is padded to whole vectors. */

/* (A - zero) times a panel. A holds 32-bit words, as `arrange` writes them. Row r is `runs` runs of `steps` words,
 * which are `pitch` bytes apart and begin at element starts[r], or else at byte r * a_stride. */
typedef struct kiln_int8_gemm {
    const char *a;
    const int8_t *panel;
    const int8_t *next; /* the next panel, to prefetch */
    const int32_t *starts;
    int64_t a_stride, pitch;
    int64_t rows, runs, steps, padded_width;
    int32_t zero;
    int32_t *sums; /* [rows, padded_width] */
} kiln_int8_gemm;

/* Neighbouring outputs of a depthwise convolution, with `zero` subtracted from the input. The window's rows are taken
 * `group` at a time, so that one dot product covers a column of them. */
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

/* ---- Block-quantised weights, of 4 bits. An 8-bit weight is two of them, in two planes that share a scale. ---- */

#define KILN_INT4_RUN 32 /* elements along K that are summed as integers */
#define KILN_BLOCK_PANEL_VECTORS 2

/* A run of the input, rounded. It adds (the dot product of `values` and the weights - zero * sum) * both scales. */
typedef struct kiln_int8_run {
    int8_t values[KILN_INT4_RUN];
    float scale, sum;
} kiln_int8_run;

/* A panel has a lane for each column of two vectors. Each block is a vector of scales, one of any zero points, and the
 * runs. The first two hold the upper 16 bits of an f32 for each column, side by side in the lane; `lower_halves` has
 * the rest alike. A run is four pairs of vectors, in which byte j of a lane has weights j and j + 4 of eight. */
typedef struct kiln_block_matmul {
    const kiln_int8_run *x;              /* [rows, blocks, runs] */
    const uint8_t *panel, *lower_halves; /* the second is NULL if they are all 0 */
    int64_t rows, blocks, runs;
    bool has_zeros;
    float zero; /* if it has none */
    float *out;
    int64_t out_stride;
} kiln_block_matmul;

typedef struct kiln_dot_isa {
    int64_t lanes, panel_width;
    int64_t group;  /* elements of A in a 32-bit word: 2 or 4 */
    bool is_signed; /* the instruction takes A as i8; u8 is converted by flipping its top bit, and vice versa */
    double seconds_per_multiply;

    /* Packs A: rows of `depth` bytes, XORed with `flip`, to rows of words. It writes whole vectors. */
    void (*arrange)(char *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows, int64_t depth,
                    uint8_t flip);
    /* Rearranges the steps of a GEMM's panel as `multiply` needs them; NULL if they stay. */
    void (*pair_steps)(int8_t *weights, int64_t runs, int64_t steps, int64_t padded_width);
    void (*multiply)(const kiln_int8_gemm *gemm);
    void (*depthwise)(const kiln_dot_stencil *stencil);
    /* sums[r, c] -= zeros[c] * totals[r, c], where totals of one vector's width stand for every vector. */
    void (*subtract_zeros)(int32_t *sums, int64_t rows, int64_t padded_width, const int32_t *zeros,
                           const int32_t *totals, int64_t totals_width);
    void (*requantize)(const kiln_requantization *how, int64_t rows, int64_t width);
    /* Rounds each block to a scale of its own. With two planes, each run is followed by a copy for the upper one. */
    void (*quantize_blocks)(const float *x, int64_t blocks, int64_t block_size, kiln_int8_run *out, int planes);
    void (*multiply_blocks)(const kiln_block_matmul *matmul);
} kiln_dot_isa;

extern const kiln_dot_isa kiln_dot_isa_baseline, kiln_dot_isa_avx2, kiln_dot_isa_avx2_vnni, kiln_dot_isa_avx512,
    kiln_dot_isa_avx512_vnni, kiln_dot_isa_neon_dot, kiln_dot_isa_neon_i8mm;

const kiln_dot_isa *kiln_dot_isa_at(uint32_t architecture);
