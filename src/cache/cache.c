/* A session's view of its caches. What is new gathers in memory, and stays there if the file cannot take it. */
#include "base/math.h"
#include "cache/store.h"
#include "os/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    DEFAULT_LIMIT_MEGABYTES = 256,
    STAMP_SECONDS = 3600, /* a use is recorded only this often, so that most warm starts write nothing */
};

/* An entry of the file's that this session has used. */
typedef struct use {
    kiln_hash topic, key;
    bool stale; /* its time of use is to be written */
} use;

struct kiln_cache {
    kiln_logger logger;
    kiln_store_place place, shipped_place;
    const void *shipped_bytes;
    size_t shipped_size;
    kiln_store unsaved, file, shipped;
    bool opened, has_unsaved, has_stale, inspected, warned, warned_of_shipped;
    bool writable;        /* as far as is known */
    kiln_error misplaced; /* why there is no path */
    kiln_table uses;
};

kiln_status kiln_cache_open(const kiln_session_options *options, kiln_cache **out, kiln_error *err) {
    kiln_cache *cache = *out = calloc(1, sizeof *cache);
    if (!cache) return kiln_out_of_memory(err);
    static const kiln_session_options defaults;
    if (!options) options = &defaults;
    cache->logger = options->logger;
    kiln_store_locate(options->cache, &cache->place, &cache->misplaced);
    cache->writable = *cache->place.path;
    if (options->shipped_cache)
        snprintf(cache->shipped_place.path, sizeof cache->shipped_place.path, "%s", options->shipped_cache);
    cache->shipped_bytes = options->shipped_cache_bytes;
    cache->shipped_size = options->shipped_cache_size;
    return KILN_OK;
}

static void stop_writing(kiln_cache *cache, const kiln_error *cause) {
    if (!cache->warned)
        kiln_log(&cache->logger, KILN_LOG_WARNING, "nothing is kept in the cache \"%s\": %s", cache->place.path,
                 cause->message);
    cache->warned = true;
    cache->writable = false;
}

static void distrust_shipped(kiln_cache *cache, const char *cause) {
    if (!cache->warned_of_shipped)
        kiln_log(&cache->logger, KILN_LOG_WARNING, "the shipped cache \"%s\": %s",
                 cache->shipped_bytes ? "in memory" : cache->shipped_place.path, cause);
    cache->warned_of_shipped = true;
}

static void open_files(kiln_cache *cache) {
    if (cache->opened) return;
    cache->opened = true;
    kiln_error err = cache->misplaced;
    if (err.status || (cache->writable && kiln_store_open(&cache->place, KILN_STORE_UPDATE, &cache->file, &err)))
        stop_writing(cache, &err);
    if (cache->shipped_bytes ? kiln_store_open_memory(cache->shipped_bytes, cache->shipped_size, &cache->shipped, &err)
                             : *cache->shipped_place.path &&
                                   kiln_store_open(&cache->shipped_place, KILN_STORE_READ, &cache->shipped, &err))
        distrust_shipped(cache, err.message);
}

static void note_use(kiln_cache *cache, const kiln_cache_entry *entry) {
    kiln_hash id = entry->topic;
    kiln_hash_add(&id, &entry->key, sizeof entry->key);
    use *note = kiln_table_find(&cache->uses, id) ? NULL : malloc(sizeof *note);
    if (!note) return;
    const int64_t now = time(NULL);
    *note = (use){entry->topic, entry->key, entry->used < now - STAMP_SECONDS || entry->used > now + STAMP_SECONDS};
    cache->has_stale |= note->stale;
    if (!kiln_table_put(&cache->uses, id, note)) free(note);
}

typedef struct noting {
    kiln_cache *cache;
    kiln_cache_visitor *visit;
    void *user;
} noting;

static bool visit_and_note(void *user, const kiln_cache_entry *entry) {
    const noting *job = user;
    if (job->visit(job->user, entry)) note_use(job->cache, entry);
    return true;
}

