#include "ops/forest.h"

#include "ops/algorithms/trees.h"

#include <inttypes.h>
#include <math.h>
#include <stddef.h>

typedef struct tables {
    kiln_fork *forks;
    int64_t depth;
    bool any_equality;  /* else every `low` is minus infinity */
    bool any_third_way; /* else NaN always counts as outside */
    kiln_view roots, all_forks;
    kiln_view features, low, high, next, leaf_rows; /* for gathers: the forks' fields */
    /* [leaves, width]. With no `targets`, a leaf's row has a weight for each target in order. */
    kiln_view weights, targets;
} tables;

static void require_index(kiln_builder *b, int64_t index, int64_t count, const char *what) {
    kiln_require(b, index >= 0 && index < count, "%s %" PRId64 " is out of range: there are %" PRId64, what, index,
                 count);
}

/* The longest way from a root to a leaf. Subtrees may be shared, so nodes are taken once all their parents are. */
static int64_t depth_of(kiln_builder *b, const kiln_forest *f) {
    int32_t *parents = kiln_scratch(b, f->node_count, sizeof *parents);
    int32_t *depths = kiln_scratch(b, f->node_count, sizeof *depths);
    int32_t *queue = kiln_scratch(b, f->node_count, sizeof *queue);
    for (const kiln_tree_node *node = f->nodes; node < f->nodes + f->node_count; node++) {
        if (node->test == KILN_BRANCH_NONE) continue;
        require_index(b, node->if_true, f->node_count, "tree node");
        require_index(b, node->if_false, f->node_count, "tree node");
        parents[node->if_true]++, parents[node->if_false]++;
    }
    int64_t queued = 0, depth = 0;
    for (int32_t i = 0; i < f->node_count; i++)
        if (!parents[i]) queue[queued++] = i;
    for (int64_t at = 0; at < queued; at++) {
        const kiln_tree_node *node = &f->nodes[queue[at]];
        depth = depths[queue[at]]; /* the queue is in order of depth */
        for (int side = 0; side < 2 && node->test != KILN_BRANCH_NONE; side++) {
            const int64_t child = side ? node->if_true : node->if_false;
            depths[child] = (int32_t)depth + 1;
            if (!--parents[child]) queue[queued++] = (int32_t)child;
        }
    }
    kiln_require(b, queued == f->node_count, "the trees have a cycle");
    return depth;
}

/* The greatest number of `type` that is at most `bound`, or below it if `strictly`; NaN if there is none. */
static double greatest(kiln_type type, double bound, bool strictly) {
    const double rounded = type == KILN_F32 ? (float)bound : bound;
    if (rounded < bound || (rounded == bound && !strictly)) return rounded;
    if (rounded == -INFINITY) return NAN;
    return type == KILN_F32 ? nextafterf((float)rounded, -INFINITY) : nextafter(rounded, -INFINITY);
}

static kiln_view real_table(kiln_builder *b, kiln_type type, kiln_ints shape, const double *values) {
    return kiln_cast(b, kiln_constant(b, KILN_F64, shape, values), type);
}

static void tabulate_tests(kiln_builder *b, const kiln_forest *f, kiln_view x, tables *t) {
    t->forks = kiln_scratch(b, f->node_count, sizeof *t->forks);
    for (int32_t i = 0; i < f->node_count; i++) {
        const kiln_tree_node *node = &f->nodes[i];
        kiln_fork *fork = &t->forks[i];
        *fork = (kiln_fork){.next = {i, i, i}};
        if (node->test == KILN_BRANCH_NONE) continue;
        require_index(b, node->feature, x.shape[1], "feature");
        const kiln_branch_test test = node->test;
        const bool equality = test == KILN_BRANCH_EQ || test == KILN_BRANCH_NEQ;
        const bool negated = test == KILN_BRANCH_GTE || test == KILN_BRANCH_GT || test == KILN_BRANCH_NEQ;
        t->any_equality |= equality;
        fork->feature = (int32_t)node->feature;
        fork->high = greatest(x.type, node->threshold, test == KILN_BRANCH_LT || test == KILN_BRANCH_GTE);
        fork->low = equality ? -greatest(x.type, -node->threshold, false) : -INFINITY;
        fork->next[KILN_WITHIN] = (int32_t)(negated ? node->if_false : node->if_true);
        fork->next[KILN_OUTSIDE] = (int32_t)(negated ? node->if_true : node->if_false);
        fork->next[KILN_NOT_A_NUMBER] =
            (int32_t)(node->nan_passes || test == KILN_BRANCH_NEQ ? node->if_true : node->if_false);
        t->any_third_way |= fork->next[KILN_NOT_A_NUMBER] != fork->next[KILN_OUTSIDE];
    }
}

