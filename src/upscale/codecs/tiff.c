#include "os/stream.h"
#include "upscale/codecs/codec.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

/* ---- libtiff, reading from memory or writing to a FILE ---- */

typedef struct tiff_file {
    const up_source *source;
    toff_t position; /* in the source */
    FILE *file;
    TIFF *tiff;
    kiln_error error;         /* the first */
    bool lacks_extra_samples; /* the tag that says what they are; libtiff then calls them unspecified */
    uint8_t *buffer;
} tiff_file;

static tmsize_t read_bytes(thandle_t handle, void *to, tmsize_t size) {
    tiff_file *f = handle;
    if (f->file) return (tmsize_t)fread(to, 1, (size_t)size, f->file);
    if (f->position >= f->source->size) return 0;
    size = kiln_min(size, (int64_t)(f->source->size - f->position));
    memcpy(to, f->source->bytes + f->position, (size_t)size);
    f->position += (toff_t)size;
    return size;
}

static tmsize_t write_bytes(thandle_t handle, void *from, tmsize_t size) {
    tiff_file *f = handle;
    return up_write(f->file, from, (size_t)size, &f->error) ? -1 : size;
}

static toff_t seek(thandle_t handle, toff_t offset, int from) {
    tiff_file *f = handle;
    if (!f->file) {
        if (from != SEEK_CUR) f->position = from == SEEK_END ? f->source->size : 0;
        return f->position += offset;
    }
    const int64_t position = kiln_stream_seek(f->file, (int64_t)offset, from);
    if (position < 0 && ferror(f->file)) (void)kiln_system_error(&f->error);
    return (toff_t)position;
}

static toff_t size_of(thandle_t handle) {
    const toff_t here = seek(handle, 0, SEEK_CUR), size = seek(handle, 0, SEEK_END);
    seek(handle, here, SEEK_SET);
    return size;
}

static int leave_open(thandle_t handle) { return !handle; }

KILN_PRINTF(4, 0)
static int keep_error(TIFF *tiff, void *user, const char *part, const char *format, va_list arguments) {
    (void)tiff;
    (void)part;
    tiff_file *f = user;
    if (!*f->error.message) vsnprintf(f->error.message, sizeof f->error.message, format, arguments);
    return 1;
}

static int note_warning(TIFF *tiff, void *user, const char *part, const char *format, va_list arguments) {
    (void)tiff;
    (void)part;
    (void)arguments;
    if (strstr(format, "ExtraSamples")) ((tiff_file *)user)->lacks_extra_samples = true;
    return 1;
}

static bool open_tiff(tiff_file *f, const char *mode) {
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options) return false;
    TIFFOpenOptionsSetErrorHandlerExtR(options, keep_error, f);
    TIFFOpenOptionsSetWarningHandlerExtR(options, note_warning, f);
    f->tiff = TIFFClientOpenExt("", mode, f, read_bytes, write_bytes, seek, leave_open, size_of, NULL, NULL, options);
    TIFFOpenOptionsFree(options);
    return f->tiff;
}

static void close_tiff(tiff_file *f) {
    if (f->tiff) TIFFClose(f->tiff);
    free(f->buffer);
    f->tiff = NULL;
    f->buffer = NULL;
}

static kiln_status failure(const tiff_file *f, kiln_status status, kiln_error *err) {
    return kiln_fail(err, status, "%s", *f->error.message ? f->error.message : "the file is truncated");
}

/* ---- Decoding ---- */

typedef struct tiff_form {
    uint32_t width, height;
    uint16_t bits, samples, format, photometric, planar, compression, inks, orientation, extra_count, *extras;
} tiff_form;

static tiff_form read_form(TIFF *tiff) {
    tiff_form form = {.photometric = PHOTOMETRIC_MINISBLACK};
    TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &form.width);
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &form.height);
    TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &form.photometric);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_BITSPERSAMPLE, &form.bits);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &form.samples);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &form.format);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_PLANARCONFIG, &form.planar);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_COMPRESSION, &form.compression);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_INKSET, &form.inks);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_ORIENTATION, &form.orientation);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &form.extra_count, &form.extras);
    return form;
}

