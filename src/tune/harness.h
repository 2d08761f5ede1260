/* A step set up on random data, on which candidates are timed and checked. A slow or large step is cut down first. */
#pragma once

#include "task/loader.h"

/* A step is cut down until it should take about this long. */
#define KILN_RIG_SECONDS 0.015

typedef struct kiln_rig kiln_rig;

/* `task->choice` stays a candidate for what is left of the step; it is expected to take `seconds` on the whole. */
kiln_status kiln_rig_create(kiln_runtime *runtime, const kiln_task *task, double seconds, kiln_rig **out,
                            kiln_error *err);
void kiln_rig_destroy(kiln_rig *rig); /* after its entrants; accepts NULL */

/* A candidate that is ready to run. A zeroed one may be withdrawn. */
typedef struct kiln_entrant {
    kiln_task task;
    kiln_range scratch;
    kiln_recording *recording;
    int repeats;
} kiln_entrant;

/* Withdraw it afterwards, even on failure. */
kiln_status kiln_rig_enter(kiln_rig *rig, const kiln_candidate *candidate, kiln_entrant *out, kiln_error *err);
void kiln_rig_withdraw(kiln_rig *rig, kiln_entrant *entrant);
/* Runs it once more, and gives the time that the whole step would take. */
kiln_status kiln_rig_time(kiln_rig *rig, const kiln_entrant *entrant, double *seconds, kiln_error *err);
/* Runs it, and compares a sample of its output with that of the CPU's plain kernel. */
kiln_status kiln_rig_check(kiln_rig *rig, const kiln_entrant *entrant, bool *right, kiln_error *err);
