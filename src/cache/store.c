/* Reads and writes entries. */
#include "cache/store.h"

#include "base/math.h"
#include "os/platform.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { TOPIC, KEY, KIND, TEXTS, NUMBERS = TEXTS + 4, USED = NUMBERS + 4, CHECKSUM, VALUE };

#define COLUMNS                                                                                                        \
    "topic, key, kind, device, driver, problem, kernel, detail, effort, cost, first_cost, used, checksum, value"
#define SELECT "SELECT " COLUMNS " FROM " KILN_STORE_TABLE
#define UPSERT                                                                                                         \
    "REPLACE INTO " KILN_STORE_TABLE " (" COLUMNS ") SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, "  \
    "?14 WHERE NOT EXISTS (SELECT 1 FROM " KILN_STORE_TABLE " WHERE topic = ?1 AND key = ?2 AND "

kiln_status kiln_store_check(kiln_store *store, int result, kiln_error *err) {
    const int system_error = store->db ? KILN_BY_SYSTEM(sqlite3_system_errno(store->db), 0 /* not an errno */) : 0;
    /* From 3.45 on, SQLite reports a file that ends within a long value so. */
    if (result == SQLITE_IOERR && store->db && sqlite3_extended_errcode(store->db) == SQLITE_IOERR_SHORT_READ)
        result = SQLITE_CORRUPT;
    switch (result & 0xFF) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE: return KILN_OK;
    case SQLITE_NOMEM: return kiln_out_of_memory(err);
    case SQLITE_BUSY: return kiln_fail(err, KILN_IO_ERROR, "another process has it locked");
    case SQLITE_READONLY: return kiln_fail(err, KILN_IO_ERROR, "it, or its folder, is read-only");
    case SQLITE_CANTOPEN:
    case SQLITE_IOERR:
        return kiln_fail(err, KILN_IO_ERROR, "%s", system_error ? strerror(system_error) : sqlite3_errstr(result));
    case SQLITE_ERROR: /* the statements are right, so the table is not */
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_CONSTRAINT:
    case SQLITE_MISMATCH:
    case SQLITE_TOOBIG:
        store->damaged = true;
        return kiln_fail(err, KILN_INVALID_FILE, "it is damaged (%s)", sqlite3_errstr(result));
    default: return kiln_fail(err, KILN_IO_ERROR, "%s", sqlite3_errstr(result));
    }
}

static int take_number(void *user, int count, char **values, char **names) {
    (void)names;
    *(int64_t *)user = count && values[0] ? strtoll(values[0], NULL, 10) : 0;
    return 0;
}

kiln_status kiln_store_run(kiln_store *store, int64_t *number, kiln_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *sql = sqlite3_vmprintf(format, arguments);
    va_end(arguments);
    const int result = sql ? sqlite3_exec(store->db, sql, number ? take_number : NULL, number, NULL) : SQLITE_NOMEM;
    sqlite3_free(sql);
    return kiln_store_check(store, result, err);
}

static kiln_status prepare(kiln_store *store, const char *sql, sqlite3_stmt **out, kiln_error *err) {
    return kiln_store_check(store, sqlite3_prepare_v2(store->db, sql, -1, out, NULL), err);
}

/* Runs a statement that gives no rows, if binding its values went well. */
static kiln_status complete(kiln_store *store, sqlite3_stmt *statement, int bound, kiln_error *err) {
    const kiln_status status = kiln_store_check(store, bound ? SQLITE_NOMEM : sqlite3_step(statement), err);
    sqlite3_finalize(statement);
    return status;
}

static const char *or_empty(const char *text) { return text ? text : ""; }

/* Part of the file's format, so it rests on no other hashing in kiln. */
static int64_t checksum(const kiln_cache_entry *entry) {
    const uint64_t numbers[] = {entry->topic.low, entry->topic.high, entry->key.low, entry->key.high,  entry->kind,
                                entry->detail,    entry->effort,     entry->cost,    entry->first_cost};
    const char *const texts[] = {entry->device, entry->driver, entry->problem, entry->kernel};
    uint64_t sum = XXH3_64bits(numbers, sizeof numbers);
    for (size_t i = 0; i < KILN_COUNT(texts); i++)
        sum = XXH3_64bits_withSeed(or_empty(texts[i]), strlen(or_empty(texts[i])), sum);
    return (int64_t)XXH3_64bits_withSeed(entry->value, entry->value_bytes, sum);
}

