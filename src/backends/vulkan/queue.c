/* Command buffers, their submission, and copies. */
#include "backends/vulkan/context.h"

#define WORK_STAGES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT)
#define WORK_WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)
#define WORK_READS (VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT)

static kiln_status allocate_from(kiln_context *context, VkCommandPool pool, uint32_t count, VkCommandBuffer *out,
                                 kiln_error *err) {
    const VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                              .commandPool = pool,
                                              .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                              .commandBufferCount = count};
    return VK(err, vkAllocateCommandBuffers, context->device, &info, out);
}

kiln_status vulkan_allocate_commands(kiln_context *context, uint32_t count, VkCommandBuffer *out, kiln_error *err) {
    return allocate_from(context, context->command_pool, count, out, err);
}

kiln_status vulkan_create_commands(kiln_context *context, kiln_error *err) {
    VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = context->queue_family};
    KILN_TRY(VK_MAKE(err, context->command_pool, vkCreateCommandPool, context->device, &info));
    context->epoch = 1; /* a recording that has never run has 0 */
    KILN_TRY(vulkan_allocate_commands(context, TRANSFER_COMMANDS, context->transfers, err));
    if (!context->copy_queue) return KILN_OK;
    info.queueFamilyIndex = context->copy_family;
    KILN_TRY(VK_MAKE(err, context->copy_pool, vkCreateCommandPool, context->device, &info));
    return allocate_from(context, context->copy_pool, 1, &context->copy_commands, err);
}

static void publish_writes(VkCommandBuffer commands, VkPipelineStageFlags stages, VkAccessFlags access) {
    const VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = WORK_WRITES, .dstAccessMask = access};
    vkCmdPipelineBarrier(commands, WORK_STAGES | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT, stages, 0, 1, &barrier, 0, NULL,
                         0, NULL);
}

kiln_status vulkan_begin(VkCommandBuffer commands, kiln_error *err) {
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    KILN_TRY(VK(err, vkBeginCommandBuffer, commands, &info));
    publish_writes(commands, WORK_STAGES | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT,
                   WORK_READS | WORK_WRITES | VK_ACCESS_INDIRECT_COMMAND_READ_BIT);
    return KILN_OK;
}

kiln_status vulkan_end(VkCommandBuffer commands, kiln_error *err) {
    publish_writes(commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
    return VK(err, vkEndCommandBuffer, commands);
}

kiln_status vulkan_submit(kiln_context *context, VkCommandBuffer commands, kiln_error *err) {
    const VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    context->busy = true;
    return VK(err, vkQueueSubmit, context->queue, 1, &info, VK_NULL_HANDLE);
}

kiln_status vulkan_wait(kiln_context *context, kiln_error *err) {
    if (!context->busy) return KILN_OK;
    /* After a failure the queue stays busy, so that each later wait reports it again. */
    KILN_TRY(VK(err, vkQueueWaitIdle, context->queue));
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

/* A copy queue knows no shader stage. The host has waited for the kernels, whose last barrier made their writes
 * available. */
static void copy_barrier(VkCommandBuffer commands, VkPipelineStageFlags stage, VkAccessFlags access) {
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                     .dstAccessMask = access};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
}

kiln_status vulkan_read_back(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err) {
    enum { COPY_ENGINE_BYTES = 1 << 20 }; /* a smaller copy is not worth waking it */
    if (!context->copy_queue || (from.size < COPY_ENGINE_BYTES && !context->minimum)) {
        KILN_TRY(vulkan_copy(context, from, to, err));
        return vulkan_wait(context, err);
    }
    VkCommandBuffer commands = context->copy_commands;
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    const VkBufferCopy region = {.srcOffset = from.offset, .dstOffset = to.offset, .size = from.size};
    KILN_TRY(VK(err, vkBeginCommandBuffer, commands, &begin));
    copy_barrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
    vkCmdCopyBuffer(commands, from.buffer->handle, to.buffer->handle, 1, &region);
    copy_barrier(commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
    KILN_TRY(VK(err, vkEndCommandBuffer, commands));
    const VkSubmitInfo submit = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    KILN_TRY(VK(err, vkQueueSubmit, context->copy_queue, 1, &submit, VK_NULL_HANDLE));
    return VK(err, vkQueueWaitIdle, context->copy_queue);
}
