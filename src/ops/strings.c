/* Operators on text, all of which run on the host. */
#include "ops/cpu_fallback.h"

#include "ops/algorithms/regex.h"
#include "tensor/text.h"

#include <inttypes.h>
#include <string.h>

static const char *const *read_strings(kiln_builder *b, kiln_view x) {
    kiln_require(b, x.type == KILN_STRING, "the input must hold strings, not %s", kiln_type_name(x.type));
    return kiln_read(b, x);
}

static const char **new_strings(kiln_builder *b, int64_t count) { return kiln_scratch(b, count, sizeof(char *)); }

static void lower_concat(kiln_builder *b) {
    const kiln_view first = kiln_input(b, 0), second = kiln_input(b, 1);
    const kiln_view x = kiln_broadcast(b, first, kiln_common_shape(b, KILN_SHAPE_OF(first), KILN_SHAPE_OF(second)));
    const char *const *heads = read_strings(b, x), *const *tails =
                                                       read_strings(b, kiln_broadcast(b, second, KILN_SHAPE_OF(x)));
    const int64_t count = kiln_elements(x);
    kiln_view y;
    const char **strings = kiln_new_constant(b, KILN_STRING, KILN_SHAPE_OF(x), &y);
    int64_t bytes = 0;
    for (int64_t i = 0; i < count; i++) bytes += (int64_t)(strlen(heads[i]) + strlen(tails[i]) + 1);
    char *next = kiln_new_text(b, y, bytes);
    for (int64_t i = 0; i < count; i++) {
        strings[i] = next;
        next = stpcpy(stpcpy(next, heads[i]), tails[i]) + 1;
    }
    kiln_output(b, 0, y);
}

static void lower_split(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const char *const *strings = read_strings(b, x), *delimiter = kiln_attr_string(b, "delimiter", "");
    const int64_t count = kiln_elements(x), most = kiln_attr_int(b, "maxsplit", -1);
    int64_t *counts = kiln_scratch(b, count, sizeof *counts), width = 0, bytes = 0;
    for (int64_t i = 0; i < count; i++) bytes += (int64_t)strlen(strings[i]) + 1;
    char *text = kiln_scratch(b, bytes, 1), *next = text;
    for (int64_t i = 0; i < count; i++)
        width = kiln_max(width, counts[i] = kiln_split_text(strings[i], delimiter, most, &next));
    kiln_view table;
    const char **pieces = kiln_new_constant(b, KILN_STRING, KILN_INTS(count, width), &table);
    const char *piece = memcpy(kiln_new_text(b, table, next - text), text, (size_t)(next - text));
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < counts[i]; j++, piece += strlen(piece) + 1) pieces[i * width + j] = piece;
    kiln_output(b, 0, kiln_regroup(b, table, 0, 1, KILN_SHAPE_OF(x)));
    kiln_output(b, 1, kiln_borrow(b, KILN_I64, KILN_SHAPE_OF(x), counts));
}

enum letter_case { UNCHANGED, LOWER, UPPER };

static const char *in_case(kiln_builder *b, const char *text, enum letter_case wanted) {
    if (wanted == UNCHANGED) return text;
    char *changed = kiln_scratch(b, (int64_t)strlen(text) + 1, 2);
    kiln_require(b, kiln_change_case(text, wanted == UPPER, changed),
                 "a string is not UTF-8, or the C.UTF-8 locale is missing");
    return changed;
}

static enum letter_case compared_case(kiln_builder *b) {
    return kiln_attr_int(b, "is_case_sensitive", 0) ? UNCHANGED : LOWER;
}

static const void *index_stopwords(kiln_builder *b) {
    const kiln_attribute *given = kiln_attr(b, "stopwords", KILN_ATTRIBUTE_STRINGS);
    const int64_t count = given ? (int64_t)given->count : 0;
    const char **words = new_strings(b, count);
    for (int64_t i = 0; i < count; i++) words[i] = in_case(b, given->strings[i], compared_case(b));
    kiln_row_index *index = kiln_scratch(b, 1, sizeof *index);
    *index = kiln_index_rows(b, (kiln_rows){words, KILN_STRING, count, 1});
    return index;
}

