/* Files, folders and paths. Paths are UTF-8. A function that fails returns false, NULL or -1, with the cause in errno.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef enum kiln_file_kind { KILN_REGULAR_FILE, KILN_FOLDER, KILN_SYMBOLIC_LINK, KILN_SPECIAL_FILE } kiln_file_kind;

typedef struct kiln_file_info {
    kiln_file_kind kind;
    uint64_t size;
    uint64_t volume, number; /* together they identify the file */
    int64_t modified;        /* in nanoseconds since 1970 */
    int64_t changed;         /* the same for the contents or the attributes, which no program can set back */
    unsigned permissions;    /* on Windows, 0600 or 0400 */
    unsigned owner;
} kiln_file_info;

static inline bool kiln_is_same_file(const kiln_file_info *a, const kiln_file_info *b) {
    return a->volume == b->volume && a->number == b->number;
}

/* Whether it belongs to this process's user. Always so on Windows, where access lists guard the user's folders. */
bool kiln_is_own_file(const kiln_file_info *info);

/* ---- By path ---- */

bool kiln_path_info(const char *path, kiln_file_info *out);
/* The same, but of a symbolic link itself rather than its target. */
bool kiln_link_info(const char *path, kiln_file_info *out);
bool kiln_path_exists(const char *path);
bool kiln_path_is(const char *path, kiln_file_kind kind);
/* The absolute path with no links in it, and "/" between its names; released with free(). */
char *kiln_path_resolve(const char *path);
bool kiln_path_set_permissions(const char *path, unsigned permissions);
/* Replaces `to` atomically. */
bool kiln_path_rename(const char *from, const char *to);
/* A file, a link or an empty folder. */
bool kiln_path_remove(const char *path);

/* Makes the folders that lead to `path`, but not `path` itself. Private ones are for their owner alone. */
bool kiln_make_parent_folders(const char *path, bool is_private);
/* Calls `visit` with each name in a folder that matches a pattern, in order, without "." and "..". A "*" in the pattern
 * stands for any text. */
bool kiln_list_folder(const char *path, const char *pattern, void (*visit)(void *user, const char *name), void *user);

/* ---- By descriptor ---- */

enum {
    KILN_OPEN_READ = 0,
    KILN_OPEN_WRITE = 1, /* and read */
    KILN_OPEN_CREATE = 2,
    KILN_OPEN_EXCLUSIVE = 4, /* fails with EEXIST if the name is taken */
    KILN_OPEN_PRIVATE = 8,   /* a new file is for its owner alone */
    KILN_OPEN_NO_LINK = 16,  /* fails if the name is a symbolic link */
};

/* Child processes do not inherit the descriptor, and opening a FIFO does not wait for its other end. */
int kiln_file_open(const char *path, unsigned flags);
bool kiln_file_close(int descriptor);
bool kiln_file_get_info(int descriptor, kiln_file_info *out);
/* The number of bytes read, which is below `size` only at the end of the file. */
int64_t kiln_file_read_at(int descriptor, void *bytes, size_t size, uint64_t offset);
bool kiln_file_write_at(int descriptor, const void *bytes, size_t size, uint64_t offset);
bool kiln_file_truncate(int descriptor, uint64_t size);
/* Waits until the contents are on the disk. */
bool kiln_file_sync(int descriptor);
/* An exclusive advisory lock. Without `wait`, it fails with EWOULDBLOCK if another holds it. */
bool kiln_file_lock(int descriptor, bool wait);
void kiln_file_unlock(int descriptor);

/* Another descriptor of the same open file, which child processes do not inherit; or -1. */
int kiln_file_duplicate(int descriptor);

/* ---- Read-only mappings, which outlive their descriptors ---- */

const void *kiln_map_pages(int descriptor, size_t size);
void kiln_unmap_pages(const void *start, size_t size);
/* Frees the memory behind whole pages of a mapping. They are read again if they are touched. */
void kiln_evict_pages(const void *start, size_t size);

/* ---- Streams ---- */

int kiln_stream_descriptor(FILE *stream);
bool kiln_stream_is_terminal(FILE *stream);
