/* Convolutions of stride 1 on Hopper's wgmma; cuda/halo.cuh explains the method. */
#include "kernels/gpu/cuda/pipeline.h"

#include <string.h>

/* Output channels in a panel, a tile's height, input channels in a step, and whether the weights stay resident. */
enum { COLUMNS, TILE_H, STEP, RESIDENT };
static const kiln_gpu_variant copied_tiles[] = {
    {64, 32, 32, 1}, {64, 32, 16, 1}, {64, 16, 32, 1}, {64, 32, 16, 0}, {64, 16, 32, 0},
    {64, 16, 16, 0}, {32, 32, 32, 1}, {32, 32, 16, 1}, {32, 32, 16, 0},
};
static const kiln_gpu_variant mapped_tiles[] = {
    {64, 32, 64, 1}, {64, 32, 32, 1}, {64, 32, 16, 1}, {64, 16, 64, 1}, {64, 32, 32, 0}, {64, 32, 16, 0},
    {64, 16, 32, 0}, {32, 32, 64, 1}, {32, 32, 32, 1}, {32, 32, 16, 1}, {32, 32, 16, 0},
};

enum {
    GROUP_SIZE = 256,
    WARPGROUP = 128,
    SLICE = 16, /* the input channels of one wgmma */
    MOST_TAPS = 25,
    MOST_DILATION = 8,
    MOST_STAGES = 4,
};

/* The output channel for a row of the weights, such that a lane's sums are neighbours: see finish_tile(). */
static int64_t channel_of(int64_t row, int64_t columns) {
    const int64_t eighth = row % 8, half = row / 8 % 2;
    return row / 16 * 16 + (columns == 64 ? eighth * 2 + half : eighth / 2 * 4 + half * 2 + eighth % 2);
}

/* A part is one panel: [slices][taps][2][rows] pieces. */
static void fill_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                       void *packed) {
    const kiln_view *weights = &step->inputs[1];
    const int64_t rows = layout[COLUMNS], taps = weights->shape[2] * weights->shape[3], channels = weights->shape[4];
    const int64_t count = kiln_round_up(channels, SLICE) * taps * rows;
    uint16_t *panel = memset((uint16_t *)packed + (int64_t)part * count, 0, (size_t)count * sizeof *panel);
    for (int64_t row = 0; row < rows; row++) {
        const int64_t filter = (int64_t)part * rows + channel_of(row, rows);
        for (int64_t tap = 0; tap < taps && filter < weights->shape[0]; tap++) {
            const int64_t origin = kiln_view_locate(weights, (filter * taps + tap) * channels);
            for (int64_t c = 0; c < channels; c++) {
                const int64_t piece = ((c / SLICE * taps + tap) * 2 + c / KILN_CUDA_PIECE % 2) * rows + row;
                const double weight = kiln_load_double(blocks[1], weights->type, origin + c * weights->stride[4]);
                panel[piece * KILN_CUDA_PIECE + c % KILN_CUDA_PIECE] = kiln_float_to_half((float)weight);
            }
        }
    }
}

static bool suits(const kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const kiln_taps *taps = &step->conv.taps;
    const int64_t *weights = step->inputs[1].shape, *y = step->output.shape, tap_count = taps->size[1] * taps->size[2];
    const bool flat = w->views[0].shape[1] == 1 && y[1] == 1 && taps->size[0] == 1 && !taps->pad[0];
    const bool near = taps->stride[1] == 1 && taps->stride[2] == 1 && tap_count > 0 && tap_count <= MOST_TAPS &&
                      kiln_max(taps->dilation[1], taps->dilation[2]) <= MOST_DILATION;
    const bool fills_tile = (w->variant[COLUMNS] == 32) == (weights[0] <= 32) && w->variant[TILE_H] < 4 * y[2] &&
                            (w->variant[STEP] == SLICE || weights[4] % w->variant[STEP] == 0);
    return w->device->architecture == 90 && step->conv.groups == 1 && step->constant_inputs & 1U << 1 && flat && near &&
           fills_tile && kiln_view_count(&w->views[0]) > 0 && kiln_cuda_has_pieces(&w->views[0]);
}

