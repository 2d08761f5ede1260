#include "upscale/codecs/codec.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

/* ---- libtiff on a FILE ---- */

typedef struct tiff_file {
    FILE *file;
    TIFF *tiff;
    kiln_error error; /* the first */
    uint8_t *buffer;
} tiff_file;

static tmsize_t read_bytes(thandle_t handle, void *to, tmsize_t size) {
    return (tmsize_t)fread(to, 1, (size_t)size, ((tiff_file *)handle)->file);
}

static tmsize_t write_bytes(thandle_t handle, void *from, tmsize_t size) {
    tiff_file *f = handle;
    return up_write(f->file, from, (size_t)size, &f->error) ? -1 : size;
}

static toff_t seek(thandle_t handle, toff_t offset, int from) {
    tiff_file *f = handle;
    if (!fseeko(f->file, (off_t)offset, from)) return (toff_t)ftello(f->file);
    if (ferror(f->file)) (void)kiln_system_error(&f->error);
    return (toff_t)-1;
}

static toff_t size_of(thandle_t handle) {
    const toff_t here = seek(handle, 0, SEEK_CUR), size = seek(handle, 0, SEEK_END);
    seek(handle, here, SEEK_SET);
    return size;
}

static int leave_open(thandle_t handle) { return !handle; }

KILN_PRINTF(4, 0)
static int keep_error(TIFF *tiff, void *user, const char *part, const char *format, va_list arguments) {
    (void)tiff, (void)part;
    tiff_file *f = user;
    if (f && !*f->error.message) vsnprintf(f->error.message, sizeof f->error.message, format, arguments);
    return 1;
}

static bool open_tiff(tiff_file *f, const char *mode) {
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options) return false;
    TIFFOpenOptionsSetErrorHandlerExtR(options, keep_error, f);
    TIFFOpenOptionsSetWarningHandlerExtR(options, keep_error, NULL);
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
    uint16_t bits, samples, format, photometric, planar, orientation, extra_count, *extras;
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
    TIFFGetFieldDefaulted(tiff, TIFFTAG_ORIENTATION, &form.orientation);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &form.extra_count, &form.extras);
    return form;
}

/* A strip or tile, whose samples are those of the picture from `first` on. */
static void place_block(const kiln_pixels *block, int first, const kiln_pixels *to) {
    const int count = (int)kiln_min(block->channels, to->channels - first);
    for (int64_t y = 0; y < to->height; y++)
        for (int64_t x = 0; x < to->width; x++)
            for (int c = 0; c < count; c++)
                up_put(up_row(to, y), x * to->channels + first + c, to->type,
                       up_get(up_row(block, y), x * block->channels + c, to->type));
}

