/* Linear quantisation: real = (quantised - zero) * scale. A zero point that is left out is 0. */
#pragma once

#include "ops/cast.h"

typedef struct kiln_quantizer {
    kiln_view scale, zero;
} kiln_quantizer;

/* The input at `index` and the optional one after it: as they are, or as the scalars that they must be. */
kiln_quantizer kiln_quantizer_input(kiln_builder *b, int index);
kiln_quantizer kiln_scalar_quantizer_input(kiln_builder *b, int index);
/* Repeats each value of a scale or zero point `block` times along `axis`, to cover x. */
kiln_view kiln_spread_blocks(kiln_builder *b, kiln_view parameter, kiln_view x, int axis, int64_t block);

/* The quantizer broadcasts to x. */
kiln_view kiln_quantize(kiln_builder *b, kiln_view x, kiln_quantizer q, kiln_type type);
kiln_view kiln_dequantize(kiln_builder *b, kiln_view x, kiln_quantizer q); /* to f32 */
/* DynamicQuantizeLinear's choice for x. */
kiln_quantizer kiln_fit_quantizer(kiln_builder *b, kiln_view x);

/* (x - x_zero) (y - y_zero), exactly for integers: as i32, or on a GPU as f32 if that holds the sums. */
kiln_view kiln_integer_matmul(kiln_builder *b, kiln_view x, kiln_view x_zero, kiln_view y, kiln_view y_zero);
/* The bias is optional, and the result is fit only to be converted to f32. */
kiln_view kiln_add_integer_bias(kiln_builder *b, kiln_view sums, kiln_view bias);
/* Quantises such sums, in which 1 stands for `unit`, for the output's zero point. */
kiln_view kiln_requantize(kiln_builder *b, kiln_view sums, kiln_view unit, kiln_quantizer output);
