#include "ir/symint.h"

#include "ir/builder_state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TERMS = 8, MAX_FACTORS = 4, MAX_ATOMS = 255, MAX_TEXT = 200 };

/* A coefficient times some atoms. Their numbers count from 1, and are sorted with the largest first; 0 is none. */
typedef struct term {
    int64_t coefficient;
    uint8_t factors[MAX_FACTORS];
} term;

/* The terms are sorted by their factors, so a constant one comes first. No coefficient is 0. */
struct kiln_symint {
    int64_t hint;
    bool nonnegative;
    int count;
    term terms[];
};

typedef enum atom_kind { SYMBOL, QUOTIENT, MINIMUM } atom_kind;

typedef struct kiln_atom {
    atom_kind kind;
    const kiln_symint *x, *y; /* a quotient's y is a constant */
    const kiln_symint *alone; /* the atom as an integer */
    const char *text;
} atom;

/* It holds where the integer is 0 or more. It has symbols in it, and no other atoms. */
struct kiln_guard {
    const kiln_symint *integer;
    struct kiln_guard *earlier;
};

typedef struct sum {
    int count;
    bool failed;
    term terms[MAX_TERMS];
} sum;

static void add_term(sum *s, term added) {
    int at = 0;
    while (at < s->count && memcmp(s->terms[at].factors, added.factors, MAX_FACTORS) < 0) at++;
    term *place = &s->terms[at];
    if (at < s->count && !memcmp(place->factors, added.factors, MAX_FACTORS)) {
        s->failed |= !kiln_checked_add(place->coefficient, added.coefficient, &place->coefficient);
        if (!place->coefficient) memmove(place, place + 1, (size_t)(--s->count - at) * sizeof *place);
    } else if (s->count == MAX_TERMS) {
        s->failed = true;
    } else if (added.coefficient) {
        memmove(place + 1, place, (size_t)(s->count++ - at) * sizeof *place);
        *place = added;
    }
}

static const kiln_symint *finish(kiln_shape_env *env, const sum *s, int64_t hint, bool nonnegative) {
    if (s->failed) return NULL;
    kiln_symint *x = kiln_scratch(env->builder, 1, sizeof *x + (size_t)s->count * sizeof(term));
    bool every_term = true;
    for (int i = 0; i < s->count; i++) {
        const term t = x->terms[i] = s->terms[i];
        every_term &= t.coefficient > 0;
        for (int f = 0; f < MAX_FACTORS && t.factors[f] && !nonnegative; f++) {
            const kiln_symint *factor = env->atoms[t.factors[f] - 1].alone;
            every_term &= factor && factor->nonnegative;
        }
    }
    x->hint = hint;
    x->nonnegative = nonnegative || every_term;
    x->count = s->count;
    return x;
}

static bool same(const kiln_symint *x, const kiln_symint *y) {
    if (x->count != y->count) return false;
    for (int i = 0; i < x->count; i++)
        if (x->terms[i].coefficient != y->terms[i].coefficient ||
            memcmp(x->terms[i].factors, y->terms[i].factors, MAX_FACTORS) != 0)
            return false;
    return true;
}

static const kiln_symint *find_atom(kiln_shape_env *env, atom wanted, int64_t hint, bool nonnegative) {
    for (const atom *a = env->atoms; wanted.kind != SYMBOL && a < env->atoms + env->atom_count; a++)
        if (a->kind == wanted.kind && same(a->x, wanted.x) && same(a->y, wanted.y)) return a->alone;
    if (env->atom_count == MAX_ATOMS) return NULL;
    if (!env->atoms) env->atoms = kiln_scratch(env->builder, MAX_ATOMS, sizeof(atom));
    const sum alone = {.count = 1, .terms = {{1, {(uint8_t)(env->atom_count + 1)}}}};
    wanted.alone = finish(env, &alone, hint, nonnegative);
    env->atoms[env->atom_count++] = wanted;
    return wanted.alone;
}

/* NULL unless the term is just one atom. */
static const atom *atom_of(const kiln_shape_env *env, const term *t) {
    return t->coefficient == 1 && t->factors[0] && !t->factors[1] ? &env->atoms[t->factors[0] - 1] : NULL;
}

const kiln_symint *kiln_symint_symbol(kiln_shape_env *env, const char *name, int64_t hint) {
    return find_atom(env, (atom){.kind = SYMBOL, .text = name}, hint, true);
}

const kiln_symint *kiln_symint_constant(kiln_shape_env *env, int64_t value) {
    return finish(env, &(sum){.count = value != 0, .terms = {{value}}}, value, false);
}

