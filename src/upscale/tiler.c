/* Cuts a picture into tiles, runs them, and passes the results on in bands of rows. A tile that spans the picture is
 * its own band; others are pasted into one. */
#include "upscale/orient.h"
#include "upscale/relay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct tiler {
    kiln_upscaler *u;
    const kiln_pixels *picture;
    up_tiling tiling;
    int generation, scale;
    kiln_pixels input, output;                    /* of a tile; the latter is one of `outputs` or `lent` */
    kiln_pixels outputs[2];                       /* they take turns as the bands do, if they serve as those */
    up_result *lent[2];                           /* by a GPU, in their place */
    kiln_pixels turned_input, turned_output, sum; /* for augmentation */
    kiln_pixels bands[2];                         /* one is filled while the other is relayed */
    up_relay relay;
    const up_pass *pass;
    kiln_error error;
} tiler;

/* Outside the picture lies its mirror image. */
static int64_t mirror(int64_t position, int64_t length) {
    if (position >= 0 && position < length) return position;
    if (length == 1) return 0;
    position = llabs(position) % (2 * length - 2);
    return position < length ? position : 2 * length - 2 - position;
}

/* Between gray, RGB and RGBA. A model's alpha is opaque if the picture has none. */
static void convert_pixel(const kiln_pixels *from, const uint8_t *pixel, int channels, uint8_t *to) {
    const int colours = up_colours(from);
    float rgba[4];
    for (int c = 0; c < 3; c++) rgba[c] = up_sample(pixel, c % colours, from->type);
    rgba[3] = up_has_alpha(from) ? up_sample(pixel, colours, from->type) : (float)up_white(from);
    if (channels == 1 && colours == 3) rgba[0] = up_luma(rgba);
    for (int c = 0; c < channels; c++) up_set_sample(to, c, from->type, rgba[c]);
}

static void cut_tile(const tiler *t, int64_t left, int64_t top) {
    const kiln_pixels *from = t->picture, *to = &t->input;
    const int pixel = up_pixel_bytes(from);
    const bool is_plain = from->channels == to->channels && left >= 0 && left + to->width <= from->width;
    for (int64_t y = 0; y < to->height; y++) {
        const uint8_t *source = up_row(from, mirror(top + y, from->height));
        uint8_t *row = up_row(to, y);
        if (is_plain) memcpy(row, source + left * pixel, (size_t)to->row_bytes);
        for (int64_t x = 0; !is_plain && x < to->width; x++)
            convert_pixel(from, source + mirror(left + x, from->width) * pixel, to->channels,
                          row + x * up_pixel_bytes(to));
    }
}

static int64_t tile_count(const tiler *t) { return t->tiling.rows.count * t->tiling.columns.count; }

static kiln_status add_turned_result(tiler *t, up_worker *worker, int turn, int turns) {
    const kiln_pixels input = up_copy_turned(&t->input, turn, t->turned_input.data);
    const up_turned sum = up_turn(&t->sum, turn);
    const kiln_pixels output = {t->turned_output.data, sum.width, sum.height, input.channels, KILN_F32};
    KILN_TRY(up_worker_run(t->u, worker, tile_count(t) * turns, t->pass->deep, &input, &output, NULL, &t->error));
    const float *result = output.data, weight = (float)up_white(&input) / (float)turns;
    for (int64_t y = 0; y < sum.height; y++)
        for (int64_t x = 0; x < sum.width; x++)
            for (int c = 0; c < input.channels; c++)
                ((float *)(sum.origin + y * sum.down + x * sum.across))[c] += weight * *result++;
    return KILN_OK;
}

/* Bands that are blended have to be written to, and what is lent cannot be. */
static bool needs_bands(const tiler *t) { return t->tiling.columns.count > 1 || t->tiling.rows.ramp; }

