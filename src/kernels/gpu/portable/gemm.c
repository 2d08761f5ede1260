/* The launches of convolutions and matmuls, whatever kernel multiplies. */
#include "kernels/gpu/portable/gemm.h"
#include "kernels/gpu/portable/sources.h"

enum { SHORTEST_PART = 64, MAX_PARTS = 32, FEW_ROWS = 8 };

static int64_t count_tiles(const kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    return gemm->batches * kiln_ceil_div(gemm->rows, tile->rows) * kiln_ceil_div(gemm->columns, tile->columns);
}

static void write_placement(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm) {
    kiln_gpu_int(w, gemm->rows, "rows");
    kiln_gpu_int(w, gemm->columns, "columns");
    kiln_gpu_int(w, gemm->row_step, "row_step");
    kiln_gpu_int(w, gemm->column_step, "column_step");
}

static void write_gemm_epilogue(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm) {
    kiln_gpu_epilogue epilogue = kiln_gpu_plan_epilogue(w, w->step->inputs[0].rank - 1, 4);
    epilogue.regular &= gemm->columns % 4 == 0;
    kiln_gpu_write_epilogue(w, &epilogue);
}

/* The array, to be read as an image of vectors that end before element `end`. */
static kiln_gpu_array as_image(kiln_gpu_writer *w, kiln_gpu_array array, int64_t end) {
    kiln_gpu_require(w, w->features & KILN_FEATURE_IMAGES && end / 4 <= w->device->max_texels);
    array.binding.texels = array.type;
    return array;
}

static void bind_panels(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    kiln_gpu_array panels = gemm->panels.array;
    kiln_gpu_require(w, !(tile->block.half || tile->chunks) || panels.type == KILN_F16);
    panels.halves = tile->block.half;
    if (tile->panels_image) panels = as_image(w, panels, panels.offset + panels.count);
    kiln_gpu_bind_array(w, "panels", panels, tile->chunks ? 8 : 4, false);
}

/* Returns the width that x is loaded in. */
static int write_x(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    const int last = w->views[0].rank - 1;
    int width = tile->chunks ? 8 : 4;
    while (width > 1 && !(kiln_gpu_has_vectors_of(&w->views[0], last, width) && gemm->channels % width == 0))
        width = width == 8 ? 4 : 1;
    kiln_gpu_array x = gemm->x ? *gemm->x : kiln_gpu_view_array(w, 0);
    kiln_gpu_require(w, !(tile->block.half || tile->x_image) || width == 4);
    /* An image may not be read while its buffer is written. */
    kiln_gpu_require(w, !tile->x_image || w->step->inputs[0].block != w->step->output.block);
    x.halves = tile->block.half;
    if (tile->x_image) x = as_image(w, x, kiln_step_reach(w->step, 0));
    kiln_gpu_bind_array(w, "x", x, width, false);
    kiln_gpu_define(w, "X_HALVES", tile->block.half);
    kiln_gpu_define(w, "WIDTH", width);
    kiln_gpu_define(w, "GATHERS", gemm->taps != NULL);
    kiln_gpu_define_type(w, "VALUE", KILN_F32);
    kiln_gpu_int(w, gemm->channels, "channels");
    kiln_gpu_int(w, gemm->channel_step, "channel_step");
    kiln_gpu_int(w, gemm->tap_count * gemm->channels, "k_size");
    if (gemm->taps) {
        kiln_gpu_add_taps(w, gemm->taps);
    } else {
        kiln_gpu_add_indexer(w, "origin", 1, kiln_gpu_bits(0, last), KILN_GPU_ROW_MAJOR);
        kiln_gpu_stride(w, 0, last, "channel");
    }
    return width;
}

