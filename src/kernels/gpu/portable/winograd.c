/* 3x3 convolutions by Winograd's method: a transform of the input, a batch of GEMMs, and a transform back. One family
 * does that in three launches through scratch memory, which suits deep layers on small pictures, and the other in one.
 */
#include "kernels/gpu/portable/gemm.h"
#include "kernels/gpu/portable/halo.h"
#include "kernels/gpu/portable/sources.h"

typedef struct winograd_variant {
    int32_t rows, vectors, lanes, group_size; /* of the GEMM, as in kiln_gpu_block */
    int32_t tile;                             /* the side of a tile of outputs */
    int32_t tiled;                            /* the GEMM goes through shared memory */
} winograd_variant;

static const winograd_variant variants[] = {
    {.rows = 8, .vectors = 2, .lanes = 1, .group_size = 64, .tile = 4},
    {.rows = 4, .vectors = 2, .lanes = 4, .group_size = 64, .tile = 4},
    {.rows = 4, .vectors = 2, .lanes = 4, .group_size = 64, .tile = 2},
    {.rows = 8, .vectors = 2, .lanes = 8, .group_size = 128, .tile = 4, .tiled = true},
    {.rows = 4, .vectors = 2, .lanes = 8, .group_size = 128, .tile = 2, .tiled = true},
};

static const winograd_variant *variant_of(const kiln_gpu_writer *w) { return w->variant; }

enum { LEAST_CHANNELS = 16, LEAST_TILES = 8 };
/* Scratch memory is over four times the tensors' size. Past this, only the fused kernel is offered. */
#define MAX_SCRATCH_BYTES (128 << 20)

static bool applies(const kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const kiln_taps *taps = &step->conv.taps;
    const kiln_view *x = &step->inputs[0];
    for (int i = 1; i < 3; i++)
        if (taps->size[i] != 3 || taps->stride[i] != 1 || taps->dilation[i] != 1) return false;
    return taps->size[0] == 1 && !taps->pad[0] && x->shape[1] == 1 && step->output.shape[1] == 1 && !step->exact &&
           step->conv.groups == 1 && step->constant_inputs & 1U << 1 && kiln_gpu_has_vectors(x, 4) &&
           x->shape[4] >= LEAST_CHANNELS && step->inputs[1].shape[0] >= LEAST_CHANNELS;
}

/* With x bound, for a thread that may have to compute `pixels` pixels directly. */
static void include_fallback(kiln_gpu_writer *w, int pixels) {
    const double bytes = w->builder.bytes; /* the weights are seldom read */
    kiln_gpu_bind(w, 1, 1);
    w->builder.bytes = bytes;
    kiln_gpu_stride(w, 1, 0, "column");
    kiln_gpu_stride(w, 1, 2, "h");
    kiln_gpu_stride(w, 1, 3, "w");
    kiln_gpu_stride(w, 1, 4, "channel");
    kiln_gpu_include(w, kiln_source_winograd_fallback);
    kiln_gpu_require_iterations(w, (pixels * 9 + 3) * ((double)w->views[0].shape[4] / 4 + 3));
}

static void launch_transform(kiln_gpu_writer *w, kiln_gpu_array points, int64_t channels, bool input_side) {
    const int tile = variant_of(w)->tile, count = (tile + 2) * (tile + 2);
    kiln_gpu_bind_array(w, "points", points, 4, input_side);
    kiln_gpu_array x = kiln_gpu_view_array(w, 0);
    if (!input_side) x.count = 0; /* it is seldom read */
    kiln_gpu_bind_array(w, "x", x, 4, false);
    kiln_gpu_add_taps(w, &w->step->conv.taps);
    if (!input_side) {
        kiln_gpu_add_epilogue(w, 4, 4);
        kiln_gpu_define(w, "X_HALVES", 0);
        kiln_gpu_int(w, w->views[0].shape[4], "channels");
        include_fallback(w, tile * tile);
    }
    kiln_gpu_define(w, "TILE", tile);
    kiln_gpu_define(w, "INPUT_SIDE", input_side);
    kiln_gpu_int(w, kiln_ceil_div(w->step->output.shape[2], tile), "tiles_h");
    kiln_gpu_int(w, kiln_ceil_div(w->step->output.shape[3], tile), "tiles_w");
    kiln_gpu_int(w, kiln_ceil_div(channels, 4), "vectors");
    kiln_gpu_launch(
        w, kiln_source_winograd, points.count / count / 4,
        (kiln_gpu_work){.arithmetic = 100 + 25 * count, .accesses = 2 * count, .registers = 4 * count + 24});
}