static kiln_status run_tile(tiler *t, up_worker *worker, int64_t band) {
    const kiln_picture_geometry *g = &t->u->geometry;
    const int own = needs_bands(t) ? 0 : (int)(band % 2);
    up_return_result(&t->lent[own]);
    t->output = t->outputs[own];
    if (!t->u->options.augment) {
        KILN_TRY(
            up_worker_run(t->u, worker, tile_count(t), t->pass->deep, &t->input, &t->output, &t->lent[own], &t->error));
        if (t->lent[own]) t->output = t->lent[own]->pixels;
        return KILN_OK;
    }
    const int turns = g->minimum[0] == g->minimum[1] && g->crop[0] == g->crop[1] ? 2 * UP_TRANSPOSE : UP_TRANSPOSE;
    memset(t->sum.data, 0, (size_t)(t->sum.row_bytes * t->sum.height));
    for (int turn = 0; turn < turns; turn++) KILN_TRY(add_turned_result(t, worker, turn, turns));
    up_store_floats(t->sum.data, t->sum.width * t->sum.height * t->sum.channels, t->output.type, t->output.data);
    return KILN_OK;
}

/* Mixes `other` into `own`. Its weight runs evenly over `span` pixels, down or across, rising or falling. */
static void blend(const kiln_pixels *own, const kiln_pixels *other, int64_t span, bool down, bool rising) {
    for (int64_t y = 0; y < own->height; y++) {
        uint8_t *row = up_row(own, y);
        for (int64_t i = 0; i < own->width * own->channels; i++) {
            const int64_t position = down ? y : i / own->channels;
            const float share = ((float)position + 0.5F) / (float)span;
            const float a = up_sample(row, i, own->type), b = up_sample(up_row(other, y), i, own->type);
            up_set_sample(row, i, own->type, a + (b - a) * (rising ? share : 1 - share));
        }
    }
}

/* Where a tile's contribution begins in its output. */
static int64_t start_in_tile(const tiler *t, int axis, const up_axis *a, up_span span) {
    return (span.begin - span.origin + a->border) * t->scale - t->u->geometry.crop[axis] / 2;
}

static void paste_tile(const tiler *t, const kiln_pixels *band, up_span rows, up_span columns, bool is_first) {
    const int64_t width = (columns.end - columns.begin) * t->scale, ramp = 2 * t->tiling.columns.ramp * t->scale;
    const int64_t x = start_in_tile(t, 1, &t->tiling.columns, columns), y = start_in_tile(t, 0, &t->tiling.rows, rows);
    const int64_t mixed = is_first ? 0 : kiln_min(ramp, width);
    const kiln_pixels shared = up_part(band, columns.begin * t->scale, 0, mixed, band->height);
    const kiln_pixels edge = up_part(&t->output, x, y, mixed, band->height);
    const kiln_pixels rest = up_part(&t->output, x + mixed, y, width - mixed, band->height);
    const kiln_pixels place = up_part(band, columns.begin * t->scale + mixed, 0, rest.width, band->height);
    blend(&shared, &edge, ramp, false, true);
    up_copy(&rest, &place);
}

static void return_results(tiler *t) {
    for (size_t i = 0; i < KILN_COUNT(t->lent); i++) up_return_result(&t->lent[i]);
}

/* `*band` becomes a part of the tile's own output, unless bands are needed. */
static kiln_status fill_band(tiler *t, int64_t index, kiln_pixels *band) {
    const up_axis *across = &t->tiling.columns;
    const up_span rows = up_tile_span(&t->tiling.rows, index);
    up_worker *worker = up_worker_acquire(t->u, &t->input);
    kiln_status status = KILN_OK;
    for (int64_t i = 0; i < across->count && !status; i++) {
        const up_span columns = up_tile_span(across, i);
        if (columns.begin == columns.end) break;
        cut_tile(t, columns.origin - across->border, rows.origin - t->tiling.rows.border);
        if ((status = run_tile(t, worker, index))) break;
        if (needs_bands(t))
            paste_tile(t, band, rows, columns, !i);
        else
            *band = up_part(&t->output, start_in_tile(t, 1, across, columns),
                            start_in_tile(t, 0, &t->tiling.rows, rows), band->width, band->height);
        const double share = (double)(index * across->count + i + 1) / (double)tile_count(t);
        if (t->pass->progress.report) t->pass->progress.report(t->pass->progress.user, share);
    }
    if (status) {
        /* Recovery frees the results that are not lent. */
        up_relay_wait(&t->relay, NULL);
        return_results(t);
        *t->pass->again =
            up_worker_recover(t->u, worker, (double)(t->input.width * t->input.height), t->generation, &t->error);
    }
    up_worker_release(t->u, worker);
    return status;
}

