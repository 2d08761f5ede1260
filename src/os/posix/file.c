#include "os/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static kiln_file_kind kind_of(mode_t mode) {
    if (S_ISREG(mode)) return KILN_REGULAR_FILE;
    if (S_ISDIR(mode)) return KILN_FOLDER;
    return S_ISLNK(mode) ? KILN_SYMBOLIC_LINK : KILN_SPECIAL_FILE;
}

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static bool describe(const struct stat *native, kiln_file_info *out) {
    *out = (kiln_file_info){
        .kind = kind_of(native->st_mode),
        .size = (uint64_t)native->st_size,
        .volume = native->st_dev,
        .number = native->st_ino,
        .modified = nanoseconds(native->st_mtim),
        .changed = nanoseconds(native->st_ctim),
        .permissions = native->st_mode & 0777,
        .owner = native->st_uid,
    };
    return true;
}

bool kiln_is_own_file(const kiln_file_info *info) { return info->owner == geteuid(); }

bool kiln_path_info(const char *path, kiln_file_info *out) {
    struct stat native;
    return !stat(path, &native) && describe(&native, out);
}

bool kiln_link_info(const char *path, kiln_file_info *out) {
    struct stat native;
    return !lstat(path, &native) && describe(&native, out);
}

bool kiln_path_exists(const char *path) { return !access(path, F_OK); }

bool kiln_path_is(const char *path, kiln_file_kind kind) {
    kiln_file_info info;
    return kiln_path_info(path, &info) && info.kind == kind;
}

char *kiln_path_resolve(const char *path) {
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? strdup(resolved) : NULL;
}

bool kiln_path_set_permissions(const char *path, unsigned permissions) { return !chmod(path, permissions); }
bool kiln_path_rename(const char *from, const char *to) { return !rename(from, to); }
bool kiln_path_remove(const char *path) { return !remove(path); }

bool kiln_make_parent_folders(const char *path, bool is_private) {
    char *folder = strdup(path);
    bool made = folder;
    for (char *slash = folder; made && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        made = kiln_path_exists(folder) || !mkdir(folder, is_private ? 0700 : 0777) || errno == EEXIST;
        *slash = '/';
    }
    free(folder);
    return made;
}

bool kiln_list_folder(const char *path, const char *pattern, void (*visit)(void *user, const char *name), void *user) {
    struct dirent **entries = NULL;
    const int count = scandir(path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && !fnmatch(pattern, name, 0)) visit(user, name);
        free(entries[i]);
    }
    free(entries);
    return count >= 0;
}

int kiln_file_open(const char *path, unsigned flags) {
    int native = O_CLOEXEC | O_NONBLOCK | (flags & KILN_OPEN_WRITE ? O_RDWR : O_RDONLY);
    if (flags & KILN_OPEN_CREATE) native |= O_CREAT;
    if (flags & KILN_OPEN_EXCLUSIVE) native |= O_EXCL;
    if (flags & KILN_OPEN_NO_LINK) native |= O_NOFOLLOW;
    return open(path, native, flags & KILN_OPEN_PRIVATE ? 0600 : 0666);
}

bool kiln_file_close(int descriptor) { return !close(descriptor); }

bool kiln_file_get_info(int descriptor, kiln_file_info *out) {
    struct stat native;
    return !fstat(descriptor, &native) && describe(&native, out);
}

int64_t kiln_file_read_at(int descriptor, void *bytes, size_t size, uint64_t offset) {
    size_t done = 0;
    while (done < size) {
        const ssize_t count = pread(descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (!count) break;
        if (count < 0 && errno != EINTR) return -1;
        if (count > 0) done += (size_t)count;
    }
    return (int64_t)done;
}

bool kiln_file_write_at(int descriptor, const void *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = pwrite(descriptor, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR) return false;
        if (count > 0) done += (size_t)count;
    }
    return true;
}

bool kiln_file_truncate(int descriptor, uint64_t size) { return !ftruncate(descriptor, (off_t)size); }
bool kiln_file_sync(int descriptor) { return !fsync(descriptor); }

bool kiln_file_lock(int descriptor, bool wait) {
    while (flock(descriptor, wait ? LOCK_EX : LOCK_EX | LOCK_NB))
        if (errno != EINTR) return false;
    return true;
}

void kiln_file_unlock(int descriptor) { flock(descriptor, LOCK_UN); }

int kiln_file_duplicate(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }

const void *kiln_map_pages(int descriptor, size_t size) {
    const void *start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    return start == MAP_FAILED ? NULL : start;
}

void kiln_unmap_pages(const void *start, size_t size) { munmap((void *)start, size); }
void kiln_evict_pages(const void *start, size_t size) { madvise((void *)start, size, MADV_DONTNEED); }

int kiln_stream_descriptor(FILE *stream) { return fileno(stream); }
bool kiln_stream_is_terminal(FILE *stream) { return isatty(fileno(stream)); }
