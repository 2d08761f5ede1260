/* How operators' output sizes follow from their inputs'. A rule runs after the node's lowering, which has checked the
 * ranks and attributes.
 *
 * While guarding, a rule also vouches that the lowering writes the same steps at all sizes that pass the guards, and
 * that the numbers in them are polynomials in those sizes. Where it does not, the rule gives up. */
#include "ops/expression.h"
#include "ops/symbolic.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef const kiln_symint *symint;

static symint number(kiln_inference *n, int64_t value) { return kiln_symint_constant(n->env, value); }
static int rank_of(kiln_inference *n, int input) { return kiln_input(n->b, input).rank; }
static bool is_op(const kiln_inference *n, const char *name) { return !strcmp(n->b->node->op, name); }

/* The product of the sizes of axes [first, end) of the first input. */
static symint extent(kiln_inference *n, int first, int end) {
    symint product = number(n, 1);
    for (int i = first; i < end; i++) product = kiln_symint_multiply(n->env, product, kiln_input_size(n, 0, i));
    return product;
}

/* Gives `count` of the output's axes, from `to`, the sizes of an input's, from `from`. */
static bool copy_sizes(kiln_inference *n, int to, int input, int from, int count) {
    for (int i = 0; i < count; i++) n->sizes[to + i] = kiln_input_size(n, input, from + i);
    return true;
}

/* A list that is an attribute in older opsets and an input in newer ones. NULL if it is unknown or absent. */
static const symint *list_of(kiln_inference *n, const char *name, int input) {
    if (kiln_has_input(n->b, input)) return kiln_input_elements(n, input);
    const kiln_ints given = kiln_attr_ints(n->b, name);
    symint *list = kiln_scratch(n->b, given.count, sizeof(symint));
    for (int i = 0; i < given.count; i++) list[i] = number(n, given.at[i]);
    return given.count ? list : NULL;
}

/* ---- Sizes that are kept ---- */

static bool fixed_shape(kiln_inference *n) { return !n->output; }

static bool elementwise(kiln_inference *n) {
    for (int axis = 0; axis < n->rank; axis++) {
        n->sizes[axis] = number(n, 1);
        for (int i = 0; i < kiln_input_count(n->b); i++)
            if (kiln_has_input(n->b, i))
                n->sizes[axis] = kiln_symint_broadcast(n->env, n->sizes[axis], kiln_input_size(n, i, axis - n->rank));
    }
    return true;
}

/* The first output is like the first input, and any other is a scalar. */
static bool like_input(kiln_inference *n) { return n->output ? !n->rank : copy_sizes(n, 0, 0, 0, n->rank); }
static bool like_indices(kiln_inference *n) { return copy_sizes(n, 0, 1, 0, n->rank); }
static bool skip_normalization(kiln_inference *n) { return n->output % 3 == 0 && copy_sizes(n, 0, 0, 0, n->rank); }
static bool new_last_axis(kiln_inference *n) { return !n->output && copy_sizes(n, 0, 0, 0, n->rank - 1); }
static bool embed(kiln_inference *n) { return copy_sizes(n, 0, 0, 0, (int)kiln_min(n->rank, 2)); }

/* A row of results for each sample. */
static bool per_sample(kiln_inference *n) {
    return !n->env->guarding && n->rank && rank_of(n, 0) == 2 && kiln_symint_is_constant(kiln_input_size(n, 0, 1)) &&
           copy_sizes(n, 0, 0, 0, 1);
}

/* ---- Matrix multiplication and attention ---- */

static bool matmul(kiln_inference *n) {
    const int right = is_op(n, "QLinearMatMul") ? 3 : 1;
    if (rank_of(n, 0) < 2 || rank_of(n, right) < 2 || kiln_attr_int(n->b, "transBatchA", 0) ||
        kiln_attr_int(n->b, "transBatchB", 0))
        return false;
    for (int axis = -n->rank; axis < -2; axis++)
        n->sizes[n->rank + axis] =
            kiln_symint_broadcast(n->env, kiln_input_size(n, 0, axis), kiln_input_size(n, right, axis));
    n->sizes[n->rank - 2] = kiln_input_size(n, 0, kiln_attr_int(n->b, "transA", 0) ? -1 : -2);
    n->sizes[n->rank - 1] = kiln_input_size(n, right, kiln_attr_int(n->b, "transB", 0) ? -2 : -1);
    return true;
}

