/* int8 GEMM, for matmuls and convolutions. A block of A's rows is packed once, if it has to be, and then
 * multiplied by one panel of B after another over the whole of K. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/patches.h"
#include "kernels/cpu/quantized/common.h"

enum { BLOCK_BYTES = 384 * 1024 }; /* of A, which stay in the second-level cache */

typedef struct gemm_plan {
    kiln_quantized_plan quantized;
    const kiln_isa *mover;
    kiln_gemm_shape shape;
    kiln_padded_input padded_input;
    kiln_partition rows, panels; /* in tiles and in panels */
    int64_t max_rows;
    int64_t arranged_bytes; /* 0 if A is read as it is found */
    kiln_partition split;
} gemm_plan;

/* Points the GEMM at its rows of the `index`-th A. */
static void find_a(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index, int64_t row, char *spare,
                   kiln_int8_gemm *gemm) {
    const kiln_dot_isa *isa = p->quantized.isa;
    const kiln_gemm_a left =
        kiln_gemm_a_of(p->mover, p->quantized.step, call, index, (uint8_t)gemm->zero ^ p->quantized.flip);
    const int64_t depth = gemm->steps * isa->group, value_bytes = KILN_MAX_GROUP / isa->group;
    kiln_grid found = kiln_grid_rows(spare + p->arranged_bytes, depth);
    int64_t rows = 1, count = p->padded_input.floats;
    if (p->shape.padded_input) {
        gemm->starts = kiln_gather_lines(&left, &p->padded_input, (kiln_span){row, row + gemm->rows}, found.data);
        gemm->pitch = p->padded_input.pitch * value_bytes;
    } else {
        found = kiln_find_rows(&left, &p->shape, (kiln_rectangle){row, gemm->rows, 0, p->shape.depth}, found);
        const bool adjoin = found.row_stride == depth && depth == p->shape.depth;
        rows = adjoin ? 1 : gemm->rows;
        count = (adjoin ? gemm->rows : 1) * p->shape.depth;
    }
    gemm->a = p->arranged_bytes ? spare : found.data;
    gemm->a_stride = p->arranged_bytes ? depth * value_bytes : found.row_stride;
    if (p->arranged_bytes)
        isa->arrange(spare, gemm->a_stride, found.data, found.row_stride, rows, count, p->quantized.flip);
}

/* `r` lies in the `index`-th GEMM. */
static void run_block(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r) {
    const kiln_dot_isa *isa = p->quantized.isa;
    const kiln_quantized_weights *w = &p->quantized.weights;
    int32_t *sums = (int32_t *)kiln_quantized_plan_spare(&p->quantized, call), *totals = sums + KILN_TILE_SUMS;
    kiln_int8_gemm gemm = {
        .rows = r.rows, .runs = w->runs, .steps = w->steps, .zero = kiln_quantized_zero(&p->quantized, call)};
    find_a(p, call, index, r.row, (char *)(totals + KILN_TILE_SUMS), &gemm);
    if (w->has_zeros) {
        gemm.panel = gemm.next = kiln_quantized_panel(&p->quantized, call, w->count, 0);
        gemm.padded_width = isa->lanes;
        gemm.sums = totals;
        isa->multiply(&gemm);
    }
    const bool conv = p->quantized.step->primitive == KILN_CONV;
    const int64_t matrix = kiln_matrix_index(p->quantized.step, index), end = r.column + r.width;
    gemm.sums = sums;
    for (int64_t column = r.column; column < end; column += isa->panel_width) {
        const int64_t width = kiln_min(end - column, isa->panel_width);
        gemm.panel = kiln_quantized_panel(&p->quantized, call, matrix, column);
        gemm.next = kiln_quantized_panel(&p->quantized, call, matrix, column + width < end ? column + width : r.column);
        gemm.padded_width = (width + isa->lanes - 1) & -isa->lanes;
        isa->multiply(&gemm);
        const kiln_rectangle result = {r.row + (conv ? 0 : index * p->shape.rows), r.rows,
                                       column + (conv ? index * p->shape.columns : 0), width};
        kiln_quantized_store(&p->quantized, call, result, sums, totals, isa->lanes);
    }
}

/* As run_block(), for any number of rows. */
static void run_rows(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r) {
    for (const int64_t end = r.row + r.rows; r.row < end; r.row += r.rows) {
        r.rows = kiln_min(end - r.row, p->max_rows);
        if (p->shape.padded_input)
            r.rows = kiln_min(r.rows, kiln_padded_input_pixels(&p->padded_input, p->quantized.step, r.row));
        run_block(p, call, index, r);
    }
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const gemm_plan *p = call->parameters;
    const int64_t pixels = p->quantized.step->output.shape[3];
    for (int64_t index = 0; index < p->shape.count; index++)
        run_rows(p, call, index, (kiln_rectangle){first * pixels, (end - first) * pixels, 0, p->shape.columns});
}

