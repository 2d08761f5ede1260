/* The left side of a matrix product. For a convolution it is the patch matrix, which has a row for each output pixel
 * and a column for each tap and channel of a group. */
#pragma once

#include "kernels/cpu/gemm/panels.h"
#include "kernels/cpu/launch.h"

/* `count` products of [rows, depth] and [depth, columns]: a convolution's groups, or a matmul's batch. */
typedef struct kiln_product_shape {
    int64_t count, rows, depth, columns;
    bool in_place; /* A's rows are contiguous, and `a_stride` apart */
    int64_t a_stride;
    /* What the f32 kernels choose: */
    kiln_weights weights;
    bool bordered; /* A is read from a copy of the input's lines */
} kiln_product_shape;

kiln_product_shape kiln_product_shape_of(const kiln_step *step);

/* Which of the step's matrices of weights the `index`-th product takes. */
static inline int64_t kiln_matrix_index(const kiln_step *step, int64_t index) {
    const kiln_view *b = &step->inputs[1];
    if (step->primitive == KILN_CONV) return index;
    return index / b->shape[1] % kiln_distinct(b, 0) * kiln_distinct(b, 1) + index % kiln_distinct(b, 1);
}

/* The part of a step's first operand that one product reads. */
typedef struct kiln_left {
    const kiln_isa *isa;
    const kiln_step *step;
    const char *data;
    int64_t size;    /* of an element */
    uint8_t padding; /* each byte of what lies outside a convolution's input */
} kiln_left;

kiln_left kiln_left_operand(const kiln_isa *isa, const kiln_step *step, const kiln_cpu_arguments *call, int64_t index,
                            uint8_t padding);

/* A rectangle of A: where it lies if that is `in_place`, and else as a copy in `spare`. */
kiln_grid kiln_find_rows(const kiln_left *left, const kiln_product_shape *shape, kiln_rectangle rectangle,
                         kiln_grid spare);

/* Whether a convolution or a pooling is of pictures, with no depth to speak of. */
static inline bool kiln_is_flat(const kiln_step *step, const kiln_taps *taps) {
    return step->inputs[0].shape[1] == 1 && step->output.shape[1] == 1 && taps->size[0] == 1 && !taps->pad[0];
}

/* Where windows overlap it is cheaper to copy the lines under them, once and with their padding, and to multiply
 * the windows where they lie in the copy. */
typedef struct kiln_bordered {
    int64_t max_pixels, across; /* output pixels at a time, and how many of them lie on one line at most */
    int64_t pitch, floats;      /* of a line of the copy, and of all of it */
    const int32_t *starts;      /* of the windows in the copy */
} kiln_bordered;

bool kiln_bordered_suits(const kiln_step *step);
kiln_status kiln_bordered_prepare(const kiln_step *step, int64_t max_pixels, kiln_arena *arena, kiln_bordered *out,
                                  kiln_error *err);
/* How many of the output pixels from `first` on can share a copy. */
int64_t kiln_bordered_pixels(const kiln_bordered *bordered, const kiln_step *step, int64_t first);
/* Makes the copy for those output pixels, and returns where their windows start in it. */
const int32_t *kiln_gather_lines(const kiln_left *left, const kiln_bordered *bordered, kiln_span pixels, void *to);
