/* Reductions, running totals and orderings along axes. */
#include "ops/expression.h"

#include <inttypes.h>
#include <math.h>

/* The kinds that follow kiln_reduction's. */
enum { L1 = KILN_REPLACE + 1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

/* The reduced axes that lie outside a kept one in memory, if those inside it are short and these are not. Reducing them
 * first takes whole rows at a time. */
static uint32_t outer_axes(kiln_view x, uint32_t axes) {
    enum { LONG = 256, MANY = 8 };
    int order[KILN_MAX_RANK], at = x.rank - 1;
    kiln_view_memory_order(&x, order);
    int64_t inner = 1, outer = 1;
    for (; at >= 0 && (axes >> order[at] & 1 || x.shape[order[at]] == 1); at--) {
        inner *= x.shape[order[at]];
        axes &= ~(1U << order[at]);
    }
    for (int i = 0; i < x.rank; i++) outer *= axes >> i & 1 ? x.shape[i] : 1;
    return inner > 1 && inner < LONG && outer >= MANY ? axes : 0;
}

static kiln_view reduce(kiln_builder *b, kiln_reduction reduction, kiln_view x, uint32_t axes) {
    const uint32_t outer = outer_axes(x, axes);
    if (!outer) return axes ? kiln_reduce(b, reduction, x, axes) : x;
    return kiln_reduce(b, reduction, kiln_reduce(b, reduction, x, outer), axes);
}

/* What is reduced in place of x. */
typedef kiln_view term_function(kiln_builder *b, kiln_view x);

static kiln_view magnitudes(kiln_builder *b, kiln_view x) { return kiln_widen(b, kiln_unary(b, KILN_OP_ABS, x)); }
static kiln_view square(kiln_builder *b, kiln_view x) { return kiln_mul(b, x, x); }
static kiln_view wide_squares(kiln_builder *b, kiln_view x) { return square(b, kiln_widen(b, x)); }
static kiln_view real_squares(kiln_builder *b, kiln_view x) { return square(b, kiln_real(b, x)); }
static kiln_view long_integers(kiln_builder *b, kiln_view x) {
    return x.type == KILN_U64 ? x : kiln_cast(b, x, KILN_I64);
}

/* The outermost axis that is long enough to cut into `parts`, or else the longest. */
static int axis_to_cut(kiln_view x, int64_t parts, uint32_t allowed) {
    enum { LEAST_PART = 16 };
    int order[KILN_MAX_RANK], best = -1;
    kiln_view_memory_order(&x, order);
    for (int i = 0; i < x.rank && (best < 0 || x.shape[best] < LEAST_PART * parts); i++)
        if (allowed >> order[i] & 1 && x.shape[order[i]] > (best < 0 ? 1 : x.shape[best])) best = order[i];
    return best;
}

/* The terms are stored before they are reduced, and may be eight times the size of x. So a large x is taken in parts.
 */
static kiln_view reduce_terms(kiln_builder *b, kiln_reduction reduction, term_function *terms, kiln_view x,
                              uint32_t axes) {
    enum { LARGE = 1 << 24, PART = 1 << 22 };
    const bool positions = reduction == KILN_ARG_MAXIMUM || reduction == KILN_ARG_MINIMUM;
    const bool stored = terms != kiln_widen || kiln_type_compute(x.type) != x.type;
    const int64_t parts = kiln_ceil_div(kiln_elements(x), PART);
    const int axis = axes && stored && kiln_elements(x) > LARGE ? axis_to_cut(x, parts, positions ? ~axes : ~0U) : -1;
    if (axis < 0) return (positions ? kiln_reduce : reduce)(b, reduction, terms(b, x), axes);
    const bool across = axes >> axis & 1;
    const kiln_reduction partial = across && reduction == KILN_MEAN ? KILN_SUM : reduction;
    const int64_t each = kiln_ceil_div(x.shape[axis], parts), count = kiln_ceil_div(x.shape[axis], each);
    kiln_view *results = kiln_scratch(b, count, sizeof *results);
    for (int64_t i = 0; i < count; i++) {
        const kiln_view part = kiln_slice(b, x, axis, i * each, kiln_min(each, x.shape[axis] - i * each));
        results[i] = reduce_terms(b, partial, terms, part, axes);
    }
    const kiln_view joined = kiln_concat(b, results, (int)count, axis);
    if (!across) return joined;
    const kiln_view y = kiln_reduce(b, partial, joined, 1U << axis);
    return partial == reduction ? y : kiln_times(b, y, (double)kiln_elements(y) / (double)kiln_elements(x));
}

static kiln_view log_sum_exp(kiln_builder *b, kiln_view x, uint32_t axes) {
    const kiln_view largest = reduce(b, KILN_MAXIMUM, x, axes);
    const kiln_view finite = kiln_below(b, kiln_unary(b, KILN_OP_ABS, largest), INFINITY);
    const kiln_view shift = kiln_select(b, finite, largest, kiln_number(b, x, 0));
    const kiln_view sum = reduce(b, KILN_SUM, kiln_unary(b, KILN_OP_EXP, kiln_sub(b, x, shift)), axes);
    return kiln_add(b, kiln_unary(b, KILN_OP_LOG, sum), shift);
}

static kiln_view integer_mean(kiln_builder *b, kiln_view x, uint32_t axes) {
    const kiln_view sum = reduce_terms(b, KILN_SUM, long_integers, x, axes);
    return kiln_div(b, sum, kiln_scalar_int(b, sum.type, kiln_elements(x) / kiln_max(kiln_elements(sum), 1)));
}

/* Of nothing, that is the limit of x's type, and not of the wider one that the step computes in. */
static kiln_view extreme(kiln_builder *b, kiln_reduction reduction, kiln_view x, uint32_t axes) {
    const kiln_view y = reduce_terms(b, reduction, kiln_widen, x, axes);
    if (kiln_elements(x) || (x.type != KILN_I8 && x.type != KILN_I16)) return y;
    const int lowest = x.type == KILN_I8 ? INT8_MIN : INT16_MIN;
    return kiln_filled(b, x.type, KILN_SHAPE_OF(y), reduction == KILN_MAXIMUM ? lowest : -lowest - 1);
}

static kiln_view reduce_by(kiln_builder *b, int kind, kiln_view x, uint32_t axes) {
    switch (kind) {
    case L1: return reduce_terms(b, KILN_SUM, magnitudes, x, axes);
    case L2: return kiln_unary(b, KILN_OP_SQRT, reduce_terms(b, KILN_SUM, real_squares, x, axes));
    case SUM_SQUARE: return reduce_terms(b, KILN_SUM, wide_squares, x, axes);
    case LOG_SUM: return kiln_unary(b, KILN_OP_LOG, reduce_terms(b, KILN_SUM, kiln_real, x, axes));
    case LOG_SUM_EXP: return log_sum_exp(b, kiln_real(b, x), axes);
    case KILN_MEAN:
        return kiln_type_is_float(x.type) ? reduce_terms(b, KILN_MEAN, kiln_widen, x, axes) : integer_mean(b, x, axes);
    case KILN_MAXIMUM:
    case KILN_MINIMUM: return extreme(b, kind, x, axes);
    default: return reduce_terms(b, kind, kiln_widen, x, axes);
    }
}

static void output_reduced(kiln_builder *b, kiln_view y, uint32_t axes) {
    kiln_output(b, 0, kiln_attr_int(b, "keepdims", 1) ? y : kiln_drop_axes(b, y, axes));
}

static void lower_reduce(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    uint32_t axes = kiln_axis_set(b, kiln_attr_or_input_ints(b, "axes", 1), x.rank);
    if (!axes && !kiln_attr_int(b, "noop_with_empty_axes", 0)) axes = (1U << x.rank) - 1;
    output_reduced(b, kiln_cast(b, reduce_by(b, kiln_variant(b), x, axes), x.type), axes);
}

static void lower_arg_extreme(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank);
    kiln_require(b, x.shape[axis] > 0, "axis %d is empty", axis);
    const bool last = kiln_attr_int(b, "select_last_index", 0);
    kiln_view position = reduce_terms(b, kiln_variant(b), kiln_widen, last ? kiln_flip(b, x, axis) : x, 1U << axis);
    if (last) position = kiln_sub(b, kiln_scalar_int(b, KILN_I32, x.shape[axis] - 1), position);
    output_reduced(b, kiln_cast(b, position, KILN_I64), 1U << axis);
}

