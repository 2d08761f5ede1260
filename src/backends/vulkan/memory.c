/* Buffers and their mapping. Small buffers share blocks of memory, since a driver may allow only 4,096 allocations. */
#include "backends/vulkan/context.h"

enum {
    SHARED_BLOCK_BYTES = 16 << 20,
    LARGEST_SHARED_BUFFER = SHARED_BLOCK_BYTES / 4,
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    COHERENT = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

typedef struct memory_block {
    struct memory_block *next;
    VkDeviceMemory memory;
    VkDeviceSize size;
    uint32_t type;
    VkMemoryPropertyFlags flags;
    char *host; /* NULL unless the host is to use it directly */
    kiln_buffer *buffers;
} memory_block;

/* The kinds of memory to try for a buffer, in order. */
typedef struct memory_choices {
    int count;
    VkMemoryPropertyFlags flags[4];
    bool mapped; /* if it is visible */
} memory_choices;

/* A discrete GPU never spills into the host's memory: a caller that is told so can use smaller tiles instead. */
static const memory_choices on_discrete = {1, {LOCAL}, false};
static const memory_choices on_unified = {3, {LOCAL, VISIBLE, 0}, true};
static const memory_choices on_unified_for_host = {
    4, {LOCAL | VISIBLE | CACHED, VISIBLE | CACHED, LOCAL | VISIBLE, VISIBLE}, true};
static const memory_choices for_staging = {3, {VISIBLE | CACHED | COHERENT, VISIBLE | CACHED, VISIBLE}, true};

static VkDeviceSize atom_size(const kiln_context *context) { return context->properties.limits.nonCoherentAtomSize; }

/* ---- Blocks ---- */

static kiln_status create_block(kiln_context *context, uint32_t type, VkDeviceSize size, bool mapped,
                                memory_block **out, kiln_error *err) {
    const VkMemoryType *kind = &context->memory.memoryTypes[type];
    if (size > context->memory.memoryHeaps[kind->heapIndex].size)
        return kiln_fail(err, KILN_OUT_OF_MEMORY, "out of memory on the device");
    memory_block *block = calloc(1, sizeof *block);
    if (!block) return kiln_out_of_memory(err);
    *block = (memory_block){.next = context->blocks, .size = size, .type = type, .flags = kind->propertyFlags};
    if (context->minimum) block->flags &= ~COHERENT;
    const VkMemoryAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = size, .memoryTypeIndex = type};
    void *host = NULL;
    kiln_status status = VK(err, vkAllocateMemory, context->device, &info, NULL, &block->memory);
    if (!status && mapped) {
        status = VK(err, vkMapMemory, context->device, block->memory, 0, VK_WHOLE_SIZE, 0, &host);
        if (status) vkFreeMemory(context->device, block->memory, NULL);
    }
    if (status) {
        free(block);
        return status;
    }
    block->host = host;
    *out = context->blocks = block;
    return KILN_OK;
}

/* Frees the blocks that hold no buffer, but for `spared`. */
static void free_empty_blocks(kiln_context *context, const memory_block *spared) {
    for (memory_block **link = &context->blocks; *link;) {
        memory_block *block = *link;
        if (block->buffers || block == spared) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        vkFreeMemory(context->device, block->memory, NULL);
        free(block);
    }
}

/* Puts the buffer in the block's first gap that is wide enough. */
static bool place_in_block(memory_block *block, kiln_buffer *buffer, VkDeviceSize alignment) {
    VkDeviceSize offset = 0;
    kiln_buffer **link = &block->buffers;
    for (; *link && offset + buffer->span > (*link)->offset; link = &(*link)->next)
        offset = kiln_round_up((*link)->offset + (*link)->span, alignment);
    if (offset + buffer->span > block->size) return false;
    buffer->block = block;
    buffer->offset = offset;
    buffer->next = *link;
    *link = buffer;
    return true;
}