void kiln_cache_visit(kiln_cache *cache, kiln_hash topic, kiln_cache_visitor *visit, void *user) {
    if (!cache) return;
    open_files(cache);
    kiln_error err;
    if (cache->has_unsaved) kiln_store_visit(&cache->unsaved, &topic, visit, user, NULL);
    if (kiln_store_visit(&cache->file, &topic, visit_and_note, &(noting){cache, visit, user}, &err) &&
        !cache->file.damaged) {
        stop_writing(cache, &err);
        kiln_store_close(&cache->file); /* or each lookup would wait for the lock again */
    }
    if (kiln_store_visit(&cache->shipped, &topic, visit, user, &err)) {
        distrust_shipped(cache, err.message);
        kiln_store_close(&cache->shipped);
    }
    if (cache->shipped.damaged) distrust_shipped(cache, "it is damaged");
}

static bool open_unsaved(kiln_cache *cache) {
    cache->has_unsaved = cache->unsaved.db || !kiln_store_open_memory(NULL, 0, &cache->unsaved, NULL);
    return cache->has_unsaved;
}

void kiln_cache_put(kiln_cache *cache, const kiln_cache_entry *entry) {
    if (!cache || (entry->kind == KILN_CACHE_CODE && !cache->writable) || !open_unsaved(cache)) return;
    kiln_cache_entry stamped = *entry;
    stamped.used = time(NULL);
    kiln_store_put(&cache->unsaved, &stamped, KILN_IF_AS_THOROUGH, NULL);
}

void kiln_cache_remove(kiln_cache *cache, kiln_hash topic, kiln_hash key) {
    if (!cache) return;
    if (cache->has_unsaved) kiln_store_stamp(&cache->unsaved, topic, key, 0, NULL);
    if (!cache->writable || !cache->file.db) return;
    kiln_error err;
    kiln_status status = kiln_store_begin(&cache->file, &err);
    if (!status) status = kiln_store_end(&cache->file, kiln_store_stamp(&cache->file, topic, key, 0, &err), &err);
    if (status && !cache->file.damaged) stop_writing(cache, &err);
}

static uint64_t size_limit(void) {
    const char *setting = kiln_setting("KILN_CACHE_LIMIT_MB");
    const int64_t megabytes = setting ? strtoll(setting, NULL, 10) : 0;
    return (uint64_t)(megabytes > 0 ? kiln_min(megabytes, INT32_MAX) : DEFAULT_LIMIT_MEGABYTES) << 20;
}

/* A scan stops at the first broken page, so what this session has read is fetched by name: the next start needs it. */
static kiln_status heal(kiln_cache *cache, kiln_error *err) {
    if (!open_unsaved(cache)) return kiln_out_of_memory(err);
    kiln_log(&cache->logger, KILN_LOG_INFO, "the cache \"%s\" is damaged, and is being rebuilt", cache->place.path);
    for (size_t i = 0; i < cache->uses.capacity; i++) {
        const use *note = cache->uses.slots[i].value;
        if (note) kiln_store_salvage(&cache->file, &note->topic, &cache->unsaved);
    }
    kiln_store_salvage(&cache->file, NULL, &cache->unsaved);
    return kiln_store_reset(&cache->file, err);
}

static kiln_status write_changes(kiln_cache *cache, kiln_error *err) {
    kiln_store *file = &cache->file;
    if (!file->db) KILN_TRY(kiln_store_open(&cache->place, KILN_STORE_CREATE, file, err));
    /* New entries could overwrite sound ones, or be lost, where there is damage that no read has met. */
    if (cache->has_unsaved && !cache->inspected && !file->blank && !file->damaged)
        KILN_TRY(kiln_store_inspect(file, err));
    cache->inspected |= cache->has_unsaved;
    if (file->damaged) KILN_TRY(heal(cache, err));
    KILN_TRY(kiln_store_begin(file, err));
    kiln_status status = kiln_store_copy(&cache->unsaved, NULL, file, KILN_IF_AS_THOROUGH, err);
    for (size_t i = 0; i < cache->uses.capacity && !status; i++) {
        use *note = cache->uses.slots[i].value;
        if (!note || !note->stale) continue;
        status = kiln_store_stamp(file, note->topic, note->key, time(NULL), err);
        note->stale = false;
    }
    if (!status) status = kiln_store_evict(file, size_limit(), err);
    return kiln_store_end(file, status, err);
}

