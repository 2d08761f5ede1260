/* On the stand-in: whichever driver call fails, the CUDA back end reports it, leaks nothing and can go on. */
#include "base/module.h"
#include "device/device.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>

static const char source[] = "struct P { int add[4]; };\n"
                             "extern \"C\" __global__ void kiln_main(P p, int *x) { x[threadIdx.x] += p.add[0]; }";
static const kiln_kernel_layout layout = {4, 1, 16};

static kiln_status add_five(kiln_bytes binary, int32_t *numbers, kiln_error *err) {
    const int32_t five[4] = {5};
    kiln_device *device;
    kiln_recording *recording = NULL;
    kiln_launch launch = {.groups = {1, 1, 1}, .binding_count = 1, .parameters = five, .parameter_bytes = 16};
    double seconds;
    KILN_TRY(kiln_device_open("cuda", &device, err));
    kiln_status status = kiln_device_allocate(device, 16, true, launch.bindings, err);
    if (!status) status = kiln_device_write(device, launch.bindings[0], numbers, 16, err);
    if (!status) status = kiln_device_load(device, binary.data, binary.size, &layout, &launch.kernel, err);
    if (!status) status = kiln_device_record(device, &launch, 1, &recording, err);
    if (!status) status = kiln_device_time(device, recording, &seconds, err);
    if (!status) status = kiln_device_read(device, launch.bindings[0], numbers, 16, err);
    kiln_device_forget(device, recording);
    kiln_device_unload(device, launch.kernel);
    kiln_device_free(device, launch.bindings);
    kiln_device_release(device);
    return status;
}

static void every_failure_is_survived(void **state) {
    (void)state;
    kiln_device *device = NULL;
    if (!getenv("KILN_BACKEND_PATH") || kiln_device_open("cuda", &device, NULL)) {
        printf("SKIPPED for want of the CUDA stand-in\n");
        skip();
    }
    assert_true(kiln_device_describe(device)->software);
    test_expect_words(kiln_device_describe(device)->name, "not a GPU");
    kiln_bytes binary;
    assert_ok(kiln_device_compile(device, source, &layout, &binary, &err));
    kiln_device_release(device);
    void *driver;
    bool (*fail_after)(int calls);
    assert_ok(kiln_library_open("libcuda.so.1", &driver, &err));
    assert_ok(kiln_library_find(driver, "stand_in_fail_after", &fail_after, &err));

    int reported = 0;
    bool happened = true;
    for (int calls = 0; happened; calls++) {
        int32_t numbers[4] = {1, 2, 3, 4};
        kiln_error err = {0};
        fail_after(calls);
        const kiln_status status = add_five(binary, numbers, &err);
        happened = fail_after(-1);
        if (status)
            test_expect_words(err.message, "out of memory");
        else
            assert_memory_equal(numbers, ((int32_t[]){6, 7, 8, 9}), sizeof numbers);
        reported += status == KILN_OUT_OF_MEMORY;
    }
    assert_true(reported >= 20);
    free(binary.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_failure_is_survived)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
