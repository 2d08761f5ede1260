/* The cache file under damage, crashes, crowds and bad places. Its "kernels" are numbered runs of random bytes. */
#include "base/file.h"
#include "base/math.h"
#include "cache/store.h"
#include "os/platform.h"
#include "os/system.h"
#include "support/testing.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#ifndef _WIN32
#include <sys/resource.h>
#include <sys/wait.h>
#endif

#define ODD_MARK KILN_BY_SYSTEM("?", "#") /* which has a meaning in a URI */

enum { KERNELS = 12, MOST_BYTES = 9000 };

static const kiln_capabilities device = {.info = {.name = "a GPU", .driver = "1.0"}};
static test_path path;

typedef struct outcome {
    int hits, wrong, warnings;
    char warning[2048];
} outcome;

static void take_warning(void *user, kiln_log_level level, const char *message) {
    (void)level;
    outcome *result = user;
    result->warnings++;
    snprintf(result->warning, sizeof result->warning, "%s", message);
}

/* What a process does: looks for each kernel, and adds those that are missing. */
static outcome start_with(kiln_session_options options, int first, int count) {
    outcome result = {0};
    options.logger = (kiln_logger){take_warning, &result, KILN_LOG_WARNING};
    kiln_cache *cache;
    assert_ok(kiln_cache_open(&options, &cache, &err));
    for (int i = first; i < first + count; i++) {
        uint8_t bytes[MOST_BYTES];
        uint64_t seed = (uint64_t)i;
        const kiln_hash source = {kiln_random(&seed)};
        const size_t size = 1 + kiln_random(&seed) % (i % 2 ? MOST_BYTES : 300);
        for (size_t at = 0; at < size; at++) bytes[at] = (uint8_t)kiln_random(&seed);
        kiln_bytes found = {0};
        if (kiln_cache_find_code(cache, &device, source, &found)) {
            result.hits++;
            result.wrong += found.size != size || memcmp(found.data, bytes, size) != 0;
        } else {
            kiln_cache_put_code(cache, &device, source, (kiln_bytes){bytes, size});
        }
        free(found.data);
        if (i % 6 == 5) kiln_cache_save(cache);
    }
    kiln_cache_close(cache);
    assert_int_equal(result.wrong, 0);
    return result;
}

static outcome start(int first, int count) {
    return start_with((kiln_session_options){.cache = path.text}, first, count);
}

static void expect_recovery(const char *damage, size_t where) {
    const outcome first = start(0, KERNELS), second = start(0, KERNELS);
    if (first.warnings || second.warnings || second.hits != KERNELS)
        fail_msg("%s %zu: %d hits after it, and \"%s\"", damage, where, second.hits, first.warning);
}

static kiln_bytes read_file(const char *name) {
    kiln_mapped_file file;
    assert_ok(kiln_file_map(name, &file, &err));
    const kiln_bytes copy = {calloc(file.size + 1, 1), file.size};
    assert_non_null(copy.data);
    if (file.size) memcpy(copy.data, file.data, file.size);
    kiln_file_unmap(&file);
    return copy;
}

