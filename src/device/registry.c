#include "device/registry.h"

#include "base/math.h"
#include "base/module.h"
#include "configuration.h"
#include "device/device.h"
#include "os/fork.h"
#include "os/library.h"
#include "os/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BACKENDS = 32, NAME_BYTES = sizeof((kiln_device_address){0}.backend_name) };
enum rank {
    UNUSABLE,
    SOFTWARE,
    NON_CONFORMANT, /* such as Dozen, which runs Vulkan on Direct3D */
    MOBILE_VULKAN,  /* on Adreno and Mali, OpenCL has the better compiler, and images */
    INTEGRATED,
    DISCRETE,
};

typedef const kiln_backend *backend_entry(const kiln_core *);
/* What kiln_backend_entry() is called in back ends that are linked in. */
__attribute__((visibility("hidden"))) backend_entry kiln_cuda_entry, kiln_vulkan_entry, kiln_opencl_entry;

/* In the order that "auto" prefers. */
static const struct {
    const char *name, *to_build, *to_run;
    backend_entry *linked;
} known[] = {
    {"cuda", "KILN_CUDA=ON", "NVIDIA's driver", KILN_LINKS_CUDA ? kiln_cuda_entry : NULL},
    {"vulkan", "libvulkan-dev and libshaderc-dev",
     KILN_BY_SYSTEM("the Vulkan loader (libvulkan1)", "vulkan-1.dll, which comes with the GPU's driver"),
     KILN_LINKS_VULKAN ? kiln_vulkan_entry : NULL},
    {"opencl", "ocl-icd-opencl-dev", NULL, KILN_LINKS_OPENCL ? kiln_opencl_entry : NULL},
};

static int known_index(const char *name) {
    for (int i = 0; i < (int)KILN_COUNT(known); i++)
        if (!strcmp(known[i].name, name)) return i;
    return -1;
}

KILN_PRINTF(3, 4) static kiln_status core_fail(kiln_error *err, kiln_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_error_set_v(err, status, format, arguments);
    va_end(arguments);
    return status;
}

static bool minimum_limits(void) {
    const char *limits = kiln_setting("KILN_DEVICE_LIMITS");
    return limits && !strcmp(limits, "minimum");
}

const kiln_core kiln_registry_core = {
    .abi = KILN_BACKEND_ABI,
    .fail = core_fail,
    .library_open = kiln_library_open,
    .library_exists = kiln_library_exists,
    .library_find = kiln_library_find,
    .minimum_limits = minimum_limits,
};

/* The least that the Vulkan specification allows. */
static void mask_to_minimum(kiln_capabilities *device) {
    const size_t length = strlen(device->info.name);
    snprintf(device->info.name + length, sizeof device->info.name - length, " (minimum limits)");
    device->info.fast_fp16 = false;
    device->info.max_tensor_bytes = kiln_min(device->info.max_tensor_bytes, 128 << 20);
    device->features &= KILN_FEATURE_UPDATES; /* it asks nothing of the hardware */
    device->architecture = device->subgroup_size = device->max_workspace_bytes = 0;
    memset(device->matrix_shape, 0, sizeof device->matrix_shape);
    device->max_bindings = kiln_min(device->max_bindings, 4);
    device->max_group_size = kiln_min(device->max_group_size, 128);
    device->max_shared_bytes = kiln_min(device->max_shared_bytes, 16 << 10);
    for (int i = 0; i < 3; i++) device->max_groups[i] = kiln_min(device->max_groups[i], 65535);
    device->binding_alignment = kiln_max(device->binding_alignment, 256);
    device->max_buffer_bytes = kiln_min(device->max_buffer_bytes, 1 << 30);
}

void kiln_registry_complete(const kiln_device_address *address, kiln_capabilities *capabilities) {
    snprintf(capabilities->info.id, sizeof capabilities->info.id, "%s:%d", address->backend_name, address->index);
    if (minimum_limits()) mask_to_minimum(capabilities);
    const char *binding_bytes = kiln_setting("KILN_DEVICE_BINDING_BYTES"); /* for tests of large tensors */
    const uint64_t limit = binding_bytes ? strtoull(binding_bytes, NULL, 10) : 0;
    if (limit >= 4096 && limit < capabilities->info.max_tensor_bytes) capabilities->info.max_tensor_bytes = limit;
}

/* ---- Back ends ---- */

typedef struct backend_names {
    int count;
    char items[MAX_BACKENDS][NAME_BYTES];
} backend_names;

