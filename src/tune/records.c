#include "tune/records.h"

#include "base/math.h"
#include "os/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Part of each choice's key. It changes only when old timings stop saying anything, not with every release. */
#define CHOICES_VERSION "0.1.0"
/* Stored with a choice that was not timed. Raise it when the estimates improve, so that such choices are made anew. */
enum { COST_MODEL_VERSION = 1 };

static kiln_candidate_string kernel_of(const kiln_cache_entry *entry) {
    kiln_candidate_string kernel;
    snprintf(kernel.text, sizeof kernel.text, "%s", entry->kernel);
    return kernel;
}

static kiln_hash fault_topic(const kiln_records *records) {
    kiln_hash topic = records->hardware;
    kiln_hash_add(&topic, &records->software, sizeof records->software);
    return topic;
}

/* Tells this process from an earlier one with the same id, as in a container. It is half of each attempt's key. */
static uint64_t process_token(void) {
    static atomic_uint_fast64_t first_use;
    uint_fast64_t unset = 0;
    atomic_compare_exchange_strong(&first_use, &unset, kiln_nanoseconds() | 1);
    return first_use + (uint64_t)kiln_process_id(); /* a forked child inherits `first_use` */
}

static bool is_under_way(const kiln_cache_entry *attempt) {
    if (attempt->detail == kiln_process_id()) return attempt->key.high == process_token();
    return kiln_process_exists(attempt->detail);
}

static bool take_fault(void *user, const kiln_cache_entry *entry) {
    kiln_records *records = user;
    if (entry->kind == KILN_CACHE_ATTEMPT && is_under_way(entry)) return false;
    for (size_t i = 0; i < records->faults.count; i++)
        if (kiln_hash_equal(records->faults.items[i].key, entry->key)) return false;
    return KILN_APPEND(records->faults, (kiln_fault){kernel_of(entry), entry->key, entry->kind});
}

void kiln_records_open(kiln_records *records, const kiln_loader *loader) {
    const kiln_capabilities *device = kiln_device_capabilities(kiln_loader_device(loader));
    *records = (kiln_records){.cache = kiln_loader_cache(loader), .device = device};
    if (device->language == KILN_LANGUAGE_HOST)
        snprintf(records->name, sizeof records->name, "%s, %s, %u threads", device->info.name, device->info.driver,
                 device->compute_units);
    else
        snprintf(records->name, sizeof records->name, "%s", device->info.name);
    kiln_hash_add_text(&records->hardware, records->name);
    kiln_hash_add_int(&records->hardware, device->language);
    kiln_hash_add_text(&records->driver, device->info.driver);
    kiln_hash_add_text(&records->driver, device->compiler);
    records->software = records->driver;
    kiln_hash_add_text(&records->software, KILN_VERSION);
    kiln_cache_visit(records->cache, fault_topic(records), take_fault, records);
}

void kiln_records_close(kiln_records *records) { free(records->faults.items); }

/* ---- Choices ---- */

/* What was chosen with some families left out is kept apart from what was chosen among all. */
static kiln_hash choice_topic(const kiln_records *records, kiln_signature signature) {
    kiln_hash topic = records->hardware;
    const char *disabled = kiln_setting("KILN_DISABLE_KERNELS");
    if (disabled) kiln_hash_add_text(&topic, disabled);
    kiln_hash_add(&topic, &signature.kind, sizeof signature.kind);
    return topic;
}

/* The key's first half tells the driver, and its second the size. */
static kiln_hash choice_key(const kiln_records *records, int64_t size) {
    kiln_hash driver = records->driver;
    kiln_hash_add_text(&driver, CHOICES_VERSION);
    return (kiln_hash){driver.low, (uint64_t)size};
}

typedef struct choice_search {
    kiln_hash key;
    kiln_choice *best;
    int best_rank;
} choice_search;

static bool take_choice(void *user, const kiln_cache_entry *entry) {
    choice_search *search = user;
    const bool same_driver = entry->key.low == search->key.low, same_problem = kiln_hash_equal(entry->key, search->key);
    const int distance = kiln_size_distance(entry->detail, (int64_t)search->key.high);
    const int rank = same_problem ? 0 : 1 + 2 * distance + !entry->cost + (same_driver ? 0 : 1024);
    kiln_choice *best = search->best;
    if (*best->kernel.text &&
        (rank > search->best_rank || (rank == search->best_rank && entry->effort <= best->effort)))
        return false;
    search->best_rank = rank;
    *best = (kiln_choice){.kernel = kernel_of(entry),
                          .size = entry->detail,
                          .effort = entry->effort,
                          .cost = entry->cost,
                          .first_cost = entry->cost ? entry->first_cost : 0,
                          .same_problem = same_problem,
                          .same_driver = same_driver,
                          .outdated = !entry->cost && entry->first_cost != COST_MODEL_VERSION};
    if (entry->value_bytes)
        memcpy(best->tried, entry->value, (size_t)kiln_min((int64_t)entry->value_bytes, sizeof best->tried - 1));
    return same_problem;
}

