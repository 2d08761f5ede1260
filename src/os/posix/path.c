#include "os/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

const char *kiln_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t kiln_path_root(const char *path) { return *path == '/'; }
bool kiln_path_is_absolute(const char *path) { return *path == '/'; }
bool kiln_is_plain_name(const char *name, size_t length) { return !memchr(name, '\0', length); }

bool kiln_path_spell_out(const char *path, char *out, size_t size) {
    if ((size_t)snprintf(out, size, "%s%s", *path == '/' ? "" : "./", path) < size) return true;
    errno = ENAMETOOLONG;
    return false;
}

char *kiln_path_from_system(const kiln_system_char *path) { return strdup(path); }
