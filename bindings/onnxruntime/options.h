/* What a session is created from: the environment and the session's options. */
#pragma once

#include "pairs.h"

typedef struct ort_log {
    OrtLoggingFunction write; /* NULL for no messages */
    void *user;
    int severity; /* the least that is wanted; in a session's options, -1 stands for the environment's */
    char *id;
} ort_log;

struct OrtEnv {
    ort_log log;
    int threads;             /* of the sessions that ask for the global pool */
    OrtAllocator *allocator; /* the caller's, if one is registered */
};

struct OrtSessionOptions {
    char device[48]; /* that of the first provider; empty for none */
    int threads;
    bool global_threads, deterministic;
    ort_log log;
    char *profile_prefix, *saved_model_path;
    OrtKeyValuePairs entries;
    OrtKeyValuePairs sizes_by_name, sizes_by_denotation; /* of free dimensions */
    KILN_ARRAY_OF(kiln_external_file) files;             /* it owns their names, but not their bytes */
    /* Only kept to be read back. */
    bool no_memory_pattern;
    ExecutionMode execution_mode;
};

/* $KILN_DEVICE, else the first provider's device, else the CPU. It is borrowed. */
kiln_status ort_chosen_device(const OrtSessionOptions *options, kiln_device **out, kiln_error *err);
