/* The optional parts of Vulkan that kernels use. */
#pragma once

#include "backends/shared/support.h"
#include "backends/vulkan/matrices.h"

/* A physical device with its extensions, listed once so that all who ask get the same answer. */
typedef struct vulkan_adapter {
    VkPhysicalDevice handle;
    VkExtensionProperties *extensions;
    uint32_t extension_count;
} vulkan_adapter;

/* `core` heads a chain, within this struct, that vkCreateDevice() takes along with the extensions. */
typedef struct vulkan_features {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDevice16BitStorageFeatures storage_16;
    VkPhysicalDevice8BitStorageFeatures storage_8;
    VkPhysicalDeviceShaderFloat16Int8Features arithmetic;
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
    const char *extensions[7];
    uint32_t extension_count;
    uint32_t flags, matrix_shape[3];    /* as in kiln_capabilities */
    int keeps_specials, rounds_to_even; /* as in shaders/prelude.glsl */
} vulkan_features;

/* The caller frees `extensions`, also after a failure. */
kiln_status vulkan_list_extensions(vulkan_adapter *adapter, kiln_error *err);
bool vulkan_has_extension(const vulkan_adapter *adapter, const char *name);
kiln_status vulkan_find_features(VkInstance instance, const vulkan_adapter *adapter, vulkan_features *out,
                                 kiln_error *err);
/* The most that vkCreateBuffer() takes. */
uint64_t vulkan_largest_buffer(const vulkan_adapter *adapter);
/* Fills in the count and resources of the compute units, where a vendor's extension tells. */
void vulkan_describe_units(const vulkan_adapter *adapter, kiln_capabilities *out);
/* Whether the driver offers cooperative matrices that the GPU has no fast unit for. */
bool vulkan_emulates_matrices(const vulkan_adapter *adapter, uint32_t vendor, VkDriverId driver);
