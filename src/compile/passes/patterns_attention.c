/* The search starts at the second matmul, and follows its left operand back through the softmax to the first. */
#include "compile/passes/expr_builder.h"
#include "compile/passes/patterns.h"
#include "compile/passes/reindex.h"

#include <math.h>

enum { Q, K, V, MASK, OUTPUT, SLOTS };
enum { BATCH_AXES = 2 };

/* Matrices with one batch shape, of any rank. Until the first matmul is found, Q's slot holds the scores. */
typedef struct candidate {
    kiln_view views[SLOTS];
    double scale;
    bool masked, mask_selects, zero_nan_rows;
} candidate;

/* The view's batch axes, and then the last two of `matrix`. */
static kiln_view with_matrix(kiln_view view, const kiln_view *matrix) {
    for (int back = 1; back <= 2; back++) {
        view.shape[view.rank - back] = matrix->shape[matrix->rank - back];
        view.stride[view.rank - back] = matrix->stride[matrix->rank - back];
    }
    return view;
}

/* Gives `from`'s views the shape of a slot, which touches the block that the first of them covers. Batch axes are split
 * as needed. The slot then takes the second view. On failure the candidate is spoiled. */
static bool map_slot(candidate *c, int slot, kiln_space *from) {
    const kiln_view shared = c->views[slot];
    kiln_space to = {1 + SLOTS, {shared}};
    for (int i = 0; i < SLOTS; i++) to.views[1 + i] = with_matrix(c->views[i], &shared);
    if (!kiln_reindex(from, &to, 0)) return false;
    const int rank = to.views[0].rank;
    if (!kiln_shape_equal(2, to.views[0].shape + rank - 2, 2, shared.shape + shared.rank - 2)) return false;
    for (int i = 0; i < SLOTS; i++) c->views[i] = with_matrix(to.views[1 + i], &c->views[i]);
    c->views[slot] = from->views[1];
    return true;
}

/* The step, if the batch axes can be joined into the two that it has. Its inputs are in `views`. */
static bool make_step(const kiln_matcher *m, const candidate *c, kiln_view *views, kiln_step *step) {
    kiln_view *pointers[SLOTS];
    for (int i = 0; i < SLOTS; i++) {
        pointers[i] = &views[i];
        views[i] = c->views[i == MASK && !c->masked ? Q : i];
    }
    const int axes = kiln_views_join_axes(pointers, SLOTS, 0, views[Q].rank - 2);
    if (axes > BATCH_AXES) return false;
    for (int i = 0; i < SLOTS; i++) {
        const kiln_view joined = views[i];
        views[i].rank = BATCH_AXES + 2;
        for (int axis = 0; axis < views[i].rank; axis++) {
            const int own = axis - (BATCH_AXES - axes);
            views[i].shape[axis] = own < 0 ? 1 : joined.shape[own];
            views[i].stride[axis] = own < 0 ? 0 : joined.stride[own];
        }
    }
    const int count = c->masked ? 4 : 3;
    *step = (kiln_step){
        KILN_ATTENTION,
        count,
        count,
        views,
        .output = views[OUTPUT],
        .attention = {.scale = c->scale, .zero_nan_rows = c->zero_nan_rows, .mask_selects = c->mask_selects}};
    return kiln_device_runs(m->target->device, step);
}

/* Makes a slot touch `instead` where it touched `view`, if the step is still possible then. */
static bool reroute(const kiln_matcher *m, candidate *c, int slot, kiln_view view, kiln_view instead) {
    candidate tried = *c;
    kiln_view views[SLOTS];
    kiln_step step;
    if (!map_slot(&tried, slot, &(kiln_space){2, {view, instead}}) || !make_step(m, &tried, views, &step)) return false;
    if (slot != MASK && !kiln_view_is_unit(&views[slot], BATCH_AXES + 1) &&
        kiln_view_is_unit(&c->views[slot], c->views[slot].rank - 1))
        return false; /* contiguous rows are worth their copy */
    *c = tried;
    return true;
}

static bool is_private(const kiln_matcher *m, const kiln_view *view) {
    return m->program->blocks.items[view->block].role == KILN_BLOCK_TEMPORARY && m->uses[view->block].reader_count == 1;
}

