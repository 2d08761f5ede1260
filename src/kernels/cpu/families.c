#include "kernels/cpu/families.h"

#include "kernels/cpu/costs.h"

double kiln_plain_seconds(const kiln_step *step) {
    double elements = (double)kiln_view_count(&step->output) * (1 + step->instruction_count);
    if (step->operand_count) elements += (double)kiln_view_count(&step->inputs[0]);
    return KILN_COST_STEP + KILN_COST_SCALAR * (elements + (double)kiln_step_flops(step));
}

void kiln_propose_plain(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                        kiln_candidates *out) {
    const double seconds = kiln_plain_seconds(step) / (double)kiln_max(device->compute_units, 1);
    if (!kiln_step_is_quantized(step))
        kiln_candidates_offer(out, (kiln_candidate){.family = self, .seconds = (float)seconds});
}

double kiln_vector_seconds(const kiln_step *step) { return kiln_plain_seconds(step) / 16; }

void kiln_propose_vector(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                         kiln_candidates *out) {
    const double seconds = kiln_vector_seconds(step) / device->compute_units;
    if (kiln_has_f32_operands(step)) kiln_candidates_offer(out, (kiln_candidate){self, .seconds = (float)seconds});
}

const kiln_family *const *kiln_cpu_families(void) {
    static const kiln_family *const families[] = {
        &kiln_cpu_map_plain,
        &kiln_cpu_gather,
        &kiln_cpu_scatter,
        &kiln_cpu_sort,
        &kiln_cpu_scan,
        &kiln_cpu_call,
        &kiln_cpu_matmul_other,
        &kiln_cpu_reduce_plain,
        &kiln_cpu_reduce_vector,
        &kiln_cpu_normalize_plain,
        &kiln_cpu_normalize_vector,
        &kiln_cpu_window_plain,
        &kiln_cpu_window_vector,
        &kiln_cpu_window_plane,
        &kiln_cpu_resample_plain,
        &kiln_cpu_resample_vector,
        &kiln_cpu_conv_plain,
        &kiln_cpu_conv_gemm,
        &kiln_cpu_conv_paired,
        &kiln_cpu_conv_winograd,
        &kiln_cpu_conv_winograd_1d,
        &kiln_cpu_conv_depthwise,
        &kiln_cpu_matmul_plain,
        &kiln_cpu_matmul_packed,
        &kiln_cpu_matmul_paired,
        &kiln_cpu_attention_plain,
        &kiln_cpu_attention_fused,
        &kiln_cpu_recur,
        &kiln_cpu_conv_int8,
        &kiln_cpu_conv_depthwise_int8,
        &kiln_cpu_matmul_int8,
        &kiln_cpu_map_int8,
        &kiln_cpu_window_int8,
        &kiln_cpu_conv_half,
        &kiln_cpu_conv_winograd_half,
        &kiln_cpu_matmul_half,
        &kiln_cpu_conv_half_paired,
        &kiln_cpu_conv_winograd_paired,
        &kiln_cpu_matmul_half_paired,
        &kiln_cpu_attention_half,
        NULL,
    };
    return families;
}
