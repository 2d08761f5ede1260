/* The primitive program: steps over blocks of memory, for inputs of known shapes. */
#pragma once

#include "ir/step.h"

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
    bool mutated;        /* a scatter writes over it */
    bool half_in_model;  /* f32 here, but f16 in the model */
    const void *data;    /* the contents, once they are known */
    kiln_tensor *holder; /* a reference that keeps `data` alive, unless that is in the arena */
    kiln_hash identity;  /* stands for a constant's contents, known or not */
    int whole;           /* if not 0, the variable block that this is a window of */
    size_t start;        /* in that, in bytes */
    /* These hold until the first pass. */
    struct kiln_writer *writers;              /* the latest first */
    size_t visit;                             /* the latest search that reached it */
    size_t input;                             /* of an input, its place among the stage's */
    struct kiln_concatenation *concatenation; /* the latest one that began with this block */
    struct kiln_reshaping *reshaping;         /* set if the block is a copy that a reshape had to make */
    bool overwritten;                         /* of an input: the caller wants an output in its memory */
    bool varies;                              /* its contents are computed from symbolic sizes */
    bool counts;                              /* it holds 0, 1, 2 and so on */
    kiln_type element_type;                   /* of a constant that a lowering made, and of `elements` */
    const struct kiln_symint **elements;      /* of a short list that varies; NULL where one is unknown */
    struct kiln_padding *padding;             /* set if the block is another with a border of zeros */
} kiln_block;

typedef struct kiln_writer {
    size_t step;
    struct kiln_writer *earlier;
} kiln_writer;

/* A zeroed program is empty. */
typedef struct kiln_program {
    kiln_arena arena;
    KILN_ARRAY_OF(kiln_block) blocks; /* block 0 is not used */
    KILN_ARRAY_OF(kiln_step) steps;
    size_t visits;                /* searches so far */
    const atomic_bool *cancelled; /* if not NULL, planning stops once it is set */
    /* For the limits on planning: */
    double given_bytes; /* of the model's files and the inputs */
    double filled_bytes, operations;
    bool is_evaluated; /* folding does the model's own work, which may take any time */
} kiln_program;

void kiln_program_free(kiln_program *program);

/* Counts what planning is about to fill and compute, or fails if that passes a limit. */
kiln_status kiln_program_spend(kiln_program *program, double bytes, double operations, kiln_error *err);
/* The time that it has taken, as a share of what the limit on operations allows. */
double kiln_program_spent(const kiln_program *program);

/* Adds a block that is `bytes` of another from `start`, and returns its number; 0 if memory ran out. */
int kiln_program_add_window(kiln_program *program, int whole, size_t start, size_t bytes);
/* The block whose memory this one's is. */
static inline int kiln_program_whole(const kiln_program *program, int block) {
    return program->blocks.items[block].whole ? program->blocks.items[block].whole : block;
}
/* Removes all steps from the program. The caller frees the list. */
kiln_step *kiln_program_take_steps(kiln_program *program, size_t *count);

/* Lets go of a block's contents. */
void kiln_block_forget(kiln_block *block);
