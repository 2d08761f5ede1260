/* Products and attention on Vulkan's cooperative matrices. */
#include "kernels/gpu/portable/attention.h"
#include "kernels/gpu/portable/product.h"
#include "kernels/gpu/portable/sources.h"

/* The block of matrices that a subgroup holds, the grid of subgroups in a group, and whether the depth is split. */
enum { BLOCK_ROWS, BLOCK_COLUMNS, DOWN, ACROSS, SPLIT };
static const kiln_gpu_variant tiles[] = {
    {4, 4, 4, 1}, {2, 4, 4, 2}, {2, 4, 4, 1}, {2, 2, 4, 1}, {2, 2, 2, 2}, {1, 2, 2, 1}, {2, 2, 2, 2, 1},
};

enum { PIECE = 8 /* halves */ };

static bool has_matrices(const kiln_gpu_writer *w) {
    const kiln_capabilities *device = w->device;
    const uint32_t *shape = device->matrix_shape;
    /* The memory model that comes with these matrices would restrict the atomics that stand in for small stores. */
    const uint32_t needed = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | KILN_FEATURE_F16_ARITHMETIC;
    return device->language == KILN_LANGUAGE_GLSL && shape[0] && shape[1] % PIECE == 0 && shape[2] % PIECE == 0 &&
           device->subgroup_size && (w->features & needed) == needed;
}

static void include_matrices(kiln_gpu_writer *w) {
    kiln_gpu_define(w, "MATRIX_M", w->device->matrix_shape[0]);
    kiln_gpu_define(w, "MATRIX_N", w->device->matrix_shape[1]);
    kiln_gpu_define(w, "MATRIX_K", w->device->matrix_shape[2]);
    kiln_gpu_define(w, "SUBGROUP_SIZE", w->device->subgroup_size);
    kiln_gpu_include(w, kiln_source_matrices);
}

/* How much faster the matrices are than the lanes' own arithmetic. */
static double gain(const kiln_gpu_writer *w) { return w->device->info.software ? 0.1 : 4; }

static kiln_gpu_work write_tile(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const uint32_t *shape = w->device->matrix_shape;
    const uint32_t subgroups = (uint32_t)(w->variant[DOWN] * w->variant[ACROSS]);
    const uint32_t halves = (uint32_t)(tile->rows * (tile->step + PIECE) + tile->step * (tile->columns + PIECE));
    kiln_gpu_require(w, halves * 2 + subgroups * shape[0] * shape[1] * 4 <= w->device->max_shared_bytes);
    include_matrices(w);
    kiln_gpu_define(w, "BLOCK_ROWS", w->variant[BLOCK_ROWS]);
    kiln_gpu_define(w, "BLOCK_COLUMNS", w->variant[BLOCK_COLUMNS]);
    kiln_gpu_define(w, "DOWN", w->variant[DOWN]);
    kiln_gpu_define(w, "ACROSS", w->variant[ACROSS]);

    const double depth = (double)product->part_size, steps = depth / tile->step + 1, threads = tile->group_size;
    const double sums = tile->rows * tile->columns / threads;
    const double loads =
        steps * tile->step * ((double)tile->rows / product->width + (double)tile->columns / PIECE) / threads;
    const double block_edge = (double)tile->rows / w->variant[DOWN] + (double)tile->columns / w->variant[ACROSS];
    return (kiln_gpu_work){.arithmetic = sums * (depth / gain(w) + 20) + 8 * loads + 40 * steps,
                           .accesses = loads + sums / 2,
                           .shared_accesses = loads + depth * block_edge / PIECE / w->device->subgroup_size,
                           .barriers = 2 * steps,
                           .trips = steps + sums};
}

/* Whether the group's threads can load the tile in equal numbers of whole pieces. */
static bool loads_evenly(const kiln_gpu_tile *tile) {
    const int pieces = tile->step / PIECE;
    return tile->rows % 8 == 0 && tile->group_size % pieces == 0 && tile->rows * pieces % tile->group_size == 0 &&
           tile->columns * pieces % tile->group_size == 0;
}

