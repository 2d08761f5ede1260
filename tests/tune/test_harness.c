/* The tuner's check, on the kernels' own table: it must pass what is right, and fail what is not. */
#include "base/math.h"
#include "kernels/trial.h"
#include "support/testing.h"
#include "tune/data.h"
#include "tune/harness.h"

#include <stdlib.h>
#include <string.h>

static kiln_runtime *runtime;

static int create_runtime(void **state) {
    (void)state;
    return kiln_runtime_create(test_device(), NULL, NULL, 0, &runtime, NULL);
}

static int destroy_runtime(void **state) {
    (void)state;
    kiln_runtime_destroy(runtime);
    return 0;
}

static bool is_checkable(const test_case *test) { return test->step.primitive != KILN_SCATTER && !test->values[1].bad; }

/* With a long time for the step, the rig cuts it down as far as it can. */
static void expect_accepted(const test_case *test, double seconds) {
    kiln_task task = {.step = &test->step};
    if (kiln_task_estimate(runtime, &task, NULL)) return;
    test_trial trial;
    test_trial_begin(&trial, test, false);
    for (int i = 0; i < test->step.input_count; i++)
        task.constants[i] = (kiln_constant_block){trial.blocks[i], trial.bytes[i], kiln_hash_unique()};
    kiln_rig *rig;
    kiln_entrant entrant;
    bool right = false;
    assert_ok(kiln_rig_create(runtime, &task, seconds, &rig, &err));
    assert_ok(kiln_rig_enter(rig, &task.choice, &entrant, &err));
    assert_ok(kiln_rig_check(rig, &entrant, &right, &err));
    if (!right) fail_msg("%s: \"%s\" is rejected", test->name, kiln_candidate_text(&task.choice).text);
    kiln_rig_withdraw(rig, &entrant);
    kiln_rig_destroy(rig);
    test_trial_end(&trial);
}

static void right_kernels_pass(void **state) {
    (void)state;
    const bool on_gpu = !kiln_device_is_host(test_device());
    test_case test;
    for (size_t position = 0; test_case_next(&position, on_gpu, &test);) {
        const bool sampled = !strcmp(test.name, "conv/3x3_shuffle_pixels (half)");
        if (!is_checkable(&test) || (on_gpu && !sampled && !test_all())) continue;
        if (!on_gpu) expect_accepted(&test, 0);
        expect_accepted(&test, 100);
    }
}

/* A lattice agrees with the whole output, and stops agreeing when that is one element out of place. */
static void samples_tell_right_from_wrong(void **state) {
    (void)state;
    if (!kiln_device_is_host(test_device())) skip();
    int compared = 0, caught = 0;
    test_case test;
    for (size_t position = 0; test_case_next(&position, false, &test);) {
        const kiln_step *step = &test.step;
        if (!is_checkable(&test) || step->output.type != KILN_F32 || step->inputs->type != KILN_F32) continue;
        test_trial trial;
        kiln_task task = {.step = step};
        test_trial_begin(&trial, &test, false);
        assert_ok(kiln_task_run_once(runtime, &task, trial.blocks, &err));
        kiln_sample samples[2];
        char *output = trial.blocks[step->input_count];
        for (int end = 0; end < 2; end++) {
            assert_ok(kiln_sample_compute(runtime, step, trial.blocks, 0.1, end, &samples[end], &err));
            if (!kiln_sample_matches(&samples[end], step, output)) fail_msg("%s: a sample differs", test.name);
        }
        if (step->primitive >= KILN_WINDOW && kiln_view_count(&step->output) > 100) {
            memmove(output, output + sizeof(float), trial.bytes[step->input_count] - sizeof(float));
            compared++;
            caught +=
                !kiln_sample_matches(&samples[0], step, output) || !kiln_sample_matches(&samples[1], step, output);
        }
        for (int end = 0; end < 2; end++) free(samples[end].values);
        test_trial_end(&trial);
    }
    assert_true(compared > 100);
    assert_int_equal(caught, compared);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(right_kernels_pass, create_runtime, destroy_runtime),
        cmocka_unit_test_setup_teardown(samples_tell_right_from_wrong, create_runtime, destroy_runtime)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
