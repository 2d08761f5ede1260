/* The CUDA back end's objects. It needs a driver for CUDA 11.4, and shares the primary context with any other CUDA
 * code in the process. Each time that a device is opened it gets a stream, whose copies overlap the others' kernels. */
#pragma once

#include "backends/cuda/api.h"
#include "backends/cuda/nvrtc.h"

#include <kiln/backend_cuda.h>

typedef struct cuda_driver {
#define FUNCTION(name, ...) cuda_result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
#include "backends/cuda/driver.def"
#undef FUNCTION
    int version;
} cuda_driver;

extern cuda_driver driver;

struct kiln_context {
    kiln_capabilities capabilities;
    int device;
    struct CUctx_st *handle;
    struct CUstream_st *stream;
    struct CUevent_st *started, *ended; /* the latest replay */
    struct CUevent_st *handover;        /* from one stream to another */
    bool replayed;
    bool starts_early; /* a kernel may start while the one before it ends, and then waits for that itself */
    staging_pool staging;
    struct cublasLtContext *cublas; /* made when it is first needed */
};

/* What a kernel's source asks for, in the terms of backend_cuda.h. A binary is this, and then the code. */
typedef struct cuda_requests {
    uint32_t library_product, tensor_maps;
    uint32_t word; /* of the parameters, where they are described */
} cuda_requests;

struct kiln_kernel {
    struct CUmod_st *module; /* NULL for a library's GEMM */
    struct CUfunc_st *function;
    kiln_kernel_layout layout;
    cuda_requests requests;
    int local_bytes; /* of each thread's stack, which holds its spills */
    bool waits;      /* for the kernel before it, as the prelude makes it do from sm_90 on */
};

void cuda_explain(cuda_result result, const char *call, kiln_error *err);
static inline kiln_status cuda_check(cuda_result result, const char *call, kiln_error *err) {
    if (!result) return KILN_OK;
    cuda_explain(result, call, err);
    return result == RESULT_OUT_OF_MEMORY ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR;
}
/* Calls the driver and yields a status; `err` is in scope. */
#define CU(err, function, ...) cuda_check(driver.function(__VA_ARGS__), #function, err)

/* The current context belongs to a thread. These make it ours for one call, and then put the caller's back. */
static inline kiln_status cuda_enter(kiln_context *context, kiln_error *err) {
    return CU(err, cuCtxPushCurrent_v2, context->handle);
}
static inline kiln_status cuda_leave(kiln_status status) {
    struct CUctx_st *popped;
    driver.cuCtxPopCurrent_v2(&popped);
    return status;
}
/* Destroys an object once no work can be using it. The object knows its context, so a failure to enter is no bar. */
#define CU_DESTROY(context, function, object)                                                                          \
    do {                                                                                                               \
        const bool entered = !cuda_enter(context, NULL);                                                               \
        driver.cuStreamSynchronize((context)->stream);                                                                 \
        driver.function(object);                                                                                       \
        if (entered) cuda_leave(KILN_OK);                                                                              \
    } while (0)

/* adapter.c */
kiln_status cuda_count(int *count, kiln_error *err);
kiln_status cuda_describe(int index, kiln_capabilities *capabilities, kiln_error *err);
kiln_status cuda_select(int index, int *device, kiln_capabilities *capabilities, kiln_error *err);

/* memory.c */
cuda_address cuda_address_of(kiln_range range);
/* Where an element of one of a launch's bindings is. */
void *cuda_element(const kiln_launch *launch, int binding, int32_t element, size_t element_bytes);
void cuda_init_memory(kiln_context *context);
kiln_status cuda_buffer_create(kiln_context *, size_t bytes, kiln_placement where, kiln_buffer **out, kiln_error *);
kiln_status cuda_buffer_import(kiln_context *, uint64_t address, size_t bytes, kiln_buffer **out, kiln_error *);
uint64_t cuda_buffer_address(const kiln_buffer *);
void cuda_buffer_destroy(kiln_context *, kiln_buffer *);
kiln_status cuda_map(kiln_context *, kiln_range, kiln_access, void **host, kiln_error *);
kiln_status cuda_unmap(kiln_context *, kiln_range, kiln_access, void *host, kiln_error *);
kiln_status cuda_copy(kiln_context *, kiln_range from, kiln_range to, kiln_error *);

/* kernel.c */
kiln_status cuda_compile(kiln_context *, const char *source, const kiln_kernel_layout *, kiln_bytes *, kiln_error *);
kiln_status cuda_kernel_load(kiln_context *, const void *binary, size_t size, const kiln_kernel_layout *,
                             kiln_kernel **out, kiln_error *);
void cuda_kernel_destroy(kiln_context *, kiln_kernel *);
uint32_t cuda_kernel_spills(kiln_context *, const kiln_kernel *);

/* recording.c */
kiln_status cuda_record(kiln_context *, const kiln_launch *, size_t count, kiln_recording **out, kiln_error *);
kiln_status cuda_recording_update(kiln_context *, kiln_recording *, size_t index, const kiln_launch *, kiln_error *);
void cuda_recording_destroy(kiln_context *, kiln_recording *);
kiln_status cuda_replay(kiln_context *, kiln_recording *, kiln_error *);
kiln_status cuda_finish(kiln_context *, uint64_t *nanoseconds, kiln_error *);

/* cublas.c. All but the first need the context to be current. */
bool cublas_exists(unsigned architecture); /* without loading it */
kiln_status cublas_start(kiln_context *, kiln_error *);
void cublas_stop(kiln_context *);
kiln_status cublas_enqueue(kiln_context *, const kiln_launch *, const kiln_library_product *, kiln_error *);
