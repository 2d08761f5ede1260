/* Tree ensembles: each operator's attributes, as a forest. */
#include "ops/cpu_fallback.h"
#include "ops/forest.h"
#include "ops/ml.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const int64_t *integers(kiln_builder *b, const char *name, int64_t count) {
    return kiln_read(b, kiln_ml_numbers(b, name, count, KILN_I64));
}

/* NAME, or NAME_as_tensor, which may hold doubles. A zeroed view if there is neither. */
static kiln_view real_list(kiln_builder *b, const char *name) {
    char as_tensor[64];
    snprintf(as_tensor, sizeof as_tensor, "%s_as_tensor", name);
    return kiln_ml_first_list(b, KILN_CHOICES(as_tensor, name));
}

static const double *reals(kiln_builder *b, const char *name, int64_t count) {
    const kiln_view list = real_list(b, name);
    kiln_require(b, list.block && list.shape[0] == count, "%s needs %" PRId64 " values", name, count);
    return kiln_read_doubles(b, list);
}

/* The fields that every form gives in the same way. There is room for `extra` more nodes. */
static kiln_tree_node *read_nodes(kiln_builder *b, const char *thresholds_name, int64_t count, int64_t extra) {
    const char *const tracks = "nodes_missing_value_tracks_true";
    const int64_t *features = integers(b, "nodes_featureids", count);
    const int64_t *nan_passes = kiln_ml_list(b, tracks).block ? integers(b, tracks, count) : NULL;
    const int64_t *if_true = integers(b, "nodes_truenodeids", count),
                  *if_false = integers(b, "nodes_falsenodeids", count);
    const double *thresholds = reals(b, thresholds_name, count);
    kiln_tree_node *nodes = kiln_scratch(b, count + extra, sizeof *nodes);
    for (int64_t i = 0; i < count; i++)
        nodes[i] = (kiln_tree_node){.nan_passes = nan_passes && nan_passes[i],
                                    .threshold = thresholds[i],
                                    .feature = features[i],
                                    .if_true = if_true[i],
                                    .if_false = if_false[i]};
    return nodes;
}

/* ---- TreeEnsembleRegressor and TreeEnsembleClassifier, which name a node by its tree and a number ---- */

typedef struct directory {
    kiln_row_index names;
    int64_t *order;
    int64_t latest_start; /* where the latest tree that was searched begins, if its nodes are in order */
} directory;

static directory list_nodes(kiln_builder *b, const int64_t *trees, int64_t count) {
    const int64_t *numbers = integers(b, "nodes_nodeids", count);
    int64_t *names = kiln_scratch(b, count, 2 * sizeof *names);
    for (int64_t i = 0; i < count; i++) names[2 * i] = trees[i], names[2 * i + 1] = numbers[i];
    const directory d = {kiln_index_rows(b, (kiln_rows){names, KILN_I64, count, 2}),
                         kiln_scratch(b, count, sizeof(int64_t))};
    bool sorted = true;
    for (int64_t i = 0; i < count; i++) {
        d.order[i] = i;
        sorted &= !i || trees[i - 1] < trees[i] || (trees[i - 1] == trees[i] && numbers[i - 1] < numbers[i]);
    }
    if (!sorted) kiln_rows_sort(&d.names.rows, d.order, count);
    return d;
}

static int64_t find_node(kiln_builder *b, directory *d, int64_t tree, int64_t number) {
    const int64_t *names = d->names.rows.data, count = d->names.rows.count;
    const int64_t guess = number >= 0 && number < count - d->latest_start ? d->latest_start + number : 0;
    if (names[2 * guess] == tree && names[2 * guess + 1] == number) return guess;
    const int64_t found = kiln_row_index_find(&d->names, (int64_t[]){tree, number});
    kiln_require(b, found >= 0, "tree %" PRId64 " has no node %" PRId64, tree, number);
    if (number >= 0 && number <= found) d->latest_start = found - number;
    return found;
}

static kiln_branch_test test_named(kiln_builder *b, const char *name) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
    for (size_t i = 0; i < KILN_COUNT(names); i++)
        if (*name == *names[i] && !strcmp(name, names[i])) return (kiln_branch_test)i;
    kiln_reject(b, KILN_INVALID_ARGUMENT, "nodes_modes has \"%s\", which is no test", name);
}

/* The attributes that list the votes. */
typedef struct vote_names {
    const char *trees, *nodes, *targets, *weights;
} vote_names;

