/* Weights, packed in the order in which a kernel reads them. A panel is all of K for a few columns (output channels).
 */
#pragma once

#include "kernels/gpu/portable/writer.h"

/* NVIDIA's matrix instructions scatter a row of results over the lanes. Shuffling each 16 columns of the weights undoes
 * that, and leaves each lane adjacent output channels. */
typedef enum kiln_gpu_column_order {
    KILN_GPU_COLUMNS_IN_ORDER,
    KILN_GPU_COLUMNS_FOR_B, /* where the weights are the B operand: four for each lane */
    KILN_GPU_COLUMNS_FOR_A, /* where they are A: two for each lane */
} kiln_gpu_column_order;

typedef struct kiln_gpu_packing {
    int64_t width;      /* columns in a panel */
    int64_t groups;     /* of a convolution, which become batches; 0 is 1 */
    int64_t k_multiple; /* that K is padded to with zeros; 0 is 1 */
    int k_group;        /* 8 keeps that many of K together for each column, as [K / 8][width][8]; 0 is [K][width] */
    /* These need constant weights. K runs through each tap's channels in turn, unless they are cut into slices,
     * padded with zeros, as [slices][taps][slice]. */
    int slice;
    bool taps_by_column; /* with slices, of a flat window: down each column in turn, rather than along each row */
    kiln_gpu_column_order order;
} kiln_gpu_packing;

/* [batches][panel_count][padded_k * width], with zeros past the last column. */
typedef struct kiln_gpu_panels {
    int64_t batches, panel_count, padded_k, width;
    kiln_gpu_array array;
} kiln_gpu_panels;

/* Input 1, packed on the host if it is constant and by a launch if not. Call it between launches. */
kiln_gpu_panels kiln_gpu_make_panels(kiln_gpu_writer *w, kiln_gpu_packing packing);
/* The same for constant 3x3 weights, transformed for Winograd's `tile` x `tile` outputs: a batch for each point. */
kiln_gpu_panels kiln_gpu_make_winograd_panels(kiln_gpu_writer *w, int tile, kiln_type type, int64_t width,
                                              int64_t k_multiple);