/* x moved forward along `axis`, with `fill` in the places that it leaves. */
static kiln_view delayed(kiln_builder *b, kiln_view x, int axis, int64_t steps, double fill) {
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    before[axis] = kiln_min(steps, x.shape[axis]);
    return kiln_pad(b, kiln_slice(b, x, axis, 0, x.shape[axis] - before[axis]), before, after, kiln_number(b, x, fill));
}

static void lower_cumulative(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int axis = kiln_axis(b, kiln_read_int(b, kiln_input(b, 1)), x.rank);
    const bool reverse = kiln_attr_int(b, "reverse", 0);
    kiln_view y = kiln_scan(b, kiln_variant(b), reverse ? kiln_flip(b, x, axis) : x, axis);
    if (kiln_attr_int(b, "exclusive", 0)) y = delayed(b, y, axis, 1, kiln_variant(b) == KILN_PRODUCT);
    kiln_output(b, 0, reverse ? kiln_flip(b, y, axis) : y);
}

/* No one shift keeps every prefix in range, so prefixes of doubling length are joined in pairs. */
static void lower_log_cumulative_sum_exp(kiln_builder *b) {
    const kiln_view x = kiln_float_input(b, 0);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank);
    kiln_view y = kiln_widen(b, x);
    for (int64_t span = 1; span < x.shape[axis]; span *= 2) {
        const kiln_view earlier = delayed(b, y, axis, span, -INFINITY);
        const kiln_view high = kiln_binary(b, KILN_OP_MAX, y, earlier), low = kiln_binary(b, KILN_OP_MIN, y, earlier);
        const kiln_view same = kiln_binary(b, KILN_OP_EQUAL, low, high); /* perhaps both infinite */
        const kiln_view gap = kiln_select(b, same, kiln_number(b, y, 0), kiln_sub(b, low, high));
        y = kiln_add(b, high, kiln_log1p(b, kiln_unary(b, KILN_OP_EXP, gap)));
    }
    kiln_output(b, 0, kiln_cast(b, y, x.type));
}

