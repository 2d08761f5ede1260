/* Made-up kernels for the tuner to choose between. Each is the device's plain convolution with a source of its own, and
 * takes the time that the test says, on a clock that only they and compilations advance. */
#pragma once

#include "tune/tune.h"

typedef enum test_flaw {
    TEST_SOUND,
    TEST_SPILLS,
    TEST_IS_CANCELLED, /* by the caller, while it is timed */
    TEST_WRONG,        /* it reads one pixel to the side */
    TEST_EXITS,        /* it ends the process when it is timed */
    TEST_LOSES_DEVICE,
    TEST_BAD_SOURCE,
} test_flaw;

enum { TEST_MAX_VARIANTS = 24, TEST_EXIT_STATUS = 42 };

/* Variant i is called "made_up i+1". */
typedef struct test_variant {
    double estimate, seconds;
    test_flaw flaw;
    bool other_family; /* it is called "other i+1" */
} test_variant;

typedef struct test_outcome {
    kiln_status status;
    int chosen;                   /* the variant's index; -1 for the plain kernel */
    int timed[TEST_MAX_VARIANTS]; /* how often */
    int warnings;
    double seconds, progress;
    kiln_loader_figures figures; /* when the results are there */
    uint64_t later_trials;       /* as the session ends */
    char log[16384];
} test_outcome;

/* For the starts that follow: a process id in place of the real one, the runs that each makes, and whether the device
 * fails in them. */
extern int64_t test_process_id;
extern int test_runs;
extern bool test_device_fails_later;

/* What a new process would do for a 3x3 convolution of `side` x `side` pixels: tunes it, prepares it, and checks its
 * result if `side` is small. `variants` ends with a zeroed one. */
test_outcome test_start(kiln_device *device, kiln_session_options options, const test_variant *variants, int side);