void kiln_choice_find(const kiln_records *records, kiln_signature signature, kiln_choice *out) {
    *out = (kiln_choice){0};
    choice_search search = {choice_key(records, signature.size), out};
    kiln_cache_visit(records->cache, choice_topic(records, signature), take_choice, &search);
}

static void put(const kiln_records *records, const kiln_step *step, kiln_cache_entry entry) {
    const kiln_label label = kiln_step_label(step);
    entry.device = records->name;
    entry.driver = records->device->info.driver;
    entry.problem = label.text;
    kiln_cache_put(records->cache, &entry);
}

void kiln_choice_store(const kiln_records *records, const kiln_step *step, const kiln_choice *choice) {
    const kiln_signature signature = kiln_signature_of(step);
    put(records, step,
        (kiln_cache_entry){.topic = choice_topic(records, signature),
                           .key = choice_key(records, signature.size),
                           .kind = KILN_CACHE_CHOICE,
                           .kernel = choice->kernel.text,
                           .detail = choice->size,
                           .effort = choice->effort,
                           .cost = choice->cost,
                           .first_cost = choice->cost ? choice->first_cost : COST_MODEL_VERSION,
                           .value = choice->tried,
                           .value_bytes = strlen(choice->tried)});
}

/* ---- Usage ---- */

static kiln_cache_entry usage_entry(const kiln_records *records, const kiln_step *step) {
    const kiln_signature signature = kiln_signature_of(step);
    kiln_cache_entry entry = {.topic = choice_topic(records, signature),
                              .key = choice_key(records, signature.size),
                              .kind = KILN_CACHE_USAGE};
    kiln_hash_add_text(&entry.topic, "usage");
    return entry;
}

/* `user` is an entry with the key to look for. It receives the numbers of the one with the most runs. */
static bool take_usage(void *user, const kiln_cache_entry *entry) {
    kiln_cache_entry *found = user;
    if (!kiln_hash_equal(entry->key, found->key) || entry->effort < found->effort) return false;
    found->effort = entry->effort;
    found->detail = entry->detail;
    found->cost = entry->cost;
    found->first_cost = entry->first_cost;
    return false;
}

kiln_usage kiln_usage_find(const kiln_records *records, const kiln_step *step) {
    kiln_cache_entry entry = usage_entry(records, step);
    kiln_cache_visit(records->cache, entry.topic, take_usage, &entry);
    const bool counted = entry.first_cost == (int64_t)process_token();
    return (kiln_usage){.runs = kiln_clamp(entry.effort, 0, INT32_MAX),
                        .processes = kiln_clamp(entry.detail, 0, INT32_MAX) + !counted,
                        .searched_runs = kiln_clamp(entry.cost, 0, INT32_MAX)};
}

void kiln_usage_store(const kiln_records *records, const kiln_step *step, kiln_usage usage) {
    kiln_cache_entry entry = usage_entry(records, step);
    entry.effort = usage.runs;
    entry.detail = usage.processes;
    entry.cost = usage.searched_runs;
    entry.first_cost = (int64_t)process_token();
    put(records, step, entry);
}

/* ---- Verdicts ---- */

/* The low half of a verdict's key. A suspicion is an entry of its own, so that it outweighs a shipped verdict too. */
enum { PASSED, SUSPECT };

static kiln_cache_entry verdict_entry(const kiln_records *records, kiln_hash sources, uint64_t which) {
    kiln_cache_entry entry = {.topic = fault_topic(records), .key = {which}, .kind = KILN_CACHE_CHECK};
    kiln_hash_add(&entry.topic, &sources, sizeof sources);
    return entry;
}

static bool take_verdict(void *user, const kiln_cache_entry *entry) {
    kiln_verdict *verdict = user;
    verdict->suspect |= entry->key.low == SUSPECT;
    verdict->outputs = kiln_max(verdict->outputs, entry->effort);
    return true;
}

kiln_verdict kiln_verdict_find(const kiln_records *records, kiln_hash sources) {
    kiln_verdict verdict = {0};
    kiln_cache_visit(records->cache, verdict_entry(records, sources, PASSED).topic, take_verdict, &verdict);
    return verdict;
}

void kiln_verdict_store(const kiln_records *records, const kiln_task *task, kiln_hash sources, int64_t outputs) {
    const kiln_candidate_string kernel = kiln_candidate_text(&task->choice);
    kiln_cache_entry entry = verdict_entry(records, sources, PASSED);
    entry.kernel = kernel.text;
    entry.effort = outputs;
    put(records, task->step, entry);
}

