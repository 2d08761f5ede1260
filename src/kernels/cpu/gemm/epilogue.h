/* Plans a fast kernel's epilogue. As many of the step's instructions as possible become kiln_epilogue_ops, which work
 * in registers. If that is all of them and the output is a plain matrix, results are stored directly. Otherwise they go
 * to a tile in the workspace, and the evaluator does the rest. */
#pragma once

#include "kernels/cpu/elementwise/evaluator.h"

typedef struct kiln_epilogue {
    kiln_expression rest;
    bool direct;
    int op_count;
    struct kiln_planned_op *ops;
} kiln_epilogue;

/* For a result of f32, as kiln_expression_prepare(). It leaves room for two more kiln_epilogue_ops. */
kiln_status kiln_epilogue_prepare(const kiln_step *step, int64_t columns, const kiln_isa *isa, kiln_arena *arena,
                                  kiln_epilogue *out, kiln_error *err);

/* The microkernel's epilogue for a rectangle. Unless it is `direct`, it fills `tile`, in rows of the rectangle's
 * width. */
void kiln_epilogue_begin(const kiln_epilogue *epilogue, const kiln_cpu_arguments *call, kiln_rectangle rectangle,
                         float *tile, kiln_tile_epilogue *post);

static inline void kiln_epilogue_end(const kiln_epilogue *epilogue, const kiln_cpu_arguments *call,
                                     kiln_rectangle rectangle, const float *tile) {
    if (!epilogue->direct) kiln_expression_run(&epilogue->rest, call, rectangle, tile, rectangle.width);
}

/* The kernel's own part of the workspace, which follows the evaluator's. */
static inline float *kiln_epilogue_spare(const kiln_epilogue *epilogue, const kiln_cpu_arguments *call) {
    return (float *)((char *)call->workspace + epilogue->rest.workspace_bytes);
}

static inline size_t kiln_epilogue_workspace(const kiln_epilogue *epilogue, int64_t spare_floats) {
    return epilogue->rest.workspace_bytes + (size_t)spare_floats * sizeof(float);
}
