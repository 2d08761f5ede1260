/* Finding CUDA's libraries where pip puts them. */
#include "backends/cuda/toolkit.h"
#include "os/file.h"
#include "support/testing.h"

/* Only the test's own folder counts, whatever this machine has installed. */
static bool exists(const char *name) {
    const test_path own = test_temporary("");
    return !strncmp(name, own.text, strlen(own.text)) && kiln_path_exists(name);
}

const kiln_core *core = &(kiln_core){.library_exists = exists};

static void create(const char *name) {
    const test_path path = test_temporary(name);
    assert_true(kiln_make_parent_folders(path.text, false));
    assert_true(kiln_file_close(kiln_file_open(path.text, KILN_OPEN_WRITE | KILN_OPEN_CREATE)));
}

static void expect_found(const char *name, int newest, const char *words, bool slow) {
    toolkit_library library;
    assert_true(toolkit_locate(name, newest, &library));
    test_expect_words(library.path, words);
    assert_int_equal(library.slow, slow);
}

static void pip_packages_are_found_and_a_slow_compiler_comes_last(void **state) {
    (void)state;
    assert_false(toolkit_locate("nvrtc", 13, &(toolkit_library){0}));
    create("venv/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
    create("venv/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.4");
    create("venv/lib/python3.11/site-packages/nvidia/cublas/lib/libcublasLt.so.12");
    setenv("VIRTUAL_ENV", test_temporary("venv").text, 1);
    expect_found("nvrtc", 13, "venv/lib/python3.11", true);
    expect_found("cublasLt", 13, "nvidia/cublas", false);

    create("usr/bin/python3");
    create("usr/lib/python3.12/dist-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
    create("usr/lib/python3.12/dist-packages/nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.8");
    setenv("PATH", test_temporary("usr/bin").text, 1);
    expect_found("nvrtc", 13, "dist-packages", false);

    create("home/.local/lib/python3.13/site-packages/nvidia/cu13/lib/libnvrtc.so.13");
    setenv("HOME", test_temporary("home").text, 1);
    expect_found("nvrtc", 13, "cu13", false);
    expect_found("nvrtc", 12, "dist-packages", false);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(pip_packages_are_found_and_a_slow_compiler_comes_last)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