static void lower_normalizer(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    kiln_require(b, x.rank == 1 || (x.rank == 2 && x.shape[0] == 1), "the input must be one row, not %s",
                 KILN_SHAPE_TEXT(x));
    const char *const *words = read_strings(b, x);
    const enum letter_case wanted = kiln_attr_choice(b, "case_change_action", KILN_CHOICES("NONE", "LOWER", "UPPER"));
    const kiln_row_index *stopwords = kiln_prepared(b, index_stopwords);
    const enum letter_case compared = stopwords->rows.count ? compared_case(b) : UNCHANGED;
    const int64_t count = kiln_elements(x);
    const char **kept = new_strings(b, count + 1);
    int64_t length = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *word = in_case(b, words[i], compared);
        if (kiln_row_index_find(stopwords, &word) < 0)
            kept[length++] = wanted == compared ? word : in_case(b, words[i], wanted);
    }
    if (!length) kept[length++] = "";
    x.shape[x.rank - 1] = length;
    kiln_output(b, 0, kiln_borrow(b, KILN_STRING, KILN_SHAPE_OF(x), kept));
}

#ifdef KILN_HAS_REGEX
static void lower_regex(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    uint8_t *matches = kiln_scratch(b, kiln_elements(x), 1);
    kiln_error error;
    if (kiln_regex_match_all(kiln_attr_string(b, "pattern", ""), read_strings(b, x), kiln_elements(x), matches, &error))
        kiln_reject(b, error.status, "%s", error.message);
    kiln_output(b, 0, kiln_borrow(b, KILN_BOOL, KILN_SHAPE_OF(x), matches));
}
#endif

/* ---- TfIdfVectorizer. Tokens are strings or int64. ---- */

/* The n-grams that are counted, as a tree. A node is a sequence of tokens that one of them begins with. Those of one
 * token have its first place in the pool as their number, and the others the pool's length plus their row in `steps`.
 */
typedef struct gram_pool {
    kiln_row_index tokens;
    kiln_row_index steps; /* for each place in the pool: the node before it times the pool's length, plus its token */
    int64_t *gram_after;  /* for each node: one more than its number among the n-grams, or 0 */
    int64_t longest;
    int64_t width; /* of the output */
} gram_pool;

static void add_gram(gram_pool *pool, int64_t start, int64_t length, int64_t gram) {
    const int64_t size = pool->tokens.rows.count;
    int64_t *steps = (int64_t *)pool->steps.rows.data, node = kiln_row_index_add(&pool->tokens, start);
    for (int64_t at = start + 1; at < start + length; at++) {
        steps[at] = node * size + kiln_row_index_add(&pool->tokens, at);
        node = size + kiln_row_index_add(&pool->steps, at);
    }
    if (!pool->gram_after[node]) pool->gram_after[node] = gram + 1;
    pool->longest = length;
}

static const void *index_pool(kiln_builder *b) {
    const bool text = kiln_input(b, 0).type == KILN_STRING;
    const kiln_attribute *given = text ? kiln_required_attr(b, "pool_strings", KILN_ATTRIBUTE_STRINGS)
                                       : kiln_required_attr(b, "pool_int64s", KILN_ATTRIBUTE_INTS);
    if (given->count > INT32_MAX) kiln_unsupported(b, "the pool has over 2^31 tokens");
    const int64_t size = (int64_t)given->count;
    const kiln_ints starts = kiln_attr_ints(b, "ngram_counts"), places = kiln_attr_ints(b, "ngram_indexes");
    gram_pool *pool = kiln_scratch(b, 1, sizeof *pool);
    pool->tokens = kiln_empty_index(
        b, (kiln_rows){text ? (const void *)given->strings : given->ints, text ? KILN_STRING : KILN_I64, size, 1});
    pool->steps = kiln_empty_index(b, (kiln_rows){kiln_scratch(b, size, sizeof(int64_t)), KILN_I64, size, 1});
    pool->gram_after = kiln_scratch(b, 2 * size, sizeof *pool->gram_after);
    for (int i = 0; i < places.count; i++) {
        kiln_require(b, places.at[i] >= 0, "ngram_indexes[%d] is negative", i);
        pool->width = kiln_max(pool->width, kiln_size_add(b, places.at[i], 1));
    }
    for (int64_t n = 1, gram = 0; n <= starts.count; n++) {
        const int64_t start = starts.at[n - 1], end = n < starts.count ? starts.at[n] : size;
        kiln_require(b,
                     start >= 0 && start <= end && end <= size && (end - start) % n == 0 &&
                         (end - start) / n <= places.count - gram,
                     "ngram_counts does not fit the pool and ngram_indexes, for n = %" PRId64, n);
        const bool counted =
            start < end && n >= kiln_required_int(b, "min_gram_length") && n <= kiln_required_int(b, "max_gram_length");
        for (int64_t at = start; at < end; at += n, gram++)
            if (counted) add_gram(pool, at, n, gram);
    }
    return pool;
}

