#include "os/fork.h"

#include "os/thread.h"

static unsigned generation = 1; /* changes only while the process has one thread */

static void enter_child(void) { generation++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, enter_child); }

unsigned kiln_process_generation(void) {
    static kiln_once once;
    kiln_call_once(&once, watch_forks);
    return generation;
}

void kiln_on_fork(void (*before)(void), void (*after)(void)) { pthread_atfork(before, after, after); }
