/* A case with its data and its right answer, on which candidates are run. */
#pragma once

#include "kernels/cases.h"
#include "kernels/reference.h"
#include "task/loader.h"

/* Blocks are indexed as kiln_step_view() is. Elements outside the views are poisoned. */
typedef struct test_trial {
    const test_case *test;
    void *blocks[KILN_MAX_INPUTS + 1], *pristine[KILN_MAX_INPUTS + 1];
    size_t bytes[KILN_MAX_INPUTS + 1];
    test_expectation *expected;
    bool on_gpu, half_arithmetic; /* what `expected` allows for */
    bool faults;
} test_trial;

void test_trial_begin(test_trial *trial, const test_case *test, bool on_gpu);
/* Prints what is wrong, and returns false, unless the candidate gives the right answer and changes nothing else. */
bool test_trial_run(test_trial *trial, kiln_loader *loader, const kiln_candidate *candidate);
void test_trial_end(test_trial *trial);
