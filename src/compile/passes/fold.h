/* Computes blocks while planning, with the CPU's kernels. This works on blocks whose steps no pass has
 * changed or moved yet. */
#pragma once

#include "ir/program.h"
#include "task/loader.h"

typedef KILN_ARRAY_OF(size_t) kiln_indices;

/* Lists, in order, the steps that must run for the given blocks to have `data`. The caller frees `steps->items`. */
kiln_status kiln_steps_behind(kiln_program *program, const size_t *blocks, size_t count, kiln_indices *steps,
                              kiln_error *err);

/* Gives the blocks their `data`. All that they come from has `data` or is computed. Unless `keep_all`, what is
 * computed on the way is freed as soon as it has been used. */
kiln_status kiln_fold(kiln_program *program, kiln_loader *host, const size_t *blocks, size_t count, bool keep_all,
                      kiln_error *err);

/* A task for a step of the program, with its constants filled in. */
kiln_task kiln_task_for(const kiln_program *program, const kiln_step *step);
/* A mask of the step's inputs that are in constant blocks. */
uint32_t kiln_constant_inputs(const kiln_program *program, const kiln_step *step);
