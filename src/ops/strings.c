/* Operators on text, all of which run on the host. */
#include "ops/expression.h"

#include "host/regex.h"
#include "host/rows.h"
#include "host/text.h"

#include <inttypes.h>
#include <string.h>

#define SPACES " \t\n\v\f\r"

static const char *const *read_strings(kiln_builder *b, kiln_view x) {
    kiln_require(b, x.type == KILN_STRING, "the input must hold strings, not %s", kiln_type_name(x.type));
    return kiln_read(b, x);
}

static const char **new_strings(kiln_builder *b, int64_t count) { return kiln_scratch(b, count, sizeof(char *)); }

/* The first `length` bytes of `head`, and then `tail`. */
static const char *joined(kiln_builder *b, const char *head, size_t length, const char *tail) {
    const size_t rest = strlen(tail) + 1;
    char *text = kiln_scratch(b, (int64_t)(length + rest), 1);
    memcpy(text, head, length);
    memcpy(text + length, tail, rest);
    return text;
}

static void lower_concat(kiln_builder *b) {
    const kiln_view first = kiln_input(b, 0), second = kiln_input(b, 1);
    const kiln_view x = kiln_broadcast(b, first, kiln_common_shape(b, KILN_SHAPE_OF(first), KILN_SHAPE_OF(second)));
    const char *const *heads = read_strings(b, x), *const *tails =
                                                       read_strings(b, kiln_broadcast(b, second, KILN_SHAPE_OF(x)));
    const int64_t count = kiln_elements(x);
    const char **strings = new_strings(b, count);
    for (int64_t i = 0; i < count; i++) strings[i] = joined(b, heads[i], strlen(heads[i]), tails[i]);
    kiln_output(b, 0, kiln_constant(b, KILN_STRING, KILN_SHAPE_OF(x), strings));
}

/* Counts the pieces, and stores them if `pieces` is given. An empty delimiter stands for any run of spaces. */
static int64_t split(kiln_builder *b, const char *text, const char *delimiter, int64_t most, const char **pieces) {
    for (int64_t count = 0;; count++) {
        if (!*delimiter) text += strspn(text, SPACES);
        if (!*text && (!*delimiter || !count)) return count;
        const char *end = count == most ? NULL : *delimiter ? strstr(text, delimiter) : strpbrk(text, SPACES);
        size_t length = end ? (size_t)(end - text) : strlen(text);
        while (!*delimiter && strchr(SPACES, text[length - 1])) length--;
        if (pieces) pieces[count] = joined(b, text, length, "");
        if (!end) return count + 1;
        text = end + strlen(delimiter);
    }
}

static void lower_split(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const char *const *strings = read_strings(b, x), *delimiter = kiln_attr_string(b, "delimiter", "");
    const int64_t count = kiln_elements(x), most = kiln_attr_int(b, "maxsplit", -1);
    int64_t *counts = kiln_scratch(b, count, sizeof *counts), width = 0;
    for (int64_t i = 0; i < count; i++)
        width = kiln_max(width, counts[i] = split(b, strings[i], delimiter, most, NULL));
    const char **pieces = new_strings(b, kiln_size_mul(b, count, width));
    for (int64_t i = 0; i < count * width; i++) pieces[i] = "";
    for (int64_t i = 0; i < count; i++) split(b, strings[i], delimiter, most, pieces + i * width);
    const kiln_view table = kiln_constant(b, KILN_STRING, KILN_INTS(count, width), pieces);
    kiln_output(b, 0, kiln_regroup(b, table, 0, 1, KILN_SHAPE_OF(x)));
    kiln_output(b, 1, kiln_constant(b, KILN_I64, KILN_SHAPE_OF(x), counts));
}

enum letter_case { UNCHANGED, LOWER, UPPER };

