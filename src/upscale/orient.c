#include "upscale/orient.h"

#include <string.h>

kiln_pixels up_copy_turned(const kiln_pixels *from, int turn, void *memory) {
    const up_turned view = up_turn(from, turn);
    const int pixel = up_pixel_bytes(from);
    uint8_t *to = memory;
    for (int64_t y = 0; y < view.height; y++)
        for (int64_t x = 0; x < view.width; x++, to += pixel)
            memcpy(to, view.origin + y * view.down + x * view.across, pixel);
    return (kiln_pixels){memory, view.width, view.height, from->channels, from->type, view.width * pixel};
}
