/* The instance, its physical devices, and what they can do. */
#include "backends/vulkan/caches.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/features.h"
#include "os/thread.h"

extern const char kiln_prelude[];

enum { MAX_ADAPTERS = 32, MAX_QUEUE_FAMILIES = 16 };

/* Made once and kept: each new instance loads every driver again, and some drivers crash when they are unloaded. */
static VkInstance instance;
static VkPhysicalDevice adapters[MAX_ADAPTERS];
static uint32_t adapter_count;

static kiln_status fail_to_list(VkResult result, const char *call, kiln_error *err) {
    if (vulkan_status(result) == KILN_OUT_OF_MEMORY) return vulkan_check(result, call, err);
    if (result == VK_ERROR_LAYER_NOT_PRESENT)
        return kiln_fail(err, KILN_UNAVAILABLE, "a layer in VK_INSTANCE_LAYERS is not installed");
    return kiln_fail(err, KILN_UNAVAILABLE,
                     "Vulkan has no driver with a device (result %d); install the GPU's, such as mesa-vulkan-drivers",
                     (int)result);
}

static kiln_status list_adapters(kiln_error *err) {
    const VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "kiln", .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    VkInstance made = instance;
    VkResult result = made ? VK_SUCCESS : vkCreateInstance(&info, NULL, &made);
    if (result < VK_SUCCESS) return fail_to_list(result, "vkCreateInstance", err);
    instance = made;
    uint32_t count = MAX_ADAPTERS;
    result = vkEnumeratePhysicalDevices(instance, &count, adapters);
    if (result < VK_SUCCESS || !count) return fail_to_list(result, "vkEnumeratePhysicalDevices", err);
    adapter_count = count;
    return KILN_OK;
}

/* Once there is a list, it never changes. */
kiln_status vulkan_count(int *count, kiln_error *err) {
    static kiln_mutex lock;
    kiln_mutex_lock(&lock);
    const kiln_status status = adapter_count ? KILN_OK : list_adapters(err);
    *count = (int)adapter_count;
    kiln_mutex_unlock(&lock);
    return status;
}

/* A family without graphics comes first: its work does not hold up the display. */
static bool find_queue(VkPhysicalDevice adapter, uint32_t *family, uint32_t *timestamp_bits) {
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    vkGetPhysicalDeviceQueueFamilyProperties(adapter, &count, families);
    int best = -1;
    for (uint32_t i = 0; i < count; i++) {
        const int score = 2 * (families[i].timestampValidBits > 0) + !(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT);
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) || score <= best) continue;
        best = score;
        *family = i;
        *timestamp_bits = families[i].timestampValidBits;
    }
    return best >= 0;
}

static uint64_t device_memory(VkPhysicalDevice adapter) {
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(adapter, &memory);
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(adapter, &properties);
    const bool unified = properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < memory.memoryHeapCount; i++)
        if (unified || memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            bytes = kiln_max(bytes, memory.memoryHeaps[i].size);
    return bytes;
}

