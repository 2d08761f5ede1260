/* What a picture-to-picture model does to a picture, found by lowering it at a few sizes. */
#include "analysis/picture.h"
#include "base/math.h"
#include "compile/memory_plan.h"
#include "compile/stage.h"

#include <inttypes.h>
#include <stdlib.h>

enum { BASE_SIZE = 192, BASE_SIZES_TRIED = 32, LARGEST_MULTIPLE = 64, LARGEST_SCALE = 64 };

typedef struct survey {
    const kiln_model *model;
    kiln_picture_geometry *geometry;
    int rank, row_axis, channel_axis;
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
    while (g->multiple < growth &&
           (growth % g->multiple || g->multiple > LARGEST_MULTIPLE || !takes(s, base + g->multiple)))
        g->multiple++;
    /* In multiples below the base. Most models take the least size that leaves a pixel, so that is tried first. */
    int64_t good = 0, most = (base - kiln_max(g->crop[0], g->crop[1]) / g->scale - 1) / g->multiple;
    for (int64_t next = most; good < most; next = (good + most + 1) / 2)
        takes(s, base - next * g->multiple) ? (good = next) : (most = next - 1);
    g->minimum[0] = g->minimum[1] = base - good * g->multiple;
}

static kiln_status find_costs(const survey *s, const probe *p) {
    const kiln_program *program = &p->stage.program;
    kiln_lifetime *lifetimes = calloc(program->blocks.count, sizeof *lifetimes);
    kiln_lifetime **of_block = calloc(program->blocks.count, sizeof(kiln_lifetime *));
    kiln_picture_geometry *g = s->geometry;
    const double pixels = (double)p->input[0] * (double)p->input[1];
    size_t count = 0;
    for (size_t i = 0; lifetimes && of_block && i < program->steps.count; i++) {
        const kiln_step *step = &program->steps.items[i];
        for (int v = 0; v <= step->input_count; v++) {
            const int index = kiln_step_view(step, v)->block;
            const kiln_block *block = &program->blocks.items[index];
            if (block->role == KILN_BLOCK_CONSTANT) continue;
            if (!of_block[index]) *(of_block[index] = &lifetimes[count++]) = (kiln_lifetime){block->bytes, i};
            of_block[index]->last = i;
            const double bytes = (double)block->bytes / pixels;
            if (bytes > g->largest_tensor_bytes) g->largest_tensor_bytes = bytes;
        }
        g->flops += (double)kiln_step_flops(step) / pixels;
    }
    kiln_chunk_sizes chunks = {0};
    const kiln_status status = lifetimes && of_block ? kiln_plan_memory(lifetimes, count, 1, SIZE_MAX, &chunks, s->err)
                                                     : kiln_out_of_memory(s->err);
    for (size_t i = 0; i < chunks.count; i++) g->memory_bytes += (double)chunks.items[i] / pixels;
    free(chunks.items);
    free(of_block);
    free(lifetimes);
    return status;
}

/* The base size suits windows of 2^n and 3 * 2^n; after it come one for windows of 7, and one for each remainder. */
static kiln_status lower_at_base(const survey *s, probe *p, int64_t *growth) {
    *growth = BASE_SIZE;
    const kiln_status status = lower_at(s, BASE_SIZE, BASE_SIZE, p, s->err);
    if (!status || status == KILN_UNSUPPORTED) return status;
    for (int64_t size = BASE_SIZE + BASE_SIZES_TRIED; size > BASE_SIZE; size--) {
        if (lower_at(s, size, size, p, NULL)) continue;
        if (size % 7 == 0) *growth = (int64_t)BASE_SIZE * 7 / 6;
        return KILN_OK;
    }
    return status;
}

static kiln_status survey_any_size(const survey *s, probe *small, probe *large) {
    int64_t growth;
    KILN_TRY(lower_at_base(s, small, &growth));
    const int64_t base = small->input[0];
    KILN_TRY(lower_at(s, base + growth, base + growth, large, s->err));
    const int64_t gained = large->output[0] - small->output[0];
    const bool whole = gained % growth == 0 && gained == large->output[1] - small->output[1];
    KILN_TRY(set_scale(s, small, whole ? gained / growth : 0));
    find_sizes(s, base, growth);
    return kiln_picture_find_reach(&small->stage.program, &large->stage.program, base, growth, s->geometry, s->err);
}

static kiln_status survey_one_size(const survey *s, int64_t height, int64_t width, probe *p) {
    KILN_TRY(lower_at(s, height, width, p, s->err));
    KILN_TRY(set_scale(s, p, kiln_ceil_div(p->output[0], height)));
    s->geometry->minimum[0] = height;
    s->geometry->minimum[1] = width;
    return kiln_picture_find_reach(&p->stage.program, &p->stage.program, height, 0, s->geometry, s->err);
}

static int64_t declared_size(const kiln_port *port, int axis) {
    return port->rank < 0 ? -1 : port->dimensions[axis].size;
}

/* Exporters often declare the size that they traced with, although the graph takes any. */
static kiln_status survey_as(const kiln_model *model, kiln_layout layout, int channels, kiln_picture_geometry *out,
                             kiln_error *err) {
    const kiln_port *port = kiln_model_input(model, 0);
    const int rank = kiln_picture_rank(port);
    const survey s = {
        model, out,         rank, rank - (layout == KILN_NCHW ? 2 : 3), rank - (layout == KILN_NCHW ? 3 : 1),
        err,   &(double){0}};
    const int64_t height = declared_size(port, s.row_axis), width = declared_size(port, s.row_axis + 1);
    *out = (kiln_picture_geometry){.channels = channels, .layout = layout};
    probe small = {0}, large = {0};
    kiln_status status = survey_any_size(&s, &small, &large);
    if (status && height > 0 && width > 0) status = survey_one_size(&s, height, width, &small);
    if (!status) status = kiln_stage_check_probes(*s.spent, err); /* else a size may only have seemed to be refused */
    if (!status) status = find_costs(&s, &small);
    kiln_stage_free(&small.stage);
    kiln_stage_free(&large.stage);
    return status;
}

static kiln_status find_geometry(const kiln_model *model, kiln_picture_geometry *out, kiln_error *err) {
    if (kiln_model_input_count(model) != 1 || !kiln_model_output_count(model))
        return kiln_fail(err, KILN_UNSUPPORTED, "it has %zu inputs and %zu outputs", kiln_model_input_count(model),
                         kiln_model_output_count(model));
    const kiln_port *port = kiln_model_input(model, 0);
    if (port->kind == KILN_ARRAY && (port->rank < 0 || port->rank == 3 || port->rank == 4)) {
        const int rank = kiln_picture_rank(port);
        const int64_t first = declared_size(port, rank - 3), last = declared_size(port, rank - 1);
        if (first == 1 || first == 3) return survey_as(model, KILN_NCHW, (int)first, out, err);
        if (last == 1 || last == 3) return survey_as(model, KILN_NHWC, (int)last, out, err);
        if (first < 0) {
            const kiln_status status = survey_as(model, KILN_NCHW, 3, out, err);
            return status && survey_as(model, KILN_NCHW, 1, out, NULL) ? status : KILN_OK;
        }
    }
    kiln_text shape = {0};
    kiln_append_dimensions(&shape, port);
    kiln_error_set(err, KILN_UNSUPPORTED, "its input has the shape %s, which is no gray or RGB picture",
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
