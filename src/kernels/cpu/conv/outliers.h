/* Winograd's method mixes all the pixels of a tile, and relies on cancellation to keep each out of the outputs whose
 * window does not hold it. That fails for NaN, for infinity, and for a value so large that its rounding errors drown
 * the other windows. Such tiles are found by their pixels' energies, the sums of squares over the channels, and
 * computed directly. */
#pragma once

#include "kernels/cpu/gemm/direct.h"

/* The energies under one line of a tile's outputs, each summed over the window's lines. They are 0 in the padding. */
typedef struct kiln_line_energies {
    const float *data;
    int64_t stride, outputs, taps;
} kiln_line_energies;

static inline float kiln_sum_energies(const float *data, int64_t stride, int64_t count) {
    float sum = 0;
    for (int64_t i = 0; i < count; i++) sum += data[i * stride];
    return sum;
}

/* Whether the whole tile's energy is NaN or too large, or would drown one of the line's windows. */
static inline bool kiln_has_outlier(kiln_line_energies line, float tile_energy, float ratio) {
    bool drowns = !(tile_energy <= KILN_MAX_TILE_ENERGY);
    for (int64_t x = 0; x < line.outputs; x++)
        drowns |= tile_energy > ratio * kiln_sum_energies(line.data + x * line.stride, line.stride, line.taps);
    return drowns;
}
