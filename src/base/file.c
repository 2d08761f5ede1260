#include "base/file.h"

#include "base/hash.h"
#include "os/file.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A descriptor follows a file that is renamed. A model may have a file for each tensor, so the rest go by path. */
enum { MOST_DESCRIPTORS = 64 };
static atomic_int descriptors_kept;

/* What a file was like when it was mapped. */
struct kiln_file_watch {
    char *path;
    int descriptor; /* -1 if none is kept */
    kiln_file_info info;
    kiln_hash sample;
    int64_t mapped_at;       /* in seconds since 1970 */
    _Atomic int64_t checked; /* the file's `changed` time when the sample last matched */
};

/* A hash of evenly spaced parts. They are read through the descriptor, so that they take no memory. */
static kiln_hash hash_sample(int descriptor, uint64_t size) {
    enum { PARTS = 8, PART_BYTES = 512 };
    kiln_hash hash = {0};
    for (uint64_t part = 0; part < PARTS; part++) {
        char bytes[PART_BYTES] = {0};
        const uint64_t offset = size > PART_BYTES ? (size - PART_BYTES) / (PARTS - 1) * part : 0;
        kiln_file_read_at(descriptor, bytes, sizeof bytes, offset);
        kiln_hash_add(&hash, bytes, sizeof bytes);
    }
    return hash;
}

static kiln_status map_descriptor(const char *path, int descriptor, kiln_mapped_file *out, kiln_error *err) {
    kiln_file_info info;
    if (!kiln_file_get_info(descriptor, &info)) return kiln_system_error(err);
    if (info.kind == KILN_FOLDER) return kiln_fail(err, KILN_IO_ERROR, "it is a folder, not a file");
    if (info.kind != KILN_REGULAR_FILE) return kiln_fail(err, KILN_IO_ERROR, "it is not a regular file");
    if (!info.size) return KILN_OK;
    if (!(out->data = kiln_map_pages(descriptor, (size_t)info.size))) return kiln_system_error(err);
    out->size = (size_t)info.size;
    struct kiln_file_watch *watch = out->watch = malloc(sizeof *watch);
    if (!watch) return kiln_out_of_memory(err);
    *watch = (struct kiln_file_watch){.path = kiln_path_resolve(path),
                                      .descriptor = -1,
                                      .info = info,
                                      .sample = hash_sample(descriptor, info.size),
                                      .mapped_at = time(NULL),
                                      .checked = info.changed};
    /* /proc/self/fd/N of a removed file has no other name. */
    return watch->path || (watch->path = strdup(path)) ? KILN_OK : kiln_out_of_memory(err);
}

/* Takes over the descriptor, which is -1 if opening failed. */
static kiln_status map_opened(const char *path, int descriptor, kiln_mapped_file *out, kiln_error *err) {
    *out = (kiln_mapped_file){0};
    if (descriptor < 0) return kiln_system_error(err);
    const kiln_status status = map_descriptor(path, descriptor, out, err);
    if (status) kiln_file_unmap(out);
    if (!status && out->watch && descriptors_kept < MOST_DESCRIPTORS) {
        descriptors_kept++;
        out->watch->descriptor = descriptor;
    } else {
        kiln_file_close(descriptor);
    }
    return status;
}

kiln_status kiln_file_map(const char *path, kiln_mapped_file *out, kiln_error *err) {
    return map_opened(path, kiln_file_open(path, KILN_OPEN_READ), out, err);
}

kiln_status kiln_file_map_descriptor(int descriptor, kiln_mapped_file *out, kiln_error *err) {
    return map_opened("the descriptor's file", kiln_file_duplicate(descriptor), out, err);
}

/* A file's times are coarse, so one that was written just now may be written again and keep them. */
bool kiln_file_identify(const kiln_mapped_file *file, kiln_hash *out) {
    enum { SETTLED_SECONDS = 3 };
    const kiln_file_info *info = file->watch ? &file->watch->info : NULL;
    if (!info || file->watch->mapped_at - info->changed / 1000000000 < SETTLED_SECONDS) return false;
    const uint64_t facts[] = {info->volume, info->number, info->size, (uint64_t)info->modified,
                              (uint64_t)info->changed};
    *out = file->watch->sample;
    kiln_hash_add(out, facts, sizeof facts);
    return true;
}

/* A daemon may have closed the descriptor, and given its number to another file. */
static bool inspect_descriptor(const struct kiln_file_watch *watch, kiln_file_info *now) {
    return watch->descriptor >= 0 && kiln_file_get_info(watch->descriptor, now) && kiln_is_same_file(now, &watch->info);
}

void kiln_file_unmap(kiln_mapped_file *file) {
    if (file->data) kiln_unmap_pages(file->data, file->size);
    if (file->watch) {
        if (inspect_descriptor(file->watch, &(kiln_file_info){0})) kiln_file_close(file->watch->descriptor);
        if (file->watch->descriptor >= 0) descriptors_kept--;
        free(file->watch->path);
        free(file->watch);
    }
    *file = (kiln_mapped_file){0};
}

static bool is_intact(struct kiln_file_watch *watch) {
    kiln_file_info now;
    const bool is_open = inspect_descriptor(watch, &now);
    if (!is_open && !(kiln_path_info(watch->path, &now) && kiln_is_same_file(&now, &watch->info))) return true;
    if (now.size != watch->info.size || now.modified != watch->info.modified) return false;
    if (now.changed == watch->checked) return true;
    /* Either it was renamed, linked or given new permissions, or its writer set the time back, as `cp -p` does. */
    const int descriptor = is_open ? watch->descriptor : kiln_file_open(watch->path, KILN_OPEN_READ);
    if (descriptor < 0) return true;
    const bool matches = kiln_hash_equal(hash_sample(descriptor, now.size), watch->sample);
    if (!is_open) kiln_file_close(descriptor);
    if (matches) watch->checked = now.changed;
    return matches;
}

kiln_status kiln_file_check_unchanged(const kiln_mapped_file *file, kiln_error *err) {
    if (!file->watch || is_intact(file->watch)) return KILN_OK;
    return kiln_fail(err, KILN_IO_ERROR, "\"%s\" was written to after the model was loaded; load the model again",
                     file->watch->path);
}

void kiln_file_evict(const kiln_mapped_file *file, const uint8_t *start, size_t size) {
    if (!file->watch) return;
    const size_t around = 2 << 20; /* a page fault brings in up to this much */
    const size_t offset = (size_t)(start - file->data), begin = offset < around ? 0 : (offset / around - 1) * around;
    const size_t end = offset + size + around;
    kiln_evict_pages(file->data + begin, (end < file->size ? end : file->size) - begin);
}

void kiln_file_copy(const kiln_mapped_file *file, void *to, const void *from, size_t size) {
    const size_t most = 2 << 20;
    for (size_t done = 0; done < size; done += most) {
        const uint8_t *chunk = (const uint8_t *)from + done;
        memcpy((char *)to + done, chunk, size - done < most ? size - done : most);
        if (file && size > most) kiln_file_evict(file, chunk, 0);
    }
}
