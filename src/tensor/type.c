#include "tensor/type.h"

#include "base/math.h"

#include <math.h>
#include <string.h>

enum { FLOAT = 1, INTEGER = 2, SIGNED = 4 };

/* How a float of at most 16 bits spends its codes. */
typedef struct small_float {
    int mantissa_bits, bias;
    int largest;  /* the code of the largest finite value */
    int nan;      /* a code for NaN; 0 if there is none */
    bool has_inf; /* the code after `largest` */
} small_float;

static const struct type_facts {
    const char *name;
    int bits, flags;
    kiln_type storage, compute;
    small_float format;
} types[] = {
    [KILN_F32] = {"float32", 32, FLOAT | SIGNED, KILN_F32, KILN_F32},
    [KILN_F64] = {"float64", 64, FLOAT | SIGNED, KILN_F64, KILN_F64},
    [KILN_F16] = {"float16", 16, FLOAT | SIGNED, KILN_F16, KILN_F32, {10, 15, 0x7BFF, 0x7E00, true}},
    [KILN_BF16] = {"bfloat16", 16, FLOAT | SIGNED, KILN_BF16, KILN_F32, {7, 127, 0x7F7F, 0x7FC0, true}},
    [KILN_F8E4M3FN] = {"float8_e4m3fn", 8, FLOAT | SIGNED, KILN_U8, KILN_I32, {3, 7, 0x7E, 0x7F}},
    [KILN_F8E4M3FNUZ] = {"float8_e4m3fnuz", 8, FLOAT | SIGNED, KILN_U8, KILN_I32, {3, 8, 0x7F, 0x80}},
    [KILN_F8E5M2] = {"float8_e5m2", 8, FLOAT | SIGNED, KILN_U8, KILN_I32, {2, 15, 0x7B, 0x7E, true}},
    [KILN_F8E5M2FNUZ] = {"float8_e5m2fnuz", 8, FLOAT | SIGNED, KILN_U8, KILN_I32, {2, 16, 0x7F, 0x80}},
    [KILN_F4E2M1] = {"float4_e2m1", 4, FLOAT | SIGNED, KILN_U8, KILN_I32, {1, 1, 0x7}},
    [KILN_F8E8M0] = {"float8_e8m0", 8, FLOAT, KILN_U8, KILN_I32},
    [KILN_I64] = {"int64", 64, INTEGER | SIGNED, KILN_I64, KILN_I64},
    [KILN_I32] = {"int32", 32, INTEGER | SIGNED, KILN_I32, KILN_I32},
    [KILN_I16] = {"int16", 16, INTEGER | SIGNED, KILN_I16, KILN_I32},
    [KILN_I8] = {"int8", 8, INTEGER | SIGNED, KILN_I8, KILN_I32},
    [KILN_I4] = {"int4", 4, INTEGER | SIGNED, KILN_I8, KILN_I32},
    [KILN_I2] = {"int2", 2, INTEGER | SIGNED, KILN_I8, KILN_I32},
    [KILN_U64] = {"uint64", 64, INTEGER, KILN_U64, KILN_U64},
    [KILN_U32] = {"uint32", 32, INTEGER, KILN_U32, KILN_U32},
    [KILN_U16] = {"uint16", 16, INTEGER, KILN_U16, KILN_I32},
    [KILN_U8] = {"uint8", 8, INTEGER, KILN_U8, KILN_I32},
    [KILN_U4] = {"uint4", 4, INTEGER, KILN_U8, KILN_I32},
    [KILN_U2] = {"uint2", 2, INTEGER, KILN_U8, KILN_I32},
    [KILN_BOOL] = {"bool", 8, 0, KILN_BOOL, KILN_I32},
    [KILN_STRING] = {"string", sizeof(char *) * 8, 0, sizeof(char *) == 8 ? KILN_U64 : KILN_U32, KILN_NO_TYPE},
    [KILN_BLOB] = {"blob", sizeof(kiln_blob) * 8},
    [KILN_DIMENSION] = {"dimension", sizeof(kiln_dimension) * 8},
};

static const struct type_facts *facts(kiln_type type) { return &types[(size_t)type < KILN_COUNT(types) ? type : 0]; }

const char *kiln_type_name(kiln_type type) { return facts(type)->name ? facts(type)->name : "unknown"; }
size_t kiln_type_size(kiln_type type) { return (size_t)(facts(type)->bits + 7) / 8; }
int kiln_type_bits(kiln_type type) { return facts(type)->bits; }
bool kiln_type_is_float(kiln_type type) { return facts(type)->flags & FLOAT; }
bool kiln_type_is_integer(kiln_type type) { return facts(type)->flags & INTEGER; }
bool kiln_type_is_signed(kiln_type type) { return facts(type)->flags & SIGNED; }
kiln_type kiln_type_storage(kiln_type type) { return facts(type)->storage; }
kiln_type kiln_type_compute(kiln_type type) { return facts(type)->compute; }

