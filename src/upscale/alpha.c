/* Transparency. */
#include "upscale/upscaler.h"

#include <stdlib.h>
#include <string.h>

/* Further from anything visible than this, a colour has no effect that can be seen. */
enum { BLEED_DISTANCE = 32, FAR = UINT8_MAX };

/* Each pixel's distance from a visible one, counted in king's moves, by a pass down and a pass up. */
static void find_distances(const kiln_pixels *p, uint8_t *distances) {
    const int64_t width = p->width, count = width * p->height;
    for (int64_t y = 0; y < p->height; y++)
        for (int64_t x = 0; x < width; x++)
            distances[y * width + x] = up_get(up_row(p, y), (x + 1) * p->channels - 1, p->type) ? 0 : FAR;
    for (int direction = 1; direction >= -1; direction -= 2) {
        for (int64_t i = direction > 0 ? 0 : count - 1; i >= 0 && i < count; i += direction) {
            if (!distances[i]) continue;
            const int64_t x = i % width, passed = i - direction * width;
            int64_t nearest = x - direction >= 0 && x - direction < width ? distances[i - direction] : FAR;
            for (int64_t dx = -(x > 0); passed >= 0 && passed < count && dx <= (x + 1 < width); dx++)
                nearest = kiln_min(nearest, distances[passed + dx]);
            distances[i] = (uint8_t)kiln_min(distances[i], nearest + 1);
        }
    }
}

static void take_nearer_colours(const kiln_pixels *p, const uint8_t *distances, int64_t x, int64_t y) {
    int sums[3] = {0}, count = 0;
    for (int64_t v = kiln_max(y - 1, 0); v <= kiln_min(y + 1, p->height - 1); v++) {
        for (int64_t u = kiln_max(x - 1, 0); u <= kiln_min(x + 1, p->width - 1); u++) {
            if (distances[v * p->width + u] >= distances[y * p->width + x]) continue;
            for (int c = 0; c < up_colours(p); c++) sums[c] += up_get(up_row(p, v), u * p->channels + c, p->type);
            count++;
        }
    }
    for (int c = 0; count && c < up_colours(p); c++)
        up_put(up_row(p, y), x * p->channels + c, p->type, (sums[c] + count / 2) / count);
}

kiln_status up_bleed(const kiln_pixels *picture, kiln_error *err) {
    const size_t count = (size_t)(picture->width * picture->height);
    uint8_t *distances = calloc(count, 1);
    if (!distances) return kiln_out_of_memory(err);
    find_distances(picture, distances);
    for (int distance = 1; distance <= BLEED_DISTANCE; distance++) {
        for (const uint8_t *at = distances; (at = memchr(at, distance, count - (size_t)(at - distances))); at++)
            take_nearer_colours(picture, distances, (at - distances) % picture->width,
                                (at - distances) / picture->width);
    }
    free(distances);
    return KILN_OK;
}

bool up_remove_alpha(kiln_pixels *p, bool keep_colours) {
    const int colours = up_colours(p);
    const int64_t white = up_white(p);
    bool transparent = false;
    for (int64_t y = 0; y < p->height; y++) {
        uint8_t *row = up_row(p, y);
        for (int64_t x = 0; x < p->width; x++) {
            const int64_t alpha = up_get(row, x * p->channels + colours, p->type);
            transparent |= alpha < white;
            for (int c = 0; c < colours; c++) {
                const int64_t ink = white - up_get(row, x * p->channels + c, p->type);
                up_put(row, x * colours + c, p->type,
                       (int)(white - (keep_colours ? ink : (ink * alpha + white / 2) / white)));
            }
        }
    }
    p->channels = colours;
    return transparent;
}
