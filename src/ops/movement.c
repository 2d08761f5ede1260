/* Operators that give elements new places: mostly views. */
#include "ops/expression.h"

#include <inttypes.h>

static void lower_identity(kiln_builder *b) { kiln_output_item(b, 0, kiln_input_item(b, 0)); }

/* A position that may count from the end, kept within [low, high]. */
static int64_t clamped(int64_t position, int64_t size, int64_t low, int64_t high) {
    return kiln_clamp(position < 0 ? position + size : position, low, high);
}

static void lower_shape(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int64_t start = clamped(kiln_attr_int(b, "start", 0), x.rank, 0, x.rank);
    const int64_t end = clamped(kiln_attr_int(b, "end", x.rank), x.rank, start, x.rank);
    kiln_output(b, 0, kiln_int_vector(b, (kiln_ints){(int)(end - start), x.shape + start}));
}

static void lower_size(kiln_builder *b) {
    kiln_output(b, 0, kiln_scalar_int(b, KILN_I64, kiln_elements(kiln_input(b, 0))));
}

static void lower_reshape(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_ints wanted = kiln_attr_or_input_ints(b, "shape", 1);
    const bool allow_zero = kiln_attr_int(b, "allowzero", 0);
    int64_t *shape = kiln_scratch(b, wanted.count, sizeof *shape);
    for (int i = 0; i < wanted.count; i++) {
        const bool copied = wanted.at[i] == 0 && !allow_zero;
        kiln_require(b, !copied || i < x.rank, "shape[%d] is 0, but the input has only %d axes", i, x.rank);
        shape[i] = copied ? x.shape[i] : wanted.at[i];
    }
    kiln_output(b, 0, kiln_reshape(b, x, (kiln_ints){wanted.count, shape}));
}

static void lower_flatten(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int64_t given = kiln_attr_int(b, "axis", 1);
    const int axis = given == x.rank ? x.rank : kiln_axis(b, given, x.rank);
    kiln_output(b, 0, kiln_reshape(b, x, KILN_INTS(kiln_extent(x, 0, axis), kiln_extent(x, axis, x.rank))));
}

static void lower_squeeze(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_ints axes = kiln_attr_or_input_ints(b, "axes", 1);
    uint32_t dropped = kiln_axis_set(b, axes, x.rank);
    for (int i = 0; i < x.rank; i++) {
        kiln_require(b, x.shape[i] == 1 || !(dropped >> i & 1), "axis %d of %s does not have size 1", i,
                     KILN_SHAPE_TEXT(x));
        if (!axes.count && x.shape[i] == 1) dropped |= 1U << i;
    }
    kiln_output(b, 0, kiln_drop_axes(b, x, dropped));
}

static void lower_unsqueeze(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    const kiln_ints axes = kiln_attr_or_input_ints(b, "axes", 1);
    if (axes.count > KILN_MAX_RANK - x.rank) kiln_unsupported(b, "the result has over %d axes", KILN_MAX_RANK);
    const int rank = x.rank + axes.count;
    const uint32_t added = kiln_axis_set(b, axes, rank);
    for (int i = 0; i < rank; i++)
        if (added >> i & 1) x = kiln_unsqueeze(b, x, i);
    kiln_output(b, 0, x);
}

static void lower_transpose(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    int64_t reversed[KILN_MAX_RANK];
    for (int i = 0; i < x.rank; i++) reversed[i] = x.rank - 1 - i;
    const kiln_ints order = kiln_attr_ints(b, "perm");
    kiln_output(b, 0, kiln_permute(b, x, order.count ? order : (kiln_ints){x.rank, reversed}));
}

static void lower_concat(kiln_builder *b) {
    const int count = kiln_input_count(b);
    kiln_view *pieces = kiln_scratch(b, count, sizeof *pieces);
    for (int i = 0; i < count; i++) pieces[i] = kiln_input(b, i);
    kiln_output(b, 0, kiln_join(b, pieces, count, kiln_required_int(b, "axis")));
}

static kiln_ints even_parts(kiln_builder *b, int64_t length, int count) {
    kiln_require(b, count > 0 && kiln_attr_int(b, "num_outputs", count) == count,
                 "num_outputs differs from the %d outputs", count);
    kiln_require(b, kiln_opset(b) >= 18 || length % count == 0,
                 "a size of %" PRId64 " does not split into %d equal parts", length, count);
    const int64_t size = kiln_ceil_div(length, count);
    int64_t *sizes = kiln_scratch(b, count, sizeof *sizes);
    for (int i = 0; i < count; i++) sizes[i] = kiln_clamp(length - i * size, 0, size);
    return (kiln_ints){count, sizes};
}

