/* Classes' probabilities from those of each pair of classes (Wu, Lin and Weng, 2004, second method). */
#pragma once

#include <stdint.h>

/* `pairs` has the chance that class i beats class j, for each i < j in order. `work` has room for `classes` + 1 rows of
 * `classes` numbers. */
void kiln_couple_pairs(const double *pairs, int64_t classes, double *work, double *probabilities);
