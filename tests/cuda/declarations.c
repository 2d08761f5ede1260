/* Compiles only if kiln's own declarations of the driver, NVRTC and cuBLASLt agree with the toolkit's. */
#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#include "backends/cuda/api.h"

#define CONSTANT(name, value, toolkit_name) _Static_assert((int)(name) == (int)(toolkit_name), #name);
CUDA_CONSTANTS(CONSTANT)

#define FIELD(type, field, toolkit_type, toolkit_field)                                                                \
    _Static_assert(sizeof(type) == sizeof(toolkit_type) && _Alignof(type) >= _Alignof(toolkit_type) &&                 \
                       offsetof(type, field) == offsetof(toolkit_type, toolkit_field),                                 \
                   #type "." #field);
FIELD(cuda_tensor_map, opaque, CUtensorMap, opaque)
FIELD(cuda_launch_attribute, value, CUlaunchAttribute, value.programmaticStreamSerializationAllowed)
FIELD(cuda_launch_config, block, CUlaunchConfig, blockDimX)
FIELD(cuda_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes)
FIELD(cuda_launch_config, stream, CUlaunchConfig, hStream)
FIELD(cuda_launch_config, attributes, CUlaunchConfig, attrs)
FIELD(cuda_launch_config, attribute_count, CUlaunchConfig, numAttrs)
FIELD(cuda_kernel_node, block, CUDA_KERNEL_NODE_PARAMS, blockDimX)
FIELD(cuda_kernel_node, shared_bytes, CUDA_KERNEL_NODE_PARAMS, sharedMemBytes)
FIELD(cuda_kernel_node, arguments, CUDA_KERNEL_NODE_PARAMS, kernelParams)
FIELD(cublas_algorithm, opaque, cublasLtMatmulAlgo_t, data)
FIELD(cublas_advice, algorithm, cublasLtMatmulHeuristicResult_t, algo)

/* Having the same layouts, they may stand for each other. */
#define cuda_tensor_map CUtensorMap
#define cuda_launch_config CUlaunchConfig
#define cuda_kernel_node CUDA_KERNEL_NODE_PARAMS
#define cublas_operation cublasLtMatmulDescOpaque_t
#define cublas_layout cublasLtMatrixLayoutOpaque_t
#define cublas_preference cublasLtMatmulPreferenceOpaque_t
#define cublas_algorithm cublasLtMatmulAlgo_t
#define cublas_advice cublasLtMatmulHeuristicResult_t

#define FUNCTION(name, ...) _Static_assert(_Generic(&name, cuda_result(*)(__VA_ARGS__) : 1, default : 0), #name);
#include "backends/cuda/cublas.def"
#include "backends/cuda/driver.def"
#include "backends/cuda/nvrtc.def"
