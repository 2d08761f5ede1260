/* The GEMM kernels that multiply on the ordinary lanes: gemm_direct.kernel and gemm_tiled.kernel. */
#include "kernels/gpu/portable/gemm.h"
#include "kernels/gpu/portable/sources.h"

enum { X_IMAGE = 1, PANELS_IMAGE = 2, BOTH_IMAGES = 3 };

typedef struct gemm_variant {
    int32_t rows, vectors, lanes, group_size; /* as in kiln_gpu_block */
    int32_t split;                            /* along K */
    int32_t images;                           /* the operands that are read through the texture cache */
} gemm_variant;

static const gemm_variant direct_tiles[] = {
    {.rows = 8, .vectors = 2, .lanes = 1, .group_size = 64},
    {.rows = 4, .vectors = 2, .lanes = 4, .group_size = 64},
    {.rows = 4, .vectors = 2, .lanes = 8, .group_size = 128},
    {.rows = 4, .vectors = 1, .lanes = 1, .group_size = 64},
    {.rows = 4, .vectors = 1, .lanes = 8, .group_size = 128},
    {.rows = 2, .vectors = 1, .lanes = 8, .group_size = 64},
    {.rows = 1, .vectors = 1, .lanes = 16, .group_size = 16},
    {.rows = 1, .vectors = 1, .lanes = 32, .group_size = 32, .split = true},
    {.rows = 4, .vectors = 1, .lanes = 16, .group_size = 64, .split = true},
};
static const gemm_variant shared_tiles[] = {
    {.rows = 8, .vectors = 2, .lanes = 16, .group_size = 256},
    {.rows = 8, .vectors = 2, .lanes = 8, .group_size = 128},
    {.rows = 8, .vectors = 1, .lanes = 8, .group_size = 128},
    {.rows = 4, .vectors = 2, .lanes = 8, .group_size = 128},
    {.rows = 4, .vectors = 1, .lanes = 8, .group_size = 64},
    {.rows = 4, .vectors = 2, .lanes = 8, .group_size = 128, .split = true},
};
static const gemm_variant direct_half_tiles[] = {
    {.rows = 4, .vectors = 2, .lanes = 4, .group_size = 64},
    {.rows = 4, .vectors = 1, .lanes = 8, .group_size = 128},
    {.rows = 2, .vectors = 1, .lanes = 8, .group_size = 64},
};
static const gemm_variant shared_half_tiles[] = {
    {.rows = 8, .vectors = 2, .lanes = 8, .group_size = 128},
    {.rows = 4, .vectors = 2, .lanes = 8, .group_size = 128},
};
/* On phones, images come through a cache that buffers lack. The last two are for where only one operand can be an
 * image. */
static const gemm_variant image_tiles[] = {
    {.rows = 4, .vectors = 2, .lanes = 4, .group_size = 64, .images = BOTH_IMAGES},
    {.rows = 4, .vectors = 2, .lanes = 8, .group_size = 128, .images = BOTH_IMAGES},
    {.rows = 4, .vectors = 1, .lanes = 8, .group_size = 128, .images = BOTH_IMAGES},
    {.rows = 4, .vectors = 2, .lanes = 4, .group_size = 64, .images = PANELS_IMAGE},
    {.rows = 4, .vectors = 2, .lanes = 4, .group_size = 64, .images = X_IMAGE},
};

enum { STEP = 16, FLUSH_EVERY = 64 }; /* along K */

kiln_gpu_work kiln_gpu_write_block(kiln_gpu_writer *w, kiln_gpu_block block, double k_size, double flushes) {
    const int count = block.rows * block.vectors;
    kiln_gpu_define(w, "ROWS", block.rows);
    kiln_gpu_define(w, "VECTORS", block.vectors);
    kiln_gpu_define(w, "LANES", block.lanes);
    kiln_gpu_define(w, "HALF_MATH", block.half);
    kiln_gpu_include(w, kiln_source_registers);
    /* CUDA's prelude has no f16x4: its tensor cores do that work. */
    kiln_gpu_require(w, !block.half || (w->views[0].type == KILN_F16 && w->features & KILN_FEATURE_F16_ARITHMETIC &&
                                        w->device->language != KILN_LANGUAGE_CUDA));
    const double per_vector = block.half ? 4 * k_size / w->hardware.half_gain + 8 * flushes : 4 * k_size;
    return (kiln_gpu_work){.arithmetic = count * (per_vector + 30) + 60 * block.rows,
                           .accesses = 2 * count,
                           .registers = count * (4 + (block.half ? kiln_gpu_operand_registers(w, true) : 0))};
}

