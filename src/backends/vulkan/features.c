#include "backends/vulkan/features.h"

#include "backends/vulkan/context.h"

kiln_status vulkan_list_extensions(vulkan_adapter *adapter, kiln_error *err) {
    uint32_t *count = &adapter->extension_count;
    KILN_TRY(VK(err, vkEnumerateDeviceExtensionProperties, adapter->handle, NULL, count, NULL));
    adapter->extensions = calloc((size_t)*count + 1, sizeof *adapter->extensions);
    if (!adapter->extensions) return kiln_out_of_memory(err);
    return VK(err, vkEnumerateDeviceExtensionProperties, adapter->handle, NULL, count, adapter->extensions);
}

bool vulkan_has_extension(const vulkan_adapter *adapter, const char *name) {
    for (uint32_t i = 0; i < adapter->extension_count; i++)
        if (!strcmp(adapter->extensions[i].extensionName, name)) return true;
    return false;
}

/* Adds an extension and its struct of features, if the device has it. */
static bool chain(const vulkan_adapter *adapter, vulkan_features *out, const char *extension, void *features,
                  VkStructureType type) {
    if (!vulkan_has_extension(adapter, extension)) return false;
    out->extensions[out->extension_count++] = extension;
    const VkBaseOutStructure head = {.sType = type, .pNext = out->core.pNext};
    memcpy(features, &head, sizeof head);
    out->core.pNext = features;
    return true;
}

static void get_properties(const vulkan_adapter *adapter, void *properties) {
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = properties};
    vkGetPhysicalDeviceProperties2(adapter->handle, &all);
}

static void chain_matrices(const vulkan_adapter *adapter, vulkan_features *out) {
    if (chain(adapter, out, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, &out->memory_model,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES) &&
        chain(adapter, out, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, &out->subgroups,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES))
        chain(adapter, out, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &out->matrices,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
}

static bool can_use_matrices(const vulkan_adapter *adapter, const vulkan_features *found) {
    if (!found->matrices.cooperativeMatrix || !found->memory_model.vulkanMemoryModel ||
        !found->subgroups.subgroupSizeControl || !found->subgroups.computeFullSubgroups ||
        !found->arithmetic.shaderFloat16 || !found->storage_16.storageBuffer16BitAccess)
        return false;
    VkPhysicalDeviceCooperativeMatrixPropertiesKHR matrices = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    VkPhysicalDeviceSubgroupSizeControlProperties control = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES, .pNext = &matrices};
    VkPhysicalDeviceSubgroupProperties subgroups = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES,
                                                    .pNext = &control};
    get_properties(adapter, &subgroups);
    return matrices.cooperativeMatrixSupportedStages & control.requiredSubgroupSizeStages &
               VK_SHADER_STAGE_COMPUTE_BIT &&
           subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
}

