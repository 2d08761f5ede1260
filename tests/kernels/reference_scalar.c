/* The reference for expressions. */
#include "kernels/reference.h"

#include <math.h>

test_number test_load(const void *block, kiln_type type, int64_t element) {
    if (kiln_type_is_float(type)) return (test_number){.real = kiln_load_double(block, type, element)};
    return (test_number){.integer = kiln_load_int(block, type, element)};
}

test_number test_narrow(test_number number, kiln_type type) {
    uint64_t stored;
    if (kiln_type_is_float(type))
        kiln_store_double(&stored, type, 0, number.real);
    else
        kiln_store_int(&stored, type, 0, number.integer);
    test_number narrow = test_load(&stored, type, 0);
    narrow.error = number.error;
    return narrow;
}

static test_number cast(test_number x, kiln_type from, kiln_type to) {
    if (!kiln_type_is_float(from))
        x.real = from == KILN_U64 ? (double)(uint64_t)x.integer : (double)x.integer;
    else if (!kiln_type_is_float(to))
        x.integer = to == KILN_BOOL ? x.real != 0 : (int64_t)x.real;
    return test_narrow(x, to);
}

static double float_function(kiln_scalar_op op, double a, double b) {
    static double (*const library[KILN_OP_COUNT])(double) = {
        [KILN_OP_ABS] = fabs,  [KILN_OP_FLOOR] = floor, [KILN_OP_CEIL] = ceil, [KILN_OP_ROUND] = nearbyint,
        [KILN_OP_SQRT] = sqrt, [KILN_OP_EXP] = exp,     [KILN_OP_LOG] = log,   [KILN_OP_SIN] = sin,
        [KILN_OP_COS] = cos,   [KILN_OP_TAN] = tan,     [KILN_OP_ASIN] = asin, [KILN_OP_ACOS] = acos,
        [KILN_OP_ATAN] = atan, [KILN_OP_TANH] = tanh,   [KILN_OP_ERF] = erf};
    switch (op) {
    case KILN_OP_NEG: return -a;
    case KILN_OP_SIGN: return isnan(a) || a == 0 ? a : copysign(1, a);
    case KILN_OP_SIGMOID: return 1 / (1 + exp(-a));
    case KILN_OP_ADD: return a + b;
    case KILN_OP_SUB: return a - b;
    case KILN_OP_MUL: return a * b;
    case KILN_OP_DIV: return a / b;
    case KILN_OP_REM: return fmod(a, b);
    case KILN_OP_POW: return pow(a, b);
    case KILN_OP_MIN: return isunordered(a, b) ? NAN : fmin(a, b);
    case KILN_OP_MAX: return isunordered(a, b) ? NAN : fmax(a, b);
    case KILN_OP_PRELU: return a < 0 ? a * b : a;
    default: return library[op](a);
    }
}

/* How far a kernel's function may be from the true value: a tenth of what the conformance suite allows. */
static double function_error(kiln_scalar_op op, kiln_type type, double value) {
    const double unit = type == KILN_F64 ? 1e-15 : 5e-7;
    if (!isfinite(value)) return 0;
    if ((op >= KILN_OP_EXP && op <= KILN_OP_SIGMOID) || op == KILN_OP_POW) return unit * (200 * fabs(value) + 2);
    if ((op >= KILN_OP_ADD && op <= KILN_OP_REM) || op == KILN_OP_SQRT || op == KILN_OP_PRELU)
        return unit * fabs(value) + 2e-38; /* a subnormal result may be flushed */
    return 0;
}

/* GPUs promise nothing where a function's range has to be reduced from far away. */
static bool beyond_gpus(kiln_scalar_op op, double a, double b) {
    if (op == KILN_OP_REM) return isfinite(a) && b != 0 && fabs(a / b) > 1e6;
    return op >= KILN_OP_SIN && op <= KILN_OP_TAN && isfinite(a) && fabs(a) > 1e3;
}

static int64_t signed_function(kiln_scalar_op op, int64_t a, int64_t b, uint64_t bits) {
    const uint64_t negated = 0 - (uint64_t)a;
    switch (op) {
    case KILN_OP_ABS: return a < 0 ? (int64_t)negated : a;
    case KILN_OP_SIGN: return (a > 0) - (a < 0);
    case KILN_OP_DIV: return b == 0 ? 0 : b == -1 ? (int64_t)negated : a / b;
    case KILN_OP_REM: return b == 0 || b == -1 ? 0 : a % b;
    case KILN_OP_PRELU: return a < 0 ? (int64_t)((uint64_t)a * (uint64_t)b) : a;
    default: return a >> ((uint64_t)b < bits ? b : 63);
    }
}

