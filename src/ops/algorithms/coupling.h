/* Classes' probabilities from those of each pair of classes (Wu, Lin and Weng, 2004, second method). */
#pragma once

#include "ir/step.h"

/* From f64 [examples, pairs], the chance that class i beats class j for each i < j in order, to f64 [examples,
 * classes]. The workspace has room for `classes` + 1 rows of `classes` numbers. */
kiln_routine kiln_couple_pairs;
