/* Softmax and the norms on f32, a few rows at a time. */
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/panels.h"
#include "kernels/cpu/layers.h"

enum {
    BLOCK_FLOATS = 2048,
    ACROSS_ROWS = 16, /* transposed rows share their cache lines */
    MAX_BLOCK_FLOATS = 1 << 20,
    MAX_PLANES = 2048, /* that are summed in single precision */
};

typedef struct normalize_plan {
    const kiln_step *step;
    kiln_view input; /* of rank 2 or more */
    int64_t block_rows;
    kiln_epilogue epilogue;
    kiln_partition split;
} normalize_plan;

static void run_block(const normalize_plan *p, const kiln_cpu_arguments *call, kiln_rectangle r) {
    const kiln_view *x = &p->input;
    const kiln_isa *isa = p->epilogue.rest.isa;
    const int last = x->rank - 1;
    float *spare = kiln_epilogue_spare(&p->epilogue, call);
    kiln_grid in = {(float *)call->buffers[0] + x->offset + kiln_axes_offset(x, 0, last, r.row), x->stride[last - 1],
                    x->stride[last]};
    if (!kiln_view_is_unit(x, last)) {
        const kiln_grid copy = kiln_grid_rows(spare, r.width);
        isa->move(&copy, &in, r.rows, r.width, sizeof *spare);
        in = copy;
        spare += r.rows * r.width;
    }
    kiln_tile_epilogue post;
    kiln_epilogue_begin(&p->epilogue, call, r, spare, &post);
    isa->normalize(p->step->normalize.kind, (float)p->step->normalize.epsilon, in.data, in.row_stride, r.rows, r.width,
                   &post);
    kiln_epilogue_end(&p->epilogue, call, r, spare);
}

static void run_normalize(const kiln_cpu_arguments *call, size_t task) {
    const normalize_plan *p = call->parameters;
    const int64_t run = p->input.shape[p->input.rank - 2];
    const kiln_span rows = kiln_partition_span(p->split, task);
    for (kiln_rectangle r = {.row = rows.first, .width = p->epilogue.rest.columns}; r.row < rows.end; r.row += r.rows) {
        r.rows = kiln_min(kiln_min(p->block_rows, rows.end - r.row), run - r.row % run);
        run_block(p, call, r);
    }
}

/* A softmax over NCHW channels, or along very short rows, is computed with a row in each lane. */
static void run_planes(const kiln_cpu_arguments *call, size_t task) {
    const normalize_plan *p = call->parameters;
    const kiln_isa *isa = p->epilogue.rest.isa;
    const kiln_view *x = &p->step->inputs[0], *y = &p->step->output;
    const int last = x->rank - 1;
    const int64_t channels = x->shape[last], panels = kiln_ceil_div(x->shape[last - 1], isa->panel_width);
    const kiln_span span = kiln_partition_span(p->split, task);
    float *copy = call->workspace, scales[KILN_MAX_PANEL_WIDTH];
    for (int64_t i = span.first; i < span.end; i++) {
        const kiln_panel panel = kiln_panel_at(isa, 0, x->shape[last - 1], i % panels * isa->panel_width);
        const int64_t stride = panel.padded_width;
        float *in = (float *)call->buffers[0] + x->offset + kiln_axes_offset(x, 0, last - 1, i / panels);
        float *out = (float *)call->buffers[1] + y->offset + kiln_axes_offset(y, 0, last - 1, i / panels);
        kiln_panel_fill(isa, panel, copy, stride, (kiln_grid){in, x->stride[last], x->stride[last - 1]}, channels);
        isa->softmax_panel(copy, channels, stride, scales);
        for (float *row = copy; row < copy + channels * stride; row += stride)
            kiln_multiply_by(isa, row, scales, 1, row, stride);
        isa->move(&(kiln_grid){out + panel.column * y->stride[last - 1], y->stride[last], y->stride[last - 1]},
                  &(kiln_grid){copy, stride, 1}, channels, panel.width, sizeof *copy);
    }
}

static bool is_softmax_of_planes(const kiln_step *step) {
    const kiln_view *x = &step->inputs[0];
    const int axis = x->rank - 2;
    const bool only_stores =
        step->instruction_count <= 1 && step->output.type == KILN_F32 && step->output.rank == x->rank;
    return step->normalize.kind == KILN_SOFTMAX && only_stores && step->input_count == 1 && axis >= 0 &&
           x->shape[axis] >= ACROSS_ROWS && x->shape[axis + 1] <= (x->stride[axis] == 1 ? MAX_PLANES : KILN_MAX_LANES);
}

static kiln_status prepare_planes(const kiln_step *step, const kiln_capabilities *device, kiln_arena *arena,
                                  kiln_recipe *recipe, kiln_error *err) {
    const kiln_view *x = &step->inputs[0];
    const kiln_isa *isa = kiln_isa_of(device);
    const int64_t panels = kiln_axes_count(x, 0, x->rank - 2) * kiln_ceil_div(x->shape[x->rank - 2], isa->panel_width);
    const normalize_plan p = {step, .epilogue.rest.isa = isa,
                              .split = kiln_partition_items(panels, 2 * kiln_vector_seconds(step), device)};
    const size_t workspace = (size_t)(x->shape[x->rank - 1] * isa->panel_width) * sizeof(float);
    return kiln_add_launch(step, run_planes, p.split.tasks, &p, sizeof p, workspace, arena, recipe, err);
}

static kiln_status prepare_normalize(const kiln_candidate *candidate, const kiln_step *step,
                                     const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                     kiln_error *err) {
    (void)candidate;
    if (is_softmax_of_planes(step)) return prepare_planes(step, device, arena, recipe, err);
    normalize_plan p = {step, step->inputs[0]};
    kiln_view *x = &p.input;
    const int64_t columns = x->shape[x->rank - 1];
    if (!kiln_views_join_axes(&x, 1, 0, x->rank - 1))
        *x = (kiln_view){.rank = 2, .offset = x->offset, .shape = {1, columns}, .stride = {0, x->stride[0]}};
    KILN_TRY(kiln_epilogue_prepare(step, columns, kiln_isa_for(device, kiln_min(columns, KILN_MAX_LANES)), arena,
                                   &p.epilogue, err));
    p.block_rows = kiln_ceil_div(BLOCK_FLOATS, columns);
    p.split = kiln_partition_items(p.epilogue.rest.rows, 4 * kiln_vector_seconds(step), device);
    if (!kiln_view_is_unit(x, x->rank - 1)) {
        p.block_rows = kiln_max(p.block_rows, kiln_min(ACROSS_ROWS, MAX_BLOCK_FLOATS / columns));
        p.split.tasks = kiln_min(p.split.tasks, kiln_max(p.epilogue.rest.rows / ACROSS_ROWS, device->compute_units));
    }
    const int64_t tiles = !kiln_view_is_unit(x, x->rank - 1) + !p.epilogue.direct;
    const size_t workspace = kiln_epilogue_workspace(&p.epilogue, tiles * p.block_rows * columns);
    return kiln_add_launch(step, run_normalize, p.split.tasks, &p, sizeof p, workspace, arena, recipe, err);
}

const kiln_family kiln_cpu_normalize_vector = {"normalize_vector", KILN_NORMALIZE, .propose = kiln_propose_vector,
                                               .prepare = prepare_normalize};
