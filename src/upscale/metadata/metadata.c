#include "upscale/metadata/metadata.h"

#include "upscale/metadata/xmp.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { NO_UNIT = 1, INCH, CENTIMETRE }; /* as EXIF numbers them */
enum { MOST_XMP_BYTES = 64 << 20 };

/* A Photoshop resource begins with this signature and its number, which is 0x0404 for IPTC. */
static const char IPTC_RESOURCE[] = "8BIM\4\4";

void up_metadata_free(up_metadata *m) {
    up_exif_free(&m->exif);
    free(m->xmp);
    free(m->texts.items);
    kiln_arena_free(&m->arena);
    *m = (up_metadata){0};
}

/* ---- Reading ---- */

double up_per_inch(double per_metre) {
    const double step = UP_CENTIMETRES_IN_INCH / 100, exact = per_metre * step;
    return fabs(exact - round(exact)) < step ? round(exact) : exact;
}

kiln_status up_read_exif_box(up_metadata *m, const uint8_t *bytes, size_t size, kiln_error *err) {
    const uint64_t start = size < 4 ? size : 4 + up_read_number(bytes, 4, true);
    return start < size ? up_exif_read(&m->exif, bytes + start, size - start, err) : KILN_OK;
}

kiln_status up_metadata_set_xmp(up_metadata *m, const void *packet, size_t size, kiln_error *err) {
    if (m->xmp || !size || size > MOST_XMP_BYTES) return KILN_OK;
    if (!(m->xmp = calloc(size + 1, 1))) return kiln_out_of_memory(err);
    memcpy(m->xmp, packet, size);
    return KILN_OK;
}

kiln_status up_metadata_set_iptc(up_metadata *m, const void *records, size_t size, kiln_error *err) {
    if (!size) return KILN_OK;
    uint8_t *copy = kiln_arena_allocate(&m->arena, size + 3, 1); /* TIFF stores them in whole words */
    if (!copy) return kiln_out_of_memory(err);
    m->iptc = memcpy(copy, records, size);
    m->iptc_size = size;
    return KILN_OK;
}

kiln_status up_metadata_read_resources(up_metadata *m, const uint8_t *bytes, size_t size, kiln_error *err) {
    for (size_t at = 0; at + 12 <= size;) {
        const size_t name_bytes = (size_t)kiln_round_up(1 + bytes[at + 6], 2), data_at = at + 6 + name_bytes + 4;
        if (data_at > size) break;
        const size_t length = up_read_number(bytes + data_at - 4, 4, true);
        if (length > size - data_at) break;
        if (!memcmp(bytes + at, IPTC_RESOURCE, 6)) return up_metadata_set_iptc(m, bytes + data_at, length, err);
        at = data_at + length + length % 2;
    }
    return KILN_OK;
}

uint8_t *up_metadata_make_resource(const up_metadata *m, size_t *size) {
    *size = 12 + m->iptc_size + m->iptc_size % 2;
    uint8_t *resource = calloc(*size, 1);
    if (!resource) return NULL;
    memcpy(resource, IPTC_RESOURCE, sizeof IPTC_RESOURCE);
    up_put_number(resource + 8, 4, true, m->iptc_size);
    memcpy(resource + 12, m->iptc, m->iptc_size);
    return resource;
}

/* A line with the kind, a line with the size, and then lines of hexadecimal digits. */
static kiln_status read_raw_profile(up_metadata *m, const char *text, kiln_error *err) {
    static const char digits[] = "0123456789abcdef";
    for (int line = 0; line < 2; line++) {
        text += strspn(text, "\n");
        text += strcspn(text, "\n");
    }
    uint8_t *bytes = calloc(strlen(text) / 2 + 1, 1);
    if (!bytes) return kiln_out_of_memory(err);
    size_t count = 0;
    for (; *text; text++) {
        const char *digit = strchr(digits, *text);
        if (!digit) continue;
        bytes[count / 2] = (uint8_t)(bytes[count / 2] << 4 | (digit - digits));
        count++;
    }
    enum { IPTC_MARKER = 0x1C };
    kiln_status status;
    switch (*bytes) {
    case '<': status = up_metadata_set_xmp(m, bytes, count / 2, err); break;
    case '8': status = up_metadata_read_resources(m, bytes, count / 2, err); break;
    case IPTC_MARKER: status = up_metadata_set_iptc(m, bytes, count / 2, err); break;
    default: status = up_exif_read(&m->exif, bytes, count / 2, err);
    }
    free(bytes);
    return status;
}

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

/* ImageMagick copies EXIF into text chunks. */
static bool is_outdated(const char *key) {
    static const char *const prefixes[] = {"exif:Orientation", "exif:Pixel",       "exif:ExifImage",
                                           "exif:ImageWidth",  "exif:ImageLength", "exif:thumbnail:"};
    for (size_t i = 0; i < KILN_COUNT(prefixes); i++)
        if (starts_with(key, prefixes[i])) return true;
    return false;
}

kiln_status up_metadata_add_text(up_metadata *m, const up_text *text, kiln_error *err) {
    if (!strcmp(text->key, "XML:com.adobe.xmp")) return up_metadata_set_xmp(m, text->text, strlen(text->text), err);
    if (starts_with(text->key, "Raw profile type ")) return read_raw_profile(m, text->text, err);
    if (starts_with(text->text, UP_STAMP_PREFIX) || is_outdated(text->key)) return KILN_OK;
    up_text copy = {kiln_arena_string(&m->arena, text->key), kiln_arena_string(&m->arena, text->text)};
    if (text->language) {
        copy.language = kiln_arena_string(&m->arena, text->language);
        copy.translated_key = kiln_arena_string(&m->arena, text->translated_key ? text->translated_key : "");
    }
    const bool copied = copy.key && copy.text && (!text->language || (copy.language && copy.translated_key));
    return copied && KILN_APPEND(m->texts, copy) ? KILN_OK : kiln_out_of_memory(err);
}

