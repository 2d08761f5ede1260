/* Work stealing. Each worker begins with an equal range of the tasks, so that from one loop to the next it meets the
 * data that is in its own cache. When that is done it steals from the far end of the others'. Nobody waits for a worker
 * to wake. */
#include "base/pool.h"

#include "base/memory.h"
#include "os/fork.h"
#include "os/system.h"
#include "os/thread.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define SPIN_SECONDS 200e-6 /* bridges the gap between the loops of one inference */
enum { SPINS_PER_YIELD = 128 };

typedef struct worker {
    _Alignas(KILN_ALIGNMENT) _Atomic uint64_t range; /* unclaimed tasks: the first, and above it the end */
    kiln_thread_pool *pool;
    kiln_thread thread;
} worker;

/* A counter that threads can wait on. */
typedef struct signal_counter {
    _Alignas(KILN_ALIGNMENT) _Atomic uint64_t value;
    atomic_int sleepers;
    kiln_mutex mutex;
    kiln_condition changed;
} signal_counter;

struct kiln_thread_pool {
    signal_counter loops_begun, tasks_done;
    /* Read only by a worker that holds a task, which keeps the loop from ending. */
    kiln_parallel_function *function;
    void *user;
    uint64_t tasks_given;
    int threads, started;
    unsigned generation; /* of the process that the started workers are in */
    atomic_bool closing;
    worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void counter_add(signal_counter *counter, uint64_t amount) {
    counter->value += amount;
    if (!counter->sleepers) return;
    kiln_mutex_lock(&counter->mutex);
    kiln_condition_broadcast(&counter->changed);
    kiln_mutex_unlock(&counter->mutex);
}

static void counter_await(signal_counter *counter, uint64_t target) {
    if (counter->value >= target) return;
    const double deadline = kiln_seconds() + SPIN_SECONDS;
    do {
        for (int i = 0; i < SPINS_PER_YIELD; i++) {
            if (counter->value >= target) return;
            relax();
        }
        kiln_thread_yield(); /* the thread that we wait for may need this core */
    } while (kiln_seconds() < deadline);
    kiln_mutex_lock(&counter->mutex);
    counter->sleepers++;
    while (counter->value < target) kiln_condition_wait(&counter->changed, &counter->mutex);
    counter->sleepers--;
    kiln_mutex_unlock(&counter->mutex);
}

static bool claim(worker *owner, bool from_front, size_t *task) {
    uint64_t range = owner->range;
    for (;;) {
        const uint32_t first = (uint32_t)range, end = (uint32_t)(range >> 32);
        if (first == end) return false;
        *task = from_front ? first : end - 1;
        const uint64_t rest = from_front ? range + 1 : range - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&owner->range, &range, rest)) return true;
    }
}

static void run_tasks(kiln_thread_pool *pool, int self) {
    uint64_t done = 0;
    for (int i = 0; i < pool->threads; i++) {
        worker *owner = &pool->workers[(self + i) % pool->threads];
        for (size_t task; claim(owner, i == 0, &task); done++) pool->function(pool->user, task, self);
    }
    if (done) counter_add(&pool->tasks_done, done);
}

static void *serve(void *argument) {
    worker *self = argument;
    kiln_thread_pool *pool = self->pool;
    kiln_keep_to_big_cores(pool->threads);
    for (;;) {
        const uint64_t seen = pool->loops_begun.value;
        if (pool->closing) return NULL;
        run_tasks(pool, (int)(self - pool->workers));
        counter_await(&pool->loops_begun, seen + 1);
    }
}

static size_t pool_bytes(int threads) { return sizeof(kiln_thread_pool) + (size_t)threads * sizeof(worker); }

static void initialize(kiln_thread_pool *pool, int threads) {
    memset(pool, 0, pool_bytes(threads));
    pool->threads = threads;
    pool->started = 1;
    pool->generation = kiln_process_generation();
}

/* A forked child has none of the workers, which may have held the locks. */
static void reset_if_inherited(kiln_thread_pool *pool) {
    if (pool->generation != kiln_process_generation()) initialize(pool, pool->threads);
}

kiln_thread_pool *kiln_thread_pool_create(int threads) {
    if (threads < 1) threads = 1;
    kiln_thread_pool *pool = kiln_allocate_aligned(pool_bytes(threads));
    if (pool) initialize(pool, threads);
    return pool;
}

void kiln_thread_pool_destroy(kiln_thread_pool *pool) {
    if (!pool) return;
    reset_if_inherited(pool);
    pool->closing = true;
    counter_add(&pool->loops_begun, 1);
    for (int i = 1; i < pool->started; i++) kiln_thread_join(&pool->workers[i].thread);
    kiln_free_aligned(pool);
}

static void start_workers(kiln_thread_pool *pool, size_t wanted) {
    for (; pool->started < pool->threads && (size_t)pool->started < wanted; pool->started++) {
        worker *next = &pool->workers[pool->started];
        next->pool = pool;
        if (!kiln_thread_start(&next->thread, serve, next)) return;
    }
}

void kiln_parallel_for(kiln_thread_pool *pool, size_t count, kiln_parallel_function *function, void *user) {
    assert(count <= UINT32_MAX);
    if (!pool || pool->threads == 1 || count <= 1) {
        for (size_t task = 0; task < count; task++) function(user, task, 0);
        return;
    }
    reset_if_inherited(pool);
    start_workers(pool, count);
    pool->function = function;
    pool->user = user;
    pool->tasks_given += count;
    const uint64_t sharers = (uint64_t)pool->started;
    for (uint64_t i = 0; i < sharers; i++)
        pool->workers[i].range = (count * i / sharers) | (count * (i + 1) / sharers) << 32;
    counter_add(&pool->loops_begun, 1);
    run_tasks(pool, 0);
    counter_await(&pool->tasks_done, pool->tasks_given);
}