static void write_cooperative(kiln_gpu_writer *w) {
    const kiln_capabilities *device = w->device;
    const uint32_t *shape = device->matrix_shape;
    if (!kiln_gpu_require(w, has_matrices(w) && w->views[0].type == KILN_F16)) return;
    const int rows = w->variant[BLOCK_ROWS] * w->variant[DOWN] * (int)shape[0];
    const kiln_gpu_tile tile = {.source = kiln_source_product_cooperative,
                                .rows = rows,
                                .columns = w->variant[BLOCK_COLUMNS] * w->variant[ACROSS] * (int)shape[1],
                                .group_size = w->variant[DOWN] * w->variant[ACROSS] * (int)device->subgroup_size,
                                .step = 2 * (int)shape[2],
                                .least_rows = rows,
                                .split = w->variant[SPLIT],
                                .pieces = true,
                                .write = write_tile};
    if (kiln_gpu_require(w, loads_evenly(&tile))) kiln_gpu_write_product(w, &tile);
}

/* A variant is the number of subgroups. */
static const kiln_gpu_variant subgroup_counts[] = {{2}, {4}};

enum { MAX_HEAD = 128 }; /* the queries and sums of larger ones would not stay in registers */

static void write_attention(kiln_gpu_writer *w) {
    const kiln_capabilities *device = w->device;
    if (!kiln_gpu_require(w, has_matrices(w) && kiln_gpu_attends_vectors(w))) return;
    for (int v = 0; v < 3; v++) kiln_gpu_require(w, w->views[v].type == KILN_F16 && w->views[v].shape[3] <= MAX_HEAD);
    const int64_t m = device->matrix_shape[0], n = device->matrix_shape[1], k = device->matrix_shape[2];
    const int64_t subgroup = device->subgroup_size, rows = w->variant[0] * m, keys = 2 * kiln_max(n, k);
    const kiln_gpu_attention_sizes size = kiln_gpu_write_matrices(w, 4);
    const int64_t depth = kiln_round_up(size.depth, k), columns = kiln_round_up(size.columns, n);
    const int64_t halves = kiln_max(rows, keys) * (depth + PIECE) + keys * (columns + PIECE) + rows * (keys + PIECE);
    kiln_gpu_require(w, size.keys > 0 && depth > 0 && subgroup % m == 0 && keys * m % (subgroup * PIECE) == 0 &&
                            halves * 2 + rows * (keys + 4 + n) * 4 <= device->max_shared_bytes);

    const int64_t strips = kiln_ceil_div(size.rows, rows), group_size = w->variant[0] * subgroup;
    include_matrices(w);
    kiln_gpu_define(w, "KEYS", keys);
    kiln_gpu_define(w, "DEPTH_MATRICES", depth / k);
    kiln_gpu_define(w, "VALUE_MATRICES", columns / n);
    kiln_gpu_int(w, strips, "strips");

    const double steps = (double)kiln_ceil_div(size.keys, keys), both = (double)(depth + columns);
    const double scores = steps * (double)(keys * m) / (double)subgroup;
    const double loads = steps * (double)keys * both / 4 / (double)group_size;
    const kiln_gpu_work work = {.arithmetic = scores * (both / gain(w) + 12) + 8 * loads,
                                .accesses = loads,
                                .shared_accesses = scores * (1 + both / PIECE / (double)m),
                                .barriers = 2 * steps,
                                .trips = 4 * steps + loads / 2};
    kiln_gpu_launch_groups(w, kiln_source_attention_cooperative, size.batches * strips, (int)group_size, work);
}

KILN_GPU_CHECKED(conv_cooperative, KILN_CONV, write_cooperative, tiles);
KILN_GPU_CHECKED(matmul_cooperative, KILN_MATMUL, write_cooperative, tiles);
KILN_GPU_HALF(attention_cooperative, KILN_ATTENTION, write_attention, subgroup_counts);
