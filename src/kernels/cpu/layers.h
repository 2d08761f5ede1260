/* The inner loops of maps, attention, recurrent layers and weights of 4 bits: a part of kiln_isa. Strides count
 * elements. */
#pragma once

#include "kernels/cpu/isa.h"

/* ---- Runs of simple operations, which keep their value in registers ---- */

#define KILN_MAX_LINKS 10

/* What an operation does to the running value x, given its operand y. */
typedef enum kiln_link_op {
    KILN_LINK_LOAD, /* the first link, and no other */
    KILN_LINK_ADD,
    KILN_LINK_SUB,
    KILN_LINK_SUB_FROM, /* y - x */
    KILN_LINK_MUL,
    KILN_LINK_DIV,
    KILN_LINK_DIV_INTO, /* y / x */
    KILN_LINK_MAX,      /* the operands of these two are not NaN */
    KILN_LINK_MIN,
    KILN_LINK_PRELU,
    KILN_LINK_ROUND, /* has no use for its operand */
} kiln_link_op;

typedef struct kiln_link {
    uint8_t op;      /* kiln_link_op */
    uint8_t operand; /* among the values */
} kiln_link;

typedef struct kiln_vector_operand {
    const void *data;
    int64_t stride; /* 1; or 0, for one number */
} kiln_vector_operand;

/* ---- Recurrent cells ---- */

typedef enum kiln_cell_phase {
    KILN_PHASE_RNN,
    KILN_PHASE_LSTM,
    KILN_PHASE_GRU,           /* `memory` is the bias that the reset gate scales */
    KILN_PHASE_GRU_GATES,     /* leaves the update gate in `memory`, and the reset state in `next`, */
    KILN_PHASE_GRU_CANDIDATE, /* whose product is this phase's one gate */
} kiln_cell_phase;

/* Some of a cell's units, for one sample and time. All but `inputs` and `shown` are padded to whole vectors. */
typedef struct kiln_cell_units {
    int64_t count, input_stride;
    const float *inputs; /* what the input gives to each gate, `input_stride` apart */
    const float *sums;   /* what the state gives to each, one after another */
    const float *hidden;
    float *memory, *next, *shown; /* the last two receive the new state */
} kiln_cell_units;

/* ---- Weights of 4 bits ---- */

/* Columns, one after another. A weight is code * scale + shift; or without shifts, (code - zero) * scale. */
typedef struct kiln_nibbles {
    const uint8_t *codes;
    const float *scales, *shifts; /* one for each block */
    float zero;
    int64_t block_bytes; /* a multiple of KILN_MAX_LANES */
} kiln_nibbles;

/* Each column, of `bytes`, times x: the factors for all its low halves, and then for the high. */
typedef void kiln_nibbles_dot(const kiln_nibbles *weights, int64_t columns, int64_t bytes, const float *x, float *out);
/* Bytes [first, end) of each column, to a row of `out` in that order. */
typedef void kiln_nibbles_expand(const kiln_nibbles *weights, int64_t columns, int64_t bytes, int64_t first,
                                 int64_t end, float *out, int64_t pitch);

typedef struct kiln_layer_loops {
    /* out[i] is what the links make of the values' elements i. */
    void (*arithmetic)(const kiln_link *links, int link_count, const kiln_vector_operand *values, float *out,
                       int64_t count);
    /* out[r] += the sum over c of matrix(r, c) * x[c]. One of the matrix's strides is 1. */
    void (*add_matrix_vector)(const kiln_grid *matrix, int64_t rows, int64_t width, const float *x, float *out);
    void (*cell)(kiln_cell_phase phase, const kiln_cell_units *units);
    kiln_nibbles_dot *dot_nibbles;
    kiln_nibbles_expand *expand_nibbles;
} kiln_layer_loops;

/* out[i] = x[i] * factors[i * stride], where `stride` is as in kiln_vector_operand. */
static inline void kiln_multiply_by(const kiln_isa *isa, const float *x, const float *factors, int64_t stride,
                                    float *out, int64_t count) {
    static const kiln_link links[] = {{KILN_LINK_LOAD, 0}, {KILN_LINK_MUL, 1}};
    isa->layers->arithmetic(links, 2, (kiln_vector_operand[]){{x, 1}, {factors, stride}}, out, count);
}
