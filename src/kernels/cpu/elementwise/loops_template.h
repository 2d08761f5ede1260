/* Turns formulas.def into loops for one type, and a table of them. The includer defines:
 *   NUMBER, BITS, UNSIGNED_NUMBER   the type
 *   LOOPS                           the table's name
 *   one of FLOAT, SIGNED and UNSIGNED as FORMULA, and the others as nothing
 *   EACH(i, count)                  the head of a loop
 *   CHOSEN                          a KILN_OP_BIT() for each function that the table is to have */
#define KILN_OP_BIT(name) ((uint64_t)1 << KILN_OP_##name)
#define T(x) ((NUMBER)(x))
#define U(x) ((UNSIGNED_NUMBER)(x))
#define JOIN_NOW(table, name) table##_##name
#define JOIN(table, name) JOIN_NOW(table, name)
#define IS_COMPARISON(op) ((op) == KILN_OP_LESS || (op) == KILN_OP_LESS_EQUAL || (op) == KILN_OP_EQUAL)

#define FORMULA(name, formula)                                                                                         \
    static inline void JOIN(LOOPS, name)(void *out, const void *first, const void *second, const void *third,          \
                                         int64_t count) {                                                              \
        EACH(i, count) {                                                                                               \
            const NUMBER a =                                                                                           \
                KILN_OP_##name == KILN_OP_SELECT ? T(((const int32_t *)first)[i]) : ((const NUMBER *)first)[i];        \
            const NUMBER b = ((const NUMBER *)second)[i], c = ((const NUMBER *)third)[i];                              \
            (void)b, (void)c;                                                                                          \
            const NUMBER value = T(formula);                                                                           \
            if (IS_COMPARISON(KILN_OP_##name))                                                                         \
                ((int32_t *)out)[i] = value != 0;                                                                      \
            else                                                                                                       \
                ((NUMBER *)out)[i] = value;                                                                            \
        }                                                                                                              \
    }
#include "ir/formulas.def"
#undef FORMULA

#define FORMULA(name, formula) [KILN_OP_##name] = (CHOSEN)&KILN_OP_BIT(name) ? JOIN(LOOPS, name) : NULL,
static kiln_loop *const LOOPS[KILN_OP_COUNT] = {
#include "ir/formulas.def"
};
#undef FORMULA

#undef NUMBER
#undef BITS
#undef UNSIGNED_NUMBER
#undef LOOPS