/* The writer of a block that only the pattern reads. */
static kiln_step *private_writer(const kiln_matcher *m, const kiln_view *view, kiln_primitive primitive) {
    kiln_step *writer = is_private(m, view) ? kiln_match_writer(m, view) : NULL;
    return writer && writer->primitive == primitive ? writer : NULL;
}

/* A value of a map: scale * (one of its inputs) + rest. */
enum { NO_REST = -1, COMPUTED_REST = -2 };
typedef struct linear {
    bool depends; /* on that input; if not, the other fields mean nothing */
    double scale;
    int rest;     /* or the number of the input that is the rest */
    bool selects; /* in places, the value is a constant instead */
    double fill;  /* the highest such constant */
} linear;

/* Applies an instruction whose argument `which` alone depends on the input. False if the result is not linear. */
static bool extend(linear *value, const kiln_instruction *code, const kiln_instruction *instruction, int which) {
    const bool select = instruction->op == KILN_OP_SELECT;
    const kiln_instruction *other = &code[instruction->arguments[select ? 3 - which : !which]];
    const int rest = value->rest;
    value->rest = COMPUTED_REST;
    switch (instruction->op) {
    case KILN_OP_ADD:
        if (rest == NO_REST && other->op == KILN_OP_LOAD && other->type == instruction->type)
            value->rest = other->arguments[0];
        return true;
    case KILN_OP_SUB: return which == 0;
    case KILN_OP_SELECT:
        if (!which || other->op != KILN_OP_CONSTANT || isnan(other->real)) return false;
        value->fill = value->selects ? fmax(value->fill, other->real) : other->real;
        value->selects = true;
        return true;
    case KILN_OP_MUL:
    case KILN_OP_DIV:
        if (other->op != KILN_OP_CONSTANT || (instruction->op == KILN_OP_DIV && which)) return false;
        const double factor = instruction->op == KILN_OP_MUL ? other->real : 1 / other->real;
        value->scale *= factor;
        value->fill *= factor;
        if (rest == NO_REST) value->rest = NO_REST;
        return value->scale > 1e-12 && value->scale < 1e12;
    default: return false;
    }
}

static bool is_linear_in(const kiln_step *map, int input, linear *result) {
    linear values[KILN_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < map->instruction_count; i++) {
        const kiln_instruction *instruction = &map->instructions[i];
        if (instruction->op == KILN_OP_LOAD && instruction->arguments[0] == input)
            values[i] = (linear){.depends = true, .scale = 1, .rest = NO_REST};
        for (int which = 0; which < kiln_scalar_arity(instruction->op); which++) {
            if (!values[instruction->arguments[which]].depends) continue;
            if (values[i].depends || instruction->type != map->output.type) return false;
            values[i] = values[instruction->arguments[which]];
            if (!extend(&values[i], map->instructions, instruction, which)) return false;
        }
    }
    *result = values[map->instruction_count - 1];
    /* Kernels tell a selected value from an added one by its size. */
    if (result->selects && !(result->fill <= KILN_MASKED_OUT)) return false;
    return result->depends && map->inputs[input].type == map->output.type;
}

/* Whether the map is `x == x ? x : 0`, in any spelling. */
static bool zeroes_nans(const kiln_step *map) {
    const kiln_instruction *code = map->instructions, *select = &code[map->instruction_count - 1];
    if (map->input_count != 1 || select->op != KILN_OP_SELECT) return false;
    const kiln_instruction *test = &code[select->arguments[0]];
    bool negated = false;
    for (;; test = &code[test->arguments[0]]) {
        const kiln_instruction *right = &code[test->arguments[1]];
        if (test->op == KILN_OP_XOR && right->op == KILN_OP_CONSTANT && right->integer == 1)
            negated = !negated;
        else if (test->op != KILN_OP_CAST || test->type != KILN_BOOL)
            break;
    }
    const int x = select->arguments[1 + negated];
    const kiln_instruction *zero = &code[select->arguments[2 - negated]];
    return test->op == KILN_OP_EQUAL && test->arguments[0] == x && test->arguments[1] == x &&
           code[x].op == KILN_OP_LOAD && zero->op == KILN_OP_CONSTANT && zero->real == 0;
}

