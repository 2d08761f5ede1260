/* Pooling regions of a picture into grids of bins. */
#pragma once

#include "ir/step.h"
#include "ops/algorithms/boxes.h"

typedef enum kiln_bin_value {
    KILN_MEAN_SAMPLE,   /* of bilinear samples that are spread over the bin */
    KILN_LARGEST_TERM,  /* of those samples' weighted corners */
    KILN_LARGEST_PIXEL, /* of those that the bin touches */
} kiln_bin_value;

typedef struct kiln_region {
    kiln_box box;
    int64_t picture, value; /* its place in the batch, and a kiln_bin_value */
    int64_t rows, columns;  /* of samples in each bin */
} kiln_region;

/* From f32 or f64 [batch, channels, height, width], with no axis empty, and the regions, to [regions, channels, rows,
 * columns] of that type. A bin with nothing in it is 0. */
kiln_routine kiln_pool_regions;
/* The workspace that it needs for one region. The shapes are those of its input and output. */
double kiln_region_workspace(const kiln_region *region, const int64_t *input, const int64_t *output);
