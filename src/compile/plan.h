/* A plan: a stage with its kernels chosen, its memory laid out and its launches recorded. */
#pragma once

#include "compile/engine.h"
#include "compile/memory_plan.h"
#include "compile/stage.h"
#include "task/depth_first.h"

/* Recorded steps [first, end), or else the one step `first`, which falls back to the CPU. */
typedef struct kiln_segment {
    size_t first, end;
    kiln_recording *recording;
} kiln_segment;

typedef struct kiln_plan {
    kiln_engine *engine;
    kiln_stage stage;
    struct kiln_plan *older; /* the next plan for the same first node */
    kiln_session_figures figures;
    kiln_task **task_of_step;         /* NULL for a step that falls back to the CPU */
    kiln_fused_group **group_of_step; /* at the first step of each */
    bool may_fault;
    kiln_lifetime **lifetime_of_block, **scratch_of_step; /* NULL where there is none */
    kiln_chunk_sizes chunk_sizes;
    kiln_range *port_of_block; /* where inputs and outputs are */
    kiln_cpu_buffer *pointers; /* for each block: on the CPU, ports are the tensors' own memory */
    KILN_ARRAY_OF(kiln_segment) segments;
    uint64_t generation; /* the engine's, when the segments were recorded; or 0 */
} kiln_plan;

/* Completes a plan whose stage is lowered. */
kiln_status kiln_plan_build(kiln_plan *plan, kiln_error *err);
void kiln_plan_destroy(kiln_plan *plan);

/* For a plan on the CPU whose steps have their tasks. */
kiln_status kiln_plan_fuse_depth_first(kiln_plan *plan, kiln_error *err);

/* The end of the steps that are launched together with step `first`. */
static inline size_t kiln_plan_launch_end(const kiln_plan *plan, size_t first) {
    return first + (plan->group_of_step[first] ? (size_t)plan->group_of_step[first]->count : 1);
}

/* Gives the plan its memory, and records it if that has moved. */
kiln_status kiln_plan_make_ready(kiln_plan *plan, kiln_error *err);
void kiln_plan_forget_recordings(kiln_plan *plan);

typedef struct kiln_profiler {
    void (*visit)(void *user, const kiln_step_profile *step);
    void *user;
} kiln_profiler;

/* Runs a ready plan whose ports are filled in. With a profiler, a step at a time. The device may still be at work. */
kiln_status kiln_plan_execute(kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err);
