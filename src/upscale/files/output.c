#include "upscale/files/output.h"

#include "os/stream.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

/* ---- Whose file it is ---- */

/* The format's own ending follows the stamp. */
static size_t bytes_after_stamp(const char *head) {
    if (!memcmp(head, "\x89PNG", 4)) return 16;
    return !memcmp(head, "\xff\xd8", 2) || !memcmp(head, "GIF", 3) ? 2 : 0;
}

bool up_read_stamp(const char *path, up_stamp *whole) {
    enum { LENGTH = sizeof whole->text - 1, PREFIX = sizeof UP_STAMP_PREFIX - 1 };
    char head[4] = {0}, tail[LENGTH + 16] = {0};
    kiln_file_info info;
    *whole = (up_stamp){0};
    const int descriptor = kiln_file_open(path, KILN_OPEN_READ);
    if (descriptor < 0) return false;
    kiln_file_read_at(descriptor, head, sizeof head, 0);
    const size_t size = LENGTH + bytes_after_stamp(head);
    if (kiln_file_get_info(descriptor, &info) && info.size >= size)
        kiln_file_read_at(descriptor, tail, size, info.size - size);
    kiln_file_close(descriptor);
    if (!memcmp(tail, UP_STAMP_PREFIX, PREFIX)) memcpy(whole->text, tail, LENGTH);
    for (size_t at = 0; at + PREFIX <= size; at++)
        if (!memcmp(tail + at, UP_STAMP_PREFIX, PREFIX)) return true;
    return false;
}

static kiln_status check_folders(const up_target *target, kiln_error *err) {
    for (const char *slash = target->chosen; (slash = strchr(slash, '/')); slash++) {
        const int length = (int)(slash - target->path);
        char *folder = kiln_format("%.*s", length, target->path);
        if (!folder) return kiln_out_of_memory(err);
        kiln_file_info info;
        const bool exists = kiln_link_info(folder, &info);
        free(folder);
        if (!exists || info.kind == KILN_FOLDER) continue;
        return kiln_fail(err, KILN_IO_ERROR, "its output belongs in \"%.*s\", which is %s", length, target->path,
                         info.kind == KILN_SYMBOLIC_LINK ? "a link that kiln does not follow" : "not a folder");
    }
    return KILN_OK;
}

kiln_status up_target_check(const up_target *target, kiln_error *err) {
    const char *path = target->path;
    kiln_file_info info;
    if (target->chosen) KILN_TRY(check_folders(target, err));
    if (!(target->chosen ? kiln_link_info(path, &info) : kiln_path_info(path, &info))) return KILN_OK;
    if (info.kind == KILN_FOLDER || info.kind == KILN_SPECIAL_FILE)
        return kiln_fail(err, KILN_IO_ERROR, "\"%s\" exists, and is not a plain file", path);
    if (!target->chosen || target->force) return KILN_OK;
    if (info.kind == KILN_SYMBOLIC_LINK)
        return kiln_fail(err, KILN_IO_ERROR, "\"%s\" is a link, so it stays; --force replaces it", path);
    if (up_read_stamp(path, &(up_stamp){0})) return KILN_OK;
    return kiln_fail(err, KILN_IO_ERROR, "\"%s\" was not made by kiln, so it stays; --force replaces it", path);
}

/* ---- Temporary files ---- */

bool up_is_draft(const char *name) { return !strncmp(name, ".kiln-", 6) && !strcmp(up_ending_of(name), "part"); }

/* Waits for the file's lock, and yields whether it still has that name. Where files cannot be locked, it goes without.
 */
static bool lock_as(int descriptor, const char *path) {
    kiln_file_info held, named;
    kiln_file_lock(descriptor, true);
    return kiln_file_get_info(descriptor, &held) && kiln_link_info(path, &named) && kiln_is_same_file(&held, &named);
}

/* What has a temporary file's name is never written to, since it may be a link to another file. If another process is
 * at work on it, this waits for that. */
static bool clear_away(const char *temporary) {
    const int descriptor = kiln_file_open(temporary, KILN_OPEN_WRITE | KILN_OPEN_NO_LINK);
    const bool is_left_over = descriptor < 0 ? errno != ENOENT && errno != EISDIR : lock_as(descriptor, temporary);
    const bool is_folder = descriptor < 0 && errno == EISDIR;
    const bool cleared = !is_folder && (!is_left_over || kiln_path_remove(temporary) || errno == ENOENT);
    if (descriptor >= 0) kiln_file_close(descriptor);
    return cleared;
}

static kiln_status open_temporary(up_output *output, kiln_error *err) {
    for (;;) {
        const int descriptor =
            kiln_file_open(output->temporary, KILN_OPEN_WRITE | KILN_OPEN_CREATE | KILN_OPEN_EXCLUSIVE);
        if (descriptor < 0) {
            if (errno == EEXIST && clear_away(output->temporary)) continue;
            return kiln_system_error(err);
        }
        const bool is_ours = lock_as(descriptor, output->temporary);
        if (is_ours && (output->file = kiln_stream_from_descriptor(descriptor))) return KILN_OK;
        kiln_file_close(descriptor);
        if (is_ours) return kiln_out_of_memory(err);
    }
}

kiln_status up_output_open(up_output *output, const up_target *target, kiln_error *err) {
    const bool follows_link = !target->chosen && kiln_path_exists(target->path);
    output->target = target;
    output->path = follows_link ? kiln_path_resolve(target->path) : kiln_format("%s", target->path);
    if (!output->path || !kiln_make_parent_folders(output->path, false)) return kiln_system_error(err);
    const char *name = up_name_of(output->path);
    output->temporary = kiln_format("%.*s.kiln-%016" PRIx64 ".part", (int)(name - output->path), output->path,
                                    (uint64_t)XXH3_64bits(name, strlen(name)));
    if (!output->temporary) return kiln_out_of_memory(err);
    KILN_TRY(open_temporary(output, err));
    kiln_file_info old;
    const unsigned owner_may_write = 0600;
    if (kiln_link_info(output->path, &old) && old.kind == KILN_REGULAR_FILE)
        kiln_path_set_permissions(output->temporary, old.permissions | owner_may_write);
    return KILN_OK;
}

kiln_status up_output_commit(up_output *output, const int64_t *modified, kiln_error *err) {
    if (!kiln_stream_flush(output->file)) return kiln_system_error(err);
    if (modified) kiln_stream_set_modified(output->file, *modified); /* some network file systems refuse */
    /* What is replaced may be the only copy, so its successor reaches the disk first. */
    if (kiln_path_exists(output->path) && !kiln_file_sync(kiln_stream_descriptor(output->file)))
        return kiln_system_error(err);
    KILN_TRY(up_target_check(output->target, err)); /* again: hours may have passed */
    if (!kiln_path_rename(output->temporary, output->path)) return kiln_system_error(err);
    fclose(output->file);
    output->file = NULL;
    return KILN_OK;
}

void up_output_close(up_output *output) {
    if (output->file) {
        kiln_path_remove(output->temporary);
        fclose(output->file);
    }
    free(output->path);
    free(output->temporary);
    *output = (up_output){0};
}