static bool has_thresholds(const tables *t, kiln_type type) { return type == KILN_F32 && !t->any_equality; }

static void adapt_for_walks(kiln_builder *b, const kiln_forest *f, kiln_type type, tables *t) {
    for (int64_t i = 0; i < f->node_count; i++) {
        kiln_fork *fork = &t->forks[i];
        if (has_thresholds(t, type) && f->nodes[i].test != KILN_BRANCH_NONE) fork->threshold = (float)fork->high;
        for (int way = 0; way < KILN_WAYS; way++) fork->next[way] *= KILN_FORK_DOUBLES;
    }
    t->roots = kiln_times(b, t->roots, KILN_FORK_DOUBLES);
}

static void make_constants(kiln_builder *b, const kiln_forest *f, kiln_type type, tables *t) {
    enum { WORDS = sizeof(kiln_fork) / sizeof(int32_t) };
    enum { FEATURE = offsetof(kiln_fork, feature) / sizeof(int32_t) };
    t->roots = kiln_cast(b, kiln_int_vector(b, f->roots), KILN_I32);
    if (kiln_is_for_cpu(b)) adapt_for_walks(b, f, type, t);
    t->all_forks = kiln_constant(b, KILN_F64, KILN_INTS(f->node_count, KILN_FORK_DOUBLES), t->forks);
    if (kiln_is_for_cpu(b)) return;
    const kiln_view words = kiln_constant(b, KILN_I32, KILN_INTS(f->node_count, WORDS), t->forks);
    t->features = kiln_dense(b, kiln_pick(b, words, 1, FEATURE));
    t->next = kiln_reshape(b, kiln_slice(b, words, 1, FEATURE + 1, KILN_WAYS), KILN_INTS(f->node_count * KILN_WAYS));
    t->low = kiln_cast(b, kiln_pick(b, t->all_forks, 1, 0), type);
    t->high = kiln_cast(b, kiln_pick(b, t->all_forks, 1, 1), type);
    t->leaf_rows = kiln_dense(b, kiln_pick(b, words, 1, 0));
}

static double no_vote(kiln_reduction aggregate) {
    return aggregate == KILN_MINIMUM ? INFINITY : aggregate == KILN_MAXIMUM ? -INFINITY : 0;
}

static double combine(kiln_reduction aggregate, double x, double y) {
    return aggregate == KILN_MINIMUM ? fmin(x, y) : aggregate == KILN_MAXIMUM ? fmax(x, y) : x + y;
}

/* Boosted classifiers vote for one class of many at each leaf, so their votes are listed with their targets. */
static void tabulate_votes(kiln_builder *b, const kiln_forest *f, kiln_type type, tables *t) {
    int32_t *rows = kiln_scratch(b, f->node_count, sizeof *rows),
            *counts = kiln_scratch(b, f->node_count, sizeof *counts);
    int64_t height = 1, most = 1; /* row 0 has no votes */
    for (const kiln_tree_vote *vote = f->votes; vote < f->votes + f->vote_count; vote++) {
        require_index(b, vote->node, f->node_count, "leaf");
        require_index(b, vote->target, f->targets, "target");
        if (!rows[vote->node]) rows[vote->node] = (int32_t)height++;
        most = kiln_max(most, ++counts[vote->node]);
    }
    const bool listed = f->targets > 4 * most;
    const int64_t width = listed ? most : f->targets, size = kiln_size_mul(b, height, width);
    double *weights = kiln_scratch(b, size, sizeof *weights);
    int32_t *targets = kiln_scratch(b, listed ? size : 0, sizeof *targets);
    for (int64_t i = 0; i < size; i++) weights[i] = no_vote(f->aggregate);
    for (const kiln_tree_vote *vote = f->votes; vote < f->votes + f->vote_count; vote++) {
        const int64_t at = rows[vote->node] * width + (listed ? --counts[vote->node] : vote->target);
        weights[at] = combine(f->aggregate, weights[at], vote->weight);
        if (listed) targets[at] = (int32_t)vote->target;
    }
    for (int64_t i = 0; i < f->node_count; i++)
        if (f->nodes[i].test == KILN_BRANCH_NONE) t->forks[i].leaf = rows[i];
    t->weights = real_table(b, type, KILN_INTS(height, width), weights);
    if (listed) t->targets = kiln_constant(b, KILN_I32, KILN_INTS(height, width), targets);
}

/* These two give the row of the leaf that each example reaches in each tree. */