bool kiln_symint_is_constant(const kiln_symint *x) { return x && (!x->count || !x->terms[x->count - 1].factors[0]); }

int64_t kiln_symint_hint(const kiln_symint *x) { return x->hint; }

int kiln_symint_degree(const kiln_symint *x, int symbol) {
    int degree = 0;
    for (int i = 0; x && i < x->count; i++) {
        int power = 0;
        for (int f = 0; f < MAX_FACTORS; f++) power += x->terms[i].factors[f] == symbol + 1;
        if (power > degree) degree = power;
    }
    return degree;
}

const kiln_symint *kiln_symint_as_size(kiln_shape_env *env, const kiln_symint *x) {
    if (!x || x->nonnegative) return x;
    sum s = {0};
    for (int i = 0; i < x->count; i++) add_term(&s, x->terms[i]);
    return finish(env, &s, x->hint, true);
}

const kiln_symint *kiln_symint_add(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    int64_t hint;
    if (!x || !y || !kiln_checked_add(x->hint, y->hint, &hint)) return NULL;
    sum s = {0};
    for (int i = 0; i < x->count; i++) add_term(&s, x->terms[i]);
    for (int i = 0; i < y->count; i++) add_term(&s, y->terms[i]);
    return finish(env, &s, hint, x->nonnegative && y->nonnegative);
}

static bool multiply_terms(term x, term y, term *out) {
    for (int f = 0; f < MAX_FACTORS && y.factors[f]; f++) {
        int at = MAX_FACTORS - 1;
        if (x.factors[at]) return false;
        for (; at && x.factors[at - 1] < y.factors[f]; at--) x.factors[at] = x.factors[at - 1];
        x.factors[at] = y.factors[f];
    }
    *out = x;
    return kiln_checked_mul(x.coefficient, y.coefficient, &out->coefficient);
}

const kiln_symint *kiln_symint_multiply(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    int64_t hint;
    if (!x || !y || !kiln_checked_mul(x->hint, y->hint, &hint)) return NULL;
    sum s = {0};
    for (int i = 0; i < x->count; i++) {
        for (int j = 0; j < y->count; j++) {
            term product;
            if (!multiply_terms(x->terms[i], y->terms[j], &product)) return NULL;
            add_term(&s, product);
        }
    }
    return finish(env, &s, hint, x->nonnegative && y->nonnegative);
}

const kiln_symint *kiln_symint_affine(kiln_shape_env *env, const kiln_symint *x, int64_t factor, int64_t addend) {
    if (factor != 1) x = kiln_symint_multiply(env, x, kiln_symint_constant(env, factor));
    return addend ? kiln_symint_add(env, x, kiln_symint_constant(env, addend)) : x;
}

const kiln_symint *kiln_symint_subtract(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    return kiln_symint_add(env, x, kiln_symint_affine(env, y, -1, 0));
}

/* ---- Division ---- */

static bool divide_terms(term x, term y, term *out) {
    if (y.coefficient <= 0 || x.coefficient % y.coefficient) return false;
    *out = (term){x.coefficient / y.coefficient};
    int kept = 0, removed = 0;
    for (int f = 0; f < MAX_FACTORS && x.factors[f]; f++) {
        if (removed < MAX_FACTORS && x.factors[f] == y.factors[removed])
            removed++;
        else
            out->factors[kept++] = x.factors[f];
    }
    return removed == MAX_FACTORS || !y.factors[removed];
}

/* Long division, from the leading terms. NULL unless it leaves no remainder. */
static const kiln_symint *divide_exactly(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *divisor) {
    sum rest = {0}, quotient = {0};
    for (int i = 0; i < x->count; i++) add_term(&rest, x->terms[i]);
    for (int round = 0; rest.count; round++) {
        term next, product;
        if (round == MAX_TERMS ||
            !divide_terms(rest.terms[rest.count - 1], divisor->terms[divisor->count - 1], &next) ||
            next.coefficient == INT64_MIN)
            return NULL;
        add_term(&quotient, next);
        next.coefficient = -next.coefficient;
        for (int i = divisor->count; i--;) {
            if (!multiply_terms(next, divisor->terms[i], &product)) return NULL;
            add_term(&rest, product);
        }
    }
    return rest.failed ? NULL : finish(env, &quotient, x->hint / divisor->hint, x->nonnegative && divisor->nonnegative);
}

