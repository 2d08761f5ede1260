#include "kernels/cpu/elementwise/bytecode.h"

#include "base/math.h"

#include <math.h>

typedef struct translation {
    const kiln_step *step;
    const kiln_expression *expression;
    uint8_t reads[KILN_MAX_INSTRUCTIONS]; /* of each instruction, by those that are needed */
    int values[KILN_MAX_INSTRUCTIONS];    /* the action that gives each */
    int count;
    kiln_action *actions;
} translation;

uint64_t kiln_live_instructions(const kiln_step *step) {
    uint64_t live = step->instruction_count ? (uint64_t)1 << (step->instruction_count - 1) : 0;
    for (int i = step->instruction_count - 1; i >= 0; i--)
        for (int a = 0; live >> i & 1 && a < kiln_scalar_arity(step->instructions[i].op); a++)
            live |= (uint64_t)1 << step->instructions[i].arguments[a];
    return live;
}

/* ---- From instructions to actions ---- */

static int add_action(translation *t, kiln_action next) {
    next.size = (uint8_t)kiln_type_size(next.type);
    t->actions[t->count] = next;
    return t->count++;
}

static int add_loop(translation *t, int kind, kiln_type type, kiln_loop *loop, int x, int y, int z) {
    return add_action(t, (kiln_action){kind, type, .link_count = 3, .links = {{0, x}, {0, y}, {0, z}}, .loop = loop});
}

/* What a value was before it was widened for arithmetic. */
static int unwidened(const translation *t, int value) {
    const kiln_action *a = &t->actions[value];
    const int source = a->links[0].operand;
    return a->kind == KILN_ACTION_CONVERT && a->type == kiln_type_compute(t->actions[source].type) ? source : value;
}

static int convert(translation *t, int source, kiln_type type) {
    if (t->actions[source].type == type) return source;
    const kiln_isa *isa = t->expression->isa;
    const int original = unwidened(t, source);
    if (t->actions[original].type == type) return original; /* which also keeps a copy's bits */
    if (isa->find_conversion(t->actions[original].type, type)) source = original;
    return add_loop(t, KILN_ACTION_CONVERT, type, isa->find_conversion(t->actions[source].type, type), source, source,
                    source);
}

static int add_load(translation *t, int input) {
    int index = 1;
    while (t->expression->operands[index].binding != input) index++;
    return add_action(t, (kiln_action){KILN_ACTION_LOAD, t->step->inputs[input].type, .operand = index});
}

static int add_constant(translation *t, const kiln_instruction *instruction) {
    kiln_action fill = {KILN_ACTION_FILL, kiln_type_compute(instruction->type)};
    if (kiln_type_is_float(fill.type))
        kiln_store_double(&fill.constant, fill.type, 0, instruction->real);
    else
        kiln_store_int(&fill.constant, fill.type, 0, instruction->integer);
    return add_action(t, fill);
}

/* Applies `op` to x and y. If nothing else needs x, and it ends a run, the run grows. */
static int add_link(translation *t, kiln_link_op op, int x, bool x_is_spent, int y) {
    kiln_action run = t->actions[x];
    if (!x_is_spent || run.kind != KILN_ACTION_ARITHMETIC || run.link_count == KILN_MAX_LINKS)
        run = (kiln_action){KILN_ACTION_ARITHMETIC, KILN_F32, .link_count = 1, .links = {{0, x}}};
    run.links[run.link_count++] = (kiln_link){op, op == KILN_LINK_ROUND ? run.links[0].operand : y};
    return add_action(t, run);
}

static bool is_spent_run(const translation *t, int instruction) {
    return t->reads[instruction] == 1 && t->actions[t->values[instruction]].kind == KILN_ACTION_ARITHMETIC;
}

