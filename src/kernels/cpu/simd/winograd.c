/* The transforms of Winograd's F(m x m, r x r), a vector of channels at a time. They interpolate at
 * m + r - 1 points: 0, +-1 and infinity for four; and +-2 and +-1/2 too for eight. Six are 0, +-sqrt(1/2),
 * +-sqrt(2) and infinity, which magnify rounding errors a quarter as much as the usual +-1 and +-2. */
#include "kernels/cpu/simd/epilogue.h"
#include "kernels/cpu/simd/totals.h"

enum { MAX_SIDE = 8, MAX_TAPS = 5, WEIGHTS_AHEAD = 32 };
#define ROOT_2 1.41421356237F

/* The compile-time constants of one set of transforms. */
typedef struct form {
    int m, taps, points;
} form;

INLINE void input_line(const vec *d, vec *t, int points) {
    if (points == 4) {
        t[0] = d[0] - d[2];
        t[1] = d[1] + d[2];
        t[2] = d[2] - d[1];
        t[3] = d[3] - d[1];
    } else if (points == 6) {
        const vec even1 = d[4] - 2 * d[2], odd1 = d[3] - 2 * d[1], even2 = d[4] - 0.5F * d[2],
                  odd2 = d[3] - 0.5F * d[1];
        t[0] = (d[0] - 0.5F * d[2]) + even1;
        t[1] = even1 + ROOT_2 / 2 * odd1;
        t[2] = even1 - ROOT_2 / 2 * odd1;
        t[3] = even2 + ROOT_2 * odd2;
        t[4] = even2 - ROOT_2 * odd2;
        t[5] = (d[5] - 0.5F * d[3]) - 2 * odd2;
    } else {
        const vec even1 = d[2] + d[6] - 4.25F * d[4], odd1 = d[1] + d[5] - 4.25F * d[3];
        const vec even2 = d[6] + 0.25F * d[2] - 1.25F * d[4], odd2 = d[5] + 0.25F * d[1] - 1.25F * d[3];
        const vec even3 = d[6] + 4 * d[2] - 5 * d[4], odd3 = d[5] + 4 * d[1] - 5 * d[3];
        t[0] = d[0] - d[6] + 5.25F * (d[4] - d[2]);
        t[1] = even1 + odd1;
        t[2] = even1 - odd1;
        t[3] = even2 + 2 * odd2;
        t[4] = even2 - 2 * odd2;
        t[5] = even3 + 0.5F * odd3;
        t[6] = even3 - 0.5F * odd3;
        t[7] = d[7] - d[1] + 5.25F * (d[3] - d[5]);
    }
}

INLINE void output_line(const vec *t, vec *y, form f) {
    const vec even1 = t[1] + t[2], odd1 = t[1] - t[2];
    if (f.points == 4) {
        y[0] = t[0] + even1;
        y[1] = odd1 + t[3];
        return;
    }
    const vec even2 = t[3] + t[4], odd2 = t[3] - t[4];
    if (f.points == 6) {
        y[0] = t[0] + even1 + even2;
        y[1] = ROOT_2 / 2 * odd1 + ROOT_2 * odd2;
        y[2] = 0.5F * even1 + 2 * even2;
        y[3] = t[5] + ROOT_2 / 4 * odd1 + 2 * ROOT_2 * odd2;
        return;
    }
    const vec even3 = t[5] + t[6], odd3 = t[5] - t[6];
    y[0] = t[0] + even1 + (even2 + even3);
    y[1] = odd1 + 2 * odd2 + 0.5F * odd3;
    y[2] = even1 + 4 * even2 + 0.25F * even3;
    y[3] = odd1 + 8 * odd2 + 0.125F * odd3;
    y[4] = even1 + 16 * even2 + 0.0625F * even3;
    y[5] = odd1 + 32 * odd2 + 0.03125F * odd3;
    y[f.m - 1] += t[7];
}

/* The filter as a polynomial, at the pair's x and -x. */
INLINE void evaluate_pair(const vec *g, int pair, vec *u, form f) {
    static const float places[][3] = {{1}, {ROOT_2 / 2, ROOT_2}, {1, 2, 0.5F}};
    static const float scales[][3] = {{0.5F}, {-2.0F / 3, 1.0F / 6}, {-2.0F / 9, 1.0F / 90, 32.0F / 45}};
    const float x = places[f.points / 2 - 2][pair], scale = scales[f.points / 2 - 2][pair];
    vec even = scale * g[0] + scale * x * x * g[2], odd = g[1];
    if (f.taps == 5) {
        even += scale * x * x * x * x * g[4];
        odd += x * x * g[3];
    }
    u[0] = even + scale * x * odd;
    u[1] = even - scale * x * odd;
}

