/* Elementary functions without branches or tables, so that loops over them become vector code. They are within a few
 * units in the last place, and treat infinities, NaN and subnormal numbers as C's do. The coefficients are minimax fits
 * of the relative error. */
#pragma once

#include "kernels/cpu/simd/vector.h"

#include <math.h>

#define LN2_HIGH 0.693359375F /* has so few bits that its multiples are exact */
#define LN2_LOW (-2.12194440e-4F)

#define ROUNDER 0x1.8p23F /* adding it leaves the nearest integer in the low bits */
/* exp(r), for |r| <= log(2) / 2. It serves numbers and vectors. */
#define EXP_NEAR_ZERO(r)                                                                                               \
    (1 + (r) * (1 + (r) * (0.499999996F + (r) * (0.166665772F + (r) * (0.041666849F + (r) * (0.00836315449F +          \
                                                                                             (r)*0.00139017868F))))))

typedef union f32_bits {
    float value;
    uint32_t bits;
} f32_bits;

INLINE uint32_t bits_of(float x) { return (f32_bits){.value = x}.bits; }
INLINE float float_of(uint32_t bits) { return (f32_bits){.bits = bits}.value; }

/* exp(r) * 2^n, for |r| <= log(2) / 2 and |n| < 250. Two factors reach both ends of the range. */
INLINE float scaled_exp(float r, int32_t n) {
    const uint32_t half = (uint32_t)(n >> 1);
    return EXP_NEAR_ZERO(r) * float_of((half + 127) << 23) * float_of(((uint32_t)n - half + 127) << 23);
}

INLINE float fast_exp(float x) {
    const bool vanishes = x < -104; /* kept out of the arithmetic, since underflow is slow on some cores */
    const float bounded = vanishes ? 0 : x > 89 ? 89 : x;
    const float shifted = bounded * (float)M_LOG2E + ROUNDER, n = shifted - ROUNDER;
    const float y = scaled_exp(bounded - n * LN2_HIGH - n * LN2_LOW, (int32_t)(bits_of(shifted) - bits_of(ROUNDER)));
    return vanishes ? 0 : y;
}

/* The same, in fewer instructions where one multiplies by a power of two. */
#ifdef __AVX512F__
INLINE vec vec_exp(vec x) {
    const __mmask16 remains = _mm512_cmp_ps_mask(x, vec_splat(-104), _CMP_NLT_UQ);
    const vec bounded = _mm512_maskz_min_ps(remains, vec_splat(89), x), n = vec_round(bounded * (float)M_LOG2E);
    const vec r = bounded - n * LN2_HIGH - n * LN2_LOW;
    return _mm512_maskz_scalef_ps(remains, EXP_NEAR_ZERO(r), n);
}
#endif

/* For x <= 0 or NaN. What would be subnormal is 0, which is all the same to a softmax. */
INLINE vec vec_exp_negative(vec x) {
    typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
    const vec bounded = vec_at_least(x, vec_splat(-88)); /* where the power of two has the bits of 0 */
    const vec shifted = bounded * (float)M_LOG2E + ROUNDER, n = shifted - ROUNDER;
    const vec r = bounded - n * LN2_HIGH - n * LN2_LOW;
    return EXP_NEAR_ZERO(r) * (vec)(((vec_bits)shifted + 127) << 23);
}

/* A positive x as m * 2^exponent, with m in [sqrt(1/2), sqrt(2)). */
INLINE float split_exponent(float x, float *exponent) {
    const bool subnormal = x < 0x1p-126F;
    const uint32_t bits = bits_of(x * (subnormal ? 0x1p23F : 1));
    const uint32_t power = (bits - bits_of((float)M_SQRT1_2)) & 0xFF800000U;
    *exponent = (float)((int32_t)power >> 23) - (subnormal ? 23.0F : 0.0F);
    return float_of(bits - power);
}

