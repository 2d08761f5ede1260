/* The platforms' devices, and what they can do. */
#include "backends/opencl/context.h"
#include "os/signals.h"
#include "os/thread.h"

extern const char kiln_prelude[];

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64 };

static struct {
    cl_platform_id platform;
    cl_device_id id;
} devices[MAX_DEVICES];
static int device_count;

static kiln_status add_devices(cl_platform_id platform, kiln_error *err) {
    cl_device_id ids[MAX_DEVICES];
    cl_uint count = 0;
    const cl_int code = cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count);
    if (opencl_status(code) == KILN_OUT_OF_MEMORY) return opencl_check(code, "clGetDeviceIDs", err);
    /* A broken platform is not to hide the others. */
    for (cl_uint i = 0; !code && i < count && device_count < MAX_DEVICES; i++) {
        devices[device_count].platform = platform;
        devices[device_count++].id = ids[i];
    }
    return KILN_OK;
}

static kiln_status list_devices(kiln_error *err) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    KILN_TRY(opencl_load_library(err));
    const cl_int code = cl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &count);
    if (opencl_status(code) == KILN_OUT_OF_MEMORY) return opencl_check(code, "clGetPlatformIDs", err);
    for (cl_uint i = 0; !code && i < kiln_min(count, MAX_PLATFORMS); i++) KILN_TRY(add_devices(platforms[i], err));
    if (device_count) return KILN_OK;
    return kiln_fail(
        err, KILN_UNAVAILABLE,
        "OpenCL has no driver with a device; install the GPU's, such as intel-opencl-icd or mesa-opencl-icd");
}

typedef struct outcome {
    kiln_status status;
    kiln_error *err;
} outcome;

static void list_devices_for(void *user) {
    outcome *listing = user;
    listing->status = list_devices(listing->err);
}

/* Once there is a list, it never changes. */
kiln_status opencl_count(int *count, kiln_error *err) {
    static kiln_mutex lock;
    kiln_mutex_lock(&lock);
    outcome listing = {KILN_OK, err};
    /* As it starts, PoCL takes over SIGSEGV and SIGFPE, which a JVM or Go's runtime cannot do without. */
    if (!device_count) kiln_keep_signal_handlers(list_devices_for, &listing);
    if (listing.status) device_count = 0;
    *count = device_count;
    kiln_mutex_unlock(&lock);
    return listing.status;
}

/* Questions to a device, and the first failure among them. */
typedef struct inquiry {
    cl_device_id id;
    cl_int failure;
} inquiry;

/* False if there is no answer. That is no failure if the driver does not know the question. */
static bool ask(inquiry *device, cl_device_info name, size_t size, void *answer, size_t *needed) {
    const cl_int code = cl.clGetDeviceInfo(device->id, name, size, answer, needed);
    if (!device->failure && code != CL_INVALID_VALUE) device->failure = code;
    return !code;
}

/* A number of 32 or 64 bits; 0 if the driver does not give it. */
static uint64_t number(inquiry *device, cl_device_info name) {
    uint32_t narrow = 0;
    uint64_t wide = 0;
    size_t size = 0;
    if (!ask(device, name, 0, NULL, &size)) return 0;
    if (size == sizeof narrow) return ask(device, name, size, &narrow, NULL) ? narrow : 0;
    return ask(device, name, sizeof wide, &wide, NULL) ? wide : 0;
}

typedef struct device_text {
    char text[16384];
} device_text;

static const char *text(inquiry *device, cl_device_info name, device_text *out) {
    if (!ask(device, name, sizeof out->text, out->text, NULL)) out->text[0] = 0;
    return out->text;
}

static uint32_t feature_flags(inquiry *device) {
    device_text profile, extensions;
    text(device, CL_DEVICE_EXTENSIONS, &extensions);
    const bool i64 =
        !strcmp(text(device, CL_DEVICE_PROFILE, &profile), "FULL_PROFILE") || strstr(extensions.text, "cles_khr_int64");
    return KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | (i64 ? KILN_FEATURE_I64 : 0) |
           (strstr(extensions.text, "cl_khr_fp16") ? KILN_FEATURE_F16_ARITHMETIC : 0) |
           (strstr(extensions.text, "cl_khr_fp64") ? KILN_FEATURE_F64 : 0) |
           (number(device, CL_DEVICE_IMAGE_SUPPORT) ? KILN_FEATURE_IMAGES : 0);
}

/* Phones' drivers give no PCI id, so the name decides. */
static uint32_t find_vendor(inquiry *device) {
    static const struct {
        const char *start;
        uint32_t id;
    } vendors[] = {{"NVIDIA", KILN_VENDOR_NVIDIA},     {"Advanced Micro", KILN_VENDOR_AMD},
                   {"AMD", KILN_VENDOR_AMD},           {"Intel", KILN_VENDOR_INTEL},
                   {"QUALCOMM", KILN_VENDOR_QUALCOMM}, {"Qualcomm", KILN_VENDOR_QUALCOMM},
                   {"ARM", KILN_VENDOR_ARM},           {"Arm", KILN_VENDOR_ARM}};
    device_text name;
    text(device, CL_DEVICE_VENDOR, &name);
    for (size_t i = 0; i < KILN_COUNT(vendors); i++)
        if (!strncmp(name.text, vendors[i].start, strlen(vendors[i].start))) return vendors[i].id;
    return 0;
}

