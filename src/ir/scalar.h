/* Elementwise expressions: the body of a map, and the epilogue of other steps. */
#pragma once

#include <kiln/kiln.h>

#define KILN_MAX_INSTRUCTIONS 48

/* X(name, arguments). formulas.def defines them. Arguments share one type, which is also the result's, except that
 * comparisons give bool and SELECT's first argument is bool. */
/* clang-format off */
#define KILN_SCALAR_FUNCTIONS(X) \
    X(NEG, 1) X(ABS, 1) X(SIGN, 1) X(FLOOR, 1) X(CEIL, 1) X(ROUND, 1) X(SQRT, 1) X(EXP, 1) X(LOG, 1) \
    X(SIN, 1) X(COS, 1) X(TAN, 1) X(ASIN, 1) X(ACOS, 1) X(ATAN, 1) X(TANH, 1) X(ERF, 1) X(SIGMOID, 1) \
    X(ADD, 2) X(SUB, 2) X(MUL, 2) X(DIV, 2) X(REM, 2) X(POW, 2) X(MIN, 2) X(MAX, 2) X(PRELU, 2) \
    X(AND, 2) X(OR, 2) X(XOR, 2) X(SHIFT_LEFT, 2) X(SHIFT_RIGHT, 2) \
    X(LESS, 2) X(LESS_EQUAL, 2) X(EQUAL, 2) X(SELECT, 3)
/* clang-format on */

typedef enum kiln_scalar_op {
    KILN_OP_LOAD,     /* the element of the step's input number arguments[0] */
    KILN_OP_RESULT,   /* in an epilogue, what the primitive computed */
    KILN_OP_CONSTANT, /* `real` if the type is a float, else `integer` */
    /* To the instruction's type, exactly as if stored in it and loaded again: f16 and bf16 round to even, narrow
     * integers wrap, bool is "not 0", and a float becomes an integer by truncation. */
    KILN_OP_CAST,
#define KILN_SCALAR_ENUMERATOR(name, arguments) KILN_OP_##name,
    KILN_SCALAR_FUNCTIONS(KILN_SCALAR_ENUMERATOR)
#undef KILN_SCALAR_ENUMERATOR
        KILN_OP_COUNT
} kiln_scalar_op;

/* A value is held in kiln_type_compute(type); bool is 0 or 1. Only CAST narrows it. */
typedef struct kiln_instruction {
    uint8_t op;           /* kiln_scalar_op */
    uint8_t type;         /* a storage type */
    uint8_t arguments[3]; /* earlier instructions */
    union {
        double real;
        int64_t integer;
    };
} kiln_instruction;

/* How many earlier instructions the operation reads. */
int kiln_scalar_arity(kiln_scalar_op op);
const char *kiln_scalar_name(kiln_scalar_op op);
/* The function's formula for arguments held in `compute_type`, as text; NULL if it has none for that type. */
const char *kiln_scalar_formula(kiln_scalar_op op, kiln_type compute_type);
