#include "kernels/cpu/gemm/epilogue.h"

#include "kernels/cpu/elementwise/gelu.h"
#include "kernels/cpu/elementwise/readers.h"

#include <math.h>
#include <string.h>

typedef struct kiln_planned_op {
    kiln_epilogue_op post_op; /* but for its data: the input at `binding` if it has a column stride, else `constant` */
    int binding;
    int64_t offset;
    float constant[KILN_MAX_LANES];
} planned_op;

static int op_kind(const kiln_instruction *reader, int value) {
    switch (reader->op) {
    case KILN_OP_ADD: return KILN_EPILOGUE_ADD;
    case KILN_OP_MUL: return KILN_EPILOGUE_MUL;
    case KILN_OP_MAX: return KILN_EPILOGUE_MAX;
    case KILN_OP_MIN: return KILN_EPILOGUE_MIN;
    case KILN_OP_PRELU: return reader->arguments[0] == value ? KILN_EPILOGUE_PRELU : -1;
    case KILN_OP_DIV: return reader->arguments[0] == value ? KILN_EPILOGUE_DIV : -1;
    case KILN_OP_SUB: return reader->arguments[0] == value ? KILN_EPILOGUE_ADD : -1; /* of a constant */
    default: return -1;
    }
}

static bool plan_load(const kiln_expression *whole, int input, planned_op *out) {
    const kiln_operand *operand = kiln_operand_of(whole, input);
    kiln_epilogue_op *post_op = &out->post_op;
    if (!kiln_is_matrix(whole, operand) || post_op->kind == KILN_EPILOGUE_MAX || post_op->kind == KILN_EPILOGUE_MIN)
        return false;
    out->binding = input;
    out->offset = operand->offset;
    post_op->column_stride = 1;
    post_op->row_stride = operand->row_strides[whole->row_rank - 1];
    if (!post_op->row_stride) return true;
    if (post_op->kind != KILN_EPILOGUE_ADD && post_op->kind != KILN_EPILOGUE_MUL) return false;
    post_op->kind = post_op->kind == KILN_EPILOGUE_ADD ? KILN_EPILOGUE_ADD_MATRIX : KILN_EPILOGUE_MUL_MATRIX;
    return true;
}

/* The operations so far, and the range of their result unless it is NaN. */
typedef struct match {
    const kiln_step *step;
    const kiln_expression *whole;
    int value, count; /* the instruction that the last operation stands for */
    planned_op ops[KILN_MAX_EPILOGUE_OPS];
    float low, high;
    bool rounded;
} match;

/* Quantising ends with a cast to a narrow integer, and dequantising begins with a cast back. For an integer that was
 * clamped to the type's range, the pair changes nothing but NaN. Returns the second cast, or -1. */
static int harmless_casts(const match *c, int first) {
    const kiln_instruction *instructions = c->step->instructions;
    const kiln_type type = instructions[first].type;
    const int second = kiln_sole_reader(c->step, first);
    if (second < 0 || instructions[second].op != KILN_OP_CAST || instructions[second].type != KILN_F32) return -1;
    if (!kiln_type_is_integer(type) || !c->rounded) return -1;
    const float count = ldexpf(1, kiln_type_bits(type)), lowest = kiln_type_is_signed(type) ? -count / 2 : 0;
    return c->low >= lowest && c->high < lowest + count ? second : -1;
}

static void note_effect(match *c, const kiln_epilogue_op *post_op, float number) {
    const bool whole_number = !post_op->column_stride && rintf(number) == number;
    if (post_op->kind == KILN_EPILOGUE_MAX || post_op->kind == KILN_EPILOGUE_MIN) {
        c->low = post_op->kind == KILN_EPILOGUE_MAX ? fmaxf(c->low, number) : fminf(c->low, number);
        c->high = post_op->kind == KILN_EPILOGUE_MAX ? fmaxf(c->high, number) : fminf(c->high, number);
        c->rounded &= whole_number;
        return;
    }
    c->low = post_op->kind == KILN_EPILOGUE_ROUND ? rintf(c->low) : -INFINITY;
    c->high = post_op->kind == KILN_EPILOGUE_ROUND ? rintf(c->high) : INFINITY;
    c->rounded =
        post_op->kind == KILN_EPILOGUE_ROUND || (c->rounded && post_op->kind == KILN_EPILOGUE_ADD && whole_number);
}

