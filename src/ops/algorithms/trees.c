#include "ops/algorithms/trees.h"

#include "base/math.h"

#include <math.h>

enum { FEATURES, FORKS, ROOTS, LEAVES };
enum { SIDE_BY_SIDE = 8, STEPS = 3, BLOCK = 256 /* examples that pass through a tree while it is in cache */ };

#define INLINE static inline __attribute__((always_inline))
#define EACH_WALK(i) _Pragma("GCC unroll 8") for (int i = 0; i < SIDE_BY_SIDE; i++) /* NOLINT: a name */

typedef enum test { RANGE_F64, RANGE_F32, THRESHOLD, TWO_WAYS } test;

typedef struct walk {
    const void *example;
    uint32_t at, place; /* of its fork, and among the results of its block */
} walk;

INLINE const kiln_fork *fork_at(const double *forks, size_t offset) { return (const kiln_fork *)(forks + offset); }

INLINE size_t way_from(const kiln_fork *fork, const void *example, test kind) {
    const size_t feature = (uint32_t)fork->feature;
    if (kind >= THRESHOLD) {
        const float value = ((const float *)example)[feature];
        return (size_t)!islessequal(value, fork->threshold) + (kind == THRESHOLD && isnan(value));
    }
    const double value = kind == RANGE_F64 ? ((const double *)example)[feature] : ((const float *)example)[feature];
    return (size_t)(!islessequal(value, fork->high) | (value < fork->low)) + !!isnan(value);
}

/* Walks take a few steps side by side, with no branch on their data, so that their loads overlap. Those that have not
 * arrived then close ranks, and are counted. There is room for SIDE_BY_SIDE more. */
INLINE int64_t advance(const double *forks, walk *walks, int64_t count, int32_t *leaves, test kind) {
    walk *const end = walks + count, *kept = walks;
    for (walk *w = end; (w - walks) % SIDE_BY_SIDE; w++) *w = end[-1];
    for (const walk *w = walks; w < end; w += SIDE_BY_SIDE) {
        size_t at[SIDE_BY_SIDE];
        EACH_WALK(i) at[i] = w[i].at;
        for (int step = 0; step < STEPS; step++) EACH_WALK(i) {
                const kiln_fork *fork = fork_at(forks, at[i]);
                at[i] = (uint32_t)fork->next[way_from(fork, w[i].example, kind)];
            }
        EACH_WALK(i) {
            if (w + i == end) break;
            const kiln_fork *fork = fork_at(forks, at[i]);
            const bool arrived = (uint32_t)fork->next[0] == at[i];
            leaves[w[i].place] = fork->leaf;
            *kept = w[i];
            kept->at = (uint32_t)at[i];
            kept += !arrived;
        }
    }
    return kept - walks;
}

static void find_leaves(const kiln_step *step, void *const *data, int64_t first, int64_t end, test kind) {
    const kiln_view *x = &step->inputs[FEATURES];
    const int64_t trees = step->output.shape[1], row_bytes = x->shape[1] * (int64_t)kiln_type_size(x->type);
    for (int64_t examples; first < end; first += examples) {
        examples = kiln_min(end - first, kiln_min(BLOCK, UINT32_MAX / trees));
        const char *rows = (const char *)data[FEATURES] + first * row_bytes;
        int32_t *leaves = (int32_t *)data[LEAVES] + first * trees;
        for (int64_t tree = 0; tree < trees;) {
            walk walks[BLOCK + SIDE_BY_SIDE];
            int64_t count = 0;
            for (; tree < trees && count + examples <= BLOCK; tree++)
                for (int64_t i = 0, root = ((const int32_t *)data[ROOTS])[tree]; i < examples; i++)
                    walks[count++] = (walk){rows + i * row_bytes, (uint32_t)root, (uint32_t)(i * trees + tree)};
            while (count)
                count = kind == TWO_WAYS ? advance(data[FORKS], walks, count, leaves, TWO_WAYS)
                        : kind == THRESHOLD
                            ? advance(data[FORKS], walks, count, leaves, THRESHOLD)
                            : advance(data[FORKS], walks, count, leaves, kind == RANGE_F64 ? RANGE_F64 : RANGE_F32);
        }
    }
}

void kiln_find_leaves(const kiln_step *step, void *const *data, int64_t first, int64_t end, void *workspace) {
    (void)workspace;
    find_leaves(step, data, first, end, step->inputs[FEATURES].type == KILN_F64 ? RANGE_F64 : RANGE_F32);
}

void kiln_find_leaves_by_thresholds(const kiln_step *step, void *const *data, int64_t first, int64_t end,
                                    void *workspace) {
    (void)workspace;
    find_leaves(step, data, first, end, THRESHOLD);
}

void kiln_find_leaves_two_ways(const kiln_step *step, void *const *data, int64_t first, int64_t end, void *workspace) {
    (void)workspace;
    find_leaves(step, data, first, end, TWO_WAYS);
}