bool kiln_type_is_plain(kiln_type type) { return facts(type)->compute != KILN_NO_TYPE; }

size_t kiln_type_alignment(kiln_type type) {
    return type == KILN_BLOB        ? _Alignof(kiln_blob)
           : type == KILN_DIMENSION ? _Alignof(kiln_dimension)
                                    : kiln_type_size(type);
}

/* The values of a number type: how many significant bits they have, and the powers of two that they lie between. */
typedef struct span {
    int digits, lowest, highest;
} span;

static span span_of(kiln_type type) {
    if (type == KILN_F32) return (span){24, -149, 128};
    if (type == KILN_F64) return (span){53, -1074, 1024};
    if (type == KILN_F8E8M0) return (span){1, -127, 128};
    const small_float *f = &facts(type)->format;
    if (kiln_type_is_float(type))
        return (span){f->mantissa_bits + 1, 1 - f->bias - f->mantissa_bits,
                      (f->largest >> f->mantissa_bits) - f->bias + 1};
    const int digits = type == KILN_BOOL ? 1 : kiln_type_bits(type) - kiln_type_is_signed(type);
    return (span){digits, 0, digits};
}

static bool holds(kiln_type wide, kiln_type narrow) {
    if (wide == KILN_DIMENSION && narrow != KILN_DIMENSION) return holds(KILN_I64, narrow);
    if (wide == narrow || !kiln_type_is_plain(narrow)) return wide == narrow;
    const span w = span_of(wide), n = span_of(narrow);
    return w.digits >= n.digits && w.lowest <= n.lowest && w.highest >= n.highest &&
           (kiln_type_is_signed(wide) || !kiln_type_is_signed(narrow));
}

kiln_type kiln_type_common(const kiln_type *list, size_t count) {
    static const kiln_type by_size[] = {KILN_U8,  KILN_I8,  KILN_U16, KILN_I16, KILN_F16, KILN_BF16,     KILN_U32,
                                        KILN_I32, KILN_F32, KILN_U64, KILN_I64, KILN_F64, KILN_DIMENSION};
    size_t same = 0;
    while (same < count && list[same] == list[0]) same++;
    if (same == count) return count && kiln_type_size(list[0]) ? list[0] : KILN_NO_TYPE;
    for (size_t candidate = 0; candidate < KILN_COUNT(by_size); candidate++) {
        size_t held = 0;
        while (held < count && holds(by_size[candidate], list[held])) held++;
        if (held == count) return by_size[candidate];
    }
    return KILN_NO_TYPE;
}

static double decode_small(kiln_type type, int code) {
    if (type == KILN_F8E8M0) return code == 0xFF ? NAN : ldexp(1, code - 127);
    const small_float *format = &facts(type)->format;
    const int sign_bit = 1 << (facts(type)->bits - 1);
    const int magnitude = code & (sign_bit - 1);
    const double sign = code & sign_bit ? -1 : 1;
    if (code == sign_bit && format->nan == sign_bit) return NAN;
    if (magnitude > format->largest) return format->has_inf && magnitude == format->largest + 1 ? sign * INFINITY : NAN;
    const int exponent = magnitude >> format->mantissa_bits, unit = 1 << format->mantissa_bits;
    const int significand = magnitude % unit + (exponent ? unit : 0);
    return sign * ldexp(significand, (exponent ? exponent : 1) - format->bias - format->mantissa_bits);
}

static int encode_small(kiln_type type, double value) {
    if (type == KILN_F8E8M0) {
        if (isnan(value)) return 0xFF;
        return (int)kiln_clamp((int64_t)ilogb(fabs(value) * 4 / 3) + 127, 0, 0xFE);
    }
    const small_float *format = &facts(type)->format;
    const int sign_bit = 1 << (facts(type)->bits - 1);
    if (isnan(value)) return format->nan;
    const int limit = format->largest + (facts(type)->bits == 16);
    int64_t magnitude = limit;
    if (isfinite(value)) {
        const int exponent = (int)kiln_max(ilogb(value), 1 - format->bias);
        /* A significand that rounds up to the next power of two carries into the exponent. */
        const int64_t significand = (int64_t)nearbyint(ldexp(fabs(value), format->mantissa_bits - exponent));
        magnitude = kiln_min(((int64_t)(exponent + format->bias - 1) << format->mantissa_bits) + significand, limit);
    }
    const bool negative = signbit(value) && (magnitude || format->nan != sign_bit);
    return (int)magnitude | (negative ? sign_bit : 0);
}

/* Weights pass through these two by the million, so they work on the bits. */
float kiln_half_to_float(uint16_t bits) {
    union {
        uint32_t bits;
        float value;
    } number = {(uint32_t)(bits & 0x7FFF) << 13};
    if ((bits & 0x7C00) == 0x7C00)
        number.bits |= 0x7F800000;
    else if (bits & 0x7C00)
        number.bits += (127 - 15) << 23;
    else
        number.value = (float)(bits & 0x3FF) * 0x1p-24F;
    number.bits |= (uint32_t)(bits & 0x8000) << 16;
    return number.value;
}