static bool read_hash(sqlite3_stmt *row, int column, kiln_hash *out) {
    const void *bytes = sqlite3_column_blob(row, column);
    if (!bytes || sqlite3_column_bytes(row, column) != sizeof *out) return false;
    memcpy(out, bytes, sizeof *out);
    return true;
}

/* False if the row is damaged. */
static bool read_entry(sqlite3_stmt *row, kiln_cache_entry *entry) {
    const char **const texts[] = {&entry->device, &entry->driver, &entry->problem, &entry->kernel};
    int64_t *const numbers[] = {&entry->detail, &entry->effort, &entry->cost, &entry->first_cost, &entry->used};
    for (int i = 0; i < (int)KILN_COUNT(texts); i++)
        *texts[i] = or_empty((const char *)sqlite3_column_text(row, TEXTS + i));
    for (int i = 0; i < (int)KILN_COUNT(numbers); i++) *numbers[i] = sqlite3_column_int64(row, NUMBERS + i);
    entry->kind = (kiln_cache_kind)sqlite3_column_int(row, KIND);
    entry->value = sqlite3_column_blob(row, VALUE);
    entry->value_bytes = entry->value ? (size_t)sqlite3_column_bytes(row, VALUE) : 0;
    return read_hash(row, TOPIC, &entry->topic) && read_hash(row, KEY, &entry->key) &&
           checksum(entry) == sqlite3_column_int64(row, CHECKSUM);
}

static int bind_keys(sqlite3_stmt *statement, const kiln_hash *topic, const kiln_hash *key) {
    return sqlite3_bind_blob(statement, 1 + TOPIC, topic, sizeof *topic, SQLITE_STATIC) ||
           (key && sqlite3_bind_blob(statement, 1 + KEY, key, sizeof *key, SQLITE_STATIC));
}

static kiln_status visit_rows(kiln_store *store, sqlite3_stmt *rows, const kiln_hash *topic, kiln_cache_visitor *visit,
                              void *user, kiln_error *err) {
    int result;
    while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
        kiln_cache_entry entry;
        if (read_entry(rows, &entry) && (!topic || kiln_hash_equal(*topic, entry.topic)))
            visit(user, &entry);
        else
            store->damaged = true;
    }
    const kiln_status status = kiln_store_check(store, result, err);
    sqlite3_reset(rows);
    return status;
}

kiln_status kiln_store_visit(kiln_store *store, const kiln_hash *topic, kiln_cache_visitor *visit, void *user,
                             kiln_error *err) {
    if (!store->db || store->blank) return KILN_OK;
    if (topic) {
        if (!store->by_topic) KILN_TRY(prepare(store, SELECT " WHERE topic = ?1 ORDER BY key", &store->by_topic, err));
        KILN_TRY(kiln_store_check(store, bind_keys(store->by_topic, topic, NULL), err));
        return visit_rows(store, store->by_topic, topic, visit, user, err);
    }
    sqlite3_stmt *rows;
    KILN_TRY(prepare(store, SELECT, &rows, err));
    const kiln_status status = visit_rows(store, rows, NULL, visit, user, err);
    sqlite3_finalize(rows);
    return status;
}

kiln_status kiln_store_inspect(kiln_store *store, kiln_error *err) {
    int64_t faults = 0;
    KILN_TRY(kiln_store_run(store, &faults, err,
                            "SELECT count(*) FROM pragma_integrity_check WHERE integrity_check != 'ok'"));
    store->damaged |= faults != 0;
    return KILN_OK;
}

