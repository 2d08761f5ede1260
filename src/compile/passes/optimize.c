/* The order of the passes, and the steps before and after them. */
#include "compile/passes/fold.h"
#include "compile/passes/patterns.h"
#include "ir/builder.h"

#include <stdlib.h>

void kiln_remove_unneeded(kiln_program *program, bool *needed) {
    for (size_t i = program->steps.count; i--;) {
        kiln_step *step = &program->steps.items[i];
        const kiln_block_role role = program->blocks.items[step->output.block].role;
        if (role == KILN_BLOCK_CONSTANT) continue;
        if (role != KILN_BLOCK_OUTPUT && !needed[step->output.block]) step->output.block = 0;
        for (int input = 0; !kiln_step_is_removed(step) && input < step->input_count; input++)
            needed[step->inputs[input].block] = true;
    }
}

/* Computes the constants that are needed at run time, and lets go of the rest. */
static kiln_status fold_needed(kiln_program *program, kiln_loader *host, const bool *needed, kiln_error *err) {
    kiln_indices wanted = {0};
    kiln_status status = KILN_OK;
    for (size_t i = 1; i < program->blocks.count && !status; i++)
        if (needed[i] && program->blocks.items[i].role == KILN_BLOCK_CONSTANT && !KILN_APPEND(wanted, i))
            status = kiln_out_of_memory(err);
    if (!status) status = kiln_fold(program, host, wanted.items, wanted.count, false, err);
    for (size_t i = 1; i < program->blocks.count; i++)
        if (!needed[i] || program->blocks.items[i].role != KILN_BLOCK_CONSTANT)
            kiln_block_forget(&program->blocks.items[i]);
    free(wanted.items);
    return status;
}

/* Computes the constants that a pass has added, from block `first` on. */
static kiln_status fold_added(kiln_program *program, kiln_loader *host, size_t first, kiln_error *err) {
    for (size_t i = first; i < program->blocks.count; i++)
        if (program->blocks.items[i].role == KILN_BLOCK_CONSTANT && program->blocks.items[i].writers)
            KILN_TRY(kiln_fold(program, host, &i, 1, true, err));
    return KILN_OK;
}

/* Closes up the list over removed steps and folded ones. */
static void compact(kiln_program *program) {
    size_t kept = 0;
    for (size_t i = 0; i < program->steps.count; i++) {
        kiln_step *step = &program->steps.items[i];
        if (kiln_step_is_removed(step) || program->blocks.items[step->output.block].role == KILN_BLOCK_CONSTANT)
            continue;
        step->constant_inputs = kiln_constant_inputs(program, step);
        program->steps.items[kept++] = *step;
    }
    program->steps.count = kept;
}

/* Kernels do least index arithmetic with the fewest axes. */
static kiln_status join_axes(kiln_program *program, const kiln_target *target, kiln_error *err) {
    (void)target;
    (void)err;
    for (kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++) {
        kiln_view *views[KILN_MAX_INPUTS + 1] = {&step->output}, *input = step->inputs;
        const int count = step->input_count + 1;
        for (int i = 1; i < count; i++) views[i] = &step->inputs[i - 1];
        switch (step->primitive) {
        case KILN_MAP:
        case KILN_GATHER: kiln_views_simplify(views, count); break;
        case KILN_SCATTER: kiln_views_join_axes(views, count, 0, input->rank); break;
        case KILN_NORMALIZE:
        case KILN_SCAN:
        case KILN_SORT: kiln_views_join_axes(views, count, 0, input->rank - 1); break;
        case KILN_REDUCE:
            if (kiln_extent(*input, step->output.rank, input->rank) > 1)
                kiln_views_join_axes(&input, 1, step->output.rank, input->rank);
            kiln_views_join_axes(views, count, 0, step->output.rank);
            break;
        default: break;
        }
    }
    return KILN_OK;
}

static const struct {
    kiln_pass *run;
    kiln_optimization least; /* the lowest level that has it */
} passes[] = {
    {kiln_divide_large_weights, KILN_OPTIMIZE_NONE},
    {kiln_simplify, KILN_OPTIMIZE_NONE},
    {kiln_remove_copies, KILN_OPTIMIZE_NO_FUSION},
    {kiln_find_normalizations, KILN_OPTIMIZE_ALL},
    {kiln_fuse_maps, KILN_OPTIMIZE_ALL},
    {kiln_find_attention, KILN_OPTIMIZE_ALL},
    {kiln_fuse_epilogues, KILN_OPTIMIZE_ALL},
    {kiln_stack_convolutions, KILN_OPTIMIZE_ALL},
    {join_axes, KILN_OPTIMIZE_NONE},
    {kiln_reduce_lines_first, KILN_OPTIMIZE_ALL},
    {kiln_choose_precision, KILN_OPTIMIZE_NONE},
    {kiln_shorten_activations, KILN_OPTIMIZE_ALL},
    {kiln_pad_channels, KILN_OPTIMIZE_ALL},
    {kiln_tile_for_cache, KILN_OPTIMIZE_ALL},
    {kiln_cut_into_bands, KILN_OPTIMIZE_NONE},
};

kiln_status kiln_optimize(kiln_program *program, const kiln_target *target, kiln_loader *host, kiln_error *err) {
    bool *needed = calloc(program->blocks.count + 1, sizeof *needed);
    if (!needed) return kiln_out_of_memory(err);
    kiln_remove_unneeded(program, needed);
    kiln_status status = kiln_widen_folded(program, needed, err);
    if (!status) status = fold_needed(program, host, needed, err);
    free(needed);
    if (status) return status;
    compact(program);
    for (size_t i = 0; i < KILN_COUNT(passes); i++) {
        if (target->optimization > passes[i].least) continue;
        const size_t old_blocks = program->blocks.count;
        KILN_TRY(passes[i].run(program, target, err));
        KILN_TRY(fold_added(program, host, old_blocks, err));
        compact(program);
    }
    return KILN_OK;
}
