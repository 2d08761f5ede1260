/* Linear models and support vector machines. */
#include "ops/ml.h"

#include "ops/algorithms/coupling.h"

/* The attribute as `rows` vectors of x's features. */
static kiln_view feature_rows(kiln_builder *b, const char *name, int64_t rows, kiln_view x) {
    const kiln_view list = kiln_ml_numbers(b, name, kiln_size_mul(b, rows, x.shape[1]), x.type);
    return kiln_reshape(b, list, KILN_INTS(rows, x.shape[1]));
}

static kiln_view products(kiln_builder *b, kiln_view x, kiln_view rows) {
    return kiln_matmul(b, x, kiln_transposed(b, rows));
}

static kiln_view linear_scores(kiln_builder *b, kiln_view x, int64_t count) {
    const kiln_view scores = products(b, x, feature_rows(b, "coefficients", count, x));
    if (!kiln_ml_list(b, "intercepts").block) return scores;
    return kiln_add(b, scores, kiln_ml_numbers(b, "intercepts", count, x.type));
}

static void output_regression(kiln_builder *b, kiln_view scores) {
    kiln_output(b, 0, kiln_cast(b, kiln_ml_transform(b, scores, kiln_ml_post_transform(b)), KILN_F32));
}

static void lower_linear_regressor(kiln_builder *b) {
    output_regression(b, linear_scores(b, kiln_ml_features(b), kiln_attr_int(b, "targets", 1)));
}

static void lower_linear_classifier(kiln_builder *b) {
    const kiln_view x = kiln_ml_features(b), labels = kiln_ml_labels(b);
    const bool one_score = labels.shape[0] == 2 && kiln_ml_list(b, "coefficients").shape[0] == x.shape[1];
    kiln_view scores = linear_scores(b, x, one_score ? 1 : labels.shape[0]);
    if (one_score) scores = kiln_ml_both_classes(b, scores, false);
    kiln_ml_classify(b, labels, scores, kiln_ml_transform(b, scores, kiln_ml_post_transform(b)));
}

/* ---- Support vector machines ---- */

static kiln_view squared_lengths(kiln_builder *b, kiln_view x) {
    return kiln_reduce(b, KILN_SUM, kiln_mul(b, x, x), 1U << 1);
}

/* |x - v|^2 as a matrix product. Its terms cancel, so both sides are centred, and f64 is used if they stay large. */
static kiln_view squared_distances(kiln_builder *b, kiln_view x, kiln_view vectors, double gamma) {
    const kiln_view centre = kiln_reduce(b, KILN_MEAN, vectors, 1U << 0);
    const kiln_view reach = kiln_reduce(b, KILN_MAXIMUM, squared_lengths(b, kiln_sub(b, vectors, centre)), 1U << 0);
    const kiln_type type = gamma * kiln_read_double(b, reach) > 50 ? KILN_F64 : x.type;
    const kiln_view near_x = kiln_sub(b, kiln_cast(b, x, type), kiln_cast(b, centre, type));
    const kiln_view near_vectors = kiln_sub(b, kiln_cast(b, vectors, type), kiln_cast(b, centre, type));
    const kiln_view lengths =
        kiln_add(b, squared_lengths(b, near_x), kiln_transposed(b, squared_lengths(b, near_vectors)));
    return kiln_cast(b, kiln_add(b, kiln_times(b, products(b, near_x, near_vectors), -2), lengths), x.type);
}

/* [examples, support vectors]. */
static kiln_view kernel_values(kiln_builder *b, kiln_view x, int64_t count) {
    enum { LINEAR, POLY, RBF, SIGMOID };
    const int kernel = kiln_attr_choice(b, "kernel_type", KILN_CHOICES("LINEAR", "POLY", "RBF", "SIGMOID"));
    const kiln_view vectors = feature_rows(b, "support_vectors", count, x);
    if (kernel == LINEAR) return products(b, x, vectors);
    const double *parameters = kiln_read(b, kiln_ml_numbers(b, "kernel_params", 3, KILN_F64));
    const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
    if (kernel == RBF)
        return kiln_unary(b, KILN_OP_EXP, kiln_times(b, squared_distances(b, x, vectors, gamma), -gamma));
    const kiln_view affine = kiln_plus(b, kiln_times(b, products(b, x, vectors), gamma), offset);
    return kernel == POLY ? kiln_binary_scalar(b, KILN_OP_POW, affine, degree) : kiln_unary(b, KILN_OP_TANH, affine);
}

static void lower_svm_regressor(kiln_builder *b) {
    const kiln_view x = kiln_ml_features(b);
    const int64_t count = kiln_attr_int(b, "n_supports", 0);
    const kiln_view terms = count > 0 ? kernel_values(b, x, count) : x;
    const kiln_view sum = products(b, terms, feature_rows(b, "coefficients", 1, terms));
    const kiln_view score = kiln_add(b, sum, kiln_ml_numbers(b, "rho", 1, x.type));
    const kiln_view side = kiln_select(b, kiln_above(b, score, 0), kiln_number(b, x, 1), kiln_number(b, x, -1));
    output_regression(b, kiln_attr_int(b, "one_class", 0) ? side : score);
}

