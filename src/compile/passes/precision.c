/* Which floats are stored in 16 bits. Arithmetic is in f32 either way, so every f16 temporary is first widened, which
 * lets the casts around it fuse away; a GPU then narrows the blocks where that saves memory traffic. */
#include "compile/passes/expr_builder.h"
#include "compile/passes/passes.h"

#include <stdlib.h>

/* Whether the block is an intermediate result, and only steps in the mask `primitives` touch it, all as `type`. */
static bool is_only_used_as(const kiln_program *program, const kiln_uses *uses, int block, kiln_type type,
                            uint32_t primitives) {
    const kiln_uses *own = &uses[block];
    if (program->blocks.items[block].role == KILN_BLOCK_OUTPUT || !own->writer_count) return false;
    for (int use = 0; use < own->reader_count + own->writer_count; use++) {
        const kiln_step *step = &program->steps.items[own->readers[use]];
        if (!(primitives >> step->primitive & 1)) return false;
        for (int i = 0; i <= step->input_count; i++)
            if (kiln_step_view(step, i)->block == block && kiln_step_view(step, i)->type != type) return false;
    }
    return true;
}

static kiln_status rewrite_expressions(kiln_program *program, kiln_error *err) {
    for (size_t i = 0; i < program->steps.count; i++)
        KILN_TRY(kiln_rewrite_expression(program, &program->steps.items[i], err));
    return KILN_OK;
}

static bool is_unfolded_half(const kiln_program *program, const kiln_step *step, const bool *needed) {
    const kiln_block *block = &program->blocks.items[step->output.block];
    return !kiln_step_is_removed(step) && step->output.type == KILN_F16 && block->role == KILN_BLOCK_CONSTANT &&
           !block->data && !needed[step->output.block];
}

kiln_status kiln_widen_folded(kiln_program *program, const bool *needed, kiln_error *err) {
    kiln_uses *uses = NULL;
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < program->steps.count && !status; i++) {
        const int block = program->steps.items[i].output.block;
        if (!is_unfolded_half(program, &program->steps.items[i], needed)) continue;
        if (!uses && !(uses = kiln_uses_find(program))) return kiln_out_of_memory(err);
        if (!is_only_used_as(program, uses, block, KILN_F16, 1U << KILN_MAP)) continue;
        kiln_retype_block(program, uses, block, KILN_F32);
        for (int use = 0; use < uses[block].reader_count + uses[block].writer_count && !status; use++)
            status = kiln_rewrite_expression(program, &program->steps.items[uses[block].readers[use]], err);
    }
    free(uses);
    return status;
}

kiln_status kiln_simplify(kiln_program *program, const kiln_target *target, kiln_error *err) {
    (void)target;
    kiln_uses *uses = kiln_uses_find(program);
    if (!uses) return kiln_out_of_memory(err);
    for (int block = 1; (size_t)block < program->blocks.count; block++) {
        if (!is_only_used_as(program, uses, block, KILN_F16, 1U << KILN_MAP)) continue;
        kiln_retype_block(program, uses, block, KILN_F32);
        program->blocks.items[block].half_in_model = true;
    }
    free(uses);
    return rewrite_expressions(program, err);
}

static bool is_heavy(const kiln_step *step) {
    if (step->exact) return false;
    return step->primitive == KILN_CONV || step->primitive == KILN_MATMUL || step->primitive == KILN_ATTENTION ||
           step->primitive == KILN_WINDOW;
}

/* The statistics of a norm may be taken by pooling or by a convolution, and their terms pass fp16's range. */
static bool ends_with_power(const kiln_step *step) {
    if (!step->instruction_count) return false;
    const kiln_instruction *last = &step->instructions[step->instruction_count - 1];
    return last->op == KILN_OP_POW || last->op == KILN_OP_EXP ||
           (last->op == KILN_OP_MUL && last->arguments[0] == last->arguments[1]);
}

static bool holds_powers(const kiln_program *program, const kiln_uses *own) {
    for (int i = 0; i < own->writer_count; i++)
        if (ends_with_power(&program->steps.items[own->writers[i]])) return true;
    return false;
}

/* Whether the block holds powers, or their sums. */
static bool needs_range(const kiln_program *program, const kiln_uses *uses, int block) {
    for (int i = 0; i < uses[block].writer_count; i++) {
        const kiln_step *writer = &program->steps.items[uses[block].writers[i]];
        for (int input = 0; input < writer->operand_count; input++)
            if (holds_powers(program, &uses[writer->inputs[input].block])) return true;
    }
    return holds_powers(program, &uses[block]);
}

/* Other floats may be positions, squares or masks, which fp16 would spoil. */
static bool is_activation(const kiln_program *program, const kiln_uses *own, int block) {
    enum { MASK = 3 };
    for (int i = 0; i < own->writer_count; i++)
        if (is_heavy(&program->steps.items[own->writers[i]])) return true;
    for (int i = 0; i < own->reader_count; i++) {
        const kiln_step *reader = &program->steps.items[own->readers[i]];
        for (int input = 0; is_heavy(reader) && input < reader->operand_count && input < MASK; input++)
            if (reader->inputs[input].block == block) return true;
    }
    return false;
}

