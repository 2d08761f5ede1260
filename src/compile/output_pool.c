#include "compile/output_pool.h"

#include <stdlib.h>

enum { SMALLEST_BYTES = 256 << 10 }; /* malloc() recycles smaller blocks itself */

static void release_bytes(void *bytes) { kiln_tensor_release(bytes); }

static kiln_status find_block(kiln_output_pool *pool, size_t size, kiln_tensor **out, kiln_error *err) {
    for (size_t i = 0; i < pool->blocks.count; i++) {
        struct kiln_pooled_output *block = &pool->blocks.items[i];
        *out = block->bytes;
        if (atomic_load(&(*out)->references) > 1 || (*out)->count < size || (*out)->count > size + size / 8) continue;
        block->runs_since_use = 0;
        return KILN_OK;
    }
    KILN_TRY(kiln_tensor_allocate(KILN_U8, 1, &(int64_t){(int64_t)size}, out, err));
    if (KILN_APPEND(pool->blocks, (struct kiln_pooled_output){*out})) return KILN_OK;
    return kiln_tensor_abandon(out, kiln_out_of_memory(err));
}

kiln_status kiln_output_pool_allocate(kiln_output_pool *pool, kiln_type type, int rank, const int64_t *shape,
                                      kiln_tensor **out, kiln_error *err) {
    int64_t count = 0;
    KILN_TRY(kiln_shape_check(rank, shape, &count, err));
    const int64_t size = count * (int64_t)kiln_type_size(type);
    if (size < SMALLEST_BYTES || size > KILN_MAX_ELEMENTS) return kiln_tensor_allocate(type, rank, shape, out, err);
    kiln_tensor *bytes = NULL;
    KILN_TRY(find_block(pool, (size_t)size, &bytes, err));
    KILN_TRY(kiln_tensor_wrap(bytes->data, type, rank, shape, out, err));
    (*out)->owner = kiln_tensor_retain(bytes);
    (*out)->release_owner = release_bytes;
    return KILN_OK;
}

void kiln_output_pool_end_run(kiln_output_pool *pool) {
    size_t kept = 0;
    for (size_t i = 0; i < pool->blocks.count; i++) {
        struct kiln_pooled_output block = pool->blocks.items[i];
        if (block.runs_since_use++ < 2)
            pool->blocks.items[kept++] = block;
        else
            kiln_tensor_release(block.bytes);
    }
    pool->blocks.count = kept;
}

void kiln_output_pool_free(kiln_output_pool *pool) {
    for (size_t i = 0; i < pool->blocks.count; i++) kiln_tensor_release(pool->blocks.items[i].bytes);
    free(pool->blocks.items);
    *pool = (kiln_output_pool){0};
}
