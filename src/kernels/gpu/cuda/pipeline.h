/* The host's side of cuda/pipeline.cuh. */
#pragma once

#include "kernels/gpu/cuda/tensor_cores.h"

#include <kiln/backend_cuda.h>

enum { KILN_CUDA_PIPELINE_THREADS = 384, KILN_CUDA_SWIZZLE_CHUNKS = 64 /* after which its pattern repeats */ };

/* A kiln_tiled_array in something that the launch has bound. The stride of an axis of size 1 is not read. */
typedef struct kiln_cuda_array {
    kiln_binding binding;
    int64_t offset, size[4], stride[3], box[4];
} kiln_cuda_array;

/* Whether the copy engine takes it: each axis must step over all the ones before. */
bool kiln_cuda_can_map(const kiln_cuda_array *array);
/* In the place of kiln_cuda_begin_kernel(). The kernel gets a tensor map for each array, as many stages as fit, and
 * `other_chunks` after them. */
void kiln_cuda_begin_pipeline(kiln_gpu_writer *w, const kiln_cuda_array *arrays, int count, int64_t stage_chunks,
                              int64_t other_chunks);
