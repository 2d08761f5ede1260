/* The files of the dialect, as cmake/portable.cmake embeds them. */
#pragma once

extern const char kiln_source_attention[], kiln_source_attention_cooperative[], kiln_source_attention_merge[],
    kiln_source_attention_tiled[], kiln_source_best[], kiln_source_blocks[], kiln_source_common[], kiln_source_conv[],
    kiln_source_conv_cooperative_halo[], kiln_source_conv_halo[], kiln_source_depthwise[], kiln_source_dot[],
    kiln_source_gather[], kiln_source_gemm[], kiln_source_gemm_cooperative[], kiln_source_gemm_direct[],
    kiln_source_gemm_tiled[], kiln_source_halo[], kiln_source_index[], kiln_source_map[], kiln_source_math[],
    kiln_source_matmul[], kiln_source_matrices[], kiln_source_normalize[], kiln_source_order[], kiln_source_pack[],
    kiln_source_reduce[], kiln_source_registers[], kiln_source_resample[], kiln_source_row_threads[],
    kiln_source_scan[], kiln_source_scatter[], kiln_source_scatter_follow[], kiln_source_scatter_link[],
    kiln_source_scores[], kiln_source_sort[], kiln_source_split_k[], kiln_source_taps[], kiln_source_transpose[],
    kiln_source_wide[], kiln_source_window[], kiln_source_winograd[], kiln_source_winograd_fallback[],
    kiln_source_winograd_fused[];
