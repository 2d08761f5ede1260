/* Reductions of f32: along memory if a reduced axis is contiguous, and else across it, many results at a time. */
#include "kernels/cpu/families.h"

#include <math.h>

enum {
    ACROSS_WIDTH = 256,
    MIN_ALONG = 16,
    SUM_ROWS = 64, /* sums of sums lose less to rounding */
};

typedef struct reduce_plan {
    const kiln_isa *isa;
    kiln_view kept, reduced, output; /* each of rank 1 or more */
    kiln_reduction reduction;        /* SUM for a mean */
    kiln_loop *combine;
    int64_t count;
    float divisor;
    int64_t width, pieces; /* of the last kept axis */
    kiln_split split;
    int32_t positions[SUM_ROWS]; /* with these, a sum of rows is a blend */
    float ones[SUM_ROWS];
} reduce_plan;

static int32_t best_position(const float *x, int64_t stride, int64_t count, float sign) {
    int64_t best = 0;
    float peak = sign * x[0];
    for (int64_t i = 1; i < count && !isnan(peak); i++) {
        if (sign * x[i * stride] <= peak) continue;
        peak = sign * x[i * stride];
        best = i;
    }
    return (int32_t)best;
}

static float reduce_along(const reduce_plan *p, const float *x) {
    const int last = p->reduced.rank - 1;
    const int64_t length = p->reduced.shape[last];
    double total = p->isa->reduce(p->reduction, x, length);
    for (int64_t line = 1; line * length < p->count; line++) {
        const double part = p->isa->reduce(p->reduction, x + kiln_axes_offset(&p->reduced, 0, last, line), length);
        p->combine(&total, &total, &part, &part, 1);
    }
    return (float)total;
}

/* Combines rows [first, end) of `width` results each into `sums`. */
static void combine_rows(const reduce_plan *p, const float *x, kiln_span rows, int64_t width, float *sums) {
    float copy[ACROSS_WIDTH];
    const int64_t stride = p->kept.stride[p->kept.rank - 1], row_stride = p->reduced.stride[0];
    if (p->reduction == KILN_SUM && p->reduced.rank == 1 && stride == 1) {
        p->isa->blend(x + rows.first * row_stride, row_stride, p->positions, p->ones, rows.end - rows.first, sums,
                      width);
        return;
    }
    for (int64_t i = rows.first; i < rows.end; i++) {
        const float *row = x + kiln_axes_offset(&p->reduced, 0, p->reduced.rank, i);
        if (i == rows.first || stride != 1) {
            const kiln_grid to = kiln_grid_rows(i == rows.first ? sums : copy, 0), from = {(void *)row, 0, stride};
            p->isa->move(&to, &from, 1, width, sizeof *row);
            row = copy;
        }
        if (i != rows.first) p->combine(sums, sums, row, row, width);
    }
}

static void reduce_across(const reduce_plan *p, const float *x, int64_t width, float *totals) {
    float sums[ACROSS_WIDTH];
    for (int64_t first = 0; first < p->count; first += SUM_ROWS) {
        combine_rows(p, x, (kiln_span){first, kiln_min(first + SUM_ROWS, p->count)}, width, first ? sums : totals);
        if (first) p->combine(totals, totals, sums, sums, width);
    }
}

static bool is_arg(kiln_reduction reduction) { return reduction == KILN_ARG_MAXIMUM || reduction == KILN_ARG_MINIMUM; }

static bool goes_along(const reduce_plan *p) {
    const int last = p->reduced.rank - 1;
    return p->reduced.stride[last] == 1 && p->reduction != KILN_PRODUCT &&
           (p->reduced.shape[last] >= MIN_ALONG || p->kept.shape[p->kept.rank - 1] < MIN_ALONG);
}

static void run_reduce(const kiln_host_call *call, size_t task) {
    const reduce_plan *p = call->parameters;
    const int last = p->kept.rank - 1;
    const int64_t in_stride = p->kept.stride[last], out_stride = p->output.stride[last];
    const kiln_span pieces = kiln_split_span(p->split, task);
    for (int64_t piece = pieces.first; piece < pieces.end; piece++) {
        const int64_t line = piece / p->pieces, first = piece % p->pieces * p->width;
        const int64_t width = kiln_min(p->width, p->kept.shape[last] - first);
        const float *x = (const float *)call->buffers[0] + p->kept.offset + kiln_axes_offset(&p->kept, 0, last, line) +
                         first * in_stride;
        const int64_t to = p->output.offset + kiln_axes_offset(&p->output, 0, last, line) + first * out_stride;
        if (is_arg(p->reduction)) {
            for (int64_t i = 0; i < width; i++)
                ((int32_t *)call->buffers[1])[to + i * out_stride] = best_position(
                    x + i * in_stride, p->reduced.stride[0], p->count, p->reduction == KILN_ARG_MAXIMUM ? 1 : -1);
            continue;
        }
        float totals[ACROSS_WIDTH] = {0};
        if (goes_along(p))
            for (int64_t i = 0; i < width; i++) totals[i] = reduce_along(p, x + i * in_stride);
        else
            reduce_across(p, x, width, totals);
        for (int64_t i = 0; i < width; i++) ((float *)call->buffers[1])[to + i * out_stride] = totals[i] / p->divisor;
    }
}

static void split_axes(const kiln_step *step, reduce_plan *p) {
    const kiln_view *x = &step->inputs[0];
    p->kept = *x;
    p->output = step->output;
    p->kept.rank = p->output.rank;
    p->reduced.rank = x->rank - p->output.rank;
    for (int i = 0; i < p->reduced.rank; i++) {
        p->reduced.shape[i] = x->shape[p->output.rank + i];
        p->reduced.stride[i] = x->stride[p->output.rank + i];
    }
    kiln_simplify_views((kiln_view *[]){&p->reduced}, 1);
    kiln_simplify_views((kiln_view *[]){&p->kept, &p->output}, 2);
}

static kiln_status prepare_reduce(const kiln_candidate *candidate, const kiln_step *step,
                                  const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                  kiln_error *err) {
    (void)candidate;
    reduce_plan p = {kiln_isa_of(device), .reduction = step->reduction == KILN_MEAN ? KILN_SUM : step->reduction};
    split_axes(step, &p);
    for (int i = 0; i < SUM_ROWS; i++) {
        p.positions[i] = i;
        p.ones[i] = 1;
    }
    p.count = kiln_view_count(&p.reduced);
    p.divisor = step->reduction == KILN_MEAN ? (float)p.count : 1;
    p.combine = p.isa->find_loop(kiln_reduction_op(p.reduction), goes_along(&p) ? KILN_F64 : KILN_F32);
    const int64_t length = p.kept.shape[p.kept.rank - 1], lines = kiln_view_count(&p.kept) / length;
    const int64_t share = kiln_ceil_div(length, kiln_ceil_div(device->compute_units, lines));
    p.width = kiln_min(goes_along(&p) ? share : kiln_round_up(share, KILN_MAX_LANES), ACROSS_WIDTH);
    p.pieces = kiln_ceil_div(length, p.width);
    p.split = kiln_split_items(lines * p.pieces, kiln_vector_seconds(step), device);
    return kiln_add_launch(step, run_reduce, p.split.tasks, &p, sizeof p, 0, arena, recipe, err);
}

const kiln_family kiln_cpu_reduce_vector = {"reduce_vector", KILN_REDUCE, .propose = kiln_propose_vector,
                                            .prepare = prepare_reduce};
