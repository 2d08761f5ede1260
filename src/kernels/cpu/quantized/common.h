/* What the quantised GEMM and depthwise kernels share: packed weights, zero points and requantisation. */
#pragma once

#include "kernels/cpu/launch.h"
#include "kernels/cpu/quantized/requantize.h"

#define KILN_TILE_SUMS 4096      /* accumulators that wait in L1 to be requantised */
#define KILN_MAX_WINDOW_LINES 64 /* of a depthwise convolution */

/* The weights as `count` packed matrices (dot_isa.h), with their top bit flipped if they are unsigned. If they have
 * zero points, a panel of ones follows: A times it gives the row sums that the zero points multiply. */
typedef struct kiln_quantized_weights {
    int64_t count, columns, panel_width;
    int64_t runs, steps;                /* K is runs of whole steps: one for each line of a window in a padded copy */
    int64_t column_bytes, matrix_bytes; /* with a panel's padding */
    bool has_zeros;
} kiln_quantized_weights;

typedef struct kiln_quantized_plan {
    const kiln_step *step;
    const kiln_dot_isa *isa;
    kiln_quantized_weights weights;
    uint8_t flip; /* that gives the first operand the sign that the instruction set takes */
    kiln_requantizer requantizer;
    size_t evaluator_bytes; /* with which the workspace begins */
} kiln_quantized_plan;

/* Whether the step takes the depthwise kernel, whose weights are one matrix with a column for each channel. */
bool kiln_quantized_is_depthwise(const kiln_step *step);

/* Whether it is a convolution that reads its windows in a padded copy of the input (patches.h). */
bool kiln_quantized_is_padded(const kiln_step *step);

kiln_status kiln_quantized_plan_prepare(const kiln_step *step, const kiln_capabilities *device, kiln_arena *arena,
                                        kiln_quantized_plan *out, kiln_error *err);
/* Adds the launch, with `spare_bytes` of workspace. `plan` is the first member of its parameters. */
kiln_status kiln_quantized_plan_launch(const kiln_quantized_plan *plan, size_t parameter_bytes,
                                       kiln_cpu_function *function, int64_t tasks, int64_t spare_bytes,
                                       const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                       kiln_error *err);

static inline char *kiln_quantized_plan_spare(const kiln_quantized_plan *plan, const kiln_cpu_arguments *call) {
    return (char *)call->workspace + plan->evaluator_bytes;
}

/* The panel of ones is the first of matrix `count`. */
static inline const int8_t *kiln_quantized_panel(const kiln_quantized_plan *plan, const kiln_cpu_arguments *call,
                                                 int64_t index, int64_t column) {
    return (const int8_t *)call->buffers[1] + index * plan->weights.matrix_bytes + column * plan->weights.column_bytes;
}

/* The first operand's zero point, flipped. */
int32_t kiln_quantized_zero(const kiln_quantized_plan *plan, const kiln_cpu_arguments *call);

/* Requantises and stores the accumulators for a rectangle, at most KILN_MAX_PANEL_WIDTH wide and padded to whole
 * vectors. `totals` are A's row sums. */
void kiln_quantized_store(const kiln_quantized_plan *plan, const kiln_cpu_arguments *call, kiln_rectangle rectangle,
                          int32_t *sums, const int32_t *totals, int64_t totals_width);
