/* A plan: an executable as one run at a time uses it, with its memory laid out and its launches recorded. */
#pragma once

#include "compile/engine.h"
#include "compile/executable.h"
#include "compile/memory_plan.h"
#include "task/depth_first.h"

/* Recorded steps [first, end), or else the one step `first`, which falls back to the CPU. */
typedef struct kiln_segment {
    size_t first, end;
    kiln_recording *recording;
    bool has_empty_launch; /* which a GPU's recording leaves out */
} kiln_segment;

/* Where an input, an output or a parameter is during a run. */
typedef struct kiln_plan_port {
    kiln_range range;
    kiln_cpu_buffer pointer; /* on the CPU, `range` is this, which points to the tensor's own memory */
    kiln_tensor *memory;     /* the plan's own, for when the caller's tensor is not bound */
    /* On a GPU: */
    kiln_hash bound; /* the identity of the tensor that `range` lies in */
    bool moved;      /* since the recordings were brought up to date */
    kiln_hash last_offered;
} kiln_plan_port;

typedef struct kiln_plan {
    kiln_engine *engine;
    kiln_executable *executable; /* NULL until it is built, and for a stage that is evaluated */
    kiln_stage stage;            /* then a copy of the executable's, as `range` is */
    kiln_length_range range;
    struct kiln_plan *older;   /* the next plan for the same first node */
    int failed_ranges, waited; /* attempts at a range for that node, and the plans that were made since the last */
    kiln_session_figures figures;
    kiln_task **task_of_step;         /* NULL for a step that falls back to the CPU */
    kiln_fused_group **group_of_step; /* at the first step of each */
    double least_saving;              /* in seconds, for which a varying step takes another kernel */
    bool may_fault;
    kiln_lifetime *lifetimes, **lifetime_of_block, **scratch_of_step; /* the last two are NULL where there is none */
    kiln_chunk_sizes chunk_sizes;
    kiln_plan_port **port_of_block; /* NULL where there is none */
    KILN_ARRAY_OF(kiln_segment) segments;
    uint64_t generation;     /* the engine's, when the segments were recorded; or 0 */
    uint64_t recorded_flops; /* the plan's at that time */
    bool resized, rebound;   /* since the recordings were brought up to date: the lengths changed; a port moved */
    bool update_refused;     /* the device has refused to update a recording, so moving a port is dear */
} kiln_plan;

/* Completes a plan whose stage is lowered, and optimised too if it has a range. */
kiln_status kiln_plan_build(kiln_plan *plan, const kiln_model *model, kiln_error *err);
/* Completes a plan that has only its engine and a published executable. */
kiln_status kiln_plan_adopt(kiln_plan *plan, kiln_error *err);
void kiln_plan_destroy(kiln_plan *plan);

kiln_target kiln_plan_target(const kiln_plan *plan);
/* The room that a varying buffer is given, so that it need not move each time that it grows. */
size_t kiln_plan_capacity(size_t bytes);

/* Fits a plan to lengths that kiln_range_find_lengths() gave. False if it cannot be, and the plan is then only good to
 * be destroyed. */
bool kiln_plan_resize(kiln_plan *plan, const int64_t *lengths);

static inline bool kiln_plan_step_varies(const kiln_plan *plan, size_t step) {
    return plan->range.count && plan->range.varying_views[step];
}

/* For a plan on the CPU whose steps have their tasks. */
kiln_status kiln_plan_fuse_depth_first(kiln_plan *plan, kiln_error *err);

/* The end of the steps that are launched together with step `first`. */
static inline size_t kiln_plan_launch_end(const kiln_plan *plan, size_t first) {
    return first + (plan->group_of_step[first] ? (size_t)plan->group_of_step[first]->count : 1);
}

/* Gives the plan its memory, and brings its recordings up to date. */
kiln_status kiln_plan_make_ready(kiln_plan *plan, kiln_error *err);
void kiln_plan_forget_recordings(kiln_plan *plan);

typedef struct kiln_profiler {
    void (*visit)(void *user, const kiln_step_profile *step);
    void *user;
} kiln_profiler;

/* Runs a ready plan whose ports are filled in. With a profiler, a step at a time. The device may still be at work. */
kiln_status kiln_plan_execute(kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err);
