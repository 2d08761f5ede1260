/* Execution providers, which stand for kiln's back ends, and their devices. */
#include "allocator.h"
#include "base/hash.h"
#include "options.h"
#include "os/system.h"
#include "os/thread.h"

#include <limits.h>
#include <stdio.h>

typedef struct provider {
    const char *backend, *short_name, *name;
} provider;

enum { CUDA, VULKAN, OPENCL, CPU, PROVIDER_COUNT };

/* In order of preference. */
static const provider providers[PROVIDER_COUNT] = {
    [CUDA] = {"cuda", "CUDA", "CUDAExecutionProvider"},
    [VULKAN] = {"vulkan", "Vulkan", "VulkanExecutionProvider"},
    [OPENCL] = {"opencl", "OpenCL", "OpenCLExecutionProvider"},
    [CPU] = {"cpu", "CPU", "CPUExecutionProvider"},
};

static const char *forced_device(void) { return kiln_setting("KILN_DEVICE"); }

/* ---- Open devices. A GPU takes a while to open, so each stays open, and all sessions share it. ---- */

static struct {
    kiln_mutex lock;
    kiln_table by_id;
} opened;

static kiln_status find_or_open(const char *id, kiln_device **out, kiln_error *err) {
    if ((*out = kiln_table_find(&opened.by_id, kiln_hash_text(id)))) return KILN_OK;
    KILN_TRY(kiln_device_open(id, out, err));
    if (kiln_table_put(&opened.by_id, kiln_hash_text(id), *out)) return KILN_OK;
    kiln_device_release(*out);
    return kiln_out_of_memory(err);
}

static kiln_status open_device(const char *id, kiln_device **out, kiln_error *err) {
    kiln_mutex_lock(&opened.lock);
    const kiln_status status = find_or_open(id, out, err);
    kiln_mutex_unlock(&opened.lock);
    return status;
}

kiln_status ort_chosen_device(const OrtSessionOptions *options, kiln_device **out, kiln_error *err) {
    const char *asked_for = *options->device ? options->device : providers[CPU].backend;
    return open_device(forced_device() ? forced_device() : asked_for, out, err);
}

/* ---- The devices that are present ---- */

struct OrtHardwareDevice {
    OrtHardwareDeviceType type;
    OrtKeyValuePairs metadata;
};

struct OrtEpDevice {
    const provider *provider;
    char id[48];
    OrtHardwareDevice hardware;
};

enum { MOST_DEVICES = 64 };

static struct {
    kiln_once once;
    size_t count;
    OrtEpDevice items[MOST_DEVICES];
    const OrtEpDevice *addresses[MOST_DEVICES];
} present;

static void add_device(const provider *owner, const char *id, const char *name) {
    if (present.count == MOST_DEVICES) return;
    OrtEpDevice *device = &present.items[present.count];
    device->provider = owner;
    snprintf(device->id, sizeof device->id, "%s", id);
    device->hardware.type = owner == &providers[CPU] ? OrtHardwareDeviceType_CPU : OrtHardwareDeviceType_GPU;
    ort_AddKeyValuePair(&device->hardware.metadata, "Description", name);
    present.addresses[present.count++] = device;
}

static void add_gpu(void *user, const kiln_device_info *info) {
    (void)user;
    for (int i = 0; i < CPU && !*info->absent && !info->software; i++)
        if (!strncmp(info->id, providers[i].backend, strlen(providers[i].backend)))
            add_device(&providers[i], info->id, info->name);
}

static void find_devices(void) {
    add_device(&providers[CPU], "cpu", "CPU");
    if (kiln_system_may_have_gpu()) kiln_devices_visit(add_gpu, NULL); /* loading drivers takes a while */
}

OrtStatus *ort_GetEpDevices(const OrtEnv *env, const OrtEpDevice *const **devices, size_t *count) {
    (void)env;
    kiln_call_once(&present.once, find_devices);
    *devices = present.addresses;
    *count = present.count;
    return NULL;
}

