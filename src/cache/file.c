/* Finds cache files, tells them from other files, and opens them. */
#include "os/file.h"
#include "base/math.h"
#include "cache/store.h"
#include "os/path.h"
#include "os/system.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APPLICATION_ID 0x4B494C8E
#define SIGNATURE "TABLE " KILN_STORE_TABLE " ("

enum { PAGE_BYTES = 4096, LOCK_WAIT_MILLISECONDS = 2000 };
/* Places in SQLite's first page. */
enum { JOURNAL_MODE_AT = 18, FORMAT_AT = 60, APPLICATION_AT = 68, HEADER_BYTES = 100, TABLE_COUNT_AT = 103 };

static const char schema[] = "PRAGMA application_id = %d; PRAGMA user_version = " KILN_CACHE_FORMAT ";"
                             "CREATE TABLE IF NOT EXISTS " KILN_STORE_TABLE " ("
                             "topic BLOB, key BLOB, kind INTEGER, device TEXT, driver TEXT, problem TEXT, kernel TEXT, "
                             "detail INTEGER, effort INTEGER, cost INTEGER, first_cost INTEGER, used INTEGER, "
                             "checksum INTEGER, value BLOB, PRIMARY KEY (topic, key))";

kiln_status kiln_store_locate(const char *named, kiln_store_place *out, kiln_error *err) {
    *out = (kiln_store_place){0};
    if (!named || !*named) named = kiln_setting("KILN_CACHE");
    if (named && !strcmp(named, "none")) return KILN_OK;
    const char *within, *folder = kiln_user_folder(KILN_FOR_CACHES, &within);
    if (!named && !folder)
        return kiln_fail(err, KILN_IO_ERROR,
                         KILN_BY_SYSTEM("none of KILN_CACHE, XDG_CACHE_HOME and HOME is set",
                                        "neither KILN_CACHE nor LOCALAPPDATA is set"));
    out->is_default = !named;
    const int length =
        named ? snprintf(out->path, sizeof out->path, "%s", named)
              : snprintf(out->path, sizeof out->path, "%s%s/kiln/cache-" KILN_CACHE_FORMAT ".db", folder, within);
    if (length < (int)sizeof out->path) return KILN_OK;
    *out->path = '\0';
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the cache's path is too long");
}

static kiln_status create_file(const kiln_store_place *place, kiln_error *err) {
    if (!kiln_make_parent_folders(place->path, place->is_default)) return kiln_system_error(err);
    const unsigned flags = KILN_OPEN_WRITE | KILN_OPEN_CREATE | KILN_OPEN_EXCLUSIVE;
    const int file = kiln_file_open(place->path, place->is_default ? flags | KILN_OPEN_PRIVATE : flags);
    if (file < 0) return errno == EEXIST ? KILN_OK : kiln_system_error(err);
    kiln_file_close(file);
    return KILN_OK;
}

/* A cache holds code that will be run, so the default one must be in a folder that only its user can write to. */
static kiln_status check_private(const kiln_store_place *place, kiln_error *err) {
    kiln_store_place folder = *place;
    *strrchr(folder.path, '/') = '\0';
    kiln_file_info info, file;
    if (!kiln_path_info(folder.path, &info)) return KILN_OK;
    if (!kiln_is_own_file(&info) || (kiln_path_info(place->path, &file) && !kiln_is_own_file(&file)))
        return kiln_fail(err, KILN_IO_ERROR, "it belongs to another user");
    if (info.permissions & 077 && !kiln_path_set_permissions(folder.path, info.permissions & 0700))
        return kiln_system_error(err);
    return KILN_OK;
}

