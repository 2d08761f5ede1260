/* From the model's output to the picture that was asked for. What the model does not enlarge, which is a luma model's
 * colour and all but an RGBA model's alpha, is enlarged by a cubic filter; and the whole is resized if another size is
 * wanted. */
#include "upscale/resize.h"
#include "upscale/upscaler.h"

#include <stdlib.h>

enum { CHUNK_BYTES = 4 << 20 };

typedef struct finisher {
    const kiln_pixels *picture;
    up_resizer plain;   /* the picture at the model's scale, if it is needed */
    up_resizer resizer; /* from there to the output's size, if that differs */
    float *scratch, *row;
    kiln_pixels chunk; /* finished rows on their way to the sink */
    int64_t filled, rows_left;
    up_sink sink;
} finisher;

static void load_plain_row(finisher *f) {
    const kiln_pixels *p = f->picture;
    while (!up_resizer_is_ready(&f->plain)) {
        up_load_floats(up_row(p, f->plain.pushed), p->type, p->width * p->channels, f->scratch);
        up_resizer_push(&f->plain, f->scratch);
    }
    up_resizer_pull(&f->plain, f->row);
}

static void compose_row(finisher *f, const kiln_pixels *band, int64_t y) {
    const int channels = f->picture->channels, colours = up_colours(f->picture);
    if (f->plain.ring) load_plain_row(f);
    up_load_floats(up_row(band, y), band->type, band->width * band->channels, f->scratch);
    for (int64_t x = 0; x < band->width; x++) {
        const float *made = f->scratch + x * band->channels;
        float *pixel = f->row + x * channels;
        if (up_has_alpha(band) && up_has_alpha(f->picture)) pixel[colours] = made[3];
        if (colours == up_colours(band)) {
            for (int c = 0; c < colours; c++) pixel[c] = made[c];
        } else if (colours == 1) {
            pixel[0] = up_luma(made);
        } else {
            const float detail = made[0] - up_luma(pixel);
            for (int c = 0; c < 3; c++) pixel[c] += detail;
        }
    }
}

static kiln_status emit_row(finisher *f, const float *row, kiln_error *err) {
    up_store_floats(row, f->chunk.width * f->chunk.channels, f->chunk.type, up_row(&f->chunk, f->filled++));
    if (--f->rows_left && f->filled < f->chunk.height) return KILN_OK;
    const kiln_pixels rows = up_part(&f->chunk, 0, 0, f->chunk.width, f->filled);
    f->filled = 0;
    return f->sink.take(f->sink.user, &rows, err);
}

static kiln_status finish_band(void *user, const kiln_pixels *band, kiln_error *err) {
    finisher *f = user;
    for (int64_t y = 0; y < band->height; y++) {
        compose_row(f, band, y);
        if (!f->resizer.ring) {
            KILN_TRY(emit_row(f, f->row, err));
            continue;
        }
        up_resizer_push(&f->resizer, f->row);
        while (up_resizer_is_ready(&f->resizer)) {
            up_resizer_pull(&f->resizer, f->scratch);
            KILN_TRY(emit_row(f, f->scratch, err));
        }
    }
    return KILN_OK;
}

static bool have_one_size(const kiln_pixels *a, const kiln_pixels *b) {
    return a->width == b->width && a->height == b->height;
}

static kiln_status begin(finisher *f, const kiln_pixels *made, const kiln_pixels *output, kiln_error *err) {
    const kiln_pixels *picture = f->picture;
    if ((up_has_alpha(picture) && !up_has_alpha(made)) || up_colours(picture) > made->channels)
        KILN_TRY(up_resizer_create(&f->plain, picture, made, picture->channels, UP_CUBIC, err));
    if (!have_one_size(made, output))
        KILN_TRY(up_resizer_create(&f->resizer, made, output, picture->channels, UP_LANCZOS, err));
    f->scratch = calloc((size_t)kiln_max(made->width, output->width), 4 * sizeof(float));
    f->row = calloc((size_t)made->width, 4 * sizeof(float));
    if (!f->scratch || !f->row) return kiln_out_of_memory(err);
    f->chunk = *output;
    f->chunk.height = kiln_min(output->height, kiln_ceil_div(CHUNK_BYTES, output->width * up_pixel_bytes(output)));
    f->rows_left = output->height;
    return up_allocate(&f->chunk, err);
}

kiln_status up_run_model(kiln_upscaler *u, const up_pass *pass, kiln_pixels output, kiln_error *err) {
    const kiln_picture_geometry *g = &u->geometry;
    const kiln_pixels *picture = pass->picture;
    output.channels = picture->channels;
    output.type = picture->type;
    const kiln_pixels made = {NULL, picture->width * g->scale, picture->height * g->scale, g->channels};
    if (made.channels == output.channels && have_one_size(&made, &output)) return up_run_tiles(u, pass, err);
    finisher f = {picture, .sink = pass->sink};
    up_pass tiles = *pass;
    tiles.sink = (up_sink){finish_band, &f};
    kiln_status status = begin(&f, &made, &output, err);
    if (!status) status = up_run_tiles(u, &tiles, err);
    up_resizer_free(&f.plain);
    up_resizer_free(&f.resizer);
    free(f.scratch);
    free(f.row);
    free(f.chunk.data);
    return status;
}
