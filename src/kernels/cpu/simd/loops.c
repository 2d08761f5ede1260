/* The scalar functions and the usual conversions, as vector loops. */
#include "kernels/cpu/simd/functions.h"

#define f_abs(x) _Generic(x, float : fabsf, double : fabs)(x)
#define f_floor floorf
#define f_ceil ceilf
#define f_rint rintf
#define f_sqrt(x) _Generic(x, float : sqrtf, double : sqrt)(x)
#define f_exp(x) _Generic(x, float : fast_exp, double : fast_exp_f64)(x)
#define f_log(x) _Generic(x, float : fast_log, double : fast_log_f64)(x)
#define f_sin fast_sin
#define f_cos fast_cos
#define f_tan fast_tan
#define f_asin fast_asin
#define f_acos fast_acos
#define f_atan fast_atan
#define f_tanh(x) _Generic(x, float : fast_tanh, double : fast_tanh_f64)(x)
#define f_erf fast_erf
#define f_fmod fast_fmod
#define f_pow fast_pow
#define f_isnan isnan

#define FLOAT FORMULA
#define SIGNED(name, formula)
#define UNSIGNED(name, formula)
#define CHOSEN UINT64_MAX
#define NUMBER float
#define LOOPS f32_loops
#include "kernels/cpu/elementwise/loops_template.h"

/* Of 64-bit numbers, only the usual functions are worth their space, and only in wide vectors. */
#define COMMON (KILN_OP_BIT(ADD) | KILN_OP_BIT(MIN) | KILN_OP_BIT(MAX) | KILN_OP_BIT(LESS) | KILN_OP_BIT(EQUAL))
#define COSTLY (KILN_OP_BIT(DIV) | KILN_OP_BIT(SQRT) | KILN_OP_BIT(EXP) | KILN_OP_BIT(LOG) | KILN_OP_BIT(TANH))
#undef CHOSEN
#define CHOSEN (LANES > 4 ? COMMON | COSTLY : 0)
#define NUMBER double
#define LOOPS f64_loops
#include "kernels/cpu/elementwise/loops_template.h"

#undef FLOAT
#undef SIGNED
#define FLOAT(name, formula)
#define SIGNED FORMULA
#undef CHOSEN
#define CHOSEN (LANES > 4 ? COMMON | KILN_OP_BIT(SELECT) : 0)
#define NUMBER int64_t
#define UNSIGNED_NUMBER uint64_t
#define BITS 64
#define LOOPS i64_loops
#include "kernels/cpu/elementwise/loops_template.h"

#undef CHOSEN
#define CHOSEN ~(KILN_OP_BIT(DIV) | KILN_OP_BIT(REM)) /* which no vector unit has */
#define NUMBER int32_t
#define UNSIGNED_NUMBER uint32_t
#define BITS 32
#define LOOPS i32_loops
#include "kernels/cpu/elementwise/loops_template.h"

#undef CHOSEN
#define CHOSEN (KILN_OP_BIT(ADD) | KILN_OP_BIT(SUB) | KILN_OP_BIT(AND) | KILN_OP_BIT(OR) | KILN_OP_BIT(XOR))
#define NUMBER int8_t
#define UNSIGNED_NUMBER uint8_t
#define BITS 8
#define LOOPS byte_loops
#include "kernels/cpu/elementwise/loops_template.h"

/* Huge angles are left to the C library. */
static void turn(kiln_scalar_op op, void *out, const float *angles, int64_t count) {
    int huge = 0;
    _Pragma("omp simd reduction(|: huge)") for (int64_t i = 0; i < count; i++) huge |= fabsf(angles[i]) > LARGEST_ANGLE;
    kiln_loop *loop = huge ? kiln_loop_find(op, KILN_F32) : f32_loops[op];
    loop(out, angles, angles, angles, count);
}

#define DEFINE_TURN(name)                                                                                              \
    static void any_##name(void *out, const void *a, const void *b, const void *c, int64_t count) {                    \
        (void)b, (void)c;                                                                                              \
        turn(KILN_OP_##name, out, a, count);                                                                           \
    }
