/* Caches. An input that begins as SQLite's files do is a whole file. Any other is a list of changes to entries that the
 * tuner wrote, which are stored with valid checksums, so that the tuner acts on them. No cache may fail a plan. */
#include "cache/store.h"
#include "fuzz/fuzz.h"
#include "kernels/cases.h"
#include "tune/records.h"
#include "tune/tune.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Enough work for the tuner to look in the cache, with few weights to pack. */
static const char *const rows[] = {
    "conv/wide f32[1,1,256,256,16] f32[16,1,3,3,16]! -> f32[1,1,256,256,16] pad=1,1",
    "conv/depthwise f32[1,1,256,256,16] f32[16,1,3,3,1]! -> f32[1,1,256,256,16] pad=1,1",
};
enum { STEPS = KILN_COUNT(rows), MOST_CHANGED = 8 };

static test_case cases[STEPS];
static kiln_device *cpu;
static kiln_arena arena;
static KILN_ARRAY_OF(kiln_cache_entry) originals;

/* An attempt names a process, which must not be one of this machine's. */
FUZZ_WRAP(kill);                           /* NOLINT(bugprone-reserved-identifier) */
int __wrap_kill(pid_t process, int kind) { /* NOLINT(bugprone-reserved-identifier) */
    fuzz_require(process > 0 && !kind);
    errno = ESRCH;
    return -(process % 2);
}

static bool keep_original(void *user, const kiln_cache_entry *entry) {
    (void)user;
    kiln_cache_entry copy = {entry->topic,
                             entry->key,
                             entry->kind,
                             .kernel = kiln_arena_string(&arena, entry->kernel),
                             .detail = entry->kind == KILN_CACHE_CHOICE ? entry->detail : 0,
                             .effort = entry->effort,
                             .cost = entry->cost,
                             .first_cost = entry->first_cost};
    if (entry->kind == KILN_CACHE_ATTEMPT) copy.key = (kiln_hash){originals.count};
    return KILN_APPEND(originals, copy);
}

/* Has the tuner write a choice and both kinds of fault for the candidate. */
static void add_originals(const kiln_step *step, const kiln_candidate *candidate) {
    const test_path path = fuzz_write("cache.db", "", 0, 0);
    kiln_cache *cache;
    kiln_loader *loader = NULL;
    kiln_records records;
    fuzz_require(!kiln_cache_open(&(kiln_session_options){.cache = path.text}, &cache, NULL) &&
                 !kiln_loader_create(cpu, cache, NULL, 1, &loader, NULL));
    kiln_records_open(&records, loader);
    kiln_choice_store(&records, step,
                      &(kiln_choice){kiln_candidate_text(candidate), kiln_signature_of(step).size, 10000, 20, 30});
    kiln_faults_add_wrong(&records, step, candidate);
    kiln_attempt_begin(&records, step, candidate);
    kiln_records_close(&records);
    kiln_loader_destroy(loader);
    kiln_cache_close(cache);

    kiln_store_place place;
    kiln_store store;
    fuzz_require(!kiln_store_locate(path.text, &place, NULL) &&
                 !kiln_store_open(&place, KILN_STORE_READ, &store, NULL) &&
                 !kiln_store_visit(&store, NULL, keep_original, NULL, NULL));
    kiln_store_close(&store);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    fuzz_require(!kiln_device_open_cpu(1, &cpu, NULL));
    for (int i = 0; i < STEPS; i++) {
        kiln_candidates candidates;
        fuzz_require(test_case_parse(rows[i], TEST_AS_WRITTEN, &cases[i]));
        kiln_candidates_find(&cases[i].step, kiln_device_capabilities(cpu), &candidates);
        for (int c = 0; c < candidates.count; c++) add_originals(&cases[i].step, &candidates.items[c]);
    }
    return 0;
}

