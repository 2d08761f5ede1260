/* The scalar functions on f32 and i32, and the usual conversions, as vector loops. */
#include "kernels/cpu/vector/functions.h"

#define f_abs fabsf
#define f_floor floorf
#define f_ceil ceilf
#define f_rint rintf
#define f_sqrt sqrtf
#define f_exp fast_exp
#define f_log fast_log
#define f_sin sinf
#define f_cos cosf
#define f_tan tanf
#define f_asin asinf
#define f_acos acosf
#define f_atan atanf
#define f_tanh fast_tanh
#define f_erf fast_erf
#define f_fmod fmodf
#define f_pow fast_pow
#define f_isnan isnan

#define FLOAT FORMULA
#define SIGNED(name, formula)
#define UNSIGNED(name, formula)
#define NUMBER float
#define LOOPS f32_loops
#include "kernels/cpu/loops_template.h"

#undef FLOAT
#undef SIGNED
#define FLOAT(name, formula)
#define SIGNED FORMULA
#define NUMBER int32_t
#define UNSIGNED_NUMBER uint32_t
#define BITS 32
#define LOOPS i32_loops
#include "kernels/cpu/loops_template.h"

kiln_loop *PER_ISA(find_loop)(kiln_scalar_op op, kiln_type compute_type) {
    if (compute_type == KILN_F32) return f32_loops[op];
    return compute_type == KILN_I32 ? i32_loops[op] : kiln_loop_find(op, compute_type);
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
#define MATCH_CONVERSION(source, source_type, target, ...)                                                             \
    if (from == KILN_##source && to == KILN_##target) return source##_to_##target;
    CONVERSIONS(MATCH_CONVERSION)
#ifdef __F16C__
    if (from == KILN_F16 && to == KILN_F32) return F16_to_F32;
    if (from == KILN_F32 && to == KILN_F16) return F32_to_F16;
#endif
    return NULL;
}
