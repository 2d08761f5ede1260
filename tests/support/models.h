/* Small models and tensors for tests of sessions. */
#pragma once

#include "ir/edit.h"
#include "support/testing.h"

#define TEST_SHAPE(...)                                                                                                \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]) { __VA_ARGS__ }

/* The model that `build` describes, at opset 21. */
kiln_model *test_model(void (*build)(kiln_editor *e));
/* A float input whose dimensions are words or numbers: "batch 3 height width". */
int test_input(kiln_editor *e, const char *name, const char *dimensions);
int test_scalar(kiln_editor *e, float value);
int test_ints(kiln_editor *e, int rank, const int64_t *values); /* a vector of `rank` values */
/* Seeded numbers in [-scale, scale]. */
int test_weights(kiln_editor *e, float scale, int rank, const int64_t *shape);
/* A 3x3 convolution with a bias that keeps the picture's size. */
int test_conv(kiln_editor *e, int x, int64_t inputs, int64_t outputs);
/* Gives the latest node's first output a name. */
int test_name(kiln_editor *e, int value, const char *name);

/* On the device under test, with no cache file and no tuning unless the options name a cache. */
kiln_session *test_session(const kiln_model *model, kiln_session_options options);

/* Host floats: first, first + 1, ... */
kiln_tensor *test_ramp(float first, int rank, const int64_t *shape);
kiln_tensor *test_random(int rank, const int64_t *shape);
/* Element `index` in row-major order, of any array of numbers. */
double test_element(kiln_tensor *array, size_t index);
/* Element i is exactly first + i * step. */
void test_expect_ramp(kiln_tensor *array, double first, double step);
/* The largest difference is at most `tolerance` of the largest magnitude expected, which is not near 0. */
void test_expect_close(kiln_tensor *actual, kiln_tensor *expected, double tolerance);
/* Runs a model of one input and one output. */
kiln_tensor *test_run(kiln_session *session, kiln_tensor *input);
