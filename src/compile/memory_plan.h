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

/* Centres the buffers that reuse a stretch of memory in it, so that each of two threads keeps writing to the half that
 * is in its own cache. It does nothing if that would take much more memory. */
void kiln_centre_memory(kiln_lifetime *lifetimes, size_t count, size_t alignment, kiln_chunk_sizes *chunks);
