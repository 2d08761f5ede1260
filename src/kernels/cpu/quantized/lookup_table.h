/* Turns a part of an expression that maps one 8-bit value to another, such as a quantised activation, into a table. */
#pragma once

#include "kernels/cpu/elementwise/evaluator.h"

#define KILN_INT8 256

/* The last instruction that gives an 8-bit value, depends on no input but through the 8-bit value `from`, and is all
 * that the rest of the expression takes from that. -1 if there is none. */
int kiln_lookup_table_end(const kiln_step *step, int from);
/* Sets each byte's entry to the byte that it leads to. */
kiln_status kiln_lookup_table_fill(const kiln_step *step, int from, int to, const kiln_isa *isa, uint8_t *entries,
                                   kiln_error *err);
