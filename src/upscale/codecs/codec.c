/* Choosing a codec, and what all of them share. */
#include "upscale/codecs/codec.h"

#include "upscale/orient.h"

#include <errno.h>
#include <inttypes.h>
#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

static const int64_t MOST_PIXELS = (int64_t)1 << 30;

static const up_codec *const codecs[] = {
    &up_png,
    &up_jpeg,
#ifdef UP_HAVE_WEBP
    &up_webp,
#endif
#ifdef UP_HAVE_TIFF
    &up_tiff,
#endif
};

#define SIGNATURE(format, offset, bytes)                                                                               \
    { format, bytes, offset, sizeof(bytes) - 1 }

static const struct signature {
    const char *format, *bytes;
    size_t offset, length;
} signatures[] = {
    SIGNATURE("PNG", 0, "\x89PNG"),    SIGNATURE("JPEG", 0, "\xff\xd8\xff"), SIGNATURE("WebP", 8, "WEBP"),
    SIGNATURE("TIFF", 0, "II*\0"),     SIGNATURE("TIFF", 0, "MM\0*"),        SIGNATURE("TIFF", 0, "II+\0"),
    SIGNATURE("TIFF", 0, "MM\0+"),     SIGNATURE("GIF", 0, "GIF87a"),        SIGNATURE("GIF", 0, "GIF89a"),
    SIGNATURE("HEIF", 4, "ftyphei"),   SIGNATURE("HEIF", 4, "ftypmif1"),     SIGNATURE("AVIF", 4, "ftypavi"),
    SIGNATURE("JPEG XL", 4, "JXL \r"), SIGNATURE("JPEG XL", 0, "\xff\x0a"),
};

const char *up_format_of(const uint8_t *bytes, size_t size) {
    for (const struct signature *s = signatures; s < signatures + KILN_COUNT(signatures); s++)
        if (size >= s->offset + s->length && !memcmp(bytes + s->offset, s->bytes, s->length)) return s->format;
    return size >= 10 && !memcmp(bytes, "BM", 2) && !memcmp(bytes + 6, "\0\0\0", 4) ? "BMP" : NULL;
}

/* Not strcasecmp(), for which "TIFF" is not "tiff" in a Turkish locale. */
static bool is_spelled(const char *text, const char *lower_case) {
    while (*lower_case && (*text == *lower_case || *text == *lower_case - 'a' + 'A')) text++, lower_case++;
    return !*text && !*lower_case;
}

const up_codec *up_codec_for(const char *ending) {
    for (size_t i = 0; i < KILN_COUNT(codecs); i++)
        for (const char *const *known = codecs[i]->endings; *known; known++)
            if (is_spelled(ending, *known)) return codecs[i];
    return NULL;
}

static kiln_status stand_upright(up_picture *picture, kiln_error *err) {
    enum { X = UP_FLIP_X, Y = UP_FLIP_Y, T = UP_TRANSPOSE };
    static const int turns[] = {[2] = X, X | Y, Y, T, T | Y, T | X | Y, T | X};
    if (picture->orientation < 2 || picture->orientation > 8) return KILN_OK;
    kiln_pixels room = picture->pixels;
    KILN_TRY(up_allocate(&room, err));
    room = up_copy_turned(&picture->pixels, turns[picture->orientation], room.data);
    free(picture->pixels.data);
    picture->pixels = room;
    return KILN_OK;
}

kiln_status up_decode(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err) {
    const char *format = up_format_of(bytes, size);
    if (!format) return kiln_fail(err, KILN_INVALID_FILE, size ? "the file is not a picture" : "the file is empty");
    const up_codec *codec = up_codec_for(format);
    if (!codec) return kiln_fail(err, KILN_UNSUPPORTED, "kiln cannot decode %s; convert it to PNG first", format);
    const kiln_status status = codec->decode(bytes, size, picture, err);
    if (status == KILN_INVALID_FILE) return kiln_error_wrap(err, status, "the %s picture is damaged", format);
    KILN_TRY(status);
    KILN_TRY(up_settle_colours(picture, err));
    return stand_upright(picture, err);
}

void up_picture_free(up_picture *picture) {
    free(picture->pixels.data);
    free(picture->profile);
    *picture = (up_picture){0};
}

kiln_status up_picture_allocate(up_picture *picture, int64_t width, int64_t height, int channels, kiln_type type,
                                kiln_error *err) {
    if (width < 1 || height < 1) return kiln_fail(err, KILN_INVALID_FILE, "it has no pixels");
    if (width > MOST_PIXELS / height)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the picture is %" PRId64 "x%" PRId64 "; the limit is %" PRId64 " pixels", width, height,
                         MOST_PIXELS);
    picture->pixels = (kiln_pixels){NULL, width, height, channels, type};
    return up_allocate(&picture->pixels, err);
}

kiln_status up_picture_set_profile(up_picture *picture, const void *profile, size_t size, kiln_error *err) {
    free(picture->profile);
    picture->profile = size ? malloc(size) : NULL;
    picture->profile_size = picture->profile ? size : 0;
    if (picture->profile) memcpy(picture->profile, profile, size);
    return picture->profile_size == size ? KILN_OK : kiln_out_of_memory(err);
}

kiln_status up_picture_read_exif(up_picture *picture, const uint8_t *bytes, size_t size, kiln_error *err) {
    static const char header[] = "Exif\0";
    const size_t skipped = size >= sizeof header && !memcmp(bytes, header, sizeof header) ? sizeof header : 0;
    size = (size_t)kiln_min((int64_t)(size - skipped), UINT16_MAX); /* libexif looks no further */
    uint8_t *whole = malloc(sizeof header + size);
    if (!whole) return kiln_out_of_memory(err);
    memcpy(whole, header, sizeof header);
    memcpy(whole + sizeof header, bytes + skipped, size);
    ExifData *exif = exif_data_new_from_data(whole, (unsigned)(sizeof header + size));
    free(whole);
    if (!exif) return kiln_out_of_memory(err);
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    const ExifByteOrder order = exif_data_get_byte_order(exif);
    if (entry && entry->size == 2) picture->orientation = exif_get_short(entry->data, order);
    if (entry && entry->size == 4) picture->orientation = exif_get_slong(entry->data, order);
    exif_data_unref(exif);
    return KILN_OK;
}

kiln_status up_write(FILE *file, const void *bytes, size_t size, kiln_error *err) {
    return fwrite(bytes, 1, size, file) == size ? KILN_OK : kiln_system_error(err);
}