int kiln_gpu_operand_registers(const kiln_gpu_writer *w, bool half) {
    return half && w->hardware.half_gain > 1 ? 2 : 4;
}

/* Beside a load from a buffer. A processor reads a texel by calling a function. */
static double access_cost(const kiln_gpu_writer *w, bool image) {
    return !image || w->device->discrete ? 1 : w->hardware.software ? 8 : 0.5;
}

static kiln_gpu_work write_direct(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    const kiln_gpu_block block = tile->block;
    const double taps = (double)gemm->tap_count, k_size = taps * (double)gemm->part_size, rows = block.rows;
    kiln_gpu_define(w, "FLUSH_EVERY", FLUSH_EVERY);
    kiln_gpu_work work =
        kiln_gpu_write_block(w, block, k_size, taps * (double)kiln_ceil_div(gemm->part_size, FLUSH_EVERY));
    work.arithmetic += taps * (20 + 8 * rows) + 2 * rows * k_size / gemm->width;
    work.accesses += k_size * (rows / gemm->width * access_cost(w, tile->x_image) +
                               block.vectors * access_cost(w, tile->panels_image));
    /* A GPU's loads coalesce when neighbouring threads share a row. */
    if (!w->hardware.software && block.lanes < 4) work.accesses *= 3;
    work.iterations = k_size / gemm->width + 2 * taps;
    /* Each row has an address and a position in the picture, and a compiler loads all of an iteration's operands first.
     */
    work.registers +=
        (block.rows + 4 * block.vectors) * kiln_gpu_operand_registers(w, block.half) + 5 * block.rows + 16;
    return work;
}

static kiln_gpu_work write_tiled(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    const kiln_gpu_block block = tile->block;
    kiln_gpu_require_shared(w, (tile->rows * (STEP + 4) + STEP * tile->columns) * (block.half ? 2 : 4));
    const double k_size = (double)gemm->part_size, steps = k_size / STEP + 1;
    const int x_vectors = tile->rows * STEP / 4 / tile->group_size;
    const int weight_vectors = tile->columns * STEP / 4 / tile->group_size;
    const double x_loads = x_vectors * 4.0 / gemm->width, loads = steps * (x_loads + weight_vectors);
    kiln_gpu_define(w, "FLUSH_EVERY", FLUSH_EVERY);
    kiln_gpu_work work = kiln_gpu_write_block(w, block, k_size, k_size / FLUSH_EVERY + 1);
    work.arithmetic += steps * (gemm->taps ? 160.0 / gemm->width + 8 * x_loads : 10);
    work.accesses += loads;
    work.shared_accesses = loads + k_size * (block.rows / 4.0 + block.vectors);
    work.barriers = 2 * steps;
    work.iterations = w->hardware.software ? 6 * steps : 2 * steps;
    /* The operands in use, those on their way to shared memory, and the latter's addresses. */
    work.registers +=
        (block.rows + 4 * block.vectors + x_vectors + weight_vectors) * kiln_gpu_operand_registers(w, block.half) +
        3 * x_vectors + 16;
    return work;
}

kiln_gpu_tile kiln_gpu_register_tile(kiln_gpu_block block, int group_size, bool shared) {
    const int rows = group_size / block.lanes * block.rows;
    return (kiln_gpu_tile){.source = shared ? kiln_source_gemm_tiled : kiln_source_gemm_direct,
                           .rows = rows,
                           .columns = block.lanes * block.vectors * 4,
                           .group_size = group_size,
                           .step = STEP,
                           .least_rows = shared ? rows : block.rows,
                           .by_channels = !shared,
                           .block = block,
                           .write = shared ? write_tiled : write_direct};
}

static void write_variant(kiln_gpu_writer *w, bool shared, bool half) {
    const gemm_variant *variant = w->variant;
    const kiln_gpu_block block = {
        .rows = variant->rows, .vectors = variant->vectors, .lanes = variant->lanes, .half = half};
    kiln_gpu_tile tile = kiln_gpu_register_tile(block, variant->group_size, shared);
    tile.split = variant->split;
    tile.x_image = variant->images & X_IMAGE;
    tile.panels_image = variant->images & PANELS_IMAGE;
    kiln_gpu_write_gemm(w, &tile);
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
KILN_GPU_FAST(conv_image, KILN_CONV, direct, image_tiles);
KILN_GPU_FAST(matmul_image, KILN_MATMUL, direct, image_tiles);
KILN_GPU_HALF(conv_image_half, KILN_CONV, direct_half, image_tiles);
KILN_GPU_HALF(matmul_image_half, KILN_MATMUL, direct_half, image_tiles);
