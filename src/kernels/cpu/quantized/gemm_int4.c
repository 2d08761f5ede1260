/* Matmul with int4 weights, which are dequantised as they are used. A few rows each read all the weights. For more, a
 * dequantised tile of the weights is the A of an ordinary GEMM, and the input's rows are its packed B. */
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/panels.h"
#include "kernels/cpu/layers.h"

enum { FACTORS, BYTES, SCALES, SHIFTS, OUTPUT };
enum {
    FEW_ROWS = 4,
    TILE_COLUMNS = 8 * KILN_TILE_ROWS,
    SLICE_BYTES = 128,
    TILE_PITCH = 2 * SLICE_BYTES + KILN_MAX_LANES
};

typedef struct int4_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    int64_t rows, columns, bytes, blocks; /* the last two are of a column */
    kiln_partition split;                 /* of the columns, by TILE_COLUMNS */
} int4_plan;

static kiln_int4_weights column_at(const int4_plan *p, const kiln_cpu_arguments *call, int64_t column) {
    const float *shifts = kiln_view_data(call, p->step, SHIFTS);
    const bool each = p->step->inputs[SHIFTS].rank;
    return (kiln_int4_weights){(const uint8_t *)kiln_view_data(call, p->step, BYTES) + column * p->bytes,
                               (const float *)kiln_view_data(call, p->step, SCALES) + column * p->blocks,
                               each ? shifts + column * p->blocks : NULL, each ? 0 : *shifts, p->bytes / p->blocks};
}

static void multiply_few(const int4_plan *p, const kiln_cpu_arguments *call, kiln_span columns, kiln_panel panel) {
    const float *x = kiln_view_data(call, p->step, FACTORS);
    float *out = kiln_view_data(call, p->step, OUTPUT);
    const kiln_int4_weights weights = column_at(p, call, columns.first);
    for (int64_t row = panel.column; row < panel.column + panel.width; row++)
        p->isa->layers->dot_int4(&weights, columns.end - columns.first, p->bytes, x + row * 2 * p->bytes,
                                 out + row * p->columns + columns.first);
}

/* Each slice of K has the factors for the bytes' low halves, and then for their high halves. */
static void pack_rows(const int4_plan *p, const kiln_cpu_arguments *call, kiln_panel panel, float *packed) {
    float *x = kiln_view_data(call, p->step, FACTORS);
    for (int64_t first = 0; first < p->bytes; first += SLICE_BYTES) {
        const int64_t count = kiln_min(SLICE_BYTES, p->bytes - first);
        for (int high = 0; high < 2; high++, packed += count * panel.padded_width)
            kiln_panel_fill(p->isa, panel, packed, panel.padded_width,
                            (kiln_grid){x + high * p->bytes + first, 1, 2 * p->bytes}, count);
    }
}

static void multiply_panel(const int4_plan *p, const kiln_cpu_arguments *call, kiln_span columns, kiln_panel panel) {
    float *tile = call->workspace, *sums = tile + TILE_COLUMNS * TILE_PITCH;
    const float *packed = sums + TILE_COLUMNS * KILN_MAX_PANEL_WIDTH;
    const int64_t count = columns.end - columns.first, stride = panel.padded_width;
    const kiln_int4_weights weights = column_at(p, call, columns.first);
    kiln_tile_epilogue post = {sums, stride, .ops = {{KILN_EPILOGUE_ADD_MATRIX, sums, stride, 1}}};
    for (int64_t first = 0; first < p->bytes; first += SLICE_BYTES, post.op_count = 1) {
        const int64_t end = kiln_min(first + SLICE_BYTES, p->bytes);
        p->isa->layers->expand_int4(&weights, count, p->bytes, first, end, tile, TILE_PITCH);
        p->isa->multiply(&(kiln_gemm){tile, packed + 2 * first * stride, TILE_PITCH, count, 2 * (end - first), stride},
                         &post);
    }
    float *out = (float *)kiln_view_data(call, p->step, OUTPUT) + panel.column * p->columns + columns.first;
    p->isa->move(&(kiln_grid){out, p->columns, 1}, &(kiln_grid){sums, 1, stride}, panel.width, count, sizeof *out);
}

static void run_int4(const kiln_cpu_arguments *call, size_t task) {
    const int4_plan *p = call->parameters;
    const kiln_span tiles = kiln_partition_span(p->split, task);
    for (int64_t row = 0; row < p->rows; row += p->isa->panel_width) {
        const kiln_panel panel = kiln_panel_at(p->isa, 0, p->rows, row);
        if (panel.width > FEW_ROWS)
            pack_rows(p, call, panel, (float *)call->workspace + TILE_COLUMNS * (TILE_PITCH + KILN_MAX_PANEL_WIDTH));
        for (int64_t tile = tiles.first; tile < tiles.end; tile++) {
            const kiln_span columns = {tile * TILE_COLUMNS, kiln_min((tile + 1) * TILE_COLUMNS, p->columns)};
            if (panel.width > FEW_ROWS)
                multiply_panel(p, call, columns, panel);
            else
                multiply_few(p, call, columns, panel);
        }
    }
}

static kiln_status prepare_int4(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    int4_plan p = {step,
                   kiln_isa_of(device),
                   step->output.shape[0],
                   step->output.shape[1],
                   step->inputs[BYTES].shape[1],
                   step->inputs[SCALES].shape[1]};
    p.split = kiln_partition_items(kiln_ceil_div(p.columns, TILE_COLUMNS), kiln_vector_seconds(step) / 4, device);
    int64_t floats = 0;
    if (p.rows > FEW_ROWS) {
        p.split.tasks = kiln_min(p.split.tasks, device->compute_units); /* each packs the rows for itself */
        floats = TILE_COLUMNS * (TILE_PITCH + KILN_MAX_PANEL_WIDTH) + 2 * p.bytes * p.isa->panel_width;
    }
    return kiln_add_launch(step, run_int4, p.split.tasks, &p, sizeof p, (size_t)floats * sizeof(float), arena, recipe,
                           err);
}

const kiln_family kiln_cpu_matmul_int4 = {"matmul_nibbles", KILN_CALL, .plain = true, .prepare = prepare_int4};
