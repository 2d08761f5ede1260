/* What all codecs share. */
#include "upscale/codecs/codec.h"

#include <inttypes.h>
#include <stdlib.h>

static const int64_t MOST_PIXELS = (int64_t)1 << 30;
/* Some formats let a few bytes stand for a gigabyte of pixels, and show damage only when those have been filled in. A
 * blank page, scanned at 600 dpi and compressed as a fax, has a quarter as many pixels for each byte. */
enum { ALWAYS_ALLOWED_PIXELS = 1 << 24, MOST_PIXELS_PER_BYTE = 1 << 17 };

void up_picture_free(up_picture *picture) {
    free(picture->pixels.data);
    free(picture->profile);
    up_metadata_free(&picture->metadata);
    *picture = (up_picture){0};
}

kiln_status up_encoder_open(up_encoder *e, const up_codec *codec, kiln_error *err) {
    return (e->state = calloc(1, codec->state_size)) ? codec->begin(e, err) : kiln_out_of_memory(err);
}

void up_encoder_close(up_encoder *e, const up_codec *codec) {
    if (e->state) codec->release(e);
    free(e->state);
    e->state = NULL;
}

kiln_status up_check_size(const up_source *source, int64_t width, int64_t height, kiln_error *err) {
    if (width < 1 || height < 1) return kiln_fail(err, KILN_INVALID_FILE, "it has no pixels");
    if (width > MOST_PIXELS / height)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the picture is %" PRId64 "x%" PRId64 "; the limit is %" PRId64 " pixels", width, height,
                         MOST_PIXELS);
    if (source->check_size) KILN_TRY(source->check_size(source->user, width, height, err));
    if (width * height > ALWAYS_ALLOWED_PIXELS && (size_t)(width * height / MOST_PIXELS_PER_BYTE) > source->size)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the file claims %" PRId64 "x%" PRId64 " pixels in %zu bytes, so it is damaged or blank; the "
                         "limit is %d pixels for each byte",
                         width, height, source->size, MOST_PIXELS_PER_BYTE);
    return KILN_OK;
}

kiln_status up_picture_allocate(const up_source *source, up_picture *picture, kiln_pixels form, kiln_error *err) {
    KILN_TRY(up_check_size(source, form.width, form.height, err));
    picture->pixels = form;
    return up_allocate(&picture->pixels, err);
}

kiln_status up_picture_set_profile(up_picture *picture, const void *profile, size_t size, kiln_error *err) {
    free(picture->profile);
    picture->profile = size ? malloc(size) : NULL;
    picture->profile_size = picture->profile ? size : 0;
    if (picture->profile) memcpy(picture->profile, profile, size);
    return picture->profile_size == size ? KILN_OK : kiln_out_of_memory(err);
}

void up_picture_set_cicp(up_picture *picture, int primaries, int transfer) {
    enum { UNSPECIFIED = 2 };
    if (!primaries || primaries == UNSPECIFIED) primaries = UP_PRIMARIES_SRGB;
    if (!transfer || transfer == UNSPECIFIED) transfer = UP_TRANSFER_SRGB;
    if (primaries != UP_PRIMARIES_SRGB || transfer != UP_TRANSFER_SRGB)
        picture->cicp = (up_cicp){(uint8_t)primaries, (uint8_t)transfer, .is_full_range = true};
}

void up_unpremultiply(const kiln_pixels *p) {
    const int64_t white = up_white(p);
    for (int64_t y = 0; y < p->height; y++) {
        uint8_t *row = up_row(p, y);
        for (int64_t i = 0; i < p->width * p->channels; i += p->channels) {
            const int64_t alpha = up_get(row, i + p->channels - 1, p->type);
            for (int c = 0; alpha && c < up_colours(p); c++)
                up_put(row, i + c, p->type,
                       (int)kiln_min((up_get(row, i + c, p->type) * white + alpha / 2) / alpha, white));
        }
    }
}

kiln_status up_write(FILE *file, const void *bytes, size_t size, kiln_error *err) {
    return fwrite(bytes, 1, size, file) == size ? KILN_OK : kiln_system_error(err);
}

kiln_status up_write_stamp_box(FILE *file, const char *stamp, kiln_error *err) {
    uint8_t header[8] = {[4] = 'f', 'r', 'e', 'e'};
    up_put_number(header, 4, true, sizeof header + strlen(stamp));
    KILN_TRY(up_write(file, header, sizeof header, err));
    return up_write(file, stamp, strlen(stamp), err);
}
