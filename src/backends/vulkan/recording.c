/* A recording is a series of command buffers, each short enough to submit at once. It is cut anew when its
 * measured speed calls for that.
 *
 * Parameters lie in a buffer, and so do the groups of a launch once an update has changed them. The command buffers
 * then stay as they are from one length to the next; only another binding has them written again. */
#include "backends/vulkan/context.h"

typedef struct recorded_launch {
    VkPipeline pipeline;
    VkPipelineLayout layout;
    VkDescriptorSet set;
    uint32_t groups[3];
    uint64_t flops;
    size_t parameters_at, groups_at; /* in the recording's `parameters` */
    bool varies, indirect;           /* its groups have changed; its command reads them from there */
    struct bound_range {
        uint64_t serial;
        size_t offset, size;
    } ranges[KILN_MAX_BINDINGS];
} recorded_launch;

struct kiln_recording {
    kiln_buffer *parameters; /* of all its launches */
    char *host_parameters;
    bool uploaded;
    VkDescriptorPool descriptors;
    VkQueryPool timestamps;
    KILN_ARRAY_OF(recorded_launch) launches;
    KILN_ARRAY_OF(VkCommandBuffer) parts;
    uint64_t flops, last_part_flops;
    uint64_t budget, cut_for; /* the flops that a part should have, and that they were written for */
    bool timed;               /* its latest replay has been measured */
    uint64_t epoch;           /* the queue's, at the latest replay */
};

static VkDeviceSize parameter_span(const kiln_context *context, const kiln_launch *launch) {
    return kiln_round_up(launch->kernel->layout.parameter_bytes + sizeof(VkDispatchIndirectCommand),
                         kiln_max(context->properties.limits.minUniformBufferOffsetAlignment, 16));
}

static kiln_status create_parameters(kiln_context *context, kiln_recording *recording, const kiln_launch *launches,
                                     size_t count, kiln_error *err) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) bytes += parameter_span(context, &launches[i]);
    if (!(recording->host_parameters = calloc(bytes, 1))) return kiln_out_of_memory(err);
    return vulkan_buffer_create(context, bytes, KILN_PLACE_FOR_DEVICE, &recording->parameters, err);
}

static kiln_status set_work(kiln_recording *recording, recorded_launch *own, const kiln_launch *launch,
                            kiln_error *err) {
    recording->flops += launch->flops - own->flops;
    recording->uploaded = false;
    own->flops = launch->flops;
    memcpy(own->groups, launch->groups, sizeof own->groups);
    memcpy(recording->host_parameters + own->groups_at, launch->groups, sizeof launch->groups);
    return copy_parameters(launch, &launch->kernel->layout, recording->host_parameters + own->parameters_at, err);
}

static kiln_status upload_parameters(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    if (recording->uploaded || !recording->parameters) return KILN_OK;
    const kiln_range range = {recording->parameters, 0, recording->parameters->size};
    void *host;
    KILN_TRY(vulkan_map(context, range, KILN_WRITE, &host, err));
    KILN_TRY(vulkan_unmap(context, range, KILN_WRITE, memcpy(host, recording->host_parameters, range.size), err));
    recording->uploaded = true;
    return KILN_OK;
}

static kiln_status create_descriptor_pool(kiln_context *context, kiln_recording *recording, const kiln_launch *launches,
                                          size_t count, kiln_error *err) {
    VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, (uint32_t)count},
                                    {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}};
    for (size_t i = 0; i < count; i++) sizes[1].descriptorCount += launches[i].binding_count;
    const VkDescriptorPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                             .maxSets = (uint32_t)count,
                                             .poolSizeCount = KILN_COUNT(sizes),
                                             .pPoolSizes = sizes};
    return VK_MAKE(err, recording->descriptors, vkCreateDescriptorPool, context->device, &info);
}

static struct bound_range bound_range_of(kiln_range range) {
    return (struct bound_range){range.buffer->serial, range.offset, range.size};
}

static void describe_buffers(kiln_context *context, const kiln_recording *recording, const kiln_launch *launch,
                             recorded_launch *own) {
    const kiln_range parameters = {recording->parameters, own->parameters_at, launch->kernel->layout.parameter_bytes};
    VkDescriptorBufferInfo buffers[KILN_MAX_BINDINGS + 1];
    VkWriteDescriptorSet writes[KILN_MAX_BINDINGS + 1];
    for (uint32_t i = 0; i <= launch->binding_count; i++) {
        const kiln_range range = i ? launch->bindings[i - 1] : parameters;
        if (i) own->ranges[i - 1] = bound_range_of(range);
        buffers[i] = (VkDescriptorBufferInfo){range.buffer->handle, range.offset, range.size};
        writes[i] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           .dstSet = own->set,
                                           .dstBinding = i,
                                           .descriptorCount = 1,
                                           .descriptorType = i ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
                                                               : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                           .pBufferInfo = &buffers[i]};
    }
    vkUpdateDescriptorSets(context->device, launch->binding_count + 1, writes, 0, NULL);
}

