#include "ops/cast.h"

#include "tensor/text.h"

#include <math.h>

#define F32_MANTISSA_BITS 23
#define F32_BIAS 127
#define F32_INFINITY 0x7F800000

#define shift_right(b, x, bits) kiln_binary_scalar(b, KILN_OP_SHIFT_RIGHT, x, bits)
#define mask(b, x, bits) kiln_binary_scalar(b, KILN_OP_AND, x, bits)

static bool is_packed(kiln_type type) { return type != KILN_STRING && kiln_type_storage(type) != type; }

kiln_view kiln_decode(kiln_builder *b, kiln_view x) {
    if (!is_packed(x.type)) return x;
    if (!kiln_type_is_float(x.type)) return kiln_bitcast(b, x, kiln_type_is_signed(x.type) ? KILN_I8 : KILN_U8);
    float values[256];
    for (int i = 0; i < 256; i++) values[i] = (float)kiln_load_double(&(uint8_t){i}, x.type, 0);
    const kiln_view patterns = kiln_cast(b, kiln_bitcast(b, x, KILN_U8), KILN_I32);
    return kiln_take(b, kiln_constant(b, KILN_F32, KILN_INTS(256), values), patterns, 0);
}

/* These are bit patterns of magnitudes, without the sign bit. */
static const struct small_float {
    kiln_type type;
    int mantissa_bits, bias, largest, overflow, nan;
    bool unsigned_zero; /* its bit pattern for -0 means NaN */
} small_floats[] = {
    {KILN_F8E4M3FN, 3, 7, 0x7E, 0x7F, 0x7F, false}, {KILN_F8E4M3FNUZ, 3, 8, 0x7F, 0x80, 0x80, true},
    {KILN_F8E5M2, 2, 15, 0x7B, 0x7C, 0x7E, false},  {KILN_F8E5M2FNUZ, 2, 16, 0x7F, 0x80, 0x80, true},
    {KILN_F4E2M1, 1, 1, 0x07, 0x07, 0x08, false},
};

/* From an f32, its bits and those of its magnitude, rounding to the nearest even one. */
static kiln_view small_float_bits(kiln_builder *b, kiln_view x, kiln_view bits, kiln_view size,
                                  const struct small_float *format) {
    const int dropped = F32_MANTISSA_BITS - format->mantissa_bits;
    const kiln_view odd = mask(b, shift_right(b, size, dropped), 1);
    const kiln_view rounded = shift_right(b, kiln_plus(b, kiln_add(b, size, odd), (1 << (dropped - 1)) - 1), dropped);
    const kiln_view normal =
        kiln_binary_scalar(b, KILN_OP_SUB, rounded, (F32_BIAS - format->bias) << format->mantissa_bits);
    const kiln_view steps =
        kiln_times(b, kiln_unary(b, KILN_OP_ABS, x), ldexp(1, format->bias - 1 + format->mantissa_bits));
    const kiln_view tiny = kiln_below(b, steps, 1 << format->mantissa_bits);
    kiln_view encoded = kiln_select(b, tiny, kiln_cast(b, kiln_unary(b, KILN_OP_ROUND, steps), KILN_U32), normal);
    encoded = kiln_binary_scalar(b, KILN_OP_MIN, encoded,
                                 kiln_attr_int(b, "saturate", 1) ? format->largest : format->overflow);
    /* Before opset 24, saturation left infinity out where the format has no bit pattern for it or for -0. */
    const bool infinity_is_nan = format->unsigned_zero && kiln_opset(b) < 24;
    encoded = kiln_select(b, kiln_above(b, size, F32_INFINITY - infinity_is_nan), kiln_number(b, encoded, format->nan),
                          encoded);
    const kiln_view sign = kiln_times(b, shift_right(b, bits, 31), 1 << (kiln_type_bits(format->type) - 1));
    const kiln_view whole = kiln_binary(b, KILN_OP_OR, encoded, sign);
    return format->unsigned_zero ? kiln_select(b, kiln_equals(b, encoded, 0), encoded, whole) : whole;
}

/* A float8e8m0 is an f32's exponent, except that 0 stands for 2^-127. */
static kiln_view exponent_bits(kiln_builder *b, kiln_view size) {
    enum { SMALLEST = 0x400000, LARGEST = 0xFE, NOT_A_NUMBER = 0xFF };
    static const int carries[] = {0x7FFFFF, 0x400000, 0}, zero_ends[] = {SMALLEST + 1, 0x600000, 0x800000};
    const int mode = kiln_attr_choice(b, "round_mode", KILN_CHOICES("up", "nearest", "down"));
    const bool saturate = kiln_attr_int(b, "saturate", 1);
    const kiln_view nan = kiln_number(b, size, NOT_A_NUMBER);
    kiln_view encoded = shift_right(b, kiln_plus(b, size, carries[mode]), F32_MANTISSA_BITS);
    encoded = kiln_select(b, kiln_below(b, size, zero_ends[mode]), kiln_number(b, size, 0), encoded);
    encoded = saturate ? kiln_binary_scalar(b, KILN_OP_MIN, encoded, LARGEST)
                       : kiln_select(b, kiln_below(b, size, SMALLEST), nan, encoded);
    return kiln_select(b, kiln_above(b, size, saturate ? F32_INFINITY : LARGEST << F32_MANTISSA_BITS), nan, encoded);
}

