#include "graph/program.h"

#include <stdlib.h>

void kiln_program_free(kiln_program *program) {
    for (size_t i = 0; i < program->tensors.count; i++) kiln_tensor_release(program->tensors.items[i]);
    free(program->tensors.items);
    free(program->blocks.items);
    free(program->steps.items);
    kiln_arena_free(&program->arena);
    *program = (kiln_program){0};
}
