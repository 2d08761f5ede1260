/* A PNG writer that filters and compresses strips of rows on several threads. libpng can do neither that nor use a
 * faster compressor. */
#include "upscale/codecs/codec.h"
#include "upscale/codecs/deflate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { STRIP_BYTES = 256 << 10, STRIPS_AT_ONCE = 64 };

typedef struct strip {
    uint8_t *compressed; /* NULL if memory ran out */
    size_t size, raw_size;
    uint32_t adler;
} strip;

typedef struct png_writer {
    uint8_t *above; /* the row before those in hand; zeros at first */
    uint32_t adler;
    int level;
    kiln_pixels rows;
    int64_t strip_rows;
    strip strips[STRIPS_AT_ONCE];
} png_writer;

static void put_32(uint8_t *to, uint32_t value) {
    for (int i = 0; i < 4; i++) to[i] = (uint8_t)(value >> (24 - 8 * i));
}

static kiln_status write_chunk(FILE *file, const char *type, const void *data, size_t size, kiln_error *err) {
    uint8_t head[8], tail[4];
    put_32(head, (uint32_t)size);
    memcpy(head + 4, type, 4);
    put_32(tail, up_crc32(up_crc32(0, head + 4, 4), data, size));
    KILN_TRY(up_write(file, head, sizeof head, err));
    KILN_TRY(up_write(file, data, size, err));
    return up_write(file, tail, sizeof tail, err);
}

static inline uint8_t distance(uint8_t a, uint8_t b) { return (uint8_t)((a > b ? a : b) - (a < b ? a : b)); }

/* In bytes throughout, for the widest vectors. The corner can win only if it lies between the other two. */
static inline uint8_t paeth(uint8_t left, uint8_t up, uint8_t corner) {
    const uint8_t from_left = distance(up, corner), from_up = distance(left, corner);
    const uint8_t nearer = from_left <= from_up ? left : up, least = from_left < from_up ? from_left : from_up;
    return ((left < corner) != (up < corner)) & (distance(from_left, from_up) < least) ? corner : nearer;
}

/* Paeth's filter gives the smallest files from a fast compressor, on nearly all pictures. Yields the filter's number.
 */
static uint8_t filter_row(const uint8_t *row, const uint8_t *above, int64_t size, int pixel, uint8_t *restrict to) {
    enum { UP = 2, PAETH = 4 };
    if (!memcmp(row, above, (size_t)size)) {
        memset(to, 0, (size_t)size);
        return UP;
    }
    for (int i = 0; i < pixel; i++) to[i] = row[i] - above[i];
    for (int64_t i = pixel; i < size; i++) to[i] = row[i] - paeth(row[i - pixel], above[i], above[i - pixel]);
    return PAETH;
}

static void swap_bytes(uint8_t *bytes, int64_t size) {
    for (int64_t i = 0; i < size; i += 2) {
        const uint8_t low = bytes[i];
        bytes[i] = bytes[i + 1];
        bytes[i + 1] = low;
    }
}

static void compress_strip(void *user, size_t index) {
    png_writer *w = user;
    const kiln_pixels *rows = &w->rows;
    const int pixel = up_pixel_bytes(rows);
    const int64_t first = (int64_t)index * w->strip_rows, count = kiln_min(w->strip_rows, rows->height - first);
    const int64_t size = rows->width * pixel;
    strip *s = &w->strips[index];
    *s = (strip){.raw_size = (size_t)(count * (size + 1))};
    uint8_t *raw = malloc(s->raw_size), *to = raw;
    if (!raw) return;
    for (int64_t y = first; y < first + count; y++, to += size + 1) {
        const uint8_t *row = up_row(rows, y), *above = y ? up_row(rows, y - 1) : w->above;
        to[0] = filter_row(row, above, size, pixel, to + 1);
        if (rows->type == KILN_U16) swap_bytes(to + 1, size); /* filters treat the two bytes apart */
    }
    s->adler = up_adler32(raw, s->raw_size);
    s->compressed = malloc(up_deflate_bound(s->raw_size));
    if (s->compressed) s->size = up_deflate_piece(raw, s->raw_size, w->level, s->compressed);
    free(raw);
}

