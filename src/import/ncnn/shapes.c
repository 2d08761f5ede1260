/* Small pieces of graph that the layers share, and ncnn's expressions over the sizes of a layer's inputs. */
#include "import/ncnn/ncnn.h"

#include <stdlib.h>
#include <string.h>

int ncnn_list(ncnn_importer *n, size_t count, const int64_t *values) {
    return kiln_edit_array(&n->e, NULL, KILN_I64, 1, (int64_t[]){(int64_t)count}, values);
}

int ncnn_scalar(ncnn_importer *n, float value) { return kiln_edit_array(&n->e, NULL, KILN_F32, 0, NULL, &value); }

int ncnn_cast(ncnn_importer *n, int x, kiln_type type) {
    x = NCNN_OP(n, "Cast", x);
    kiln_edit_int(&n->e, "to", type);
    return x;
}

int ncnn_concat(ncnn_importer *n, int count, const int *values, int64_t axis) {
    const int joined = kiln_edit_op(&n->e, NULL, "Concat", count, values);
    kiln_edit_int(&n->e, "axis", axis);
    return joined;
}

int ncnn_transpose(ncnn_importer *n, int x, size_t count, const int64_t *order) {
    x = NCNN_OP(n, "Transpose", x);
    kiln_edit_ints(&n->e, "perm", count, order);
    return x;
}

int ncnn_sizes(ncnn_importer *n, int x, int first, int count) {
    x = NCNN_OP(n, "Shape", x);
    kiln_edit_int(&n->e, "start", first);
    kiln_edit_int(&n->e, "end", first + count);
    return x;
}

int64_t ncnn_axis(ncnn_importer *n, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank) ncnn_fail(n, KILN_INVALID_FILE, "axis %d is not one of %d", (int)axis, rank);
    return n->e.status ? 1 : 1 + (axis + rank) % rank;
}

int ncnn_named_size(ncnn_importer *n, const ncnn_blob *blob, char name) {
    const int rank = blob->rank;
    const int axis = name == 'w' ? rank : name == 'h' ? rank - 1 : name == 'd' ? 2 * (rank == 4) : rank >= 3;
    return axis ? ncnn_sizes(n, blob->value, axis, 1) : NCNN_INTS(n, 1);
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
    if (!f->op) return ncnn_cast(n, ncnn_cast(n, arguments[0], KILN_I64), KILN_F64);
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
        return ncnn_cast(n, ncnn_named_size(n, &n->inputs[*word - '0'], word[1]), KILN_F64);
    char *end;
    const double number = strtod_l(word, &end, n->numbers);
    if (is_call || !length || end != word + length)
        ncnn_fail(n, KILN_UNSUPPORTED, "kiln cannot evaluate the expression at \"%.40s\"", word);
    return kiln_edit_array(&n->e, NULL, KILN_F64, 1, (int64_t[]){1}, &number);
}

int ncnn_expressions(ncnn_importer *n, const char *text, int items[NCNN_MAX_RANK]) {
    int count = 0;
    do items[count++] = ncnn_cast(n, parse_term(n, &text, 0), KILN_I64);
    while (count < NCNN_MAX_RANK && accept(&text, ','));
    if (*text) ncnn_fail(n, KILN_INVALID_FILE, "an expression goes on with \"%.40s\"", text);
    return count;
}
