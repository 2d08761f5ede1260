/* Depth-first fusion: a group of neighbouring steps on the CPU runs as one launch. Each task takes a band of
 * lines through all the steps, a strip at a time.
 *
 * A block that no other step touches is never stored whole: each worker has a window on it, which
 * stays in its cache and slides down the band. Lines of it that two bands need are computed by both. */
#pragma once

#include "task/loader.h"

#define KILN_MAX_FUSED_STEPS 12
#define KILN_MAX_LINE_ACCESSES 5

/* How a step's view moves through a block that the group writes: line i is `extent` bytes at offset + i * pitch. */
typedef struct kiln_line_access {
    int view;      /* as for kiln_step_view() */
    int writer;    /* the first member that writes the block */
    bool windowed; /* its lines are those under the step's taps, not the step's own */
    int64_t offset, pitch, extent;
} kiln_line_access;

typedef struct kiln_fused_step {
    const kiln_step *step; /* with the plan's own blocks, which a task's may lack */
    const kiln_task *task;
    bool shared;   /* steps outside the group touch its output's block, so each band writes just its own lines */
    int64_t lines; /* of its output */
    int access_count;
    kiln_line_access accesses[KILN_MAX_LINE_ACCESSES]; /* the output's first */
    /* In the workspace, if it is the first to write a block that is not shared. The window may have room to spare. */
    int64_t window_at, window_bytes;
    kiln_launch *launch;
} kiln_fused_step;

typedef struct kiln_fused_group {
    int count;
    int64_t units; /* in which bands and strips are cut: the fewest lines that a member has */
    int64_t bands, strip_units;
    size_t workspace_bytes;
    struct kiln_code *code;
    double *seconds; /* [bands, count], from the latest timed launch */
    struct kiln_fused_group_call {
        const struct kiln_fused_group *group;
        bool timed;
    } call; /* the parameters of the latest launch, until it is recorded */
    kiln_fused_step members[KILN_MAX_FUSED_STEPS];
} kiln_fused_group;

/* Adds a prepared task to the end of a group that began with a `count` of 0. False if it cannot be there. */
bool kiln_fused_group_append(kiln_fused_group *group, const kiln_step *step, const kiln_task *task);
/* Once `shared` is set for each member: estimates the group's time on `threads`, which is infinite if
 * it cannot be divided among them. A group of one member stands for its task alone. */
double kiln_fused_group_seconds(kiln_fused_group *group, int64_t threads);

/* Makes a group with a finite estimate ready to launch. Release it afterwards, even on failure. */
kiln_status kiln_fused_group_prepare(kiln_loader *loader, kiln_fused_group *group, kiln_arena *arena, kiln_error *err);
void kiln_fused_group_release(kiln_loader *loader, kiln_fused_group *group);

/* It reads each member's `launch`, its task's last, which the caller fills in. Windows take the place of the blocks
 * that are not shared.
 */
kiln_launch kiln_fused_group_launch(kiln_fused_group *group, bool timed);
/* The part of a timed launch that one member took. */
double kiln_fused_group_share(const kiln_fused_group *group, int member);