static kiln_status place_in_type(kiln_context *context, uint32_t type, bool mapped, kiln_buffer *buffer,
                                 VkDeviceSize alignment, kiln_error *err) {
    const bool shared = buffer->span <= LARGEST_SHARED_BUFFER;
    memory_block *block;
    for (block = context->blocks; shared && block; block = block->next)
        if (block->type == type && block->size == SHARED_BLOCK_BYTES && (block->host != NULL) == mapped &&
            place_in_block(block, buffer, alignment))
            return KILN_OK;
    KILN_TRY(create_block(context, type, shared ? SHARED_BLOCK_BYTES : buffer->span, mapped, &block, err));
    return place_in_block(block, buffer, alignment) ? KILN_OK : kiln_out_of_memory(err);
}

static kiln_status place(kiln_context *context, const memory_choices *wanted, kiln_buffer *buffer, kiln_error *err) {
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(context->device, buffer->handle, &needs);
    buffer->span = kiln_round_up(needs.size, atom_size(context));
    const VkDeviceSize alignment = kiln_max(kiln_max(needs.alignment, atom_size(context)), 64);
    kiln_status status = kiln_fail(err, KILN_OUT_OF_MEMORY, "the device has no suitable kind of memory");
    for (int choice = 0; choice < wanted->count && status == KILN_OUT_OF_MEMORY; choice++) {
        /* Drivers list the plainest and fastest type first. */
        for (uint32_t type = 0; type < context->memory.memoryTypeCount; type++) {
            const VkMemoryPropertyFlags flags = context->memory.memoryTypes[type].propertyFlags;
            if (!(needs.memoryTypeBits >> type & 1) || (flags & wanted->flags[choice]) != wanted->flags[choice] ||
                flags & ~(LOCAL | VISIBLE | COHERENT | CACHED))
                continue;
            status = place_in_type(context, type, wanted->mapped && flags & VISIBLE, buffer, alignment, err);
            break;
        }
    }
    return status;
}

/* ---- Buffers ---- */

static void destroy_buffer(kiln_context *context, kiln_buffer *buffer) {
    vkDestroyBuffer(context->device, buffer->handle, NULL);
    memory_block *block = buffer->block;
    if (block) {
        kiln_buffer **link = &block->buffers;
        while (*link != buffer) link = &(*link)->next;
        *link = buffer->next;
        /* One empty block is kept for the next small buffer. */
        if (!block->buffers) free_empty_blocks(context, block->size == SHARED_BLOCK_BYTES ? block : NULL);
    }
    free(buffer);
}

static kiln_status create_buffer(kiln_context *context, size_t bytes, const memory_choices *wanted, kiln_buffer **out,
                                 kiln_error *err) {
    const uint32_t families[] = {context->queue_family, context->copy_family};
    const bool shared = families[0] != families[1];
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .sharingMode = shared ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
                                     .queueFamilyIndexCount = shared ? KILN_COUNT(families) : 0,
                                     .pQueueFamilyIndices = families,
                                     .size = bytes,
                                     .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                                              VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                              VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    kiln_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer) return kiln_out_of_memory(err);
    buffer->size = bytes;
    buffer->serial = ++context->buffers_made;
    kiln_status status = VK_MAKE(err, buffer->handle, vkCreateBuffer, context->device, &info);
    if (!status) status = place(context, wanted, buffer, err);
    if (!status)
        status = VK(err, vkBindBufferMemory, context->device, buffer->handle, buffer->block->memory, buffer->offset);
    if (status)
        destroy_buffer(context, buffer);
    else
        *out = buffer;
    return status;
}

kiln_status vulkan_buffer_create(kiln_context *context, size_t bytes, kiln_placement where, kiln_buffer **out,
                                 kiln_error *err) {
    if (where == KILN_PLACE_PINNED) return create_buffer(context, bytes, &for_staging, out, err);
    if (context->capabilities.discrete || context->minimum)
        return create_buffer(context, bytes, &on_discrete, out, err);
    return create_buffer(context, bytes, where == KILN_PLACE_FOR_BOTH ? &on_unified_for_host : &on_unified, out, err);
}

