/* GEMMs and attention on Vulkan's cooperative matrices. */
#include "kernels/gpu/portable/attention.h"
#include "kernels/gpu/portable/gemm.h"
#include "kernels/gpu/portable/halo.h"
#include "kernels/gpu/portable/sources.h"

typedef struct cooperative_variant {
    int32_t block_rows, block_columns; /* the matrices that a subgroup accumulates */
    int32_t down, across;              /* the grid of subgroups in a group */
    int32_t split;                     /* along K */
} cooperative_variant;

static const cooperative_variant tiles[] = {
    {.block_rows = 4, .block_columns = 4, .down = 4, .across = 1},
    {.block_rows = 2, .block_columns = 4, .down = 4, .across = 2},
    {.block_rows = 2, .block_columns = 4, .down = 4, .across = 1},
    {.block_rows = 2, .block_columns = 2, .down = 4, .across = 1},
    {.block_rows = 2, .block_columns = 2, .down = 2, .across = 2},
    {.block_rows = 1, .block_columns = 2, .down = 2, .across = 1},
    {.block_rows = 2, .block_columns = 2, .down = 2, .across = 2, .split = true},
};

static const cooperative_variant *variant_of(const kiln_gpu_writer *w) { return w->variant; }

enum { CHUNK = 8 /* halves */ };

static bool has_matrices(const kiln_gpu_writer *w) {
    const kiln_capabilities *device = w->device;
    const uint32_t *shape = device->matrix_shape;
    /* The memory model that comes with these matrices would restrict the atomics that stand in for small stores. */
    const uint32_t needed = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | KILN_FEATURE_F16_ARITHMETIC;
    return device->language == KILN_LANGUAGE_GLSL && shape[0] && shape[1] % CHUNK == 0 && shape[2] % CHUNK == 0 &&
           device->subgroup_size && (w->features & needed) == needed;
}

static void include_matrices(kiln_gpu_writer *w) {
    kiln_gpu_define(w, "MATRIX_M", w->device->matrix_shape[0]);
    kiln_gpu_define(w, "MATRIX_N", w->device->matrix_shape[1]);
    kiln_gpu_define(w, "MATRIX_K", w->device->matrix_shape[2]);
    kiln_gpu_define(w, "SUBGROUP_SIZE", w->device->subgroup_size);
    kiln_gpu_include(w, kiln_source_matrices);
}

static kiln_gpu_work write_tile(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    const uint32_t *shape = w->device->matrix_shape;
    const uint32_t subgroups = (uint32_t)(variant_of(w)->down * variant_of(w)->across);
    const uint32_t halves = (uint32_t)((tile->rows + tile->columns) * (tile->step + CHUNK));
    kiln_gpu_require_shared(w, halves * 2 + subgroups * shape[0] * shape[1] * 4);
    include_matrices(w);
    kiln_gpu_define(w, "BLOCK_ROWS", variant_of(w)->block_rows);
    kiln_gpu_define(w, "BLOCK_COLUMNS", variant_of(w)->block_columns);
    kiln_gpu_define(w, "DOWN", variant_of(w)->down);
    kiln_gpu_define(w, "ACROSS", variant_of(w)->across);

    const double k_size = (double)gemm->part_size, steps = k_size / tile->step + 1, threads = tile->group_size;
    const double accumulators = tile->rows * tile->columns / threads;
    const double loads =
        steps * tile->step * ((double)tile->rows / gemm->width + (double)tile->columns / CHUNK) / threads;
    const double block_edge = (double)tile->rows / variant_of(w)->down + (double)tile->columns / variant_of(w)->across;
    return (kiln_gpu_work){.arithmetic =
                               accumulators * (k_size / w->hardware.matrix_gain + 20) + 8 * loads + 40 * steps,
                           .accesses = loads + accumulators / 2,
                           .shared_accesses = loads + k_size * block_edge / CHUNK / w->device->subgroup_size,
                           .barriers = 2 * steps,
                           .iterations = steps + accumulators / 16,
                           .registers = (int)(accumulators + block_edge * tile->step / w->device->subgroup_size) + 56,
                           .uses_matrices = true};
}

