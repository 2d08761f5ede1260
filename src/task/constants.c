/* Constants and packs in a device's memory. */
#include "base/math.h"
#include "task/internal.h"

#include <stdlib.h>
#include <string.h>

/* Drivers allow as few as 4,096 allocations, so on a GPU small constants share slabs, which grow with the model. */
enum { SMALL_BYTES = 2 << 20, FIRST_SLAB_BYTES = 64 << 10, LARGEST_SLAB_BYTES = 16 << 20 };
/* What is filled at once, which bounds the sources in memory and a discrete GPU's staging memory. */
enum { BATCH_CONSTANTS = 256, BATCH_BYTES = 4 << 20 };
/* Aligned copies are made of this much at a time, so that they stay in the cache and touch few new pages. */
enum { COPIED_BYTES = 256 << 10 };
enum { SHARED_BYTES = 512 << 10 }; /* for fewer constants than this, starting threads takes longer than filling them */

static kiln_hash key_of(const kiln_task *task, const kiln_pack *pack, int input) {
    if (!pack) {
        kiln_hash key = task->constants[input].identity;
        kiln_hash_add_int(&key, (int64_t)task->constants[input].bytes);
        return key;
    }
    kiln_hash key = kiln_hash_bytes(pack->layout, sizeof pack->layout);
    kiln_hash_add(&key, &pack->fill, sizeof pack->fill);
    kiln_hash_add_int(&key, (int64_t)pack->bytes);
    for (int i = 0; i < task->step->input_count; i++) {
        if (!(pack->inputs >> i & 1)) continue;
        kiln_hash_add(&key, &task->constants[i].identity, sizeof(kiln_hash));
        kiln_view_hash(&key, &task->step->inputs[i]);
    }
    return key;
}

static int64_t space_for(const kiln_loader *loader, size_t bytes) {
    return kiln_round_up(kiln_max((int64_t)bytes, 1),
                         kiln_max(loader->capabilities->binding_alignment, KILN_ALIGNMENT));
}

void kiln_constant_expect(kiln_loader *loader, const kiln_task *task, const kiln_pack *pack, kiln_table *seen) {
    const kiln_hash key = key_of(task, pack, 0);
    kiln_device_constant shared = {.key = key};
    if (kiln_table_find(&loader->constants, key) || kiln_table_find(seen, key)) return;
    if (kiln_constant_borrow(loader, &shared))
        kiln_constant_withdraw(loader, &shared);
    else if (kiln_table_put(seen, key, seen))
        loader->expected_bytes += space_for(loader, pack->bytes);
}

static kiln_status place(kiln_loader *loader, size_t bytes, kiln_device_constant *constant, kiln_error *err) {
    const int64_t size = kiln_round_up(kiln_max((int64_t)bytes, 1), 4), space = space_for(loader, bytes);
    const bool expected = constant->pack && space <= loader->expected_bytes;
    const bool shares = kiln_device_is_cpu(loader->device) ? expected : size <= SMALL_BYTES;
    kiln_slab *slab = shares ? loader->open_slab : NULL;
    if (!slab || slab->used + (size_t)space > slab->range.size) {
        const int64_t grown =
            expected ? loader->expected_bytes
                     : kiln_clamp((int64_t)loader->figures.constant_bytes, FIRST_SLAB_BYTES, LARGEST_SLAB_BYTES);
        slab = calloc(1, sizeof *slab);
        if (!slab) return kiln_out_of_memory(err);
        const kiln_status status = kiln_device_allocate(
            loader->device, (size_t)(shares ? kiln_max(grown, space) : size), KILN_PLACE_FOR_DEVICE, &slab->range, err);
        if (status) {
            free(slab);
            return status;
        }
        slab->references = 1;
        if (shares) loader->open_slab = slab;
    }
    constant->slab = slab;
    constant->range = (kiln_range){slab->range.buffer, slab->range.offset + slab->used, (size_t)size};
    slab->used += (size_t)space;
    slab->users++;
    if (expected) loader->expected_bytes -= space;
    loader->figures.constant_bytes += (size_t)size;
    return KILN_OK;
}

static bool reads(const kiln_device_constant *constant, int input) {
    return constant->pack ? constant->pack->inputs >> input & 1 : input == constant->input;
}

static bool has_sources(const kiln_device_constant *constant) {
    const kiln_constant_block *sources = constant->task->constants;
    for (int i = 0; i < KILN_MAX_INPUTS; i++)
        if (reads(constant, i) && !sources[i].data && sources[i].bytes) return false;
    return true;
}

