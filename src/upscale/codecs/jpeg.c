#include "upscale/codecs/codec.h"

#include <errno.h>
#include <jpeglib.h>
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <jerror.h>

enum { DEFAULT_QUALITY = 95, FULL_CHROMA_QUALITY = 90, SEGMENT_BYTES = 65533 };
enum { EXIF_AND_XMP = JPEG_APP0 + 1, PROFILE = JPEG_APP0 + 2, PHOTOSHOP = JPEG_APP0 + 13 }; /* markers */
enum { RATIO_ONLY, PER_INCH, PER_CENTIMETRE };                                              /* JFIF's units */

/* What segments begin with, the last zero included. */
static const char EXIF_HEADER[] = "Exif\0", XMP_HEADER[] = "http://ns.adobe.com/xap/1.0/",
                  PHOTOSHOP_HEADER[] = "Photoshop 3.0";

typedef struct guard {
    struct jpeg_error_mgr manager;
    jmp_buf escape;
    kiln_status status;
    kiln_error *err;
} guard;

static void fail(j_common_ptr jpeg) {
    guard *g = (guard *)jpeg->err;
    const int code = g->manager.msg_code, reason = errno;
    char message[JMSG_LENGTH_MAX];
    g->manager.format_message(jpeg, message);
    const char *cause = message;
    g->status = jpeg->is_decompressor ? KILN_INVALID_FILE : KILN_IO_ERROR;
    switch (code) {
    case JERR_OUT_OF_MEMORY: g->status = KILN_OUT_OF_MEMORY; break;
    case JERR_BAD_PRECISION:
    case JERR_IMAGE_TOO_BIG:
    case JERR_SOF_UNSUPPORTED: g->status = KILN_UNSUPPORTED; break;
    case JERR_FILE_WRITE: cause = strerror(reason); break;
    case JWRN_JPEG_EOF: cause = "the file is truncated"; break;
    default: break;
    }
    kiln_error_set(g->err, g->status, "%s", cause);
    longjmp(g->escape, 1);
}

/* libjpeg only warns of missing or damaged data, and makes up pixels. Some cameras do leave a few stray bytes. */
static void judge_warning(j_common_ptr jpeg, int level) {
    enum { MOST_STRAY_BYTES = 32 };
    if (level >= 0) return;
    switch (jpeg->err->msg_code) {
    case JWRN_JFIF_MAJOR:
    case JWRN_ADOBE_XFORM:
    case JWRN_NOT_SEQUENTIAL:
    case JWRN_BOGUS_ICC: return;
    case JWRN_EXTRANEOUS_DATA:
        if (!((j_decompress_ptr)jpeg)->input_scan_number || jpeg->err->msg_parm.i[0] <= MOST_STRAY_BYTES) return;
        break;
    default: break;
    }
    fail(jpeg);
}

static struct jpeg_error_mgr *start_guard(guard *g, kiln_error *err) {
    jpeg_std_error(&g->manager);
    g->manager.error_exit = fail;
    g->manager.emit_message = judge_warning;
    g->err = err;
    return &g->manager;
}

static bool begins_with(jpeg_saved_marker_ptr segment, const char *header, size_t size) {
    return segment->data_length >= size && !memcmp(segment->data, header, size);
}

static kiln_status read_segment(jpeg_saved_marker_ptr segment, up_metadata *metadata, kiln_error *err) {
    const uint8_t *data = segment->data;
    const size_t size = segment->data_length;
    if (segment->marker == JPEG_COM) {
        char *text = kiln_format("%.*s", (int)size, (const char *)data);
        const kiln_status status =
            text ? up_metadata_add_text(metadata, &(up_text){"Comment", text}, err) : kiln_out_of_memory(err);
        free(text);
        return status;
    }
    if (begins_with(segment, EXIF_HEADER, 4)) return up_exif_read(&metadata->exif, data, size, err);
    if (begins_with(segment, XMP_HEADER, sizeof XMP_HEADER))
        return up_metadata_set_xmp(metadata, data + sizeof XMP_HEADER, size - sizeof XMP_HEADER, err);
    if (begins_with(segment, PHOTOSHOP_HEADER, sizeof PHOTOSHOP_HEADER))
        return up_metadata_read_resources(metadata, data + sizeof PHOTOSHOP_HEADER, size - sizeof PHOTOSHOP_HEADER,
                                          err);
    return KILN_OK;
}

