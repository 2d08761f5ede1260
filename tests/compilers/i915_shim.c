/* Preloaded, this makes Mesa's Intel driver find a GPU with the PCI id in $I915_SHIM_DEVICE, and open it. The GPU
 * accepts all work and does none. Debian packages such shims for AMD, Adreno and Mali, but not for Intel. */
#include <dlfcn.h>
#include <errno.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xf86drm.h>

/* The device's file is sparse memory. A buffer's handle is its first page there, so that mapping it needs no table. */
enum { PAGE_BYTES = 1 << 16 };
#define FILE_BYTES ((off_t)1 << 42)
#define MEMORY_BYTES ((uint64_t)16 << 30)

static uint16_t pci_id(void) {
    const char *id = getenv("I915_SHIM_DEVICE");
    return id ? (uint16_t)strtoul(id, NULL, 16) : 0;
}

static bool is_discrete(void) { return pci_id() >> 8 == 0x56; }
static bool is_gen9(void) { return pci_id() >> 8 == 0x59; }

/* ---- In the place of libdrm's search of /dev and /sys ---- */

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *out) {
    static char path[32], *nodes[DRM_NODE_MAX];
    static drmPciBusInfo bus = {.dev = 2};
    static drmPciDeviceInfo identity = {.vendor_id = 0x8086};
    static drmDevice device = {.nodes = nodes,
                               .available_nodes = 1 << DRM_NODE_RENDER,
                               .bustype = DRM_BUS_PCI,
                               .businfo.pci = &bus,
                               .deviceinfo.pci = &identity};
    (void)fd;
    (void)flags;
    if (!*path) {
        const int memory = memfd_create("gpu", 0);
        if (memory < 0 || ftruncate(memory, FILE_BYTES)) return -errno;
        snprintf(path, sizeof path, "/proc/self/fd/%d", memory);
        for (int i = 0; i < DRM_NODE_MAX; i++) nodes[i] = path;
        identity.device_id = pci_id();
    }
    *out = &device;
    return 0;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int max_devices) {
    return devices && max_devices && drmGetDevice2(-1, flags, devices) ? -ENODEV : 1;
}

void drmFreeDevice(drmDevicePtr *device) { *device = NULL; }
void drmFreeDevices(drmDevicePtr devices[], int count) {
    for (int i = 0; i < count; i++) devices[i] = NULL;
}

/* ---- In the place of the kernel's driver ---- */

static uint32_t allocate(uint64_t bytes) {
    static _Atomic uint32_t next_page = 1;
    const uint32_t pages = (uint32_t)(bytes / PAGE_BYTES + 1);
    return (next_page += pages) - pages;
}

static int parameter(int name) {
    switch (name) {
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY: return 12000000;
    case I915_PARAM_MMAP_GTT_VERSION: return 4;
    case I915_PARAM_REVISION: return 8;
    case I915_PARAM_PERF_REVISION: return 0;
    default: return 1; /* it has every feature */
    }
}

/* Each of these returns the answer's size, and writes the answer unless `out` is NULL. */

static int describe_topology(struct drm_i915_query_topology_info *out) {
    const uint16_t subslices = is_gen9() ? 3 : 6, engines = is_gen9() ? 8 : 16, mask_bytes = subslices * engines / 8;
    if (out) {
        *out = (struct drm_i915_query_topology_info){.max_slices = 1,
                                                     .max_subslices = subslices,
                                                     .max_eus_per_subslice = engines,
                                                     .subslice_offset = 1,
                                                     .subslice_stride = 1,
                                                     .eu_offset = 2,
                                                     .eu_stride = engines / 8};
        out->data[0] = 1;
        out->data[out->subslice_offset] = (uint8_t)((1 << subslices) - 1);
        memset(out->data + out->eu_offset, 0xFF, mask_bytes);
    }
    return (int)sizeof *out + 2 + mask_bytes;
}

