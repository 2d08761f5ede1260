/* GEMM of f64 and of 32-bit integers. Each panel of B is packed as it is needed. */
#include "kernels/cpu/families.h"

#include <string.h>

enum { BAND = 8 * KILN_TILE_ROWS /* rows that are stored together */, LEAST_COLUMNS = 3 };

typedef struct other_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    kiln_expression expression;
    int64_t size, width; /* of an element, and of a panel */
    int64_t panels, bands;
    kiln_partition split; /* of each matrix's panels' bands */
} other_plan;

/* An operand's matrix in a batch, from the given element on. */
static kiln_grid matrix_at(const kiln_cpu_arguments *call, int input, int64_t batch, int64_t row, int64_t column) {
    const other_plan *p = call->parameters;
    const kiln_view *x = &p->step->inputs[input];
    const int64_t offset = kiln_axes_offset(x, 0, 2, batch) + row * x->stride[2] + column * x->stride[3];
    return (kiln_grid){(char *)kiln_view_data(call, p->step, input) + offset * p->size, x->stride[2], x->stride[3]};
}

static void run_other(const kiln_cpu_arguments *call, size_t task) {
    const other_plan *p = call->parameters;
    const kiln_view *a = &p->step->inputs[0];
    const int64_t height = a->shape[2], depth = a->shape[3], row_bytes = p->width * p->size;
    char *sums = (char *)call->workspace + p->expression.workspace_bytes;
    const kiln_grid panel = kiln_grid_rows(sums + BAND * row_bytes, p->width);
    const kiln_span items = kiln_partition_span(p->split, task);
    for (int64_t item = items.first; item < items.end; item++) {
        const int64_t batch = item / p->bands / p->panels, column = item / p->bands % p->panels * p->width;
        const int64_t first = item % p->bands * BAND, rows = kiln_min(height - first, BAND);
        const int64_t width = kiln_min(p->expression.columns - column, p->width);
        if (!first || item == items.first) {
            const kiln_grid b = matrix_at(call, 1, batch, 0, column);
            if (width < p->width) memset(panel.data, 0, (size_t)(depth * row_bytes));
            p->isa->move(&panel, &b, depth, width, p->size);
        }
        for (int64_t r = 0; r < rows; r += KILN_TILE_ROWS) {
            const kiln_grid tile = matrix_at(call, 0, batch, first + r, 0);
            p->isa->multiply_other(a->type == KILN_F64, &tile, rows - r, depth, panel.data, sums + r * row_bytes);
        }
        kiln_expression_run(&p->expression, call, (kiln_rectangle){batch * height + first, rows, column, width}, sums,
                            p->width);
    }
}

static kiln_status prepare_other(const kiln_candidate *candidate, const kiln_step *step,
                                 const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                 kiln_error *err) {
    (void)candidate;
    const kiln_view *a = &step->inputs[0];
    const int64_t columns = step->inputs[1].shape[3];
    other_plan p = {step, kiln_isa_of(device), .size = (int64_t)kiln_type_size(a->type)};
    KILN_TRY(kiln_expression_prepare(step, columns, p.isa, arena, &p.expression, err));
    p.width = 2 * p.isa->lanes * (int64_t)sizeof(float) / p.size;
    p.panels = kiln_ceil_div(columns, p.width);
    p.bands = kiln_ceil_div(a->shape[2], BAND);
    p.split =
        kiln_partition_items(kiln_axes_count(a, 0, 2) * p.panels * p.bands, kiln_vector_seconds(step) / 4, device);
    const size_t workspace = p.expression.workspace_bytes + (size_t)((BAND + a->shape[3]) * p.width * p.size);
    return kiln_add_launch(step, run_other, p.split.tasks, &p, sizeof p, workspace, arena, recipe, err);
}

static void propose_other(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                          kiln_candidates *out) {
    const kiln_view *b = &step->inputs[1];
    const double seconds = kiln_vector_seconds(step) / device->compute_units;
    if ((b->type == KILN_F64 || b->type == KILN_I32 || b->type == KILN_U32) && b->shape[2] &&
        b->shape[3] >= LEAST_COLUMNS)
        kiln_candidates_offer(out, (kiln_candidate){self, .seconds = (float)seconds});
}

const kiln_family kiln_cpu_matmul_other = {"matmul_other", KILN_MATMUL, .propose = propose_other,
                                           .prepare = prepare_other};