/* Attention and MultiHeadAttention. Inputs are [batch, tokens, features] or [batch, heads, tokens, width]. */
static bool attention(kiln_inference *n) {
    const int past = (is_op(n, "Attention") ? 3 : 5) + n->output;
    for (int i = 0; i < 3; i++)
        if (!kiln_has_input(n->b, i) || rank_of(n, i) > 4 || !kiln_symint_is_constant(kiln_input_size(n, i, -1)))
            return false;
    if (!n->output) return n->rank == rank_of(n, 0) && copy_sizes(n, 0, 0, 0, n->rank - 1);
    if (n->output > 2) return false;
    copy_sizes(n, 0, n->output, 0, rank_of(n, n->output) - 2);
    n->sizes[2] = kiln_input_size(n, n->output, -2);
    if (kiln_has_input(n->b, past)) n->sizes[2] = kiln_symint_add(n->env, n->sizes[2], kiln_input_size(n, past, 2));
    return true;
}

static bool group_query_attention(kiln_inference *n) {
    const symint *total =
        kiln_input_is_fixed(n, 6) && !kiln_is_constant(n->b, kiln_input(n->b, 6))
            ? (const symint[]){n->env->guarding ? number(n, kiln_read_int(n->b, kiln_input(n->b, 6))) : NULL}
            : kiln_input_elements(n, 6);
    if (!n->output) return copy_sizes(n, 0, 0, 0, 2);
    const symint tokens = kiln_input_size(n, 0, 1),
                 held = kiln_has_input(n->b, 3) ? kiln_input_size(n, 3, 2) : number(n, 0);
    n->sizes[0] = kiln_input_size(n, 0, 0);
    n->sizes[2] = total ? kiln_symint_max(n->env, *total, held) : NULL;
    /* The lowering tells a first prompt from a later one, and a cache that grows from one that has room. */
    return !n->env->guarding ||
           (total && kiln_symint_equal(n->env, *total, tokens) != KILN_UNDECIDED &&
            kiln_symint_equal(n->env, *total, kiln_symint_add(n->env, held, tokens)) != KILN_UNDECIDED);
}

static bool recurrent(kiln_inference *n) {
    if (kiln_attr_int(n->b, "layout", 0)) return false;
    if (!n->output) n->sizes[0] = kiln_input_size(n, 0, 0);
    return copy_sizes(n, n->rank - 2, 0, 1, 1);
}

/* ---- Windows ---- */

static bool slide_window(kiln_inference *n, kiln_window window) {
    copy_sizes(n, 0, 0, 0, 1);
    for (int i = 0; i < window.rank; i++) {
        const kiln_slide *slide = &window.slides[i];
        const int64_t span = (slide->size - 1) * slide->dilation + 1, pads = slide->pad + window.pad_after[i];
        const symint size = kiln_input_size(n, 0, 2 + i), stride = number(n, slide->stride);
        const int64_t rounding = kiln_attr_int(n->b, "ceil_mode", 0) ? slide->stride - 1 : 0;
        const symint started = /* the windows that begin before the input's end */
            kiln_symint_divide(n->env, kiln_symint_affine(n->env, size, 1, slide->pad + slide->stride - 1), stride);
        const symint fitting = kiln_symint_divide(
            n->env, kiln_symint_affine(n->env, size, 1, pads - span + rounding + slide->stride), stride);
        if (window.auto_pad >= KILN_PAD_SAME_UPPER)
            n->sizes[2 + i] = started;
        else if (!kiln_attr_int(n->b, "ceil_mode", 0) || window.pad_after[i] + rounding < span)
            n->sizes[2 + i] = fitting;
        else if (!kiln_symint_is_constant(size))
            n->sizes[2 + i] = NULL;
    }
    return true;
}

