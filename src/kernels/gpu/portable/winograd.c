/* 3x3 convolutions by Winograd's method: a transform of the input, a batch of GEMMs, and a transform back. */
#include "kernels/gpu/portable/gemm.h"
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
/* Scratch memory is over four times the tensors' size. Past this, the others' speed has to do. */
#define MAX_SCRATCH_BYTES (128 << 20)

static bool applies(const kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const kiln_taps *taps = &step->conv.taps;
    const kiln_view *x = &step->inputs[0];
    for (int i = 1; i < 3; i++)
        if (taps->size[i] != 3 || taps->stride[i] != 1 || taps->dilation[i] != 1) return false;
    return taps->size[0] == 1 && !taps->pad[0] && x->shape[1] == 1 && step->output.shape[1] == 1 &&
           step->conv.groups == 1 && step->constant_inputs & 1U << 1 && kiln_gpu_has_vectors(x, 4) &&
           x->shape[4] >= LEAST_CHANNELS && step->inputs[1].shape[0] >= LEAST_CHANNELS;
}

static void launch_transform(kiln_gpu_writer *w, kiln_gpu_array points, int64_t channels, bool input_side) {
    const int tile = variant_of(w)->tile, count = (tile + 2) * (tile + 2);
    kiln_gpu_bind_array(w, "points", points, 4, input_side);
    if (input_side)
        kiln_gpu_bind(w, 0, 4);
    else
        kiln_gpu_add_epilogue(w, 4, 4);
    kiln_gpu_add_taps(w, &w->step->conv.taps);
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
    if (!kiln_gpu_require(w, applies(w) && !w->step->exact && tiles >= LEAST_TILES && tile.columns <= 2 * weights[0]))
        return;

    kiln_gpu_gemm gemm = {.batches = (side + 2) * (side + 2),
                          .rows = tiles,
                          .columns = weights[0],
                          .tap_count = 1,
                          .channels = weights[4],
                          .row_step = tiles,
                          .parts = 1,
                          .panels = kiln_gpu_make_winograd_panels(w, side, tile.columns, tile.step),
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

KILN_GPU_FAST(conv_winograd, KILN_CONV, write_winograd, variants);
