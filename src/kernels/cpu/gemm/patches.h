/* A GEMM's A. For a convolution it is the im2col matrix, with a row for each output pixel and a column for each tap and
 * channel of a group. */
#pragma once

#include "kernels/cpu/gemm/panels.h"
#include "kernels/cpu/launch.h"

/* `count` GEMMs of [rows, depth] by [depth, columns]: a convolution's groups, or a matmul's batch. */
typedef struct kiln_gemm_shape {
    int64_t count, rows, depth, columns;
    bool in_place; /* A's rows are contiguous, and `a_stride` apart */
    int64_t a_stride;
    /* What the f32 kernels choose: */
    kiln_weights weights;
    bool half_paired;  /* see half_isa.h */
    bool wide;         /* see paired_isa.h */
    bool padded_input; /* A is read from a padded copy of the input's lines */
} kiln_gemm_shape;

kiln_gemm_shape kiln_gemm_shape_of(const kiln_step *step);

/* Which of the step's weight matrices the `index`-th GEMM takes. */
static inline int64_t kiln_matrix_index(const kiln_step *step, int64_t index) {
    const kiln_view *b = &step->inputs[1];
    if (step->primitive == KILN_CONV) return index;
    return index / b->shape[1] % kiln_distinct(b, 0) * kiln_distinct(b, 1) + index % kiln_distinct(b, 1);
}

/* Where a rectangle of the `index`-th GEMM lies in the step's result. */
static inline kiln_rectangle kiln_gemm_result(const kiln_step *step, const kiln_gemm_shape *shape, int64_t index,
                                              kiln_rectangle r) {
    if (step->primitive == KILN_CONV)
        r.column += index * shape->columns;
    else
        r.row += index * shape->rows;
    return r;
}

/* The part of a step's first operand that one GEMM reads. */
typedef struct kiln_gemm_a {
    const kiln_isa *isa;
    const kiln_step *step;
    const char *data;
    int64_t size;    /* of an element */
    uint8_t padding; /* each byte of what lies outside a convolution's input */
} kiln_gemm_a;

kiln_gemm_a kiln_gemm_a_of(const kiln_isa *isa, const kiln_step *step, const kiln_cpu_arguments *call, int64_t index,
                           uint8_t padding);

/* A rectangle of A: where it lies if that is `in_place`, and else as a copy in `spare`. */
kiln_grid kiln_find_rows(const kiln_gemm_a *left, const kiln_gemm_shape *shape, kiln_rectangle rectangle,
                         kiln_grid spare);

/* Whether a convolution or a pooling is 2-D: its D axis is trivial. */
static inline bool kiln_is_flat(const kiln_step *step, const kiln_taps *taps) {
    return step->inputs[0].shape[1] == 1 && step->output.shape[1] == 1 && taps->size[0] == 1 && !taps->pad[0];
}

/* Where windows overlap, im2col copies each pixel many times. It is cheaper to copy the input's lines once, with their
 * padding, and to read the windows in that copy through a table of offsets. */
typedef struct kiln_padded_input {
    int64_t max_pixels, across; /* output pixels at a time, and how many of them lie on one line at most */
    int64_t pitch, floats;      /* of a line of the copy, and of all of it */
    const int32_t *starts;      /* of the windows in the copy */
} kiln_padded_input;

bool kiln_padded_input_suits(const kiln_step *step);
kiln_status kiln_padded_input_prepare(const kiln_step *step, int64_t max_pixels, kiln_arena *arena,
                                      kiln_padded_input *out, kiln_error *err);
/* How many of the output pixels from `first` on can share a copy. */
int64_t kiln_padded_input_pixels(const kiln_padded_input *padded_input, const kiln_step *step, int64_t first);
/* Makes the copy for those output pixels, and returns where their windows start in it. */
const int32_t *kiln_gather_lines(const kiln_gemm_a *left, const kiln_padded_input *padded_input, kiln_span pixels,
                                 void *to);
