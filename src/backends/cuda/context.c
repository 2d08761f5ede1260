#include "backends/cuda/context.h"

void cuda_explain(cuda_result result, const char *call, kiln_error *err) {
    const char *text = NULL;
    if (driver.cuGetErrorString(result, &text) || !text) text = "the driver failed";
    core->fail(err, result == RESULT_OUT_OF_MEMORY ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR, "%s (%s returned %u)",
               text, call, result);
}

static void close_context(kiln_context *context) {
    if (context->handle) {
        const bool entered = !cuda_enter(context, NULL);
        if (context->stream) driver.cuStreamSynchronize(context->stream);
        staging_trim(&context->staging, true);
        cublas_stop(context);
        if (context->started) driver.cuEventDestroy_v2(context->started);
        if (context->ended) driver.cuEventDestroy_v2(context->ended);
        if (context->handover) driver.cuEventDestroy_v2(context->handover);
        if (context->stream) driver.cuStreamDestroy_v2(context->stream);
        if (entered) cuda_leave(KILN_OK);
        driver.cuDevicePrimaryCtxRelease_v2(context->device);
    }
    free(context);
}

/* A call that fails may leave anything in its result, so only that of one which succeeds is kept. */
static kiln_status create_stream(kiln_context *context, kiln_error *err) {
    struct CUstream_st *stream;
    struct CUevent_st *event;
    KILN_TRY(CU(err, cuStreamCreate, &stream, STREAM_NON_BLOCKING));
    context->stream = stream;
    KILN_TRY(CU(err, cuEventCreate, &event, 0));
    context->started = event;
    KILN_TRY(CU(err, cuEventCreate, &event, 0));
    context->ended = event;
    KILN_TRY(CU(err, cuEventCreate, &event, EVENT_UNTIMED));
    context->handover = event;
    return KILN_OK;
}

static kiln_status attach(int index, kiln_context *context, kiln_error *err) {
    struct CUctx_st *handle;
    KILN_TRY(cuda_select(index, &context->device, &context->capabilities, err));
    KILN_TRY(CU(err, cuDevicePrimaryCtxRetain, &handle, context->device));
    context->handle = handle;
    KILN_TRY(cuda_enter(context, err));
    return cuda_leave(create_stream(context, err));
}

/* Graphs take such launches from CUDA 12.3 on. */
static bool may_start_early(void) {
    const char *serial = kiln_setting("KILN_CUDA_SERIAL");
    return driver.cuLaunchKernelEx && driver.version >= 12030 && !(serial && !strcmp(serial, "1"));
}

static kiln_status open_context(int index, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err) {
    kiln_context *context = calloc(1, sizeof *context);
    if (!context) return kiln_out_of_memory(err);
    cuda_init_memory(context);
    context->starts_early = may_start_early();
    const kiln_status status = attach(index, context, err);
    if (status) {
        close_context(context);
        return status;
    }
    *capabilities = context->capabilities;
    *out = context;
    return KILN_OK;
}

static void *stream_of(kiln_context *context) { return context->stream; }

static kiln_status order_streams(kiln_context *context, void *earlier, void *later, kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    const kiln_status status = CU(err, cuEventRecord, context->handover, earlier);
    return cuda_leave(status ? status : CU(err, cuStreamWaitEvent, later, context->handover, 0));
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
    .kernel_spills = cuda_kernel_spills,
    .recording_update = cuda_recording_update,
    .buffer_import = cuda_buffer_import,
    .buffer_address = cuda_buffer_address,
    .stream = stream_of,
    .order_streams = order_streams,
};
