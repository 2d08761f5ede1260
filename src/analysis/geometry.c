/* What a picture-to-picture model does to a picture, found from its programs for two sizes. The graph's
 * strides and kernels say which sizes those are, so that they suit the model and are no larger than they need be. */
#include "analysis/picture.h"
#include "base/math.h"
#include "compile/stage.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LARGEST_SCALE = 64, LARGEST_ALIGNMENT = 256 };
enum {
    /* A lowering's cost does not depend on the size, except that attention's masks are computed during it. */
    LEAST_SIZE = 128,
    LEAST_SIZE_WITH_ATTENTION = 32,
    SIZE_STEP = 8, /* windows are not seen in the graph, and their multiples are searched for in these steps */
    STEPS_TRIED = 128,
    STEPS_TRIED_BESIDE_DECLARED_SIZE = 12,
    REMAINDERS_TRIED = 32,
};

typedef struct survey {
    const kiln_model *model;
    kiln_picture_geometry *geometry;
    int rank, row_axis, channel_axis;
    kiln_picture_strides strides;
    int64_t alignment;   /* that the metadata asks for, or 1 */
    int64_t declared[2]; /* the height and width, or -1 */
    kiln_error *err;
    double *spent; /* on probes */
} survey;

/* The model lowered for one size. */
typedef struct probe {
    int64_t input[2], output[2];
    kiln_stage stage;
} probe;

static kiln_status read_output(const survey *s, probe *p, kiln_error *err) {
    const kiln_graph *graph = &s->model->network.main;
    if (p->stage.end < graph->nodes.count)
        return kiln_fail(err, KILN_UNSUPPORTED, "the shapes at node \"%s\" depend on the picture's contents",
                         graph->nodes.items[p->stage.end].name);
    const kiln_view *view = NULL;
    for (size_t i = 0; i < p->stage.outputs.count; i++)
        if (p->stage.outputs.items[i].value == graph->outputs.items[0]) view = &p->stage.outputs.items[i].view;
    if (!view) return kiln_fail(err, KILN_UNSUPPORTED, "its output is not computed from its input");
    if (view->rank != s->rank || view->shape[s->channel_axis] != s->geometry->channels || !kiln_view_count(view) ||
        (s->rank == 4 && view->shape[0] != 1))
        return kiln_fail(err, KILN_UNSUPPORTED, "its output has the shape %s, which is no picture of %d channel(s)",
                         kiln_shape_text(view->rank, view->shape).text, s->geometry->channels);
    for (int i = 0; i < 2; i++) p->output[i] = view->shape[s->row_axis + i];
    return KILN_OK;
}

static kiln_status lower_at(const survey *s, int64_t height, int64_t width, probe *p, kiln_error *err) {
    kiln_stage_free(&p->stage);
    *p = (probe){{height, width}};
    int64_t shape[4] = {1};
    shape[s->channel_axis] = s->geometry->channels;
    shape[s->row_axis] = height;
    shape[s->row_axis + 1] = width;
    kiln_tensor *input;
    KILN_TRY(kiln_tensor_describe(kiln_picture_type(kiln_model_input(s->model, 0)), s->rank, shape, &input, err));
    const kiln_status status = kiln_stage_probe(s->model, &input, s->spent, &p->stage, err);
    kiln_tensor_release(input);
    return status ? status : read_output(s, p, err);
}

/* Whether the model takes a square of this size, and does to it what the geometry says. */
static bool takes(const survey *s, int64_t size) {
    const kiln_picture_geometry *g = s->geometry;
    probe p = {0};
    const bool lowered = !lower_at(s, size, size, &p, NULL);
    kiln_stage_free(&p.stage);
    return lowered && p.output[0] == g->scale * size - g->crop[0] && p.output[1] == g->scale * size - g->crop[1];
}

