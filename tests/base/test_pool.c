#include "base/math.h"
#include "base/pool.h"
#include "support/testing.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>
#ifndef _WIN32
#include <sys/wait.h>
#endif

enum { THREADS = 4, MAX_TASKS = 100 };

/* The plain fields are what ThreadSanitizer watches. */
typedef struct tally {
    int calls[MAX_TASKS];
    int by_worker[THREADS];
    atomic_int arrived;
} tally;

static void sleep_microseconds(long count) { nanosleep(&(struct timespec){.tv_nsec = count * 1000}, NULL); }

static void count_call(void *user, size_t task, int worker) {
    tally *t = user;
    t->calls[task]++;
    t->by_worker[worker]++;
}

static void each_task_runs_once(void **state) {
    (void)state;
    kiln_thread_pool *pool = kiln_thread_pool_create(THREADS);
    assert_non_null(pool);
    uint64_t seed = 1;
    for (int loop = 0; loop < 5000; loop++) {
        tally t = {0};
        const size_t count = kiln_random(&seed) % (loop % 2 ? MAX_TASKS : THREADS + 1);
        kiln_parallel_for(loop % 100 ? pool : NULL, count, count_call, &t);
        for (size_t task = 0; task < MAX_TASKS; task++) assert_int_equal(t.calls[task], task < count);
        if (count == 1) assert_int_equal(t.by_worker[0], 1);
    }
    kiln_thread_pool_destroy(pool);
}

/* Holds its worker until all have a task, or for ten seconds. */
static void meet(void *user, size_t task, int worker) {
    tally *t = user;
    count_call(t, task, worker);
    t->arrived++;
    for (int waits = 0; t->arrived < THREADS && waits < 10000; waits++) sleep_microseconds(1000);
}

static void sleeping_workers_wake(void **state) {
    (void)state;
    kiln_thread_pool *pool = kiln_thread_pool_create(THREADS);
    assert_non_null(pool);
    for (int loop = 0; loop < 5; loop++) {
        tally t = {0};
        kiln_parallel_for(pool, THREADS, meet, &t);
        for (int worker = 0; worker < THREADS; worker++) assert_int_equal(t.by_worker[worker], 1);
        sleep_microseconds(20000);
    }
    kiln_thread_pool_destroy(pool);
}

static void a_forked_child_has_all_its_threads(void **state) {
    (void)state;
#ifdef _WIN32
    skip(); /* for want of fork() */
#else
#ifdef __SANITIZE_THREAD__
    skip(); /* it forbids new threads after a fork */
#endif
    kiln_thread_pool *pool = kiln_thread_pool_create(THREADS);
    assert_non_null(pool);
    kiln_parallel_for(pool, THREADS, meet, &(tally){0});
    const pid_t child = fork();
    if (!child) {
        tally t = {0};
        alarm(60);
        kiln_parallel_for(pool, THREADS, meet, &t);
        kiln_thread_pool_destroy(pool);
        int busy = 0;
        for (int worker = 0; worker < THREADS; worker++) busy += t.by_worker[worker] == 1;
        _exit(busy != THREADS);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    kiln_thread_pool_destroy(pool);
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_task_runs_once), cmocka_unit_test(sleeping_workers_wake),
                                       cmocka_unit_test(a_forked_child_has_all_its_threads)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
