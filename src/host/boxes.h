/* Algorithms on detectors' boxes, whose work depends on where the boxes lie. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct kiln_box {
    double top, left, bottom, right;
} kiln_box;

typedef struct kiln_candidate {
    double score; /* not NaN */
    int64_t index;
} kiln_candidate;

/* Takes candidates from the best down, but for those whose box overlaps a taken one's by more than `overlap` of their
 * union. Leaves at most `limit` of them at the front of `candidates`, and returns how many. */
int64_t kiln_suppress(const kiln_box *boxes, kiln_candidate *candidates, int64_t count, double overlap, int64_t limit);

/* [height, width, channels], none of them 0. */
typedef struct kiln_feature_map {
    const double *values;
    int64_t height, width, channels;
} kiln_feature_map;

/* These store a value for each channel. */

/* The mean of `rows` x `columns` bilinear samples spread over a bin, or else the largest of their weighted corners. */
void kiln_align_bin(const kiln_feature_map *map, kiln_box bin, int64_t rows, int64_t columns, bool largest,
                    double *out);
/* The maximum of the pixels that a bin touches, or 0 if there are none. */
void kiln_max_bin(const kiln_feature_map *map, kiln_box bin, double *out);
