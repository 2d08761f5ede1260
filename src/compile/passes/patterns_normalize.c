/* x / sqrt(mean(x * x) + epsilon) is RMS normalisation, and layer normalisation if x is y - mean(y). The search starts
 * at the division, and maps every view that it meets to that step's shape, [..., row]. */
#include "compile/passes/patterns.h"
#include "compile/passes/reindex.h"

/* An array, or a number if the view has no block. */
typedef struct term {
    kiln_view view;
    double number;
} term;

/* Gives `from`'s views the shape of `view`, which reads the block that the first of them covers. */
static bool map_to(kiln_space *from, const kiln_view *view) {
    kiln_space to = {1, {*view}};
    return kiln_reindex(from, &to, view->rank);
}

/* The same elements, where they were before any copies. */
static kiln_view origin(const kiln_matcher *m, kiln_view view) {
    enum { MOST_COPIES = 16 };
    for (int i = 0; i < MOST_COPIES && view.block; i++) {
        const kiln_step *copy = kiln_match_writer(m, &view);
        if (!copy || !kiln_step_is_copy(copy)) break;
        kiln_space from = {2, {copy->output, copy->inputs[0]}};
        if (!map_to(&from, &view)) break;
        view = from.views[1];
    }
    return view;
}

/* Whether the map applies just `op`; if so, to which terms, given views of its inputs. */
static bool applies(const kiln_step *map, const kiln_view *inputs, kiln_scalar_op op, term *arguments) {
    if (map->primitive != KILN_MAP) return false;
    const kiln_instruction *last = &map->instructions[map->instruction_count - 1];
    if (last->op != op || !kiln_type_is_float(last->type) || last->type != map->output.type) return false;
    for (int i = 0; i < kiln_scalar_arity(op); i++) {
        const kiln_instruction *argument = &map->instructions[last->arguments[i]];
        if (argument->op == KILN_OP_LOAD)
            arguments[i] = (term){inputs[argument->arguments[0]]};
        else if (argument->op == KILN_OP_CONSTANT)
            arguments[i] = (term){.number = argument->real};
        else
            return false;
    }
    return true;
}

static bool is_result_of(const kiln_matcher *m, kiln_view view, kiln_scalar_op op, term *arguments) {
    view = origin(m, view);
    const kiln_step *map = view.block ? kiln_match_writer(m, &view) : NULL;
    if (!map) return false;
    kiln_space from = {1 + map->input_count, {map->output}};
    for (int i = 0; i < map->input_count; i++) from.views[1 + i] = map->inputs[i];
    return applies(map, from.views + 1, op, arguments) && map_to(&from, &view) &&
           applies(map, from.views + 1, op, arguments);
}

/* Whether `view` repeats along each row the mean of some array's row; if so, that array. */
static bool is_row_mean(const kiln_matcher *m, kiln_view view, kiln_view *of) {
    view = origin(m, view);
    const int row = view.rank - 1;
    const kiln_step *mean = view.block ? kiln_match_writer(m, &view) : NULL;
    if (!mean || mean->primitive != KILN_REDUCE || mean->reduction != KILN_MEAN || view.stride[row]) return false;
    kiln_view input = mean->inputs[0];
    const int kept = mean->output.rank;
    if (kiln_views_join_axes((kiln_view *[]){&input}, 1, kept, input.rank) != 1 || input.shape[kept] != view.shape[row])
        return false;
    kiln_space from = {2, {mean->output, input}};
    from.views[1].rank = kept;
    if (!map_to(&from, &view)) return false;
    *of = from.views[1];
    of->stride[row] = input.stride[kept];
    return true;
}

static bool same_elements(const kiln_matcher *m, kiln_view x, kiln_view y) {
    x = origin(m, x);
    y = origin(m, y);
    return x.block && kiln_view_equal(&x, &y);
}

static bool is_centred(const kiln_matcher *m, kiln_view view, kiln_view *source) {
    term difference[2];
    return is_result_of(m, view, KILN_OP_SUB, difference) && is_row_mean(m, difference[1].view, source) &&
           same_elements(m, *source, difference[0].view);
}

static bool is_root_mean_square(const kiln_matcher *m, kiln_view view, kiln_view *of, double *epsilon) {
    term root[1], sum[2], product[2];
    if (!is_result_of(m, view, KILN_OP_SQRT, root) || !is_result_of(m, root[0].view, KILN_OP_ADD, sum)) return false;
    const int number = sum[0].view.block != 0;
    kiln_view squares;
    if (sum[number].view.block || !is_row_mean(m, sum[!number].view, &squares) ||
        !is_result_of(m, squares, KILN_OP_MUL, product))
        return false;
    *of = product[0].view;
    *epsilon = sum[number].number;
    return same_elements(m, product[0].view, product[1].view);
}

/* Joins the axes along which the divisor repeats into a last one, which must be contiguous in the dividend. */
static bool make_rows(kiln_view *dividend, kiln_view *divisor, kiln_view *output) {
    kiln_views_simplify((kiln_view *[]){dividend, divisor, output}, 3);
    const int row = dividend->rank - 1;
    return row >= 0 && dividend->stride[row] == 1 && !divisor->stride[row];
}

/* Fills in `fused` if output = dividend / divisor is a normalisation, or dividend * divisor when `inverted`. */
static bool match(const kiln_matcher *m, kiln_view dividend, kiln_view divisor, bool inverted, kiln_step *fused) {
    if (!dividend.block || !divisor.block || !make_rows(&dividend, &divisor, &fused->output)) return false;
    term quotient[2] = {{.number = 1}, {divisor}};
    if (inverted && !is_result_of(m, divisor, KILN_OP_DIV, quotient)) return false;
    kiln_view measured, source, measured_source;
    if (quotient[0].number != 1 || !is_root_mean_square(m, quotient[1].view, &measured, &fused->normalize.epsilon))
        return false;
    /* Some exporters subtract the mean twice over, once for each use. */
    const bool centred = is_centred(m, dividend, &source) && is_centred(m, measured, &measured_source) &&
                         same_elements(m, source, measured_source) && source.stride[source.rank - 1] == 1;
    fused->normalize.kind = centred ? KILN_STANDARDIZE : KILN_RMS;
    fused->inputs[0] = centred ? source : dividend;
    return centred || same_elements(m, dividend, measured);
}

static kiln_status rewrite(const kiln_matcher *m, kiln_step *step) {
    term x[2];
    const bool product = applies(step, step->inputs, KILN_OP_MUL, x);
    if (!product && !applies(step, step->inputs, KILN_OP_DIV, x)) return KILN_OK;
    for (int i = 0; i <= product; i++) {
        kiln_view input;
        kiln_step fused = {.primitive = KILN_NORMALIZE,
                           .operand_count = 1,
                           .input_count = 1,
                           .inputs = &input,
                           .output = step->output,
                           .node = step->node};
        if (match(m, x[i].view, x[!i].view, product, &fused) && input.type == fused.output.type &&
            kiln_device_runs(m->target->device, &fused))
            return kiln_match_replace(m, step, &fused);
    }
    return KILN_OK;
}

kiln_status kiln_find_normalizations(kiln_program *program, const kiln_target *target, kiln_error *err) {
    return kiln_match_steps(program, target, rewrite, err);
}
