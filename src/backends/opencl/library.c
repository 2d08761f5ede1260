/* Finds libOpenCL. */
#include "backends/opencl/context.h"

struct opencl_functions cl;

/* The usual loader, and then Android's vendors' libraries: by name for an app, and by path for a shell's program. */
static const char *const libraries[] = {
    "libOpenCL.so.1",
    "libOpenCL.so",
    "libGLES_mali.so",
    "libPVROCL.so",
    "/vendor/lib64/libOpenCL.so",
    "/vendor/lib64/egl/libGLES_mali.so",
    "/vendor/lib64/libPVROCL.so",
};

static kiln_status load(const char *name, kiln_error *err) {
    void *library;
    KILN_TRY(core->library_open(name, &library, err));
    static const struct {
        const char *name;
        void *pointer;
    } functions[] = {
#define FUNCTION(name) {#name, &cl.name},
#include "backends/opencl/library.def"
#undef FUNCTION
    };
    for (size_t i = 0; i < KILN_COUNT(functions); i++)
        KILN_TRY(core->library_find(library, functions[i].name, functions[i].pointer, err));
    return KILN_OK;
}

kiln_status opencl_load_library(kiln_error *err) {
    kiln_error first;
    for (size_t i = 0; i < KILN_COUNT(libraries); i++)
        if (!load(libraries[i], i ? NULL : &first)) return KILN_OK;
#ifdef __ANDROID__
    const char *remedy = "an app needs <uses-native-library> for libOpenCL.so, and some phones have none";
#else
    const char *remedy = "install the loader (ocl-icd-libopencl1)";
#endif
    return kiln_fail(err, KILN_UNAVAILABLE, "OpenCL does not load; %s: %s", remedy, first.message);
}
