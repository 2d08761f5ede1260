/* The operators of ai.onnx.ml that prepare features and labels. */
#include "ops/cpu_fallback.h"
#include "ops/ml.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* An attribute with one value, or one for each feature along x's last axis. */
static kiln_view per_feature(kiln_builder *b, kiln_view list, kiln_view x, const char *name) {
    if (!list.block) return list;
    kiln_require(b, list.shape[0] == 1 || (x.rank && list.shape[0] == x.shape[x.rank - 1]),
                 "%s has %" PRId64 " values, which does not fit features of %s", name, list.shape[0],
                 KILN_SHAPE_TEXT(x));
    return kiln_cast(b, list.shape[0] == 1 ? kiln_pick(b, list, 0, 0) : list, x.type);
}

static void lower_scaler(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    if (x.type != KILN_F64) x = kiln_cast(b, x, KILN_F32);
    const kiln_view offset = per_feature(b, kiln_ml_list(b, "offset"), x, "offset");
    const kiln_view scale = per_feature(b, kiln_ml_list(b, "scale"), x, "scale");
    if (offset.block) x = kiln_sub(b, x, offset);
    kiln_output(b, 0, kiln_cast(b, scale.block ? kiln_mul(b, x, scale) : x, KILN_F32));
}

static void lower_normalizer(kiln_builder *b) {
    enum { MAX, L1, L2 };
    const int kind = kiln_attr_choice(b, "norm", KILN_CHOICES("MAX", "L1", "L2"));
    const kiln_view x = kiln_ml_features(b), shape = kiln_input(b, 0);
    const kiln_view terms = kind == MAX ? x : kind == L1 ? kiln_unary(b, KILN_OP_ABS, x) : kiln_mul(b, x, x);
    kiln_view norm = kiln_reduce(b, kind == MAX ? KILN_MAXIMUM : KILN_SUM, terms, 1U << 1);
    if (kind == L2) norm = kiln_unary(b, KILN_OP_SQRT, norm);
    const kiln_view y = kiln_select(b, kiln_equals(b, norm, 0), x, kiln_div(b, x, norm));
    kiln_output(b, 0, kiln_reshape(b, kiln_cast(b, y, KILN_F32), KILN_SHAPE_OF(shape)));
}

static void lower_imputer(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_view list = kiln_ml_first_list(b, KILN_CHOICES("imputed_value_floats", "imputed_value_int64s"));
    kiln_require(b, list.block, "it has no imputed values");
    kiln_view missing;
    if (kiln_type_is_float(x.type)) {
        const double replaced = kiln_attr_float(b, "replaced_value_float", 0);
        missing = isnan(replaced) ? kiln_is_nan(b, x) : kiln_equals(b, x, replaced);
    } else {
        missing =
            kiln_binary(b, KILN_OP_EQUAL, x, kiln_scalar_int(b, x.type, kiln_attr_int(b, "replaced_value_int64", 0)));
    }
    kiln_output(b, 0, kiln_select(b, missing, per_feature(b, list, x, "the list of imputed values"), x));
}

static void lower_binarizer(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    kiln_output(b, 0, kiln_cast(b, kiln_above(b, kiln_real(b, x), kiln_attr_float(b, "threshold", 0)), x.type));
}

static void lower_feature_extractor(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), indices = kiln_input(b, 1);
    const kiln_view list = kiln_reshape(b, indices, KILN_INTS(kiln_elements(indices)));
    kiln_output(b, 0, kiln_take(b, x.rank == 1 ? kiln_unsqueeze(b, x, 0) : x, list, -1));
}

/* Each input is cut, or padded with zeros, to its stated width. */
static void lower_feature_vectorizer(kiln_builder *b) {
    const kiln_ints widths = kiln_attr_ints(b, "inputdimensions");
    kiln_require(b, widths.count == kiln_input_count(b), "inputdimensions needs a width for each input");
    kiln_view *pieces = kiln_scratch(b, widths.count, sizeof *pieces);
    for (int i = 0; i < widths.count; i++) {
        kiln_view x = kiln_cast(b, kiln_input(b, i), KILN_F32);
        const int first = x.rank > 1;
        const int64_t width = kiln_extent(x, first, x.rank);
        kiln_require(b, widths.at[i] >= 0, "inputdimensions has a negative width");
        x = kiln_reshape(b, x, KILN_INTS(kiln_extent(x, 0, first), width));
        pieces[i] = kiln_pad(b, x, (int64_t[]){0, 0}, (int64_t[]){0, widths.at[i] - width}, kiln_number(b, x, 0));
    }
    kiln_output(b, 0, kiln_concat(b, pieces, widths.count, 1));
}

/* The labels stay in the model, and the caller gets the scores in their order. */
static void lower_zip_map(kiln_builder *b) { kiln_output(b, 0, kiln_input(b, 0)); }

/* ---- Encoders, which run on the host ---- */

typedef struct encoder {
    kiln_row_index keys;
    kiln_rows values; /* one for each key, and then the default */
} encoder;

/* A copy in scratch. */
static kiln_rows list_rows(kiln_builder *b, kiln_view list) {
    const size_t size = kiln_type_size(list.type);
    void *copy = kiln_scratch(b, list.shape[0], size);
    return (kiln_rows){memcpy(copy, kiln_read(b, list), (size_t)list.shape[0] * size), list.type, list.shape[0], 1};
}

static encoder *new_encoder(kiln_builder *b, kiln_view keys) {
    const kiln_type type = kiln_input(b, 0).type;
    kiln_require(b, keys.block && (keys.type == KILN_STRING) == (type == KILN_STRING), "it has no keys for %s input",
                 kiln_type_name(type));
    encoder *e = kiln_scratch(b, 1, sizeof *e);
    e->keys = kiln_index_rows(b, list_rows(b, keys));
    return e;
}

