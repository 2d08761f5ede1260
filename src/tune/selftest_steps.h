/* The steps that the self-test runs. Between them they suit every kernel family. */
#pragma once

#include "ir/step_part.h"

/* Builds a primitive's step number `index` on floats of `type`; false past the end. Sizes are odd, so that tiles are
 * partly filled. A `large` one is a real model's layer, for timing. */
bool kiln_selftest_step(kiln_primitive primitive, int index, kiln_type type, bool large, kiln_step_part *out);