/* The names are constants, so the list is one block. */
OrtStatus *ort_GetAvailableProviders(char ***names, int *count) {
    kiln_call_once(&present.once, find_devices);
    if (!(*names = calloc(PROVIDER_COUNT, sizeof(char *)))) return ort_out_of_memory();
    *count = 0;
    for (int i = 0; i < PROVIDER_COUNT; i++) {
        size_t device = 0;
        while (device < present.count && present.items[device].provider != &providers[i]) device++;
        if (device < present.count) (*names)[(*count)++] = (char *)providers[i].name;
    }
    return NULL;
}

OrtStatus *ort_ReleaseAvailableProviders(char **names, int count) {
    (void)count;
    free(names);
    return NULL;
}

static const OrtKeyValuePairs no_pairs;

const char *ort_EpDevice_EpName(const OrtEpDevice *device) { return device->provider->name; }
const OrtHardwareDevice *ort_EpDevice_Device(const OrtEpDevice *device) { return &device->hardware; }
OrtHardwareDeviceType ort_HardwareDevice_Type(const OrtHardwareDevice *device) { return device->type; }
const OrtKeyValuePairs *ort_HardwareDevice_Metadata(const OrtHardwareDevice *device) { return &device->metadata; }

const char *ort_HardwareDevice_Vendor(const OrtHardwareDevice *device) {
    (void)device;
    return ""; /* unknown */
}

const char *ort_EpDevice_EpVendor(const OrtEpDevice *device) {
    (void)device;
    return "kiln";
}

const OrtKeyValuePairs *ort_EpDevice_EpMetadata(const OrtEpDevice *device) {
    (void)device;
    return &no_pairs;
}

const OrtKeyValuePairs *ort_EpDevice_EpOptions(const OrtEpDevice *device) { return ort_EpDevice_EpMetadata(device); }

const OrtMemoryInfo *ort_EpDevice_MemoryInfo(const OrtEpDevice *device, OrtDeviceMemoryType type) {
    (void)device;
    return type == OrtDeviceMemoryType_DEFAULT ? &ort_cpu_memory : NULL;
}

/* ---- Asking for a provider. The first one decides, as kiln runs a model on one device. ---- */

static void choose(OrtSessionOptions *options, const char *id) {
    if (!*options->device) snprintf(options->device, sizeof options->device, "%s", id);
}

/* With $KILN_DEVICE set, that device stands in for any. */
static OrtStatus *require_device(const provider *wanted, const char *id) {
    if (forced_device() || wanted == &providers[CPU]) return NULL;
    kiln_device *device = NULL;
    kiln_error err;
    if (open_device(id, &device, &err)) return ort_fail(ORT_FAIL, "%s is not available: %s", wanted->name, err.message);
    return NULL;
}

static OrtStatus *append(OrtSessionOptions *options, const provider *wanted, int index) {
    char id[sizeof options->device];
    snprintf(id, sizeof id, "%s:%d", wanted->backend, index);
    ORT_TRY(require_device(wanted, id));
    choose(options, id);
    return NULL;
}

static OrtStatus *parse_index(const char *text, int *index) {
    char *end = NULL;
    const long number = text ? strtol(text, &end, 10) : 0;
    if (text && (end == text || *end || number < 0 || number > INT_MAX))
        return ort_invalid("device_id is \"%s\", which is not a device's number", text);
    *index = (int)number;
    return NULL;
}

static OrtStatus *refuse_provider(const char *name) {
    return ort_invalid("kiln has no execution provider \"%s\"; it has CPU, CUDA, Vulkan and OpenCL", name);
}

OrtStatus *ort_SessionOptionsAppendExecutionProvider(OrtSessionOptions *options, const char *name,
                                                     const char *const *keys, const char *const *values, size_t count) {
    int index = 0;
    for (size_t i = 0; i < count; i++)
        if (keys[i] && !strcmp(keys[i], "device_id")) ORT_TRY(parse_index(values[i], &index));
    for (int i = 0; name && i < PROVIDER_COUNT; i++)
        if (!strcmp(name, providers[i].short_name) || !strcmp(name, providers[i].name))
            return append(options, &providers[i], index);
    return refuse_provider(name ? name : "");
}

