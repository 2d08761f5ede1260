/* Files that are mapped into memory. */
#pragma once

#include "base/error.h"
#include "base/hash.h"

/* A whole file in read-only memory. */
typedef struct kiln_mapped_file {
    const uint8_t *data;
    size_t size;
    struct kiln_file_watch *watch; /* NULL if the bytes are not a file's */
} kiln_mapped_file;

/* The error gives the system's reason alone; the caller names the file. */
kiln_status kiln_file_map(const char *path, kiln_mapped_file *out, kiln_error *err);
/* The same for a file that is open. The descriptor stays the caller's. */
kiln_status kiln_file_map_descriptor(int descriptor, kiln_mapped_file *out, kiln_error *err);
void kiln_file_unmap(kiln_mapped_file *file);
/* Fails, naming the file, if it has been written to since it was mapped: the mapping then shows other bytes, and
 * reading past a new end raises SIGBUS. A file that was renamed, removed or replaced by another is still intact. */
kiln_status kiln_file_check_unchanged(const kiln_mapped_file *file, kiln_error *err);
/* Frees the memory behind a part of the file and its surroundings, which is read again if it is touched. Bytes that are
 * not a file's stay. */
void kiln_file_evict(const kiln_mapped_file *file, const uint8_t *start, size_t size);

/* memcpy() that evicts as it goes, so that a large part of a file is never in memory twice. `file` may be NULL. */
void kiln_file_copy(const kiln_mapped_file *file, void *to, const void *from, size_t size);

/* A hash that is the same for two mappings only if they show the same bytes. False if there is none. */
bool kiln_file_identify(const kiln_mapped_file *file, kiln_hash *out);
