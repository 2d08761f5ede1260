/* A stand-in for libcuda.so.1 that runs kernels on the host, for tests only. It is stricter than the real one: work
 * happens only when it is waited for, a call that makes or queues something needs a current context, and a leak ends
 * the process. CUDA_STAND_IN_ARCHITECTURE (default 90) says which device it plays. */
#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#define FUNCTION(name, ...) cuda_result name(__VA_ARGS__);
#include "backends/cuda/driver.def"
/* How many copies have been queued while another stream had kernels to run. */
int stand_in_overlapping_copies(void);
/* How many graphs have been made, buffers allocated and bytes copied. */
long stand_in_graphs_made(void), stand_in_allocations(void), stand_in_bytes_copied(void);
#pragma GCC visibility pop

enum { INVALID_VALUE = 1, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_READY = 600, WHILE_CAPTURING = 900 };
enum { STATIC_SHARED_BYTES = 48 << 10 };

typedef struct operation {
    struct operation *next;
    void *to;
    const void *from;
    size_t bytes;
    struct CUevent_st *event;
    struct CUgraphExec_st *graph;
    struct CUstream_st *awaited; /* until it has done `position` operations */
    size_t position;
} operation;

struct CUevent_st {
    double milliseconds; /* 0 until it has happened */
    struct CUstream_st *stream;
    size_t position;
    bool untimed;
};
struct CUgraph_st {
    stand_in_launch *launches;
    size_t count;
    struct CUgraphNode_st *last; /* a node's handle is its position, from 1 */
};
struct CUgraphExec_st {
    struct CUgraph_st steps;
    struct CUstream_st *stream; /* of its latest launch, while that is pending */
};
struct CUstream_st {
    operation *first, **end;
    struct CUgraph_st *capture;
    int graphs; /* that it has yet to run */
    size_t given, done;
};
struct CUfunc_st {
    const stand_in_kernel *kernel;
    int dynamic_shared_limit;
};
struct CUmod_st {
    void *library;
    struct CUfunc_st function;
};
typedef struct allocation {
    struct allocation *next;
    char *memory;
    size_t bytes;
} allocation;

static struct CUctx_st {
    atomic_int references, objects, graphs, overlapping_copies;
    atomic_long graphs_made, allocations_made, bytes_copied;
    pthread_mutex_t memory_lock, run_lock;
    allocation *allocations;
} primary = {.memory_lock = PTHREAD_MUTEX_INITIALIZER, .run_lock = PTHREAD_MUTEX_INITIALIZER};
static _Thread_local int pushed;

#define BEGIN_CALL REQUIRE(pushed, INVALID_CONTEXT)

static void *create(size_t size) {
    void *object = calloc(1, size);
    if (!object) stand_in_fault("out of memory");
    primary.objects++;
    return object;
}

static cuda_result destroy(void *object) {
    free(object);
    primary.objects--;
    return 0;
}

/* ---- The device ---- */

static int architecture(void) {
    const char *setting = getenv("CUDA_STAND_IN_ARCHITECTURE");
    return setting ? (int)strtol(setting, NULL, 10) : 90;
}

static int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

static int max_shared_bytes(void) {
    const int sm = architecture();
    return (sm < 75 ? 48 : sm == 75 ? 64 : sm == 80 ? 163 : sm == 90 ? 227 : 99) << 10;
}

cuda_result cuInit(unsigned flags) { return flags ? INVALID_VALUE : 0; }
cuda_result cuDriverGetVersion(int *version) {
    *version = 13000;
    return 0;
}
cuda_result cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}
cuda_result cuDeviceGet(int *device, int index) {
    *device = 0;
    return index ? INVALID_VALUE : 0;
}
cuda_result cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = (size_t)4 << 30;
    return device;
}

cuda_result cuGetErrorString(cuda_result result, const char **text) {
    *text = result == RESULT_OUT_OF_MEMORY ? "out of memory" : "the stand-in refused";
    return 0;
}

cuda_result cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, (size_t)size, "Stand-in for sm_%d on the host, not a GPU", architecture());
    return device;
}

