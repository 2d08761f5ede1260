/* Chains: neighbouring steps on the CPU that run as one launch. Each task takes a band of lines through all the steps,
 * a strip at a time. A block that no other step touches is never stored whole: each worker has a window on it, which
 * stays in its cache and slides down the band. Lines of it that two bands need are computed by both. */
#pragma once

#include "task/loader.h"

#define KILN_MAX_LINKS 12
#define KILN_MAX_TOUCHES 5

/* How a step's view moves through a block that the chain writes: line i is `extent` bytes at offset + i * pitch. */
typedef struct kiln_touch {
    int view;      /* as for kiln_step_view() */
    int writer;    /* the first link that writes the block */
    bool windowed; /* its lines are those under the step's taps, not the step's own */
    int64_t offset, pitch, extent;
} kiln_touch;

typedef struct kiln_link {
    const kiln_step *step; /* with the plan's own blocks, which a task's may lack */
    const kiln_task *task;
    bool shared;   /* steps outside the chain touch its output's block, so each band writes just its own lines */
    int64_t lines; /* of its output */
    int touch_count;
    kiln_touch touches[KILN_MAX_TOUCHES]; /* the output's first */
    size_t window_at;                     /* in the workspace, if it is the first to write a block that is not shared */
    kiln_launch *launch;
} kiln_link;

typedef struct kiln_chain {
    int count;
    int64_t units; /* in which bands and strips are cut: the fewest lines that a link has */
    int64_t bands, strip_units;
    size_t workspace_bytes;
    struct kiln_code *code;
    double *seconds; /* [bands, count], from the latest timed launch */
    struct kiln_chain_call {
        const struct kiln_chain *chain;
        bool timed;
    } call; /* the parameters of the latest launch, until it is recorded */
    kiln_link links[KILN_MAX_LINKS];
} kiln_chain;

/* Adds a prepared task to the end of a chain that began with a `count` of 0. False if it cannot be there. */
bool kiln_chain_append(kiln_chain *chain, const kiln_step *step, const kiln_task *task);
/* Once `shared` is set for each link: estimates the chain's time on `threads`, which is infinite if
 * it cannot be divided among them. A chain of one link stands for its task alone. */
double kiln_chain_seconds(kiln_chain *chain, int64_t threads);

/* Makes a chain with a finite estimate ready to launch. Release it afterwards, even on failure. */
kiln_status kiln_chain_prepare(kiln_runtime *runtime, kiln_chain *chain, kiln_arena *arena, kiln_error *err);
void kiln_chain_release(kiln_runtime *runtime, kiln_chain *chain);

/* It reads each link's `launch`, its task's last, which the caller fills in. Windows take the place of the blocks that
 * are not shared.
 */
kiln_launch kiln_chain_launch(kiln_chain *chain, bool timed);
/* The part of a timed launch that one link took. */
double kiln_chain_share(const kiln_chain *chain, int link);
