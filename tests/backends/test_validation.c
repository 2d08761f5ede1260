/* Proves that the other tests' setting of Vulkan's validation layer works: a faulty use must end the process. */
#include "device/device.h"
#include "support/testing.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NO_DEVICE = 77 };

static int copy_past_the_end(void) {
    kiln_device *device;
    kiln_range from, to;
    if (kiln_device_open("vulkan", &device, NULL)) return NO_DEVICE;
    if (kiln_device_allocate(device, 16, false, &from, NULL) || kiln_device_allocate(device, 16, false, &to, NULL))
        return 1;
    from.size = to.size = 32; /* within the block of memory that they share, so harmless */
    if (!freopen("/dev/null", "w", stdout)) return 1;
    return (int)kiln_device_copy(device, from, to, NULL);
}

static void a_message_ends_the_process(void **state) {
    (void)state;
    const pid_t child = fork();
    if (!child) _exit(copy_past_the_end());
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (!getenv("VK_LAYER_SETTINGS_PATH") || (WIFEXITED(status) && WEXITSTATUS(status) == NO_DEVICE)) {
        printf("SKIPPED for want of Vulkan and its validation layer\n");
        skip();
    }
    assert_true(WIFSIGNALED(status));
    assert_int_equal(WTERMSIG(status), SIGTRAP);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_message_ends_the_process)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