cuda_result cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    switch (attribute) {
    case DEVICE_MAX_THREADS: *value = STAND_IN_MAX_THREADS; break;
    case DEVICE_MAX_GRID_X: *value = INT32_MAX; break;
    case DEVICE_MAX_GRID_Y:
    case DEVICE_MAX_GRID_Z: *value = 65535; break;
    case DEVICE_STATIC_SHARED: *value = STATIC_SHARED_BYTES; break;
    case DEVICE_MAX_SHARED: *value = max_shared_bytes(); break;
    case DEVICE_UNIT_SHARED: *value = max_shared_bytes() + (architecture() >= 80 ? 1024 : 0); break;
    case DEVICE_UNIT_REGISTERS: *value = 65536; break;
    case DEVICE_UNIT_THREADS: *value = architecture() == 75 ? 1024 : 1536; break;
    case DEVICE_L2_BYTES: *value = setting("CUDA_STAND_IN_L2_BYTES", 4 << 20); break;
    case DEVICE_WARP_SIZE: *value = 32; break;
    case DEVICE_MULTIPROCESSORS:
        *value = setting("CUDA_STAND_IN_MULTIPROCESSORS", 3);
        break; /* few, so that a persistent kernel loops */
    case DEVICE_CLOCK_RATE:
    case DEVICE_INTEGRATED: *value = 0; break;
    case DEVICE_MAJOR: *value = architecture() / 10; break;
    case DEVICE_MINOR: *value = architecture() % 10; break;
    default: return INVALID_VALUE;
    }
    return device;
}

cuda_result cuDevicePrimaryCtxRetain(struct CUctx_st **context, int device) {
    primary.references++;
    *context = &primary;
    return device;
}

cuda_result cuDevicePrimaryCtxRelease_v2(int device) {
    if (pushed) stand_in_fault("a context was left current");
    if (!--primary.references && primary.objects) stand_in_fault("the context was released with objects in it");
    return device;
}

cuda_result cuCtxPushCurrent_v2(struct CUctx_st *context) {
    REQUIRE(context == &primary && primary.references, INVALID_CONTEXT);
    pushed++;
    return 0;
}

cuda_result cuCtxPopCurrent_v2(struct CUctx_st **context) {
    if (!pushed--) stand_in_fault("no context is current");
    *context = &primary;
    return 0;
}

/* ---- Memory ---- */

cuda_result cuMemHostAlloc(void **host, size_t bytes, unsigned flags) {
    BEGIN_CALL;
    REQUIRE(bytes && !flags, INVALID_VALUE);
    *host = stand_in_allocate(bytes, 256);
    REQUIRE(*host, RESULT_OUT_OF_MEMORY);
    allocation *made = create(sizeof *made);
    pthread_mutex_lock(&primary.memory_lock);
    *made = (allocation){primary.allocations, *host, bytes};
    primary.allocations = made;
    primary.allocations_made++;
    pthread_mutex_unlock(&primary.memory_lock);
    return 0;
}

cuda_result cuMemFreeHost(void *host) {
    pthread_mutex_lock(&primary.memory_lock);
    allocation **link = &primary.allocations;
    while (*link && (*link)->memory != host) link = &(*link)->next;
    allocation *found = *link;
    if (!found) stand_in_fault("memory was freed that is not allocated");
    *link = found->next;
    pthread_mutex_unlock(&primary.memory_lock);
    stand_in_free(host, found->bytes);
    return destroy(found);
}

