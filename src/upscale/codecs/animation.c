/* Whether a file is animated decides its output's name, so it is found from the chunks alone, before any work. */
#include "upscale/codecs/codec.h"

/* Past a chain of sub-blocks, each of which begins with its length; beyond `size` if the file ends first. */
static size_t skip_gif_blocks(const uint8_t *bytes, size_t size, size_t at) {
    while (at < size && bytes[at]) at += 1 + bytes[at];
    return at + 1;
}

static size_t gif_palette_bytes(uint8_t flags) { return flags & 0x80 ? (size_t)6 << (flags & 7) : 0; }

static up_animation scan_gif(const uint8_t *bytes, size_t size) {
    enum { EXTENSION = 0x21, IMAGE = 0x2C, CONTROL = 0xF9, SHORTEST_MS = 20, USUAL_MS = 100 };
    up_animation found = {.plays = 1};
    size_t at = 13 + gif_palette_bytes(bytes[10]);
    while (at < size && (bytes[at] == EXTENSION || bytes[at] == IMAGE)) {
        const uint8_t *block = bytes + at;
        const size_t left = size - at;
        if (*block == IMAGE) {
            found.frames++;
            at = skip_gif_blocks(bytes, size, at + 11 + (left > 9 ? gif_palette_bytes(block[9]) : 0));
            continue;
        }
        if (left >= 6 && block[1] == CONTROL) {
            const int ms = 10 * (int)up_read_number(block + 4, 2, false);
            found.last_ms = ms < SHORTEST_MS ? USUAL_MS : ms; /* as browsers and FFmpeg play it */
        }
        if (left >= 18 && !memcmp(block + 3, "NETSCAPE2.0\3\1", 13)) {
            const int repeats = (int)up_read_number(block + 16, 2, false);
            found.plays = repeats ? repeats + 1 : 0;
        }
        at = skip_gif_blocks(bytes, size, at + 2);
    }
    found.is_truncated = at > size;
    return found;
}

static up_animation scan_png(const uint8_t *bytes, size_t size) {
    up_animation found = {0};
    bool is_animated = false;
    for (size_t at = 8, length = 0; at + 12 <= size; at += 12 + length) {
        const uint8_t *kind = bytes + at + 4, *data = kind + 4;
        length = up_read_number(bytes + at, 4, true);
        if (length > size - at - 12) break;
        if (!memcmp(kind, "IEND", 4) || (!is_animated && !memcmp(kind, "IDAT", 4))) return found;
        if (!memcmp(kind, "acTL", 4) && length >= 8) {
            is_animated = true;
            found.plays = (int)kiln_min((int64_t)up_read_number(data + 4, 4, true), UINT16_MAX);
        }
        if (!memcmp(kind, "fcTL", 4) && length >= 26 && is_animated) {
            const uint64_t denominator = up_read_number(data + 22, 2, true);
            found.frames++;
            found.last_ms = (int)(1000 * up_read_number(data + 20, 2, true) / (denominator ? denominator : 100));
        }
    }
    found.is_truncated = true;
    return found;
}

static up_animation scan_webp(const uint8_t *bytes, size_t size) {
    const size_t end = 8 + up_read_number(bytes + 4, 4, false);
    up_animation found = {.is_truncated = end > size};
    for (size_t at = 12, length = 0; at + 8 <= (end < size ? end : size); at += 8 + length + length % 2) {
        const uint8_t *data = bytes + at + 8;
        length = up_read_number(bytes + at + 4, 4, false);
        if (length > size - at - 8) break;
        if (!memcmp(bytes + at, "ANIM", 4) && length >= 6) found.plays = (int)up_read_number(data + 4, 2, false);
        if (!memcmp(bytes + at, "ANMF", 4) && length >= 16) {
            found.frames++;
            found.last_ms = (int)up_read_number(data + 12, 3, false);
        }
    }
    return found;
}

up_animation up_scan_animation(const uint8_t *bytes, size_t size) {
    if (size < 16) return (up_animation){0};
    if (!memcmp(bytes, "GIF8", 4)) return scan_gif(bytes, size);
    if (!memcmp(bytes, "\x89PNG", 4)) return scan_png(bytes, size);
    return memcmp(bytes + 8, "WEBP", 4) ? (up_animation){0} : scan_webp(bytes, size);
}
