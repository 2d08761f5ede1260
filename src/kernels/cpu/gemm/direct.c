#include "kernels/cpu/gemm/direct.h"

enum { ROWS_AT_ONCE = 4 * KILN_TILE_ROWS };

kiln_status kiln_direct_gemm_prepare(const kiln_step *step, const kiln_isa *isa, kiln_arena *arena,
                                     kiln_direct_gemm *out, kiln_error *err) {
    *out = (kiln_direct_gemm){.step = step, .isa = isa, .shape = kiln_gemm_shape_of(step)};
    out->shape.weights = kiln_weights_of(step, isa, false);
    return kiln_epilogue_prepare(step, step->inputs[1].shape[step->primitive == KILN_CONV ? 0 : 3], isa, arena,
                                 &out->epilogue, err);
}

static int64_t panel_floats(const kiln_direct_gemm *direct) {
    return direct->packed ? 0 : direct->shape.depth * direct->isa->panel_width;
}

void kiln_direct_gemm_bind(const kiln_direct_gemm *direct, kiln_recipe *recipe) {
    kiln_recipe_launch *launch = &recipe->launches[recipe->launch_count - 1];
    launch->bindings[launch->binding_count++] =
        direct->packed ? (kiln_binding){.kind = KILN_BIND_PACK}
                       : (kiln_binding){.kind = KILN_BIND_VIEW, .index = 1, .any_alignment = true};
    const int64_t floats = panel_floats(direct) + ROWS_AT_ONCE * (direct->isa->panel_width + direct->shape.depth);
    const size_t bytes = kiln_epilogue_workspace(&direct->epilogue, floats);
    if (launch->workspace_bytes < bytes) launch->workspace_bytes = bytes;
}

static const float *find_panel(const kiln_direct_gemm *direct, const kiln_cpu_arguments *call, int64_t index,
                               kiln_panel panel, float *room) {
    const kiln_weights *w = &direct->shape.weights;
    const float *weights = call->buffers[direct->step->input_count + 1];
    const int64_t matrix = kiln_matrix_index(direct->step, index);
    if (direct->packed) return weights + kiln_weights_offset(w, matrix) + panel.offset;
    kiln_weights_fill(direct->step, w, weights, matrix, panel, (kiln_span){0, w->depth}, room);
    return room;
}

void kiln_direct_gemm_run(const kiln_direct_gemm *direct, const kiln_cpu_arguments *call, int64_t index,
                          const kiln_span *rows, int64_t count, kiln_span columns) {
    const kiln_isa *isa = direct->isa;
    const int64_t depth = direct->shape.depth;
    const kiln_gemm_a input = kiln_gemm_a_of(isa, direct->step, call, index, 0);
    float *room = kiln_epilogue_spare(&direct->epilogue, call), *results = room + panel_floats(direct);
    const kiln_grid patches = kiln_grid_rows(results + ROWS_AT_ONCE * isa->panel_width, depth);
    for (int64_t column = columns.first; column < columns.end; column += isa->panel_width) {
        const kiln_panel panel = kiln_panel_at(isa, depth, direct->shape.columns, column);
        kiln_gemm gemm = {.b = find_panel(direct, call, index, panel, room), .depth = depth, .width = panel.width};
        for (const kiln_span *run = rows; run < rows + count; run++) {
            for (int64_t row = run->first; row < run->end; row += ROWS_AT_ONCE) {
                const kiln_rectangle own = {row, kiln_min(run->end - row, ROWS_AT_ONCE), column, panel.width};
                const kiln_rectangle r = kiln_gemm_result(direct->step, &direct->shape, index, own);
                const kiln_grid a =
                    kiln_find_rows(&input, &direct->shape, (kiln_rectangle){row, r.rows, 0, depth}, patches);
                kiln_tile_epilogue post;
                kiln_epilogue_begin(&direct->epilogue, call, r, results, &post);
                gemm.a = a.data;
                gemm.a_stride = a.row_stride;
                gemm.rows = r.rows;
                isa->multiply(&gemm, &post);
                kiln_epilogue_end(&direct->epilogue, call, r, results);
            }
        }
    }
}
