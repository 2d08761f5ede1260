/* Gather and scatter. */
#include "kernels/cpu/families.h"

#include <stdatomic.h>
#include <string.h>

enum { VALUES, INDICES, OUTPUT, FAULT };

typedef struct indexing_plan {
    kiln_view views[3]; /* of rank 1 or more */
    int64_t stride, limit, size;
    int indexed;        /* the view that the indices move in */
    kiln_loop *combine; /* NULL to replace */
    kiln_split split;
} indexing_plan;

/* A line of elements along the last axis. Strides are in bytes. */
typedef struct line {
    char *at[3];
    int64_t steps[3], count;
} line;

/* An index that is out of range gives a number that is `limit` or more. */
static inline uint64_t load_index(const char *at, bool wide, int64_t limit) {
    const int64_t index = wide ? *(const int64_t *)at : *(const int32_t *)at;
    return (uint64_t)(index + (index < 0 ? limit : 0));
}

/* Each element has an index of its own. A `size` of 0 means that they are combined. False if an index was out of range.
 */
static inline __attribute__((always_inline)) bool transfer_each(const indexing_plan *p, line l, bool wide,
                                                                size_t size) {
    const int64_t limit = p->limit, step = p->stride * p->size;
    const int64_t from_step = p->indexed == VALUES ? step : 0, to_step = step - from_step;
    bool in_range = true;
    for (int64_t i = 0; i < l.count; i++) {
        const uint64_t index = load_index(l.at[INDICES] + i * l.steps[INDICES], wide, limit);
        if (index >= (uint64_t)limit) {
            in_range = false;
            continue;
        }
        char *out = l.at[OUTPUT] + (i * l.steps[OUTPUT] + (int64_t)index * to_step);
        const char *in = l.at[VALUES] + (i * l.steps[VALUES] + (int64_t)index * from_step);
        if (size)
            memcpy(out, in, size);
        else if (p->combine)
            p->combine(out, out, in, in, 1);
    }
    return in_range;
}

static bool transfer(const indexing_plan *p, line l) {
    const bool wide = p->views[INDICES].type == KILN_I64;
    if (p->combine) return transfer_each(p, l, wide, 0);
    if (!l.steps[INDICES] && l.steps[VALUES] == p->size && l.steps[OUTPUT] == p->size) {
        const size_t bytes = (size_t)(l.count * p->size);
        l.count = 1;
        return transfer_each(p, l, wide, bytes);
    }
    switch (p->size) {
    case 1: return transfer_each(p, l, wide, 1);
    case 2: return transfer_each(p, l, wide, 2);
    case 4: return wide ? transfer_each(p, l, true, 4) : transfer_each(p, l, false, 4);
    default: return transfer_each(p, l, wide, 8);
    }
}

static void run_indexing(const kiln_host_call *call, size_t task) {
    const indexing_plan *p = call->parameters;
    const kiln_span span = kiln_split_span(p->split, task);
    const int last = p->views[OUTPUT].rank - 1;
    const int64_t *shape = p->views[OUTPUT].shape;
    int64_t position[KILN_MAX_RANK], offsets[3],
        sizes[3] = {p->size, p->views[INDICES].type == KILN_I64 ? 8 : 4, p->size};
    for (int64_t axis = last, rest = span.first; axis >= 0; rest /= shape[axis--]) position[axis] = rest % shape[axis];
    line l = {0};
    for (int v = 0; v < 3; v++) {
        offsets[v] = kiln_view_locate(&p->views[v], span.first - position[last]);
        l.steps[v] = p->views[v].stride[last] * sizes[v];
    }
    for (int64_t at = span.first; at < span.end; at += l.count, position[last] = 0) {
        l.count = kiln_min(shape[last] - position[last], span.end - at);
        for (int v = 0; v < 3; v++)
            l.at[v] = (char *)call->buffers[v] + (offsets[v] * sizes[v] + position[last] * l.steps[v]);
        if (!transfer(p, l)) atomic_store_explicit((_Atomic uint32_t *)call->buffers[FAULT], 1, memory_order_relaxed);
        for (int axis = last - 1; axis >= 0; axis--) {
            const int64_t move = ++position[axis] < shape[axis] ? 1 : 1 - shape[axis];
            for (int v = 0; v < 3; v++) offsets[v] += move * p->views[v].stride[axis];
            if (move == 1) break;
            position[axis] = 0;
        }
    }
}

static kiln_status prepare_indexing(const kiln_candidate *candidate, const kiln_step *step,
                                    const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                    kiln_error *err) {
    (void)candidate;
    const bool scatter = step->primitive == KILN_SCATTER;
    indexing_plan p = {
        .views = {step->inputs[VALUES], step->inputs[INDICES], step->output},
        .stride = step->indexing.stride,
        .limit = step->indexing.limit,
        .size = (int64_t)kiln_type_size(step->output.type),
        .indexed = scatter ? OUTPUT : VALUES,
    };
    if (!scatter) kiln_simplify_views((kiln_view *[]){&p.views[OUTPUT], &p.views[VALUES], &p.views[INDICES]}, 3);
    if (!kiln_views_join_axes((kiln_view *[]){&p.views[0], &p.views[1], &p.views[2]}, 3, 0, p.views[0].rank))
        for (int v = 0; v < 3; v++) p.views[v].shape[0] = p.views[v].rank = 1;
    if (scatter && step->indexing.reduction != KILN_REPLACE)
        p.combine = kiln_loop_find(kiln_reduction_op(step->indexing.reduction), step->output.type);
    /* A scatter's updates may meet, so one task takes them in order. */
    const int64_t count = kiln_view_count(&step->output);
    const double element_seconds = p.views[INDICES].stride[p.views[INDICES].rank - 1] ? 1e-9 : 2e-10;
    p.split = kiln_split_items(count, scatter ? 0 : (double)count * element_seconds, device);
    KILN_TRY(kiln_add_launch(step, run_indexing, p.split.tasks, &p, sizeof p, 0, arena, recipe, err));
    kiln_recipe_launch *launch = &recipe->launches[0];
    launch->bindings[launch->binding_count++] = (kiln_binding){KILN_BIND_FAULT};
    return KILN_OK;
}

const kiln_family kiln_cpu_gather = {"gather_plain", KILN_GATHER, .plain = true, .propose = kiln_propose_plain,
                                     .prepare = prepare_indexing};
const kiln_family kiln_cpu_scatter = {"scatter_plain", KILN_SCATTER, .plain = true, .propose = kiln_propose_plain,
                                      .prepare = prepare_indexing};
