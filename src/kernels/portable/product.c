/* Dense convolutions and matrix products. */
#include "kernels/portable/product.h"
#include "kernels/portable/sources.h"

/* Variants are a kiln_gpu_tile's first four fields, and whether the depth is split between groups. */
enum { SPLIT = 4 };
static const kiln_gpu_variant direct_tiles[] = {
    {8, 2, 1, 64}, {4, 2, 4, 64}, {4, 2, 8, 128}, {4, 1, 1, 64}, {1, 1, 16, 16}, {1, 1, 32, 32, 1}, {4, 1, 16, 64, 1},
};
static const kiln_gpu_variant shared_tiles[] = {
    {8, 2, 16, 256}, {8, 2, 8, 128}, {8, 1, 8, 128}, {4, 2, 8, 128}, {4, 1, 8, 64}, {4, 2, 8, 128, 1},
};

enum { SHORTEST_PART = 64, MAX_PARTS = 32 };

static int tile_rows(kiln_gpu_tile tile) { return tile.group_size / tile.lanes * tile.rows; }

static int64_t count_tiles(const kiln_gpu_product *product, kiln_gpu_tile tile) {
    return product->batches * kiln_ceil_div(product->rows, tile_rows(tile)) *
           kiln_ceil_div(product->columns, kiln_gpu_tile_columns(tile));
}

static void write_placement(kiln_gpu_writer *w, const kiln_gpu_product *product) {
    kiln_gpu_int(w, product->rows, "rows");
    kiln_gpu_int(w, product->columns, "columns");
    kiln_gpu_int(w, product->row_step, "row_step");
    kiln_gpu_int(w, product->column_step, "column_step");
}

static void write_product_epilogue(kiln_gpu_writer *w, const kiln_gpu_product *product) {
    kiln_gpu_epilogue epilogue = kiln_gpu_plan_epilogue(w, w->step->inputs[0].rank - 1, 4);
    epilogue.regular &= product->columns % 4 == 0;
    kiln_gpu_write_epilogue(w, &epilogue);
}

/* Returns the width that x is loaded in. */
static int write_x(kiln_gpu_writer *w, const kiln_gpu_product *product) {
    const int last = w->views[0].rank - 1;
    const int width = kiln_gpu_has_vectors(&w->views[0], last) && product->channels % 4 == 0 ? 4 : 1;
    if (product->x)
        kiln_gpu_bind_array(w, "x", *product->x, width, false);
    else
        kiln_gpu_bind(w, 0, width);
    kiln_gpu_define(w, "WIDTH", width);
    kiln_gpu_define(w, "GATHERS", product->taps != NULL);
    kiln_gpu_define_type(w, "VALUE", KILN_F32);
    kiln_gpu_int(w, product->channels, "channels");
    kiln_gpu_int(w, product->channel_step, "channel_step");
    kiln_gpu_int(w, product->tap_count * product->channels, "depth");
    if (product->taps) {
        kiln_gpu_add_taps(w, product->taps);
    } else {
        kiln_gpu_add_walk(w, "origin", 1, kiln_gpu_bits(0, last), KILN_GPU_ROW_MAJOR);
        kiln_gpu_stride(w, 0, last, "channel");
    }
    return width;
}

static kiln_gpu_work product_work(const kiln_gpu_product *product, kiln_gpu_tile tile, int64_t part_size, int width) {
    const double sums = tile.rows * tile.vectors, depth = (double)(part_size * (tile.shared ? 1 : product->tap_count));
    kiln_gpu_work work = {.arithmetic = sums * (4 * depth + 30) + 60 * tile.rows, .accesses = 2 * sums};
    if (tile.shared) {
        const double steps = depth / KILN_GPU_DEPTH_STEP + 1, x_loads = 16.0 * tile.rows / tile.lanes / width;
        const double loads =
            steps * (x_loads + KILN_GPU_DEPTH_STEP * tile.lanes * tile.vectors / (double)tile.group_size);
        work.arithmetic += steps * (product->taps ? 160.0 / width + 8 * x_loads : 10);
        work.accesses += loads;
        work.shared_accesses = loads + depth * (tile.rows / 4.0 + tile.vectors);
        work.barriers = 2 * steps;
        work.trips = 6 * steps;
    } else {
        work.arithmetic += (double)product->tap_count * (20 + 8 * tile.rows) + 2 * tile.rows * depth / width;
        work.accesses += depth * ((double)tile.rows / width + tile.vectors);
        work.trips = depth / width + 2 * (double)product->tap_count;
    }
    return work;
}

