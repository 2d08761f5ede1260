#include "kernels/cpu/elementwise/bytecode.h"

#include "base/math.h"
#include "kernels/cpu/elementwise/gelu.h"

#include <math.h>

typedef struct translation {
    const kiln_step *step;
    const kiln_expression *expression;
    uint8_t reads[KILN_MAX_INSTRUCTIONS]; /* of each instruction, by those that are needed */
    int values[KILN_MAX_INSTRUCTIONS];    /* the bytecode that gives each */
    struct {
        kiln_loop *loop; /* NULL unless the instruction completes a GELU */
        int argument;
    } gelus[KILN_MAX_INSTRUCTIONS];
    int count;
    kiln_bytecode *bytecodes;
} translation;

uint64_t kiln_live_instructions(const kiln_step *step) {
    uint64_t live = step->instruction_count ? (uint64_t)1 << (step->instruction_count - 1) : 0;
    for (int i = step->instruction_count - 1; i >= 0; i--)
        for (int a = 0; live >> i & 1 && a < kiln_scalar_arity(step->instructions[i].op); a++)
            live |= (uint64_t)1 << step->instructions[i].arguments[a];
    return live;
}

/* ---- From instructions to bytecode ---- */

static int add_bytecode(translation *t, kiln_bytecode next) {
    next.size = (uint8_t)kiln_type_size(next.type);
    t->bytecodes[t->count] = next;
    return t->count++;
}

static int add_loop(translation *t, int kind, kiln_type type, kiln_loop *loop, int x, int y, int z) {
    return add_bytecode(
        t, (kiln_bytecode){kind, type, .sequence_length = 3, .sequence = {{0, x}, {0, y}, {0, z}}, .loop = loop});
}

/* What a value was before it was widened for arithmetic. */
static int unwidened(const translation *t, int value) {
    const kiln_bytecode *a = &t->bytecodes[value];
    const int source = a->sequence[0].operand;
    return a->kind == KILN_BYTECODE_CONVERT && a->type == kiln_type_compute(t->bytecodes[source].type) ? source : value;
}

static int convert(translation *t, int source, kiln_type type) {
    if (t->bytecodes[source].type == type) return source;
    const kiln_isa *isa = t->expression->isa;
    const int original = unwidened(t, source);
    if (t->bytecodes[original].type == type) return original; /* which also keeps a copy's bits */
    if (isa->find_conversion(t->bytecodes[original].type, type)) source = original;
    return add_loop(t, KILN_BYTECODE_CONVERT, type, isa->find_conversion(t->bytecodes[source].type, type), source,
                    source, source);
}

static int add_load(translation *t, int input) {
    int index = 1;
    while (t->expression->operands[index].binding != input) index++;
    return add_bytecode(t, (kiln_bytecode){KILN_BYTECODE_LOAD, t->step->inputs[input].type, .operand = index});
}

static int add_constant(translation *t, const kiln_instruction *instruction) {
    kiln_bytecode fill = {KILN_BYTECODE_FILL, kiln_type_compute(instruction->type)};
    if (kiln_type_is_float(fill.type))
        kiln_store_double(&fill.constant, fill.type, 0, instruction->real);
    else
        kiln_store_int(&fill.constant, fill.type, 0, instruction->integer);
    return add_bytecode(t, fill);
}

/* Applies `op` to x and y. If x ends an in-register sequence and has no other reader, that sequence grows. */
static int extend_sequence(translation *t, kiln_arithmetic_op op, int x, bool x_is_spent, int y) {
    kiln_bytecode run = t->bytecodes[x];
    if (!x_is_spent || run.kind != KILN_BYTECODE_ARITHMETIC || run.sequence_length == KILN_MAX_ARITHMETIC)
        run = (kiln_bytecode){KILN_BYTECODE_ARITHMETIC, KILN_F32, .sequence_length = 1, .sequence = {{0, x}}};
    run.sequence[run.sequence_length++] =
        (kiln_arithmetic){op, op == KILN_ARITHMETIC_ROUND ? run.sequence[0].operand : y};
    return add_bytecode(t, run);
}

