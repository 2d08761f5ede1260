/* Walking decision trees, whose every test is "does the feature lie within [low, high]?". */
#pragma once

#include "ir/step.h"

enum { KILN_WITHIN, KILN_OUTSIDE, KILN_NOT_A_NUMBER, KILN_WAYS };

/* A leaf's ways all lead to itself. */
typedef struct kiln_fork {
    union {
        double low;
        float threshold; /* in its place, a copy of `high`, where the features are f32 and no test has a lower bound */
        int32_t leaf;    /* a leaf's number */
    };
    double high;
    int32_t feature, next[KILN_WAYS];
} kiln_fork;

/* A walk finds a fork by its offset in doubles, which takes fewer instructions than by its number. */
enum { KILN_FORK_DOUBLES = sizeof(kiln_fork) / sizeof(double) };

/* From f32 or f64 [examples, features], the forks, and the i32 roots, to the number of the leaf that each example
 * reaches in each tree: i32 [examples, trees]. The trees have no cycle, and their offsets are in range. */
kiln_routine kiln_find_leaves;
/* The same by `threshold`; and by that where NaN always goes the way of KILN_OUTSIDE. */
kiln_routine kiln_find_leaves_by_thresholds, kiln_find_leaves_two_ways;
