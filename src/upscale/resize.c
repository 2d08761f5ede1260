#include "upscale/resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double weight_at(up_filter filter, double distance) {
    const double d = fabs(distance), angle = M_PI * d;
    if (filter == UP_LANCZOS) return d < 1e-9 ? 1 : d < 3 ? 3 * sin(angle) * sin(angle / 3) / (angle * angle) : 0;
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? ((2.5 - 0.5 * d) * d - 4) * d + 2 : 0; /* Catmull-Rom */
}

static bool make_weights(up_weights *w, int64_t from, int64_t to, up_filter filter) {
    const double ratio = (double)from / (double)to, stretch = fmax(ratio, 1);
    const double radius = (filter == UP_LANCZOS ? 3 : 2) * stretch;
    *w = (up_weights){from, to, kiln_min(from, (int64_t)ceil(2 * radius))};
    w->first = calloc((size_t)to, sizeof *w->first);
    w->weights = calloc((size_t)to, (size_t)w->taps * sizeof *w->weights);
    if (!w->first || !w->weights) return false;
    for (int64_t i = 0; i < to; i++) {
        const double centre = ((double)i + 0.5) * ratio - 0.5;
        float *weights = w->weights + i * w->taps, sum = 0;
        w->first[i] = kiln_min(kiln_max((int64_t)floor(centre - radius) + 1, 0), from - w->taps);
        for (int64_t t = 0; t < w->taps; t++)
            sum += weights[t] = (float)weight_at(filter, ((double)(w->first[i] + t) - centre) / stretch);
        for (int64_t t = 0; t < w->taps; t++) weights[t] /= sum;
    }
    return true;
}

kiln_status up_resizer_create(up_resizer *r, const kiln_pixels *from, const kiln_pixels *to, int channels,
                              up_filter filter, kiln_error *err) {
    *r = (up_resizer){.channels = channels};
    if (make_weights(&r->across, from->width, to->width, filter) &&
        make_weights(&r->down, from->height, to->height, filter))
        r->ring = calloc((size_t)r->down.taps, (size_t)(to->width * channels) * sizeof *r->ring);
    return r->ring ? KILN_OK : kiln_out_of_memory(err);
}

void up_resizer_free(up_resizer *r) {
    free(r->across.first);
    free(r->across.weights);
    free(r->down.first);
    free(r->down.weights);
    free(r->ring);
}

bool up_resizer_is_ready(const up_resizer *r) {
    return r->pulled < r->down.to && r->down.first[r->pulled] + r->down.taps <= r->pushed;
}

static float *ring_row(const up_resizer *r, int64_t y) {
    return r->ring + y % r->down.taps * r->across.to * r->channels;
}

static inline void resize_across(const up_weights *w, const float *from, float *to, int channels) {
    for (int64_t x = 0; x < w->to; x++) {
        const float *source = from + w->first[x] * channels, *weights = w->weights + x * w->taps;
        float sums[4] = {0};
        for (int64_t t = 0; t < w->taps; t++)
            for (int c = 0; c < channels; c++) sums[c] += weights[t] * source[t * channels + c];
        for (int c = 0; c < channels; c++) to[x * channels + c] = sums[c];
    }
}

void up_resizer_push(up_resizer *r, const float *row) {
    float *to = ring_row(r, r->pushed++);
    switch (r->channels) { /* a constant count keeps the sums in registers */
    case 1: resize_across(&r->across, row, to, 1); break;
    case 2: resize_across(&r->across, row, to, 2); break;
    case 3: resize_across(&r->across, row, to, 3); break;
    default: resize_across(&r->across, row, to, 4); break;
    }
}

void up_resizer_pull(up_resizer *r, float *row) {
    const int64_t count = r->across.to * r->channels, y = r->pulled++;
    memset(row, 0, (size_t)count * sizeof *row);
    for (int64_t t = 0; t < r->down.taps; t++) {
        const float *source = ring_row(r, r->down.first[y] + t), weight = r->down.weights[y * r->down.taps + t];
        for (int64_t i = 0; i < count; i++) row[i] += weight * source[i];
    }
}