static kiln_view float_bits(kiln_builder *b, kiln_view x, kiln_type type) {
    x = kiln_cast(b, x, KILN_F32);
    const kiln_view bits = kiln_bitcast(b, x, KILN_U32), size = mask(b, bits, INT32_MAX);
    for (size_t i = 0; i < KILN_COUNT(small_floats); i++)
        if (small_floats[i].type == type) return small_float_bits(b, x, bits, size, &small_floats[i]);
    return exponent_bits(b, size);
}

/* Unlike the wider integers, these round to the nearest value before they wrap. */
static kiln_view integer_bits(kiln_builder *b, kiln_view x, kiln_type type) {
    if (kiln_type_is_float(x.type)) x = kiln_unary(b, KILN_OP_ROUND, x);
    const int values = 1 << kiln_type_bits(type), lowest = kiln_type_is_signed(type) ? -values / 2 : 0;
    return kiln_plus(b, mask(b, kiln_plus(b, kiln_cast(b, x, KILN_I32), -lowest), values - 1), lowest);
}

kiln_view kiln_encode(kiln_builder *b, kiln_view x, kiln_type type) {
    if (x.type == type) return x;
    x = kiln_decode(b, x);
    if (!is_packed(type)) return kiln_round_to(b, x, type);
    const kiln_view encoded = kiln_type_is_float(type) ? float_bits(b, x, type) : integer_bits(b, x, type);
    return kiln_bitcast(b, kiln_cast(b, encoded, kiln_type_storage(type)), type);
}

static kiln_view print_numbers(kiln_builder *b, kiln_view x) {
    kiln_on_host(b);
    const void *numbers = kiln_read(b, x);
    const int64_t count = kiln_elements(x);
    const char **strings = kiln_scratch(b, count, sizeof *strings);
    char(*texts)[KILN_NUMBER_TEXT_SIZE] = kiln_scratch(b, count, sizeof *texts);
    for (int64_t i = 0; i < count; i++) {
        kiln_print_number(texts[i], numbers, x.type, i);
        strings[i] = texts[i];
    }
    return kiln_constant(b, KILN_STRING, KILN_SHAPE_OF(x), strings);
}

/* Integers are parsed as such, since a double does not hold all of them. */
static kiln_view parse_numbers(kiln_builder *b, kiln_view x, bool integers) {
    const char *const *strings = kiln_read(b, x);
    const int64_t count = kiln_elements(x);
    const kiln_type type = integers ? KILN_I64 : KILN_F64;
    void *numbers = kiln_scratch(b, count, kiln_type_size(type));
    for (int64_t i = 0; i < count; i++)
        kiln_require(b, kiln_parse_number(strings[i], numbers, type, i), "\"%.80s\" is not a number", strings[i]);
    return kiln_constant(b, type, KILN_SHAPE_OF(x), numbers);
}

static kiln_type target_type(kiln_builder *b) {
    if (kiln_has_input(b, 1)) return kiln_input(b, 1).type;
    kiln_required_int(b, "to");
    return kiln_attr_type(b, "to", KILN_NO_TYPE);
}

static void lower_cast(kiln_builder *b) {
    const kiln_type type = target_type(b);
    kiln_view x = kiln_input(b, 0);
    if (x.type == KILN_STRING && type != KILN_STRING) x = parse_numbers(b, x, kiln_type_is_integer(type));
    if (x.type != KILN_STRING && type == KILN_STRING) x = print_numbers(b, x);
    kiln_output(b, 0, kiln_encode(b, x, type));
}

static void lower_bit_cast(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_type type = target_type(b);
    kiln_require(b, x.type != KILN_STRING && type != KILN_STRING && kiln_type_bits(x.type) == kiln_type_bits(type),
                 "the bits of %s cannot be read as %s", kiln_type_name(x.type), kiln_type_name(type));
    kiln_view bits = x;
    if (kiln_type_bits(type) < 8) /* the byte's spare bits follow the new type's sign */
        bits = kiln_cast(b, integer_bits(b, kiln_bitcast(b, x, KILN_U8), kiln_type_is_float(type) ? KILN_U4 : type),
                         KILN_U8);
    if (type == KILN_BOOL) bits = kiln_cast(b, kiln_bitcast(b, x, KILN_U8), KILN_BOOL);
    kiln_output(b, 0, kiln_bitcast(b, bits, type));
}

static const kiln_op rows[] = {
    {"BitCast", 26, 1, 1, lower_bit_cast},
    {"Cast", 6, 1, 1, lower_cast},
    {"CastLike", 15, 2, 2, lower_cast},
};
KILN_OP_FAMILY(kiln_cast_ops, "", rows);
