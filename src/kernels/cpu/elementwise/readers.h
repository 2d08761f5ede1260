/* Queries on an expression, for kernels that do part of it without the evaluator. */
#pragma once

#include "kernels/cpu/elementwise/evaluator.h"

/* For an input that the expression loads. */
const kiln_operand *kiln_operand_of(const kiln_expression *e, int input);
/* Whether each row is contiguous and one stride from the last. */
bool kiln_is_matrix(const kiln_expression *e, const kiln_operand *operand);
/* Bit i: instruction i reads `value`, and is needed. */
uint64_t kiln_readers_of(const kiln_step *step, int value);
/* -1 unless there is exactly one. */
int kiln_sole_reader(const kiln_step *step, int value);
/* The one RESULT; else -1. */
int kiln_find_result(const kiln_step *step);
