/* What the files of this folder share. */
#pragma once

#include "base/pool.h"
#include "task/loader.h"

/* A kernel, shared by every launch that has its source. */
typedef struct kiln_code {
    kiln_hash key;
    int users;
    uint64_t last_use;
    kiln_kernel_layout layout;
    const char *source; /* borrowed from a recipe, until it is loaded */
    kiln_kernel *kernel;
    kiln_bytes binary;   /* compiled here, and not yet given to the cache */
    kiln_error *failure; /* why there is no kernel, unless memory ran out */
} kiln_code;

/* A buffer that holds one large constant or many small ones. */
typedef struct kiln_slab {
    kiln_range range;
    size_t used;
    int users;             /* among its loader's constants */
    atomic_int references; /* one for all of those, and one for each published constant in it */
} kiln_slab;

/* A constant that is filled, and that any loader on the device may use. */
typedef struct kiln_published_constant kiln_published_constant;

/* A constant block or a pack in the device's memory. */
typedef struct kiln_device_constant {
    kiln_hash key;
    int users;
    kiln_slab *slab; /* NULL if another loader made it, or if the CPU reads it in place */
    kiln_published_constant *published;
    kiln_range range;
    /* Where its contents come from, while it waits to be filled: a pack of the task's, or else one of its inputs. */
    const kiln_task *task;
    const kiln_pack *pack;
    int input;
} kiln_device_constant;

struct kiln_loader {
    kiln_device *device;
    const kiln_capabilities *capabilities;
    kiln_cache *cache;
    const kiln_logger *logger;
    kiln_thread_pool *pool; /* packs and compiles */
    kiln_loader_figures figures;
    const atomic_bool *cancelled; /* may be NULL */

    kiln_table codes;
    KILN_ARRAY_OF(kiln_code *) unloaded;
    size_t idle_codes;
    uint64_t clock;

    kiln_table constants;
    KILN_ARRAY_OF(kiln_device_constant *) unfilled;
    kiln_slab *open_slab;
    int64_t expected_bytes; /* of packs that are about to be placed */
};

kiln_hash kiln_code_key(const kiln_recipe_launch *launch);
/* The kernel is there, or has failed, after the next kiln_codes_load(). NULL if memory ran out. */
kiln_code *kiln_code_acquire(kiln_loader *loader, const kiln_recipe_launch *launch);
void kiln_codes_load(kiln_loader *loader);
/* Gives the cache the binary, if it was compiled here. */
void kiln_code_keep(kiln_loader *loader, kiln_code *code);
void kiln_code_release(kiln_loader *loader, kiln_code *code);
void kiln_codes_free(kiln_loader *loader);

static inline bool kiln_constant_is_aligned(const kiln_task *task, int input) {
    return kiln_is_aligned(task->constants[input].data, task->step->inputs[input].type);
}

/* `pack`, or if that is NULL a copy of the task's `input`. Its contents are there after kiln_constants_fill(), which
 * is called before any constant is released. */
kiln_status kiln_constant_acquire(kiln_loader *loader, const kiln_task *task, const kiln_pack *pack, int input,
                                  kiln_device_constant **out, kiln_error *err);
/* A constant with no memory, which only counts an input that the CPU reads in place. */
kiln_status kiln_constant_count(kiln_loader *loader, const kiln_task *task, int input, kiln_device_constant **out,
                                kiln_error *err);
/* Adds the pack to expected_bytes, unless it exists or is among `seen`. */
void kiln_constant_expect(kiln_loader *loader, const kiln_task *task, const kiln_pack *pack, kiln_table *seen);
kiln_status kiln_constants_fill(kiln_loader *loader, kiln_error *err);
void kiln_constant_release(kiln_loader *loader, kiln_device_constant *constant); /* accepts NULL */

/* ---- published.c ---- */

/* Gives the constant the memory of one with its key that another loader on the device has published, if there is one.
 */
bool kiln_constant_borrow(const kiln_loader *loader, kiln_device_constant *constant);
void kiln_constant_publish(const kiln_loader *loader, kiln_device_constant *constant);
/* After either of those. */
void kiln_constant_withdraw(const kiln_loader *loader, const kiln_device_constant *constant);
void kiln_slab_release(const kiln_loader *loader, kiln_slab *slab);
