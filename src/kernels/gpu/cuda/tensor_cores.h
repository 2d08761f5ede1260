/* What the families for CUDA's tensor cores share. Their kernels are in cuda/. */
#pragma once

#include "kernels/gpu/portable/writer.h"

extern const char kiln_source_ptx[], kiln_source_conv_mma_halo[], kiln_source_gemm_mma[], kiln_source_attention_mma[],
    kiln_source_hopper[], kiln_source_wgmma_tile[], kiln_source_pipeline[], kiln_source_conv_tma[],
    kiln_source_gemm_wgmma[];

/* A chunk is 16 bytes: what one cp.async moves, and one row of an 8 x 8 matrix. */
enum { KILN_CUDA_CHUNK = 8 /* halves */, KILN_CUDA_CHUNK_BYTES = 16, KILN_CUDA_WARP = 32 };

enum { KILN_CUDA_LEAST_THREADS = 256 }; /* two warps for each of an SM's tensor cores, so that one can wait */

/* Refuses the variant unless the device has mma.sync and view 0 is f16. */
bool kiln_cuda_require_mma(kiln_gpu_writer *w);
/* Whether the view's last axis is whole, aligned chunks. */
bool kiln_cuda_has_chunks(const kiln_view *view);
/* Whether the epilogue stores vectors, and loads nothing that differs from row to row. It then needs few registers. */
bool kiln_cuda_has_light_epilogue(const kiln_gpu_writer *w);
/* The shared memory that each of `groups` groups may have, for all to be resident on one SM. */
int64_t kiln_cuda_shared_chunks(const kiln_gpu_writer *w, int groups);
/* Includes ptx.cuh, and gives the launch that is being written `shared_chunks` of dynamic shared memory. Call it
 * once any epilogue has been written. */
void kiln_cuda_begin_kernel(kiln_gpu_writer *w, int64_t shared_chunks);

/* For the structures of backend_cuda.h: adds a parameter that only the back end reads, and finds a binding's index. */
void kiln_cuda_add_word(kiln_gpu_writer *w, int64_t value);
int kiln_cuda_slot(const kiln_gpu_writer *w, kiln_binding binding);
