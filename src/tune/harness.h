/* A step set up on random data, on which candidates are timed and checked. A slow or large step is cut down first. */
#pragma once

#include "task/loader.h"

/* A step is cut down until it should take about this long. */
#define KILN_HARNESS_SECONDS 0.015

typedef struct kiln_harness kiln_harness;

/* `task->choice` stays a candidate for what is left of the step; it is expected to take `seconds` on the whole. */
kiln_status kiln_harness_create(kiln_loader *loader, const kiln_task *task, double seconds, kiln_harness **out,
                                kiln_error *err);
void kiln_harness_destroy(kiln_harness *harness); /* after its entrants; accepts NULL */

/* A candidate that is ready to run. A zeroed one may be withdrawn. */
typedef struct kiln_harness_candidate {
    kiln_task task;
    kiln_range scratch;
    kiln_recording *recording;
    int repeats;
} kiln_harness_candidate;

/* Withdraw it afterwards, even on failure. */
kiln_status kiln_harness_enter(kiln_harness *harness, const kiln_candidate *candidate, kiln_harness_candidate *out,
                               kiln_error *err);
void kiln_harness_withdraw(kiln_harness *harness, kiln_harness_candidate *entrant);
/* Runs it once more, and gives the time that the whole step would take. */
kiln_status kiln_harness_time(kiln_harness *harness, const kiln_harness_candidate *entrant, double *seconds,
                              kiln_error *err);
/* Runs it, and compares a sample of its output with that of the CPU's plain kernel. */
kiln_status kiln_harness_check(kiln_harness *harness, const kiln_harness_candidate *entrant, bool *right,
                               kiln_error *err);
