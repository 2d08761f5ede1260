/* A thread pool for parallel loops. Its threads start when a loop first needs them, and sleep when there is none. */
#pragma once

#include <stddef.h>

/* It serves one thread at a time. In a forked child it starts its threads anew. */
typedef struct kiln_thread_pool kiln_thread_pool;

/* `worker` is below the pool's number of threads, and no two calls that overlap have the same one. */
typedef void kiln_parallel_function(void *user, size_t task, int worker);

/* `threads` includes the caller of kiln_parallel_for(). NULL if memory ran out. */
kiln_thread_pool *kiln_thread_pool_create(int threads);
void kiln_thread_pool_destroy(kiln_thread_pool *pool); /* accepts NULL */

/* Calls `function` for each task in [0, count), where count is below 2^32, and returns when all are done. The caller is
 * worker 0, and works alone if `pool` is NULL or the system refuses more threads. */
void kiln_parallel_for(kiln_thread_pool *pool, size_t count, kiln_parallel_function *function, void *user);
