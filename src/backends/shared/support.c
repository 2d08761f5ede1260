#include "backends/shared/support.h"

#include <stdatomic.h>

const kiln_core *core;

const kiln_backend *kiln_backend_entry(const kiln_core *given) {
    /* Threads may be here at once, and others may already be using `core`: it is written only once. */
    static atomic_flag busy = ATOMIC_FLAG_INIT;
    if (given->abi != KILN_BACKEND_ABI) return NULL;
    while (atomic_flag_test_and_set(&busy)) continue;
    if (!core) core = given;
    atomic_flag_clear(&busy);
    return &module_backend;
}

kiln_status copy_parameters(const kiln_launch *launch, const kiln_kernel_layout *layout, void *to, kiln_error *err) {
    if (launch->binding_count != layout->binding_count || launch->parameter_bytes > layout->parameter_bytes)
        return kiln_fail(err, KILN_INVALID_ARGUMENT,
                         "a launch has %u buffers and %zu bytes of parameters, but its kernel takes %u and %u",
                         launch->binding_count, launch->parameter_bytes, layout->binding_count,
                         layout->parameter_bytes);
    memset(to, 0, layout->parameter_bytes);
    if (launch->parameter_bytes) memcpy(to, launch->parameters, launch->parameter_bytes);
    return KILN_OK;
}

/* Sizes go up in steps of a quarter, so that tensors of similar sizes share a block. */
static size_t block_size(size_t size) {
    size_t step = 4096;
    while (step * 8 <= size) step *= 2;
    return kiln_round_up(size, step);
}

kiln_status staging_take(staging_pool *pool, size_t size, staging_block **out, kiln_error *err) {
    staging_block *best = NULL;
    for (staging_block *block = pool->blocks; block; block = block->next)
        if (!block->taken && block->size >= size && (!best || block->size < best->size)) best = block;
    if (!best) {
        staging_trim(pool, false); /* all are too small, and the new one will serve in their place */
        best = calloc(1, sizeof *best);
        if (!best) return kiln_out_of_memory(err);
        best->size = block_size(size);
        const kiln_status status = pool->create(pool->context, best, err);
        if (status) {
            free(best);
            return status;
        }
        best->next = pool->blocks;
        pool->blocks = best;
    }
    best->taken = true;
    *out = best;
    return KILN_OK;
}

staging_block *staging_find(const staging_pool *pool, const void *host) {
    staging_block *block = pool->blocks;
    while (block && !(block->taken && block->host == host)) block = block->next;
    return block;
}

void staging_trim(staging_pool *pool, bool all) {
    for (staging_block **link = &pool->blocks; *link;) {
        staging_block *block = *link;
        if (block->taken && !all) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        pool->destroy(pool->context, block);
        free(block);
    }
}