void kiln_gpu_launch_gemm(kiln_gpu_writer *w, kiln_gpu_gemm *gemm, const kiln_gpu_tile *tile) {
    const int64_t length = tile->by_channels ? gemm->channels : gemm->panels.padded_k;
    if (!kiln_gpu_require(w, length > 0)) return;
    gemm->part_size = gemm->parts > 1 ? kiln_round_up(kiln_ceil_div(length, gemm->parts), tile->step) : length;
    gemm->parts = kiln_ceil_div(length, gemm->part_size);

    gemm->width = write_x(w, gemm, tile);
    bind_panels(w, gemm, tile);
    kiln_gpu_define(w, "STORES_PARTIALS", gemm->stores_partials);
    if (gemm->stores_partials) {
        const int64_t lines = gemm->parts * gemm->batches * gemm->rows;
        gemm->partials = kiln_gpu_scratch(w, KILN_F32, lines * kiln_round_up(gemm->columns, 4));
        kiln_gpu_bind_array(w, "partials", gemm->partials, 4, true);
    } else {
        write_gemm_epilogue(w, gemm);
    }
    write_placement(w, gemm);
    kiln_gpu_define(w, "TILE_ROWS", tile->rows);
    kiln_gpu_define(w, "PANEL_VECTORS", tile->columns / 4);
    kiln_gpu_define(w, "STEP", tile->step);
    kiln_gpu_int(w, gemm->batches, "batches");
    kiln_gpu_int(w, gemm->panels.batches, "weight_batches");
    kiln_gpu_int(w, gemm->panels.panel_count, "panel_count");
    kiln_gpu_int(w, gemm->panels.padded_k, "padded_k");
    kiln_gpu_int(w, kiln_ceil_div(gemm->rows, tile->rows), "strip_count");
    kiln_gpu_int(w, gemm->part_size, "part_size");
    kiln_gpu_include(w, kiln_source_gemm);
    const kiln_gpu_work work = tile->write(w, gemm, tile);
    kiln_gpu_launch_groups(w, tile->source, count_tiles(gemm, tile) * gemm->parts, tile->group_size, work);
}

static void launch_split_k(kiln_gpu_writer *w, const kiln_gpu_gemm *gemm) {
    const double parts = (double)gemm->parts;
    kiln_gpu_bind_array(w, "partials", gemm->partials, 4, false);
    write_gemm_epilogue(w, gemm);
    write_placement(w, gemm);
    kiln_gpu_int(w, gemm->parts, "parts");
    kiln_gpu_launch(w, kiln_source_split_k, gemm->partials.count / gemm->parts / 4,
                    (kiln_gpu_work){.arithmetic = 60 + 4 * parts, .accesses = parts + 2, .iterations = parts});
}

/* A 1x1 window that never leaves the input is a matmul on a view of it. */
static bool make_pointwise(kiln_view *x, const kiln_view *y, const kiln_taps *taps) {
    for (int i = 0; i < 3; i++)
        if (taps->size[i] != 1 || taps->pad[i] || (y->shape[i + 1] - 1) * taps->stride[i] >= x->shape[i + 1])
            return false;
    for (int i = 0; i < 3; i++) {
        x->shape[i + 1] = y->shape[i + 1];
        if (y->shape[i + 1] > 1) x->stride[i + 1] *= taps->stride[i];
    }
    return true;
}

static kiln_gpu_gemm describe_conv(kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const int64_t *y = step->output.shape, *weights = step->inputs[1].shape, columns = weights[0] / step->conv.groups;
    return (kiln_gpu_gemm){.batches = step->conv.groups,
                           .rows = y[0] * y[1] * y[2] * y[3],
                           .columns = columns,
                           .tap_count = weights[1] * weights[2] * weights[3],
                           .channels = weights[4],
                           .column_step = columns,
                           .channel_step = weights[4],
                           .taps =
                               make_pointwise(&w->views[0], &step->output, &step->conv.taps) ? NULL : &step->conv.taps};
}

/* Batches that share their weights become more rows. */
static kiln_gpu_gemm describe_matmul(const kiln_step *step) {
    const int64_t *x = step->inputs[0].shape;
    const kiln_view *weights = &step->inputs[1];
    kiln_gpu_gemm gemm = {
        .batches = x[0] * x[1], .rows = x[2], .columns = weights->shape[3], .tap_count = 1, .channels = x[3]};
    for (int axis = 1; axis >= 0 && (x[axis] == 1 || !weights->stride[axis]); axis--) {
        gemm.batches /= x[axis];
        gemm.rows *= x[axis];
    }
    gemm.row_step = gemm.rows;
    return gemm;
}

