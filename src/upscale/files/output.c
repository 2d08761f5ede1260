#include "upscale/files/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static kiln_status read_rest(FILE *file, uint8_t **bytes, size_t *size, kiln_error *err) {
    for (size_t capacity = 1 << 16; !feof(file); capacity *= 2) {
        uint8_t *grown = realloc(*bytes, capacity);
        if (!grown) return kiln_out_of_memory(err);
        *bytes = grown;
        *size += fread(grown + *size, 1, capacity - *size, file);
        if (ferror(file)) return kiln_system_error(err);
        if (!up_format_of(grown, *size)) break; /* it may be huge, and its beginning says enough */
    }
    return KILN_OK;
}

kiln_status up_read_file(const char *path, uint8_t **bytes, size_t *size, kiln_error *err) {
    *bytes = NULL;
    *size = 0;
    FILE *file = fopen(path, "rbe");
    if (!file) return kiln_system_error(err);
    const kiln_status status = read_rest(file, bytes, size, err);
    fclose(file);
    return status;
}

/* A folder that cannot be made shows when the file is opened; but only its own error says why. */
static kiln_status make_folders(char *path, kiln_error *err) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        const bool exists = !access(path, F_OK) || !mkdir(path, ACCESSPERMS) || errno == EEXIST;
        *slash = '/';
        if (!exists) return kiln_system_error(err);
    }
    return KILN_OK;
}

/* The lock keeps two processes off one draft. The one that waited may find it renamed, and starts again. Where files
 * cannot be locked, the draft is used without. */
static kiln_status open_draft(up_output *output, kiln_error *err) {
    for (;;) {
        const int descriptor = open(output->draft, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, DEFFILEMODE);
        if (descriptor < 0) return kiln_system_error(err);
        struct stat held, named;
        while (flock(descriptor, LOCK_EX) && errno == EINTR) continue;
        const bool is_current =
            !fstat(descriptor, &held) && !stat(output->draft, &named) && held.st_ino == named.st_ino;
        if (is_current && (!held.st_size || !ftruncate(descriptor, 0)) && (output->file = fdopen(descriptor, "w+")))
            return KILN_OK;
        const kiln_status status = is_current ? kiln_system_error(err) : KILN_OK;
        close(descriptor);
        KILN_TRY(status);
    }
}

kiln_status up_output_open(up_output *output, const char *path, kiln_error *err) {
    struct stat existing;
    const bool exists = !stat(path, &existing);
    if (exists && !S_ISREG(existing.st_mode))
        return kiln_fail(err, KILN_IO_ERROR, "it exists, and is not a plain file");
    if (!(output->path = exists ? realpath(path, NULL) : strdup(path))) return kiln_system_error(err);
    KILN_TRY(make_folders(output->path, err));
    const char *slash = strrchr(output->path, '/'), *name = slash ? slash + 1 : output->path;
    output->draft = kiln_format("%.*s.kiln-%016" PRIx64 ".part", (int)(name - output->path), output->path,
                                (uint64_t)XXH3_64bits(name, strlen(name)));
    if (!output->draft) return kiln_out_of_memory(err);
    KILN_TRY(open_draft(output, err));
    if (exists) fchmod(fileno(output->file), (existing.st_mode & ACCESSPERMS) | S_IRUSR | S_IWUSR);
    return KILN_OK;
}

kiln_status up_output_commit(up_output *output, kiln_error *err) {
    /* What is replaced may be the only copy, so its successor reaches the disk first. Closing a duplicate brings out
     * the errors that network file systems report late, and keeps the lock. */
    const int descriptor = fileno(output->file);
    const bool replaces = !access(output->path, F_OK);
    if (fflush(output->file) || (replaces && fsync(descriptor)) || close(dup(descriptor)) ||
        rename(output->draft, output->path))
        return kiln_system_error(err);
    fclose(output->file);
    output->file = NULL;
    return KILN_OK;
}

void up_output_close(up_output *output) {
    if (output->file) {
        unlink(output->draft);
        fclose(output->file);
    }
    free(output->path);
    free(output->draft);
    *output = (up_output){0};
}

up_stamp up_read_stamp(const char *path, const up_codec *codec) {
    up_stamp stamp = {0};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return stamp;
    const off_t length = sizeof stamp.text - 1, at = lseek(descriptor, 0, SEEK_END) - codec->bytes_after_stamp - length;
    const bool found = pread(descriptor, stamp.text, (size_t)length, at) == length &&
                       !strncmp(stamp.text, UP_STAMP_PREFIX, strlen(UP_STAMP_PREFIX));
    close(descriptor);
    return found ? stamp : (up_stamp){0};
}
