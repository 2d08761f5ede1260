/* A heap gives the first k of n in O(n + k log n), and needs no memory but its own. */
#include "kernels/cpu/families.h"

#include <math.h>
#include <string.h>

typedef struct entry {
    uint64_t key;
    int64_t position;
} entry;

typedef struct sort_plan {
    const kiln_step *step;
    kiln_split split;
} sort_plan;

uint64_t kiln_order_key(const void *data, kiln_type type, int64_t index) {
    const uint64_t sign = (uint64_t)1 << 63;
    if (!kiln_type_is_float(type))
        return (uint64_t)kiln_load_int(data, type, index) ^ (kiln_type_is_signed(type) ? sign : 0);
    const double value = kiln_load_double(data, type, index);
    if (isnan(value)) return UINT64_MAX;
    if (value == 0) return sign;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & sign ? ~bits : bits | sign;
}

static bool precedes(entry a, entry b) { return a.key < b.key || (a.key == b.key && a.position < b.position); }

static void sift_down(entry *heap, int64_t count, int64_t at) {
    const entry sinking = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], sinking)) break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

static void run_sort(const kiln_host_call *call, size_t task) {
    const sort_plan *p = call->parameters;
    const kiln_view *x = &p->step->inputs[0], *y = &p->step->output;
    const int last = x->rank - 1;
    entry *heap = call->workspace;
    const kiln_span rows = kiln_split_span(p->split, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const int64_t from = x->offset + kiln_axes_offset(x, 0, last, row);
        int32_t *out = (int32_t *)kiln_view_data(call, p->step, 1) + kiln_axes_offset(y, 0, last, row);
        int64_t count = x->shape[last];
        for (int64_t i = 0; i < count; i++) {
            const uint64_t key = kiln_order_key(call->buffers[0], x->type, from + i * x->stride[last]);
            heap[i] = (entry){p->step->sort.descending ? ~key : key, i};
        }
        for (int64_t i = count / 2 - 1; i >= 0; i--) sift_down(heap, count, i);
        for (int64_t i = 0; i < y->shape[last]; i++) {
            out[i * y->stride[last]] = (int32_t)heap[0].position;
            heap[0] = heap[--count];
            sift_down(heap, count, 0);
        }
    }
}

static kiln_status prepare_sort(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    const kiln_view *x = &step->inputs[0];
    const sort_plan p = {step,
                         kiln_split_items(kiln_axes_count(x, 0, x->rank - 1), 8 * kiln_plain_seconds(step), device)};
    const size_t workspace = (size_t)x->shape[x->rank - 1] * sizeof(entry);
    return kiln_add_launch(step, run_sort, p.split.tasks, &p, sizeof p, workspace, arena, recipe, err);
}

const kiln_family kiln_cpu_sort = {"sort_plain", KILN_SORT, .plain = true, .propose = kiln_propose_plain,
                                   .prepare = prepare_sort};
