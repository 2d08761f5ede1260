#include "base/module.h"

#include "base/math.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static kiln_module_path engine_folder;

static void find_engine_folder(void) {
    Dl_info engine, program;
    if (!dladdr(&engine_folder, &engine)) return;
    /* For the program itself, dladdr() gives argv[0], which need not be a path. */
    const void *program_headers = (const void *)getauxval(AT_PHDR); /* NOLINT(performance-no-int-to-ptr) */
    const bool in_program = dladdr(program_headers, &program) && program.dli_fbase == engine.dli_fbase;
    char *file = realpath(in_program ? "/proc/self/exe" : engine.dli_fname, NULL);
    if (file) snprintf(engine_folder.text, sizeof engine_folder.text, "%.*s", (int)(strrchr(file, '/') - file), file);
    free(file);
}

/* The folder at `index` in the order of search; false past the end. It is empty for an entry to pass over. */
static bool module_folder(int index, kiln_module_path *folder) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_engine_folder);
    const char *list = getauxval(AT_SECURE) ? NULL : getenv("KILN_BACKEND_PATH");
    for (; list && *list; index--) {
        const size_t length = strcspn(list, ":");
        if (!index) return snprintf(folder->text, sizeof folder->text, "%.*s", (int)length, list) >= 0;
        list += length + (list[length] == ':');
    }
    if (index > 1 || !engine_folder.text[0]) return false;
    return snprintf(folder->text, sizeof folder->text, "%.4000s%s", engine_folder.text, index ? "/kiln" : "") >= 0;
}

bool kiln_module_locate(const char *file_name, kiln_module_path *path) {
    kiln_module_path folder;
    for (int i = 0; module_folder(i, &folder); i++) {
        const int length = snprintf(path->text, sizeof path->text, "%s/%s", folder.text, file_name);
        if (folder.text[0] && (size_t)length < sizeof path->text && !access(path->text, F_OK)) return true;
    }
    return false;
}

static void list_folder(const char *path, const char *pattern, void (*visit)(void *, const char *), void *user) {
    struct dirent **entries = NULL;
    const int count = scandir(path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (!fnmatch(pattern, entries[i]->d_name, 0)) visit(user, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
}

void kiln_module_list(const char *pattern, void (*visit)(void *user, const char *file_name), void *user) {
    kiln_module_path folder;
    for (int i = 0; module_folder(i, &folder); i++) list_folder(folder.text, pattern, visit, user);
}

kiln_status kiln_library_open(const char *file_name, void **library, kiln_error *err) {
    kiln_module_path path;
    *library = dlopen(kiln_module_locate(file_name, &path) ? path.text : file_name, RTLD_NOW | RTLD_LOCAL);
    return *library ? KILN_OK : kiln_fail(err, KILN_UNAVAILABLE, "%s", dlerror());
}

bool kiln_library_exists(const char *file_name) {
    kiln_module_path path;
    if (kiln_module_locate(file_name, &path)) return true;
    dlerror();
    /* The loader searches as usual, and for a library that is there but not loaded it reports no error. */
    return dlopen(file_name, RTLD_LAZY | RTLD_NOLOAD) || !dlerror();
}

kiln_status kiln_library_find(void *library, const char *name, void *function, kiln_error *err) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address ? KILN_OK : kiln_fail(err, KILN_UNAVAILABLE, "it has no function %s", name);
}

static void note_match(void *found, const char *file_name) {
    (void)file_name;
    *(bool *)found = true;
}

bool kiln_system_may_have_gpu(void) {
    /* DRM, NVIDIA, AMD's compute driver, WSL, and the vendors' drivers of phones and boards. */
    static const char *const nodes[] = {"dri", "nv[igh]*", "kfd", "dxg", "mali*", "kgsl*", "galcore", "pvr*"};
    bool found = access("/dev", R_OK) != 0; /* Android's apps may not look */
    for (size_t i = 0; i < KILN_COUNT(nodes) && !found; i++) list_folder("/dev", nodes[i], note_match, &found);
    return found;
}