static bool convolution(kiln_inference *n) {
    const kiln_view weights = kiln_input(n->b, is_op(n, "QLinearConv") ? 3 : 1);
    return slide_window(n, kiln_weights_window(n->b, kiln_input(n->b, 0), weights));
}

static bool pooling(kiln_inference *n) {
    if (n->env->guarding && n->output) return false;
    return !kiln_attr_int(n->b, "channels_last", 0) && copy_sizes(n, 1, 0, 1, 1) &&
           slide_window(n, kiln_node_window(n->b, kiln_attr_ints(n->b, "kernel_shape")));
}

static bool global_pooling(kiln_inference *n) {
    return !kiln_attr_int(n->b, "channels_last", 0) && copy_sizes(n, 0, 0, 0, 2);
}

/* Unless the output's shape is given, each further position of the input adds a stride. */
static bool transposed_convolution(kiln_inference *n) {
    const kiln_view x = kiln_input(n->b, 0);
    const kiln_window window = kiln_weights_window(n->b, x, kiln_input(n->b, 1));
    if (kiln_attr_ints(n->b, "output_shape").count) return !n->env->guarding && copy_sizes(n, 0, 0, 0, 1);
    for (int i = 2; i < n->rank; i++) {
        const symint more = kiln_symint_affine(n->env, kiln_input_size(n, 0, i), 1, -x.shape[i]);
        n->sizes[i] = kiln_symint_affine(n->env, more, window.slides[i - 2].stride, kiln_symint_hint(n->sizes[i]));
    }
    return copy_sizes(n, 0, 0, 0, 1);
}

/* Only scales that are multiples of 1/64 are followed, as a float holds their products exactly; and reciprocals that
 * were rounded up, of a number that divides the size. */
static symint scaled_size(kiln_inference *n, symint size, double scale) {
    enum { STEPS = 64 };
    int64_t factor = (int64_t)(scale * STEPS), divisor = STEPS;
    if ((double)factor != scale * STEPS) {
        if (scale > 1 || scale < 1e-6) return NULL;
        const int64_t parts = llround(1 / scale);
        const symint part = kiln_symint_divide(n->env, size, number(n, parts));
        const bool divides = kiln_symint_equal(n->env, kiln_symint_affine(n->env, part, parts, 0), size) == KILN_TRUE;
        return divides && (float)(1 / (double)parts) == scale && scale * (double)parts >= 1 ? part : NULL;
    }
    for (; divisor > 1 && factor % 2 == 0; divisor /= 2) factor /= 2;
    return kiln_symint_divide(n->env, kiln_symint_affine(n->env, size, factor, 0), number(n, divisor));
}

/* While guarding, only for signals. One whose lowering makes a table as long as itself still gets no range. */
static bool resize(kiln_inference *n) {
    kiln_builder *b = n->b;
    const int scales = kiln_opset(b) < 11 || is_op(n, "Upsample") ? 1 : 2;
    const kiln_ints axes = kiln_attr_ints(b, "axes");
    const bool sized = kiln_has_input(b, 3) && kiln_elements(kiln_input(b, 3));
    const symint *sizes = sized ? kiln_input_elements(n, 3) : NULL;
    if ((n->env->guarding && n->rank != 3) || (sized ? !sizes : !kiln_input_is_fixed(n, scales)) ||
        strcmp(kiln_attr_string(b, "keep_aspect_ratio_policy", "stretch"), "stretch") != 0)
        return false;
    const kiln_attribute *listed = kiln_has_input(b, scales) ? NULL : kiln_attr(b, "scales", KILN_ATTRIBUTE_FLOATS);
    for (int i = 0; i < n->rank; i++)
        if (!kiln_symint_is_constant(kiln_input_size(n, 0, i))) n->sizes[i] = kiln_input_size(n, 0, i);
    for (int i = 0; i < (axes.count ? axes.count : n->rank); i++) {
        const int axis = kiln_axis(b, axes.count ? axes.at[i] : i, n->rank);
        if (sizes && n->env->guarding && kiln_symint_is_constant(sizes[i]) != kiln_symint_is_constant(n->sizes[axis]))
            return false;
        if (sizes)
            n->sizes[axis] = sizes[i];
        else if (!kiln_symint_is_constant(n->sizes[axis]))
            n->sizes[axis] = scaled_size(n, n->sizes[axis],
                                         listed ? listed->floats[i] : kiln_read_doubles(b, kiln_input(b, scales))[i]);
    }
    return true;
}

