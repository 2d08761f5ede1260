/* Weights transformed for Winograd's method: a packed [channels, filters] matrix for each point.
 *
 * In 16 bits, a panel is a row of scales and rows of words, and the matrices are followed by a gain for each input
 * channel. The input is multiplied by that and the weights are divided, so that all channels' weights have one size.
 * Otherwise a large channel with small weights would drown a small one with large weights. */
#pragma once

#include "kernels/cpu/gemm/panels.h"

typedef struct kiln_winograd_weights {
    const kiln_isa *isa;
    const kiln_winograd_transforms *form;
    const kiln_half_isa *half; /* if they are rounded to 16 bits */
    bool halfway;              /* they are transformed along one axis only */
    int64_t packed_depth;      /* a panel's rows */
    int64_t matrix_stride;     /* an odd number of cache lines */
    bool paired;               /* as in half_isa.h, so a row of corrections follows the scales */
} kiln_winograd_weights;

kiln_winograd_weights kiln_winograd_weights_of(const kiln_step *step, const kiln_isa *isa,
                                               const kiln_winograd_transforms *form, const kiln_half_isa *half,
                                               bool paired);
/* With `from_panels`, it reads a kiln_weights_pack() in place of the step's own weights. */
kiln_pack kiln_winograd_pack(const kiln_step *step, const kiln_winograd_weights *w, bool from_panels,
                             uint32_t architecture);
