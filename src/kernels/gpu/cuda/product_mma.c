/* Convolutions, as implicit matrix products, and matrix products on mma.sync. */
#include "kernels/gpu/cuda/tensor_cores.h"
#include "kernels/gpu/portable/product.h"

/* A tile, the grid of warps that share it, and whether its depth is split. */
enum { ROWS, COLUMNS, DOWN, ACROSS, SPLIT };
static const kiln_gpu_variant tiles[] = {
    {128, 128, 2, 2}, {128, 128, 2, 4}, {256, 64, 4, 1}, {128, 64, 2, 2},   {256, 32, 4, 1},   {128, 32, 4, 1},
    {128, 16, 4, 1},  {64, 64, 2, 2},   {32, 32, 2, 2},  {64, 64, 2, 2, 1}, {32, 32, 2, 2, 1},
};

enum { STEP = 32, LARGE_STAGE_PIECES = 1000 };

static kiln_gpu_work write_stages(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const bool whole_pieces = kiln_cuda_has_pieces(&w->views[0]) && product->channels % KILN_CUDA_PIECE == 0;
    const int warp_rows = tile->rows / w->variant[DOWN], warp_columns = tile->columns / w->variant[ACROSS];
    const int stage_pieces = STEP * (tile->rows + tile->columns + KILN_CUDA_PIECE) / KILN_CUDA_PIECE;
    const int stages = w->device->architecture < 80 || !whole_pieces ? 2 : stage_pieces > LARGE_STAGE_PIECES ? 3 : 4;
    const int64_t shared_pieces = kiln_max(stages * stage_pieces, tile->group_size * (warp_columns + 8) / 8);
    kiln_gpu_require(w, product->panels.array.type == KILN_F16);
    kiln_cuda_begin_kernel(w, shared_pieces);
    kiln_gpu_define(w, "SHARED_BYTES", shared_pieces * KILN_CUDA_PIECE_BYTES);
    kiln_gpu_define(w, "WHOLE_PIECES", whole_pieces);
    kiln_gpu_define(w, "STAGES", stages);
    kiln_gpu_define(w, "DOWN", w->variant[DOWN]);
    kiln_gpu_define(w, "ACROSS", w->variant[ACROSS]);

    const double depth = (double)product->part_size, steps = depth / STEP, threads = tile->group_size;
    const double sums = tile->rows * tile->columns / threads;
    const double x_loads = depth * tile->rows / threads / (whole_pieces ? KILN_CUDA_PIECE : product->width);
    const double loads = x_loads + depth * tile->columns / threads / KILN_CUDA_PIECE;
    return (kiln_gpu_work){.arithmetic = sums * (depth / kiln_cuda_mma_gain(w->device) + 12) + 8 * loads + 40 * steps,
                           .accesses = loads + sums / 4,
                           .shared_accesses = depth * (warp_rows + warp_columns) / KILN_CUDA_PIECE / KILN_CUDA_WARP,
                           .barriers = steps,
                           .trips = steps / (stages - 1) + 2};
}

static void write_mma(kiln_gpu_writer *w) {
    const kiln_gpu_tile tile = {.source = kiln_source_product_mma,
                                .rows = w->variant[ROWS],
                                .columns = w->variant[COLUMNS],
                                .group_size = w->variant[DOWN] * w->variant[ACROSS] * KILN_CUDA_WARP,
                                .step = STEP,
                                .least_rows = w->variant[ROWS],
                                .split = w->variant[SPLIT],
                                .write = write_stages};
    if (kiln_cuda_require_mma(w)) kiln_gpu_write_product(w, &tile);
}

KILN_GPU_CHECKED(conv_mma, KILN_CONV, write_mma, tiles);
KILN_GPU_CHECKED(matmul_mma, KILN_MATMUL, write_mma, tiles);
