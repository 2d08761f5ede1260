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

/* Elements that lie along the last axis and have one index. */
static void transfer(const indexing_plan *p, char *to, const char *from, int64_t count) {
    const int last = p->views[OUTPUT].rank - 1;
    const int64_t to_step = p->views[OUTPUT].stride[last] * p->size,
                  from_step = p->views[VALUES].stride[last] * p->size;
    if (!p->combine && to_step == p->size && from_step == p->size) {
        memcpy(to, from, (size_t)(count * p->size));
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        char *out = to + i * to_step;
        const char *in = from + i * from_step;
        if (p->combine)
            p->combine(out, out, in, in, 1);
        else if (p->size == 4)
            memcpy(out, in, 4);
        else
            memcpy(out, in, (size_t)p->size);
    }
}

static void run_line(const indexing_plan *p, const kiln_host_call *call, int64_t first, int64_t count) {
    const int last = p->views[OUTPUT].rank - 1;
    const int64_t run = p->views[INDICES].stride[last] ? 1 : count;
    int64_t starts[3];
    for (int v = 0; v < 3; v++) starts[v] = p->views[v].offset + kiln_axes_offset(&p->views[v], 0, last + 1, first);
    for (int64_t i = 0; i < count; i += run) {
        int64_t at[3];
        for (int v = 0; v < 3; v++) at[v] = starts[v] + i * p->views[v].stride[last];
        int64_t index = p->views[INDICES].type == KILN_I32 ? ((const int32_t *)call->buffers[INDICES])[at[INDICES]]
                                                           : ((const int64_t *)call->buffers[INDICES])[at[INDICES]];
        if (index < 0) index += p->limit;
        if (index < 0 || index >= p->limit) {
            atomic_store_explicit((_Atomic uint32_t *)call->buffers[FAULT], 1, memory_order_relaxed);
            continue;
        }
        at[p->indexed] += index * p->stride;
        transfer(p, (char *)call->buffers[OUTPUT] + at[OUTPUT] * p->size,
                 (const char *)call->buffers[VALUES] + at[VALUES] * p->size, run);
    }
}

static void run_indexing(const kiln_host_call *call, size_t task) {
    const indexing_plan *p = call->parameters;
    const kiln_span span = kiln_split_span(p->split, task);
    const int64_t line = p->views[OUTPUT].shape[p->views[OUTPUT].rank - 1];
    for (int64_t at = span.first, count; at < span.end; at += count) {
        count = kiln_min(line - at % line, span.end - at);
        run_line(p, call, at, count);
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
    if (!kiln_views_join_axes((kiln_view *[]){&p.views[0], &p.views[1], &p.views[2]}, 3, 0, step->output.rank))
        for (int v = 0; v < 3; v++) p.views[v].shape[0] = p.views[v].rank = 1;
    if (scatter && step->indexing.reduction != KILN_REPLACE)
        p.combine = kiln_loop_find(kiln_reduction_op(step->indexing.reduction), step->output.type);
    /* A scatter's updates may meet, so one task takes them in order. */
    const int64_t count = kiln_view_count(&step->output);
    const double element_seconds = p.views[INDICES].stride[p.views[INDICES].rank - 1] ? 3e-9 : 2e-10;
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
