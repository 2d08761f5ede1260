/* "auto" finishes the job on another back end. "cuda" and "opencl" are both faulty_backend.c, around Vulkan. */
#include "base/math.h"
#include "support/models.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool __wrap_kiln_system_may_have_gpu(void); /* NOLINT(bugprone-reserved-identifier): the linker's name */
bool __wrap_kiln_system_may_have_gpu(void) { return true; } /* NOLINT(bugprone-reserved-identifier) */

static char warnings[8192];

static void take_warning(void *user, kiln_log_level level, const char *message) {
    (void)user;
    (void)level;
    snprintf(warnings + strlen(warnings), sizeof warnings - strlen(warnings), "%s\n", message);
}

static void convolution(kiln_editor *e) { kiln_edit_output(e, test_conv(e, test_input(e, "x", "1 16 h w"), 16, 16)); }

static kiln_session *session_on(const kiln_model *model, const char *id, bool keep_device) {
    const kiln_session_options options = {
        .tuning = KILN_TUNE_OFF, .cache = "none", .logger.write = take_warning, .keep_device = keep_device};
    kiln_device *device;
    kiln_session *session;
    assert_ok(kiln_device_open(id, &device, &err));
    assert_ok(kiln_session_create(model, device, &options, &session, &err));
    kiln_device_release(device);
    return session;
}

static void expect_right_on(kiln_session *session, const char *id, kiln_tensor *input, kiln_tensor *expected) {
    kiln_tensor *output = test_run(session, input);
    test_expect_close(output, expected, 1e-4);
    assert_string_equal(kiln_device_describe(kiln_session_device(session))->id, id);
    kiln_tensor_release(output);
}

static void a_failed_launch_moves_only_automatic_sessions(void **state) {
    (void)state;
    kiln_device *probe;
    if (kiln_device_open("vulkan", &probe, NULL)) skip();
    const bool software = kiln_device_describe(probe)->software;
    kiln_device_release(probe);
    if (!software) skip(); /* "auto" would take the real one */
    setenv("KILN_BACKEND_PATH", BUILD_FOLDER "/tests/faulty_auto:" BUILD_FOLDER, 1);
    setenv("FAULTY_BACKEND", "kiln_vulkan.so", 1);
    setenv("FAULT_cuda", "lose", 1);

    kiln_model *model = test_model(convolution);
    kiln_tensor *input = test_random(TEST_SHAPE(1, 16, 19, 21)), *output = NULL;
    kiln_session *cpu = session_on(model, "cpu", false), *named = session_on(model, "cuda", false);
    kiln_session *automatic = session_on(model, "auto", false), *kept = session_on(model, "auto", true);
    kiln_tensor *expected = test_run(cpu, input);
    const kiln_device *borrowed = kiln_session_device(automatic);

    expect_right_on(automatic, "opencl:0", input, expected);
    test_expect_words(warnings, "cuda:0 stopped working");
    assert_string_equal(kiln_device_describe(borrowed)->id, "cuda:0");
    assert_fails(kiln_session_run(named, &input, 1, &output, 1, &err), KILN_DEVICE_ERROR, "illegal memory access");
    assert_fails(kiln_session_run(kept, &input, 1, &output, 1, &err), KILN_DEVICE_ERROR, "illegal memory access");

    setenv("FAULT_opencl", "lose", 1);
    kiln_session *later = session_on(model, "auto", false);
    test_expect_words(warnings, "using opencl:0, and not cuda:0, Test GPU: it failed earlier");
    expect_right_on(later, "cpu", input, expected);

    kiln_session *const sessions[] = {cpu, named, automatic, kept, later};
    for (size_t i = 0; i < KILN_COUNT(sessions); i++) kiln_session_release(sessions[i]);
    kiln_tensor_release(expected);
    kiln_tensor_release(input);
    kiln_model_release(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_failed_launch_moves_only_automatic_sessions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