static void write_winograd(kiln_gpu_writer *w) {
    const int side = variant_of(w)->tile;
    const winograd_variant *variant = w->variant;
    const kiln_gpu_block block = {.rows = variant->rows, .vectors = variant->vectors, .lanes = variant->lanes};
    const kiln_gpu_tile tile = kiln_gpu_register_tile(block, variant->group_size, variant->tiled);
    const int64_t *y = w->step->output.shape, *weights = w->step->inputs[1].shape;
    const int64_t tiles = y[0] * kiln_ceil_div(y[2], side) * kiln_ceil_div(y[3], side);
    if (!kiln_gpu_require(w, applies(w) && tiles >= LEAST_TILES && tile.columns <= 2 * weights[0])) return;
    /* The test for outliers needs four channels, which are hardly ever all near 0 by chance. */
    kiln_gpu_require(w, side == 2 || weights[0] % 4 == 0);

    kiln_gpu_gemm gemm = {.batches = (side + 2) * (side + 2),
                          .rows = tiles,
                          .columns = weights[0],
                          .tap_count = 1,
                          .channels = weights[4],
                          .row_step = tiles,
                          .parts = 1,
                          .panels = kiln_gpu_make_winograd_panels(w, side, KILN_F32, tile.columns, tile.step),
                          .stores_partials = true};
    const int64_t shape[] = {gemm.batches * tiles, gemm.channels};
    const kiln_gpu_array points = kiln_gpu_scratch(w, KILN_F32, shape[0] * shape[1]);
    launch_transform(w, points, gemm.channels, true);

    gemm.x = &points;
    w->views[0] = kiln_view_dense(0, KILN_F32, 2, shape);
    kiln_gpu_launch_gemm(w, &gemm, &tile);

    w->views[0] = w->step->inputs[0];
    launch_transform(w, gemm.partials, gemm.columns, false);
    kiln_gpu_require(w, w->recipe->scratch_bytes <= MAX_SCRATCH_BYTES);
}

typedef struct fused_variant {
    int32_t rows, vectors, lanes; /* as in kiln_gpu_block */
} fused_variant;

static const fused_variant fused_variants[] = {
    {.rows = 8, .vectors = 2, .lanes = 4},
    {.rows = 8, .vectors = 1, .lanes = 4},
    {.rows = 4, .vectors = 2, .lanes = 4},
};

enum { FUSED_GROUP = 256, POINTS = 16, FLUSH_EVERY = 64 };

static void write_fused(kiln_gpu_writer *w, bool half) {
    const fused_variant *variant = w->variant;
    const kiln_gpu_block block = {
        .rows = variant->rows, .vectors = variant->vectors, .lanes = variant->lanes, .half = half};
    const int lines = FUSED_GROUP / POINTS / block.lanes, patches = lines * block.rows;
    /* That step gives each thread one row of points to transform. */
    kiln_gpu_halo halo = {.tile_h = 8,
                          .tile_w = patches / 2,
                          .columns = block.lanes * block.vectors * 4,
                          .step = FUSED_GROUP / patches,
                          .widest = 4,
                          .halves = half};
    if (!kiln_gpu_require(w, applies(w)) || !kiln_gpu_write_halo(w, &halo)) return;
    kiln_gpu_array panels =
        kiln_gpu_make_winograd_panels(w, 2, half ? KILN_F16 : KILN_F32, halo.columns, halo.step).array;
    panels.halves = half;
    kiln_gpu_bind_array(w, "panels", panels, 4, false);
    include_fallback(w, block.rows);
    kiln_gpu_define(w, "FLUSH_EVERY", FLUSH_EVERY);
    kiln_gpu_require_shared(w, POINTS * ((FUSED_GROUP / 4 + lines) * (half ? 8 : 16) + lines * halo.columns * 4));

    const double steps = (double)halo.steps, k_size = steps * halo.step;
    kiln_gpu_work work = kiln_gpu_write_block(w, block, k_size, k_size / FLUSH_EVERY + 1);
    work.arithmetic += steps * (half ? 64 : 112) + 2 * k_size + 40 * block.rows;
    /* Threads share their weights, and a quarter of the accumulators become outputs. */
    work.accesses = 8 * steps + k_size * block.vectors / 2 + work.accesses / 4;
    work.shared_accesses = 4 * steps + block.rows * (k_size / 4 + 3.25 * block.vectors);
    work.barriers = 2 * (steps + block.rows);
    work.iterations = steps + k_size / 4 + block.rows;
    work.registers += (block.rows + 4 * block.vectors) * kiln_gpu_operand_registers(w, half) + 28;
    kiln_gpu_launch_groups(w, kiln_source_winograd_fused, halo.tiles * halo.panels, FUSED_GROUP, work);
}

static void write_fused_single(kiln_gpu_writer *w) { write_fused(w, false); }
static void write_fused_half(kiln_gpu_writer *w) { write_fused(w, true); }

KILN_GPU_FAST(conv_winograd, KILN_CONV, write_winograd, variants);
KILN_GPU_FAST(conv_winograd_fused, KILN_CONV, write_fused_single, fused_variants);
KILN_GPU_HALF(conv_winograd_fused_half, KILN_CONV, write_fused_half, fused_variants);
