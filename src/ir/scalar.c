#include "ir/scalar.h"

#include <stddef.h>

static const struct {
    const char *name;
    int arity;
} functions[KILN_OP_COUNT] = {
#define ROW(name, arguments) [KILN_OP_##name] = {#name, arguments},
    ROW(LOAD, 0) ROW(RESULT, 0) ROW(CONSTANT, 0) ROW(CAST, 1) KILN_SCALAR_FUNCTIONS(ROW)
#undef ROW
};

enum { FOR_FLOAT, FOR_SIGNED, FOR_UNSIGNED };

static const char *const formulas[KILN_OP_COUNT][3] = {
#define FLOAT(name, formula) [KILN_OP_##name][FOR_FLOAT] = #formula,
#define SIGNED(name, formula) [KILN_OP_##name][FOR_SIGNED] = #formula,
#define UNSIGNED(name, formula) [KILN_OP_##name][FOR_UNSIGNED] = #formula,
#include "ir/formulas.def"
};

int kiln_scalar_arity(kiln_scalar_op op) { return functions[op].arity; }

const char *kiln_scalar_name(kiln_scalar_op op) { return functions[op].name; }

const char *kiln_scalar_formula(kiln_scalar_op op, kiln_type compute_type) {
    switch (compute_type) {
    case KILN_F32:
    case KILN_F64: return formulas[op][FOR_FLOAT];
    case KILN_I32:
    case KILN_I64: return formulas[op][FOR_SIGNED];
    case KILN_U32:
    case KILN_U64: return formulas[op][FOR_UNSIGNED];
    default: return NULL;
    }
}
