/* Passes over the primitive program. A pass removes a step by setting its output's block to 0. Constants that it
 * adds with a builder are folded after it. */
#pragma once

#include "ir/program.h"
#include "task/loader.h"

typedef struct kiln_target {
    const kiln_capabilities *device;
    kiln_optimization optimization;
    kiln_precision precision;
    uint64_t expected_runs; /* 0: unknown, so many */
} kiln_target;

/* Takes a program from the builder to one whose steps are ready for kernels: every constant that a step reads has its
 * `data`, and each step has its `constant_inputs`. */
kiln_status kiln_optimize(kiln_program *program, const kiln_target *target, kiln_loader *host, kiln_error *err);

bool kiln_device_has_kernel(const kiln_capabilities *device, const kiln_step *step);
/* Whether it has one for the step, or for each band that kiln_cut_into_bands() would make of it. */
bool kiln_device_runs(const kiln_capabilities *device, const kiln_step *step);

/* Makes f32 of the f16 values that folding will compute on its way to the constants that are `needed`. */
kiln_status kiln_widen_folded(kiln_program *program, const bool *needed, kiln_error *err);

/* ---- The passes, in order ---- */

typedef kiln_status kiln_pass(kiln_program *program, const kiln_target *target, kiln_error *err);

/* On a GPU, weights that a kernel cannot reach at once are used a part at a time. */
kiln_pass kiln_divide_large_weights;
/* f16 temporaries become f32 and constants of one element become literals. */
kiln_pass kiln_simplify;
/* A block that is only copied into another is made to live there instead. */
kiln_pass kiln_remove_copies;
/* Maps absorb the maps that feed them. */
kiln_pass kiln_fuse_maps;
/* A map that is all that reads a step's result becomes its epilogue. */
kiln_pass kiln_fuse_epilogues;
/* On a GPU, convolutions that share an input become one. */
kiln_pass kiln_stack_convolutions;
/* On the CPU, global pooling of a convolution's picture reduces each line first. */
kiln_pass kiln_reduce_lines_first;
/* On a GPU, chooses the blocks to store as f16; on the CPU, the steps that may multiply in 16 bits. */
kiln_pass kiln_choose_precision;
/* On the CPU in fp16, large activations that wait for a global pooling are stored in 16 bits. */
kiln_pass kiln_shorten_activations;
/* On a GPU, a convolution's few input channels are padded to a whole vector. */
kiln_pass kiln_pad_channels;
/* On a GPU with a large L2 cache, neighbouring convolutions go through a picture together, a tile at a time. */
kiln_pass kiln_tile_for_cache;
/* On a GPU, steps on blocks that a kernel cannot reach at once become several, on windows of those. It has to come
 * last, as other passes take different blocks for different memory. */
kiln_pass kiln_cut_into_bands;

/* ---- What passes share ---- */

/* The steps that touch a block, each once and in order. */
typedef struct kiln_uses {
    int reader_count, writer_count;
    int *readers, *writers; /* the writers follow the readers in one list */
} kiln_uses;

/* An entry for each block, in one allocation for free(); NULL if memory ran out. */
kiln_uses *kiln_uses_find(const kiln_program *program);

/* The bytes that a run moves through a GPU's memory, taking temporaries that fit its cache to stay there. */
double kiln_program_traffic(const kiln_program *program, const kiln_capabilities *device);
/* Makes the temporary that `from` covers live at `to`, by rewriting its views; or with `apply` unset, only finds
 * whether it can. Ask that first. */
bool kiln_move_block(kiln_program *program, const kiln_uses *uses, kiln_view from, kiln_view to, bool apply);
/* Appends the step, with copies of its lists. False if memory ran out. */
bool kiln_program_add_copy_of(kiln_program *program, const kiln_step *step);

/* Removes maps and gathers that repeat earlier ones, and leaves them in the list. */
kiln_status kiln_remove_repeated_steps(kiln_program *program, kiln_error *err);
/* Marks the blocks that outputs depend on, and removes the steps that write others. */
void kiln_remove_unneeded(kiln_program *program, bool *needed);

static inline bool kiln_step_is_removed(const kiln_step *step) { return !step->output.block; }
/* Whether input `index` is the step's first in its block. */
bool kiln_is_first_of_block(const kiln_step *step, int index);
/* Whether the step is a map that only moves elements. */
bool kiln_step_is_copy(const kiln_step *step);
/* Whether the view touches each element of its block exactly once, with no negative stride. */
bool kiln_view_covers_block(const kiln_program *program, const kiln_view *view);
/* Orders the axes of views of one shape as the first one's lie in memory, and joins what can be. */
void kiln_views_simplify(kiln_view *const *views, int count);
/* Sets the type of every view of the block. Expressions that touch it must be rewritten afterwards. */
void kiln_retype_block(kiln_program *program, const kiln_uses *uses, int block, kiln_type type);
