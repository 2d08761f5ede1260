/* The Vulkan back end's objects. It needs Vulkan 1.1, and uses one compute queue, and on a discrete GPU a
 * second queue for reading results back. */
#pragma once

#include "backends/shared/support.h"

#include <vulkan/vulkan.h>

enum { TRANSFER_COMMANDS = 16 };

struct kiln_context {
    kiln_capabilities capabilities;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    bool minimum; /* act as the least capable device: staging, flushes, no timestamps */
    char *prelude;
    VkDevice device;

    VkQueue queue;
    uint32_t queue_family, timestamp_bits;
    VkCommandPool command_pool;
    VkCommandBuffer transfers[TRANSFER_COMMANDS];
    uint32_t transfers_pending;
    bool busy;
    uint64_t epoch; /* goes up each time that the queue has drained */
    submission_pace pace;
    kiln_recording *latest_replay;
    uint64_t replay_started;

    /* The copy engine's queue, which works beside other contexts' kernels; or NULL. */
    VkQueue copy_queue;
    uint32_t copy_family;
    VkCommandPool copy_pool;
    VkCommandBuffer copy_commands;

    /* By a kernel's count of buffers. */
    VkDescriptorSetLayout set_layouts[KILN_MAX_BINDINGS + 1];
    VkPipelineLayout pipeline_layouts[KILN_MAX_BINDINGS + 1];

    struct memory_block *blocks;
    uint64_t buffers_made;
    staging_pool staging;
};

struct kiln_buffer {
    VkBuffer handle;
    struct memory_block *block;
    kiln_buffer *next;         /* in its block, by offset */
    VkDeviceSize offset, span; /* in its block, both in whole atoms of non-coherent memory */
    VkDeviceSize size;
    uint64_t serial; /* unlike its handle, never used again */
};

struct kiln_kernel {
    VkPipeline pipeline;
    kiln_kernel_layout layout;
};

void vulkan_explain(VkResult result, const char *call, kiln_error *err);
static inline kiln_status vulkan_status(VkResult result) {
    const bool memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
                        result == VK_ERROR_TOO_MANY_OBJECTS || result == VK_ERROR_MEMORY_MAP_FAILED;
    return memory ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR;
}
static inline kiln_status vulkan_check(VkResult result, const char *call, kiln_error *err) {
    if (result >= VK_SUCCESS) return KILN_OK;
    vulkan_explain(result, call, err);
    return vulkan_status(result);
}
/* A call that fails leaves its result undefined, so this clears it. */
static inline kiln_status vulkan_check_made(VkResult result, const char *call, void *object, size_t size,
                                            kiln_error *err) {
    if (result < VK_SUCCESS) memset(object, 0, size);
    return vulkan_check(result, call, err);
}
/* These call a Vulkan function and yield a status. The second is for one that creates `object`. */
#define VK(err, function, ...) vulkan_check(function(__VA_ARGS__), #function, err)
#define VK_MAKE(err, object, function, ...)                                                                            \
    vulkan_check_made(function(__VA_ARGS__, NULL, &(object)), #function, &(object), sizeof(VkBuffer), err)

/* adapter.c */
kiln_status vulkan_count(int *count, kiln_error *err);
kiln_status vulkan_describe(int index, kiln_capabilities *capabilities, kiln_error *err);
/* Fills in the context as far as `device`, and its queue. */
kiln_status vulkan_create_device(int index, kiln_context *context, kiln_error *err);

/* queue.c */
kiln_status vulkan_create_commands(kiln_context *context, kiln_error *err);
kiln_status vulkan_allocate_commands(kiln_context *context, uint32_t count, VkCommandBuffer *out, kiln_error *err);
/* Commands between these two see all earlier work, and the host sees theirs. */
kiln_status vulkan_begin(VkCommandBuffer commands, kiln_error *err);
kiln_status vulkan_end(VkCommandBuffer commands, kiln_error *err);
kiln_status vulkan_submit(kiln_context *context, VkCommandBuffer commands, kiln_error *err);
kiln_status vulkan_wait(kiln_context *context, kiln_error *err);
kiln_status vulkan_copy(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err);
/* Copies to the host's memory, and waits for that. The compute queue must be idle. */
kiln_status vulkan_read_back(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err);

/* memory.c */
void vulkan_init_memory(kiln_context *context);
void vulkan_free_memory(kiln_context *context);
kiln_status vulkan_buffer_create(kiln_context *, size_t bytes, kiln_placement where, kiln_buffer **out, kiln_error *);
void vulkan_buffer_destroy(kiln_context *, kiln_buffer *);
kiln_status vulkan_map(kiln_context *, kiln_range, kiln_access, void **host, kiln_error *);
kiln_status vulkan_unmap(kiln_context *, kiln_range, kiln_access, void *host, kiln_error *);

/* kernel.c */
kiln_status vulkan_create_layouts(kiln_context *context, kiln_error *err);
void vulkan_destroy_layouts(kiln_context *context);
kiln_status vulkan_compile(kiln_context *, const char *source, const kiln_kernel_layout *, kiln_bytes *, kiln_error *);
kiln_status vulkan_kernel_load(kiln_context *, const void *binary, size_t size, const kiln_kernel_layout *,
                               kiln_kernel **out, kiln_error *);
void vulkan_kernel_destroy(kiln_context *, kiln_kernel *);
uint32_t vulkan_kernel_spills(kiln_context *, const kiln_kernel *);

/* recording.c */
kiln_status vulkan_record(kiln_context *, const kiln_launch *, size_t count, kiln_recording **out, kiln_error *);
kiln_status vulkan_recording_update(kiln_context *, kiln_recording *, size_t index, const kiln_launch *, kiln_error *);
void vulkan_recording_destroy(kiln_context *, kiln_recording *);
kiln_status vulkan_replay(kiln_context *, kiln_recording *, kiln_error *);
kiln_status vulkan_finish(kiln_context *, uint64_t *nanoseconds, kiln_error *);
