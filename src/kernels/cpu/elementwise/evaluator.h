/* The interpreter for maps and epilogues. It sees a step's output as a matrix, and takes a rectangle of it through the
 * instructions a chunk at a time, so that every intermediate value stays in L1. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/kernel.h"

/* A view as that matrix. */
typedef struct kiln_operand {
    int binding;
    int64_t size, offset;
    int64_t row_strides[KILN_MAX_RANK]; /* for the expression's row_shape */
    int64_t column_stride;
    const int64_t *columns; /* the offset of each, if no one stride gives them */
} kiln_operand;

typedef struct kiln_expression {
    const kiln_isa *isa;
    int64_t rows, columns;
    int row_rank; /* at least 1 */
    int64_t row_shape[KILN_MAX_RANK];
    int operand_count; /* the output is the first */
    kiln_operand *operands;
    int bytecode_count;
    struct kiln_bytecode *bytecodes;
    int64_t chunk, chunk_width; /* the most elements, and columns, that are computed at once */
    bool transposes;            /* an operand is transposed against the output */
    int64_t column_run; /* if not 0, chunks stay within runs of this many columns, where tables are not needed */
    size_t workspace_bytes;
} kiln_expression;

/* Rows and columns of the matrix. */
typedef struct kiln_rectangle {
    int64_t row, rows, column, width;
} kiln_rectangle;

/* For a map, this chooses the order of the axes. For other steps the columns are the result's last axis, which has
 * `columns` elements, and the rows are its other axes. The launch binds kiln_step_view(step, i) at i. */
kiln_status kiln_expression_prepare(const kiln_step *step, int64_t columns, const kiln_isa *isa, kiln_arena *arena,
                                    kiln_expression *out, kiln_error *err);

/* Computes and stores a rectangle. `result` is the primitive's result for it, in rows `result_stride` elements apart.
 * The expression's workspace is the beginning of the call's. */
void kiln_expression_run(const kiln_expression *expression, const kiln_cpu_arguments *call, kiln_rectangle rectangle,
                         const void *result, int64_t result_stride);

/* Bit i: the stored value depends on instruction i. */
uint64_t kiln_live_instructions(const kiln_step *step);