static bool short_time_transform(kiln_inference *n) {
    if (!kiln_has_input(n->b, 2) && !kiln_has_input(n->b, 3)) return false; /* a frame is the whole signal */
    const int64_t step = kiln_read_int(n->b, kiln_input(n->b, 1));
    const int64_t length =
        kiln_has_input(n->b, 3) ? kiln_read_int(n->b, kiln_input(n->b, 3)) : kiln_elements(kiln_input(n->b, 2));
    n->sizes[1] = kiln_symint_divide(n->env, kiln_symint_affine(n->env, kiln_input_size(n, 0, 1), 1, step - length),
                                     number(n, step));
    return copy_sizes(n, 0, 0, 0, 1);
}

static bool shuffle(kiln_inference *n) {
    const symint size = number(n, kiln_required_int(n->b, "blocksize"));
    const bool to_space = is_op(n, "DepthToSpace");
    copy_sizes(n, 0, 0, 0, 4);
    n->sizes[1] = (to_space ? kiln_symint_divide : kiln_symint_multiply)(n->env, n->sizes[1],
                                                                         kiln_symint_multiply(n->env, size, size));
    for (int i = 2; i < 4; i++)
        n->sizes[i] = (to_space ? kiln_symint_multiply : kiln_symint_divide)(n->env, n->sizes[i], size);
    return true;
}

/* ---- Axes that are reduced, dropped or added ---- */

static bool without_axes(kiln_inference *n, uint32_t axes) {
    const bool kept = n->rank == rank_of(n, 0);
    for (int from = 0, to = 0; from < rank_of(n, 0); from++) {
        if (!(axes >> from & 1)) n->sizes[to] = kiln_input_size(n, 0, from);
        to += kept || !(axes >> from & 1);
    }
    return true;
}

static uint32_t listed_axes(kiln_inference *n, int rank) {
    return kiln_axis_set(n->b, kiln_attr_or_input_ints(n->b, "axes", 1), rank);
}

static bool reduce(kiln_inference *n) {
    const uint32_t axes = listed_axes(n, rank_of(n, 0));
    return without_axes(n, axes || kiln_attr_int(n->b, "noop_with_empty_axes", 0) ? axes : ~0U);
}

static bool arg_reduce(kiln_inference *n) {
    return without_axes(n, 1U << kiln_axis(n->b, kiln_attr_int(n->b, "axis", 0), rank_of(n, 0)));
}

static bool top_k(kiln_inference *n) {
    const int axis = kiln_axis(n->b, kiln_attr_int(n->b, "axis", -1), n->rank);
    return !n->env->guarding && without_axes(n, 1U << axis);
}

static bool squeeze(kiln_inference *n) {
    uint32_t axes = listed_axes(n, rank_of(n, 0));
    for (int i = 0, all = !axes; all && i < rank_of(n, 0); i++) {
        const kiln_truth dropped = kiln_symint_equal(n->env, kiln_input_size(n, 0, i), number(n, 1));
        if (dropped == KILN_UNDECIDED) return false;
        if (dropped) axes |= 1U << i;
    }
    return without_axes(n, axes);
}

static bool unsqueeze(kiln_inference *n) {
    const uint32_t added = listed_axes(n, n->rank);
    for (int from = 0, to = 0; to < n->rank; to++)
        if (!(added >> to & 1)) n->sizes[to] = kiln_input_size(n, 0, from++);
    return true;
}

/* ---- Movement ---- */

static bool transpose(kiln_inference *n) {
    const kiln_ints order = kiln_attr_ints(n->b, "perm");
    for (int i = 0; i < n->rank; i++) n->sizes[i] = kiln_input_size(n, 0, order.count ? (int)order.at[i] : -1 - i);
    return true;
}

