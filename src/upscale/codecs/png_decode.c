#include "upscale/codecs/codec.h"

#include <png.h>
#include <string.h>

typedef struct reader {
    const uint8_t *next, *end;
    up_picture *picture;
    kiln_error *err;
} reader;

static void fail(png_structp png, const char *message) {
    kiln_error_set(((reader *)png_get_error_ptr(png))->err, KILN_INVALID_FILE, "%s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *message) {
    (void)png;
    (void)message;
}

static void read_bytes(png_structp png, uint8_t *to, size_t size) {
    reader *r = png_get_io_ptr(png);
    if (size > (size_t)(r->end - r->next)) png_error(png, "the file is truncated");
    memcpy(to, r->next, size);
    r->next += size;
}

static int note_chunk(png_structp png, png_unknown_chunkp chunk) {
    reader *r = png_get_user_chunk_ptr(png);
    const uint8_t *data = chunk->data;
    if (!memcmp(chunk->name, "cICP", 4) && chunk->size == 4)
        r->picture->cicp = (up_cicp){data[0], data[1], data[2], data[3]};
    return 1;
}

static kiln_status read_metadata(png_structp png, png_infop info, up_metadata *metadata, kiln_error *err) {
    uint8_t *bytes;
    png_uint_32 size, across, down;
    int unit;
    if (png_get_eXIf_1(png, info, &size, &bytes)) KILN_TRY(up_exif_read(&metadata->exif, bytes, size, err));
    if (png_get_pHYs(png, info, &across, &down, &unit)) {
        metadata->is_ratio_only = unit != PNG_RESOLUTION_METER;
        metadata->resolution[0] = metadata->is_ratio_only ? across : up_per_inch(across);
        metadata->resolution[1] = metadata->is_ratio_only ? down : up_per_inch(down);
    }
    png_text *texts;
    for (int i = 0, count = png_get_text(png, info, &texts, NULL); i < count; i++)
        KILN_TRY(up_metadata_add_text(metadata,
                                      &(up_text){texts[i].key, texts[i].text, texts[i].lang, texts[i].lang_key}, err));
    return KILN_OK;
}

static kiln_status read_description(png_structp png, png_infop info, up_picture *picture, kiln_error *err) {
    char *name;
    uint8_t *bytes;
    png_uint_32 size;
    int method;
    KILN_TRY(read_metadata(png, info, &picture->metadata, err));
    if (png_get_iCCP(png, info, &name, &method, &bytes, &size))
        return up_picture_set_profile(picture, bytes, size, err);
    if (png_get_valid(png, info, PNG_INFO_sRGB)) return KILN_OK;
    double *xy = picture->chromaticities;
    png_get_gAMA(png, info, &picture->gamma);
    png_get_cHRM(png, info, xy, xy + 1, xy + 2, xy + 3, xy + 4, xy + 5, xy + 6, xy + 7);
    return KILN_OK;
}

static kiln_status read_picture(png_structp png, png_infop info, reader *r, const up_source *source) {
    up_picture *picture = r->picture;
    if (setjmp(png_jmpbuf(png))) return KILN_INVALID_FILE;
    png_set_read_fn(png, r, read_bytes);
    png_set_read_user_chunk_fn(png, r, note_chunk);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, (const png_byte *)"cICP", 1); /* newer libpngs know it */
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, info);
    if (source->wants_no_pixels) return read_description(png, info, picture, r->err);
    const int kind = png_get_color_type(png, info);
    const bool alpha = kind & PNG_COLOR_MASK_ALPHA || png_get_valid(png, info, PNG_INFO_tRNS);
    const kiln_pixels form = {NULL, png_get_image_width(png, info), png_get_image_height(png, info),
                              (kind & PNG_COLOR_MASK_COLOR ? 3 : 1) + alpha,
                              png_get_bit_depth(png, info) == 16 ? KILN_U16 : KILN_U8};
    KILN_TRY(up_picture_allocate(source, picture, form, r->err));
    png_set_expand(png);
    png_set_swap(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if ((int64_t)png_get_rowbytes(png, info) != picture->pixels.row_bytes) png_error(png, "its chunks disagree");
    for (int64_t y = 0; y < passes * picture->pixels.height; y++)
        png_read_row(png, up_row(&picture->pixels, y % picture->pixels.height), NULL);
    png_read_end(png, info);
    return read_description(png, info, picture, r->err);
}

kiln_status up_png_decode(const up_source *source, up_picture *picture, kiln_error *err) {
    reader r = {source->bytes, source->bytes + source->size, picture, err};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &r, fail, ignore_warning);
    png_infop info = png_create_info_struct(png);
    const kiln_status status = info ? read_picture(png, info, &r, source) : kiln_out_of_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
