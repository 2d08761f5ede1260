/* Matrix products and convolutions of codes, or in f16. A block of A's rows is arranged once, if it has to be, and then
 * meets one panel after another over the whole depth. */
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/patches.h"
#include "kernels/cpu/quantized/common.h"

enum { BLOCK_BYTES = 384 * 1024 }; /* of A, which stay in the second-level cache */
#define RESULT_SECONDS 8e-11
#define HALVING_SECONDS 1e-10

typedef struct product_plan {
    kiln_code_plan codes;
    const kiln_isa *mover;
    kiln_product_shape shape;
    kiln_bordered bordered;
    kiln_partition rows, panels; /* in tiles and in panels */
    int64_t max_rows;
    int64_t arranged_bytes; /* 0 if A is read as it is found */
    kiln_partition split;
} product_plan;

/* Points the product at its rows of the `index`-th A. */
static void find_a(const product_plan *p, const kiln_cpu_arguments *call, int64_t index, int64_t row, char *spare,
                   kiln_dot_product *product) {
    const kiln_dot_isa *isa = p->codes.isa;
    const kiln_left left =
        kiln_left_operand(p->mover, p->codes.step, call, index, (uint8_t)product->zero ^ p->codes.flip);
    const int64_t depth = product->steps * isa->group, code_bytes = KILN_MAX_GROUP / isa->group;
    kiln_grid found = kiln_grid_rows(spare + p->arranged_bytes, depth);
    int64_t rows = 1, count = p->bordered.floats;
    if (p->shape.bordered) {
        product->starts = kiln_gather_lines(&left, &p->bordered, (kiln_span){row, row + product->rows}, found.data);
        product->pitch = p->bordered.pitch * code_bytes;
    } else {
        found = kiln_find_rows(&left, &p->shape, (kiln_rectangle){row, product->rows, 0, p->shape.depth}, found);
        const bool adjoin = found.row_stride == depth && depth == p->shape.depth;
        rows = adjoin ? 1 : product->rows;
        count = (adjoin ? product->rows : 1) * p->shape.depth;
    }
    product->a = p->arranged_bytes ? spare : found.data;
    product->a_stride = p->arranged_bytes ? depth * code_bytes : found.row_stride;
    if (p->arranged_bytes)
        isa->arrange(spare, product->a_stride, found.data, found.row_stride, rows, count, p->codes.flip);
}

/* `r` lies in the `index`-th product. */
static void run_block(const product_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r) {
    const kiln_dot_isa *isa = p->codes.isa;
    const kiln_code_weights *w = &p->codes.weights;
    int32_t *sums = (int32_t *)kiln_code_plan_spare(&p->codes, call), *totals = sums + KILN_TILE_SUMS;
    kiln_dot_product product = {
        .rows = r.rows, .runs = w->runs, .steps = w->steps, .zero = kiln_code_zero(&p->codes, call)};
    find_a(p, call, index, r.row, (char *)(totals + KILN_TILE_SUMS), &product);
    if (w->has_zeros) {
        product.panel = product.next = kiln_code_panel(&p->codes, call, w->count, 0);
        product.padded_width = isa->lanes;
        product.sums = totals;
        isa->multiply(&product);
    }
    const bool conv = p->codes.step->primitive == KILN_CONV;
    const int64_t matrix = kiln_matrix_index(p->codes.step, index), end = r.column + r.width;
    product.sums = sums;
    for (int64_t column = r.column; column < end; column += isa->panel_width) {
        const int64_t width = kiln_min(end - column, isa->panel_width);
        product.panel = kiln_code_panel(&p->codes, call, matrix, column);
        product.next = kiln_code_panel(&p->codes, call, matrix, column + width < end ? column + width : r.column);
        product.padded_width = (width + isa->lanes - 1) & -isa->lanes;
        isa->multiply(&product);
        const kiln_rectangle result = {r.row + (conv ? 0 : index * p->shape.rows), r.rows,
                                       column + (conv ? index * p->shape.columns : 0), width};
        kiln_code_store(&p->codes, call, result, sums, totals, isa->lanes);
    }
}

/* As run_block(), for any number of rows. */
static void run_rows(const product_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r) {
    for (const int64_t end = r.row + r.rows; r.row < end; r.row += r.rows) {
        r.rows = kiln_min(end - r.row, p->max_rows);
        if (p->shape.bordered) r.rows = kiln_min(r.rows, kiln_bordered_pixels(&p->bordered, p->codes.step, r.row));
        run_block(p, call, index, r);
    }
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const product_plan *p = call->parameters;
    const int64_t pixels = p->codes.step->output.shape[3];
    for (int64_t index = 0; index < p->shape.count; index++)
        run_rows(p, call, index, (kiln_rectangle){first * pixels, (end - first) * pixels, 0, p->shape.columns});
}

static void run_product(const kiln_cpu_arguments *call, size_t task) {
    const product_plan *p = call->parameters;
    const int64_t down = p->rows.tasks, across = p->panels.tasks, width = p->codes.isa->panel_width;
    const kiln_span blocks = kiln_partition_span(p->split, task);
    for (int64_t block = blocks.first; block < blocks.end; block++) {
        const kiln_span tiles = kiln_partition_span(p->rows, (size_t)(block % down));
        const kiln_span panels = kiln_partition_span(p->panels, (size_t)(block / down % across));
        kiln_rectangle r = {.row = tiles.first * KILN_TILE_ROWS, .column = panels.first * width};
        r.rows = kiln_min(tiles.end * KILN_TILE_ROWS, p->shape.rows) - r.row;
        r.width = kiln_min(panels.end * width, p->shape.columns) - r.column;
        run_rows(p, call, block / down / across, r);
    }
}

