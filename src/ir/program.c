#include "ir/program.h"

#include "base/limits.h"

#include <stdlib.h>

kiln_status kiln_program_spend(kiln_program *program, double bytes, double operations, kiln_error *err) {
    const double most_bytes = kiln_planning_bytes_limit(program->given_bytes);
    const double most_operations = kiln_planning_operations_limit(program->given_bytes);
    if (program->cancelled && atomic_load_explicit(program->cancelled, memory_order_relaxed))
        return kiln_fail(err, KILN_CANCELLED, "the run was cancelled");
    program->filled_bytes += bytes;
    program->operations += operations;
    if (program->filled_bytes > most_bytes)
        return kiln_fail(err, KILN_UNSUPPORTED, "planning would fill over %.0f MiB, the limit for a model of this size",
                         most_bytes / 0x1p20);
    if (program->operations > most_operations)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "planning would take over %.0f billion operations, the limit for a model of this size",
                         most_operations / 1e9);
    return KILN_OK;
}

double kiln_program_spent(const kiln_program *program) {
    enum { OPERATIONS_PER_BYTE = 4 };
    return (OPERATIONS_PER_BYTE * program->filled_bytes + program->operations) /
           kiln_planning_operations_limit(program->given_bytes);
}

int kiln_program_add_window(kiln_program *program, int whole, size_t start, size_t bytes) {
    const kiln_block of = program->blocks.items[whole];
    kiln_block window = {.role = of.role, .bytes = bytes < of.bytes - start ? bytes : of.bytes - start};
    if (of.role == KILN_BLOCK_CONSTANT) {
        window.data = (const char *)of.data + start;
        window.holder = of.holder;
        window.identity = of.identity;
        kiln_hash_add_int(&window.identity, (int64_t)start);
    } else {
        window.whole = whole;
        window.start = start;
    }
    if (program->blocks.count > INT32_MAX || !KILN_APPEND(program->blocks, window)) return 0;
    if (window.holder) kiln_tensor_retain(window.holder);
    return (int)program->blocks.count - 1;
}

kiln_step *kiln_program_take_steps(kiln_program *program, size_t *count) {
    kiln_step *steps = program->steps.items;
    *count = program->steps.count;
    program->steps.items = NULL;
    program->steps.count = program->steps.capacity = 0;
    return steps;
}

void kiln_block_forget(kiln_block *block) {
    kiln_tensor_release(block->holder);
    block->holder = NULL;
    block->data = NULL;
}

void kiln_program_free(kiln_program *program) {
    for (size_t i = 0; i < program->blocks.count; i++) kiln_block_forget(&program->blocks.items[i]);
    free(program->blocks.items);
    free(program->steps.items);
    kiln_arena_free(&program->arena);
    *program = (kiln_program){0};
}
