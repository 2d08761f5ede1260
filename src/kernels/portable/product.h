/* Convolutions and matrix products as one computation: see product.kernel. */
#pragma once

#include "kernels/portable/writer.h"

/* Depth is padded with zeros to a multiple of this, which is also what a tiled kernel takes at a time. */
#define KILN_GPU_DEPTH_STEP 16

/* Weights as [batches][panel_count][padded_depth][width], with zeros past the last column and the last depth. */
typedef struct kiln_gpu_panels {
    int64_t batches, panel_count, padded_depth, width;
    kiln_gpu_array array;
} kiln_gpu_panels;

/* Input 1, packed on the host if it is constant and by a launch if not. A convolution's is cut into `groups` batches.
 * Call it before drafting anything. */
kiln_gpu_panels kiln_gpu_make_panels(kiln_gpu_writer *w, int64_t groups, int64_t width, int64_t depth_multiple);
/* The same for constant 3x3 weights, transformed for Winograd's `tile` x `tile` outputs: a batch for each point. */
kiln_gpu_panels kiln_gpu_make_winograd_panels(kiln_gpu_writer *w, int tile, int64_t width);

/* The first parameters of every variant of a product. */
typedef struct kiln_gpu_tile {
    int rows, vectors, lanes, group_size;
    bool shared; /* product_tiled.kernel rather than product_direct.kernel */
} kiln_gpu_tile;

static inline kiln_gpu_tile kiln_gpu_tile_of(const kiln_gpu_writer *w, bool shared) {
    return (kiln_gpu_tile){w->variant[0], w->variant[1], w->variant[2], w->variant[3], shared};
}
static inline int kiln_gpu_tile_columns(kiln_gpu_tile tile) { return tile.lanes * tile.vectors * 4; }

/* View 0 is x: a convolution's input if there are `taps`, else axes of rows and then the channels. */
typedef struct kiln_gpu_product {
    int64_t batches, rows, columns, tap_count, channels;
    int64_t row_step, column_step, channel_step; /* from one batch to the next */
    const kiln_taps *taps;
    int64_t parts; /* of the depth, as asked for; the launch may take fewer */
    kiln_gpu_panels panels;
    const kiln_gpu_array *x; /* where view 0 lies, if not in the step's input */
    kiln_gpu_array sums;     /* if `keeps_sums`, the launch leaves [parts][batches][rows][vectors] here */
    bool keeps_sums;
} kiln_gpu_product;

void kiln_gpu_launch_product(kiln_gpu_writer *w, kiln_gpu_product *product, kiln_gpu_tile tile);
