/* Arithmetic, logic, comparisons and mathematical functions. */
#include "ops/expression.h"

#include "ops/cast.h"

#include <math.h>
#include <string.h>

static void lower_unary(kiln_builder *b) { kiln_output(b, 0, kiln_unary(b, kiln_variant(b), kiln_input(b, 0))); }

static void lower_erf(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0); /* early opsets allow integers */
    kiln_output(b, 0, kiln_cast(b, kiln_unary(b, KILN_OP_ERF, kiln_real(b, x)), x.type));
}

/* ---- Functions composed of others ---- */

/* exp(x) / 2, which overflows no sooner than its value does. */
static kiln_view half_exp(kiln_builder *b, kiln_view x, double sign) {
    const kiln_view root = kiln_unary(b, KILN_OP_EXP, kiln_times(b, x, sign / 2));
    return kiln_mul(b, kiln_times(b, root, 0.5), root);
}

static kiln_view hyperbolic_cosine(kiln_builder *b, kiln_view x) {
    return kiln_add(b, half_exp(b, x, 1), half_exp(b, x, -1));
}

static kiln_view hyperbolic_sine(kiln_builder *b, kiln_view x) {
    const kiln_view square = kiln_mul(b, x, x);
    const kiln_view series = kiln_mul(b, kiln_plus(b, kiln_times(b, square, 1.0 / 120), 1.0 / 6), square);
    return kiln_select(b, kiln_below(b, square, x.type == KILN_F64 ? 0x1p-14 : 0x1p-4),
                       kiln_mul(b, kiln_plus(b, series, 1), x), kiln_sub(b, half_exp(b, x, 1), half_exp(b, x, -1)));
}

/* log(1 + excess), where that tends to log(2x) and would overflow for a large x. */
static kiln_view area(kiln_builder *b, kiln_view x, kiln_view excess) {
    return kiln_select(b, kiln_above(b, x, 0x1p28), kiln_plus(b, kiln_unary(b, KILN_OP_LOG, x), M_LN2),
                       kiln_log1p(b, excess));
}

static kiln_view area_sine(kiln_builder *b, kiln_view x) {
    const kiln_view size = kiln_unary(b, KILN_OP_ABS, x), square = kiln_mul(b, x, x);
    const kiln_view divisor = kiln_plus(b, kiln_unary(b, KILN_OP_SQRT, kiln_plus(b, square, 1)), 1);
    return kiln_mul(b, area(b, size, kiln_add(b, size, kiln_div(b, square, divisor))), kiln_unary(b, KILN_OP_SIGN, x));
}

static kiln_view area_cosine(kiln_builder *b, kiln_view x) {
    const kiln_view less = kiln_plus(b, x, -1), more = kiln_plus(b, x, 1);
    const kiln_view root = kiln_mul(b, kiln_unary(b, KILN_OP_SQRT, less), kiln_unary(b, KILN_OP_SQRT, more));
    return area(b, x, kiln_add(b, less, root));
}

static kiln_view area_tangent(kiln_builder *b, kiln_view x) {
    const kiln_view size = kiln_unary(b, KILN_OP_ABS, x);
    const kiln_view excess = kiln_div(b, kiln_times(b, size, 2), kiln_sub(b, kiln_number(b, x, 1), size));
    return kiln_mul(b, kiln_times(b, kiln_log1p(b, excess), 0.5), kiln_unary(b, KILN_OP_SIGN, x));
}

enum { RECIPROCAL, EXPM1, LOG1P, SINH, COSH, ASINH, ACOSH, ATANH };

static void lower_composed(kiln_builder *b) {
    static kiln_view (*const functions[])(kiln_builder *, kiln_view) = {
        [RECIPROCAL] = kiln_reciprocal, [EXPM1] = kiln_expm1, [LOG1P] = kiln_log1p,  [SINH] = hyperbolic_sine,
        [COSH] = hyperbolic_cosine,     [ASINH] = area_sine,  [ACOSH] = area_cosine, [ATANH] = area_tangent,
    };
    const kiln_view x = kiln_float_input(b, 0);
    kiln_output(b, 0, kiln_cast(b, functions[kiln_variant(b)](b, kiln_widen(b, x)), x.type));
}

