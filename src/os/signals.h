/* Ctrl-C and its relatives. These change the whole process, so they are for programs and not for libraries. */
#pragma once

/* The first Ctrl-C, request to end or hang-up calls `handler`, which must be safe in a signal handler and on
 * another thread. A second one ends the program at once. Signals that are ignored stay so. With NULL, they all end the
 * program again. */
void kiln_catch_interrupts(void (*handler)(void));
/* If one was caught, ends the program as it would have, so that a shell's loop stops too. */
void kiln_end_if_interrupted(void);

/* Makes a write to a closed pipe fail like any other, where it would end the program. */
void kiln_survive_closed_pipes(void);
/* The same for a write past the limit on file sizes. */
void kiln_survive_file_size_limit(void);

/* This one is for libraries. It calls `action`, and then puts back the program's own handlers that it replaced. */
void kiln_keep_signal_handlers(void (*action)(void *user), void *user);
