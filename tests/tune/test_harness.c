/* The tuner's check, on the kernels' own table: it must pass what is right, and fail what is not. */
#include "base/math.h"
#include "kernels/trial.h"
#include "support/testing.h"
#include "tune/data.h"
#include "tune/harness.h"
#include "tune/proxy.h"
#include "tune/resize.h"

#include <stdlib.h>
#include <string.h>

static kiln_loader *loader;

static int create_loader(void **state) {
    (void)state;
    return kiln_loader_create(test_device(), NULL, NULL, 0, &loader, NULL);
}

static int destroy_loader(void **state) {
    (void)state;
    kiln_loader_destroy(loader);
    return 0;
}

static bool is_checkable(const test_case *test) { return !test->values[1].bad; }

/* The step is first doubled along `axis`, if that is not -1. With a long time, it is cut down as far as it can be. */
static void expect_accepted(const test_case *test, double seconds, int axis) {
    kiln_step_part proxy;
    kiln_step_part_whole(&proxy, &test->step);
    if (axis >= 0 && !kiln_part_double(&proxy, axis)) return;
    kiln_task task = {.step = &test->step};
    if (kiln_task_estimate(loader, &task, NULL)) return;
    test_trial trial;
    test_trial_begin(&trial, test, false);
    for (int i = 0; i < test->step.input_count; i++)
        task.constants[i] = (kiln_constant_block){trial.blocks[i], trial.bytes[i], kiln_hash_unique()};
    kiln_harness *harness;
    kiln_check_result result;
    if (axis < 0) kiln_proxy_for_timing(loader, &task, seconds, &proxy);
    assert_ok(kiln_harness_create(loader, &task, &proxy.step, &harness, &err));
    const kiln_status status = kiln_harness_check(harness, &task.choice, &result, NULL);
    if (result != KILN_CHECK_RIGHT && !(axis >= 0 && status == KILN_UNSUPPORTED))
        fail_msg("%s, axis %d: \"%s\" is rejected", test->name, axis, kiln_candidate_text(&task.choice).text);
    kiln_harness_destroy(harness);
    test_trial_end(&trial);
}

static void right_kernels_pass(void **state) {
    (void)state;
    const bool on_gpu = !kiln_device_is_cpu(test_device());
    test_case test;
    for (size_t position = 0; test_case_next(&position, on_gpu, &test);) {
        const bool sampled = !strcmp(test.name, "conv/3x3_shuffle_pixels (half)");
        if (!is_checkable(&test) || (on_gpu && !sampled && !test_all())) continue;
        for (int axis = 0; axis < test.step.output.rank; axis++)
            if (test_all() || axis == (int)(position % 7) % test.step.output.rank) expect_accepted(&test, 0, axis);
        expect_accepted(&test, 100, -1);
    }
}

/* A strided sample agrees with the whole output, and stops agreeing when that is one element out of place. */
static void samples_tell_right_from_wrong(void **state) {
    (void)state;
    if (!kiln_device_is_cpu(test_device())) skip();
    int compared = 0, caught = 0;
    test_case test;
    for (size_t position = 0; test_case_next(&position, false, &test);) {
        const kiln_step *step = &test.step;
        if (!is_checkable(&test) || step->primitive == KILN_SCATTER || step->output.type != KILN_F32 ||
            step->inputs->type != KILN_F32)
            continue;
        test_trial trial;
        kiln_task task = {.step = step};
        test_trial_begin(&trial, &test, false);
        assert_ok(kiln_task_run_once(loader, &task, trial.blocks, &err));
        kiln_sample samples[2];
        char *output = trial.blocks[step->input_count];
        for (int end = 0; end < 2; end++) {
            assert_ok(kiln_sample_compute(loader, step, trial.blocks,
                                          (kiln_sampling){0.1, .from_end = end, .plain = true}, &samples[end], &err));
            if (!kiln_sample_matches(&samples[end], step, output)) fail_msg("%s: a sample differs", test.name);
        }
        if (step->primitive >= KILN_WINDOW && kiln_view_count(&step->output) > 100) {
            memmove(output, output + sizeof(float), trial.bytes[step->input_count] - sizeof(float));
            compared++;
            caught +=
                !kiln_sample_matches(&samples[0], step, output) || !kiln_sample_matches(&samples[1], step, output);
        }
        for (int end = 0; end < 2; end++) kiln_free_aligned(samples[end].values);
        test_trial_end(&trial);
    }
    assert_true(compared > 100);
    assert_int_equal(caught, compared);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(right_kernels_pass, create_loader, destroy_loader),
        cmocka_unit_test_setup_teardown(samples_tell_right_from_wrong, create_loader, destroy_loader)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
