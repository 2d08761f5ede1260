/* Gather and scatter. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"

#include <stdatomic.h>
#include <string.h>

enum { VALUES, INDICES, OUTPUT, FAULT };

typedef struct indexing_plan {
    kiln_view views[3]; /* of rank 2 or more, with strides in bytes */
    int64_t limit, size;
    int64_t from_step, to_step; /* what an index counts, in bytes; one is 0 */
    bool wide;                  /* the indices */
    kiln_loop *combine;         /* NULL to replace */
    kiln_partition split;
} indexing_plan;

/* A row of indexed items, each an element or a contiguous run. Steps are in bytes. */
typedef struct line {
    char *at[3];
    int64_t steps[3], count;
} line;

enum { COMBINED = 0, RUN = -1 };

/* `size` is that of an element, or else says what is done with runs of `length`. False if an index was out of range. */
static inline __attribute__((always_inline)) bool transfer_each(const indexing_plan *p, const line *l, bool wide,
                                                                int size, int64_t length) {
    const int64_t limit = p->limit, from_step = p->from_step, to_step = p->to_step;
    const int64_t in_step = l->steps[VALUES], index_step = l->steps[INDICES], out_step = l->steps[OUTPUT];
    const char *const in = l->at[VALUES], *const indices = l->at[INDICES];
    char *const out = l->at[OUTPUT];
    bool in_range = true;
    for (int64_t left = l->count, from = 0, at = 0, to = 0; left;
         left--, from += in_step, at += index_step, to += out_step) {
        int64_t index = wide ? *(const int64_t *)(indices + at) : *(const int32_t *)(indices + at);
        if (__builtin_expect((uint64_t)index >= (uint64_t)limit, 0)) {
            const bool from_end = index < 0 && index >= -limit;
            in_range &= from_end;
            if (!from_end) continue;
            index += limit;
        }
        char *target = out + (to + index * to_step);
        const char *source = in + (from + index * from_step);
        if (size == COMBINED)
            p->combine(target, target, source, source, length);
        else
            memcpy(target, source, (size_t)(size == RUN ? length * p->size : size));
    }
    return in_range;
}

/* The usual gather: words from one table, by consecutive indices. It stops at one that is negative or out of range. */
static inline __attribute__((always_inline)) void gather_words(const indexing_plan *p, line *l, bool wide) {
    const char *const table = l->at[VALUES], *const indices = l->at[INDICES];
    char *const out = l->at[OUTPUT];
    const int64_t limit = p->limit, step = p->from_step, in_step = l->steps[VALUES], count = l->count;
    int64_t i = 0;
    _Pragma("GCC unroll 2") for (; i < count; i++) {
        const int64_t index = wide ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
        if ((uint64_t)index >= (uint64_t)limit) break;
        memcpy(out + 4 * i, table + (i * in_step + index * step), 4);
    }
    for (int v = 0; v < 3; v++) l->at[v] += i * l->steps[v];
    l->count -= i;
}

static __attribute__((noinline)) bool transfer(const indexing_plan *p, line copy, int64_t length) {
    line *l = &copy;
    if (p->from_step && p->size * length == 4 && l->steps[OUTPUT] == 4 && l->steps[INDICES] == (p->wide ? 8 : 4)) {
        if (p->wide)
            gather_words(p, l, true);
        else
            gather_words(p, l, false);
    }
    if (p->combine) return transfer_each(p, l, p->wide, COMBINED, length);
    switch (p->size * length) {
    case 1: return transfer_each(p, l, p->wide, 1, 1);
    case 4: return transfer_each(p, l, p->wide, 4, 1);
    case 8: return transfer_each(p, l, p->wide, 8, 1);
    default: return transfer_each(p, l, p->wide, RUN, length);
    }
}

/* Rows and columns of the last two axes, from `at`. */
static bool transfer_rectangle(const indexing_plan *p, line l, int64_t rows, int64_t width) {
    const int last = p->views[OUTPUT].rank - 1;
    const bool runs = !p->views[INDICES].stride[last] && p->views[VALUES].stride[last] == p->size &&
                      p->views[OUTPUT].stride[last] == p->size;
    for (int v = 0; v < 3; v++) l.steps[v] = p->views[v].stride[last - runs];
    l.count = runs ? rows : width;
    if (runs) return transfer(p, l, width);
    bool in_range = transfer(p, l, 1);
    for (int64_t r = 1; r < rows; r++) {
        for (int v = 0; v < 3; v++) l.at[v] += p->views[v].stride[last - 1];
        in_range &= transfer(p, l, 1);
    }
    return in_range;
}