static kiln_status read_metadata(j_decompress_ptr jpeg, up_metadata *metadata, kiln_error *err) {
    const double factor = jpeg->density_unit == PER_CENTIMETRE ? UP_CENTIMETRES_IN_INCH : 1;
    metadata->resolution[0] = jpeg->X_density * factor;
    metadata->resolution[1] = jpeg->Y_density * factor;
    metadata->is_ratio_only = jpeg->density_unit == RATIO_ONLY;
    for (jpeg_saved_marker_ptr segment = jpeg->marker_list; segment; segment = segment->next)
        KILN_TRY(read_segment(segment, metadata, err));
    return KILN_OK;
}

static kiln_status read_picture(j_decompress_ptr jpeg, const up_source *source, up_picture *picture, kiln_error *err) {
    static const int kept[] = {EXIF_AND_XMP, PROFILE, PHOTOSHOP, JPEG_COM};
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, source->bytes, source->size);
    for (size_t i = 0; i < KILN_COUNT(kept); i++) jpeg_save_markers(jpeg, kept[i], UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    unsigned profile_size = 0;
    jpeg_read_icc_profile(jpeg, &picture->profile, &profile_size);
    picture->profile_size = profile_size;
    KILN_TRY(read_metadata(jpeg, &picture->metadata, err));
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return kiln_fail(err, KILN_UNSUPPORTED, "the JPEG has %d components", jpeg->num_components);
    picture->is_cmyk = jpeg->out_color_space == JCS_CMYK;
    const kiln_pixels form = {NULL, jpeg->image_width, jpeg->image_height, jpeg->num_components, KILN_U8};
    KILN_TRY(up_picture_allocate(source, picture, form, err));
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        uint8_t *row = up_row(&picture->pixels, jpeg->output_scanline);
        jpeg_read_scanlines(jpeg, &row, 1);
        /* Adobe's files hold the ink inverted. */
        for (int64_t i = 0; picture->is_cmyk && jpeg->saw_Adobe_marker && i < picture->pixels.row_bytes; i++)
            row[i] = ~row[i];
    }
    jpeg_finish_decompress(jpeg);
    return KILN_OK;
}

static kiln_status decode(const up_source *source, up_picture *picture, kiln_error *err) {
    guard g;
    struct jpeg_decompress_struct jpeg = {.err = start_guard(&g, err)};
    if (!setjmp(g.escape)) g.status = read_picture(&jpeg, source, picture, err);
    jpeg_destroy_decompress(&jpeg);
    return g.status;
}

typedef struct jpeg_writer {
    guard guard;
    struct jpeg_compress_struct jpeg;
    up_exif_block exif;
    uint8_t *resource; /* Photoshop's, with IPTC */
} jpeg_writer;

static void write_segment(j_compress_ptr jpeg, int marker, const char *header, size_t header_size, const void *data,
                          size_t size) {
    jpeg_write_m_header(jpeg, marker, (unsigned)(header_size + size));
    for (size_t i = 0; i < header_size; i++) jpeg_write_m_byte(jpeg, header[i]);
    for (size_t i = 0; i < size; i++) jpeg_write_m_byte(jpeg, ((const uint8_t *)data)[i]);
}

/* What does not fit one segment goes on in the next, as Photoshop writes it and ExifTool reads it. */
static void write_segments(j_compress_ptr jpeg, int marker, const char *header, size_t header_size, const void *data,
                           size_t size) {
    const size_t room = SEGMENT_BYTES - header_size;
    for (size_t at = 0; at < size; at += room)
        write_segment(jpeg, marker, header, header_size, (const uint8_t *)data + at,
                      size - at < room ? size - at : room);
}

