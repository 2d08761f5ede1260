/* Random inputs for a step, and the right output for them at a sample of places. */
#pragma once

#include "task/loader.h"
#include "tune/sample.h"

/* Fills `count` elements of the block behind kiln_step_view(task->step, index), as `type`. The values depend only on
 * the step and the index. Integer constants, which may be tables, keep their real values. */
void kiln_data_fill(const kiln_task *task, int index, kiln_type type, void *block, int64_t count);

/* The CPU computes f16 views as f32. */
static inline kiln_type kiln_reference_type(kiln_type type) { return type == KILN_F16 ? KILN_F32 : type; }

typedef struct kiln_sample {
    kiln_view places; /* in the output's block */
    void *values;     /* dense, of kiln_reference_type(); released with free() */
} kiln_sample;

/* Runs the plain kernel on `host`, a CPU's runtime, over about `share` of the output. Inputs have reference types. */
kiln_status kiln_sample_compute(kiln_loader *host, const kiln_step *step, void *const *inputs, double share,
                                bool from_end, kiln_sample *out, kiln_error *err);
bool kiln_sample_matches(const kiln_sample *sample, const kiln_step *step, const void *output);
