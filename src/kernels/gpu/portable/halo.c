#include "kernels/gpu/portable/halo.h"

#include "kernels/gpu/portable/block.h"
#include "kernels/gpu/portable/sources.h"

enum { MOST_TAPS = 25, MOST_DILATION = 8, NARROWEST_PANEL = 16 };

static bool suits(const kiln_gpu_writer *w, const kiln_gpu_halo *halo) {
    const kiln_step *step = w->step;
    const kiln_taps *taps = &step->conv.taps;
    const kiln_view *x = &w->views[0];
    const int64_t *y = step->output.shape, tap_count = taps->size[1] * taps->size[2];
    const bool flat = x->shape[1] == 1 && y[1] == 1 && taps->size[0] == 1 && !taps->pad[0];
    const bool near = taps->stride[1] == 1 && taps->stride[2] == 1 && tap_count > 1 && tap_count <= MOST_TAPS &&
                      kiln_max(taps->dilation[1], taps->dilation[2]) <= MOST_DILATION;
    const bool fills_tile = halo->tile_h < 4 * y[2] && halo->tile_w < 4 * y[3] &&
                            halo->columns <= kiln_max(2 * w->views[1].shape[0], NARROWEST_PANEL);
    return step->conv.groups == 1 && step->constant_inputs & 1U << 1 && flat && near && fills_tile &&
           kiln_gpu_is_single(x->type) && kiln_view_count(x) > 0;
}

static void bind_x(kiln_gpu_writer *w, kiln_gpu_halo *halo) {
    halo->width = kiln_gpu_has_vectors(&w->views[0], 4) ? 4 : 1;
    if (kiln_gpu_has_vectors_of(&w->views[0], 4, halo->widest)) halo->width = halo->widest;
    kiln_gpu_require(w, !halo->halves || halo->width == 4);
    kiln_gpu_array x = kiln_gpu_view_array(w, 0);
    x.halves = halo->halves;
    kiln_gpu_bind_array(w, "x", x, halo->width, false);
    kiln_gpu_define(w, "X_WIDTH", halo->width);
    kiln_gpu_define(w, "X_HALVES", halo->halves);
}

bool kiln_gpu_write_halo(kiln_gpu_writer *w, kiln_gpu_halo *halo) {
    if (!kiln_gpu_require(w, suits(w, halo))) return false;
    const kiln_taps *taps = &w->step->conv.taps;
    const int64_t *weights = w->views[1].shape, *y = w->step->output.shape;
    const int64_t down = kiln_ceil_div(y[2], halo->tile_h), across = kiln_ceil_div(y[3], halo->tile_w);
    halo->taps_h = (int)taps->size[1];
    halo->taps_w = (int)taps->size[2];
    halo->halo_h = halo->tile_h + (halo->taps_h - 1) * (int)taps->dilation[1];
    halo->halo_w = halo->tile_w + (halo->taps_w - 1) * (int)taps->dilation[2];
    halo->steps = kiln_ceil_div(weights[4], halo->step);
    halo->tiles = y[0] * down * across;
    halo->panels = kiln_ceil_div(weights[0], halo->columns);

    bind_x(w, halo);
    kiln_gpu_add_taps(w, taps);
    kiln_gpu_add_epilogue(w, 4, 4);
    kiln_gpu_define(w, "TILE_H", halo->tile_h);
    kiln_gpu_define(w, "TILE_W", halo->tile_w);
    kiln_gpu_define(w, "COLUMNS", halo->columns);
    kiln_gpu_define(w, "STEP", halo->step);
    kiln_gpu_define(w, "TAPS_H", halo->taps_h);
    kiln_gpu_define(w, "TAPS_W", halo->taps_w);
    kiln_gpu_define(w, "DILATION_H", taps->dilation[1]);
    kiln_gpu_define(w, "DILATION_W", taps->dilation[2]);
    kiln_gpu_int(w, weights[4], "channels");
    kiln_gpu_int(w, weights[0], "columns");
    kiln_gpu_int(w, halo->steps, "steps");
    kiln_gpu_int(w, halo->panels, "panel_count");
    kiln_gpu_int(w, down, "tiles_h");
    kiln_gpu_int(w, across, "tiles_w");
    kiln_gpu_include(w, kiln_source_halo);
    return !w->refused;
}

