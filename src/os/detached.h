/* Threads that nobody joins. */
#pragma once

#include <stdbool.h>

/* False, with the cause in errno, if the system refuses another thread. */
bool kiln_thread_start_detached(void *(*function)(void *argument), void *argument);
