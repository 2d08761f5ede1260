#include "compile/engine.h"

#include <stdlib.h>

/* Some tens of milliseconds: waiting after each segment then costs nothing that can be measured. */
static uint64_t segment_flops(const kiln_capabilities *device) {
    if (device->language == KILN_LANGUAGE_HOST || device->info.software) return 4000000000;
    return device->discrete ? 4000000000000 : 50000000000;
}

kiln_status kiln_engine_start(kiln_engine *engine, kiln_device *device, kiln_cache *cache, kiln_loader *cpu_loader,
                              kiln_error *err) {
    engine->device = kiln_device_retain(device);
    engine->generation = 1;
    engine->segment_flops = segment_flops(kiln_device_capabilities(device));
    KILN_TRY(
        kiln_loader_create(device, cache, &engine->options->logger, engine->options->threads, &engine->loader, err));
    engine->cpu_loader = cpu_loader ? cpu_loader : engine->loader;
    kiln_loader_watch(engine->loader, engine->cancelled);
    engine->tuner = (kiln_tuner){.loader = engine->loader, .options = engine->options};
    return KILN_OK;
}

void kiln_engine_stop(kiln_engine *engine) {
    if (!engine->device) return;
    kiln_engine_release_memory(engine);
    kiln_device_free(engine->device, &engine->fault);
    kiln_tuner_finish(&engine->tuner);
    kiln_loader_destroy(engine->loader);
    kiln_device_release(engine->device);
    kiln_table_free(&engine->tasks);
    kiln_table_free(&engine->exact_types);
    kiln_preparations_free(&engine->preparations);
    free(engine->chunks.items);
}

/* A block from the caller's allocator. */
typedef struct lent_block {
    kiln_cpu_buffer buffer; /* first, so that it can be a chunk */
    kiln_allocator allocator;
} lent_block;

static kiln_status borrow(const kiln_allocator *allocator, size_t bytes, lent_block **out, kiln_error *err) {
    if (!(*out = malloc(sizeof **out))) return kiln_out_of_memory(err);
    **out = (lent_block){{allocator->allocate(allocator->user, bytes ? bytes : 1, KILN_ALIGNMENT)}, *allocator};
    if ((*out)->buffer.data) return KILN_OK;
    free(*out);
    return kiln_fail(err, KILN_OUT_OF_MEMORY, "the allocator refused %zu bytes", bytes);
}

static void give_back(void *owner) {
    lent_block *block = owner;
    block->allocator.release(block->allocator.user, block->buffer.data);
    free(block);
}

static bool chunks_are_lent(const kiln_engine *engine) {
    return engine->options->allocator.allocate && kiln_device_is_cpu(engine->device);
}

static kiln_status allocate_chunk(const kiln_engine *engine, size_t bytes, kiln_range *out, kiln_error *err) {
    if (!chunks_are_lent(engine)) return kiln_device_allocate(engine->device, bytes, KILN_PLACE_FOR_DEVICE, out, err);
    lent_block *block = NULL;
    KILN_TRY(borrow(&engine->options->allocator, bytes, &block, err));
    *out = kiln_cpu_buffer_range(&block->buffer, bytes);
    return KILN_OK;
}

static void free_chunk(kiln_engine *engine, kiln_range *chunk) {
    if (!chunk->buffer) return;
    if (chunks_are_lent(engine))
        give_back(chunk->buffer);
    else
        kiln_device_free(engine->device, chunk);
    *chunk = (kiln_range){0};
    engine->generation++;
}

void kiln_engine_release_memory(kiln_engine *engine) {
    for (size_t i = 0; i < engine->chunks.count; i++) free_chunk(engine, &engine->chunks.items[i]);
    kiln_output_pool_free(&engine->results);
}

static kiln_status clear_fault(kiln_engine *engine, kiln_error *err) {
    return kiln_device_write(engine->device, engine->fault, &(uint32_t){0}, sizeof(uint32_t), err);
}

kiln_status kiln_engine_reserve(kiln_engine *engine, const size_t *sizes, size_t count, bool fault_word,
                                kiln_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (i == engine->chunks.count && !KILN_APPEND(engine->chunks, (kiln_range){0})) return kiln_out_of_memory(err);
        kiln_range *chunk = &engine->chunks.items[i];
        if (chunk->size >= sizes[i]) continue;
        free_chunk(engine, chunk);
        KILN_TRY(allocate_chunk(engine, sizes[i], chunk, err));
    }
    if (!fault_word || engine->fault.buffer) return KILN_OK;
    KILN_TRY(kiln_device_allocate(engine->device, sizeof(uint32_t), KILN_PLACE_FOR_BOTH, &engine->fault, err));
    const kiln_status status = clear_fault(engine, err);
    if (status) kiln_device_free(engine->device, &engine->fault);
    return status;
}

kiln_status kiln_engine_create_tensor(kiln_engine *engine, kiln_memory memory, kiln_type type, int rank,
                                      const int64_t *shape, kiln_tensor **out, kiln_error *err) {
    if (!kiln_type_is_plain(type)) return kiln_tensor_allocate(type, rank, shape, out, err);
    if (memory != KILN_HOST_MEMORY && !kiln_device_is_cpu(engine->device))
        return memory == KILN_PINNED_MEMORY
                   ? kiln_tensor_create_pinned(engine->device, type, rank, shape, out, err)
                   : kiln_output_pool_allocate(&engine->results, engine->device, type, rank, shape, out, err);
    if (!engine->options->allocator.allocate)
        return kiln_output_pool_allocate(&engine->results, NULL, type, rank, shape, out, err);
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    lent_block *block = NULL;
    const kiln_status status = borrow(&engine->options->allocator, kiln_tensor_bytes(*out), &block, err);
    if (status) return kiln_tensor_abandon(out, status);
    (*out)->data = block->buffer.data;
    (*out)->owner = block;
    (*out)->release_owner = give_back;
    return KILN_OK;
}

kiln_status kiln_engine_check_fault(kiln_engine *engine, kiln_error *err) {
    uint32_t fault = 0;
    KILN_TRY(kiln_device_read(engine->device, engine->fault, &fault, sizeof fault, err));
    if (!fault) return KILN_OK;
    KILN_TRY(clear_fault(engine, err));
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "an index is out of range");
}

kiln_status kiln_engine_check_cancelled(const kiln_engine *engine, kiln_error *err) {
    return kiln_loader_check_cancelled(engine->loader, err);
}