static kiln_view descend(kiln_builder *b, const tables *t, kiln_view x) {
    kiln_view at = kiln_broadcast(b, t->roots, KILN_INTS(x.shape[0], t->roots.shape[0]));
    for (int64_t level = 0; level < t->depth; level++) {
        const kiln_view value = kiln_gather(b, x, kiln_take(b, t->features, at, 0), 1);
        kiln_view within = kiln_binary(b, KILN_OP_LESS_EQUAL, value, kiln_take(b, t->high, at, 0));
        if (t->any_equality)
            within = kiln_binary(b, KILN_OP_AND, within,
                                 kiln_binary(b, KILN_OP_LESS_EQUAL, kiln_take(b, t->low, at, 0), value));
        const kiln_view otherwise = kiln_select(b, kiln_is_nan(b, value), kiln_number(b, at, KILN_NOT_A_NUMBER),
                                                kiln_number(b, at, KILN_OUTSIDE));
        const kiln_view way = kiln_select(b, within, kiln_number(b, at, KILN_WITHIN), otherwise);
        at = kiln_take(b, t->next, kiln_add(b, kiln_times(b, at, KILN_WAYS), way), 0);
    }
    return kiln_take(b, t->leaf_rows, at, 0);
}

static kiln_view descend_on_host(kiln_builder *b, const tables *t, kiln_view x) {
    const kiln_ints shape = KILN_INTS(x.shape[0], t->roots.shape[0]);
    const uint64_t steps = (uint64_t)kiln_size_mul(b, kiln_size_mul(b, shape.at[0], shape.at[1]), t->depth + 1);
    const kiln_call_plan walk = !has_thresholds(t, x.type) ? (kiln_call_plan){"trees", kiln_find_leaves, steps}
                                : t->any_third_way
                                    ? (kiln_call_plan){"threshold trees", kiln_find_leaves_by_thresholds, steps}
                                    : (kiln_call_plan){"two-way trees", kiln_find_leaves_two_ways, steps};
    return kiln_call(b, walk, (kiln_view[]){x, t->all_forks, t->roots}, 3, KILN_I32, shape);
}

static kiln_view count_votes(kiln_builder *b, const kiln_forest *f, const tables *t, kiln_view rows) {
    const kiln_reduction reduction = f->aggregate == KILN_MEAN ? KILN_SUM : f->aggregate;
    const kiln_view weights = kiln_take(b, t->weights, rows, 0);
    if (!t->targets.block) return kiln_pick(b, kiln_reduce(b, reduction, weights, 1U << 1), 1, 0);
    const kiln_ints flat = KILN_INTS(weights.shape[0], kiln_extent(weights, 1, 3));
    const kiln_view none = kiln_filled(b, weights.type, KILN_INTS(weights.shape[0], f->targets), no_vote(reduction));
    return kiln_scatter(b, reduction, none, kiln_reshape(b, kiln_take(b, t->targets, rows, 0), flat),
                        kiln_reshape(b, weights, flat), 1);
}

kiln_view kiln_forest_scores(kiln_builder *b, const kiln_forest *forest, kiln_view x) {
    enum { BATCH_ELEMENTS = 1 << 18, MAX_BATCHES = 64 }; /* batches stay in cache, and the program stays short */
    kiln_require(b, forest->roots.count && forest->targets > 0, "it needs trees and targets");
    if (forest->node_count > INT32_MAX / KILN_FORK_DOUBLES || forest->targets > INT32_MAX)
        kiln_unsupported(b, "the trees are too large");
    for (int i = 0; i < forest->roots.count; i++) require_index(b, forest->roots.at[i], forest->node_count, "root");
    tables t = {.depth = depth_of(b, forest)};
    const int64_t examples = x.shape[0];
    const bool on_host = kiln_is_for_cpu(b);
    if (!x.shape[1] && !t.depth) x = kiln_filled(b, x.type, KILN_INTS(examples, 1), 0); /* leaves read a feature too */
    tabulate_tests(b, forest, x, &t);
    tabulate_votes(b, forest, x.type, &t);
    make_constants(b, forest, x.type, &t);

    const int64_t batch =
        kiln_max(kiln_ceil_div(BATCH_ELEMENTS, forest->roots.count), kiln_ceil_div(examples, MAX_BATCHES));
    kiln_view scores = kiln_new(b, x.type, KILN_INTS(examples, forest->targets));
    for (int64_t first = 0; first < examples; first += batch) {
        const int64_t count = kiln_min(batch, examples - first);
        const kiln_view leaves = (on_host ? descend_on_host : descend)(b, &t, kiln_slice(b, x, 0, first, count));
        kiln_assign(b, kiln_slice(b, scores, 0, first, count), count_votes(b, forest, &t, leaves));
    }
    if (forest->aggregate == KILN_SUM) return scores;
    if (forest->aggregate == KILN_MEAN) return kiln_binary_scalar(b, KILN_OP_DIV, scores, forest->roots.count);
    return kiln_select(b, kiln_equals(b, scores, no_vote(forest->aggregate)), kiln_number(b, scores, 0), scores);
}
