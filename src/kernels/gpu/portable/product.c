/* Dense convolutions and matrix products. */
#include "kernels/gpu/portable/product.h"
#include "kernels/gpu/portable/sources.h"

enum { SHORTEST_PART = 64, MAX_PARTS = 32, FEW_ROWS = 8 };

static int64_t count_tiles(const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    return product->batches * kiln_ceil_div(product->rows, tile->rows) * kiln_ceil_div(product->columns, tile->columns);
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

/* The array, to be read as an image of vectors that end before element `end`. */
static kiln_gpu_array as_image(kiln_gpu_writer *w, kiln_gpu_array array, int64_t end) {
    kiln_gpu_require(w, w->features & KILN_FEATURE_IMAGES && end / 4 <= w->device->max_texels);
    array.binding.texels = array.type;
    return array;
}

static void bind_panels(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    kiln_gpu_array panels = product->panels.array;
    kiln_gpu_require(w, !(tile->half || tile->pieces) || panels.type == KILN_F16);
    panels.halves = tile->half;
    if (tile->panels_image) panels = as_image(w, panels, panels.offset + panels.count);
    kiln_gpu_bind_array(w, "panels", panels, tile->pieces ? 8 : 4, false);
}

/* Returns the width that x is loaded in. */
static int write_x(kiln_gpu_writer *w, const kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const int last = w->views[0].rank - 1;
    int width = tile->pieces ? 8 : 4;
    while (width > 1 && !(kiln_gpu_has_packets(&w->views[0], last, width) && product->channels % width == 0))
        width = width == 8 ? 4 : 1;
    kiln_gpu_array x = product->x ? *product->x : kiln_gpu_view_array(w, 0);
    kiln_gpu_require(w, !(tile->half || tile->x_image) || width == 4);
    /* An image may not be read while its buffer is written. */
    kiln_gpu_require(w, !tile->x_image || w->step->inputs[0].block != w->step->output.block);
    x.halves = tile->half;
    if (tile->x_image) x = as_image(w, x, kiln_step_reach(w->step, 0));
    kiln_gpu_bind_array(w, "x", x, width, false);
    kiln_gpu_define(w, "HALF_MATH", tile->half);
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

void kiln_gpu_launch_product(kiln_gpu_writer *w, kiln_gpu_product *product, const kiln_gpu_tile *tile) {
    const int64_t length = tile->by_channels ? product->channels : product->panels.padded_depth;
    if (!kiln_gpu_require(w, length > 0)) return;
    product->part_size = product->parts > 1 ? kiln_round_up(kiln_ceil_div(length, product->parts), tile->step) : length;
    product->parts = kiln_ceil_div(length, product->part_size);

    product->width = write_x(w, product, tile);
    bind_panels(w, product, tile);
    kiln_gpu_define(w, "KEEPS_SUMS", product->keeps_sums);
    if (product->keeps_sums) {
        const int64_t lines = product->parts * product->batches * product->rows;
        product->sums = kiln_gpu_scratch(w, KILN_F32, lines * kiln_round_up(product->columns, 4));
        kiln_gpu_bind_array(w, "sums", product->sums, 4, true);
    } else {
        write_product_epilogue(w, product);
    }
    write_placement(w, product);
    kiln_gpu_define(w, "TILE_ROWS", tile->rows);
    kiln_gpu_define(w, "PANEL_VECTORS", tile->columns / 4);
    kiln_gpu_define(w, "STEP", tile->step);
    kiln_gpu_int(w, product->batches, "batches");
    kiln_gpu_int(w, product->panels.batches, "weight_batches");
    kiln_gpu_int(w, product->panels.panel_count, "panel_count");
    kiln_gpu_int(w, product->panels.padded_depth, "padded_depth");
    kiln_gpu_int(w, kiln_ceil_div(product->rows, tile->rows), "strip_count");
    kiln_gpu_int(w, product->part_size, "part_size");
    kiln_gpu_include(w, kiln_source_product);
    const kiln_gpu_work work = tile->write(w, product, tile);
    kiln_gpu_launch_groups(w, tile->source, count_tiles(product, tile) * product->parts, tile->group_size, work);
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

void kiln_gpu_write_product(kiln_gpu_writer *w, const kiln_gpu_tile *tile) {
    const bool conv = w->step->primitive == KILN_CONV;
    if (!kiln_gpu_require(w, kiln_gpu_is_single(w->views[0].type) && kiln_view_count(&w->views[0]) > 0)) return;
    kiln_gpu_product product = conv ? describe_conv(w) : describe_matmul(w->step);

    /* A tile that would mostly compute padding is not worth a trial. */
    kiln_gpu_require(w, product.tap_count > 0 && tile->columns < 2 * product.columns + 4 &&
                            tile->least_rows < 2 * product.rows && (tile->rows > 1 || product.rows <= FEW_ROWS));
    product.parts = 1;
    if (tile->split) {
        const int64_t wanted = kiln_gpu_busy_threads(w->device) / (count_tiles(&product, tile) * tile->group_size);
        const int64_t length = product.channels * (tile->by_channels ? 1 : product.tap_count);
        product.parts = kiln_min(kiln_min(wanted, MAX_PARTS), length / SHORTEST_PART);
        product.keeps_sums = true;
        kiln_gpu_require(w, product.parts > 1);
    }
    if (w->refused) return;
    product.panels = kiln_gpu_make_panels(w, conv ? product.batches : 1, tile->columns, tile->step);
    kiln_gpu_launch_product(w, &product, tile);
    if (product.keeps_sums) launch_sum(w, &product);
}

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

void kiln_gpu_add_matrices(kiln_gpu_writer *w) {
    kiln_gpu_add_walk(w, "origin", 1U << 0, kiln_gpu_bits(0, 3), KILN_GPU_ROW_MAJOR);
    kiln_gpu_add_walk(w, "batch", 1U << 1, kiln_gpu_bits(0, 2), KILN_GPU_ROW_MAJOR);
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