static void lower_split(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", 0), x.rank), count = kiln_output_count(b);
    const kiln_ints sizes = kiln_attr_or_input_ints(b, "split", 1);
    kiln_require(b, !sizes.count || sizes.count == count, "there are %d parts for %d outputs", sizes.count, count);
    const kiln_view *pieces = kiln_split(b, x, axis, sizes.count ? sizes : even_parts(b, x.shape[axis], count));
    for (int i = 0; i < count; i++) kiln_output(b, i, pieces[i]);
}

static kiln_view slice_axis(kiln_builder *b, kiln_view x, int axis, int64_t start, int64_t end, int64_t step) {
    kiln_require(b, step != 0, "the step along axis %d is 0", axis);
    const int64_t size = x.shape[axis];
    if (!size) return x;
    step = kiln_clamp(step, -size, size);
    start = clamped(start, size, 0, step > 0 ? size : size - 1);
    end = step > 0 ? clamped(end, size, start, size) : clamped(end, size, -1, start);
    const int64_t count = step > 0 ? kiln_ceil_div(end - start, step) : kiln_ceil_div(start - end, -step);
    return kiln_slice_by(b, x, axis, count ? start : 0, count, step);
}

static void lower_slice(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    const kiln_ints starts = kiln_attr_or_input_ints(b, "starts", 1), ends = kiln_attr_or_input_ints(b, "ends", 2);
    const kiln_ints axes = kiln_attr_or_input_ints(b, "axes", 3), steps = kiln_attr_or_input_ints(b, "steps", 4);
    const int count = starts.count;
    kiln_require(b,
                 ends.count == count && (!axes.count || axes.count == count) && (!steps.count || steps.count == count),
                 "starts, ends, axes and steps have different lengths: %d, %d, %d and %d", count, ends.count,
                 axes.count, steps.count);
    kiln_axis_set(b, axes, x.rank);
    for (int i = 0; i < count; i++) {
        const int axis = kiln_axis(b, axes.count ? axes.at[i] : i, x.rank);
        x = slice_axis(b, x, axis, starts.at[i], ends.at[i], steps.count ? steps.at[i] : 1);
    }
    kiln_output(b, 0, x);
}

/* The border is left, top, right and bottom. `scale`, if given, is the result's height and width. */
static void lower_crop(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    const kiln_ints border = kiln_attr_ints(b, "border"), sizes = kiln_attr_ints(b, "scale");
    kiln_require_rank(b, x, 4, "the input");
    kiln_require(b, border.count == 4 && (!sizes.count || sizes.count == 2), "border needs 4 values, and scale 2");
    for (int axis = 2; axis < 4; axis++) {
        const int64_t start = border.at[3 - axis], cut = kiln_size_add(b, start, border.at[5 - axis]);
        kiln_require(b, cut >= 0, "a border is negative");
        x = kiln_slice(b, x, axis, start, sizes.count ? sizes.at[axis - 2] : x.shape[axis] - cut);
    }
    kiln_output(b, 0, x);
}

static void lower_expand(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_ints shape = kiln_common_shape(b, KILN_SHAPE_OF(x), kiln_read_ints(b, kiln_input(b, 1)));
    kiln_output(b, 0, kiln_broadcast(b, x, shape));
}

static void lower_tile(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    const kiln_ints repeats = kiln_read_ints(b, kiln_input(b, 1));
    kiln_require(b, repeats.count == x.rank, "there are %d repeats for %d axes", repeats.count, x.rank);
    for (int axis = repeats.count - 1; axis >= 0; axis--) {
        const int64_t times = repeats.at[axis], size = x.shape[axis];
        kiln_require(b, times >= 0, "repeats[%d] is negative", axis);
        if (times == 1) continue;
        const kiln_view once = kiln_unsqueeze(b, x, axis);
        kiln_view wanted = once;
        wanted.shape[axis] = times;
        x = kiln_regroup(b, kiln_broadcast(b, once, KILN_SHAPE_OF(wanted)), axis, axis + 2,
                         KILN_INTS(kiln_size_mul(b, times, size)));
    }
    kiln_output(b, 0, x);
}

