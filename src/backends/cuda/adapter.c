/* The driver, its devices, and what they can do. */
#include "backends/cuda/context.h"
#include "os/platform.h"
#include "os/thread.h"

extern const char kiln_prelude[];

cuda_driver driver;
static kiln_error absence; /* why there is no driver */

static kiln_status find_functions(void *library, kiln_error *err) {
#define FUNCTION(name, ...) KILN_TRY(core->library_find(library, #name, &driver.name, err));
#define NEWER_FUNCTION(name, ...) core->library_find(library, #name, &driver.name, NULL);
#include "backends/cuda/driver.def"
#undef FUNCTION
    return KILN_OK;
}

static void start_driver(void) {
    kiln_error cause, *err = &cause;
    void *library;
    cuda_result started = 0;
    if (core->library_open(KILN_BY_SYSTEM("libcuda.so.1", "nvcuda.dll"), &library, err))
        core->fail(&absence, KILN_UNAVAILABLE, "NVIDIA's driver is not installed (%s)", cause.message);
    else if (find_functions(library, err))
        core->fail(&absence, KILN_UNSUPPORTED, "NVIDIA's driver is too old: %s; install 470 or later", cause.message);
    else if (cuda_check(started = driver.cuInit(0), "cuInit", err) || CU(err, cuDriverGetVersion, &driver.version))
        core->fail(&absence, started == RESULT_NO_DEVICE ? KILN_UNAVAILABLE : KILN_DEVICE_ERROR,
                   "NVIDIA's driver did not start: %s", cause.message);
}

kiln_status cuda_count(int *count, kiln_error *err) {
    static kiln_once once;
    kiln_call_once(&once, start_driver);
    if (absence.status) return kiln_fail(err, absence.status, "%s", absence.message);
    return CU(err, cuDeviceGetCount, count);
}

kiln_status cuda_select(int index, int *device, kiln_capabilities *out, kiln_error *err) {
    size_t memory;
    KILN_TRY(CU(err, cuDeviceGet, device, index));
    KILN_TRY(CU(err, cuDeviceGetName, out->info.name, sizeof out->info.name, *device));
    KILN_TRY(CU(err, cuDeviceTotalMem_v2, &memory, *device));
    uint32_t major, minor, integrated, clock_rate, cache_bytes;
    const struct {
        unsigned name;
        uint32_t *value;
    } attributes[] = {
        {DEVICE_MAJOR, &major},
        {DEVICE_MINOR, &minor},
        {DEVICE_INTEGRATED, &integrated},
        {DEVICE_CLOCK_RATE, &clock_rate},
        {DEVICE_MULTIPROCESSORS, &out->compute_units},
        {DEVICE_UNIT_REGISTERS, &out->unit_registers},
        {DEVICE_UNIT_SHARED, &out->unit_shared_bytes},
        {DEVICE_UNIT_THREADS, &out->unit_threads},
        {DEVICE_L2_BYTES, &cache_bytes},
        {DEVICE_WARP_SIZE, &out->subgroup_size},
        {DEVICE_MAX_THREADS, &out->max_group_size},
        {DEVICE_STATIC_SHARED, &out->max_shared_bytes},
        {DEVICE_MAX_SHARED, &out->max_workspace_bytes},
        {DEVICE_MAX_GRID_X, &out->max_groups[0]},
        {DEVICE_MAX_GRID_Y, &out->max_groups[1]},
        {DEVICE_MAX_GRID_Z, &out->max_groups[2]},
    };
    for (size_t i = 0; i < KILN_COUNT(attributes); i++)
        KILN_TRY(CU(err, cuDeviceGetAttribute, (int *)attributes[i].value, attributes[i].name, *device));
    out->vendor = KILN_VENDOR_NVIDIA;
    out->cache_bytes = cache_bytes;
    out->architecture = major * 10 + minor;
    snprintf(out->info.driver, sizeof out->info.driver, "CUDA %d.%d", driver.version / 1000,
             driver.version % 1000 / 10);
    /* With no version: any NVRTC's code is valid, and a shipped cache has to serve where there is none. */
    snprintf(out->compiler, sizeof out->compiler, "NVRTC, sm_%u", out->architecture);
    out->info.software = !clock_rate;
    out->info.fast_fp16 = !out->info.software;
    out->info.memory_bytes = out->info.max_tensor_bytes = out->max_buffer_bytes = memory;
    out->discrete = !integrated;
    out->language = KILN_LANGUAGE_CUDA;
    out->prelude = kiln_prelude;
    out->features = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | KILN_FEATURE_I64 | KILN_FEATURE_F64 |
                    KILN_FEATURE_SPILL_REPORTS | (out->architecture >= 53 ? KILN_FEATURE_F16_ARITHMETIC : 0);
    if (out->architecture == 90 && driver.cuTensorMapEncodeTiled) out->features |= KILN_FEATURE_TENSOR_MAPS;
    out->features |= KILN_FEATURE_CUDA_INTEROP;
    if (driver.cuStreamGetCaptureInfo_v3 && driver.cuGraphExecKernelNodeSetParams_v2)
        out->features |= KILN_FEATURE_UPDATES;
    if (cublas_exists(out->architecture)) out->features |= KILN_FEATURE_LIBRARY_PRODUCT;
    out->max_bindings = KILN_MAX_BINDINGS;
    out->max_workspace_bytes = kiln_max(out->max_workspace_bytes, out->max_shared_bytes);
    out->binding_alignment = 128; /* a cache line */
    return KILN_OK;
}

/* With no NVRTC a device is listed as absent, so that "auto" passes it over. It still opens by name, for a cache that
 * holds all the kernels. */
kiln_status cuda_describe(int index, kiln_capabilities *capabilities, kiln_error *err) {
    int device;
    nvrtc_target compiler;
    KILN_TRY(cuda_select(index, &device, capabilities, err));
    return nvrtc_locate(driver.version, capabilities->architecture, &compiler, err);
}
