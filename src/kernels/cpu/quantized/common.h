/* What the products of codes share: their weights, their zero points, and the way that sums leave. Products in f16 take
 * the same path, with no zero points. */
#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/quantized/requantize.h"

#define KILN_TILE_SUMS 4096      /* that wait in the first-level cache to be requantised */
#define KILN_MAX_WINDOW_LINES 64 /* of a depthwise convolution */

/* The weights as `count` matrices of panels (dot_isa.h), with their top bit flipped if they are unsigned. If they have
 * zero points, a panel of ones follows, whose product with A tells how much those stand for. */
typedef struct kiln_code_weights {
    int64_t count, columns, panel_width;
    int64_t runs, steps; /* the depth is runs of whole steps: one for each line of a window in a bordered copy */
    int64_t column_bytes, matrix_bytes; /* with a panel's padding */
    bool has_zeros;
} kiln_code_weights;

typedef struct kiln_code_plan {
    const kiln_step *step;
    const kiln_dot_isa *isa;
    kiln_code_weights weights;
    uint8_t flip; /* that gives the first operand the sign that the instruction set takes */
    kiln_requantizer requantizer;
    kiln_epilogue epilogue; /* in its place, for f16 */
    size_t evaluator_bytes; /* with which the workspace begins */
} kiln_code_plan;

static inline const kiln_dot_isa *kiln_dot_isa_for(const kiln_step *step, uint32_t architecture) {
    return kiln_step_is_quantized(step) ? kiln_dot_isa_at(architecture) : kiln_half_isa_at(architecture);
}

/* Whether the step is one for conv_depthwise_codes, whose weights are one matrix with a column for each channel. */
bool kiln_codes_are_depthwise(const kiln_step *step);

/* Whether it is a convolution that reads its windows in a bordered copy (patches.h). */
bool kiln_codes_are_bordered(const kiln_step *step);

kiln_status kiln_code_plan_prepare(const kiln_step *step, const kiln_capabilities *device, kiln_arena *arena,
                                   kiln_code_plan *out, kiln_error *err);
/* Adds the launch, with `spare_bytes` of workspace. `plan` is the first member of its parameters. */
kiln_status kiln_code_plan_launch(const kiln_code_plan *plan, size_t parameter_bytes, kiln_cpu_function *function,
                                  int64_t tasks, int64_t spare_bytes, const kiln_capabilities *device,
                                  kiln_arena *arena, kiln_recipe *recipe, kiln_error *err);

static inline char *kiln_code_plan_spare(const kiln_code_plan *plan, const kiln_cpu_arguments *call) {
    return (char *)call->workspace + plan->evaluator_bytes;
}

/* The panel of ones is the first of matrix `count`. */
static inline const int8_t *kiln_code_panel(const kiln_code_plan *plan, const kiln_cpu_arguments *call, int64_t index,
                                            int64_t column) {
    return (const int8_t *)call->buffers[1] + index * plan->weights.matrix_bytes + column * plan->weights.column_bytes;
}

/* The first operand's zero point, flipped. */
int32_t kiln_code_zero(const kiln_code_plan *plan, const kiln_cpu_arguments *call);

/* Takes sums for a rectangle of the result, at most KILN_MAX_PANEL_WIDTH wide and padded to whole vectors, to the
 * output. `totals` are those for the panel of ones. They begin a second tile of KILN_TILE_SUMS, which f16 writes over.
 */
void kiln_code_store(const kiln_code_plan *plan, const kiln_cpu_arguments *call, kiln_rectangle rectangle,
                     int32_t *sums, const int32_t *totals, int64_t totals_width);