int up_metadata_orientation(const up_metadata *m) {
    double number = up_exif_number(&m->exif, UP_EXIF_MAIN, UP_TAG_ORIENTATION);
    if (!number) number = (double)up_xmp_number(m->xmp, "tiff:Orientation");
    return number >= 1 && number <= 8 ? (int)number : 0;
}

/* ---- Updating ---- */

/* Programs write 72 or 96 dpi when they know no better, so any other value comes first. */
static bool is_chosen(const up_metadata *m) {
    const long across = lround(m->resolution[0]);
    return across && !m->is_ratio_only && across != 72 && across != 96;
}

static void settle_resolution(up_metadata *m, const up_change *change) {
    const double across = up_exif_number(&m->exif, UP_EXIF_MAIN, UP_TAG_X_RESOLUTION);
    const double down = up_exif_number(&m->exif, UP_EXIF_MAIN, UP_TAG_Y_RESOLUTION);
    const double unit = up_exif_number(&m->exif, UP_EXIF_MAIN, UP_TAG_RESOLUTION_UNIT);
    double *resolution = m->resolution;
    if (across && down && !is_chosen(m) && (unit != NO_UNIT || !resolution[0])) {
        resolution[0] = unit == CENTIMETRE ? across * UP_CENTIMETRES_IN_INCH : across;
        resolution[1] = unit == CENTIMETRE ? down * UP_CENTIMETRES_IN_INCH : down;
        m->is_ratio_only = unit == NO_UNIT;
    }
    if (change->is_transposed) {
        const double first = resolution[0];
        resolution[0] = resolution[1];
        resolution[1] = first;
    }
    /* Square pixels stay square. Others keep the shape in which the picture is shown. */
    if (resolution[0] != resolution[1]) resolution[0] *= change->stretch;
    const double precision = 1000; /* formats hold a ratio as two whole numbers */
    for (int i = 0; m->is_ratio_only && change->stretch != 1 && i < 2; i++)
        resolution[i] = round(resolution[i] * precision);
    if (!resolution[0] || !resolution[1] || (m->is_ratio_only && resolution[0] == resolution[1]))
        resolution[0] = resolution[1] = 0;
}

static bool update_exif(up_metadata *m, const up_change *change) {
    up_exif *exif = &m->exif;
    const struct {
        up_exif_directory directory;
        int tag;
        int64_t value;
    } facts[] = {{UP_EXIF_MAIN, UP_TAG_ORIENTATION, 1},
                 {UP_EXIF_MAIN, UP_TAG_WIDTH, change->width},
                 {UP_EXIF_MAIN, UP_TAG_HEIGHT, change->height},
                 {UP_EXIF_PHOTO, UP_TAG_PHOTO_WIDTH, change->width},
                 {UP_EXIF_PHOTO, UP_TAG_PHOTO_HEIGHT, change->height}};
    for (size_t i = 0; i < KILN_COUNT(facts); i++)
        if (up_exif_number(exif, facts[i].directory, facts[i].tag) &&
            !up_exif_set(exif, facts[i].directory, facts[i].tag, (double)facts[i].value))
            return false;
    up_exif_remove(exif, UP_EXIF_PHOTO, UP_TAG_SUBJECT_AREA); /* these are in the old picture's pixels */
    up_exif_remove(exif, UP_EXIF_PHOTO, UP_TAG_SUBJECT_LOCATION);
    const bool has_resolution = up_exif_number(exif, UP_EXIF_MAIN, UP_TAG_X_RESOLUTION);
    if (!m->resolution[0] || (!has_resolution && !change->needs_exif_resolution)) return true;
    return up_exif_set(exif, UP_EXIF_MAIN, UP_TAG_X_RESOLUTION, m->resolution[0]) &&
           up_exif_set(exif, UP_EXIF_MAIN, UP_TAG_Y_RESOLUTION, m->resolution[1]) &&
           up_exif_set(exif, UP_EXIF_MAIN, UP_TAG_RESOLUTION_UNIT, m->is_ratio_only ? NO_UNIT : INCH);
}

static bool update_xmp(up_metadata *m, const up_change *change) {
    /* Thumbnails, and references to gain maps, depth maps and clips that followed the picture in its file. */
    static const char *const gone[] = {"xmp:Thumbnails",      "xap:Thumbnails",    "xmpNote:HasExtendedXMP",
                                       "Container:Directory", "hdrgm:Version",     "GCamera:MotionPhoto",
                                       "GCamera:MicroVideo",  "Camera:MotionPhoto"};
    for (size_t i = 0; i < KILN_COUNT(gone); i++) up_xmp_remove(m->xmp, gone[i]);
    char width[24], height[24];
    snprintf(width, sizeof width, "%" PRId64, change->width);
    snprintf(height, sizeof height, "%" PRId64, change->height);
    return up_xmp_replace(&m->xmp, "tiff:Orientation", "1") && up_xmp_replace(&m->xmp, "tiff:ImageWidth", width) &&
           up_xmp_replace(&m->xmp, "tiff:ImageLength", height) &&
           up_xmp_replace(&m->xmp, "exif:PixelXDimension", width) &&
           up_xmp_replace(&m->xmp, "exif:PixelYDimension", height);
}

kiln_status up_metadata_update(up_metadata *m, const up_change *change, kiln_error *err) {
    settle_resolution(m, change);
    return update_exif(m, change) && update_xmp(m, change) ? KILN_OK : kiln_out_of_memory(err);
}