static void read_named_votes(kiln_builder *b, directory *d, vote_names names, kiln_forest *forest) {
    const int64_t count = kiln_attr_ints(b, names.trees).count;
    const int64_t *trees = integers(b, names.trees, count), *numbers = integers(b, names.nodes, count);
    const int64_t *targets = integers(b, names.targets, count);
    const double *weights = reals(b, names.weights, count);
    kiln_tree_vote *votes = kiln_scratch(b, count, sizeof *votes);
    for (int64_t i = 0; i < count; i++)
        votes[i] = (kiln_tree_vote){find_node(b, d, trees[i], numbers[i]), targets[i], weights[i]};
    forest->votes = votes;
    forest->vote_count = count;
}

static kiln_forest read_named_forest(kiln_builder *b, vote_names names) {
    const kiln_attribute *modes = kiln_required_attr(b, "nodes_modes", KILN_ATTRIBUTE_STRINGS);
    const int64_t count = (int64_t)modes->count, *trees = integers(b, "nodes_treeids", count);
    directory d = list_nodes(b, trees, count);
    kiln_tree_node *nodes = read_nodes(b, "nodes_values", count, 0);
    bool *is_child = kiln_scratch(b, count, sizeof *is_child);
    for (int64_t i = 0; i < count; i++) {
        nodes[i].test = test_named(b, modes->strings[i]);
        if (nodes[i].test == KILN_BRANCH_NONE) continue;
        nodes[i].if_true = find_node(b, &d, trees[i], nodes[i].if_true);
        nodes[i].if_false = find_node(b, &d, trees[i], nodes[i].if_false);
        is_child[nodes[i].if_true] = is_child[nodes[i].if_false] = true;
    }
    int64_t *roots = kiln_scratch(b, count, sizeof *roots);
    int root_count = 0;
    for (int64_t i = 0; i < count; i++) { /* each tree's first node that has no parent */
        const int64_t node = d.order[i];
        if (!is_child[node] && (!root_count || trees[roots[root_count - 1]] != trees[node])) roots[root_count++] = node;
    }
    kiln_forest forest = {.nodes = nodes, .node_count = count, .roots = {root_count, roots}, .aggregate = KILN_SUM};
    read_named_votes(b, &d, names, &forest);
    return forest;
}

static kiln_view add_base_values(kiln_builder *b, kiln_view scores, kiln_view base) {
    return base.block ? kiln_affine(b, scores, KILN_NO_VIEW, base) : scores;
}

static void lower_regressor(kiln_builder *b) {
    static const kiln_reduction aggregates[] = {KILN_SUM, KILN_MEAN, KILN_MINIMUM, KILN_MAXIMUM};
    kiln_forest forest =
        read_named_forest(b, (vote_names){"target_treeids", "target_nodeids", "target_ids", "target_weights"});
    forest.targets = kiln_attr_int(b, "n_targets", 1);
    forest.aggregate =
        aggregates[kiln_attr_choice(b, "aggregate_function", KILN_CHOICES("SUM", "AVERAGE", "MIN", "MAX"))];
    const kiln_view scores =
        add_base_values(b, kiln_forest_scores(b, &forest, kiln_ml_features(b)), real_list(b, "base_values"));
    kiln_output(b, 0, kiln_cast(b, kiln_ml_transform(b, scores, kiln_ml_post_transform(b)), KILN_F32));
}

/* Converters give a choice between two classes as votes for one of them, which stand for the second. They are a
 * probability if none is negative and no transform makes one of them; else a margin. */
static void lower_classifier(kiln_builder *b) {
    const kiln_view labels = kiln_ml_labels(b);
    const kiln_post_transform transform = kiln_ml_post_transform(b);
    kiln_forest forest =
        read_named_forest(b, (vote_names){"class_treeids", "class_nodeids", "class_ids", "class_weights"});
    forest.targets = labels.shape[0];
    bool one_score = forest.targets == 2, probability = transform == KILN_POST_NONE || transform == KILN_POST_PROBIT;
    for (int64_t i = 0; i < forest.vote_count; i++) {
        one_score &= forest.votes[i].target == forest.votes[0].target;
        probability &= forest.votes[i].weight >= 0;
    }
    kiln_view scores =
        add_base_values(b, kiln_forest_scores(b, &forest, kiln_ml_features(b)), real_list(b, "base_values"));
    if (one_score) scores = kiln_ml_both_classes(b, kiln_slice(b, scores, 1, forest.votes[0].target, 1), probability);
    kiln_ml_classify(b, labels, scores, kiln_ml_transform(b, scores, transform));
}

