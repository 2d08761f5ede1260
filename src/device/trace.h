/* With KILN_TRACE=FILE, each open GPU adds what it does to a trace in Chrome's format, as seen from the host. */
#pragma once

#include <stdbool.h>

/* A zeroed one is off. Its device's lock guards it. */
typedef struct kiln_trace {
    int track;                        /* a number for this opening of the device */
    double kernels_began, read_began; /* 0 unless that is under way */
} kiln_trace;

void kiln_trace_open(kiln_trace *trace);
/* Sets `*began`, unless the span has begun already. */
void kiln_trace_begin(const kiln_trace *trace, double *began);
/* Writes the span, if it has begun. */
void kiln_trace_end(const kiln_trace *trace, const char *name, double *began);
