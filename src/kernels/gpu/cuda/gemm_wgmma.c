/* Convolutions of any kind, and matmuls, on Hopper's wgmma: see cuda/gemm_wgmma.cu. */
#include "kernels/gpu/cuda/pipeline.h"
#include "kernels/gpu/portable/gemm.h"

typedef struct wgmma_variant {
    int32_t rows, columns; /* of a tile */
    int32_t consumers;     /* 2: the warpgroups take tiles in turn; 1: they share each tile */
    int32_t split;         /* along K */
} wgmma_variant;

static const wgmma_variant tiles[] = {
    {.rows = 128, .columns = 128, .consumers = 2},
    {.rows = 128, .columns = 256, .consumers = 1},
    {.rows = 128, .columns = 64, .consumers = 2},
    {.rows = 64, .columns = 128, .consumers = 2},
    {.rows = 128, .columns = 64, .consumers = 1},
    {.rows = 64, .columns = 64, .consumers = 2},
    {.rows = 64, .columns = 64, .consumers = 2, .split = true},
};

static const wgmma_variant *variant_of(const kiln_gpu_writer *w) { return w->variant; }

enum { STEP = 64 };

static kiln_gpu_work write_stages(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    const kiln_view *x = &w->views[0];
    const kiln_gpu_panels *panels = &gemm->panels;
    const int64_t panel = panels->padded_k * panels->width;
    const kiln_gpu_indexer rows = kiln_gpu_plan_indexer(w, 1, kiln_gpu_bits(0, x->rank - 1), KILN_GPU_ROW_MAJOR);
    const kiln_cuda_array arrays[] = {
        {panels->array.binding,
         panels->array.offset,
         {panels->width, panels->padded_k, panels->panel_count, panels->batches},
         {panels->width, panel, panel * panels->panel_count},
         {STEP, STEP, 1, 1}},
        {{KILN_BIND_VIEW, 0},
         x->offset,
         {gemm->channels, rows.count, 1, 1},
         {rows.stride[0][0]},
         {STEP, tile->rows, 1, 1}},
    };
    const bool mapped =
        !gemm->taps && rows.rank == 1 && gemm->channels == x->shape[x->rank - 1] && kiln_cuda_can_map(&arrays[1]);
    kiln_gpu_require(w, panels->array.type == KILN_F16 && kiln_cuda_has_chunks(x) &&
                            gemm->channels % KILN_CUDA_CHUNK == 0);
    kiln_gpu_define(w, "CONSUMERS", variant_of(w)->consumers);
    kiln_gpu_define(w, "MAPPED", mapped);
    kiln_gpu_define(w, "WHOLE_PANELS", gemm->columns % tile->columns == 0);
    kiln_gpu_int(w, w->device->compute_units, "tile_stride");
    kiln_cuda_begin_pipeline(w, arrays, 1 + mapped, (tile->rows + tile->columns) * STEP / KILN_CUDA_CHUNK, 0);

    const double k_size = (double)gemm->part_size, accumulators = tile->rows * tile->columns / (double)tile->group_size;
    const double loads = k_size * (tile->rows * (mapped ? 1 : 2) + tile->columns) / KILN_CUDA_CHUNK / tile->group_size;
    return (kiln_gpu_work){.arithmetic =
                               accumulators * (k_size / w->hardware.wgmma_gain + 12.0 / variant_of(w)->consumers),
                           .accesses = (loads + accumulators / 4) / 2,
                           .iterations = k_size / STEP / 4 + 3,
                           .uses_matrices = true};
}

static void write_wgmma(kiln_gpu_writer *w) {
    const kiln_gpu_tile tile = {.source = kiln_source_gemm_wgmma,
                                .rows = variant_of(w)->rows,
                                .columns = variant_of(w)->columns,
                                .group_size = KILN_CUDA_PIPELINE_THREADS,
                                .step = STEP,
                                .least_rows = variant_of(w)->rows,
                                .split = variant_of(w)->split,
                                .write = write_stages};
    if (!kiln_cuda_require_mma(w) || !kiln_gpu_require(w, w->device->features & KILN_FEATURE_TENSOR_MAPS)) return;
    kiln_gpu_write_gemm(w, &tile);
    /* That gave each tile a group, but a group stays on its multiprocessor and takes one tile after another. */
    for (kiln_recipe_launch *launch = w->recipe->launches; launch < w->recipe->launches + w->recipe->launch_count;
         launch++)
        if (launch->group_size == KILN_CUDA_PIPELINE_THREADS)
            launch->groups[0] = (uint32_t)kiln_min(launch->groups[0], w->device->compute_units);
}

KILN_GPU_FAST(conv_tma_product, KILN_CONV, write_wgmma, tiles);
KILN_GPU_FAST(matmul_tma, KILN_MATMUL, write_wgmma, tiles);
