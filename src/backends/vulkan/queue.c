/* Command buffers, their submission, and copies. */
#include "backends/vulkan/context.h"

#define WORK_STAGES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT)
#define WORK_WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)
#define WORK_READS (VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT)

kiln_status vulkan_allocate_commands(kiln_context *context, uint32_t count, VkCommandBuffer *out, kiln_error *err) {
    const VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                              .commandPool = context->command_pool,
                                              .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                              .commandBufferCount = count};
    return VK(vkAllocateCommandBuffers, context->device, &info, out);
}

kiln_status vulkan_create_commands(kiln_context *context, kiln_error *err) {
    const VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          .queueFamilyIndex = context->queue_family};
    kiln_status made;
    KILN_TRY(VK_MAKE(context->command_pool, vkCreateCommandPool, context->device, &info));
    context->epoch = 1; /* a recording that has never run has 0 */
    return vulkan_allocate_commands(context, TRANSFER_COMMANDS, context->transfers, err);
}

static void publish_writes(VkCommandBuffer commands, VkPipelineStageFlags stages, VkAccessFlags access) {
    const VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = WORK_WRITES, .dstAccessMask = access};
    vkCmdPipelineBarrier(commands, WORK_STAGES, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

kiln_status vulkan_begin(VkCommandBuffer commands, kiln_error *err) {
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    KILN_TRY(VK(vkBeginCommandBuffer, commands, &info));
    publish_writes(commands, WORK_STAGES, WORK_READS | WORK_WRITES);
    return KILN_OK;
}

kiln_status vulkan_end(VkCommandBuffer commands, kiln_error *err) {
    publish_writes(commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
    return VK(vkEndCommandBuffer, commands);
}

kiln_status vulkan_submit(kiln_context *context, VkCommandBuffer commands, kiln_error *err) {
    const VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    context->busy = true;
    return VK(vkQueueSubmit, context->queue, 1, &info, VK_NULL_HANDLE);
}

kiln_status vulkan_wait(kiln_context *context, kiln_error *err) {
    if (!context->busy) return KILN_OK;
    /* After a failure the queue stays busy, so that each later wait reports it again. */
    KILN_TRY(VK(vkQueueWaitIdle, context->queue));
    context->busy = false;
    context->transfers_pending = 0;
    context->epoch++;
    return KILN_OK;
}

kiln_status vulkan_copy(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err) {
    if (context->transfers_pending == TRANSFER_COMMANDS) KILN_TRY(vulkan_wait(context, err));
    VkCommandBuffer commands = context->transfers[context->transfers_pending];
    const VkBufferCopy region = {.srcOffset = from.offset, .dstOffset = to.offset, .size = from.size};
    KILN_TRY(vulkan_begin(commands, err));
    vkCmdCopyBuffer(commands, from.buffer->handle, to.buffer->handle, 1, &region);
    KILN_TRY(vulkan_end(commands, err));
    context->transfers_pending++;
    return vulkan_submit(context, commands, err);
}