static int64_t block_size(kiln_builder *b, kiln_view x) {
    const int64_t size = kiln_required_int(b, "blocksize");
    kiln_require(b, x.rank == 4, "the input must have 4 axes, but has shape %s", KILN_SHAPE_TEXT(x));
    kiln_require(b, size > 0 && size <= INT32_MAX, "blocksize is %" PRId64, size);
    return size;
}

static bool channels_outermost(kiln_builder *b) { return kiln_attr_choice(b, "mode", KILN_CHOICES("DCR", "CRD")); }

static void lower_depth_to_space(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    const int64_t s = block_size(b, x), n = x.shape[0], c = x.shape[1] / (s * s), h = x.shape[2], w = x.shape[3];
    kiln_require(b, x.shape[1] % (s * s) == 0, "%" PRId64 " channels do not fill blocks of %" PRId64 "x%" PRId64,
                 x.shape[1], s, s);
    x = channels_outermost(b)
            ? kiln_permute(b, kiln_regroup(b, x, 1, 2, KILN_INTS(c, s, s)), KILN_INTS(0, 1, 4, 2, 5, 3))
            : kiln_permute(b, kiln_regroup(b, x, 1, 2, KILN_INTS(s, s, c)), KILN_INTS(0, 3, 4, 1, 5, 2));
    kiln_output(b, 0, kiln_reshape(b, x, KILN_INTS(n, c, kiln_size_mul(b, h, s), kiln_size_mul(b, w, s))));
}

static void lower_space_to_depth(kiln_builder *b) {
    kiln_view x = kiln_input(b, 0);
    const int64_t s = block_size(b, x), channels = kiln_size_mul(b, x.shape[1], s * s);
    kiln_require(b, x.shape[2] % s == 0 && x.shape[3] % s == 0,
                 "the height and width of %s must be multiples of %" PRId64, KILN_SHAPE_TEXT(x), s);
    x = kiln_regroup(b, x, 2, 4, KILN_INTS(x.shape[2] / s, s, x.shape[3] / s, s));
    x = kiln_permute(b, x, channels_outermost(b) ? KILN_INTS(0, 1, 3, 5, 2, 4) : KILN_INTS(0, 3, 5, 1, 2, 4));
    kiln_output(b, 0, kiln_regroup(b, x, 1, 4, KILN_INTS(channels)));
}

/* ---- Padding ---- */

enum pad_mode { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_WRAP };

static kiln_view repeat_slice(kiln_builder *b, kiln_view x, int axis, int64_t position, int64_t count) {
    const kiln_view edge = kiln_slice(b, x, axis, position, 1);
    x.shape[axis] = count;
    return kiln_broadcast(b, edge, KILN_SHAPE_OF(x));
}

/* Borders made of x's own elements. One that is wider than x takes several rounds, each of whole periods. */
static kiln_view extend_axis(kiln_builder *b, kiln_view x, int axis, int64_t before, int64_t after,
                             enum pad_mode mode) {
    const int64_t reflected = mode == PAD_REFLECT, period = x.shape[axis] - reflected;
    kiln_require(b, x.shape[axis] > 0, "axis %d is empty, and can be padded only with a constant", axis);
    while (before || after) {
        const int64_t size = x.shape[axis];
        const bool edge = mode == PAD_EDGE || !period;
        const int64_t reach = edge ? INT64_MAX : (size - reflected) / period * period;
        const int64_t left = kiln_min(before, reach), right = kiln_min(after, reach);
        kiln_view pieces[3] = {[1] = x};
        if (edge) {
            pieces[0] = repeat_slice(b, x, axis, 0, left);
            pieces[2] = repeat_slice(b, x, axis, size - 1, right);
        } else if (reflected) {
            pieces[0] = kiln_slice_by(b, x, axis, left, left, -1);
            pieces[2] = kiln_slice_by(b, x, axis, size - 2, right, -1);
        } else {
            pieces[0] = kiln_slice(b, x, axis, reach - left, left);
            pieces[2] = kiln_slice(b, x, axis, size - reach, right);
        }
        x = kiln_concat(b, pieces, 3, axis);
        before -= left;
        after -= right;
    }
    return x;
}

static kiln_view default_fill(kiln_builder *b, kiln_type type) {
    if (type == KILN_STRING) return kiln_constant(b, type, KILN_NO_INTS, &(const char *){""});
    return kiln_scalar(b, type, kiln_attr_float(b, "value", 0));
}