static void run_indexing(const kiln_cpu_arguments *call, size_t task) {
    const indexing_plan *p = call->parameters;
    const kiln_span span = kiln_partition_span(p->split, task);
    const int last = p->views[OUTPUT].rank - 1;
    const int64_t height = p->views[OUTPUT].shape[last - 1], length = p->views[OUTPUT].shape[last];
    for (int64_t at = span.first, rows, width; at < span.end; at += rows * width) {
        const int64_t row = at / length, column = at % length;
        width = kiln_min(length - column, span.end - at);
        rows = width < length ? 1 : kiln_min(height - row % height, (span.end - at) / length);
        line l;
        for (int v = 0; v < 3; v++)
            l.at[v] = (char *)call->buffers[v] + (p->views[v].offset + kiln_axes_offset(&p->views[v], 0, last, row) +
                                                  column * p->views[v].stride[last]);
        if (!transfer_rectangle(p, l, rows, width))
            atomic_store_explicit((_Atomic uint32_t *)call->buffers[FAULT], 1, memory_order_relaxed);
    }
}

/* Counts in bytes, and adds leading axes to make two. */
static void to_matrix_of_bytes(kiln_view *view) {
    const int64_t size = (int64_t)kiln_type_size(view->type);
    for (; view->rank < 2; view->rank++) {
        view->shape[1] = view->shape[0], view->stride[1] = view->stride[0];
        view->shape[0] = 1, view->stride[0] = 0;
    }
    view->offset *= size;
    for (int i = 0; i < view->rank; i++) view->stride[i] *= size;
}

static kiln_status prepare_indexing(const kiln_candidate *candidate, const kiln_step *step,
                                    const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                    kiln_error *err) {
    (void)candidate;
    const bool scatter = step->primitive == KILN_SCATTER;
    indexing_plan p = {
        .views = {step->inputs[VALUES], step->inputs[INDICES], step->output},
        .limit = step->indexing.limit,
        .size = (int64_t)kiln_type_size(step->output.type),
        .wide = step->inputs[INDICES].type == KILN_I64,
    };
    if (!scatter) kiln_simplify_views((kiln_view *[]){&p.views[OUTPUT], &p.views[VALUES], &p.views[INDICES]}, 3);
    kiln_views_join_axes((kiln_view *[]){&p.views[0], &p.views[1], &p.views[2]}, 3, 0, p.views[0].rank);
    for (int v = 0; v < 3; v++) to_matrix_of_bytes(&p.views[v]);
    *(scatter ? &p.to_step : &p.from_step) = step->indexing.stride * p.size;
    if (scatter && step->indexing.reduction != KILN_REPLACE)
        p.combine = kiln_isa_of(device)->find_loop(kiln_reduction_op(step->indexing.reduction), step->output.type);
    /* A scatter's updates may collide, so one task takes them in order. */
    const int64_t count = kiln_view_count(&step->output);
    const double element_seconds =
        p.views[INDICES].stride[p.views[INDICES].rank - 1] ? KILN_COST_SCALAR : KILN_COST_GATHER_RUN;
    p.split = kiln_partition_items(count, scatter ? 0 : (double)count * element_seconds, device);
    KILN_TRY(kiln_add_launch(step, run_indexing, p.split.tasks, &p, sizeof p, 0, arena, recipe, err));
    kiln_recipe_launch *launch = &recipe->launches[0];
    launch->bindings[launch->binding_count++] = (kiln_binding){KILN_BIND_FAULT};
    return KILN_OK;
}

const kiln_family kiln_cpu_gather = {"gather_plain", KILN_GATHER, .plain = true, .propose = kiln_propose_plain,
                                     .prepare = prepare_indexing};
const kiln_family kiln_cpu_scatter = {"scatter_plain", KILN_SCATTER, .plain = true, .propose = kiln_propose_plain,
                                      .prepare = prepare_indexing};
