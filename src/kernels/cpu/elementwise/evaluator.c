#include "kernels/cpu/elementwise/evaluator.h"

#include "kernels/cpu/axes.h"
#include "kernels/cpu/elementwise/bytecode.h"

#include <stdlib.h>
#include <string.h>

enum {
    WORTHWHILE_CHUNK = 512, /* elements */
    MIN_COLUMN_RUN = 12,
    TRANSPOSING_ROWS = 16, /* this many floats fill a cache line of a transposed operand; more only crowd the cache */
    LONG_ROW = 192,        /* it is cheaper to take such rows singly than to copy them together */
};

/* ---- Preparing ---- */

/* Whether the operand is transposed against the output. A short broadcast last axis, as in upsampling, counts too. */
static bool lies_across(const kiln_view *view) {
    const int last = view->rank - 1;
    return view->stride[last] ? llabs(view->stride[last]) > 1 : view->shape[last] < 4;
}

/* A chunk spans the last axis and one other: the contiguous axis of a transposed input if there is one, and else the
 * nearest that is long enough to be worth the chunk's overhead. */
static int choose_row_axis(kiln_view *const *views, int count) {
    const int last = views[0]->rank - 1;
    const int64_t *shape = views[0]->shape;
    for (int v = 1; v < count; v++)
        for (int axis = 0; axis < last && lies_across(views[v]); axis++)
            if (views[v]->stride[axis] == 1 && (shape[axis] >= 4 || shape[axis] * shape[last] >= WORTHWHILE_CHUNK / 4))
                return axis;
    int best = last - 1;
    for (int axis = best - 1; axis >= 0 && shape[best] * shape[last] < WORTHWHILE_CHUNK; axis--)
        if (shape[axis] > shape[best]) best = axis;
    return best;
}

static void order_map_axes(kiln_view *const *views, int count) {
    kiln_simplify_views(views, count);
    const int rank = views[0]->rank;
    if (rank <= 2) return;
    const int axis = choose_row_axis(views, count);
    int order[KILN_MAX_RANK];
    for (int i = 0; i < rank; i++) order[i] = i < axis || i == rank - 1 ? i : i + 1;
    order[rank - 2] = axis;
    kiln_reorder_views(views, count, order);
}

static bool describe_columns(kiln_view view, int first_axis, kiln_arena *arena, kiln_operand *operand) {
    const int axes = kiln_views_join_axes((kiln_view *[]){&view}, 1, first_axis, view.rank);
    operand->column_stride = axes ? view.stride[first_axis + axes - 1] : 1;
    if (axes <= 1) return true;
    view.offset = 0;
    for (int i = 0; i < first_axis; i++) view.shape[i] = 1;
    const int64_t count = kiln_view_count(&view);
    int64_t *columns = kiln_arena_allocate(arena, (size_t)count, sizeof *columns);
    for (int64_t c = 0; columns && c < count; c++) columns[c] = kiln_view_locate(&view, c);
    return (operand->columns = columns) != NULL;
}

static bool describe_operands(const kiln_step *step, int64_t columns, kiln_arena *arena, kiln_expression *e) {
    kiln_view copies[KILN_MAX_INPUTS + 1] = {0}, *views[KILN_MAX_INPUTS + 1] = {copies};
    const uint64_t live = kiln_live_instructions(step);
    uint32_t loaded = 0;
    for (int i = 0; i < step->instruction_count; i++)
        if (live >> i & 1 && step->instructions[i].op == KILN_OP_LOAD)
            loaded |= 1U << step->instructions[i].arguments[0];
    e->operands = kiln_arena_allocate(arena, (size_t)__builtin_popcount(loaded) + 1, sizeof *e->operands);
    if (!e->operands) return false;
    int count = 0;
    for (int i = step->input_count; i >= 0; i--) {
        if (i < step->input_count && !(loaded >> i & 1)) continue;
        copies[count] = *kiln_step_view(step, i);
        views[count] = &copies[count];
        e->operands[count] = (kiln_operand){i, (int64_t)kiln_type_size(copies[count].type), copies[count].offset};
        count++;
    }
    e->operand_count = count;
    if (step->primitive == KILN_MAP) {
        order_map_axes(views, count);
        columns = copies[0].shape[copies[0].rank - 1];
    }
    e->columns = columns;
    e->rows = kiln_view_count(&copies[0]) / columns;
    int split = copies[0].rank;
    for (int64_t seen = 1; seen < columns;) seen *= copies[0].shape[--split];
    const int rank = kiln_views_join_axes(views, count, 0, split);
    e->row_rank = rank ? rank : 1;
    e->row_shape[0] = 1;
    memcpy(e->row_shape, copies[0].shape, (size_t)rank * sizeof(int64_t));
    for (int i = 0; i < count; i++) {
        kiln_operand *operand = &e->operands[i];
        memcpy(operand->row_strides, copies[i].stride, (size_t)rank * sizeof(int64_t));
        if (!describe_columns(copies[i], rank, arena, operand)) return false;
        const int64_t run = operand->columns ? copies[i].shape[copies[i].rank - 1] : 0;
        if (run >= MIN_COLUMN_RUN) e->column_run = run;
        e->transposes |=
            operand->row_strides[e->row_rank - 1] == 1 && llabs(operand->column_stride) > 1 && !operand->columns;
    }
    return true;
}

