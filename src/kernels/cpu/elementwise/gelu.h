/* Finds GELU in an expression, however the model spells it. */
#pragma once

#include "kernels/cpu/isa.h"

/* The instruction that is GELU of instruction `value`, if only it needs `value` and those between them; else -1. */
int kiln_find_gelu(const kiln_step *step, int value, kiln_gelu_form *form);