static void describe_limits(const VkPhysicalDeviceLimits *limits, kiln_capabilities *out) {
    out->info.max_tensor_bytes = kiln_min(limits->maxStorageBufferRange, out->max_buffer_bytes);
    out->max_bindings = kiln_min(limits->maxPerStageDescriptorStorageBuffers, KILN_MAX_BINDINGS);
    out->max_group_size = kiln_min(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    out->max_shared_bytes = limits->maxComputeSharedMemorySize;
    for (int i = 0; i < 3; i++) out->max_groups[i] = kiln_min(limits->maxComputeWorkGroupCount[i], INT32_MAX);
    out->binding_alignment = kiln_max(limits->minStorageBufferOffsetAlignment, 16);
}

static kiln_status describe_adapter(const vulkan_adapter *adapter, vulkan_features *found, kiln_capabilities *out,
                                    kiln_error *err) {
    VkPhysicalDeviceDriverProperties driver = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    VkPhysicalDeviceSubgroupProperties subgroups = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
    const VkPhysicalDeviceProperties *properties = &all.properties;
    vkGetPhysicalDeviceProperties(adapter->handle, &all.properties);
    uint32_t family, timestamp_bits;
    if (properties->apiVersion < VK_API_VERSION_1_1 || !find_queue(adapter->handle, &family, &timestamp_bits))
        return kiln_fail(err, KILN_UNAVAILABLE, "%s lacks Vulkan 1.1 or a compute queue; a newer driver may have them",
                         properties->deviceName);
    if (vulkan_has_extension(adapter, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME)) subgroups.pNext = &driver;
    vkGetPhysicalDeviceProperties2(adapter->handle, &all);
    KILN_TRY(vulkan_find_features(instance, adapter, found, err));

    /* The identifier changes with each build of a driver, which its version need not. */
    uint32_t build = 0;
    for (size_t i = 0; i < VK_UUID_SIZE; i++) build = build * 31 + properties->pipelineCacheUUID[i];
    snprintf(out->info.name, sizeof out->info.name, "%s", properties->deviceName);
    snprintf(out->info.driver, sizeof out->info.driver, "%.32s %.64s (%x, %08x)",
             driver.driverName[0] ? driver.driverName : "Vulkan", driver.driverInfo, properties->driverVersion, build);
    snprintf(out->compiler, sizeof out->compiler, "shaderc %s, Vulkan 1.1, unoptimised", KILN_SHADERC_VERSION);
#ifdef KILN_WITHOUT_SHADERC
    out->cache_only = true;
#endif
    out->info.software = properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    out->discrete = properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    out->language = KILN_LANGUAGE_GLSL;
    out->features = found->flags;
    memcpy(out->matrix_shape, found->matrix_shape, sizeof out->matrix_shape);
    out->features |= KILN_FEATURE_UPDATES;
    out->info.fast_fp16 = !out->info.software && out->features & KILN_FEATURE_STORAGE_16;
    out->info.memory_bytes = device_memory(adapter->handle);
    vulkan_describe_units(adapter, out);
    out->vendor = out->info.software ? 0 : properties->vendorID;
    out->cache_bytes = vulkan_cache_bytes(out->vendor, properties->deviceID);
    out->non_conformant = driver.driverID && !driver.conformanceVersion.major;
    out->emulated_matrices = out->matrix_shape[0] && vulkan_emulates_matrices(adapter, out->vendor, driver.driverID);
    out->subgroup_size = subgroups.subgroupSize;
    out->max_buffer_bytes = kiln_min(vulkan_largest_buffer(adapter), out->info.memory_bytes);
    describe_limits(&properties->limits, out);
    return KILN_OK;
}

static kiln_status inspect(int index, vulkan_features *found, kiln_capabilities *out, kiln_error *err) {
    vulkan_adapter adapter = {adapters[index]};
    kiln_status status = vulkan_list_extensions(&adapter, err);
    if (!status) status = describe_adapter(&adapter, found, out, err);
    free(adapter.extensions);
    return status;
}

kiln_status vulkan_describe(int index, kiln_capabilities *out, kiln_error *err) {
    vulkan_features found;
    return inspect(index, &found, out, err);
}

/* The device's settings follow the #version line, which has to be the first. */
static kiln_status write_prelude(kiln_context *context, const vulkan_features *found, kiln_error *err) {
    const int first_line = (int)strcspn(kiln_prelude, "\n");
    char *text = kiln_format("%.*s\n#define KEEPS_SPECIALS %d\n#define ROUNDS_TO_EVEN %d%s", first_line, kiln_prelude,
                             found->keeps_specials, found->rounds_to_even, kiln_prelude + first_line);
    if (!text) return kiln_out_of_memory(err);
    context->capabilities.prelude = context->prelude = text;
    return KILN_OK;
}

/* A family that can only copy is a discrete GPU's copy engine. For tests, the compute queue stands in for one. */
static bool find_copy_family(VkPhysicalDevice adapter, kiln_context *context) {
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    vkGetPhysicalDeviceQueueFamilyProperties(adapter, &count, families);
    for (uint32_t i = 0; i < count && context->capabilities.discrete; i++) {
        const VkQueueFlags flags =
            families[i].queueFlags & ~(VkQueueFlags)(VK_QUEUE_SPARSE_BINDING_BIT | VK_QUEUE_PROTECTED_BIT);
        context->copy_family = i;
        if (flags == VK_QUEUE_TRANSFER_BIT) return true;
    }
    context->copy_family = context->queue_family;
    return context->minimum;
}

kiln_status vulkan_create_device(int index, kiln_context *context, kiln_error *err) {
    VkPhysicalDevice adapter = adapters[index];
    vulkan_features found;
    KILN_TRY(inspect(index, &found, &context->capabilities, err));
    vkGetPhysicalDeviceProperties(adapter, &context->properties);
    vkGetPhysicalDeviceMemoryProperties(adapter, &context->memory);
    find_queue(adapter, &context->queue_family, &context->timestamp_bits);
    if (context->minimum) context->timestamp_bits = 0;
    KILN_TRY(write_prelude(context, &found, err));
    const float priority = 0.5F;
    const bool copies = find_copy_family(adapter, context);
    VkDeviceQueueCreateInfo queues[2];
    for (int i = 0; i < 2; i++)
        queues[i] = (VkDeviceQueueCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                              .queueFamilyIndex = i ? context->copy_family : context->queue_family,
                                              .queueCount = 1,
                                              .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .pNext = &found.core,
                                     .queueCreateInfoCount = 1 + (context->copy_family != context->queue_family),
                                     .pQueueCreateInfos = queues,
                                     .enabledExtensionCount = found.extension_count,
                                     .ppEnabledExtensionNames = found.extensions};
    VkDevice device;
    KILN_TRY(VK(err, vkCreateDevice, adapter, &info, NULL, &device));
    context->device = device;
    vkGetDeviceQueue(device, context->queue_family, 0, &context->queue);
    if (copies) vkGetDeviceQueue(device, context->copy_family, 0, &context->copy_queue);
    return KILN_OK;
}
