/* Short expressions over the builder's, which many lowerings use. */
#pragma once

#include "ops/layers.h"

/* With a number of x's type on the right. */
#define kiln_plus(b, x, number) kiln_binary_scalar(b, KILN_OP_ADD, x, number)
#define kiln_times(b, x, number) kiln_binary_scalar(b, KILN_OP_MUL, x, number)
#define kiln_below(b, x, number) kiln_binary_scalar(b, KILN_OP_LESS, x, number)
#define kiln_equals(b, x, number) kiln_binary_scalar(b, KILN_OP_EQUAL, x, number)
#define kiln_not(b, x) kiln_binary_scalar(b, KILN_OP_XOR, x, 1)
#define kiln_is_nan(b, x) kiln_not(b, kiln_binary(b, KILN_OP_EQUAL, x, x))

/* A scalar of x's type. */
kiln_view kiln_number(kiln_builder *b, kiln_view x, double value);
kiln_view kiln_above(kiln_builder *b, kiln_view x, double number);
kiln_view kiln_reciprocal(kiln_builder *b, kiln_view x);
kiln_view kiln_clip(kiln_builder *b, kiln_view x, double low, double high);
/* A float is widened; an integer becomes the narrowest float that holds it, or else f64. */
kiln_view kiln_real(kiln_builder *b, kiln_view x);
/* exp(x) - 1 and log(1 + x), which stay accurate near 0. x is f32 or f64. */
kiln_view kiln_expm1(kiln_builder *b, kiln_view x);
kiln_view kiln_log1p(kiln_builder *b, kiln_view x);

/* Each element's position along `axis` of x, in a view that broadcasts to x. */
kiln_view kiln_positions(kiln_builder *b, kiln_type type, kiln_view x, int axis);
/* The narrower of i32 and i64 that holds numbers up to `limit`. */
kiln_type kiln_index_type(int64_t limit);
/* x, which must have one element, with no axes. `name` is for the message. */
kiln_view kiln_single(kiln_builder *b, kiln_view x, const char *name);
/* x with axes [first, end) replaced by `sizes`. */
kiln_view kiln_regroup(kiln_builder *b, kiln_view x, int first, int end, kiln_ints sizes);
/* kiln_concat(), but an empty piece that does not fit the others is left out, as ONNX Runtime does: exporters write one
 * as a vector, and a loop that ran no iteration cannot know its results' sizes. */
kiln_view kiln_join(kiln_builder *b, const kiln_view *pieces, int count, int64_t axis);
/* Consecutive slices of these sizes, which must cover the axis. */
kiln_view *kiln_split(kiln_builder *b, kiln_view x, int axis, kiln_ints sizes);
/* kiln_resample(), in which a tap of weight 0 has no effect even on a NaN or an infinity. It changes the tables. */
kiln_view kiln_weighted_sums(kiln_builder *b, kiln_view x, int axis, int64_t size, int64_t taps, int32_t *positions,
                             double *weights);
/* A list as an i64 vector. */
kiln_view kiln_int_vector(kiln_builder *b, kiln_ints values);
/* One bit for each axis of the list, which may not repeat. */
uint32_t kiln_axis_set(kiln_builder *b, kiln_ints axes, int rank);
/* x without the axes in the set, which have size 1. */
kiln_view kiln_drop_axes(kiln_builder *b, kiln_view x, uint32_t axes);
/* An input that must hold floats of 16 bits or more. */
kiln_view kiln_float_input(kiln_builder *b, int index);

static inline int64_t kiln_elements(kiln_view x) { return kiln_view_count(&x); }
#define KILN_SHAPE_TEXT(view) (kiln_shape_text((view).rank, (view).shape).text)
