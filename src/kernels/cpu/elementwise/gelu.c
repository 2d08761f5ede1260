#include "kernels/cpu/elementwise/gelu.h"

#include "kernels/cpu/elementwise/readers.h"

#include <math.h>

enum { TERMS = 4 };
#define TOLERANCE 1e-6 /* of a coefficient, which is a product of rounded constants */

/* An instruction's value as plain(x) + gated(x) * gate(x). The gate rises from 0 to 1, and the others are cubics. */
typedef struct formula {
    double plain[TERMS], gated[TERMS];
} formula;

static bool is_near(const double *terms, double linear, double cubic) {
    return !terms[0] && !terms[2] && fabs(terms[1] - linear) <= TOLERANCE * linear &&
           fabs(terms[3] - cubic) <= TOLERANCE * cubic;
}

static bool is_plain(const formula *f) { return !f->gated[0] && is_near(f->gated, 0, 0); }

static bool is_constant(const formula *f) { return is_plain(f) && !f->plain[1] && !f->plain[2] && !f->plain[3]; }

static bool multiply(formula a, formula b, formula *out) {
    const formula *factor = is_plain(&a) ? &a : &b, *other = factor == &a ? &b : &a;
    *out = (formula){0};
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS && factor->plain[i]; j++) {
            if (i + j >= TERMS && (other->plain[j] || other->gated[j])) return false;
            out->plain[(i + j) % TERMS] += factor->plain[i] * other->plain[j];
            out->gated[(i + j) % TERMS] += factor->plain[i] * other->gated[j];
        }
    }
    return is_plain(factor);
}

/* `form` is that of the one gate so far, or KILN_GELU_FORMS. */
static bool apply(kiln_scalar_op op, const formula *a, const formula *b, formula *out, kiln_gelu_form *form) {
    const double slope = sqrt(M_2_PI) * (op == KILN_OP_SIGMOID ? 2 : 1);
    switch (op) {
    case KILN_OP_ADD:
        for (int i = 0; i < TERMS; i++)
            out->plain[i] = a->plain[i] + b->plain[i], out->gated[i] = a->gated[i] + b->gated[i];
        return true;
    case KILN_OP_MUL: return multiply(*a, *b, out);
    case KILN_OP_DIV: return is_constant(b) && b->plain[0] && multiply(*a, (formula){{1 / b->plain[0]}}, out);
    case KILN_OP_POW: return is_constant(b) && b->plain[0] == 3 && multiply(*a, *a, out) && multiply(*out, *a, out);
    case KILN_OP_ERF:
    case KILN_OP_TANH:
    case KILN_OP_SIGMOID:
        if (*form != KILN_GELU_FORMS || !is_plain(a)) return false;
        *form = op == KILN_OP_ERF ? KILN_GELU_BY_ERF : KILN_GELU_BY_TANH;
        *out = op == KILN_OP_SIGMOID ? (formula){{0}, {1}} : (formula){{-1}, {2}};
        return op == KILN_OP_ERF ? is_near(a->plain, M_SQRT1_2, 0) : is_near(a->plain, slope, 0.044715 * slope);
    default: return false;
    }
}

static bool find_formula(const kiln_step *step, uint64_t known, const formula *formulas, int index, formula *out) {
    const kiln_instruction *instruction = &step->instructions[index];
    *out = known >> index & 1 ? formulas[index] : (formula){0};
    if (instruction->op == KILN_OP_CONSTANT) out->plain[0] = instruction->real;
    return instruction->type == KILN_F32 && (known >> index & 1 || instruction->op == KILN_OP_CONSTANT);
}

int kiln_find_gelu(const kiln_step *step, int value, kiln_gelu_form *form) {
    formula formulas[KILN_MAX_INSTRUCTIONS];
    formulas[value] = (formula){{0, 1}};
    *form = KILN_GELU_FORMS;
    uint64_t known = (uint64_t)1 << value;
    for (uint64_t waiting = kiln_readers_of(step, value); waiting;) {
        const int next = __builtin_ctzll(waiting);
        const kiln_instruction *instruction = &step->instructions[next];
        formula a, b, *result = &formulas[next];
        if (!find_formula(step, known, formulas, instruction->arguments[0], &a) ||
            !find_formula(step, known, formulas, instruction->arguments[kiln_scalar_arity(instruction->op) > 1], &b) ||
            !apply(instruction->op, &a, &b, result, form))
            return -1;
        waiting &= waiting - 1;
        if (!waiting && is_near(result->plain, 0, 0) && is_near(result->gated, 1, 0)) return next;
        known |= (uint64_t)1 << next;
        waiting |= kiln_readers_of(step, next);
    }
    return -1;
}
