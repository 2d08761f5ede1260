/* Smaller steps that stand for another, for timing and for checking. */
#pragma once

#include "ir/step_part.h"

/* Keeps about the first half of the outermost axis that is long enough to stay typical. False if there is none. */
bool kiln_slice_halve(kiln_step_part *slice);
/* Keeps a lattice of about `share` of the output, from the start of each axis or from its end. Where it has room for
 * few points, the first kind moves inward, so as not to see only borders. */
void kiln_slice_thin(kiln_step_part *slice, double share, bool from_end);
