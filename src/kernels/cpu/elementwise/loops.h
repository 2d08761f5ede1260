/* The scalar functions as loops over dense arrays. */
#pragma once

#include "ir/scalar.h"

/* out[i] = f(a[i], b[i], c[i]). All three are readable, even if unused. Truth values are 32-bit. `out` may be one of
 * the arguments. */
typedef void kiln_loop(void *out, const void *a, const void *b, const void *c, int64_t count);

/* For arguments held in `compute_type`; NULL if the function has no formula for it. */
kiln_loop *kiln_loop_find(kiln_scalar_op op, kiln_type compute_type);