DEFINE_TURN(SIN)
DEFINE_TURN(COS)
DEFINE_TURN(TAN)

#ifdef __AVX512F__
#define DEFINE_VECTOR_LOOP(name, formula)                                                                              \
    static void name(void *out, const void *a, const void *b, const void *c, int64_t count) {                          \
        (void)b, (void)c;                                                                                              \
        for (int64_t i = 0; i < count; i += LANES) {                                                                   \
            const int lanes = (int)kiln_min(count - i, LANES);                                                         \
            const vec x =                                                                                              \
                lanes == LANES ? vec_load((const float *)a + i) : vec_load_first((const float *)a + i, lanes);         \
            vec_store_first((float *)out + i, formula, lanes);                                                         \
        }                                                                                                              \
    }
DEFINE_VECTOR_LOOP(scaling_exp, vec_exp(x))
DEFINE_VECTOR_LOOP(scaling_sigmoid, 1 / (1 + vec_exp(-x)))
#endif

static void select_words(void *out, const void *truths, const void *yes, const void *no, int64_t count) {
    EACH(i, count) {
        const uint32_t a = ((const uint32_t *)yes)[i], b = ((const uint32_t *)no)[i];
        ((uint32_t *)out)[i] = ((const uint8_t *)truths)[i] ? a : b;
    }
}

/* X(function, its operator, type, its C type) */
#define COMPARISONS(X)                                                                                                 \
    X(LESS, <, F32, float) X(EQUAL, ==, F32, float) X(LESS, <, I64, int64_t) X(EQUAL, ==, I64, int64_t)
#define DEFINE_COMPARISON(name, operator, type, number)                                                                \
    static void name##_of_##type(void *out, const void *a, const void *b, const void *c, int64_t count) {              \
        (void)c;                                                                                                       \
        EACH(i, count)((uint8_t *)out)[i] = ((const number *)a)[i] operator((const number *)b)[i];                     \
    }
COMPARISONS(DEFINE_COMPARISON)

kiln_loop *PER_ISA(find_comparison)(kiln_scalar_op op, kiln_type compute_type) {
#define COMPARISON_ROW(name, operator, type, number) {KILN_OP_##name, KILN_##type, LANES > 4 ? name##_of_##type : NULL},
    static const struct {
        kiln_scalar_op op;
        kiln_type type;
        kiln_loop *loop;
    } rows[] = {COMPARISONS(COMPARISON_ROW)};
    for (size_t i = 0; i < KILN_COUNT(rows); i++)
        if (rows[i].op == op && rows[i].type == compute_type) return rows[i].loop;
    return NULL;
}

static kiln_loop *vector_loop(kiln_scalar_op op, kiln_type type) {
#ifdef __AVX512F__
    if (type == KILN_F32 && op == KILN_OP_EXP) return scaling_exp;
    if (type == KILN_F32 && op == KILN_OP_SIGMOID) return scaling_sigmoid;
#endif
    switch (type) {
    case KILN_F32:
        return op == KILN_OP_SIN ? any_SIN : op == KILN_OP_COS ? any_COS : op == KILN_OP_TAN ? any_TAN : f32_loops[op];
    case KILN_F64: return f64_loops[op];
    case KILN_I64: return i64_loops[op];
    case KILN_I32: return i32_loops[op];
    case KILN_U8: return byte_loops[op];
    case KILN_BOOL: return op == KILN_OP_SELECT ? select_words : NULL;
    default: return NULL;
    }
}

kiln_loop *PER_ISA(find_loop)(kiln_scalar_op op, kiln_type compute_type) {
    kiln_loop *loop = vector_loop(op, compute_type);
    return loop ? loop : kiln_loop_find(op, compute_type);
}