/* Negative if no link can stand for the instruction. */
static int add_arithmetic(translation *t, const kiln_instruction *instruction) {
    const int first = instruction->arguments[0], second = instruction->arguments[instruction->op != KILN_OP_ROUND];
    const int x = t->values[first], y = t->values[second];
    const kiln_instruction *right = &t->step->instructions[second];
    const bool number = right->op == KILN_OP_CONSTANT && !isnan(right->real), spent = is_spent_run(t, first);
    const bool swap = !spent && is_spent_run(t, second);
    kiln_link_op op;
    switch (instruction->op) {
    case KILN_OP_ADD: op = KILN_LINK_ADD; break;
    case KILN_OP_SUB: op = swap ? KILN_LINK_SUB_FROM : KILN_LINK_SUB; break;
    case KILN_OP_MUL: op = KILN_LINK_MUL; break;
    case KILN_OP_DIV: op = swap ? KILN_LINK_DIV_INTO : KILN_LINK_DIV; break;
    case KILN_OP_MAX: return number ? add_link(t, KILN_LINK_MAX, x, spent, y) : -1;
    case KILN_OP_MIN: return number ? add_link(t, KILN_LINK_MIN, x, spent, y) : -1;
    case KILN_OP_PRELU: return add_link(t, KILN_LINK_PRELU, x, spent, y);
    case KILN_OP_ROUND: return add_link(t, KILN_LINK_ROUND, x, spent, y);
    case KILN_OP_POW: /* squares and cubes are products */
        if (!number || (right->real != 2 && right->real != 3)) return -1;
        const int square = add_link(t, KILN_LINK_MUL, x, false, x);
        return right->real == 2 ? square : add_link(t, KILN_LINK_MUL, square, true, x);
    default: return -1;
    }
    return swap ? add_link(t, op, y, true, x) : add_link(t, op, x, spent, y);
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
    const kiln_type type = t->actions[x].type;
    const bool narrowed = index + 1 < step->instruction_count && t->reads[index] == 1 && next->op == KILN_OP_CAST &&
                          next->type == type && next->arguments[0] == index && type != KILN_BOOL;
    if (kiln_type_size(type) != 1 || t->actions[y].type != type || !(logic || narrowed)) return -1;
    const int result = add_loop(t, KILN_ACTION_APPLY, type, t->expression->isa->find_loop(op, KILN_U8), x, y, y);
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
    kiln_type arguments = t->actions[x[2]].type;
    const bool is_stored = index == t->step->instruction_count - 1 && t->step->output.type == KILN_BOOL;
    kiln_loop *to_bytes = is_stored ? t->expression->isa->find_comparison(instruction->op, arguments) : NULL;
    if (to_bytes) return add_loop(t, KILN_ACTION_APPLY, KILN_BOOL, to_bytes, x[0], x[1], x[2]);
    if (instruction->op == KILN_OP_SELECT && t->actions[x[2]].size == 4 &&
        t->actions[unwidened(t, x[0])].type == KILN_BOOL) {
        x[0] = unwidened(t, x[0]);
        arguments = KILN_BOOL;
    }
    kiln_loop *loop = t->expression->isa->find_loop(instruction->op, arguments);
    return loop ? add_loop(t, KILN_ACTION_APPLY, type, loop, x[0], x[1], x[2]) : -1;
}