static kiln_status write_metadata(up_encoder *e, kiln_error *err) {
    jpeg_writer *w = e->state;
    const up_metadata *metadata = &e->source->metadata;
    KILN_TRY(up_exif_write(&metadata->exif, false, SEGMENT_BYTES - sizeof EXIF_HEADER, &w->exif, err));
    write_segments(&w->jpeg, EXIF_AND_XMP, EXIF_HEADER, sizeof EXIF_HEADER, w->exif.bytes, w->exif.size);
    const size_t xmp_size = metadata->xmp ? strlen(metadata->xmp) : 0;
    if (xmp_size > SEGMENT_BYTES - sizeof XMP_HEADER)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "its XMP of %zu bytes is more than JPEG holds; use another format, or --strip", xmp_size);
    write_segments(&w->jpeg, EXIF_AND_XMP, XMP_HEADER, sizeof XMP_HEADER, metadata->xmp, xmp_size);
    size_t size = 0;
    if (metadata->iptc && !(w->resource = up_metadata_make_resource(metadata, &size))) return kiln_out_of_memory(err);
    write_segments(&w->jpeg, PHOTOSHOP, PHOTOSHOP_HEADER, sizeof PHOTOSHOP_HEADER, w->resource, size);
    for (size_t i = 0; i < metadata->texts.count; i++) {
        const up_text *text = &metadata->texts.items[i];
        if (!strcmp(text->key, "Comment")) write_segments(&w->jpeg, JPEG_COM, "", 0, text->text, strlen(text->text));
    }
    return KILN_OK;
}

static void set_resolution(j_compress_ptr jpeg, const up_metadata *metadata) {
    const double *resolution = metadata->resolution, larger = fmax(resolution[0], resolution[1]);
    if (!larger || (larger > UINT16_MAX && !metadata->is_ratio_only)) return;
    const double factor = larger > UINT16_MAX ? UINT16_MAX / larger : 1;
    jpeg->density_unit = metadata->is_ratio_only ? RATIO_ONLY : PER_INCH;
    jpeg->X_density = (UINT16)fmax(1, round(resolution[0] * factor));
    jpeg->Y_density = (UINT16)fmax(1, round(resolution[1] * factor));
}

static kiln_status begin(up_encoder *e, kiln_error *err) {
    jpeg_writer *w = e->state;
    j_compress_ptr jpeg = &w->jpeg;
    jpeg->err = start_guard(&w->guard, err);
    if (setjmp(w->guard.escape)) return w->guard.status;
    jpeg_create_compress(jpeg);
    jpeg_stdio_dest(jpeg, e->file);
    jpeg->image_width = (JDIMENSION)e->shape.width;
    jpeg->image_height = (JDIMENSION)e->shape.height;
    jpeg->input_components = e->shape.channels;
    jpeg->in_color_space = e->shape.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(jpeg);
    const int quality = e->compression ? 100 - e->compression : DEFAULT_QUALITY;
    jpeg_set_quality(jpeg, quality, TRUE);
    if (quality >= FULL_CHROMA_QUALITY) jpeg->comp_info[0].h_samp_factor = jpeg->comp_info[0].v_samp_factor = 1;
    set_resolution(jpeg, &e->source->metadata);
    jpeg_start_compress(jpeg, TRUE);
    KILN_TRY(write_metadata(e, err));
    if (e->source->profile) jpeg_write_icc_profile(jpeg, e->source->profile, (unsigned)e->source->profile_size);
    return KILN_OK;
}

static kiln_status add_rows(void *encoder, const kiln_pixels *rows, kiln_error *err) {
    jpeg_writer *w = ((up_encoder *)encoder)->state;
    w->guard.err = err;
    if (setjmp(w->guard.escape)) return w->guard.status;
    for (int64_t y = 0; y < rows->height; y++) jpeg_write_scanlines(&w->jpeg, (JSAMPROW[]){up_row(rows, y)}, 1);
    return KILN_OK;
}

/* The stamp is a comment between the last scan and the end marker, where libjpeg cannot put one. */
static kiln_status finish(up_encoder *e, kiln_error *err) {
    jpeg_writer *w = e->state;
    w->guard.err = err;
    if (setjmp(w->guard.escape)) return w->guard.status;
    jpeg_finish_compress(&w->jpeg);
    const bool written = !fseek(e->file, -1, SEEK_END) && fprintf(e->file, "%c%c%c%s\xff%c", JPEG_COM, 0,
                                                                  (int)strlen(e->stamp) + 2, e->stamp, JPEG_EOI) > 0;
    return written ? KILN_OK : kiln_system_error(err);
}

static void release(up_encoder *e) {
    jpeg_writer *w = e->state;
    jpeg_destroy_compress(&w->jpeg);
    free(w->exif.bytes);
    free(w->resource);
}

const up_codec up_jpeg = {.largest = JPEG_MAX_DIMENSION,
                          .has_gray = true,
                          .has_resolution = true,
                          .state_size = sizeof(jpeg_writer),
                          .decode = decode,
                          .begin = begin,
                          .add_rows = add_rows,
                          .finish = finish,
                          .release = release};
