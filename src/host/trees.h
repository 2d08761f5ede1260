/* Walking decision trees, whose every test is "does the feature lie within [low, high]?". */
#pragma once

#include <stdint.h>

enum { KILN_WITHIN, KILN_OUTSIDE, KILN_NOT_A_NUMBER, KILN_WAYS };

/* A list for each field of the nodes. `next` has KILN_WAYS entries for each, and a leaf's all lead to itself. */
typedef struct kiln_trees {
    const int32_t *features, *next;
    const double *low, *high;
    const int64_t *roots;
    int64_t count, depth; /* of the trees */
} kiln_trees;

/* Stores the leaf that each example reaches in each tree, as [trees, examples]. `x` is [examples, width]. */
void kiln_find_leaves(const kiln_trees *trees, const double *x, int64_t examples, int64_t width, int32_t *leaves);
