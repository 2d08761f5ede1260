/* Products on Vulkan's cooperative matrices. */
#include "kernels/portable/product.h"
#include "kernels/portable/sources.h"

/* The block of matrices that a subgroup holds, the grid of subgroups in a group, and whether the depth is split. */
enum { BLOCK_ROWS, BLOCK_COLUMNS, DOWN, ACROSS, SPLIT };
static const kiln_gpu_variant tiles[] = {
    {2, 4, 4, 2}, {2, 4, 4, 1}, {2, 2, 4, 1}, {2, 2, 2, 2}, {1, 2, 2, 1}, {2, 2, 2, 2, 1},
};

enum { PIECE = 8 /* halves */ };

static kiln_gpu_work write_matrices(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const uint32_t *shape = w->device->matrix_shape;
    const uint32_t subgroups = (uint32_t)(w->variant[DOWN] * w->variant[ACROSS]);
    const uint32_t halves = (uint32_t)(tile->rows * (tile->step + PIECE) + tile->step * (tile->columns + PIECE));
    kiln_gpu_require(w, product->panels.array.type == KILN_F16 &&
                            halves * 2 + subgroups * shape[0] * shape[1] * 4 <= w->device->max_shared_bytes);
    kiln_gpu_define(w, "MATRIX_M", shape[0]);
    kiln_gpu_define(w, "MATRIX_N", shape[1]);
    kiln_gpu_define(w, "MATRIX_K", shape[2]);
    kiln_gpu_define(w, "BLOCK_ROWS", w->variant[BLOCK_ROWS]);
    kiln_gpu_define(w, "BLOCK_COLUMNS", w->variant[BLOCK_COLUMNS]);
    kiln_gpu_define(w, "DOWN", w->variant[DOWN]);
    kiln_gpu_define(w, "ACROSS", w->variant[ACROSS]);

    const double depth = (double)product->part_size, steps = depth / tile->step + 1, threads = tile->group_size;
    const double sums = tile->rows * tile->columns / threads;
    const double loads = steps * tile->step * ((double)tile->rows / product->width + tile->columns / 4.0) / threads;
    const double block_edge = (double)tile->rows / w->variant[DOWN] + (double)tile->columns / w->variant[ACROSS];
    const double gain = w->device->info.software ? 0.1 : 4; /* over the lanes' own arithmetic */
    return (kiln_gpu_work){.arithmetic = sums * (depth / gain + 20) + 8 * loads + 40 * steps,
                           .accesses = loads + sums / 2,
                           .shared_accesses = loads / 2 + depth * block_edge / PIECE / w->device->subgroup_size,
                           .barriers = 2 * steps,
                           .trips = steps + sums};
}

/* Whether the group's threads can load the tile in equal numbers of whole pieces. */
static bool loads_evenly(const kiln_gpu_tile *tile) {
    const int pieces = tile->step / PIECE;
    return tile->group_size % pieces == 0 && tile->rows * pieces % tile->group_size == 0 &&
           tile->columns * pieces % tile->group_size == 0;
}

static void write_cooperative(kiln_gpu_writer *w) {
    const kiln_capabilities *device = w->device;
    const uint32_t *shape = device->matrix_shape;
    /* The memory model that comes with these matrices would restrict the atomics that stand in for small stores. */
    const uint32_t needed = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | KILN_FEATURE_F16_ARITHMETIC;
    if (!kiln_gpu_require(w, device->language == KILN_LANGUAGE_GLSL && shape[0] && shape[1] % PIECE == 0 &&
                                 shape[2] % PIECE == 0 && device->subgroup_size && (w->features & needed) == needed &&
                                 w->views[0].type == KILN_F16))
        return;
    const int rows = w->variant[BLOCK_ROWS] * w->variant[DOWN] * (int)shape[0];
    const kiln_gpu_tile tile = {.source = kiln_source_product_cooperative,
                                .rows = rows,
                                .columns = w->variant[BLOCK_COLUMNS] * w->variant[ACROSS] * (int)shape[1],
                                .group_size = w->variant[DOWN] * w->variant[ACROSS] * (int)device->subgroup_size,
                                .step = 2 * (int)shape[2],
                                .least_rows = rows,
                                .split = w->variant[SPLIT],
                                .write = write_matrices};
    if (kiln_gpu_require(w, loads_evenly(&tile))) kiln_gpu_write_product(w, &tile);
}

KILN_GPU_CHECKED(conv_cooperative, KILN_CONV, write_cooperative, tiles);
KILN_GPU_CHECKED(matmul_cooperative, KILN_MATMUL, write_cooperative, tiles);
