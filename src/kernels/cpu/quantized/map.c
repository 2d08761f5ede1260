/* Maps that quantise, dequantise, requantise or add quantised tensors. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/quantized/requantize.h"

enum { FOLDED_WIDTH = 64, BLOCK_ELEMENTS = 16384, LEAST_ROWS = 16 };

typedef struct map_plan {
    kiln_requantizer requantizer;
    int64_t block_rows, block_width, blocks_across;
    kiln_partition split;
} map_plan;

static bool is_gathered(const kiln_requantizer *r) { return r->terms[KILN_TERM_IN]->column_stride != 1; }

/* Whether the elements follow each other in every operand, so that they can be cut into rows of any width. */
static bool can_fold(const kiln_requantizer *r) {
    const kiln_requantization *q = &r->formula;
    const int64_t width = r->rest.columns;
    return !r->terms[KILN_TERM_SCALES] && !r->terms[KILN_TERM_BIASES] &&
           (r->rest.rows == 1 || (q->out_stride == width && (is_gathered(r) || q->in_stride == width) &&
                                  (!q->addend_type || q->addend_stride == width)));
}

static void run_folded(const kiln_dot_isa *isa, kiln_requantization q, int64_t count) {
    const int64_t whole = count & -FOLDED_WIDTH;
    q.in_stride = q.addend_stride = q.out_stride = FOLDED_WIDTH;
    isa->requantize(&q, whole / FOLDED_WIDTH, FOLDED_WIDTH);
    q.in = (const char *)q.in + whole * (int64_t)kiln_type_size(q.in_type);
    q.out = (char *)q.out + whole * (int64_t)kiln_type_size(q.out_type);
    if (q.addend) q.addend = (const char *)q.addend + whole * (int64_t)kiln_type_size(q.addend_type);
    isa->requantize(&q, 1, count - whole);
}

static void run_map(const kiln_cpu_arguments *call, size_t task) {
    const map_plan *p = call->parameters;
    const kiln_expression *e = &p->requantizer.rest;
    const kiln_operand *source = p->requantizer.terms[KILN_TERM_IN];
    const kiln_span blocks = kiln_partition_span(p->split, task);
    for (int64_t block = blocks.first; block < blocks.end; block++) {
        kiln_rectangle r = {block / p->blocks_across * p->block_rows,
                            .column = block % p->blocks_across * p->block_width};
        r.rows = kiln_min(p->block_rows, e->rows - r.row);
        r.width = kiln_min(p->block_width, e->columns - r.column);
        kiln_requantization q;
        kiln_requantizer_locate(&p->requantizer, call, r, &q);
        if (is_gathered(&p->requantizer)) {
            const kiln_grid to = kiln_grid_rows(call->workspace, r.width),
                            from = {(void *)q.in, q.in_stride, source->column_stride};
            e->isa->move(&to, &from, r.rows, r.width, source->size);
            q.in = to.data;
            q.in_stride = to.row_stride;
        }
        if (can_fold(&p->requantizer) && (r.rows == 1 || r.width == e->columns))
            run_folded(p->requantizer.isa, q, r.rows * r.width);
        else
            p->requantizer.isa->requantize(&q, r.rows, r.width);
    }
}

static void propose_map(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                        kiln_candidates *out) {
    bool is_quantized = false;
    for (int i = 0; i <= step->input_count; i++) is_quantized |= kiln_is_quantized(kiln_step_view(step, i)->type);
    if (!is_quantized || step->instruction_count == 1) return;
    kiln_arena arena = {0};
    kiln_requantizer r;
    if (!kiln_requantizer_prepare(step, 0, device, &arena, &r, NULL) && r.direct &&
        (r.rest.columns >= r.isa->lanes / 2 || can_fold(&r)))
        kiln_candidates_offer(
            out, (kiln_candidate){self, .seconds = (float)(kiln_vector_seconds(step) / device->compute_units)});
    kiln_arena_free(&arena);
}

static kiln_status prepare_map(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                               kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    map_plan p;
    KILN_TRY(kiln_requantizer_prepare(step, 0, device, arena, &p.requantizer, err));
    const kiln_expression *e = &p.requantizer.rest;
    p.block_width = kiln_min(e->columns, BLOCK_ELEMENTS / kiln_min(e->rows, LEAST_ROWS) & -FOLDED_WIDTH);
    p.block_rows = BLOCK_ELEMENTS / p.block_width;
    p.blocks_across = kiln_ceil_div(e->columns, p.block_width);
    p.split = kiln_partition_items(kiln_ceil_div(e->rows, p.block_rows) * p.blocks_across,
                                   KILN_COST_INT8_MAP * (double)e->rows * (double)e->columns, device);
    return kiln_add_launch(step, run_map, p.split.tasks, &p, sizeof p, BLOCK_ELEMENTS * sizeof(float), arena, recipe,
                           err);
}

const kiln_family kiln_cpu_map_int8 = {"map_codes", KILN_MAP, .propose = propose_map, .prepare = prepare_map};
