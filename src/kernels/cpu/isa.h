/* The inner loops of the fast kernels, which work on f32. The files in simd/ are built once for each instruction set,
 * and fill a kiln_isa. Strides count elements. */
#pragma once

#include "ir/step.h"
#include "kernels/cpu/elementwise/loops.h"

#include <kiln/backend.h>

#define KILN_MAX_LANES 16
#define KILN_MAX_PANEL_WIDTH 64
#define KILN_MAX_EPILOGUE_OPS 16
#define KILN_MAX_NARROW 4
#define KILN_WINOGRAD_FORMS 4
#define KILN_TILE_ROWS 6 /* of a matrix product in registers */

/* ---- Moving ---- */

/* Element (r, c) is element r * row_stride + c * column_stride of `data`, or r * row_stride + columns[c] if there is
 * such a table. */
typedef struct kiln_grid {
    void *data;
    int64_t row_stride, column_stride;
    const int64_t *columns;
} kiln_grid;

static inline kiln_grid kiln_grid_rows(const void *data, int64_t row_stride) {
    return (kiln_grid){.data = (void *)data, .row_stride = row_stride, .column_stride = 1};
}

/* ---- Storing results ---- */

enum kiln_gate { KILN_GATE_SCALE, KILN_GATE_SHIFT, KILN_GATE_LOW, KILN_GATE_HIGH };

/* One operation on results that are still in registers. */
typedef struct kiln_epilogue_op {
    enum kiln_epilogue_op_kind {
        /* With one operand for each column. */
        KILN_EPILOGUE_ADD,
        KILN_EPILOGUE_MUL,
        KILN_EPILOGUE_PRELU,
        KILN_EPILOGUE_DIV,
        /* With none. */
        KILN_EPILOGUE_MAX, /* these two are only their bounds */
        KILN_EPILOGUE_MIN,
        KILN_EPILOGUE_ROUND,
        KILN_EPILOGUE_NAN_TO_ZERO,
        /* With the numbers of a kiln_gate. */
        KILN_EPILOGUE_SIGMOID,    /* sigmoid(scale * x + shift) */
        KILN_EPILOGUE_SWISH,      /* x times that */
        KILN_EPILOGUE_HARD_SWISH, /* x * clamp(scale * x + shift, low, high) */
        /* With one for each element. */
        KILN_EPILOGUE_ADD_MATRIX,
        KILN_EPILOGUE_MUL_MATRIX,
    } kind;
    const float *data;
    int64_t row_stride;
    int64_t column_stride;   /* 1; or 0, and `data` is KILN_MAX_LANES copies of a number */
    const float *low, *high; /* NULL, or a number that the results are then raised or lowered to, which is not NaN */
} kiln_epilogue_op;

/* Where a rectangle of results goes, and what is done to it on the way. Pointers are to its first element. */
typedef struct kiln_sink {
    float *out;
    int64_t row_stride;
    int stage_count;
    kiln_epilogue_op stages[KILN_MAX_EPILOGUE_OPS];
} kiln_sink;

/* ---- Kernels ---- */

/* A times one panel of B: `depth` rows of `width` columns, padded with zeros to whole vectors. */
typedef struct kiln_product {
    const float *a, *b;
    int64_t a_stride, rows, depth, width;
    int64_t column;    /* in the sink */
    const float *next; /* a panel of about the same size to fetch meanwhile, or NULL */
    /* If there are `starts`, A is a picture's windows: row r is `runs` runs of `depth` numbers, `a_stride` apart, from
     * a + starts[r] on. B then has runs * depth rows. */
    const int32_t *starts;
    int64_t runs;
} kiln_product;

typedef struct kiln_stencil kiln_stencil;
typedef void kiln_stencil_function(const kiln_stencil *stencil, const kiln_sink *sink);

/* One tile of a Winograd convolution, as pixels and as points of the transform. */
typedef struct kiln_winograd_tile {
    float *points; /* a run of channels for each, which is padded to whole vectors */
    int64_t point_stride, channels;
    int top, bottom, left, right; /* the pixels that exist; an output tile's top and left are 0 */
    /* For an input tile: */
    const float *pixels; /* the one at (top, left) */
    int64_t line_stride, pixel_stride;
    /* For an output tile: */
    int64_t row,
        line_rows; /* its first pixel's row in the sink, and the rows from one line of the stages to the next */
    int64_t out_line_stride;
} kiln_winograd_tile;

typedef struct kiln_winograd_transforms {
    int side, taps; /* of an output tile, and of the window */
    void (*input)(const kiln_winograd_tile *tile);
    void (*output)(const kiln_winograd_tile *tile, const kiln_sink *sink);
    /* A row of `width` filters for each tap, a multiple of the lanes, to as many values at each point; or `halfway`,
     * transformed along one axis only, to three rows for each line of points. */
    void (*weights)(const float *taps, int64_t tap_stride, int64_t width, float *points, int64_t point_stride,
                    bool halfway);
    /* NULL, or from such three rows, the values at points 2 * pair + 1 and 2 * pair + 2 of their line. The first and
     * the last point's are the first and the last row. All rows are `stride` apart. */
    void (*finish_weights)(const float *rows, int64_t stride, int64_t width, int pair, float *points);
} kiln_winograd_transforms;

