/* Smaller or larger steps that stand in for another one, for timing and for checking. Each function changes `part`, and
 * returns false if it cannot. */
#pragma once

#include "ir/step_part.h"

/* Keeps about the first half of an output axis. A picture's side stays at least `side` long, and a matrix's rows eight
 * times that. The result is a multiple of that length, or with `ragged` keeps the axis's remainder, and so its partly
 * filled tiles. */
bool kiln_part_halve(kiln_step_part *part, int axis, int64_t side, bool ragged);
/* Halves the columns of a GEMM's constant weights, or the rows of the table that a gather reads. */
bool kiln_part_halve_weights(kiln_step_part *part);
/* Doubles an output axis. The views then reach past the original blocks. */
bool kiln_part_double(kiln_step_part *part, int axis);
/* Keeps a strided sample of about `share` of the output, from the start of each axis or from its end. Where it has room
 * for few points, the first kind moves inward, so as not to see only borders. */
void kiln_part_thin(kiln_step_part *part, double share, bool from_end);