static bool flatten(kiln_inference *n) {
    const int rank = rank_of(n, 0);
    const int64_t given = kiln_attr_int(n->b, "axis", 1), axis = given < 0 ? given + rank : given;
    n->sizes[0] = extent(n, 0, (int)axis);
    n->sizes[1] = extent(n, (int)axis, rank);
    return true;
}

/* A size that is computed may come to -1 or 0, which mean something else. 0 can do so only for an empty tensor. */
static bool reshape(kiln_inference *n) {
    const symint *wanted = n->rank ? list_of(n, "shape", 1) : NULL;
    if (!wanted) return !n->rank;
    symint others = number(n, 1);
    int completed = -1;
    for (int i = 0; i < n->rank; i++) {
        symint size = wanted[i];
        if (!kiln_symint_is_constant(size)) {
            if (kiln_symint_at_most(n->env, number(n, n->env->guarding), size) != KILN_TRUE) size = NULL;
        } else if (kiln_symint_hint(size) == -1) {
            completed = i;
        } else if (!kiln_symint_hint(size) && !kiln_attr_int(n->b, "allowzero", 0)) {
            size = kiln_input_size(n, 0, i);
        }
        n->sizes[i] = size;
        if (completed != i) others = kiln_symint_multiply(n->env, others, size);
    }
    if (completed >= 0) n->sizes[completed] = kiln_symint_divide(n->env, extent(n, 0, rank_of(n, 0)), others);
    return true;
}

static bool concat(kiln_inference *n) {
    const int axis = kiln_axis(n->b, kiln_required_int(n->b, "axis"), n->rank);
    bool first = true;
    for (int input = 0; input < kiln_input_count(n->b); input++) {
        if (rank_of(n, input) != n->rank) { /* an empty vector, which is passed over */
            if (!kiln_symint_is_constant(kiln_input_size(n, input, 0))) return false;
            continue;
        }
        for (int i = 0; i < n->rank; i++) {
            const symint size = kiln_input_size(n, input, i);
            if (i == axis && !first)
                n->sizes[i] = kiln_symint_add(n->env, n->sizes[i], size);
            else if (first || !n->sizes[i] || kiln_symint_is_constant(size))
                n->sizes[i] = size;
        }
        first = false;
    }
    return true;
}

static bool split(kiln_inference *n) {
    const int axis = kiln_axis(n->b, kiln_attr_int(n->b, "axis", 0), n->rank);
    const symint own = n->sizes[axis], whole = kiln_input_size(n, 0, axis), parts = number(n, kiln_output_count(n->b));
    const bool listed = kiln_attr_or_input_ints(n->b, "split", 1).count;
    const symint *sizes = listed ? list_of(n, "split", 1) : NULL, share = kiln_symint_divide(n->env, whole, parts);
    copy_sizes(n, 0, 0, 0, n->rank);
    if (listed)
        n->sizes[axis] = sizes ? sizes[n->output] : NULL;
    else if (kiln_symint_is_constant(whole))
        n->sizes[axis] = own;
    else
        n->sizes[axis] =
            kiln_symint_equal(n->env, kiln_symint_multiply(n->env, share, parts), whole) == KILN_TRUE ? share : NULL;
    return true;
}

/* A position that may count from the end, within [0, size]. */
static symint clamp_position(kiln_inference *n, symint position, symint size) {
    const symint zero = number(n, 0);
    const kiln_truth forward = kiln_symint_at_most(n->env, zero, position);
    if (forward == KILN_UNDECIDED) return NULL;
    return forward ? kiln_symint_min(n->env, position, size)
                   : kiln_symint_max(n->env, kiln_symint_add(n->env, position, size), zero);
}