static void *pointer(cuda_address address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

cuda_result cuMemAlloc_v2(cuda_address *address, size_t bytes) {
    void *memory = NULL;
    const cuda_result result = cuMemHostAlloc(&memory, bytes, 0);
    *address = (uintptr_t)memory;
    return result;
}

cuda_result cuMemFree_v2(cuda_address address) { return cuMemFreeHost(pointer(address)); }

bool stand_in_is_allocated(const void *start, size_t bytes) {
    const char *memory = start;
    pthread_mutex_lock(&primary.memory_lock);
    const allocation *at = primary.allocations;
    while (at && (memory < at->memory || memory + bytes > at->memory + at->bytes)) at = at->next;
    pthread_mutex_unlock(&primary.memory_lock);
    return at != NULL;
}

/* It takes the one kind of map that kiln makes, and holds that to all that cuda.h asks. */
cuda_result cuTensorMapEncodeTiled(cuda_tensor_map *out, unsigned type, uint32_t rank, void *address,
                                   const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                                   const uint32_t *steps, unsigned interleave, unsigned swizzle, unsigned fetch,
                                   unsigned outside) {
    BEGIN_CALL;
    REQUIRE(architecture() >= 90 && (uintptr_t)out % 64 == 0 && (uintptr_t)address % 16 == 0, INVALID_VALUE);
    REQUIRE(type == MAP_F16 && rank == 4 && interleave == MAP_NOT_INTERLEAVED && fetch <= 3, INVALID_VALUE);
    REQUIRE(swizzle <= MAP_SWIZZLE_128 && box[0] * 2 == 16U << swizzle, INVALID_VALUE);
    REQUIRE(outside == MAP_ZEROS_OUTSIDE, INVALID_VALUE);
    stand_in_map map = {address};
    size_t reach = 2;
    for (int i = 0; i < 4; i++) {
        map.sizes[i] = sizes[i];
        map.strides[i] = i ? strides[i - 1] : 2;
        map.box[i] = box[i];
        REQUIRE(sizes[i] && sizes[i] <= 1ULL << 32 && box[i] && box[i] <= 256 && steps[i] == 1, INVALID_VALUE);
        REQUIRE(!i || (map.strides[i] % 16 == 0 && !(map.strides[i] >> 40) &&
                       map.strides[i] >= map.strides[i - 1] * sizes[i - 1]),
                INVALID_VALUE);
        reach += (sizes[i] - 1) * map.strides[i];
    }
    REQUIRE(stand_in_is_allocated(address, reach), INVALID_VALUE);
    memcpy(out, &map, sizeof map);
    return 0;
}

/* ---- Streams ---- */

cuda_result cuStreamCreate(struct CUstream_st **stream, unsigned flags) {
    BEGIN_CALL;
    REQUIRE(flags == STREAM_NON_BLOCKING, INVALID_VALUE);
    *stream = create(sizeof **stream);
    (*stream)->end = &(*stream)->first;
    return 0;
}

cuda_result cuStreamDestroy_v2(struct CUstream_st *stream) { return destroy(stream); }

/* The handles 0 to 2 stand for default streams, on which nothing is pending here. */
static bool is_default(const struct CUstream_st *stream) { return (uintptr_t)stream <= 2; }

static cuda_result enqueue(struct CUstream_st *stream, operation work) {
    BEGIN_CALL;
    if (is_default(stream)) return work.to || work.graph ? INVALID_VALUE : 0;
    REQUIRE(!stream->capture, WHILE_CAPTURING);
    REQUIRE(!work.to || (stand_in_is_allocated(work.to, work.bytes) && stand_in_is_allocated(work.from, work.bytes)),
            INVALID_VALUE);
    primary.overlapping_copies += work.to && primary.graphs > stream->graphs;
    if (work.graph) stream->graphs++, primary.graphs++;
    operation *kept = create(sizeof *kept);
    *kept = work;
    *stream->end = kept;
    stream->end = &kept->next;
    stream->given++;
    primary.bytes_copied += (long)work.bytes;
    return 0;
}

static void perform(const operation *work) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (work->event) work->event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
    if (work->to) memcpy(work->to, work->from, work->bytes);
    for (size_t i = 0; work->graph && i < work->graph->steps.count; i++) stand_in_run(&work->graph->steps.launches[i]);
}

static void run_until(struct CUstream_st *stream, size_t position) {
    for (operation *work; stream->done < position && (work = stream->first);) {
        if (work->awaited) run_until(work->awaited, work->position);
        if (!(stream->first = work->next)) stream->end = &stream->first;
        perform(work);
        stream->done++;
        if (work->graph) work->graph->stream = NULL, stream->graphs--, primary.graphs--;
        destroy(work);
    }
}

cuda_result cuStreamSynchronize(struct CUstream_st *stream) {
    REQUIRE(!stream->capture, WHILE_CAPTURING);
    pthread_mutex_lock(&primary.run_lock);
    run_until(stream, stream->given);
    pthread_mutex_unlock(&primary.run_lock);
    return 0;
}

int stand_in_overlapping_copies(void) { return primary.overlapping_copies; }
long stand_in_graphs_made(void) { return primary.graphs_made; }
long stand_in_allocations(void) { return primary.allocations_made; }
long stand_in_bytes_copied(void) { return primary.bytes_copied; }

cuda_result cuMemcpyAsync(cuda_address to, cuda_address from, size_t bytes, struct CUstream_st *stream) {
    return enqueue(stream, (operation){.to = pointer(to), .from = pointer(from), .bytes = bytes});
}

cuda_result cuEventCreate(struct CUevent_st **event, unsigned flags) {
    BEGIN_CALL;
    REQUIRE(!flags || flags == EVENT_UNTIMED, INVALID_VALUE);
    *event = create(sizeof **event);
    (*event)->untimed = flags;
    return 0;
}

cuda_result cuEventDestroy_v2(struct CUevent_st *event) { return destroy(event); }

