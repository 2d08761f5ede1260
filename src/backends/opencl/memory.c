/* Buffers and their mapping. */
#include "backends/opencl/context.h"

static kiln_status create_buffer(kiln_context *context, size_t bytes, cl_mem_flags flags, kiln_buffer **out,
                                 kiln_error *err) {
    kiln_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) return kiln_out_of_memory(err);
    buffer->size = bytes;
    buffer->mappable = context->unified || flags & CL_MEM_ALLOC_HOST_PTR;
    cl_int code;
    const kiln_status status =
        CL_MAKE(err, code, buffer->handle, clCreateBuffer, context->handle, CL_MEM_READ_WRITE | flags, bytes, NULL);
    if (status)
        free(buffer);
    else
        *out = buffer;
    return status;
}

kiln_status opencl_buffer_create(kiln_context *context, size_t bytes, kiln_placement where, kiln_buffer **out,
                                 kiln_error *err) {
    const bool on_host = where == KILN_PLACE_PINNED || (where == KILN_PLACE_FOR_BOTH && context->unified);
    return create_buffer(context, bytes, on_host ? CL_MEM_ALLOC_HOST_PTR : 0, out, err);
}

void opencl_buffer_destroy(kiln_context *context, kiln_buffer *buffer) {
    (void)context;
    cl.clReleaseMemObject(buffer->handle); /* the driver keeps it for the commands that use it */
    free(buffer);
}

/* A mapped buffer in the host's memory is OpenCL's way to get pinned pages. */
static kiln_status create_staging(kiln_context *context, staging_block *staging, kiln_error *err) {
    KILN_TRY(create_buffer(context, staging->size, CL_MEM_ALLOC_HOST_PTR, &staging->buffer, err));
    cl_int code;
    const kiln_status status =
        CL_MAKE(err, code, staging->host, clEnqueueMapBuffer, context->queue, staging->buffer->handle, CL_TRUE,
                CL_MAP_READ | CL_MAP_WRITE, 0, staging->size, 0, NULL, NULL);
    if (status) opencl_buffer_destroy(context, staging->buffer);
    return status;
}

static void destroy_staging(kiln_context *context, staging_block *staging) {
    cl.clEnqueueUnmapMemObject(context->queue, staging->buffer->handle, staging->host, 0, NULL, NULL);
    opencl_buffer_destroy(context, staging->buffer);
}

void opencl_init_memory(kiln_context *context) {
    context->staging = (staging_pool){.context = context, .create = create_staging, .destroy = destroy_staging};
}

/* No command may use any part of a buffer while a part is mapped, so only a whole one is mapped directly. */
static bool maps_directly(kiln_range range) { return range.buffer->mappable && range.size == range.buffer->size; }

kiln_status opencl_map(kiln_context *context, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    KILN_TRY(opencl_finish(context, NULL, err));
    if (maps_directly(range)) {
        const cl_map_flags flags = access == KILN_WRITE ? CL_MAP_WRITE_INVALIDATE_REGION
                                                        : CL_MAP_READ | (access & KILN_WRITE ? CL_MAP_WRITE : 0);
        cl_int code;
        return CL_MAKE(err, code, *host, clEnqueueMapBuffer, context->queue, range.buffer->handle, CL_TRUE, flags, 0,
                       range.size, 0, NULL, NULL);
    }
    staging_block *staging;
    KILN_TRY(staging_take(&context->staging, range.size, &staging, err));
    kiln_status status = KILN_OK;
    if (access & KILN_READ)
        status = CL(err, clEnqueueReadBuffer, context->queue, range.buffer->handle, CL_TRUE, range.offset, range.size,
                    staging->host, 0, NULL, NULL);
    if (status)
        staging->taken = false;
    else
        *host = staging->host;
    return status;
}

kiln_status opencl_unmap(kiln_context *context, kiln_range range, kiln_access access, void *host, kiln_error *err) {
    staging_block *staging = staging_find(&context->staging, host);
    if (!staging) return CL(err, clEnqueueUnmapMemObject, context->queue, range.buffer->handle, host, 0, NULL, NULL);
    staging->taken = false; /* the next mapping waits for the write */
    if (!(access & KILN_WRITE)) return KILN_OK;
    return CL(err, clEnqueueWriteBuffer, context->queue, range.buffer->handle, CL_FALSE, range.offset, range.size, host,
              0, NULL, NULL);
}

kiln_status opencl_copy(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err) {
    return CL(err, clEnqueueCopyBuffer, context->queue, from.buffer->handle, to.buffer->handle, from.offset, to.offset,
              from.size, 0, NULL, NULL);
}

cl_mem opencl_create_image(const kiln_context *context, cl_mem buffer, size_t bytes, bool half, cl_int *code) {
    const cl_image_format format = {CL_RGBA, half ? CL_HALF_FLOAT : CL_FLOAT};
    const cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER,
                                 .image_width = kiln_min(bytes / (half ? 8 : 16), context->capabilities.max_texels),
                                 .buffer = buffer};
    return cl.clCreateImage(context->handle, CL_MEM_READ_ONLY, &format, &shape, NULL, code);
}

/* A plan's tensors and weights lie in sub-buffers, and not every driver makes images of those: PoCL does not. */
kiln_status opencl_probe_images(kiln_context *context, kiln_error *err) {
    if (!(context->capabilities.features & KILN_FEATURE_IMAGES)) return KILN_OK;
    const cl_buffer_region region = {context->capabilities.binding_alignment, 16};
    kiln_buffer *whole;
    KILN_TRY(create_buffer(context, region.origin + region.size, 0, &whole, err));
    cl_int code;
    cl_mem part;
    kiln_status status = CL_MAKE(err, code, part, clCreateSubBuffer, whole->handle, CL_MEM_READ_WRITE,
                                 CL_BUFFER_CREATE_TYPE_REGION, &region);
    if (!status) {
        cl_mem image = opencl_create_image(context, part, region.size, false, &code);
        if (code <= CL_INVALID_VALUE || code == CL_IMAGE_FORMAT_NOT_SUPPORTED) /* every CL_INVALID_ code */
            context->capabilities.features &= ~(uint32_t)KILN_FEATURE_IMAGES;
        else
            status = opencl_check(code, "clCreateImage", err);
        if (!code) cl.clReleaseMemObject(image);
        cl.clReleaseMemObject(part);
    }
    opencl_buffer_destroy(context, whole);
    return status;
}