/* Where each occurrence of an n-gram is added. */
typedef struct tally {
    kiln_ints places;
    const kiln_attribute *weights; /* NULL for 1 */
    int64_t *last_row;             /* if each counts only once: one more than the last row that had it */
    float *out;
    int64_t width;
} tally;

static void add_occurrence(const tally *t, int64_t row, int64_t gram) {
    if (t->last_row && t->last_row[gram] > row) return;
    if (t->last_row) t->last_row[gram] = row + 1;
    t->out[row * t->width + t->places.at[gram]] +=
        t->weights ? t->weights->floats[t->weights->count > 1 ? gram : 0] : 1;
}

/* Follows the n-grams that begin at each of a document's tokens together, a token at a time, until none is known. Their
 * tokens are `step` apart. `work` has room for three documents. */
static void count_grams(const gram_pool *pool, const int64_t *tokens, int64_t length, int64_t step, int64_t row,
                        const tally *t, int64_t *work) {
    const int64_t size = pool->tokens.rows.count;
    int64_t *ends = work, *keys = ends + length, *nodes = keys + length, count = 0;
    for (int64_t i = 0; i < length; i++) {
        nodes[count] = tokens[i];
        ends[count] = i;
        count += tokens[i] >= 0;
    }
    for (int64_t n = 1; count; n++) {
        for (int64_t i = 0; (n > 1 || step == 1) && i < count; i++)
            if (pool->gram_after[nodes[i]]) add_occurrence(t, row, pool->gram_after[nodes[i]] - 1);
        int64_t tried = 0;
        for (int64_t i = 0; n < pool->longest && i < count && ends[i] + step < length; i++) {
            const int64_t end = ends[i] + step;
            keys[tried] = nodes[i] * size + tokens[end];
            ends[tried] = end;
            tried += tokens[end] >= 0;
        }
        kiln_row_index_find_all(&pool->steps, keys, tried, -1, keys);
        for (int64_t i = count = 0; i < tried; i++) {
            nodes[count] = size + keys[i];
            ends[count] = ends[i];
            count += keys[i] >= 0;
        }
    }
}

static void lower_tf_idf(kiln_builder *b) {
    enum { TF, IDF };
    kiln_view x = kiln_input(b, 0), y;
    kiln_require(b, x.rank == 1 || x.rank == 2, "the input must have 1 or 2 axes, but has shape %s",
                 KILN_SHAPE_TEXT(x));
    const gram_pool *pool = kiln_prepared(b, index_pool);
    if (x.type != KILN_STRING) x = kiln_cast(b, x, KILN_I64);
    const int64_t documents = x.rank == 1 ? 1 : x.shape[0], length = x.shape[x.rank - 1];
    const int64_t most_skipped = pool->longest > 1 ? kiln_min(kiln_required_int(b, "max_skip_count"), length) : 0;
    const int mode = kiln_attr_choice(b, "mode", KILN_CHOICES("TF", "IDF", "TFIDF"));
    tally t = {kiln_attr_ints(b, "ngram_indexes"), kiln_attr(b, "weights", KILN_ATTRIBUTE_FLOATS),
               .width = pool->width};
    if (mode == TF || (t.weights && !t.weights->count)) t.weights = NULL;
    kiln_require(b, !t.weights || t.weights->count == 1 || t.weights->count == (size_t)t.places.count,
                 "weights and ngram_indexes differ in length");
    if (mode == IDF) t.last_row = kiln_scratch(b, t.places.count, sizeof *t.last_row);
    t.out = kiln_new_constant(b, KILN_F32, KILN_INTS(documents, t.width), &y);
    memset(t.out, 0, (size_t)kiln_elements(y) * sizeof *t.out);
    const char *words = kiln_read(b, x);
    int64_t *tokens = kiln_scratch(b, documents ? 4 * length : 0, sizeof *tokens);
    for (int64_t row = 0; length && row < documents; row++, words += length * kiln_type_size(x.type)) {
        kiln_row_index_find_all(&pool->tokens, words, length, -1, tokens);
        for (int64_t step = 1; step <= kiln_max(most_skipped, 0) + 1; step++)
            count_grams(pool, tokens, length, step, row, &t, tokens + length);
    }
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
