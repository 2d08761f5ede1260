/* Convolutions, as implicit matrix products, and matrix products on Hopper's wgmma. */
#include "kernels/gpu/cuda/pipeline.h"
#include "kernels/gpu/portable/product.h"

/* A tile, the teams that take tiles in turn, and whether the depth is split. */
enum { ROWS, COLUMNS, TEAMS, SPLIT };
static const kiln_gpu_variant tiles[] = {
    {128, 128, 2}, {128, 256, 1}, {128, 64, 2}, {64, 128, 2}, {128, 64, 1}, {64, 64, 2}, {64, 64, 2, 1},
};

enum { STEP = 64 };

static kiln_gpu_work write_stages(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const kiln_view *x = &w->views[0];
    const kiln_gpu_panels *panels = &product->panels;
    const int64_t panel = panels->padded_depth * panels->width;
    const kiln_gpu_walk rows = kiln_gpu_plan_walk(w, 1, kiln_gpu_bits(0, x->rank - 1), KILN_GPU_ROW_MAJOR);
    const kiln_cuda_array arrays[] = {
        {panels->array.binding,
         panels->array.offset,
         {panels->width, panels->padded_depth, panels->panel_count, panels->batches},
         {panels->width, panel, panel * panels->panel_count},
         {STEP, STEP, 1, 1}},
        {{KILN_BIND_VIEW, 0},
         x->offset,
         {product->channels, rows.count, 1, 1},
         {rows.stride[0][0]},
         {STEP, tile->rows, 1, 1}},
    };
    const bool mapped =
        !product->taps && rows.rank == 1 && product->channels == x->shape[x->rank - 1] && kiln_cuda_can_map(&arrays[1]);
    kiln_gpu_require(w, panels->array.type == KILN_F16 && kiln_cuda_has_pieces(x) &&
                            product->channels % KILN_CUDA_PIECE == 0);
    kiln_gpu_define(w, "TEAMS", w->variant[TEAMS]);
    kiln_gpu_define(w, "MAPPED", mapped);
    kiln_gpu_define(w, "WHOLE_PANELS", product->columns % tile->columns == 0);
    kiln_gpu_int(w, w->device->compute_units, "tile_stride");
    kiln_cuda_begin_pipeline(w, arrays, 1 + mapped, (tile->rows + tile->columns) * STEP / KILN_CUDA_PIECE, 0);

    const double depth = (double)product->part_size, sums = tile->rows * tile->columns / (double)tile->group_size;
    const double loads = depth * (tile->rows * (mapped ? 1 : 2) + tile->columns) / KILN_CUDA_PIECE / tile->group_size;
    return (kiln_gpu_work){.arithmetic = sums * (depth / KILN_CUDA_WGMMA_GAIN + 12.0 / w->variant[TEAMS]),
                           .accesses = (loads + sums / 4) / 2,
                           .trips = depth / STEP / 4 + 3};
}

static void write_wgmma(kiln_gpu_writer *w) {
    const kiln_gpu_tile tile = {.source = kiln_source_product_wgmma,
                                .rows = w->variant[ROWS],
                                .columns = w->variant[COLUMNS],
                                .group_size = KILN_CUDA_PIPELINE_THREADS,
                                .step = STEP,
                                .least_rows = w->variant[ROWS],
                                .split = w->variant[SPLIT],
                                .write = write_stages};
    if (!kiln_cuda_require_mma(w) || !kiln_gpu_require(w, w->device->features & KILN_FEATURE_TENSOR_MAPS)) return;
    kiln_gpu_write_product(w, &tile);
    /* That gave each tile a group, but a group stays on its multiprocessor and takes one tile after another. */
    for (kiln_recipe_launch *launch = w->recipe->launches; launch < w->recipe->launches + w->recipe->launch_count;
         launch++)
        if (launch->group_size == KILN_CUDA_PIPELINE_THREADS)
            launch->groups[0] = (uint32_t)kiln_min(launch->groups[0], w->device->compute_units);
}

KILN_GPU_CHECKED(conv_tma_product, KILN_CONV, write_wgmma, tiles);
KILN_GPU_CHECKED(matmul_tma, KILN_MATMUL, write_wgmma, tiles);
