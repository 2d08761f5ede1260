/* Recordings, which are CUDA graphs. */
#include "backends/cuda/context.h"

struct kiln_recording {
    struct CUgraphExec_st *graph;   /* NULL if there is no launch */
    struct CUgraph_st *source;      /* which owns the nodes */
    struct CUgraphNode_st *nodes[]; /* for each launch; NULL where it cannot be updated */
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

typedef struct kernel_arguments {
    cuda_tensor_map maps[KILN_MAX_TENSOR_MAPS];
    _Alignas(16) char parameters[KILN_MAX_PARAMETER_BYTES];
    cuda_address addresses[KILN_MAX_BINDINGS];
    void *pointers[KILN_MAX_BINDINGS + 2];
} kernel_arguments;

static const char *descriptions_in(const kernel_arguments *arguments, const kiln_kernel *kernel) {
    return arguments->parameters + kernel->requests.word * sizeof(uint32_t);
}

static kiln_status gather_arguments(const kiln_launch *launch, kernel_arguments *out, kiln_error *err) {
    KILN_TRY(copy_parameters(launch, &launch->kernel->layout, out->parameters, err));
    out->pointers[0] = out->parameters;
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        out->addresses[i] = cuda_address_of(launch->bindings[i]);
        out->pointers[i + 1] = &out->addresses[i];
    }
    const char *descriptions = descriptions_in(out, launch->kernel);
    for (uint32_t i = 0; i < launch->kernel->requests.tensor_maps; i++)
        KILN_TRY(encode_map(launch, descriptions + i * sizeof(kiln_tiled_array), &out->maps[i], err));
    out->pointers[launch->binding_count + 1] = launch->kernel->requests.tensor_maps ? out->maps : NULL;
    return KILN_OK;
}

/* `node`, unless NULL, receives the kernel's node. A library's GEMM is any number of nodes that only it can change. */
static kiln_status enqueue(kiln_context *context, const kiln_launch *launch, bool early, struct CUgraphNode_st **node,
                           kiln_error *err) {
    kernel_arguments arguments;
    KILN_TRY(gather_arguments(launch, &arguments, err));
    if (launch->kernel->requests.library_product) {
        kiln_library_product product;
        memcpy(&product, descriptions_in(&arguments, launch->kernel), sizeof product);
        return cublas_enqueue(context, launch, &product, err);
    }
    KILN_TRY(launch_kernel(context, launch, arguments.pointers, early, err));
    if (!node) return KILN_OK;
    struct CUgraphNode_st *const *last;
    const struct CUgraphEdgeData_st *edges;
    size_t count = 0;
    KILN_TRY(CU(err, cuStreamGetCaptureInfo_v3, context->stream, &(unsigned){0}, NULL, NULL, &last, &edges, &count));
    if (count == 1) *node = *last;
    return KILN_OK;
}

/* A `plain` graph uses nothing of CUDA 12. */
static kiln_status capture(kiln_context *context, const kiln_launch *launches, size_t count, bool plain,
                           kiln_recording *recording, kiln_error *err) {
    const bool early = !plain && context->starts_early;
    const bool updatable = !plain && context->capabilities.features & KILN_FEATURE_UPDATES;
    memset(recording->nodes, 0, count * sizeof(struct CUgraphNode_st *));
    /* In this mode, other threads and cuBLASLt may go on using CUDA meanwhile. */
    KILN_TRY(CU(err, cuStreamBeginCapture_v2, context->stream, CAPTURE_RELAXED));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && !status; i++)
        status =
            enqueue(context, &launches[i], early && i && launches[i - 1].kernel->waits && launches[i].kernel->waits,
                    updatable ? &recording->nodes[i] : NULL, err);
    struct CUgraph_st *graph = NULL;
    const cuda_result ended = driver.cuStreamEndCapture(context->stream, &graph);
    if (!status) status = cuda_check(ended, "cuStreamEndCapture", err);
    if (!status) status = CU(err, cuGraphInstantiateWithFlags, &recording->graph, graph, 0);
    if (!status)
        recording->source = graph;
    else if (graph)
        driver.cuGraphDestroy(graph);
    return status;
}

kiln_status cuda_record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                        kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    kiln_recording *recording = calloc(1, sizeof *recording + count * sizeof(struct CUgraphNode_st *));
    kiln_status status = recording ? KILN_OK : kiln_out_of_memory(err);
    if (!status && count) status = capture(context, launches, count, false, recording, err);
    /* A driver may refuse early starts, and another thread spoils a capture by waiting for the whole device. */
    if (status == KILN_DEVICE_ERROR) status = capture(context, launches, count, true, recording, err);
    if (status)
        free(recording);
    else
        *out = recording;
    return cuda_leave(status);
}

/* What a driver will not change is recorded again, which also shows whether the device has failed. */
static kiln_status set_node(const kiln_recording *recording, size_t index, const kiln_launch *launch, kiln_error *err) {
    kernel_arguments arguments;
    KILN_TRY(gather_arguments(launch, &arguments, err));
    const cuda_kernel_node node = {.function = launch->kernel->function,
                                   .grid = {launch->groups[0], launch->groups[1], launch->groups[2]},
                                   .block = {launch->kernel->layout.group_size, 1, 1},
                                   .shared_bytes = (unsigned)launch->workspace_bytes,
                                   .arguments = arguments.pointers};
    if (recording->nodes[index] &&
        !driver.cuGraphExecKernelNodeSetParams_v2(recording->graph, recording->nodes[index], &node))
        return KILN_OK;
    return kiln_fail(err, KILN_UNSUPPORTED, "the graph's node cannot be changed");
}

kiln_status cuda_recording_update(kiln_context *context, kiln_recording *recording, size_t index,
                                  const kiln_launch *launch, kiln_error *err) {
    KILN_TRY(cuda_enter(context, err));
    return cuda_leave(set_node(recording, index, launch, err));
}

void cuda_recording_destroy(kiln_context *context, kiln_recording *recording) {
    if (recording->graph) CU_DESTROY(context, cuGraphExecDestroy, recording->graph);
    if (recording->source) driver.cuGraphDestroy(recording->source);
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