static symint slice_length(kiln_inference *n, symint size, symint start, symint end, int64_t step) {
    if (step < 0) { /* only a whole axis, reversed */
        const bool whole = step == -1 && kiln_symint_equal(n->env, start, number(n, -1)) == KILN_TRUE &&
                           kiln_symint_is_constant(end) && kiln_symint_hint(end) < -KILN_MAX_ELEMENTS;
        return whole ? size : NULL;
    }
    const symint span = kiln_symint_subtract(n->env, clamp_position(n, end, size), clamp_position(n, start, size));
    const symint length = kiln_symint_affine(n->env, kiln_symint_max(n->env, span, number(n, 0)), 1, step - 1);
    if (n->env->guarding && step > 1 && kiln_symint_at_most(n->env, number(n, step), size) != KILN_TRUE) return NULL;
    return kiln_symint_divide(n->env, length, number(n, step));
}

static bool slice(kiln_inference *n) {
    kiln_builder *b = n->b;
    if (!kiln_input_is_fixed(n, 3) || !kiln_input_is_fixed(n, 4)) return false;
    const symint *starts = list_of(n, "starts", 1), *ends = list_of(n, "ends", 2);
    const kiln_ints axes = kiln_attr_or_input_ints(b, "axes", 3), steps = kiln_attr_or_input_ints(b, "steps", 4);
    symint lowered[KILN_MAX_RANK];
    memcpy(lowered, n->sizes, sizeof lowered);
    copy_sizes(n, 0, 0, 0, n->rank);
    for (int i = 0; i < kiln_attr_or_input_ints(b, "starts", 1).count; i++) {
        const int axis = kiln_axis(b, axes.count ? axes.at[i] : i, n->rank);
        const symint start = starts ? starts[i] : NULL, end = ends ? ends[i] : NULL;
        if (kiln_symint_is_constant(n->sizes[axis]) && kiln_symint_is_constant(start) && kiln_symint_is_constant(end))
            n->sizes[axis] = lowered[axis];
        else
            n->sizes[axis] = slice_length(n, n->sizes[axis], start, end, steps.count ? steps.at[i] : 1);
    }
    return true;
}

static bool pad(kiln_inference *n) {
    const symint *pads = list_of(n, "pads", 1), zero = number(n, 0);
    const char *mode = kiln_attr_string(n->b, "mode", "constant");
    if (!pads || !kiln_input_is_fixed(n, 3)) return false;
    if (n->env->guarding && !kiln_input_is_fixed(n, 2)) return false;
    const kiln_ints axes = kiln_attr_or_input_ints(n->b, "axes", 3);
    const int count = kiln_has_input(n->b, 3) ? axes.count : n->rank;
    copy_sizes(n, 0, 0, 0, n->rank);
    for (int i = 0; i < count; i++) {
        const symint before = pads[i], after = pads[count + i];
        symint *size = &n->sizes[kiln_axis(n->b, axes.count ? axes.at[i] : i, n->rank)];
        const symint kept = kiln_symint_add(
            n->env, *size,
            kiln_symint_add(n->env, kiln_symint_min(n->env, before, zero), kiln_symint_min(n->env, after, zero)));
        /* Borders of the input's own elements are made in one round, if they are narrower than it is. */
        const symint least = !strcmp(mode, "constant") || kiln_symint_is_constant(*size)
                                 ? zero
                                 : kiln_symint_affine(n->env, kiln_symint_max(n->env, before, after), 1, 1);
        if (n->env->guarding && kiln_symint_at_most(n->env, least, kept) != KILN_TRUE) return false;
        if (n->env->guarding && strcmp(mode, "constant") != 0 &&
            !(kiln_symint_is_constant(before) && kiln_symint_is_constant(after)))
            return false;
        *size = kiln_symint_add(n->env, *size, kiln_symint_add(n->env, before, after));
    }
    return true;
}

/* Expand and ConstantOfShape. */
static bool expand(kiln_inference *n) {
    const int list = is_op(n, "Expand"), count = (int)kiln_elements(kiln_input(n->b, list));
    const symint *wanted = kiln_input_elements(n, list);
    for (int back = 1; wanted && back <= n->rank; back++) {
        const symint size = back <= count ? wanted[count - back] : number(n, 1);
        n->sizes[n->rank - back] = list ? kiln_symint_broadcast(n->env, kiln_input_size(n, 0, -back), size) : size;
    }
    return wanted;
}

