/* Attention, a panel of queries at a time, so that the scores never leave the cache. All is transposed: with a query in
 * each lane, softmax never looks across a vector, and the scores are already packed for the second product. */
#include "kernels/cpu/families.h"
#include "kernels/cpu/panels.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES, MASK };

typedef struct attention_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    int64_t queries, keys, depth, width;
    int64_t panels, values_stride;
    int64_t values_at, scores_at, staging_at; /* in the workspace, after the keys */
    float scale[KILN_MAX_LANES];
    kiln_split split;
} attention_plan;

static kiln_grid matrix_of(const attention_plan *p, const kiln_host_call *call, int index, int64_t head) {
    const kiln_view *x = kiln_step_view(p->step, index);
    return (kiln_grid){(float *)call->buffers[index] + x->offset + kiln_axes_offset(x, 0, 2, head), x->stride[2],
                       x->stride[3]};
}

static kiln_grid transposed(kiln_grid matrix) {
    return (kiln_grid){matrix.data, matrix.column_stride, matrix.row_stride};
}

static void copy_head(const attention_plan *p, const kiln_host_call *call, int64_t head) {
    const kiln_grid keys = matrix_of(p, call, KEYS, head), values = transposed(matrix_of(p, call, VALUES, head));
    const kiln_grid keys_copy = kiln_grid_rows(call->workspace, p->depth);
    const kiln_grid values_copy = kiln_grid_rows((float *)call->workspace + p->values_at, p->values_stride);
    p->isa->move(&keys_copy, &keys, p->keys, p->depth, sizeof(float));
    p->isa->move(&values_copy, &values, p->width, p->keys, sizeof(float));
}

static void find_scores(const attention_plan *p, const kiln_host_call *call, int64_t head, kiln_panel panel) {
    float *workspace = call->workspace, *queries = workspace + p->staging_at, *scores = workspace + p->scores_at;
    const int64_t stride = panel.padded_width;
    kiln_panel_fill(p->isa, panel, queries, stride, transposed(matrix_of(p, call, QUERIES, head)), p->depth);
    kiln_sink sink = {scores, stride, 1, {{KILN_STAGE_MUL, p->scale}}};
    if (p->step->operand_count > MASK) {
        kiln_panel_fill(p->isa, panel, scores, stride, transposed(matrix_of(p, call, MASK, head)), p->keys);
        sink.stages[sink.stage_count++] = (kiln_stage){KILN_STAGE_ADD_MATRIX, scores, stride, 1};
    }
    p->isa->multiply(&(kiln_product){workspace, queries, p->depth, p->keys, p->depth, stride}, &sink);
}

static void weigh_values(const attention_plan *p, const kiln_host_call *call, int64_t head, kiln_panel panel) {
    float *workspace = call->workspace, *result = workspace + p->staging_at, *scores = workspace + p->scores_at;
    float scales[KILN_MAX_PANEL_WIDTH];
    const int64_t stride = panel.padded_width;
    p->isa->softmax_panel(scores, p->keys, stride, scales);
    const kiln_sink sink = {result, stride, 1, {{KILN_STAGE_MUL, scales, 0, 1}}};
    p->isa->multiply(&(kiln_product){workspace + p->values_at, scores, p->values_stride, p->width, p->keys, stride},
                     &sink);
    for (int64_t query = 0; query < panel.width && p->step->attention.zero_nan_rows; query++)
        for (int64_t e = 0; isnan(scales[query]) && e < p->width; e++) result[e * stride + query] = 0;
    kiln_grid output = matrix_of(p, call, p->step->input_count, head);
    output.data = (float *)output.data + panel.column * output.row_stride;
    p->isa->move(&output, &(kiln_grid){result, 1, stride}, panel.width, p->width, sizeof(float));
}

static void run_attention(const kiln_host_call *call, size_t task) {
    const attention_plan *p = call->parameters;
    const kiln_span panels = kiln_split_span(p->split, task);
    for (int64_t i = panels.first; i < panels.end; i++) {
        const kiln_panel panel = kiln_panel_at(p->isa, 0, p->queries, i % p->panels * p->isa->panel_width);
        if (i == panels.first || !panel.column) copy_head(p, call, i / p->panels);
        find_scores(p, call, i / p->panels, panel);
        weigh_values(p, call, i / p->panels, panel);
    }
}

static kiln_status prepare_attention(const kiln_candidate *candidate, const kiln_step *step,
                                     const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                     kiln_error *err) {
    (void)candidate;
    const kiln_view *q = &step->inputs[QUERIES], *v = &step->inputs[VALUES];
    attention_plan p = {step, kiln_isa_for(device, q->shape[2]), q->shape[2], v->shape[2], q->shape[3], v->shape[3]};
    for (int i = 0; i < KILN_MAX_LANES; i++) p.scale[i] = (float)step->attention.scale;
    p.panels = kiln_ceil_div(p.queries, p.isa->panel_width);
    p.values_stride = kiln_round_up(p.keys, KILN_MAX_LANES) | KILN_MAX_LANES; /* an odd number of cache lines */
    p.values_at = kiln_round_up(p.keys * p.depth, KILN_MAX_LANES);
    p.scores_at = p.values_at + p.width * p.values_stride;
    p.staging_at = p.scores_at + p.keys * p.isa->panel_width;
    const int64_t heads = q->shape[0] * q->shape[1], threads = device->compute_units;
    const int64_t floats = p.staging_at + kiln_max(p.depth, p.width) * p.isa->panel_width;
    p.split = kiln_split_items(heads * p.panels, kiln_vector_seconds(step), device);
    /* A head that one task has to itself is copied only once. */
    if (heads >= 2 * threads) p.split.tasks = kiln_min(p.split.tasks, kiln_round_up(heads, threads));
    return kiln_add_launch(step, run_attention, p.split.tasks, &p, sizeof p, (size_t)floats * sizeof(float), arena,
                           recipe, err);
}

const kiln_family kiln_cpu_attention_fused = {"attention_fused", KILN_ATTENTION, .propose = kiln_propose_vector,
                                              .prepare = prepare_attention};
