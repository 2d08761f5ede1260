#include "graph/program.h"

#include <stdlib.h>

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
