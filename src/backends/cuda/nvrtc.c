#include "backends/cuda/nvrtc.h"

#include "backends/cuda/api.h"

typedef struct nvrtc_api {
#define FUNCTION(name, ...) cuda_result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
#include "backends/cuda/nvrtc.def"
#undef FUNCTION
} nvrtc_api;

typedef struct _nvrtcProgram *nvrtc_program;

static kiln_status check(cuda_result result, const char *call, kiln_error *err) {
    return result ? FAIL(err, KILN_DEVICE_ERROR, "NVRTC failed (%s returned %u)", call, result) : KILN_OK;
}
#define NVRTC(function, ...) check(api->function(__VA_ARGS__), #function, err)

kiln_status nvrtc_locate(int driver_version, unsigned architecture, nvrtc_target *out, kiln_error *err) {
    out->architecture = architecture;
    const char *toolkits[] = {"", getenv("CUDA_HOME"), "/usr/local/cuda", "/opt/cuda"}; /* "": the system's search */
    const int newest = architecture < 75 ? (int)smaller(driver_version / 1000, 12) : driver_version / 1000;
    for (int major = newest; major >= 11; major--) {
        for (size_t i = 0; i < COUNT(toolkits); i++) {
            if (!toolkits[i]) continue;
            snprintf(out->library, sizeof out->library, "%.400s%slibnvrtc.so.%d%s", toolkits[i],
                     *toolkits[i] ? "/lib64/" : "", major, major == 11 ? ".2" : "");
            if (core->library_exists(out->library)) return KILN_OK;
        }
    }
    out->library[0] = 0;
    return FAIL(err, KILN_UNAVAILABLE,
                "CUDA's compiler, libnvrtc.so.%d, is not installed; it comes with the CUDA %d toolkit and with PyPI's "
                "nvidia-cuda-nvrtc packages, whose folder goes in LD_LIBRARY_PATH",
                newest, newest);
}

static kiln_status load(const char *file_name, nvrtc_api *api, kiln_error *err) {
    void *library;
    TRY(core->library_open(file_name, &library, err));
#define FUNCTION(name, ...) TRY(core->library_find(library, #name, &api->name, err));
#include "backends/cuda/nvrtc.def"
#undef FUNCTION
    return KILN_OK;
}

/* The newest architecture that NVRTC knows and the device can run. */
static kiln_status nearest_architecture(const nvrtc_api *api, unsigned device, unsigned *nearest, kiln_error *err) {
    int known[256], count = 0;
    TRY(NVRTC(nvrtcGetNumSupportedArchs, &count));
    if (count > (int)COUNT(known)) return FAIL(err, KILN_DEVICE_ERROR, "NVRTC lists %d architectures", count);
    TRY(NVRTC(nvrtcGetSupportedArchs, known));
    *nearest = 0;
    for (int i = 0; i < count; i++)
        if ((unsigned)known[i] <= device) *nearest = larger(*nearest, known[i]);
    return *nearest ? KILN_OK : FAIL(err, KILN_UNSUPPORTED, "this NVRTC is too new for sm_%u", device);
}

static kiln_status fail_with_log(const nvrtc_api *api, nvrtc_program program, kiln_error *err) {
    size_t size;
    TRY(NVRTC(nvrtcGetProgramLogSize, program, &size));
    char *log = calloc(size + 1, 1);
    if (!log) return OUT_OF_MEMORY(err);
    api->nvrtcGetProgramLog(program, log);
    core->fail(err, KILN_DEVICE_ERROR, "%s", *log ? log : "NVRTC failed, and gave no reason");
    free(log);
    return KILN_DEVICE_ERROR;
}

static kiln_status build(const nvrtc_api *api, nvrtc_program program, unsigned device, kiln_bytes *binary,
                         kiln_error *err) {
    unsigned nearest;
    TRY(nearest_architecture(api, device, &nearest, err));
    const bool native = nearest == device;
    char architecture[32];
    snprintf(architecture, sizeof architecture, "-arch=%s_%u%s", native ? "sm" : "compute", nearest,
             native && device == 90 ? "a" : ""); /* sm_90a has wgmma */
    const char *options[] = {architecture, "-std=c++17", "-w"};
    if (api->nvrtcCompileProgram(program, COUNT(options), options)) return fail_with_log(api, program, err);
    size_t size;
    TRY(native ? NVRTC(nvrtcGetCUBINSize, program, &size) : NVRTC(nvrtcGetPTXSize, program, &size));
    char *data = malloc(size);
    if (!data) return OUT_OF_MEMORY(err);
    const kiln_status status = native ? NVRTC(nvrtcGetCUBIN, program, data) : NVRTC(nvrtcGetPTX, program, data);
    if (status)
        free(data);
    else
        *binary = (kiln_bytes){data, size};
    return status;
}

kiln_status nvrtc_compile(const nvrtc_target *target, const char *source, kiln_bytes *binary, kiln_error *err) {
    nvrtc_api loaded;
    const nvrtc_api *api = &loaded;
    TRY(load(target->library, &loaded, err));
    nvrtc_program program;
    TRY(NVRTC(nvrtcCreateProgram, &program, source, "kernel.cu", 0, NULL, NULL));
    const kiln_status status = build(api, program, target->architecture, binary, err);
    api->nvrtcDestroyProgram(&program);
    return status;
}