static void write_file(const void *bytes, size_t size) {
    FILE *file = fopen(path.text, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

static void expect_contents(kiln_bytes before) {
    const kiln_bytes now = read_file(path.text);
    assert_int_equal(now.size, before.size);
    assert_memory_equal(now.data, before.data, now.size);
    free(now.data);
    free(before.data);
}

static sqlite3 *run_sql(const char *sql) {
    sqlite3 *db;
    assert_int_equal(sqlite3_open(path.text, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    return db;
}

static uint64_t sound_items(void) {
    uint64_t items;
    assert_ok(kiln_cache_verify(path.text, &items, &err));
    return items;
}

static void expect_one_warning(outcome result, const char *words) {
    assert_int_equal(result.warnings, 1);
    test_expect_words(result.warning, words);
}

static int remove_cache(void **state) {
    (void)state;
    path = test_temporary("it's a cache" ODD_MARK ".db");
    remove(path.text);
    return 0;
}

static void a_warm_start_writes_nothing(void **state) {
    (void)state;
    assert_int_equal(start(0, KERNELS).hits, 0);
    const kiln_bytes before = read_file(path.text);
    assert_int_equal(start(0, KERNELS).hits, KERNELS);
    expect_contents(before);
    assert_int_equal(sound_items(), KERNELS);
}

static void truncation_heals(void **state) {
    (void)state;
    start(0, KERNELS);
    const kiln_bytes whole = read_file(path.text);
    for (size_t size = 0; size < whole.size; size += size < 300 ? 7 : size % 1024 ? 1024 - size % 1024 : 1023) {
        write_file(whole.data, size);
        expect_recovery("truncation to", size);
    }
    free(whole.data);
}

/* Each bit of the header, and then some anywhere: most in the pages that describe the others. */
static void flipped_bits_heal(void **state) {
    (void)state;
    start(0, KERNELS);
    const kiln_bytes whole = read_file(path.text);
    uint8_t *bytes = malloc(whole.size + 1);
    assert_non_null(bytes);
    uint64_t seed = 1;
    for (size_t round = 0; round < (test_all() ? 15000 : 1500); round++) {
        memcpy(bytes, whole.data, whole.size);
        if (round < 112 * 8) bytes[round / 8] ^= 1 << round % 8;
        for (size_t flips = round < 112 * 8 ? 0 : 1 + round % 8; flips; flips--) {
            const size_t page = kiln_random(&seed) % (round % 2 ? whole.size / 4096 : 5), at = kiln_random(&seed);
            const size_t offset = round % 3 == 0 ? at % 4096 : round % 3 == 1 ? at % 40 : 4095 - at % 500;
            if (page || offset >= 100) bytes[page * 4096 + offset] ^= 1 << kiln_random(&seed) % 8;
        }
        write_file(bytes, whole.size);
        expect_recovery("round", round);
    }
    free(bytes);
    free(whole.data);
}

static void verify_finds_damage_and_prune_repairs_it(void **state) {
    (void)state;
    start(0, KERNELS);
    sqlite3_close(run_sql("UPDATE " KILN_STORE_TABLE " SET value = x'00' WHERE rowid = 3"));
    assert_fails(kiln_cache_verify(path.text, NULL, &err), KILN_INVALID_FILE, "damaged");
    const test_path merged = test_temporary("merged.db");
    assert_fails(kiln_cache_merge(merged.text, (const char *[]){path.text}, 1, &err), KILN_INVALID_FILE, path.text);
    assert_int_not_equal(access(merged.text, F_OK), 0);
    assert_ok(kiln_cache_prune(path.text, 0, 0, &err));
    assert_int_equal(sound_items(), KERNELS - 1);
    assert_ok(kiln_cache_clear(path.text, &err));
    assert_int_equal(sound_items(), 0);
    expect_recovery("clearing", 0);
}

static void a_header_that_names_utf16_heals(void **state) {
    (void)state;
    enum { ENCODING_AT = 59, UTF16 = 2 };
    start(0, KERNELS);
    const kiln_bytes whole = read_file(path.text);
    ((uint8_t *)whole.data)[ENCODING_AT] = UTF16;
    write_file(whole.data, whole.size);
    assert_ok(kiln_cache_prune(path.text, 0, 0, &err));
    assert_ok(kiln_cache_verify(path.text, NULL, &err));
    free(whole.data);
}

static void a_header_that_names_large_pages_heals(void **state) {
    (void)state;
    const uint8_t start_of_header[] = "SQLite format 3\0\x20\0\0\2\x40\x34\0\x20";
    write_file(start_of_header, sizeof start_of_header);
    assert_ok(kiln_cache_prune(path.text, 0, 0, &err));
    assert_ok(kiln_cache_verify(path.text, NULL, &err));
}

static void a_killed_writer_leaves_a_sound_file(void **state) {
    (void)state;
#ifdef _WIN32
    skip(); /* for want of fork() */
#else
    uint64_t seed = 2;
    for (size_t round = 0; round < 60; round++) {
        if (round % 3 == 0) remove(path.text);
        fflush(NULL);
        const pid_t child = fork();
        if (!child)
            for (int first = (int)round * 100000;; first += KERNELS) start(first, KERNELS);
        usleep(kiln_random(&seed) % 8000);
        kill(child, SIGKILL);
        assert_int_equal(waitpid(child, NULL, 0), child);
        expect_recovery("kill", round);
        assert_true(sound_items() >= KERNELS);
    }
#endif
}

static void sixteen_processes_share_a_file(void **state) {
    (void)state;
#ifdef _WIN32
    skip(); /* for want of fork() */
#else
    fflush(NULL);
    for (int i = 0; i < 16; i++)
        if (!fork()) _exit(start(0, KERNELS).warnings + start(KERNELS * (1 + i), KERNELS).warnings);
    for (int i = 0, status; i < 16; i++) assert_true(wait(&status) > 0 && status == 0);
    assert_int_equal(start(0, 17 * KERNELS).hits, 17 * KERNELS);
    assert_int_equal(sound_items(), 17 * KERNELS);
#endif
}

static void expect_untouched(const char *words) {
    const kiln_bytes before = read_file(path.text);
    expect_one_warning(start(0, KERNELS), words);
    assert_fails(kiln_cache_clear(path.text, &err), KILN_UNSUPPORTED, words);
    assert_fails(kiln_cache_prune(path.text, 1, 1, &err), KILN_UNSUPPORTED, words);
    assert_fails(kiln_cache_merge(path.text, NULL, 0, &err), KILN_UNSUPPORTED, words);
    expect_contents(before);
    remove(path.text);
}

static void other_files_are_left_alone(void **state) {
    (void)state;
    write_file("x", 1);
    expect_untouched("not a kiln cache");
    static const char zeros[8192];
    write_file(zeros, sizeof zeros);
    expect_untouched("not a kiln cache");
    sqlite3_close(run_sql("CREATE TABLE notes (text); INSERT INTO notes VALUES ('mine')"));
    expect_untouched("not a kiln cache");
    start(0, 1);
    sqlite3_close(run_sql("DROP TABLE " KILN_STORE_TABLE "; VACUUM; CREATE TABLE newer (x); PRAGMA user_version = 2"));
    expect_untouched("format 2");
}

static void a_bad_place_costs_one_warning(void **state) {
    (void)state;
    write_file("x", 1);
    const test_path within_a_file = test_temporary("it's a cache" ODD_MARK ".db/cache.db"), folder = test_temporary("");
    expect_one_warning(start_with((kiln_session_options){.cache = within_a_file.text}, 0, KERNELS), "Not a directory");
    expect_one_warning(start_with((kiln_session_options){.cache = folder.text}, 0, KERNELS), "not a file");
}

static void a_locked_file_costs_one_warning(void **state) {
    (void)state;
    start(0, KERNELS);
    sqlite3 *holder = run_sql("BEGIN EXCLUSIVE");
    expect_one_warning(start(0, 2 * KERNELS), "locked");
    sqlite3_close(holder);
    assert_int_equal(start(0, KERNELS).hits, KERNELS);
}

static void a_full_disk_costs_one_warning(void **state) {
    (void)state;
#ifdef _WIN32
    skip(); /* for want of a limit on files' sizes */
#else
    start(0, KERNELS);
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){80000, before.rlim_max});
    const outcome full = start(0, 10 * KERNELS);
    setrlimit(RLIMIT_FSIZE, &before);
    expect_one_warning(full, "nothing is kept");
    assert_int_equal(full.hits, KERNELS);
    assert_true(sound_items() >= KERNELS);
#endif
}

static void the_least_recently_used_go_first(void **state) {
    (void)state;
    start(0, 300);
    sqlite3_close(run_sql("UPDATE " KILN_STORE_TABLE " SET used = used - 86400"));
    assert_int_equal(start(0, KERNELS).hits, KERNELS);
    setenv("KILN_CACHE_LIMIT_MB", "1", 1);
    start(300, 250);
    unsetenv("KILN_CACHE_LIMIT_MB");
    struct stat facts;
    assert_true(!stat(path.text, &facts) && facts.st_size <= 1 << 20 && facts.st_size > 3 << 18);
    assert_in_range(sound_items(), KERNELS + 251, 549);
    assert_ok(kiln_cache_prune(path.text, 0, 7200, &err));
    assert_int_equal(start(0, KERNELS).hits + start(300, 250).hits, KERNELS + 250);
    assert_int_equal(sound_items(), KERNELS + 250);
    assert_ok(kiln_cache_prune(path.text, 100000, 0, &err));
    assert_true(!stat(path.text, &facts) && facts.st_size <= 100000 && sound_items() > 0);
}

static void a_shipped_cache_is_only_read(void **state) {
    (void)state;
    start(0, KERNELS);
    const kiln_bytes bytes = read_file(path.text);
    const test_path own = test_temporary("own.db");
    const kiln_session_options from_file = {.cache = own.text, .shipped_cache = path.text};
    kiln_session_options from_memory = {
        .cache = own.text, .shipped_cache_bytes = bytes.data, .shipped_cache_size = bytes.size};
    assert_int_equal(start_with(from_file, 0, KERNELS).hits, KERNELS);
    assert_int_not_equal(access(own.text, F_OK), 0);
    assert_int_equal(start_with(from_memory, 0, 2 * KERNELS).hits, KERNELS);
    assert_int_equal(start_with(from_file, 0, 2 * KERNELS).hits, 2 * KERNELS);
    from_memory.shipped_cache_size = 5000;
    expect_one_warning(start_with(from_memory, 0, KERNELS), "damaged");
    expect_contents(bytes);
    remove(path.text);
    expect_one_warning(start_with(from_file, 0, KERNELS), "No such file");
}

static void the_default_cache_is_private(void **state) {
    (void)state;
#ifdef _WIN32
    skip(); /* for want of POSIX permissions */
#else
    unsetenv("KILN_CACHE");
    setenv("XDG_CACHE_HOME", test_temporary("home/cache").text, 1);
    const test_path folder = test_temporary("home/cache/kiln");
    const kiln_session_options defaults = {0};
    start_with(defaults, 0, KERNELS);
    assert_ok(kiln_cache_locate(NULL, path.text, sizeof path.text, &err));
    struct stat facts;
    assert_true(!stat(path.text, &facts) && (facts.st_mode & 0777) == 0600);
    assert_int_equal(chmod(folder.text, 0777), 0);
    write_file("Whatever it holds, this file is kiln's.", 39);
    assert_int_equal(start_with(defaults, 0, KERNELS).warnings, 0);
    assert_int_equal(start_with(defaults, 0, KERNELS).hits, KERNELS);
    assert_true(!stat(folder.text, &facts) && (facts.st_mode & 0777) == 0700);
    if (!chown(folder.text, geteuid() + 1, (gid_t)-1)) expect_one_warning(start_with(defaults, 0, 1), "another user");
#endif
}

static void a_device_with_no_compiler_takes_another_drivers_code(void **state) {
    (void)state;
    kiln_cache *cache;
    assert_ok(kiln_cache_open(&(kiln_session_options){.cache = path.text}, &cache, &err));
    const kiln_hash source = kiln_hash_bytes("source", 6);
    kiln_cache_put_code(cache, &device, source, (kiln_bytes){"code", 4});
    kiln_capabilities updated = {.info = {.name = "a GPU", .driver = "2.0"}};
    assert_false(kiln_cache_find_code(cache, &updated, source, NULL));
    updated.cache_only = true;
    assert_true(kiln_cache_find_code(cache, &updated, source, NULL));
    updated.info.name[0] = 'A';
    assert_false(kiln_cache_find_code(cache, &updated, source, NULL));
    kiln_cache_close(cache);
}

static void describe_item(void *user, const kiln_cache_item *item) {
    kiln_text_append(user, "%d %s/%s/%s/%s/%.1f\n", item->kind, item->device, item->driver, item->problem, item->kernel,
                     item->gain);
}

/* Files that users have shipped must stay readable. */
static void format_1_is_read(void **state) {
    (void)state;
    const kiln_bytes sql = read_file("tests/cache/format-1.sql");
    sqlite3_close(run_sql(sql.data));
    free(sql.data);
    assert_int_equal(sound_items(), 2);
    assert_int_equal(start(0, 1).hits, 1);
    kiln_text text = {0};
    assert_ok(kiln_cache_list(path.text, describe_item, &text, &err));
    assert_string_equal(text.data, "1 a GPU/1.0///0.0\n2 a GPU/1.0/conv float32 1x1x8x8x4/conv_direct 8 2 1 64/1.5\n");
    free(text.data);
}

#define TEST(name) cmocka_unit_test_setup(name, remove_cache)

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_warm_start_writes_nothing),
                                       TEST(truncation_heals),
                                       TEST(flipped_bits_heal),
                                       TEST(verify_finds_damage_and_prune_repairs_it),
                                       TEST(a_header_that_names_utf16_heals),
                                       TEST(a_header_that_names_large_pages_heals),
                                       TEST(a_killed_writer_leaves_a_sound_file),
                                       TEST(sixteen_processes_share_a_file),
                                       TEST(other_files_are_left_alone),
                                       TEST(a_bad_place_costs_one_warning),
                                       TEST(a_locked_file_costs_one_warning),
                                       TEST(a_full_disk_costs_one_warning),
                                       TEST(the_least_recently_used_go_first),
                                       TEST(a_shipped_cache_is_only_read),
                                       TEST(the_default_cache_is_private),
                                       TEST(a_device_with_no_compiler_takes_another_drivers_code),
                                       TEST(format_1_is_read)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
