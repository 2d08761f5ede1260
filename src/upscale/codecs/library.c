#include "upscale/codecs/library.h"

#include "base/module.h"

static kiln_status find_functions(const up_library *library, kiln_error *err) {
    void *handle;
    KILN_TRY(kiln_library_open(library->file, &handle, err));
    char *pointer = library->functions;
    for (const char *const *name = library->function_names; *name; name++, pointer += sizeof(void *))
        KILN_TRY(kiln_library_find(handle, *name, pointer, err));
    if (library->start) library->start();
    return KILN_OK;
}

kiln_status up_library_load(up_library *library, kiln_error *err) {
    kiln_mutex_lock(&library->lock);
    const kiln_status status = library->is_loaded ? KILN_OK : find_functions(library, err);
    library->is_loaded = !status;
    kiln_mutex_unlock(&library->lock);
    return status ? kiln_error_wrap(err, status, "this format needs %s to be installed", library->name) : KILN_OK;
}