static void describe_limits(inquiry *device, kiln_capabilities *out) {
    size_t widths[16] = {1};
    ask(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof widths, widths, NULL);
    out->info.memory_bytes = number(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    out->info.max_tensor_bytes = out->max_buffer_bytes = number(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    out->compute_units = number(device, CL_DEVICE_MAX_COMPUTE_UNITS);
    out->cache_bytes = number(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
    out->max_bindings = KILN_MAX_BINDINGS;
    out->max_group_size = kiln_min(kiln_min(number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), widths[0]), 1024);
    out->max_shared_bytes = number(device, CL_DEVICE_LOCAL_MEM_SIZE);
    out->max_texels = kiln_min(number(device, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE), INT32_MAX);
    /* OpenCL states no limit. These keep a global size within 32 bits, and within what NVIDIA's hardware takes. */
    out->max_groups[0] = INT32_MAX / 1024;
    out->max_groups[1] = out->max_groups[2] = 65535;
    out->binding_alignment = kiln_max(number(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8, 16); /* of a sub-buffer */
}

static kiln_status describe(cl_platform_id platform_id, inquiry *device, kiln_context *context, kiln_error *err) {
    kiln_capabilities *out = &context->capabilities;
    device_text found;
    char platform[256] = "";
    KILN_TRY(CL(err, clGetPlatformInfo, platform_id, CL_PLATFORM_NAME, sizeof platform, platform, NULL));
    snprintf(out->info.name, sizeof out->info.name, "%.200s", text(device, CL_DEVICE_NAME, &found));
    text(device, CL_DEVICE_OPENCL_C_VERSION, &found);
    if (strcmp(found.text, "OpenCL C 1.2") < 0 || !number(device, CL_DEVICE_AVAILABLE) ||
        !number(device, CL_DEVICE_COMPILER_AVAILABLE) || !number(device, CL_DEVICE_ENDIAN_LITTLE))
        return kiln_fail(err, KILN_UNAVAILABLE, "%s is not available with a compiler for OpenCL C 1.2", out->info.name);
    /* Some vendors put their compiler's version at the end of a long text. */
    uint32_t build = 0;
    for (const char *c = text(device, CL_DRIVER_VERSION, &found); *c; c++) build = build * 31 + (unsigned char)*c;
    snprintf(out->info.driver, sizeof out->info.driver, "%.40s %.72s (%08x)", platform, found.text, build);

    out->info.software = !(number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU);
    context->pocl = out->info.software && !strcmp(platform, "Portable Computing Language");
    const bool exact =
        number(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT && !core->minimum_limits();
    char options[72];
    snprintf(options, sizeof options, "-cl-std=CL1.2 -w%s%s",
             exact ? " -cl-fp32-correctly-rounded-divide-sqrt" : " -DROUGH_DIVISION",
             context->pocl ? " -DDRY_RUNS" : "");
    snprintf(out->compiler, sizeof out->compiler, "the driver's, %s", options);
    out->info.fast_fp16 = !out->info.software;
    out->discrete = !number(device, CL_DEVICE_HOST_UNIFIED_MEMORY);
    out->language = KILN_LANGUAGE_OPENCL;
    out->prelude = kiln_prelude;
    out->vendor = out->info.software ? 0 : find_vendor(device);
    out->features = feature_flags(device) | KILN_FEATURE_UPDATES |
                    (out->vendor == KILN_VENDOR_INTEL ? KILN_FEATURE_SPILL_REPORTS : 0);
    const bool half = out->features & KILN_FEATURE_F16_ARITHMETIC && !core->minimum_limits();
    snprintf(context->options, sizeof context->options, "%s%s", options, half ? " -DHAS_FP16" : "");
    describe_limits(device, out);
    context->unified = !out->discrete && !core->minimum_limits();
    context->pace = pace_for(out, core->minimum_limits());
    return KILN_OK;
}

kiln_status opencl_select(int index, kiln_context *context, kiln_error *err) {
    inquiry device = {context->device = devices[index].id};
    const kiln_status status = describe(devices[index].platform, &device, context, err);
    KILN_TRY(opencl_check(device.failure, "clGetDeviceInfo", err));
    return status;
}

kiln_status opencl_describe(int index, kiln_capabilities *capabilities, kiln_error *err) {
    kiln_context unopened = {0};
    KILN_TRY(opencl_select(index, &unopened, err));
    *capabilities = unopened.capabilities;
    return KILN_OK;
}
