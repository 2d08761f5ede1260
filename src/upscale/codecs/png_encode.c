/* A PNG and APNG writer that filters and compresses strips of rows on several threads. libpng can do neither that nor
 * use a faster compressor. */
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
    uint32_t frames, sequence; /* of an animation: the frames begun, and the numbered chunks written */
    kiln_pixels rows;
    int64_t strip_rows;
    strip strips[STRIPS_AT_ONCE];
} png_writer;

static void put_32(uint8_t *to, uint32_t value) { up_put_number(to, 4, true, value); }

/* Its data is in two parts. */
static kiln_status write_joined(FILE *file, const char *type, const void *first, size_t first_size, const void *rest,
                                size_t rest_size, kiln_error *err) {
    uint8_t head[8], tail[4];
    put_32(head, (uint32_t)(first_size + rest_size));
    memcpy(head + 4, type, 4);
    put_32(tail, up_crc32(up_crc32(up_crc32(0, head + 4, 4), first, first_size), rest, rest_size));
    KILN_TRY(up_write(file, head, sizeof head, err));
    KILN_TRY(up_write(file, first, first_size, err));
    KILN_TRY(up_write(file, rest, rest_size, err));
    return up_write(file, tail, sizeof tail, err);
}

static kiln_status write_chunk(FILE *file, const char *type, const void *data, size_t size, kiln_error *err) {
    return write_joined(file, type, "", 0, data, size, err);
}

static kiln_status write_numbered(const up_encoder *e, const char *type, const void *data, size_t size,
                                  kiln_error *err) {
    uint8_t number[4];
    put_32(number, ((png_writer *)e->state)->sequence++);
    return write_joined(e->file, type, number, sizeof number, data, size, err);
}

