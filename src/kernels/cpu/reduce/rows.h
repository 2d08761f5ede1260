/* For steps that work along the last axes of their input: the other axes, dealt out in pieces of neighbouring lines. */
#pragma once

#include "kernels/cpu/launch.h"

typedef struct kiln_bundle {
    kiln_view from, to; /* where each line begins; of rank 1 or more, in the input's memory order */
    int64_t from_size, to_size;
    int64_t width, pieces; /* of the last axis */
    kiln_partition split;  /* of all the pieces */
} kiln_bundle;

/* The lines are the columns. The row strides are left for the caller to set. */
typedef struct kiln_piece {
    kiln_grid from, to;
    int64_t width;
} kiln_piece;

/* From the first `rank` axes of both. */
kiln_bundle kiln_bundle_of(const kiln_view *from, const kiln_view *to, int rank);
/* Into pieces of at most `widest` lines. `seconds` is for all of them. */
void kiln_bundle_divide(kiln_bundle *lines, int64_t widest, double seconds, const kiln_capabilities *device);
kiln_piece kiln_bundle_piece(const kiln_bundle *lines, int64_t index, void *from_block, void *to_block);
