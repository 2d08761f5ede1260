/* Operators that read a picture at positions which are themselves data, and Col2Im. */
#include "ops/algorithms/samples.h"
#include "ops/expression.h"

#include <math.h>

/* Both are [taps, points]. */
typedef struct neighbours {
    kiln_view positions, weights;
} neighbours;

static kiln_view filter(kiln_builder *b, const kiln_sampler *s, kiln_view distance) {
    const kiln_view one = kiln_number(b, distance, 1);
    if (s->taps == 1) return kiln_broadcast(b, one, KILN_SHAPE_OF(distance));
    if (s->taps == 2) return kiln_sub(b, one, distance);
    const double a = KILN_CUBIC_SLOPE;
    const kiln_view slope = kiln_plus(b, kiln_times(b, distance, a + 2), -(a + 3)), rest = kiln_plus(b, distance, -2);
    const kiln_view near = kiln_add(b, one, kiln_mul(b, kiln_mul(b, distance, distance), slope));
    const kiln_view far = kiln_mul(b, kiln_times(b, kiln_sub(b, distance, one), a), kiln_mul(b, rest, rest));
    return kiln_select(b, kiln_below(b, distance, 1), near, far);
}

static kiln_view reflect(kiln_builder *b, const kiln_sampler *s, kiln_view position, int64_t size) {
    const double margin = s->align_corners ? 0 : 0.5, period = 2 * ((double)size - 1 + 2 * margin);
    const kiln_view phase =
        kiln_binary_scalar(b, KILN_OP_REM, kiln_unary(b, KILN_OP_ABS, kiln_plus(b, position, margin)), period);
    return kiln_plus(b, kiln_binary(b, KILN_OP_MIN, phase, kiln_sub(b, kiln_number(b, phase, period), phase)), -margin);
}

static neighbours neighbours_along(kiln_builder *b, const kiln_sampler *s, kiln_view coordinates, int64_t size) {
    const kiln_view base = kiln_unary(b, s->taps == 1 ? KILN_OP_ROUND : KILN_OP_FLOOR, coordinates);
    const kiln_view steps = kiln_along(b, kiln_plus(b, kiln_iota(b, base.type, s->taps), s->taps == 4 ? -1 : 0), 0, 2);
    kiln_view weights = filter(b, s, kiln_unary(b, KILN_OP_ABS, kiln_sub(b, kiln_sub(b, coordinates, base), steps)));
    kiln_view positions = kiln_add(b, base, steps);
    if (s->outside == KILN_REFLECTION) positions = reflect(b, s, positions, size);
    const kiln_view zero = kiln_number(b, positions, 0);
    /* Written so that NaN comes to 0. */
    const kiln_view inside = kiln_select(b, kiln_above(b, positions, 0),
                                         kiln_binary_scalar(b, KILN_OP_MIN, positions, (double)size - 1), zero);
    if (s->outside == KILN_ZEROS)
        weights = kiln_select(b, kiln_binary(b, KILN_OP_EQUAL, positions, inside), weights, zero);
    return (neighbours){inside, weights};
}

/* Steps on all points at once need the pictures rearranged, which repays itself with many channels and many points. */
static bool suits_sampling_in_place(const kiln_builder *b, const kiln_sampler *s, kiln_view x, kiln_view coordinates) {
    if (!kiln_is_for_cpu(b) || x.type != KILN_F32 || coordinates.type != KILN_F32 || x.rank > 2 + KILN_SAMPLED_AXES)
        return false;
    for (int axis = 2; axis < x.rank; axis++)
        if (x.shape[axis] > 1 << 22) return false;
    const double taps = (double)kiln_elements(coordinates) * pow(s->taps, x.rank - 2), channels = (double)x.shape[1];
    return kiln_elements(x) <= INT32_MAX && taps * (channels - 4) < (double)kiln_elements(x) / 2;
}

static kiln_view sample_in_place(kiln_builder *b, kiln_sampler s, kiln_view x, const kiln_view *coordinates) {
    const kiln_view pixels = kiln_move_axis(b, x, 1, x.rank - 1);
    s.channels_last = kiln_view_is_dense(&pixels);
    kiln_view inputs[2 + KILN_SAMPLED_AXES] = {s.channels_last ? pixels : x,
                                               kiln_constant(b, KILN_I32, KILN_INTS(sizeof s / sizeof(int32_t)), &s)};
    for (int axis = 2; axis < x.rank; axis++) inputs[axis] = coordinates[axis - 2];
    const int64_t points = kiln_elements(coordinates[0]);
    const int taps = (int)pow(s.taps, x.rank - 2);
    const double operations = (double)points * taps * (double)(x.shape[1] + 2) / 3;
    const kiln_call_plan call = {"samples", kiln_sample_points, (uint64_t)fmin(operations, 0x1p60),
                                 kiln_sampling_workspace(taps)};
    return kiln_call(b, call, inputs, x.rank, KILN_F32, KILN_INTS(points, x.shape[1]));
}

