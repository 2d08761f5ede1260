/* Writes a primitive program as array expressions: `kiln_add(b, kiln_matmul(b, x, w), bias)`.
 *
 * Nothing here returns a status. A failure leaves through longjmp() to whoever began the lowering, so a lowering holds
 * no resource but memory from kiln_scratch(). Each function checks its own arguments' ranks, shapes and types. Axes may
 * be negative, counting from the end. Whatever is computed from constants alone is folded, and only if it is needed. */
#pragma once

#include "base/math.h"
#include "ir/program.h"

typedef struct kiln_builder kiln_builder;

/* A list of numbers: a shape, axes or an attribute. `KILN_INTS(n, c, h * w)` makes one. */
typedef struct kiln_ints {
    int count;
    const int64_t *at;
} kiln_ints;

#define KILN_INTS(...) ((kiln_ints){(int)KILN_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__}})
#define KILN_NO_INTS ((kiln_ints){0})
#define KILN_SHAPE_OF(view) ((kiln_ints){(view).rank, (view).shape})

/* ---- Failing ---- */

_Noreturn void kiln_reject(kiln_builder *b, kiln_status status, const char *format, ...) KILN_PRINTF(3, 4);
/* The model, or an input's shape or value, is wrong unless `condition` holds. The node is named for you. */
#define kiln_require(b, condition, ...) ((condition) ? (void)0 : kiln_reject(b, KILN_INVALID_ARGUMENT, __VA_ARGS__))
#define kiln_unsupported(b, ...) kiln_reject(b, KILN_UNSUPPORTED, __VA_ARGS__)

/* Zeroed memory that lasts as long as the program. */
void *kiln_scratch(kiln_builder *b, int64_t count, size_t size);
/* `axis` as a number in [0, rank). */
int kiln_axis(kiln_builder *b, int64_t axis, int rank);
/* Arithmetic on sizes from a file, which fails on overflow. */
int64_t kiln_size_add(kiln_builder *b, int64_t x, int64_t y);
int64_t kiln_size_mul(kiln_builder *b, int64_t x, int64_t y);
/* The product of the sizes of axes [first, end). */
int64_t kiln_extent(kiln_view x, int first, int end);

/* Whether the steps will run on the CPU. */
bool kiln_is_for_cpu(const kiln_builder *b);

/* ---- Constants ---- */

kiln_view kiln_scalar(kiln_builder *b, kiln_type type, double value);
kiln_view kiln_scalar_int(kiln_builder *b, kiln_type type, int64_t value);
/* Dense elements. They are copied, but the text that strings point to is not. */
kiln_view kiln_constant(kiln_builder *b, kiln_type type, kiln_ints shape, const void *data);
kiln_view kiln_constant_tensor(kiln_builder *b, kiln_tensor *tensor); /* a host array, which is not copied */
/* 0, 1, ... count - 1. */
kiln_view kiln_iota(kiln_builder *b, kiln_type type, int64_t count);
bool kiln_is_constant(const kiln_builder *b, kiln_view x);
/* A constant that is the same at all lengths, and so worth reading to find a shortcut. */
bool kiln_is_settled(const kiln_builder *b, kiln_view x);
/* Whether x is an input whose memory is given for an output too. A copy of it there then costs nothing. */
bool kiln_is_overwritten(const kiln_builder *b, kiln_view x);

/* ---- Reading values while lowering ----
 * For shapes, axes, conditions and the like. If `x` is not a constant, the plan is split before this node and keyed by
 * the value, so the lowering may be abandoned here and begun again. The results are dense. */

const void *kiln_read(kiln_builder *b, kiln_view x);
kiln_ints kiln_read_ints(kiln_builder *b, kiln_view x);
const double *kiln_read_doubles(kiln_builder *b, kiln_view x);
int64_t kiln_read_int(kiln_builder *b, kiln_view x); /* of exactly one element */
double kiln_read_double(kiln_builder *b, kiln_view x);

/* ---- Views, which cost nothing ---- */

