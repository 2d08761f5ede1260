#include "host/boxes.h"

#include "base/math.h"

#include <math.h>
#include <stdlib.h>

static int best_first(const void *left, const void *right) {
    const kiln_candidate *x = left, *y = right;
    if (x->score != y->score) return x->score > y->score ? -1 : 1;
    return (x->index > y->index) - (x->index < y->index);
}

static double area(kiln_box box) { return (box.bottom - box.top) * (box.right - box.left); }

static bool overlaps(kiln_box x, kiln_box y, double threshold) {
    if (x.right <= y.left || y.right <= x.left || x.bottom <= y.top || y.bottom <= x.top) return false;
    const double shared =
        area((kiln_box){fmax(x.top, y.top), fmax(x.left, y.left), fmin(x.bottom, y.bottom), fmin(x.right, y.right)});
    /* The threshold is a float, so a ratio that equals it as a float is not above it. */
    return (float)(shared / (area(x) + area(y) - shared)) > threshold;
}

int64_t kiln_suppress(const kiln_box *boxes, kiln_candidate *candidates, int64_t count, double overlap, int64_t limit) {
    qsort(candidates, (size_t)count, sizeof *candidates, best_first);
    int64_t taken = 0;
    for (int64_t i = 0; i < count && taken < limit; i++) {
        int64_t j = 0;
        while (j < taken && !overlaps(boxes[candidates[j].index], boxes[candidates[i].index], overlap)) j++;
        if (j == taken) candidates[taken++] = candidates[i];
    }
    return taken;
}

/* The two pixels around a position along one axis. */
typedef struct neighbours {
    int64_t at[2];
    double weight[2];
} neighbours;

/* For the `index`-th of `count` samples between `start` and `end`. Over a pixel outside the map, the weights are 0. */
static neighbours locate(double start, double end, int64_t index, int64_t count, int64_t size) {
    const double position = start + (end - start) * ((double)index + 0.5) / (double)count;
    if (!(position >= -1 && position <= (double)size)) return (neighbours){0};
    const double inside = fmin(fmax(position, 0), (double)size - 1), fraction = inside - floor(inside);
    return (neighbours){{(int64_t)inside, kiln_min((int64_t)inside + 1, size - 1)}, {1 - fraction, fraction}};
}

void kiln_align_bin(const kiln_feature_map *map, kiln_box bin, int64_t rows, int64_t columns, bool largest,
                    double *out) {
    const int64_t samples = rows * columns;
    for (int64_t c = 0; c < map->channels; c++) out[c] = largest && samples ? -INFINITY : 0;
    for (int64_t i = 0; i < samples; i++) {
        const neighbours y = locate(bin.top, bin.bottom, i / columns, rows, map->height);
        const neighbours x = locate(bin.left, bin.right, i % columns, columns, map->width);
        for (int corner = 0; corner < 4; corner++) {
            const double *pixel = map->values + (y.at[corner / 2] * map->width + x.at[corner % 2]) * map->channels;
            const double weight = y.weight[corner / 2] * x.weight[corner % 2], share = weight / (double)samples;
            if (largest)
                for (int64_t c = 0; c < map->channels; c++) out[c] = fmax(out[c], weight * pixel[c]);
            else if (weight != 0)
                for (int64_t c = 0; c < map->channels; c++) out[c] += share * pixel[c];
        }
    }
}

static int64_t edge(double position, int64_t size) { return (int64_t)fmin(fmax(position, 0), (double)size); }

void kiln_max_bin(const kiln_feature_map *map, kiln_box bin, double *out) {
    const int64_t top = edge(floor(bin.top), map->height), bottom = edge(ceil(bin.bottom), map->height);
    const int64_t left = edge(floor(bin.left), map->width), right = edge(ceil(bin.right), map->width);
    for (int64_t c = 0; c < map->channels; c++) out[c] = top < bottom && left < right ? -INFINITY : 0;
    for (int64_t y = top; y < bottom; y++)
        for (int64_t x = left; x < right; x++)
            for (int64_t c = 0; c < map->channels; c++)
                out[c] = fmax(out[c], map->values[(y * map->width + x) * map->channels + c]);
}
