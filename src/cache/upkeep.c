/* The public functions that look after a cache file. */
#include "base/math.h"
#include "cache/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct named_store {
    kiln_store_place place;
    kiln_store store;
} named_store;

static kiln_status locate(const char *path, kiln_store_place *place, kiln_error *err) {
    KILN_TRY(kiln_store_locate(path, place, err));
    return *place->path ? KILN_OK : kiln_fail(err, KILN_INVALID_ARGUMENT, "the cache is \"none\", which is no file");
}

kiln_status kiln_cache_locate(const char *path, char *out, size_t size, kiln_error *err) {
    kiln_store_place place;
    KILN_TRY(locate(path, &place, err));
    if (strlen(place.path) >= size) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the cache's path is too long");
    snprintf(out, size, "%s", place.path);
    return KILN_OK;
}

static kiln_status close_named(named_store *file, kiln_status status, kiln_error *err) {
    kiln_store_close(&file->store);
    return status ? kiln_error_wrap(err, status, "cache \"%s\"", file->place.path) : KILN_OK;
}

/* Even a reader opens for update, so that SQLite can undo what a killed writer left half done. A file that the caller
 * names has to be there, unless `may_be_absent`. */
static kiln_status open_named(const char *path, kiln_store_mode mode, bool may_be_absent, named_store *file,
                              kiln_error *err) {
    KILN_TRY(locate(path, &file->place, err));
    kiln_status status = kiln_store_open(&file->place, mode, &file->store, err);
    if (!status && !file->store.db && path && !may_be_absent)
        status = kiln_fail(err, KILN_IO_ERROR, "there is no such file");
    return status ? close_named(file, status, err) : KILN_OK;
}

static bool count_entry(void *user, const kiln_cache_entry *entry) {
    (void)entry;
    return ++*(uint64_t *)user;
}

static kiln_status verify(kiln_store *store, uint64_t *items, kiln_error *err) {
    *items = 0;
    if (!store->db || store->blank) return KILN_OK;
    KILN_TRY(kiln_store_visit(store, NULL, count_entry, items, err));
    KILN_TRY(kiln_store_inspect(store, err));
    return store->damaged ? kiln_fail(err, KILN_INVALID_FILE, "it is damaged") : KILN_OK;
}

kiln_status kiln_cache_verify(const char *path, uint64_t *items, kiln_error *err) {
    named_store file;
    uint64_t count;
    KILN_TRY(open_named(path, KILN_STORE_UPDATE, false, &file, err));
    return close_named(&file, verify(&file.store, items ? items : &count, err), err);
}

typedef struct listing {
    kiln_arena texts;
    KILN_ARRAY_OF(kiln_cache_item) items;
    bool failed;
} listing;

static bool list_entry(void *user, const kiln_cache_entry *entry) {
    listing *list = user;
    const kiln_cache_item item = {.kind = entry->kind,
                                  .device = kiln_arena_string(&list->texts, entry->device),
                                  .driver = kiln_arena_string(&list->texts, entry->driver),
                                  .problem = kiln_arena_string(&list->texts, entry->problem),
                                  .kernel = kiln_arena_string(&list->texts, entry->kernel),
                                  .gain = entry->cost ? (double)entry->first_cost / (double)entry->cost : 0,
                                  .bytes = entry->value_bytes,
                                  .last_used = entry->used};
    list->failed |= !item.device || !item.driver || !item.problem || !item.kernel || !KILN_APPEND(list->items, item);
    return true;
}

static int compare_items(const void *first, const void *second) {
    const kiln_cache_item *a = first, *b = second;
    int order = strcmp(a->device, b->device);
    if (!order) order = strcmp(a->driver, b->driver);
    if (!order) order = (a->kind > b->kind) - (a->kind < b->kind);
    return order ? order : strcmp(a->problem, b->problem);
}