kiln_status kiln_expression_prepare(const kiln_step *step, int64_t columns, const kiln_isa *isa, kiln_arena *arena,
                                    kiln_expression *out, kiln_error *err) {
    *out = (kiln_expression){.isa = isa};
    if (!describe_operands(step, columns, arena, out)) return kiln_out_of_memory(err);
    KILN_TRY(kiln_bytecode_prepare(step, arena, out, err));
    const int64_t rows = out->transposes ? kiln_min(out->row_shape[out->row_rank - 1], TRANSPOSING_ROWS) : 1;
    out->chunk_width = kiln_min(out->columns, out->chunk / rows & -KILN_MAX_LANES);
    return KILN_OK;
}

/* ---- Running ---- */

/* Finds each operand's offset for `row`. Returns how many rows from there on lie one last row stride apart. */
static int64_t locate(const kiln_expression *e, int64_t row, int64_t *offsets) {
    int64_t run = 0;
    for (int i = 0; i < e->operand_count; i++) offsets[i] = e->operands[i].offset;
    for (int axis = e->row_rank - 1; axis >= 0; axis--) {
        const int64_t outer = axis ? row / e->row_shape[axis] : 0, at = row - outer * e->row_shape[axis];
        for (int i = 0; i < e->operand_count; i++) offsets[i] += at * e->operands[i].row_strides[axis];
        if (!run) run = e->row_shape[axis] - at;
        row = outer;
    }
    return run;
}

/* Rows that lie one stride apart in every operand, and are no wider than a chunk. */
typedef struct strip {
    kiln_grid grids[KILN_MAX_INPUTS + 1], result;
    int64_t rows, width;
} strip;

static kiln_grid from_row(kiln_grid grid, int64_t row, int64_t size) {
    grid.data = (char *)grid.data + row * grid.row_stride * size;
    return grid;
}

static bool is_dense(const kiln_grid *grid, int64_t rows, int64_t width) {
    return !grid->columns && grid->column_stride == 1 && (rows == 1 || grid->row_stride == width);
}

static kiln_grid source_of(const kiln_bytecode *load, const strip *s) {
    if (load->kind == KILN_BYTECODE_FILL) return (kiln_grid){.data = (void *)&load->constant};
    return load->kind == KILN_BYTECODE_LOAD ? s->grids[load->operand] : s->result;
}

/* Each bytecode's values for the latest chunk. */
typedef struct progress {
    kiln_vector_operand values[KILN_MAX_BYTECODES];
    bool fixed[KILN_MAX_BYTECODES]; /* the same in every row of the strip, and so computed only once */
} progress;

static bool is_one_number(const kiln_bytecode *a, const kiln_grid *from, int64_t rows) {
    return !a->spread && !from->columns && !from->column_stride && (rows == 1 || !from->row_stride);
}

static kiln_vector_operand fetch(const kiln_expression *e, const kiln_bytecode *a, const strip *s, kiln_span span,
                                 void *slot) {
    if (a->kind == KILN_BYTECODE_FILL && !a->spread) return (kiln_vector_operand){&a->constant, 0};
    const kiln_grid from = from_row(source_of(a, s), span.first, a->size), to = kiln_grid_rows(slot, s->width);
    const int64_t rows = span.end - span.first;
    if (is_dense(&from, rows, s->width)) return (kiln_vector_operand){from.data, 1};
    if (is_one_number(a, &from, rows)) return (kiln_vector_operand){from.data, 0};
    e->isa->move(&to, &from, rows, s->width, a->size);
    return (kiln_vector_operand){slot, 1};
}

static void compute(const kiln_expression *e, const kiln_bytecode *a, const kiln_vector_operand *values, void *out,
                    int64_t count) {
    const kiln_arithmetic *in = a->sequence;
    if (a->kind == KILN_BYTECODE_ARITHMETIC)
        e->isa->layers->arithmetic(in, a->sequence_length, values, out, count);
    else if (a->loop)
        a->loop(out, values[in[0].operand].data, values[in[1].operand].data, values[in[2].operand].data, count);
    else
        kiln_convert(values[in->operand].data, e->bytecodes[in->operand].type, out, a->type, (size_t)count);
}