static VkCommandBuffer last_part(const kiln_recording *recording) {
    return recording->parts.items[recording->parts.count - 1];
}

static kiln_status begin_part(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    if (recording->parts.count) KILN_TRY(vulkan_end(last_part(recording), err));
    if (!KILN_APPEND(recording->parts, VK_NULL_HANDLE)) return kiln_out_of_memory(err);
    const kiln_status status =
        vulkan_allocate_commands(context, 1, &recording->parts.items[recording->parts.count - 1], err);
    if (status) {
        recording->parts.count--;
        return status;
    }
    recording->last_part_flops = 0;
    return vulkan_begin(last_part(recording), err);
}

/* A launch that is too long for one submission is cut along its longest axis. */
static kiln_status dispatch(kiln_context *context, kiln_recording *recording, recorded_launch *launch,
                            kiln_error *err) {
    int axis = 0;
    for (int i = 1; i < 3; i++)
        if (launch->groups[i] > launch->groups[axis]) axis = i;
    const uint64_t budget = recording->budget, length = launch->groups[axis];
    const uint64_t chunks = kiln_min(launch->flops / budget + 1, length), chunk_flops = launch->flops / chunks;
    launch->indirect = launch->varies && chunks == 1;
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                     .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    for (uint64_t chunk = 0; chunk < chunks; chunk++) {
        const uint64_t used = recording->last_part_flops;
        if (used && (used > budget || chunk_flops > budget - used))
            KILN_TRY(begin_part(context, recording, err));
        else if (used)
            vkCmdPipelineBarrier(last_part(recording), VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                 VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
        recording->last_part_flops += kiln_max(chunk_flops, 1);
        uint32_t first[3] = {0}, groups[3] = {launch->groups[0], launch->groups[1], launch->groups[2]};
        first[axis] = length * chunk / chunks;
        groups[axis] = length * (chunk + 1) / chunks - first[axis];
        VkCommandBuffer commands = last_part(recording);
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, launch->pipeline);
        vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, launch->layout, 0, 1, &launch->set, 0, NULL);
        if (launch->indirect)
            vkCmdDispatchIndirect(commands, recording->parameters->handle, launch->groups_at);
        else if (!chunk)
            vkCmdDispatch(commands, groups[0], groups[1], groups[2]); /* validation sees hazards only in this */
        else
            vkCmdDispatchBase(commands, first[0], first[1], first[2], groups[0], groups[1], groups[2]);
    }
    return KILN_OK;
}

static void free_parts(kiln_context *context, kiln_recording *recording) {
    if (recording->parts.count)
        vkFreeCommandBuffers(context->device, context->command_pool, (uint32_t)recording->parts.count,
                             recording->parts.items);
    recording->parts.count = 0;
    recording->cut_for = 0;
}

static kiln_status write_parts(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    free_parts(context, recording);
    KILN_TRY(begin_part(context, recording, err));
    if (recording->timestamps) {
        vkCmdResetQueryPool(last_part(recording), recording->timestamps, 0, 2);
        vkCmdWriteTimestamp(last_part(recording), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, recording->timestamps, 0);
    }
    for (size_t i = 0; i < recording->launches.count; i++)
        KILN_TRY(dispatch(context, recording, &recording->launches.items[i], err));
    if (recording->timestamps)
        vkCmdWriteTimestamp(last_part(recording), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, recording->timestamps, 1);
    KILN_TRY(vulkan_end(last_part(recording), err));
    recording->cut_for = recording->budget;
    return KILN_OK;
}

static kiln_status fill(kiln_context *context, kiln_recording *recording, const kiln_launch *launches, size_t count,
                        kiln_error *err) {
    KILN_TRY(create_parameters(context, recording, launches, count, err));
    KILN_TRY(create_descriptor_pool(context, recording, launches, count, err));
    const VkQueryPoolCreateInfo timer = {
        .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2};
    if (context->timestamp_bits)
        KILN_TRY(VK_MAKE(err, recording->timestamps, vkCreateQueryPool, context->device, &timer));
    for (size_t i = 0, offset = 0; i < count; offset += parameter_span(context, &launches[i++])) {
        const kiln_launch *launch = &launches[i];
        recorded_launch own = {.pipeline = launch->kernel->pipeline,
                               .layout = context->pipeline_layouts[launch->binding_count],
                               .parameters_at = offset,
                               .groups_at = offset + launch->kernel->layout.parameter_bytes};
        const VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                                  .descriptorPool = recording->descriptors,
                                                  .descriptorSetCount = 1,
                                                  .pSetLayouts = &context->set_layouts[launch->binding_count]};
        KILN_TRY(set_work(recording, &own, launch, err));
        KILN_TRY(VK(err, vkAllocateDescriptorSets, context->device, &info, &own.set));
        describe_buffers(context, recording, launch, &own);
        if (!KILN_APPEND(recording->launches, own)) return kiln_out_of_memory(err);
    }
    KILN_TRY(upload_parameters(context, recording, err));
    recording->budget = context->pace.flops;
    return write_parts(context, recording, err);
}

