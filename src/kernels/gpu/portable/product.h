/* Convolutions and matrix products as one computation: see product.kernel. */
#pragma once

#include "kernels/gpu/portable/writer.h"

/* Weights as [batches][panel_count][padded_depth][width], with zeros past the last column and the last depth. */
typedef struct kiln_gpu_panels {
    int64_t batches, panel_count, padded_depth, width;
    kiln_gpu_array array;
} kiln_gpu_panels;

/* Input 1, packed on the host if it is constant and by a launch if not. A convolution's is cut into `groups` batches.
 * Call it before drafting anything. */
kiln_gpu_panels kiln_gpu_make_panels(kiln_gpu_writer *w, int64_t groups, int64_t width, int64_t depth_multiple);
/* The same for constant 3x3 weights, transformed for Winograd's `tile` x `tile` outputs: a batch for each point. */
kiln_gpu_panels kiln_gpu_make_winograd_panels(kiln_gpu_writer *w, int tile, int64_t width, int64_t depth_multiple);

/* View 0 is x: a convolution's input if there are `taps`, else axes of rows and then the channels. */
typedef struct kiln_gpu_product {
    int64_t batches, rows, columns, tap_count, channels;
    int64_t row_step, column_step, channel_step; /* from one batch to the next */
    const kiln_taps *taps;
    kiln_gpu_panels panels;
    const kiln_gpu_array *x; /* where view 0 lies, if not in the step's input */
    bool keeps_sums;         /* rather than run the epilogue */
    int64_t parts;           /* of the depth; the launch may lower it */
    /* The launch fills these in. */
    int64_t part_size;
    int width;           /* that x is bound with */
    kiln_gpu_array sums; /* [parts][batches][rows][vectors] */
} kiln_gpu_product;

/* A kernel on top of product.kernel, and what one of its groups computes. */
typedef struct kiln_gpu_tile {
    const char *source;
    int rows, columns, group_size;
    int step;                   /* the depth that it takes at a time */
    int least_rows;             /* that it computes, however few are wanted */
    bool by_channels;           /* its parts are ranges of each tap's channels, rather than of the padded depth */
    bool split;                 /* several groups share a tile's depth, and a further launch adds up their sums */
    bool half;                  /* it loads and adds f16x4 */
    bool pieces;                /* it loads the panels, and x if it can, with a width of 8 */
    bool x_image, panels_image; /* it reads them through the texture cache */
    /* Defines what `source` needs of its own, and says what a thread does. */
    kiln_gpu_work (*write)(kiln_gpu_writer *w, const kiln_gpu_product *product, const struct kiln_gpu_tile *tile);
} kiln_gpu_tile;

/* The tile of product_tiled.kernel or product_direct.kernel that the variant's first four parameters describe. */
kiln_gpu_tile kiln_gpu_register_tile(const kiln_gpu_writer *w, bool shared);

void kiln_gpu_launch_product(kiln_gpu_writer *w, kiln_gpu_product *product, const kiln_gpu_tile *tile);
/* All the launches of a convolution or a matrix product of f32 or f16. */
void kiln_gpu_write_product(kiln_gpu_writer *w, const kiln_gpu_tile *tile);
/* The walks and strides with which matmul.kernel finds its operands where they lie. */
void kiln_gpu_add_matrices(kiln_gpu_writer *w);