/* Samples [pictures, C, spatial...] at `coordinates`, one [pictures, points] for each axis. Gives [pictures, points,
 * C]. */
static kiln_view sample(kiln_builder *b, const kiln_sampler *s, kiln_view x, const kiln_view *coordinates) {
    const int64_t pictures = x.shape[0], channels = x.shape[1], points = kiln_elements(coordinates[0]);
    const int64_t pixels = pictures * kiln_extent(x, 2, x.rank);
    const kiln_ints shape = KILN_INTS(pictures, coordinates[0].shape[1], channels);
    if (!points || !kiln_elements(x)) return kiln_filled(b, x.type, shape, 0);
    if (suits_sampling_in_place(b, s, x, coordinates[0]))
        return kiln_reshape(b, sample_in_place(b, *s, x, coordinates), shape);
    if (pixels > INT32_MAX / 2) kiln_unsupported(b, "the pictures have over 2^30 pixels");
    const kiln_view picture = kiln_positions(b, KILN_I32, coordinates[0], 0);
    kiln_view rows = kiln_reshape(b, kiln_broadcast(b, picture, KILN_SHAPE_OF(coordinates[0])), KILN_INTS(1, points));
    kiln_view weights = kiln_filled(b, x.type, KILN_INTS(1, points), 1);
    for (int axis = 2; axis < x.rank; axis++) {
        const neighbours n =
            neighbours_along(b, s, kiln_reshape(b, coordinates[axis - 2], KILN_INTS(points)), x.shape[axis]);
        const kiln_ints all = KILN_INTS(rows.shape[0] * s->taps, points);
        rows = kiln_times(b, kiln_unsqueeze(b, rows, 1), (double)x.shape[axis]);
        rows = kiln_reshape(b, kiln_add(b, rows, kiln_cast(b, n.positions, rows.type)), all);
        weights = kiln_reshape(b, kiln_mul(b, kiln_unsqueeze(b, weights, 1), kiln_cast(b, n.weights, x.type)), all);
    }
    /* A tap with no weight reads an added pixel of zeros, since the one that it stands on may be infinite. */
    const kiln_view table[] = {kiln_reshape(b, kiln_move_axis(b, x, 1, x.rank - 1), KILN_INTS(pixels, channels)),
                               kiln_filled(b, x.type, KILN_INTS(1, channels), 0)};
    const kiln_view padded = kiln_new(b, x.type, KILN_INTS(pixels + 1, channels));
    for (int i = 0; i < 2; i++) kiln_assign(b, kiln_slice(b, padded, 0, i * pixels, table[i].shape[0]), table[i]);
    rows = kiln_select(b, kiln_equals(b, weights, 0), kiln_number(b, rows, (double)pixels), rows);
    rows = kiln_binary_scalar(b, KILN_OP_MIN, rows, (double)pixels); /* a float may round the last position up */
    return kiln_reshape(b, kiln_resample_at(b, padded, 0, kiln_transposed(b, rows), kiln_transposed(b, weights)),
                        shape);
}

static void lower_grid_sample(kiln_builder *b) {
    static const int taps[] = {2, 1, 4, 2, 4};
    const kiln_sampler s = {
        taps[kiln_attr_choice(b, "mode", KILN_CHOICES("linear", "nearest", "cubic", "bilinear", "bicubic"))],
        kiln_attr_choice(b, "padding_mode", KILN_CHOICES("zeros", "border", "reflection")),
        kiln_attr_int(b, "align_corners", 0)};
    const kiln_view x = kiln_input(b, 0), grid = kiln_widen(b, kiln_float_input(b, 1));
    const int rank = x.rank - 2;
    kiln_require(b, rank >= 1 && grid.rank == x.rank && grid.shape[0] == x.shape[0] && grid.shape[rank + 1] == rank,
                 "a grid of shape %s does not suit an input of %s", KILN_SHAPE_TEXT(grid), KILN_SHAPE_TEXT(x));
    kiln_view coordinates[KILN_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        const kiln_view unit = kiln_reshape(b, kiln_pick(b, grid, -1, rank - 1 - i),
                                            KILN_INTS(x.shape[0], kiln_extent(grid, 1, rank + 1)));
        const kiln_view scaled = kiln_times(b, kiln_plus(b, unit, 1), (double)(x.shape[2 + i] - s.align_corners) / 2);
        coordinates[i] = kiln_plus(b, scaled, s.align_corners ? 0 : -0.5);
    }
    const kiln_view y =
        kiln_regroup(b, sample(b, &s, kiln_real(b, x), coordinates), 1, 2, (kiln_ints){rank, grid.shape + 1});
    kiln_output(b, 0, kiln_cast(b, kiln_move_axis(b, y, y.rank - 1, 1), x.type));
}

