/* Finds libOpenCL. */
#include "backends/opencl/context.h"
#include "os/platform.h"

struct opencl_functions cl;

/* The usual loader, and then Android's vendors' libraries: by name for an app, and by path for a shell's program. */
static const char *const libraries[] = {
#ifdef _WIN32
    "OpenCL.dll",
#else
    "libOpenCL.so.1",
    "libOpenCL.so",
    "libOpenCL-pixel.so",
    "libGLES_mali.so",
    "libPVROCL.so",
    "/vendor/lib64/libOpenCL.so",
    "/vendor/lib64/libOpenCL-pixel.so",
    "/vendor/lib64/egl/libGLES_mali.so",
    "/vendor/lib64/libPVROCL.so",
#endif
};

static kiln_status load(const char *name, kiln_error *err) {
    void *library;
    KILN_TRY(core->library_open(name, &library, err));
    /* A Pixel's library exports no OpenCL function. It has to be switched on, and then hands them out by name. */
    void (*enable)(void);
    void *(*look_up)(const char *name) = NULL;
    if (!core->library_find(library, "enableOpenCL", &enable, NULL)) {
        enable();
        core->library_find(library, "loadOpenCLPointer", &look_up, NULL);
    }
    static const struct {
        const char *name;
        void *pointer;
    } functions[] = {
#define FUNCTION(name) {#name, &cl.name},
#include "backends/opencl/library.def"
#undef FUNCTION
    };
    for (size_t i = 0; i < KILN_COUNT(functions); i++) {
        void *address = look_up ? look_up(functions[i].name) : NULL;
        if (address)
            memcpy(functions[i].pointer, &address, sizeof address);
        else
            KILN_TRY(core->library_find(library, functions[i].name, functions[i].pointer, err));
    }
    return KILN_OK;
}

kiln_status opencl_load_library(kiln_error *err) {
    kiln_error first;
    for (size_t i = 0; i < KILN_COUNT(libraries); i++)
        if (!load(libraries[i], i ? NULL : &first)) return KILN_OK;
#ifdef __ANDROID__
    const char *remedy =
        "an app needs <uses-native-library> for libOpenCL.so or libOpenCL-pixel.so, and some phones have none";
#else
    const char *remedy = KILN_BY_SYSTEM("install the loader (ocl-icd-libopencl1)", "install the GPU's driver");
#endif
    return kiln_fail(err, KILN_UNAVAILABLE, "OpenCL does not load; %s: %s", remedy, first.message);
}
