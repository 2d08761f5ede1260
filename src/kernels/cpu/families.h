#pragma once

#include "kernels/cpu/launch.h"

extern const kiln_family kiln_cpu_map_plain, kiln_cpu_gather, kiln_cpu_scatter, kiln_cpu_sort, kiln_cpu_scan,
    kiln_cpu_call, kiln_cpu_matmul_other, kiln_cpu_recur;
extern const kiln_family kiln_cpu_reduce_plain, kiln_cpu_normalize_plain, kiln_cpu_window_plain,
    kiln_cpu_resample_plain, kiln_cpu_conv_plain, kiln_cpu_matmul_plain, kiln_cpu_attention_plain;
extern const kiln_family kiln_cpu_conv_gemm, kiln_cpu_conv_winograd, kiln_cpu_conv_winograd_1d, kiln_cpu_conv_depthwise,
    kiln_cpu_matmul_packed, kiln_cpu_attention_fused, kiln_cpu_window_vector, kiln_cpu_window_plane,
    kiln_cpu_normalize_vector, kiln_cpu_reduce_vector, kiln_cpu_resample_vector;

extern const kiln_family kiln_cpu_conv_int8, kiln_cpu_conv_depthwise_int8, kiln_cpu_matmul_int8, kiln_cpu_map_int8,
    kiln_cpu_window_int8;
extern const kiln_family kiln_cpu_conv_paired, kiln_cpu_matmul_paired, kiln_cpu_conv_half_paired,
    kiln_cpu_conv_winograd_paired, kiln_cpu_matmul_half_paired;
extern const kiln_family kiln_cpu_conv_half, kiln_cpu_conv_winograd_half, kiln_cpu_matmul_half, kiln_cpu_attention_half;

/* The estimated time of a step in scalar code, on one thread. */
double kiln_plain_seconds(const kiln_step *step);
/* Offers the family's one variant, for any step. */
void kiln_propose_plain(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                        kiln_candidates *out);

/* The same two for vector code and steps on f32. */
double kiln_vector_seconds(const kiln_step *step);
void kiln_propose_vector(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                         kiln_candidates *out);

/* The function that combines two values for a reduction. */
static inline kiln_scalar_op kiln_reduction_op(kiln_reduction reduction) {
    switch (reduction) {
    case KILN_PRODUCT: return KILN_OP_MUL;
    case KILN_MAXIMUM: return KILN_OP_MAX;
    case KILN_MINIMUM: return KILN_OP_MIN;
    default: return KILN_OP_ADD;
    }
}

/* For ir/builtins.h. */
extern const kiln_family kiln_cpu_range, kiln_cpu_matmul_int4, kiln_cpu_matmul_blocks, kiln_cpu_narrow, kiln_cpu_widen;
