#include "kernels/cpu/quantized/lookup_table.h"

#include <string.h>

/* The step's expression up to `last`, in `instructions`, with a load of input 0 in place of `given`. */
static kiln_step cut(const kiln_step *step, int given, int last, kiln_instruction *instructions) {
    memcpy(instructions, step->instructions, (size_t)step->instruction_count * sizeof *instructions);
    instructions[given] = (kiln_instruction){KILN_OP_LOAD, instructions[given].type};
    return (kiln_step){KILN_MAP, .instruction_count = last + 1, .instructions = instructions};
}

static bool spans_table(const kiln_step *step, int from, int to) {
    kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
    const kiln_step after = cut(step, to, step->instruction_count - 1, instructions);
    if (kiln_live_instructions(&after) >> from & 1) return false;
    const kiln_step within = cut(step, from, to, instructions);
    const uint64_t live = kiln_live_instructions(&within);
    for (int i = 0; i < to; i++)
        if (live >> i & 1 && i != from && (instructions[i].op == KILN_OP_LOAD || instructions[i].op == KILN_OP_RESULT))
            return false;
    return live >> from & 1;
}

int kiln_lookup_table_end(const kiln_step *step, int from) {
    for (int to = step->instruction_count - 1; to > from; to--)
        if (kiln_is_quantized(step->instructions[to].type) && spans_table(step, from, to)) return to;
    return -1;
}

kiln_status kiln_lookup_table_fill(const kiln_step *step, int from, int to, const kiln_isa *isa, uint8_t *entries,
                                   kiln_error *err) {
    kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
    kiln_step map = cut(step, from, to, instructions);
    kiln_view input = kiln_view_dense(1, instructions[from].type, 1, (int64_t[]){KILN_INT8});
    map.output = kiln_view_dense(2, instructions[to].type, 1, input.shape);
    map.inputs = &input;
    map.input_count = 1;
    uint8_t quantized[KILN_INT8];
    for (int i = 0; i < KILN_INT8; i++) quantized[i] = (uint8_t)i;
    kiln_arena arena = {0};
    kiln_expression e;
    kiln_cpu_arguments call = {.buffers = (void *[]){quantized, entries}};
    kiln_status status = kiln_expression_prepare(&map, 0, isa, &arena, &e, err);
    if (!status && !(call.workspace = kiln_arena_allocate(&arena, e.workspace_bytes, 1)))
        status = kiln_out_of_memory(err);
    if (!status) kiln_expression_run(&e, &call, (kiln_rectangle){0, 1, 0, KILN_INT8}, NULL, 0);
    kiln_arena_free(&arena);
    return status;
}