/* X(from, its C type, to, its C type, the result for x, whether that formula holds for x) */
/* clang-format off */
#define CONVERSIONS(X) \
    X(U8, uint8_t, I32, int32_t, x, true) \
    X(I8, int8_t, I32, int32_t, x, true) \
    X(U16, uint16_t, I32, int32_t, x, true) \
    X(BOOL, uint8_t, I32, int32_t, x != 0, true) \
    X(I64, int64_t, I32, uint32_t, x, true) \
    X(I32, int32_t, U8, uint8_t, x, true) \
    X(I32, int32_t, I8, uint8_t, x, true) \
    X(I32, int32_t, BOOL, uint8_t, x != 0, true) \
    X(I32, int32_t, I64, int64_t, x, true) \
    X(I32, int32_t, F32, float, x, true) \
    X(U8, uint8_t, F32, float, x, true) \
    X(BOOL, uint8_t, F32, float, (int32_t)(x != 0), true) \
    X(I64, int64_t, F32, float, (double)x, true) \
    X(I64, int64_t, BOOL, uint8_t, x != 0, true) \
    X(F64, double, F32, float, x, true) \
    X(F32, float, F64, double, x, true) \
    X(F32, float, BOOL, uint8_t, x != 0, true) \
    X(F32, float, I64, int64_t, (int32_t)x, fabsf(x) < 0x1p31F) \
    X(F32, float, I32, int32_t, (int32_t)x, fabsf(x) < 0x1p31F) \
    X(F32, float, U16, uint16_t, (int32_t)x, fabsf(x) < 0x1p31F) \
    X(F32, float, U8, uint8_t, (int32_t)x, fabsf(x) < 0x1p31F) \
    X(F32, float, I8, uint8_t, (int32_t)x, fabsf(x) < 0x1p31F)
/* clang-format on */

#define DEFINE_CONVERSION(from, from_type, to, to_type, formula, holds)                                                \
    static void from##_to_##to(void *out, const void *in, const void *b, const void *c, int64_t count) {               \
        (void)b, (void)c;                                                                                              \
        int exceptions = 0;                                                                                            \
        _Pragma("omp simd reduction(|: exceptions)") for (int64_t i = 0; i < count; i++) {                             \
            from_type x = ((const from_type *)in)[i];                                                                  \
            exceptions |= !(holds);                                                                                    \
            x = (holds) ? x : 0;                                                                                       \
            ((to_type *)out)[i] = (to_type)(formula);                                                                  \
        }                                                                                                              \
        if (exceptions) kiln_convert(in, KILN_##from, out, KILN_##to, (size_t)count);                                  \
    }
CONVERSIONS(DEFINE_CONVERSION) /* NOLINT(bugprone-signed-char-misuse): int8_t is a number here */

#ifdef __F16C__
static void F16_to_F32(void *out, const void *in, const void *b, const void *c, int64_t count) {
    (void)b, (void)c;
    const uint16_t *from = in;
    float *to = out;
    for (; count >= 8; count -= 8, from += 8, to += 8)
        _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from)));
    kiln_convert(from, KILN_F16, to, KILN_F32, (size_t)count);
}

static void F32_to_F16(void *out, const void *in, const void *b, const void *c, int64_t count) {
    (void)b, (void)c;
    const float *from = in;
    uint16_t *to = out;
    for (; count >= 8; count -= 8, from += 8, to += 8)
        _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
    kiln_convert(from, KILN_F32, to, KILN_F16, (size_t)count);
}
#endif

kiln_loop *PER_ISA(find_conversion)(kiln_type from, kiln_type to) {
#define CONVERSION_ROW(source, source_type, target, ...) {KILN_##source, KILN_##target, source##_to_##target},
    static const struct {
        kiln_type from, to;
        kiln_loop *loop;
    } rows[] = {CONVERSIONS(CONVERSION_ROW)};
    for (size_t i = 0; i < KILN_COUNT(rows); i++)
        if (rows[i].from == from && rows[i].to == to) return rows[i].loop;
#ifdef __F16C__
    if (from == KILN_F16 && to == KILN_F32) return F16_to_F32;
    if (from == KILN_F32 && to == KILN_F16) return F32_to_F16;
#endif
    return NULL;
}
