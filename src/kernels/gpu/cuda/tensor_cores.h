/* What the families for CUDA's tensor cores share. Their kernels are in cuda/. */
#pragma once

#include "kernels/gpu/portable/writer.h"

extern const char kiln_source_ptx[], kiln_source_product_mma[], kiln_source_attention_mma[], kiln_source_hopper[],
    kiln_source_halo[], kiln_source_conv_wgmma[], kiln_source_pipeline[], kiln_source_conv_tma[],
    kiln_source_product_wgmma[];

enum { KILN_CUDA_PIECE = 8 /* halves */, KILN_CUDA_PIECE_BYTES = 16, KILN_CUDA_WARP = 32 };
enum { KILN_CUDA_WGMMA_GAIN = 16 /* over the plain lanes */ };

/* Refuses the variant unless the device has mma.sync and view 0 is f16. */
bool kiln_cuda_require_mma(kiln_gpu_writer *w);
/* Whether the view's last axis is whole, aligned pieces. */
bool kiln_cuda_has_pieces(const kiln_view *view);
/* Includes ptx.cuh, and gives the launch that is being written `shared_pieces` of dynamic shared memory. Call it
 * once any epilogue has been written. */
void kiln_cuda_begin_kernel(kiln_gpu_writer *w, int64_t shared_pieces);
/* How many times as fast as the plain lanes mma.sync adds products in fp32. */
double kiln_cuda_mma_gain(const kiln_capabilities *device);

/* For the structures of backend_cuda.h: adds a parameter that only the back end reads, and finds a binding's index. */
void kiln_cuda_add_word(kiln_gpu_writer *w, int64_t value);
int kiln_cuda_slot(const kiln_gpu_writer *w, kiln_binding binding);
