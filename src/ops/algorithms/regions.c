/* Along each axis, a bin is a list of weighted pixels. Its value is the sum or the largest of their products. */
#include "ops/algorithms/regions.h"

#include "base/math.h"

#include <math.h>

enum { PICTURES, REGIONS, POOLED };
enum { TOGETHER = 8 }; /* channels that share the loads of each tap */

typedef struct tap {
    int64_t offset;
    double weight;
} tap;

typedef struct bin {
    const tap *first, *end;
} bin;

/* A region and its picture, along one axis. */
typedef struct axis {
    double start, end;
    int64_t bins, samples, size, stride;
} axis;

static double within(double position, int64_t last) {
    return position > 0 ? position < (double)last ? position : (double)last : 0;
}

static tap *list_pixels(const axis *a, double start, double end, tap *next) {
    for (int64_t at = (int64_t)within(start, a->size); (double)at < within(end, a->size); at++)
        *next++ = (tap){at * a->stride, 1};
    return next;
}

/* For a mean, taps on one pixel are merged, and those with no weight are left out. */
static tap *add_tap(tap added, bool mean, tap *first, tap *next) {
    if (mean && added.weight == 0) return next;
    tap *same = next; /* the offsets ascend */
    while (mean && same > first && same[-1].offset >= added.offset) same--;
    if (same == next) *next++ = (tap){added.offset};
    same->weight += added.weight;
    return next;
}

/* A sample that is over a pixel outside the picture has no weight. */
static tap *list_samples(const axis *a, double start, double end, bool mean, tap *first) {
    const double low = start < end ? start : end, length = fabs(end - start), count = (double)a->samples;
    tap *next = first;
    for (int64_t i = 0; i < a->samples; i++) {
        const double position = low + length * ((double)i + 0.5) / count, inside = within(position, a->size - 1);
        const double weight = position >= -1 && position <= (double)a->size ? mean ? 1 / count : 1 : 0;
        const int64_t before = (int64_t)inside, after = kiln_min(before + 1, a->size - 1);
        const double fraction = inside - (double)before;
        next = add_tap((tap){before * a->stride, weight * (1 - fraction)}, mean, first, next);
        next = add_tap((tap){after * a->stride, weight * fraction}, mean, first, next);
    }
    return next;
}

static tap *list_bins(const axis *a, int64_t value, bin *bins, tap *next) {
    for (int64_t i = 0; i < a->bins; i++) {
        const double start = a->start + (a->end - a->start) * (double)i / (double)a->bins;
        const double end = a->start + (a->end - a->start) * (double)(i + 1) / (double)a->bins;
        bins[i].first = next;
        bins[i].end = next = value == KILN_LARGEST_PIXEL ? list_pixels(a, start, end, next)
                                                         : list_samples(a, start, end, value == KILN_MEAN_SAMPLE, next);
    }
    return next;
}

static double bytes_for_bin(int64_t value, int64_t samples, int64_t size) {
    const int64_t taps = value == KILN_LARGEST_PIXEL  ? size
                         : value == KILN_LARGEST_TERM ? 2 * samples
                                                      : kiln_min(2 * samples, size);
    return sizeof(bin) + (double)taps * sizeof(tap);
}

double kiln_region_workspace(const kiln_region *region, const int64_t *input, const int64_t *output) {
    return (double)output[2] * bytes_for_bin(region->value, region->rows, input[2]) +
           (double)output[3] * bytes_for_bin(region->value, region->columns, input[3]);
}

#define EACH_CHANNEL(c) _Pragma("GCC unroll 8") for (int c = 0; c < TOGETHER; c++) /* NOLINT: a name */

/* Defines a function that fills the bins of one region in TOGETHER channels. */
#define DEFINE_POOL(name, real, mean)                                                                                  \
    static void name(const void *const *planes, const bin *bins, int64_t rows, int64_t columns, void *const *out) {    \
        typedef real number;                                                                                           \
        for (int64_t row = 0, at = 0; row < rows; row++)                                                               \
            for (const bin *across = bins + rows; across < bins + rows + columns; across++, at++) {                    \
                const bool empty = bins[row].first == bins[row].end || across->first == across->end;                   \
                number values[TOGETHER];                                                                               \
                EACH_CHANNEL(c) values[c] = (mean) || empty ? 0 : -INFINITY;                                           \
                for (const tap *y = bins[row].first; y < bins[row].end; y++)                                           \
                    for (const tap *x = across->first; x < across->end; x++) {                                         \
                        const number weight = (number)(y->weight * x->weight);                                         \
                        EACH_CHANNEL(c) {                                                                              \
                            const number term = weight * ((const number *)planes[c])[y->offset + x->offset];           \
                            values[c] = (mean) ? values[c] + term : term > values[c] ? term : values[c];               \
                        }                                                                                              \
                    }                                                                                                  \
                EACH_CHANNEL(c)((number *)out[c])[at] = values[c];                                                     \
            }                                                                                                          \
    }

DEFINE_POOL(mean_f32, float, true)
DEFINE_POOL(mean_f64, double, true)
DEFINE_POOL(largest_f32, float, false)
DEFINE_POOL(largest_f64, double, false)

void kiln_pool_regions(const kiln_step *step, void *const *data, int64_t first, int64_t end, void *workspace) {
    const kiln_view *x = &step->inputs[PICTURES];
    const int64_t channels = x->shape[1], height = x->shape[2], width = x->shape[3];
    const int64_t rows = step->output.shape[2], columns = step->output.shape[3];
    const int64_t size = (int64_t)kiln_type_size(x->type);
    bin *bins = workspace;
    for (int64_t i = first; i < end; i++) {
        const kiln_region *r = (const kiln_region *)data[REGIONS] + i;
        const axis down = {r->box.top, r->box.bottom, rows, r->rows, height, width};
        const axis across = {r->box.left, r->box.right, columns, r->columns, width, 1};
        list_bins(&across, r->value, bins + rows, list_bins(&down, r->value, bins, (tap *)(bins + rows + columns)));
        for (int64_t group = 0; group < channels; group += TOGETHER) {
            const void *planes[TOGETHER];
            void *out[TOGETHER];
            for (int c = 0; c < TOGETHER; c++) { /* past the end, the last channel is done again */
                const int64_t channel = kiln_min(group + c, channels - 1);
                planes[c] = (const char *)data[PICTURES] + (r->picture * channels + channel) * height * width * size;
                out[c] = (char *)data[POOLED] + (i * channels + channel) * rows * columns * size;
            }
            if (r->value == KILN_MEAN_SAMPLE)
                (x->type == KILN_F32 ? mean_f32 : mean_f64)(planes, bins, rows, columns, out);
            else
                (x->type == KILN_F32 ? largest_f32 : largest_f64)(planes, bins, rows, columns, out);
        }
    }
}