static uint32_t big_endian(const uint8_t *bytes) {
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

/* A cache has three marks, and any two will do, so that one with a damaged header is still known for what it is.
 * `page` is padded with zeros past the file's `size`. */
static kiln_status recognize(kiln_store *store, const uint8_t *page, size_t size, bool is_default, kiln_error *err) {
    static const char sqlite[] = "SQLite format 3";
    const bool has_magic = !memcmp(page, sqlite, (size_t)kiln_min((int64_t)size, sizeof sqlite));
    const uint32_t application = big_endian(page + APPLICATION_AT), format = big_endian(page + FORMAT_AT);
    const bool has_id = application == APPLICATION_ID, is_current = format == (uint32_t)(*KILN_CACHE_FORMAT - '0');
    const bool has_table = memmem(page, PAGE_BYTES, SIGNATURE, strlen(SIGNATURE));
    const bool no_tables =
        size == PAGE_BYTES && page[HEADER_BYTES] && !page[TABLE_COUNT_AT] && !page[TABLE_COUNT_AT + 1];

    store->blank = !size || (has_magic && no_tables && !application && !format);
    if (store->blank) return KILN_OK;
    store->damaged = !(has_magic && has_id && has_table && is_current && page[JOURNAL_MODE_AT] <= 2);
    if (is_default || (has_magic && size < HEADER_BYTES)) return KILN_OK;
    if (has_magic + has_id + has_table < 2) return kiln_fail(err, KILN_UNSUPPORTED, "it is not a kiln cache");
    if (is_current || has_table) return KILN_OK;
    return kiln_fail(err, KILN_UNSUPPORTED, "it has format %u, and this kiln reads format " KILN_CACHE_FORMAT, format);
}

/* Through SQLite's own descriptor, since closing another would drop every lock that this process has on the file. */
static kiln_status recognize_file(kiln_store *store, const kiln_store_place *place, kiln_error *err) {
    uint8_t page[PAGE_BYTES] = {0};
    sqlite3_file *file = NULL;
    kiln_file_info info;
    if (!kiln_path_info(place->path, &info)) return kiln_system_error(err);
    KILN_TRY(kiln_store_check(store, sqlite3_file_control(store->db, "main", SQLITE_FCNTL_FILE_POINTER, &file), err));
    const int result = file->pMethods->xRead(file, page, PAGE_BYTES, 0);
    if (result != SQLITE_IOERR_SHORT_READ) KILN_TRY(kiln_store_check(store, result, err));
    return recognize(store, page, (size_t)info.size, place->is_default, err);
}

static kiln_status open_database(const char *name, int flags, kiln_store *store, kiln_error *err) {
    KILN_TRY(kiln_store_check(store, sqlite3_open_v2(name, &store->db, flags, NULL), err));
    sqlite3_busy_timeout(store->db, LOCK_WAIT_MILLISECONDS);
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    return KILN_OK;
}

kiln_status kiln_store_open(const kiln_store_place *place, kiln_store_mode mode, kiln_store *out, kiln_error *err) {
    *out = (kiln_store){0};
    if (place->is_default) KILN_TRY(check_private(place, err));
    kiln_file_info info;
    if (mode == KILN_STORE_CREATE && !kiln_path_info(place->path, &info)) KILN_TRY(create_file(place, err));
    if (!kiln_path_info(place->path, &info))
        return mode == KILN_STORE_UPDATE && errno == ENOENT ? KILN_OK : kiln_system_error(err);
    if (info.kind != KILN_REGULAR_FILE) return kiln_fail(err, KILN_UNSUPPORTED, "it is not a file");

    char name[sizeof place->path + 2]; /* SQLite gives meanings to names such as ":memory:" and "file:x" */
    if (!kiln_path_spell_out(place->path, name, sizeof name)) return kiln_system_error(err);
    kiln_status status =
        open_database(name, mode == KILN_STORE_READ ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE, out, err);
    if (!status) status = recognize_file(out, place, err);
    if (status) kiln_store_close(out);
    return status;
}

kiln_status kiln_store_open_memory(const void *bytes, size_t size, kiln_store *out, kiln_error *err) {
    *out = (kiln_store){.blank = true};
    kiln_status status = open_database(":memory:", SQLITE_OPEN_READWRITE, out, err);
    if (!status && bytes) {
        uint8_t page[PAGE_BYTES] = {0};
        memcpy(page, bytes, (size_t)kiln_min((int64_t)size, PAGE_BYTES));
        status = recognize(out, page, size, false, err);
        const int64_t length = (int64_t)size;
        if (!status)
            status = kiln_store_check(
                out, sqlite3_deserialize(out->db, "main", (void *)bytes, length, length, SQLITE_DESERIALIZE_READONLY),
                err);
    } else if (!status && !(status = kiln_store_begin(out, err))) {
        status = kiln_store_end(out, KILN_OK, err);
    }
    if (status) kiln_store_close(out);
    return status;
}

void kiln_store_close(kiln_store *store) {
    sqlite3_finalize(store->by_topic);
    sqlite3_close(store->db);
    *store = (kiln_store){0};
}

/* The journal guards against a killed process. After a power cut the checksums do, so nothing waits for the disk. */
kiln_status kiln_store_begin(kiln_store *store, kiln_error *err) {
    if (store->blank) KILN_TRY(kiln_store_run(store, NULL, err, "PRAGMA page_size = %d", PAGE_BYTES));
    KILN_TRY(kiln_store_run(store, NULL, err, "PRAGMA synchronous = OFF; %s BEGIN IMMEDIATE",
                            store->blank ? "PRAGMA auto_vacuum = FULL;" : ""));
    const kiln_status status = store->blank ? kiln_store_run(store, NULL, err, schema, APPLICATION_ID) : KILN_OK;
    return status ? kiln_store_end(store, status, err) : KILN_OK;
}

kiln_status kiln_store_end(kiln_store *store, kiln_status status, kiln_error *err) {
    if (!status) status = kiln_store_run(store, NULL, err, "COMMIT");
    if (status)
        sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
    else
        store->blank = false;
    return status;
}

/* A connection keeps the text encoding that it first read, and a damaged header may have named any. */
static kiln_status reconnect(kiln_store *store, kiln_error *err) {
    kiln_store fresh = {.blank = true};
    const kiln_status status =
        open_database(sqlite3_db_filename(store->db, "main"), SQLITE_OPEN_READWRITE, &fresh, err);
    kiln_store_close(status ? &fresh : store);
    if (!status) *store = fresh;
    return status;
}

kiln_status kiln_store_reset(kiln_store *store, kiln_error *err) {
    sqlite3_finalize(store->by_topic);
    store->by_topic = NULL;
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_RESET_DATABASE, 1, NULL);
    const kiln_status status = kiln_store_run(store, NULL, err, "VACUUM");
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_RESET_DATABASE, 0, NULL);
    KILN_TRY(status ? status : reconnect(store, err));
    /* A reset keeps both of these from the old header. */
    return kiln_store_run(store, NULL, err, "PRAGMA journal_mode = DELETE; PRAGMA page_size = %d; VACUUM", PAGE_BYTES);
}
