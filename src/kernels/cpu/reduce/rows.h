/* For steps that work along the last axes of their input: the other axes, divided into chunks of neighbouring lines. */
#pragma once

#include "kernels/cpu/launch.h"

typedef struct kiln_line_set {
    kiln_view from, to; /* where each line begins; of rank 1 or more, in the input's memory order */
    int64_t from_size, to_size;
    int64_t width, chunks; /* of the last axis */
    kiln_partition split;  /* of all the chunks */
} kiln_line_set;

/* The lines are the columns. The row strides are left for the caller to set. */
typedef struct kiln_line_chunk {
    kiln_grid from, to;
    int64_t width;
} kiln_line_chunk;

/* From the first `rank` axes of both. */
kiln_line_set kiln_line_set_of(const kiln_view *from, const kiln_view *to, int rank);
/* Into chunks of at most `widest` lines. `seconds` is for all of them. */
void kiln_line_set_divide(kiln_line_set *lines, int64_t widest, double seconds, const kiln_capabilities *device);
kiln_line_chunk kiln_line_set_chunk(const kiln_line_set *lines, int64_t index, void *from_block, void *to_block);
