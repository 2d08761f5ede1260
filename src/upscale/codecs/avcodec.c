/* BMP, GIF, TGA, DDS, PNM and QOI, by FFmpeg's libavcodec. */
#include "upscale/codecs/codec.h"
#include "upscale/codecs/library.h"

#include <libavcodec/avcodec.h>
#include <libavutil/pixdesc.h>
#include <stdlib.h>

/* clang-format off */
#define CODEC_FUNCTIONS(X) \
    X(avcodec_find_decoder_by_name) X(avcodec_alloc_context3) X(avcodec_free_context) X(avcodec_open2) \
    X(avcodec_default_get_buffer2) X(avcodec_send_packet) X(avcodec_receive_frame) X(av_packet_alloc) \
    X(av_new_packet) X(av_packet_free)
/* clang-format on */
#define UTILITY_FUNCTIONS(X) X(av_frame_alloc) X(av_frame_free) X(av_pix_fmt_desc_get) X(av_read_image_line2)

static struct { CODEC_FUNCTIONS(UP_FUNCTION_POINTER) } codec_api;
static struct { UTILITY_FUNCTIONS(UP_FUNCTION_POINTER) } utility_api;

static up_library codec_library = {"FFmpeg's libavcodec", "libavcodec.so." UP_TEXT(LIBAVCODEC_VERSION_MAJOR),
                                   (const char *[]){CODEC_FUNCTIONS(UP_FUNCTION_NAME) NULL}, &codec_api};
static up_library utility_library = {"FFmpeg's libavutil", "libavutil.so." UP_TEXT(LIBAVUTIL_VERSION_MAJOR),
                                     (const char *[]){UTILITY_FUNCTIONS(UP_FUNCTION_NAME) NULL}, &utility_api};

typedef struct reader {
    const up_source *source;
    AVCodecContext *context;
    AVPacket *packet;
    AVFrame *frame;
    kiln_error refusal; /* of the size */
} reader;

static int get_checked_buffer(AVCodecContext *context, AVFrame *frame, int flags) {
    reader *r = context->opaque;
    if (up_check_size(r->source, context->width, context->height, &r->refusal)) return AVERROR(EINVAL);
    return codec_api.avcodec_default_get_buffer2(context, frame, flags);
}

static kiln_status check(const reader *r, int result, kiln_error *err) {
    if (result >= 0) return KILN_OK;
    if (r->refusal.status) return kiln_fail(err, r->refusal.status, "%s", r->refusal.message);
    if (result == AVERROR(ENOMEM)) return kiln_out_of_memory(err);
    if (result == AVERROR_PATCHWELCOME || result == AVERROR(ENOSYS))
        return kiln_fail(err, KILN_UNSUPPORTED, "libavcodec cannot decode this variant of the format");
    return kiln_fail(err, KILN_INVALID_FILE,
                     "it is truncated or corrupt, too large, or a variant that libavcodec lacks");
}

/* libavcodec takes a gray DDS file only with exact masks. Writers also fill the unused green and blue ones, and older
 * versions of Pillow write masks that lie outside the pixel. */
static void mend_gray_masks(uint8_t *header, size_t size) {
    enum { FLAGS = 80, BITS = 88, MASKS = 92, GREEN_MASK = 96, ALPHA_MASK = 104, END = 108, LUMINANCE = 0x20000 };
    if (size < END || !(up_read_number(header + FLAGS, 4, false) & LUMINANCE) || header[BITS] > 16) return;
    memset(header + GREEN_MASK, 0, ALPHA_MASK - GREEN_MASK);
    if (!header[MASKS + 3] && !header[ALPHA_MASK + 3]) return;
    memset(header + MASKS, 0, END - MASKS);
    header[MASKS] = UINT8_MAX;
    if (header[BITS] == 16) header[ALPHA_MASK + 1] = UINT8_MAX;
}

static kiln_status run_decoder(reader *r, const char *name, kiln_error *err) {
    const AVCodec *codec = codec_api.avcodec_find_decoder_by_name(name);
    if (!codec) return kiln_fail(err, KILN_UNAVAILABLE, "this libavcodec has no decoder for %s", name);
    if (r->source->size > INT32_MAX / 2) return kiln_fail(err, KILN_UNSUPPORTED, "the file passes the limit of 1 GB");
    r->context = codec_api.avcodec_alloc_context3(codec);
    r->packet = codec_api.av_packet_alloc();
    r->frame = utility_api.av_frame_alloc();
    if (!r->context || !r->packet || !r->frame) return kiln_out_of_memory(err);
    r->context->opaque = r;
    r->context->get_buffer2 = get_checked_buffer;
    r->context->log_level_offset = 2 * AV_LOG_TRACE; /* so that it prints nothing */
    r->context->err_recognition = AV_EF_EXPLODE;
    KILN_TRY(check(r, codec_api.avcodec_open2(r->context, codec, NULL), err));
    KILN_TRY(check(r, codec_api.av_new_packet(r->packet, (int)r->source->size), err));
    memcpy(r->packet->data, r->source->bytes, r->source->size);
    if (codec->id == AV_CODEC_ID_DDS) mend_gray_masks(r->packet->data, r->source->size);
    KILN_TRY(check(r, codec_api.avcodec_send_packet(r->context, r->packet), err));
    return check(r, codec_api.avcodec_receive_frame(r->context, r->frame), err);
}

