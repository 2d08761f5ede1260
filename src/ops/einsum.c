/* Einsum: operands are contracted from left to right, each pair by one matrix product. */
#include "ops/expression.h"

#include <string.h>

/* Labels are numbered in the order that an implicit output has: the ellipsis's axes, then A to Z, then a to z. */
#define LETTERS 26
#define LABELS (KILN_MAX_RANK + 2 * LETTERS)
typedef uint64_t label_set;

typedef struct term {
    int count;
    int labels[KILN_MAX_RANK];
    kiln_view array; /* it has an axis for each label */
} term;

static label_set labels_of(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->count; i++) set |= (label_set)1 << t->labels[i];
    return set;
}

static int find_label(const term *t, int label) {
    for (int i = 0; i < t->count; i++)
        if (t->labels[i] == label) return i;
    return -1;
}

static void add_label(kiln_builder *b, term *t, int label) {
    if (t->count == KILN_MAX_RANK) kiln_unsupported(b, "a term has more than %d axes", KILN_MAX_RANK);
    t->labels[t->count++] = label;
}

static int letter_label(char c) {
    if (c >= 'A' && c <= 'Z') return KILN_MAX_RANK + c - 'A';
    return c >= 'a' && c <= 'z' ? KILN_MAX_RANK + LETTERS + c - 'a' : -1;
}

static int count_letters(const char *text) {
    int count = 0;
    for (; *text && !strchr(",-", *text) && count <= KILN_MAX_RANK; text++) count += letter_label(*text) >= 0;
    return count;
}

/* Reads a term, whose ellipsis stands for `unnamed` axes, and returns what follows it. */
static const char *parse_term(kiln_builder *b, const char *text, int unnamed, term *t) {
    for (bool ellipsis = false; *text && !strchr(",-", *text); text++) {
        if (!ellipsis && strncmp(text, "...", 3) == 0) {
            for (int i = unnamed; i > 0; i--) add_label(b, t, KILN_MAX_RANK - i);
            ellipsis = true;
            text += 2;
        } else if (*text != ' ') {
            kiln_require(b, letter_label(*text) >= 0, "the equation has a stray character at \"%.20s\"", text);
            add_label(b, t, letter_label(*text));
        }
    }
    return text;
}

/* Notes each label's size, and leaves every label once: axes of size 1 go, and a repeated label takes the diagonal. */
static term simplify(kiln_builder *b, const term *given, int64_t *sizes) {
    term t = {.array =
                  __builtin_popcountll(labels_of(given)) < given->count ? kiln_dense(b, given->array) : given->array};
    for (int i = 0; i < given->count; i++) {
        const int label = given->labels[i], earlier = find_label(&t, label);
        const int64_t size = given->array.shape[i];
        kiln_require(b, size == 1 || sizes[label] == 1 || sizes[label] == size,
                     "the equation gives one label to axes of sizes %lld and %lld", (long long)sizes[label],
                     (long long)size);
        if (size != 1) sizes[label] = size;
        if (size != 1 && earlier < 0) {
            add_label(b, &t, label);
            continue;
        }
        if (size != 1) t.array.stride[earlier] += t.array.stride[t.count];
        t.array.shape[t.count] = 1;
        t.array = kiln_pick(b, t.array, t.count, 0);
    }
    return t;
}

/* The labels of `t` that are in `set`, appended to `to`. */
static void add_labels(kiln_builder *b, term *to, const term *t, label_set set) {
    for (int i = 0; i < t->count; i++)
        if (set >> t->labels[i] & 1) add_label(b, to, t->labels[i]);
}

static term sum_unless(kiln_builder *b, const term *t, label_set needed) {
    term kept = {.array = t->array};
    add_labels(b, &kept, t, needed);
    uint32_t axes = 0;
    for (int i = 0; i < t->count; i++) axes |= (uint32_t)(~needed >> t->labels[i] & 1) << i;
    if (axes) kept.array = kiln_drop_axes(b, kiln_reduce(b, KILN_SUM, t->array, axes), axes);
    return kept;
}

/* t's array with its axes in the order of `wanted`, and an axis of size 1 for each label that it lacks. */
static kiln_view arrange(kiln_builder *b, const term *t, const term *wanted) {
    int64_t order[KILN_MAX_RANK];
    kiln_view x = t->array;
    for (int i = 0; i < wanted->count; i++) {
        order[i] = find_label(t, wanted->labels[i]);
        if (order[i] >= 0) continue;
        order[i] = x.rank;
        x = kiln_unsqueeze(b, x, x.rank);
    }
    return kiln_permute(b, x, (kiln_ints){wanted->count, order});
}

