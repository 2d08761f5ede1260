/* Chooses each step's kernel, from the cache, by timing candidates or by their estimates, and checks a GPU's kernels
 * before their first use. docs/cache.md describes both. */
#pragma once

#include "task/loader.h"

/* What a session's plans on one device share. The caller sets the first two fields, and zeroes the rest. */
typedef struct kiln_tuner {
    kiln_loader *loader;
    const kiln_session_options *options;
    kiln_arena arena;
    kiln_table verdicts; /* by a kernel's sources */
    kiln_table usage;    /* of the problems that may still be searched, by signature */
    bool blamed;         /* the cache knows what may have made the device fail */
} kiln_tuner;

/* Sets `choice` and `usage` for each task, whose `step` and `constants` are set and whose step has a candidate on the
 * loader's device. A GPU's tasks are left loaded, so release them even after a failure. */
kiln_status kiln_tune(kiln_tuner *tuner, kiln_task *tasks, size_t count, kiln_error *err);

/* Whether a GPU's loaded task may be used, after a check unless its sources have passed one. Nothing is timed. */
kiln_status kiln_tuner_check(kiln_tuner *tuner, const kiln_task *task, bool *usable, kiln_error *err);

/* Counts one run of a plan. Entries of `tasks` may be NULL. */
void kiln_tuner_count_run(const kiln_tuner *tuner, kiln_task *const *tasks, size_t count);

/* After the device has failed in a run. Errors arrive late, so any kernel may be the cause: the next process runs each
 * of them alone, at its real size, before it uses it. */
void kiln_tuner_suspect_kernels(kiln_tuner *tuner);

/* After the last run: adds the runs to the cache's counts, makes the search that they have paid for, if any, and frees
 * the tuner. Accepts a zeroed one. */
void kiln_tuner_finish(kiln_tuner *tuner);