/* Takes the largest shape with no side over 16. */
static kiln_status find_matrix_shape(VkInstance instance, const vulkan_adapter *adapter, vulkan_features *out,
                                     kiln_error *err) {
    out->matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
    const PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vkGetInstanceProcAddr(
            instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR kinds[128];
    uint32_t count = KILN_COUNT(kinds), *shape = out->matrix_shape;
    for (uint32_t i = 0; i < count; i++)
        kinds[i] = (VkCooperativeMatrixPropertiesKHR){.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (!list || !can_use_matrices(adapter, out)) return KILN_OK;
    KILN_TRY(
        vulkan_check(list(adapter->handle, &count, kinds), "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR", err));
    for (const VkCooperativeMatrixPropertiesKHR *kind = kinds; kind < kinds + count; kind++) {
        const uint32_t sides[] = {kind->MSize, kind->NSize, kind->KSize};
        if (kind->scope == VK_SCOPE_SUBGROUP_KHR && !kind->saturatingAccumulation &&
            kind->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && kind->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
            kind->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && kind->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
            kiln_max(kiln_max(sides[0], sides[1]), sides[2]) <= 16 &&
            sides[0] * sides[1] * sides[2] > shape[0] * shape[1] * shape[2])
            memcpy(shape, sides, sizeof sides);
    }
    return KILN_OK;
}

static void find_float_controls(const vulkan_adapter *adapter, vulkan_features *out) {
    if (!vulkan_has_extension(adapter, VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME)) return;
    out->extensions[out->extension_count++] = VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME;
    VkPhysicalDeviceFloatControlsProperties controls = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
    get_properties(adapter, &controls);
    out->keeps_specials = controls.shaderSignedZeroInfNanPreserveFloat32;
    if (!controls.shaderRoundingModeRTEFloat16 || !out->arithmetic.shaderFloat16) return;
    if (controls.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL)
        out->rounds_to_even = 1;
    else if (controls.shaderRoundingModeRTEFloat32 && controls.shaderRoundingModeRTEFloat64)
        out->rounds_to_even = 2;
}

kiln_status vulkan_find_features(VkInstance instance, const vulkan_adapter *adapter, vulkan_features *out,
                                 kiln_error *err) {
    *out = (vulkan_features){.core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                             .storage_16.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES};
    /* With none enabled, the validation layer reports any that a kernel uses. */
    if (core->minimum_limits()) return KILN_OK;
    out->core.pNext = &out->storage_16;
    chain(adapter, out, VK_KHR_8BIT_STORAGE_EXTENSION_NAME, &out->storage_8,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES);
    chain(adapter, out, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, &out->arithmetic,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES);
    chain(adapter, out, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME, &out->statistics,
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
    chain_matrices(adapter, out);
    vkGetPhysicalDeviceFeatures2(adapter->handle, &out->core);
    /* With the model but not this scope, no kernel could use an atomic. */
    if (!out->memory_model.vulkanMemoryModelDeviceScope) out->memory_model.vulkanMemoryModel = VK_FALSE;
    const VkPhysicalDeviceFeatures all = out->core.features; /* some, such as robust access, cost speed */
    out->core.features = (VkPhysicalDeviceFeatures){
        .shaderInt16 = all.shaderInt16, .shaderInt64 = all.shaderInt64, .shaderFloat64 = all.shaderFloat64};
    out->flags = (out->storage_8.storageBuffer8BitAccess ? KILN_FEATURE_STORAGE_8 : 0) |
                 (out->storage_16.storageBuffer16BitAccess ? KILN_FEATURE_STORAGE_16 : 0) |
                 (out->arithmetic.shaderFloat16 ? KILN_FEATURE_F16_ARITHMETIC : 0) |
                 (out->statistics.pipelineExecutableInfo ? KILN_FEATURE_SPILL_REPORTS : 0) |
                 (all.shaderInt64 ? KILN_FEATURE_I64 : 0) | (all.shaderFloat64 ? KILN_FEATURE_F64 : 0);
    find_float_controls(adapter, out);
    return find_matrix_shape(instance, adapter, out, err);
}

uint64_t vulkan_largest_buffer(const vulkan_adapter *adapter) {
    VkPhysicalDeviceMaintenance4PropertiesKHR buffers = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR, .maxBufferSize = UINT64_MAX};
    VkPhysicalDeviceMaintenance3Properties memory = {.sType =
                                                         VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
    if (vulkan_has_extension(adapter, VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) memory.pNext = &buffers;
    get_properties(adapter, &memory);
    const uint64_t allocation = memory.maxMemoryAllocationSize;
    const uint64_t largest = allocation < buffers.maxBufferSize ? allocation : buffers.maxBufferSize;
    return largest < INT64_MAX ? largest : INT64_MAX;
}

void vulkan_describe_units(const vulkan_adapter *adapter, kiln_capabilities *out) {
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
    VkPhysicalDeviceShaderCorePropertiesAMD amd = {.sType =
                                                       VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD};
    VkPhysicalDeviceShaderCoreProperties2AMD amd_units = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
    if (vulkan_has_extension(adapter, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) get_properties(adapter, &nvidia);
    if (vulkan_has_extension(adapter, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) get_properties(adapter, &amd);
    if (vulkan_has_extension(adapter, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
        get_properties(adapter, &amd_units);
    const uint32_t amd_lanes = amd.simdPerComputeUnit * amd.wavefrontSize;
    out->compute_units = nvidia.shaderSMCount + amd_units.activeComputeUnitCount;
    out->unit_threads = nvidia.shaderWarpsPerSM * 32 + amd.wavefrontsPerSimd * amd_lanes;
    out->unit_registers = amd.vgprsPerSimd * amd_lanes;
}

/* Vulkan names no GPU's generation, so these go by properties that came with it. Intel's least subgroup grew from 8 to
 * 16 with Xe2; Arc's earlier matrix units need subgroups of 8, and Mesa's code for them is slower than none. AMD's
 * mixed dot products came with RDNA3, before which only AMD's own drivers offer matrices. */
bool vulkan_emulates_matrices(const vulkan_adapter *adapter, uint32_t vendor, VkDriverId driver) {
    if (vendor == KILN_VENDOR_INTEL) {
        VkPhysicalDeviceSubgroupSizeControlProperties subgroups = {
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
        get_properties(adapter, &subgroups);
        return subgroups.minSubgroupSize < 16;
    }
    if (driver != VK_DRIVER_ID_AMD_PROPRIETARY && driver != VK_DRIVER_ID_AMD_OPEN_SOURCE) return false;
    VkPhysicalDeviceShaderIntegerDotProductProperties dots = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
    if (vulkan_has_extension(adapter, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) get_properties(adapter, &dots);
    return !dots.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
}
