#include "ops/algorithms/boxes.h"

#include "base/math.h"

#include <math.h>
#include <string.h>

/* Unlike fmin() and fmax(), these are one instruction. */
static double lesser(double x, double y) { return x < y ? x : y; }
static double greater(double x, double y) { return x > y ? x : y; }

static kiln_box box_at(const float *v, bool centred) {
    if (centred) return (kiln_box){v[1] - v[3] / 2.0, v[0] - v[2] / 2.0, v[1] + v[3] / 2.0, v[0] + v[2] / 2.0};
    return (kiln_box){lesser(v[0], v[2]), lesser(v[1], v[3]), greater(v[0], v[2]), greater(v[1], v[3])};
}

static double area(kiln_box box) { return (box.bottom - box.top) * (box.right - box.left); }

static bool overlaps(kiln_box x, kiln_box y, double threshold) {
    const double height = lesser(x.bottom, y.bottom) - greater(x.top, y.top);
    const double width = lesser(x.right, y.right) - greater(x.left, y.left), shared = height * width;
    /* The threshold is a float, so a ratio that equals it as a float is not above it. */
    return lesser(height, width) > 0 && (float)(shared / (area(x) + area(y) - shared)) > threshold;
}

/* The greatest has the best score, and of those the lowest number. */
static uint64_t priority_of(float score, int64_t number) {
    uint32_t bits;
    score += 0; /* no negative zero */
    memcpy(&bits, &score, sizeof bits);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | (uint32_t)~number;
}

static void sift_down(uint64_t *heap, int64_t count, int64_t at) {
    const uint64_t sinking = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += heap[kiln_min(child + 1, count - 1)] > heap[child];
        if (heap[child] < sinking) break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

int64_t kiln_suppress(const kiln_suppression *s, const float *boxes, const float *scores, int64_t *out,
                      int64_t stride) {
    uint64_t *restrict heap = s->queue;
    const double least = s->least;
    int64_t left = 0, taken = 0;
    for (int64_t i = 0, count = s->count; i < count; i++) {
        heap[left] = (uint64_t)i;
        left += scores[i] > least;
    }
    for (int64_t i = 0; i < left; i++) heap[i] = priority_of(scores[heap[i]], (int64_t)heap[i]);
    for (int64_t i = left / 2 - 1; i >= 0; i--) sift_down(heap, left, i);
    while (left && taken < s->limit) {
        const int64_t number = (uint32_t)~heap[0];
        heap[0] = heap[--left];
        sift_down(heap, left, 0);
        const kiln_box box = box_at(boxes + 4 * number, s->centred);
        int64_t j = 0;
        while (j < taken && !overlaps(s->taken[j], box, s->overlap)) j++;
        if (j < taken) continue;
        s->taken[taken] = box;
        out[taken++ * stride] = number;
    }
    return taken;
}
