/* Convolutions of stride 1 that load a tile of the picture once, with its halo: see halo.kernel. */
#pragma once

#include "kernels/gpu/portable/panels.h"

typedef struct kiln_gpu_halo {
    int tile_h, tile_w; /* output pixels */
    int columns;        /* output channels */
    int step;           /* input channels at a time */
    int widest;         /* loads of x that the kernel can use: 4 or 8 elements */
    bool halves;        /* it loads x as f16x4 */
    /* kiln_gpu_write_halo() fills these in. */
    int width; /* that x is loaded with */
    int halo_h, halo_w, taps_h, taps_w;
    int64_t steps, tiles, panels;
} kiln_gpu_halo;

/* Refuses the variant unless the step is such a convolution, with constant weights, and fills a fair part of a tile.
 * Then binds x, writes the epilogue and includes halo.kernel. */
bool kiln_gpu_write_halo(kiln_gpu_writer *w, kiln_gpu_halo *halo);
/* Packs the weights with a slice of `step` channels, and binds them as `panels`. */
void kiln_gpu_bind_halo_weights(kiln_gpu_writer *w, const kiln_gpu_halo *halo, int k_group,
                                kiln_gpu_column_order order);
/* The input rows that a thread or warp with `rows` rows of the output reads. */
int kiln_gpu_halo_rows(const kiln_gpu_halo *halo, int rows);
