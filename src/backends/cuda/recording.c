/* Recordings, which are CUDA graphs. */
#include "backends/cuda/context.h"

struct kiln_recording {
    struct CUgraphExec_st *graph; /* NULL if there is no launch */
};

static kiln_status encode_map(const kiln_launch *launch, const char *description, cuda_tensor_map *out,
                              kiln_error *err) {
    enum { RANK = 4, HALF = 2 };
    kiln_tiled_array map;
    memcpy(&map, description, sizeof map);
    uint64_t sizes[RANK], strides[RANK - 1];
    uint32_t box[RANK];
    for (int i = 0; i < RANK; i++) {
        sizes[i] = (uint64_t)map.size[i];
        box[i] = (uint32_t)map.box[i];
        if (i) strides[i - 1] = (uint64_t)map.stride[i - 1] * HALF;
    }
    const unsigned swizzle = box[0] == 8    ? MAP_NO_SWIZZLE
                             : box[0] == 16 ? MAP_SWIZZLE_32
                             : box[0] == 32 ? MAP_SWIZZLE_64
                                            : MAP_SWIZZLE_128;
    return CU(err, cuTensorMapEncodeTiled, out, MAP_F16, RANK, cuda_element(launch, map.binding, map.offset, HALF),
              sizes, strides, box, (const uint32_t[]){1, 1, 1, 1}, MAP_NOT_INTERLEAVED, swizzle, MAP_FETCH_128,
              MAP_ZEROS_OUTSIDE);
}

static kiln_status launch_kernel(kiln_context *context, const kiln_launch *launch, void **arguments, bool early,
                                 kiln_error *err) {
    const kiln_kernel *kernel = launch->kernel;
    const uint32_t *grid = launch->groups, threads = kernel->layout.group_size;
    const unsigned shared = (unsigned)launch->workspace_bytes;
    if (!early)
        return CU(err, cuLaunchKernel, kernel->function, grid[0], grid[1], grid[2], threads, 1, 1, shared,
                  context->stream, arguments, NULL);
    cuda_launch_attribute attribute = {LAUNCH_MAY_START_EARLY, {1}};
    const cuda_launch_config config = {
        {grid[0], grid[1], grid[2]}, {threads, 1, 1}, shared, context->stream, &attribute, 1};
    return CU(err, cuLaunchKernelEx, &config, kernel->function, arguments, NULL);
}

static kiln_status enqueue(kiln_context *context, const kiln_launch *launch, bool early, kiln_error *err) {
    const cuda_requests *requests = &launch->kernel->requests;
    _Alignas(16) char parameters[KILN_MAX_PARAMETER_BYTES] = {0};
    KILN_TRY(copy_parameters(launch, &launch->kernel->layout, parameters, err));
    const char *descriptions = parameters + requests->word * sizeof(uint32_t);
    if (requests->library_product) {
        kiln_library_product product;
        return cublas_enqueue(context, launch, memcpy(&product, descriptions, sizeof product), err);
    }

    cuda_address addresses[KILN_MAX_BINDINGS];
    cuda_tensor_map maps[KILN_MAX_TENSOR_MAPS];
    void *arguments[KILN_MAX_BINDINGS + 2] = {parameters};
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        addresses[i] = cuda_address_of(launch->bindings[i]);
        arguments[i + 1] = &addresses[i];
    }
    for (uint32_t i = 0; i < requests->tensor_maps; i++)
        KILN_TRY(encode_map(launch, descriptions + i * sizeof(kiln_tiled_array), &maps[i], err));
    if (requests->tensor_maps) arguments[launch->binding_count + 1] = maps;
    return launch_kernel(context, launch, arguments, early, err);
}

static kiln_status capture(kiln_context *context, const kiln_launch *launches, size_t count, bool early,
                           kiln_recording *recording, kiln_error *err) {
    /* In this mode, other threads and cuBLASLt may go on using CUDA meanwhile. */
    KILN_TRY(CU(err, cuStreamBeginCapture_v2, context->stream, CAPTURE_RELAXED));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && !status; i++)
        status = enqueue(context, &launches[i],
                         early && i && launches[i - 1].kernel->waits && launches[i].kernel->waits, err);
    struct CUgraph_st *graph = NULL;
    const cuda_result ended = driver.cuStreamEndCapture(context->stream, &graph);
    if (!status) status = cuda_check(ended, "cuStreamEndCapture", err);
    if (!status) status = CU(err, cuGraphInstantiateWithFlags, &recording->graph, graph, 0);
    if (graph) driver.cuGraphDestroy(graph);
    return status;
}

kiln_status cuda_record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                        kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    kiln_recording *recording = calloc(1, sizeof *recording);
    kiln_status status = recording ? KILN_OK : kiln_out_of_memory(err);
    if (!status && count) status = capture(context, launches, count, context->starts_early, recording, err);
    /* A driver may refuse early starts, and another thread spoils a capture by waiting for the whole device. */
    if (status == KILN_DEVICE_ERROR) status = capture(context, launches, count, false, recording, err);
    if (status)
        free(recording);
    else
        *out = recording;
    return cuda_leave(status);
}

void cuda_recording_destroy(kiln_context *context, kiln_recording *recording) {
    if (recording->graph) CU_DESTROY(context, cuGraphExecDestroy, recording->graph);
    free(recording);
}

static kiln_status launch_graph(kiln_context *context, const kiln_recording *recording, kiln_error *err) {
    context->replayed = false;
    KILN_TRY(CU(err, cuEventRecord, context->started, context->stream));
    if (recording->graph) KILN_TRY(CU(err, cuGraphLaunch, recording->graph, context->stream));
    KILN_TRY(CU(err, cuEventRecord, context->ended, context->stream));
    context->replayed = true;
    return KILN_OK;
}

kiln_status cuda_replay(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    return cuda_leave(launch_graph(context, recording, err));
}

kiln_status cuda_finish(kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    float milliseconds = 0;
    kiln_status status = CU(err, cuStreamSynchronize, context->stream);
    if (!status && nanoseconds && context->replayed)
        status = CU(err, cuEventElapsedTime, &milliseconds, context->started, context->ended);
    if (nanoseconds) *nanoseconds = (uint64_t)(milliseconds * 1e6);
    return cuda_leave(status);
}