void kiln_gpu_bind_halo_weights(kiln_gpu_writer *w, const kiln_gpu_halo *halo, int k_group,
                                kiln_gpu_column_order order) {
    const kiln_gpu_packing packing = {.width = halo->columns, .k_group = k_group, .slice = halo->step, .order = order};
    kiln_gpu_array panels = kiln_gpu_make_panels(w, packing).array;
    panels.halves = halo->halves;
    kiln_gpu_bind_array(w, "panels", panels, halo->widest, false);
}

int kiln_gpu_halo_rows(const kiln_gpu_halo *halo, int rows) {
    return (int)kiln_min(rows + halo->halo_h - halo->tile_h, rows * halo->taps_h);
}

/* ---- On the ordinary lanes: conv_halo.kernel ---- */

typedef struct halo_variant {
    int32_t rows, vectors, lanes, group_size; /* as in kiln_gpu_block */
    int32_t step;                             /* input channels at a time */
} halo_variant;

static const halo_variant variants[] = {
    {.rows = 8, .vectors = 2, .lanes = 8, .group_size = 256, .step = 8},
    {.rows = 8, .vectors = 2, .lanes = 4, .group_size = 128, .step = 8},
    {.rows = 4, .vectors = 2, .lanes = 8, .group_size = 256, .step = 8},
    {.rows = 4, .vectors = 2, .lanes = 4, .group_size = 128, .step = 8},
    {.rows = 4, .vectors = 2, .lanes = 8, .group_size = 256, .step = 4},
    {.rows = 4, .vectors = 1, .lanes = 4, .group_size = 128, .step = 8},
    {.rows = 4, .vectors = 1, .lanes = 4, .group_size = 128, .step = 4},
    {.rows = 4, .vectors = 1, .lanes = 1, .group_size = 64, .step = 8},
};

enum { TILE_W = 16 };

static void write_variant(kiln_gpu_writer *w, bool half) {
    const halo_variant *variant = w->variant;
    const kiln_gpu_block block = {
        .rows = variant->rows, .vectors = variant->vectors, .lanes = variant->lanes, .half = half};
    kiln_gpu_halo halo = {.tile_h = variant->group_size / block.lanes / TILE_W * block.rows,
                          .tile_w = TILE_W,
                          .columns = block.lanes * block.vectors * 4,
                          .step = variant->step,
                          .widest = 4,
                          .halves = half};
    if (!kiln_gpu_write_halo(w, &halo)) return;
    kiln_gpu_bind_halo_weights(w, &halo, 0, KILN_GPU_COLUMNS_IN_ORDER);
    const int taps = halo.taps_h * halo.taps_w, input_rows = kiln_gpu_halo_rows(&halo, block.rows);
    const int x_vectors = halo.halo_h * halo.halo_w * halo.step / 4,
              weight_vectors = taps * halo.step * halo.columns / 4;
    kiln_gpu_require_shared(w, (x_vectors + weight_vectors) * (half ? 8 : 16));

    const double steps = (double)halo.steps, passes = steps * halo.taps_w * halo.step / 4;
    const double x_loads = steps * x_vectors / variant->group_size,
                 weight_loads = steps * weight_vectors / variant->group_size;
    kiln_gpu_work work = kiln_gpu_write_block(w, block, steps * halo.step * taps, steps);
    work.arithmetic += 20 * x_loads + 8 * weight_loads + 8 * passes;
    work.accesses += x_loads * 4 / halo.width + weight_loads;
    work.shared_accesses = x_loads + weight_loads + passes * (input_rows + 4 * halo.taps_h * block.vectors);
    work.barriers = 2 * steps;
    work.iterations = steps + (w->hardware.software ? passes : 0);
    work.registers += (input_rows + 2 * block.vectors) * kiln_gpu_operand_registers(w, half) + 16;
    kiln_gpu_launch_groups(w, kiln_source_conv_halo, halo.tiles * halo.panels, variant->group_size, work);
}

static void write_single(kiln_gpu_writer *w) { write_variant(w, false); }
static void write_half(kiln_gpu_writer *w) { write_variant(w, true); }

KILN_GPU_FAST(conv_halo, KILN_CONV, write_single, variants);
KILN_GPU_HALF(conv_halo_half, KILN_CONV, write_half, variants);