/* log(m) = 2 atanh(s), with s = (m - 1) / (m + 1). */
INLINE float fast_log(float x) {
    float exponent;
    const float m = split_exponent(x, &exponent), s = (m - 1) / (m + 1), z = s * s;
    const float tail = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
    float y = exponent * LN2_HIGH + (2 * s + (s * tail + exponent * LN2_LOW));
    y = x < INFINITY ? y : x;
    y = x == 0 ? -INFINITY : y;
    return x < 0 ? NAN : y;
}

/* The logarithm is in double precision, since the exponential magnifies its error. */
INLINE float fast_pow(float a, float b) {
    const float base = fabsf(a);
    float exponent;
    const double m = split_exponent(base, &exponent), s = (m - 1) / (m + 1), z = s * s;
    const double series = 2 + z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9 + z * (2.0 / 11)))));
    const double power = b * (exponent * M_LN2 + s * series);
    const float rough = (float)power;
    const float shifted = rough * (float)M_LOG2E + ROUNDER, n = shifted - ROUNDER;
    float y = scaled_exp((float)(power - n * M_LN2), (int32_t)(bits_of(shifted) - bits_of(ROUNDER)));
    y = rough > 89 ? INFINITY : y;
    y = rough < -104 ? 0 : y;
    const float at_zero = b > 0 ? 0 : INFINITY, at_infinity = b > 0 ? INFINITY : 0;
    y = base == 0 ? at_zero : y;
    y = base == INFINITY ? at_infinity : y;
    y = base == 1 ? 1 : y;
    const bool whole = rintf(b) == b, odd = whole & (rintf(b / 2) != b / 2);
    y = odd ? copysignf(y, a) : y;
    y = ((!whole & (a < 0) & (base < INFINITY)) | isunordered(a, b)) ? NAN : y;
    return ((b == 0) | (a == 1)) ? 1 : y;
}

/* An odd function that is x * ratio below `limit`, and rounds to 1 from there on, as tanh and erf do. */
INLINE float saturate(float x, float ratio, float limit) {
    const float y = fabsf(x) * ratio;
    return copysignf(((fabsf(x) >= limit) | (y > 1)) ? 1 : y, x);
}

INLINE float fast_tanh(float x) {
    const float z = x * x;
    const float p = 1 + z * (0.133810265F + z * (0.00349558914F + z * (2.06090981e-05F + z * 1.33546814e-08F)));
    const float q = 1 + z * (0.467143421F + z * (0.0258769861F + z * (0.000328563644F + z * 7.77656689e-07F)));
    return saturate(x, p / q, 9);
}

INLINE float fast_erf(float x) {
    const float z = x * x;
    const float p_high = 0.00376564347F + z * (0.000284883547F + z * 2.05008568e-06F);
    const float q_high = 0.0149692695F + z * (0.00116254236F + z * 3.80917416e-05F);
    const float p = 1.12837915F + z * (0.190407054F + z * (0.0527488056F + z * p_high));
    const float q = 1 + z * (0.502076599F + z * (0.114109359F + z * q_high));
    return saturate(x, p / q, 3.92F);
}

#define LARGEST_ANGLE 0x1p20F /* that the next three take, beside NaN */

/* sin(x + quarters * pi / 2). Whole quarter turns are taken off in double precision. */
INLINE float turned_sin(float x, uint32_t quarters) {
    const float shifted = x * (float)M_2_PI + ROUNDER;
    const double n = shifted - ROUNDER, high = 0x1.921fb544p0, low = 0x1.0b4611a626331p-34; /* pi / 2 */
    const float r = (float)(x - n * high - n * low), z = r * r;
    const float sine = copysignf(r + r * z * (-0.166666546F + z * (0.00833216015F + z * -0.000195151982F)), r);
    const float cosine = 1 + z * (-0.499999997F + z * (0.0416666203F + z * (-0.00138866805F + z * 2.43834572e-05F)));
    quarters += bits_of(shifted);
    return float_of(bits_of(quarters & 1 ? cosine : sine) ^ (quarters & 2) << 30);
}

INLINE float fast_sin(float x) { return float_of(bits_of(turned_sin(fabsf(x), 0)) ^ (bits_of(x) & 0x80000000U)); }
INLINE float fast_cos(float x) { return turned_sin(x, 1); }
INLINE float fast_tan(float x) { return fast_sin(x) / fast_cos(x); }