/* Each pair of classes i < j, in order, has a decision value, which is a vote for i if positive and else for j. */
typedef struct pairing {
    int64_t pairs, vectors;
    kiln_view weights;    /* [vectors, pairs] */
    kiln_view preference; /* [pairs, classes]: 1 for i and -1 for j */
} pairing;

static pairing pair_classes(kiln_builder *b, kiln_ints sizes, int64_t classes, kiln_type type) {
    kiln_require(b, sizes.count == classes && classes > 1,
                 "vectors_per_class needs a count for each of several classes");
    int64_t *first = kiln_scratch(b, classes + 1, sizeof *first);
    for (int64_t i = 0; i < classes; i++) {
        kiln_require(b, sizes.at[i] >= 0, "vectors_per_class has a negative count");
        first[i + 1] = kiln_size_add(b, first[i], sizes.at[i]);
    }
    const int64_t vectors = first[classes], pairs = classes * (classes - 1) / 2;
    const float *coefficients =
        kiln_read(b, kiln_ml_numbers(b, "coefficients", kiln_size_mul(b, classes - 1, vectors), KILN_F32));
    float *weights = kiln_scratch(b, kiln_size_mul(b, vectors, pairs), sizeof *weights);
    float *preference = kiln_scratch(b, kiln_size_mul(b, pairs, classes), sizeof *preference);
    for (int64_t i = 0, pair = 0; i < classes; i++)
        for (int64_t j = i + 1; j < classes; j++, pair++) {
            for (int64_t v = first[i]; v < first[i + 1]; v++)
                weights[v * pairs + pair] = coefficients[(j - 1) * vectors + v];
            for (int64_t v = first[j]; v < first[j + 1]; v++) weights[v * pairs + pair] = coefficients[i * vectors + v];
            preference[pair * classes + i] = 1;
            preference[pair * classes + j] = -1;
        }
    return (pairing){pairs, vectors, kiln_cast(b, kiln_constant(b, KILN_F32, KILN_INTS(vectors, pairs), weights), type),
                     kiln_constant(b, KILN_F32, KILN_INTS(pairs, classes), preference)};
}

/* Platt's scaling gives each pair's chance, and those are coupled. */
static kiln_view svm_probabilities(kiln_builder *b, kiln_view decisions, int64_t classes) {
    const int64_t examples = decisions.shape[0], pairs = decisions.shape[1];
    const kiln_view logits = kiln_affine(b, decisions, kiln_ml_numbers(b, "prob_a", pairs, decisions.type),
                                         kiln_ml_numbers(b, "prob_b", pairs, decisions.type));
    const kiln_view chances = kiln_unary(b, KILN_OP_SIGMOID, kiln_times(b, logits, -1));
    const kiln_view wins = kiln_clip(b, kiln_cast(b, chances, KILN_F64), 1e-7, 1 - 1e-7);
    const kiln_call_plan coupling = {"coupling", kiln_couple_pairs, 40 * (uint64_t)kiln_elements(wins),
                                     (size_t)((classes + 1) * classes) * sizeof(double)};
    return kiln_cast(b, kiln_call(b, coupling, &wins, 1, KILN_F64, KILN_INTS(examples, classes)), KILN_F32);
}

static void lower_svm_classifier(kiln_builder *b) {
    const kiln_ints sizes = kiln_attr_ints(b, "vectors_per_class");
    const bool calibrated = sizes.count && kiln_ml_list(b, "prob_a").block;
    const kiln_view x = kiln_ml_features(b), labels = kiln_ml_labels(b);
    const int64_t classes = labels.shape[0];
    kiln_view merits, scores;
    if (sizes.count) {
        const pairing p = pair_classes(b, sizes, classes, x.type);
        scores = kiln_add(b, kiln_matmul(b, kernel_values(b, x, p.vectors), p.weights),
                          kiln_ml_numbers(b, "rho", p.pairs, x.type));
        /* Wins less losses rank the classes as their votes do. */
        const kiln_view outcomes = kiln_plus(b, kiln_cast(b, kiln_above(b, scores, 0), KILN_F32), -0.5);
        merits = kiln_matmul(b, outcomes, p.preference);
        if (calibrated) scores = svm_probabilities(b, scores, classes);
        if (scores.shape[1] == 1) scores = kiln_ml_both_classes(b, scores, false);
    } else {
        const kiln_view rho = kiln_ml_list(b, "rho");
        kiln_require(b, rho.block, "rho is missing");
        merits = scores = kiln_add(b, products(b, x, feature_rows(b, "coefficients", classes, x)),
                                   kiln_cast(b, kiln_slice(b, rho, 0, 0, 1), x.type));
    }
    kiln_ml_classify(b, labels, merits, kiln_ml_transform(b, scores, kiln_ml_post_transform(b)));
}

static const kiln_op rows[] = {
    {"LinearClassifier", 1, 1, 1, lower_linear_classifier},
    {"LinearRegressor", 1, 1, 1, lower_linear_regressor},
    {"SVMClassifier", 1, 1, 1, lower_svm_classifier},
    {"SVMRegressor", 1, 1, 1, lower_svm_regressor},
};
KILN_OP_FAMILY(kiln_ml_linear_ops, KILN_ML_DOMAIN, rows);
