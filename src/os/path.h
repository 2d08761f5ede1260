/* How paths are spelled. Every system takes "/" between names, and kiln writes that. Failures are as in file.h. */
#pragma once

#include "os/platform.h"

#include <stdbool.h>
#include <stddef.h>

#define KILN_PATH_SEPARATORS KILN_BY_SYSTEM("/", "/\\")
/* Between the folders of a list such as PATH. */
#define KILN_LIST_SEPARATOR KILN_BY_SYSTEM(":", ";")

/* What follows the last separator, or the drive. */
const char *kiln_path_name(const char *path);
/* The length of the "/", "C:\" or "\\server\share\" that it begins with; or 0. */
size_t kiln_path_root(const char *path);
/* Whether it means the same in every current folder. */
bool kiln_path_is_absolute(const char *path);
/* Whether a name that has no "/" can only mean a file of that very name. On Windows "NUL", "a:b" and "a." do not. */
bool kiln_is_plain_name(const char *name, size_t length);

/* Spells it for a library that opens the file itself, so that it cannot be taken for a URI, and may be long. */
bool kiln_path_spell_out(const char *path, char *out, size_t size);

/* The characters of the system's own paths. */
typedef KILN_BY_SYSTEM(char, wchar_t) kiln_system_char;
/* As UTF-8, released with free(). */
char *kiln_path_from_system(const kiln_system_char *path);