OrtStatus *ort_SessionOptionsAppendExecutionProvider_V2(OrtSessionOptions *options, OrtEnv *env,
                                                        const OrtEpDevice *const *devices, size_t device_count,
                                                        const char *const *keys, const char *const *values,
                                                        size_t count) {
    (void)env;
    (void)keys;
    (void)values;
    (void)count;
    if (!device_count || !devices || !devices[0]) return ort_invalid("no device was given");
    choose(options, devices[0]->id);
    return NULL;
}

OrtStatus *ort_SessionOptionsSetEpSelectionPolicy(OrtSessionOptions *options, OrtExecutionProviderDevicePolicy policy) {
    if (policy == OrtExecutionProviderDevicePolicy_PREFER_GPU ||
        policy == OrtExecutionProviderDevicePolicy_MAX_PERFORMANCE)
        choose(options, "auto");
    return NULL;
}

/* ---- CUDA. Of its options only device_id is read: the others tune cuDNN, the arena and streams. ---- */

struct OrtCUDAProviderOptionsV2 {
    OrtKeyValuePairs entries;
};

OrtStatus *ort_SessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions *options,
                                                          const OrtCUDAProviderOptions *cuda) {
    return append(options, &providers[CUDA], cuda->device_id);
}

OrtStatus *ort_SessionOptionsAppendExecutionProvider_CUDA_V2(OrtSessionOptions *options,
                                                             const OrtCUDAProviderOptionsV2 *cuda) {
    int index = 0;
    ORT_TRY(parse_index(ort_GetKeyValue(&cuda->entries, "device_id"), &index));
    return append(options, &providers[CUDA], index);
}

/* Programs find out from this call whether there is CUDA. */
OrtStatus *ort_CreateCUDAProviderOptions(OrtCUDAProviderOptionsV2 **out) {
    ORT_TRY(require_device(&providers[CUDA], "cuda:0"));
    return ort_check_allocated((*out = calloc(1, sizeof **out)));
}

OrtStatus *ort_UpdateCUDAProviderOptions(OrtCUDAProviderOptionsV2 *cuda, const char *const *keys,
                                         const char *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) ORT_TRY(ort_pairs_set(&cuda->entries, keys[i], values[i]));
    return NULL;
}

OrtStatus *ort_GetCUDAProviderOptionsAsString(const OrtCUDAProviderOptionsV2 *cuda, OrtAllocator *allocator,
                                              char **out) {
    kiln_text text = {0};
    for (size_t i = 0; i < cuda->entries.keys.count; i++)
        kiln_text_append(&text, "%s%s=%s", i ? ";" : "", cuda->entries.keys.items[i], cuda->entries.values.items[i]);
    OrtStatus *status = text.failed ? ort_out_of_memory() : ort_give_text(allocator, text.data ? text.data : "", out);
    free(text.data);
    return status;
}

void ort_ReleaseCUDAProviderOptions(OrtCUDAProviderOptionsV2 *cuda) {
    if (cuda) ort_pairs_free(&cuda->entries);
    free(cuda);
}

/* ---- The functions that ONNX Runtime exports beside its table. A program that names one must still load. ---- */

#define EXPORTED(provider_name)                                                                                        \
    KILN_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_##provider_name(OrtSessionOptions *, int);            \
    OrtStatus *OrtSessionOptionsAppendExecutionProvider_##provider_name(OrtSessionOptions *options, int number) {      \
        return append_named(options, #provider_name, number);                                                          \
    }

static OrtStatus *append_named(OrtSessionOptions *options, const char *name, int number) {
    if (!strcmp(name, providers[CUDA].short_name)) return append(options, &providers[CUDA], number);
    return ort_SessionOptionsAppendExecutionProvider(options, name, NULL, NULL, 0); /* the CPU's number is a flag */
}

EXPORTED(CPU)
EXPORTED(CUDA)
EXPORTED(Dnnl)
EXPORTED(MIGraphX)
EXPORTED(ROCM)
EXPORTED(Tensorrt)