cuda_result cuEventRecord(struct CUevent_st *event, struct CUstream_st *stream) {
    *event = (struct CUevent_st){0, stream, is_default(stream) ? 0 : stream->given + 1, event->untimed};
    return enqueue(stream, (operation){.event = event->untimed ? NULL : event});
}

cuda_result cuStreamWaitEvent(struct CUstream_st *stream, struct CUevent_st *event, unsigned flags) {
    REQUIRE(!flags, INVALID_VALUE);
    return enqueue(stream, (operation){.awaited = event->position ? event->stream : NULL, .position = event->position});
}

cuda_result cuEventElapsedTime(float *milliseconds, struct CUevent_st *start, struct CUevent_st *end) {
    BEGIN_CALL;
    REQUIRE(start->milliseconds && end->milliseconds, NOT_READY);
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return 0;
}

/* ---- Kernels ---- */

static int static_shared_bytes(const struct CUfunc_st *function) {
    return (int)(function->kernel->static_shared_end - function->kernel->static_shared);
}

cuda_result cuModuleLoadData(struct CUmod_st **module, const void *image) {
    BEGIN_CALL;
    REQUIRE(!strncmp(image, STAND_IN_MAGIC, sizeof STAND_IN_MAGIC), INVALID_IMAGE);
    const stand_in_image *header = image;
    char path[] = P_tmpdir "/kiln-stand-in-XXXXXX";
    const int file = mkstemp(path);
    if (file < 0 || write(file, header + 1, header->size) != (ssize_t)header->size || close(file))
        stand_in_fault("cannot write a temporary file");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    unlink(path);
    if (!library) stand_in_fault(dlerror());
    *module = create(sizeof **module);
    **module = (struct CUmod_st){library, {dlsym(library, "stand_in_exports")}};
    (*module)->function.dynamic_shared_limit = STATIC_SHARED_BYTES - static_shared_bytes(&(*module)->function);
    if ((*module)->function.dynamic_shared_limit < 0) stand_in_fault("too much static shared memory");
    return 0;
}

cuda_result cuModuleUnload(struct CUmod_st *module) {
    dlclose(module->library);
    return destroy(module);
}

cuda_result cuModuleGetFunction(struct CUfunc_st **function, struct CUmod_st *module, const char *name) {
    BEGIN_CALL;
    *function = &module->function;
    return strcmp(name, "kiln_main") != 0 ? INVALID_VALUE : 0;
}

cuda_result cuFuncGetAttribute(int *value, unsigned attribute, struct CUfunc_st *function) {
    BEGIN_CALL;
    switch (attribute) {
    case FUNCTION_MAX_THREADS: *value = STAND_IN_MAX_THREADS; return 0;
    case FUNCTION_STATIC_SHARED: *value = static_shared_bytes(function); return 0;
    case FUNCTION_LOCAL_BYTES: *value = 0; return 0;
    case FUNCTION_PTX_VERSION: *value = architecture(); return 0;
    default: return INVALID_VALUE;
    }
}

cuda_result cuFuncSetAttribute(struct CUfunc_st *function, unsigned attribute, int value) {
    BEGIN_CALL;
    REQUIRE(attribute == FUNCTION_MAX_DYNAMIC_SHARED, INVALID_VALUE);
    REQUIRE(value >= 0 && value + static_shared_bytes(function) <= max_shared_bytes(), INVALID_VALUE);
    function->dynamic_shared_limit = value;
    return 0;
}

/* ---- Graphs, the only way in which kiln launches ---- */

cuda_result cuStreamBeginCapture_v2(struct CUstream_st *stream, unsigned mode) {
    BEGIN_CALL;
    REQUIRE(mode == CAPTURE_RELAXED && !stream->capture, INVALID_VALUE);
    stream->capture = create(sizeof *stream->capture);
    return 0;
}

static stand_in_launch *append(struct CUgraph_st *graph) {
    stand_in_launch *launches = realloc(graph->launches, (graph->count + 1) * sizeof *launches);
    if (!launches) stand_in_fault("out of memory");
    graph->launches = launches;
    return &launches[graph->count++];
}

stand_in_launch *stand_in_capture(struct CUstream_st *stream) {
    return pushed && stream->capture ? append(stream->capture) : NULL;
}

static void keep_arguments(stand_in_launch *launch, const struct CUfunc_st *function, void **arguments) {
    char *next = launch->arguments;
    for (const unsigned *bytes = function->kernel->argument_bytes; *bytes; next += *bytes++)
        memcpy(next, *arguments++, *bytes);
}

