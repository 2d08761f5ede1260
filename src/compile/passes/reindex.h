/* Carries views from one step's index space into another's, by way of a block that both touch. */
#pragma once

#include "ir/step.h"

/* Views of one shape. The first is of the shared block. */
typedef struct kiln_space {
    int count;
    kiln_view views[KILN_MAX_INPUTS + 2];
} kiln_space;

/* `from`'s first view covers the shared block. Gives all of `from`'s views the shape of `to`, so that each position of
 * `to` meets the same element of the block in both. Axes of `to` from `first_splittable` on are split where that is
 * needed. False if strides cannot express it; both spaces are then spoiled. */
bool kiln_reindex(kiln_space *from, kiln_space *to, int first_splittable);

/* kiln_views_simplify() on a space. */
void kiln_space_simplify(kiln_space *space);
