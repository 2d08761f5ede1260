/* The f32 microkernels. The files in simd/ are built once for each instruction set, and fill a kiln_isa. Strides count
 * elements. */
#pragma once

#include "ir/step.h"
#include "kernels/cpu/elementwise/loops.h"

#include <kiln/backend.h>

#define KILN_MAX_LANES 16
#define KILN_MAX_PANEL_WIDTH 64
#define KILN_MAX_EPILOGUE_OPS 16
#define KILN_MAX_NARROW 4
#define KILN_WINOGRAD_FORMS 4
#define KILN_TILE_ROWS 6 /* MR: the rows of a GEMM's register tile */

/* ---- Copies ---- */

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

/* ---- Epilogues ---- */

enum kiln_gate { KILN_GATE_SCALE, KILN_GATE_SHIFT, KILN_GATE_LOW, KILN_GATE_HIGH };
typedef enum kiln_gelu_form { KILN_GELU_BY_ERF, KILN_GELU_BY_TANH, KILN_GELU_FORMS } kiln_gelu_form;

/* One operation on results that are still in registers. */
typedef struct kiln_epilogue_op {
    enum kiln_epilogue_op_kind {
        /* With one operand for each column. */
        KILN_EPILOGUE_ADD,
        KILN_EPILOGUE_MUL,
        KILN_EPILOGUE_PRELU,
        KILN_EPILOGUE_DIV,
        /* With no operand. */
        KILN_EPILOGUE_MAX, /* these two do nothing but apply `low` or `high` */
        KILN_EPILOGUE_MIN,
        KILN_EPILOGUE_ROUND,
        KILN_EPILOGUE_NAN_TO_ZERO,
        KILN_EPILOGUE_GELU, /* in the order of kiln_gelu_form */
        KILN_EPILOGUE_TANH_GELU,
        /* With the four constants that kiln_gate names. */
        KILN_EPILOGUE_SIGMOID,    /* sigmoid(scale * x + shift) */
        KILN_EPILOGUE_SWISH,      /* x times that */
        KILN_EPILOGUE_HARD_SWISH, /* x * clamp(scale * x + shift, low, high) */
        /* With one operand for each element. */
        KILN_EPILOGUE_ADD_MATRIX,
        KILN_EPILOGUE_MUL_MATRIX,
    } kind;
    const float *data;
    int64_t row_stride;
    int64_t column_stride;   /* 1; or 0, and `data` is KILN_MAX_LANES copies of a number */
    const float *low, *high; /* NULL, or a bound (not NaN) that the results are then clamped to */
} kiln_epilogue_op;

/* A microkernel's epilogue: the operations to apply to a rectangle of results, and where to store it. Pointers are to
 * its first element. */
typedef struct kiln_tile_epilogue {
    float *out;
    int64_t row_stride;
    int op_count;
    kiln_epilogue_op ops[KILN_MAX_EPILOGUE_OPS];
} kiln_tile_epilogue;

/* ---- Kernels ---- */

/* A times one packed panel of B, which has `depth` (K) rows of `width` columns, padded with zeros to whole vectors. */
typedef struct kiln_gemm {
    const float *a, *b;
    int64_t a_stride, rows, depth, width;
    int64_t column;    /* the panel's first, in the epilogue's rectangle */
    const float *next; /* the next panel, to prefetch; or NULL */
    /* With `starts`, this is an indirect convolution: row r of A is `runs` runs of `depth` floats, `a_stride` apart,
     * from a + starts[r] on. B then has runs * depth rows. */
    const int32_t *starts;
    int64_t runs;
} kiln_gemm;

typedef struct kiln_stencil kiln_stencil;
typedef void kiln_stencil_function(const kiln_stencil *stencil, const kiln_tile_epilogue *post);