static void lower_top_k(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", -1), x.rank);
    const int64_t k = kiln_has_input(b, 1) ? kiln_read_int(b, kiln_input(b, 1)) : kiln_required_int(b, "k");
    kiln_require(b, k >= 0 && k <= x.shape[axis], "k is %" PRId64 ", but axis %d has size %" PRId64, k, axis,
                 x.shape[axis]);
    const kiln_view positions = kiln_sort(b, x, axis, k, kiln_attr_int(b, "largest", 1));
    kiln_output(b, 0, kiln_gather(b, x, positions, axis));
    kiln_output(b, 1, kiln_cast(b, positions, KILN_I64));
}

static const kiln_op rows[] = {
    {"ArgMax", 1, 1, 1, lower_arg_extreme, .variant = KILN_ARG_MAXIMUM},
    {"ArgMin", 1, 1, 1, lower_arg_extreme, .variant = KILN_ARG_MINIMUM},
    {"CumProd", 26, 2, 2, lower_cumulative, .variant = KILN_PRODUCT},
    {"CumSum", 11, 2, 2, lower_cumulative, .variant = KILN_SUM},
    {"LogCumSumExp", 29, 1, 1, lower_log_cumulative_sum_exp},
    {"ReduceL1", 1, 1, 2, lower_reduce, .variant = L1},
    {"ReduceL2", 1, 1, 2, lower_reduce, .variant = L2},
    {"ReduceLogSum", 1, 1, 2, lower_reduce, .variant = LOG_SUM},
    {"ReduceLogSumExp", 1, 1, 2, lower_reduce, .variant = LOG_SUM_EXP},
    {"ReduceMax", 1, 1, 2, lower_reduce, .variant = KILN_MAXIMUM},
    {"ReduceMean", 1, 1, 2, lower_reduce, .variant = KILN_MEAN},
    {"ReduceMin", 1, 1, 2, lower_reduce, .variant = KILN_MINIMUM},
    {"ReduceProd", 1, 1, 2, lower_reduce, .variant = KILN_PRODUCT},
    {"ReduceSum", 1, 1, 2, lower_reduce, .variant = KILN_SUM},
    {"ReduceSumSquare", 1, 1, 2, lower_reduce, .variant = SUM_SQUARE},
    {"TopK", 1, 1, 1, lower_top_k},
    {"TopK", 10, 2, 2, lower_top_k},
};
KILN_OP_FAMILY(kiln_reduction_ops, "", rows);