static bool is_spent_run(const translation *t, int instruction) {
    return t->reads[instruction] == 1 && t->bytecodes[t->values[instruction]].kind == KILN_BYTECODE_ARITHMETIC;
}

/* Negative if no kiln_arithmetic_op can stand for the instruction. */
static int add_arithmetic(translation *t, const kiln_instruction *instruction) {
    const int first = instruction->arguments[0], second = instruction->arguments[instruction->op != KILN_OP_ROUND];
    const int x = t->values[first], y = t->values[second];
    const kiln_instruction *right = &t->step->instructions[second];
    const bool number = right->op == KILN_OP_CONSTANT && !isnan(right->real), spent = is_spent_run(t, first);
    const bool swap = !spent && is_spent_run(t, second);
    kiln_arithmetic_op op;
    switch (instruction->op) {
    case KILN_OP_ADD: op = KILN_ARITHMETIC_ADD; break;
    case KILN_OP_SUB: op = swap ? KILN_ARITHMETIC_SUB_FROM : KILN_ARITHMETIC_SUB; break;
    case KILN_OP_MUL: op = KILN_ARITHMETIC_MUL; break;
    case KILN_OP_DIV: op = swap ? KILN_ARITHMETIC_DIV_INTO : KILN_ARITHMETIC_DIV; break;
    case KILN_OP_MAX: return number ? extend_sequence(t, KILN_ARITHMETIC_MAX, x, spent, y) : -1;
    case KILN_OP_MIN: return number ? extend_sequence(t, KILN_ARITHMETIC_MIN, x, spent, y) : -1;
    case KILN_OP_PRELU: return extend_sequence(t, KILN_ARITHMETIC_PRELU, x, spent, y);
    case KILN_OP_ROUND: return extend_sequence(t, KILN_ARITHMETIC_ROUND, x, spent, y);
    case KILN_OP_POW: /* squares and cubes are multiplications */
        if (!number || (right->real != 2 && right->real != 3)) return -1;
        const int square = extend_sequence(t, KILN_ARITHMETIC_MUL, x, false, x);
        return right->real == 2 ? square : extend_sequence(t, KILN_ARITHMETIC_MUL, square, true, x);
    default: return -1;
    }
    return swap ? extend_sequence(t, op, y, true, x) : extend_sequence(t, op, x, spent, y);
}

/* Works on bytes, if both arguments were bytes and only the low byte of the result counts. Else negative. */
static int add_on_bytes(translation *t, int index) {
    const kiln_step *step = t->step;
    const kiln_instruction *instruction = &step->instructions[index], *next = instruction + 1;
    const kiln_scalar_op op = instruction->op;
    const bool logic = op == KILN_OP_AND || op == KILN_OP_OR || op == KILN_OP_XOR;
    if (!logic && op != KILN_OP_ADD && op != KILN_OP_SUB) return -1;
    const int x = unwidened(t, t->values[instruction->arguments[0]]);
    const int y = unwidened(t, t->values[instruction->arguments[1]]);
    const kiln_type type = t->bytecodes[x].type;
    const bool narrowed = index + 1 < step->instruction_count && t->reads[index] == 1 && next->op == KILN_OP_CAST &&
                          next->type == type && next->arguments[0] == index && type != KILN_BOOL;
    if (kiln_type_size(type) != 1 || t->bytecodes[y].type != type || !(logic || narrowed)) return -1;
    const int result = add_loop(t, KILN_BYTECODE_APPLY, type, t->expression->isa->find_loop(op, KILN_U8), x, y, y);
    return convert(t, result, kiln_type_compute(type));
}