/* Where each element of the input is among the keys; their count for one that is not there. */
static const int64_t *find_keys(kiln_builder *b, const encoder *e) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_rows *keys = &e->keys.rows;
    const void *elements = kiln_read(b, x.type == keys->type ? x : kiln_cast(b, x, keys->type));
    int64_t *found = kiln_scratch(b, kiln_elements(x), sizeof *found);
    kiln_row_index_find_all(&e->keys, elements, kiln_elements(x), keys->count, found);
    return found;
}

static kiln_view default_value(kiln_builder *b, kiln_type type) {
    const kiln_view given = kiln_ml_list(b, "default_tensor");
    if (given.block) return kiln_single(b, given, "default_tensor");
    if (kiln_type_is_float(type)) return kiln_scalar(b, type, kiln_attr_float(b, "default_float", -0.0));
    if (type != KILN_STRING) return kiln_scalar_int(b, type, kiln_attr_int(b, "default_int64", -1));
    return kiln_constant(b, type, KILN_NO_INTS, (const char *[]){kiln_attr_string(b, "default_string", "_Unused")});
}

static encoder *new_mapping(kiln_builder *b, kiln_view keys, kiln_view values) {
    kiln_require(b, keys.block && values.shape[0] == keys.shape[0], "it needs keys, and as many values");
    /* Reversed, because the last of equal keys holds. */
    const kiln_view table[] = {kiln_flip(b, values, 0), kiln_unsqueeze(b, default_value(b, values.type), 0)};
    encoder *e = new_encoder(b, kiln_flip(b, keys, 0));
    e->values = list_rows(b, kiln_concat(b, table, 2, 0));
    return e;
}

enum { CATEGORIES, CLASSES, LABELS };

static const void *prepare_mapping(kiln_builder *b) {
    if (kiln_variant(b) == LABELS)
        return new_mapping(
            b, kiln_ml_first_list(b, KILN_CHOICES("keys_tensor", "keys_strings", "keys_int64s", "keys_floats")),
            kiln_ml_first_list(b, KILN_CHOICES("values_tensor", "values_strings", "values_int64s", "values_floats")));
    /* Strings become numbers, and numbers strings. */
    const bool classes = kiln_variant(b) == CLASSES, from_strings = kiln_input(b, 0).type == KILN_STRING;
    const kiln_view strings = kiln_ml_list(b, classes ? "classes_strings" : "cats_strings");
    const kiln_view numbers = classes ? kiln_iota(b, KILN_I64, strings.shape[0]) : kiln_ml_list(b, "cats_int64s");
    return new_mapping(b, from_strings ? strings : numbers, from_strings ? numbers : strings);
}

static void lower_mapping(kiln_builder *b) {
    const encoder *e = kiln_prepared(b, prepare_mapping);
    const kiln_view x = kiln_input(b, 0);
    void *out = kiln_scratch(b, kiln_elements(x), kiln_type_size(e->values.type));
    kiln_rows_pick(&e->values, find_keys(b, e), kiln_elements(x), out);
    kiln_output(b, 0, kiln_borrow(b, e->values.type, KILN_SHAPE_OF(x), out));
}

static const void *prepare_categories(kiln_builder *b) {
    return new_encoder(b, kiln_ml_first_list(b, KILN_CHOICES("cats_strings", "cats_int64s")));
}

static void lower_one_hot_encoder(kiln_builder *b) {
    const encoder *e = kiln_prepared(b, prepare_categories);
    const kiln_view x = kiln_input(b, 0);
    const int64_t *found = find_keys(b, e), count = kiln_elements(x), width = e->keys.rows.count;
    const bool zeros = kiln_attr_int(b, "zeros", 1);
    kiln_view y;
    float *hot = kiln_new_constant(b, KILN_F32, KILN_INTS(count, width), &y);
    memset(hot, 0, (size_t)kiln_elements(y) * sizeof *hot);
    for (int64_t i = 0; i < count; i++) {
        kiln_require(b, zeros || found[i] < width, "element %" PRId64 " is in no category", i);
        if (found[i] < width) hot[i * width + found[i]] = 1;
    }
    kiln_output(b, 0, kiln_regroup(b, y, 0, 1, KILN_SHAPE_OF(x)));
}

static const kiln_op rows[] = {
    {"ArrayFeatureExtractor", 1, 2, 2, lower_feature_extractor},
    {"Binarizer", 1, 1, 1, lower_binarizer},
    {"CategoryMapper", 1, 1, 1, lower_mapping, .variant = CATEGORIES, .place = KILN_ON_HOST},
    {"FeatureVectorizer", 1, 1, KILN_ANY_COUNT, lower_feature_vectorizer},
    {"Imputer", 1, 1, 1, lower_imputer},
    {"LabelEncoder", 1, 1, 1, lower_mapping, .variant = CLASSES, .place = KILN_ON_HOST},
    {"LabelEncoder", 2, 1, 1, lower_mapping, .variant = LABELS, .place = KILN_ON_HOST},
    {"Normalizer", 1, 1, 1, lower_normalizer},
    {"OneHotEncoder", 1, 1, 1, lower_one_hot_encoder, .place = KILN_ON_HOST},
    {"Scaler", 1, 1, 1, lower_scaler},
    {"ZipMap", 1, 1, 1, lower_zip_map},
};
KILN_OP_FAMILY(kiln_ml_feature_ops, KILN_ML_DOMAIN, rows);
