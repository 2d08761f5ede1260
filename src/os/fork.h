/* What a child of fork() needs to know: it has its parent's memory, but none of its other threads. */
#pragma once

/* 1 or more, and higher in a forked child than in its parent. An object that owns threads or a driver's state notes it,
 * and so can tell when it has been inherited. */
unsigned kiln_process_generation(void);

/* `before` is called ahead of each fork(), and `after` in both processes when it is done. */
void kiln_on_fork(void (*before)(void), void (*after)(void));
