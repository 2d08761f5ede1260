#include "support/testing.h"

#include "base/memory.h"
#include "os/folder.h"
#include "os/platform.h"
#include "os/system.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_device *current_device;
static char temporary_folder[512];
static int64_t temporary_owner;

static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

void test_expect_words(const char *text, const char *words) {
    if (!strstr(text, words)) fail_msg("expected \"%s\" in \"%s\"", words, text);
}

int test_run_on_devices(const struct CMUnitTest *tests, size_t count) {
    char ids[256];
    snprintf(ids, sizeof ids, "%s", setting("KILN_TEST_DEVICES", "cpu,vulkan,opencl,cuda"));
    int failed = 0;
    char *rest = NULL;
    for (const char *id = strtok_r(ids, ",", &rest); id; id = strtok_r(NULL, ",", &rest)) {
        kiln_error err;
        if (kiln_device_open(id, &current_device, &err)) {
            const bool required = strstr(setting("KILN_TEST_REQUIRE", ""), id) != NULL;
            printf("%s %s: %s\n", required ? "MISSING required device" : "SKIPPED device", id, err.message);
            failed += required;
            continue;
        }
        printf("device %s: %s\n", id, kiln_device_describe(current_device)->name);
        failed += _cmocka_run_group_tests(id, tests, count, NULL, NULL);
        kiln_device_release(current_device);
        current_device = NULL;
    }
    return failed != 0;
}

kiln_device *test_device(void) { return current_device; }

bool test_all(void) { return strcmp(setting("KILN_TEST_ALL", "0"), "0") != 0; }

static void remove_tree(void *parent, const char *name) {
    char *path = parent ? kiln_format("%s/%s", (const char *)parent, name) : strdup(name);
    kiln_file_info info;
    if (kiln_link_info(path, &info) && info.kind == KILN_FOLDER) kiln_list_folder(path, "*", remove_tree, path);
    kiln_path_remove(path);
    free(path);
}

static void remove_temporary_folder(void) {
    if (kiln_process_id() == temporary_owner) remove_tree(NULL, temporary_folder);
}

test_path test_temporary(const char *name) {
    if (!temporary_owner) {
        temporary_owner = kiln_process_id();
        snprintf(temporary_folder, sizeof temporary_folder, "%s/kiln-test-%" PRId64 "-%" PRIx64,
                 setting(KILN_BY_SYSTEM("TMPDIR", "TEMP"), "/tmp"), temporary_owner, kiln_nanoseconds());
        assert_true(kiln_make_folder(temporary_folder));
        atexit(remove_temporary_folder);
    }
    test_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", temporary_folder, name);
    return path;
}
