/* The CPU back end as the rest of the engine sees it. Its kernels are functions, and its buffers are plain memory that
 * every CPU device may use. */
#pragma once

#include <kiln/backend.h>

typedef struct kiln_cpu_arguments {
    const void *parameters;
    void *const *buffers; /* one for each binding */
    void *workspace;      /* this worker's own: the launch's workspace_bytes, aligned to KILN_ALIGNMENT */
} kiln_cpu_arguments;

/* Called once for each task, from any worker. A launch has groups[1] rounds, one after another, of groups[0] tasks.
 * Their numbers run on from round to round. */
typedef void kiln_cpu_function(const kiln_cpu_arguments *call, size_t task);

/* On the CPU, kernel_load()'s binary is a `kiln_cpu_function *`, and a kiln_buffer is one of these. A recording reads
 * `data` at each replay, so a caller may make its own and point it elsewhere between runs. */
typedef struct kiln_cpu_buffer {
    void *data;
} kiln_cpu_buffer;

static inline kiln_range kiln_cpu_buffer_range(kiln_cpu_buffer *buffer, size_t bytes) {
    return (kiln_range){.buffer = (kiln_buffer *)buffer, .size = bytes};
}

static inline char *kiln_cpu_address(kiln_range range) {
    char *data = range.buffer ? ((kiln_cpu_buffer *)range.buffer)->data : NULL;
    return data ? data + range.offset : NULL;
}

/* Its open() takes the number of threads for an index, and reports that number as compute_units. Threads start when a
 * launch first needs them. An update may change a launch's kernel too, and does not copy its parameters. */
extern const kiln_backend kiln_cpu_backend;
