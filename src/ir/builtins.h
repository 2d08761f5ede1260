/* Operations of the `call` primitive that have kernels of their own. Their floats are f32, unless it is said. */
#pragma once

#define KILN_RANGE_PARTS 8
#define KILN_INT4_BLOCK 32
#define KILN_NARROW_SPARE 96

typedef enum kiln_builtin {
    KILN_NO_BUILTIN,
    /* x [n] -> [2, KILN_RANGE_PARTS]: the minimum and maximum of each equal part, or NaN. None is empty. */
    KILN_BUILTIN_RANGE,
    /* Matmul with int4 weights, two to a byte, that have a scale and a shift for each block of a multiple of
     * KILN_INT4_BLOCK: x [M, 2, K / 2], with the factors for the low halves first; bytes [N, K / 2]; scales [N, blocks]
     * and shifts, of that shape or else one zero point [] -> [M, N]. */
    KILN_BUILTIN_MATMUL_INT4,
    /* The same with constant weights of 4 or 8 bits, each (value - zero) * scale, and x rounded to int8 in each block:
     * x [M, K]; bytes [N, K * bits / 8], low halves first; scales [N, blocks]; and zeros of that shape, or else a
     * placeholder [] for the middle value -> [M, N]. */
    KILN_BUILTIN_MATMUL_BLOCKS,
    /* The same for GPUs, in floats and with any weights. A block's size is a power of two. x and the result are f32 or
     * f16, as the scales may be, and the zeros, which are optional, may also be u8. Only the inputs' rows need be
     * dense. The step has a plain function too, for the CPU. */
    KILN_BUILTIN_MATMUL_PACKED,
    /* x [lines, n] -> [lines, n + KILN_NARROW_SPARE], of which about half is touched: x as scaled f16, with f32 for
     * any part in which that would not keep 11 bits of every value. On the CPU alone, as is the reverse. */
    KILN_BUILTIN_NARROW,
    KILN_BUILTIN_WIDEN,
} kiln_builtin;