static int describe_memory(struct drm_i915_query_memory_regions *out) {
    const uint16_t classes[] = {I915_MEMORY_CLASS_SYSTEM, I915_MEMORY_CLASS_DEVICE}, count = is_discrete() ? 2 : 1;
    if (out) out->num_regions = count;
    for (int i = 0; out && i < count; i++)
        out->regions[i] = (struct drm_i915_memory_region_info){
            .region.memory_class = classes[i], .probed_size = MEMORY_BYTES, .unallocated_size = MEMORY_BYTES};
    return (int)(sizeof *out + count * sizeof *out->regions);
}

static int describe_engines(struct drm_i915_query_engine_info *out) {
    if (out) {
        out->num_engines = 1;
        out->engines[0] = (struct drm_i915_engine_info){.engine.engine_class = I915_ENGINE_CLASS_RENDER};
    }
    return sizeof *out + sizeof *out->engines;
}

/* NOLINTBEGIN(performance-no-int-to-ptr): the kernel's interface passes pointers as numbers */
static void answer_query(const struct drm_i915_query *query) {
    struct drm_i915_query_item *item = (void *)(uintptr_t)query->items_ptr;
    void *out = item->length ? (void *)(uintptr_t)item->data_ptr : NULL;
    switch (item->query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES: item->length = describe_topology(out); break;
    case DRM_I915_QUERY_MEMORY_REGIONS: item->length = describe_memory(out); break;
    case DRM_I915_QUERY_ENGINE_INFO: item->length = describe_engines(out); break;
    default: item->length = -EINVAL;
    }
}
/* NOLINTEND(performance-no-int-to-ptr) */

static void give_text(const char *text, char *to, size_t *length) {
    if (to) memcpy(to, text, *length);
    *length = strlen(text);
}

typedef union request_data {
    struct drm_version version;
    struct drm_get_cap capability;
    struct drm_syncobj_create fence;
    struct drm_i915_getparam parameter;
    struct drm_i915_query query;
    struct drm_i915_gem_create buffer;
    struct drm_i915_gem_userptr imported;
    struct drm_i915_gem_mmap_offset mapping;
    struct drm_i915_gem_context_create context;
    struct drm_i915_gem_context_param context_parameter;
    struct drm_i915_gem_vm_control address_space;
} request_data;

static void answer(unsigned number, request_data *data) {
    switch (number) {
    case _IOC_NR(DRM_IOCTL_VERSION):
        give_text("i915", data->version.name, &data->version.name_len);
        give_text("today", data->version.date, &data->version.date_len);
        give_text("a shim", data->version.desc, &data->version.desc_len);
        break;
    case _IOC_NR(DRM_IOCTL_GET_CAP): data->capability.value = 1; break;
    case _IOC_NR(DRM_IOCTL_SYNCOBJ_CREATE): data->fence.handle = 1; break;
    case _IOC_NR(DRM_IOCTL_I915_GETPARAM): *data->parameter.value = parameter(data->parameter.param); break;
    case _IOC_NR(DRM_IOCTL_I915_QUERY): answer_query(&data->query); break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE):
    case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE_EXT): data->buffer.handle = allocate(data->buffer.size); break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_USERPTR): data->imported.handle = allocate(0); break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_MMAP_OFFSET):
        data->mapping.offset = (uint64_t)data->mapping.handle * PAGE_BYTES;
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_CREATE): data->context.ctx_id = 1; break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM):
        data->context_parameter.value = (uint64_t)1 << 48;
        break; /* its address space */
    case _IOC_NR(DRM_IOCTL_I915_GEM_VM_CREATE): data->address_space.vm_id = 1; break;
    default: break;
    }
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) == DRM_IOCTL_BASE) {
        answer(_IOC_NR(request), data);
        return 0;
    }
    int (*original)(int, unsigned long, ...);
    *(void **)&original = dlsym(RTLD_NEXT, "ioctl");
    return original(fd, request, data);
}