/* ---- TreeEnsemble, which lists branches and leaves apart ---- */

/* A test for membership of a set becomes a chain of tests for equality. `members` holds the sets, each ended by NaN. */
static int64_t expand_set(kiln_builder *b, kiln_tree_node *nodes, int64_t index, int64_t count, const double **members,
                          const double *end) {
    const kiln_tree_node original = nodes[index];
    nodes[index].test = KILN_BRANCH_EQ;
    nodes[index].threshold = NAN; /* an empty set */
    for (bool first = true;; first = false) {
        kiln_require(b, *members < end, "membership_values has too few sets");
        const double member = *(*members)++;
        if (isnan(member)) return count;
        if (!first) {
            nodes[index].if_false = count;
            nodes[index = count++] = original;
        }
        nodes[index].test = KILN_BRANCH_EQ;
        nodes[index].threshold = member;
    }
}

static int64_t child(kiln_builder *b, int64_t index, bool leaf, int64_t branches, int64_t leaves) {
    kiln_require(b, index >= 0 && index < (leaf ? leaves : branches), "there is no %s %" PRId64, leaf ? "leaf" : "node",
                 index);
    return leaf ? branches + index : index;
}

static kiln_forest read_listed_forest(kiln_builder *b) {
    enum { BRANCH_MEMBER = 6 };
    const int64_t branches = kiln_attr_ints(b, "nodes_featureids").count,
                  leaves = kiln_attr_ints(b, "leaf_targetids").count;
    const int64_t *modes = integers(b, "nodes_modes", branches), *targets = integers(b, "leaf_targetids", leaves);
    const int64_t *true_leaves = integers(b, "nodes_trueleafs", branches);
    const int64_t *false_leaves = integers(b, "nodes_falseleafs", branches);
    const double *weights = reals(b, "leaf_weights", leaves);
    const int64_t member_count = kiln_ml_list(b, "membership_values").shape[0];
    const double *members = member_count ? reals(b, "membership_values", member_count) : weights;
    const double *members_end = members + member_count;
    kiln_tree_node *nodes = read_nodes(b, "nodes_splits", branches, leaves + member_count);
    kiln_tree_vote *votes = kiln_scratch(b, leaves, sizeof *votes);
    for (int64_t i = 0; i < leaves; i++) {
        nodes[branches + i].test = KILN_BRANCH_NONE;
        votes[i] = (kiln_tree_vote){branches + i, targets[i], weights[i]};
    }
    int64_t count = branches + leaves;
    for (int64_t i = 0; i < branches; i++) {
        kiln_require(b, modes[i] >= 0 && modes[i] <= BRANCH_MEMBER, "nodes_modes has %" PRId64 ", which is no test",
                     modes[i]);
        nodes[i].test = (kiln_branch_test)modes[i];
        nodes[i].if_true = child(b, nodes[i].if_true, true_leaves[i], branches, leaves);
        nodes[i].if_false = child(b, nodes[i].if_false, false_leaves[i], branches, leaves);
        if (modes[i] == BRANCH_MEMBER) count = expand_set(b, nodes, i, count, &members, members_end);
    }
    return (kiln_forest){
        nodes, votes, count, leaves, kiln_attr_int(b, "n_targets", 1), kiln_attr_ints(b, "tree_roots")};
}

static void lower_ensemble(kiln_builder *b) {
    static const kiln_reduction aggregates[] = {KILN_MEAN, KILN_SUM, KILN_MINIMUM, KILN_MAXIMUM};
    const int64_t aggregate = kiln_attr_int(b, "aggregate_function", 1),
                  transform = kiln_attr_int(b, "post_transform", 0);
    kiln_require(b, (uint64_t)aggregate < KILN_COUNT(aggregates), "there is no aggregate_function %" PRId64, aggregate);
    kiln_forest forest = read_listed_forest(b);
    forest.aggregate = aggregates[aggregate];
    const kiln_view scores = kiln_forest_scores(b, &forest, kiln_ml_features(b));
    kiln_output(b, 0,
                kiln_cast(b, kiln_ml_transform(b, scores, (kiln_post_transform)transform), kiln_input(b, 0).type));
}

static const kiln_op rows[] = {
    {"TreeEnsemble", 5, 1, 1, lower_ensemble},
    {"TreeEnsembleClassifier", 1, 1, 1, lower_classifier},
    {"TreeEnsembleRegressor", 1, 1, 1, lower_regressor},
};
KILN_OP_FAMILY(kiln_ml_tree_ops, KILN_ML_DOMAIN, rows);