void kiln_gpu_launch_product(kiln_gpu_writer *w, kiln_gpu_product *product, kiln_gpu_tile tile) {
    const int64_t shared_floats =
        tile_rows(tile) * (KILN_GPU_DEPTH_STEP + 4) + KILN_GPU_DEPTH_STEP * product->panels.width;
    kiln_gpu_require(w, !tile.shared || shared_floats * 4 <= w->device->max_shared_bytes);
    const int64_t length = tile.shared ? product->panels.padded_depth : product->channels;
    const int64_t part_size =
        product->parts > 1 ? kiln_round_up(kiln_ceil_div(length, product->parts), KILN_GPU_DEPTH_STEP) : length;
    product->parts = kiln_ceil_div(length, part_size);

    const int width = write_x(w, product);
    kiln_gpu_bind_array(w, "panels", product->panels.array, 4, false);
    kiln_gpu_define(w, "KEEPS_SUMS", product->keeps_sums);
    if (product->keeps_sums) {
        const int64_t lines = product->parts * product->batches * product->rows;
        product->sums = kiln_gpu_scratch(w, KILN_F32, lines * kiln_round_up(product->columns, 4));
        kiln_gpu_bind_array(w, "sums", product->sums, 4, true);
    } else {
        write_product_epilogue(w, product);
    }
    write_placement(w, product);
    kiln_gpu_define(w, "ROWS", tile.rows);
    kiln_gpu_define(w, "VECTORS", tile.vectors);
    kiln_gpu_define(w, "LANES", tile.lanes);
    kiln_gpu_define(w, "STEP", KILN_GPU_DEPTH_STEP);
    kiln_gpu_int(w, product->batches, "batches");
    kiln_gpu_int(w, product->panels.batches, "weight_batches");
    kiln_gpu_int(w, product->panels.panel_count, "panel_count");
    kiln_gpu_int(w, product->panels.padded_depth, "padded_depth");
    kiln_gpu_int(w, kiln_ceil_div(product->rows, tile_rows(tile)), "strip_count");
    kiln_gpu_int(w, part_size, "part_size");
    kiln_gpu_include(w, kiln_source_product);
    kiln_gpu_launch_groups(w, tile.shared ? kiln_source_product_tiled : kiln_source_product_direct,
                           count_tiles(product, tile) * product->parts, tile.group_size,
                           product_work(product, tile, part_size, width));
}

static void launch_sum(kiln_gpu_writer *w, const kiln_gpu_product *product) {
    const double parts = (double)product->parts;
    kiln_gpu_bind_array(w, "sums", product->sums, 4, false);
    write_product_epilogue(w, product);
    write_placement(w, product);
    kiln_gpu_int(w, product->parts, "parts");
    kiln_gpu_launch(w, kiln_source_product_sum, product->sums.count / product->parts / 4,
                    (kiln_gpu_work){.arithmetic = 60 + 4 * parts, .accesses = parts + 2, .trips = parts});
}

/* A 1x1 window that never leaves the input is a matrix product on a view of it. */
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

static kiln_gpu_product describe_conv(kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const int64_t *y = step->output.shape, *weights = step->inputs[1].shape, columns = weights[0] / step->conv.groups;
    return (kiln_gpu_product){.batches = step->conv.groups,
                              .rows = y[0] * y[1] * y[2] * y[3],
                              .columns = columns,
                              .tap_count = weights[1] * weights[2] * weights[3],
                              .channels = weights[4],
                              .column_step = columns,
                              .channel_step = weights[4],
                              .taps = make_pointwise(&w->views[0], &step->output, &step->conv.taps) ? NULL
                                                                                                    : &step->conv.taps};
}

/* Batches that share their weights become more rows. */
static kiln_gpu_product describe_matmul(const kiln_step *step) {
    const int64_t *x = step->inputs[0].shape;
    const kiln_view *weights = &step->inputs[1];
    kiln_gpu_product product = {
        .batches = x[0] * x[1], .rows = x[2], .columns = weights->shape[3], .tap_count = 1, .channels = x[3]};
    for (int axis = 1; axis >= 0 && (x[axis] == 1 || !weights->stride[axis]); axis--) {
        product.batches /= x[axis];
        product.rows *= x[axis];
    }
    product.row_step = product.rows;
    return product;
}