/* Which of the file's samples each channel of the picture is. */
typedef struct sample_map {
    int of_channel[4];
} sample_map;

/* A strip or tile, which holds the file's samples from `first` on. */
static void place_block(const kiln_pixels *block, int first, const sample_map *map, const kiln_pixels *to) {
    for (int c = 0; c < to->channels; c++) {
        const int sample = map->of_channel[c] - first;
        for (int64_t y = 0; sample >= 0 && sample < block->channels && y < to->height; y++)
            for (int64_t x = 0; x < to->width; x++)
                up_put(up_row(to, y), x * to->channels + c, to->type,
                       up_get(up_row(block, y), x * block->channels + sample, to->type));
    }
}

static kiln_status read_blocks(tiff_file *f, const tiff_form *form, const sample_map *map, const kiln_pixels *to,
                               kiln_error *err) {
    const bool tiled = TIFFIsTiled(f->tiff), planes = form->planar == PLANARCONFIG_SEPARATE;
    uint32_t width = form->width, height = 0;
    if (tiled) TIFFGetField(f->tiff, TIFFTAG_TILEWIDTH, &width);
    TIFFGetFieldDefaulted(f->tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &height);
    if (!width || !height) return kiln_fail(err, KILN_INVALID_FILE, "its strips or tiles are empty");
    kiln_pixels block = {NULL, width, kiln_min(height, to->height), planes ? 1 : form->samples, to->type};
    const up_source limits = {.size = f->source->size}; /* a tile may be far larger than the picture */
    KILN_TRY(
        up_check_size(&limits, block.width * kiln_ceil_div(block.channels, 4), tiled ? height : block.height, err));
    KILN_TRY(up_allocate(&block, err));
    f->buffer = block.data;
    const int64_t across = kiln_ceil_div(to->width, width), per_plane = across * kiln_ceil_div(to->height, height);
    for (int64_t i = 0; i < per_plane * (planes ? map->of_channel[to->channels - 1] + 1 : 1); i++) {
        const int64_t x = i % across * width, y = i % per_plane / across * height;
        const kiln_pixels part = up_part(to, x, y, kiln_min(width, to->width - x), kiln_min(height, to->height - y));
        const tmsize_t size = part.height * block.row_bytes;
        if ((tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(f->tiff, (uint32_t)i, block.data, size) != size)
            return failure(f, KILN_INVALID_FILE, err);
        place_block(&block, (int)(i / per_plane), map, &part);
    }
    return KILN_OK;
}

static void invert_gray(const kiln_pixels *p) {
    for (int64_t i = 0; i < p->width * p->height * p->channels; i += p->channels)
        up_put(p->data, i, p->type, up_white(p) - up_get(p->data, i, p->type));
}

/* Palettes, fewer bits, YCbCr and Lab, which libtiff converts to 8-bit RGBA. */
static kiln_status read_converted(tiff_file *f, const tiff_form *form, up_picture *picture, kiln_error *err) {
    char reason[1024];
    if (!TIFFRGBAImageOK(f->tiff, reason)) return kiln_fail(err, KILN_UNSUPPORTED, "this kind of TIFF: %s", reason);
    const int channels = form->photometric <= PHOTOMETRIC_MINISBLACK ? 1 : 3;
    KILN_TRY(up_picture_allocate(f->source, picture, (kiln_pixels){NULL, form->width, form->height, channels, KILN_U8},
                                 err));
    kiln_pixels rgba = {NULL, form->width, form->height, 4, KILN_U8};
    KILN_TRY(up_allocate(&rgba, err));
    f->buffer = rgba.data;
    if (!TIFFReadRGBAImageOriented(f->tiff, form->width, form->height, rgba.data, form->orientation, true))
        return failure(f, KILN_INVALID_FILE, err);
    place_block(&rgba, 0, &(sample_map){{0, 1, 2}}, &picture->pixels);
    return KILN_OK;
}

/* Which of the extra samples is alpha; -1 if none. Others may be infrared, or a mask that an editor saved. OpenCV
 * writes alpha without saying so. */
static int find_alpha(const tiff_file *f, const tiff_form *form) {
    for (int i = 0; i < form->extra_count; i++)
        if (form->extras[i] != EXTRASAMPLE_UNSPECIFIED) return i;
    return f->lacks_extra_samples && form->extra_count == 1 ? 0 : -1;
}

/* 0 for those that libtiff must convert. */
static int count_colours(const tiff_form *form) {
    if (form->bits != 8 && form->bits != 16) return 0;
    switch (form->photometric) {
    case PHOTOMETRIC_MINISWHITE:
    case PHOTOMETRIC_MINISBLACK: return 1;
    case PHOTOMETRIC_RGB: return 3;
    case PHOTOMETRIC_SEPARATED: return 4;
    default: return 0;
    }
}

static kiln_status read_pixels(tiff_file *f, up_picture *picture, kiln_error *err) {
    const tiff_form form = read_form(f->tiff);
    const int colours = count_colours(&form), alpha = find_alpha(f, &form);
    const bool is_plain = colours && form.samples >= colours + alpha + 1,
               cmyk = form.photometric == PHOTOMETRIC_SEPARATED;
    picture->orientation = form.orientation;
    if (form.extra_count > (alpha >= 0)) picture->warning = "its extra channels are not alpha, and are left out";
    if (!TIFFIsCODECConfigured(form.compression))
        return kiln_fail(err, KILN_UNSUPPORTED, "libtiff lacks the TIFF's compression, number %d", form.compression);
    if (form.format != SAMPLEFORMAT_UINT && form.format != SAMPLEFORMAT_VOID)
        return kiln_fail(err, KILN_UNSUPPORTED, "the TIFF's samples are signed or floating-point");
    if (cmyk && form.inks != INKSET_CMYK) return kiln_fail(err, KILN_UNSUPPORTED, "the TIFF's inks are not CMYK");
    if (alpha >= 0 && (cmyk || !is_plain))
        return kiln_fail(err, KILN_UNSUPPORTED, "a TIFF with alpha must be gray or RGB, of 8 or 16 bits");
    if (!is_plain) return read_converted(f, &form, picture, err);
    picture->is_cmyk = cmyk;
    sample_map map = {{0, 1, 2, 3}};
    if (alpha >= 0) map.of_channel[colours] = colours + alpha;
    const kiln_pixels pixels = {NULL, form.width, form.height, colours + (alpha >= 0),
                                form.bits == 8 ? KILN_U8 : KILN_U16};
    KILN_TRY(up_picture_allocate(f->source, picture, pixels, err));
    KILN_TRY(read_blocks(f, &form, &map, &picture->pixels, err));
    if (alpha >= 0 && form.extras[alpha] == EXTRASAMPLE_ASSOCALPHA) up_unpremultiply(&picture->pixels);
    if (form.photometric == PHOTOMETRIC_MINISWHITE) invert_gray(&picture->pixels);
    return KILN_OK;
}

/* Moves to the one directory that is no preview. */
static kiln_status find_page(const tiff_file *f, kiln_error *err) {
    uint64_t page = 0;
    const uint8_t *version;
    if (TIFFGetField(f->tiff, TIFFTAG_DNGVERSION, &version))
        return kiln_fail(err, KILN_UNSUPPORTED, "kiln cannot decode camera raw files; convert it to PNG first");
    do {
        uint32_t kind;
        if (TIFFGetField(f->tiff, TIFFTAG_SUBFILETYPE, &kind) && kind & FILETYPE_REDUCEDIMAGE) continue;
        if (page)
            return kiln_fail(err, KILN_UNSUPPORTED, "the TIFF has several pages; split them first, as tiffsplit does");
        page = TIFFCurrentDirOffset(f->tiff);
    } while (TIFFReadDirectory(f->tiff));
    if (!page) return kiln_fail(err, KILN_UNSUPPORTED, "the TIFF's pages are only previews, as in a camera's raw file");
    return TIFFSetSubDirectory(f->tiff, page) ? KILN_OK : failure(f, KILN_INVALID_FILE, err);
}

static kiln_status read_description(const tiff_file *f, up_picture *picture, kiln_error *err) {
    up_metadata *metadata = &picture->metadata;
    uint32_t size;
    const char *bytes;
    if (TIFFGetField(f->tiff, TIFFTAG_ICCPROFILE, &size, &bytes))
        KILN_TRY(up_picture_set_profile(picture, bytes, size, err));
    if (TIFFGetField(f->tiff, TIFFTAG_XMLPACKET, &size, &bytes))
        KILN_TRY(up_metadata_set_xmp(metadata, bytes, size, err));
    if (TIFFGetField(f->tiff, TIFFTAG_RICHTIFFIPTC, &size, &bytes))
        KILN_TRY(up_metadata_set_iptc(metadata, bytes, size, err));
    KILN_TRY(up_exif_read(&metadata->exif, f->source->bytes, f->source->size, err));
    up_exif_remove(&metadata->exif, UP_EXIF_MAIN, UP_TAG_WIDTH);
    up_exif_remove(&metadata->exif, UP_EXIF_MAIN, UP_TAG_HEIGHT);
    /* tifffile, ImageJ and OME put the old array's shape there. */
    if (TIFFGetField(f->tiff, TIFFTAG_IMAGEDESCRIPTION, &bytes) &&
        (strstr(bytes, "{\"shape\":") || strstr(bytes, "ImageJ=") || strstr(bytes, "<OME ")))
        up_exif_remove(&metadata->exif, UP_EXIF_MAIN, TIFFTAG_IMAGEDESCRIPTION);
    return KILN_OK;
}

static kiln_status decode(const up_source *source, up_picture *picture, kiln_error *err) {
    tiff_file f = {source};
    kiln_status status = open_tiff(&f, "r") ? find_page(&f, err) : failure(&f, KILN_INVALID_FILE, err);
    if (!status) status = read_description(&f, picture, err);
    if (!status) status = read_pixels(&f, picture, err);
    close_tiff(&f);
    return status;
}

/* ---- Encoding ---- */

typedef struct tiff_writer {
    tiff_file file;
    uint32_t filled;
} tiff_writer;

static bool set_metadata_fields(TIFF *tiff, const up_metadata *metadata) {
    bool set = true;
    for (size_t i = 0; i < metadata->exif.entries.count; i++) {
        const up_exif_entry *entry = &metadata->exif.entries.items[i];
        const TIFFField *field = entry->directory == UP_EXIF_MAIN && entry->type == UP_EXIF_ASCII
                                     ? TIFFFindField(tiff, entry->tag, TIFF_ASCII)
                                     : NULL;
        if (field && !TIFFFieldPassCount(field)) set &= TIFFSetField(tiff, entry->tag, entry->value);
    }
    if (metadata->xmp) set &= TIFFSetField(tiff, TIFFTAG_XMLPACKET, (uint32_t)strlen(metadata->xmp), metadata->xmp);
    if (metadata->iptc)
        set &= TIFFSetField(tiff, TIFFTAG_RICHTIFFIPTC, (uint32_t)kiln_round_up((int64_t)metadata->iptc_size, 4),
                            metadata->iptc);
    if (!metadata->resolution[0]) return set;
    return set && TIFFSetField(tiff, TIFFTAG_XRESOLUTION, metadata->resolution[0]) &&
           TIFFSetField(tiff, TIFFTAG_YRESOLUTION, metadata->resolution[1]) &&
           TIFFSetField(tiff, TIFFTAG_RESOLUTIONUNIT, metadata->is_ratio_only ? RESUNIT_NONE : RESUNIT_INCH);
}

/* EXIF's own directories follow the header, where their offsets hold. libtiff appends all else. */
static kiln_status write_exif_directories(tiff_file *f, const up_exif *exif, bool is_big, kiln_error *err) {
    const size_t header_size = is_big ? 16 : 8;
    up_exif_block block;
    KILN_TRY(up_exif_write(exif, is_big, INT32_MAX, &block, err));
    const uint64_t photo = block.offsets[UP_EXIF_PHOTO], gps = block.offsets[UP_EXIF_GPS];
    bool written =
        !(photo || gps) || (seek(f, header_size, SEEK_SET) == header_size &&
                            write_bytes(f, block.bytes + header_size, (tmsize_t)(block.size - header_size)) >= 0);
    if (photo) written &= TIFFSetField(f->tiff, TIFFTAG_EXIFIFD, photo);
    if (gps) written &= TIFFSetField(f->tiff, TIFFTAG_GPSIFD, gps);
    free(block.bytes);
    return written ? KILN_OK : failure(f, KILN_IO_ERROR, err);
}

static kiln_status begin(up_encoder *e, kiln_error *err) {
    enum { STRIP_BYTES = 256 << 10 };
    tiff_file *f = &((tiff_writer *)e->state)->file;
    const kiln_pixels *shape = &e->shape;
    const int64_t row_bytes = shape->width * up_pixel_bytes(shape);
    f->file = e->file;
    if (!(f->buffer = malloc((size_t)row_bytes))) return kiln_out_of_memory(err);
    const up_metadata *metadata = &e->source->metadata;
    const bool is_big = (double)row_bytes * (double)shape->height > 4e9; /* BigTIFF only if need be */
    const char mode[] = {'w', metadata->exif.is_big_endian ? 'b' : 'l', is_big ? '8' : '4', '\0'};
    if (!open_tiff(f, mode)) return failure(f, KILN_IO_ERROR, err);
    KILN_TRY(write_exif_directories(f, &metadata->exif, is_big, err));
    const int64_t tags[][2] = {
        {TIFFTAG_IMAGEWIDTH, shape->width},
        {TIFFTAG_IMAGELENGTH, shape->height},
        {TIFFTAG_BITSPERSAMPLE, 8 * (int64_t)up_sample_bytes(shape)},
        {TIFFTAG_SAMPLESPERPIXEL, shape->channels},
        {TIFFTAG_PHOTOMETRIC, up_colours(shape) == 1 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB},
        {TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG},
        {TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT},
        {TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE},
        {TIFFTAG_PREDICTOR, PREDICTOR_HORIZONTAL},
        {TIFFTAG_ZIPQUALITY, kiln_min(1 + e->compression / 10, 9)},
        {TIFFTAG_ROWSPERSTRIP, kiln_ceil_div(STRIP_BYTES, row_bytes)},
    };
    bool set = set_metadata_fields(f->tiff, metadata);
    for (size_t i = 0; i < KILN_COUNT(tags); i++) set &= TIFFSetField(f->tiff, (uint32_t)tags[i][0], (int)tags[i][1]);
    if (up_has_alpha(shape))
        set &= TIFFSetField(f->tiff, TIFFTAG_EXTRASAMPLES, 1, (uint16_t[]){EXTRASAMPLE_UNASSALPHA});
    if (e->source->profile)
        set &= TIFFSetField(f->tiff, TIFFTAG_ICCPROFILE, (uint32_t)e->source->profile_size, e->source->profile);
    return set ? KILN_OK : failure(f, KILN_IO_ERROR, err);
}

static kiln_status add_rows(void *encoder, const kiln_pixels *rows, kiln_error *err) {
    tiff_writer *w = ((up_encoder *)encoder)->state;
    for (int64_t y = 0; y < rows->height; y++) {
        memcpy(w->file.buffer, up_row(rows, y), (size_t)(rows->width * up_pixel_bytes(rows))); /* libtiff alters it */
        if (TIFFWriteScanline(w->file.tiff, w->file.buffer, w->filled++, 0) < 0)
            return failure(&w->file, KILN_IO_ERROR, err);
    }
    return KILN_OK;
}

/* The stamp follows the directory, where nothing refers to it. */
static kiln_status finish(up_encoder *e, kiln_error *err) {
    tiff_file *f = &((tiff_writer *)e->state)->file;
    if (!TIFFFlush(f->tiff)) return failure(f, KILN_IO_ERROR, err);
    close_tiff(f);
    return kiln_stream_seek(e->file, 0, SEEK_END) < 0 ? kiln_system_error(err)
                                                      : up_write(e->file, e->stamp, strlen(e->stamp), err);
}

static void release(up_encoder *e) { close_tiff(&((tiff_writer *)e->state)->file); }

const up_codec up_tiff = {.largest = INT32_MAX,
                          .has_alpha = true,
                          .has_gray = true,
                          .has_16_bits = true,
                          .has_resolution = true,
                          .state_size = sizeof(tiff_writer),
                          .decode = decode,
                          .begin = begin,
                          .add_rows = add_rows,
                          .finish = finish,
                          .release = release};
