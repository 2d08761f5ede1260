/* The parts of a network's layers that several operators' lowerings share. Those named kiln_node_... take their
 * attributes from the node being lowered. An optional array is left out by a zeroed view. */
#pragma once

#include "ops/op.h"

#define KILN_MAX_SPATIAL 3
#define KILN_NO_VIEW ((kiln_view){0})

/* ---- Types and shapes ---- */

/* x * factor, which costs nothing for a factor of 1. */
kiln_view kiln_scaled(kiln_builder *b, kiln_view x, double factor);
/* x * scale + shift, both optional, cast to x's type and broadcast to its shape. */
kiln_view kiln_affine(kiln_builder *b, kiln_view x, kiln_view scale, kiln_view shift);
/* An optional vector with a value for each channel of x, laid along axis 1. */
kiln_view kiln_per_channel(kiln_builder *b, kiln_view vector, kiln_view x, const char *name);
void kiln_require_rank(kiln_builder *b, kiln_view x, int rank, const char *name);
/* An array that is left out passes. */
void kiln_require_shape(kiln_builder *b, kiln_view x, kiln_ints shape, const char *name);
/* An attribute that says how many groups the channels are split into. */
int64_t kiln_group_count(kiln_builder *b, const char *name, int64_t channels);
kiln_view kiln_filled(kiln_builder *b, kiln_type type, kiln_ints shape, double value);

/* Refuses a recurrence of too many time steps: each costs planning time and memory. */
void kiln_require_unrollable(kiln_builder *b, int64_t steps);

/* ---- Sliding windows over [N, C, spatial...] ---- */

typedef enum kiln_auto_pad { KILN_PAD_NOTSET, KILN_PAD_VALID, KILN_PAD_SAME_UPPER, KILN_PAD_SAME_LOWER } kiln_auto_pad;

typedef struct kiln_window {
    int rank; /* how many spatial axes */
    kiln_auto_pad auto_pad;
    kiln_slide slides[KILN_MAX_SPATIAL];
    int64_t pad_after[KILN_MAX_SPATIAL];
} kiln_window;

/* Reads and checks strides, dilations, pads and auto_pad. Each number fits 31 bits. */
kiln_window kiln_node_window(kiln_builder *b, kiln_ints kernel);
/* The same, for the kernel of a convolution's weights. */
kiln_window kiln_weights_window(kiln_builder *b, kiln_view x, kiln_view weights);
/* Settles automatic padding and the number of windows, for an input of these spatial sizes. */
void kiln_window_fit(kiln_builder *b, kiln_window *window, const int64_t *sizes, bool ceil_mode);

/* Conv, in any type that kiln_conv() takes. The bias is optional. */
kiln_view kiln_node_conv(kiln_builder *b, kiln_view x, kiln_view weights, kiln_view bias);
/* MaxPool or AveragePool of floats, by KILN_MAXIMUM or KILN_MEAN. */
kiln_view kiln_node_pool(kiln_builder *b, kiln_reduction reduction, kiln_view x);
/* Reduces all the spatial axes, which remain with size 1. */
kiln_view kiln_global_pool(kiln_builder *b, kiln_reduction reduction, kiln_view x);

/* Standardises each group of the channels of [N, C, ...], with no scale or bias. x is f32 or f64. */
kiln_view kiln_node_group_norm(kiln_builder *b, kiln_view x, int64_t groups);

/* ---- Matrix multiplication ---- */

/* Gemm. `addend` is optional. */
kiln_view kiln_node_gemm(kiln_builder *b, kiln_view x, kiln_view y, kiln_view addend);
/* Swaps the last two axes. */
kiln_view kiln_transposed(kiln_builder *b, kiln_view x);
