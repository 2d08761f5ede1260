#include "backends/opencl/context.h"

void opencl_explain(cl_int code, const char *call, kiln_error *err) {
    const char *meaning = opencl_status(code) == KILN_OUT_OF_MEMORY ? "out of memory" : "the driver failed";
    if (code == CL_OUT_OF_RESOURCES) meaning = "the device ran out of resources, or was reset";
    if (code == CL_INVALID_BINARY) meaning = "the binary is not an OpenCL kernel for this device";
    core->fail(err, opencl_status(code), "%s (%s returned %d)", meaning, call, (int)code);
}

static void close_context(kiln_context *context) {
    if (context->queue) {
        cl.clFinish(context->queue);
        opencl_release_events(context);
        staging_trim(&context->staging, true);
        cl.clFinish(context->queue);
        opencl_leave_turns(context);
        cl.clReleaseCommandQueue(context->queue);
    }
    if (context->handle) cl.clReleaseContext(context->handle);
    free(context);
}

static kiln_status create_queue(kiln_context *context, kiln_error *err) {
    cl_platform_id platform;
    KILN_TRY(CL(err, clGetDeviceInfo, context->device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL));
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_int code;
    KILN_TRY(CL_MAKE(err, code, context->handle, clCreateContext, properties, 1, &context->device, NULL, NULL));
    return CL_MAKE(err, code, context->queue, clCreateCommandQueue, context->handle, context->device,
                   CL_QUEUE_PROFILING_ENABLE);
}

static kiln_status open_context(int index, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err) {
    kiln_context *context = calloc(1, sizeof *context);
    if (!context) return kiln_out_of_memory(err);
    opencl_init_memory(context);
    kiln_status status = opencl_select(index, context, err);
    if (!status) status = create_queue(context, err);
    if (!status) status = opencl_probe_images(context, err);
    if (status) {
        close_context(context);
        return status;
    }
    *capabilities = context->capabilities;
    *out = context;
    return KILN_OK;
}

const kiln_backend module_backend = {
    .abi = KILN_BACKEND_ABI,
    .count = opencl_count,
    .describe = opencl_describe,
    .open = open_context,
    .close = close_context,
    .buffer_create = opencl_buffer_create,
    .buffer_destroy = opencl_buffer_destroy,
    .map = opencl_map,
    .unmap = opencl_unmap,
    .copy = opencl_copy,
    .compile = opencl_compile,
    .kernel_load = opencl_kernel_load,
    .kernel_destroy = opencl_kernel_destroy,
    .record = opencl_record,
    .recording_destroy = opencl_recording_destroy,
    .replay = opencl_replay,
    .finish = opencl_finish,
    .kernel_spills = opencl_kernel_spills,
    .recording_update = opencl_recording_update,
};