/* t as [batch..., rows, columns], where each side stands for the labels of a set in some term's order. */
static kiln_view as_matrices(kiln_builder *b, const term *t, term batch, const term *rows, label_set row_set,
                             const term *columns, label_set column_set) {
    const int first = batch.count;
    add_labels(b, &batch, rows, row_set);
    const int middle = batch.count;
    add_labels(b, &batch, columns, column_set);
    const kiln_view x = arrange(b, t, &batch);
    return kiln_regroup(b, x, first, x.rank, KILN_INTS(kiln_extent(x, first, middle), kiln_extent(x, middle, x.rank)));
}

static term contract(kiln_builder *b, term x, term y, label_set needed, const int64_t *sizes) {
    x = sum_unless(b, &x, needed | labels_of(&y));
    y = sum_unless(b, &y, needed | labels_of(&x));
    const label_set both = labels_of(&x) & labels_of(&y), summed = both & ~needed;
    term batch = {0};
    add_labels(b, &batch, &x, both & needed);
    term result = batch;
    add_labels(b, &result, &x, ~both);
    add_labels(b, &result, &y, ~both);
    if (!summed) {
        result.array = kiln_mul(b, arrange(b, &x, &result), arrange(b, &y, &result));
        return result;
    }
    int64_t shape[KILN_MAX_RANK];
    for (int i = 0; i < result.count; i++) shape[i] = sizes[result.labels[i]];
    const kiln_view product = kiln_matmul(b, as_matrices(b, &x, batch, &x, ~both, &x, summed),
                                          as_matrices(b, &y, batch, &x, summed, &y, ~both));
    result.array = kiln_reshape(b, product, (kiln_ints){result.count, shape});
    return result;
}

/* `text` follows the operands' terms. `uses` counts each label in them. */
static term parse_output(kiln_builder *b, const char *text, const int *uses) {
    term output = {0};
    if (!*text) {
        for (int label = 0; label < LABELS; label++)
            if (label < KILN_MAX_RANK ? uses[label] > 0 : uses[label] == 1) add_label(b, &output, label);
        return output;
    }
    int unnamed = 0;
    for (int label = 0; label < KILN_MAX_RANK; label++) unnamed += uses[label] > 0;
    kiln_require(b, *text != ',', "the equation has more terms than there are inputs");
    kiln_require(b, text[1] == '>' && !*parse_term(b, text + 2, unnamed, &output),
                 "the equation's output is malformed");
    for (int i = 0; i < output.count; i++)
        kiln_require(b, uses[output.labels[i]] && find_label(&output, output.labels[i]) == i,
                     "the equation's output has a label twice, or one that no input has");
    return output;
}

static void lower_einsum(kiln_builder *b) {
    kiln_required_attr(b, "equation", KILN_ATTRIBUTE_STRINGS);
    const char *text = kiln_attr_string(b, "equation", "");
    const int count = kiln_input_count(b);
    term *terms = kiln_scratch(b, count, sizeof *terms);
    int uses[LABELS] = {0};
    int64_t sizes[LABELS];
    for (int label = 0; label < LABELS; label++) sizes[label] = 1;
    for (int i = 0; i < count; i++) {
        kiln_require(b, i == 0 || *text++ == ',', "the equation has fewer terms than there are inputs");
        term given = {.array = kiln_widen(b, kiln_input(b, i))};
        text = parse_term(b, text, given.array.rank - count_letters(text), &given);
        kiln_require(b, given.count == given.array.rank, "input %d has rank %d, but its term has %d labels", i,
                     given.array.rank, given.count);
        for (int j = 0; j < given.count; j++) uses[given.labels[j]]++;
        terms[i] = simplify(b, &given, sizes);
    }
    const term output = parse_output(b, text, uses);
    label_set *needed = kiln_scratch(b, count, sizeof *needed); /* after each operand */
    needed[count - 1] = labels_of(&output);
    for (int i = count - 1; i > 0; i--) needed[i - 1] = needed[i] | labels_of(&terms[i]);
    term result = sum_unless(b, &terms[0], needed[0]);
    for (int i = 1; i < count; i++) result = contract(b, result, terms[i], needed[i], sizes);
    kiln_output(b, 0, kiln_cast(b, arrange(b, &result, &output), kiln_input(b, 0).type));
}

static const kiln_op rows[] = {{"Einsum", 12, 1, KILN_ANY_COUNT, lower_einsum}};
KILN_OP_FAMILY(kiln_einsum_ops, "", rows);
