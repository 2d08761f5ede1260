/* ncnn's axes, and its expressions over the sizes of a layer's inputs. */
#include "import/ncnn/ncnn.h"

#include <stdlib.h>
#include <string.h>

int64_t ncnn_axis(ncnn_importer *n, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank) ncnn_fail(n, KILN_INVALID_FILE, "axis %d is not one of %d", (int)axis, rank);
    return n->e.status ? 1 : 1 + (axis + rank) % rank;
}

int ncnn_named_size(ncnn_importer *n, const ncnn_blob *blob, char name) {
    const int rank = blob->rank;
    const int axis = name == 'w' ? rank : name == 'h' ? rank - 1 : name == 'd' ? 2 * (rank == 4) : rank >= 3;
    return axis ? kiln_edit_sizes(&n->e, blob->value, axis, 1) : NCNN_INTS(n, 1);
}

static const struct function {
    const char *name, *op, *then;
    int arguments;
} functions[] = {
    {"+", "Add", NULL, 2},       {"-", "Sub", NULL, 2},     {"*", "Mul", NULL, 2},   {"/", "Div", NULL, 2},
    {"//", "Div", "Floor", 2},   {"max", "Max", NULL, 2},   {"min", "Min", NULL, 2}, {"pow", "Pow", NULL, 2},
    {"floor", "Floor", NULL, 1}, {"ceil", "Ceil", NULL, 1}, {"neg", "Neg", NULL, 1}, {"abs", "Abs", NULL, 1},
    {"sqrt", "Sqrt", NULL, 1},   {"trunc", NULL, NULL, 1},
};

static bool accept(const char **text, char wanted) {
    if (**text != wanted) return false;
    ++*text;
    return true;
}

static int parse_term(ncnn_importer *n, const char **text, int depth);

static int parse_call(ncnn_importer *n, const struct function *f, const char **text, int depth) {
    int arguments[2] = {0};
    for (int i = 0; i < f->arguments; i++) {
        arguments[i] = parse_term(n, text, depth + 1);
        if (!accept(text, i + 1 < f->arguments ? ',' : ')')) return KILN_NO_VALUE;
    }
    if (!f->op) return kiln_edit_cast(&n->e, kiln_edit_cast(&n->e, arguments[0], KILN_I64), KILN_F64);
    const int result = kiln_edit_op(&n->e, NULL, f->op, f->arguments, arguments);
    return f->then ? NCNN_OP(n, f->then, result) : result;
}

/* A list of one f64. */
static int parse_term(ncnn_importer *n, const char **text, int depth) {
    const char *word = *text;
    const size_t length = strcspn(word, "(),");
    *text += length;
    const bool is_call = accept(text, '(');
    for (size_t i = 0; is_call && depth < KILN_MAX_NESTING && i < KILN_COUNT(functions); i++)
        if (strlen(functions[i].name) == length && !strncmp(functions[i].name, word, length)) {
            const int result = parse_call(n, &functions[i], text, depth);
            if (result != KILN_NO_VALUE) return result;
        }
    if (!is_call && length == 2 && strchr("whdc", word[1]) && *word >= '0' && *word - '0' < n->layer->input_count)
        return kiln_edit_cast(&n->e, ncnn_named_size(n, &n->inputs[*word - '0'], word[1]), KILN_F64);
    char *end;
    const double number = kiln_parse_double(word, &end);
    if (is_call || !length || end != word + length)
        ncnn_fail(n, KILN_UNSUPPORTED, "kiln cannot evaluate the expression at \"%.40s\"", word);
    return kiln_edit_array(&n->e, NULL, KILN_F64, 1, (int64_t[]){1}, &number);
}

int ncnn_expressions(ncnn_importer *n, const char *text, int items[NCNN_MAX_RANK]) {
    int count = 0;
    do items[count++] = kiln_edit_cast(&n->e, parse_term(n, &text, 0), KILN_I64);
    while (count < NCNN_MAX_RANK && accept(&text, ','));
    if (*text) ncnn_fail(n, KILN_INVALID_FILE, "an expression goes on with \"%.40s\"", text);
    return count;
}
