/* Kernels. A binary is a header, the SPIR-V, and then the driver's pipeline cache for it, which may be empty. */
#include "backends/vulkan/context.h"
#include "backends/vulkan/glsl.h"

typedef struct binary_header {
    uint32_t spirv_bytes, cache_bytes;
} binary_header;

enum {
    SPIRV_MAGIC = 0x07230203,
    SPIRV_HEADER_BYTES = 20,
    SPIRV_OP_CAPABILITY = 2 << 16 | 17, /* with its length */
    SPIRV_COOPERATIVE_MATRIX = 6022,
};

kiln_status vulkan_create_layouts(kiln_context *context, kiln_error *err) {
    VkDescriptorSetLayoutBinding bindings[KILN_MAX_BINDINGS + 1];
    for (uint32_t count = 0; count <= context->capabilities.max_bindings; count++) {
        bindings[count] = (VkDescriptorSetLayoutBinding){.binding = count,
                                                         .descriptorType = count ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
                                                                                 : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                                         .descriptorCount = 1,
                                                         .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
        const VkDescriptorSetLayoutCreateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                     .bindingCount = count + 1,
                                                     .pBindings = bindings};
        KILN_TRY(VK_MAKE(err, context->set_layouts[count], vkCreateDescriptorSetLayout, context->device, &set));
        const VkPipelineLayoutCreateInfo pipeline = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                     .setLayoutCount = 1,
                                                     .pSetLayouts = &context->set_layouts[count]};
        KILN_TRY(VK_MAKE(err, context->pipeline_layouts[count], vkCreatePipelineLayout, context->device, &pipeline));
    }
    return KILN_OK;
}

void vulkan_destroy_layouts(kiln_context *context) {
    for (size_t i = 0; i < KILN_COUNT(context->set_layouts); i++) {
        vkDestroyPipelineLayout(context->device, context->pipeline_layouts[i], NULL);
        vkDestroyDescriptorSetLayout(context->device, context->set_layouts[i], NULL);
    }
}

static kiln_status create_cache(kiln_context *context, const void *data, size_t size, VkPipelineCache *out,
                                kiln_error *err) {
    const VkPipelineCacheCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, .initialDataSize = size, .pInitialData = data};
    return VK_MAKE(err, *out, vkCreatePipelineCache, context->device, &info);
}

/* A module begins with its capabilities. */
static bool uses_matrices(kiln_bytes spirv) {
    const uint32_t *words = spirv.data;
    for (size_t i = SPIRV_HEADER_BYTES / 4; i + 1 < spirv.size / 4 && words[i] == SPIRV_OP_CAPABILITY; i += 2)
        if (words[i + 1] == SPIRV_COOPERATIVE_MATRIX) return true;
    return false;
}

static kiln_status create_pipeline(kiln_context *context, kiln_bytes spirv, const kiln_kernel_layout *layout,
                                   VkPipelineCache cache, VkPipeline *out, kiln_error *err) {
    const VkShaderModuleCreateInfo code = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = spirv.size, .pCode = spirv.data};
    VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE, /* a long launch runs in parts */
                                        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                  .pName = "main"},
                                        .layout = context->pipeline_layouts[layout->binding_count]};
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroups = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = context->capabilities.subgroup_size};
    if (context->capabilities.features & KILN_FEATURE_SPILL_REPORTS)
        info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    if (uses_matrices(spirv)) {
        if (!context->capabilities.matrix_shape[0])
            return kiln_fail(err, KILN_UNSUPPORTED, "the kernel needs cooperative matrices");
        info.stage.pNext = &subgroups;
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
    }
    KILN_TRY(VK(err, vkCreateShaderModule, context->device, &code, NULL, &info.stage.module));
    const kiln_status status = VK(err, vkCreateComputePipelines, context->device, cache, 1, &info, NULL, out);
    vkDestroyShaderModule(context->device, info.stage.module, NULL);
    return status;
}

/* Has the driver compile the SPIR-V now, on the caller's thread, into `cache`. */
static kiln_status fill_cache(kiln_context *context, kiln_bytes spirv, const kiln_kernel_layout *layout,
                              VkPipelineCache cache, size_t *size, kiln_error *err) {
    VkPipeline pipeline;
    KILN_TRY(create_pipeline(context, spirv, layout, cache, &pipeline, err));
    vkDestroyPipeline(context->device, pipeline, NULL);
    return VK(err, vkGetPipelineCacheData, context->device, cache, size, NULL);
}

static kiln_status assemble(kiln_context *context, kiln_bytes spirv, VkPipelineCache cache, size_t cache_bytes,
                            kiln_bytes *binary, kiln_error *err) {
    binary_header *header = malloc(sizeof *header + spirv.size + cache_bytes);
    if (!header) return kiln_out_of_memory(err);
    char *code = (char *)(header + 1);
    memcpy(code, spirv.data, spirv.size);
    if (cache_bytes && vkGetPipelineCacheData(context->device, cache, &cache_bytes, code + spirv.size) != VK_SUCCESS)
        cache_bytes = 0;
    *header = (binary_header){(uint32_t)spirv.size, (uint32_t)cache_bytes};
    *binary = (kiln_bytes){header, sizeof *header + spirv.size + cache_bytes};
    return KILN_OK;
}