kiln_view kiln_permute(kiln_builder *b, kiln_view x, kiln_ints order);
kiln_view kiln_move_axis(kiln_builder *b, kiln_view x, int from, int to);
/* `count` elements along `axis`, from `start` by `step`, which may be negative. All are in range. */
kiln_view kiln_slice_by(kiln_builder *b, kiln_view x, int axis, int64_t start, int64_t count, int64_t step);
kiln_view kiln_slice(kiln_builder *b, kiln_view x, int axis, int64_t start, int64_t count);
kiln_view kiln_flip(kiln_builder *b, kiln_view x, int axis);
kiln_view kiln_pick(kiln_builder *b, kiln_view x, int axis, int64_t index); /* drops the axis */
kiln_view kiln_unsqueeze(kiln_builder *b, kiln_view x, int axis);           /* the result's `axis` has size 1 */
kiln_view kiln_broadcast(kiln_builder *b, kiln_view x, kiln_ints shape);
/* A vector as a view of `rank` axes that lies along `axis`. */
kiln_view kiln_along(kiln_builder *b, kiln_view vector, int axis, int rank);
/* The shape that both broadcast to. */
kiln_ints kiln_common_shape(kiln_builder *b, kiln_ints x, kiln_ints y);
/* The same bits as another type of the same size. */
kiln_view kiln_bitcast(kiln_builder *b, kiln_view x, kiln_type type);

/* ---- Movement. Copies vanish where a neighbour can absorb them. ---- */

/* A view if the strides allow; else a copy. One size may be -1. */
kiln_view kiln_reshape(kiln_builder *b, kiln_view x, kiln_ints shape);
/* What `x` was reshaped from, if that took a copy; else `x`. */
kiln_view kiln_before_reshape(const kiln_builder *b, kiln_view x);
kiln_view kiln_dense(kiln_builder *b, kiln_view x); /* row-major; its strides and offset may then be edited by hand */
kiln_view kiln_concat(kiln_builder *b, const kiln_view *pieces, int count, int axis);
/* How many pieces `x` was joined from, or 0 if that is not known. */
int kiln_pieces_of(kiln_builder *b, kiln_view x, const kiln_view **pieces, int *axis);
/* Borders of the scalar `fill`, with a width for each axis. A negative width crops. */
kiln_view kiln_pad(kiln_builder *b, kiln_view x, const int64_t *before, const int64_t *after, kiln_view fill);
/* A new array, to be filled by kiln_assign() through views of it: each element once, before any is read. */
kiln_view kiln_new(kiln_builder *b, kiln_type type, kiln_ints shape);
void kiln_assign(kiln_builder *b, kiln_view to, kiln_view from); /* `from` is broadcast */

/* ---- Elementwise. Arguments broadcast, and have one type. Consecutive ones fuse into one kernel. ---- */

kiln_view kiln_unary(kiln_builder *b, kiln_scalar_op op, kiln_view x);
kiln_view kiln_binary(kiln_builder *b, kiln_scalar_op op, kiln_view x, kiln_view y);
/* With a number of x's type on the right. */
kiln_view kiln_binary_scalar(kiln_builder *b, kiln_scalar_op op, kiln_view x, double y);
kiln_view kiln_select(kiln_builder *b, kiln_view condition, kiln_view if_true, kiln_view if_false);
/* Between types that are their own storage type, and from the sub-byte integers. From f32 to f16, the value keeps its
 * range and precision until it is stored. */
kiln_view kiln_cast(kiln_builder *b, kiln_view x, kiln_type type);
/* The same, but it always rounds, as a model's own Cast does. */
kiln_view kiln_round_to(kiln_builder *b, kiln_view x, kiln_type type);
/* In the type that arithmetic is done in, so that a formula of several steps is rounded only at its end. */
kiln_view kiln_widen(kiln_builder *b, kiln_view x);

#define kiln_add(b, x, y) kiln_binary(b, KILN_OP_ADD, x, y)
#define kiln_sub(b, x, y) kiln_binary(b, KILN_OP_SUB, x, y)
#define kiln_mul(b, x, y) kiln_binary(b, KILN_OP_MUL, x, y)
#define kiln_div(b, x, y) kiln_binary(b, KILN_OP_DIV, x, y)

/* ---- The other primitives (see step.h). Narrow types are widened for the step, and the result is narrowed again. ----
 */

