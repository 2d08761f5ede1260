/* What a step should give, by plain loops in double precision that share nothing with the kernels. */
#pragma once

#include "ir/step.h"

/* A float is in `real`, give or take `error`; anything else is in `integer`. */
typedef struct test_number {
    double real, error;
    int64_t integer;
} test_number;

/* One element of the output's block. */
typedef struct test_expectation {
    enum { TEST_UNTOUCHED, TEST_BETWEEN, TEST_ANYTHING } kind;
    test_number low, high;
} test_expectation;

/* Fills in the zeroed `expected`, which has an entry for each element of the output's block. `blocks` is indexed as
 * kiln_step_view() is. Returns whether an index is out of range. */
bool test_reference(const kiln_step *step, void *const *blocks, bool on_gpu, bool half_arithmetic,
                    test_expectation *expected);

test_number test_load(const void *block, kiln_type type, int64_t element);
/* Wraps or rounds a number to what `type` holds. */
test_number test_narrow(test_number number, kiln_type type);
/* The step's expression at the output's `index`-th element. The error is infinite where any answer will do. */
test_number test_evaluate(const kiln_step *step, void *const *blocks, bool on_gpu, int64_t index, test_number result);