/* Whether the group's threads can load the tile in equal numbers of whole chunks. */
static bool loads_evenly(const kiln_gpu_tile *tile) {
    const int chunks = tile->step / CHUNK;
    return tile->rows % 8 == 0 && tile->group_size % chunks == 0 && tile->rows * chunks % tile->group_size == 0 &&
           tile->columns * chunks % tile->group_size == 0;
}

static void write_cooperative(kiln_gpu_writer *w) {
    const kiln_capabilities *device = w->device;
    const uint32_t *shape = device->matrix_shape;
    if (!kiln_gpu_require(w, has_matrices(w) && w->views[0].type == KILN_F16)) return;
    const int rows = variant_of(w)->block_rows * variant_of(w)->down * (int)shape[0];
    const kiln_gpu_tile tile = {.source = kiln_source_gemm_cooperative,
                                .rows = rows,
                                .columns = variant_of(w)->block_columns * variant_of(w)->across * (int)shape[1],
                                .group_size = variant_of(w)->down * variant_of(w)->across * (int)device->subgroup_size,
                                .step = 2 * (int)shape[2],
                                .least_rows = rows,
                                .split = variant_of(w)->split,
                                .chunks = true,
                                .write = write_tile};
    if (kiln_gpu_require(w, loads_evenly(&tile))) kiln_gpu_write_gemm(w, &tile);
}

typedef struct halo_variant {
    int32_t rows;      /* of pixels, for each subgroup */
    int32_t across;    /* matrices of output channels */
    int32_t subgroups; /* one above the other */
} halo_variant;

static const halo_variant halo_tiles[] = {
    {.rows = 4, .across = 4, .subgroups = 4}, {.rows = 4, .across = 3, .subgroups = 4},
    {.rows = 4, .across = 2, .subgroups = 4}, {.rows = 8, .across = 2, .subgroups = 4},
    {.rows = 4, .across = 1, .subgroups = 4}, {.rows = 2, .across = 4, .subgroups = 4},
    {.rows = 2, .across = 2, .subgroups = 4},
};

static void write_halo(kiln_gpu_writer *w) {
    if (!kiln_gpu_require(w, has_matrices(w) && w->views[0].type == KILN_F16)) return;
    const halo_variant *variant = w->variant;
    const int m = (int)w->device->matrix_shape[0], n = (int)w->device->matrix_shape[1],
              k = (int)w->device->matrix_shape[2];
    const int subgroup = (int)w->device->subgroup_size, group_size = variant->subgroups * subgroup;
    kiln_gpu_halo halo = {.tile_h = variant->rows * variant->subgroups,
                          .tile_w = m,
                          .columns = variant->across * n,
                          .step = k,
                          .widest = CHUNK};
    if (!kiln_gpu_write_halo(w, &halo)) return;
    kiln_gpu_bind_halo_weights(w, &halo, CHUNK, KILN_GPU_COLUMNS_IN_ORDER);
    include_matrices(w);
    kiln_gpu_define(w, "ROWS", variant->rows);
    /* RADV copies the accumulators in each iteration of a nested loop, and lavapipe takes minutes over long code. */
    KILN_GPU_EMIT(w, macros, "#define TAP_LOOP %s\n", w->hardware.software || halo.taps_w > 3 ? "ROLLED" : "UNROLL");
    const int taps = halo.taps_h * halo.taps_w, pixels = halo.halo_h * halo.halo_w,
              input_rows = kiln_gpu_halo_rows(&halo, variant->rows);
    const int chunks = pixels * (k / CHUNK | 1) + halo.columns * (taps * k / CHUNK | 1);
    kiln_gpu_require_shared(w, chunks * 16 + variant->subgroups * m * n * 4);

    const double steps = (double)halo.steps, accumulators = variant->rows * m * halo.columns / (double)subgroup;
    const double x_loads = steps * pixels * k / CHUNK / group_size,
                 weight_loads = steps * taps * k * halo.columns / CHUNK / group_size;
    const double operands = steps * k * (halo.taps_w * input_rows * m + taps * halo.columns) / CHUNK / subgroup;
    const kiln_gpu_work work = {.arithmetic =
                                    accumulators * (steps * k * taps / w->hardware.matrix_gain + 20) + 20 * x_loads,
                                .accesses = x_loads * (halo.width == CHUNK ? 1 : 3) + weight_loads + accumulators / 2,
                                .shared_accesses = x_loads + weight_loads + operands,
                                .barriers = 2 * steps,
                                .iterations = steps + accumulators / 16,
                                .registers = (int)accumulators + 8 * input_rows + 48,
                                .uses_matrices = true};
    kiln_gpu_require_iterations(w, steps * (halo.taps_w + 2) + accumulators);
    kiln_gpu_launch_groups(w, kiln_source_conv_cooperative_halo, halo.tiles * halo.panels, group_size, work);
}