/* Negative if the function has no formula for its arguments' type. */
static int add_function(translation *t, int index) {
    const kiln_instruction *instruction = &t->step->instructions[index];
    const kiln_type type = kiln_type_compute(instruction->type);
    const int special = type == KILN_F32 ? add_arithmetic(t, instruction) : add_on_bytes(t, index);
    if (special >= 0) return special;
    int x[3];
    for (int i = 0; i < 3; i++)
        x[i] = t->values[instruction->arguments[kiln_min(i, kiln_scalar_arity(instruction->op) - 1)]];
    kiln_type arguments = t->bytecodes[x[2]].type;
    const bool is_stored = index == t->step->instruction_count - 1 && t->step->output.type == KILN_BOOL;
    kiln_loop *to_bytes = is_stored ? t->expression->isa->find_comparison(instruction->op, arguments) : NULL;
    if (to_bytes) return add_loop(t, KILN_BYTECODE_APPLY, KILN_BOOL, to_bytes, x[0], x[1], x[2]);
    if (instruction->op == KILN_OP_SELECT && t->bytecodes[x[2]].size == 4 &&
        t->bytecodes[unwidened(t, x[0])].type == KILN_BOOL) {
        x[0] = unwidened(t, x[0]);
        arguments = KILN_BOOL;
    }
    kiln_loop *loop = t->expression->isa->find_loop(instruction->op, arguments);
    return loop ? add_loop(t, KILN_BYTECODE_APPLY, type, loop, x[0], x[1], x[2]) : -1;
}

static int add_result(translation *t) {
    const kiln_step *step = t->step;
    return add_bytecode(
        t, (kiln_bytecode){KILN_BYTECODE_RESULT, step->instruction_count ? step->inputs[0].type : step->output.type});
}

static int add_instruction(translation *t, int index) {
    const kiln_instruction *instruction = &t->step->instructions[index];
    const kiln_type held = kiln_type_compute(instruction->type);
    switch (instruction->op) {
    case KILN_OP_LOAD: return convert(t, add_load(t, instruction->arguments[0]), held);
    case KILN_OP_RESULT: return add_result(t);
    case KILN_OP_CONSTANT: return add_constant(t, instruction);
    case KILN_OP_CAST: return convert(t, convert(t, t->values[instruction->arguments[0]], instruction->type), held);
    default: return add_function(t, index);
    }
}

static void note_gelu(translation *t, int argument) {
    kiln_gelu_form form;
    const int end = kiln_find_gelu(t->step, argument, &form);
    if (end < 0) return;
    t->gelus[end].loop = t->expression->isa->layers->gelu[form];
    t->gelus[end].argument = argument;
}

/* This leaves the bytecodes of its parts unread. */
static int add_gelu(translation *t, int index) {
    const int x = t->values[t->gelus[index].argument];
    return add_loop(t, KILN_BYTECODE_APPLY, KILN_F32, t->gelus[index].loop, x, x, x);
}

static kiln_status translate(translation *t, kiln_error *err) {
    const kiln_step *step = t->step;
    const uint64_t live = kiln_live_instructions(step);
    for (int i = 0; i < step->instruction_count; i++)
        for (int a = 0; live >> i & 1 && a < kiln_scalar_arity(step->instructions[i].op); a++)
            t->reads[step->instructions[i].arguments[a]]++;
    int last = step->instruction_count ? 0 : add_result(t);
    for (int i = 0; i < step->instruction_count; i++) {
        if (!(live >> i & 1)) continue;
        last = t->values[i] = t->gelus[i].loop ? add_gelu(t, i) : add_instruction(t, i);
        if (t->reads[i] > 1 && step->instructions[i].op != KILN_OP_CONSTANT) note_gelu(t, i);
        if (last < 0)
            return kiln_fail(err, KILN_UNSUPPORTED, "%s is not defined for %s",
                             kiln_scalar_name(step->instructions[i].op), kiln_type_name(step->instructions[i].type));
    }
    t->count = convert(t, last, step->output.type) + 1;
    return KILN_OK;
}

/* ---- Slots ---- */