void kiln_gpu_write_gemm(kiln_gpu_writer *w, const kiln_gpu_tile *tile) {
    const bool conv = w->step->primitive == KILN_CONV;
    if (!kiln_gpu_require(w, kiln_gpu_is_single(w->views[0].type) && kiln_view_count(&w->views[0]) > 0)) return;
    kiln_gpu_gemm gemm = conv ? describe_conv(w) : describe_matmul(w->step);

    /* A tile that would mostly compute padding is not worth a trial. */
    kiln_gpu_require(w, gemm.tap_count > 0 && tile->columns < 2 * gemm.columns + 4 &&
                            tile->least_rows < 2 * gemm.rows && (tile->rows > 1 || gemm.rows <= FEW_ROWS));
    gemm.parts = 1;
    if (tile->split) {
        const int64_t wanted = kiln_gpu_busy_threads(&w->hardware) / (count_tiles(&gemm, tile) * tile->group_size);
        const int64_t length = gemm.channels * (tile->by_channels ? 1 : gemm.tap_count);
        gemm.parts = kiln_min(kiln_min(wanted, MAX_PARTS), length / SHORTEST_PART);
        gemm.stores_partials = true;
        kiln_gpu_require(w, gemm.parts > 1);
    }
    if (w->refused) return;
    gemm.panels = kiln_gpu_make_panels(w, (kiln_gpu_packing){.width = tile->columns,
                                                             .groups = conv ? gemm.batches : 1,
                                                             .k_multiple = tile->step,
                                                             .k_group = tile->chunks ? 8 : 0});
    kiln_gpu_launch_gemm(w, &gemm, tile);
    if (gemm.stores_partials) launch_split_k(w, &gemm);
}

/* What the plain kernels share: a thread for each element, which sums `taps` times `channels` products. */
static void launch_plain(kiln_gpu_writer *w, const char *source, int64_t taps, int64_t channels) {
    const kiln_type type = w->views[0].type;
    const double k_size = (double)taps * (double)channels;
    kiln_gpu_bind(w, 0, 1);
    kiln_gpu_bind(w, 1, 1);
    kiln_gpu_function(w, "add", KILN_OP_ADD, type);
    kiln_gpu_function(w, "multiply", KILN_OP_MUL, type);
    kiln_gpu_number(w, "zero", type, 0, 0);
    kiln_gpu_int(w, channels, "channels");
    kiln_gpu_add_epilogue(w, w->views[0].rank - 1, 1);
    kiln_gpu_launch(w, source, kiln_view_count(&w->step->output),
                    (kiln_gpu_work){.arithmetic = 80 + 4 * k_size + 40 * (double)taps,
                                    .accesses = 2 * k_size + 2,
                                    .iterations = k_size + 2 * (double)taps});
}

static void write_conv(kiln_gpu_writer *w) {
    const kiln_view *weights = &w->views[1];
    const int64_t taps = kiln_gpu_add_taps(w, &w->step->conv.taps);
    kiln_gpu_add_indexer(w, "place", 1U << 1, kiln_gpu_bits(1, 4), KILN_GPU_ROW_MAJOR);
    kiln_gpu_stride(w, 1, 0, "column");
    kiln_gpu_stride(w, 1, 4, "channel");
    kiln_gpu_int(w, weights->shape[0] / w->step->conv.groups, "group_columns");
    launch_plain(w, kiln_source_conv, taps, weights->shape[4]);
}

void kiln_gpu_add_matrices(kiln_gpu_writer *w) {
    kiln_gpu_add_indexer(w, "origin", 1U << 0, kiln_gpu_bits(0, 3), KILN_GPU_ROW_MAJOR);
    kiln_gpu_add_indexer(w, "batch", 1U << 1, kiln_gpu_bits(0, 2), KILN_GPU_ROW_MAJOR);
    kiln_gpu_stride(w, 0, 3, "channel");
    kiln_gpu_stride(w, 1, 2, "channel");
    kiln_gpu_stride(w, 1, 3, "column");
    kiln_gpu_int(w, w->views[0].shape[2], "rows");
}

static void write_matmul(kiln_gpu_writer *w) {
    kiln_gpu_add_matrices(w);
    launch_plain(w, kiln_source_matmul, 1, w->views[0].shape[3]);
}

KILN_GPU_PLAIN(conv, KILN_CONV, write_conv);
KILN_GPU_PLAIN(matmul, KILN_MATMUL, write_matmul);
