/* The epilogue of a quantised kernel, or the whole of a quantised map. As much of the step's expression as fits the
 * formula of kiln_requantization runs as one pass, with its constants multiplied out and any function of one 8-bit
 * value as a table. The evaluator does the rest. */
#pragma once

#include "kernels/cpu/dot_isa.h"
#include "kernels/cpu/elementwise/evaluator.h"

/* The inputs that stand for members of a kiln_requantization. */
enum kiln_term {
    KILN_TERM_IN,
    KILN_TERM_OUT,
    KILN_TERM_OFFSETS,
    KILN_TERM_SCALES,
    KILN_TERM_BIASES,
    KILN_TERM_ADDEND,
    /* Numbers that are known only when the model runs. */
    KILN_TERM_GAIN,
    KILN_TERM_DIVISOR,
    KILN_TERM_ZERO,
    KILN_TERM_COUNT
};

typedef struct kiln_requantizer {
    const kiln_dot_isa *isa;
    kiln_requantization formula; /* but for its pointers. It has no `out_type` if it does nothing. */
    const kiln_operand *terms[KILN_TERM_COUNT];
    kiln_type zero_type;
    bool direct;  /* the formula is all of the expression, and writes the output */
    bool by_tile; /* the formula's results go to a tile, from which `then` or else the evaluator takes them */
    const struct kiln_requantizer *then; /* NULL, or a formula for what follows a table */
    kiln_expression rest;
} kiln_requantizer;

/* For a map, or for a GEMM whose result has `columns`. A map is of no use unless it is direct. */
kiln_status kiln_requantizer_prepare(const kiln_step *step, int64_t columns, const kiln_capabilities *device,
                                     kiln_arena *arena, kiln_requantizer *out, kiln_error *err);

/* The formula for a rectangle. A map's source may have a column stride of its own. For a GEMM, `in` is left to be set,
 * and so is `out` unless it is direct. */
void kiln_requantizer_locate(const kiln_requantizer *requantizer, const kiln_cpu_arguments *call,
                             kiln_rectangle rectangle, kiln_requantization *out);

/* Stores a rectangle of a GEMM's result, at most KILN_MAX_PANEL_WIDTH wide. It may overwrite `sums`. The workspace is
 * as for kiln_expression_run(). */
void kiln_requantizer_run(const kiln_requantizer *requantizer, const kiln_cpu_arguments *call, kiln_rectangle rectangle,
                          int32_t *sums, int64_t stride);
