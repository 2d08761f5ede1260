/* ncnn's axes, and its expressions over the sizes of a layer's inputs. */
#include "import/ncnn/ncnn.h"

#include "os/locale.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

int64_t ncnn_axis(ncnn_importer *n, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank) ncnn_fail(n, KILN_INVALID_FILE, "axis %d is not one of %d", (int)axis, rank);
    return n->e.status ? 1 : 1 + (axis + rank) % rank;
}

int ncnn_axes(ncnn_importer *n, int id, int rank, int64_t axes[NCNN_MAX_RANK]) {
    const ncnn_array given = ncnn_ints(n, id);
    if (given.count > rank || rank > NCNN_MAX_RANK) ncnn_fail(n, KILN_INVALID_FILE, "it has too many axes");
    for (int i = 0; i < given.count && !n->e.status; i++) axes[i] = ncnn_axis(n, (int64_t)given.at[i], rank);
    return n->e.status ? 0 : given.count;
}

int ncnn_named_size(ncnn_importer *n, const ncnn_blob *blob, char name) {
    if (name == 'n') return kiln_edit_size(&n->e, blob->value, 0);
    const int rank = blob->rank;
    const int axis = name == 'w' ? rank : name == 'h' ? rank - 1 : name == 'd' ? 2 * (rank == 4) : rank >= 3;
    return axis ? kiln_edit_size(&n->e, blob->value, axis) : NCNN_INTS(n, 1);
}

static bool accept(const char **text, char wanted) {
    if (**text != wanted) return false;
    ++*text;
    return true;
}

/* As in ncnn, a term stays an integer for as long as its functions allow. Its value is a list of one. */
typedef struct term {
    int value;
    bool is_float;
} term;

static int as_float(ncnn_importer *n, term t) {
    return t.is_float ? t.value : kiln_edit_cast(&n->e, t.value, KILN_F32);
}
static int as_integer(ncnn_importer *n, term t) {
    return t.is_float ? kiln_edit_cast(&n->e, t.value, KILN_I64) : t.value;
}

static bool is_among(const char *name, const char *names) {
    char spaced[40];
    snprintf(spaced, sizeof spaced, " %s ", name);
    return strstr(names, spaced);
}

static term apply(ncnn_importer *n, const char *name, term left, const term *right) {
    static const struct {
        char name[10];
        const char *formula;
    } special[] = {
        {"round", "int64(Sign(a) * Floor(Abs(a) + 0.5))"},
        {"remainder", "Mod(a, b, fmod=1) + Where(Less(a * b, 0.0), b, 0.0)"},
        {"and", "BitwiseAnd(int64(a), int64(b))"},
        {"or", "BitwiseOr(int64(a), int64(b))"},
        {"xor", "BitwiseXor(int64(a), int64(b))"},
        {"lshift", "int64(a * Pow(2.0, b))"},
        {"rshift", "int64(Floor(a / Pow(2.0, b)))"},
    };
    const bool is_exact =
        !left.is_float && !(right && right->is_float) && is_among(name, " + - * // max min abs neg sign square ");
    const int a = is_exact ? left.value : as_float(n, left);
    const int b = !right ? a : is_exact ? right->value : as_float(n, *right);
    for (size_t i = 0; i < KILN_COUNT(special); i++)
        if (!strcmp(name, special[i].name))
            return (term){NCNN_FORMULA(n, special[i].formula, a, b), .is_float = *special[i].formula == 'M'};
    if (is_exact && !strcmp(name, "//")) name = "/";
    const term result = {right ? ncnn_binary(n, name, a, b) : ncnn_unary(n, name, a), .is_float = !is_exact};
    if (result.value == KILN_NO_VALUE || !is_among(name, " floor ceil trunc ")) return result;
    return (term){as_integer(n, result)};
}

static term parse_term(ncnn_importer *n, const char **text, int depth) {
    const char *start = *text;
    const size_t length = strcspn(start, "(),");
    char word[32] = {0}, *end;
    memcpy(word, start, (size_t)kiln_min((int64_t)length, sizeof word - 1));
    *text += length;
    term result = {KILN_NO_VALUE};
    if (depth < KILN_MAX_NESTING && !n->e.status && accept(text, '(')) {
        const term left = parse_term(n, text, depth + 1);
        const bool is_binary = accept(text, ',');
        const term right = is_binary ? parse_term(n, text, depth + 1) : left;
        if (accept(text, ')')) result = apply(n, word, left, is_binary ? &right : NULL);
    } else if (length == 2 && strchr("whdcn", word[1]) && *word >= '0' && *word - '0' < n->layer->input_count) {
        result.value = ncnn_named_size(n, &n->inputs[*word - '0'], word[1]);
    } else {
        const double number = kiln_parse_double(word, &end);
        result.is_float = !(fabs(number) <= INT32_MAX) || number != trunc(number);
        if (length && !*end && !result.is_float) result.value = NCNN_INTS(n, (int64_t)number);
        if (length && !*end && result.is_float)
            result.value = kiln_edit_array(&n->e, NULL, KILN_F32, 1, (int64_t[]){1}, &(float){(float)number});
    }
    if (result.value == KILN_NO_VALUE)
        ncnn_fail(n, KILN_UNSUPPORTED, "kiln cannot evaluate the expression at \"%.40s\"", start);
    return result;
}

int ncnn_expressions(ncnn_importer *n, const char *text, int items[NCNN_MAX_RANK + 1]) {
    int count = 0;
    do items[count++] = as_integer(n, parse_term(n, &text, 0));
    while (count <= NCNN_MAX_RANK && accept(&text, ','));
    if (*text) ncnn_fail(n, KILN_INVALID_FILE, "an expression goes on with \"%.40s\"", text);
    return count;
}
