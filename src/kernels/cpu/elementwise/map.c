#include "kernels/cpu/families.h"

enum { BLOCK_ELEMENTS = 8192, BLOCK_ROWS = 16 };

typedef struct map_plan {
    kiln_expression expression;
    int64_t block_rows, block_width, blocks_across;
    kiln_partition split;
    int64_t lines;
} map_plan;

static void run_map(const kiln_cpu_arguments *call, size_t task) {
    const map_plan *p = call->parameters;
    const kiln_span blocks = kiln_partition_span(p->split, task);
    /* Short rows are read in order anyway, and one strip lays out its broadcast operands only once. */
    const bool as_one = p->expression.columns <= p->expression.chunk_width && !p->expression.transposes;
    for (int64_t block = blocks.first, count = as_one ? blocks.end - block : 1; block < blocks.end; block += count) {
        kiln_rectangle r = {.row = block / p->blocks_across * p->block_rows,
                            .column = block % p->blocks_across * p->block_width};
        r.rows = kiln_min(count * p->block_rows, p->expression.rows - r.row);
        r.width = kiln_min(p->block_width, p->expression.columns - r.column);
        kiln_expression_run(&p->expression, call, r, NULL, 0);
    }
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const map_plan *p = call->parameters;
    const kiln_expression *e = &p->expression;
    const int64_t rows = e->rows / p->lines;
    const kiln_rectangle r = {first * rows, (end - first) * rows, 0, e->columns}, part = {0, 1, first, end - first};
    kiln_expression_run(e, call, rows ? r : part, NULL, 0);
}

/* Whether the output's first axis is still the outermost in the expression. */
static bool keeps_lines(const kiln_view *output, const kiln_expression *e) {
    if (output->rank < 2) return output->rank == 1;
    return output->stride[0] > 0 && e->rows % output->shape[0] == 0 &&
           e->row_shape[0] * e->operands->row_strides[0] == output->shape[0] * output->stride[0];
}

static kiln_status prepare_map(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                               kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    map_plan p;
    KILN_TRY(kiln_expression_prepare(step, 0, kiln_isa_of(device), arena, &p.expression, err));
    const kiln_expression *e = &p.expression;
    p.block_width = kiln_min(e->columns, BLOCK_ELEMENTS);
    p.block_rows = kiln_round_up(BLOCK_ELEMENTS / p.block_width, BLOCK_ROWS);
    p.blocks_across = kiln_ceil_div(e->columns, p.block_width);
    p.split = kiln_partition_items(kiln_ceil_div(e->rows, p.block_rows) * p.blocks_across, kiln_plain_seconds(step) / 8,
                                   device);
    p.lines = step->output.shape[0];
    if (keeps_lines(&step->output, e)) recipe->lines = (kiln_lines){run_lines, 1, kiln_vector_seconds(step)};
    return kiln_add_launch(step, run_map, p.split.tasks, &p, sizeof p, e->workspace_bytes, arena, recipe, err);
}

const kiln_family kiln_cpu_map_plain = {"map_plain", KILN_MAP, .plain = true, .propose = kiln_propose_plain,
                                        .prepare = prepare_map};
