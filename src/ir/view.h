/* Strided views of a program's blocks of memory. */
#pragma once

#include "tensor/tensor.h"

/* Element (i0, i1, ...) is element offset + i0 * stride[0] + ... of the block. A stride may be 0 or negative, and that
 * of an axis of size 1 means nothing. */
typedef struct kiln_view {
    int block; /* 0: there is no value */
    kiln_type type;
    int rank;
    int64_t offset;
    int64_t shape[KILN_MAX_RANK];
    int64_t stride[KILN_MAX_RANK];
} kiln_view;

/* A row-major view of a whole block. */
kiln_view kiln_view_dense(int block, kiln_type type, int rank, const int64_t *shape);
int64_t kiln_view_count(const kiln_view *view);
bool kiln_view_is_dense(const kiln_view *view); /* row-major with no gaps, at any offset */
bool kiln_view_equal(const kiln_view *a, const kiln_view *b);
/* One more than the highest element that the view touches; 0 if it is empty. */
int64_t kiln_view_end(const kiln_view *view);
/* The lowest element that the view touches. */
int64_t kiln_view_begin(const kiln_view *view);
/* The block's element for the view's `index`-th one, counted in row-major order. */
int64_t kiln_view_locate(const kiln_view *view, int64_t index);
/* Lists the axes from the largest stride to the smallest. */
void kiln_view_memory_order(const kiln_view *view, int *order);
/* The axis that is closest-packed without repeating; -1 if there is none. */
int kiln_view_innermost_axis(const kiln_view *view);
/* Adds all but the block's number. */
void kiln_view_hash(kiln_hash *hash, const kiln_view *view);

/* Whether neighbours along `axis` are neighbours in memory. */
static inline bool kiln_view_is_unit(const kiln_view *view, int axis) {
    return view->shape[axis] == 1 || view->stride[axis] == 1;
}

/* Simplifies `count` views of one shape together: drops axes of size 1 among [first, end), and joins the neighbours
 * there that every view walks as one axis. Returns how many of those axes are left. */
int kiln_views_join_axes(kiln_view *const *views, int count, int first, int end);
