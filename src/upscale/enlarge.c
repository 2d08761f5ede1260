/* A picture's whole way: a margin for a texture, colours for transparent pixels, each model in turn, and back to the
 * picture's own bounds and type. */
#include "upscale/upscaler.h"

#include <math.h>
#include <stdlib.h>

enum {
    WIDEST_EXACT_REACH = 64, /* a model that sees further gets USUAL_REACH, beyond which a pixel matters little */
    USUAL_REACH = 48,
    FILTER_REACH = 3,
    MARGINS_TRIED = 16,
    CHUNK_BYTES = 4 << 20,
};

/* ---- Textures ---- */

/* The input pixels beyond an edge that the models and the resizing filter read. */
static int64_t reach_of(const kiln_upscaler *u, double output_scale) {
    double reach = FILTER_REACH / fmin(output_scale, 1);
    for (; u; u = u->earlier) {
        const int radius = u->geometry.radius;
        const int64_t own = radius >= 0 && radius <= WIDEST_EXACT_REACH ? radius : USUAL_REACH;
        reach += (double)kiln_max(own, u->options.overlap) / (double)(u->earlier ? u->earlier->total_scale : 1);
    }
    return (int64_t)ceil(reach);
}

/* A margin that is a whole number of output pixels, or as nearly as can be. */
static int64_t wrap_margin(const kiln_upscaler *u, int64_t length, int64_t output_length) {
    const double scale = (double)output_length / (double)length;
    const kiln_upscaler *first = u;
    while (first->earlier) first = first->earlier;
    const int64_t step = first->geometry.alignment, least = kiln_round_up(reach_of(u, scale), step);
    int64_t best = least;
    for (int64_t margin = least; margin < least + kiln_max(MARGINS_TRIED, 4 * step); margin += step)
        if (fabs(remainder((double)margin * scale, 1)) < fabs(remainder((double)best * scale, 1)) - 1e-6) best = margin;
    return best;
}

/* `to` is larger by the same amount on opposite sides, which the picture's repetitions fill. */
static void copy_wrapped(const kiln_pixels *from, const kiln_pixels *to) {
    const int64_t top = (to->height - from->height) / 2, left = (to->width - from->width) / 2;
    for (int64_t y = 0; y < to->height; y++) {
        const int64_t row = (y + kiln_round_up(top, from->height) - top) % from->height;
        for (int64_t x = 0; x < to->width;) {
            const int64_t column = (x + kiln_round_up(left, from->width) - left) % from->width;
            const int64_t count = kiln_min(from->width - column, to->width - x);
            const kiln_pixels source = up_part(from, column, row, count, 1), target = up_part(to, x, y, count, 1);
            up_copy(&source, &target);
            x += count;
        }
    }
}

/* ---- Sinks ---- */

/* `user` is the part of the output that is still to be filled. */
static kiln_status fill_rows(void *user, const kiln_pixels *rows, kiln_error *err) {
    (void)err;
    kiln_pixels *rest = user;
    up_copy(rows, rest);
    rest->data = up_row(rest, rows->height);
    return KILN_OK;
}

/* Leaves out a texture's margin, and turns floats into the picture's type. */
typedef struct trimmer {
    kiln_pixels output; /* its form alone */
    int64_t left, top;
    int64_t rows_seen;
    kiln_pixels chunk; /* for converted rows */
    float *scaled;
    up_sink sink;
} trimmer;

static kiln_status pass_converted(const trimmer *t, const kiln_pixels *rows, kiln_error *err) {
    const int64_t count = rows->width * rows->channels;
    const float white = (float)up_white(&t->chunk);
    for (int64_t first = 0; first < rows->height; first += t->chunk.height) {
        const kiln_pixels part = up_part(&t->chunk, 0, 0, rows->width, kiln_min(t->chunk.height, rows->height - first));
        for (int64_t y = 0; y < part.height; y++) {
            const float *row = (const float *)up_row(rows, first + y);
            for (int64_t i = 0; i < count; i++) t->scaled[i] = row[i] * white;
            up_store_floats(t->scaled, count, part.type, up_row(&part, y));
        }
        KILN_TRY(t->sink.take(t->sink.user, &part, err));
    }
    return KILN_OK;
}

static kiln_status trim_rows(void *user, const kiln_pixels *rows, kiln_error *err) {
    trimmer *t = user;
    const int64_t first = kiln_max(t->top - t->rows_seen, 0);
    const int64_t end = kiln_min(t->top + t->output.height - t->rows_seen, rows->height);
    t->rows_seen += rows->height;
    if (first >= end) return KILN_OK;
    const kiln_pixels kept = up_part(rows, t->left, first, t->output.width, end - first);
    return t->chunk.data ? pass_converted(t, &kept, err) : t->sink.take(t->sink.user, &kept, err);
}

/* ---- Several models ---- */

/* Of a model and those before it, for each pixel of the picture. */
static double flops_through(const kiln_upscaler *u) {
    if (!u) return 0;
    const double scale = (double)(u->earlier ? u->earlier->total_scale : 1);
    return flops_through(u->earlier) + fmax(u->geometry.flops, 1) * scale * scale;
}