INLINE void weights_line(const vec *g, vec *u, form f) {
    u[0] = g[0];
    UNROLLED for (int pair = 0; pair < MAX_SIDE / 2 - 1; pair++) {
        if (2 * pair + 2 < f.points) evaluate_pair(g, pair, u + 2 * pair + 1, f);
    }
    u[f.points - 1] = g[f.taps - 1];
}

/* `whole`: every pixel exists, and every lane. Returns the sum of the pixels' squares. */
INLINE vec input_vector(const kiln_winograd_tile *tile, int64_t channel, int lanes, bool whole, form f) {
    const int side = f.points;
    vec half[MAX_SIDE][MAX_SIDE], d[MAX_SIDE], t[MAX_SIDE], energy = {0};
    for (int y = 0; y < side; y++) {
        const int64_t line = channel + (whole ? y : y - tile->top) * tile->line_stride;
        UNROLLED for (int x = 0; x < side; x++) {
            if (whole)
                d[x] = vec_load(tile->pixels + line + x * tile->pixel_stride);
            else if (y >= tile->top && y < tile->bottom && x >= tile->left && x < tile->right)
                d[x] = vec_load_first(tile->pixels + line + (x - tile->left) * tile->pixel_stride, lanes);
            else
                d[x] = (vec){0};
        }
        if (whole) prefetch_strided(tile->pixels + line, side * tile->pixel_stride, side - 2, tile->pixel_stride);
        vec squares = d[0] * d[0];
        UNROLLED for (int x = 1; x < side; x++) squares += d[x] * d[x];
        energy += squares;
        input_line(d, t, side);
        UNROLLED for (int x = 0; x < side; x++) half[x][y] = t[x];
    }
    float *points = tile->points + channel;
    for (int x = 0; x < side; x++) {
        input_line(half[x], t, side);
        if (tile->gains) {
            UNROLLED for (int y = 0; y < side; y++) t[y] *= vec_load(tile->gains + channel);
        }
        UNROLLED for (int y = 0; y < side; y++, points += tile->point_stride) vec_store(points, t[y]);
    }
    return energy;
}

/* Every window of the tile holds one of four pixels, so the least of their energies bounds the windows' from below. */
INLINE bool may_have_outlier(const kiln_winograd_tile *tile, float energy, int side) {
    if (tile->top >= tile->bottom || tile->left >= tile->right) return false;
    const int probes[] = {2, side == 4 ? 1 : side - 3};
    const float *pixels[4];
    UNROLLED for (int i = 0; i < 4; i++) pixels[i] =
        tile->pixels + (kiln_clamp(probes[i / 2], tile->top, tile->bottom - 1) - tile->top) * tile->line_stride +
        (kiln_clamp(probes[i % 2], tile->left, tile->right - 1) - tile->left) * tile->pixel_stride;
    const vec_mask clean = vec_four_energies(pixels, tile->channels) * tile->outlier_ratio >= energy;
    return !(clean[0] & clean[1] & clean[2] & clean[3]) || energy > KILN_MAX_TILE_ENERGY;
}

INLINE bool transform_input(const kiln_winograd_tile *shared, form f) {
    const kiln_winograd_tile tile = *shared;
    int64_t channel = 0;
    vec energy = {0};
    if (tile.bottom - tile.top == f.points && tile.right - tile.left == f.points)
        for (; channel + LANES <= tile.channels; channel += LANES)
            energy += input_vector(&tile, channel, LANES, true, f);
    for (; channel < tile.channels; channel += LANES)
        energy += input_vector(&tile, channel, (int)kiln_min(tile.channels - channel, LANES), false, f);
    return may_have_outlier(&tile, vec_total(energy), f.points);
}

INLINE void transform_output(const kiln_winograd_tile *shared, const kiln_tile_epilogue *post, form f) {
    const kiln_winograd_tile tile = *shared;
    const int side = f.points, m = f.m;
    for (int64_t channel = 0; channel < tile.channels; channel += LANES) {
        vec half[MAX_SIDE][MAX_SIDE], t[MAX_SIDE], pixels[MAX_SIDE];
        const float *points = tile.points + channel;
        for (int x = 0; x < side; x++) {
            UNROLLED for (int y = 0; y < side; y++, points += tile.point_stride) t[y] = vec_load(points);
            output_line(t, pixels, f);
            UNROLLED for (int y = 0; y < m; y++) half[y][x] = pixels[y];
        }
        const tile_shape shape = {m, 1, tile.right, (int)kiln_min(tile.channels - channel, LANES)};
        float *out = post->out + tile.row * post->row_stride + channel;
        for (int y = 0; y < tile.bottom; y++) {
            prefetch_strided(out + y * tile.out_line_stride, m * post->row_stride, m, post->row_stride);
            for (const kiln_epilogue_op *post_op = post->ops; post_op < post->ops + post->op_count; post_op++)
                if (post_op->row_stride)
                    prefetch_strided(post_op->data + channel, (tile.row + y * tile.line_rows + m) * post_op->row_stride,
                                     m, post_op->row_stride);
            output_line(half[y], pixels, f);
            store_tiles_with_epilogue(pixels, shape, (tile_group){1, .rare = f.taps != 3}, post,
                                      tile.row + y * tile.line_rows, channel, out + y * tile.out_line_stride);
        }
    }
}