/* Whether all of alpha is one value, which is then `*value`. */
static bool has_constant_alpha(const kiln_pixels *p, int *value) {
    *value = up_get(p->data, p->channels - 1, p->type);
    for (int64_t i = p->channels - 1; i < p->width * p->height * p->channels; i += p->channels)
        if (up_get(p->data, i, p->type) != *value) return false;
    return true;
}

/* Palettes and 32-bit pixels come with a fourth sample whether it is used or not. */
static void drop_unused_alpha(kiln_pixels *p, bool is_declared) {
    int value;
    if (!up_has_alpha(p) || !has_constant_alpha(p, &value) || (is_declared && value != up_white(p))) return;
    const int pixel = up_pixel_bytes(p), kept = pixel - up_sample_bytes(p);
    for (int64_t i = 0; i < p->width * p->height; i++)
        memmove((uint8_t *)p->data + i * kept, (uint8_t *)p->data + i * pixel, (size_t)kept);
    p->channels--;
    p->row_bytes = p->width * kept;
}

static void copy_palette_pixels(const AVFrame *frame, const kiln_pixels *to) {
    static const int shifts[] = {16, 8, 0, 24};
    const uint32_t *palette = (const uint32_t *)frame->data[1];
    for (int64_t y = 0; y < to->height; y++)
        for (int64_t x = 0; x < to->width; x++)
            for (int c = 0; c < 4; c++)
                up_row(to, y)[4 * x + c] = (uint8_t)(palette[frame->data[0][y * frame->linesize[0] + x]] >> shifts[c]);
}

static kiln_status copy_pixels(const AVFrame *frame, const AVPixFmtDescriptor *layout, const kiln_pixels *to,
                               kiln_error *err) {
    uint16_t *samples = malloc((size_t)to->width * sizeof *samples);
    if (!samples) return kiln_out_of_memory(err);
    const bool is_inverted = frame->format == AV_PIX_FMT_MONOWHITE;
    const uint32_t white = (uint32_t)up_white(to);
    for (int y = 0; y < to->height; y++) {
        for (int c = 0; c < to->channels; c++) {
            const uint32_t top = (1U << layout->comp[c].depth) - 1;
            utility_api.av_read_image_line2(samples, (const uint8_t **)frame->data, frame->linesize, layout, 0, y, c,
                                            frame->width, false, sizeof *samples);
            for (int64_t x = 0; top != white && x < to->width; x++)
                samples[x] = (uint16_t)(((is_inverted ? top - samples[x] : samples[x]) * white + top / 2) / top);
            for (int64_t x = 0; x < to->width; x++) up_put(up_row(to, y), x * to->channels + c, to->type, samples[x]);
        }
    }
    free(samples);
    return KILN_OK;
}

static kiln_status take_frame(const reader *r, up_picture *picture, kiln_error *err) {
    const AVPixFmtDescriptor *layout = utility_api.av_pix_fmt_desc_get(r->frame->format);
    const bool has_palette = layout->flags & AV_PIX_FMT_FLAG_PAL;
    if (layout->comp[0].depth > 16 || (layout->nb_components > 2 && !(layout->flags & AV_PIX_FMT_FLAG_RGB)))
        return kiln_fail(err, KILN_UNSUPPORTED, "the picture's samples are %s, and not gray or RGB integers",
                         layout->name);
    const kiln_pixels form = {NULL, r->frame->width, r->frame->height, has_palette ? 4 : layout->nb_components,
                              layout->comp[0].depth > 8 ? KILN_U16 : KILN_U8};
    KILN_TRY(up_picture_allocate(r->source, picture, form, err));
    if (!has_palette) return copy_pixels(r->frame, layout, &picture->pixels, err);
    copy_palette_pixels(r->frame, &picture->pixels);
    return KILN_OK;
}

