/* What a session's plans share on one device: tasks, and memory. Only one plan runs at a time, so their temporaries all
 * lie in the same chunks. */
#pragma once

#include "compile/output_pool.h"
#include "compile/range.h"
#include "ops/lowering.h"
#include "tune/tune.h"

typedef struct kiln_engine {
    const kiln_session_options *options;
    const atomic_bool *cancelled;
    kiln_device *device;
    kiln_loader *loader;
    kiln_loader *cpu_loader; /* borrowed: for folding, and for steps that the device cannot run */
    kiln_tuner tuner;
    kiln_table tasks;
    kiln_table exact_types; /* of constants, by identity */
    kiln_preparations preparations;
    uint64_t steps_planned;
    uint64_t resizes;       /* of plans, so far */
    uint64_t segment_flops; /* how much work is submitted between looks at `cancelled` */
    KILN_ARRAY_OF(kiln_range) chunks;
    kiln_output_pool results;
    uint64_t generation; /* changes whenever a chunk goes, so that plans record again */
    kiln_range fault;    /* the word that kernels set for a bad index */
} kiln_engine;

/* Completes an engine whose `options` and `cancelled` are set. `cpu_loader` is NULL for a CPU device. */
kiln_status kiln_engine_start(kiln_engine *engine, kiln_device *device, kiln_cache *cache, kiln_loader *cpu_loader,
                              kiln_error *err);
void kiln_engine_stop(kiln_engine *engine); /* after its plans; accepts one that never started */

/* Makes the chunks at least this large. */
kiln_status kiln_engine_reserve(kiln_engine *engine, const size_t *sizes, size_t count, bool fault_word,
                                kiln_error *err);
void kiln_engine_release_memory(kiln_engine *engine);
/* An uninitialised array of numbers in the given memory. */
kiln_status kiln_engine_create_tensor(kiln_engine *engine, kiln_memory memory, kiln_type type, int rank,
                                      const int64_t *shape, kiln_tensor **out, kiln_error *err);

/* Fails if a kernel has set the fault word, and clears it. */
kiln_status kiln_engine_check_fault(kiln_engine *engine, kiln_error *err);
kiln_status kiln_engine_check_cancelled(const kiln_engine *engine, kiln_error *err);

/* Sets the steps' `exact_weights`. */
void kiln_engine_mark_exact_weights(kiln_engine *engine, kiln_program *program);

/* Sets tasks[i] for each step that the device can run. A step that another plan has too gets that plan's task; the
 * others are tuned and prepared. The caller releases the tasks, even after a failure.
 * Steps that are alike at all of the range's lengths, as a transformer's layers are, share one too. With `kernels`,
 * which has one for each step, nothing is tuned. */
kiln_status kiln_engine_find_tasks(kiln_engine *engine, kiln_program *program, const kiln_length_range *range,
                                   const kiln_candidate *kernels, kiln_task **tasks, kiln_error *err);
/* What keeps task->constants[input].data alive; NULL once the task has no more use for that. */
kiln_tensor *kiln_engine_held_constant(const kiln_task *task, int input);
/* Makes a varying step's task right for the step as it is now, with no tuning, once for each count of `resizes`. It
 * takes another kernel only to save more than `least_saving` seconds, or if it must. False if it cannot, and the task
 * is then only good to be released.
 */
bool kiln_engine_resize_task(kiln_engine *engine, const kiln_step *step, double least_saving, kiln_task *task);
void kiln_engine_release_task(kiln_engine *engine, kiln_task *task);
