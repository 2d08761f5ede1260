/* Steps that compute part of another's output from the same blocks. */
#pragma once

#include "ir/step.h"

/* A step that owns its lists, and so is not to be copied by assignment. */
typedef struct kiln_step_part {
    kiln_step step;
    kiln_view inputs[KILN_MAX_INPUTS];
    kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
} kiln_step_part;

void kiln_step_part_whole(kiln_step_part *slice, const kiln_step *step);
/* Whether positions along this axis of the output may be computed apart. A scatter's must then run in order. */
bool kiln_step_is_free_along(const kiln_step *step, int axis);
/* Keeps `count` positions of a free axis, `gap` apart. The inputs shrink to what those read. */
void kiln_step_part_keep(kiln_step_part *slice, int axis, int64_t first, int64_t count, int64_t gap);
