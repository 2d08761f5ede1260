/* Convolutions of stride 1 on mma.sync: see cuda/conv_mma_halo.cu. */
#include "kernels/gpu/cuda/tensor_cores.h"
#include "kernels/gpu/portable/halo.h"

typedef struct halo_variant {
    int32_t rows;    /* of 16 pixels, for each warp */
    int32_t columns; /* output channels */
} halo_variant;

static const halo_variant tiles[] = {
    {.rows = 4, .columns = 64}, {.rows = 4, .columns = 48}, {.rows = 4, .columns = 32},
    {.rows = 4, .columns = 16}, {.rows = 2, .columns = 64}, {.rows = 2, .columns = 32},
};

enum { WARPS = 4, GROUP_SIZE = WARPS * KILN_CUDA_WARP, MMA_SIDE = 16 };
/* Each mma rounds an f16 accumulator once. This many roundings cost about two bits, and cover a 3x3 window of 64
 * channels. */
enum { MOST_ROUNDINGS = 36 };
enum { STEP_INSTRUCTIONS = 80, SETUP_INSTRUCTIONS = 250 }; /* for addresses, roughly as ptxas compiles them */

static void write_variant(kiln_gpu_writer *w, bool half) {
    const halo_variant *variant = w->variant;
    kiln_gpu_halo halo = {.tile_h = WARPS * variant->rows,
                          .tile_w = MMA_SIDE,
                          .columns = variant->columns,
                          .step = MMA_SIDE,
                          .widest = KILN_CUDA_CHUNK};
    kiln_gpu_require(w, !half || w->hardware.half_matrix_gain > w->hardware.matrix_gain);
    if (!kiln_cuda_require_mma(w) || !kiln_gpu_write_halo(w, &halo)) return;
    kiln_gpu_bind_halo_weights(w, &halo, KILN_CUDA_CHUNK, KILN_GPU_COLUMNS_FOR_B);

    const int taps = halo.taps_h * halo.taps_w, pixels = halo.halo_h * halo.halo_w;
    const int plane_pitch = (int)kiln_round_up(pixels, 8) + 4; /* so that the planes' copies go to different banks */
    const int stage_chunks = 2 * plane_pitch + taps * 2 * halo.columns;
    const int half_steps = half ? MOST_ROUNDINGS / taps : 0, accumulators = variant->rows * halo.columns / 2;
    const bool flushes = half && halo.steps > half_steps;
    const bool asynchronous = w->device->architecture >= 80 && halo.width == KILN_CUDA_CHUNK;
    const bool two_fit = 2 * stage_chunks <= kiln_cuda_shared_chunks(w, KILN_CUDA_LEAST_THREADS / GROUP_SIZE);
    const int stages = asynchronous && two_fit ? 2 : 1;
    kiln_cuda_begin_kernel(w, stages * stage_chunks);
    kiln_gpu_define(w, "ROWS", variant->rows);
    kiln_gpu_define(w, "PLANE_PITCH", plane_pitch);
    kiln_gpu_define(w, "STAGES", stages);
    kiln_gpu_define(w, "HALF_STEPS", half_steps);
    kiln_gpu_define(w, "FLUSHES", flushes);

    const double steps = (double)halo.steps, gain = half ? w->hardware.half_matrix_gain : w->hardware.matrix_gain;
    const double x_loads = steps * 2 * pixels / GROUP_SIZE, weight_loads = steps * taps * 2 * halo.columns / GROUP_SIZE;
    const int input_rows = kiln_gpu_halo_rows(&halo, variant->rows);
    const kiln_gpu_work work = {
        .arithmetic = accumulators * (steps * MMA_SIDE * taps / gain + 12 + (flushes ? 2 * steps / half_steps : 0)) +
                      8 * x_loads + STEP_INSTRUCTIONS * steps + SETUP_INSTRUCTIONS,
        .accesses = x_loads * (halo.width == KILN_CUDA_CHUNK ? 1 : 3) + weight_loads + accumulators / 4.0,
        .shared_accesses = steps * (halo.taps_w * input_rows + taps * halo.columns / (double)MMA_SIDE),
        .barriers = 2 * steps,
        .iterations = steps / stages + 2,
        .registers = (half ? accumulators / 2 : 0) + (flushes || !half ? accumulators : 0) + 4 * input_rows +
                     (asynchronous ? 48 : 64),
        .uses_matrices = true};
    kiln_gpu_launch_groups(w, kiln_source_conv_mma_halo, halo.tiles * halo.panels, GROUP_SIZE, work);
}

static void write_single(kiln_gpu_writer *w) { write_variant(w, false); }
static void write_half(kiln_gpu_writer *w) { write_variant(w, true); }

KILN_GPU_FAST(conv_mma_halo, KILN_CONV, write_single, tiles);
KILN_GPU_HALF(conv_mma_halo_half, KILN_CONV, write_half, tiles);
