/* Finds and loads kiln's modules, and the libraries that they and the drivers need. */
#pragma once

#include "base/error.h"

typedef struct kiln_module_path {
    char text[4096];
} kiln_module_path;

/* Modules are kept in the folders of $KILN_BACKEND_PATH, then beside the file that holds the engine, then in kiln/
 * under that folder. Gives the first that has `file_name`. */
bool kiln_module_locate(const char *file_name, kiln_module_path *path);
/* Calls `visit` for each file in those folders whose name matches a pattern. A name may come more than once. */
void kiln_module_list(const char *pattern, void (*visit)(void *user, const char *file_name), void *user);

/* Looks where modules are kept, and then where the system does. The error gives the system's reason. */
kiln_status kiln_library_open(const char *file_name, void **library, kiln_error *err);
/* The same search, which loads nothing. */
bool kiln_library_exists(const char *file_name);
/* Stores a function's address in `*function`, which is a function pointer. */
kiln_status kiln_library_find(void *library, const char *name, void *function, kiln_error *err);
