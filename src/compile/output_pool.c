#include "compile/output_pool.h"

#include "base/limits.h"
#include "base/math.h"
#include "os/fork.h"
#include "os/thread.h"

#include <stdlib.h>

enum { SMALLEST_BYTES = 32 << 10 }; /* malloc() recycles smaller blocks itself */
enum { RUNS_KEPT = 2, MOST_SPARE_BYTES = 1 << 20 };

typedef struct pooled_block {
    const kiln_output_pool *pool;
    kiln_tensor *bytes; /* unused when this is the only reference */
    int runs_since_use;
} pooled_block;

/* All pools' blocks are in one list, so that any thread can free them. */
static kiln_mutex lock;
static KILN_ARRAY_OF(pooled_block) blocks;

static bool is_unused(const pooled_block *block) { return atomic_load(&block->bytes->references) == 1; }

/* Ages the blocks of `pool` by `runs`, and drops the old ones. With no pool, drops every unused block. */
static void drop_blocks(const kiln_output_pool *pool, int runs) {
    kiln_mutex_lock(&lock);
    size_t kept = 0;
    for (size_t i = 0; i < blocks.count; i++) {
        pooled_block block = blocks.items[i];
        if (block.pool == pool) block.runs_since_use += runs;
        if (pool ? block.runs_since_use > RUNS_KEPT : is_unused(&block))
            kiln_tensor_release(block.bytes);
        else
            blocks.items[kept++] = block;
    }
    if (!(blocks.count = kept)) {
        free(blocks.items);
        blocks.items = NULL;
        blocks.capacity = 0;
    }
    kiln_mutex_unlock(&lock);
}

static void drop_unused_blocks(void) { drop_blocks(NULL, 0); }

/* A forked child must not find the list locked, or half changed. */
static void take_lock(void) { kiln_mutex_lock(&lock); }
static void release_lock(void) { kiln_mutex_unlock(&lock); }

static void set_up(void) {
    kiln_memory_set_reclaimer(drop_unused_blocks);
    kiln_on_fork(take_lock, release_lock);
}

/* A result that grows from run to run gets a block with this much to spare, which then serves many runs. */
static size_t spare_bytes(size_t size) { return (size_t)kiln_min((int64_t)size, MOST_SPARE_BYTES); }

/* Sets `*grows` if it passes a block that is only a little too small. */
static kiln_tensor *reuse_block(const kiln_output_pool *pool, bool on_gpu, size_t size, bool *grows) {
    kiln_tensor *found = NULL;
    kiln_mutex_lock(&lock);
    for (size_t i = 0; i < blocks.count && !found; i++) {
        pooled_block *block = &blocks.items[i];
        const size_t room = block->bytes->count;
        const kiln_device_memory *memory = block->bytes->device_memory;
        if (on_gpu != (memory != NULL)) continue;
        *grows |= block->pool == pool && room < size && size - room <= spare_bytes(size);
        if (block->pool != pool || !is_unused(block) || room < size || room > size + size / 8 + spare_bytes(size) ||
            (memory && memory->exported))
            continue;
        block->runs_since_use = 0;
        found = kiln_tensor_retain(block->bytes);
    }
    kiln_mutex_unlock(&lock);
    return found;
}

static kiln_status take_block(kiln_output_pool *pool, kiln_device *gpu, size_t size, kiln_tensor **out,
                              kiln_error *err) {
    static kiln_once once;
    kiln_call_once(&once, set_up);
    pool->is_used = true;
    bool grows = false;
    if ((*out = reuse_block(pool, gpu, size, &grows))) return KILN_OK;
    const int64_t exact = (int64_t)size, roomy = exact + (int64_t)spare_bytes(size);
    if (!grows || kiln_tensor_create(gpu, KILN_U8, 1, &roomy, out, NULL))
        KILN_TRY(kiln_tensor_create(gpu, KILN_U8, 1, &exact, out, err));
    kiln_mutex_lock(&lock);
    const bool listed = KILN_APPEND(blocks, (pooled_block){.pool = pool, .bytes = *out});
    if (listed) kiln_tensor_retain(*out);
    kiln_mutex_unlock(&lock);
    return listed ? KILN_OK : kiln_tensor_abandon(out, kiln_out_of_memory(err));
}

kiln_status kiln_output_pool_allocate(kiln_output_pool *pool, kiln_device *gpu, kiln_type type, int rank,
                                      const int64_t *shape, kiln_tensor **out, kiln_error *err) {
    int64_t count = 0;
    KILN_TRY(kiln_shape_check(rank, shape, &count, err));
    const int64_t size = count * (int64_t)kiln_type_size(type);
    if ((!gpu && size < SMALLEST_BYTES) || size > KILN_MAX_ELEMENTS / 2)
        return kiln_tensor_create(gpu, type, rank, shape, out, err);
    kiln_tensor *bytes = NULL;
    KILN_TRY(take_block(pool, gpu, (size_t)size, &bytes, err));
    const kiln_status status = kiln_tensor_alias(bytes, type, rank, shape, out, err);
    kiln_tensor_release(bytes);
    return status;
}

void kiln_output_pool_end_run(kiln_output_pool *pool) {
    if (pool->is_used) drop_blocks(pool, 1);
}

void kiln_output_pool_free(kiln_output_pool *pool) {
    if (pool->is_used) drop_blocks(pool, RUNS_KEPT + 1);
    pool->is_used = false;
}
