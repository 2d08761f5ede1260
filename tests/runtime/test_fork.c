/* Sessions that a forked child inherits. */
#include "base/math.h"
#include "runtime/fixture.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static fixture inherited;
static kiln_tensor *expected, *on_device;

/* ThreadSanitizer forbids new threads after a fork. AddressSanitizer's malloc(), unlike the C library's, stays locked
 * in the child if another thread was in it, as one that is starting may be. */
static void skip_under_sanitizers(void) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    printf("SKIPPED as the sanitizers do not survive a fork beside busy threads\n");
    skip();
#endif
}

/* The child gives up with SIGALRM rather than hang. */
static void expect_in_child(bool (*holds)(void)) {
    const pid_t child = fork();
    if (!child) {
        signal(SIGSEGV, SIG_DFL); /* cmocka would catch it */
        alarm(120);
        _exit(!holds());
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void convolution(kiln_editor *e) { kiln_edit_output(e, test_conv(e, test_input(e, "x", "1 16 h w"), 16, 16)); }

static bool is_refused(kiln_status status, const kiln_error *err) {
    return status == KILN_UNAVAILABLE && strstr(err->message, "forked");
}

static bool runs_and_releases(void) {
    kiln_tensor *output = NULL;
    if (kiln_session_run(inherited.session, &inherited.input, 1, &output, 1, NULL)) return false;
    const bool same = !memcmp(output->data, expected->data, kiln_tensor_bytes(expected));
    tear_down(inherited);
    return same;
}

static bool only_releases(void) {
    tear_down(inherited);
    return true;
}

static bool gpu_calls_fail(void) {
    kiln_error err;
    kiln_tensor *output = NULL;
    kiln_session *session;
    kiln_device *device;
    void *data;
    const bool refused = is_refused(kiln_session_run(inherited.session, &inherited.input, 1, &output, 1, &err), &err) &&
                         is_refused(kiln_session_create(inherited.model, test_device(), NULL, &session, &err), &err) &&
                         is_refused(kiln_tensor_map(on_device, KILN_READ, &data, &err), &err) &&
                         is_refused(kiln_device_open(kiln_device_describe(test_device())->id, &device, &err), &err);
    kiln_tensor_release(on_device);
    tear_down(inherited);
    return refused;
}

static void a_cpu_session_works_and_a_gpu_session_is_refused(void **state) {
    (void)state;
    skip_under_sanitizers();
    inherited = set_up(convolution, (kiln_session_options){.threads = 3}, test_random(TEST_SHAPE(1, 16, 40, 40)));
    expected = test_run(inherited.session, inherited.input);
    assert_ok(kiln_tensor_create(test_device(), KILN_F32, TEST_SHAPE(4), &on_device, &err));
    expect_in_child(on_cpu() ? runs_and_releases : gpu_calls_fail);
    expect_in_child(only_releases);
    kiln_tensor *again = test_run(inherited.session, inherited.input);
    test_expect_close(again, expected, 0);
    kiln_tensor_release(again);
    kiln_tensor_release(expected);
    kiln_tensor_release(on_device);
    tear_down(inherited);
}

static bool the_run_is_over_or_refused(void) {
    kiln_error err;
    const kiln_status status = kiln_session_wait(inherited.session, &err);
    tear_down(inherited);
    return !status || is_refused(status, &err);
}

static void a_run_in_the_background_is_not_waited_for(void **state) {
    (void)state;
    skip_under_sanitizers();
    inherited = set_up(convolution, (kiln_session_options){.threads = 2}, test_random(TEST_SHAPE(1, 16, 40, 40)));
    assert_ok(kiln_session_bind_input(inherited.session, 0, inherited.input, &err));
    assert_ok(kiln_session_resize(inherited.session, 0, &err));
    assert_ok(kiln_session_start(inherited.session, &err));
    expect_in_child(the_run_is_over_or_refused);
    assert_ok(kiln_session_wait(inherited.session, &err));
    tear_down(inherited);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_cpu_session_works_and_a_gpu_session_is_refused),
                                       cmocka_unit_test(a_run_in_the_background_is_not_waited_for)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
