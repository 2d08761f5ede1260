#include "os/library.h"

#include "os/path.h"
#include "os/windows/native.h"

#include <stdio.h>

/* Both for the library and for those that it needs. */
#define SAFE_FOLDERS (LOAD_LIBRARY_SEARCH_APPLICATION_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32)

/* Gives NULL, with the system's code in `*failure`. */
static HMODULE load_as(const char *name, DWORD flags, DWORD *failure) {
    const bool is_path = kiln_path_name(name) != name;
    wchar_t *wide = is_path ? kiln_wide_path(name) : kiln_wide_text(name);
    DWORD mode;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS | SEM_NOOPENFILEERRORBOX, &mode); /* no dialog */
    flags |= SAFE_FOLDERS | (is_path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
    const HMODULE library = wide ? LoadLibraryExW(wide, NULL, flags) : NULL;
    *failure = wide ? GetLastError() : ERROR_INVALID_NAME;
    SetThreadErrorMode(mode, NULL);
    free(wide);
    return library;
}

static HMODULE search(const char *name, DWORD flags, DWORD *failure) {
    char *own = kiln_path_name(name) == name ? kiln_own_binary_path() : NULL;
    const size_t size = own ? strlen(own) + strlen(name) + 1 : 0;
    char *beside = own ? malloc(size) : NULL;
    if (beside) snprintf(beside, size, "%.*s%s", (int)(kiln_path_name(own) - own), own, name);
    const HMODULE library = beside ? load_as(beside, flags, failure) : NULL;
    free(beside);
    free(own);
    return library ? library : load_as(name, flags, failure);
}

void *kiln_shared_library_load(const char *name, const char **reason) {
    static _Thread_local char message[512];
    DWORD failure;
    const HMODULE library = search(name, 0, &failure);
    *reason = library ? NULL : message;
    if (library) return library;
    const char *cause = "it does not load";
    if (failure == ERROR_MOD_NOT_FOUND) cause = "it, or a library that it needs, was not found";
    if (failure == ERROR_PROC_NOT_FOUND) cause = "a library that it needs is too old";
    if (failure == ERROR_BAD_EXE_FORMAT) cause = "it is no library for 64-bit Windows";
    snprintf(message, sizeof message, "%.400s: %s (error %lu)", name, cause, failure);
    return NULL;
}

bool kiln_shared_library_exists(const char *name) {
    const HMODULE file = search(name, LOAD_LIBRARY_AS_DATAFILE, &(DWORD){0});
    if (file) FreeLibrary(file);
    return file;
}

void *kiln_shared_library_symbol(void *library, const char *name) { return (void *)GetProcAddress(library, name); }

char *kiln_own_binary_path(void) {
    static char marker;
    HMODULE own;
    const DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    return GetModuleHandleExW(flags, (void *)&marker, &own) ? kiln_module_file(own) : NULL;
}
