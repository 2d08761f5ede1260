/* Where the tiles go. A picture's tiles all have one shape: the last of each row and column is shifted inward. */
#include "upscale/upscaler.h"

#include <math.h>

enum {
    EXACT_MARGIN = 64,   /* any margin up to this is worth its cost */
    BLENDED_MARGIN = 32, /* of which the outer half is dropped */
    LEAST_STEP = 16,
    TILE_OVERHEAD = 1024, /* what a run costs by itself, in pixels */
    BAND_BYTES = 96 << 20,
};

/* The least size from `size` up that the model takes. */
static int64_t fit(const kiln_picture_geometry *g, int axis, int64_t size) {
    return g->minimum[axis] + (g->multiple ? kiln_round_up(kiln_max(size - g->minimum[axis], 0), g->multiple) : 0);
}

static int64_t border_of(const kiln_picture_geometry *g, int axis) {
    return kiln_ceil_div(g->crop[axis], 2 * g->scale);
}

/* The margin at which tiles agree exactly, if tiles of about this side can afford it; else -1. */
static int64_t exact_margin(const kiln_picture_geometry *g, int axis, double side) {
    const int64_t border = border_of(g, axis), needed = kiln_max(g->radius - border, 0);
    const double most = g->multiple ? fmax(EXACT_MARGIN, side / 6) : (double)(g->minimum[axis] - 2 * border) * 3 / 8;
    return g->radius >= 0 && (double)needed <= most ? needed : -1;
}

/* Tiles that each contribute `useful` pixels, or as near as the model allows. */
static up_axis cover(const kiln_picture_geometry *g, int axis, int64_t length, int64_t useful, double side) {
    const int64_t border = border_of(g, axis), exact = exact_margin(g, axis, side);
    up_axis a = {length, border, fit(g, axis, length + 2 * border), .margin = exact < 0 ? BLENDED_MARGIN : exact};
    int64_t alignment = g->alignment;
    if (g->multiple) {
        const int64_t wanted = fit(g, axis, kiln_round_up(useful, alignment) + 2 * (border + a.margin));
        /* The last tile must be aligned too. */
        a.tile = wanted >= a.padded || useful >= length ? a.padded : wanted + (a.padded - wanted) % alignment;
    } else {
        a.tile = a.padded;
        a.padded = kiln_max(a.tile, length + 2 * border);
        if (exact < 0) a.margin = kiln_min(a.margin, (a.tile - 2 * border) / 4);
    }
    const int64_t inner = kiln_max(a.tile - 2 * (border + a.margin), 1);
    if (inner < alignment) alignment = 1;
    a.step = inner / alignment * alignment;
    a.count = 1 + kiln_ceil_div(a.padded - a.tile, a.step);
    if (exact < 0 && a.count > 1) a.ramp = kiln_min(a.margin, a.step) / 2;
    return a;
}

/* `count` tiles at most, as small as they can be. */
static up_axis divide(const kiln_picture_geometry *g, int axis, int64_t length, int64_t count, double side) {
    const int64_t margin = cover(g, axis, length, length, side).margin;
    const int64_t useful = count > 1 ? kiln_max(kiln_ceil_div(length - 2 * margin, count), 1) : length;
    return cover(g, axis, length, useful, side);
}

static double area_of(const up_tiling *t) { return (double)t->rows.tile * (double)t->columns.tile; }
static double work_of(const up_tiling *t) {
    return (area_of(t) + TILE_OVERHEAD) * (double)t->rows.count * (double)t->columns.count;
}

/* The least work within the limits on a tile and on a band; failing that, the smallest tiles. */
static up_tiling search(const kiln_picture_geometry *g, const kiln_pixels *picture, double limit) {
    const double side = sqrt(limit);
    const int64_t band_row = picture->width * g->scale * g->scale * g->channels * up_sample_bytes(picture);
    const int64_t most_rows = kiln_max(BAND_BYTES / band_row, 2 * (int64_t)EXACT_MARGIN);
    up_tiling best = {cover(g, 0, picture->height, LEAST_STEP, side), cover(g, 1, picture->width, LEAST_STEP, side)};
    const int64_t most_bands = kiln_ceil_div(picture->height, LEAST_STEP);
    for (int64_t bands = kiln_ceil_div(picture->height, most_rows); bands <= most_bands; bands += 1 + bands / 32) {
        up_tiling t = {divide(g, 0, picture->height, bands, side)};
        int64_t across = (int64_t)ceil((double)picture->width * (double)t.rows.tile / limit);
        for (; across <= kiln_ceil_div(picture->width, LEAST_STEP); across += 1 + across / 32) {
            t.columns = divide(g, 1, picture->width, across, side);
            if (area_of(&t) > limit) continue;
            if (work_of(&t) < work_of(&best)) best = t;
            break;
        }
    }
    return best;
}

up_tiling up_plan_tiles(kiln_upscaler *u, const kiln_pixels *picture) {
    const kiln_picture_geometry *g = &u->geometry;
    const double limit = up_tile_limit(u, false);
    const int asked = u->options.tile;
    const double side = asked ? asked : sqrt(limit);
    const up_tiling given = {cover(g, 0, picture->height, asked ? asked : picture->height, side),
                             cover(g, 1, picture->width, asked ? asked : picture->width, side)};
    if (!g->multiple || (asked && area_of(&given) <= limit)) return given;
    if (!asked && exact_margin(g, 0, side) < 0 && area_of(&given) <= up_tile_limit(u, true)) return given;
    return search(g, picture, limit);
}

up_span up_tile_span(const up_axis *a, int64_t index) {
    const int64_t line = index * a->step + a->margin;
    return (up_span){kiln_min(index * a->step, a->padded - a->tile), index ? kiln_min(line - a->ramp, a->length) : 0,
                     index + 1 < a->count ? kiln_min(line + a->step + a->ramp, a->length) : a->length};
}
