/* Places buffers in a few large chunks, so that those whose lives do not overlap share memory. */
#pragma once

#include "base/memory.h"

typedef struct kiln_lifetime {
    size_t bytes;
    size_t first, last;   /* the steps that it lives through */
    size_t chunk, offset; /* the result */
} kiln_lifetime;

typedef KILN_ARRAY_OF(size_t) kiln_chunk_sizes;

/* `lifetimes` are in order of `first`, and `chunks` is empty. No chunk grows past `chunk_limit`, unless one buffer is
 * larger by itself. */
kiln_status kiln_plan_memory(kiln_lifetime *lifetimes, size_t count, size_t alignment, size_t chunk_limit,
                             kiln_chunk_sizes *chunks, kiln_error *err);

/* Two threads each write their half of a buffer, and a store is slow where the other core was last. This moves planned
 * buffers so that those that share memory have the same middle, unless that takes much more memory. */
void kiln_centre_memory(kiln_lifetime *lifetimes, size_t count, size_t alignment, kiln_chunk_sizes *chunks);