static kiln_view pad_with_elements(kiln_builder *b, kiln_view x, const int64_t *before, const int64_t *after,
                                   enum pad_mode mode) {
    for (int axis = x.rank - 1; axis >= 0; axis--) {
        const int64_t cropped = kiln_size_add(b, kiln_min(before[axis], 0), kiln_min(after[axis], 0));
        kiln_require(b, cropped >= -x.shape[axis], "the pads remove more than all of axis %d", axis);
        x = kiln_slice(b, x, axis, -kiln_min(before[axis], 0), x.shape[axis] + cropped);
        if (before[axis] > 0 || after[axis] > 0)
            x = extend_axis(b, x, axis, kiln_max(before[axis], 0), kiln_max(after[axis], 0), mode);
    }
    return x;
}

static void lower_pad(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), value = kiln_optional_input(b, 2);
    const kiln_ints pads = kiln_attr_or_input_ints(b, "pads", 1), axes = kiln_attr_or_input_ints(b, "axes", 3);
    const int count = kiln_has_input(b, 3) ? axes.count : x.rank;
    kiln_axis_set(b, axes, x.rank);
    kiln_require(b, pads.count == 2 * count, "there are %d pads for %d axes", pads.count, count);
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        const int axis = kiln_axis(b, axes.count ? axes.at[i] : i, x.rank);
        before[axis] = pads.at[i];
        after[axis] = pads.at[count + i];
    }
    const enum pad_mode mode = kiln_attr_choice(b, "mode", KILN_CHOICES("constant", "edge", "reflect", "wrap"));
    if (mode != PAD_CONSTANT) {
        kiln_output(b, 0, pad_with_elements(b, x, before, after, mode));
        return;
    }
    const bool given = value.block && kiln_elements(value);
    kiln_output(
        b, 0, kiln_pad(b, x, before, after, given ? kiln_single(b, value, "constant_value") : default_fill(b, x.type)));
}

static void lower_center_crop_pad(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const kiln_ints shape = kiln_read_ints(b, kiln_input(b, 1)), axes = kiln_attr_ints(b, "axes");
    const int count = axes.count ? axes.count : x.rank;
    kiln_axis_set(b, axes, x.rank);
    kiln_require(b, shape.count == count, "there are %d sizes for %d axes", shape.count, count);
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        const int axis = kiln_axis(b, axes.count ? axes.at[i] : i, x.rank);
        kiln_require(b, shape.at[i] >= 0, "shape[%d] is negative", i);
        before[axis] = (shape.at[i] - x.shape[axis]) / 2;
        after[axis] = shape.at[i] - x.shape[axis] - before[axis];
    }
    kiln_output(b, 0, kiln_pad(b, x, before, after, default_fill(b, x.type)));
}

static const kiln_op rows[] = {
    {"CenterCropPad", 18, 2, 2, lower_center_crop_pad},
    {"Concat", 4, 1, KILN_ANY_COUNT, lower_concat},
    {"DepthToSpace", 1, 1, 1, lower_depth_to_space},
    {"Expand", 1, 2, 2, lower_expand},
    {"Flatten", 1, 1, 1, lower_flatten},
    {"Identity", 1, 1, 1, lower_identity},
    {"Pad", 2, 1, 1, lower_pad},
    {"Pad", 11, 2, 4, lower_pad},
    {"Reshape", 1, 1, 1, lower_reshape},
    {"Reshape", 5, 2, 2, lower_reshape},
    {"Shape", 1, 1, 1, lower_shape},
    {"Size", 1, 1, 1, lower_size},
    {"Slice", 1, 1, 1, lower_slice},
    {"Slice", 10, 3, 5, lower_slice},
    {"SpaceToDepth", 1, 1, 1, lower_space_to_depth},
    {"Split", 1, 1, 2, lower_split},
    {"Squeeze", 1, 1, 2, lower_squeeze},
    {"Tile", 6, 2, 2, lower_tile},
    {"Transpose", 1, 1, 1, lower_transpose},
    {"Unsqueeze", 1, 1, 1, lower_unsqueeze},
    {"Unsqueeze", 13, 2, 2, lower_unsqueeze},
    /* Experimental operators, which only old models have. */
    {"Crop", 1, 1, 1, lower_crop},
    {"DynamicSlice", 1, 3, 4, lower_slice},
};
KILN_OP_FAMILY(kiln_movement_ops, "", rows);