static bool tile(kiln_inference *n) {
    const symint *repeats = kiln_input_elements(n, 1);
    for (int i = 0; repeats && i < n->rank; i++)
        n->sizes[i] = kiln_symint_multiply(n->env, kiln_input_size(n, 0, i), repeats[i]);
    return repeats;
}

static bool range(kiln_inference *n) {
    const symint *start = kiln_input_elements(n, 0), *limit = kiln_input_elements(n, 1);
    const symint *delta = kiln_input_elements(n, 2);
    if (!start || !limit || !delta || !kiln_symint_is_constant(*delta) || kiln_symint_hint(*delta) <= 0) return false;
    const symint span = kiln_symint_max(n->env, kiln_symint_subtract(n->env, *limit, *start), number(n, 0));
    n->sizes[0] = kiln_symint_divide(n->env, kiln_symint_affine(n->env, span, 1, kiln_symint_hint(*delta) - 1), *delta);
    return true;
}

/* The lowering clamps the diagonal's number to the matrix, which changes nothing for a small one. */
static bool triangle(kiln_inference *n) {
    if (n->env->guarding && kiln_has_input(n->b, 1)) {
        const symint *k = kiln_input_elements(n, 1);
        const symint bound = kiln_symint_add(n->env, kiln_input_size(n, 0, -1), kiln_input_size(n, 0, -2));
        if (!k || kiln_symint_at_most(n->env, *k, bound) != KILN_TRUE ||
            kiln_symint_at_most(n->env, kiln_symint_affine(n->env, bound, -1, 0), *k) != KILN_TRUE)
            return false;
    }
    return like_input(n);
}

static bool gather(kiln_inference *n) {
    const int64_t given = kiln_attr_int(n->b, is_op(n, "Gather") ? "axis" : "gather_axis", 0);
    const int axis = kiln_axis(n->b, given, rank_of(n, 0)), added = rank_of(n, 1);
    copy_sizes(n, axis, 1, 0, added);
    if (!is_op(n, "Gather")) return true;
    return copy_sizes(n, 0, 0, 0, axis) && copy_sizes(n, axis + added, 0, axis + 1, n->rank - axis - added);
}

static bool gather_nd(kiln_inference *n) {
    const int outer = rank_of(n, 1) - 1, inner = n->rank - outer;
    return kiln_symint_is_constant(kiln_input_size(n, 1, -1)) && copy_sizes(n, 0, 1, 0, outer) &&
           copy_sizes(n, outer, 0, rank_of(n, 0) - inner, inner);
}

/* NonZero of a constant is worked out while lowering, in no step. */
static bool nonzero(kiln_inference *n) {
    if (n->b->node->part == KILN_WHOLE_NODE || kiln_is_constant(n->b, kiln_input(n->b, 0))) return false;
    if (n->b->node->part == KILN_NODE_PROLOGUE) return true;
    const symint *count = kiln_input_elements(n, 1);
    n->sizes[1] = count ? *count : NULL;
    return true;
}

#define ANY UINT32_MAX

