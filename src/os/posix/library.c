#include "os/library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/auxv.h>

void *kiln_shared_library_load(const char *name, const char **reason) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    *reason = library ? NULL : dlerror();
    return library;
}

bool kiln_shared_library_exists(const char *name) {
    dlerror();
    /* The loader searches as usual, and for a library that is there but not loaded it reports no error. */
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) || !dlerror();
}

void *kiln_shared_library_symbol(void *library, const char *name) { return dlsym(library, name); }

char *kiln_own_binary_path(void) {
    static char marker;
    Dl_info own, program;
    if (!dladdr(&marker, &own)) return NULL;
    /* For the program itself, dladdr() gives argv[0], which need not be a path. */
    const void *program_headers = (const void *)getauxval(AT_PHDR); /* NOLINT(performance-no-int-to-ptr) */
    const bool in_program = dladdr(program_headers, &program) && program.dli_fbase == own.dli_fbase;
    return realpath(in_program ? "/proc/self/exe" : own.dli_fname, NULL);
}