/* A tile with more than this many times the energy of one of its windows is not computed by Winograd's method. */
#define KILN_OUTLIER_RATIO 16384.0F
#define KILN_HALF_OUTLIER_RATIO 512.0F /* the same in 16 bits */
#define KILN_MAX_TILE_ENERGY 1e34F     /* with more, that of a point may overflow */

/* One tile of a Winograd convolution, as pixels and as points of the transform. */
typedef struct kiln_winograd_tile {
    float *points; /* a run of channels for each, which is padded to whole vectors */
    int64_t point_stride, channels;
    int top, bottom, left, right; /* the pixels that exist; an output tile's top and left are 0 */
    /* For an input tile: */
    const float *pixels; /* the one at (top, left) */
    int64_t line_stride, pixel_stride;
    float outlier_ratio;
    const float *gains; /* for each channel's points, in whole vectors; or NULL */
    /* For an output tile: */
    int64_t row, line_rows; /* its first pixel's row in the epilogue, and the epilogue's rows for each image line */
    int64_t out_line_stride;
} kiln_winograd_tile;

typedef struct kiln_winograd_transforms {
    int side, taps; /* of an output tile, and of the window */
    /* False if the tile surely has no outlier (see conv/outliers.h). */
    bool (*input)(const kiln_winograd_tile *tile);
    void (*output)(const kiln_winograd_tile *tile, const kiln_tile_epilogue *post);
    /* Transforms `width` filters, a multiple of the lanes, from a row for each tap to a row for each point. With
     * `halfway` they are transformed along one axis only, to three rows for each line of points. */
    void (*weights)(const float *taps, int64_t tap_stride, int64_t width, float *points, int64_t point_stride,
                    bool halfway);
    /* Completes a `halfway` transform: from three rows, the values at points 2 * pair + 1 and 2 * pair + 2 of their
     * line. The first and the last point's are the first and the last row. All rows are `stride` apart. May be NULL. */
    void (*complete_weights)(const float *rows, int64_t stride, int64_t width, int pair, float *points);
} kiln_winograd_transforms;

/* Tables for resampling a line by permutes: the inputs of each vector of outputs lie within two input vectors. */
typedef struct kiln_permute_tables {
    int64_t outputs, taps;
    const int32_t *starts; /* of those two, for each vector */
    const int32_t *lanes;  /* [vectors, taps, lanes]: the lane of those two that each tap reads */
    const float *weights;  /* likewise */
} kiln_permute_tables;

/* A running top-k of each column: the best `wanted` rows among the `seen` so far. Elements have 32 bits. */
typedef struct kiln_top_k {
    bool real;    /* floats: NaN is the largest, and -0 equals 0 */
    int32_t flip; /* the bits to invert, so that signed order is the wanted one */
    int64_t wanted, seen;
    int64_t stride;       /* of the two tables; whole vectors */
    int32_t *keys, *rows; /* a row of each for every rank */
} kiln_top_k;

