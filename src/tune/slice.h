/* Steps that compute part of another's output from the same blocks. There are none of a scatter. */
#pragma once

#include "graph/step.h"

/* A step that owns its lists, and so is not to be copied by assignment. */
typedef struct kiln_slice {
    kiln_step step;
    kiln_view inputs[KILN_MAX_INPUTS];
    kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
} kiln_slice;

void kiln_slice_whole(kiln_slice *slice, const kiln_step *step);
/* Keeps about the first half of the outermost axis that is long enough to stay typical. False if there is none. */
bool kiln_slice_halve(kiln_slice *slice);
/* Keeps a lattice of about `share` of the output, from the start of each axis or from its end. Where it has room for
 * few points, the first kind moves inward, so as not to see only borders. */
void kiln_slice_thin(kiln_slice *slice, double share, bool from_end);
