/* Microkernels for elementwise arithmetic, attention, recurrent layers and int4 weights: a part of kiln_isa. Strides
 * count elements. */
#pragma once

#include "kernels/cpu/isa.h"

/* ---- Sequences of simple operations, which keep their value in registers ---- */

#define KILN_MAX_ARITHMETIC 10

/* What an operation does to the running value x, given its operand y. */
typedef enum kiln_arithmetic_op {
    KILN_ARITHMETIC_LOAD, /* the first operation, and no other */
    KILN_ARITHMETIC_ADD,
    KILN_ARITHMETIC_SUB,
    KILN_ARITHMETIC_SUB_FROM, /* y - x */
    KILN_ARITHMETIC_MUL,
    KILN_ARITHMETIC_DIV,
    KILN_ARITHMETIC_DIV_INTO, /* y / x */
    KILN_ARITHMETIC_MAX,      /* the operands of these two are not NaN */
    KILN_ARITHMETIC_MIN,
    KILN_ARITHMETIC_PRELU,
    KILN_ARITHMETIC_ROUND, /* ignores its operand */
} kiln_arithmetic_op;

typedef struct kiln_arithmetic {
    uint8_t op;      /* kiln_arithmetic_op */
    uint8_t operand; /* an index into the operands */
} kiln_arithmetic;

typedef struct kiln_vector_operand {
    const void *data;
    int64_t stride; /* 1; or 0, for one number */
} kiln_vector_operand;

/* ---- Recurrent cells ---- */

typedef enum kiln_cell_phase {
    KILN_PHASE_RNN,
    KILN_PHASE_LSTM,
    KILN_PHASE_GRU,           /* `memory` is the bias that the reset gate scales */
    KILN_PHASE_GRU_GATES,     /* leaves the update gate in `memory`, and the reset state in `next` */
    KILN_PHASE_GRU_CANDIDATE, /* multiplies that reset state by the last gate's weights */
} kiln_cell_phase;

/* Some of a cell's hidden units, for one sample and time step. All but `inputs` and `output` are padded to whole
 * vectors. */
typedef struct kiln_cell_units {
    int64_t count, input_stride;
    const float *inputs; /* the input's projection for each gate, `input_stride` apart */
    const float *sums;   /* the hidden state's projection for each gate, one after another */
    const float *hidden;
    float *memory, *next, *output; /* the last two receive the new state */
} kiln_cell_units;

/* ---- int4 weights ---- */

/* Columns, one after another, two values to a byte. A weight is value * scale + shift; or without shifts, (value -
 * zero) * scale. */
typedef struct kiln_int4_weights {
    const uint8_t *quantized;
    const float *scales, *shifts; /* one for each block */
    float zero;
    int64_t block_bytes; /* a multiple of KILN_MAX_LANES */
} kiln_int4_weights;

/* The dot product of each column, of `bytes`, with x. x has the factors for all low halves of bytes, and then for the
 * high. */
typedef void kiln_int4_dot(const kiln_int4_weights *weights, int64_t columns, int64_t bytes, const float *x,
                           float *out);
/* Dequantises bytes [first, end) of each column to a row of `out`, in that order. */
typedef void kiln_int4_expand(const kiln_int4_weights *weights, int64_t columns, int64_t bytes, int64_t first,
                              int64_t end, float *out, int64_t pitch);

typedef struct kiln_layer_loops {
    /* out[i] is the result of the operations on element i of the operands. */
    void (*arithmetic)(const kiln_arithmetic *sequence, int sequence_length, const kiln_vector_operand *values,
                       float *out, int64_t count);
    /* out[r] += the sum over c of matrix(r, c) * x[c]. One of the matrix's strides is 1. */
    void (*add_matrix_vector)(const kiln_grid *matrix, int64_t rows, int64_t width, const float *x, float *out);
    kiln_loop *gelu[KILN_GELU_FORMS];
    void (*cell)(kiln_cell_phase phase, const kiln_cell_units *units);
    kiln_int4_dot *dot_int4;
    kiln_int4_expand *expand_int4;
} kiln_layer_loops;

/* out[i] = x[i] * factors[i * stride], where `stride` is as in kiln_vector_operand. */
static inline void kiln_multiply_by(const kiln_isa *isa, const float *x, const float *factors, int64_t stride,
                                    float *out, int64_t count) {
    static const kiln_arithmetic sequence[] = {{KILN_ARITHMETIC_LOAD, 0}, {KILN_ARITHMETIC_MUL, 1}};
    isa->layers->arithmetic(sequence, 2, (kiln_vector_operand[]){{x, 1}, {factors, stride}}, out, count);
}
