/* Makes steps ready to run on a device: loads their kernels, compiling only what the cache lacks, and packs and uploads
 * their constants. Tasks share both. A constant is freed with the last task that uses it; kernels stay a while. */
#pragma once

#include "cache/cache.h"
#include "device/device.h"
#include "kernels/kernel.h"

/* It serves one thread at a time. */
typedef struct kiln_loader kiln_loader;

typedef struct kiln_loader_figures {
    uint64_t kernels_compiled, kernels_checked, tuning_trials, cache_hits, cache_misses;
    uint64_t constant_bytes; /* packed, uploaded or read in place, and still in use */
} kiln_loader_figures;

/* Retains `device`. `cache` and `logger` may be NULL, and outlive the loader. `threads` may pack and compile;
 * 0 means the cores that the process may use. */
kiln_status kiln_loader_create(kiln_device *device, kiln_cache *cache, const kiln_logger *logger, int threads,
                               kiln_loader **out, kiln_error *err);
void kiln_loader_destroy(kiln_loader *loader); /* after its tasks */
kiln_device *kiln_loader_device(const kiln_loader *loader);
kiln_cache *kiln_loader_cache(const kiln_loader *loader);
kiln_loader_figures *kiln_loader_get_figures(kiln_loader *loader);
/* Once `*cancelled` is set, no more kernels are compiled, and the tuner stops. */
void kiln_loader_watch(kiln_loader *loader, const atomic_bool *cancelled);
kiln_status kiln_loader_check_cancelled(const kiln_loader *loader, kiln_error *err);

/* The block behind one of a step's constant_inputs. On the CPU it is bound in place, so `data` outlives the task. */
typedef struct kiln_constant_block {
    const void *data;
    size_t bytes;
    kiln_hash identity;
    const kiln_mapped_file
        *file; /* that `data` lies in, if any: it is then evicted once copied, and may be misaligned */
} kiln_constant_block;

/* The tuner's count of how often a step has run. */
typedef struct kiln_step_usage kiln_step_usage;

/* A step with its kernel. The caller fills in the first three fields, and zeroes the rest. */
typedef struct kiln_task {
    const kiln_step *step; /* outlives the task */
    kiln_candidate choice;
    kiln_constant_block constants[KILN_MAX_INPUTS];
    bool trial; /* its code is not worth a place in the cache */
    int launch_count;
    size_t scratch_bytes;
    kiln_lines lines;
    bool may_fault;           /* it binds the fault word */
    uint32_t constants_bound; /* bit i: constants[i].data is still needed after kiln_tasks_prepare() */
    struct kiln_task_state *state;
    kiln_step_usage *usage; /* may be NULL */
} kiln_task;

/* Sets `choice` to the candidate with the lowest estimate. */
kiln_status kiln_task_estimate(const kiln_loader *loader, kiln_task *task, kiln_error *err);

/* Hashes of the sources that a candidate needs compiled, of which there are at most KILN_MAX_LAUNCHES. */
int kiln_loader_list_code(const kiln_loader *loader, const kiln_step *step, const kiln_candidate *candidate,
                          kiln_hash *sources);
/* Whether one of those is loaded or in the cache. */
bool kiln_loader_has_code(kiln_loader *loader, kiln_hash source);

/* Prepares all the tasks together, so that their kernels compile in parallel. Release each afterwards, even on failure.
 */
kiln_status kiln_tasks_prepare(kiln_loader *loader, kiln_task *tasks, size_t count, kiln_error *err);
/* The first half of that: recipes and kernels. A task that fails here reports it when it is prepared. */
void kiln_tasks_load(kiln_loader *loader, kiln_task *tasks, size_t count);
/* On the CPU, makes the packs of these loaded tasks share one block once they are prepared, so that it can have huge
 * pages. It holds until the next call. */
void kiln_tasks_expect(kiln_loader *loader, const kiln_task *tasks, size_t count);
bool kiln_task_is_loaded(const kiln_task *task);
/* Of a loaded task: a hash of all its sources, and the most bytes that a thread of its kernels spills. */
kiln_hash kiln_task_source_hash(const kiln_task *task);
uint32_t kiln_task_spills(const kiln_loader *loader, const kiln_task *task);
/* Makes a prepared task right for its step's new sizes, if it needs the same kernels, bindings and packs as before.
 * That allocates nothing. `varying_views` has a bit for each view that may have changed. After false, the task still
 * holds those, but cannot be launched. */
bool kiln_task_refresh(const kiln_loader *loader, kiln_task *task, uint32_t varying_views);
/* Leaves the task as it was before it was prepared. Accepts one that never was. */
void kiln_task_release(kiln_loader *loader, kiln_task *task);

/* Where a task's variables are. `blocks` is indexed as kiln_step_view() is; constants' entries are not read. */
typedef struct kiln_task_memory {
    kiln_range blocks[KILN_MAX_INPUTS + 1];
    kiln_range scratch, fault;
} kiln_task_memory;

/* Writes task->launch_count launches. */
void kiln_task_launches(const kiln_task *task, const kiln_task_memory *memory, kiln_launch *launches);
/* Records them alone. */
kiln_status kiln_task_record(kiln_loader *loader, const kiln_task *task, const kiln_task_memory *memory,
                             kiln_recording **out, kiln_error *err);

/* Prepares, runs and releases one task, on blocks in host memory, each kiln_step_reach() elements long. `blocks` is
 * indexed as above. The output's other elements are kept. An index out of range is KILN_INVALID_ARGUMENT.
 * With no `choice`, the estimates make it; a constant with no `data` is taken from `blocks`. */
kiln_status kiln_task_run_once(kiln_loader *loader, kiln_task *task, void *const *blocks, kiln_error *err);
