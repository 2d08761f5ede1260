#include "import/formula.h"

#include "base/math.h"
#include "os/locale.h"

#include <stdlib.h>

enum { MAX_ITEMS = 10, MAX_WORD = 32 };

typedef struct parser {
    kiln_editor *e;
    const char *at, *names;
    const int *values;
} parser;

typedef struct word {
    char text[MAX_WORD];
} word;

static bool accept(parser *p, char wanted) {
    p->at += strspn(p->at, " ");
    if (*p->at != wanted) return false;
    p->at++;
    return true;
}

static size_t word_length(const char *text) { return strcspn(text, " ()[],=+-*/"); }

static word take_word(parser *p) {
    word w = {0};
    const size_t length = word_length(p->at);
    memcpy(w.text, p->at, (size_t)kiln_min((int64_t)length, MAX_WORD - 1));
    p->at += length;
    return w;
}

/* The variable whose name comes next, or NULL. */
static const int *find_variable(const parser *p) {
    const size_t length = word_length(p->at);
    const int *value = p->values;
    for (const char *name = p->names; *name; name += strspn(name, ", "), value++) {
        if (word_length(name) == length && !memcmp(name, p->at, length)) return value;
        name += word_length(name);
    }
    return NULL;
}

static bool at_number(parser *p) {
    p->at += strspn(p->at, " ");
    return *p->at == '-' || (*p->at >= '0' && *p->at <= '9');
}

static double take_number(parser *p) {
    char *end;
    const double number = kiln_parse_double(p->at, &end);
    p->at = end;
    return number;
}

static int parse_sum(parser *p);

static int parse_vector(parser *p) {
    int64_t numbers[MAX_ITEMS];
    int parts[MAX_ITEMS], part_count = 0, number_count = 0;
    for (bool more = true; more;) {
        if (at_number(p))
            numbers[number_count++] = (int64_t)take_number(p);
        else
            parts[part_count++] = parse_sum(p);
        more = accept(p, ',');
        if (!number_count || (more && at_number(p))) continue;
        parts[part_count++] = kiln_edit_list(p->e, (size_t)number_count, numbers);
        number_count = 0;
    }
    accept(p, ']');
    return part_count == 1 ? parts[0] : kiln_edit_concat(p->e, part_count, parts, 0);
}

static int parse_operand(parser *p);

static void parse_attribute(parser *p) {
    const word name = take_word(p);
    accept(p, '=');
    if (*p->at >= 'a' && !find_variable(p)) {
        kiln_edit_string(p->e, name.text, take_word(p).text);
        return;
    }
    const int value = parse_operand(p);
    if (p->e->status) return;
    const kiln_tensor *constant = p->e->network->values.items[value].constant;
    if (constant->type == KILN_F32)
        kiln_edit_float(p->e, name.text, *(const float *)constant->data);
    else
        kiln_edit_ints(p->e, name.text, (size_t)constant->count, constant->data);
}

static bool at_attribute(parser *p) {
    p->at += strspn(p->at, " ");
    return p->at[word_length(p->at)] == '=';
}

static int parse_call(parser *p, const char *name) {
    int inputs[MAX_ITEMS] = {parse_sum(p)}, count = 1;
    if (!strcmp(name, "dim")) {
        accept(p, ',');
        return kiln_edit_size(p->e, inputs[0], (int)take_number(p));
    }
    for (kiln_type type = KILN_F32; *name >= 'a' && type <= KILN_BOOL; type++)
        if (!strcmp(name, kiln_type_name(type))) return kiln_edit_cast(p->e, inputs[0], type);
    while (accept(p, ',') && !at_attribute(p)) inputs[count++] = parse_sum(p);
    const int result = kiln_edit_op(p->e, NULL, name, count, inputs);
    for (; at_attribute(p); accept(p, ',')) parse_attribute(p);
    return result;
}

static int parse_operand(parser *p) {
    if (accept(p, '[')) return parse_vector(p);
    if (accept(p, '_')) return KILN_NO_VALUE;
    if (at_number(p)) {
        const bool is_float = p->at[strspn(p->at, "-0123456789")] == '.';
        const double number = take_number(p);
        return is_float ? kiln_edit_scalar(p->e, (float)number) : kiln_edit_integer(p->e, (int64_t)number);
    }
    const int *variable = find_variable(p);
    const word name = take_word(p);
    if (!accept(p, '(')) {
        if (!variable) kiln_edit_fail(p->e, KILN_UNSUPPORTED, "a formula of kiln's lacks \"%s\"", name.text);
        return variable ? *variable : KILN_NO_VALUE;
    }
    const int result = *name.text ? parse_call(p, name.text) : parse_sum(p);
    accept(p, ')');
    return result;
}

static int parse_product(parser *p) {
    int result = parse_operand(p);
    while (accept(p, '*') || accept(p, '/')) {
        const char *op = p->at[-1] == '*' ? "Mul" : "Div";
        result = KILN_EDIT_OP(p->e, op, result, parse_operand(p));
    }
    return result;
}

static int parse_sum(parser *p) {
    int result = parse_product(p);
    while (accept(p, '+') || accept(p, '-')) {
        const char *op = p->at[-1] == '+' ? "Add" : "Sub";
        result = KILN_EDIT_OP(p->e, op, result, parse_product(p));
    }
    return result;
}

int kiln_edit_formula(kiln_editor *e, const char *text, const char *names, const int *values) {
    parser p = {.e = e, .at = text, .names = names, .values = values};
    const int result = parse_sum(&p);
    if (*p.at) kiln_edit_fail(e, KILN_UNSUPPORTED, "a formula of kiln's goes wrong at \"%s\"", p.at);
    return result;
}
