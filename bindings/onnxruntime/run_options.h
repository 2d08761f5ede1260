/* OrtRunOptions. */
#pragma once

#include "os/thread.h"
#include "pairs.h"

#include <stdatomic.h>

struct OrtRunOptions {
    atomic_bool terminate;
    kiln_mutex lock;
    KILN_ARRAY_OF(kiln_session *) running; /* with these options */
    char *profile_prefix;                  /* each run writes a profile of its own, if it is set */
    /* Only kept to be read back. */
    int log_verbosity, log_severity;
    char *tag;
    OrtKeyValuePairs entries;
};

/* Bracket a run, so that terminating the options cancels it. They may be NULL. */
OrtStatus *ort_run_begins(const OrtRunOptions *options, kiln_session *session);
void ort_run_ends(const OrtRunOptions *options, kiln_session *session);