/* Whether the view counts 0, 1, 2... along `axis` and stands still along the other of its last two. */
static bool counts_along(const kiln_view *view, int axis) {
    const int other = 2 * view->rank - 3 - axis;
    return kiln_view_is_unit(view, axis) && (view->shape[other] == 1 || !view->stride[other]);
}

static bool back_through_softmax(const kiln_matcher *m, candidate *c) {
    const kiln_step *map = private_writer(m, &c->views[Q], KILN_MAP);
    if (map) {
        c->zero_nan_rows = zeroes_nans(map);
        if (!c->zero_nan_rows && !kiln_step_is_copy(map)) return false;
        if (!map_slot(c, Q, &(kiln_space){2, {map->output, map->inputs[0]}})) return false;
    }
    const kiln_step *softmax = private_writer(m, &c->views[Q], KILN_NORMALIZE);
    if (!softmax || softmax->normalize.kind != KILN_SOFTMAX) return false;
    const int last = softmax->output.rank - 1;
    kiln_view column = {.rank = last + 1};
    for (int i = 0; i <= last; i++) column.shape[i] = softmax->output.shape[i];
    column.stride[last] = 1;
    kiln_space from = {3, {softmax->output, softmax->inputs[0], column}};
    if (!map_slot(c, Q, &from)) return false;
    const int keys = c->views[Q].rank - 1;
    return c->views[Q].shape[keys] == column.shape[last] && counts_along(&from.views[2], keys);
}

/* The map between the first matmul and the softmax. */
typedef struct masking {
    kiln_step *map;
    int scores; /* which of its inputs they are */
    linear value;
} masking;

static bool back_through_mask(const kiln_matcher *m, candidate *c, masking *found) {
    kiln_step *map = found->map = private_writer(m, &c->views[Q], KILN_MAP);
    for (int i = 0; map && i < map->input_count; i++) {
        if (!private_writer(m, &map->inputs[i], KILN_MATMUL) || !is_linear_in(map, i, &found->value)) continue;
        for (int j = 0; j < map->input_count; j++)
            if (j != i && map->inputs[j].block == map->inputs[i].block) return false;
        found->scores = i;
        c->scale = found->value.scale;
        c->masked = found->value.rest != NO_REST;
        c->mask_selects = found->value.selects;
        c->views[MASK] = c->views[Q];
        return map_slot(c, Q, &(kiln_space){2, {map->output, map->inputs[i]}});
    }
    return !map;
}

static bool back_through_matmul(const kiln_matcher *m, candidate *c) {
    const kiln_step *matmul = private_writer(m, &c->views[Q], KILN_MATMUL);
    if (!matmul || kiln_view_count(&matmul->output) != kiln_view_count(&c->views[Q])) return false;
    /* Each score's row of Q and column of K, as where they start. */
    const kiln_view *left = &matmul->inputs[0], *right = &matmul->inputs[1];
    kiln_space from = {3, {matmul->output, with_matrix(*left, &matmul->output), with_matrix(*right, &matmul->output)}};
    from.views[1].stride[2] = left->stride[2];
    from.views[1].stride[3] = 0;
    from.views[2].stride[2] = 0;
    from.views[2].stride[3] = right->stride[3];
    if (!left->shape[3] || !map_slot(c, Q, &from)) return false;
    kiln_view *q = &c->views[Q], *k = &c->views[K];
    *k = from.views[2];
    const int rows = q->rank - 2, columns = rows + 1;
    if ((q->shape[columns] > 1 && q->stride[columns]) || (k->shape[rows] > 1 && k->stride[rows])) return false;
    k->shape[rows] = k->shape[columns];
    k->stride[rows] = k->stride[columns];
    q->shape[columns] = k->shape[columns] = left->shape[3];
    q->stride[columns] = left->stride[3];
    k->stride[columns] = right->stride[2];
    return true;
}

/* With the scores taken as 0, the map computes the mask. Axes that the mask repeats along are left out if they can be.
 */