/* x / divisor, where no term of x is a multiple of the divisor and its constant is in [0, divisor). */
static const kiln_symint *quotient_atom(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *divisor) {
    const int64_t constant = x->terms[0].factors[0] ? 0 : x->terms[0].coefficient;
    const atom *inner = x->count == 1 + (constant != 0) ? atom_of(env, &x->terms[x->count - 1]) : NULL;
    if (inner && inner->kind == QUOTIENT) /* (a / b + c) / d = (a + b * c) / (b * d) */
        return kiln_symint_divide(env, kiln_symint_add(env, inner->x, kiln_symint_affine(env, inner->y, constant, 0)),
                                  kiln_symint_multiply(env, inner->y, divisor));
    kiln_arena *arena = &env->builder->program->arena;
    const char *text = kiln_symint_text(env, x, arena);
    if (text) text = kiln_arena_format(arena, x->count > 1 ? "(%s)/%" PRId64 : "%s/%" PRId64, text, divisor->hint);
    return find_atom(env, (atom){.kind = QUOTIENT, .x = x, .y = divisor, .text = text},
                     kiln_floor_div(x->hint, divisor->hint), x->nonnegative);
}

const kiln_symint *kiln_symint_divide(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *divisor) {
    if (!x || !divisor || divisor->hint <= 0) return NULL;
    if (!kiln_symint_is_constant(divisor)) return divide_exactly(env, x, divisor);
    const int64_t d = divisor->hint;
    sum whole = {0}, rest = {0};
    for (int i = 0; i < x->count; i++) {
        term t = x->terms[i];
        if (!t.factors[0]) {
            add_term(&rest, (term){t.coefficient % d < 0 ? t.coefficient % d + d : t.coefficient % d});
        } else if (t.coefficient % d) {
            add_term(&rest, t);
            continue;
        }
        t.coefficient = kiln_floor_div(t.coefficient, d);
        add_term(&whole, t);
    }
    const int64_t hint = kiln_floor_div(x->hint, d);
    if (!rest.count || !rest.terms[rest.count - 1].factors[0]) return finish(env, &whole, hint, x->nonnegative);
    if (env->guarding) return NULL;
    int64_t rest_hint = 0;
    for (int i = 0; i < rest.count; i++) {
        int64_t value = rest.terms[i].coefficient;
        for (int f = 0; f < MAX_FACTORS && rest.terms[i].factors[f]; f++)
            if (!kiln_checked_mul(value, env->atoms[rest.terms[i].factors[f] - 1].alone->hint, &value)) return NULL;
        if (!kiln_checked_add(rest_hint, value, &rest_hint)) return NULL;
    }
    const kiln_symint *part = quotient_atom(env, finish(env, &rest, rest_hint, false), divisor);
    if (!part) return NULL;
    const kiln_symint *result = kiln_symint_add(env, finish(env, &whole, hint - part->hint, false), part);
    return x->nonnegative ? kiln_symint_as_size(env, result) : result;
}

/* ---- Comparisons ---- */

static void add_guard(kiln_shape_env *env, const kiln_symint *integer) {
    for (const struct kiln_guard *known = env->guards; known; known = known->earlier)
        if (same(known->integer, integer)) return;
    struct kiln_guard *guard = kiln_scratch(env->builder, 1, sizeof *guard);
    *guard = (struct kiln_guard){integer, env->guards};
    env->guards = guard;
}

/* Exporters write "to the end" as a number that no size reaches. */
static bool is_beyond_sizes(const kiln_symint *x, int sign) {
    return kiln_symint_is_constant(x) && (sign > 0 ? x->hint > INT64_MAX / 2 : x->hint < INT64_MIN / 2);
}

kiln_truth kiln_symint_at_most(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    if (!x || !y) return KILN_UNDECIDED;
    const kiln_truth hinted = x->hint <= y->hint ? KILN_TRUE : KILN_FALSE;
    if (kiln_symint_is_constant(x) && kiln_symint_is_constant(y)) return hinted;
    if (is_beyond_sizes(x, 1) || is_beyond_sizes(x, -1) || is_beyond_sizes(y, 1) || is_beyond_sizes(y, -1))
        return hinted;
    const kiln_symint *margin =
        hinted ? kiln_symint_subtract(env, y, x) : kiln_symint_affine(env, kiln_symint_subtract(env, x, y), 1, -1);
    if (!margin) return KILN_UNDECIDED;
    if (margin->nonnegative) return hinted;
    if (!env->guarding) return KILN_UNDECIDED;
    add_guard(env, margin);
    return hinted;
}

