#include "compile/passes/expr_builder.h"

#include <string.h>

void kiln_expr_builder_begin(kiln_expr_builder *expr, const kiln_step *step, int input_limit) {
    *expr = (kiln_expr_builder){.input_limit = input_limit < KILN_MAX_INPUTS ? input_limit : KILN_MAX_INPUTS,
                                .operand_count = step->operand_count,
                                .input_count = step->operand_count};
    for (int i = 0; i < step->operand_count; i++) expr->inputs[i] = step->inputs[i];
}

static bool same_instruction(const kiln_instruction *a, const kiln_instruction *b) {
    return a->op == b->op && a->type == b->type && !memcmp(a->arguments, b->arguments, sizeof a->arguments) &&
           a->integer == b->integer;
}

int kiln_expr_builder_add(kiln_expr_builder *expr, kiln_instruction instruction) {
    if (expr->overflowed) return 0;
    if (instruction.op == KILN_OP_CAST && expr->instructions[instruction.arguments[0]].type == instruction.type)
        return instruction.arguments[0];
    for (int i = 0; i < expr->instruction_count; i++)
        if (same_instruction(&expr->instructions[i], &instruction)) return i;
    expr->overflowed = expr->instruction_count == KILN_MAX_INSTRUCTIONS;
    if (expr->overflowed) return 0;
    expr->instructions[expr->instruction_count] = instruction;
    return expr->instruction_count++;
}

/* f16 constants are widened, as f16 arithmetic is. */
static kiln_instruction literal(const void *data, const kiln_view *view) {
    kiln_instruction constant = {KILN_OP_CONSTANT, view->type == KILN_F16 ? KILN_F32 : view->type};
    const size_t size = kiln_type_size(view->type);
    max_align_t element; /* `data` may be misaligned */
    memcpy(&element, (const char *)data + view->offset * (int64_t)size, size);
    if (kiln_type_is_float(view->type))
        constant.real = kiln_load_double(&element, view->type, 0);
    else
        constant.integer = kiln_load_int(&element, view->type, 0);
    return constant;
}

static int add_load(kiln_expr_builder *expr, const kiln_program *program, const kiln_view *view) {
    const kiln_block *block = &program->blocks.items[view->block];
    if (block->role == KILN_BLOCK_CONSTANT && block->data && kiln_view_end(view) - kiln_view_begin(view) == 1)
        return kiln_expr_builder_add(expr, literal(block->data, view));
    int input = expr->operand_count;
    while (input < expr->input_count && !kiln_view_equal(&expr->inputs[input], view)) input++;
    expr->overflowed |= input >= expr->input_limit;
    if (expr->overflowed) return 0;
    if (input == expr->input_count) expr->inputs[expr->input_count++] = *view;
    return kiln_expr_builder_add(expr, (kiln_instruction){KILN_OP_LOAD, view->type, {input}});
}

int kiln_expr_builder_add_expression(kiln_expr_builder *expr, const kiln_program *program, const kiln_step *step,
                                     const kiln_view *views, const int *values) {
    int moved[KILN_MAX_INSTRUCTIONS], last = 0;
    for (int i = 0; i < step->instruction_count; i++) {
        kiln_instruction instruction = step->instructions[i];
        const int input = instruction.arguments[0];
        if (instruction.op == KILN_OP_LOAD) {
            last = values && values[input] >= 0 ? values[input] : add_load(expr, program, &views[input]);
        } else {
            for (int a = 0; a < kiln_scalar_arity(instruction.op); a++)
                instruction.arguments[a] = moved[instruction.arguments[a]];
            last = kiln_expr_builder_add(expr, instruction);
        }
        moved[i] = last;
    }
    return last;
}

/* Two instructions are kept free: a cast may be added on commit, and again after a change of precision. */
bool kiln_expr_builder_fits(const kiln_expr_builder *expr) {
    return !expr->overflowed && expr->instruction_count <= KILN_MAX_INSTRUCTIONS - 2;
}

kiln_status kiln_expr_builder_commit(kiln_expr_builder *expr, kiln_program *program, kiln_step *step, kiln_error *err) {
    const int last = expr->instruction_count - 1;
    if (step->output.type != KILN_F16 || expr->instructions[last].type != KILN_F32)
        kiln_expr_builder_add(expr, (kiln_instruction){KILN_OP_CAST, step->output.type, {last}});
    /* The step's lists are written over where they are long enough. */
    if (expr->input_count > step->input_count)
        step->inputs = kiln_arena_allocate(&program->arena, (size_t)expr->input_count, sizeof *step->inputs);
    if (expr->instruction_count > step->instruction_count)
        step->instructions =
            kiln_arena_allocate(&program->arena, (size_t)expr->instruction_count, sizeof *step->instructions);
    if (!step->inputs || !step->instructions) return kiln_out_of_memory(err);
    step->input_count = expr->input_count;
    step->instruction_count = expr->instruction_count;
    memcpy(step->inputs, expr->inputs, (size_t)step->input_count * sizeof *step->inputs);
    memcpy(step->instructions, expr->instructions, (size_t)step->instruction_count * sizeof *step->instructions);
    return KILN_OK;
}

kiln_status kiln_rewrite_expression(kiln_program *program, kiln_step *step, kiln_error *err) {
    if (!step->instruction_count) return KILN_OK;
    kiln_expr_builder expr;
    kiln_expr_builder_begin(&expr, step, KILN_MAX_INPUTS);
    kiln_expr_builder_add_expression(&expr, program, step, step->inputs, NULL);
    return kiln_expr_builder_commit(&expr, program, step, err);
}
