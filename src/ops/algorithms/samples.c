#include "ops/algorithms/samples.h"

#include "base/math.h"

#include <math.h>
#include <string.h>

enum { PICTURES, SAMPLER, COORDINATES };
enum { LANES = 4, VECTORS = 16 }; /* of points in a block */

typedef float reals __attribute__((vector_size(4 * LANES)));
typedef int32_t wholes __attribute__((vector_size(4 * LANES)));

/* One tap of each point in a block. */
typedef struct tap {
    wholes offsets[VECTORS];
    reals weights[VECTORS];
} tap;

size_t kiln_sampling_workspace(int taps_of_point) { return (size_t)taps_of_point * sizeof(tap); }

static reals choose(wholes mask, reals yes, reals no) { return (reals)((mask & (wholes)yes) | (~mask & (wholes)no)); }
static reals magnitude(reals x) { return (reals)((wholes)x & INT32_MAX); }

/* To the nearest whole number, or down. */
static reals rounded(reals x, bool down) {
    const reals nearest = choose(magnitude(x) < 0x1p22F, x + 0x1.8p23F - 0x1.8p23F, x);
    return down ? choose(nearest > x, nearest - 1, nearest) : nearest;
}

static reals filter(int taps, reals distance) {
    const float a = KILN_CUBIC_SLOPE;
    if (taps < 4) return 1 - (taps == 1 ? (reals){0} : distance);
    return choose(distance < 1, 1 + distance * distance * (distance * (a + 2) - (a + 3)),
                  (distance - 1) * a * ((distance - 2) * (distance - 2)));
}

static reals reflect(const kiln_sampler *s, reals positions, float last) {
    const float margin = s->align_corners ? 0 : 0.5F, period = 2 * (last + 2 * margin);
    reals phase = magnitude(positions + margin);
    for (int i = 0; i < LANES; i++)
        if (phase[i] >= period) phase[i] = fmodf(phase[i], period);
    return choose(phase < period - phase, phase, period - phase) - margin;
}

/* Multiplies a list of `count` taps by those along one more axis. */
static void add_axis(kiln_sampler s, const reals *coordinates, int64_t vectors, float last, int32_t stride, tap *list,
                     int count) {
    for (int64_t v = 0; v < vectors; v++) {
        const reals base = rounded(coordinates[v], s.taps > 1), zero = {0};
        for (int t = s.taps; t--;) {
            const float step = (float)(t - (s.taps == 4));
            const reals position = s.outside == KILN_REFLECTION ? reflect(&s, base + step, last) : base + step;
            const reals inside = choose(position > 0, choose(position < last, position, zero + last), zero);
            const wholes offset = __builtin_convertvector(inside, wholes) * stride;
            reals weight = filter(s.taps, magnitude(coordinates[v] - base - step));
            if (s.outside == KILN_ZEROS) weight = choose(position == inside, weight, zero);
            for (int i = 0; i < count; i++) {
                list[t * count + i].offsets[v] = list[i].offsets[v] + offset;
                list[t * count + i].weights[v] = list[i].weights[v] * weight;
            }
        }
    }
}

/* A tap with no weight may stand on an infinity. */
static reals blend(const float *plane, const tap *list, int count, int64_t v) {
    reals sum = {0};
    for (const tap *t = list; t < list + count; t++) {
        const uint32_t *at = (const uint32_t *)&t->offsets[v];
        const reals pixels = {plane[at[0]], plane[at[1]], plane[at[2]], plane[at[3]]};
        sum += choose(t->weights[v] != 0, t->weights[v] * pixels, (reals){0});
    }
    return sum;
}

void kiln_sample_points(const kiln_step *step, void *const *data, int64_t first, int64_t end, void *workspace) {
    const kiln_sampler s = *(const kiln_sampler *)data[SAMPLER];
    const kiln_view *x = &step->inputs[PICTURES];
    const int axes = x->rank - 2, channel_axis = s.channels_last ? axes + 1 : 1, first_axis = s.channels_last ? 1 : 2;
    const int64_t channels = x->shape[channel_axis], of_picture = step->output.shape[0] / x->shape[0];
    tap *list = workspace;
    for (int64_t points; first < end; first += points) {
        const int64_t picture = first / of_picture;
        points = kiln_min(kiln_min(end, (picture + 1) * of_picture) - first, LANES * VECTORS);
        const int64_t vectors = kiln_ceil_div(points, LANES);
        for (int64_t v = 0; v < vectors; v++) list->offsets[v] = (wholes){0}, list->weights[v] = (reals){0} + 1;
        int count = 1;
        for (int axis = 0; axis < axes; axis++, count *= s.taps) {
            reals coordinates[VECTORS];
            coordinates[vectors - 1] = (reals){0};
            memcpy(coordinates, (const float *)data[COORDINATES + axis] + first, (size_t)points * sizeof(float));
            add_axis(s, coordinates, vectors, (float)(x->shape[first_axis + axis] - 1),
                     (int32_t)x->stride[first_axis + axis], list, count);
        }
        for (int64_t c = 0; c < channels; c++) {
            const float *plane = (const float *)data[PICTURES] + picture * x->stride[0] + c * x->stride[channel_axis];
            float *out = (float *)data[COORDINATES + axes] + first * channels + c;
            reals sums[VECTORS] = {0};
            for (int64_t v = 0; v < vectors; v++) sums[v] = blend(plane, list, count, v);
            for (int64_t i = 0; i < points; i++) out[i * channels] = ((const float *)sums)[i];
        }
    }
}