static kiln_status read_blocks(tiff_file *f, const tiff_form *form, const kiln_pixels *to, kiln_error *err) {
    const bool tiled = TIFFIsTiled(f->tiff), planes = form->planar == PLANARCONFIG_SEPARATE;
    uint32_t width = form->width, height = 0;
    if (tiled) TIFFGetField(f->tiff, TIFFTAG_TILEWIDTH, &width);
    TIFFGetFieldDefaulted(f->tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &height);
    if (!width || !height) return kiln_fail(err, KILN_INVALID_FILE, "its strips or tiles are empty");
    kiln_pixels block = {NULL, width, kiln_min(height, to->height), planes ? 1 : form->samples, to->type};
    KILN_TRY(up_allocate(&block, err));
    f->buffer = block.data;
    const int64_t across = kiln_ceil_div(to->width, width), per_plane = across * kiln_ceil_div(to->height, height);
    for (int64_t i = 0; i < per_plane * (planes ? to->channels : 1); i++) {
        const int64_t x = i % across * width, y = i % per_plane / across * height;
        const kiln_pixels part = up_part(to, x, y, kiln_min(width, to->width - x), kiln_min(height, to->height - y));
        const tmsize_t size = part.height * block.row_bytes;
        if ((tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(f->tiff, (uint32_t)i, block.data, size) != size)
            return failure(f, KILN_INVALID_FILE, err);
        place_block(&block, (int)(i / per_plane), &part);
    }
    return KILN_OK;
}

static void correct_samples(const kiln_pixels *p, bool premultiplied, bool inverted) {
    const int64_t white = up_white(p);
    for (int64_t i = 0; (premultiplied || inverted) && i < p->width * p->height * p->channels; i += p->channels) {
        const int64_t alpha = premultiplied ? up_get(p->data, i + p->channels - 1, p->type) : white;
        for (int c = 0; alpha && c < up_colours(p); c++) {
            const int64_t value = kiln_min((up_get(p->data, i + c, p->type) * white + alpha / 2) / alpha, white);
            up_put(p->data, i + c, p->type, (int)(inverted ? white - value : value));
        }
    }
}

/* Palettes, fewer bits, YCbCr and Lab, which libtiff converts to 8-bit RGBA. */
static kiln_status read_converted(tiff_file *f, const tiff_form *form, up_picture *picture, kiln_error *err) {
    char reason[1024];
    if (!TIFFRGBAImageOK(f->tiff, reason)) return kiln_fail(err, KILN_UNSUPPORTED, "this kind of TIFF: %s", reason);
    const int channels = form->photometric <= PHOTOMETRIC_MINISBLACK ? 1 : 3;
    KILN_TRY(up_picture_allocate(picture, form->width, form->height, channels, KILN_U8, err));
    kiln_pixels rgba = {NULL, form->width, form->height, 4, KILN_U8};
    KILN_TRY(up_allocate(&rgba, err));
    f->buffer = rgba.data;
    if (!TIFFReadRGBAImageOriented(f->tiff, form->width, form->height, rgba.data, form->orientation, true))
        return failure(f, KILN_INVALID_FILE, err);
    place_block(&rgba, 0, &picture->pixels);
    return KILN_OK;
}

static kiln_status read_pixels(tiff_file *f, up_picture *picture, kiln_error *err) {
    const tiff_form form = read_form(f->tiff);
    const bool cmyk = form.photometric == PHOTOMETRIC_SEPARATED;
    const int colours = cmyk ? 4 : form.photometric == PHOTOMETRIC_RGB ? 3 : form.photometric <= PHOTOMETRIC_MINISBLACK;
    const bool is_plain = colours && form.samples >= colours && (form.bits == 8 || form.bits == 16);
    const bool alpha = is_plain ? form.samples > colours : form.extra_count;
    picture->orientation = form.orientation;
    if (form.format != SAMPLEFORMAT_UINT && form.format != SAMPLEFORMAT_VOID)
        return kiln_fail(err, KILN_UNSUPPORTED, "the TIFF's samples are signed or floating-point");
    if (alpha && (cmyk || !is_plain))
        return kiln_fail(err, KILN_UNSUPPORTED, "a TIFF with alpha must be gray or RGB, of 8 or 16 bits");
    if (!is_plain) return read_converted(f, &form, picture, err);
    picture->is_cmyk = cmyk;
    KILN_TRY(up_picture_allocate(picture, form.width, form.height, colours + alpha, form.bits == 8 ? KILN_U8 : KILN_U16,
                                 err));
    KILN_TRY(read_blocks(f, &form, &picture->pixels, err));
    correct_samples(&picture->pixels, alpha && form.extra_count && form.extras[0] == EXTRASAMPLE_ASSOCALPHA,
                    form.photometric == PHOTOMETRIC_MINISWHITE);
    return KILN_OK;
}

static kiln_status read_picture(tiff_file *f, up_picture *picture, kiln_error *err) {
    if (!open_tiff(f, "r")) return failure(f, KILN_INVALID_FILE, err);
    uint32_t size;
    void *profile;
    if (TIFFGetField(f->tiff, TIFFTAG_ICCPROFILE, &size, &profile))
        KILN_TRY(up_picture_set_profile(picture, profile, size, err));
    KILN_TRY(read_pixels(f, picture, err));
    for (uint32_t kind; TIFFReadDirectory(f->tiff);)
        if (!TIFFGetField(f->tiff, TIFFTAG_SUBFILETYPE, &kind) || !(kind & FILETYPE_REDUCEDIMAGE))
            return kiln_fail(err, KILN_UNSUPPORTED, "the TIFF has several pages; split them first, as tiffsplit does");
    return KILN_OK;
}

static kiln_status decode(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err) {
    tiff_file f = {fmemopen((void *)bytes, size, "r")};
    if (!f.file) return kiln_out_of_memory(err);
    const kiln_status status = read_picture(&f, picture, err);
    close_tiff(&f);
    fclose(f.file);
    return status;
}

/* ---- Encoding ---- */

typedef struct tiff_writer {
    tiff_file file;
    uint32_t filled;
} tiff_writer;

static kiln_status begin(up_encoder *e, kiln_error *err) {
    enum { STRIP_BYTES = 256 << 10 };
    tiff_file *f = &((tiff_writer *)e->state)->file;
    const kiln_pixels *shape = &e->shape;
    const int64_t row_bytes = shape->width * up_pixel_bytes(shape);
    f->file = e->file;
    if (!(f->buffer = malloc((size_t)row_bytes))) return kiln_out_of_memory(err);
    if (!open_tiff(f, (double)row_bytes * (double)shape->height > 4e9 ? "w8" : "w")) /* BigTIFF only if need be */
        return failure(f, KILN_IO_ERROR, err);
    const int64_t tags[][2] = {
        {TIFFTAG_IMAGEWIDTH, shape->width},
        {TIFFTAG_IMAGELENGTH, shape->height},
        {TIFFTAG_BITSPERSAMPLE, 8 * (int64_t)up_sample_bytes(shape)},
        {TIFFTAG_SAMPLESPERPIXEL, shape->channels},
        {TIFFTAG_PHOTOMETRIC, up_colours(shape) == 1 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB},
        {TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG},
        {TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE},
        {TIFFTAG_PREDICTOR, PREDICTOR_HORIZONTAL},
        {TIFFTAG_ZIPQUALITY, kiln_min(1 + e->compression / 10, 9)},
        {TIFFTAG_ROWSPERSTRIP, kiln_ceil_div(STRIP_BYTES, row_bytes)},
    };
    bool set = true;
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
    return fseek(e->file, 0, SEEK_END) ? kiln_system_error(err) : up_write(e->file, e->stamp, strlen(e->stamp), err);
}

static void release(up_encoder *e) { close_tiff(&((tiff_writer *)e->state)->file); }

const up_codec up_tiff = {.name = "TIFF",
                          .endings = {"tiff", "tif"},
                          .largest = INT32_MAX,
                          .has_alpha = true,
                          .has_gray = true,
                          .has_16_bits = true,
                          .state_size = sizeof(tiff_writer),
                          .decode = decode,
                          .begin = begin,
                          .add_rows = add_rows,
                          .finish = finish,
                          .release = release};
