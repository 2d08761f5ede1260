/* Sampling pictures at positions that are data, where the pictures lie. */
#pragma once

#include "ir/step.h"

#define KILN_SAMPLED_AXES 3
#define KILN_CUBIC_SLOPE (-0.75) /* of Keys' filter, at a distance of 1 */

typedef enum kiln_outside { KILN_ZEROS, KILN_BORDER, KILN_REFLECTION } kiln_outside;

typedef struct kiln_sampler {
    int32_t taps;    /* along an axis: 1 for nearest, 2 for linear, 4 for cubic */
    int32_t outside; /* a kiln_outside */
    int32_t align_corners;
    int32_t channels_last; /* only for the routine */
} kiln_sampler;

/* From f32 [pictures, channels, spatial...] or with the channels last, the sampler, and f32 [pictures, points] of
 * coordinates for each of up to KILN_SAMPLED_AXES axes, to [pictures * points, channels]. No axis is empty or
 * longer than 2^22, and there are under 2^31 elements. */
kiln_routine kiln_sample_points;
size_t kiln_sampling_workspace(int taps_of_point);