typedef struct plan {
    int64_t teams, halo_h, halo_w, tap_count, steps, panels;
    int64_t weight_pieces;                    /* of a step */
    int64_t streamed_pieces, resident_pieces; /* of the weights, in each stage and beside the stages */
    int64_t groups, team_tiles;
} plan;

static void write_operands(kiln_gpu_writer *w, const plan *p) {
    static const char *const variant_names[] = {"COLUMNS", "TILE_H", "STEP", "RESIDENT"};
    const kiln_taps *taps = &w->step->conv.taps;
    const kiln_pack pack = {
        .inputs = 1U << 1, .parts = (size_t)p->panels, .fill = fill_panel, .layout = {[COLUMNS] = w->variant[COLUMNS]}};
    const int64_t halves = p->panels * p->steps * p->weight_pieces * KILN_CUDA_PIECE;
    kiln_gpu_bind(w, 0, 4);
    kiln_gpu_bind_array(w, "panels", kiln_gpu_pack(w, KILN_F16, halves, pack), 4, false);
    kiln_gpu_add_taps(w, taps);
    kiln_gpu_add_epilogue(w, 4, 4);
    for (size_t i = 0; i < KILN_COUNT(variant_names); i++) kiln_gpu_define(w, variant_names[i], w->variant[i]);
    kiln_gpu_define(w, "TEAMS", p->teams);
    kiln_gpu_define(w, "TALL", w->step->output.shape[2] >= w->variant[TILE_H]);
    kiln_gpu_define(w, "TAPS_H", taps->size[1]);
    kiln_gpu_define(w, "TAPS_W", taps->size[2]);
    kiln_gpu_define(w, "DILATION_H", taps->dilation[1]);
    kiln_gpu_define(w, "DILATION_W", taps->dilation[2]);
    kiln_gpu_int(w, w->views[1].shape[4], "channels");
    kiln_gpu_int(w, w->views[1].shape[0], "columns");
    kiln_gpu_int(w, p->steps, "steps");
    kiln_gpu_int(w, p->panels, "panel_count");
}

/* Writes all that does not depend on how tiles are loaded. Each group has tiles for at least `fewest` teams. */
static plan write_tiles(kiln_gpu_writer *w, int64_t fewest) {
    const kiln_taps *taps = &w->step->conv.taps;
    const int64_t *weights = w->views[1].shape, *y = w->step->output.shape, tile_w = w->variant[RESIDENT] ? 8 : 16;
    plan p = {.teams = w->variant[RESIDENT] ? 2 : 1,
              .halo_h = w->variant[TILE_H] + (taps->size[1] - 1) * taps->dilation[1],
              .halo_w = tile_w + (taps->size[2] - 1) * taps->dilation[2],
              .tap_count = taps->size[1] * taps->size[2],
              .steps = kiln_ceil_div(weights[4], w->variant[STEP]),
              .panels = kiln_ceil_div(weights[0], w->variant[COLUMNS])};
    p.weight_pieces = p.tap_count * w->variant[STEP] / KILN_CUDA_PIECE * w->variant[COLUMNS];
    p.streamed_pieces = w->variant[RESIDENT] ? 0 : p.weight_pieces;
    p.resident_pieces = w->variant[RESIDENT] ? p.steps * p.weight_pieces : 0;
    write_operands(w, &p);

    const int64_t down = kiln_ceil_div(y[2], w->variant[TILE_H]), across = kiln_ceil_div(y[3], tile_w);
    const int64_t tile_count = y[0] * down * across;
    const int64_t per_panel = kiln_clamp(w->device->compute_units / p.panels, 1, kiln_ceil_div(tile_count, fewest));
    p.groups = per_panel * p.panels;
    p.team_tiles = kiln_ceil_div(tile_count, per_panel * p.teams);
    kiln_gpu_int(w, down, "tiles_h");
    kiln_gpu_int(w, across, "tiles_w");
    kiln_gpu_int(w, tile_count, "tile_count");
    kiln_gpu_int(w, per_panel, "panel_groups");
    return p;
}