/* A variant is the number of subgroups. */
static const int32_t subgroup_counts[] = {2, 4};

enum { MAX_HEAD = 128 }; /* the queries and accumulators of larger ones would not stay in registers */

static void write_attention(kiln_gpu_writer *w) {
    const kiln_capabilities *device = w->device;
    if (!kiln_gpu_require(w, has_matrices(w))) return;
    for (int v = 0; v < 3; v++) kiln_gpu_require(w, w->views[v].type == KILN_F16 && w->views[v].shape[3] <= MAX_HEAD);
    const int64_t m = device->matrix_shape[0], n = device->matrix_shape[1], k = device->matrix_shape[2];
    const int64_t subgroup = device->subgroup_size, rows = kiln_gpu_variant_or(w, 1) * m, keys = 2 * kiln_max(n, k);
    const int width = kiln_gpu_attends_vectors(w) ? 4 : 1;
    const kiln_gpu_attention_sizes size = kiln_gpu_write_matrices(w, width);
    const int64_t head_size = kiln_round_up(size.head_size, k), columns = kiln_round_up(size.columns, n);
    const int64_t halves =
        kiln_max(rows, keys) * (head_size + CHUNK) + keys * (columns + CHUNK) + rows * (keys + CHUNK);
    kiln_gpu_require(w, size.keys > 0 && head_size > 0 && subgroup % m == 0 && keys * m % (subgroup * CHUNK) == 0);
    kiln_gpu_require_shared(w, halves * 2 + rows * (keys + 4 + n) * 4);

    const int64_t siterations = kiln_ceil_div(size.rows, rows), group_size = kiln_gpu_variant_or(w, 1) * subgroup;
    include_matrices(w);
    kiln_gpu_define(w, "KEYS", keys);
    kiln_gpu_define(w, "HEAD_MATRICES", head_size / k);
    kiln_gpu_define(w, "VALUE_MATRICES", columns / n);
    kiln_gpu_int(w, siterations, "siterations");

    const double steps = (double)kiln_ceil_div(size.keys, keys), both = (double)(head_size + columns);
    const double scores = steps * (double)(keys * m) / (double)subgroup;
    const double loads = steps * (double)keys * both / width / (double)group_size;
    const kiln_gpu_work work = {.arithmetic = scores * (both / w->hardware.matrix_gain + 12) + 8 * loads,
                                .accesses = loads,
                                .shared_accesses = scores * (1 + both / CHUNK / (double)m),
                                .barriers = 2 * steps,
                                .iterations = 4 * steps + loads / 2,
                                .uses_matrices = true};
    kiln_gpu_launch_groups(w, kiln_source_attention_cooperative, size.batches * siterations, (int)group_size, work);
}

KILN_GPU_FAST(conv_cooperative, KILN_CONV, write_cooperative, tiles);
KILN_GPU_FAST(conv_cooperative_halo, KILN_CONV, write_halo, halo_tiles);
KILN_GPU_FAST(matmul_cooperative, KILN_MATMUL, write_cooperative, tiles);
KILN_GPU_HALF(attention_cooperative, KILN_ATTENTION, write_attention, subgroup_counts);
