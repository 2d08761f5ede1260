/* The primitive program: steps over blocks of memory, for inputs of known shapes. */
#pragma once

#include "graph/step.h"

typedef enum kiln_block_role {
    KILN_BLOCK_TEMPORARY,
    KILN_BLOCK_INPUT,
    KILN_BLOCK_OUTPUT,
    KILN_BLOCK_CONSTANT, /* given, or computed from constants alone */
} kiln_block_role;

/* Each element is written once, before any step reads it, unless the block is `mutated`. */
typedef struct kiln_block {
    kiln_block_role role;
    size_t bytes;
    bool mutated;                             /* a scatter writes over it */
    bool half_in_model;                       /* f32 here, but f16 in the model */
    const void *data;                         /* a constant's contents, once they are known */
    kiln_hash identity;                       /* stands for a constant's contents, known or not */
    struct kiln_concatenation *concatenation; /* the latest one that began with this block */
} kiln_block;

/* A zeroed program is empty. */
typedef struct kiln_program {
    kiln_arena arena;
    KILN_ARRAY_OF(kiln_block) blocks; /* block 0 is not used */
    KILN_ARRAY_OF(kiln_step) steps;
    KILN_ARRAY_OF(kiln_tensor *) tensors; /* references that keep constants' contents alive */
} kiln_program;

void kiln_program_free(kiln_program *program);
