/* A step's expression as the evaluator runs it: a list of actions, each on a chunk of elements. */
#pragma once

#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/layers.h"

#define KILN_MAX_ACTIONS (2 * KILN_MAX_INSTRUCTIONS + 2) /* an instruction takes up to two */

typedef struct kiln_action {
    enum {
        KILN_ACTION_LOAD,
        KILN_ACTION_RESULT,
        KILN_ACTION_FILL,
        KILN_ACTION_CONVERT,
        KILN_ACTION_APPLY,
        KILN_ACTION_ARITHMETIC,
    } kind;
    kiln_type type;
    uint8_t size;
    uint8_t operand; /* what a LOAD reads */
    bool kept;   /* it has a slot to itself, so that it is computed once if it is the same in all of a strip's rows */
    bool spread; /* it is needed in full, even if it is all one number */
    uint8_t link_count;
    kiln_link links[KILN_MAX_LINKS]; /* their operands are earlier actions, and are the arguments for any kind */
    uint32_t slot;                   /* where its values go in the workspace */
    kiln_loop *loop;
    union {
        float f32;
        double f64;
        int32_t i32;
        int64_t i64;
    } constant;
} kiln_action;

/* Sets the actions, chunk and workspace of an expression whose operands are known. */
kiln_status kiln_actions_prepare(const kiln_step *step, kiln_arena *arena, kiln_expression *expression,
                                 kiln_error *err);
