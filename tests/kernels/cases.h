/* The table of steps that every kernel is tested on. Other test programs link `test_kernel_cases` to use it. */
#pragma once

#include "ir/step.h"

/* Each row of the table is run in these forms, where they differ from the row as it is written. */
typedef enum test_form {
    TEST_AS_WRITTEN,
    TEST_RUNTIME, /* no input is a constant */
    TEST_HALF,    /* for GPUs: every f32 view is f16 */
    TEST_MIXED,   /* for GPUs: every other one is */
    TEST_FORM_COUNT
} test_form;

/* What a view's elements hold. */
typedef struct test_values {
    double low, high;
    bool special; /* zeros, infinities, limits and the like, in turn */
    bool whole;   /* whole numbers, so that there are ties */
    bool nan;     /* a few are NaN */
    bool masked;  /* many are -infinity */
    bool bad;     /* a few indices are out of range */
    bool shared;  /* an input that lies in the output's block */
} test_values;

/* It points into itself, so it is not to be copied. */
typedef struct test_case {
    char name[96]; /* "conv/strided", or "conv/strided (half)" */
    kiln_step step;
    kiln_view inputs[KILN_MAX_INPUTS];
    kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
    test_values values[KILN_MAX_INPUTS + 1];
} test_case;

size_t test_row_count(void);
const char *test_row(size_t index);

/* Builds a row's step; rows.c describes the notation. False if the row has no such form. */
bool test_case_parse(const char *row, test_form form, test_case *out);
/* Goes through every row in every form, from a `position` of 0; false at the end. */
bool test_case_next(size_t *position, bool for_gpu, test_case *out);