static void run_gemm(const kiln_cpu_arguments *call, size_t task) {
    const gemm_plan *p = call->parameters;
    const int64_t down = p->rows.tasks, across = p->panels.tasks, width = p->quantized.isa->panel_width;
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

static double gemm_seconds(const kiln_step *step, const kiln_capabilities *device) {
    const kiln_dot_isa *isa = kiln_dot_isa_at(device->architecture);
    const kiln_gemm_shape s = kiln_gemm_shape_of(step);
    const double columns = (double)kiln_round_up(s.columns, isa->lanes), depth = (double)s.depth;
    return (double)(s.count * s.rows) * columns * (depth * isa->seconds_per_multiply + KILN_COST_INT8_RESULT);
}

static void propose_gemm(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                         kiln_candidates *out) {
    if (!kiln_step_is_quantized(step) || kiln_quantized_is_depthwise(step)) return;
    kiln_candidates_offer(
        out, (kiln_candidate){self, .seconds = (float)(gemm_seconds(step, device) / device->compute_units)});
}

/* Threads divide the rows, unless the weights are the larger operand. */
static void choose_blocks(gemm_plan *p, int64_t threads) {
    const kiln_gemm_shape *s = &p->shape;
    const kiln_dot_isa *isa = p->quantized.isa;
    const int64_t tiles = kiln_ceil_div(s->rows, KILN_TILE_ROWS), panels = kiln_ceil_div(s->columns, isa->panel_width);
    const int64_t width = kiln_min(kiln_round_up(s->columns, isa->lanes), isa->panel_width);
    const int64_t most =
        kiln_min(KILN_TILE_SUMS / width, BLOCK_BYTES / (p->quantized.weights.runs * p->quantized.weights.steps * 4));
    int64_t down = kiln_ceil_div(tiles, kiln_max(most / KILN_TILE_ROWS, 1)), across = 1;
    if (s->count < threads) {
        if (s->rows < s->columns) across = kiln_min(panels, threads);
        if (across % threads) down = kiln_min(kiln_round_up(down, threads), tiles);
    }
    p->rows = (kiln_partition){tiles, down};
    p->panels = (kiln_partition){panels, across};
    p->max_rows = kiln_ceil_div(tiles, down) * KILN_TILE_ROWS;
}

static kiln_status prepare_gemm(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    gemm_plan p = {.mover = kiln_isa_of(device), .shape = kiln_gemm_shape_of(step)};
    KILN_TRY(kiln_quantized_plan_prepare(step, device, arena, &p.quantized, err));
    choose_blocks(&p, device->compute_units);
    const kiln_dot_isa *isa = p.quantized.isa;
    const int64_t depth = p.quantized.weights.steps * isa->group;
    int64_t quantized = p.max_rows * depth;
    if ((p.shape.padded_input = kiln_quantized_is_padded(step))) {
        KILN_TRY(kiln_padded_input_prepare(step, p.max_rows, arena, &p.padded_input, err));
        quantized = p.padded_input.floats;
    }
    quantized =
        kiln_round_up(quantized, KILN_ALIGNMENT) + KILN_ALIGNMENT; /* whole vectors are written, and whole words read */
    if (p.quantized.flip || isa->group != KILN_MAX_GROUP || (p.shape.in_place && depth != p.shape.depth))
        p.arranged_bytes = quantized * KILN_MAX_GROUP / isa->group;
    if (step->primitive == KILN_CONV)
        recipe->lines = (kiln_lines){run_lines, 1, gemm_seconds(step, device),
                                     (double)(p.quantized.weights.count * p.quantized.weights.matrix_bytes)};
    p.split = kiln_partition_items(p.shape.count * p.rows.tasks * p.panels.tasks, gemm_seconds(step, device), device);
    const int64_t spare = 2 * KILN_TILE_SUMS * (int64_t)sizeof(int32_t) + p.arranged_bytes +
                          (p.shape.in_place ? 0 : quantized * (int64_t)kiln_type_size(step->inputs[0].type));
    return kiln_quantized_plan_launch(&p.quantized, sizeof p, run_gemm, p.split.tasks, spare, device, arena, recipe,
                                      err);
}

const kiln_family kiln_cpu_conv_int8 = {"conv_codes", KILN_CONV, .plain = true, .propose = propose_gemm,
                                        .prepare = prepare_gemm};
const kiln_family kiln_cpu_matmul_int8 = {"matmul_codes", KILN_MATMUL, .plain = true, .propose = propose_gemm,
                                          .prepare = prepare_gemm};