/* The angle of a point in the first quadrant, from that of the nearest axis or diagonal. */
INLINE float angle_of(float y, float x) {
    const bool low = y < x * (float)(M_SQRT2 - 1), high = x < y * (float)(M_SQRT2 - 1);
    const float t = (low ? y : high ? -x : y - x) / (low ? x : high ? y : y + x), z = t * t;
    const float rest = t + t * z * (-0.333329491F + z * (0.199777081F + z * (-0.138776559F + z * 0.0805364323F)));
    return (low ? 0 : high ? (float)M_PI_2 : (float)M_PI_4) + rest;
}

INLINE float fast_atan(float x) { return copysignf(angle_of(fabsf(x), 1), x); }
INLINE float fast_asin(float x) { return copysignf(angle_of(fabsf(x), sqrtf((1 - x) * (1 + x))), x); }

INLINE float fast_acos(float x) {
    const float angle = angle_of(sqrtf((1 - x) * (1 + x)), fabsf(x));
    return x < 0 ? (float)M_PI - angle : angle;
}

/* Double precision is exact while the quotient is short. */
INLINE float fast_fmod(float a, float b) {
    const double quotient = (double)a / b;
    if (!(fabs(quotient) < 0x1p27 && fabsf(b) < INFINITY)) return fmodf(a, b);
    return copysignf((float)(a - (double)(int32_t)quotient * b), a);
}

/* ---- Double precision ---- */

#define LN2_HIGH_F64 0x1.62e42feep-1
#define LN2_LOW_F64 0x1.a39ef35793c76p-33

typedef union f64_bits {
    double value;
    uint64_t bits;
} f64_bits;

/* exp(x) = scale * (1 + the result), for |x| <= 708. */
INLINE double exp_parts(double x, double *scale) {
    const f64_bits shifted = {x * M_LOG2E + 0x1.8p52};
    const double n = shifted.value - 0x1.8p52, r = x - n * LN2_HIGH_F64 - n * LN2_LOW_F64;
    double series = 1 / 6227020800.0, factorial = 479001600;
    UNROLLED for (int power = 12; power > 1; factorial /= power--) series = series * r + 1 / factorial;
    *scale = (f64_bits){.bits = (shifted.bits + 1023) << 52}.value;
    return r + r * r * series;
}

INLINE double fast_tanh_f64(double x) {
    double scale;
    const double part = exp_parts(fabs(x) > 20 ? 40 : 2 * fabs(x), &scale), less_one = scale * part + (scale - 1);
    return copysign(less_one / (less_one + 2), x);
}

/* As fast_log(). The exponent's bits are turned into a number by giving them another exponent. */
INLINE double fast_log_f64(double x) {
    const bool subnormal = x < 0x1p-1022;
    const uint64_t bits = (f64_bits){x * (subnormal ? 0x1p52 : 1)}.bits, one = (f64_bits){1}.bits;
    const uint64_t field = (bits + (one - (f64_bits){M_SQRT1_2}.bits)) >> 52;
    const double exponent =
        (f64_bits){.bits = (f64_bits){0x1p52}.bits | field}.value - 0x1p52 - (subnormal ? 1075 : 1023);
    const double m = (f64_bits){.bits = bits - (field << 52) + one}.value, s = (m - 1) / (m + 1), z = s * s;
    double tail = 0;
    UNROLLED for (int power = 21; power > 1; power -= 2) tail = (tail + 2.0 / power) * z;
    double y = exponent * LN2_HIGH_F64 + (2 * s + (s * tail + exponent * LN2_LOW_F64));
    y = x < INFINITY ? y : x;
    y = x == 0 ? -INFINITY : y;
    return x < 0 ? NAN : y;
}

/* The square of exp(x / 2) reaches both ends of the range. */
INLINE double fast_exp_f64(double x) {
    double scale;
    const double part = exp_parts(x < -800 ? -400 : x > 800 ? 400 : x / 2, &scale);
    return (1 + part * (2 + part)) * scale * scale;
}