kiln_status kiln_cache_list(const char *path, void (*visit)(void *user, const kiln_cache_item *item), void *user,
                            kiln_error *err) {
    named_store file;
    listing list = {0};
    KILN_TRY(open_named(path, KILN_STORE_UPDATE, false, &file, err));
    kiln_status status = close_named(&file, kiln_store_visit(&file.store, NULL, list_entry, &list, err), err);
    if (!status && list.failed) status = kiln_out_of_memory(err);
    if (!status && list.items.count) qsort(list.items.items, list.items.count, sizeof *list.items.items, compare_items);
    for (size_t i = 0; !status && i < list.items.count; i++) visit(user, &list.items.items[i]);
    free(list.items.items);
    kiln_arena_free(&list.texts);
    return status;
}

static kiln_status add_all(kiln_store *from, kiln_store *to, kiln_error *err) {
    KILN_TRY(kiln_store_begin(to, err));
    return kiln_store_end(to, kiln_store_copy(from, NULL, to, KILN_IF_FASTER, err), err);
}

static kiln_status repair(kiln_store *store, kiln_error *err) {
    uint64_t items;
    const kiln_status found = verify(store, &items, err);
    if (!store->damaged) return found;
    kiln_store rescued;
    KILN_TRY(kiln_store_open_memory(NULL, 0, &rescued, err));
    kiln_store_salvage(store, NULL, &rescued);
    kiln_status status = kiln_store_reset(store, err);
    if (!status) status = add_all(&rescued, store, err);
    kiln_store_close(&rescued);
    return status;
}

/* Through memory, so that no lock is held on one file while waiting for the other, which may be the same. Attempts
 * and counts of use mean nothing on another machine. */
static kiln_status read_for_merge(const char *path, kiln_store *entries, kiln_error *err) {
    named_store file;
    uint64_t items;
    KILN_TRY(open_named(path, KILN_STORE_UPDATE, false, &file, err));
    kiln_status status = verify(&file.store, &items, err);
    if (!status) status = add_all(&file.store, entries, err);
    if (!status)
        status = kiln_store_run(entries, NULL, err, "DELETE FROM " KILN_STORE_TABLE " WHERE kind IN (%d, %d)",
                                KILN_CACHE_ATTEMPT, KILN_CACHE_USAGE);
    return close_named(&file, status, err);
}

kiln_status kiln_cache_merge(const char *path, const char *const *from, size_t count, kiln_error *err) {
    kiln_store entries;
    named_store file;
    KILN_TRY(kiln_store_open_memory(NULL, 0, &entries, err));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && !status; i++) status = read_for_merge(from[i], &entries, err);
    if (!status && !(status = open_named(path, KILN_STORE_CREATE, true, &file, err))) {
        status = repair(&file.store, err);
        status = close_named(&file, status ? status : add_all(&entries, &file.store, err), err);
    }
    kiln_store_close(&entries);
    return status;
}

static kiln_status prune(kiln_store *store, uint64_t max_bytes, uint64_t max_idle_seconds, kiln_error *err) {
    KILN_TRY(repair(store, err));
    KILN_TRY(kiln_store_begin(store, err));
    const int64_t now = time(NULL);
    kiln_status status = KILN_OK;
    if (max_idle_seconds && max_idle_seconds < (uint64_t)now)
        status = kiln_store_run(store, NULL, err, "DELETE FROM " KILN_STORE_TABLE " WHERE used < %lld",
                                (long long)(now - (int64_t)max_idle_seconds));
    if (!status && max_bytes) status = kiln_store_evict(store, max_bytes, err);
    KILN_TRY(kiln_store_end(store, status, err));
    return kiln_store_run(store, NULL, err, "VACUUM");
}

kiln_status kiln_cache_prune(const char *path, uint64_t max_bytes, uint64_t max_idle_seconds, kiln_error *err) {
    named_store file;
    KILN_TRY(open_named(path, KILN_STORE_UPDATE, false, &file, err));
    return close_named(&file, file.store.db ? prune(&file.store, max_bytes, max_idle_seconds, err) : KILN_OK, err);
}

kiln_status kiln_cache_clear(const char *path, kiln_error *err) {
    named_store file;
    KILN_TRY(open_named(path, KILN_STORE_UPDATE, true, &file, err));
    if (!file.store.db) return KILN_OK;
    kiln_status status = kiln_store_reset(&file.store, err);
    if (!status) status = add_all(&(kiln_store){0}, &file.store, err);
    return close_named(&file, status, err);
}
