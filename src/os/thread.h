/* Threads and locks. A zeroed mutex, condition or kiln_once is ready for use, and none needs to be destroyed. */
#pragma once

#include "os/platform.h"

#include <stdbool.h>
#ifndef _WIN32 /* where each of these is the size of a pointer */
#include <pthread.h>
#endif

typedef struct kiln_mutex {
    KILN_BY_SYSTEM(pthread_mutex_t, void *) native;
} kiln_mutex;

void kiln_mutex_lock(kiln_mutex *mutex);
void kiln_mutex_unlock(kiln_mutex *mutex);

typedef struct kiln_condition {
    KILN_BY_SYSTEM(pthread_cond_t, void *) native;
} kiln_condition;

/* May return without a broadcast, so call it in a loop. */
void kiln_condition_wait(kiln_condition *condition, kiln_mutex *mutex);
void kiln_condition_broadcast(kiln_condition *condition);

typedef struct kiln_once {
    KILN_BY_SYSTEM(pthread_once_t, void *) native;
} kiln_once;

void kiln_call_once(kiln_once *once, void (*function)(void));

typedef struct kiln_thread {
    KILN_BY_SYSTEM(pthread_t, void *) native;
} kiln_thread;

/* False, with the cause in errno, if the system refuses another thread. */
bool kiln_thread_start(kiln_thread *thread, void *(*function)(void *argument), void *argument);
void kiln_thread_join(kiln_thread *thread);
void kiln_thread_yield(void);