uint16_t kiln_float_to_half(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const float magnitude = fabsf(value);
    if (!(magnitude >= 0x1p-14F && magnitude < 65520.0F)) return (uint16_t)encode_small(KILN_F16, value);
    const uint32_t rebiased = (bits & 0x7FFFFFFF) - ((127 - 15) << 23);
    return (uint16_t)((bits >> 16 & 0x8000) | (rebiased + 0xFFF + (rebiased >> 13 & 1)) >> 13);
}

static int64_t truncate_to_int(double value) {
    if (value >= 0x1p63) return value < 0x1p64 ? (int64_t)(uint64_t)value : INT64_MAX;
    return value >= -0x1p63 ? (int64_t)value : isnan(value) ? 0 : INT64_MIN;
}

double kiln_load_double(const void *data, kiln_type type, int64_t index) {
    switch (type) {
    case KILN_F32: return ((const float *)data)[index];
    case KILN_F64: return ((const double *)data)[index];
    case KILN_F16: return kiln_half_to_float(((const uint16_t *)data)[index]);
    case KILN_BF16: return decode_small(type, ((const uint16_t *)data)[index]);
    case KILN_U64: return (double)((const uint64_t *)data)[index];
    default:
        return kiln_type_is_float(type) ? decode_small(type, ((const uint8_t *)data)[index])
                                        : (double)kiln_load_int(data, type, index);
    }
}

int64_t kiln_load_int(const void *data, kiln_type type, int64_t index) {
    if (kiln_type_is_float(type)) return truncate_to_int(kiln_load_double(data, type, index));
    switch (kiln_type_storage(type)) {
    case KILN_BOOL: return ((const uint8_t *)data)[index] != 0;
    case KILN_U8: return ((const uint8_t *)data)[index];
    case KILN_I8: return ((const int8_t *)data)[index];
    case KILN_U16: return ((const uint16_t *)data)[index];
    case KILN_I16: return ((const int16_t *)data)[index];
    case KILN_U32: return ((const uint32_t *)data)[index];
    case KILN_I32: return ((const int32_t *)data)[index];
    default: return ((const int64_t *)data)[index];
    }
}

void kiln_store_double(void *data, kiln_type type, int64_t index, double value) {
    if (type == KILN_F32)
        ((float *)data)[index] = (float)value;
    else if (type == KILN_F64)
        ((double *)data)[index] = value;
    else if (!kiln_type_is_float(type))
        kiln_store_int(data, type, index, type == KILN_BOOL ? value != 0 : truncate_to_int(value));
    else if (kiln_type_bits(type) == 16)
        ((uint16_t *)data)[index] = (uint16_t)encode_small(type, value);
    else
        ((uint8_t *)data)[index] = (uint8_t)encode_small(type, value);
}

static int64_t wrap_sub_byte(kiln_type type, int64_t value) {
    const int64_t range = (int64_t)1 << kiln_type_bits(type), low = value & (range - 1);
    return kiln_type_is_signed(type) && low >= range / 2 ? low - range : low;
}

void kiln_store_int(void *data, kiln_type type, int64_t index, int64_t value) {
    if (kiln_type_is_float(type)) {
        kiln_store_double(data, type, index, (double)value);
        return;
    }
    switch (kiln_type_size(type)) {
    case 1: ((uint8_t *)data)[index] = type == KILN_BOOL ? value != 0 : (uint8_t)wrap_sub_byte(type, value); break;
    case 2: ((uint16_t *)data)[index] = (uint16_t)value; break;
    case 4: ((uint32_t *)data)[index] = (uint32_t)value; break;
    default: ((int64_t *)data)[index] = value;
    }
}

void kiln_convert(const void *from, kiln_type from_type, void *to, kiln_type to_type, size_t count) {
    const int64_t end = (int64_t)count;
    if (from_type == to_type) {
        if (count) memcpy(to, from, count * kiln_type_size(to_type));
    } else if (from_type == KILN_F16 && to_type == KILN_F32) {
        for (int64_t i = 0; i < end; i++) ((float *)to)[i] = kiln_half_to_float(((const uint16_t *)from)[i]);
    } else if (from_type == KILN_F32 && to_type == KILN_F16) {
        for (int64_t i = 0; i < end; i++) ((uint16_t *)to)[i] = kiln_float_to_half(((const float *)from)[i]);
    } else if (kiln_type_is_float(from_type) || kiln_type_is_float(to_type)) {
        for (int64_t i = 0; i < end; i++) kiln_store_double(to, to_type, i, kiln_load_double(from, from_type, i));
    } else {
        for (int64_t i = 0; i < end; i++) kiln_store_int(to, to_type, i, kiln_load_int(from, from_type, i));
    }
}
