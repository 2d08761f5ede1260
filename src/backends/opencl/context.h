/* The OpenCL back end's objects. It needs OpenCL 1.2, and uses one in-order queue. */
#pragma once

#include "backends/shared/support.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

/* library.c: the functions are looked up at run time, since a phone's are its vendor's, if it has any. */
extern struct opencl_functions {
#define FUNCTION(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#include "backends/opencl/library.def"
#undef FUNCTION
} cl;
kiln_status opencl_load_library(kiln_error *err);

struct kiln_context {
    kiln_capabilities capabilities;
    cl_device_id device;
    cl_context handle;
    cl_command_queue queue;
    char options[96]; /* the compiler's */
    bool pocl;        /* PoCL on the CPU, which needs care: see kernel.c and turns.c */
    bool unified;     /* mapping a buffer copies nothing */
    submission_pace pace;
    kiln_recording *untimed;            /* the latest replay's, until the pace has learnt from it */
    cl_event first_launch, last_launch; /* of the latest replay */
    staging_pool staging;
};

struct kiln_buffer {
    cl_mem handle;
    size_t size;
    bool mappable; /* with no copy */
};

struct kiln_kernel {
    cl_program program;
    kiln_kernel_layout layout;
};

void opencl_explain(cl_int code, const char *call, kiln_error *err);
static inline kiln_status opencl_status(cl_int code) {
    const bool memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
                        code == CL_INVALID_BUFFER_SIZE || code == CL_MAP_FAILURE;
    return memory ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR;
}
static inline kiln_status opencl_check(cl_int code, const char *call, kiln_error *err) {
    if (code == CL_SUCCESS) return KILN_OK;
    opencl_explain(code, call, err);
    return opencl_status(code);
}
/* These call an OpenCL function and yield a status. The second is for one that returns an object, and reports through
 * the cl_int `code`. */
#define CL(err, function, ...) opencl_check(cl.function(__VA_ARGS__), #function, err)
#define CL_MAKE(err, code, object, function, ...)                                                                      \
    ((object) = cl.function(__VA_ARGS__, &(code)), opencl_check(code, #function, err))

/* adapter.c */
kiln_status opencl_count(int *count, kiln_error *err);
kiln_status opencl_describe(int index, kiln_capabilities *capabilities, kiln_error *err);
/* Fills in what the context knows of its device. */
kiln_status opencl_select(int index, kiln_context *context, kiln_error *err);

/* memory.c */
void opencl_init_memory(kiln_context *context);
kiln_status opencl_buffer_create(kiln_context *, size_t bytes, kiln_placement where, kiln_buffer **out, kiln_error *);
void opencl_buffer_destroy(kiln_context *, kiln_buffer *);
kiln_status opencl_map(kiln_context *, kiln_range, kiln_access, void **host, kiln_error *);
kiln_status opencl_unmap(kiln_context *, kiln_range, kiln_access, void *host, kiln_error *);
kiln_status opencl_copy(kiln_context *, kiln_range from, kiln_range to, kiln_error *);
/* A read-only view of the buffer's first `bytes`, as texels of four floats or halves. */
cl_mem opencl_create_image(const kiln_context *context, cl_mem buffer, size_t bytes, bool half, cl_int *code);
/* Takes KILN_FEATURE_IMAGES from the context's capabilities if the driver refuses the images that kernels need. */
kiln_status opencl_probe_images(kiln_context *context, kiln_error *err);

/* kernel.c */
kiln_status opencl_compile(kiln_context *, const char *source, const kiln_kernel_layout *, kiln_bytes *, kiln_error *);
kiln_status opencl_kernel_load(kiln_context *, const void *binary, size_t size, const kiln_kernel_layout *,
                               kiln_kernel **out, kiln_error *);
void opencl_kernel_destroy(kiln_context *, kiln_kernel *);
uint32_t opencl_kernel_spills(kiln_context *, const kiln_kernel *);
/* A kernel object with its arguments set. `buffers` may hold NULLs for a dry run. */
kiln_status opencl_bind(const kiln_kernel *kernel, const void *parameters, const cl_mem *buffers, bool dry_run,
                        cl_kernel *out, kiln_error *err);

/* turns.c. A turn is for launches on `queue`; with NULL, for work that is complete when the turn ends. */
kiln_status opencl_begin_turn(const kiln_context *context, cl_command_queue queue, kiln_error *err);
void opencl_end_turn(const kiln_context *context);
/* Once the context's queue is finished, and before it is released. */
void opencl_leave_turns(const kiln_context *context);

/* recording.c */
kiln_status opencl_record(kiln_context *, const kiln_launch *, size_t count, kiln_recording **out, kiln_error *);
kiln_status opencl_recording_update(kiln_context *, kiln_recording *, size_t index, const kiln_launch *, kiln_error *);
void opencl_recording_destroy(kiln_context *, kiln_recording *);
kiln_status opencl_replay(kiln_context *, kiln_recording *, kiln_error *);
kiln_status opencl_finish(kiln_context *, uint64_t *nanoseconds, kiln_error *);
void opencl_release_events(kiln_context *context);