void kiln_verdict_set_suspect(const kiln_records *records, kiln_hash sources, bool suspect) {
    kiln_cache_entry entry = verdict_entry(records, sources, SUSPECT);
    entry.device = records->name;
    entry.driver = records->device->info.driver;
    if (suspect)
        kiln_cache_put(records->cache, &entry);
    else
        kiln_cache_remove(records->cache, entry.topic, entry.key);
}

/* ---- Faults ---- */

static int count_faults(const kiln_records *records, const char *kernel, kiln_cache_kind kind) {
    int count = 0;
    for (size_t i = 0; i < records->faults.count; i++)
        count += records->faults.items[i].kind == kind && !strcmp(records->faults.items[i].kernel.text, kernel);
    return count;
}

int kiln_faults_crashes(const kiln_records *records, const kiln_candidate *candidate) {
    return records->faults.count ? count_faults(records, kiln_candidate_text(candidate).text, KILN_CACHE_ATTEMPT) : 0;
}

bool kiln_faults_wrong(const kiln_records *records, const kiln_candidate *candidate) {
    return records->faults.count && count_faults(records, kiln_candidate_text(candidate).text, KILN_CACHE_WRONG);
}

/* Each variant takes a compilation to find out, so a few wrong ones speak for the rest. */
static bool family_is_wrong(const kiln_records *records, const kiln_family *family) {
    enum { ENOUGH = 3 };
    int wrong = 0;
    for (size_t i = 0; i < records->faults.count; i++) {
        const char *kernel = records->faults.items[i].kernel.text;
        wrong += records->faults.items[i].kind == KILN_CACHE_WRONG && strcspn(kernel, " ") == strlen(family->name) &&
                 !strncmp(kernel, family->name, strlen(family->name));
    }
    return wrong >= ENOUGH;
}

bool kiln_faults_bar(const kiln_records *records, const kiln_candidate *candidate) {
    return kiln_faults_wrong(records, candidate) || kiln_faults_crashes(records, candidate) >= 2 ||
           count_faults(records, candidate->family->name, KILN_CACHE_FAILED) ||
           family_is_wrong(records, candidate->family);
}

static kiln_fault store_fault(const kiln_records *records, const kiln_step *step, const kiln_candidate *candidate,
                              kiln_cache_entry entry) {
    const kiln_fault fault = {kiln_candidate_text(candidate), entry.key, entry.kind};
    entry.topic = fault_topic(records);
    entry.kernel = fault.kernel.text;
    put(records, step, entry);
    kiln_cache_save(records->cache);
    return fault;
}

void kiln_faults_add_wrong(kiln_records *records, const kiln_step *step, const kiln_candidate *candidate) {
    kiln_cache_entry entry = {.kind = KILN_CACHE_WRONG};
    kiln_hash_add_text(&entry.key, kiln_candidate_text(candidate).text);
    const kiln_fault fault = store_fault(records, step, candidate, entry);
    (void)KILN_APPEND(records->faults, fault); /* the search has dropped it from this problem in any case */
}

void kiln_faults_add_family(kiln_records *records, const kiln_step *step, const kiln_family *family) {
    kiln_cache_entry entry = {.key = kiln_hash_text(family->name), .kind = KILN_CACHE_FAILED};
    kiln_hash_add_int(&entry.key, entry.kind);
    const kiln_fault fault = store_fault(records, step, &(kiln_candidate){.family = family}, entry);
    (void)KILN_APPEND(records->faults, fault); /* the device is of no more use in any case */
}

kiln_hash kiln_attempt_begin(const kiln_records *records, const kiln_step *step, const kiln_candidate *candidate) {
    const kiln_hash key = {kiln_hash_unique().low + (uint64_t)kiln_process_id(), process_token()};
    store_fault(records, step, candidate,
                (kiln_cache_entry){.key = key, .kind = KILN_CACHE_ATTEMPT, .detail = kiln_process_id()});
    return key;
}

void kiln_attempt_end(const kiln_records *records, kiln_hash attempt) {
    kiln_cache_remove(records->cache, fault_topic(records), attempt);
}

void kiln_faults_forgive(kiln_records *records, const kiln_candidate *candidate) {
    for (size_t i = records->faults.count; i-- > 0;) {
        kiln_fault *fault = &records->faults.items[i];
        if (fault->kind != KILN_CACHE_ATTEMPT || strcmp(fault->kernel.text, kiln_candidate_text(candidate).text) != 0)
            continue;
        kiln_attempt_end(records, fault->key);
        *fault = records->faults.items[--records->faults.count];
    }
}
