/* `kiln selftest` runs the kernels in a child process, the worker, so that a crash or a hang costs only one item: a
 * kernel family, or at the end the built-in model. The worker prints a JSON object on a line for each event:
 *
 *     {"device": {...}}                 first
 *     {"next": 7, "result": {...}}      item 6 has begun or moved on; this is its result if the worker dies now
 *     {"done": true, "result": {...}}   an item's final result. One that the device does not offer has no `result`
 *     {"end": true}                     last
 */
#pragma once

#include "cli.h"

typedef struct cli_selftest_options {
    const char *device;
    const char *only; /* items whose names hold this; NULL for all */
    bool thorough;
    double limit; /* seconds for one kernel */
} cli_selftest_options;

/* Tests the items from number `first` on. It stops early after one that may have lost the device. */
int cli_selftest_work(const cli_selftest_options *options, int first);
