#include "kernels/cpu/expression.h"

#include "kernels/cpu/axes.h"

#include <stdlib.h>
#include <string.h>

enum {
    CHUNK = 512,                                 /* elements */
    SLOT_BYTES = CHUNK * 8 + KILN_ALIGNMENT,     /* the extra line spreads the slots over the cache's sets */
    MAX_ACTIONS = 2 * KILN_MAX_INSTRUCTIONS + 2, /* an instruction takes up to two */
    MIN_COLUMN_RUN = 12,
    TRANSPOSING_ROWS = 16, /* use all of a cache line that lies across them */
};

/* An instruction becomes up to two actions. Each has a slot in the workspace for its values. */
typedef struct kiln_action {
    enum { LOAD, RESULT, FILL, CONVERT, APPLY } kind;
    kiln_type type;
    int64_t size;
    uint8_t arguments[3]; /* earlier actions; for LOAD, the operand */

    kiln_loop *loop;
    uint64_t constant;
} action;

/* ---- Preparing ---- */

uint64_t kiln_live_instructions(const kiln_step *step) {
    uint64_t live = step->instruction_count ? (uint64_t)1 << (step->instruction_count - 1) : 0;
    for (int i = step->instruction_count - 1; i >= 0; i--)
        for (int a = 0; live >> i & 1 && a < kiln_scalar_arity(step->instructions[i].op); a++)
            live |= (uint64_t)1 << step->instructions[i].arguments[a];
    return live;
}

typedef struct translation {
    const kiln_step *step;
    const kiln_expression *expression;
    int count;
    action actions[MAX_ACTIONS];
} translation;

static int add_action(translation *t, action next) {
    next.size = (int64_t)kiln_type_size(next.type);
    t->actions[t->count] = next;
    return t->count++;
}

static int convert(translation *t, int source, kiln_type type) {
    const action *from = &t->actions[source];
    if (from->type == type) return source;
    return add_action(t, (action){CONVERT, type, .arguments = {source, source, source},

                                  .loop = t->expression->isa->find_conversion(from->type, type)});
}

static int add_load(translation *t, int input) {
    const kiln_expression *e = t->expression;
    int index = 1;
    while (e->operands[index].binding != input) index++;
    return add_action(t, (action){LOAD, t->step->inputs[input].type, .arguments = {index}});
}

static int add_constant(translation *t, const kiln_instruction *instruction) {
    action fill = {FILL, kiln_type_compute(instruction->type)};
    union {
        float f32;
        double f64;
        int32_t i32;
        int64_t i64;
    } value = {0};
    if (kiln_type_is_float(instruction->type))
        kiln_store_double(&value, fill.type, 0, instruction->real);
    else
        kiln_store_int(&value, fill.type, 0, instruction->integer);
    memcpy(&fill.constant, &value, sizeof value);
    return add_action(t, fill);
}

/* Negative if the function has no formula for its arguments' type. */
static int add_function(translation *t, const kiln_instruction *instruction, const int *values) {
    const int arity = kiln_scalar_arity(instruction->op);
    action apply = {APPLY, kiln_type_compute(instruction->type)};
    for (int i = 0; i < 3; i++) apply.arguments[i] = values[instruction->arguments[kiln_min(i, arity - 1)]];
    apply.loop = t->expression->isa->find_loop(instruction->op, t->actions[apply.arguments[2]].type);
    return apply.loop ? add_action(t, apply) : -1;
}

/* Squares and cubes are products. */
static int add_power(translation *t, const kiln_instruction *instruction, const int *values) {
    const kiln_instruction *exponent = &t->step->instructions[instruction->arguments[1]];
    if (exponent->op != KILN_OP_CONSTANT || (exponent->real != 2 && exponent->real != 3))
        return add_function(t, instruction, values);
    const kiln_instruction product = {KILN_OP_MUL, instruction->type, {0, 1}};
    const int base = values[instruction->arguments[0]], square = add_function(t, &product, (int[]){base, base});
    return exponent->real == 2 ? square : add_function(t, &product, (int[]){square, base});
}