static int add_result(translation *t) {
    const kiln_step *step = t->step;
    return add_action(
        t, (kiln_action){KILN_ACTION_RESULT, step->instruction_count ? step->inputs[0].type : step->output.type});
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

static kiln_status translate(translation *t, kiln_error *err) {
    const kiln_step *step = t->step;
    const uint64_t live = kiln_live_instructions(step);
    for (int i = 0; i < step->instruction_count; i++)
        for (int a = 0; live >> i & 1 && a < kiln_scalar_arity(step->instructions[i].op); a++)
            t->reads[step->instructions[i].arguments[a]]++;
    int last = step->instruction_count ? 0 : add_result(t);
    for (int i = 0; i < step->instruction_count; i++) {
        if (!(live >> i & 1)) continue;
        last = t->values[i] = add_instruction(t, i);
        if (last < 0)
            return kiln_fail(err, KILN_UNSUPPORTED, "%s is not defined for %s",
                             kiln_scalar_name(step->instructions[i].op), kiln_type_name(step->instructions[i].type));
    }
    t->count = convert(t, last, step->output.type) + 1;
    return KILN_OK;
}

/* ---- Slots ---- */

/* Closes up the list over the actions that the last one does not depend on. */
static void remove_unread(translation *t) {
    bool needed[KILN_MAX_ACTIONS] = {0};
    needed[t->count - 1] = true;
    for (int i = t->count - 1; i >= 0; i--)
        for (int a = 0; needed[i] && a < t->actions[i].link_count; a++) needed[t->actions[i].links[a].operand] = true;
    uint8_t moved[KILN_MAX_ACTIONS] = {0}, kept = 0;
    for (int i = 0; i < t->count; i++) {
        if (!needed[i]) continue;
        kiln_action *action = &t->actions[moved[i] = kept++];
        *action = t->actions[i];
        for (int a = 0; a < action->link_count; a++) action->links[a].operand = moved[action->links[a].operand];
    }
    t->count = kept;
}

static bool may_be_same_in_every_row(const translation *t, const kiln_action *action) {
    const kiln_expression *e = t->expression;
    if (action->kind == KILN_ACTION_LOAD) {
        const kiln_operand *operand = &e->operands[action->operand];
        /* One long row is also taken as several. */
        return (!operand->row_strides[e->row_rank - 1] && e->row_shape[e->row_rank - 1] > 1) || !operand->column_stride;
    }
    bool same = action->kind != KILN_ACTION_RESULT;
    for (int a = 0; a < action->link_count; a++) same &= t->actions[action->links[a].operand].kept;
    return same;
}

/* Slots are used again as soon as may be, so that few lines of the cache serve the whole expression. Returns how many.
 */
static int assign_slots(translation *t) {
    int last_reader[KILN_MAX_ACTIONS] = {0}, busy_until[KILN_MAX_ACTIONS], slots = 0;
    for (int i = 0; i < t->count; i++) {
        kiln_action *action = &t->actions[i];
        action->kept = may_be_same_in_every_row(t, action);
        action->spread = i == t->count - 1;
        for (int a = 0; a < action->link_count; a++) {
            last_reader[action->links[a].operand] = i;
            t->actions[action->links[a].operand].spread |= action->kind != KILN_ACTION_ARITHMETIC;
        }
    }
    for (int i = 0; i < t->count; i++) {
        kiln_action *action = &t->actions[i];
        if (action->kind == KILN_ACTION_FILL && !action->spread) continue;
        int slot = action->kept ? slots : 0;
        while (slot < slots && busy_until[slot] >= i) slot++;
        slots += slot == slots;
        action->slot = (uint32_t)slot;
        busy_until[slot] = action->kept ? t->count : last_reader[i];
    }
    return slots;
}

kiln_status kiln_actions_prepare(const kiln_step *step, kiln_arena *arena, kiln_expression *e, kiln_error *err) {
    enum { CHUNK_BYTES = 4096, CACHED_SLOTS = 5 }; /* with more slots, each is half as long */
    kiln_action actions[KILN_MAX_ACTIONS];
    actions[0] = (kiln_action){0};
    translation t = {step, e, .actions = actions};
    KILN_TRY(translate(&t, err));
    remove_unread(&t);
    const int slots = assign_slots(&t);
    int64_t size = sizeof(float);
    for (int i = 0; i < t.count; i++) size = kiln_max(size, actions[i].size);
    const uint32_t bytes = slots > CACHED_SLOTS ? CHUNK_BYTES / 2 : CHUNK_BYTES;
    const uint32_t spacing = bytes + 2 * KILN_ALIGNMENT; /* which spreads the slots over the cache's sets */
    for (int i = 0; i < t.count; i++) actions[i].slot *= spacing;
    e->chunk = bytes / size;
    e->workspace_bytes = (size_t)slots * spacing;
    e->action_count = t.count;
    e->actions = kiln_arena_copy(arena, actions, (size_t)t.count, sizeof *actions);
    return e->actions ? KILN_OK : kiln_out_of_memory(err);
}
