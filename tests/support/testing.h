/* What every test program needs: cmocka, the devices to test on, and files. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <kiln/kiln.h>

#ifdef _WIN32
#define setenv(name, value, replace) _putenv_s(name, value)
#define unsetenv(name) _putenv_s(name, "")
#endif

/* Fails the test with the error's message unless the call succeeds. The call names `&err`, which this declares. */
#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        kiln_error err = {0};                                                                                          \
        if (call) fail_msg("%s: %s", #call, err.message);                                                              \
    } while (0)

/* The same for a call that must fail with `status`, and a message that contains `words`. */
#define assert_fails(call, status, words)                                                                              \
    do {                                                                                                               \
        kiln_error err = {0};                                                                                          \
        assert_int_equal(call, status);                                                                                \
        test_expect_words(err.message, words);                                                                         \
    } while (0)

void test_expect_words(const char *text, const char *words);

/* Runs the tests once on each device, and returns main()'s result. The devices are those of KILN_TEST_DEVICES (default
 * "cpu,vulkan,opencl,cuda"). An absent one is printed, and is a failure if KILN_TEST_REQUIRE names it. */
int test_run_on_devices(const struct CMUnitTest *tests, size_t count);
/* The device that the tests are now running on. */
kiln_device *test_device(void);

/* Whether KILN_TEST_ALL asks for the slow tests too. */
bool test_all(void);

typedef struct test_path {
    char text[1024];
} test_path;

/* A name in a folder of this process's own, which is removed at exit. */
test_path test_temporary(const char *name);