static const kiln_shape_rule rules[] = {
    {" Shape Size ", fixed_shape, .open_inputs = 1},
    {" Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min "
     "Mod Mul Or PRelu Pow Sub Sum Where Xor .BiasAdd .BiasGelu .FastGelu .QLinearAdd .QLinearMul ",
     elementwise, .open_inputs = ANY},
    {" Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization BitwiseNot Cast Ceil Celu Clip Cos Cosh CumProd CumSum "
     "DequantizeLinear Dropout DynamicQuantizeLinear Elu Erf Exp Floor Gelu GroupNormalization HardSigmoid HardSwish "
     "InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Log LogSoftmax LpNormalization "
     "MeanVarianceNormalization Mish Neg Not QuantizeLinear RMSNormalization Reciprocal Relu Round Selu Shrink Sigmoid "
     "Sign SimplifiedLayerNormalization Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu "
     ".DequantizeLinear .Gelu .GroupNorm .QLinearLeakyRelu .QLinearSigmoid .QLinearSoftmax .QuantizeLinear .QuickGelu ",
     like_input, .open_inputs = 1},
    {" Bernoulli CastLike RandomNormalLike RandomUniformLike RotaryEmbedding ScatterElements ScatterND TensorScatter "
     ".RotaryEmbedding .SkipGroupNorm ",
     like_input, .open_inputs = ANY},
    {" Reshape ", reshape, .open_inputs = 1, .follows_values = true},
    {" Unsqueeze ", unsqueeze, .open_inputs = 1},
    {" Transpose ", transpose, .open_inputs = 1},
    {" Concat ", concat, .open_inputs = ANY},
    {" Slice ", slice, .open_inputs = 1, .follows_values = true},
    {" Gather ", gather, .open_inputs = 3},
    {" MatMul MatMulInteger QLinearMatMul Gemm .DynamicQuantizeMatMul .FusedGemm .FusedMatMul .GemmFastGelu "
     ".MatMulIntegerToFloat ",
     matmul, .open_inputs = ANY},
    {" .MatMulNBits ", new_last_axis, .open_inputs = 1},
    {" .Attention .QAttention ", new_last_axis, .open_inputs = 1 | 1 << 3 | 1 << 5},
    {" Attention .MultiHeadAttention ", attention, .open_inputs = ANY},
    {" .GroupQueryAttention ", group_query_attention, .open_inputs = ANY, .follows_values = true},
    {" .SkipLayerNormalization .SkipSimplifiedLayerNormalization ", skip_normalization, .open_inputs = 3},
    {" .EmbedLayerNormalization ", embed, .open_inputs = 3 | 1 << 7 | 1 << 8},
    {" GRU LSTM RNN .DynamicQuantizeLSTM ", recurrent, .open_inputs = 1 | 7 << 4},
    {" Conv ConvInteger QLinearConv .FusedConv ", convolution, .open_inputs = 1},
    {" ConvTranspose ", transposed_convolution, .open_inputs = 1},
    {" AveragePool LpPool MaxPool .QLinearAveragePool ", pooling, .open_inputs = 1},
    {" GlobalAveragePool GlobalLpPool GlobalMaxPool .QLinearGlobalAveragePool ", global_pooling, .open_inputs = 1},
    {" Resize Upsample ", resize, .open_inputs = 1, .follows_values = true},
    {" STFT ", short_time_transform, .open_inputs = 1},
    {" DepthToSpace SpaceToDepth ", shuffle, .open_inputs = 1},
    {" ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
     "ReduceSumSquare ",
     reduce, .open_inputs = 1},
    {" ArgMax ArgMin ", arg_reduce, .open_inputs = 1},
    {" TopK ", top_k, .open_inputs = 1},
    {" Squeeze ", squeeze, .open_inputs = 1},
    {" Flatten ", flatten, .open_inputs = 1},
    {" Split ", split, .open_inputs = 1, .follows_values = true},
    {" Pad ", pad, .open_inputs = 1, .follows_values = true},
    {" Expand ", expand, .open_inputs = 1, .follows_values = true},
    {" ConstantOfShape ", expand, .follows_values = true},
    {" Tile ", tile, .open_inputs = 1, .follows_values = true},
    {" Range ", range, .follows_values = true},
    {" Trilu ", triangle, .open_inputs = 1, .follows_values = true},
    {" .GatherBlockQuantized ", gather, .open_inputs = 2},
    {" GatherElements ", like_indices, .open_inputs = 3},
    {" GatherND ", gather_nd, .open_inputs = 3},
    {" NonZero ", nonzero, .open_inputs = 1, .follows_values = true},
    {" .Binarizer .Imputer .LinearClassifier .LinearRegressor .Normalizer .SVMClassifier .SVMRegressor .Scaler "
     ".TreeEnsemble .TreeEnsembleClassifier .TreeEnsembleRegressor ",
     per_sample, .open_inputs = 1},
};

const kiln_shape_rule *kiln_find_shape_rule(const kiln_node *node) {
    char word[64];
    snprintf(word, sizeof word, " %s%.58s ", *node->domain ? "." : "", node->op);
    for (size_t i = 0; i < KILN_COUNT(rules); i++)
        if (strstr(rules[i].operators, word)) return &rules[i];
    return NULL;
}
