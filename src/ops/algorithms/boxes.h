/* Non-maximum suppression of detectors' boxes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct kiln_box {
    double top, left, bottom, right;
} kiln_box;

typedef struct kiln_suppression {
    bool centred;         /* boxes are a centre and sizes, not two corners */
    int64_t count, limit; /* of the boxes, which is below 2^32, and of those to take */
    double least, overlap;
    uint64_t *queue; /* room for `count` */
    kiln_box *taken; /* and for `limit` */
} kiln_suppression;

/* Takes boxes that score over `least` from the best down, but for those that overlap a taken one by more than `overlap`
 * of their union. Stores their numbers `stride` apart, and returns how many there are. */
int64_t kiln_suppress(const kiln_suppression *s, const float *boxes, const float *scores, int64_t *out, int64_t stride);
