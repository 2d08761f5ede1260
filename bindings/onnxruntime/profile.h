/* A profile in ONNX Runtime's form: a JSON list of Chrome's trace events, in microseconds from its beginning. */
#pragma once

#include "api.h"
#include "os/thread.h"

#include <stdatomic.h>
#include <stdio.h>

/* A zeroed one is off. Threads may share it. */
typedef struct ort_profile {
    atomic_bool on;
    kiln_mutex lock;
    FILE *file;
    char *path;
    bool has_events;
    double began;            /* kiln_seconds() */
    uint64_t began_calendar; /* in nanoseconds since 1970 */
} ort_profile;

/* Creates a file whose name begins with `prefix`. */
OrtStatus *ort_profile_begin(ort_profile *profile, const char *prefix);
/* Records a step that has just ended. It is a visitor for kiln's profiles. */
void ort_profile_step(void *profile, const kiln_step_profile *step);
/* Records a run from `began`, in kiln_seconds(), until now. */
void ort_profile_run(ort_profile *profile, double began);
/* Completes the file. `*path`, if wanted, is released with free(); it is NULL if the profile was off. */
OrtStatus *ort_profile_end(ort_profile *profile, char **path);