/* ---- Tests and logic ---- */

static void lower_is_nan(kiln_builder *b) {
    const kiln_view x = kiln_decode(b, kiln_input(b, 0));
    kiln_output(b, 0, kiln_is_nan(b, x));
}

static void lower_is_inf(kiln_builder *b) {
    const kiln_view x = kiln_real(b, kiln_decode(b, kiln_input(b, 0)));
    /* Nothing equals NaN. */
    const kiln_view high = kiln_equals(b, x, kiln_attr_int(b, "detect_positive", 1) ? INFINITY : NAN);
    const kiln_view low = kiln_equals(b, x, kiln_attr_int(b, "detect_negative", 1) ? -INFINITY : NAN);
    kiln_output(b, 0, kiln_binary(b, KILN_OP_OR, high, low));
}

static void lower_not(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    kiln_output(b, 0, kiln_binary(b, KILN_OP_XOR, x, kiln_scalar_int(b, x.type, x.type == KILN_BOOL ? 1 : -1)));
}

static void lower_where(kiln_builder *b) {
    kiln_output(b, 0, kiln_select(b, kiln_input(b, 0), kiln_input(b, 1), kiln_input(b, 2)));
}

/* ---- Two operands and more ---- */

/* Before opset 7 the second operand's axes lined up with the first's from `axis`. */
static kiln_view second_operand(kiln_builder *b) {
    kiln_view y = kiln_input(b, 1);
    if (kiln_opset(b) >= 7 || !kiln_has_attr(b, "axis") || kiln_elements(y) == 1) return y;
    const kiln_view x = kiln_input(b, 0);
    const int axis = kiln_axis(b, kiln_required_int(b, "axis"), x.rank);
    while (y.rank < x.rank - axis) y = kiln_unsqueeze(b, y, y.rank);
    return kiln_broadcast(b, y, KILN_SHAPE_OF(x));
}

static void lower_binary(kiln_builder *b) {
    kiln_output(b, 0, kiln_binary(b, kiln_variant(b), kiln_input(b, 0), second_operand(b)));
}

static void lower_swapped(kiln_builder *b) {
    kiln_output(b, 0, kiln_binary(b, kiln_variant(b), second_operand(b), kiln_input(b, 0)));
}

static kiln_view strings_equal(kiln_builder *b, kiln_view x, kiln_view y) {
    const kiln_ints shape = kiln_common_shape(b, KILN_SHAPE_OF(x), KILN_SHAPE_OF(y));
    x = kiln_broadcast(b, x, shape);
    const char *const *left = kiln_read(b, x), *const *right = kiln_read(b, kiln_broadcast(b, y, shape));
    const int64_t count = kiln_elements(x);
    uint8_t *equal = kiln_scratch(b, count, 1);
    for (int64_t i = 0; i < count; i++) equal[i] = !strcmp(left[i], right[i]);
    return kiln_constant(b, KILN_BOOL, shape, equal);
}

static void lower_equal(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), y = second_operand(b);
    const bool strings = x.type == KILN_STRING && y.type == KILN_STRING;
    kiln_output(b, 0, strings ? strings_equal(b, x, y) : kiln_binary(b, KILN_OP_EQUAL, x, y));
}

static void lower_bit_shift(kiln_builder *b) {
    kiln_required_attr(b, "direction", KILN_ATTRIBUTE_STRINGS);
    const bool right = kiln_attr_choice(b, "direction", KILN_CHOICES("LEFT", "RIGHT"));
    const kiln_scalar_op op = right ? KILN_OP_SHIFT_RIGHT : KILN_OP_SHIFT_LEFT;
    kiln_output(b, 0, kiln_binary(b, op, kiln_input(b, 0), kiln_input(b, 1)));
}

static void lower_mod(kiln_builder *b) {
    const kiln_view y = kiln_input(b, 1);
    kiln_view rest = kiln_binary(b, KILN_OP_REM, kiln_input(b, 0), y);
    if (!kiln_attr_int(b, "fmod", 0) && kiln_type_is_signed(y.type)) { /* the result takes the divisor's sign */
        const kiln_view negative = kiln_below(b, y, 0);
        const kiln_view opposed = kiln_binary(b, KILN_OP_XOR, kiln_below(b, rest, 0), negative);
        const kiln_view zero = kiln_select(b, negative, kiln_number(b, y, -0.0), kiln_number(b, y, 0));
        rest = kiln_select(b, kiln_equals(b, rest, 0), zero, kiln_select(b, opposed, kiln_add(b, rest, y), rest));
    }
    kiln_output(b, 0, rest);
}

