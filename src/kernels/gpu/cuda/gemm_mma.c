/* Convolutions of any kind, and matmuls, on mma.sync: see cuda/gemm_mma.cu. */
#include "kernels/gpu/cuda/tensor_cores.h"
#include "kernels/gpu/portable/gemm.h"

typedef struct mma_variant {
    int32_t rows, columns; /* of a group's tile */
    int32_t down, across;  /* the grid of warps that share it */
    int32_t split;         /* along K */
} mma_variant;

static const mma_variant tiles[] = {
    {.rows = 128, .columns = 128, .down = 2, .across = 2},
    {.rows = 128, .columns = 128, .down = 2, .across = 4},
    {.rows = 256, .columns = 64, .down = 4, .across = 1},
    {.rows = 128, .columns = 64, .down = 2, .across = 2},
    {.rows = 256, .columns = 32, .down = 4, .across = 1},
    {.rows = 128, .columns = 32, .down = 4, .across = 1},
    {.rows = 128, .columns = 16, .down = 4, .across = 1},
    {.rows = 64, .columns = 64, .down = 2, .across = 2},
    {.rows = 32, .columns = 32, .down = 2, .across = 2},
    {.rows = 64, .columns = 64, .down = 2, .across = 2, .split = true},
    {.rows = 32, .columns = 32, .down = 2, .across = 2, .split = true},
};

static const mma_variant *variant_of(const kiln_gpu_writer *w) { return w->variant; }

enum { STEP = 32, LARGE_STAGE_CHUNKS = 1000 };

static kiln_gpu_work write_stages(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    const bool whole_chunks = kiln_cuda_has_chunks(&w->views[0]) && gemm->channels % KILN_CUDA_CHUNK == 0;
    const int warp_rows = tile->rows / variant_of(w)->down, warp_columns = tile->columns / variant_of(w)->across;
    const int stage_chunks = STEP * (tile->rows + tile->columns + KILN_CUDA_CHUNK) / KILN_CUDA_CHUNK;
    const bool asynchronous = w->device->architecture >= 80 && whole_chunks;
    const int64_t fitting = kiln_cuda_shared_chunks(w, KILN_CUDA_LEAST_THREADS / tile->group_size) / stage_chunks;
    const int stages = asynchronous ? (int)kiln_clamp(fitting, 2, stage_chunks > LARGE_STAGE_CHUNKS ? 3 : 4) : 2;
    const int64_t shared_chunks = kiln_max(stages * stage_chunks, tile->group_size * (warp_columns + 8) / 8);
    kiln_gpu_require(w, gemm->panels.array.type == KILN_F16);
    kiln_cuda_begin_kernel(w, shared_chunks);
    kiln_gpu_define(w, "SHARED_BYTES", shared_chunks * KILN_CUDA_CHUNK_BYTES);
    kiln_gpu_define(w, "WHOLE_CHUNKS", whole_chunks);
    kiln_gpu_define(w, "STAGES", stages);
    kiln_gpu_define(w, "DOWN", variant_of(w)->down);
    kiln_gpu_define(w, "ACROSS", variant_of(w)->across);

    const double k_size = (double)gemm->part_size, steps = k_size / STEP, threads = tile->group_size;
    const double accumulators = tile->rows * tile->columns / threads;
    const double x_loads = k_size * tile->rows / threads / (whole_chunks ? KILN_CUDA_CHUNK : gemm->width);
    const double loads = x_loads + k_size * tile->columns / threads / KILN_CUDA_CHUNK;
    /* Rows of x have an address and a position each. What is not copied asynchronously waits in registers. */
    const int x_chunks = tile->rows * STEP / KILN_CUDA_CHUNK / tile->group_size;
    const int registers = (int)accumulators + warp_rows / 4 +
                          x_chunks * (asynchronous   ? 4
                                      : whole_chunks ? 9
                                                     : 12) +
                          56;
    return (kiln_gpu_work){.arithmetic =
                               accumulators * (k_size / w->hardware.matrix_gain + 12) + 8 * loads + 40 * steps,
                           .accesses = loads + accumulators / 4,
                           .shared_accesses = k_size * (warp_rows + warp_columns) / KILN_CUDA_CHUNK / KILN_CUDA_WARP,
                           .barriers = steps,
                           .iterations = steps / (stages - 1) + 2,
                           .registers = registers,
                           .uses_matrices = true};
}

static void write_mma(kiln_gpu_writer *w) {
    const kiln_gpu_tile tile = {.source = kiln_source_gemm_mma,
                                .rows = variant_of(w)->rows,
                                .columns = variant_of(w)->columns,
                                .group_size = variant_of(w)->down * variant_of(w)->across * KILN_CUDA_WARP,
                                .step = STEP,
                                .least_rows = variant_of(w)->rows,
                                .split = variant_of(w)->split,
                                .write = write_stages};
    if (kiln_cuda_require_mma(w)) kiln_gpu_write_gemm(w, &tile);
}

KILN_GPU_FAST(conv_mma, KILN_CONV, write_mma, tiles);
KILN_GPU_FAST(matmul_mma, KILN_MATMUL, write_mma, tiles);
