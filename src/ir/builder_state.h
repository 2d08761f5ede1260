/* The inside of a builder, for its own files and for whoever begins a lowering. */
#pragma once

#include "ir/builder.h"

#include <setjmp.h>

#define KILN_MAX_STEPS 2000000 /* in one plan, with loops unrolled */

struct kiln_builder {
    kiln_program *program;
    const kiln_node *node; /* the one being lowered, or NULL */
    jmp_buf escape;
    kiln_status status; /* when `escape` has been taken */
    kiln_error *err;
    /* Sets the block's `data`, or leaves by `escape`. */
    void (*evaluate)(kiln_builder *b, int block);
    bool for_cpu;
    size_t varying_reads;               /* calls of kiln_read() on a block that varies */
    struct kiln_dequantization **notes; /* of kiln_note_quantized(), for the first `note_count` blocks */
    int note_count;
};

struct kiln_padding {
    kiln_view source, result;
    int64_t before[KILN_MAX_RANK];
};

/* Leaves by `escape` unless `status`, which a call that was given b->err returned, is KILN_OK. */
void kiln_builder_check(kiln_builder *b, kiln_status status);

static inline kiln_block *kiln_block_of(const kiln_builder *b, kiln_view x) {
    return &b->program->blocks.items[x.block];
}

void kiln_require_shape_limits(kiln_builder *b, kiln_ints shape);
void kiln_require_one_type(kiln_builder *b, kiln_view x, kiln_view y);

/* A new array whose axes lie in memory in the given order, outermost first. */
kiln_view kiln_new_ordered(kiln_builder *b, kiln_type type, kiln_ints shape, const int *order);
/* The same, in the order of the axes of `pattern`, which has as many. */
kiln_view kiln_new_like(kiln_builder *b, kiln_type type, kiln_ints shape, kiln_view pattern);
/* `x` with another shape of as many elements, if that needs no copy. */
bool kiln_view_reshape(kiln_view x, kiln_ints shape, kiln_view *out);

/* Adds a step, unless its output is empty. Its inputs and instructions are copied. */
void kiln_emit(kiln_builder *b, kiln_step step);

/* A step's result, back in the model's type. */
kiln_view kiln_narrow(kiln_builder *b, kiln_view x, kiln_type type);

/* The 8-bit operands of a convolution or matmul whose inputs were dequantised (see step.h). */
typedef struct kiln_quantized_operands {
    kiln_view operands[KILN_WEIGHTS_ZERO + 1];
    int operand_count;
    kiln_view scales[2]; /* a scalar and a vector; none for integers */
} kiln_quantized_operands;

bool kiln_find_quantized_operands(kiln_builder *b, kiln_view x, kiln_view weights, int axis,
                                  kiln_quantized_operands *out);
/* As kiln_emit(), for a step of two operands, to which it adds the zero points of `int8` unless that is NULL. */
void kiln_emit_gemm(kiln_builder *b, kiln_step step, const kiln_quantized_operands *int8);
/* From the step's result, whose columns lie along `axis`, to the dequantised result. */
kiln_view kiln_scale_accumulators(kiln_builder *b, kiln_view accumulators, int axis,
                                  const kiln_quantized_operands *int8);