/* The host takes f32, so a step that will run there gets its blocks back. Returns whether any changed. */
static bool widen_for_host(kiln_program *program, const kiln_target *target, const kiln_uses *uses, bool *narrowed) {
    bool changed = false;
    for (const kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++) {
        bool touched = false;
        for (int i = 0; i <= step->input_count; i++) touched |= narrowed[kiln_step_view(step, i)->block];
        if (!touched || kiln_device_runs(target->device, step)) continue;
        for (int i = 0; i <= step->input_count; i++) {
            const int block = kiln_step_view(step, i)->block;
            if (narrowed[block]) kiln_retype_block(program, uses, block, KILN_F32);
            narrowed[block] = false;
        }
        changed = true;
    }
    return changed;
}

static kiln_multiplication multiplication_of(const kiln_program *program, const kiln_target *target,
                                             const kiln_uses *uses, const kiln_step *step) {
    if (!is_heavy(step) || step->primitive == KILN_WINDOW || step->inputs->type != KILN_F32 ||
        needs_range(program, uses, step->inputs->block))
        return KILN_MULTIPLY_F32;
    if (target->precision == KILN_PRECISION_FP16) return KILN_MULTIPLY_16_BIT;
    const bool in_f16 = program->blocks.items[step->inputs->block].half_in_model;
    return in_f16 && target->device->features & KILN_FEATURE_F16_ARITHMETIC ? KILN_MULTIPLY_F16 : KILN_MULTIPLY_F32;
}

/* Points the view at an f32 copy of its constant block. */
static kiln_status widen_constant(kiln_program *program, kiln_view *view, kiln_error *err) {
    const kiln_block *half = &program->blocks.items[view->block];
    const size_t count = half->bytes / kiln_type_size(KILN_F16);
    KILN_TRY(kiln_program_spend(program, 3 * (double)half->bytes, 0, err));
    const uint16_t *aligned = kiln_arena_copy(&program->arena, half->data, count, sizeof *aligned);
    float *data = kiln_arena_allocate(&program->arena, count, sizeof *data);
    if (!aligned || !data) return kiln_out_of_memory(err);
    kiln_convert(aligned, KILN_F16, data, KILN_F32, count);
    kiln_block wide = {KILN_BLOCK_CONSTANT, count * sizeof *data, .data = data, .identity = half->identity};
    kiln_hash_add_text(&wide.identity, "widened");
    view->block = (int)program->blocks.count;
    view->type = KILN_F32;
    return KILN_APPEND(program->blocks, wide) ? KILN_OK : kiln_out_of_memory(err);
}

/* An epilogue stays in the CPU's registers only if its biases and scales are f32. */
static kiln_status widen_epilogue_constants(kiln_program *program, kiln_error *err) {
    enum { MOST_BYTES = 32 * 1024 };
    for (kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++) {
        bool changed = false;
        for (int i = step->operand_count; kiln_primitive_takes_epilogue(step->primitive) && i < step->input_count;
             i++) {
            const kiln_block *block = &program->blocks.items[step->inputs[i].block];
            if (step->inputs[i].type != KILN_F16 || block->role != KILN_BLOCK_CONSTANT || !block->data ||
                block->varies || block->bytes > MOST_BYTES)
                continue;
            KILN_TRY(widen_constant(program, &step->inputs[i], err));
            changed = true;
        }
        if (changed) KILN_TRY(kiln_rewrite_expression(program, step, err));
    }
    return KILN_OK;
}

/* The CPU's kernels take f32 either way. */
static kiln_status allow_half_arithmetic(kiln_program *program, const kiln_target *target, kiln_error *err) {
    if (target->precision != KILN_PRECISION_FP16 && !(target->device->features & KILN_FEATURE_F16_ARITHMETIC))
        return KILN_OK;
    kiln_uses *uses = kiln_uses_find(program);
    if (!uses) return kiln_out_of_memory(err);
    for (kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++)
        step->multiplication = multiplication_of(program, target, uses, step);
    free(uses);
    return KILN_OK;
}

kiln_status kiln_choose_precision(kiln_program *program, const kiln_target *target, kiln_error *err) {
    if (target->device->language == KILN_LANGUAGE_HOST) {
        KILN_TRY(widen_epilogue_constants(program, err));
        return allow_half_arithmetic(program, target, err);
    }
    const uint32_t computing = ~(1U << KILN_GATHER | 1U << KILN_SCATTER); /* those two move bits unchanged */
    kiln_uses *uses = kiln_uses_find(program);
    bool *narrowed = calloc(program->blocks.count + 1, sizeof *narrowed);
    kiln_status status = uses && narrowed ? KILN_OK : kiln_out_of_memory(err);
    for (int block = 1; !status && (size_t)block < program->blocks.count; block++) {
        narrowed[block] = (target->precision == KILN_PRECISION_FP16 || program->blocks.items[block].half_in_model) &&
                          is_only_used_as(program, uses, block, KILN_F32, computing) &&
                          is_activation(program, &uses[block], block) && !needs_range(program, uses, block);
        if (narrowed[block]) kiln_retype_block(program, uses, block, KILN_F16);
    }
    while (!status && widen_for_host(program, target, uses, narrowed)) continue;
    free(narrowed);
    free(uses);
    return status ? status : rewrite_expressions(program, err);
}