kiln_status kiln_store_put(kiln_store *store, const kiln_cache_entry *entry, kiln_store_rule rule, kiln_error *err) {
    /* Each ends with the condition on which the old entry stays. A cost of 0 was not measured. */
    static const char *const statements[] = {[KILN_IF_AS_THOROUGH] = UPSERT "effort > ?9)",
                                             [KILN_IF_FASTER] =
                                                 UPSERT "(cost = 0, cost, -effort) <= (?10 = 0, ?10, -?9))",
                                             [KILN_NEVER] = UPSERT "1)"};
    const char *const texts[] = {entry->device, entry->driver, entry->problem, entry->kernel};
    const int64_t numbers[] = {entry->detail,     entry->effort, entry->cost,
                               entry->first_cost, entry->used,   checksum(entry)};
    sqlite3_stmt *put;
    KILN_TRY(prepare(store, statements[rule], &put, err));
    int bound = bind_keys(put, &entry->topic, &entry->key) || sqlite3_bind_int(put, 1 + KIND, (int)entry->kind) ||
                sqlite3_bind_blob64(put, 1 + VALUE, entry->value, entry->value_bytes, SQLITE_STATIC);
    for (int i = 0; i < (int)KILN_COUNT(texts); i++)
        bound |= sqlite3_bind_text(put, 1 + TEXTS + i, or_empty(texts[i]), -1, SQLITE_STATIC);
    for (int i = 0; i < (int)KILN_COUNT(numbers); i++) bound |= sqlite3_bind_int64(put, 1 + NUMBERS + i, numbers[i]);
    return complete(store, put, bound, err);
}

typedef struct copying {
    kiln_store *to;
    kiln_store_rule rule;
    kiln_status status;
    kiln_error *err;
} copying;

static bool copy_entry(void *user, const kiln_cache_entry *entry) {
    copying *job = user;
    if (!job->status) job->status = kiln_store_put(job->to, entry, job->rule, job->err);
    return true;
}

kiln_status kiln_store_copy(kiln_store *from, const kiln_hash *topic, kiln_store *to, kiln_store_rule rule,
                            kiln_error *err) {
    copying job = {to, rule, KILN_OK, err};
    KILN_TRY(kiln_store_visit(from, topic, copy_entry, &job, err));
    return job.status;
}

void kiln_store_salvage(kiln_store *store, const kiln_hash *topic, kiln_store *rescued) {
    /* With this SQLite reads a file that is shorter than its header says. */
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1, NULL);
    kiln_store_copy(store, topic, rescued, KILN_NEVER, NULL);
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_WRITABLE_SCHEMA, 0, NULL);
}

kiln_status kiln_store_stamp(kiln_store *store, kiln_hash topic, kiln_hash key, int64_t used, kiln_error *err) {
    sqlite3_stmt *statement;
    KILN_TRY(prepare(store,
                     used ? "UPDATE " KILN_STORE_TABLE " SET used = ?3 WHERE topic = ?1 AND key = ?2"
                          : "DELETE FROM " KILN_STORE_TABLE " WHERE topic = ?1 AND key = ?2",
                     &statement, err));
    return complete(store, statement,
                    bind_keys(statement, &topic, &key) || (used && sqlite3_bind_int64(statement, 3, used)), err);
}

kiln_status kiln_store_evict(kiln_store *store, uint64_t max_bytes, kiln_error *err) {
    for (;;) {
        int64_t bytes = 0;
        KILN_TRY(kiln_store_run(store, &bytes, err,
                                "SELECT (page_count - freelist_count) * page_size "
                                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"));
        if ((uint64_t)bytes <= max_bytes) return KILN_OK;
        /* The oldest entries that cover the excess, each taken to need 256 bytes beside its value. */
        KILN_TRY(kiln_store_run(store, NULL, err,
                                "DELETE FROM " KILN_STORE_TABLE " WHERE rowid IN (SELECT id FROM (SELECT rowid AS id, "
                                "total(256 + ifnull(length(value), 0)) OVER (ORDER BY used, rowid ROWS BETWEEN "
                                "UNBOUNDED PRECEDING AND 1 PRECEDING) AS before FROM " KILN_STORE_TABLE
                                ") WHERE before < %lld)",
                                (long long)((uint64_t)bytes - max_bytes)));
        if (!sqlite3_changes(store->db)) return KILN_OK;
    }
}
