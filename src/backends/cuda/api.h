/* As much of the CUDA driver's and NVRTC's interfaces as kiln uses, so that it builds with no toolkit.
 * tests/cuda/declarations.c checks all of it against the toolkit's headers. */
#pragma once

#include <stddef.h>

typedef unsigned cuda_result; /* 0 is success */
typedef unsigned long long cuda_address;

struct CUctx_st;
struct CUstream_st;
struct CUevent_st;
struct CUmod_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct _nvrtcProgram; /* NOLINT(bugprone-reserved-identifier): NVRTC's name */

/* kiln's name, the value, and the toolkit's name. */
#define CUDA_CONSTANTS(X)                                                                                              \
    X(RESULT_OUT_OF_MEMORY, 2, CUDA_ERROR_OUT_OF_MEMORY)                                                               \
    X(DEVICE_MAX_THREADS, 1, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                                                \
    X(DEVICE_MAX_GRID_X, 5, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)                                                        \
    X(DEVICE_MAX_GRID_Y, 6, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)                                                        \
    X(DEVICE_MAX_GRID_Z, 7, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)                                                        \
    X(DEVICE_STATIC_SHARED, 8, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)                                        \
    X(DEVICE_WARP_SIZE, 10, CU_DEVICE_ATTRIBUTE_WARP_SIZE)                                                             \
    X(DEVICE_CLOCK_RATE, 13, CU_DEVICE_ATTRIBUTE_CLOCK_RATE)                                                           \
    X(DEVICE_MULTIPROCESSORS, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                                            \
    X(DEVICE_INTEGRATED, 18, CU_DEVICE_ATTRIBUTE_INTEGRATED)                                                           \
    X(DEVICE_MAJOR, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)                                                  \
    X(DEVICE_MINOR, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)                                                  \
    X(DEVICE_MAX_SHARED, 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)                                    \
    X(FUNCTION_MAX_THREADS, 0, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                                                \
    X(FUNCTION_STATIC_SHARED, 1, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)                                                  \
    X(FUNCTION_MAX_DYNAMIC_SHARED, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)                                 \
    X(STREAM_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING)                                                                  \
    X(CAPTURE_THREAD_LOCAL, 1, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)

#define CUDA_DEFINE_CONSTANT(name, value, toolkit_name) name = (value),
enum { CUDA_CONSTANTS(CUDA_DEFINE_CONSTANT) };
