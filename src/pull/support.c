#include "pull/internal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { TICK_MS = 50 };

kiln_status pull_format(kiln_path *out, kiln_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t length = (size_t)vsnprintf(out->text, sizeof out->text, format, arguments);
    va_end(arguments);
    return length < sizeof out->text ? KILN_OK : kiln_fail(err, KILN_INVALID_ARGUMENT, "a path or address is too long");
}

kiln_status pull_make_parents(const char *path, kiln_error *err) {
    return kiln_make_parent_folders(path, false) ? KILN_OK : pull_file_error(err, path);
}

bool pull_report(const kiln_pull_options *options, const char *file, uint64_t bytes, uint64_t total) {
    return !options->progress || options->progress(options->user, file, bytes, total);
}

kiln_status pull_pause(const kiln_pull_options *options, const char *file, uint64_t bytes, long milliseconds,
                       kiln_error *err) {
    for (; milliseconds > 0; milliseconds -= TICK_MS) {
        if (!pull_report(options, file, bytes, 0)) return kiln_fail(err, KILN_CANCELLED, "cancelled");
        kiln_sleep(TICK_MS / 1000.0);
    }
    return KILN_OK;
}
