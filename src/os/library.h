/* Shared libraries that are loaded at run time. None is ever unloaded: drivers leave threads and exit handlers. */
#pragma once

#include "os/platform.h"

#include <stdbool.h>

#define KILN_MODULE_SUFFIX KILN_BY_SYSTEM(".so", ".dll")

/* By its path, or by a name that the system searches for. On failure it gives NULL, and `*reason` holds the system's
 * message until this thread's next call. On Windows the search is beside the caller, beside the program and in the
 * system's folder, and never in the current folder or PATH. */
void *kiln_shared_library_load(const char *name, const char **reason);
/* Whether the system's search would find it. Nothing is loaded. */
bool kiln_shared_library_exists(const char *name);
/* NULL if it has none of that name. */
void *kiln_shared_library_symbol(void *library, const char *name);

/* The path of the program or shared library that this code is linked into, with "/" between its names. Released
 * with free(); or NULL. */
char *kiln_own_binary_path(void);
