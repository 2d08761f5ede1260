#include "backends/cuda/context.h"

void cuda_explain(cuda_result result, const char *call, kiln_error *err) {
    const char *text = NULL;
    if (driver.cuGetErrorString(result, &text) || !text) text = "the driver failed";
    core->fail(err, result == RESULT_OUT_OF_MEMORY ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR, "%s (%s returned %u)",
               text, call, result);
}

static void close_context(kiln_context *context) {
    if (context->handle && !cuda_enter(context, NULL)) {
        if (context->stream) driver.cuStreamSynchronize(context->stream);
        staging_trim(&context->staging, true);
        if (context->started) driver.cuEventDestroy_v2(context->started);
        if (context->ended) driver.cuEventDestroy_v2(context->ended);
        if (context->stream) driver.cuStreamDestroy_v2(context->stream);
        cuda_leave(KILN_OK);
    }
    if (context->handle) driver.cuDevicePrimaryCtxRelease_v2(context->device);
    free(context);
}

static kiln_status create_stream(kiln_context *context, kiln_error *err) {
    TRY(CU(cuStreamCreate, &context->stream, STREAM_NON_BLOCKING));
    TRY(CU(cuEventCreate, &context->started, 0));
    return CU(cuEventCreate, &context->ended, 0);
}

static kiln_status open_context(int index, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err) {
    kiln_context *context = calloc(1, sizeof *context);
    if (!context) return OUT_OF_MEMORY(err);
    cuda_init_memory(context);
    kiln_status status = cuda_select(index, &context->device, &context->capabilities, err);
    if (!status) status = CU(cuDevicePrimaryCtxRetain, &context->handle, context->device);
    if (!status) status = cuda_enter(context, err);
    if (!status) status = cuda_leave(create_stream(context, err));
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
    .count = cuda_count,
    .describe = cuda_describe,
    .open = open_context,
    .close = close_context,
    .buffer_create = cuda_buffer_create,
    .buffer_destroy = cuda_buffer_destroy,
    .map = cuda_map,
    .unmap = cuda_unmap,
    .copy = cuda_copy,
    .compile = cuda_compile,
    .kernel_load = cuda_kernel_load,
    .kernel_destroy = cuda_kernel_destroy,
    .record = cuda_record,
    .recording_destroy = cuda_recording_destroy,
    .replay = cuda_replay,
    .finish = cuda_finish,
};
