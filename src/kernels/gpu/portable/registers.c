/* Products whose sums lie in each thread's registers: the direct ones and the tiled ones. */
#include "kernels/gpu/portable/product.h"
#include "kernels/gpu/portable/sources.h"

enum { ROWS, VECTORS, LANES, GROUP_SIZE, SPLIT, IMAGES };
enum { X_IMAGE = 1, PANELS_IMAGE = 2, BOTH_IMAGES = 3 };

static const kiln_gpu_variant direct_tiles[] = {
    {8, 2, 1, 64}, {4, 2, 4, 64}, {4, 2, 8, 128}, {4, 1, 1, 64}, {1, 1, 16, 16}, {1, 1, 32, 32, 1}, {4, 1, 16, 64, 1},
};
static const kiln_gpu_variant shared_tiles[] = {
    {8, 2, 16, 256}, {8, 2, 8, 128}, {8, 1, 8, 128}, {4, 2, 8, 128}, {4, 1, 8, 64}, {4, 2, 8, 128, 1},
};
static const kiln_gpu_variant direct_half_tiles[] = {{4, 2, 4, 64}, {4, 1, 8, 128}};
static const kiln_gpu_variant shared_half_tiles[] = {{8, 2, 8, 128}, {4, 2, 8, 128}};
/* On phones, images come through a cache that buffers lack. The last two are for where only one operand can be an
 * image. */
static const kiln_gpu_variant image_tiles[] = {
    {4, 2, 4, 64, 0, BOTH_IMAGES},  {4, 2, 8, 128, 0, BOTH_IMAGES}, {4, 1, 8, 128, 0, BOTH_IMAGES},
    {4, 2, 4, 64, 0, PANELS_IMAGE}, {4, 2, 4, 64, 0, X_IMAGE},
};

enum { STEP = 16 };

/* Returns the work of the sums and of the epilogue. */
static kiln_gpu_work write_registers(kiln_gpu_writer *w, double depth, bool half) {
    const int rows = w->variant[ROWS], sums = rows * w->variant[VECTORS];
    kiln_gpu_define(w, "ROWS", rows);
    kiln_gpu_define(w, "VECTORS", w->variant[VECTORS]);
    kiln_gpu_define(w, "LANES", w->variant[LANES]);
    kiln_gpu_include(w, kiln_source_registers);
    const double per_vector = !half ? 4 : w->device->info.software ? 12 : 2.5;
    return (kiln_gpu_work){.arithmetic = sums * (per_vector * depth + 30) + 60 * rows, .accesses = 2 * sums};
}

/* Beside a load from a buffer. A processor reads a texel by calling a function. */
static double access_cost(const kiln_gpu_writer *w, bool image) {
    return !image || w->device->discrete ? 1 : w->device->info.software ? 8 : 0.5;
}

static kiln_gpu_work write_direct(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const double taps = (double)product->tap_count, depth = taps * (double)product->part_size, rows = w->variant[ROWS];
    kiln_gpu_work work = write_registers(w, depth, tile->half);
    work.arithmetic += taps * (20 + 8 * rows) + 2 * rows * depth / product->width;
    work.accesses += depth * (rows / product->width * access_cost(w, tile->x_image) +
                              w->variant[VECTORS] * access_cost(w, tile->panels_image));
    /* A GPU's threads reach memory in fewer turns when neighbours share a row. */
    if (!w->device->info.software && w->variant[LANES] < 4) work.accesses *= 3;
    work.trips = depth / product->width + 2 * taps;
    return work;
}

static kiln_gpu_work write_tiled(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const uint32_t operands = (uint32_t)(tile->rows * (STEP + 4) + STEP * tile->columns);
    kiln_gpu_require(w, operands * (tile->half ? 2 : 4) <= w->device->max_shared_bytes);
    const double depth = (double)product->part_size, steps = depth / STEP + 1;
    const double x_loads = (double)tile->rows * STEP / product->width / tile->group_size;
    const double loads = steps * (x_loads + STEP / 4.0 * tile->columns / tile->group_size);
    kiln_gpu_work work = write_registers(w, depth, tile->half);
    work.arithmetic += steps * (product->taps ? 160.0 / product->width + 8 * x_loads : 10);
    work.accesses += loads;
    work.shared_accesses = loads + depth * (w->variant[ROWS] / 4.0 + w->variant[VECTORS]);
    work.barriers = 2 * steps;
    work.trips = 6 * steps;
    return work;
}

kiln_gpu_tile kiln_gpu_register_tile(const kiln_gpu_writer *w, bool shared) {
    const int32_t *variant = w->variant;
    const int rows = variant[GROUP_SIZE] / variant[LANES] * variant[ROWS];
    return (kiln_gpu_tile){.source = shared ? kiln_source_product_tiled : kiln_source_product_direct,
                           .rows = rows,
                           .columns = variant[LANES] * variant[VECTORS] * 4,
                           .group_size = variant[GROUP_SIZE],
                           .step = STEP,
                           .least_rows = shared ? rows : variant[ROWS],
                           .by_channels = !shared,
                           .write = shared ? write_tiled : write_direct};
}

static void write_variant(kiln_gpu_writer *w, bool shared, bool half) {
    kiln_gpu_tile tile = kiln_gpu_register_tile(w, shared);
    tile.split = w->variant[SPLIT];
    tile.half = half;
    tile.x_image = w->variant[IMAGES] & X_IMAGE;
    tile.panels_image = w->variant[IMAGES] & PANELS_IMAGE;
    /* CUDA's prelude has no f16x4: its tensor cores do that work. */
    kiln_gpu_require(w, !half || (w->views[0].type == KILN_F16 && w->features & KILN_FEATURE_F16_ARITHMETIC &&
                                  w->device->language != KILN_LANGUAGE_CUDA));
    kiln_gpu_write_product(w, &tile);
}

static void direct(kiln_gpu_writer *w) { write_variant(w, false, false); }
static void tiled(kiln_gpu_writer *w) { write_variant(w, true, false); }
static void direct_half(kiln_gpu_writer *w) { write_variant(w, false, true); }
static void tiled_half(kiln_gpu_writer *w) { write_variant(w, true, true); }

KILN_GPU_FAST(conv_direct, KILN_CONV, direct, direct_tiles);
KILN_GPU_FAST(conv_tiled, KILN_CONV, tiled, shared_tiles);
KILN_GPU_FAST(matmul_direct, KILN_MATMUL, direct, direct_tiles);
KILN_GPU_FAST(matmul_tiled, KILN_MATMUL, tiled, shared_tiles);
KILN_GPU_HALF(conv_direct_half, KILN_CONV, direct_half, direct_half_tiles);
KILN_GPU_HALF(conv_tiled_half, KILN_CONV, tiled_half, shared_half_tiles);
KILN_GPU_HALF(matmul_direct_half, KILN_MATMUL, direct_half, direct_half_tiles);
KILN_GPU_HALF(matmul_tiled_half, KILN_MATMUL, tiled_half, shared_half_tiles);
KILN_GPU_CHECKED(conv_image, KILN_CONV, direct, image_tiles);
KILN_GPU_CHECKED(matmul_image, KILN_MATMUL, direct, image_tiles);
KILN_GPU_HALF(conv_image_half, KILN_CONV, direct_half, image_tiles);
KILN_GPU_HALF(matmul_image_half, KILN_MATMUL, direct_half, image_tiles);
