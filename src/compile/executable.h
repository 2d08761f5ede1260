/* The immutable part of a plan: a stage's optimised program, the polynomials of its range, and each step's kernel.
 * All sessions of a model on a device share it, with the weights that were packed for it. A plan adds what one run at
 * a time changes: its own copy of the numbers that vary, its memory and its recordings. */
#pragma once

#include "compile/range.h"

typedef struct kiln_executable {
    kiln_model *model; /* a reference: the steps point to its nodes */
    kiln_stage stage;  /* of its constants, it holds those that are still read once the packs are made */
    kiln_length_range range;
    kiln_candidate *kernels; /* for each step; NULL until it is published */
    /* The table's lock guards these: */
    kiln_hash key;
    size_t references;
    struct kiln_executable *older; /* with the same key */
} kiln_executable;

/* Takes over an optimised stage, its open axes and its range, and leaves copies for the first plan in their place. */
kiln_status kiln_executable_create(const kiln_model *model, kiln_stage *stage, kiln_length_range *range,
                                   kiln_executable **out, kiln_error *err);
/* Copies for another plan, which the executable outlives. The caller frees the stage, even on failure. */
kiln_status kiln_executable_copy(const kiln_executable *executable, kiln_stage *stage, kiln_length_range *range,
                                 kiln_error *err);
/* Takes the kernels and constants of the first plan, and lets others find it while some plan holds it. `key` stands for
 * all that it depends on but the stage's inputs. If memory runs out, it is just not shared. */
void kiln_executable_publish(kiln_executable *executable, kiln_hash key, const kiln_program *program,
                             kiln_task *const *tasks);
/* A reference to one that is right for the frame's tensors, and the lengths that they have; or NULL. */
kiln_executable *kiln_executable_find(kiln_hash key, kiln_tensor *const *frame, const int *overwritten_by,
                                      int64_t *lengths);
void kiln_executable_release(kiln_executable *executable); /* accepts NULL */