cuda_result cuLaunchKernelEx(const cuda_launch_config *config, struct CUfunc_st *function, void **arguments,
                             void **extra) {
    BEGIN_CALL;
    const unsigned *grid = config->grid, *block = config->block;
    struct CUgraph_st *graph = config->stream->capture;
    REQUIRE(graph && !extra && grid[0] && grid[1] && grid[2] && grid[1] <= 65535 && grid[2] <= 65535, INVALID_VALUE);
    REQUIRE(block[0] && block[0] <= STAND_IN_MAX_THREADS && block[1] == 1 && block[2] == 1, INVALID_VALUE);
    REQUIRE(config->shared_bytes <= (unsigned)function->dynamic_shared_limit, INVALID_VALUE);
    const bool early = config->attribute_count;
    if (early && (config->attributes->id != LAUNCH_MAY_START_EARLY || architecture() < 90 || !graph->count ||
                  graph->launches[graph->count - 1].library_call))
        stand_in_fault("an early start that follows no kernel, or on a device with none");
    stand_in_launch *launch = append(graph);
    *launch = (stand_in_launch){function->kernel, {grid[0], grid[1], grid[2]}, block[0], config->shared_bytes, early};
    keep_arguments(launch, function, arguments);
    return 0;
}

cuda_result cuLaunchKernel(struct CUfunc_st *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                           struct CUstream_st *stream, void **arguments, void **extra) {
    const cuda_launch_config config = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream};
    return cuLaunchKernelEx(&config, function, arguments, extra);
}

cuda_result cuStreamGetCaptureInfo_v3(struct CUstream_st *stream, unsigned *status, uint64_t *id,
                                      struct CUgraph_st **graph, struct CUgraphNode_st *const **last_nodes,
                                      const struct CUgraphEdgeData_st **edges, size_t *count) {
    REQUIRE(stream->capture && status && !id && !graph, INVALID_VALUE);
    stream->capture->last = pointer(stream->capture->count);
    *status = 1;
    *last_nodes = &stream->capture->last;
    *edges = NULL;
    *count = stream->capture->count != 0;
    return 0;
}

cuda_result cuStreamEndCapture(struct CUstream_st *stream, struct CUgraph_st **graph) {
    REQUIRE(stream->capture, INVALID_VALUE);
    *graph = stream->capture;
    stream->capture = NULL;
    return 0;
}

cuda_result cuGraphInstantiateWithFlags(struct CUgraphExec_st **out, struct CUgraph_st *graph,
                                        unsigned long long flags) {
    BEGIN_CALL;
    REQUIRE(!flags, INVALID_VALUE);
    *out = create(sizeof **out);
    primary.graphs_made++;
    for (size_t i = 0; i < graph->count; i++) *append(&(*out)->steps) = graph->launches[i];
    return 0;
}

cuda_result cuGraphExecKernelNodeSetParams_v2(struct CUgraphExec_st *graph, struct CUgraphNode_st *node,
                                              const cuda_kernel_node *given) {
    BEGIN_CALL;
    const size_t index = (uintptr_t)node - 1;
    const unsigned *grid = given->grid;
    REQUIRE(index < graph->steps.count && !given->extra, INVALID_VALUE);
    REQUIRE(grid[0] && grid[1] && grid[2] && grid[1] <= 65535 && grid[2] <= 65535, INVALID_VALUE);
    REQUIRE(given->shared_bytes <= (unsigned)given->function->dynamic_shared_limit, INVALID_VALUE);
    stand_in_launch *launch = &graph->steps.launches[index];
    if (launch->library_call || launch->kernel != given->function->kernel) stand_in_fault("a node got another kernel");
    if (graph->stream) cuStreamSynchronize(graph->stream); /* launches that are pending keep the old parameters */
    *launch = (stand_in_launch){
        launch->kernel, {grid[0], grid[1], grid[2]}, given->block[0], given->shared_bytes, launch->early};
    keep_arguments(launch, given->function, given->arguments);
    return 0;
}

cuda_result cuGraphDestroy(struct CUgraph_st *graph) {
    free(graph->launches);
    return destroy(graph);
}

cuda_result cuGraphExecDestroy(struct CUgraphExec_st *graph) { return cuGraphDestroy(&graph->steps); }

cuda_result cuGraphLaunch(struct CUgraphExec_st *graph, struct CUstream_st *stream) {
    graph->stream = stream;
    return enqueue(stream, (operation){.graph = graph});
}
