/* OrtRunOptions. */
#pragma once

#include "pairs.h"

struct OrtRunOptions {
    kiln_cancellation *cancellation;
    char *profile_prefix; /* each run writes a profile of its own, if it is set */
    /* Only kept to be read back. */
    int log_verbosity, log_severity;
    char *tag;
    OrtKeyValuePairs entries;
};
