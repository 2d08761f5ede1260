/* Depth-first fusion takes a group of neighbouring steps through a picture together, a part at a time, so that what
 * they hand to each other stays in a cache. This chooses the groups for every device. The CPU runs one as a single
 * launch (compile/depth_first_groups.c), and a GPU as a launch for each step and tile (cache_tiles.c). */
#pragma once

#include "compile/passes/passes.h"

/* A device's way of running groups. It has one group in hand, in `state`. */
typedef struct kiln_grouper {
    void *state;
    double most_flops;     /* a group that has so many takes no further convolution */
    double large_elements; /* a group without a convolution is considered only if a step writes so many */
    /* Adds step `index` to the group, or begins another if that is `first`. False if the step cannot be there. */
    bool (*extend)(void *state, const kiln_uses *uses, size_t first, size_t index);
    /* The group's seconds, which may be infinite. A group of one step stands for that step alone. */
    double (*estimate)(void *state);
    /* Puts a chosen group of several steps into effect. It may append steps and blocks to the program. */
    kiln_status (*adopt)(void *state, const kiln_uses *uses, size_t first, size_t end, kiln_error *err);
} kiln_grouper;

/* Cuts the steps into the groups that have the lowest estimate in all, and adopts them in order. */
kiln_status kiln_group_depth_first(const kiln_program *program, const kiln_grouper *grouper, kiln_error *err);

/* Whether a block that steps [first, end) write is needed whole, as anything outside them touches it. */
bool kiln_block_is_shared(const kiln_program *program, const kiln_uses *uses, int block, size_t first, size_t end);