static void lower_affine_grid(kiln_builder *b) {
    const kiln_view theta = kiln_widen(b, kiln_float_input(b, 0));
    const kiln_ints size = kiln_read_ints(b, kiln_input(b, 1));
    kiln_require(b, size.count == 4 || size.count == 5, "size has %d values, but must have 4 or 5", size.count);
    const int rank = size.count - 2;
    kiln_require_shape(b, theta, KILN_INTS(size.at[0], rank, rank + 1), "theta");
    kiln_view columns = theta;
    for (int i = 0; i < rank; i++) columns = kiln_unsqueeze(b, columns, 1);
    kiln_view grid = kiln_pick(b, columns, -1, rank);
    const bool corners = kiln_attr_int(b, "align_corners", 0);
    for (int i = 0; i < rank; i++) {
        const int64_t count = size.at[2 + i];
        kiln_require(b, count >= 0, "size[%d] is negative", 2 + i);
        const double step = 2 / (double)kiln_max(count - corners, 1);
        const kiln_view unit =
            kiln_plus(b, kiln_times(b, kiln_iota(b, theta.type, count), step), corners ? -1 : step / 2 - 1);
        grid = kiln_add(b, grid,
                        kiln_mul(b, kiln_pick(b, columns, -1, rank - 1 - i), kiln_along(b, unit, 1 + i, rank + 2)));
    }
    kiln_output(b, 0, kiln_cast(b, grid, kiln_input(b, 0).type));
}

/* Where along `axis` each tap of each window lies, as [taps, windows]. */
static kiln_view tap_positions(kiln_builder *b, const kiln_window *window, int axis, kiln_type type) {
    const kiln_slide *slide = &window->slides[axis];
    const int rank = window->rank;
    int64_t shape[KILN_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        shape[i] = window->slides[i].size;
        shape[rank + i] = window->slides[i].outputs;
    }
    const kiln_view taps = kiln_times(b, kiln_iota(b, type, slide->size), (double)slide->dilation);
    const kiln_view starts =
        kiln_plus(b, kiln_times(b, kiln_iota(b, type, slide->outputs), (double)slide->stride), -(double)slide->pad);
    kiln_view all = kiln_add(b, kiln_along(b, taps, axis, 2 * rank), kiln_along(b, starts, rank + axis, 2 * rank));
    all = kiln_broadcast(b, all, (kiln_ints){2 * rank, shape});
    return kiln_reshape(b, all, KILN_INTS(kiln_extent(all, 0, rank), kiln_extent(all, rank, 2 * rank)));
}

static void lower_deform_conv(kiln_builder *b) {
    const kiln_view x = kiln_widen(b, kiln_float_input(b, 0)), weights = kiln_widen(b, kiln_input(b, 1));
    kiln_window window = kiln_weights_window(b, x, weights);
    kiln_window_fit(b, &window, x.shape + 2, false);
    const int64_t batch = x.shape[0], channels = x.shape[1], taps = kiln_extent(weights, 2, x.rank);
    const int64_t groups = kiln_group_count(b, "group", channels),
                  fields = kiln_group_count(b, "offset_group", channels);
    kiln_group_count(b, "group", weights.shape[0]);
    kiln_require(b, weights.shape[1] == channels / groups, "W's shape, %s, does not suit %lld channels",
                 KILN_SHAPE_TEXT(weights), (long long)channels);
    int64_t shape[KILN_MAX_RANK] = {batch, kiln_size_mul(b, fields, taps)};
    for (int i = 0; i < window.rank; i++) shape[2 + i] = window.slides[i].outputs;
    kiln_view mask = kiln_optional_input(b, 4), offsets = kiln_widen(b, kiln_input(b, 2));
    kiln_require_shape(b, mask, (kiln_ints){x.rank, shape}, "the mask");
    shape[1] = kiln_size_mul(b, shape[1], window.rank);
    kiln_require_shape(b, offsets, (kiln_ints){x.rank, shape}, "the offset");

    const int64_t pictures = kiln_size_mul(b, batch, fields), windows = kiln_extent(offsets, 2, x.rank);
    offsets = kiln_reshape(b, offsets, KILN_INTS(pictures, taps, window.rank, windows));
    kiln_view coordinates[KILN_MAX_SPATIAL] = {0};
    for (int i = 0; i < window.rank; i++) {
        const kiln_view moved = kiln_add(b, kiln_pick(b, offsets, 2, i), tap_positions(b, &window, i, x.type));
        coordinates[i] = kiln_reshape(b, moved, KILN_INTS(pictures, taps * windows));
    }
    kiln_view columns = sample(b, &(kiln_sampler){2, KILN_ZEROS},
                               kiln_regroup(b, x, 0, 2, KILN_INTS(pictures, channels / fields)), coordinates);
    if (mask.block)
        columns = kiln_affine(b, columns, kiln_reshape(b, mask, KILN_INTS(pictures, taps * windows, 1)), KILN_NO_VIEW);
    const int64_t depth = weights.shape[1] * taps;
    columns = kiln_reshape(b, kiln_transposed(b, columns), KILN_INTS(batch, groups, depth, windows));
    shape[1] = weights.shape[0];
    kiln_view y = kiln_matmul(b, kiln_reshape(b, weights, KILN_INTS(groups, shape[1] / groups, depth)), columns);
    y = kiln_reshape(b, y, (kiln_ints){x.rank, shape});
    y = kiln_affine(b, y, KILN_NO_VIEW, kiln_per_channel(b, kiln_optional_input(b, 3), y, "B"));
    kiln_output(b, 0, kiln_cast(b, y, kiln_input(b, 0).type));
}

