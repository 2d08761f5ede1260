/* The tensors of a run that is under way, and their way into and out of plans. */
#pragma once

#include "compile/plan.h"

typedef struct kiln_destination {
    kiln_tensor *target; /* a tensor of the caller's that the value may be computed in */
    bool handed_over;    /* the caller wants a new tensor */
} kiln_destination;

typedef struct kiln_frame {
    kiln_tensor **tensors;          /* a reference to each value that is known and still needed */
    kiln_destination *destinations; /* for each value */
    int *overwritten_by;            /* for each value, as in kiln_stage_io */
    int *held;                      /* the values in `tensors` */
    size_t held_count;
} kiln_frame;

kiln_status kiln_frame_create(const kiln_model *model, kiln_frame *frame, kiln_error *err);
void kiln_frame_free(kiln_frame *frame);

/* Takes over the reference. */
void kiln_frame_hold(kiln_frame *frame, int value, kiln_tensor *tensor);
/* Releases the values that no node from `next_node` on reads; with SIZE_MAX, all of them. */
void kiln_frame_release(kiln_frame *frame, const kiln_model *model, size_t next_node);
/* A value's tensor or constant; NULL if it has neither. */
kiln_tensor *kiln_frame_find(const kiln_frame *frame, const kiln_model *model, int value);

/* Whether the device's kernels can use the array where it is. */
bool kiln_is_on_device(const kiln_tensor *tensor, const kiln_device *device);
/* Gives a plan its memory and records it, ahead of a run. */
kiln_status kiln_frame_prepare(const kiln_frame *frame, kiln_plan *plan, kiln_error *err);
/* Runs a plan on the frame's tensors, and adds its outputs. The device may still be at work. */
kiln_status kiln_frame_run(kiln_frame *frame, kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err);
/* Adds the plan's outputs as zeros instead. */
kiln_status kiln_frame_skip(kiln_frame *frame, kiln_plan *plan, kiln_error *err);

static inline bool kiln_is_array_of(const kiln_tensor *tensor, kiln_type type, int rank, const int64_t *shape) {
    return tensor->kind == KILN_ARRAY && tensor->type == type &&
           kiln_shape_equal(tensor->rank, tensor->shape, rank, shape);
}