kiln_status kiln_constant_acquire(kiln_loader *loader, const kiln_task *task, const kiln_pack *pack, int input,
                                  kiln_device_constant **out, kiln_error *err) {
    const kiln_hash key = key_of(task, pack, input);
    kiln_device_constant *constant = kiln_table_find(&loader->constants, key);
    if (constant) {
        constant->users++;
        *out = constant;
        return KILN_OK;
    }
    constant = malloc(sizeof *constant);
    if (!constant) return kiln_out_of_memory(err);
    *constant = (kiln_device_constant){.key = key, .users = 1, .task = task, .pack = pack, .input = input};
    kiln_status status = KILN_OK;
    if (kiln_constant_borrow(loader, constant))
        loader->figures.constant_bytes += constant->range.size;
    else if (!has_sources(constant))
        status = kiln_fail(err, KILN_UNSUPPORTED, "the weights are no longer there to be packed");
    else
        status = place(loader, pack ? pack->bytes : task->constants[input].bytes, constant, err);
    if (!status && !(kiln_table_put(&loader->constants, key, constant) &&
                     (constant->published || KILN_APPEND(loader->unfilled, constant))))
        status = kiln_out_of_memory(err);
    if (status)
        kiln_constant_release(loader, constant);
    else
        *out = constant;
    return status;
}

kiln_status kiln_constant_count(kiln_loader *loader, const kiln_task *task, int input, kiln_device_constant **out,
                                kiln_error *err) {
    const kiln_constant_block *source = &task->constants[input];
    const kiln_hash key = {kiln_hash_number((uintptr_t)source->data).low, source->bytes};
    if ((*out = kiln_table_find(&loader->constants, key))) {
        (*out)->users++;
        return KILN_OK;
    }
    kiln_device_constant *constant = malloc(sizeof *constant);
    if (!constant || !kiln_table_put(&loader->constants, key, constant)) {
        free(constant);
        return kiln_out_of_memory(err);
    }
    *(*out = constant) = (kiln_device_constant){.key = key, .users = 1, .range.size = source->bytes};
    loader->figures.constant_bytes += source->bytes;
    return KILN_OK;
}

void kiln_constant_release(kiln_loader *loader, kiln_device_constant *constant) {
    if (!constant || --constant->users) return;
    if (kiln_table_find(&loader->constants, constant->key) == constant)
        kiln_table_remove(&loader->constants, constant->key);
    loader->figures.constant_bytes -= constant->range.size;
    kiln_slab *slab = constant->slab;
    if (slab && !--slab->users) {
        if (loader->open_slab == slab) loader->open_slab = NULL;
        kiln_slab_release(loader, slab);
    }
    kiln_constant_withdraw(loader, constant);
    free(constant);
}

/* Constants that are filled together. Neighbours in a slab share one mapping. */
typedef struct batch {
    kiln_device_constant **constants;
    size_t count, mapping_count;
    size_t first; /* of the constants that are being filled now */
    char *memory[BATCH_CONSTANTS];
    size_t first_part[BATCH_CONSTANTS + 1];
    char *aligned;                         /* copies of the misaligned blocks that those packs read */
    size_t first_aligned[BATCH_CONSTANTS]; /* where each constant's begin */
    struct mapping {
        kiln_range range;
        void *host;
    } mappings[BATCH_CONSTANTS];
} batch;

/* The room for a pack's aligned copy of an input, or 0 if it needs none. */
static size_t copy_bytes(const kiln_device_constant *constant, int input) {
    if (!constant->pack || constant->pack->any_alignment || !reads(constant, input) ||
        kiln_constant_is_aligned(constant->task, input))
        return 0;
    return (size_t)kiln_round_up((int64_t)constant->task->constants[input].bytes, KILN_ALIGNMENT);
}

static void align_sources(void *user, size_t index, int worker) {
    (void)worker;
    const batch *work = user;
    const size_t at = work->first + index;
    const kiln_device_constant *constant = work->constants[at];
    size_t offset = work->first_aligned[at];
    for (int i = 0; i < KILN_MAX_INPUTS; offset += copy_bytes(constant, i++)) {
        const kiln_constant_block *source = &constant->task->constants[i];
        if (copy_bytes(constant, i)) kiln_file_copy(source->file, work->aligned + offset, source->data, source->bytes);
    }
}

static void fill_part(void *user, size_t part, int worker) {
    (void)worker;
    const batch *work = user;
    size_t at = work->first;
    part += work->first_part[at];
    while (work->first_part[at + 1] <= part) at++;
    const kiln_device_constant *constant = work->constants[at];
    const kiln_task *task = constant->task;
    if (!constant->pack) {
        const kiln_constant_block *source = &task->constants[constant->input];
        kiln_file_copy(source->file, work->memory[at], source->data, source->bytes);
        return;
    }
    const void *blocks[KILN_MAX_INPUTS];
    size_t offset = work->first_aligned[at];
    for (int i = 0; i < KILN_MAX_INPUTS; offset += copy_bytes(constant, i++))
        blocks[i] = copy_bytes(constant, i) ? work->aligned + offset : task->constants[i].data;
    constant->pack->fill(task->step, constant->pack->layout, blocks, part - work->first_part[at], work->memory[at]);
}

