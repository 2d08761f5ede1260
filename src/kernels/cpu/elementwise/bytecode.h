/* A step's expression as the evaluator runs it: bytecode, each operation of which works on a chunk of elements. */
#pragma once

#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/layers.h"

#define KILN_MAX_BYTECODES (2 * KILN_MAX_INSTRUCTIONS + 2) /* an instruction takes up to two */

typedef struct kiln_bytecode {
    enum {
        KILN_BYTECODE_LOAD,
        KILN_BYTECODE_RESULT,
        KILN_BYTECODE_FILL,
        KILN_BYTECODE_CONVERT,
        KILN_BYTECODE_APPLY,
        KILN_BYTECODE_ARITHMETIC,
    } kind;
    kiln_type type;
    uint8_t size;
    uint8_t operand; /* what a LOAD reads */
    bool kept;   /* it has a slot to itself, so that it is computed once if it is the same in all of a strip's rows */
    bool spread; /* a broadcast value must be expanded to a whole chunk */
    uint8_t sequence_length;
    kiln_arithmetic
        sequence[KILN_MAX_ARITHMETIC]; /* their operands are earlier bytecodes; other kinds keep their arguments here */
    uint32_t slot;                     /* where its values go in the workspace */
    kiln_loop *loop;
    union {
        float f32;
        double f64;
        int32_t i32;
        int64_t i64;
    } constant;
} kiln_bytecode;

/* Sets the bytecode, chunk and workspace of an expression whose operands are known. */
kiln_status kiln_bytecode_prepare(const kiln_step *step, kiln_arena *arena, kiln_expression *expression,
                                  kiln_error *err);
