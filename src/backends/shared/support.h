/* What the GPU modules have in common. Each is built with its own copy. */
#pragma once

#include "backends/shared/pace.h"
#include "base/error.h"
#include "base/math.h"
#include "base/memory.h"
#include "os/system.h"

#include <kiln/backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const kiln_core *core;
/* Each module defines this, and kiln_backend_entry() returns it. */
extern const kiln_backend module_backend;

/* Checks a launch against its kernel, and copies its parameters to `to`, padded with zeros to the layout's size. */
kiln_status copy_parameters(const kiln_launch *launch, const kiln_kernel_layout *layout, void *to, kiln_error *err);

/* Host memory that the device can copy to and from. It is slow to make, so it is kept for the next mapping. */
typedef struct staging_block {
    struct staging_block *next;
    void *host;
    kiln_buffer *buffer; /* the back end's own handle, if it needs one */
    size_t size;
    bool taken;
} staging_block;

typedef struct staging_pool {
    staging_block *blocks;
    kiln_context *context;
    kiln_status (*create)(kiln_context *, staging_block *, kiln_error *); /* of the block's `size` */
    void (*destroy)(kiln_context *, staging_block *);
} staging_pool;

/* It may destroy others, as staging_trim() does. The caller gives the block back by clearing `taken`. */
kiln_status staging_take(staging_pool *pool, size_t size, staging_block **out, kiln_error *err);
/* The taken block that begins at `host`, or NULL. */
staging_block *staging_find(const staging_pool *pool, const void *host);
/* Destroys the blocks that are not taken, or all. The device must be idle, unless `destroy` waits for it. */
void staging_trim(staging_pool *pool, bool all);
