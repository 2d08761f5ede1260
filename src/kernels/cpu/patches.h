#pragma once

#include "kernels/cpu/expression.h"

/* Copies a rectangle of a convolution's patch matrix, which has a row for each output pixel and a column for each tap
 * and channel of a group. `input` is that group's first channel. */
void kiln_gather_patches(const kiln_isa *isa, const kiln_step *step, const float *input, kiln_rectangle rectangle,
                         float *to, int64_t to_stride);
