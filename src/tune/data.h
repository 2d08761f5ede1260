/* Random inputs for a step, and the right output for them at a sample of places. */
#pragma once

#include "task/loader.h"

/* Values repeat with this period, a prime that no stride is likely to share. */
enum { KILN_DATA_PERIOD = 4093 };

/* Integer constants, which may be tables, keep their real values. All other blocks are random and periodic. */
bool kiln_data_is_periodic(const kiln_step *step, int index);
/* Fills `count` elements of the block behind kiln_step_view(task->step, index), as `type`. The values depend only on
 * the step and the index. */
void kiln_data_fill(const kiln_task *task, int index, kiln_type type, void *block, int64_t count);
/* Makes a view of periodic data read the same values from a shorter block, by taking its strides modulo the period. */
void kiln_data_fold(kiln_view *view);

/* The CPU computes f16 views as f32. */
static inline kiln_type kiln_reference_type(kiln_type type) { return type == KILN_F16 ? KILN_F32 : type; }

typedef struct kiln_sample {
    kiln_view places; /* in the output's block */
    void *values;     /* dense, of kiln_reference_type(); from kiln_allocate_aligned() */
} kiln_sample;

typedef struct kiln_sampling {
    double share;  /* of the output; a scatter's is taken whole */
    bool from_end; /* of each axis */
    bool plain;    /* by the plain kernel, rather than the fastest */
} kiln_sampling;

/* Runs the step on `host`, a CPU's loader. `blocks` has the inputs, and for a scatter then the output's old contents,
 * in their reference types. */
kiln_status kiln_sample_compute(kiln_loader *host, const kiln_step *step, void *const *blocks, kiln_sampling sampling,
                                kiln_sample *out, kiln_error *err);
bool kiln_sample_matches(const kiln_sample *sample, const kiln_step *step, const void *output);
/* Takes the sample's values from `output`. */
void kiln_sample_replace(kiln_sample *sample, const kiln_step *step, const void *output);
