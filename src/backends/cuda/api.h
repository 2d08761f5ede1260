/* As much of the interfaces of the CUDA driver, NVRTC and cuBLASLt as kiln uses, so that it builds with no toolkit.
 * tests/cuda/declarations.c checks all of it against the toolkit's headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef unsigned cuda_result; /* 0 is success */
typedef unsigned long long cuda_address;

struct CUctx_st;
struct CUstream_st;
struct CUevent_st;
struct CUmod_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUgraphEdgeData_st;
struct _nvrtcProgram; /* NOLINT(bugprone-reserved-identifier): NVRTC's name */
struct cublasLtContext;

typedef struct cuda_tensor_map {
    _Alignas(128) uint64_t opaque[16];
} cuda_tensor_map;

typedef struct cuda_launch_attribute {
    unsigned id;
    _Alignas(8) int value[16];
} cuda_launch_attribute;

typedef struct cuda_launch_config {
    unsigned grid[3], block[3], shared_bytes;
    struct CUstream_st *stream;
    cuda_launch_attribute *attributes;
    unsigned attribute_count;
} cuda_launch_config;

typedef struct cuda_kernel_node {
    struct CUfunc_st *function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
    void *unused[2];
} cuda_kernel_node;

typedef struct cublas_operation cublas_operation;
typedef struct cublas_layout cublas_layout;
typedef struct cublas_preference cublas_preference;

typedef struct cublas_algorithm {
    uint64_t opaque[8];
} cublas_algorithm;

typedef struct cublas_advice {
    cublas_algorithm algorithm;
    uint64_t rest[4];
} cublas_advice;

/* kiln's name, the value, and the toolkit's name. */
#define CUDA_CONSTANTS(X)                                                                                              \
    X(RESULT_NO_DEVICE, 100, CUDA_ERROR_NO_DEVICE)                                                                     \
    X(RESULT_OUT_OF_MEMORY, 2, CUDA_ERROR_OUT_OF_MEMORY)                                                               \
    X(NVRTC_OUT_OF_MEMORY, 1, NVRTC_ERROR_OUT_OF_MEMORY)                                                               \
    X(DEVICE_MAX_THREADS, 1, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                                                \
    X(DEVICE_MAX_GRID_X, 5, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)                                                        \
    X(DEVICE_MAX_GRID_Y, 6, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)                                                        \
    X(DEVICE_MAX_GRID_Z, 7, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)                                                        \
    X(DEVICE_STATIC_SHARED, 8, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)                                        \
    X(DEVICE_WARP_SIZE, 10, CU_DEVICE_ATTRIBUTE_WARP_SIZE)                                                             \
    X(DEVICE_CLOCK_RATE, 13, CU_DEVICE_ATTRIBUTE_CLOCK_RATE)                                                           \
    X(DEVICE_MULTIPROCESSORS, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                                            \
    X(DEVICE_INTEGRATED, 18, CU_DEVICE_ATTRIBUTE_INTEGRATED)                                                           \
    X(DEVICE_L2_BYTES, 38, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)                                                          \
    X(DEVICE_UNIT_THREADS, 39, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)                                     \
    X(DEVICE_UNIT_SHARED, 81, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)                                \
    X(DEVICE_UNIT_REGISTERS, 82, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)                                 \
    X(DEVICE_MAJOR, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)                                                  \
    X(DEVICE_MINOR, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)                                                  \
    X(DEVICE_MAX_SHARED, 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)                                    \
    X(FUNCTION_MAX_THREADS, 0, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                                                \
    X(FUNCTION_STATIC_SHARED, 1, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)                                                  \
    X(FUNCTION_LOCAL_BYTES, 3, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)                                                     \
    X(FUNCTION_PTX_VERSION, 5, CU_FUNC_ATTRIBUTE_PTX_VERSION)                                                          \
    X(FUNCTION_MAX_DYNAMIC_SHARED, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)                                 \
    X(STREAM_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING)                                                                  \
    X(EVENT_UNTIMED, 2, CU_EVENT_DISABLE_TIMING)                                                                       \
    X(CAPTURE_RELAXED, 2, CU_STREAM_CAPTURE_MODE_RELAXED)                                                              \
    X(LAUNCH_MAY_START_EARLY, 6, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)                                \
    X(MAP_F16, 6, CU_TENSOR_MAP_DATA_TYPE_FLOAT16)                                                                     \
    X(MAP_NOT_INTERLEAVED, 0, CU_TENSOR_MAP_INTERLEAVE_NONE)                                                           \
    X(MAP_NO_SWIZZLE, 0, CU_TENSOR_MAP_SWIZZLE_NONE)                                                                   \
    X(MAP_SWIZZLE_32, 1, CU_TENSOR_MAP_SWIZZLE_32B)                                                                    \
    X(MAP_SWIZZLE_64, 2, CU_TENSOR_MAP_SWIZZLE_64B)                                                                    \
    X(MAP_SWIZZLE_128, 3, CU_TENSOR_MAP_SWIZZLE_128B)                                                                  \
    X(MAP_FETCH_128, 2, CU_TENSOR_MAP_L2_PROMOTION_L2_128B)                                                            \
    X(MAP_ZEROS_OUTSIDE, 0, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)                                                         \
    X(BLAS_OUT_OF_MEMORY, 3, CUBLAS_STATUS_ALLOC_FAILED)                                                               \
    X(BLAS_NOT_SUPPORTED, 15, CUBLAS_STATUS_NOT_SUPPORTED)                                                             \
    X(BLAS_F32, 0, CUDA_R_32F)                                                                                         \
    X(BLAS_F16, 2, CUDA_R_16F)                                                                                         \
    X(BLAS_SUM_IN_F32, 68, CUBLAS_COMPUTE_32F)                                                                         \
    X(BLAS_EPILOGUE, 7, CUBLASLT_MATMUL_DESC_EPILOGUE)                                                                 \
    X(BLAS_ADD_BIAS, 4, CUBLASLT_EPILOGUE_BIAS)                                                                        \
    X(BLAS_BIAS, 8, CUBLASLT_MATMUL_DESC_BIAS_POINTER)                                                                 \
    X(BLAS_WORKSPACE_BYTES, 1, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)                                               \
    X(BLAS_REDUCTIONS, 3, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)                                                  \
    X(BLAS_REDUCE_IN_F32, 2, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)                                                   \
    X(BLAS_ALIGNMENT_A, 5, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES)                                                 \
    X(BLAS_ALIGNMENT_D, 8, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)

#define CUDA_DEFINE_CONSTANT(name, value, toolkit_name) name = (value),
enum { CUDA_CONSTANTS(CUDA_DEFINE_CONSTANT) };