/* Plans an operation for a binary instruction. `number` receives the other argument, if that is a constant. */
static bool plan_binary(const match *c, const kiln_instruction *reader, float *number, planned_op *out) {
    const int kind = op_kind(reader, c->value);
    if (kind < 0) return false;
    const kiln_instruction *other = &c->step->instructions[reader->arguments[reader->arguments[0] == c->value]];
    out->post_op.kind = kind;
    if (other->type != KILN_F32) return false;
    if (other->op == KILN_OP_LOAD && reader->op != KILN_OP_SUB) {
        return c->step->inputs[other->arguments[0]].type == KILN_F32 && plan_load(c->whole, other->arguments[0], out);
    }
    if (other->op != KILN_OP_CONSTANT) return false;
    *number = (float)(reader->op == KILN_OP_SUB ? -other->real : other->real);
    return !isnan(*number);
}

/* Adds an operation, with `number` in every lane of its operand if it reads no input. */
static bool append(match *c, planned_op next, float number, int value) {
    if (c->count == KILN_MAX_EPILOGUE_OPS - 2) return false;
    for (int i = 0; i < KILN_MAX_LANES; i++) next.constant[i] = number;
    note_effect(c, &next.post_op, number);
    c->ops[c->count++] = next;
    c->value = value;
    return true;
}

/* Adds an operation for `reader`, if one can stand for it. */
static bool extend(match *c, int reader) {
    if (reader < 0) return false;
    const kiln_instruction *instruction = &c->step->instructions[reader];
    planned_op next = {0};
    float number = 0;
    if (instruction->op == KILN_OP_ROUND) {
        next.post_op.kind = KILN_EPILOGUE_ROUND;
    } else if (instruction->op == KILN_OP_CAST) {
        next.post_op.kind = KILN_EPILOGUE_NAN_TO_ZERO;
        reader = harmless_casts(c, reader);
    } else if (!plan_binary(c, instruction, &number, &next)) {
        return false;
    }
    return reader >= 0 && append(c, next, number, reader);
}

/* Folds `reader` into the constants of a sigmoid or swish on `value`, if it scales, shifts or clamps it by a
 * constant. */
static bool widen_gate(const kiln_step *step, int reader, int value, float *gate) {
    if (reader < 0 || kiln_scalar_arity(step->instructions[reader].op) != 2) return false;
    const kiln_instruction *instruction = &step->instructions[reader];
    const kiln_instruction *other = &step->instructions[instruction->arguments[instruction->arguments[0] == value]];
    if (other->op != KILN_OP_CONSTANT || other->type != KILN_F32 || !(fabs(other->real) < 1e6)) return false;
    const bool bounded = gate[KILN_GATE_LOW] > -INFINITY || gate[KILN_GATE_HIGH] < INFINITY;
    float number = (float)(instruction->op == KILN_OP_SUB ? -other->real : other->real);
    switch (op_kind(instruction, value)) {
    case KILN_EPILOGUE_DIV: number = 1 / number; /* fall through */
    case KILN_EPILOGUE_MUL:
        if (!(number > 1e-6F && number < 1e6F)) return false;
        for (int i = 0; i <= KILN_GATE_HIGH; i++) gate[i] *= number;
        return true;
    case KILN_EPILOGUE_ADD:
        if (!bounded) gate[KILN_GATE_SHIFT] += number;
        return !bounded;
    case KILN_EPILOGUE_MAX:
        for (int i = KILN_GATE_LOW; i <= KILN_GATE_HIGH; i++) gate[i] = fmaxf(gate[i], number);
        return true;
    case KILN_EPILOGUE_MIN:
        for (int i = KILN_GATE_LOW; i <= KILN_GATE_HIGH; i++) gate[i] = fminf(gate[i], number);
        return true;
    default: return false;
    }
}

static bool is_scaling(const kiln_step *step, int index) {
    return index >= 0 && (step->instructions[index].op == KILN_OP_MUL || step->instructions[index].op == KILN_OP_DIV);
}

