/* One SQLite database of cache entries. Damage is reported as KILN_INVALID_FILE, and a file that is not a cache of this
 * format as KILN_UNSUPPORTED. Messages do not name the file. */
#pragma once

#include "base/memory.h"
#include "cache/cache.h"

#include <sqlite3.h>

#define KILN_CACHE_FORMAT "1"
#define KILN_STORE_TABLE "kiln_entries_" KILN_CACHE_FORMAT

typedef struct kiln_store_place {
    char path[4096]; /* empty for "none" */
    bool is_default; /* the default one, which is kiln's whatever it holds */
} kiln_store_place;

/* `named` is a session's `cache` option. */
kiln_status kiln_store_locate(const char *named, kiln_store_place *out, kiln_error *err);

/* A zeroed store is closed, and reads as an empty one. */
typedef struct kiln_store {
    sqlite3 *db;
    bool blank;   /* it has no table yet */
    bool damaged; /* as far as has been seen */
    sqlite3_stmt *by_topic;
} kiln_store;

typedef enum kiln_store_mode {
    KILN_STORE_READ,
    KILN_STORE_UPDATE, /* where there is no file, it succeeds and leaves the store closed */
    KILN_STORE_CREATE,
} kiln_store_mode;

/* A damaged cache opens, with `damaged` set. */
kiln_status kiln_store_open(const kiln_store_place *place, kiln_store_mode mode, kiln_store *out, kiln_error *err);
/* A read-only store over the caller's bytes, or with none an empty one that can be written. */
kiln_status kiln_store_open_memory(const void *bytes, size_t size, kiln_store *out, kiln_error *err);
void kiln_store_close(kiln_store *store);

/* Turns a result of SQLite's into a status, and notes damage. */
kiln_status kiln_store_check(kiln_store *store, int result, kiln_error *err);
/* `format` is as for sqlite3_mprintf(). `number`, unless NULL, receives the first value of the result. */
kiln_status kiln_store_run(kiln_store *store, int64_t *number, kiln_error *err, const char *format, ...);

/* Visits the sound entries of a topic, or of all if that is NULL. A bad checksum sets `damaged`, and is no error. */
kiln_status kiln_store_visit(kiln_store *store, const kiln_hash *topic, kiln_cache_visitor *visit, void *user,
                             kiln_error *err);

/* Sets `damaged` if SQLite finds a fault in the file's structure. It reads the whole file. */
kiln_status kiln_store_inspect(kiln_store *store, kiln_error *err);

/* Writing. kiln_store_end() commits, or rolls back if `status` is a failure, and returns the outcome. */
kiln_status kiln_store_begin(kiln_store *store, kiln_error *err);
kiln_status kiln_store_end(kiln_store *store, kiln_status status, kiln_error *err);

/* When an entry takes the place of one with its topic and key. */
typedef enum kiln_store_rule { KILN_IF_AS_THOROUGH, KILN_IF_FASTER, KILN_NEVER } kiln_store_rule;

kiln_status kiln_store_put(kiln_store *store, const kiln_cache_entry *entry, kiln_store_rule rule, kiln_error *err);
kiln_status kiln_store_copy(kiln_store *from, const kiln_hash *topic, kiln_store *to, kiln_store_rule rule,
                            kiln_error *err);
/* Sets an entry's time of use, or removes it if that is 0. */
kiln_status kiln_store_stamp(kiln_store *store, kiln_hash topic, kiln_hash key, int64_t used, kiln_error *err);
/* Removes the least recently used entries until the file is within `max_bytes`. */
kiln_status kiln_store_evict(kiln_store *store, uint64_t max_bytes, kiln_error *err);

/* Outside a transaction. These work on a file in any state. */
kiln_status kiln_store_reset(kiln_store *store, kiln_error *err);
/* Adds to `rescued` what can still be read. */
void kiln_store_salvage(kiln_store *store, const kiln_hash *topic, kiln_store *rescued);