kiln_truth kiln_symint_equal(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    if (!x || !y) return KILN_UNDECIDED;
    if (same(x, y)) return KILN_TRUE;
    if (x->hint == y->hint) return KILN_UNDECIDED;
    const kiln_truth reaches = x->hint < y->hint ? kiln_symint_at_most(env, y, x) : kiln_symint_at_most(env, x, y);
    return reaches == KILN_FALSE ? KILN_FALSE : KILN_UNDECIDED;
}

const kiln_symint *kiln_symint_min(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    if (!x || !y) return NULL;
    const kiln_symint *low = x->hint <= y->hint ? x : y, *high = low == x ? y : x;
    if (kiln_symint_at_most(env, low, high) == KILN_TRUE) return low;
    if (env->guarding) return NULL;
    return find_atom(env, (atom){.kind = MINIMUM, .x = x, .y = y}, low->hint, x->nonnegative && y->nonnegative);
}

const kiln_symint *kiln_symint_max(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    const kiln_symint *low = kiln_symint_min(env, x, y);
    if (!low) return NULL;
    if (low == x || low == y) return low == x ? y : x;
    const kiln_symint *high = kiln_symint_subtract(env, kiln_symint_add(env, x, y), low);
    return x->nonnegative || y->nonnegative ? kiln_symint_as_size(env, high) : high;
}

/* Whether y is the lesser of x and a positive constant, so that it is 1 where x is. */
static bool is_capped(const kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    const atom *a = y->count == 1 ? atom_of(env, y->terms) : NULL;
    if (!a || a->kind != MINIMUM) return false;
    const kiln_symint *cap = same(a->x, x) ? a->y : a->x;
    return (same(a->x, x) || same(a->y, x)) && kiln_symint_is_constant(cap) && cap->hint > 0;
}

static bool is_even(const kiln_symint *x) {
    for (int i = 0; i < x->count; i++)
        if (x->terms[i].coefficient % 2) return false;
    return true;
}

/* Whether x is 1 only if y is, so that y never stretches it. */
static bool prevails(const kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    return x && (kiln_symint_is_constant(x) || is_even(x) || (y && is_capped(env, x, y)));
}

const kiln_symint *kiln_symint_broadcast(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y) {
    if (kiln_symint_is_constant(x) && x->hint == 1) return y;
    if (kiln_symint_is_constant(y) && y->hint == 1) return x;
    if (x && y && same(x, y)) return x;
    if (env->guarding) return NULL;
    if (!kiln_symint_is_constant(y) && prevails(env, x, y)) return x;
    return prevails(env, y, x) ? y : NULL;
}

bool kiln_guards_hold(const struct kiln_guard *guards, const int64_t *symbols) {
    for (; guards; guards = guards->earlier) {
        int64_t total = 0;
        for (const term *t = guards->integer->terms; t < guards->integer->terms + guards->integer->count; t++) {
            int64_t value = t->coefficient;
            for (int f = 0; f < MAX_FACTORS && t->factors[f]; f++)
                if (!kiln_checked_mul(value, symbols[t->factors[f] - 1], &value)) return false;
            if (!kiln_checked_add(total, value, &total)) return false;
        }
        if (total < 0) return false;
    }
    return true;
}

/* ---- Text ---- */

static bool append_term(const kiln_shape_env *env, kiln_text *text, const term *t) {
    const bool alone = t->coefficient == 1 && !t->factors[1];
    if (t->coefficient != 1 || !t->factors[0])
        kiln_text_append(text, text->length ? "%+" PRId64 : "%" PRId64, t->coefficient);
    else if (text->length)
        kiln_text_append(text, "+");
    bool first = t->coefficient == 1;
    for (int f = MAX_FACTORS; f--;) {
        if (!t->factors[f]) continue;
        const atom *a = &env->atoms[t->factors[f] - 1];
        if (!a->text) return false;
        kiln_text_append(text, a->kind == SYMBOL || alone ? "%s%s" : "%s(%s)", first ? "" : "*", a->text);
        first = false;
    }
    return true;
}

const char *kiln_symint_text(const kiln_shape_env *env, const kiln_symint *x, kiln_arena *arena) {
    if (!x) return NULL;
    if (!x->count) return "0";
    kiln_text text = {0};
    const int constants = !x->terms[0].factors[0]; /* which is written last */
    bool known = true;
    for (int i = 0; i < x->count && known; i++) known = append_term(env, &text, &x->terms[(i + constants) % x->count]);
    known &= !text.failed && text.length <= MAX_TEXT;
    const char *kept = known ? kiln_arena_string(arena, text.data) : NULL;
    free(text.data);
    return kept;
}