/* Weighted sums along a line, where the terms of each vector of outputs lie within two vectors of the input. */
typedef struct kiln_picks {
    int64_t outputs, taps;
    const int32_t *starts; /* of those two, for each vector */
    const int32_t *lanes;  /* [vectors, taps, lanes]: which of theirs is a term */
    const float *weights;  /* likewise */
} kiln_picks;

/* The first `wanted` rows in the order of each column, among the `seen` so far. Elements have 32 bits. */
typedef struct kiln_ranking {
    bool real;    /* then NaN is above all, and the zeros are equal */
    int32_t flip; /* the bits to invert, so that signed order is the wanted one */
    int64_t wanted, seen;
    int64_t stride;       /* of the two tables; whole vectors */
    int32_t *keys, *rows; /* a row of each for every rank */
} kiln_ranking;

typedef struct kiln_isa {
    const char *name;
    int32_t architecture; /* its place among this processor family's */
    int64_t lanes;
    int64_t panel_width;
    double seconds_per_multiply; /* in a large matrix product, on one typical core */

    /* Elements have 1, 2, 4 or 8 bytes, and need not be aligned. */
    void (*move)(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size);
    /* As kiln_loop_find() and kiln_convert(), for any type. KILN_U8 has loops for the usual functions that wrap,
     * and KILN_BOOL has a SELECT of 4-byte values by bytes. */
    kiln_loop *(*find_loop)(kiln_scalar_op op, kiln_type compute_type);
    kiln_loop *(*find_comparison)(kiln_scalar_op op, kiln_type compute_type); /* that gives bytes; may be NULL */
    kiln_loop *(*find_conversion)(kiln_type from, kiln_type to);              /* NULL for the rare ones */

    void (*multiply)(const kiln_product *product, const kiln_sink *sink);
    /* For at most KILN_MAX_NARROW columns, each of which is contiguous in B. */
    void (*multiply_narrow)(const kiln_product *product, int64_t b_stride, const kiln_sink *sink);
    /* For a weighted sum. One tap with a stride of 1 and no groups is always there; others may be NULL. */
    kiln_stencil_function *(*find_stencil)(int64_t taps, int64_t stride, bool grouped);
    kiln_stencil_function *stencil_sum, *stencil_maximum; /* one tap, a stride of 1 and no weights */
    const kiln_winograd_transforms *winograd; /* KILN_WINOGRAD_FORMS, with no functions where a set lacks one */

    /* Rows of `width`, `stride` apart. */
    void (*normalize)(kiln_normalization kind, float epsilon, const float *in, int64_t stride, int64_t rows,
                      int64_t width, const kiln_sink *sink);
    /* Softmax down each column of a panel, in place, but for the last step: multiplying by `scales`. */
    void (*softmax_panel)(float *panel, int64_t rows, int64_t padded_width, float *scales);
    /* SUM, MAXIMUM or MINIMUM. */
    double (*reduce)(kiln_reduction reduction, const float *in, int64_t count);
    void (*find_range)(const float *in, int64_t count, float *least, float *largest); /* both NaN if any is */
    double (*sum_f64)(const double *in, int64_t count);
    /* For f64, or else 32-bit integers: up to KILN_TILE_ROWS rows of A times a dense panel that is two vectors wide. It
     * stores KILN_TILE_ROWS rows as wide. */
    void (*multiply_other)(bool real, const kiln_grid *a, int64_t rows, int64_t depth, const void *panel, void *out);
    /* For each column, NaN if it has one, or else the x for which sign * x is largest. */
    void (*peak_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float sign, float *out);
    /* For each column, the first row that has that. */
    void (*best_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float sign, int32_t *out);
    /* Takes further rows into a ranking. Of equal elements, the earlier comes first. */
    void (*rank_rows)(const void *in, int64_t stride, int64_t rows, int64_t width, kiln_ranking *ranking);
    /* Running sums down each column. */
    void (*scan_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float *out, int64_t out_stride);
    /* out[i] = the sum over t of weights[t] * in[positions[t] * stride + i]. */
    void (*blend)(const float *in, int64_t stride, const int32_t *positions, const float *weights, int64_t taps,
                  float *out, int64_t count);
    void (*resample_line)(const float *in, const kiln_picks *picks, float *out);
    const struct kiln_layer_loops *layers;
} kiln_isa;

extern const kiln_isa kiln_isa_baseline, kiln_isa_avx2, kiln_isa_avx512;

/* The best one that the processor has and KILN_CPU_ISA allows, as a number for kiln_capabilities.architecture. */
kiln_status kiln_isa_choose(uint32_t *architecture, kiln_error *err);
const char *kiln_isa_name(uint32_t architecture);
const kiln_isa *kiln_isa_at(uint32_t architecture);
static inline const kiln_isa *kiln_isa_of(const kiln_capabilities *device) { return kiln_isa_at(device->architecture); }

/* The device's own, or a narrower one if that wastes enough fewer lanes on `count` channels. */
const kiln_isa *kiln_isa_for(const kiln_capabilities *device, int64_t count);

void kiln_processor_name(char *name, size_t size);
