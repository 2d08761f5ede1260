/* Chooses each step's kernel: from the cache, by timing candidates, or by their estimates. */
#pragma once

#include "task/loader.h"

/* Sets `choice` for each task, whose `step` and `constants` are set and whose step has a candidate on the runtime's
 * device. A candidate wins on time only if its output matches the plain kernel's. docs/cache.md describes the search.
 */
kiln_status kiln_tune(kiln_loader *loader, const kiln_session_options *options, kiln_task *tasks, size_t count,
                      kiln_error *err);
