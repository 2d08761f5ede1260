#include "os/detached.h"

#include "os/thread.h"

bool kiln_thread_start_detached(void *(*function)(void *argument), void *argument) {
    kiln_thread thread;
    if (!kiln_thread_start(&thread, function, argument)) return false;
    pthread_detach(thread.native);
    return true;
}