typedef struct kiln_isa {
    const char *name;
    int32_t architecture; /* its value of kiln_capabilities.architecture */
    int64_t lanes;
    int64_t panel_width;
    double seconds_per_multiply; /* in a large GEMM, on one typical core */

    /* A strided 2-D copy. Elements have 1, 2, 4 or 8 bytes, and need not be aligned. */
    void (*move)(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size);
    /* As kiln_loop_find() and kiln_convert(), for any type. KILN_U8 has loops for the usual functions that wrap,
     * and KILN_BOOL has a SELECT of 4-byte values by bytes. */
    kiln_loop *(*find_loop)(kiln_scalar_op op, kiln_type compute_type);
    kiln_loop *(*find_comparison)(kiln_scalar_op op, kiln_type compute_type); /* that gives bytes; may be NULL */
    kiln_loop *(*find_conversion)(kiln_type from, kiln_type to);              /* NULL for the rare ones */

    void (*multiply)(const kiln_gemm *gemm, const kiln_tile_epilogue *post);
    /* For at most KILN_MAX_NARROW columns, each of which is contiguous in B. */
    void (*multiply_narrow)(const kiln_gemm *gemm, int64_t b_stride, const kiln_tile_epilogue *post);
    /* For weights that f16 or bf16 holds exactly. Counts are of whole vectors. The last is for a few rows, and reads up
     * to a panel's width past the end of B. */
    void (*shorten)(const float *from, int64_t count, kiln_type type, uint16_t *to);
    void (*widen)(const uint16_t *from, int64_t count, kiln_type type, float *to);
    void (*multiply_short)(const kiln_gemm *gemm, kiln_type type, const kiln_tile_epilogue *post);
    /* One line of KILN_BUILTIN_NARROW, and back. */
    void (*narrow_line)(const float *in, int64_t width, void *line);
    void (*widen_line)(const void *line, int64_t width, float *out);
    /* A depthwise microkernel. The one for a single tap, a stride of 1 and no groups always exists; others may be
     * NULL. */
    kiln_stencil_function *(*find_stencil)(int64_t taps, int64_t stride, bool grouped);
    kiln_stencil_function *stencil_sum, *stencil_maximum; /* one tap, a stride of 1 and no weights */
    const kiln_winograd_transforms *winograd; /* KILN_WINOGRAD_FORMS, with no functions where a set lacks one */

    /* Rows of `width`, `stride` apart. */
    void (*normalize)(kiln_normalization kind, float epsilon, const float *in, int64_t stride, int64_t rows,
                      int64_t width, const kiln_tile_epilogue *post);
    /* Softmax down each column of a panel, in place, but for the last step: multiplying by `scales`. */
    void (*softmax_panel)(float *panel, int64_t rows, int64_t padded_width, float *scales);
    /* Where the mask is KILN_MASKED_OUT or less, it replaces the score. */
    void (*select_masked)(float *scores, const float *mask, int64_t count);
    /* out[r] = the sum of the squares of row r. */
    void (*row_energies)(const float *in, int64_t stride, int64_t rows, int64_t width, float *out);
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
    /* Adds rows to a top-k. Of equal elements, the earlier comes first. */
    void (*rank_rows)(const void *in, int64_t stride, int64_t rows, int64_t width, kiln_top_k *top_k);
    /* Prefix sums down each column. */
    void (*scan_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float *out, int64_t out_stride);
    /* out[i] = the sum over t of weights[t] * in[positions[t] * stride + i]. */
    void (*blend)(const float *in, int64_t stride, const int32_t *positions, const float *weights, int64_t taps,
                  float *out, int64_t count);
    void (*resample_line)(const float *in, const kiln_permute_tables *picks, float *out);
    const struct kiln_layer_loops *layers;
    const struct kiln_paired_isa *paired; /* may be NULL */
} kiln_isa;

extern const kiln_isa kiln_isa_baseline, kiln_isa_avx2, kiln_isa_avx512;

/* The best one that the processor has and KILN_CPU_ISA allows, as a number for kiln_capabilities.architecture. */
kiln_status kiln_isa_choose(uint32_t *architecture, kiln_error *err);
const char *kiln_isa_name(uint32_t architecture);
const kiln_isa *kiln_isa_at(uint32_t architecture);
static inline const kiln_isa *kiln_isa_of(const kiln_capabilities *device) { return kiln_isa_at(device->architecture); }

/* The device's own, or a narrower one if that wastes enough fewer lanes on `count` channels. */
const kiln_isa *kiln_isa_for(const kiln_capabilities *device, int64_t count);

/* How much of Winograd's inner product (paired_isa.h) the adders of a core with AVX-512 can take beside its
 * multipliers. */
typedef enum kiln_adders { KILN_ADDERS_NONE, KILN_ADDERS_SOME, KILN_ADDERS_ALL } kiln_adders;
kiln_adders kiln_idle_adders(void);

void kiln_processor_name(char *name, size_t size);
