/* A plan: a stage with its kernels chosen, its memory laid out and its launches recorded. */
#pragma once

#include "compile/engine.h"
#include "compile/memory_plan.h"
#include "compile/range.h"
#include "task/depth_first.h"

/* Recorded steps [first, end), or else the one step `first`, which falls back to the CPU. */
typedef struct kiln_segment {
    size_t first, end;
    kiln_recording *recording;
} kiln_segment;

/* Where an input, an output or a parameter is during a run. */
typedef struct kiln_plan_port {
    kiln_range range;
    kiln_cpu_buffer pointer; /* on the CPU, `range` is this, which points to the tensor's own memory */
    /* On a GPU: */
    kiln_tensor *memory; /* the plan's own, for when the caller's tensor is not bound */
    kiln_hash bound;     /* the identity of the tensor that `range` lies in */
    kiln_hash last_offered;
} kiln_plan_port;

typedef struct kiln_plan {
    kiln_engine *engine;
    kiln_stage stage;
    kiln_length_range range;
    kiln_open_axis *open_axes; /* the stage's */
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
    bool resized;            /* since it last ran */
} kiln_plan;

/* Completes a plan whose stage is lowered, and optimised too if it has a range. */
kiln_status kiln_plan_build(kiln_plan *plan, kiln_error *err);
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

/* Gives the plan its memory, and records it if that has moved. */
kiln_status kiln_plan_make_ready(kiln_plan *plan, kiln_error *err);
void kiln_plan_forget_recordings(kiln_plan *plan);
/* After a resize: changes the varying steps' launches, or has the plan recorded again. */
kiln_status kiln_plan_update_recordings(kiln_plan *plan, kiln_error *err);

typedef struct kiln_profiler {
    void (*visit)(void *user, const kiln_step_profile *step);
    void *user;
} kiln_profiler;

/* Runs a ready plan whose ports are filled in. With a profiler, a step at a time. The device may still be at work. */
kiln_status kiln_plan_execute(kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err);