static kiln_status decode_as(const char *name, const up_source *source, bool declares_alpha, up_picture *picture,
                             kiln_error *err) {
    KILN_TRY(up_library_load(&codec_library, err));
    KILN_TRY(up_library_load(&utility_library, err));
    reader r = {source};
    kiln_status status = run_decoder(&r, name, err);
    if (!status) status = take_frame(&r, picture, err);
    if (!status) drop_unused_alpha(&picture->pixels, declares_alpha);
    utility_api.av_frame_free(&r.frame);
    codec_api.av_packet_free(&r.packet);
    codec_api.avcodec_free_context(&r.context);
    return status;
}

/* A little-endian field of the header; 0 past the end. */
static uint64_t field_at(const up_source *source, size_t at, size_t bytes) {
    return at + bytes <= source->size ? up_read_number(source->bytes + at, bytes, false) : 0;
}

static kiln_status truncated(kiln_error *err) { return kiln_fail(err, KILN_INVALID_FILE, "the file is truncated"); }

static kiln_status decode_bmp(const up_source *source, up_picture *picture, kiln_error *err) {
    enum { FILE_SIZE = 2, INFO = 14, RESOLUTION = INFO + 24, COLOUR_SPACE = INFO + 56, PROFILE = INFO + 112 };
    enum { INFO_BYTES = 40, INFO_V5_BYTES = 124, EMBEDDED_PROFILE = 0x4D424544 };
    if (field_at(source, FILE_SIZE, 4) > source->size + 2) return truncated(err); /* some writers count padding */
    const uint64_t header = field_at(source, INFO, 4);
    for (int i = 0; header >= INFO_BYTES && i < 2; i++)
        picture->metadata.resolution[i] = up_per_inch((double)field_at(source, RESOLUTION + 4 * (size_t)i, 4));
    const uint64_t profile_at = INFO + field_at(source, PROFILE, 4), profile_size = field_at(source, PROFILE + 4, 4);
    if (header == INFO_V5_BYTES && field_at(source, COLOUR_SPACE, 4) == EMBEDDED_PROFILE &&
        profile_at + profile_size <= source->size)
        KILN_TRY(up_picture_set_profile(picture, source->bytes + profile_at, profile_size, err));
    return decode_as("bmp", source, header > INFO_BYTES, picture, err);
}

static kiln_status decode_gif(const up_source *source, up_picture *picture, kiln_error *err) {
    if (up_scan_animation(source->bytes, source->size).is_truncated) return truncated(err);
    return decode_as("gif", source, true, picture, err);
}

static kiln_status decode_tga(const up_source *source, up_picture *picture, kiln_error *err) {
    enum { KIND = 2, WIDTH = 12, HEIGHT = 14, BITS = 16, DESCRIPTOR = 17, HEADER_BYTES = 18 };
    enum { COMPRESSED = 8, ALPHA_BITS = 0x0F };
    const uint64_t plain_size =
        field_at(source, WIDTH, 2) * field_at(source, HEIGHT, 2) * (field_at(source, BITS, 1) / 8);
    if (!(field_at(source, KIND, 1) & COMPRESSED) && HEADER_BYTES + plain_size > source->size) return truncated(err);
    return decode_as("targa", source, field_at(source, DESCRIPTOR, 1) & ALPHA_BITS, picture, err);
}

static kiln_status decode_dds(const up_source *source, up_picture *picture, kiln_error *err) {
    enum { FOURCC = 84, CAPABILITIES = 112, ARRAY_SIZE = 140, CUBE_OR_VOLUME = 0x200200, DX10 = 0x30315844 };
    if (field_at(source, CAPABILITIES, 4) & CUBE_OR_VOLUME ||
        (field_at(source, FOURCC, 4) == DX10 && field_at(source, ARRAY_SIZE, 4) > 1))
        return kiln_fail(err, KILN_UNSUPPORTED, "the DDS file is a cube map, a volume or an array; split it first");
    return decode_as("dds", source, true, picture, err);
}

static kiln_status decode_pnm(const up_source *source, up_picture *picture, kiln_error *err) {
    return decode_as("pam", source, true, picture, err); /* this decoder takes all seven kinds */
}

static kiln_status decode_qoi(const up_source *source, up_picture *picture, kiln_error *err) {
    if (source->size < 22 || memcmp(source->bytes + source->size - 8, "\0\0\0\0\0\0\0\1", 8) != 0)
        return truncated(err);
    return decode_as("qoi", source, true, picture, err);
}

const up_codec up_bmp = {decode_bmp}, up_gif = {decode_gif}, up_tga = {decode_tga}, up_dds = {decode_dds},
               up_pnm = {decode_pnm}, up_qoi = {decode_qoi};
