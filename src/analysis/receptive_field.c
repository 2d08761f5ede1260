/* The receptive radius of a picture model, from its steps at two sizes. An axis runs across the picture if its length
 * differs between the two, and the difference gives its pitch: how many input pixels one position stands for. */
#include "analysis/picture.h"
#include "base/math.h"

#include <math.h>
#include <stdlib.h>

typedef struct walk {
    const kiln_program *programs[2];
    int64_t size, growth;
    double *reach; /* for each block, in input pixels; infinite if the whole picture matters */
    double coarsest;
} walk;

/* One view at each size. */
typedef struct view_pair {
    const kiln_view *small, *large;
} view_pair;

static view_pair views_of(const walk *w, size_t step, int index) {
    return (view_pair){kiln_step_view(&w->programs[0]->steps.items[step], index),
                       kiln_step_view(&w->programs[1]->steps.items[step], index)};
}

static bool is_constant(const walk *w, const kiln_view *view) {
    return w->programs[0]->blocks.items[view->block].role == KILN_BLOCK_CONSTANT;
}

/* 0 for an axis that does not run across the picture. */
static double pitch_of(const walk *w, view_pair v, int axis) {
    const int64_t gained = v.large->shape[axis] - v.small->shape[axis];
    return gained > 0 ? (double)w->growth / (double)gained : 0;
}

/* With one size only, any axis may. */
static bool crosses_picture(const walk *w, view_pair v, int first_axis) {
    for (int axis = first_axis; axis < v.small->rank; axis++)
        if (!w->growth || pitch_of(w, v, axis)) return true;
    return false;
}

/* The positions along an axis that the view leaves out of its block, before and after. */
static void find_margins(const kiln_program *program, const kiln_view *view, int axis, int64_t *margins) {
    const int64_t stride = view->stride[axis];
    int64_t outer = (int64_t)(program->blocks.items[view->block].bytes / kiln_type_size(view->type));
    for (int i = 0; i < view->rank; i++)
        if (view->stride[i] > stride) outer = kiln_min(outer, view->stride[i]);
    margins[0] = view->offset % outer / stride;
    margins[1] = outer / stride - view->shape[axis] - margins[0];
}

/* How far a view moves the picture, by cropping or padding one side more than the other. */
static double shift_of(const walk *w, view_pair v) {
    double shift = 0;
    for (int axis = 0; axis < v.small->rank; axis++) {
        const double pitch = pitch_of(w, v, axis);
        if (!pitch || !v.small->stride[axis] || !v.large->stride[axis]) continue;
        if (v.small->stride[axis] < 0 || v.large->stride[axis] < 0) return INFINITY;
        int64_t small[2], large[2];
        find_margins(w->programs[0], v.small, axis, small);
        find_margins(w->programs[1], v.large, axis, large);
        if (small[0] == large[0] && small[1] == large[1])
            shift = fmax(shift, (double)llabs(small[0] - small[1]) * pitch);
    }
    return shift;
}

static double after_window(walk *w, size_t index, const kiln_taps *taps, double reach) {
    const view_pair input = views_of(w, index, 0);
    double furthest = reach;
    for (int i = 1; i < 3; i++) {
        const int64_t beyond = (taps->size[i] - 1) * taps->dilation[i] + 1 - taps->stride[i], pad = taps->pad[i];
        const double pitch =
            w->growth ? pitch_of(w, input, 1 + i) : fmax(1.0 / 64, (double)w->size / (double)input.small->shape[2]);
        if (!pitch && taps->size[i] == 1) continue;
        if (!pitch || !isfinite(reach)) return INFINITY;
        const double side = pad ? (double)kiln_max(pad, beyond - pad) : fmax((double)beyond / 2, 0);
        const double coarse = pitch * (double)taps->stride[i];
        /* A position is affected as soon as a part of it is. */
        furthest = fmax(furthest, ceil((ceil(reach / pitch - 1e-6) * pitch + side * pitch) / coarse - 1e-6) * coarse);
        if (w->growth) w->coarsest = fmax(w->coarsest, coarse);
    }
    return furthest;
}

