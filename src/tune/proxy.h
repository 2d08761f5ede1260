/* Sizes the proxy step that stands in for a real one in a trial or a check. */
#pragma once

#include "ir/step_part.h"
#include "task/loader.h"

/* A step is cut down until it should take about this long. */
#define KILN_PROXY_SECONDS 0.015

/* The bytes that the step's views span. */
double kiln_step_span_bytes(const kiln_step *step);

/* For timing: cuts down a step that takes `seconds`, but not so far that it fits a GPU's L2 cache if the real one does
 * not. `task->choice` stays a candidate. */
void kiln_proxy_for_timing(const kiln_loader *loader, const kiln_task *task, double seconds, kiln_step_part *out);

/* For checking: a step for which `task->choice` has the very same sources, and which fills the device several times
 * over. False if it had to stay smaller than that. */
bool kiln_proxy_for_check(const kiln_loader *loader, const kiln_task *task, kiln_step_part *out);