/* Adds one operation for a GELU, a sigmoid, a swish or a hard swish, however the model spells it. */
static bool extend_with_gate(match *c) {
    const kiln_step *step = c->step;
    kiln_gelu_form form;
    const int gelu = kiln_find_gelu(step, c->value, &form);
    if (gelu >= 0) return append(c, (planned_op){.post_op.kind = KILN_EPILOGUE_GELU + form}, 0, gelu);
    const uint64_t readers = kiln_readers_of(step, c->value);
    const int count = __builtin_popcountll(readers);
    if (count < 1 || count > 2) return false;
    float gate[] = {1, 0, -INFINITY, INFINITY};
    int value = c->value, reader = __builtin_ctzll(readers), kind = KILN_EPILOGUE_HARD_SWISH;
    for (; widen_gate(step, reader, value, gate); reader = kiln_sole_reader(step, value)) value = reader;
    if (reader >= 0 && step->instructions[reader].op == KILN_OP_SIGMOID) {
        if (gate[KILN_GATE_LOW] > -INFINITY || gate[KILN_GATE_HIGH] < INFINITY) return false;
        kind = count == 2 ? KILN_EPILOGUE_SWISH : KILN_EPILOGUE_SIGMOID;
        reader = kiln_sole_reader(step, value = reader);
    }
    if (kind != KILN_EPILOGUE_SIGMOID) {
        if (count != 2 || reader != 63 - __builtin_clzll(readers) || step->instructions[reader].op != KILN_OP_MUL)
            return false;
        reader = kiln_sole_reader(step, value = reader);
    }
    if (kind == KILN_EPILOGUE_HARD_SWISH && !step->exact && is_scaling(step, reader) &&
        widen_gate(step, reader, value, gate))
        value = reader;
    if (!append(c, (planned_op){.post_op.kind = kind}, 0, value)) return false;
    memcpy(c->ops[c->count - 1].constant, gate, sizeof gate);
    return true;
}

/* Merges each clamp into the operation before it. `constants` outlives the epilogue. */
static void join_bounds(kiln_epilogue *epilogue, const match *c, float *constants) {
    for (int i = 0; i < c->count; i++) {
        const enum kiln_epilogue_op_kind kind = c->ops[i].post_op.kind;
        const kiln_epilogue_op *last = epilogue->op_count ? &epilogue->ops[epilogue->op_count - 1].post_op : NULL;
        const bool joins =
            last && !last->high && (kind == KILN_EPILOGUE_MIN || (kind == KILN_EPILOGUE_MAX && !last->low));
        if (!joins) epilogue->ops[epilogue->op_count++] = c->ops[i];
        kiln_epilogue_op *post_op = &epilogue->ops[epilogue->op_count - 1].post_op;
        constants[i] = c->ops[i].constant[0];
        if (kind == KILN_EPILOGUE_MAX) post_op->low = &constants[i];
        if (kind == KILN_EPILOGUE_MIN) post_op->high = &constants[i];
    }
}

kiln_status kiln_epilogue_prepare(const kiln_step *step, int64_t columns, const kiln_isa *isa, kiln_arena *arena,
                                  kiln_epilogue *out, kiln_error *err) {
    *out = (kiln_epilogue){0};
    KILN_TRY(kiln_expression_prepare(step, columns, isa, arena, &out->rest, err));
    match c = {step, &out->rest, kiln_find_result(step), .low = -INFINITY, .high = INFINITY};
    for (bool grew = c.value >= 0; grew;) grew = extend(&c, kiln_sole_reader(step, c.value)) || extend_with_gate(&c);
    if (c.count) {
        kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
        memcpy(instructions, step->instructions, (size_t)step->instruction_count * sizeof *instructions);
        instructions[c.value] = (kiln_instruction){KILN_OP_RESULT, KILN_F32};
        kiln_step rest = *step;
        rest.instructions = instructions;
        KILN_TRY(kiln_expression_prepare(&rest, columns, isa, arena, &out->rest, err));
        float *constants = kiln_arena_allocate(arena, (size_t)c.count, sizeof *constants);
        out->ops = kiln_arena_allocate(arena, (size_t)c.count, sizeof *out->ops);
        if (!constants || !out->ops) return kiln_out_of_memory(err);
        join_bounds(out, &c, constants);
    }
    out->direct = c.value == step->instruction_count - 1 && step->output.type == KILN_F32 &&
                  kiln_is_matrix(&out->rest, &out->rest.operands[0]);
    return KILN_OK;
}

void kiln_epilogue_begin(const kiln_epilogue *epilogue, const kiln_cpu_arguments *call, kiln_rectangle r, float *tile,
                         kiln_tile_epilogue *post) {
    post->out = tile;
    post->row_stride = r.width;
    if (epilogue->direct) {
        const kiln_operand *output = &epilogue->rest.operands[0];
        post->row_stride = output->row_strides[epilogue->rest.row_rank - 1];
        post->out = (float *)call->buffers[output->binding] + output->offset + r.row * post->row_stride + r.column;
    }
    post->op_count = epilogue->op_count;
    for (int i = 0; i < epilogue->op_count; i++) {
        const planned_op *planned = &epilogue->ops[i];
        kiln_epilogue_op *post_op = &post->ops[i];
        *post_op = planned->post_op;
        post_op->data = planned->constant;
        if (!post_op->column_stride) continue;
        post_op->data =
            (float *)call->buffers[planned->binding] + planned->offset + r.row * post_op->row_stride + r.column;
    }
}
