/* Each elementwise function becomes a map of its own; a pass fuses them. */
#include "ir/builder_state.h"

/* The argument whose layout the result should follow: the latest that is variable and spans the most. */
static kiln_view layout_pattern(const kiln_builder *b, const kiln_view *arguments, int count) {
    int best = 0;
    int64_t best_span = -1;
    for (int i = 0; i < count; i++) {
        int64_t span = 1;
        for (int axis = 0; axis < arguments[i].rank; axis++)
            if (arguments[i].stride[axis]) span *= arguments[i].shape[axis];
        span = 2 * span + !kiln_is_constant(b, arguments[i]);
        if (span > best_span || (span == best_span && arguments[i].block > arguments[best].block)) {
            best = i;
            best_span = span;
        }
    }
    return arguments[best];
}

/* Applies `op`, whose value has the type `computed`, and stores it as `type`. KILN_OP_LOAD applies nothing. */
static kiln_view apply(kiln_builder *b, kiln_scalar_op op, kiln_view *arguments, int count, kiln_type computed,
                       kiln_type type) {
    kiln_ints shape = KILN_NO_INTS;
    for (int i = 0; i < count; i++) {
        kiln_require(b, arguments[i].block, "an input is missing");
        shape = kiln_common_shape(b, shape, KILN_SHAPE_OF(arguments[i]));
    }
    kiln_instruction code[5] = {0};
    kiln_instruction operation = {.op = op, .type = computed};
    int length = 0;
    for (; length < count; length++) {
        arguments[length] = kiln_broadcast(b, arguments[length], shape);
        code[length] = (kiln_instruction){KILN_OP_LOAD, kiln_type_storage(arguments[length].type), {length}};
        operation.arguments[length] = length;
    }
    if (op != KILN_OP_LOAD) code[length++] = operation;
    /* Narrow integers wrap after each operation. f16 may keep its extra precision until it is stored. */
    const kiln_type stored = kiln_type_storage(type);
    if (computed != stored && stored != KILN_F16) {
        code[length] = (kiln_instruction){KILN_OP_CAST, stored, {length - 1}};
        length++;
    }
    const kiln_view result = kiln_new_like(b, type, shape, layout_pattern(b, arguments, count));
    kiln_emit(b, (kiln_step){.primitive = KILN_MAP,
                             .input_count = count,
                             .inputs = arguments,
                             .output = result,
                             .instruction_count = length,
                             .instructions = code});
    return result;
}

static bool can_compute(kiln_type type) { return type && kiln_type_storage(type) == type; }

static kiln_view apply_function(kiln_builder *b, kiln_scalar_op op, kiln_view *arguments, int count) {
    const kiln_type type = arguments[0].type, computed = kiln_type_compute(type);
    if (!can_compute(type) || !kiln_scalar_formula(op, computed))
        kiln_unsupported(b, "%s is not defined for %s", kiln_scalar_name(op), kiln_type_name(type));
    if (op == KILN_OP_LESS || op == KILN_OP_LESS_EQUAL || op == KILN_OP_EQUAL)
        return apply(b, op, arguments, count, KILN_BOOL, KILN_BOOL);
    return apply(b, op, arguments, count, computed, type);
}

kiln_view kiln_unary(kiln_builder *b, kiln_scalar_op op, kiln_view x) { return apply_function(b, op, &x, 1); }

kiln_view kiln_binary(kiln_builder *b, kiln_scalar_op op, kiln_view x, kiln_view y) {
    kiln_require_one_type(b, x, y);
    return apply_function(b, op, (kiln_view[]){x, y}, 2);
}

kiln_view kiln_binary_scalar(kiln_builder *b, kiln_scalar_op op, kiln_view x, double y) {
    return kiln_binary(b, op, x, kiln_scalar(b, x.type, y));
}

kiln_view kiln_select(kiln_builder *b, kiln_view condition, kiln_view if_true, kiln_view if_false) {
    kiln_require(b, condition.type == KILN_BOOL, "the condition is %s, not bool", kiln_type_name(condition.type));
    kiln_require_one_type(b, if_true, if_false);
    const kiln_type type = if_true.type;
    return apply(b, KILN_OP_SELECT, (kiln_view[]){condition, if_true, if_false}, 3,
                 type == KILN_F16 ? KILN_F32 : kiln_type_storage(type), type);
}

kiln_view kiln_round_to(kiln_builder *b, kiln_view x, kiln_type type) {
    if (x.type == type) return x;
    if (!can_compute(type) || !(can_compute(x.type) || kiln_type_is_integer(x.type)))
        kiln_unsupported(b, "%s cannot be converted to %s here", kiln_type_name(x.type), kiln_type_name(type));
    return apply(b, KILN_OP_CAST, &x, 1, type, type);
}

kiln_view kiln_cast(kiln_builder *b, kiln_view x, kiln_type type) {
    if (x.type != KILN_F32 || type != KILN_F16) return kiln_round_to(b, x, type);
    return apply(b, KILN_OP_LOAD, &x, 1, KILN_F32, KILN_F16);
}

kiln_view kiln_widen(kiln_builder *b, kiln_view x) {
    kiln_require(b, x.block, "an input is missing");
    kiln_require(b, x.type != KILN_STRING, "expected numbers, not strings");
    const kiln_view wide = kiln_cast(b, x, kiln_type_compute(x.type));
    if (x.type == KILN_F16) kiln_block_of(b, wide)->half_in_model = true;
    return wide;
}

kiln_view kiln_narrow(kiln_builder *b, kiln_view x, kiln_type type) {
    if (type == KILN_F16) kiln_block_of(b, x)->half_in_model = true;
    return kiln_cast(b, x, type);
}
