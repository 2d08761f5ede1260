#include "compile/passes/expr_builder.h"

#include <string.h>

void kiln_draft_begin(kiln_draft *draft, const kiln_step *step, int input_limit) {
    *draft = (kiln_draft){.input_limit = input_limit < KILN_MAX_INPUTS ? input_limit : KILN_MAX_INPUTS,
                          .operand_count = step->operand_count,
                          .input_count = step->operand_count};
    for (int i = 0; i < step->operand_count; i++) draft->inputs[i] = step->inputs[i];
}

static bool same_instruction(const kiln_instruction *a, const kiln_instruction *b) {
    return a->op == b->op && a->type == b->type && !memcmp(a->arguments, b->arguments, sizeof a->arguments) &&
           a->integer == b->integer;
}

int kiln_draft_add(kiln_draft *draft, kiln_instruction instruction) {
    if (draft->overflowed) return 0;
    if (instruction.op == KILN_OP_CAST && draft->instructions[instruction.arguments[0]].type == instruction.type)
        return instruction.arguments[0];
    for (int i = 0; i < draft->instruction_count; i++)
        if (same_instruction(&draft->instructions[i], &instruction)) return i;
    draft->overflowed = draft->instruction_count == KILN_MAX_INSTRUCTIONS;
    if (draft->overflowed) return 0;
    draft->instructions[draft->instruction_count] = instruction;
    return draft->instruction_count++;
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

static int add_load(kiln_draft *draft, const kiln_program *program, const kiln_view *view) {
    const kiln_block *block = &program->blocks.items[view->block];
    if (block->role == KILN_BLOCK_CONSTANT && kiln_view_end(view) - kiln_view_begin(view) == 1)
        return kiln_draft_add(draft, literal(block->data, view));
    int input = draft->operand_count;
    while (input < draft->input_count && !kiln_view_equal(&draft->inputs[input], view)) input++;
    draft->overflowed |= input >= draft->input_limit;
    if (draft->overflowed) return 0;
    if (input == draft->input_count) draft->inputs[draft->input_count++] = *view;
    return kiln_draft_add(draft, (kiln_instruction){KILN_OP_LOAD, view->type, {input}});
}

int kiln_draft_add_expression(kiln_draft *draft, const kiln_program *program, const kiln_step *step,
                              const kiln_view *views, const int *values) {
    int moved[KILN_MAX_INSTRUCTIONS], last = 0;
    for (int i = 0; i < step->instruction_count; i++) {
        kiln_instruction instruction = step->instructions[i];
        const int input = instruction.arguments[0];
        if (instruction.op == KILN_OP_LOAD) {
            last = values && values[input] >= 0 ? values[input] : add_load(draft, program, &views[input]);
        } else {
            for (int a = 0; a < kiln_scalar_arity(instruction.op); a++)
                instruction.arguments[a] = moved[instruction.arguments[a]];
            last = kiln_draft_add(draft, instruction);
        }
        moved[i] = last;
    }
    return last;
}

/* Two instructions are kept free: a cast may be added on commit, and again after a change of precision. */
bool kiln_draft_fits(const kiln_draft *draft) {
    return !draft->overflowed && draft->instruction_count <= KILN_MAX_INSTRUCTIONS - 2;
}

kiln_status kiln_draft_commit(kiln_draft *draft, kiln_program *program, kiln_step *step, kiln_error *err) {
    const int last = draft->instruction_count - 1;
    if (step->output.type != KILN_F16 || draft->instructions[last].type != KILN_F32)
        kiln_draft_add(draft, (kiln_instruction){KILN_OP_CAST, step->output.type, {last}});
    /* The step's lists are written over where they are long enough. */
    if (draft->input_count > step->input_count)
        step->inputs = kiln_arena_allocate(&program->arena, (size_t)draft->input_count, sizeof *step->inputs);
    if (draft->instruction_count > step->instruction_count)
        step->instructions =
            kiln_arena_allocate(&program->arena, (size_t)draft->instruction_count, sizeof *step->instructions);
    if (!step->inputs || !step->instructions) return kiln_out_of_memory(err);
    step->input_count = draft->input_count;
    step->instruction_count = draft->instruction_count;
    memcpy(step->inputs, draft->inputs, (size_t)step->input_count * sizeof *step->inputs);
    memcpy(step->instructions, draft->instructions, (size_t)step->instruction_count * sizeof *step->instructions);
    return KILN_OK;
}

kiln_status kiln_rewrite_expression(kiln_program *program, kiln_step *step, kiln_error *err) {
    if (!step->instruction_count) return KILN_OK;
    kiln_draft draft;
    kiln_draft_begin(&draft, step, KILN_MAX_INPUTS);
    kiln_draft_add_expression(&draft, program, step, step->inputs, NULL);
    return kiln_draft_commit(&draft, program, step, err);
}