static kiln_status add_rows(void *encoder, const kiln_pixels *rows, kiln_error *err) {
    up_encoder *e = encoder;
    png_writer *w = e->state;
    kiln_status status = KILN_OK;
    for (int64_t y = 0; y < rows->height && !status; y += w->rows.height) {
        w->rows = up_part(rows, 0, y, rows->width, kiln_min(rows->height - y, w->strip_rows * STRIPS_AT_ONCE));
        const size_t count = (size_t)kiln_ceil_div(w->rows.height, w->strip_rows);
        up_parallel(count, e->threads, compress_strip, w);
        for (const strip *s = w->strips; s < w->strips + count; s++) {
            if (!status)
                status = s->size ? write_chunk(e->file, "IDAT", s->compressed, s->size, err) : kiln_out_of_memory(err);
            w->adler = adler32_combine(w->adler, s->adler, (z_off_t)s->raw_size);
            free(s->compressed);
        }
        memcpy(w->above, up_row(&w->rows, w->rows.height - 1), (size_t)(rows->width * up_pixel_bytes(rows)));
    }
    return status;
}

static kiln_status write_profile(FILE *file, const up_picture *source, kiln_error *err) {
    static const char name[] = "ICC profile\0"; /* and compression method 0 */
    uLongf size = compressBound(source->profile_size);
    uint8_t *data = malloc(sizeof name + size);
    const bool made = data && compress(data + sizeof name, &size, source->profile, source->profile_size) == Z_OK;
    if (made) memcpy(data, name, sizeof name);
    const kiln_status status =
        made ? write_chunk(file, "iCCP", data, sizeof name + size, err) : kiln_out_of_memory(err);
    free(data);
    return status;
}

static kiln_status write_fractions(FILE *file, const char *type, const double *values, size_t count, kiln_error *err) {
    uint8_t data[32];
    for (size_t i = 0; i < count; i++) put_32(data + 4 * i, (uint32_t)lround(values[i] * 100000));
    return values[0] ? write_chunk(file, type, data, 4 * count, err) : KILN_OK;
}

static kiln_status begin(up_encoder *e, kiln_error *err) {
    static const uint8_t kinds[] = {[1] = 0, 4, 2, 6};
    png_writer *w = e->state;
    const int64_t row_bytes = e->shape.width * up_pixel_bytes(&e->shape);
    w->adler = 1;
    w->level = (int)kiln_min(kiln_ceil_div(e->compression, 10), Z_BEST_COMPRESSION);
    w->strip_rows = kiln_ceil_div(STRIP_BYTES, row_bytes);
    if (!(w->above = calloc((size_t)row_bytes, 1))) return kiln_out_of_memory(err);
    uint8_t header[13] = {[8] = 8 * up_sample_bytes(&e->shape), kinds[e->shape.channels]};
    put_32(header, (uint32_t)e->shape.width);
    put_32(header + 4, (uint32_t)e->shape.height);
    KILN_TRY(up_write(e->file, "\x89PNG\r\n\x1a\n", 8, err));
    KILN_TRY(write_chunk(e->file, "IHDR", header, sizeof header, err));
    if (e->source->profile) KILN_TRY(write_profile(e->file, e->source, err));
    KILN_TRY(write_fractions(e->file, "gAMA", &e->source->gamma, 1, err));
    KILN_TRY(write_fractions(e->file, "cHRM", e->source->chromaticities, 8, err));
    return write_chunk(e->file, "IDAT", "\x78\x01", 2, err); /* zlib's header */
}

static kiln_status finish(up_encoder *e, kiln_error *err) {
    uint8_t end[6] = {3, 0}; /* an empty last block */
    put_32(end + 2, ((png_writer *)e->state)->adler);
    KILN_TRY(write_chunk(e->file, "IDAT", end, sizeof end, err));
    char text[128];
    const int length = snprintf(text, sizeof text, "Software%c%s", 0, e->stamp);
    KILN_TRY(write_chunk(e->file, "tEXt", text, (size_t)length, err));
    return write_chunk(e->file, "IEND", "", 0, err);
}

static void release(up_encoder *e) { free(((png_writer *)e->state)->above); }

const up_codec up_png = {.name = "PNG",
                         .endings = {"png"},
                         .largest = 1 << 27, /* a row then fits a chunk */
                         .has_alpha = true,
                         .has_gray = true,
                         .has_16_bits = true,
                         .has_gamma = true,
                         .bytes_after_stamp = 16,
                         .state_size = sizeof(png_writer),
                         .decode = up_png_decode,
                         .begin = begin,
                         .add_rows = add_rows,
                         .finish = finish,
                         .release = release};
