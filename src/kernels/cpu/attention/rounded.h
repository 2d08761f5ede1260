/* Attention's two GEMMs in 16 bits. Each is done so only where its operands bound the error; else it stays in f32. */
#pragma once

#include "kernels/cpu/axes.h"
#include "kernels/cpu/half_isa.h"

/* One head's rounded keys and transposed values, and the scales of the current panel of queries or weights. */
typedef struct kiln_rounded_head {
    const kiln_half_isa *half;
    int64_t keys, depth, width;
    float *key_rows, *key_scales, *value_rows, *value_scales;
    float largest_key_scale; /* NaN if a key is not finite */
    bool has_values;
    float panel_scales[KILN_MAX_PANEL_WIDTH];
} kiln_rounded_head;

int64_t kiln_rounded_head_floats(int64_t keys, int64_t depth, int64_t width);
/* Fills the rest of a head whose first four members are set, in `room`. The keys are dense. */
void kiln_round_head(kiln_rounded_head *head, const float *keys, const float *values, int64_t values_stride,
                     float *room);

/* Each of these rounds a panel in place and sets up its GEMM for the keys in `range`, or returns false. The weights'
 * panel has a row for every key, and those before `range` may be overwritten. */
bool kiln_round_queries(kiln_rounded_head *head, float *panel, int64_t width, kiln_span range, kiln_half_gemm *gemm);
bool kiln_round_weights(kiln_rounded_head *head, float *panel, int64_t width, kiln_span range, kiln_half_gemm *gemm);