static kiln_status set_scale(const survey *s, const probe *p, int64_t scale) {
    kiln_picture_geometry *g = s->geometry;
    for (int i = 0; i < 2; i++) {
        g->crop[i] = scale * p->input[i] - p->output[i];
        if (scale < 1 || scale > LARGEST_SCALE || g->crop[i] < 0 || g->crop[i] >= p->output[i] * 4)
            return kiln_fail(s->err, KILN_UNSUPPORTED,
                             "it turns %" PRId64 "x%" PRId64 " pixels into %" PRId64 "x%" PRId64
                             ", which is no enlargement by a whole number",
                             p->input[1], p->input[0], p->output[1], p->output[0]);
    }
    g->scale = (int)scale;
    return KILN_OK;
}

static void find_sizes(const survey *s, int64_t base, int64_t growth) {
    kiln_picture_geometry *g = s->geometry;
    g->multiple = 1;
    while (g->multiple < growth && (growth % g->multiple || !takes(s, base + g->multiple))) g->multiple++;
    /* In multiples below the base. Most models take the least size that leaves a pixel, so that is tried first. */
    int64_t good = 0, most = (base - kiln_max(g->crop[0], g->crop[1]) / g->scale - 1) / g->multiple;
    for (int64_t next = most; good < most; next = (good + most + 1) / 2) {
        if (takes(s, base - next * g->multiple))
            good = next;
        else
            most = next - 1;
    }
    g->minimum[0] = g->minimum[1] = base - good * g->multiple;
}

static bool declares_size(const survey *s) { return s->declared[0] > 0 && s->declared[1] > 0; }

static int64_t size_step(const survey *s) {
    return kiln_picture_common_multiple(kiln_picture_common_multiple(s->strides.period, SIZE_STEP), s->alignment);
}

/* Lowers at the first size that the model takes, among those at which every kernel and two windows fit. A size
 * that does not suit usually fails at one of the first nodes. Networks with no padding need a certain remainder. */
static kiln_status lower_at_first_size(const survey *s, probe *p) {
    const int64_t step = size_step(s), least = s->strides.has_attention ? LEAST_SIZE_WITH_ATTENTION : LEAST_SIZE;
    int64_t size =
        kiln_round_up(kiln_max(least, s->strides.extent + 2 * kiln_max(s->strides.period, s->alignment)), step);
    const kiln_status status = lower_at(s, size, size, p, s->err);
    if (!status || status == KILN_UNSUPPORTED) return status;
    for (int i = 0; i < (declares_size(s) ? STEPS_TRIED_BESIDE_DECLARED_SIZE : STEPS_TRIED); i++) {
        size += step;
        if (!lower_at(s, size, size, p, NULL)) return KILN_OK;
    }
    for (int64_t remainder = 1; remainder < kiln_min(step, REMAINDERS_TRIED); remainder++)
        if (!lower_at(s, size + remainder, size + remainder, p, NULL)) return KILN_OK;
    return status;
}

static kiln_status survey_any_size(const survey *s, probe *small, probe *large) {
    const int64_t base = small->input[0], growth = kiln_round_up(base, size_step(s));
    KILN_TRY(lower_at(s, base + growth, base + growth, large, s->err));
    const int64_t gained = large->output[0] - small->output[0];
    const bool whole = gained % growth == 0 && gained == large->output[1] - small->output[1];
    KILN_TRY(set_scale(s, small, whole ? gained / growth : 0));
    find_sizes(s, base, growth);
    return KILN_OK;
}

static kiln_status survey_one_size(const survey *s, const probe *p) {
    s->geometry->minimum[0] = p->input[0];
    s->geometry->minimum[1] = p->input[1];
    return set_scale(s, p, kiln_ceil_div(p->output[0], p->input[0]));
}

/* Exporters often declare the size that they traced with, although the graph takes any; or the reverse. But a traced
 * attention mask can fit another size by chance, and be wrong for it. */
static kiln_status survey_sizes(const survey *s, probe *small, probe *large) {
    if (!declares_size(s) || !s->strides.has_attention) {
        kiln_status status = lower_at_first_size(s, small);
        if (!status) status = survey_any_size(s, small, large);
        if (!status) return KILN_OK;
        const bool took_only_small = small->output[0] && !large->output[0];
        if (!declares_size(s)) return took_only_small ? survey_one_size(s, small) : status;
    }
    KILN_TRY(lower_at(s, s->declared[0], s->declared[1], small, s->err));
    return survey_one_size(s, small);
}

