/* Resizes a picture a row at a time, with as few rows in memory as the filter spans. */
#pragma once

#include "upscale/support.h"

typedef enum up_filter { UP_CUBIC, UP_LANCZOS } up_filter;

/* Output position i is the weighted sum of `taps` inputs from first[i]. */
typedef struct up_weights {
    int64_t from, to, taps;
    int64_t *first;
    float *weights;
} up_weights;

/* A zeroed resizer may be freed. */
typedef struct up_resizer {
    up_weights across, down;
    int channels;
    float *ring; /* the latest rows, already of the new width */
    int64_t pushed, pulled;
} up_resizer;

/* From the size of `from` to that of `to`, for rows of `channels` interleaved floats. */
kiln_status up_resizer_create(up_resizer *r, const kiln_pixels *from, const kiln_pixels *to, int channels,
                              up_filter filter, kiln_error *err);
void up_resizer_free(up_resizer *r);
/* Whether a row can be pulled. Rows are pushed only while none can. */
bool up_resizer_is_ready(const up_resizer *r);
void up_resizer_push(up_resizer *r, const float *row);
void up_resizer_pull(up_resizer *r, float *row);
