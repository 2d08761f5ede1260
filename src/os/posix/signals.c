#include "os/signals.h"

#include <signal.h>
#include <stddef.h>

static void (*volatile on_interrupt)(void);
static volatile sig_atomic_t caught;

static void note_interrupt(int number) {
    caught = number;
    on_interrupt();
}

void kiln_catch_interrupts(void (*handler)(void)) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    if (handler) on_interrupt = handler;
    const struct sigaction action = {.sa_handler = handler ? note_interrupt : SIG_DFL,
                                     .sa_flags = SA_RESETHAND | SA_RESTART};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction before;
        if (!sigaction(numbers[i], NULL, &before) && before.sa_handler != SIG_IGN) sigaction(numbers[i], &action, NULL);
    }
}

void kiln_end_if_interrupted(void) {
    if (caught) raise(caught);
}

void kiln_survive_closed_pipes(void) { signal(SIGPIPE, SIG_IGN); }
void kiln_survive_file_size_limit(void) { signal(SIGXFSZ, SIG_IGN); }

void kiln_keep_signal_handlers(void (*action)(void *user), void *user) {
    enum { STANDARD_SIGNALS = 32 };
    struct sigaction before[STANDARD_SIGNALS] = {0}, after;
    for (int i = 1; i < STANDARD_SIGNALS; i++) sigaction(i, NULL, &before[i]);
    action(user);
    for (int i = 1; i < STANDARD_SIGNALS; i++)
        if (before[i].sa_handler != SIG_DFL && !sigaction(i, NULL, &after) && after.sa_handler != before[i].sa_handler)
            sigaction(i, &before[i], NULL);
}