static double product_seconds(const kiln_step *step, const kiln_capabilities *device) {
    const kiln_dot_isa *isa = kiln_dot_isa_for(step, device->architecture);
    const kiln_product_shape s = kiln_product_shape_of(step);
    const double columns = (double)kiln_round_up(s.columns, isa->lanes), depth = (double)s.depth;
    return (double)(s.count * s.rows) * (columns * (depth * isa->seconds_per_multiply + RESULT_SECONDS) +
                                         (isa->finish ? depth * HALVING_SECONDS : 0));
}

static void propose_product(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                            kiln_candidates *out) {
    const bool suits = self->half_arithmetic ? step->fp16_accumulation && kiln_half_isa_at(device->architecture) &&
                                                   kiln_has_f32_operands(step) && kiln_has_constant_weights(step)
                                             : kiln_step_is_quantized(step);
    if (!suits || kiln_codes_are_depthwise(step)) return;
    kiln_candidates_offer(
        out, (kiln_candidate){self, .seconds = (float)(product_seconds(step, device) / device->compute_units)});
}

/* Threads divide the rows, unless the weights are the larger operand. */
static void choose_blocks(product_plan *p, int64_t threads) {
    const kiln_product_shape *s = &p->shape;
    const kiln_dot_isa *isa = p->codes.isa;
    const int64_t tiles = kiln_ceil_div(s->rows, KILN_TILE_ROWS), panels = kiln_ceil_div(s->columns, isa->panel_width);
    const int64_t width = kiln_min(kiln_round_up(s->columns, isa->lanes), isa->panel_width);
    const int64_t most =
        kiln_min(KILN_TILE_SUMS / width, BLOCK_BYTES / (p->codes.weights.runs * p->codes.weights.steps * 4));
    int64_t down = kiln_ceil_div(tiles, kiln_max(most / KILN_TILE_ROWS, 1)), across = 1;
    if (s->count < threads) {
        if (s->rows < s->columns) across = kiln_min(panels, threads);
        if (across % threads) down = kiln_min(kiln_round_up(down, threads), tiles);
    }
    p->rows = (kiln_partition){tiles, down};
    p->panels = (kiln_partition){panels, across};
    p->max_rows = kiln_ceil_div(tiles, down) * KILN_TILE_ROWS;
}

static kiln_status prepare_product(const kiln_candidate *candidate, const kiln_step *step,
                                   const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                   kiln_error *err) {
    (void)candidate;
    product_plan p = {.mover = kiln_isa_of(device), .shape = kiln_product_shape_of(step)};
    KILN_TRY(kiln_code_plan_prepare(step, device, arena, &p.codes, err));
    choose_blocks(&p, device->compute_units);
    const kiln_dot_isa *isa = p.codes.isa;
    const int64_t depth = p.codes.weights.steps * isa->group;
    int64_t codes = p.max_rows * depth;
    if ((p.shape.bordered = kiln_codes_are_bordered(step))) {
        KILN_TRY(kiln_bordered_prepare(step, p.max_rows, arena, &p.bordered, err));
        codes = p.bordered.floats;
    }
    codes = kiln_round_up(codes, KILN_ALIGNMENT) + KILN_ALIGNMENT; /* whole vectors are written, and whole words read */
    if (p.codes.flip || isa->group != KILN_MAX_GROUP || (p.shape.in_place && depth != p.shape.depth))
        p.arranged_bytes = codes * KILN_MAX_GROUP / isa->group;
    if (step->primitive == KILN_CONV)
        recipe->lines = (kiln_lines){run_lines, 1, product_seconds(step, device),
                                     (double)(p.codes.weights.count * p.codes.weights.matrix_bytes)};
    p.split =
        kiln_partition_items(p.shape.count * p.rows.tasks * p.panels.tasks, product_seconds(step, device), device);
    const int64_t spare = 2 * KILN_TILE_SUMS * (int64_t)sizeof(int32_t) + p.arranged_bytes +
                          (p.shape.in_place ? 0 : codes * (int64_t)kiln_type_size(step->inputs[0].type));
    return kiln_code_plan_launch(&p.codes, sizeof p, run_product, p.split.tasks, spare, device, arena, recipe, err);
}

const kiln_family kiln_cpu_conv_codes = {"conv_codes", KILN_CONV, .plain = true, .propose = propose_product,
                                         .prepare = prepare_product};
const kiln_family kiln_cpu_matmul_codes = {"matmul_codes", KILN_MATMUL, .plain = true, .propose = propose_product,
                                           .prepare = prepare_product};
const kiln_family kiln_cpu_conv_half = {"conv_half", KILN_CONV, .half_arithmetic = true, .propose = propose_product,
                                        .prepare = prepare_product};
const kiln_family kiln_cpu_matmul_half = {"matmul_half", KILN_MATMUL, .half_arithmetic = true,
                                          .propose = propose_product, .prepare = prepare_product};
