/* Buffers, and their mapping through pinned memory. */
#include "backends/cuda/context.h"

struct kiln_buffer {
    cuda_address address; /* addresses are unified, so the device knows pinned memory by the host's */
    char *pinned;
    bool imported;
    size_t imported_bytes;
};

/* What follows imported memory is somebody else's. */
static size_t bytes_within(kiln_range range) {
    if (!range.buffer->imported) return range.size;
    return (size_t)kiln_clamp((int64_t)range.buffer->imported_bytes - (int64_t)range.offset, 0, (int64_t)range.size);
}

static kiln_status enqueue_copy(kiln_context *context, cuda_address to, cuda_address from, size_t bytes,
                                kiln_error *err) {
    return bytes ? CU(err, cuMemcpyAsync, to, from, bytes, context->stream) : KILN_OK;
}

uint64_t cuda_buffer_address(const kiln_buffer *buffer) { return buffer->address; }

cuda_address cuda_address_of(kiln_range range) { return range.buffer->address + range.offset; }

void *cuda_element(const kiln_launch *launch, int binding, int32_t element, size_t element_bytes) {
    const cuda_address address = cuda_address_of(launch->bindings[binding]) + (size_t)element * element_bytes;
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static kiln_status allocate(size_t bytes, kiln_placement where, kiln_buffer *buffer, kiln_error *err) {
    if (where != KILN_PLACE_PINNED) return CU(err, cuMemAlloc_v2, &buffer->address, bytes);
    void *host;
    KILN_TRY(CU(err, cuMemHostAlloc, &host, bytes, 0));
    *buffer = (kiln_buffer){(uintptr_t)host, host};
    return KILN_OK;
}

kiln_status cuda_buffer_create(kiln_context *context, size_t bytes, kiln_placement where, kiln_buffer **out,
                               kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    kiln_buffer *buffer = calloc(1, sizeof *buffer);
    const kiln_status status = buffer ? allocate(bytes, where, buffer, err) : kiln_out_of_memory(err);
    if (status)
        free(buffer);
    else
        *out = buffer;
    return cuda_leave(status);
}

kiln_status cuda_buffer_import(kiln_context *context, uint64_t address, size_t bytes, kiln_buffer **out,
                               kiln_error *err) {
    (void)context;
    if (!(*out = malloc(sizeof **out))) return kiln_out_of_memory(err);
    **out = (kiln_buffer){.address = address, .imported = true, .imported_bytes = bytes};
    return KILN_OK;
}

void cuda_buffer_destroy(kiln_context *context, kiln_buffer *buffer) {
    if (buffer->imported)
        cuda_finish(context, NULL, NULL); /* its owner is about to get it back */
    else if (buffer->pinned)
        CU_DESTROY(context, cuMemFreeHost, buffer->pinned);
    else
        CU_DESTROY(context, cuMemFree_v2, buffer->address);
    free(buffer);
}

static kiln_status create_staging(kiln_context *context, staging_block *staging, kiln_error *err) {
    (void)context;
    return CU(err, cuMemHostAlloc, &staging->host, staging->size, 0);
}

static void destroy_staging(kiln_context *context, staging_block *staging) {
    CU_DESTROY(context, cuMemFreeHost, staging->host);
}

void cuda_init_memory(kiln_context *context) {
    context->staging = (staging_pool){.context = context, .create = create_staging, .destroy = destroy_staging};
}

/* The block may still be the source of a copy. A read is queued behind that, so one wait serves for all. */
static kiln_status stage(kiln_context *context, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    if (range.buffer->pinned) {
        KILN_TRY(CU(err, cuStreamSynchronize, context->stream));
        *host = range.buffer->pinned + range.offset;
        return KILN_OK;
    }
    staging_block *staging;
    KILN_TRY(staging_take(&context->staging, range.size, &staging, err));
    kiln_status status = KILN_OK;
    if (access & KILN_READ)
        status = enqueue_copy(context, (uintptr_t)staging->host, cuda_address_of(range), bytes_within(range), err);
    if (!status) status = CU(err, cuStreamSynchronize, context->stream);
    if (status)
        staging->taken = false;
    else
        *host = staging->host;
    return status;
}

kiln_status cuda_map(kiln_context *context, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    return cuda_leave(stage(context, range, access, host, err));
}

kiln_status cuda_unmap(kiln_context *context, kiln_range range, kiln_access access, void *host, kiln_error *err) {
    if (range.buffer->pinned) return KILN_OK;
    staging_block *staging = staging_find(&context->staging, host);
    if (!staging) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the range is not mapped");
    staging->taken = false; /* the next mapping waits for the copy */
    if (!(access & KILN_WRITE)) return KILN_OK;
    KILN_TRY(cuda_enter(context, err));
    return cuda_leave(enqueue_copy(context, cuda_address_of(range), (uintptr_t)host, bytes_within(range), err));
}

kiln_status cuda_copy(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    const size_t bytes = (size_t)kiln_min((int64_t)bytes_within(from), (int64_t)bytes_within(to));
    return cuda_leave(enqueue_copy(context, cuda_address_of(to), cuda_address_of(from), bytes, err));
}
