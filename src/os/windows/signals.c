#include "os/signals.h"

#include "os/thread.h"
#include "os/windows/native.h"

#include <stdatomic.h>

/* Windows calls the handler on a new thread. The lock keeps it from running on after it has been withdrawn. */
static kiln_mutex lock;
static void (*on_interrupt)(void);
static atomic_bool caught;

static BOOL WINAPI note_interrupt(DWORD event) {
    kiln_mutex_lock(&lock);
    const bool handles = on_interrupt && !atomic_exchange(&caught, true);
    if (handles) on_interrupt();
    kiln_mutex_unlock(&lock);
    /* When its window closes, the process ends as soon as this returns, or else after some seconds. */
    if (handles && event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) Sleep(INFINITE);
    return handles;
}

static void install(void) { SetConsoleCtrlHandler(note_interrupt, TRUE); }

void kiln_catch_interrupts(void (*handler)(void)) {
    static kiln_once once;
    kiln_mutex_lock(&lock);
    on_interrupt = handler;
    kiln_mutex_unlock(&lock);
    kiln_call_once(&once, install);
}

void kiln_end_if_interrupted(void) {
    if (caught) exit((int)STATUS_CONTROL_C_EXIT);
}

/* Such writes always just fail. */
void kiln_survive_closed_pipes(void) {}
void kiln_survive_file_size_limit(void) {}

/* Faults are exceptions here, and not signals. */
void kiln_keep_signal_handlers(void (*action)(void *user), void *user) { action(user); }