/* A part of the whole picture's progress. */
typedef struct progress_part {
    up_progress whole;
    double first, end;
} progress_part;

static void report_part(void *user, double share) {
    const progress_part *part = user;
    if (part->whole.report) part->whole.report(part->whole.user, part->first + share * (part->end - part->first));
}

static kiln_status to_floats(const kiln_pixels *picture, kiln_pixels *floats, kiln_error *err) {
    KILN_TRY(up_allocate(floats, err));
    const float white = (float)up_white(picture);
    for (int64_t y = 0; y < picture->height; y++) {
        float *row = (float *)up_row(floats, y);
        for (int64_t i = 0; i < picture->width * picture->channels; i++)
            row[i] = up_sample(up_row(picture, y), i, picture->type) / white;
    }
    return KILN_OK;
}

/* Runs the models up to u's. The sink gets floats. */
static kiln_status run_models(kiln_upscaler *u, const up_pass *pass, kiln_pixels output, kiln_error *err) {
    const kiln_pixels *picture = pass->picture;
    const int64_t scale = u->earlier ? u->earlier->total_scale : 1;
    const double earlier_share = flops_through(u->earlier) / flops_through(u);
    kiln_pixels floats = {NULL, picture->width * scale, picture->height * scale, picture->channels, KILN_F32};
    kiln_status status = u->earlier ? up_allocate(&floats, err) : to_floats(picture, &floats, err);
    if (!status && u->earlier) {
        kiln_pixels rest = floats;
        progress_part part = {pass->progress, 0, earlier_share};
        u->earlier->expected_pictures = u->expected_pictures;
        const up_pass earlier = {picture, pass->deep, {fill_rows, &rest}, {report_part, &part}, pass->again};
        status = run_models(u->earlier, &earlier, floats, err);
    }
    progress_part part = {pass->progress, earlier_share, 1};
    const up_pass own = {&floats, pass->deep, pass->sink, {report_part, &part}, pass->again};
    if (!status) status = up_run_model(u, &own, output, err);
    free(floats.data);
    return status;
}

/* ---- The whole ---- */

static kiln_status run_and_trim(kiln_upscaler *u, up_pass pass, trimmer t, kiln_error *err) {
    const kiln_pixels untrimmed = {NULL, t.output.width + 2 * t.left, t.output.height + 2 * t.top};
    if (u->earlier || u->options.wrap) pass.sink = (up_sink){trim_rows, &t};
    if (!u->earlier) return up_run_model(u, &pass, untrimmed, err);
    t.chunk = t.output;
    t.chunk.height = kiln_min(t.output.height, kiln_ceil_div(CHUNK_BYTES, t.output.width * up_pixel_bytes(&t.output)));
    t.scaled = calloc((size_t)t.output.width, (size_t)t.output.channels * sizeof *t.scaled);
    kiln_status status = t.scaled ? up_allocate(&t.chunk, err) : kiln_out_of_memory(err);
    if (!status) status = run_models(u, &pass, untrimmed, err);
    free(t.chunk.data);
    free(t.scaled);
    return status;
}

/* A model that takes alpha knows for itself what is transparent. */
static bool needs_bleeding(const kiln_upscaler *u, const kiln_pixels *picture) {
    while (u->earlier) u = u->earlier;
    return up_has_alpha(picture) && !u->options.separate_alpha && u->geometry.channels != 4;
}

kiln_status up_enlarge(kiln_upscaler *u, const kiln_pixels *picture, up_sink sink, up_progress progress, bool *again,
                       kiln_error *err) {
    trimmer t = {{NULL, picture->width, picture->height, picture->channels, picture->type}, .sink = sink};
    up_pass pass = {picture, picture->type == KILN_U16, sink, progress, again};
    *again = false;
    KILN_TRY(kiln_upscaler_output_size(u, &t.output.width, &t.output.height, err));
    if (!u->options.wrap && !needs_bleeding(u, picture)) return run_and_trim(u, pass, t, err);

    kiln_pixels copy = *picture;
    if (u->options.wrap) {
        const int64_t left = wrap_margin(u, picture->width, t.output.width);
        const int64_t top = wrap_margin(u, picture->height, t.output.height);
        copy.width += 2 * left;
        copy.height += 2 * top;
        t.left = llround((double)left * (double)t.output.width / (double)picture->width);
        t.top = llround((double)top * (double)t.output.height / (double)picture->height);
    }
    KILN_TRY(up_allocate(&copy, err));
    copy_wrapped(picture, &copy);
    pass.picture = &copy;
    kiln_status status = needs_bleeding(u, picture) ? up_bleed(&copy, err) : KILN_OK;
    if (!status) status = run_and_trim(u, pass, t, err);
    free(copy.data);
    return status;
}

kiln_status up_enlarge_into(kiln_upscaler *u, const kiln_pixels *input, const kiln_pixels *output, kiln_error *err) {
    kiln_status status = KILN_OK;
    for (bool again = true; again;) {
        kiln_pixels rest = *output;
        status = up_enlarge(u, input, (up_sink){fill_rows, &rest}, (up_progress){0}, &again, err);
    }
    return status;
}