static int add_result(translation *t) {
    const kiln_step *step = t->step;
    return add_action(t, (action){RESULT, step->instruction_count ? step->inputs[0].type : step->output.type});
}

static int add_instruction(translation *t, const kiln_instruction *instruction, const int *values) {
    const kiln_type held = kiln_type_compute(instruction->type);
    switch (instruction->op) {
    case KILN_OP_LOAD: return convert(t, add_load(t, instruction->arguments[0]), held);
    case KILN_OP_RESULT: return add_result(t);
    case KILN_OP_CONSTANT: return add_constant(t, instruction);
    case KILN_OP_CAST: return convert(t, convert(t, values[instruction->arguments[0]], instruction->type), held);
    case KILN_OP_POW: return add_power(t, instruction, values);
    default: return add_function(t, instruction, values);
    }
}

static kiln_status translate(translation *t, kiln_error *err) {
    const kiln_step *step = t->step;
    const uint64_t live = kiln_live_instructions(step);
    int values[KILN_MAX_INSTRUCTIONS] = {0};
    int last = step->instruction_count ? 0 : add_result(t);
    for (int i = 0; i < step->instruction_count; i++) {
        const kiln_instruction *instruction = &step->instructions[i];
        if (!(live >> i & 1)) continue;
        last = values[i] = add_instruction(t, instruction, values);
        if (last < 0)
            return kiln_fail(err, KILN_UNSUPPORTED, "%s is not defined for %s", kiln_scalar_name(instruction->op),
                             kiln_type_name(instruction->type));
    }
    /* A value that was only widened is stored as it was before, which also keeps a copy's bits. */
    const action *end = &t->actions[last];
    if (end->kind == CONVERT && t->actions[end->arguments[0]].type == step->output.type &&
        end->type == kiln_type_compute(step->output.type))
        last = end->arguments[0];
    t->count = convert(t, last, step->output.type) + 1;
    return KILN_OK;
}

/* A chunk spans the last axis and one other. That is the one along which an input lies, if it lies across the output,
 * and else the nearest that is long enough to be worth the chunk's overhead. */
static int choose_row_axis(kiln_view *const *views, int count) {
    const int last = views[0]->rank - 1;
    for (int v = 1; v < count; v++)
        for (int axis = 0; axis < last && llabs(views[v]->stride[last]) > 1; axis++)
            if (views[v]->stride[axis] == 1) return axis;
    const int64_t *shape = views[0]->shape;
    int best = last - 1;
    for (int axis = best - 1; axis >= 0 && shape[best] * shape[last] < CHUNK; axis--)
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
    e->chunk_width = kiln_min(columns, CHUNK);
    for (int i = 0; i < count; i++) {
        kiln_operand *operand = &e->operands[i];
        memcpy(operand->row_strides, copies[i].stride, (size_t)rank * sizeof(int64_t));
        if (!describe_columns(copies[i], rank, arena, operand)) return false;
        const int64_t run = operand->columns ? copies[i].shape[copies[i].rank - 1] : 0;
        if (run >= MIN_COLUMN_RUN) e->column_run = run;
        if (operand->row_strides[e->row_rank - 1] == 1 && llabs(operand->column_stride) > 1 && !operand->columns)
            e->chunk_width =
                kiln_min(columns, CHUNK / kiln_min(e->row_shape[e->row_rank - 1], TRANSPOSING_ROWS) & -KILN_MAX_LANES);
    }
    return true;
}

