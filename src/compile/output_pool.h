/* Memory for large results. The system takes longer to hand over fresh pages than a kernel takes to fill them, so a
 * result that the caller has let go of serves a later run. */
#pragma once

#include "device/device.h"

/* A zeroed one is empty. It must not move once it is used. Any allocation in the process that would pass the memory
 * limit first frees the pool's unused blocks. */
typedef struct kiln_output_pool {
    bool is_used; /* it may have blocks */
} kiln_output_pool;

/* kiln_tensor_create() for an array of numbers, on a GPU or with NULL on the host. The array may outlive the pool. */
kiln_status kiln_output_pool_allocate(kiln_output_pool *pool, kiln_device *gpu, kiln_type type, int rank,
                                      const int64_t *shape, kiln_tensor **out, kiln_error *err);
/* Lets go of what the latest two runs did not use: a caller often holds one result while it asks for the next. */
void kiln_output_pool_end_run(kiln_output_pool *pool);
void kiln_output_pool_free(kiln_output_pool *pool);
