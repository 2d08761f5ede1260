#include "kernels/cpu/epilogue.h"

#include <math.h>
#include <string.h>

typedef struct kiln_planned_stage {
    kiln_stage stage; /* with no data if it reads an input */
    int binding;
    int64_t offset;
} planned_stage;

/* Whether each row is contiguous and one stride from the last. */
static bool is_matrix(const kiln_expression *e, const kiln_operand *operand) {
    for (int axis = 0; axis + 1 < e->row_rank; axis++)
        if (operand->row_strides[axis] != operand->row_strides[axis + 1] * e->row_shape[axis + 1]) return false;
    return !operand->columns && operand->column_stride == 1;
}

/* The one instruction that reads `value`, and reads it once; else -1. */
static int sole_reader(const kiln_step *step, int value) {
    int reader = -1;
    for (int i = value + 1; i < step->instruction_count; i++) {
        for (int a = 0; a < kiln_scalar_arity(step->instructions[i].op); a++) {
            if (step->instructions[i].arguments[a] != value) continue;
            if (reader >= 0) return -1;
            reader = i;
        }
    }
    return reader;
}

static int stage_kind(const kiln_instruction *reader, int value) {
    switch (reader->op) {
    case KILN_OP_ADD: return KILN_STAGE_ADD;
    case KILN_OP_MUL: return KILN_STAGE_MUL;
    case KILN_OP_MAX: return KILN_STAGE_MAX;
    case KILN_OP_MIN: return KILN_STAGE_MIN;
    case KILN_OP_PRELU: return reader->arguments[0] == value ? KILN_STAGE_PRELU : -1;
    default: return -1;
    }
}

static bool plan_load(const kiln_expression *whole, int input, planned_stage *out) {
    const kiln_operand *operand = whole->operands;
    while (operand->binding != input) operand++;
    kiln_stage *stage = &out->stage;
    if (!is_matrix(whole, operand) || stage->kind == KILN_STAGE_MAX || stage->kind == KILN_STAGE_MIN) return false;
    out->binding = input;
    out->offset = operand->offset;
    stage->column_stride = 1;
    stage->row_stride = operand->row_strides[whole->row_rank - 1];
    if (!stage->row_stride) return true;
    if (stage->kind == KILN_STAGE_PRELU) return false;
    stage->kind = stage->kind == KILN_STAGE_ADD ? KILN_STAGE_ADD_MATRIX : KILN_STAGE_MUL_MATRIX;
    return true;
}

/* `constant` is room for the stage's operand. */
static bool plan_stage(const kiln_step *step, const kiln_expression *whole, const kiln_instruction *reader, int value,
                       float *constant, planned_stage *out) {
    const int kind = stage_kind(reader, value);
    if (kind < 0) return false;
    const kiln_instruction *other = &step->instructions[reader->arguments[reader->arguments[0] == value]];
    *out = (planned_stage){.stage.kind = kind};
    if (other->type != KILN_F32 || reader->type != KILN_F32) return false;
    if (other->op == KILN_OP_LOAD)
        return step->inputs[other->arguments[0]].type == KILN_F32 && plan_load(whole, other->arguments[0], out);
    if (other->op != KILN_OP_CONSTANT || isnan(other->real)) return false;
    for (int i = 0; i < KILN_MAX_LANES; i++) constant[i] = (float)other->real;
    out->stage.data = constant;
    return true;
}

/* The one RESULT; else -1. */
static int find_result(const kiln_step *step) {
    int result = -1;
    for (int i = 0; i < step->instruction_count; i++) {
        if (step->instructions[i].op != KILN_OP_RESULT) continue;
        if (result >= 0) return -1;
        result = i;
    }
    return result;
}

kiln_status kiln_epilogue_prepare(const kiln_step *step, int64_t columns, const kiln_isa *isa, kiln_arena *arena,
                                  kiln_epilogue *out, kiln_error *err) {
    *out = (kiln_epilogue){0};
    KILN_TRY(kiln_expression_prepare(step, columns, isa, arena, &out->rest, err));
    const uint64_t live = kiln_live_instructions(step);
    planned_stage stages[KILN_MAX_STAGES];
    int value = find_result(step);
    for (int reader; value >= 0 && out->stage_count < KILN_MAX_STAGES - 1; value = reader, out->stage_count++) {
        if ((reader = sole_reader(step, value)) < 0 || !(live >> reader & 1)) break;
        float *constant = kiln_arena_allocate(arena, KILN_MAX_LANES, sizeof *constant);
        if (!constant) return kiln_out_of_memory(err);
        if (!plan_stage(step, &out->rest, &step->instructions[reader], value, constant, &stages[out->stage_count]))
            break;
    }
    if (out->stage_count) {
        kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
        memcpy(instructions, step->instructions, (size_t)step->instruction_count * sizeof *instructions);
        instructions[value] = (kiln_instruction){KILN_OP_RESULT, KILN_F32};
        kiln_step rest = *step;
        rest.instructions = instructions;
        KILN_TRY(kiln_expression_prepare(&rest, columns, isa, arena, &out->rest, err));
        if (!(out->stages = kiln_arena_copy(arena, stages, (size_t)out->stage_count, sizeof *stages)))
            return kiln_out_of_memory(err);
    }
    out->direct = value == step->instruction_count - 1 && step->output.type == KILN_F32 &&
                  is_matrix(&out->rest, &out->rest.operands[0]);
    return KILN_OK;
}

void kiln_epilogue_begin(const kiln_epilogue *epilogue, const kiln_host_call *call, kiln_rectangle r, float *tile,
                         kiln_sink *sink) {
    sink->out = tile;
    sink->row_stride = r.width;
    if (epilogue->direct) {
        const kiln_operand *output = &epilogue->rest.operands[0];
        sink->row_stride = output->row_strides[epilogue->rest.row_rank - 1];
        sink->out = (float *)call->buffers[output->binding] + output->offset + r.row * sink->row_stride + r.column;
    }
    sink->stage_count = epilogue->stage_count;
    for (int i = 0; i < epilogue->stage_count; i++) {
        const planned_stage *planned = &epilogue->stages[i];
        kiln_stage *stage = &sink->stages[i];
        *stage = planned->stage;
        if (stage->data) continue;
        stage->data = (float *)call->buffers[planned->binding] + planned->offset + r.row * stage->row_stride + r.column;
    }
}
