/* A stretch of an expression that takes one 8-bit code to another, such as a quantised activation, is a table. */
#pragma once

#include "kernels/cpu/elementwise/evaluator.h"

#define KILN_CODES 256

/* The last instruction that is a code, depends on no input but through the code `from`, and is all that the rest of the
 * expression takes from that. -1 if there is none. */
int kiln_code_table_end(const kiln_step *step, int from);
/* Sets each byte's entry to the byte that it leads to. */
kiln_status kiln_code_table_fill(const kiln_step *step, int from, int to, const kiln_isa *isa, uint8_t *entries,
                                 kiln_error *err);
