#include "os/thread.h"

#include "os/detached.h"
#include "os/fork.h"
#include "os/windows/native.h"

#include <process.h>

enum { STACK_BYTES = 8 << 20 };

void kiln_mutex_lock(kiln_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void kiln_mutex_unlock(kiln_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

void kiln_condition_wait(kiln_condition *condition, kiln_mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

void kiln_condition_broadcast(kiln_condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }

void kiln_call_once(kiln_once *once, void (*function)(void)) {
    BOOL is_first = FALSE;
    InitOnceBeginInitialize((INIT_ONCE *)once, 0, &is_first, NULL);
    if (!is_first) return;
    function();
    InitOnceComplete((INIT_ONCE *)once, 0, NULL);
}

typedef struct job {
    void *(*function)(void *argument);
    void *argument;
} job;

static unsigned WINAPI run_job(void *allocated) {
    const job given = *(job *)allocated;
    free(allocated);
    given.function(given.argument);
    return 0;
}

/* A program may unload a library while its threads live, so the code that they run is pinned. */
static void pin_own_binary(void) {
    static char marker;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, (void *)&marker,
                       &(HMODULE){0});
}

bool kiln_thread_start(kiln_thread *thread, void *(*function)(void *argument), void *argument) {
    static kiln_once once;
    kiln_call_once(&once, pin_own_binary);
    job *given = malloc(sizeof *given);
    if (!given) return false;
    *given = (job){function, argument};
    thread->native = (HANDLE)_beginthreadex(NULL, STACK_BYTES, run_job, given, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!thread->native) free(given);
    return thread->native;
}

bool kiln_thread_start_detached(void *(*function)(void *argument), void *argument) {
    kiln_thread thread;
    if (!kiln_thread_start(&thread, function, argument)) return false;
    CloseHandle(thread.native);
    return true;
}

void kiln_thread_join(kiln_thread *thread) {
    WaitForSingleObject(thread->native, INFINITE);
    CloseHandle(thread->native);
}

void kiln_thread_yield(void) { SwitchToThread(); }

/* There is no fork(). */
unsigned kiln_process_generation(void) { return 1; }
void kiln_on_fork(void (*before)(void), void (*after)(void)) { (void)before, (void)after; }