static kiln_status measure(const survey *s, probe *small, probe *large) {
    kiln_picture_geometry *g = s->geometry;
    const kiln_picture_programs programs = {.small = &small->stage.program,
                                            .large = &large->stage.program,
                                            .size = small->input[0],
                                            .growth = large->input[0] - small->input[0],
                                            .pixels = (double)large->input[0] * (double)large->input[1]};
    KILN_TRY(kiln_picture_find_reach(&programs, g, s->err));
    g->alignment = (int)kiln_picture_common_multiple(g->alignment, s->alignment);
    return kiln_picture_find_costs(&programs, g, s->err);
}

static int64_t declared_size(const kiln_port *port, int axis) {
    return port->rank < 0 ? -1 : port->dimensions[axis].size;
}

static kiln_status survey_as(const kiln_model *model, kiln_layout layout, int channels, kiln_picture_geometry *out,
                             kiln_error *err) {
    const kiln_port *port = kiln_model_input(model, 0);
    const char *alignment = kiln_picture_metadata(model, "tile_alignment");
    survey s = {.model = model, .geometry = out, .rank = kiln_picture_rank(port), .err = err, .spent = &(double){0}};
    s.row_axis = s.rank - (layout == KILN_NCHW ? 2 : 3);
    s.channel_axis = s.rank - (layout == KILN_NCHW ? 3 : 1);
    s.alignment = alignment ? kiln_clamp(strtol(alignment, NULL, 10), 1, LARGEST_ALIGNMENT) : 1;
    for (int i = 0; i < 2; i++) s.declared[i] = declared_size(port, s.row_axis + i);
    KILN_TRY(kiln_picture_find_strides(model, &s.strides, err));
    *out = (kiln_picture_geometry){.channels = channels, .layout = layout};
    probe small = {0}, large = {0};
    kiln_status status = survey_sizes(&s, &small, &large);
    if (!status) status = kiln_stage_check_probes(*s.spent, err); /* else a size may only have seemed to be refused */
    if (!status) status = measure(&s, &small, out->multiple ? &large : &small);
    kiln_stage_free(&small.stage);
    kiln_stage_free(&large.stage);
    return status;
}

static bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

static kiln_status find_geometry(const kiln_model *model, kiln_picture_geometry *out, kiln_error *err) {
    if (kiln_model_input_count(model) != 1 || !kiln_model_output_count(model))
        return kiln_fail(err, KILN_UNSUPPORTED, "it has %zu inputs and %zu outputs", kiln_model_input_count(model),
                         kiln_model_output_count(model));
    const kiln_port *port = kiln_model_input(model, 0);
    if (port->kind == KILN_ARRAY && (port->rank < 0 || port->rank == 3 || port->rank == 4)) {
        const int rank = kiln_picture_rank(port);
        const int64_t first = declared_size(port, rank - 3), last = declared_size(port, rank - 1);
        if (is_channel_count(first)) return survey_as(model, KILN_NCHW, (int)first, out, err);
        if (is_channel_count(last)) return survey_as(model, KILN_NHWC, (int)last, out, err);
        if (first < 0) {
            const kiln_status status = survey_as(model, KILN_NCHW, 3, out, err);
            return status && survey_as(model, KILN_NCHW, 1, out, NULL) ? status : KILN_OK;
        }
    }
    kiln_text shape = {0};
    kiln_append_dimensions(&shape, port);
    kiln_error_set(err, KILN_UNSUPPORTED, "its input has the shape %s, which is no gray, RGB or RGBA picture",
                   shape.data ? shape.data : "?");
    free(shape.data);
    return KILN_UNSUPPORTED;
}

kiln_status kiln_model_picture_geometry(const kiln_model *model, kiln_picture_geometry *out, kiln_error *err) {
    if (!model || !out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no model, or nowhere for the result");
    KILN_TRY(kiln_model_check_operators(model, err));
    const kiln_status status = find_geometry(model, out, err);
    if (!status || status == KILN_OUT_OF_MEMORY) return status;
    if (err) err->status = KILN_UNSUPPORTED;
    return kiln_error_wrap(err, KILN_UNSUPPORTED, "the model does not turn a picture into a picture");
}
