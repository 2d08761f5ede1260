#include "compile/executable.h"

#include "compile/engine.h"
#include "os/fork.h"

#include <stdlib.h>
#include <string.h>

static kiln_mutex lock;
static kiln_table published; /* the latest for each key */

/* A forked child must not find the table locked, or half changed. */
static void take_lock(void) { kiln_mutex_lock(&lock); }
static void release_lock(void) { kiln_mutex_unlock(&lock); }
static void set_up(void) { kiln_on_fork(take_lock, release_lock); }

static void enter(void) {
    static kiln_once once;
    kiln_call_once(&once, set_up);
    take_lock();
}

/* ---- Copies ---- */

/* Gives a list that was copied as a struct items of its own; none, if memory ran out. */
static bool own_items(void *items_address, size_t *count, size_t *capacity, size_t item_size) {
    void *shared;
    memcpy(&shared, items_address, sizeof shared);
    void *own = malloc(*count * item_size + 1);
    if (own && *count) memcpy(own, shared, *count * item_size);
    memcpy(items_address, &own, sizeof own);
    *capacity = *count = own ? *count : 0;
    return own;
}
#define OWN_ITEMS(list) own_items(&(list).items, &(list).count, &(list).capacity, sizeof *(list).items)

static bool own_lists(kiln_stage *stage) {
    kiln_program *program = &stage->program;
    bool owned = OWN_ITEMS(program->steps);
    owned &= OWN_ITEMS(program->blocks);
    for (size_t i = 0; i < program->blocks.count; i++) kiln_tensor_retain(program->blocks.items[i].holder);
    kiln_stage_ios *const lists[] = {&stage->inputs, &stage->outputs, &stage->parameters};
    for (size_t list = 0; list < KILN_COUNT(lists); list++) {
        owned &= OWN_ITEMS(*lists[list]);
        for (size_t i = 0; i < lists[list]->count; i++) kiln_tensor_retain(lists[list]->items[i].tensor);
    }
    return owned;
}

kiln_status kiln_executable_copy(const kiln_executable *executable, kiln_stage *stage, kiln_length_range *range,
                                 kiln_error *err) {
    *stage = executable->stage;
    *range = executable->range;
    stage->program.arena = (kiln_arena){0};
    return own_lists(stage) && (!range->count || kiln_range_detach(range, stage)) ? KILN_OK : kiln_out_of_memory(err);
}

kiln_status kiln_executable_create(const kiln_model *model, kiln_stage *stage, kiln_length_range *range,
                                   kiln_executable **out, kiln_error *err) {
    kiln_executable *executable = *out = malloc(sizeof *executable);
    if (!executable) return kiln_out_of_memory(err);
    /* Only planning needs these, and some are the first session's. */
    kiln_table_free(&stage->symbolic.shapes);
    stage->program.cancelled = NULL;
    stage->preparations = NULL;
    stage->overwritten_by = NULL;
    *executable = (kiln_executable){kiln_model_retain(model), *stage, *range, .references = 1};
    KILN_TRY(kiln_executable_copy(executable, stage, range, err));
    /* Folded weights must be free to go as soon as they are packed. */
    kiln_block *blocks = executable->stage.program.blocks.items;
    for (size_t i = 0; i < stage->program.blocks.count; i++)
        if (blocks[i].holder && !blocks[i].holder->file) kiln_block_forget(&blocks[i]);
    return KILN_OK;
}

/* ---- Sharing ---- */

static void keep_constants(kiln_block *kept, const kiln_program *program, const kiln_step *step,
                           const kiln_task *task) {
    for (int i = 0; i < step->input_count; i++) {
        const kiln_block *used = &program->blocks.items[step->inputs[i].block];
        kiln_block *block = &kept[step->inputs[i].block];
        kiln_tensor *holder = task ? kiln_engine_held_constant(task, i) : used->holder;
        if (!holder || block->holder) continue;
        block->holder = kiln_tensor_retain(holder);
        block->data = task ? task->constants[i].data : used->data;
    }
}

void kiln_executable_publish(kiln_executable *executable, kiln_hash key, const kiln_program *program,
                             kiln_task *const *tasks) {
    kiln_program *own = &executable->stage.program;
    kiln_candidate *kernels = kiln_arena_allocate(&own->arena, own->steps.count, sizeof *kernels);
    if (!kernels) return;
    for (size_t i = 0; i < own->steps.count; i++) {
        if (tasks[i]) kernels[i] = tasks[i]->choice;
        keep_constants(own->blocks.items, program, &own->steps.items[i], tasks[i]);
    }
    enter();
    executable->key = key;
    executable->older = kiln_table_find(&published, key);
    if (kiln_table_put(&published, key, executable)) executable->kernels = kernels;
    release_lock();
}

/* A reference to the one after `previous`, or with NULL to the first. */
static kiln_executable *next_with(kiln_hash key, const kiln_executable *previous) {
    enter();
    kiln_executable *next = previous ? previous->older : kiln_table_find(&published, key);
    if (next) next->references++;
    release_lock();
    return next;
}

kiln_executable *kiln_executable_find(kiln_hash key, kiln_tensor *const *frame, const int *overwritten_by,
                                      int64_t *lengths) {
    for (kiln_executable *next = next_with(key, NULL), *tried; (tried = next); kiln_executable_release(tried)) {
        bool matches = false;
        if (!kiln_stage_matches(&tried->stage, frame, overwritten_by, &matches, NULL) && matches &&
            (!tried->range.count || kiln_range_find_lengths(&tried->range, &tried->stage, frame, lengths)))
            return tried;
        next = next_with(key, tried);
    }
    return NULL;
}

/* With the lock held. Replacing a table's entry needs no memory once it has been removed. */
static void withdraw(const kiln_executable *executable) {
    kiln_executable *first = kiln_table_find(&published, executable->key), **link = &first;
    while (*link != executable) link = &(*link)->older;
    *link = executable->older;
    kiln_table_remove(&published, executable->key);
    if (first) kiln_table_put(&published, executable->key, first);
    if (!published.count) kiln_table_free(&published);
}

void kiln_executable_release(kiln_executable *executable) {
    if (!executable) return;
    enter();
    const bool last = !--executable->references;
    if (last && executable->kernels) withdraw(executable);
    release_lock();
    if (!last) return;
    free((void *)executable->stage.open_axes);
    kiln_stage_free(&executable->stage);
    kiln_model_release(executable->model);
    free(executable);
}
