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

/* The pixels that tiles compute, as ratios. Smaller tiles may do a little more work than the largest, and tiles that
 * overlap by the whole receptive field rather more than the picture needs, since they have no seams. */
static const double NEGLIGIBLE_WORK = 1.05, WORK_FOR_EXACTNESS = 1.25;

/* A model's geometry, and the margins that its tiles get along each axis. */
typedef struct rules {
    const kiln_picture_geometry *g;
    int64_t margin[2];
    bool blended[2]; /* the margin is too narrow for neighbours to agree */
} rules;

/* The least size from `size` up that the model takes. */
static int64_t fit(const kiln_picture_geometry *g, int axis, int64_t size) {
    return g->minimum[axis] + (g->multiple ? kiln_round_up(kiln_max(size - g->minimum[axis], 0), g->multiple) : 0);
}

static int64_t border_of(const kiln_picture_geometry *g, int axis) {
    return kiln_ceil_div(g->crop[axis], 2 * g->scale);
}

/* The margin at which tiles agree exactly; -1 if there is none. */
static int64_t exact_margin(const kiln_picture_geometry *g, int axis) {
    return g->radius < 0 ? -1 : kiln_max(g->radius - border_of(g, axis), 0);
}

/* The exact margin if it is at most `affordable`, unless the options give one. */
static rules choose_margins(const kiln_upscaler *u, double affordable) {
    const kiln_picture_geometry *g = &u->geometry;
    rules r = {g};
    for (int axis = 0; axis < 2; axis++) {
        const int64_t exact = exact_margin(g, axis), only_size = g->minimum[axis] - 2 * border_of(g, axis);
        const double most = g->multiple ? affordable : (double)only_size * 3 / 8;
        if (u->options.overlap)
            r.margin[axis] = kiln_clamp(u->options.overlap, 0, g->multiple ? INT32_MAX : (int64_t)most);
        else if (exact >= 0 && (double)exact <= most)
            r.margin[axis] = exact;
        else
            r.margin[axis] = g->multiple ? BLENDED_MARGIN : kiln_min(BLENDED_MARGIN, only_size / 4);
        r.blended[axis] = exact < 0 || r.margin[axis] < exact;
    }
    return r;
}

/* Tiles that each contribute `useful` pixels, or as near as the model allows. */
static up_axis cover(const rules *r, int axis, int64_t length, int64_t useful) {
    const kiln_picture_geometry *g = r->g;
    const int64_t border = border_of(g, axis);
    up_axis a = {length, border, fit(g, axis, length + 2 * border), .margin = r->margin[axis]};
    int64_t alignment = g->alignment;
    if (g->multiple) {
        const int64_t wanted = fit(g, axis, kiln_round_up(useful, alignment) + 2 * (border + a.margin));
        /* The last tile must be aligned too. */
        a.tile = wanted >= a.padded || useful >= length ? a.padded : wanted + (a.padded - wanted) % alignment;
    } else {
        a.tile = a.padded;
        a.padded = kiln_max(a.tile, length + 2 * border);
    }
    const int64_t inner = kiln_max(a.tile - 2 * (border + a.margin), 1);
    if (inner < alignment) alignment = 1;
    a.step = inner / alignment * alignment;
    a.count = 1 + kiln_ceil_div(a.padded - a.tile, a.step);
    if (r->blended[axis] && a.count > 1) a.ramp = kiln_min(a.margin, a.step) / 2;
    return a;
}

static up_tiling cover_both(const rules *r, const kiln_pixels *picture, int64_t useful) {
    return (up_tiling){cover(r, 0, picture->height, useful), cover(r, 1, picture->width, useful)};
}

/* `count` tiles at most, as small as they can be. */
static up_axis divide(const rules *r, int axis, int64_t length, int64_t count) {
    return cover(r, axis, length, count > 1 ? kiln_max(kiln_ceil_div(length - 2 * r->margin[axis], count), 1) : length);
}

static double area_of(const up_tiling *t) { return (double)t->rows.tile * (double)t->columns.tile; }
static double work_of(const up_tiling *t) {
    return (area_of(t) + TILE_OVERHEAD) * (double)t->rows.count * (double)t->columns.count;
}

/* The least work within the limits on a tile and on a band; failing that, the smallest tiles. */
static up_tiling search(const rules *r, const kiln_pixels *picture, double limit) {
    const kiln_picture_geometry *g = r->g;
    const int64_t band_row = picture->width * g->scale * g->scale * g->channels * up_sample_bytes(picture);
    const int64_t least_rows = kiln_max(2 * (int64_t)EXACT_MARGIN, r->blended[0] ? 12 * r->margin[0] : 0);
    const int64_t most_rows = kiln_max(BAND_BYTES / band_row, least_rows);
    up_tiling best = cover_both(r, picture, LEAST_STEP);
    const int64_t most_bands = kiln_ceil_div(picture->height, LEAST_STEP);
    for (int64_t bands = kiln_ceil_div(picture->height, most_rows); bands <= most_bands; bands += 1 + bands / 32) {
        up_tiling t = {divide(r, 0, picture->height, bands)};
        int64_t across = (int64_t)ceil((double)picture->width * (double)t.rows.tile / limit);
        for (; across <= kiln_ceil_div(picture->width, LEAST_STEP); across += 1 + across / 32) {
            t.columns = divide(r, 1, picture->width, across);
            if (area_of(&t) > limit) continue;
            if (work_of(&t) < work_of(&best)) best = t;
            break;
        }
    }
    return best;
}

/* Tiles that agree exactly grow only while that saves work. Blended ones are as few as the memory allows. */
static up_tiling least_work(const rules *r, const kiln_pixels *picture, up_tile_limits limits) {
    const up_tiling whole = cover_both(r, picture, INT32_MAX);
    if (r->blended[0] || r->blended[1]) return area_of(&whole) <= limits.most ? whole : search(r, picture, limits.most);
    const up_tiling best = search(r, picture, limits.most);
    for (int doublings = 0; ldexp(limits.comfortable, doublings) < limits.most; doublings++) {
        const up_tiling t = search(r, picture, ldexp(limits.comfortable, doublings));
        if (work_of(&t) <= NEGLIGIBLE_WORK * work_of(&best)) return t;
    }
    return best;
}

up_tiling up_plan_tiles(kiln_upscaler *u, const kiln_pixels *picture) {
    const up_tile_limits limits = up_find_tile_limits(u);
    const int asked = u->options.tile;
    const rules usual = choose_margins(u, fmax(EXACT_MARGIN, (asked ? asked : sqrt(limits.comfortable)) / 6));
    const up_tiling given = cover_both(&usual, picture, asked ? asked : INT32_MAX);
    if (!u->geometry.multiple || (asked && area_of(&given) <= limits.most)) return given;
    if (usual.blended[0] && u->geometry.radius >= 0 && area_of(&given) > limits.most) {
        const rules exact = choose_margins(u, INFINITY);
        const up_tiling t = least_work(&exact, picture, limits);
        if (area_of(&t) <= limits.most && work_of(&t) <= WORK_FOR_EXACTNESS * area_of(&given)) return t;
    }
    return least_work(&usual, picture, limits);
}

up_span up_tile_span(const up_axis *a, int64_t index) {
    const int64_t line = index * a->step + a->margin;
    return (up_span){kiln_min(index * a->step, a->padded - a->tile), index ? kiln_min(line - a->ramp, a->length) : 0,
                     index + 1 < a->count ? kiln_min(line + a->step + a->ramp, a->length) : a->length};
}