static void run_chunk(const kiln_expression *e, const strip *s, kiln_span span, char *slots, progress *p) {
    const int64_t rows = span.end - span.first;
    const int last = e->bytecode_count - 1;
    const kiln_grid output = from_row(s->grids[0], span.first, e->bytecodes[last].size);
    for (int i = 0; i <= last; i++) {
        const kiln_bytecode *a = &e->bytecodes[i];
        if (span.first && p->fixed[i]) continue;
        void *slot = slots + a->slot;
        p->fixed[i] = a->kept;
        if (a->kind < KILN_BYTECODE_CONVERT) {
            p->values[i] = fetch(e, a, s, span, slot);
            if (a->kept && a->kind == KILN_BYTECODE_LOAD) p->fixed[i] = !s->grids[a->operand].row_stride;
            continue;
        }
        for (int l = 0; a->kept && l < a->sequence_length; l++) p->fixed[i] &= p->fixed[a->sequence[l].operand];
        if (i == last && is_dense(&output, rows, s->width)) slot = output.data;
        compute(e, a, p->values, slot, rows * s->width);
        p->values[i] = (kiln_vector_operand){slot, 1};
    }
    const kiln_grid computed = kiln_grid_rows(p->values[last].data, s->width);
    if (computed.data != output.data) e->isa->move(&output, &computed, rows, s->width, e->bytecodes[last].size);
}

/* Whether one bytecode takes the whole strip from its inputs to the output, so that no slot limits the chunk. */
static bool needs_no_slot(const kiln_expression *e, const strip *s) {
    for (const kiln_bytecode *a = e->bytecodes; a < e->bytecodes + e->bytecode_count - 1; a++) {
        if (a->kind >= KILN_BYTECODE_CONVERT) return false;
        const kiln_grid from = source_of(a, s);
        if (!is_dense(&from, s->rows, s->width) && !is_one_number(a, &from, s->rows)) return false;
    }
    return is_dense(s->grids, s->rows, s->width);
}

static int64_t rows_in_chunk(const kiln_expression *e, const strip *s) {
    if (s->rows == 1 || needs_no_slot(e, s)) return s->rows;
    for (int i = 0; i < e->operand_count && s->width >= LONG_ROW && !e->transposes; i++)
        if (s->grids[i].row_stride && s->grids[i].row_stride != s->width * s->grids[i].column_stride) return 1;
    const int64_t rows = e->chunk / s->width;
    return s->width < KILN_MAX_LANES ? rows & -KILN_MAX_LANES : rows; /* whole vectors */
}

static void run_strip(const kiln_expression *e, const strip *s, char *slots) {
    if (e->bytecode_count == 1) { /* a copy */
        const kiln_grid from = source_of(e->bytecodes, s);
        e->isa->move(&s->grids[0], &from, s->rows, s->width, e->bytecodes->size);
        return;
    }
    progress p;
    for (int64_t row = 0, step = rows_in_chunk(e, s); row < s->rows; row += step)
        run_chunk(e, s, (kiln_span){row, kiln_min(row + step, s->rows)}, slots, &p);
}

/* Runs the strip's one row as `count` rows that follow each other, so that constants are laid out only once. */
static void run_folded(const kiln_expression *e, strip *s, int64_t count, char *slots) {
    for (int i = 0; i < e->operand_count; i++) s->grids[i].row_stride = s->width * s->grids[i].column_stride;
    s->rows = count;
    run_strip(e, s, slots);
    s->rows = 1;
    s->width *= count;
}

void kiln_expression_run(const kiln_expression *e, const kiln_cpu_arguments *call, kiln_rectangle r, const void *result,
                         int64_t result_stride) {
    int64_t offsets[KILN_MAX_INPUTS + 1], result_size = 0;
    for (int i = 0; result && !result_size && i < e->bytecode_count; i++)
        if (e->bytecodes[i].kind == KILN_BYTECODE_RESULT) result_size = e->bytecodes[i].size;
    strip s;
    s.grids[0] = (kiln_grid){0};
    for (int64_t row = 0; row < r.rows; row += s.rows) {
        s.rows = kiln_min(locate(e, r.row + row, offsets), r.rows - row);
        if (!result && !e->transposes && r.width > 2 * e->chunk) s.rows = 1; /* memory is read in order */
        if (e->transposes && e->operands->size == 8 && r.width > e->chunk_width)
            s.rows = kiln_min(s.rows, TRANSPOSING_ROWS / 2);
        for (int64_t done = 0; done < r.width; done += s.width) {
            s.width = kiln_min(e->chunk_width, r.width - done);
            const int64_t column = r.column + done;
            if (e->column_run) s.width = kiln_min(s.width, e->column_run - column % e->column_run);
            for (int i = 0; i < e->operand_count; i++) {
                const kiln_operand *o = &e->operands[i];
                const bool tabled = o->columns && !e->column_run;
                const int64_t offset = offsets[i] + (tabled       ? 0
                                                     : o->columns ? o->columns[column]
                                                                  : column * o->column_stride);
                s.grids[i] =
                    (kiln_grid){(char *)call->buffers[o->binding] + offset * o->size, o->row_strides[e->row_rank - 1],
                                o->column_stride, tabled ? o->columns + column : NULL};
            }
            if (result)
                s.result = kiln_grid_rows((char *)result + (row * result_stride + done) * result_size, result_stride);
            if (!result && s.rows == 1)
                run_folded(e, &s, (r.width - done) / s.width, call->workspace);
            else
                run_strip(e, &s, call->workspace);
        }
    }
}