/* Memory that one batch after another uses for its aligned copies. */
typedef struct reused {
    char *data;
    size_t bytes;
} reused;

static void evict_sources(const batch *work) {
    kiln_constant_block run = {0}; /* of sources that lie close together */
    for (size_t at = 0; at < work->count; at++) {
        for (int i = 0; i < KILN_MAX_INPUTS; i++) {
            const kiln_constant_block *source = &work->constants[at]->task->constants[i];
            if (!source->file || !reads(work->constants[at], i)) continue;
            const size_t distance = (uintptr_t)source->data - (uintptr_t)run.data;
            if (source->file == run.file && distance < BATCH_BYTES) {
                run.bytes = (size_t)kiln_max((int64_t)run.bytes, (int64_t)(distance + source->bytes));
            } else {
                if (run.file) kiln_file_evict(run.file, run.data, run.bytes);
                run = *source;
            }
        }
    }
    if (run.file) kiln_file_evict(run.file, run.data, run.bytes);
}

static kiln_status fill_mapped(kiln_loader *loader, batch *work, reused *room, kiln_error *err) {
    kiln_thread_pool *pool = loader->figures.constant_bytes >= SHARED_BYTES ? loader->pool : NULL;
    for (size_t end = 0; end < work->count; work->first = end) {
        size_t bytes = 0;
        for (; end < work->count && bytes < COPIED_BYTES; end++) {
            work->first_aligned[end] = bytes;
            for (int i = 0; i < KILN_MAX_INPUTS; i++) bytes += copy_bytes(work->constants[end], i);
        }
        if (bytes > room->bytes) {
            kiln_free_aligned(room->data);
            *room = (reused){kiln_allocate_aligned(bytes), bytes};
            if (!room->data) return kiln_out_of_memory(err);
        }
        work->aligned = room->data;
        if (bytes) kiln_parallel_for(pool, end - work->first, align_sources, work);
        kiln_parallel_for(pool, work->first_part[end] - work->first_part[work->first], fill_part, work);
    }
    evict_sources(work);
    return KILN_OK;
}

static kiln_status map_batch(kiln_loader *loader, batch *work, size_t available, kiln_error *err) {
    kiln_device_constant **constants = work->constants;
    const size_t limit = (size_t)kiln_min((int64_t)available, BATCH_CONSTANTS);
    for (size_t bytes = 0; work->count < limit && bytes < BATCH_BYTES;) {
        const kiln_device_constant *first = constants[work->count];
        size_t end = work->count + 1;
        while (end < limit && constants[end]->slab == first->slab &&
               bytes + constants[end]->range.offset - first->range.offset < BATCH_BYTES)
            end++;
        struct mapping *mapping = &work->mappings[work->mapping_count];
        mapping->range = first->range;
        mapping->range.size = constants[end - 1]->range.offset + constants[end - 1]->range.size - first->range.offset;
        KILN_TRY(kiln_device_map(loader->device, mapping->range, KILN_WRITE, &mapping->host, err));
        work->mapping_count++;
        bytes += mapping->range.size;
        for (; work->count < end; work->count++) {
            const kiln_device_constant *constant = constants[work->count];
            work->memory[work->count] = (char *)mapping->host + (constant->range.offset - first->range.offset);
            work->first_part[work->count + 1] =
                work->first_part[work->count] + (constant->pack ? constant->pack->parts : 1);
        }
    }
    return KILN_OK;
}

static kiln_status fill_batch(kiln_loader *loader, size_t *done, reused *room, kiln_error *err) {
    batch work = {.constants = loader->unfilled.items + *done};
    kiln_status status = map_batch(loader, &work, loader->unfilled.count - *done, err);
    if (!status) status = fill_mapped(loader, &work, room, err);
    for (size_t i = 0; i < work.mapping_count; i++) {
        const struct mapping *mapping = &work.mappings[i];
        const kiln_status unmapped =
            kiln_device_unmap(loader->device, mapping->range, KILN_WRITE, mapping->host, status ? NULL : err);
        if (!status) status = unmapped;
    }
    if (!status) *done += work.count;
    return status;
}

kiln_status kiln_constants_fill(kiln_loader *loader, kiln_error *err) {
    kiln_status status = KILN_OK;
    size_t done = 0;
    reused room = {0};
    while (!status && done < loader->unfilled.count) status = fill_batch(loader, &done, &room, err);
    kiln_free_aligned(room.data);
    for (size_t i = 0; i < done; i++) kiln_constant_publish(loader, loader->unfilled.items[i]);
    /* No other task may find one that was left empty. */
    for (; done < loader->unfilled.count; done++)
        kiln_table_remove(&loader->constants, loader->unfilled.items[done]->key);
    loader->unfilled.count = 0;
    return status ? kiln_error_wrap(err, status, "uploading constants") : KILN_OK;
}
