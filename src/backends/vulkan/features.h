/* The optional parts of Vulkan that kernels use. */
#pragma once

#include "backends/shared/support.h"
#include "backends/vulkan/matrices.h"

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

bool vulkan_has_extension(VkPhysicalDevice adapter, const char *name);
void vulkan_find_features(VkInstance instance, VkPhysicalDevice adapter, vulkan_features *out);
/* The most that vkCreateBuffer() takes. */
uint64_t vulkan_largest_buffer(VkPhysicalDevice adapter);
/* Fills in the count and resources of the compute units, where a vendor's extension tells. */
void vulkan_describe_units(VkPhysicalDevice adapter, kiln_capabilities *out);
/* Whether the driver offers cooperative matrices that the GPU has no fast unit for. */
bool vulkan_emulates_matrices(VkPhysicalDevice adapter, uint32_t vendor, VkDriverId driver);