void vulkan_buffer_destroy(kiln_context *context, kiln_buffer *buffer) {
    vulkan_wait(context, NULL);
    destroy_buffer(context, buffer);
}

static kiln_status create_staging(kiln_context *context, staging_block *staging, kiln_error *err) {
    KILN_TRY(create_buffer(context, staging->size, &for_staging, &staging->buffer, err));
    staging->host = staging->buffer->block->host + staging->buffer->offset;
    return KILN_OK;
}

static void destroy_staging(kiln_context *context, staging_block *staging) { destroy_buffer(context, staging->buffer); }

void vulkan_init_memory(kiln_context *context) {
    context->staging = (staging_pool){.context = context, .create = create_staging, .destroy = destroy_staging};
}

void vulkan_free_memory(kiln_context *context) {
    staging_trim(&context->staging, true);
    free_empty_blocks(context, NULL);
}

/* ---- Mapping ---- */

static bool maps_directly(const kiln_context *context, kiln_range range, kiln_access access) {
    const memory_block *block = range.buffer->block;
    /* Reading uncached memory is many times slower than a copy by the device. */
    if (!block->host || (access & KILN_READ && !(block->flags & CACHED))) return false;
    /* Flushing or invalidating an atom that the range only partly covers could undo writes to its neighbour. */
    const VkDeviceSize end = range.offset + range.size;
    return block->flags & COHERENT ||
           (range.offset % atom_size(context) == 0 && (end % atom_size(context) == 0 || end == range.buffer->size));
}

static VkMappedMemoryRange atoms_of(const kiln_context *context, kiln_range range) {
    return (VkMappedMemoryRange){.sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE,
                                 .memory = range.buffer->block->memory,
                                 .offset = range.buffer->offset + range.offset,
                                 .size = kiln_round_up(range.size, atom_size(context))};
}

static kiln_status give_to_host(kiln_context *context, kiln_range range, kiln_error *err) {
    if (range.buffer->block->flags & COHERENT) return KILN_OK;
    const VkMappedMemoryRange atoms = atoms_of(context, range);
    return VK(err, vkInvalidateMappedMemoryRanges, context->device, 1, &atoms);
}

static kiln_status give_to_device(kiln_context *context, kiln_range range, kiln_error *err) {
    if (range.buffer->block->flags & COHERENT) return KILN_OK;
    const VkMappedMemoryRange atoms = atoms_of(context, range);
    return VK(err, vkFlushMappedMemoryRanges, context->device, 1, &atoms);
}

kiln_status vulkan_map(kiln_context *context, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    KILN_TRY(vulkan_wait(context, err));
    if (maps_directly(context, range, access)) {
        KILN_TRY(give_to_host(context, range, err));
        *host = range.buffer->block->host + range.buffer->offset + range.offset;
        return KILN_OK;
    }
    staging_block *staging;
    KILN_TRY(staging_take(&context->staging, range.size, &staging, err));
    const kiln_range staged = {.buffer = staging->buffer, .size = range.size};
    kiln_status status = access & KILN_READ ? vulkan_read_back(context, range, staged, err) : KILN_OK;
    if (!status) status = give_to_host(context, staged, err);
    if (status)
        staging->taken = false;
    else
        *host = staging->host;
    return status;
}

kiln_status vulkan_unmap(kiln_context *context, kiln_range range, kiln_access access, void *host, kiln_error *err) {
    staging_block *staging = staging_find(&context->staging, host);
    if (!staging) return access & KILN_WRITE ? give_to_device(context, range, err) : KILN_OK;
    staging->taken = false; /* the next mapping waits for the copy */
    if (!(access & KILN_WRITE)) return KILN_OK;
    const kiln_range staged = {.buffer = staging->buffer, .size = range.size};
    KILN_TRY(give_to_device(context, staged, err));
    return vulkan_copy(context, staged, range, err);
}