/* Over the axes whose bits are set in `axes`; they remain, with size 1. The ARG kinds take one axis and give i32. */
kiln_view kiln_reduce(kiln_builder *b, kiln_reduction reduction, kiln_view x, uint32_t axes);
/* Over axes [first, end) as one. */
kiln_view kiln_normalize(kiln_builder *b, kiln_normalization kind, kiln_view x, int first, int end, double epsilon);
kiln_view kiln_scan(kiln_builder *b, kiln_reduction reduction, kiln_view x, int axis);
/* The i32 positions along `axis` of the first `count` in order. */
kiln_view kiln_sort(kiln_builder *b, kiln_view x, int axis, int64_t count, bool descending);
/* As ONNX's Gather: `axis` is replaced by the axes of `indices`. Indices may be negative. */
kiln_view kiln_take(kiln_builder *b, kiln_view x, kiln_view indices, int axis);
/* As GatherElements: the result has the shape of `indices`, which off `axis` is no larger than x's. */
kiln_view kiln_gather(kiln_builder *b, kiln_view x, kiln_view indices, int axis);
/* As ScatterElements: a copy of `x` with the updates combined in. `indices` is broadcast to their shape. */
kiln_view kiln_scatter(kiln_builder *b, kiln_reduction reduction, kiln_view x, kiln_view indices, kiln_view updates,
                       int axis);
/* Weighted sums along `axis`, from tables of [size, taps]. Positions are in range. */
kiln_view kiln_resample(kiln_builder *b, kiln_view x, int axis, int64_t size, int64_t taps, const int32_t *positions,
                        const double *weights);
/* The same from arrays. The lowering sees to it that the i32 positions are in range, whatever the data. */
kiln_view kiln_resample_at(kiln_builder *b, kiln_view x, int axis, kiln_view positions, kiln_view weights);
/* A function of the lowering's own, which runs on the CPU. */
kiln_view kiln_call(kiln_builder *b, kiln_call_plan call, const kiln_view *inputs, int count, kiln_type type,
                    kiln_ints shape);

/* A sliding window along one spatial axis. */
typedef struct kiln_slide {
    int64_t size, stride, dilation;
    int64_t pad;                    /* before the first position; negative crops */
    int64_t outputs;                /* how many windows there are; they may pass the input's end */
    int64_t count_begin, count_end; /* for mean pooling, the positions that count toward the divisor */
} kiln_slide;

/* x is [N, C, spatial...] with 1 to 3 spatial axes, and there is a slide for each. */
kiln_view kiln_pool(kiln_builder *b, kiln_reduction reduction, kiln_view x, const kiln_slide *slides);
/* The same, with weights [M, C / groups, spatial...]. A bias is added afterwards, and fuses. */
kiln_view kiln_conv(kiln_builder *b, kiln_view x, kiln_view weights, int64_t groups, const kiln_slide *slides);
/* As NumPy's matmul, with its broadcasting and its rules for vectors. */
kiln_view kiln_matmul(kiln_builder *b, kiln_view x, kiln_view y);
/* Says that the new array `numbers` is (values - zero) * scale, in f32; or with no scale, in i32. The zero point is
 * optional, and both broadcast. On the CPU, kiln_conv() and kiln_matmul() of two such arrays multiply the quantised
 * values instead. */
void kiln_note_quantized(kiln_builder *b, kiln_view numbers, kiln_view values, kiln_view zero, kiln_view scale);
/* What was said of an array that has one scale and zero point, both constant, and a positive scale. */
typedef struct kiln_quantized_array {
    kiln_view values;
    int32_t zero;
    float scale;
} kiln_quantized_array;
bool kiln_find_quantized(kiln_builder *b, kiln_view x, kiln_quantized_array *out);
/* Dequantises other values with the same scale and zero point. */
kiln_view kiln_dequantize_like(kiln_builder *b, kiln_quantized_array like, kiln_view values);
/* Whether the quantised values will be multiplied, for weights that have the result's columns along `axis`. */
bool kiln_multiplies_quantized(kiln_builder *b, kiln_view x, kiln_view weights, int axis);
/* Adds an optional bias to such a result: to its accumulators, if the bias is quantised to i32 with their scale. */
kiln_view kiln_add_bias(kiln_builder *b, kiln_view result, kiln_view bias);
/* Marks the f32 result of kiln_conv() or kiln_matmul() as `exact` (see step.h). */
void kiln_keep_exact(kiln_builder *b, kiln_view sums);
/* softmax(scale * Q K^T + mask) V, for [..., M, K], [..., N, K] and [..., N, E]. Leading axes and the additive mask
 * broadcast; a zeroed mask is none. */
kiln_view kiln_attention(kiln_builder *b, kiln_view q, kiln_view k, kiln_view v, kiln_view mask, double scale);
/* Only if kiln_is_for_cpu(). `operands` are as in step.h, and none is empty; zeroed lengths are none. */
kiln_view kiln_recur(kiln_builder *b, kiln_cell cell, bool backward, kiln_view operands[5]);
