/* A step's expression while it is being rewritten. Repeated inputs and instructions are merged as they are added. */
#pragma once

#include "ir/program.h"

typedef struct kiln_expr_builder {
    int input_limit;
    bool overflowed; /* there were too many inputs or instructions, and the expression is of no use */
    int operand_count, input_count, instruction_count;
    kiln_view inputs[KILN_MAX_INPUTS];
    kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
} kiln_expr_builder;

/* Begins with the step's own operands, and no expression. */
void kiln_expr_builder_begin(kiln_expr_builder *expr, const kiln_step *step, int input_limit);
/* These two return the instruction that holds the value. */
int kiln_expr_builder_add(kiln_expr_builder *expr, kiln_instruction instruction);
/* Adds the step's expression, reading `views` for its inputs. Where values[i] is not negative, input i is that
 * instruction instead; `values` may be NULL. */
int kiln_expr_builder_add_expression(kiln_expr_builder *expr, const kiln_program *program, const kiln_step *step,
                                     const kiln_view *views, const int *values);
bool kiln_expr_builder_fits(const kiln_expr_builder *expr);
/* Gives the step the built inputs and expression, with its latest instruction as the value to store. */
kiln_status kiln_expr_builder_commit(kiln_expr_builder *expr, kiln_program *program, kiln_step *step, kiln_error *err);

/* Rebuilds a step's expression after its views' types have changed. */
kiln_status kiln_rewrite_expression(kiln_program *program, kiln_step *step, kiln_error *err);
