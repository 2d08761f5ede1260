/* Passes bands to a sink on another thread, one at a time, while the caller computes the next. */
#pragma once

#include "upscale/upscaler.h"

/* A relay with only its sink set is idle. */
typedef struct up_relay {
    up_sink sink;
    kiln_pixels rows;
    kiln_thread thread;
    bool running;
    kiln_error result;
} up_relay;

/* Waits until the sink has taken the latest rows, and gives its result. */
kiln_status up_relay_wait(up_relay *relay, kiln_error *err);
/* Waits, and then starts on `rows`, which stay as they are until the next wait. The `last` are taken on this thread. */
kiln_status up_relay_pass(up_relay *relay, const kiln_pixels *rows, bool last, kiln_error *err);
