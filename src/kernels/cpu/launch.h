/* What all of the CPU's families share: dividing a step into tasks, and describing the launch. */
#pragma once

#include "base/math.h"
#include "kernels/cpu/expression.h"

/* Items, dealt out evenly to tasks. */
typedef struct kiln_split {
    int64_t items, tasks;
} kiln_split;

typedef struct kiln_span {
    int64_t first, end;
} kiln_span;

/* A few tasks for each thread, or just one where sharing would cost more than it saves. `seconds` is for all items. */
kiln_split kiln_split_items(int64_t items, double seconds, const kiln_capabilities *device);

static inline kiln_span kiln_split_span(kiln_split split, size_t task) {
    if (split.tasks == 1) return (kiln_span){0, split.items};
    const int64_t index = (int64_t)task;
    return (kiln_span){split.items * index / split.tasks, split.items * (index + 1) / split.tasks};
}

/* Adds a launch that binds kiln_step_view(step, i) at i, with a copy of `parameters`. */
kiln_status kiln_add_launch(const kiln_step *step, kiln_host_function *function, int64_t tasks, const void *parameters,
                            size_t parameter_bytes, size_t workspace_bytes, kiln_arena *arena, kiln_recipe *recipe,
                            kiln_error *err);

/* The first element of kiln_step_view(step, index). */
static inline void *kiln_view_data(const kiln_host_call *call, const kiln_step *step, int index) {
    const kiln_view *view = kiln_step_view(step, index);
    return call->buffers[index] ? (char *)call->buffers[index] + view->offset * (int64_t)kiln_type_size(view->type)
                                : NULL;
}

/* The distance from a view's first element to the `index`-th, in row-major order, of its axes [first, end). */
static inline int64_t kiln_axes_offset(const kiln_view *view, int first, int end, int64_t index) {
    int64_t offset = 0;
    for (int axis = end - 1; axis > first; axis--) {
        offset += index % view->shape[axis] * view->stride[axis];
        index /= view->shape[axis];
    }
    return first < end ? offset + index * view->stride[first] : 0;
}

static inline int64_t kiln_axes_count(const kiln_view *view, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++) count *= view->shape[axis];
    return count;
}

/* The taps along `axis` of the window at `output` that fall on positions [begin, end). */
static inline kiln_span kiln_taps_within(const kiln_taps *taps, int axis, int64_t output, int64_t begin, int64_t end) {
    const int64_t start = output * taps->stride[axis] - taps->pad[axis], dilation = taps->dilation[axis];
    kiln_span span = {0, taps->size[axis]};
    if (start < begin) span.first = kiln_min(kiln_ceil_div(begin - start, dilation), span.end);
    if (start + (span.end - 1) * dilation >= end) span.end = end > start ? kiln_ceil_div(end - start, dilation) : 0;
    span.end = kiln_max(span.end, span.first);
    return span;
}

static inline int64_t kiln_tap_position(const kiln_taps *taps, int axis, int64_t output, int64_t tap) {
    return output * taps->stride[axis] + tap * taps->dilation[axis] - taps->pad[axis];
}