static kiln_view fold_inputs(kiln_builder *b, kiln_scalar_op op) {
    kiln_view result = kiln_input(b, 0);
    for (int i = 1; i < kiln_input_count(b); i++) result = kiln_binary(b, op, result, kiln_input(b, i));
    return result;
}

static void lower_variadic(kiln_builder *b) { kiln_output(b, 0, fold_inputs(b, kiln_variant(b))); }

static void lower_mean(kiln_builder *b) {
    kiln_output(b, 0, kiln_binary_scalar(b, KILN_OP_DIV, fold_inputs(b, KILN_OP_ADD), kiln_input_count(b)));
}

/* ---- Powers ---- */

/* For an exponent of 1 or more. */
static kiln_view multiplied_power(kiln_builder *b, kiln_view x, int exponent) {
    if (exponent == 1) return x;
    const kiln_view half = multiplied_power(b, x, exponent / 2), even = kiln_mul(b, half, half);
    return exponent % 2 ? kiln_mul(b, even, x) : even;
}

/* Exact, by squaring. Only 0, 1 and -1 have powers that fit when the exponent is negative or over 63. */
static kiln_view integer_power(kiln_builder *b, kiln_view x, kiln_view exponent) {
    const kiln_view one = kiln_number(b, x, 1), negative = kiln_below(b, exponent, 0);
    const kiln_view outside = kiln_binary(b, KILN_OP_OR, negative, kiln_above(b, exponent, 63));
    const kiln_view same_parity = kiln_plus(b, kiln_binary_scalar(b, KILN_OP_AND, exponent, 1), 62);
    exponent = kiln_select(b, outside, same_parity, exponent);
    const kiln_view fraction = kiln_binary(b, KILN_OP_AND, negative, kiln_above(b, kiln_unary(b, KILN_OP_ABS, x), 1));
    kiln_view result = kiln_select(b, fraction, kiln_number(b, x, 0), one);
    for (int bit = 1; bit < 64; bit *= 2, x = kiln_mul(b, x, x)) {
        const kiln_view clear = kiln_equals(b, kiln_binary_scalar(b, KILN_OP_AND, exponent, bit), 0);
        result = kiln_mul(b, result, kiln_select(b, clear, one, x));
    }
    return result;
}

static kiln_view power(kiln_builder *b, kiln_view x, kiln_view exponent) {
    const bool real = kiln_type_is_float(x.type);
    if (kiln_elements(exponent) == 1 && exponent.rank <= x.rank && kiln_is_constant(b, exponent)) {
        const double value = kiln_read_double(b, exponent), size = fabs(value);
        const bool whole = size >= 1 && size <= 8 && size == floor(size);
        if (real ? whole || size == 0.5 : whole && value > 0) {
            const kiln_view y = whole ? multiplied_power(b, x, (int)size) : kiln_unary(b, KILN_OP_SQRT, x);
            return value < 0 ? kiln_reciprocal(b, y) : y;
        }
    }
    if (!real && !kiln_type_is_float(exponent.type)) return integer_power(b, x, exponent);
    x = kiln_real(b, x);
    return kiln_binary(b, KILN_OP_POW, x, kiln_cast(b, exponent, x.type));
}

static void lower_pow(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    kiln_output(b, 0, kiln_cast(b, power(b, kiln_widen(b, x), second_operand(b)), x.type));
}

