/* Attention, a block of queries at a time, so that the scores never leave the cache. A worker packs the keys and values
 * of the head that it is working on. */
#include "kernels/cpu/families.h"
#include "kernels/cpu/panels.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES, MASK };
enum { SCORE_FLOATS = 32 * 1024, MAX_BLOCK_ROWS = 8 * KILN_TILE_ROWS };

typedef struct attention_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    int64_t queries, keys, depth, width;
    int64_t block_rows, blocks, score_stride; /* blocks of one head */
    int64_t values_at, scores_at, staging_at; /* in the workspace, after the keys */
    float scale[KILN_MAX_LANES];
    kiln_split split;
} attention_plan;

static kiln_grid matrix_of(const attention_plan *p, const kiln_host_call *call, int index, int64_t head, int64_t row) {
    const kiln_view *x = kiln_step_view(p->step, index);
    float *data = (float *)call->buffers[index] + x->offset + kiln_axes_offset(x, 0, 2, head) + row * x->stride[2];
    return (kiln_grid){data, x->stride[2], x->shape[3] > 1 ? x->stride[3] : 1};
}

static void pack(const kiln_isa *isa, kiln_grid matrix, int64_t depth, int64_t columns, float *packed) {
    for (int64_t column = 0; column < columns; column += isa->panel_width) {
        const kiln_panel panel = kiln_panel_at(isa, depth, columns, column);
        kiln_panel_fill(isa, panel, packed + panel.offset, panel.padded_width, matrix, depth);
    }
}

static void multiply(const kiln_isa *isa, kiln_grid a, int64_t rows, const float *packed, int64_t depth,
                     int64_t columns, const kiln_sink *sink) {
    for (int64_t column = 0; column < columns; column += isa->panel_width) {
        const kiln_panel panel = kiln_panel_at(isa, depth, columns, column);
        isa->multiply(&(kiln_product){a.data, packed + panel.offset, a.row_stride, rows, depth, panel.width, column},
                      sink);
    }
}

/* `from` itself if its rows are contiguous; else `spare`, with a copy. */
static kiln_grid with_contiguous_rows(const kiln_isa *isa, kiln_grid from, int64_t rows, int64_t width,
                                      kiln_grid spare) {
    if (from.column_stride == 1) return from;
    isa->move(&spare, &from, rows, width, sizeof(float));
    return spare;
}

static void run_block(const attention_plan *p, const kiln_host_call *call, int64_t head, int64_t row) {
    const kiln_isa *isa = p->isa;
    const int64_t rows = kiln_min(p->block_rows, p->queries - row);
    float *workspace = call->workspace, *staging = workspace + p->staging_at;
    const kiln_grid scores = kiln_grid_rows(workspace + p->scores_at, p->score_stride);
    const kiln_grid queries = with_contiguous_rows(isa, matrix_of(p, call, QUERIES, head, row), rows, p->depth,
                                                   kiln_grid_rows(staging, p->depth));
    kiln_sink sink = {scores.data, scores.row_stride, 1, {{KILN_STAGE_MUL, p->scale}}};
    if (p->step->operand_count > MASK) {
        const kiln_grid mask = with_contiguous_rows(isa, matrix_of(p, call, MASK, head, row), rows, p->keys, scores);
        sink.stages[sink.stage_count++] = (kiln_stage){KILN_STAGE_ADD_MATRIX, mask.data, mask.row_stride, 1};
    }
    multiply(isa, queries, rows, workspace, p->depth, p->keys, &sink);
    for (int64_t r = 0; r < rows; r++) {
        float *line = sink.out + r * sink.row_stride;
        isa->normalize(KILN_SOFTMAX, 0, line, line, p->keys);
        if (p->step->attention.zero_nan_rows && isnan(line[0])) memset(line, 0, (size_t)p->keys * sizeof *line);
    }
    const kiln_grid output = matrix_of(p, call, p->step->input_count, head, row);
    const kiln_grid result = output.column_stride == 1 ? output : kiln_grid_rows(staging, p->width);
    sink.out = result.data;
    sink.row_stride = result.row_stride;
    sink.stage_count = 0;
    multiply(isa, scores, rows, workspace + p->values_at, p->keys, p->width, &sink);
    if (result.data != output.data) isa->move(&output, &result, rows, p->width, sizeof(float));
}

static void run_attention(const kiln_host_call *call, size_t task) {
    const attention_plan *p = call->parameters;
    const kiln_span blocks = kiln_split_span(p->split, task);
    for (int64_t block = blocks.first; block < blocks.end; block++) {
        const int64_t head = block / p->blocks;
        if (block == blocks.first || block % p->blocks == 0) {
            const kiln_grid keys = matrix_of(p, call, KEYS, head, 0);
            pack(p->isa, (kiln_grid){keys.data, keys.column_stride, keys.row_stride}, p->depth, p->keys,
                 call->workspace);
            pack(p->isa, matrix_of(p, call, VALUES, head, 0), p->keys, p->width,
                 (float *)call->workspace + p->values_at);
        }
        run_block(p, call, head, block % p->blocks * p->block_rows);
    }
}

static kiln_status prepare_attention(const kiln_candidate *candidate, const kiln_step *step,
                                     const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                     kiln_error *err) {
    (void)candidate;
    const kiln_view *q = &step->inputs[QUERIES], *v = &step->inputs[VALUES];
    attention_plan p = {step, kiln_isa_of(device), q->shape[2], v->shape[2], q->shape[3], v->shape[3]};
    for (int i = 0; i < KILN_MAX_LANES; i++) p.scale[i] = (float)step->attention.scale;
    p.block_rows = kiln_min(kiln_round_up(kiln_ceil_div(SCORE_FLOATS, p.keys), KILN_TILE_ROWS), MAX_BLOCK_ROWS);
    p.blocks = kiln_ceil_div(p.queries, p.block_rows);
    p.score_stride = kiln_round_up(p.keys, KILN_MAX_LANES) | KILN_MAX_LANES;
    p.values_at = kiln_packed_count(p.isa, p.depth, p.keys);
    p.scores_at = p.values_at + kiln_packed_count(p.isa, p.keys, p.width);
    p.staging_at = p.scores_at + p.block_rows * p.score_stride;
    const int64_t heads = q->shape[0] * q->shape[1], floats = p.staging_at + p.block_rows * kiln_max(p.depth, p.width);
    p.split = kiln_split_items(heads * p.blocks, kiln_vector_seconds(step), device);
    /* Whole heads are packed only once. */
    if (heads >= 2 * (int64_t)device->compute_units) p.split.tasks = kiln_min(p.split.tasks, heads);
    return kiln_add_launch(step, run_attention, p.split.tasks, &p, sizeof p, (size_t)floats * sizeof(float), arena,
                           recipe, err);
}

const kiln_family kiln_cpu_attention_fused = {"attention_fused", KILN_ATTENTION, .propose = kiln_propose_vector,
                                              .prepare = prepare_attention};