static void write_product(kiln_gpu_writer *w, bool shared) {
    const kiln_gpu_tile tile = kiln_gpu_tile_of(w, shared);
    const bool conv = w->step->primitive == KILN_CONV;
    if (!kiln_gpu_require(w, kiln_gpu_is_single(w->views[0].type) && kiln_view_count(&w->views[0]) > 0)) return;
    kiln_gpu_product product = conv ? describe_conv(w) : describe_matmul(w->step);

    /* A tile that would mostly compute padding is not worth a trial. */
    const int columns = kiln_gpu_tile_columns(tile), least_rows = shared ? tile_rows(tile) : tile.rows;
    kiln_gpu_require(w, product.tap_count > 0 && columns < 2 * product.columns + 4 && least_rows < 2 * product.rows &&
                            (tile.rows > 1 || product.rows <= 8));
    product.parts = 1;
    if (w->variant[SPLIT]) {
        const int64_t wanted = kiln_gpu_busy_threads(w->device) / (count_tiles(&product, tile) * tile.group_size);
        const int64_t length = product.channels * (shared ? product.tap_count : 1);
        product.parts = kiln_min(kiln_min(wanted, MAX_PARTS), length / SHORTEST_PART);
        product.keeps_sums = true;
        kiln_gpu_require(w, product.parts > 1);
    }
    if (w->refused) return;
    product.panels = kiln_gpu_make_panels(w, conv ? product.batches : 1, columns, KILN_GPU_DEPTH_STEP);
    kiln_gpu_launch_product(w, &product, tile);
    if (product.keeps_sums) launch_sum(w, &product);
}

static void write_direct(kiln_gpu_writer *w) { write_product(w, false); }
static void write_tiled(kiln_gpu_writer *w) { write_product(w, true); }

/* What the plain kernels share: a thread for each element, which sums `taps` times `channels` products. */
static void launch_plain(kiln_gpu_writer *w, const char *source, int64_t taps, int64_t channels) {
    const kiln_type type = w->views[0].type;
    const double depth = (double)taps * (double)channels;
    kiln_gpu_bind(w, 0, 1);
    kiln_gpu_bind(w, 1, 1);
    kiln_gpu_function(w, "add", KILN_OP_ADD, type);
    kiln_gpu_function(w, "multiply", KILN_OP_MUL, type);
    kiln_gpu_number(w, "zero", type, 0, 0);
    kiln_gpu_int(w, channels, "channels");
    kiln_gpu_add_epilogue(w, w->views[0].rank - 1, 1);
    kiln_gpu_launch(w, source, kiln_view_count(&w->step->output),
                    (kiln_gpu_work){.arithmetic = 80 + 4 * depth + 40 * (double)taps,
                                    .accesses = 2 * depth + 2,
                                    .trips = depth + 2 * (double)taps});
}

static void write_conv(kiln_gpu_writer *w) {
    const kiln_view *weights = &w->views[1];
    const int64_t taps = kiln_gpu_add_taps(w, &w->step->conv.taps);
    kiln_gpu_add_walk(w, "place", 1U << 1, kiln_gpu_bits(1, 4), KILN_GPU_ROW_MAJOR);
    kiln_gpu_stride(w, 1, 0, "column");
    kiln_gpu_stride(w, 1, 4, "channel");
    kiln_gpu_int(w, weights->shape[0] / w->step->conv.groups, "group_columns");
    launch_plain(w, kiln_source_conv, taps, weights->shape[4]);
}

static void write_matmul(kiln_gpu_writer *w) {
    kiln_gpu_add_walk(w, "origin", 1U << 0, kiln_gpu_bits(0, 3), KILN_GPU_ROW_MAJOR);
    kiln_gpu_add_walk(w, "batch", 1U << 1, kiln_gpu_bits(0, 2), KILN_GPU_ROW_MAJOR);
    kiln_gpu_stride(w, 0, 3, "channel");
    kiln_gpu_stride(w, 1, 2, "channel");
    kiln_gpu_stride(w, 1, 3, "column");
    kiln_gpu_int(w, w->views[0].shape[2], "rows");
    launch_plain(w, kiln_source_matmul, 1, w->views[0].shape[3]);
}

KILN_GPU_PLAIN(conv, KILN_CONV, write_conv);
KILN_GPU_FAST(conv_direct, KILN_CONV, write_direct, direct_tiles);
KILN_GPU_FAST(conv_tiled, KILN_CONV, write_tiled, shared_tiles);
KILN_GPU_PLAIN(matmul, KILN_MATMUL, write_matmul);
KILN_GPU_FAST(matmul_direct, KILN_MATMUL, write_direct, direct_tiles);
KILN_GPU_FAST(matmul_tiled, KILN_MATMUL, write_tiled, shared_tiles);
