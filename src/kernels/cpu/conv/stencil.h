/* The arguments of the depthwise and pooling microkernels in simd/stencil.c, for a segment of one output line. */
#pragma once

#include "kernels/cpu/isa.h"

#define KILN_STENCIL_PIXELS 7 /* at a time. With a row of seven weights, their accumulators fit in 16 registers */
#define KILN_STENCIL_SPAN 24  /* input pixels under those, at most, rounded up */

/* Neighbouring taps of the window, as many as the microkernel takes. */
typedef struct kiln_stencil_line {
    const float *pixels;  /* the input line that they read; NULL in the padding */
    int64_t position;     /* of the first, for output pixel 0 */
    const float *weights; /* [taps, group, channels] */
} kiln_stencil_line;

struct kiln_stencil {
    const kiln_stencil_line *lines;
    int64_t line_count, channels;
    int64_t width, pixel_stride, step; /* of the input; `step` is from one window to the next */
    int64_t first, end;                /* output pixels; the first is the epilogue's row 0 */
    bool pair;                         /* the next output line too, whose rows follow; `lines` are then all of both's */
    const float *padding;              /* a pixel of it */
    int32_t group;      /* for a grouped function, the channels in each: a power of two that divides the lanes */
    int64_t *table;     /* room for KILN_STENCIL_SPAN for each line */
    int64_t cold_lines; /* for each output line, the last of `lines` that are to be prefetched */
};

/* Whether the 3x3 microkernels can compute two output lines at once, which needs 32 registers. */
static inline bool kiln_stencils_take_pairs(const kiln_isa *isa) { return isa->panel_width == 4 * isa->lanes; }
/* Whether those for several taps can take fewer channels than a vector has lanes, which needs masked loads. */
static inline bool kiln_stencils_take_few(const kiln_isa *isa) { return isa->lanes == KILN_MAX_LANES; }
