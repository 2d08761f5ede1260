#include "base/module.h"

#include "os/file.h"
#include "os/library.h"
#include "os/path.h"
#include "os/system.h"
#include "os/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_module_path engine_folder;

static void find_engine_folder(void) {
    char *file = kiln_own_binary_path();
    if (file) snprintf(engine_folder.text, sizeof engine_folder.text, "%.*s", (int)(strrchr(file, '/') - file), file);
    free(file);
}

/* The folder at `index` in the order of search; false past the end. It is empty for an entry to pass over. */
static bool module_folder(int index, kiln_module_path *folder) {
    static kiln_once once;
    kiln_call_once(&once, find_engine_folder);
    const char *list = kiln_setting("KILN_BACKEND_PATH");
    for (; list && *list; index--) {
        const size_t length = strcspn(list, KILN_LIST_SEPARATOR);
        if (!index) return snprintf(folder->text, sizeof folder->text, "%.*s", (int)length, list) >= 0;
        list += length + (list[length] != '\0');
    }
    if (index > 1 || !engine_folder.text[0]) return false;
    return snprintf(folder->text, sizeof folder->text, "%.4000s%s", engine_folder.text, index ? "/kiln" : "") >= 0;
}

bool kiln_module_locate(const char *file_name, kiln_module_path *path) {
    kiln_module_path folder;
    for (int i = 0; module_folder(i, &folder); i++) {
        const int length = snprintf(path->text, sizeof path->text, "%s/%s", folder.text, file_name);
        if (folder.text[0] && (size_t)length < sizeof path->text && kiln_path_exists(path->text)) return true;
    }
    return false;
}

void kiln_module_list(const char *pattern, void (*visit)(void *user, const char *file_name), void *user) {
    kiln_module_path folder;
    for (int i = 0; module_folder(i, &folder); i++) kiln_list_folder(folder.text, pattern, visit, user);
}

kiln_status kiln_library_open(const char *file_name, void **library, kiln_error *err) {
    kiln_module_path path;
    const char *reason;
    *library = kiln_shared_library_load(kiln_module_locate(file_name, &path) ? path.text : file_name, &reason);
    return *library ? KILN_OK : kiln_fail(err, KILN_UNAVAILABLE, "%s", reason);
}

bool kiln_library_exists(const char *file_name) {
    kiln_module_path path;
    return kiln_module_locate(file_name, &path) || kiln_shared_library_exists(file_name);
}

kiln_status kiln_library_find(void *library, const char *name, void *function, kiln_error *err) {
    void *address = kiln_shared_library_symbol(library, name);
    memcpy(function, &address, sizeof address);
    return address ? KILN_OK : kiln_fail(err, KILN_UNAVAILABLE, "it has no function %s", name);
}
