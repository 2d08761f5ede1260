/* Arithmetic on the axes of views, and on sliding windows. */
#pragma once

#include "base/math.h"
#include "ir/step.h"

typedef struct kiln_span {
    int64_t first, end;
} kiln_span;

/* Axis i of each view becomes what its axis order[i] was. */
void kiln_reorder_views(kiln_view *const *views, int count, const int *order);
/* Sorts the axes of views of one shape into the first one's memory order, and merges contiguous ones. At least one axis
 * is left. */
void kiln_simplify_views(kiln_view *const *views, int count);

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

/* The number of taps along `axis` that average pooling divides by. */
static inline int64_t kiln_counted_taps(const kiln_step *step, int axis, int64_t output) {
    const kiln_span counted = kiln_taps_within(&step->window.taps, axis, output, step->window.count_begin[axis],
                                               step->window.count_end[axis]);
    return counted.end - counted.first;
}

static inline int64_t kiln_tap_position(const kiln_taps *taps, int axis, int64_t output, int64_t tap) {
    return output * taps->stride[axis] + tap * taps->dilation[axis] - taps->pad[axis];
}

/* The outputs along `axis` whose windows lie wholly in an input of `size` positions. The span may be reversed. */
static inline kiln_span kiln_interior(const kiln_taps *taps, int axis, int64_t size) {
    const int64_t last_start = size - 1 - (taps->size[axis] - 1) * taps->dilation[axis] + taps->pad[axis];
    return (kiln_span){kiln_ceil_div(kiln_max(taps->pad[axis], 0), taps->stride[axis]),
                       kiln_floor_div(last_start, taps->stride[axis]) + 1};
}