static kiln_status find_compiler(kiln_glsl_compiler **out, kiln_error *err) {
#if defined(KILN_WITHOUT_SHADERC)
    (void)out;
    return kiln_fail(
        err, KILN_UNAVAILABLE,
        "the cache lacks it, and this build of kiln leaves out shaderc; fill the cache with a full build on "
        "this kind of device, or use another device");
#elif defined(KILN_LINKS_SHADERC)
    (void)err;
    *out = kiln_glsl_compile;
    return KILN_OK;
#else
    void *module;
    KILN_TRY(core->library_open(KILN_GLSL_MODULE, &module, err));
    return core->library_find(module, "kiln_glsl_compile", out, err);
#endif
}

kiln_status vulkan_compile(kiln_context *context, const char *source, const kiln_kernel_layout *layout,
                           kiln_bytes *binary, kiln_error *err) {
    kiln_glsl_compiler *compile;
    KILN_TRY(find_compiler(&compile, err));
    kiln_bytes spirv = {0};
    KILN_TRY(compile(core, source, &spirv, err));
    VkPipelineCache cache = VK_NULL_HANDLE;
    size_t cache_bytes = 0;
    kiln_status status = KILN_OK;
    if (!context->capabilities.info.software || context->minimum) { /* software drivers put nothing in a cache */
        status = create_cache(context, NULL, 0, &cache, err);
        if (!status) status = fill_cache(context, spirv, layout, cache, &cache_bytes, err);
    }
    if (!status) status = assemble(context, spirv, cache, cache_bytes, binary, err);
    vkDestroyPipelineCache(context->device, cache, NULL);
    free(spirv.data);
    return status;
}

/* Drivers are meant to check this themselves, and not all do. */
static bool cache_suits(const kiln_context *context, const void *data, size_t size) {
    VkPipelineCacheHeaderVersionOne header;
    if (size < sizeof header) return false;
    memcpy(&header, data, sizeof header);
    return header.headerVersion == VK_PIPELINE_CACHE_HEADER_VERSION_ONE &&
           header.vendorID == context->properties.vendorID && header.deviceID == context->properties.deviceID &&
           !memcmp(header.pipelineCacheUUID, context->properties.pipelineCacheUUID, VK_UUID_SIZE);
}

/* `header` is aligned, and `size` bytes begin there. */
static kiln_status load(kiln_context *context, binary_header *header, size_t size, kiln_kernel *kernel,
                        kiln_error *err) {
    uint32_t *words = (uint32_t *)(header + 1);
    if (size < sizeof *header + SPIRV_HEADER_BYTES || header->spirv_bytes < SPIRV_HEADER_BYTES ||
        header->spirv_bytes % 4 || (uint64_t)header->spirv_bytes + header->cache_bytes != size - sizeof *header ||
        words[0] != SPIRV_MAGIC)
        return kiln_fail(err, KILN_DEVICE_ERROR, "the binary is not a Vulkan kernel");
    const void *cache_data = words + header->spirv_bytes / 4;
    VkPipelineCache cache = VK_NULL_HANDLE;
    if (cache_suits(context, cache_data, header->cache_bytes) &&
        create_cache(context, cache_data, header->cache_bytes, &cache, NULL))
        cache = VK_NULL_HANDLE;
    const kiln_status status = create_pipeline(context, (kiln_bytes){words, header->spirv_bytes}, &kernel->layout,
                                               cache, &kernel->pipeline, err);
    vkDestroyPipelineCache(context->device, cache, NULL);
    return status;
}

kiln_status vulkan_kernel_load(kiln_context *context, const void *binary, size_t size, const kiln_kernel_layout *layout,
                               kiln_kernel **out, kiln_error *err) {
    kiln_kernel *kernel = malloc(sizeof *kernel);
    binary_header *aligned = malloc(size + 1);
    kiln_status status = kernel && aligned ? KILN_OK : kiln_out_of_memory(err);
    if (!status) {
        kernel->layout = *layout;
        status = load(context, memcpy(aligned, binary, size), size, kernel, err);
    }
    free(aligned);
    if (status)
        free(kernel);
    else
        *out = kernel;
    return status;
}

/* Each driver has names of its own for its statistics. */
uint32_t vulkan_kernel_spills(kiln_context *context, const kiln_kernel *kernel) {
    static const struct {
        const char *name;
        uint32_t bytes;
    } spills[] = {
        {"Spilled VGPRs", 4},          /* RADV */
        {"Spill Count", 4},            /* ANV and NVK */
        {"STP Count", 4},              /* Turnip */
        {"scratchMemUsageInBytes", 1}, /* AMD's own drivers */
    };
    const PFN_vkGetPipelineExecutableStatisticsKHR list = (PFN_vkGetPipelineExecutableStatisticsKHR)vkGetDeviceProcAddr(
        context->device, "vkGetPipelineExecutableStatisticsKHR");
    const VkPipelineExecutableInfoKHR executable = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                                    .pipeline = kernel->pipeline};
    VkPipelineExecutableStatisticKHR statistics[48];
    uint32_t count = KILN_COUNT(statistics);
    for (uint32_t i = 0; i < count; i++)
        statistics[i] =
            (VkPipelineExecutableStatisticKHR){.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    if (!list || list(context->device, &executable, &count, statistics) < VK_SUCCESS) return 0;
    for (uint32_t i = 0; i < count; i++)
        for (size_t k = 0; k < KILN_COUNT(spills); k++)
            if (!strcmp(statistics[i].name, spills[k].name)) return (uint32_t)statistics[i].value.u64 * spills[k].bytes;
    return 0;
}

void vulkan_kernel_destroy(kiln_context *context, kiln_kernel *kernel) {
    vulkan_wait(context, NULL);
    vkDestroyPipeline(context->device, kernel->pipeline, NULL);
    free(kernel);
}