kiln_status vulkan_record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                          kiln_error *err) {
    kiln_recording *recording = calloc(1, sizeof *recording);
    if (!recording) return kiln_out_of_memory(err);
    const kiln_status status = count ? fill(context, recording, launches, count, err) : KILN_OK;
    if (status)
        vulkan_recording_destroy(context, recording);
    else
        *out = recording;
    return status;
}

kiln_status vulkan_recording_update(kiln_context *context, kiln_recording *recording, size_t index,
                                    const kiln_launch *launch, kiln_error *err) {
    recorded_launch *own = &recording->launches.items[index];
    if (recording->epoch == context->epoch) KILN_TRY(vulkan_wait(context, err));
    const bool regrouped = memcmp(own->groups, launch->groups, sizeof own->groups) != 0;
    own->varies |= regrouped;
    KILN_TRY(set_work(recording, own, launch, err));
    bool rebound = false;
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        const struct bound_range now = bound_range_of(launch->bindings[i]), *before = &own->ranges[i];
        rebound |= now.serial != before->serial || now.offset != before->offset || now.size != before->size;
    }
    if (rebound) describe_buffers(context, recording, launch, own);
    if (rebound || (regrouped && !own->indirect)) recording->cut_for = 0;
    return KILN_OK;
}

void vulkan_recording_destroy(kiln_context *context, kiln_recording *recording) {
    vulkan_wait(context, NULL);
    if (context->latest_replay == recording) context->latest_replay = NULL;
    free_parts(context, recording);
    vkDestroyQueryPool(context->device, recording->timestamps, NULL);
    vkDestroyDescriptorPool(context->device, recording->descriptors, NULL);
    if (recording->parameters) vulkan_buffer_destroy(context, recording->parameters);
    free(recording->host_parameters);
    free(recording->parts.items);
    free(recording->launches.items);
    free(recording);
}

kiln_status vulkan_replay(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    /* A command buffer may not be submitted again while it is pending. */
    if (recording->epoch == context->epoch) KILN_TRY(vulkan_wait(context, err));
    const bool stays_whole = recording->parts.count == 1 && recording->cut_for && recording->flops <= recording->budget;
    if (recording->cut_for != recording->budget && !stays_whole) KILN_TRY(write_parts(context, recording, err));
    KILN_TRY(upload_parameters(context, recording, err));
    recording->epoch = context->epoch;
    recording->timed = false;
    context->latest_replay = NULL;
    context->replay_started = kiln_nanoseconds();
    for (size_t i = 0; i < recording->parts.count; i++)
        KILN_TRY(vulkan_submit(context, recording->parts.items[i], err));
    context->latest_replay = recording;
    return KILN_OK;
}

static kiln_status read_timer(const kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    const kiln_recording *recording = context->latest_replay;
    *nanoseconds = kiln_nanoseconds() - context->replay_started;
    if (!recording->timestamps) return KILN_OK;
    uint64_t ticks[2];
    KILN_TRY(VK(err, vkGetQueryPoolResults, context->device, recording->timestamps, 0, 2, sizeof ticks, ticks,
                sizeof ticks[0], VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    const uint64_t elapsed = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - context->timestamp_bits); /* it may wrap */
    *nanoseconds = (uint64_t)((double)elapsed * context->properties.limits.timestampPeriod);
    return KILN_OK;
}

kiln_status vulkan_finish(kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    KILN_TRY(vulkan_wait(context, err));
    kiln_recording *recording = context->latest_replay;
    uint64_t elapsed = 0;
    const bool learns = recording && !recording->timed && pace_wants_time(&context->pace, recording->flops);
    if (recording && (learns || nanoseconds)) KILN_TRY(read_timer(context, &elapsed, err));
    if (nanoseconds) *nanoseconds = elapsed;
    if (!learns) return KILN_OK;
    pace_learn(&context->pace, recording->flops, elapsed, &recording->budget);
    recording->timed = true;
    return KILN_OK;
}
