#include "host/trees.h"

#include "base/math.h"

#include <math.h>

/* Several examples go down a tree side by side, with no branch on their data, so that their loads overlap. */
static void walk(kiln_trees t, const double *x, int64_t count, int64_t width, int32_t *restrict at) {
    for (int64_t level = 0, moved = 1; moved && level < t.depth; level++) {
        moved = 0;
        for (int64_t i = 0; i < count; i++) {
            const int64_t node = at[i];
            const double value = x[i * width + t.features[node]];
            const int way = !((value >= t.low[node]) & (value <= t.high[node])) + !!isnan(value);
            at[i] = t.next[node * KILN_WAYS + way];
            moved |= at[i] ^ node;
        }
    }
}

void kiln_find_leaves(const kiln_trees *trees, const double *x, int64_t examples, int64_t width, int32_t *leaves) {
    enum { SIDE_BY_SIDE = 16 };
    for (int64_t tree = 0; tree < trees->count; tree++, leaves += examples) {
        for (int64_t i = 0; i < examples; i++) leaves[i] = (int32_t)trees->roots[tree];
        for (int64_t first = 0; first < examples; first += SIDE_BY_SIDE)
            walk(*trees, x + first * width, kiln_min(SIDE_BY_SIDE, examples - first), width, leaves + first);
    }
}
