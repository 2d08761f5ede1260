/* The CUDA back end's objects. It needs a driver for CUDA 11.4, and uses one stream of the primary context, which it
 * shares with any other CUDA code in the process. */
#pragma once

#include "backends/cuda/api.h"
#include "backends/cuda/nvrtc.h"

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
    bool replayed;
    staging_pool staging;
};

void cuda_explain(cuda_result result, const char *call, kiln_error *err);
static inline kiln_status cuda_check(cuda_result result, const char *call, kiln_error *err) {
    if (!result) return KILN_OK;
    cuda_explain(result, call, err);
    return result == RESULT_OUT_OF_MEMORY ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR;
}
/* Calls the driver and yields a status; `err` is in scope. */
#define CU(function, ...) cuda_check(driver.function(__VA_ARGS__), #function, err)

/* The current context belongs to a thread. These make it ours for one call, and then put the caller's back. */
static inline kiln_status cuda_enter(kiln_context *context, kiln_error *err) {
    return CU(cuCtxPushCurrent_v2, context->handle);
}
static inline kiln_status cuda_leave(kiln_status status) {
    struct CUctx_st *popped;
    driver.cuCtxPopCurrent_v2(&popped);
    return status;
}
/* Enters, and waits until no work can be using what is about to be destroyed. */
static inline bool cuda_enter_idle(kiln_context *context) {
    if (cuda_enter(context, NULL)) return false;
    driver.cuStreamSynchronize(context->stream);
    return true;
}

/* adapter.c */
kiln_status cuda_count(int *count, kiln_error *err);
kiln_status cuda_describe(int index, kiln_capabilities *capabilities, kiln_error *err);
kiln_status cuda_select(int index, int *device, kiln_capabilities *capabilities, kiln_error *err);

/* memory.c */
cuda_address cuda_address_of(kiln_range range);
void cuda_init_memory(kiln_context *context);
kiln_status cuda_buffer_create(kiln_context *, size_t bytes, kiln_placement where, kiln_buffer **out, kiln_error *);
void cuda_buffer_destroy(kiln_context *, kiln_buffer *);
kiln_status cuda_map(kiln_context *, kiln_range, kiln_access, void **host, kiln_error *);
kiln_status cuda_unmap(kiln_context *, kiln_range, kiln_access, void *host, kiln_error *);
kiln_status cuda_copy(kiln_context *, kiln_range from, kiln_range to, kiln_error *);

/* launch.c */
kiln_status cuda_compile(kiln_context *, const char *source, const kiln_kernel_layout *, kiln_bytes *, kiln_error *);
kiln_status cuda_kernel_load(kiln_context *, const void *binary, size_t size, const kiln_kernel_layout *,
                             kiln_kernel **out, kiln_error *);
void cuda_kernel_destroy(kiln_context *, kiln_kernel *);
kiln_status cuda_record(kiln_context *, const kiln_launch *, size_t count, kiln_recording **out, kiln_error *);
void cuda_recording_destroy(kiln_context *, kiln_recording *);
kiln_status cuda_replay(kiln_context *, kiln_recording *, kiln_error *);
kiln_status cuda_finish(kiln_context *, uint64_t *nanoseconds, kiln_error *);