static uint64_t unsigned_function(kiln_scalar_op op, uint64_t a, uint64_t b, uint64_t bits) {
    switch (op) {
    case KILN_OP_SIGN: return a != 0;
    case KILN_OP_DIV: return b ? a / b : 0;
    case KILN_OP_REM: return b ? a % b : 0;
    case KILN_OP_SHIFT_RIGHT: return b < bits ? a >> b : 0;
    default: return a;
    }
}

static int64_t integer_function(kiln_scalar_op op, kiln_type type, int64_t a, int64_t b) {
    const uint64_t x = (uint64_t)a, y = (uint64_t)b, bits = 8 * kiln_type_size(type);
    const bool less = kiln_type_is_signed(type) ? a < b : x < y;
    switch (op) {
    case KILN_OP_NEG: return (int64_t)(0 - x);
    case KILN_OP_ADD: return (int64_t)(x + y);
    case KILN_OP_SUB: return (int64_t)(x - y);
    case KILN_OP_MUL: return (int64_t)(x * y);
    case KILN_OP_MIN: return less ? a : b;
    case KILN_OP_MAX: return less ? b : a;
    case KILN_OP_AND: return a & b;
    case KILN_OP_OR: return a | b;
    case KILN_OP_XOR: return a ^ b;
    case KILN_OP_SHIFT_LEFT: return y < bits ? (int64_t)(x << y) : 0;
    case KILN_OP_LESS: return less;
    case KILN_OP_LESS_EQUAL: return less || a == b;
    case KILN_OP_EQUAL: return a == b;
    default:
        return kiln_type_is_signed(type) ? signed_function(op, a, b, bits) : (int64_t)unsigned_function(op, x, y, bits);
    }
}

static test_number apply(kiln_scalar_op op, kiln_type type, test_number a, test_number b, bool on_gpu) {
    if (!kiln_type_is_float(type))
        return test_narrow((test_number){.integer = integer_function(op, type, a.integer, b.integer)}, type);
    if (op == KILN_OP_LESS) return (test_number){.integer = a.real < b.real};
    if (op == KILN_OP_LESS_EQUAL) return (test_number){.integer = a.real <= b.real};
    if (op == KILN_OP_EQUAL) return (test_number){.integer = a.real == b.real};
    test_number value = test_narrow((test_number){.real = float_function(op, a.real, b.real)}, type);
    const double inherited = op == KILN_OP_MUL && a.error + b.error > 0
                                 ? a.error * fabs(b.real) + b.error * fabs(a.real)
                                 : a.error + b.error;
    value.error = inherited + function_error(op, type, value.real);
    if (on_gpu && beyond_gpus(op, a.real, b.real)) value.error = INFINITY;
    return value;
}

test_number test_evaluate(const kiln_step *step, void *const *blocks, bool on_gpu, int64_t index, test_number result) {
    test_number values[KILN_MAX_INSTRUCTIONS];
    for (int i = 0; i < step->instruction_count; i++) {
        const kiln_instruction *in = &step->instructions[i];
        const uint8_t *at = in->arguments;
        switch (in->op) {
        case KILN_OP_LOAD:
            values[i] = test_load(blocks[*at], step->inputs[*at].type, kiln_view_locate(&step->inputs[*at], index));
            break;
        case KILN_OP_RESULT: values[i] = result; break;
        case KILN_OP_CONSTANT:
            values[i] = kiln_type_is_float(in->type) ? (test_number){in->real} : (test_number){.integer = in->integer};
            values[i] = test_narrow(values[i], kiln_type_compute(in->type));
            break;
        case KILN_OP_CAST: values[i] = cast(values[*at], step->instructions[*at].type, in->type); break;
        case KILN_OP_SELECT: values[i] = values[values[*at].integer ? at[1] : at[2]]; break;
        default:
            values[i] = apply(in->op, kiln_type_compute(step->instructions[*at].type), values[*at],
                              kiln_scalar_arity(in->op) == 2 ? values[at[1]] : (test_number){0}, on_gpu);
        }
    }
    return step->instruction_count ? values[step->instruction_count - 1] : result;
}
