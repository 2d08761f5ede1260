/* Made-up phones: the linker's --wrap puts this file between the engine and the system. */
#include "base/math.h"
#include "base/pool.h"
#include "os/system.h"
#include "support/testing.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CORES = 8, LEFT_ALONE = 0 };

static struct phone {
    const char *name;
    int capacities[CORES]; /* 0 where the kernel gives none */
    unsigned allowed;
    int threads;
    int default_threads;
    unsigned workers_cores;
} phones[] =
    {
        {"four_little_three_big_one_prime", {313, 313, 313, 313, 777, 777, 777, 1024}, 0xFF, 4, 4, 0xF0},
        {"the_middle_kind_is_big", {160, 160, 160, 160, 498, 498, 1024, 1024}, 0xFF, 2, 4, 0xF0},
        {"big_cores_come_first", {1024, 1024, 500, 500, 400, 400, 400, 400}, 0xFF, 3, 4, 0x0F},
        {"more_threads_than_big_cores", {313, 313, 313, 313, 777, 777, 777, 1024}, 0xFF, 6, 4, LEFT_ALONE},
        {"no_core_is_little", {765, 765, 765, 765, 765, 765, 1024, 1024}, 0xFF, 8, 8, LEFT_ALONE},
        {"an_app_in_the_background", {313, 313, 313, 313, 777, 777, 777, 1024}, 0x07, 3, 3, 0x07},
        {"no_capacities", {0}, 0x7F, 2, 7, LEFT_ALONE},
},
  *phone;

static atomic_uint pinned_to;
static atomic_int pinnings;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
int __wrap_open(const char *path, int flags, ...);
long __wrap_sysconf(int name), __real_sysconf(int name);
int __wrap_sched_getaffinity(pid_t thread, size_t size, cpu_set_t *cores);
int __wrap_sched_setaffinity(pid_t thread, size_t size, const cpu_set_t *cores);

int __wrap_open(const char *path, int flags, ...) {
    (void)flags;
    for (int core = 0; phone && core < CORES; core++) {
        char name[80];
        snprintf(name, sizeof name, "/sys/devices/system/cpu/cpu%d/cpu_capacity", core);
        if (strcmp(path, name) != 0 || !phone->capacities[core]) continue;
        const int file = memfd_create("capacity", 0);
        dprintf(file, "%d\n", phone->capacities[core]);
        lseek(file, 0, SEEK_SET);
        return file;
    }
    return -1;
}

long __wrap_sysconf(int name) { return name == _SC_NPROCESSORS_CONF ? CORES : __real_sysconf(name); }

int __wrap_sched_getaffinity(pid_t thread, size_t size, cpu_set_t *cores) {
    CPU_ZERO_S(size, cores);
    for (int core = 0; core < CORES; core++)
        if (phone->allowed >> core & 1) CPU_SET(core, cores);
    return thread;
}

int __wrap_sched_setaffinity(pid_t thread, size_t size, const cpu_set_t *cores) {
    for (int core = 0; core < CORES; core++)
        if (CPU_ISSET_S(core, size, cores)) pinned_to |= 1U << core;
    pinnings++;
    return thread;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void do_nothing(void *user, size_t task, int worker) { (void)user, (void)task, (void)worker; }

static bool behaves(void) {
    kiln_thread_pool *pool = kiln_thread_pool_create(phone->threads);
    kiln_parallel_for(pool, CORES, do_nothing, NULL);
    kiln_thread_pool_destroy(pool);
    const int workers = phone->workers_cores == LEFT_ALONE ? 0 : phone->threads - 1; /* never the caller's thread */
    return kiln_core_count() == phone->default_threads && pinned_to == phone->workers_cores && pinnings == workers;
}

/* A process reads the capacities once. */
static void threads_keep_to_big_cores(void **state) {
    phone = *state;
    const pid_t child = fork();
    if (!child) _exit(!behaves());
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void) {
    struct CMUnitTest tests[KILN_COUNT(phones)];
    for (size_t i = 0; i < KILN_COUNT(phones); i++)
        tests[i] = (struct CMUnitTest){
            .name = phones[i].name, .test_func = threads_keep_to_big_cores, .initial_state = &phones[i]};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