/* [outer, taps * windows, inner] -> [outer, size, inner]: each position sums the taps that fall on it. */
static kiln_view overlap_add(kiln_builder *b, kiln_view x, const kiln_slide *slide, int64_t size) {
    kiln_require(b, x.shape[1] <= INT32_MAX, "there are too many blocks");
    int32_t *positions = kiln_scratch(b, size * slide->size, sizeof *positions);
    double *weights = kiln_scratch(b, size * slide->size, sizeof *weights);
    for (int64_t i = 0; i < size * slide->size; i++) {
        const int64_t tap = i % slide->size, start = i / slide->size + slide->pad - tap * slide->dilation;
        if (start < 0 || start % slide->stride || start / slide->stride >= slide->outputs) continue;
        positions[i] = (int32_t)(tap * slide->outputs + start / slide->stride);
        weights[i] = 1;
    }
    return kiln_weighted_sums(b, x, 1, size, slide->size, positions, weights);
}

static void lower_col2im(kiln_builder *b) {
    const kiln_view input = kiln_input(b, 0);
    const kiln_ints image = kiln_read_ints(b, kiln_input(b, 1));
    kiln_window window = kiln_node_window(b, kiln_read_ints(b, kiln_input(b, 2)));
    kiln_require_rank(b, input, 3, "the input");
    kiln_require(b, image.count == window.rank, "image_shape and block_shape differ in length");
    for (int i = 0; i < image.count; i++)
        kiln_require(b, image.at[i] >= 1 && image.at[i] <= INT32_MAX, "image_shape[%d] is out of range", i);
    kiln_window_fit(b, &window, image.at, false);
    int64_t taps = 1, blocks = 1, shape[KILN_MAX_RANK] = {input.shape[0]};
    for (int i = 0; i < window.rank; i++) {
        taps = kiln_size_mul(b, taps, window.slides[i].size);
        blocks = kiln_size_mul(b, blocks, window.slides[i].outputs);
        shape[2 + i] = image.at[i];
    }
    kiln_require(b, input.shape[1] % taps == 0 && input.shape[2] == blocks,
                 "the input has shape %s, but there are %lld blocks of %lld", KILN_SHAPE_TEXT(input), (long long)blocks,
                 (long long)taps);
    shape[1] = input.shape[1] / taps;
    kiln_view x = kiln_real(b, input);
    for (int64_t i = 0, outer = shape[0] * shape[1]; i < window.rank; i++) {
        const kiln_slide *slide = &window.slides[i];
        taps /= slide->size;
        blocks /= slide->outputs;
        x = kiln_move_axis(b, kiln_reshape(b, x, KILN_INTS(outer, slide->size, taps, slide->outputs, blocks)), 3, 2);
        x = overlap_add(b, kiln_reshape(b, x, KILN_INTS(outer, slide->size * slide->outputs, taps * blocks)), slide,
                        image.at[i]);
        outer *= image.at[i];
    }
    kiln_output(b, 0, kiln_cast(b, kiln_reshape(b, x, (kiln_ints){window.rank + 2, shape}), input.type));
}

static const kiln_op rows[] = {
    {"AffineGrid", 20, 2, 2, lower_affine_grid},
    {"Col2Im", 18, 3, 3, lower_col2im},
    {"DeformConv", 19, 3, 5, lower_deform_conv},
    {"GridSample", 16, 2, 2, lower_grid_sample},
};
KILN_OP_FAMILY(kiln_sampling_ops, "", rows);
