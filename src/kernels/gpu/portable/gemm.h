/* Convolutions and matmuls as one GEMM: see gemm.kernel. */
#pragma once

#include "kernels/gpu/portable/block.h"
#include "kernels/gpu/portable/panels.h"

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

/* A kernel on top of gemm.kernel, and what one of its groups computes. */
typedef struct kiln_gpu_tile {
    const char *source;
    int rows, columns, group_size;
    int step;                   /* how much of K it takes at a time */
    int least_rows;             /* that it computes, however few are wanted */
    bool by_channels;           /* its parts are ranges of each tap's channels, rather than of all K */
    bool split;                 /* several groups share a tile's K, and a further launch adds up their partial sums */
    kiln_gpu_block block;       /* if it multiplies on the ordinary lanes */
    bool chunks;                /* it loads eight of K at once: of the panels, and of x if it can */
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
