/* A step set up on random data, on which candidates are timed and checked. */
#pragma once

#include "task/loader.h"

/* That the views of a step may span. */
#define KILN_HARNESS_MOST_BYTES 0x1p32

typedef struct kiln_harness kiln_harness;

/* `proxy` is the task's step, or one that stands in for it (proxy.h). The harness keeps a copy. */
kiln_status kiln_harness_create(kiln_loader *loader, const kiln_task *task, const kiln_step *proxy, kiln_harness **out,
                                kiln_error *err);
void kiln_harness_destroy(kiln_harness *harness); /* after its candidates; accepts NULL */

/* A candidate that is ready to run. A zeroed one may be removed. */
typedef struct kiln_harness_candidate {
    kiln_task task;
    kiln_range scratch;
    kiln_recording *recording;
    int repeats;
} kiln_harness_candidate;

/* If it is `timed`, a quick kernel is repeated, so that timers can resolve it. Remove it even after a failure. */
kiln_status kiln_harness_add(kiln_harness *harness, const kiln_candidate *candidate, bool timed,
                             kiln_harness_candidate *out, kiln_error *err);
void kiln_harness_remove(kiln_harness *harness, kiln_harness_candidate *candidate);
/* Runs it once more, and gives the time that the real step would take. */
kiln_status kiln_harness_time(kiln_harness *harness, const kiln_harness_candidate *candidate, double *seconds,
                              kiln_error *err);

typedef enum kiln_check_result {
    KILN_CHECK_UNFINISHED,
    KILN_CHECK_RIGHT,
    KILN_CHECK_WRONG,
    KILN_CHECK_DEVICE_FAILED, /* while this kernel alone was running */
} kiln_check_result;

/* Runs the candidate, and compares a strided sample of its output with the CPU's. The status is KILN_OK if the result
 * is right or wrong, and KILN_UNSUPPORTED if it is no candidate for the proxy. */
kiln_status kiln_harness_check(kiln_harness *harness, const kiln_candidate *candidate, kiln_check_result *result,
                               kiln_error *err);