kiln_status kiln_expression_prepare(const kiln_step *step, int64_t columns, const kiln_isa *isa, kiln_arena *arena,
                                    kiln_expression *out, kiln_error *err) {
    *out = (kiln_expression){.isa = isa};
    if (!describe_operands(step, columns, arena, out)) return kiln_out_of_memory(err);
    translation t = {step, out};
    KILN_TRY(translate(&t, err));
    out->action_count = t.count;
    out->actions = kiln_arena_copy(arena, t.actions, (size_t)t.count, sizeof(action));
    out->workspace_bytes = (size_t)t.count * SLOT_BYTES;
    return out->actions ? KILN_OK : kiln_out_of_memory(err);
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

static kiln_grid source_of(const action *load, const strip *s) {
    if (load->kind == FILL) return (kiln_grid){.data = (void *)&load->constant};
    return load->kind == LOAD ? s->grids[load->arguments[0]] : s->result;
}

/* What an action gave for the latest chunk. */
typedef struct value {
    const void *data;
    bool fixed; /* the same in every row of the strip, and so computed only once */
} value;

static value fetch(const kiln_expression *e, const action *a, const strip *s, kiln_span rows, void *slot) {
    const kiln_grid from = from_row(source_of(a, s), rows.first, a->size), to = kiln_grid_rows(slot, s->width);
    if (is_dense(&from, rows.end - rows.first, s->width)) return (value){from.data, !from.row_stride};
    e->isa->move(&to, &from, rows.end - rows.first, s->width, a->size);
    return (value){slot, !from.row_stride};
}

static void run_chunk(const kiln_expression *e, const strip *s, kiln_span span, char *slots, value *values) {
    const int64_t rows = span.end - span.first, count = rows * s->width;
    const int last = e->action_count - 1;
    const kiln_grid output = from_row(s->grids[0], span.first, e->actions[last].size);
    for (int i = 0; i <= last; i++) {
        const action *a = &e->actions[i];
        void *slot = slots + i * SLOT_BYTES;
        if (span.first && values[i].fixed) continue;
        if (a->kind < CONVERT) {
            values[i] = fetch(e, a, s, span, slot);
            continue;
        }
        const value x = values[a->arguments[0]], y = values[a->arguments[1]], z = values[a->arguments[2]];
        if (i == last && is_dense(&output, rows, s->width)) slot = output.data;
        if (a->loop)
            a->loop(slot, x.data, y.data, z.data, count);
        else
            kiln_convert(x.data, e->actions[a->arguments[0]].type, slot, a->type, (size_t)count);
        values[i] = (value){slot, x.fixed && y.fixed && z.fixed};
    }
    const kiln_grid computed = kiln_grid_rows(values[last].data, s->width);
    if (computed.data != output.data) e->isa->move(&output, &computed, rows, s->width, e->actions[last].size);
}

static void run_strip(const kiln_expression *e, const strip *s, char *slots) {
    if (e->action_count == 1) { /* a copy */
        const kiln_grid from = source_of(e->actions, s);
        e->isa->move(&s->grids[0], &from, s->rows, s->width, e->actions->size);
        return;
    }
    value values[MAX_ACTIONS];
    int64_t step = CHUNK / s->width;
    if (s->width < KILN_MAX_LANES) step -= step % KILN_MAX_LANES; /* whole vectors */
    for (int64_t row = 0; row < s->rows; row += step)
        run_chunk(e, s, (kiln_span){row, kiln_min(row + step, s->rows)}, slots, values);
}

/* Runs the strip's one row as `count` rows that follow each other, so that constants are laid out only once. */
static void run_folded(const kiln_expression *e, strip *s, int64_t count, char *slots) {
    for (int i = 0; i < e->operand_count; i++) s->grids[i].row_stride = s->width * s->grids[i].column_stride;
    s->rows = count;
    run_strip(e, s, slots);
    s->rows = 1;
    s->width *= count;
}

void kiln_expression_run(const kiln_expression *e, const kiln_host_call *call, kiln_rectangle r, const void *result,
                         int64_t result_stride) {
    int64_t offsets[KILN_MAX_INPUTS + 1], result_size = 0;
    for (int i = 0; result && !result_size && i < e->action_count; i++)
        if (e->actions[i].kind == RESULT) result_size = e->actions[i].size;
    strip s;
    for (int64_t row = 0; row < r.rows; row += s.rows) {
        s.rows = kiln_min(locate(e, r.row + row, offsets), r.rows - row);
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
