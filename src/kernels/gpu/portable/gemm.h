/* Convolutions and matmuls as one GEMM: see gemm.kernel. */
#pragma once

#include "kernels/gpu/portable/writer.h"

/* Weights as [batches][panel_count][padded_k][width], with zeros past the last column and the end of K. */
typedef struct kiln_gpu_panels {
    int64_t batches, panel_count, padded_k, width;
    kiln_gpu_array array;
} kiln_gpu_panels;

/* Input 1, packed on the host if it is constant and by a launch if not. A convolution's is cut into `groups` batches.
 * Call it between launches. */
kiln_gpu_panels kiln_gpu_make_panels(kiln_gpu_writer *w, int64_t groups, int64_t width, int64_t k_multiple);
/* The same for constant 3x3 weights, transformed for Winograd's `tile` x `tile` outputs: a batch for each point. */
kiln_gpu_panels kiln_gpu_make_winograd_panels(kiln_gpu_writer *w, int tile, int64_t width, int64_t k_multiple);

/* View 0 is x: a convolution's input if there are `taps`, else axes of rows and then the channels. */
typedef struct kiln_gpu_gemm {
    int64_t batches, rows, columns, tap_count, channels;
    int64_t row_step, column_step, channel_step; /* from one batch to the next */
    const kiln_taps *taps;
    kiln_gpu_panels panels;
    const kiln_gpu_array *x; /* where view 0 lies, if not in the step's input */
    bool stores_partials;    /* rather than run the epilogue */
    int64_t parts;           /* of K; the launch may lower it */
    /* The launch fills these in. */
    int64_t part_size;
    int width;               /* that x is bound with */
    kiln_gpu_array partials; /* [parts][batches][rows][vectors] */
} kiln_gpu_gemm;

/* The accumulators of one thread: see registers.kernel. */
typedef struct kiln_gpu_block {
    int rows, vectors; /* a vector is four columns */
    int lanes;         /* threads side by side, which share their rows */
    bool half;         /* it loads and multiplies f16x4 */
} kiln_gpu_block;

/* Includes registers.kernel. Returns the work and registers of the accumulators alone, with their epilogue. */
kiln_gpu_work kiln_gpu_write_block(kiln_gpu_writer *w, kiln_gpu_block block, double k_size, double flushes);
/* The registers that a vector of four operands takes. */
int kiln_gpu_operand_registers(const kiln_gpu_writer *w, bool half);

/* A kernel on top of gemm.kernel, and what one of its groups computes. */
typedef struct kiln_gpu_tile {
    const char *source;
    int rows, columns, group_size;
    int step;                   /* how much of K it takes at a time */
    int least_rows;             /* that it computes, however few are wanted */
    bool by_channels;           /* its parts are ranges of each tap's channels, rather than of all K */
    bool split;                 /* several groups share a tile's K, and a further launch adds up their partial sums */
    kiln_gpu_block block;       /* if it multiplies on the ordinary lanes */
    bool chunks;                /* it loads the panels, and x if it can, with a width of 8 */
    bool x_image, panels_image; /* it reads them through the texture cache */
    /* Defines what `source` needs of its own, and says what a thread does. */
    kiln_gpu_work (*write)(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm, const struct kiln_gpu_tile *tile);
} kiln_gpu_tile;

/* The tile of gemm_tiled.kernel if `shared`, else of gemm_direct.kernel. */
kiln_gpu_tile kiln_gpu_register_tile(kiln_gpu_block block, int group_size, bool shared);

void kiln_gpu_launch_gemm(kiln_gpu_writer *w, kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile);
/* All the launches of a convolution or a matmul of f32 or f16. */
void kiln_gpu_write_gemm(kiln_gpu_writer *w, const kiln_gpu_tile *tile);
/* The indexers and strides with which matmul.kernel finds its operands where they lie. */
void kiln_gpu_add_matrices(kiln_gpu_writer *w);
