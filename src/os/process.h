/* Child processes, started without a shell. Failures are as in file.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* What a child is connected to. Its other standard streams lead nowhere. */
enum {
    KILN_CHILD_INPUT = 1,         /* kiln_child_write() feeds its standard input */
    KILN_CHILD_OUTPUT = 2,        /* `output` reads its standard output */
    KILN_CHILD_SECOND_OUTPUT = 4, /* `second_output` reads its descriptor 3 */
};

/* A zeroed child may be closed. */
typedef struct kiln_child {
    FILE *output, *second_output;
    FILE *messages; /* a temporary file with its standard error, to be read once it has ended */
    int64_t id;     /* the system's number or handle; 0 once it has ended */
    int input;      /* a descriptor, if `has_input` */
    bool has_input;
    int exit_status; /* once it has ended; 128 + N after signal N */
} kiln_child;

/* `arguments` end with NULL, and the first is looked for in PATH, on Windows after the program's own folder. The
 * terminal's Ctrl-C does not reach the child. */
bool kiln_child_start(kiln_child *child, const char *const *arguments, unsigned connections);
/* Fails with EPIPE, and raises no signal, if the child has stopped reading. */
bool kiln_child_write(kiln_child *child, const void *bytes, size_t size);
/* Closes its input, and yields whether it has ended. With `block`, it waits for that. */
bool kiln_child_wait(kiln_child *child, bool block);
/* Kills it if it still runs. */
void kiln_child_close(kiln_child *child);
