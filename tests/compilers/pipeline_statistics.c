/* Has a Vulkan driver compile compute shaders:  pipeline_statistics DRIVER.so SUBGROUP_SIZE MODULE.spv...
 *
 * For each module it prints "module PATH", a line "statistic NAME=VALUE" for each figure that the driver gives, and the
 * assembly. It uses no loader and none of kiln, so that it is easily built for another architecture. */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

enum { BINDINGS = 17, MOST_ITEMS = 512, MOST_WORDS = 1 << 20, TEXT_BYTES = 1 << 24 };

static PFN_vkGetInstanceProcAddr find;
static VkInstance instance;
static VkDevice device;
static VkPipelineLayout layout;
static bool has_statistics; /* else the driver has to be told to print them */

#define CALL(function, ...) ((PFN_##function)find(instance, #function))(__VA_ARGS__)
#define MUST(function, ...) require(CALL(function, __VA_ARGS__) >= VK_SUCCESS, #function)

static void require(bool condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "pipeline_statistics: %s failed\n", what);
    exit(1);
}

static void open_device(void) {
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                                .pApplicationInfo = &application};
    MUST(vkCreateInstance, &instance_info, NULL, &instance);
    VkPhysicalDevice adapter;
    uint32_t count = 1;
    MUST(vkEnumeratePhysicalDevices, instance, &count, &adapter);
    require(count == 1, "finding a device");

    static VkExtensionProperties offered[MOST_ITEMS];
    const char *const wanted = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    count = MOST_ITEMS;
    MUST(vkEnumerateDeviceExtensionProperties, adapter, NULL, &count, offered);
    for (uint32_t i = 0; i < count; i++) has_statistics |= !strcmp(offered[i].extensionName, wanted);
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = has_statistics,
                                     .ppEnabledExtensionNames = &wanted};
    MUST(vkCreateDevice, adapter, &info, NULL, &device);
}

/* As kiln's: the parameters, and then the buffers. */
static void create_layout(void) {
    VkDescriptorSetLayoutBinding bindings[BINDINGS];
    for (uint32_t i = 0; i < BINDINGS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){.binding = i,
                                                     .descriptorType = i ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
                                                                         : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                                     .descriptorCount = 1,
                                                     .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
    const VkDescriptorSetLayoutCreateInfo set_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = BINDINGS, .pBindings = bindings};
    VkDescriptorSetLayout set;
    MUST(vkCreateDescriptorSetLayout, device, &set_info, NULL, &set);
    const VkPipelineLayoutCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &set};
    MUST(vkCreatePipelineLayout, device, &info, NULL, &layout);
}

static VkPipeline compile(const char *path, uint32_t subgroup_size) {
    static uint32_t words[MOST_WORDS];
    static const char matrices[] = "SPV_KHR_cooperative_matrix";
    FILE *file = fopen(path, "rb");
    require(file, path);
    const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = fread(words, 1, sizeof words, file),
                                           .pCode = words};
    fclose(file);
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = subgroup_size};
    VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE,
                                        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                  .pName = "main"},
                                        .layout = layout};
    if (has_statistics)
        info.flags |=
            VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR | VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
    if (memmem(words, code.codeSize, matrices, sizeof matrices)) {
        info.stage.pNext = &subgroups;
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    }
    VkPipeline pipeline;
    MUST(vkCreateShaderModule, device, &code, NULL, &info.stage.module);
    MUST(vkCreateComputePipelines, device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline);
    return pipeline;
}

static void print_statistics(const VkPipelineExecutableInfoKHR *executable) {
    const VkPipelineInfoKHR pipeline = {.sType = VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, .pipeline = executable->pipeline};
    VkPipelineExecutablePropertiesKHR properties = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR};
    MUST(vkGetPipelineExecutablePropertiesKHR, device, &pipeline, &(uint32_t){1}, &properties);
    printf("statistic Subgroup size=%u\n", properties.subgroupSize);

    static VkPipelineExecutableStatisticKHR statistics[MOST_ITEMS];
    uint32_t count = MOST_ITEMS;
    for (uint32_t i = 0; i < count; i++) statistics[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    MUST(vkGetPipelineExecutableStatisticsKHR, device, executable, &count, statistics);
    for (uint32_t i = 0; i < count; i++)
        printf("statistic %s=%" PRIu64 "\n", statistics[i].name, statistics[i].value.u64);
}

static void print_assembly(const VkPipelineExecutableInfoKHR *executable) {
    static char texts[4][TEXT_BYTES];
    VkPipelineExecutableInternalRepresentationKHR forms[4];
    uint32_t count = 4;
    for (uint32_t i = 0; i < count; i++)
        forms[i] = (VkPipelineExecutableInternalRepresentationKHR){
            .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR,
            .dataSize = TEXT_BYTES - 1,
            .pData = texts[i]};
    MUST(vkGetPipelineExecutableInternalRepresentationsKHR, device, executable, &count, forms);
    for (uint32_t i = 0; i < count; i++)
        if (strstr(forms[i].name, "Assembly")) puts(texts[i]);
}

int main(int count, char **arguments) {
    require(count > 2, "reading the arguments");
    void *driver = dlopen(arguments[1], RTLD_NOW);
    if (!driver) require(false, dlerror());
    *(void **)&find = dlsym(driver, "vk_icdGetInstanceProcAddr");
    require(find, "finding the driver's entry");
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_device();
    create_layout();
    for (int i = 3; i < count; i++) {
        printf("module %s\n", arguments[i]);
        const VkPipelineExecutableInfoKHR executable = {
            .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
            .pipeline = compile(arguments[i], (uint32_t)strtoul(arguments[2], NULL, 10))};
        if (!has_statistics) continue;
        print_statistics(&executable);
        print_assembly(&executable);
    }
    return 0;
}
