/* The vector forms of the elementary functions, on every instruction set that the processor has, against C's. */
#include "base/math.h"
#include "kernels/cpu/isa.h"
#include "support/testing.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { COUNT = 4099, ROUNDS = 30 };

static struct row {
    const char *name;
    kiln_scalar_op op;
    double (*reference)(double); /* NULL for pow() and fmod() */
    double ulps;
} rows[] = {
    {"exp", KILN_OP_EXP, exp, 2},    {"log", KILN_OP_LOG, log, 3},    {"tanh", KILN_OP_TANH, tanh, 7},
    {"erf", KILN_OP_ERF, erf, 8},    {"pow", KILN_OP_POW, NULL, 2},   {"sin", KILN_OP_SIN, sin, 2},
    {"cos", KILN_OP_COS, cos, 2},    {"tan", KILN_OP_TAN, tan, 4},    {"asin", KILN_OP_ASIN, asin, 4},
    {"acos", KILN_OP_ACOS, acos, 4}, {"atan", KILN_OP_ATAN, atan, 3}, {"fmod", KILN_OP_REM, NULL, 0},
};

static const float special[] = {0,      -0.0F, 1,       -1,      2,        -2,       3,         -3,
                                0.5F,   -0.5F, FLT_MIN, FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN,
                                1e-42F, 88.7F, 88.8F,   -100,    -104,     16777215};

/* Any bits, or a number where the functions bend. */
static float random_float(uint64_t *seed) {
    const uint32_t bits = (uint32_t)kiln_random(seed);
    float any;
    memcpy(&any, &bits, sizeof any);
    return kiln_random(seed) % 2 ? any : (float)ldexp(kiln_random_unit(seed) * 2 - 1, (int)(bits % 8));
}

static bool is_close(float found, double exact, double ulps) {
    const float rounded = (float)exact;
    if (isnan(rounded)) return isnan(found);
    if (!signbit(found) != !signbit(rounded)) return false;
    if (isinf(rounded)) return found == rounded;
    return fabs(found - exact) <= ulps * ldexp(FLT_EPSILON, ilogb(fmax(fabs(exact), FLT_MIN)));
}

static void check_loop(const struct row *r, const kiln_isa *isa) {
    static float a[COUNT], b[COUNT], out[COUNT];
    const size_t specials = KILN_COUNT(special);
    uint64_t seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < COUNT; i++) {
            const bool listed = !round && i < specials * specials;
            a[i] = listed ? special[i / specials] : random_float(&seed);
            if (round % 2 && fabsf(a[i]) > 1e6F)
                a[i] = fmodf(a[i], 1e6F); /* one huge angle takes the slow way for all */
            b[i] = listed ? special[i % specials] : random_float(&seed);
        }
        isa->find_loop(r->op, KILN_F32)(out, a, b, b, COUNT);
        for (size_t i = 0; i < COUNT; i++) {
            const double exact = r->reference ? r->reference(a[i]) : (r->op == KILN_OP_POW ? pow : fmod)(a[i], b[i]);
            if (!is_close(out[i], exact, r->ulps))
                fail_msg("%s: %s(%.9g, %.9g) is %.9g, not %.9g", isa->name, r->name, a[i], b[i], out[i], exact);
        }
    }
}

/* Across the whole range of exp(), and near 0. */
static void check_doubles(const struct row *r, const kiln_isa *isa) {
    static double a[COUNT], out[COUNT];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++)
        a[i] = i < KILN_COUNT(special) ? special[i] : ldexp(kiln_random_unit(&seed) * 2 - 1, 10 - (int)(i % 30));
    isa->find_loop(r->op, KILN_F64)(out, a, a, a, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        const double exact = r->reference(a[i]);
        if (out[i] != exact && !(isnan(exact) && isnan(out[i])) &&
            !(fabs(out[i] - exact) <= r->ulps * DBL_EPSILON * fmax(fabs(exact), DBL_MIN)))
            fail_msg("%s: %s(%.17g) is %.17g, not %.17g", isa->name, r->name, a[i], out[i], exact);
    }
}

static void is_accurate(void **state) {
    uint32_t best;
    assert_ok(kiln_isa_choose(&best, &err));
    for (uint32_t architecture = 0; architecture <= best; architecture++) {
        check_loop(*state, kiln_isa_at(architecture));
        if (((const struct row *)*state)->reference) check_doubles(*state, kiln_isa_at(architecture));
    }
}

int main(void) {
    struct CMUnitTest tests[KILN_COUNT(rows)];
    for (size_t i = 0; i < KILN_COUNT(rows); i++)
        tests[i] = (struct CMUnitTest){.name = rows[i].name, .test_func = is_accurate, .initial_state = &rows[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
