/* The eight flips and turns of a picture. */
#pragma once

#include "upscale/support.h"

/* Bits of a turn. The flips are of the original's axes. */
enum { UP_FLIP_X = 1, UP_FLIP_Y = 2, UP_TRANSPOSE = 4 };

/* Pixel (x, y) of the turned picture is at `origin + x * across + y * down` in the original. */
typedef struct up_turned {
    uint8_t *origin;
    int64_t width, height, across, down;
} up_turned;

static inline up_turned up_turn(const kiln_pixels *p, int turn) {
    const int64_t pixel = up_pixel_bytes(p);
    const int64_t x = turn & UP_FLIP_X ? -pixel : pixel, y = turn & UP_FLIP_Y ? -p->row_bytes : p->row_bytes;
    uint8_t *origin = up_row(p, y < 0 ? p->height - 1 : 0) + (x < 0 ? (p->width - 1) * pixel : 0);
    return turn & UP_TRANSPOSE ? (up_turned){origin, p->height, p->width, y, x}
                               : (up_turned){origin, p->width, p->height, x, y};
}

/* The turned picture, dense, in `memory` of the original's size. */
kiln_pixels up_copy_turned(const kiln_pixels *from, int turn, void *memory);
