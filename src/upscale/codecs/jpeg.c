#include "upscale/codecs/codec.h"

#include <errno.h>
#include <jpeglib.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <jerror.h>

enum { DEFAULT_QUALITY = 95, FULL_CHROMA_QUALITY = 90 };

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
    g->status = code == JERR_OUT_OF_MEMORY                                   ? KILN_OUT_OF_MEMORY
                : code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED ? KILN_UNSUPPORTED
                : jpeg->is_decompressor                                      ? KILN_INVALID_FILE
                                                                             : KILN_IO_ERROR;
    kiln_error_set(g->err, g->status, "%s",
                   code == JERR_FILE_WRITE ? strerror(reason)
                   : code == JWRN_JPEG_EOF ? "the file is truncated"
                                           : message);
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

static kiln_status read_picture(j_decompress_ptr jpeg, const uint8_t *bytes, size_t size, up_picture *picture,
                                kiln_error *err) {
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, bytes, size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_save_markers(jpeg, JPEG_APP0 + 2, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    unsigned profile_size = 0;
    jpeg_read_icc_profile(jpeg, &picture->profile, &profile_size);
    picture->profile_size = profile_size;
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m && !picture->orientation; m = m->next)
        if (m->data_length > 4 && !memcmp(m->data, "Exif", 4))
            KILN_TRY(up_picture_read_exif(picture, m->data, m->data_length, err));
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return kiln_fail(err, KILN_UNSUPPORTED, "the JPEG has %d components", jpeg->num_components);
    picture->is_cmyk = jpeg->out_color_space == JCS_CMYK;
    KILN_TRY(up_picture_allocate(picture, jpeg->image_width, jpeg->image_height, jpeg->num_components, KILN_U8, err));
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

static kiln_status decode(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err) {
    guard g;
    struct jpeg_decompress_struct jpeg = {.err = start_guard(&g, err)};
    if (!setjmp(g.escape)) g.status = read_picture(&jpeg, bytes, size, picture, err);
    jpeg_destroy_decompress(&jpeg);
    return g.status;
}

typedef struct jpeg_writer {
    guard guard;
    struct jpeg_compress_struct jpeg;
} jpeg_writer;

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
    jpeg_start_compress(jpeg, TRUE);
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

static void release(up_encoder *e) { jpeg_destroy_compress(&((jpeg_writer *)e->state)->jpeg); }

const up_codec up_jpeg = {.name = "JPEG",
                          .endings = {"jpg", "jpeg", "jfif"},
                          .largest = JPEG_MAX_DIMENSION,
                          .has_gray = true,
                          .bytes_after_stamp = 2,
                          .state_size = sizeof(jpeg_writer),
                          .decode = decode,
                          .begin = begin,
                          .add_rows = add_rows,
                          .finish = finish,
                          .release = release};