static const char *in_case(kiln_builder *b, const char *text, enum letter_case wanted) {
    if (wanted == UNCHANGED) return text;
    char *changed = kiln_scratch(b, (int64_t)strlen(text) + 1, 2);
    kiln_require(b, kiln_change_case(text, wanted == UPPER, changed),
                 "a string is not UTF-8, or the C.UTF-8 locale is missing");
    return changed;
}

static const int64_t *sorted(kiln_builder *b, const kiln_rows *rows) {
    int64_t *order = kiln_scratch(b, rows->count, sizeof *order);
    kiln_rows_sort(rows, order);
    return order;
}

static void lower_normalizer(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    kiln_require(b, x.rank == 1 || (x.rank == 2 && x.shape[0] == 1), "the input must be one row, not %s",
                 KILN_SHAPE_TEXT(x));
    const char *const *words = read_strings(b, x);
    const enum letter_case compared = kiln_attr_int(b, "is_case_sensitive", 0) ? UNCHANGED : LOWER;
    const enum letter_case wanted = kiln_attr_choice(b, "case_change_action", KILN_CHOICES("NONE", "LOWER", "UPPER"));
    const kiln_attribute *given = kiln_attr(b, "stopwords", KILN_ATTRIBUTE_STRINGS);
    const int64_t stop_count = given ? (int64_t)given->count : 0, count = kiln_elements(x);
    const char **stopwords = new_strings(b, stop_count), **kept = new_strings(b, count + 1);
    for (int64_t i = 0; i < stop_count; i++) stopwords[i] = in_case(b, given->strings[i], compared);
    const kiln_rows stops = {stopwords, KILN_STRING, stop_count, 1};
    const int64_t *order = sorted(b, &stops);
    int64_t length = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *word = in_case(b, words[i], compared);
        if (kiln_rows_find(&stops, order, &word) < 0) kept[length++] = in_case(b, words[i], wanted);
    }
    if (!length) kept[length++] = "";
    x.shape[x.rank - 1] = length;
    kiln_output(b, 0, kiln_constant(b, KILN_STRING, KILN_SHAPE_OF(x), kept));
}

#ifdef KILN_HAS_REGEX
static void lower_regex(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    uint8_t *matches = kiln_scratch(b, kiln_elements(x), 1);
    kiln_error error;
    if (kiln_regex_match_all(kiln_attr_string(b, "pattern", ""), read_strings(b, x), kiln_elements(x), matches, &error))
        kiln_reject(b, error.status, "%s", error.message);
    kiln_output(b, 0, kiln_constant(b, KILN_BOOL, KILN_SHAPE_OF(x), matches));
}
#endif

/* ---- TfIdfVectorizer. Tokens are strings or int64. ---- */

static const char *token_at(const kiln_rows *rows, int64_t index) {
    return (const char *)rows->data + index * (int64_t)kiln_type_size(rows->type);
}

/* Adds up how often each of `grams` occurs in each document, in rows of `stride` counts. */
static void count_grams(kiln_builder *b, const kiln_rows *documents, const kiln_rows *grams, float *counts,
                        int64_t stride) {
    const int64_t n = grams->width, length = documents->width, *order = sorted(b, grams);
    const int64_t most_skipped = n == 1 ? 0 : kiln_min(kiln_required_int(b, "max_skip_count"), length);
    const size_t size = kiln_type_size(grams->type);
    char *gram = kiln_scratch(b, n, size);
    for (int64_t row = 0; row < documents->count; row++)
        for (int64_t step = 1; step <= most_skipped + 1; step++)
            for (int64_t start = 0; start + (n - 1) * step < length; start++) {
                for (int64_t i = 0; i < n; i++)
                    memcpy(gram + i * size, token_at(documents, row * length + start + i * step), size);
                const int64_t found = kiln_rows_find(grams, order, gram);
                if (found >= 0) counts[row * stride + found]++;
            }
}

