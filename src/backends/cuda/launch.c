/* Kernels, whose binaries are cubins, and recordings, which are CUDA graphs. */
#include "backends/cuda/context.h"

struct kiln_kernel {
    struct CUmod_st *module;
    struct CUfunc_st *function;
    kiln_kernel_layout layout;
};

struct kiln_recording {
    struct CUgraphExec_st *graph; /* NULL if there is no launch */
};

/* ---- Kernels ---- */

kiln_status cuda_compile(kiln_context *context, const char *source, const kiln_kernel_layout *layout,
                         kiln_bytes *binary, kiln_error *err) {
    (void)layout;
    nvrtc_target compiler;
    TRY(nvrtc_locate(driver.version, context->capabilities.architecture, &compiler, err));
    return nvrtc_compile(&compiler, source, binary, err);
}

static kiln_status load(kiln_context *context, const void *image, kiln_kernel *kernel, kiln_error *err) {
    struct CUmod_st *module;
    TRY(CU(cuModuleLoadData, &module, image));
    kernel->module = module;
    TRY(CU(cuModuleGetFunction, &kernel->function, module, "kiln_main"));
    int threads, static_bytes;
    TRY(CU(cuFuncGetAttribute, &threads, FUNCTION_MAX_THREADS, kernel->function));
    if ((uint32_t)threads < kernel->layout.group_size)
        return FAIL(err, KILN_UNSUPPORTED, "the kernel has groups of %u threads, but the device fits only %d of them",
                    kernel->layout.group_size, threads);
    /* Shared memory past 48 KiB has to be asked for. */
    TRY(CU(cuFuncGetAttribute, &static_bytes, FUNCTION_STATIC_SHARED, kernel->function));
    return CU(cuFuncSetAttribute, kernel->function, FUNCTION_MAX_DYNAMIC_SHARED,
              (int)context->capabilities.max_workspace_bytes - static_bytes);
}

kiln_status cuda_kernel_load(kiln_context *context, const void *binary, size_t size, const kiln_kernel_layout *layout,
                             kiln_kernel **out, kiln_error *err) {
    kiln_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return OUT_OF_MEMORY(err);
    kernel->layout = *layout;
    char *image = calloc(size + 1, 1); /* aligned; and the driver, which takes no size, may read it as text */
    kiln_status status = image ? cuda_enter(context, err) : OUT_OF_MEMORY(err);
    if (!status) status = cuda_leave(load(context, memcpy(image, binary, size), kernel, err));
    free(image);
    if (status)
        cuda_kernel_destroy(context, kernel);
    else
        *out = kernel;
    return status;
}

void cuda_kernel_destroy(kiln_context *context, kiln_kernel *kernel) {
    if (kernel->module && cuda_enter_idle(context)) {
        driver.cuModuleUnload(kernel->module);
        cuda_leave(KILN_OK);
    }
    free(kernel);
}

/* ---- Recordings ---- */

static kiln_status enqueue(kiln_context *context, const kiln_launch *launch, kiln_error *err) {
    _Alignas(16) char parameters[KILN_MAX_PARAMETER_BYTES] = {0};
    TRY(copy_parameters(launch, &launch->kernel->layout, parameters, err));
    cuda_address addresses[KILN_MAX_BINDINGS];
    void *arguments[KILN_MAX_BINDINGS + 1] = {parameters};
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        addresses[i] = cuda_address_of(launch->bindings[i]);
        arguments[i + 1] = &addresses[i];
    }
    return CU(cuLaunchKernel, launch->kernel->function, launch->groups[0], launch->groups[1], launch->groups[2],
              launch->kernel->layout.group_size, 1, 1, (unsigned)launch->workspace_bytes, context->stream, arguments,
              NULL);
}

static kiln_status capture(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording *recording,
                           kiln_error *err) {
    /* In this mode, other threads may go on using CUDA meanwhile. */
    TRY(CU(cuStreamBeginCapture_v2, context->stream, CAPTURE_THREAD_LOCAL));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && !status; i++) status = enqueue(context, &launches[i], err);
    struct CUgraph_st *graph = NULL;
    const cuda_result ended = driver.cuStreamEndCapture(context->stream, &graph);
    if (!status) status = cuda_check(ended, "cuStreamEndCapture", err);
    if (!status) status = CU(cuGraphInstantiateWithFlags, &recording->graph, graph, 0);
    if (graph) driver.cuGraphDestroy(graph);
    return status;
}

kiln_status cuda_record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                        kiln_error *err) {
    TRY(cuda_enter(context, err));
    kiln_recording *recording = calloc(1, sizeof *recording);
    kiln_status status = recording ? KILN_OK : OUT_OF_MEMORY(err);
    if (!status && count) status = capture(context, launches, count, recording, err);
    if (status)
        free(recording);
    else
        *out = recording;
    return cuda_leave(status);
}

void cuda_recording_destroy(kiln_context *context, kiln_recording *recording) {
    if (recording->graph && cuda_enter_idle(context)) {
        driver.cuGraphExecDestroy(recording->graph);
        cuda_leave(KILN_OK);
    }
    free(recording);
}

static kiln_status launch_graph(kiln_context *context, const kiln_recording *recording, kiln_error *err) {
    context->replayed = false;
    TRY(CU(cuEventRecord, context->started, context->stream));
    if (recording->graph) TRY(CU(cuGraphLaunch, recording->graph, context->stream));
    TRY(CU(cuEventRecord, context->ended, context->stream));
    context->replayed = true;
    return KILN_OK;
}

kiln_status cuda_replay(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    TRY(cuda_enter(context, err));
    return cuda_leave(launch_graph(context, recording, err));
}

kiln_status cuda_finish(kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    TRY(cuda_enter(context, err));
    float milliseconds = 0;
    kiln_status status = CU(cuStreamSynchronize, context->stream);
    if (!status && nanoseconds && context->replayed)
        status = CU(cuEventElapsedTime, &milliseconds, context->started, context->ended);
    if (nanoseconds) *nanoseconds = (uint64_t)(milliseconds * 1e6);
    return cuda_leave(status);
}