/* A name becomes part of a path, so it is held to a plain alphabet. */
static bool copy_name(char *name, const char *text, size_t length) {
    if (!length || length >= NAME_BYTES || strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_") < length) return false;
    snprintf(name, NAME_BYTES, "%.*s", (int)length, text);
    return true;
}

static void add_module_name(void *user, const char *file_name) {
    backend_names *names = user;
    if (names->count == MAX_BACKENDS) return;
    char *name = names->items[names->count];
    if (!copy_name(name, file_name + strlen("kiln_"), strlen(file_name) - strlen("kiln_" KILN_MODULE_SUFFIX))) return;
    for (int i = 0; i < names->count; i++)
        if (!strcmp(names->items[i], name)) return;
    names->count++;
}

static backend_names list_backends(void) {
    backend_names names = {0};
    for (size_t i = 0; i < KILN_COUNT(known); i++)
        snprintf(names.items[names.count++], NAME_BYTES, "%s", known[i].name);
    if (!KILN_STATIC_BACKENDS) kiln_module_list("kiln_*" KILN_MODULE_SUFFIX, add_module_name, &names);
    return names;
}

static kiln_status fail_unknown(kiln_error *err) {
    const backend_names names = list_backends();
    char list[MAX_BACKENDS * (NAME_BYTES + 2)] = "";
    for (int i = 0, length = 0; i < names.count; i++)
        length += snprintf(list + length, sizeof list - (size_t)length, ", %s", names.items[i]);
    return kiln_fail(err, KILN_UNAVAILABLE, "there is no such back end; the choices are auto, cpu%s", list);
}

static kiln_status load_module(const char *name, const kiln_backend **out, kiln_error *err) {
    char file_name[NAME_BYTES + sizeof "kiln_" KILN_MODULE_SUFFIX];
    snprintf(file_name, sizeof file_name, "kiln_%s" KILN_MODULE_SUFFIX, name);
    const int row = known_index(name);
    kiln_module_path path;
    if (!kiln_module_locate(file_name, &path)) {
        if (row < 0) return fail_unknown(err);
        return kiln_fail(err, KILN_UNAVAILABLE, "%s is not installed; build kiln with %s, or set KILN_BACKEND_PATH",
                         file_name, known[row].to_build);
    }
    void *module;
    backend_entry *entry;
    if (kiln_library_open(file_name, &module, err)) {
        if (row < 0 || !known[row].to_run) return kiln_error_wrap(err, KILN_UNAVAILABLE, "%s does not load", path.text);
        return kiln_error_wrap(err, KILN_UNAVAILABLE, "%s does not load; it needs %s", file_name, known[row].to_run);
    }
    if (kiln_library_find(module, "kiln_backend_entry", &entry, err))
        return kiln_error_wrap(err, KILN_UNAVAILABLE, "%s is not a back end", path.text);
    *out = entry(&kiln_registry_core);
    if (*out && (*out)->abi == KILN_BACKEND_ABI) return KILN_OK;
    return kiln_fail(err, KILN_UNAVAILABLE, "%s was built for another version of kiln", path.text);
}

static kiln_status find_linked(const char *name, const kiln_backend **out, kiln_error *err) {
    const int row = known_index(name);
    if (row < 0) return fail_unknown(err);
    if (!known[row].linked)
        return kiln_fail(err, KILN_UNAVAILABLE, "this build of kiln leaves out the %s back end", name);
    *out = known[row].linked(&kiln_registry_core);
    return KILN_OK;
}

/* Finds the back end called `address->backend_name`, and counts its devices, of which there is at least one. */
static kiln_status load_backend(kiln_device_address *address, int *count, kiln_error *err) {
    static atomic_uint started_in; /* the generation of the process in which a driver found a device */
    if (started_in && started_in != kiln_process_generation())
        return kiln_fail(err, KILN_UNAVAILABLE,
                         "a GPU's driver was started before this process was forked, and does not survive that; fork "
                         "first, or spawn the process");
    KILN_TRY((KILN_STATIC_BACKENDS ? find_linked : load_module)(address->backend_name, &address->backend, err));
    KILN_TRY(address->backend->count(count, err));
    if (*count > 0) started_in = kiln_process_generation();
    return *count > 0 ? KILN_OK : kiln_fail(err, KILN_UNAVAILABLE, "the back end has no device");
}

/* ---- Devices ---- */

static kiln_status describe(const kiln_device_address *address, kiln_capabilities *device, kiln_error *err) {
    *device = (kiln_capabilities){0};
    const kiln_status status = address->backend->describe(address->index, device, err);
    kiln_registry_complete(address, device);
    return status;
}

static enum rank rank_of(const kiln_device_address *address, kiln_capabilities *device, kiln_error *err) {
    if (describe(address, device, err)) return UNUSABLE;
    if (device->info.software) return SOFTWARE;
    if (device->non_conformant) return NON_CONFORMANT;
    if (device->discrete) return DISCRETE;
    const bool mobile = device->vendor == KILN_VENDOR_QUALCOMM || device->vendor == KILN_VENDOR_ARM;
    return mobile && !strcmp(address->backend_name, "vulkan") ? MOBILE_VULKAN : INTEGRATED;
}

static int best_index(kiln_device_address address, int count) {
    int best = 0;
    enum rank best_rank = UNUSABLE;
    for (address.index = 0; address.index < count; address.index++) {
        kiln_capabilities device;
        const enum rank rank = rank_of(&address, &device, NULL);
        if (rank <= best_rank) continue;
        best = address.index;
        best_rank = rank;
    }
    return best;
}

kiln_status kiln_registry_find(const char *id, kiln_device_address *out, kiln_error *err) {
    const size_t name_length = strcspn(id, ":");
    const char *digits = id[name_length] ? id + name_length + 1 : NULL;
    if (digits && (!*digits || strlen(digits) > 6 || digits[strspn(digits, "0123456789")]))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a device's number must follow the colon, as in vulkan:0");
    if (!copy_name(out->backend_name, id, name_length)) return fail_unknown(err);
    int count = 0;
    if (load_backend(out, &count, err)) { /* for whatever reason, there is no such device to be had */
        if (err) err->status = KILN_UNAVAILABLE;
        return KILN_UNAVAILABLE;
    }
    out->index = digits ? (int)strtol(digits, NULL, 10) : best_index(*out, count);
    if (out->index < count) return KILN_OK;
    return kiln_fail(err, KILN_UNAVAILABLE, "there is no such device; the last is %s:%d", out->backend_name, count - 1);
}

/* For each known back end, a bit for each device that has failed. */
static atomic_uint_fast64_t failed_devices[KILN_COUNT(known)];

static uint64_t device_bit(const kiln_device_address *address) { return UINT64_C(1) << kiln_min(address->index, 63); }

void kiln_registry_note_failure(const kiln_device_address *address) {
    const int row = known_index(address->backend_name);
    if (row >= 0) failed_devices[row] |= strcmp(address->backend_name, "cuda") ? device_bit(address) : UINT64_MAX;
}

static void pass_over(kiln_text *list, const char *id, const char *name, const char *reason) {
    kiln_text_append(list, "%s%s%s%s: %s", list->length ? "; nor " : "", id, *name ? ", " : "", name, reason);
}

/* Each back end is loaded only when its turn comes. The turn for DISCRETE is the first, and reports what is unusable.
 */
static bool open_of_rank(size_t row, enum rank wanted, kiln_device **out, kiln_text *passed_over) {
    kiln_device_address address = {0};
    snprintf(address.backend_name, NAME_BYTES, "%s", known[row].name);
    kiln_error err;
    int count = 0;
    const kiln_status status = load_backend(&address, &count, &err);
    if (status && status != KILN_UNAVAILABLE && wanted == DISCRETE)
        pass_over(passed_over, known[row].name, "", err.message);
    for (; !status && address.index < count; address.index++) {
        kiln_capabilities device;
        const enum rank rank = rank_of(&address, &device, &err);
        if (rank == UNUSABLE ? wanted != DISCRETE || device.info.software : rank != wanted) continue;
        if (failed_devices[row] & device_bit(&address))
            kiln_error_set(&err, KILN_DEVICE_ERROR, "it failed earlier in this process");
        else if (rank != UNUSABLE && !kiln_device_open_at(&address, out, &err))
            return true;
        pass_over(passed_over, device.info.id, device.info.name, err.message);
    }
    return false;
}

bool kiln_registry_open_best(kiln_device **out, kiln_text *passed_over) {
    for (enum rank rank = DISCRETE; rank > SOFTWARE; rank--)
        for (size_t row = 0; row < KILN_COUNT(known); row++)
            if (open_of_rank(row, rank, out, passed_over)) return true;
    return false;
}

typedef void device_visitor(void *user, const kiln_device_info *info);

static void visit_absent(const char *id, const kiln_error *err, device_visitor *visit, void *user) {
    kiln_device_info info = {0};
    snprintf(info.id, sizeof info.id, "%s", id);
    snprintf(info.absent, sizeof info.absent, "%.*s", (int)sizeof info.absent - 1, err->message);
    visit(user, &info);
}

static void visit_backend(const char *name, device_visitor *visit, void *user) {
    kiln_device_address address = {0};
    memcpy(address.backend_name, name, NAME_BYTES);
    kiln_error err = {0};
    int count = 0;
    if (load_backend(&address, &count, &err)) {
        visit_absent(name, &err, visit, user);
        return;
    }
    for (; address.index < count; address.index++) {
        kiln_capabilities device;
        if (describe(&address, &device, &err))
            visit_absent(device.info.id, &err, visit, user);
        else
            visit(user, &device.info);
    }
}

void kiln_devices_visit(device_visitor *visit, void *user) {
    kiln_device *host;
    kiln_error err;
    if (kiln_device_open_cpu(0, &host, &err))
        visit_absent("cpu", &err, visit, user);
    else
        visit(user, kiln_device_describe(host));
    kiln_device_release(host);
    const backend_names names = list_backends();
    for (int i = 0; i < names.count; i++) visit_backend(names.items[i], visit, user);
}
