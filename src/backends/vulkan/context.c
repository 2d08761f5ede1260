#include "backends/vulkan/context.h"

static const char *meaning(VkResult result) {
    switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "out of memory on the host";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "out of memory on the device";
    case VK_ERROR_TOO_MANY_OBJECTS: return "out of memory: the driver has too many objects";
    case VK_ERROR_MEMORY_MAP_FAILED: return "out of memory to map";
    case VK_ERROR_DEVICE_LOST: return "the device was lost, and has to be opened again";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver could not start";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no compatible driver";
    case VK_ERROR_LAYER_NOT_PRESENT: return "a layer that was asked for is not installed";
    default: return "the driver failed";
    }
}

void vulkan_explain(VkResult result, const char *call, kiln_error *err) {
    core->fail(err, vulkan_status(result), "%s (%s returned %d)", meaning(result), call, (int)result);
}

static void close_context(kiln_context *context) {
    if (context->device) {
        vulkan_wait(context, NULL);
        vulkan_free_memory(context);
        vulkan_destroy_layouts(context);
        vkDestroyCommandPool(context->device, context->command_pool, NULL);
        vkDestroyCommandPool(context->device, context->copy_pool, NULL);
        vkDestroyDevice(context->device, NULL);
    }
    free(context->prelude);
    free(context);
}

static kiln_status open_context(int index, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err) {
    kiln_context *context = calloc(1, sizeof *context);
    if (!context) return kiln_out_of_memory(err);
    context->minimum = core->minimum_limits();
    vulkan_init_memory(context);
    kiln_status status = vulkan_create_device(index, context, err);
    if (!status) status = vulkan_create_commands(context, err);
    if (!status) status = vulkan_create_layouts(context, err);
    if (status) {
        close_context(context);
        return status;
    }
    context->pace = pace_for(&context->capabilities, context->minimum);
    *capabilities = context->capabilities;
    *out = context;
    return KILN_OK;
}

const kiln_backend module_backend = {
    .abi = KILN_BACKEND_ABI,
    .count = vulkan_count,
    .describe = vulkan_describe,
    .open = open_context,
    .close = close_context,
    .buffer_create = vulkan_buffer_create,
    .buffer_destroy = vulkan_buffer_destroy,
    .map = vulkan_map,
    .unmap = vulkan_unmap,
    .copy = vulkan_copy,
    .compile = vulkan_compile,
    .kernel_load = vulkan_kernel_load,
    .kernel_destroy = vulkan_kernel_destroy,
    .record = vulkan_record,
    .recording_destroy = vulkan_recording_destroy,
    .replay = vulkan_replay,
    .finish = vulkan_finish,
    .kernel_spills = vulkan_kernel_spills,
    .recording_update = vulkan_recording_update,
};
