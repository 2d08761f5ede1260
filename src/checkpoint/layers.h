/* The parts of torch.nn that upscalers are made of. Feature maps are NCHW throughout: libkiln chooses the real layout,
 * and transposes cost nothing. A layer's `name` is its path below the module. */
#pragma once

#include "checkpoint/module.h"

/* ---- The picture ---- */

typedef struct ck_picture_form {
    int64_t channels;
    int64_t minimum, multiple; /* a picture is padded to these, and the result cropped; 0 if there is none */
    int64_t window;            /* the side of attention windows, on which tiles should start; or 0 */
    int64_t only_side;         /* the one size that the network takes; or 0 */
} ck_picture_form;

ck_value ck_input(ck_module root, ck_picture_form form);
/* Crops the result to a multiple of the input's size, and clamps it to 0..1. */
void ck_output(ck_module root, ck_value x);
/* x less the mean colour of the DIV2K data set, times `range`; and the reverse. Only RGB has a mean. */
ck_value ck_subtract_mean(ck_value x, double range);
ck_value ck_add_mean(ck_value x, double range);

/* ---- Layers with weights ---- */

/* A convolution's weights, [outputs, inputs of a group, height, width], and its bias or NULL. */
typedef struct ck_filter {
    const ck_weight *source; /* for messages */
    int64_t outputs, inputs, height, width;
    const float *weights, *bias;
} ck_filter;

/* Of an nn.Conv2d, or of an nn.Linear as a 1x1 convolution. */
ck_filter ck_filter_of(ck_module m, const char *name);
/* Keeps the size. The number of groups follows from the channels. */
ck_value ck_apply_filter(ck_module m, ck_filter filter, ck_value x);
ck_value ck_conv(ck_module m, const char *name, ck_value x);
/* With no padding. */
ck_value ck_strided_conv(ck_module m, const char *name, ck_value x, int64_t stride);
/* The nn.BatchNorm2d called `norm` is folded into the convolution before it. */
ck_value ck_conv_batch_norm(ck_module m, const char *conv, const char *norm, ck_value x);
/* Over each pixel's channels. */
ck_value ck_layer_norm(ck_module m, const char *name, ck_value x, double epsilon);
ck_value ck_group_norm(ck_module m, const char *name, ck_value x, int64_t groups);
ck_value ck_prelu(ck_module m, const char *name, ck_value x);
/* A weight with one number for each of x's channels, shaped to broadcast over it. */
ck_value ck_per_channel(ck_module m, const char *name, ck_value x);
/* A convolution and the pixel shuffle that makes a picture of its result: of `channels`, or else of 3, 4 or 1. */
ck_value ck_conv_to_picture(ck_module m, const char *name, ck_value x, int64_t channels);

#define CK_DEFAULT_EPSILON 1e-5

/* ---- Elementwise ---- */

/* Either may have one channel, or one pixel. */
ck_value ck_add(ck_value a, ck_value b);
ck_value ck_mul(ck_value a, ck_value b);
ck_value ck_times(ck_value x, double factor);
ck_value ck_leaky_relu(ck_value x, double slope);
static inline ck_value ck_relu(ck_value x) { return CK_OP("Relu", x); }
static inline ck_value ck_gelu(ck_value x) { return CK_OP("Gelu", x); }
static inline ck_value ck_sigmoid(ck_value x) { return CK_OP("Sigmoid", x); }
static inline ck_value ck_silu(ck_value x) { return ck_mul(x, ck_sigmoid(x)); }

/* ---- Shapes ---- */

/* The sizes of axes [first, end), as a vector. */
ck_value ck_shape(ck_value x, int first, int end);
ck_value ck_transpose(ck_value x, ck_ints order);
/* To the concatenation of vectors, of which one element may be -1. */
ck_value ck_reshape(ck_value x, size_t count, const ck_value *sizes);
ck_value ck_slice(ck_value x, int axis, int64_t first, int64_t end);
ck_value ck_concat(int axis, size_t count, const ck_value *pieces);
/* torch.chunk(x, count, dim=1)[index] */
ck_value ck_chunk(ck_value x, int index, int count);
ck_value ck_channels(ck_value x, int64_t first, int64_t end);
/* Pads the bottom and right edges. `mode` is "reflect" or "constant". */
ck_value ck_pad_to_multiple(ck_value x, int64_t multiple, const char *mode);
/* The top left corner, of this height and width. */
ck_value ck_crop(ck_value x, ck_value size);
ck_value ck_pixel_shuffle(ck_value x, int64_t factor);
ck_value ck_pixel_unshuffle(ck_value x, int64_t factor);
ck_value ck_upsample_nearest(ck_value x, int64_t factor);
static inline ck_value ck_global_mean(ck_value x) { return CK_OP("GlobalAveragePool", x); }
/* 0, 1, ... up to the one element of a vector. */
ck_value ck_range(ck_value count, kiln_type type);