static kiln_status write_compressed(const up_encoder *e, const void *data, size_t size, kiln_error *err) {
    if (((png_writer *)e->state)->frames > 1) return write_numbered(e, "fdAT", data, size, err);
    return write_chunk(e->file, "IDAT", data, size, err);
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
            if (!status) status = s->size ? write_compressed(e, s->compressed, s->size, err) : kiln_out_of_memory(err);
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

/* Without a language, it is a Latin-1 text chunk. */
static kiln_status write_text(FILE *file, const up_text *text, kiln_error *err) {
    if (!text->language)
        return write_joined(file, "tEXt", text->key, strlen(text->key) + 1, text->text, strlen(text->text), err);
    kiln_text head = {0}; /* two zeros in it say that the text is not compressed */
    kiln_text_append(&head, "%s%c%c%c%s%c%s%c", text->key, 0, 0, 0, text->language, 0, text->translated_key, 0);
    const kiln_status status =
        head.failed ? kiln_out_of_memory(err)
                    : write_joined(file, "iTXt", head.data, head.length, text->text, strlen(text->text), err);
    free(head.data);
    return status;
}

/* PNG has no chunk for IPTC. ImageMagick, ExifTool and Exiv2 agree on this text. */
static kiln_status write_iptc(FILE *file, const up_metadata *metadata, kiln_error *err) {
    size_t size;
    uint8_t *resource = up_metadata_make_resource(metadata, &size);
    kiln_text text = {.failed = !resource};
    kiln_text_append(&text, "\niptc\n%8zu", size);
    for (size_t i = 0; resource && i < size; i++) kiln_text_append(&text, "%s%02x", i % 36 ? "" : "\n", resource[i]);
    kiln_text_append(&text, "\n");
    const kiln_status status =
        text.failed ? kiln_out_of_memory(err) : write_text(file, &(up_text){"Raw profile type iptc", text.data}, err);
    free(text.data);
    free(resource);
    return status;
}

static kiln_status write_resolution(FILE *file, const up_metadata *metadata, kiln_error *err) {
    const double factor = metadata->is_ratio_only ? 1 : 100 / UP_CENTIMETRES_IN_INCH;
    uint8_t data[9] = {[8] = !metadata->is_ratio_only};
    for (size_t i = 0; i < 2; i++)
        put_32(data + 4 * i, (uint32_t)fmin(round(metadata->resolution[i] * factor), INT32_MAX));
    return write_chunk(file, "pHYs", data, sizeof data, err);
}

static kiln_status write_metadata(FILE *file, const up_metadata *metadata, kiln_error *err) {
    if (metadata->resolution[0]) KILN_TRY(write_resolution(file, metadata, err));
    for (size_t i = 0; i < metadata->texts.count; i++) KILN_TRY(write_text(file, &metadata->texts.items[i], err));
    if (metadata->xmp) KILN_TRY(write_text(file, &(up_text){"XML:com.adobe.xmp", metadata->xmp, "", ""}, err));
    if (metadata->iptc) KILN_TRY(write_iptc(file, metadata, err));
    up_exif_block exif;
    KILN_TRY(up_exif_write(&metadata->exif, false, INT32_MAX, &exif, err));
    const kiln_status status = exif.size ? write_chunk(file, "eXIf", exif.bytes, exif.size, err) : KILN_OK;
    free(exif.bytes);
    return status;
}

static kiln_status begin_pixels(const up_encoder *e, kiln_error *err) {
    png_writer *w = e->state;
    w->adler = 1;
    memset(w->above, 0, (size_t)(e->shape.width * up_pixel_bytes(&e->shape)));
    return write_compressed(e, "\x78\x01", 2, err); /* zlib's header */
}

static kiln_status end_pixels(const up_encoder *e, kiln_error *err) {
    uint8_t end[6] = {3, 0}; /* an empty last block */
    put_32(end + 2, ((png_writer *)e->state)->adler);
    return write_compressed(e, end, sizeof end, err);
}

static kiln_status begin(up_encoder *e, kiln_error *err) {
    static const uint8_t kinds[] = {[1] = 0, 4, 2, 6};
    png_writer *w = e->state;
    const int64_t row_bytes = e->shape.width * up_pixel_bytes(&e->shape);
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
    if (e->source->cicp.primaries) KILN_TRY(write_chunk(e->file, "cICP", &e->source->cicp, 4, err));
    KILN_TRY(write_metadata(e->file, &e->source->metadata, err));
    if (!e->animation) return begin_pixels(e, err);
    uint8_t control[8];
    put_32(control, (uint32_t)e->animation->frames);
    put_32(control + 4, (uint32_t)e->animation->plays);
    return write_chunk(e->file, "acTL", control, sizeof control, err);
}

/* Each frame is whole, and replaces the one before. */
static kiln_status add_frame(up_encoder *e, const kiln_pixels *frame, int64_t start_ms, int64_t end_ms,
                             kiln_error *err) {
    const int64_t ms = kiln_max(end_ms - start_ms, 0), ms_per_tick = ms > UINT16_MAX ? 100 : 1;
    uint8_t control[22] = {0};
    put_32(control, (uint32_t)frame->width);
    put_32(control + 4, (uint32_t)frame->height);
    up_put_number(control + 16, 2, true, (uint64_t)kiln_min(ms / ms_per_tick, UINT16_MAX));
    up_put_number(control + 18, 2, true, (uint64_t)(1000 / ms_per_tick));
    ((png_writer *)e->state)->frames++;
    KILN_TRY(write_numbered(e, "fcTL", control, sizeof control, err));
    KILN_TRY(begin_pixels(e, err));
    KILN_TRY(add_rows(e, frame, err));
    return end_pixels(e, err);
}

static kiln_status finish(up_encoder *e, kiln_error *err) {
    const up_metadata *metadata = &e->source->metadata;
    up_text stamp = {"Software", (char *)e->stamp};
    for (size_t i = 0; i < metadata->texts.count; i++)
        if (!strcmp(metadata->texts.items[i].key, "Software")) stamp.key = "kiln"; /* so as not to hide that one */
    if (!e->animation) KILN_TRY(end_pixels(e, err));
    KILN_TRY(write_text(e->file, &stamp, err));
    return write_chunk(e->file, "IEND", "", 0, err);
}

static void release(up_encoder *e) { free(((png_writer *)e->state)->above); }

const up_codec up_png = {.largest = 1 << 27, /* a row then fits a chunk */
                         .has_alpha = true,
                         .has_gray = true,
                         .has_16_bits = true,
                         .has_gamma = true,
                         .has_cicp = true,
                         .has_resolution = true,
                         .state_size = sizeof(png_writer),
                         .decode = up_png_decode,
                         .begin = begin,
                         .add_rows = add_rows,
                         .add_frame = add_frame,
                         .finish = finish,
                         .release = release};
