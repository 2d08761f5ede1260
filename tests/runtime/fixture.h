/* A model, a session and an input, for tests that need one of each. */
#pragma once

#include "runtime/samples.h"

#include <string.h>

typedef struct fixture {
    kiln_model *model;
    kiln_session *session;
    kiln_tensor *input;
} fixture;

/* Takes over `input`. */
static inline fixture set_up(void (*build)(kiln_editor *), kiln_session_options options, kiln_tensor *input) {
    kiln_model *model = test_model(build);
    return (fixture){model, test_session(model, options), input};
}

static inline fixture set_up_affine(kiln_session_options options) {
    return set_up(affine, options, test_ramp(0, TEST_SHAPE(2, 4)));
}

static inline void tear_down(fixture f) {
    kiln_model_release(f.model);
    kiln_tensor_release(f.input);
    kiln_session_release(f.session);
}

/* Runs the fixture, and expects a ramp. */
static inline void expect_run(fixture f, double first, double step) {
    kiln_tensor *output = test_run(f.session, f.input);
    test_expect_ramp(output, first, step);
    kiln_tensor_release(output);
}

static inline bool on_cpu(void) { return !strcmp(kiln_device_describe(test_device())->id, "cpu"); }
