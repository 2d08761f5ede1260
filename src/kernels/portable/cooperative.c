/* Products on Vulkan's cooperative matrices. */
#include "kernels/portable/product.h"
#include "kernels/portable/sources.h"

/* A tile, the grid of subgroups that share it, and whether its depth is split. */
enum { ROWS, COLUMNS, DOWN, ACROSS, SPLIT };
static const kiln_gpu_variant tiles[] = {
    {128, 128, 4, 2}, {128, 64, 4, 1}, {128, 32, 4, 1}, {64, 64, 2, 2}, {32, 32, 2, 1}, {64, 64, 2, 2, 1},
};

enum { STEP = 32, PIECE = 8 /* halves */ };

static kiln_gpu_work write_matrices(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const uint32_t *shape = w->device->matrix_shape;
    const uint32_t subgroups = (uint32_t)(w->variant[DOWN] * w->variant[ACROSS]);
    const uint32_t halves = (uint32_t)(tile->rows * (STEP + PIECE) + STEP * (tile->columns + PIECE));
    kiln_gpu_require(w, product->panels.array.type == KILN_F16 &&
                            halves * 2 + subgroups * shape[0] * shape[1] * 4 <= w->device->max_shared_bytes);
    kiln_gpu_define(w, "MATRIX_M", shape[0]);
    kiln_gpu_define(w, "MATRIX_N", shape[1]);
    kiln_gpu_define(w, "MATRIX_K", shape[2]);
    kiln_gpu_define(w, "DOWN", w->variant[DOWN]);
    kiln_gpu_define(w, "ACROSS", w->variant[ACROSS]);

    const double depth = (double)product->part_size, steps = depth / STEP + 1, threads = tile->group_size;
    const double sums = tile->rows * tile->columns / threads;
    const double loads = steps * STEP * ((double)tile->rows / product->width + tile->columns / 4.0) / threads;
    const double block_edge = (double)tile->rows / w->variant[DOWN] + (double)tile->columns / w->variant[ACROSS];
    const double gain = w->device->info.software ? 0.1 : 4; /* over the lanes' own arithmetic */
    return (kiln_gpu_work){.arithmetic = sums * (depth / gain + 20) + 8 * loads + 40 * steps,
                           .accesses = loads + sums / 2,
                           .shared_accesses = loads / 2 + depth * block_edge / PIECE / w->device->subgroup_size,
                           .barriers = 2 * steps,
                           .trips = steps + sums};
}

/* Whether the device's matrices and subgroups divide the tile evenly. */
static bool fits(const kiln_gpu_writer *w, const kiln_gpu_tile *tile) {
    const uint32_t *shape = w->device->matrix_shape;
    return (uint32_t)(tile->rows / w->variant[DOWN]) % shape[0] == 0 &&
           (uint32_t)(tile->columns / w->variant[ACROSS]) % shape[1] == 0 && STEP % shape[2] == 0 &&
           shape[1] % PIECE == 0 && shape[2] % PIECE == 0 && tile->group_size % (STEP / PIECE) == 0 &&
           tile->rows * (STEP / PIECE) % tile->group_size == 0 &&
           tile->columns * (STEP / PIECE) % tile->group_size == 0;
}

static void write_cooperative(kiln_gpu_writer *w) {
    const kiln_capabilities *device = w->device;
    /* The memory model that comes with these matrices would restrict the atomics that stand in for small stores. */
    const uint32_t needed = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | KILN_FEATURE_F16_ARITHMETIC;
    if (!kiln_gpu_require(w, device->language == KILN_LANGUAGE_GLSL && device->matrix_shape[0] &&
                                 device->subgroup_size && (w->features & needed) == needed &&
                                 w->views[0].type == KILN_F16))
        return;
    const kiln_gpu_tile tile = {.source = kiln_source_product_cooperative,
                                .rows = w->variant[ROWS],
                                .columns = w->variant[COLUMNS],
                                .group_size = w->variant[DOWN] * w->variant[ACROSS] * (int)device->subgroup_size,
                                .step = STEP,
                                .least_rows = w->variant[ROWS],
                                .split = w->variant[SPLIT],
                                .write = write_matrices};
    if (kiln_gpu_require(w, fits(w, &tile))) kiln_gpu_write_product(w, &tile);
}

KILN_GPU_CHECKED(conv_cooperative, KILN_CONV, write_cooperative, tiles);
KILN_GPU_CHECKED(matmul_cooperative, KILN_MATMUL, write_cooperative, tiles);