INLINE void transform_weights(const float *taps, int64_t tap_stride, int64_t width, float *points, int64_t point_stride,
                              bool halfway, form f) {
    const int side = f.points;
    for (int64_t filter = 0; filter < width; filter += LANES) {
        vec half[MAX_SIDE][MAX_TAPS], g[MAX_TAPS], u[MAX_SIDE];
        for (int y = 0; y < f.taps; y++) {
            const float *line = taps + y * f.taps * tap_stride + filter;
            prefetch_strided(line, 4 * WEIGHTS_AHEAD, f.taps, tap_stride);
            UNROLLED for (int x = 0; x < f.taps; x++) g[x] = vec_load(line + x * tap_stride);
            weights_line(g, u, f);
            UNROLLED for (int x = 0; x < side; x++) half[x][y] = u[x];
        }
        for (int x = 0; x < side; x++) {
            weights_line(half[x], u, f);
            if (f.taps == 3 && halfway) {
                UNROLLED for (int y = 0; y < 3; y++)
                    vec_store(points + (x * 3 + y) * point_stride + filter, half[x][y]);
                continue;
            }
            prefetch_strided(points + filter + x * side * point_stride, WEIGHTS_AHEAD, side, point_stride);
            UNROLLED for (int y = 0; y < side; y++) vec_store(points + (x * side + y) * point_stride + filter, u[y]);
        }
    }
}

INLINE void complete_weights(const float *rows, int64_t stride, int64_t width, int pair, float *points, form f) {
    for (int64_t i = 0; i < width; i += LANES) {
        vec g[MAX_TAPS], u[2];
        UNROLLED for (int y = 0; y < 3; y++) g[y] = vec_load(rows + y * stride + i);
        evaluate_pair(g, pair, u, f);
        UNROLLED for (int y = 0; y < 2; y++) vec_store(points + y * stride + i, u[y]);
    }
}

#define FORM(m, taps) ((form){m, taps, (m) + (taps)-1})
#define DEFINE_INPUT(points)                                                                                           \
    static bool input_##points(const kiln_winograd_tile *tile) { return transform_input(tile, FORM((points)-2, 3)); }
#define DEFINE_OTHERS(name, m, taps)                                                                                   \
    static void output_##name(const kiln_winograd_tile *tile, const kiln_tile_epilogue *post) {                        \
        transform_output(tile, post, FORM(m, taps));                                                                   \
    }                                                                                                                  \
    static void weights_##name(const float *from, int64_t tap_stride, int64_t width, float *points,                    \
                               int64_t point_stride, bool halfway) {                                                   \
        transform_weights(from, tap_stride, width, points, point_stride, halfway, FORM(m, taps));                      \
    }
#define DEFINE_COMPLETION(m)                                                                                           \
    static void complete_##m(const float *rows, int64_t stride, int64_t width, int pair, float *points) {              \
        complete_weights(rows, stride, width, pair, points, FORM(m, 3));                                               \
    }
DEFINE_INPUT(4)
DEFINE_INPUT(6)
DEFINE_INPUT(8)
DEFINE_OTHERS(2, 2, 3)
DEFINE_OTHERS(4, 4, 3)
DEFINE_OTHERS(6, 6, 3)
DEFINE_OTHERS(5x5, 4, 5)
DEFINE_COMPLETION(4)
DEFINE_COMPLETION(6)

#define UNLESS_OLD(function) (IS_OLD_X86 ? NULL : (function))
const kiln_winograd_transforms PER_ISA(winograd)[KILN_WINOGRAD_FORMS] = {
    {2, 3, input_4, output_2, weights_2},
    {4, 3, input_6, output_4, weights_4, complete_4},
    {6, 3, input_8, output_6, weights_6, complete_6},
    {4, 5, UNLESS_OLD(input_8), UNLESS_OLD(output_5x5), UNLESS_OLD(weights_5x5)},
};
