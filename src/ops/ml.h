/* What the models of ai.onnx.ml share. Features are [examples, features], and scores [examples, classes]. */
#pragma once

#include "ops/expression.h"

#define KILN_ML_DOMAIN "ai.onnx.ml"

typedef enum kiln_post_transform {
    KILN_POST_NONE,
    KILN_POST_SOFTMAX,
    KILN_POST_LOGISTIC,
    KILN_POST_SOFTMAX_ZERO,
    KILN_POST_PROBIT,
} kiln_post_transform;

/* Input 0 as a matrix: of f64 if it is that already, else of f32. A vector is one example. */
kiln_view kiln_ml_features(kiln_builder *b);

/* The attribute as a vector, whether it is a list or a tensor; a zeroed view if it is absent or empty. */
kiln_view kiln_ml_list(kiln_builder *b, const char *name);
/* The first of the attributes that is there; `names` ends with NULL. */
kiln_view kiln_ml_first_list(kiln_builder *b, const char *const *names);
/* An attribute that must have `count` numbers, in `type`. */
kiln_view kiln_ml_numbers(kiln_builder *b, const char *name, int64_t count, kiln_type type);

/* The node's class labels, which must be there; or their positions, if the importer left the naming to another node. */
kiln_view kiln_ml_labels(kiln_builder *b);
/* Sets output 0 to each example's label with the highest merit, and output 1 to the scores. */
void kiln_ml_classify(kiln_builder *b, kiln_view labels, kiln_view merits, kiln_view scores);
/* Two classes' scores from the second one's: -s and s, or 1 - s and s for a probability. */
kiln_view kiln_ml_both_classes(kiln_builder *b, kiln_view score, bool probability);

kiln_post_transform kiln_ml_post_transform(kiln_builder *b);
kiln_view kiln_ml_transform(kiln_builder *b, kiln_view scores, kiln_post_transform transform);
