/* Finding modules, choosing a device, and saying why one is absent. */
#include "base/math.h"
#include "base/memory.h"
#include "device/registry.h"
#include "os/library.h"
#include "os/path.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>

static bool has_loaded_a_module(void) {
    return GetModuleHandleA("kiln_cuda.dll") || GetModuleHandleA("kiln_vulkan.dll") ||
           GetModuleHandleA("kiln_opencl.dll");
}
#else
#include <link.h>

static int is_module(struct dl_phdr_info *library, size_t size, void *user) {
    (void)size, (void)user;
    const char *slash = strrchr(library->dlpi_name, '/');
    return slash && !strncmp(slash, "/kiln", 5);
}

static bool has_loaded_a_module(void) { return dl_iterate_phdr(is_module, NULL); }
#endif

static void use_mocks(const char *cuda, const char *vulkan, const char *opencl, const char *plugin) {
    setenv("KILN_BACKEND_PATH", "/no/such/folder" KILN_LIST_SEPARATOR KILN_LIST_SEPARATOR MOCK_FOLDER, 1);
    setenv("MOCK_cuda", cuda, 1);
    setenv("MOCK_vulkan", vulkan, 1);
    setenv("MOCK_opencl", opencl, 1);
    setenv("MOCK_plugin", plugin, 1);
}

static void expect_id(const char *asked, const char *expected) {
    kiln_device *device;
    assert_ok(kiln_device_open(asked, &device, &err));
    assert_string_equal(kiln_device_describe(device)->id, expected);
    kiln_device_release(device);
}

static void expect_refusal(const char *id, kiln_status status, const char *words) {
    kiln_device *device;
    assert_fails(kiln_device_open(id, &device, &err), status, words);
    assert_null(device);
}

static void the_cpu_loads_no_module(void **state) {
    (void)state;
    expect_id("cpu", "cpu");
    assert_false(has_loaded_a_module());
}

/* No driver has been loaded yet, and the loaders are pointed at none. */
static void an_absent_driver_is_named(void **state) {
    (void)state;
#ifdef _WIN32
    skip(); /* under Wine the loaders are Linux's, and do not see these settings */
#endif
    setenv("VK_DRIVER_FILES", test_temporary("none.json").text, 1);
    setenv("VK_ICD_FILENAMES", test_temporary("none.json").text, 1);
    setenv("OCL_ICD_VENDORS", test_temporary("").text, 1);
    unsetenv("OCL_ICD_FILENAMES");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    unsetenv("KILN_BACKEND_PATH");
    expect_refusal("vulkan", KILN_UNAVAILABLE, "install");
    expect_refusal("opencl:0", KILN_UNAVAILABLE, "install");
    expect_refusal("cuda", KILN_UNAVAILABLE, "device \"cuda\": ");
    expect_id("auto", "cpu");
    expect_id(NULL, "cpu");
}

static void bad_names_are_refused(void **state) {
    (void)state;
    use_mocks("d", "si", "", "old");
    expect_refusal("metal", KILN_UNAVAILABLE, "auto, cpu, cuda, vulkan, opencl, plugin");
    expect_refusal("../plugin", KILN_UNAVAILABLE, "no such back end");
    expect_refusal("", KILN_UNAVAILABLE, "no such back end");
    expect_refusal("vulkan:", KILN_INVALID_ARGUMENT, "number");
    expect_refusal("vulkan:-1", KILN_INVALID_ARGUMENT, "number");
    expect_refusal("vulkan:99999999999", KILN_INVALID_ARGUMENT, "number");
    expect_refusal("vulkan:2", KILN_UNAVAILABLE, "the last is vulkan:1");
    expect_refusal("opencl", KILN_UNAVAILABLE, "the mock has no driver");
    expect_refusal("plugin", KILN_UNAVAILABLE, "another version");
}

static void a_file_that_is_no_module_is_named(void **state) {
    (void)state;
    FILE *file = fopen(test_temporary("kiln_junk" KILN_MODULE_SUFFIX).text, "w");
    assert_non_null(file);
    fputs("junk", file);
    fclose(file);
    setenv("KILN_BACKEND_PATH", test_temporary("").text, 1);
    expect_refusal("junk", KILN_UNAVAILABLE, "kiln_junk" KILN_MODULE_SUFFIX " does not load");
}

static void a_back_end_gives_its_best_device(void **state) {
    (void)state;
    use_mocks("b", "sid", "s", "si");
    expect_id("vulkan", "vulkan:2");
    expect_id("vulkan:0", "vulkan:0");
    expect_id("opencl", "opencl:0");
    expect_id("plugin", "plugin:1");
    expect_refusal("cuda", KILN_DEVICE_ERROR, "the mock is broken");
}

static void auto_takes_the_best_real_gpu(void **state) {
    (void)state;
    static const struct {
        const char *cuda, *vulkan, *opencl, *chosen, *passed_over;
    } rows[] = {
        {"d", "d", "d", "cuda:0", ""},
        {"", "id", "d", "vulkan:1", ""},
        {"i", "i", "sd", "opencl:1", ""},
        {"s", "s", "s", "none", ""},
        {"", "a", "a", "opencl:0", ""},
        {"", "a", "", "vulkan:0", ""},
        {"", "n", "i", "opencl:0", ""},
        {"", "n", "s", "vulkan:0", ""},
        {"b", "si", "i", "vulkan:1", "cuda:0, mock b: the mock is broken"},
        {"u", "b", "", "none", "cuda:0, mock u: the mock has no compiler; nor vulkan:0, mock b: the mock is broken"},
    };
    for (size_t i = 0; i < KILN_COUNT(rows); i++) {
        use_mocks(rows[i].cuda, rows[i].vulkan, rows[i].opencl, "d");
        kiln_device *device = NULL;
        kiln_text passed_over = {0};
        const bool found = kiln_registry_open_best(&device, &passed_over);
        assert_string_equal(found ? kiln_device_describe(device)->id : "none", rows[i].chosen);
        assert_string_equal(passed_over.data ? passed_over.data : "", rows[i].passed_over);
        free(passed_over.data);
        kiln_device_release(device);
    }
}

static void note_device(void *user, const kiln_device_info *info) {
    kiln_text_append(user, "%s%s%s;", info->id, info->software ? " software" : "", info->absent[0] ? " absent" : "");
}

static void every_back_end_is_listed(void **state) {
    (void)state;
    use_mocks("", "ds", "i", "d");
    kiln_text list = {0};
    kiln_devices_visit(note_device, &list);
    assert_string_equal(list.data, "cpu;cuda absent;vulkan:0;vulkan:1 software;opencl:0;plugin:0;");
    free(list.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_loads_no_module),
        cmocka_unit_test(an_absent_driver_is_named),
        cmocka_unit_test(bad_names_are_refused),
        cmocka_unit_test(a_file_that_is_no_module_is_named),
        cmocka_unit_test(a_back_end_gives_its_best_device),
        cmocka_unit_test(auto_takes_the_best_real_gpu),
        cmocka_unit_test(every_back_end_is_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
