/* Which floats are stored in 16 bits. Arithmetic is in f32 either way, so every f16 temporary is first widened, which
 * lets the casts around it fuse away; a GPU then narrows the blocks where that saves memory traffic. */
#include "compile/passes/expr_builder.h"
#include "compile/passes/passes.h"

#include <stdlib.h>

/* Whether the block is a temporary that only steps in the mask `primitives` touch, all as `type`. */
static bool is_only_used_as(const kiln_program *program, const kiln_uses *uses, int block, kiln_type type,
                            uint32_t primitives) {
    const kiln_uses *own = &uses[block];
    if (program->blocks.items[block].role != KILN_BLOCK_TEMPORARY || !own->writer_count) return false;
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

/* The CPU stores f32 either way. */
static void allow_half_arithmetic(kiln_program *program, const kiln_target *target) {
    for (kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++)
        step->fp16_accumulation =
            (step->primitive == KILN_CONV || step->primitive == KILN_MATMUL) && !step->exact &&
            step->inputs->type == KILN_F32 &&
            (target->precision == KILN_PRECISION_FP16 || program->blocks.items[step->inputs->block].half_in_model);
}

kiln_status kiln_choose_precision(kiln_program *program, const kiln_target *target, kiln_error *err) {
    if (target->device->language == KILN_LANGUAGE_HOST) {
        if (target->device->features & KILN_FEATURE_F16_ARITHMETIC) allow_half_arithmetic(program, target);
        return KILN_OK;
    }
    const uint32_t computing = ~(1U << KILN_GATHER | 1U << KILN_SCATTER); /* those two move bits unchanged */
    kiln_uses *uses = kiln_uses_find(program);
    bool *narrowed = calloc(program->blocks.count + 1, sizeof *narrowed);
    kiln_status status = uses && narrowed ? KILN_OK : kiln_out_of_memory(err);
    for (int block = 1; !status && (size_t)block < program->blocks.count; block++) {
        narrowed[block] = (target->precision == KILN_PRECISION_FP16 || program->blocks.items[block].half_in_model) &&
                          is_only_used_as(program, uses, block, KILN_F32, computing) &&
                          is_activation(program, &uses[block], block);
        if (narrowed[block]) kiln_retype_block(program, uses, block, KILN_F16);
    }
    while (!status && widen_for_host(program, target, uses, narrowed)) continue;
    free(narrowed);
    free(uses);
    return status ? status : rewrite_expressions(program, err);
}