void kiln_cache_save(kiln_cache *cache) {
    if (!cache || !(cache->has_unsaved || cache->has_stale || cache->file.damaged)) return;
    open_files(cache);
    if (!cache->writable) return;
    kiln_error err;
    kiln_status status = write_changes(cache, &err);
    if (status == KILN_INVALID_FILE) status = write_changes(cache, &err); /* now that the damage is known */
    cache->has_stale = false;
    if (status && cache->has_unsaved) stop_writing(cache, &err); /* times of use are not worth a warning */
    if (!status && cache->has_unsaved)
        cache->has_unsaved = kiln_store_run(&cache->unsaved, NULL, NULL, "DELETE FROM " KILN_STORE_TABLE) != KILN_OK;
}

bool kiln_cache_is_writable(const kiln_cache *cache) { return cache && cache->writable; }

void kiln_cache_close(kiln_cache *cache) {
    if (!cache) return;
    kiln_cache_save(cache);
    kiln_store_close(&cache->unsaved);
    kiln_store_close(&cache->file);
    kiln_store_close(&cache->shipped);
    for (size_t i = 0; i < cache->uses.capacity; i++) free(cache->uses.slots[i].value);
    kiln_table_free(&cache->uses);
    free(cache);
}

/* ---- Code ---- */

static kiln_cache_entry code_entry(const kiln_capabilities *device, kiln_hash source) {
    kiln_cache_entry entry = {
        .topic = source, .kind = KILN_CACHE_CODE, .device = device->info.name, .driver = device->info.driver};
    kiln_hash_add_text(&entry.topic, device->info.name);
    kiln_hash_add_text(&entry.key, device->info.driver);
    kiln_hash_add_text(&entry.key, device->compiler);
    kiln_hash_add_int(&entry.key, device->architecture);
    return entry;
}

typedef struct code_search {
    kiln_hash key;
    kiln_bytes *out;
    bool any_version, found, for_other_driver;
} code_search;

static bool take_code(void *user, const kiln_cache_entry *entry) {
    code_search *search = user;
    const bool fits = search->any_version || kiln_hash_equal(entry->key, search->key);
    search->for_other_driver |= !fits;
    if (search->found || !entry->value_bytes || !fits) return false;
    if (search->out) {
        *search->out = (kiln_bytes){malloc(entry->value_bytes), entry->value_bytes};
        if (!search->out->data) return false;
        memcpy(search->out->data, entry->value, entry->value_bytes);
    }
    search->found = true;
    return search->out;
}

static const char *reason_for_miss(const kiln_cache *cache, const code_search *search) {
    if (search->for_other_driver) return "it was compiled for another version of the driver or compiler";
    if (cache->file.damaged) return "the file is damaged";
    if (cache->file.db || cache->shipped.db) return "it has not been compiled for this device";
    return cache->writable ? "there is no file yet" : "no file is in use";
}

bool kiln_cache_find_code(kiln_cache *cache, const kiln_capabilities *device, kiln_hash source, kiln_bytes *out) {
    if (!cache) return false;
    const kiln_cache_entry wanted = code_entry(device, source);
    code_search search = {.key = wanted.key, .out = out, .any_version = device->cache_only};
    kiln_cache_visit(cache, wanted.topic, take_code, &search);
    if (!search.found && out)
        kiln_log(&cache->logger, KILN_LOG_DEBUG, "cache miss for kernel %08x: %s", (unsigned)source.low,
                 reason_for_miss(cache, &search));
    return search.found;
}

void kiln_cache_put_code(kiln_cache *cache, const kiln_capabilities *device, kiln_hash source, kiln_bytes binary) {
    kiln_cache_entry entry = code_entry(device, source);
    entry.value = binary.data;
    entry.value_bytes = binary.size;
    kiln_cache_put(cache, &entry);
}