static double after_resampling(walk *w, size_t index, double reach) {
    const kiln_step *step = &w->programs[0]->steps.items[index];
    const int axis = step->resample.axis;
    const view_pair input = views_of(w, index, 0);
    const double pitch = w->growth ? pitch_of(w, input, axis) : (double)w->size / (double)input.small->shape[axis];
    w->coarsest = fmax(w->coarsest, pitch_of(w, views_of(w, index, step->input_count), axis));
    return reach + (double)(step->inputs[1].shape[1] / 2) * pitch; /* NOLINT(bugprone-integer-division) */
}

/* The reach of a step's result, given that of its inputs. */
static double after_step(walk *w, size_t index, double reach) {
    const kiln_step *step = &w->programs[0]->steps.items[index];
    const view_pair input = views_of(w, index, 0);
    bool is_local = false;
    switch (step->primitive) {
    case KILN_CONV:
        return is_constant(w, &step->inputs[1]) ? after_window(w, index, &step->conv.taps, reach) : INFINITY;
    case KILN_WINDOW: return after_window(w, index, &step->window.taps, reach);
    case KILN_RESAMPLE: return is_constant(w, &step->inputs[1]) ? after_resampling(w, index, reach) : INFINITY;
    case KILN_MAP: is_local = true; break;
    case KILN_GATHER: is_local = is_constant(w, &step->inputs[1]); break;
    case KILN_REDUCE: is_local = !crosses_picture(w, input, step->output.rank); break;
    case KILN_NORMALIZE: is_local = !crosses_picture(w, input, input.small->rank - 1); break;
    case KILN_MATMUL: is_local = is_constant(w, &step->inputs[1]) && !crosses_picture(w, input, 3); break;
    default: break;
    }
    return is_local ? reach : INFINITY;
}

static bool have_one_form(const kiln_program *a, const kiln_program *b) {
    if (a->steps.count != b->steps.count) return false;
    for (size_t i = 0; i < a->steps.count; i++) {
        const kiln_step *x = &a->steps.items[i], *y = &b->steps.items[i];
        if (x->primitive != y->primitive || x->input_count != y->input_count) return false;
        for (int v = 0; v <= x->input_count; v++)
            if (kiln_step_view(x, v)->rank != kiln_step_view(y, v)->rank) return false;
    }
    return true;
}

static double walk_steps(walk *w) {
    double furthest = 0;
    for (size_t i = 0; i < w->programs[0]->steps.count; i++) {
        const kiln_step *step = &w->programs[0]->steps.items[i];
        if (is_constant(w, &step->output)) continue;
        double reach = 0;
        for (int v = 0; v < step->input_count; v++)
            if (!is_constant(w, &step->inputs[v]))
                reach = fmax(reach, w->reach[step->inputs[v].block] + shift_of(w, views_of(w, i, v)));
        reach = after_step(w, i, reach) + shift_of(w, views_of(w, i, step->input_count));
        w->reach[step->output.block] = fmax(w->reach[step->output.block], reach);
        furthest = fmax(furthest, reach);
    }
    return furthest;
}

kiln_status kiln_picture_find_reach(const kiln_picture_programs *p, kiln_picture_geometry *geometry, kiln_error *err) {
    enum { FURTHEST = 1 << 20, COARSEST = 2048 };
    walk w = {{p->small, p->large}, p->size, p->growth, calloc(p->small->blocks.count + 1, sizeof(double)), 1};
    if (!w.reach) return kiln_out_of_memory(err);
    const double radius = have_one_form(p->small, p->large) ? walk_steps(&w) : INFINITY;
    free(w.reach);
    geometry->radius = radius < FURTHEST ? (int)ceil(radius - 1e-6) : -1;
    const int coarsest = (int)lround(fmin(w.coarsest, COARSEST));
    geometry->alignment = (int)kiln_picture_common_multiple(kiln_max(geometry->multiple, 1), coarsest);
    return KILN_OK;
}
