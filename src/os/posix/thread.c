#include "os/thread.h"

#include <errno.h>
#include <sched.h>

void kiln_mutex_lock(kiln_mutex *mutex) { pthread_mutex_lock(&mutex->native); }
void kiln_mutex_unlock(kiln_mutex *mutex) { pthread_mutex_unlock(&mutex->native); }

void kiln_condition_wait(kiln_condition *condition, kiln_mutex *mutex) {
    pthread_cond_wait(&condition->native, &mutex->native);
}

void kiln_condition_broadcast(kiln_condition *condition) { pthread_cond_broadcast(&condition->native); }

void kiln_call_once(kiln_once *once, void (*function)(void)) { pthread_once(&once->native, function); }

bool kiln_thread_start(kiln_thread *thread, void *(*function)(void *argument), void *argument) {
    const int failure = pthread_create(&thread->native, NULL, function, argument);
    if (failure) errno = failure;
    return !failure;
}

void kiln_thread_join(kiln_thread *thread) { pthread_join(thread->native, NULL); }
void kiln_thread_yield(void) { sched_yield(); }
