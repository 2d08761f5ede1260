/* Symbolic integers: polynomials in a model's open dimensions, and in quotients and minima of those. Each also has a
 * hint, its value in the lowering that is under way.
 *
 * NULL is an integer of which nothing is known. Every function takes it, and gives it for what it cannot express. */
#pragma once

#include "ir/builder.h"

typedef struct kiln_symint kiln_symint;

/* Where symbols and guards are kept. All but `builder` and `guarding` begin as zeros. Its memory is the program's. */
typedef struct kiln_shape_env {
    kiln_builder *builder;
    /* A comparison that cannot be proved is decided as the hints do, and recorded as a guard. The results then hold
     * only for the sizes that pass every guard. */
    bool guarding;
    int atom_count;
    struct kiln_atom *atoms;
    struct kiln_guard *guards;
} kiln_shape_env;

typedef enum kiln_truth { KILN_FALSE, KILN_TRUE, KILN_UNDECIDED } kiln_truth;

/* A size, so 0 or more. Symbols are numbered from 0 as they are made, before any other integer. `name` may be NULL. */
const kiln_symint *kiln_symint_symbol(kiln_shape_env *env, const char *name, int64_t hint);
const kiln_symint *kiln_symint_constant(kiln_shape_env *env, int64_t value);
const kiln_symint *kiln_symint_add(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y);
const kiln_symint *kiln_symint_subtract(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y);
const kiln_symint *kiln_symint_multiply(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y);
/* factor * x + addend */
const kiln_symint *kiln_symint_affine(kiln_shape_env *env, const kiln_symint *x, int64_t factor, int64_t addend);
/* Rounded down. The divisor is a positive constant, or else a factor of x. While guarding, it must divide x exactly. */
const kiln_symint *kiln_symint_divide(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *divisor);
const kiln_symint *kiln_symint_min(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y);
const kiln_symint *kiln_symint_max(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y);
/* The size that two sizes broadcast to, given that they do. */
const kiln_symint *kiln_symint_broadcast(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y);
/* x, with the knowledge that it is a tensor's size and so never negative. */
const kiln_symint *kiln_symint_as_size(kiln_shape_env *env, const kiln_symint *x);

kiln_truth kiln_symint_at_most(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y);
kiln_truth kiln_symint_equal(kiln_shape_env *env, const kiln_symint *x, const kiln_symint *y);

bool kiln_symint_is_constant(const kiln_symint *x); /* false for NULL */
int64_t kiln_symint_hint(const kiln_symint *x);     /* x is not NULL */
/* The highest power of a symbol in x. */
int kiln_symint_degree(const kiln_symint *x, int symbol);
/* "4*height" or "(width+1)/2", where "/" rounds down. NULL if x has a minimum in it, or a symbol with no name. */
const char *kiln_symint_text(const kiln_shape_env *env, const kiln_symint *x, kiln_arena *arena);

/* Whether these values of the symbols pass every guard. */
bool kiln_guards_hold(const struct kiln_guard *guards, const int64_t *symbols);