static kiln_status keep_only_mask(const kiln_matcher *m, candidate *c, const masking *found) {
    kiln_step *map = found->map;
    if (found->value.rest >= 0 && reroute(m, c, MASK, map->output, map->inputs[found->value.rest])) return KILN_OK;
    kiln_view small = map->output;
    int64_t count = 1;
    for (int axis = small.rank - 1; axis >= 0; axis--) {
        bool varies = false;
        for (int i = 0; i < map->input_count; i++) varies |= i != found->scores && map->inputs[i].stride[axis];
        small.stride[axis] = varies ? count : 0;
        if (varies) count *= small.shape[axis];
    }
    if (reroute(m, c, MASK, map->output, small)) {
        for (int axis = 0; axis < small.rank; axis++) {
            if (!small.stride[axis]) small.shape[axis] = 1;
            for (int i = 0; i < map->input_count; i++) map->inputs[i].shape[axis] = small.shape[axis];
        }
        map->output = small;
        m->program->blocks.items[small.block].bytes = (size_t)count * kiln_type_size(small.type);
    }
    kiln_expr_builder expr;
    int values[KILN_MAX_INPUTS];
    kiln_expr_builder_begin(&expr, map, KILN_MAX_INPUTS);
    for (int i = 0; i < map->input_count; i++) values[i] = -1;
    values[found->scores] = kiln_expr_builder_add(&expr, (kiln_instruction){KILN_OP_CONSTANT, small.type});
    kiln_expr_builder_add_expression(&expr, m->program, map, map->inputs, values);
    return kiln_expr_builder_commit(&expr, m->program, map, m->err);
}

/* Reads an operand from before a copy, and Q and K from before a scaling. A map that does more is kept, but no longer
 * moves elements, so that it can become the epilogue of the projection. */
static void absorb_operand(const kiln_matcher *m, candidate *c, int slot) {
    kiln_step *map = private_writer(m, &c->views[slot], KILN_MAP);
    if (!map) return;
    linear value;
    if (map->input_count == 1 && is_linear_in(map, 0, &value) && value.rest == NO_REST &&
        (slot != V || value.scale == 1) && reroute(m, c, slot, map->output, map->inputs[0])) {
        c->scale *= value.scale;
        return;
    }
    for (int other = Q; other <= MASK; other++)
        if (other != slot && c->views[other].block == map->output.block) return;
    for (int i = 0; i < map->input_count; i++) {
        kiln_view in_place = map->inputs[i];
        in_place.block = map->output.block;
        in_place.type = map->output.type;
        if (!private_writer(m, &map->inputs[i], KILN_MATMUL) || !kiln_view_covers_block(m->program, &in_place))
            continue;
        if (reroute(m, c, slot, map->output, in_place)) map->output = in_place;
        return;
    }
}

/* Writes the result to where it is copied. */
static void absorb_result(const kiln_matcher *m, candidate *c) {
    const kiln_view *result = &c->views[OUTPUT];
    if (!is_private(m, result) || !kiln_view_covers_block(m->program, result)) return;
    kiln_step *copy = &m->program->steps.items[m->uses[result->block].readers[0]];
    if (kiln_step_is_copy(copy) && copy->inputs[0].type == result->type &&
        kiln_view_covers_block(m->program, &copy->inputs[0]) && reroute(m, c, OUTPUT, copy->inputs[0], copy->output))
        copy->output.block = 0;
}

static kiln_status rewrite(const kiln_matcher *m, kiln_step *matmul) {
    if (matmul->primitive != KILN_MATMUL || !kiln_view_count(&matmul->inputs[0])) return KILN_OK;
    const kiln_view weights = matmul->inputs[0];
    candidate c = {
        .views = {[Q] = weights, [K] = weights, [V] = matmul->inputs[1], [MASK] = weights, [OUTPUT] = matmul->output},
        .scale = 1};
    masking found = {0};
    kiln_view views[SLOTS];
    kiln_step fused;
    if (!back_through_softmax(m, &c) || !back_through_mask(m, &c, &found) || !back_through_matmul(m, &c) ||
        !make_step(m, &c, views, &fused))
        return KILN_OK;
    if (found.map && c.masked) KILN_TRY(keep_only_mask(m, &c, &found));
    for (int slot = Q; slot <= V; slot++) absorb_operand(m, &c, slot);
    absorb_result(m, &c);
    make_step(m, &c, views, &fused);
    fused.node = matmul->node;
    return kiln_match_replace(m, matmul, &fused);
}

kiln_status kiln_find_attention(kiln_program *program, const kiln_target *target, kiln_error *err) {
    return kiln_match_steps(program, target, rewrite, err);
}
