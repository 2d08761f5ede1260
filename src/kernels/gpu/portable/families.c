#include "configuration.h"
#include "kernels/gpu/portable/writer.h"

/* clang-format off */
#if KILN_CUDA_KERNELS
#define CUDA_FAMILIES(X) X(conv_mma) X(matmul_mma) X(attention_mma) \
    X(conv_mma_halo) X(conv_mma_halo_half) \
    X(conv_tma) X(conv_tma_product) X(matmul_tma) X(matmul_cublas) X(attention_mma_half)
#else
#define CUDA_FAMILIES(X)
#endif

#define FAMILIES(X) \
    X(map) X(map_vector) X(map_transpose) \
    X(reduce) X(reduce_team) X(normalize) X(normalize_team) X(scan) X(scan_team) \
    X(sort) X(sort_merge) X(sort_team) \
    X(gather) X(gather_vector) X(scatter) X(scatter_lists) \
    X(window) X(window_vector) X(resample) X(resample_vector) \
    X(conv) X(conv_direct) X(conv_tiled) X(conv_depthwise) X(conv_winograd) \
    X(matmul) X(matmul_team) X(matmul_direct) X(matmul_tiled) X(matmul_packed) X(matmul_packed_tiled) \
    X(conv_direct_half) X(conv_tiled_half) X(matmul_direct_half) X(matmul_tiled_half) \
    X(conv_image) X(conv_image_half) X(matmul_image) X(matmul_image_half) \
    X(conv_halo) X(conv_halo_half) X(conv_winograd_fused) X(conv_winograd_fused_half) \
    X(conv_cooperative) X(conv_cooperative_halo) X(matmul_cooperative) X(attention_cooperative) \
    CUDA_FAMILIES(X) \
    X(attention) X(attention_tiled)
/* clang-format on */

#define DECLARE(name) extern const kiln_gpu_family kiln_gpu_##name;
FAMILIES(DECLARE)

const kiln_family *const *kiln_gpu_families(void) {
#define LIST(name) &kiln_gpu_##name.base,
    static const kiln_family *const families[] = {FAMILIES(LIST) NULL};
    return families;
}
