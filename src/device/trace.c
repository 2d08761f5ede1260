#include "device/trace.h"

#include "os/stream.h"
#include "os/system.h"
#include "os/thread.h"

#include <stdatomic.h>
#include <stdio.h>

void kiln_trace_open(kiln_trace *trace) {
    static atomic_int tracks;
    if (kiln_setting("KILN_TRACE")) trace->track = ++tracks;
}

void kiln_trace_begin(const kiln_trace *trace, double *began) {
    if (trace->track && !*began) *began = kiln_seconds();
}

/* The format lets the list go without its closing bracket, so the file is valid after each event. */
void kiln_trace_end(const kiln_trace *trace, const char *name, double *began) {
    static kiln_mutex lock;
    static bool started;
    const char *path = *began ? kiln_setting("KILN_TRACE") : NULL;
    if (!path) return;
    const double seconds = kiln_seconds() - *began;
    kiln_mutex_lock(&lock);
    FILE *file = kiln_stream_create(path, started ? KILN_APPEND_IF_TAKEN : KILN_EMPTY_IF_TAKEN);
    if (file) {
        fprintf(file, "%s{\"name\":\"%s\",\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"ts\":%.0f,\"dur\":%.0f}\n",
                started ? "," : "[", name, trace->track, *began * 1e6, seconds * 1e6);
        started = !fclose(file) || started;
    }
    kiln_mutex_unlock(&lock);
    *began = 0;
}
