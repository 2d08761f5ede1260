#include "kernels/cpu/conv/outliers.h"

enum { ROWS_AT_ONCE = 4 * KILN_TILE_ROWS };

kiln_status kiln_direct_conv_prepare(const kiln_step *step, const kiln_isa *isa, kiln_arena *arena,
                                     kiln_direct_conv *out, kiln_error *err) {
    *out = (kiln_direct_conv){.step = step, .isa = isa, .shape = kiln_gemm_shape_of(step)};
    return kiln_epilogue_prepare(step, out->shape.columns, isa, arena, &out->epilogue, err);
}

static int64_t panel_floats(const kiln_direct_conv *direct) {
    return direct->packed ? 0 : direct->shape.depth * direct->isa->panel_width;
}

void kiln_direct_conv_bind(const kiln_direct_conv *direct, kiln_recipe *recipe) {
    kiln_recipe_launch *launch = &recipe->launches[recipe->launch_count - 1];
    launch->bindings[launch->binding_count++] =
        direct->packed ? (kiln_binding){.kind = KILN_BIND_PACK}
                       : (kiln_binding){.kind = KILN_BIND_VIEW, .index = 1, .any_alignment = true};
    const int64_t floats = panel_floats(direct) + ROWS_AT_ONCE * (direct->isa->panel_width + direct->shape.depth);
    const size_t bytes = kiln_epilogue_workspace(&direct->epilogue, floats);
    if (launch->workspace_bytes < bytes) launch->workspace_bytes = bytes;
}

static const float *find_panel(const kiln_direct_conv *direct, const kiln_cpu_arguments *call, kiln_panel panel,
                               float *room) {
    float *weights = call->buffers[direct->step->input_count + 1];
    if (direct->packed) return weights + panel.offset;
    const kiln_view *w = &direct->step->inputs[1];
    for (int64_t tap = 0, channels = w->shape[4]; tap * channels < direct->shape.depth; tap++) {
        const kiln_grid from = {weights + w->offset + kiln_axes_offset(w, 1, 4, tap), w->stride[4], w->stride[0]};
        kiln_panel_fill(direct->isa, panel, room + tap * channels * panel.padded_width, panel.padded_width, from,
                        channels);
    }
    return room;
}

void kiln_direct_conv_run(const kiln_direct_conv *direct, const kiln_cpu_arguments *call, const kiln_span *pixels,
                          int64_t count, kiln_span filters) {
    const kiln_isa *isa = direct->isa;
    const int64_t depth = direct->shape.depth;
    const kiln_gemm_a input = kiln_gemm_a_of(isa, direct->step, call, 0, 0);
    float *room = kiln_epilogue_spare(&direct->epilogue, call), *results = room + panel_floats(direct);
    const kiln_grid patches = kiln_grid_rows(results + ROWS_AT_ONCE * isa->panel_width, depth);
    for (int64_t filter = filters.first; filter < filters.end; filter += isa->panel_width) {
        const kiln_panel panel = kiln_panel_at(isa, depth, direct->shape.columns, filter);
        kiln_gemm gemm = {.b = find_panel(direct, call, panel, room), .depth = depth, .width = panel.width};
        for (const kiln_span *run = pixels; run < pixels + count; run++) {
            for (int64_t row = run->first; row < run->end; row += ROWS_AT_ONCE) {
                const kiln_rectangle r = {row, kiln_min(run->end - row, ROWS_AT_ONCE), filter, panel.width};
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