/* Only a kernel that is known to be wrong may be refused, and the choice is always one that the step was offered. */
static void plan_with(kiln_cache *cache, uint64_t expected_runs) {
    const kiln_session_options options = {.tuning = KILN_TUNE_OFF, .threads = 1, .expected_runs = expected_runs};
    kiln_task tasks[STEPS] = {0};
    for (int i = 0; i < STEPS; i++) tasks[i].step = &cases[i].step;
    kiln_loader *loader;
    kiln_error err;
    fuzz_require(!kiln_loader_create(cpu, cache, NULL, 1, &loader, NULL));
    kiln_tuner tuner = {loader, &options};
    fuzz_require(!kiln_tune(&tuner, tasks, STEPS, &err) || strstr(err.message, "gives wrong output"));
    for (int i = 0; i < STEPS; i++) {
        kiln_candidates offered;
        kiln_candidates_find(tasks[i].step, kiln_device_capabilities(cpu), &offered);
        fuzz_require(kiln_candidates_named(&offered, kiln_candidate_text(&tasks[i].choice).text));
    }
    kiln_tuner_finish(&tuner);
    kiln_loader_destroy(loader);
}

typedef struct reader {
    const uint8_t *data;
    size_t size;
} reader;

/* Leaves alone as much of `to` as the input lacks. */
static void take(reader *r, void *to, size_t size) {
    size = (size_t)kiln_min((int64_t)size, (int64_t)r->size);
    memcpy(to, r->data, size);
    *r = (reader){r->data + size, r->size - size};
}

static size_t take_byte(reader *r) {
    uint8_t byte = 0;
    take(r, &byte, 1);
    return byte;
}

static void put_changed_entry(kiln_cache *cache, reader *r) {
    kiln_cache_entry entry = originals.items[take_byte(r) % originals.count];
    const size_t changes = take_byte(r);
    void *const numbers[] = {&entry.key.low, &entry.key.high, &entry.detail,
                             &entry.effort,  &entry.cost,     &entry.first_cost};
    for (size_t i = 0; i < KILN_COUNT(numbers); i++)
        if (changes >> i & 1) take(r, numbers[i], take_byte(r) % 8 + 1);
    char kernel[256] = "";
    if (changes & 0x40) {
        entry.kind = (kiln_cache_kind)(take_byte(r) % 8);
        entry.value_bytes = (size_t)kiln_min((int64_t)take_byte(r) * 16, (int64_t)r->size - 1 + !r->size);
        entry.value = r->data;
    }
    if (changes & 0x80) {
        strncpy(kernel, entry.kernel, sizeof kernel - 1);
        const size_t at = take_byte(r) % (strlen(kernel) + 1);
        take(r, kernel + at, take_byte(r) % (sizeof kernel - at));
        entry.kernel = kernel;
    }
    kiln_cache_put(cache, &entry);
}

static void read_item(void *user, const kiln_cache_item *item) {
    *(size_t *)user += strlen(item->device) + strlen(item->driver) + strlen(item->problem) + strlen(item->kernel);
}

static void use_file(const uint8_t *data, size_t size) {
    const test_path path = fuzz_write("cache.db", data, size, 0);
    kiln_error err = {0};
    fuzz_ok(kiln_cache_list(path.text, read_item, &(size_t){0}, &err), &err);
    fuzz_ok(kiln_cache_verify(path.text, NULL, &err), &err);
    kiln_cache *cache;
    const kiln_session_options options = {.cache = path.text, .shipped_cache_bytes = data, .shipped_cache_size = size};
    fuzz_require(!kiln_cache_open(&options, &cache, NULL));
    plan_with(cache, 0);
    kiln_cache_put(cache, originals.items);
    kiln_cache_close(cache);
    if (fuzz_ok(kiln_cache_prune(path.text, size / 2, 0, &err), &err))
        fuzz_require(!kiln_cache_verify(path.text, NULL, &err));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size >= 3 && !memcmp(data, "SQL", 3)) {
        use_file(data, size);
        return 0;
    }
    kiln_cache *cache;
    fuzz_require(!kiln_cache_open(&(kiln_session_options){.cache = "none"}, &cache, NULL));
    reader r = {data, size};
    const uint64_t expected_runs = take_byte(&r);
    for (int i = 0; i < MOST_CHANGED && r.size; i++) put_changed_entry(cache, &r);
    plan_with(cache, expected_runs);
    kiln_cache_close(cache);
    return 0;
}