static const kiln_op rows[] = {
    {"Abs", 1, 1, 1, lower_unary, .variant = KILN_OP_ABS},
    {"Acos", 7, 1, 1, lower_unary, .variant = KILN_OP_ACOS},
    {"Acosh", 9, 1, 1, lower_composed, .variant = ACOSH},
    {"Add", 1, 2, 2, lower_binary, .variant = KILN_OP_ADD},
    {"And", 1, 2, 2, lower_binary, .variant = KILN_OP_AND},
    {"Asin", 7, 1, 1, lower_unary, .variant = KILN_OP_ASIN},
    {"Asinh", 9, 1, 1, lower_composed, .variant = ASINH},
    {"Atan", 7, 1, 1, lower_unary, .variant = KILN_OP_ATAN},
    {"Atanh", 9, 1, 1, lower_composed, .variant = ATANH},
    {"BitShift", 11, 2, 2, lower_bit_shift},
    {"BitwiseAnd", 18, 2, 2, lower_binary, .variant = KILN_OP_AND},
    {"BitwiseNot", 18, 1, 1, lower_not},
    {"BitwiseOr", 18, 2, 2, lower_binary, .variant = KILN_OP_OR},
    {"BitwiseXor", 18, 2, 2, lower_binary, .variant = KILN_OP_XOR},
    {"Ceil", 1, 1, 1, lower_unary, .variant = KILN_OP_CEIL},
    {"Cos", 7, 1, 1, lower_unary, .variant = KILN_OP_COS},
    {"Cosh", 9, 1, 1, lower_composed, .variant = COSH},
    {"Div", 1, 2, 2, lower_binary, .variant = KILN_OP_DIV},
    {"Equal", 1, 2, 2, lower_equal},
    {"Erf", 9, 1, 1, lower_erf},
    {"Exp", 1, 1, 1, lower_unary, .variant = KILN_OP_EXP},
    {"Expm1", 29, 1, 1, lower_composed, .variant = EXPM1},
    {"Floor", 1, 1, 1, lower_unary, .variant = KILN_OP_FLOOR},
    {"Greater", 1, 2, 2, lower_swapped, .variant = KILN_OP_LESS},
    {"GreaterOrEqual", 12, 2, 2, lower_swapped, .variant = KILN_OP_LESS_EQUAL},
    {"IsInf", 10, 1, 1, lower_is_inf},
    {"IsNaN", 9, 1, 1, lower_is_nan},
    {"Less", 1, 2, 2, lower_binary, .variant = KILN_OP_LESS},
    {"LessOrEqual", 12, 2, 2, lower_binary, .variant = KILN_OP_LESS_EQUAL},
    {"Log", 1, 1, 1, lower_unary, .variant = KILN_OP_LOG},
    {"Log1p", 29, 1, 1, lower_composed, .variant = LOG1P},
    {"Max", 1, 1, KILN_ANY_COUNT, lower_variadic, .variant = KILN_OP_MAX},
    {"Mean", 1, 1, KILN_ANY_COUNT, lower_mean},
    {"Min", 1, 1, KILN_ANY_COUNT, lower_variadic, .variant = KILN_OP_MIN},
    {"Mod", 10, 2, 2, lower_mod},
    {"Mul", 1, 2, 2, lower_binary, .variant = KILN_OP_MUL},
    {"Neg", 1, 1, 1, lower_unary, .variant = KILN_OP_NEG},
    {"Not", 1, 1, 1, lower_not},
    {"Or", 1, 2, 2, lower_binary, .variant = KILN_OP_OR},
    {"Pow", 1, 2, 2, lower_pow},
    {"Reciprocal", 1, 1, 1, lower_composed, .variant = RECIPROCAL},
    {"Round", 11, 1, 1, lower_unary, .variant = KILN_OP_ROUND},
    {"Sign", 9, 1, 1, lower_unary, .variant = KILN_OP_SIGN},
    {"Sin", 7, 1, 1, lower_unary, .variant = KILN_OP_SIN},
    {"Sinh", 9, 1, 1, lower_composed, .variant = SINH},
    {"Sqrt", 1, 1, 1, lower_unary, .variant = KILN_OP_SQRT},
    {"Sub", 1, 2, 2, lower_binary, .variant = KILN_OP_SUB},
    {"Sum", 1, 1, KILN_ANY_COUNT, lower_variadic, .variant = KILN_OP_ADD},
    {"Tan", 7, 1, 1, lower_unary, .variant = KILN_OP_TAN},
    {"Where", 9, 3, 3, lower_where},
    {"Xor", 1, 2, 2, lower_binary, .variant = KILN_OP_XOR},
};
KILN_OP_FAMILY(kiln_elementwise_ops, "", rows);