/* How often each of the pool's `total` n-grams occurs in each row of x. */
static kiln_view pool_counts(kiln_builder *b, kiln_view x, int64_t total) {
    const bool text = x.type == KILN_STRING;
    const kiln_attribute *given = text ? kiln_required_attr(b, "pool_strings", KILN_ATTRIBUTE_STRINGS)
                                       : kiln_required_attr(b, "pool_int64s", KILN_ATTRIBUTE_INTS);
    const kiln_rows pool = {text ? (const void *)given->strings : given->ints, x.type, (int64_t)given->count, 1};
    const kiln_rows documents = {kiln_read(b, x), x.type, x.shape[0], x.shape[1]};
    const kiln_ints starts = kiln_attr_ints(b, "ngram_counts");
    float *counts = kiln_scratch(b, kiln_size_mul(b, documents.count, total), sizeof *counts);
    int64_t first = 0;
    for (int n = 1; n <= starts.count; n++) {
        const int64_t start = starts.at[n - 1], end = n < starts.count ? starts.at[n] : pool.count;
        kiln_require(b,
                     start >= 0 && start <= end && end <= pool.count && (end - start) % n == 0 &&
                         (end - start) / n <= total - first,
                     "ngram_counts does not fit the pool and ngram_indexes, for n = %d", n);
        const kiln_rows grams = {token_at(&pool, start), x.type, (end - start) / n, n};
        if (grams.count && n >= kiln_required_int(b, "min_gram_length") && n <= kiln_required_int(b, "max_gram_length"))
            count_grams(b, &documents, &grams, counts + first, total);
        first += grams.count;
    }
    return kiln_constant(b, KILN_F32, KILN_INTS(documents.count, total), counts);
}

static void lower_tf_idf(kiln_builder *b) {
    enum { TF, IDF };
    kiln_view x = kiln_input(b, 0);
    kiln_require(b, x.rank == 1 || x.rank == 2, "the input must have 1 or 2 axes, but has shape %s",
                 KILN_SHAPE_TEXT(x));
    if (x.type != KILN_STRING) x = kiln_cast(b, x, KILN_I64);
    const kiln_ints places = kiln_attr_ints(b, "ngram_indexes");
    int64_t width = 0;
    for (int i = 0; i < places.count; i++) {
        kiln_require(b, places.at[i] >= 0, "ngram_indexes[%d] is negative", i);
        width = kiln_max(width, kiln_size_add(b, places.at[i], 1));
    }
    const int mode = kiln_attr_choice(b, "mode", KILN_CHOICES("TF", "IDF", "TFIDF"));
    kiln_view y = pool_counts(b, x.rank == 1 ? kiln_unsqueeze(b, x, 0) : x, places.count);
    if (mode == IDF) y = kiln_binary_scalar(b, KILN_OP_MIN, y, 1);
    const kiln_attribute *weights = kiln_attr(b, "weights", KILN_ATTRIBUTE_FLOATS);
    if (mode != TF && weights && weights->count)
        y = kiln_affine(b, y, kiln_constant(b, KILN_F32, KILN_INTS((int64_t)weights->count), weights->floats),
                        KILN_NO_VIEW);
    y = kiln_scatter(b, KILN_SUM, kiln_filled(b, KILN_F32, KILN_INTS(y.shape[0], width), 0), kiln_int_vector(b, places),
                     y, 1);
    kiln_output(b, 0, x.rank == 1 ? kiln_pick(b, y, 0, 0) : y);
}

static const kiln_op rows[] = {
#ifdef KILN_HAS_REGEX
    {"RegexFullMatch", 20, 1, 1, lower_regex, .place = KILN_ON_HOST},
#endif
    {"StringConcat", 20, 2, 2, lower_concat, .place = KILN_ON_HOST},
    {"StringNormalizer", 10, 1, 1, lower_normalizer, .place = KILN_ON_HOST},
    {"StringSplit", 20, 1, 1, lower_split, .place = KILN_ON_HOST},
    {"TfIdfVectorizer", 9, 1, 1, lower_tf_idf, .place = KILN_ON_HOST},
};
KILN_OP_FAMILY(kiln_string_ops, "", rows);
