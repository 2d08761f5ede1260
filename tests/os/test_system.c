/* What src/os promises of files, folders and child processes, on every system. */
#include "base/math.h"
#include "base/memory.h"
#include "os/folder.h"
#include "os/library.h"
#include "os/locale.h"
#include "os/path.h"
#include "os/process.h"
#include "os/program.h"
#include "os/stream.h"
#include "os/system.h"
#include "support/testing.h"

#include <stdlib.h>
#include <unistd.h>

#define ODD_NAME "写真 é 🙂"
#define RAW_BYTES "a\r\nb\n\x1a\0z" /* which a stream in text mode would change */

static void put(const char *path, const char *text) {
    assert_true(kiln_make_parent_folders(path, false));
    FILE *file = kiln_stream_create(path, KILN_FAIL_IF_TAKEN);
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static void expect_rest(FILE *file, const char *bytes, size_t size) {
    char found[256];
    assert_non_null(file);
    assert_int_equal(fread(found, 1, sizeof found, file), size);
    assert_memory_equal(found, bytes, size);
}

static void expect_text(const char *path, const char *text) {
    FILE *file = kiln_stream_open(path);
    expect_rest(file, text, strlen(text));
    fclose(file);
}

static void paths_are_unicode_and_may_be_long(void **state) {
    (void)state;
    kiln_text below = {0};
    for (int i = 0; i < 40; i++) kiln_text_append(&below, ODD_NAME "/");
    kiln_text_append(&below, "file");
    const test_path path = test_temporary(below.data);
    put(path.text, "line\n");
    FILE *file = kiln_stream_create(path.text, KILN_APPEND_IF_TAKEN);
    assert_true(file && fputs("more", file) >= 0 && !fclose(file));
    char *resolved = kiln_path_resolve(path.text);
    assert_true(resolved && kiln_path_is_absolute(resolved));
    assert_string_equal(resolved + strlen(resolved) - below.length, below.data);
    expect_text(resolved, "line\nmore");
    assert_true(!kiln_stream_create(path.text, KILN_FAIL_IF_TAKEN) && errno == EEXIST);
    assert_true(kiln_path_remove(path.text));
    assert_true(!kiln_stream_open(resolved) && errno == ENOENT);
    assert_true(!kiln_path_remove(test_temporary(ODD_NAME).text) && errno == ENOTEMPTY);
    free(resolved);
    free(below.data);
}

static void a_locked_draft_replaces_a_file(void **state) {
    (void)state;
    const test_path old = test_temporary("old"), draft = test_temporary("draft");
    put(old.text, "old");
    const int first = kiln_file_open(draft.text, KILN_OPEN_WRITE | KILN_OPEN_CREATE | KILN_OPEN_EXCLUSIVE);
    const int second = kiln_file_open(draft.text, KILN_OPEN_WRITE | KILN_OPEN_NO_LINK);
    assert_true(kiln_file_lock(first, true));
    assert_true(!kiln_file_lock(second, false) && errno == EWOULDBLOCK);
    assert_true(kiln_file_write_at(second, "new", 3, 0)); /* the lock is advisory */
    kiln_file_info held, named;
    assert_true(kiln_file_get_info(first, &held) && kiln_path_rename(draft.text, old.text));
    assert_true(kiln_path_info(old.text, &named) && kiln_is_same_file(&held, &named) && !kiln_path_exists(draft.text));
    assert_true(kiln_file_close(first) && kiln_file_lock(second, false) && kiln_file_close(second));
    expect_text(old.text, "new");
}

static void a_duplicate_leaves_the_callers_position(void **state) {
    (void)state;
    put(test_temporary("digits").text, "0123456789");
    const int own = kiln_file_open(test_temporary("digits").text, KILN_OPEN_READ), copy = kiln_file_duplicate(own);
    char bytes[8];
    assert_int_equal(kiln_file_read_at(copy, bytes, sizeof bytes, 6), 4);
    assert_int_equal(kiln_file_read_at(copy, bytes, sizeof bytes, 60), 0);
    assert_true(read(own, bytes, 1) == 1 && *bytes == '0');
    assert_true(kiln_file_close(own) && kiln_file_close(copy));
    assert_true(kiln_file_duplicate(own) == -1 && errno == EBADF);
}

static kiln_walk_step note_entry(void *user, const kiln_walk_entry *entry) {
    kiln_text_append(user, "[%s]", entry->below);
    return strcmp(entry->below, "skipped") ? KILN_WALK_ON : KILN_WALK_SKIP_FOLDER;
}

static void note_name(void *user, const char *name) { kiln_text_append(user, "(%s)", name); }

static void folders_are_listed_in_order(void **state) {
    (void)state;
    const char *const files[] = {("tree/" ODD_NAME ".x"), "tree/b/2", "tree/b/1",
                                 "tree/skipped/1",        "tree/a.x", "tree/a.xy"};
    for (size_t i = 0; i < KILN_COUNT(files); i++) put(test_temporary(files[i]).text, "");
    kiln_text seen = {0};
    assert_true(kiln_walk_folder(test_temporary("tree/").text, note_entry, &seen));
    assert_true(kiln_list_folder(test_temporary("tree").text, "*.x", note_name, &seen));
    assert_string_equal(seen.data, "[][a.x][a.xy][b][b/1][b/2][skipped][" ODD_NAME ".x](a.x)(" ODD_NAME ".x)");
    assert_true(!kiln_list_folder(test_temporary("gone").text, "*", note_name, &seen) && errno == ENOENT);
    free(seen.data);
}

static void paths_are_taken_apart(void **state) {
    (void)state;
    static const struct {
        const char *path, *name;
        size_t root;
        bool is_absolute;
    } rows[] = {
        {"a/b", "b"},
        {"a/", ""},
        {"/a", "a", 1, KILN_BY_SYSTEM(true, false)},
#ifdef _WIN32
        {"C:\\a\\b", "b", 3, true},
        {"c:a", "a", 2},
        {"\\\\host\\share/a", "a", 13, true},
        {"\\\\?\\C:\\a", "a", 7, true},
        {"\\\\?\\UNC\\host\\share\\a", "a", 19, true},
#else
        {"C:\\a", "C:\\a"},
#endif
    };
    for (size_t i = 0; i < KILN_COUNT(rows); i++) {
        assert_string_equal(kiln_path_name(rows[i].path), rows[i].name);
        assert_int_equal(kiln_path_root(rows[i].path), rows[i].root);
        assert_int_equal(kiln_path_is_absolute(rows[i].path), rows[i].is_absolute);
    }
    const char *const plain[] = {"a.onnx", "console", "com10", ODD_NAME};
    const char *const special[] = {"..\\a", "a:b", "a.", "a ", "nul", "Con .txt", "LPT1.bin"};
    for (size_t i = 0; i < KILN_COUNT(plain); i++) assert_true(kiln_is_plain_name(plain[i], strlen(plain[i])));
    for (size_t i = 0; i < KILN_COUNT(special); i++)
        assert_int_equal(kiln_is_plain_name(special[i], strlen(special[i])), KILN_BY_SYSTEM(true, false));
}

static void numbers_and_letters(void **state) {
    (void)state;
    char text[8];
    kiln_print_double(text, sizeof text, 9, 0.12345678);
    assert_string_equal(text, "0.12345");
    assert_true(kiln_parse_double("-2.5e1", NULL) == -25);
    assert_int_equal(kiln_upper_case(0xE9), 0xC9);
    assert_int_equal(kiln_lower_case(0x416), 0x436);
}

/* The child copies its input to its output, and writes its arguments to its second output. */
static int be_child(int count, char **arguments) {
    for (int c; (c = getchar()) != EOF;) putchar(c);
    for (int i = 0; i < count; i++)
        if (write(3, arguments[i], strlen(arguments[i])) < 0 || write(3, "|", 1) < 0) return 1;
    fputs("done", stderr);
    return 7;
}

static void a_child_gets_its_arguments_and_bytes_unchanged(void **state) {
    (void)state;
    char *program = kiln_own_binary_path();
    const char *const arguments[] = {program, "--child", "", "a \"b\" \\\"c", "d:\\ e\\", "%PATH% & *", ODD_NAME, NULL};
    kiln_child child;
    assert_true(kiln_child_start(&child, arguments, KILN_CHILD_INPUT | KILN_CHILD_OUTPUT | KILN_CHILD_SECOND_OUTPUT));
    assert_true(kiln_child_write(&child, RAW_BYTES, sizeof RAW_BYTES) && kiln_child_wait(&child, true));
    assert_int_equal(child.exit_status, 7);
    expect_rest(child.output, RAW_BYTES, sizeof RAW_BYTES);
    static const char said[] = "|a \"b\" \\\"c|d:\\ e\\|%PATH% & *|" ODD_NAME "|";
    expect_rest(child.second_output, said, strlen(said));
    expect_rest(child.messages, "done", 4);
    kiln_child_close(&child);
    assert_true(!kiln_child_start(&child, (const char *[]){"kiln-has-no-such-program", NULL}, 0) && errno == ENOENT);
    assert_true(kiln_process_exists(kiln_process_id()) && !kiln_process_exists(INT32_MAX - 3));
    free(program);
}

int main(int argc, char **argv) {
    kiln_program_start(&argc, &argv);
    if (argc > 1 && !strcmp(argv[1], "--child")) return be_child(argc - 2, argv + 2);
    const struct CMUnitTest tests[] = {cmocka_unit_test(paths_are_unicode_and_may_be_long),
                                       cmocka_unit_test(a_locked_draft_replaces_a_file),
                                       cmocka_unit_test(a_duplicate_leaves_the_callers_position),
                                       cmocka_unit_test(folders_are_listed_in_order),
                                       cmocka_unit_test(paths_are_taken_apart),
                                       cmocka_unit_test(numbers_and_letters),
                                       cmocka_unit_test(a_child_gets_its_arguments_and_bytes_unchanged)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