/* For a thread that multiplies, and also loads. */
static kiln_gpu_work estimate_work(const kiln_gpu_writer *w, const plan *p) {
    const double team_size = GROUP_SIZE / (double)p->teams, tiles = (double)p->team_tiles,
                 steps = tiles * (double)p->steps;
    const double sums = w->variant[COLUMNS] * w->variant[TILE_H] * 8.0 / WARPGROUP;
    /* Shared memory holds the narrow form back. */
    const double gain = KILN_CUDA_WGMMA_GAIN / (w->variant[COLUMNS] == 64 ? 1 : 1.5);
    const double pixel_loads = (double)(p->halo_h * p->halo_w) * w->variant[STEP] / KILN_CUDA_PIECE / team_size;
    const double weight_loads = ((double)p->resident_pieces + steps * (double)p->streamed_pieces) / GROUP_SIZE;
    const double finishing = tiles * sums * 12 / (double)p->teams;
    return (kiln_gpu_work){.arithmetic = steps * sums * w->variant[STEP] * (double)p->tap_count / gain + finishing,
                           .accesses = (steps * pixel_loads + weight_loads + tiles * sums / 4) / 2,
                           .barriers = steps,
                           .trips = steps / 2 + 4};
}

static void write_copied(kiln_gpu_writer *w) {
    if (!kiln_cuda_require_mma(w) || !kiln_gpu_require(w, suits(w))) return;
    const plan p = write_tiles(w, w->variant[RESIDENT] ? 2 : 1);
    /* With this pitch, the eight copies of a quarter of a warp land in different banks. */
    const int64_t planes = w->variant[STEP] / KILN_CUDA_PIECE,
                  pitch = kiln_round_up(p.halo_h * p.halo_w, 8) + 8 / planes;
    const int64_t stage = planes * pitch + p.streamed_pieces;
    const int64_t room = w->device->max_workspace_bytes / KILN_CUDA_PIECE_BYTES - p.resident_pieces;
    const int64_t stages = kiln_min(room / (p.teams * stage), MOST_STAGES);
    if (!kiln_gpu_require(w, stages >= 2)) return;
    kiln_cuda_begin_kernel(w, p.teams * stages * stage + p.resident_pieces);
    kiln_gpu_define(w, "PIXEL_PIECES", planes * pitch);
    kiln_gpu_define(w, "STAGE_PIECES", stage);
    kiln_gpu_define(w, "STAGES", stages);
    kiln_gpu_include(w, kiln_source_hopper);
    kiln_gpu_include(w, kiln_source_halo);
    kiln_gpu_launch_groups(w, kiln_source_conv_wgmma, p.groups, GROUP_SIZE, estimate_work(w, &p));
}

static void write_mapped(kiln_gpu_writer *w) {
    if (!kiln_cuda_require_mma(w) || !kiln_gpu_require(w, suits(w))) return;
    const plan p = write_tiles(w, 1);
    const kiln_view *x = &w->views[0];
    const kiln_cuda_array image = {{KILN_BIND_VIEW, 0},
                                   x->offset,
                                   {x->shape[4], x->shape[3], x->shape[2], x->shape[0]},
                                   {x->stride[3], x->stride[2], x->stride[0]},
                                   {w->variant[STEP], p.halo_w, p.halo_h, 1}};
    const int64_t pixels =
        kiln_round_up(p.halo_h * p.halo_w * w->variant[STEP] / KILN_CUDA_PIECE, KILN_CUDA_SWIZZLE_PIECES);
    kiln_cuda_begin_pipeline(w, &image, 1, pixels + p.streamed_pieces, p.resident_pieces);
    kiln_gpu_define(w, "PIXEL_PIECES", pixels);
    kiln_gpu_include(w, kiln_source_halo);

    /* Two threads in three do that work, but for most of the loading. */
    kiln_gpu_work work = estimate_work(w, &p);
    work.arithmetic *= 2.0 / 3;
    work.accesses /= 3;
    work.barriers /= 3;
    kiln_gpu_launch_groups(w, kiln_source_conv_tma, p.groups, KILN_CUDA_PIPELINE_THREADS, work);
}

KILN_GPU_CHECKED(conv_wgmma, KILN_CONV, write_copied, copied_tiles);
KILN_GPU_CHECKED(conv_tma, KILN_CONV, write_mapped, mapped_tiles);
