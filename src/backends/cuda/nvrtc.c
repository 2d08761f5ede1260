#include "backends/cuda/nvrtc.h"

#include "backends/cuda/api.h"

typedef struct nvrtc_api {
#define FUNCTION(name, ...) cuda_result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
#include "backends/cuda/nvrtc.def"
#undef FUNCTION
} nvrtc_api;

typedef struct _nvrtcProgram *nvrtc_program;

static kiln_status check(cuda_result result, const char *call, kiln_error *err) {
    if (result == NVRTC_OUT_OF_MEMORY) return kiln_fail(err, KILN_OUT_OF_MEMORY, "out of memory in %s", call);
    return result ? kiln_fail(err, KILN_DEVICE_ERROR, "NVRTC failed (%s returned %u)", call, result) : KILN_OK;
}
#define NVRTC(err, api, function, ...) check((api)->function(__VA_ARGS__), #function, err)

kiln_status nvrtc_locate(int driver_version, unsigned architecture, nvrtc_target *out, kiln_error *err) {
    const int newest = toolkit_newest(driver_version, architecture);
    out->architecture = architecture;
    if (toolkit_locate("nvrtc", newest, &out->library)) return KILN_OK;
#ifdef _WIN32
    return kiln_fail(err, KILN_UNAVAILABLE,
                     "CUDA's compiler is not installed; install the CUDA %d toolkit, or put its nvrtc*.dll beside kiln",
                     newest);
#else
    return kiln_fail(
        err, KILN_UNAVAILABLE,
        "CUDA's compiler, libnvrtc.so.%d, is not installed; install the CUDA %d toolkit, or run `pip install %s`",
        newest, newest,
        newest > 12    ? "nvidia-cuda-nvrtc"
        : newest == 12 ? "nvidia-cuda-nvrtc-cu12"
                       : "nvidia-cuda-nvrtc-cu11");
#endif
}

/* NVRTC opens a second library by name, and the system does not look for it beside the first. */
static kiln_status load_builtins(const nvrtc_api *api, const toolkit_library *nvrtc, kiln_error *err) {
    const char *folder_end = strrchr(nvrtc->path, '/');
    if (!folder_end) return KILN_OK;
    int major, minor;
    KILN_TRY(NVRTC(err, api, nvrtcVersion, &major, &minor));
    char path[sizeof nvrtc->path + 64];
    snprintf(path, sizeof path, "%.*s/" TOOLKIT_BUILTINS, (int)(folder_end - nvrtc->path), nvrtc->path, major, minor);
    void *library;
    core->library_open(path, &library, NULL); /* if it is not to be found at all, the compiler's log says so */
    return KILN_OK;
}

static kiln_status load(const toolkit_library *nvrtc, nvrtc_api *api, kiln_error *err) {
    void *library;
    KILN_TRY(core->library_open(nvrtc->path, &library, err));
#define FUNCTION(name, ...) KILN_TRY(core->library_find(library, #name, &api->name, err));
#include "backends/cuda/nvrtc.def"
#undef FUNCTION
    return load_builtins(api, nvrtc, err);
}

/* The newest architecture that NVRTC knows and the device can run. */
static kiln_status nearest_architecture(const nvrtc_api *api, unsigned device, unsigned *nearest, kiln_error *err) {
    int known[256], count = 0;
    KILN_TRY(NVRTC(err, api, nvrtcGetNumSupportedArchs, &count));
    if (count > (int)KILN_COUNT(known)) return kiln_fail(err, KILN_DEVICE_ERROR, "NVRTC lists %d architectures", count);
    KILN_TRY(NVRTC(err, api, nvrtcGetSupportedArchs, known));
    *nearest = 0;
    for (int i = 0; i < count; i++)
        if ((unsigned)known[i] <= device) *nearest = kiln_max(*nearest, known[i]);
    return *nearest ? KILN_OK : kiln_fail(err, KILN_UNSUPPORTED, "this NVRTC is too new for sm_%u", device);
}

static kiln_status fail_with_log(const nvrtc_api *api, nvrtc_program program, kiln_error *err) {
    size_t size;
    KILN_TRY(NVRTC(err, api, nvrtcGetProgramLogSize, program, &size));
    char *log = calloc(size + 1, 1);
    if (!log) return kiln_out_of_memory(err);
    api->nvrtcGetProgramLog(program, log);
    core->fail(err, KILN_DEVICE_ERROR, "%s", *log ? log : "NVRTC failed, and gave no reason");
    free(log);
    return KILN_DEVICE_ERROR;
}

static kiln_status build(const nvrtc_api *api, nvrtc_program program, const nvrtc_target *target, bool has_wgmma,
                         kiln_bytes *binary, kiln_error *err) {
    const unsigned device = target->architecture;
    unsigned nearest;
    KILN_TRY(nearest_architecture(api, device, &nearest, err));
    const bool native = nearest == device;
    char architecture[32];
    snprintf(architecture, sizeof architecture, "-arch=%s_%u%s", native ? "sm" : "compute", nearest,
             native && device == 90 && target->library.major >= 12 ? "a" : ""); /* sm_90a has wgmma */
    const char *options[] = {architecture, "-std=c++17", "-w", "-Xptxas=-O1"};
    /* The last option is for a slow NVRTC, which then takes 2 s rather than 35, and spills nothing. */
    const int count = (int)KILN_COUNT(options) - !(target->library.slow && has_wgmma);
    const cuda_result result = api->nvrtcCompileProgram(program, count, options);
    if (result == NVRTC_OUT_OF_MEMORY) return check(result, "nvrtcCompileProgram", err);
    if (result) return fail_with_log(api, program, err);
    size_t size;
    KILN_TRY(native ? NVRTC(err, api, nvrtcGetCUBINSize, program, &size)
                    : NVRTC(err, api, nvrtcGetPTXSize, program, &size));
    char *data = malloc(size);
    if (!data) return kiln_out_of_memory(err);
    const kiln_status status =
        native ? NVRTC(err, api, nvrtcGetCUBIN, program, data) : NVRTC(err, api, nvrtcGetPTX, program, data);
    if (status)
        free(data);
    else
        *binary = (kiln_bytes){data, size};
    return status;
}

kiln_status nvrtc_compile(const nvrtc_target *target, const char *source, kiln_bytes *binary, kiln_error *err) {
    nvrtc_api loaded;
    const nvrtc_api *api = &loaded;
    KILN_TRY(load(&target->library, &loaded, err));
    nvrtc_program program;
    KILN_TRY(NVRTC(err, api, nvrtcCreateProgram, &program, source, "kernel.cu", 0, NULL, NULL));
    const kiln_status status = build(api, program, target, strstr(source, "wgmma.mma_async"), binary, err);
    api->nvrtcDestroyProgram(&program);
    return status;
}