static kiln_status run_bands(tiler *t) {
    const up_axis *down = &t->tiling.rows;
    kiln_pixels tail = {0}; /* the rows of the previous band that this one shares */
    for (int64_t i = 0; i < down->count; i++) {
        const up_span rows = up_tile_span(down, i);
        if (rows.begin == rows.end) break;
        const int64_t next = i + 1 < down->count ? up_tile_span(down, i + 1).begin : rows.end;
        kiln_pixels band = t->bands[i % 2];
        band.height = (rows.end - rows.begin) * t->scale;
        KILN_TRY(fill_band(t, i, &band));
        const kiln_pixels head = up_part(&band, 0, 0, band.width, tail.height);
        blend(&head, &tail, 2 * down->ramp * t->scale, true, false);
        const kiln_pixels done = up_part(&band, 0, 0, band.width, (next - rows.begin) * t->scale);
        tail = up_part(&band, 0, done.height, band.width, band.height - done.height);
        KILN_TRY(up_relay_pass(&t->relay, &done, next == down->length, &t->error));
    }
    return KILN_OK;
}

static kiln_status allocate_buffers(tiler *t) {
    const kiln_picture_geometry *g = &t->u->geometry;
    const up_axis *rows = &t->tiling.rows;
    t->input = (kiln_pixels){NULL, t->tiling.columns.tile, rows->tile, g->channels, t->picture->type};
    t->output = t->bands[0] = t->turned_input = t->input;
    t->output.width = t->input.width * g->scale - g->crop[1];
    t->output.height = t->input.height * g->scale - g->crop[0];
    t->sum = t->outputs[0] = t->outputs[1] = t->output;
    t->sum.type = KILN_F32;
    t->turned_output = t->sum;
    t->bands[0].width = t->picture->width * g->scale;
    t->bands[0].height = kiln_min(rows->tile, rows->length) * g->scale;
    t->bands[1] = t->bands[0];
    const bool augment = t->u->options.augment, pasted = needs_bands(t), several = rows->count > 1;
    kiln_pixels *const buffers[] = {&t->input,    &t->outputs[0], &t->outputs[1],   &t->bands[0],
                                    &t->bands[1], &t->sum,        &t->turned_input, &t->turned_output};
    const bool needed[] = {true, true, several && !pasted, pasted, several && pasted, augment, augment, augment};
    for (size_t i = 0; i < KILN_COUNT(buffers); i++)
        if (needed[i]) KILN_TRY(up_allocate(buffers[i], &t->error));
    return KILN_OK;
}

kiln_status up_run_tiles(kiln_upscaler *u, const up_pass *pass, kiln_error *err) {
    tiler t = {.u = u,
               .picture = pass->picture,
               .generation = u->generation,
               .scale = u->geometry.scale,
               .relay = {pass->sink},
               .pass = pass};
    t.tiling = up_plan_tiles(u, pass->picture);
    const up_axis *rows = &t.tiling.rows, *columns = &t.tiling.columns;
    kiln_log(&u->options.session.logger, KILN_LOG_INFO,
             "tiles: %" PRId64 "x%" PRId64 " of %" PRId64 "x%" PRId64 " pixels, overlap %" PRId64 "%s", columns->count,
             rows->count, columns->tile, rows->tile, tile_count(&t) > 1 ? kiln_max(rows->margin, columns->margin) : 0,
             rows->ramp || columns->ramp ? ", blended" : "");
    kiln_status status = allocate_buffers(&t);
    if (!status) status = run_bands(&t);
    const kiln_status relayed = up_relay_wait(&t.relay, status ? NULL : &t.error);
    if (!status) status = relayed;
    return_results(&t);
    void *const memory[] = {t.input.data,    t.outputs[0].data, t.outputs[1].data,   t.bands[0].data,
                            t.bands[1].data, t.sum.data,        t.turned_input.data, t.turned_output.data};
    for (size_t i = 0; i < KILN_COUNT(memory); i++) free(memory[i]);
    if (status && err) *err = t.error;
    return status;
}