/* Removes the bytecodes that the last one does not depend on. */
static void remove_unread(translation *t) {
    bool needed[KILN_MAX_BYTECODES] = {0};
    needed[t->count - 1] = true;
    for (int i = t->count - 1; i >= 0; i--)
        for (int a = 0; needed[i] && a < t->bytecodes[i].sequence_length; a++)
            needed[t->bytecodes[i].sequence[a].operand] = true;
    uint8_t moved[KILN_MAX_BYTECODES] = {0}, kept = 0;
    for (int i = 0; i < t->count; i++) {
        if (!needed[i]) continue;
        kiln_bytecode *bytecode = &t->bytecodes[moved[i] = kept++];
        *bytecode = t->bytecodes[i];
        for (int a = 0; a < bytecode->sequence_length; a++)
            bytecode->sequence[a].operand = moved[bytecode->sequence[a].operand];
    }
    t->count = kept;
}

static bool may_be_same_in_every_row(const translation *t, const kiln_bytecode *bytecode) {
    const kiln_expression *e = t->expression;
    if (bytecode->kind == KILN_BYTECODE_LOAD) {
        const kiln_operand *operand = &e->operands[bytecode->operand];
        /* One long row is also taken as several. */
        return (!operand->row_strides[e->row_rank - 1] && e->row_shape[e->row_rank - 1] > 1) || !operand->column_stride;
    }
    bool same = bytecode->kind != KILN_BYTECODE_RESULT;
    for (int a = 0; a < bytecode->sequence_length; a++) same &= t->bytecodes[bytecode->sequence[a].operand].kept;
    return same;
}

/* Slots are reused as early as possible, so that the expression needs few cache lines. Returns their number. */
static int assign_slots(translation *t) {
    int last_reader[KILN_MAX_BYTECODES] = {0}, busy_until[KILN_MAX_BYTECODES], slots = 0;
    for (int i = 0; i < t->count; i++) {
        kiln_bytecode *bytecode = &t->bytecodes[i];
        bytecode->kept = may_be_same_in_every_row(t, bytecode);
        bytecode->spread = i == t->count - 1;
        for (int a = 0; a < bytecode->sequence_length; a++) {
            last_reader[bytecode->sequence[a].operand] = i;
            t->bytecodes[bytecode->sequence[a].operand].spread |= bytecode->kind != KILN_BYTECODE_ARITHMETIC;
        }
    }
    for (int i = 0; i < t->count; i++) {
        kiln_bytecode *bytecode = &t->bytecodes[i];
        if (bytecode->kind == KILN_BYTECODE_FILL && !bytecode->spread) continue;
        int slot = bytecode->kept ? slots : 0;
        while (slot < slots && busy_until[slot] >= i) slot++;
        slots += slot == slots;
        bytecode->slot = (uint32_t)slot;
        busy_until[slot] = bytecode->kept ? t->count : last_reader[i];
    }
    return slots;
}

kiln_status kiln_bytecode_prepare(const kiln_step *step, kiln_arena *arena, kiln_expression *e, kiln_error *err) {
    enum { CHUNK_BYTES = 4096, CACHED_SLOTS = 5 }; /* with more slots, each is half as long */
    kiln_bytecode bytecodes[KILN_MAX_BYTECODES];
    bytecodes[0] = (kiln_bytecode){0};
    translation t = {step, e, .bytecodes = bytecodes};
    KILN_TRY(translate(&t, err));
    remove_unread(&t);
    const int slots = assign_slots(&t);
    int64_t size = sizeof(float);
    for (int i = 0; i < t.count; i++) size = kiln_max(size, bytecodes[i].size);
    const uint32_t bytes = slots > CACHED_SLOTS ? CHUNK_BYTES / 2 : CHUNK_BYTES;
    const uint32_t spacing = bytes + 2 * KILN_ALIGNMENT; /* which spreads the slots over the cache's sets */
    for (int i = 0; i < t.count; i++) bytecodes[i].slot *= spacing;
    e->chunk = bytes / size;
    e->workspace_bytes = (size_t)slots * spacing;
    e->bytecode_count = t.count;
    e->bytecodes = kiln_arena_copy(arena, bytecodes, (size_t)t.count, sizeof *bytecodes);
    return e->bytecodes ? KILN_OK : kiln_out_of_memory(err);
}
