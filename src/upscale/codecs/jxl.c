/* JPEG XL, by libjxl. */
#include "upscale/codecs/codec.h"
#include "upscale/codecs/library.h"

#include <jxl/decode.h>
#include <jxl/encode.h>
#include <jxl/version.h>
#include <stdatomic.h>
#include <stdlib.h>

/* clang-format off */
#define FUNCTIONS(X) \
    X(JxlDecoderCreate) X(JxlDecoderDestroy) X(JxlDecoderSetParallelRunner) X(JxlDecoderSubscribeEvents) \
    X(JxlDecoderSetKeepOrientation) X(JxlDecoderSetUnpremultiplyAlpha) X(JxlDecoderSetDecompressBoxes) \
    X(JxlDecoderSetInput) X(JxlDecoderCloseInput) X(JxlDecoderProcessInput) X(JxlDecoderGetBasicInfo) \
    X(JxlDecoderGetExtraChannelInfo) X(JxlDecoderGetColorAsEncodedProfile) X(JxlDecoderGetICCProfileSize) \
    X(JxlDecoderGetColorAsICCProfile) X(JxlDecoderSetImageOutBuffer) X(JxlDecoderGetBoxType) \
    X(JxlDecoderSetBoxBuffer) X(JxlDecoderReleaseBoxBuffer) X(JxlEncoderCreate) X(JxlEncoderDestroy) \
    X(JxlEncoderSetParallelRunner) X(JxlEncoderUseBoxes) X(JxlEncoderUseContainer) X(JxlEncoderAddBox) \
    X(JxlEncoderInitBasicInfo) X(JxlEncoderSetBasicInfo) X(JxlColorEncodingSetToSRGB) X(JxlEncoderSetColorEncoding) \
    X(JxlEncoderSetICCProfile) X(JxlEncoderFrameSettingsCreate) X(JxlEncoderFrameSettingsSetOption) \
    X(JxlEncoderSetFrameLossless) X(JxlEncoderSetFrameDistance) X(JxlEncoderAddImageFrame) X(JxlEncoderCloseInput) \
    X(JxlEncoderProcessOutput) X(JxlEncoderGetError)
/* clang-format on */

/* Until 0.9, the functions for colours took a pixel format that they did not use. */
#if JPEGXL_MAJOR_VERSION == 0 && JPEGXL_MINOR_VERSION < 9
#define COLOURS_OF(decoder) decoder, NULL
#else
#define COLOURS_OF(decoder) decoder
#endif

static struct { FUNCTIONS(UP_FUNCTION_POINTER) } api;

static up_library library = {"libjxl", "libjxl.so." UP_TEXT(JPEGXL_MAJOR_VERSION) "." UP_TEXT(JPEGXL_MINOR_VERSION),
                             (const char *[]){FUNCTIONS(UP_FUNCTION_NAME) NULL}, &api};

typedef struct shared_range {
    void *user;
    JxlParallelRunFunction work;
    atomic_uint_fast64_t next;
    uint32_t end;
} shared_range;

static void take_part(void *user, size_t thread) {
    shared_range *range = user;
    for (uint64_t i; (i = range->next++) < range->end;) range->work(range->user, (uint32_t)i, thread);
}

static JxlParallelRetCode run_parallel(void *thread_count, void *user, JxlParallelRunInit prepare,
                                       JxlParallelRunFunction work, uint32_t begin, uint32_t end) {
    const int threads = (int)kiln_clamp((int64_t)end - begin, 1, *(const int *)thread_count);
    const JxlParallelRetCode failure = prepare(user, (size_t)threads);
    if (!failure) up_parallel((size_t)threads, threads, take_part, &(shared_range){user, work, begin, end});
    return failure;
}

static JxlPixelFormat format_of(const kiln_pixels *p) {
    if (p->type == KILN_F32) return (JxlPixelFormat){(uint32_t)p->channels, JXL_TYPE_FLOAT};
    return (JxlPixelFormat){(uint32_t)p->channels, p->type == KILN_U8 ? JXL_TYPE_UINT8 : JXL_TYPE_UINT16};
}

enum { PRIMARIES_DCI_P3 = 11, PRIMARIES_DISPLAY_P3 = 12 }; /* H.273's, which differ in their white */

/* ---- Decoding ---- */

enum { LARGEST_BOX = 16 << 20 };

typedef struct jxl_reader {
    const up_source *source;
    up_picture *picture;
    JxlDecoder *decoder;
    JxlBasicInfo info;
    /* A lossy picture with an ICC profile comes out of libjxl in other colours, and is converted back from floats. */
    up_picture floats;
    uint8_t *box;
    JxlBoxType box_type; /* of the one being read; else zeros */
    bool has_frame;
} jxl_reader;

static kiln_status check_decoding(JxlDecoderStatus result, kiln_error *err) {
    return result == JXL_DEC_SUCCESS ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "it is truncated or corrupt");
}

static kiln_status take_header(jxl_reader *r, kiln_error *err) {
    const JxlBasicInfo *info = &r->info;
    KILN_TRY(check_decoding(api.JxlDecoderGetBasicInfo(r->decoder, &r->info), err));
    if (info->exponent_bits_per_sample)
        return kiln_fail(err, KILN_UNSUPPORTED, "the picture's samples are floating-point");
    for (uint32_t i = 0; i < info->num_extra_channels; i++) {
        JxlExtraChannelInfo channel;
        KILN_TRY(check_decoding(api.JxlDecoderGetExtraChannelInfo(r->decoder, i, &channel), err));
        if (channel.type == JXL_CHANNEL_BLACK)
            return kiln_fail(err, KILN_UNSUPPORTED, "kiln cannot decode JPEG XL in CMYK");
    }
    r->picture->orientation = (int)info->orientation;
    const kiln_pixels form = {NULL, info->xsize, info->ysize, (int)info->num_color_channels + (info->alpha_bits > 0),
                              info->bits_per_sample > 8 ? KILN_U16 : KILN_U8};
    return up_picture_allocate(r->source, r->picture, form, err);
}

static kiln_status take_profile(const jxl_reader *r, JxlColorProfileTarget target, up_picture *to, kiln_error *err) {
    KILN_TRY(check_decoding(api.JxlDecoderGetICCProfileSize(COLOURS_OF(r->decoder), target, &to->profile_size), err));
    if (!(to->profile = malloc(to->profile_size))) return kiln_out_of_memory(err);
    return check_decoding(
        api.JxlDecoderGetColorAsICCProfile(COLOURS_OF(r->decoder), target, to->profile, to->profile_size), err);
}

static kiln_status take_colours(jxl_reader *r, kiln_error *err) {
    JxlColorEncoding c;
    if (api.JxlDecoderGetColorAsEncodedProfile(COLOURS_OF(r->decoder), JXL_COLOR_PROFILE_TARGET_ORIGINAL, &c)) {
        KILN_TRY(take_profile(r, JXL_COLOR_PROFILE_TARGET_ORIGINAL, r->picture, err));
        if (r->info.uses_original_profile) return KILN_OK;
        r->floats.pixels = r->picture->pixels;
        r->floats.pixels.type = KILN_F32;
        KILN_TRY(up_allocate(&r->floats.pixels, err));
        return take_profile(r, JXL_COLOR_PROFILE_TARGET_DATA, &r->floats, err);
    }
    /* libjxl numbers these as H.273 does. */
    const int primaries = c.color_space == JXL_COLOR_SPACE_GRAY ? UP_PRIMARIES_SRGB : (int)c.primaries;
    if (c.white_point != JXL_WHITE_POINT_D65 || primaries == JXL_PRIMARIES_CUSTOM ||
        c.transfer_function > JXL_TRANSFER_FUNCTION_HLG)
        return take_profile(r, JXL_COLOR_PROFILE_TARGET_DATA, r->picture, err);
    up_picture_set_cicp(r->picture, primaries == JXL_PRIMARIES_P3 ? PRIMARIES_DISPLAY_P3 : primaries,
                        (int)c.transfer_function);
    return KILN_OK;
}

static kiln_status give_buffer(jxl_reader *r, kiln_error *err) {
    if (r->has_frame)
        return kiln_fail(err, KILN_UNSUPPORTED, "the picture is animated; convert it to APNG first, as djxl does");
    r->has_frame = true;
    const kiln_pixels *p = r->floats.pixels.data ? &r->floats.pixels : &r->picture->pixels;
    const JxlPixelFormat format = format_of(p);
    return check_decoding(
        api.JxlDecoderSetImageOutBuffer(r->decoder, &format, p->data, (size_t)(p->row_bytes * p->height)), err);
}

static kiln_status end_box(jxl_reader *r, kiln_error *err) {
    if (!*r->box_type) return KILN_OK;
    const size_t size = LARGEST_BOX - api.JxlDecoderReleaseBoxBuffer(r->decoder);
    const bool is_exif = *r->box_type == 'E';
    *r->box_type = '\0';
    up_metadata *metadata = &r->picture->metadata;
    return is_exif ? up_read_exif_box(metadata, r->box, size, err) : up_metadata_set_xmp(metadata, r->box, size, err);
}

static kiln_status begin_box(jxl_reader *r, kiln_error *err) {
    KILN_TRY(end_box(r, err));
    JxlBoxType type;
    KILN_TRY(check_decoding(api.JxlDecoderGetBoxType(r->decoder, type, JXL_TRUE), err));
    if (memcmp(type, "Exif", 4) != 0 && memcmp(type, "xml ", 4) != 0) return KILN_OK;
    if (!r->box && !(r->box = malloc(LARGEST_BOX))) return kiln_out_of_memory(err);
    memcpy(r->box_type, type, sizeof type);
    return check_decoding(api.JxlDecoderSetBoxBuffer(r->decoder, r->box, LARGEST_BOX), err);
}

static kiln_status read_picture(jxl_reader *r, kiln_error *err) {
    JxlDecoder *decoder = r->decoder;
    const int events = JXL_DEC_BASIC_INFO | JXL_DEC_COLOR_ENCODING | JXL_DEC_FULL_IMAGE | JXL_DEC_BOX;
    if (api.JxlDecoderSubscribeEvents(decoder, events) ||
        api.JxlDecoderSetParallelRunner(decoder, run_parallel, (void *)&r->source->threads) ||
        api.JxlDecoderSetKeepOrientation(decoder, JXL_TRUE) || api.JxlDecoderSetUnpremultiplyAlpha(decoder, JXL_TRUE) ||
        api.JxlDecoderSetDecompressBoxes(decoder, JXL_TRUE) ||
        api.JxlDecoderSetInput(decoder, r->source->bytes, r->source->size))
        return kiln_fail(err, KILN_UNAVAILABLE, "libjxl refuses kiln's settings");
    api.JxlDecoderCloseInput(decoder);
    for (JxlDecoderStatus event; (event = api.JxlDecoderProcessInput(decoder)) != JXL_DEC_SUCCESS;) {
        switch (event) {
        case JXL_DEC_BASIC_INFO: KILN_TRY(take_header(r, err)); break;
        case JXL_DEC_COLOR_ENCODING: KILN_TRY(take_colours(r, err)); break;
        case JXL_DEC_NEED_IMAGE_OUT_BUFFER: KILN_TRY(give_buffer(r, err)); break;
        case JXL_DEC_BOX: KILN_TRY(begin_box(r, err)); break;
        case JXL_DEC_FULL_IMAGE: break;
        case JXL_DEC_BOX_NEED_MORE_OUTPUT:
            return kiln_fail(err, KILN_UNSUPPORTED, "its metadata passes the limit of %d bytes", LARGEST_BOX);
        default: return check_decoding(event, err);
        }
    }
    if (!r->has_frame) return check_decoding(JXL_DEC_ERROR, err);
    KILN_TRY(end_box(r, err));
    if (!r->floats.profile) return KILN_OK;
    return up_convert_floats(r->floats.pixels.data, r->floats.profile, r->floats.profile_size, r->picture, err);
}

static kiln_status decode(const up_source *source, up_picture *picture, kiln_error *err) {
    KILN_TRY(up_library_load(&library, err));
    jxl_reader r = {source, picture, api.JxlDecoderCreate(NULL)};
    if (!r.decoder) return kiln_out_of_memory(err);
    const kiln_status status = read_picture(&r, err);
    api.JxlDecoderDestroy(r.decoder);
    up_picture_free(&r.floats);
    free(r.box);
    return status;
}

/* ---- Encoding ---- */

enum { LOSSLESS_EFFORT = 2, LOSSY_EFFORT = 5 }; /* of 9 */

typedef struct jxl_writer {
    JxlEncoder *encoder;
    kiln_pixels whole;
    int64_t filled;
} jxl_writer;

static kiln_status check_encoding(const jxl_writer *w, JxlEncoderStatus result, kiln_error *err) {
    if (result == JXL_ENC_SUCCESS) return KILN_OK;
    const JxlEncoderError cause = api.JxlEncoderGetError(w->encoder);
    if (cause == JXL_ENC_ERR_OOM) return kiln_out_of_memory(err);
    return kiln_fail(err, KILN_UNSUPPORTED, "libjxl cannot encode the picture (code %d)", cause);
}

static JxlEncoderStatus describe_colours(const jxl_writer *w, const up_picture *source) {
    JxlColorEncoding c;
    api.JxlColorEncodingSetToSRGB(&c, up_colours(&w->whole) == 1);
    const int primaries = source->cicp.primaries, transfer = source->cicp.transfer;
    const bool is_p3 = primaries == PRIMARIES_DCI_P3 || primaries == PRIMARIES_DISPLAY_P3;
    const bool has_name = (is_p3 || primaries == JXL_PRIMARIES_SRGB || primaries == JXL_PRIMARIES_2100) &&
                          (transfer == JXL_TRANSFER_FUNCTION_709 || transfer == JXL_TRANSFER_FUNCTION_LINEAR ||
                           transfer == JXL_TRANSFER_FUNCTION_SRGB ||
                           (transfer >= JXL_TRANSFER_FUNCTION_PQ && transfer <= JXL_TRANSFER_FUNCTION_HLG));
    if (has_name) {
        c.primaries = is_p3 ? JXL_PRIMARIES_P3 : (JxlPrimaries)primaries;
        c.white_point = primaries == PRIMARIES_DCI_P3 ? JXL_WHITE_POINT_DCI : JXL_WHITE_POINT_D65;
        c.transfer_function = (JxlTransferFunction)transfer;
    } else if (source->profile) {
        return api.JxlEncoderSetICCProfile(w->encoder, source->profile, source->profile_size);
    }
    return api.JxlEncoderSetColorEncoding(w->encoder, &c);
}

static kiln_status add_metadata(const jxl_writer *w, const up_metadata *metadata, kiln_error *err) {
    up_exif_block exif;
    KILN_TRY(up_exif_write(&metadata->exif, false, LARGEST_BOX, &exif, err));
    uint8_t *box = calloc(4 + exif.size, 1); /* it begins with the TIFF header's offset */
    kiln_status status = box ? KILN_OK : kiln_out_of_memory(err);
    if (box && exif.size) {
        memcpy(box + 4, exif.bytes, exif.size);
        status = check_encoding(w, api.JxlEncoderAddBox(w->encoder, "Exif", box, 4 + exif.size, JXL_FALSE), err);
    }
    free(box);
    free(exif.bytes);
    if (status || !metadata->xmp) return status;
    return check_encoding(
        w, api.JxlEncoderAddBox(w->encoder, "xml ", (const uint8_t *)metadata->xmp, strlen(metadata->xmp), JXL_FALSE),
        err);
}

static kiln_status begin(up_encoder *e, kiln_error *err) {
    jxl_writer *w = e->state;
    KILN_TRY(up_library_load(&library, err));
    w->whole = e->shape;
    KILN_TRY(up_allocate(&w->whole, err));
    if (!(w->encoder = api.JxlEncoderCreate(NULL))) return kiln_out_of_memory(err);
    JxlBasicInfo info;
    api.JxlEncoderInitBasicInfo(&info);
    info.xsize = (uint32_t)e->shape.width;
    info.ysize = (uint32_t)e->shape.height;
    info.bits_per_sample = 8 * (uint32_t)up_sample_bytes(&e->shape);
    info.num_color_channels = (uint32_t)up_colours(&e->shape);
    info.num_extra_channels = up_has_alpha(&e->shape);
    info.alpha_bits = info.num_extra_channels * info.bits_per_sample;
    info.uses_original_profile = !e->compression;
    KILN_TRY(check_encoding(w, api.JxlEncoderSetParallelRunner(w->encoder, run_parallel, &e->threads), err));
    KILN_TRY(check_encoding(w, api.JxlEncoderUseContainer(w->encoder, JXL_TRUE), err));
    KILN_TRY(check_encoding(w, api.JxlEncoderUseBoxes(w->encoder), err));
    KILN_TRY(check_encoding(w, api.JxlEncoderSetBasicInfo(w->encoder, &info), err));
    KILN_TRY(check_encoding(w, describe_colours(w, e->source), err));
    return add_metadata(w, &e->source->metadata, err);
}

static kiln_status add_rows(void *encoder, const kiln_pixels *rows, kiln_error *err) {
    (void)err;
    jxl_writer *w = ((up_encoder *)encoder)->state;
    const kiln_pixels to = up_part(&w->whole, 0, w->filled, rows->width, rows->height);
    up_copy(rows, &to);
    w->filled += rows->height;
    return KILN_OK;
}

static kiln_status finish(up_encoder *e, kiln_error *err) {
    jxl_writer *w = e->state;
    JxlEncoderFrameSettings *frame = api.JxlEncoderFrameSettingsCreate(w->encoder, NULL);
    if (!frame) return kiln_out_of_memory(err);
    const float distance = 0.1F + 0.09F * (float)e->compression; /* as cjxl's --quality: 90 is a distance of 1 */
    const int effort = e->compression ? LOSSY_EFFORT : LOSSLESS_EFFORT;
    const JxlPixelFormat format = format_of(&w->whole);
    KILN_TRY(check_encoding(w, api.JxlEncoderSetFrameLossless(frame, !e->compression), err));
    KILN_TRY(check_encoding(w, api.JxlEncoderSetFrameDistance(frame, e->compression ? distance : 0), err));
    KILN_TRY(check_encoding(w, api.JxlEncoderFrameSettingsSetOption(frame, JXL_ENC_FRAME_SETTING_EFFORT, effort), err));
    KILN_TRY(check_encoding(
        w, api.JxlEncoderAddImageFrame(frame, &format, w->whole.data, (size_t)(w->whole.row_bytes * w->whole.height)),
        err));
    api.JxlEncoderCloseInput(w->encoder);
    JxlEncoderStatus result;
    do {
        uint8_t buffer[1 << 14], *end = buffer;
        result = api.JxlEncoderProcessOutput(w->encoder, &end, &(size_t){sizeof buffer});
        KILN_TRY(up_write(e->file, buffer, (size_t)(end - buffer), err));
    } while (result == JXL_ENC_NEED_MORE_OUTPUT);
    KILN_TRY(check_encoding(w, result, err));
    return up_write_stamp_box(e->file, e->stamp, err);
}

static void release(up_encoder *e) {
    jxl_writer *w = e->state;
    if (w->encoder) api.JxlEncoderDestroy(w->encoder);
    free(w->whole.data);
}

const up_codec up_jxl = {.decode = decode,
                         .largest = 1 << 18, /* of the format's level 5, which every decoder has */
                         .held_per_pixel = 64,
                         .has_alpha = true,
                         .has_gray = true,
                         .has_16_bits = true,
                         .has_cicp = true,
                         .state_size = sizeof(jxl_writer),
                         .begin = begin,
                         .add_rows = add_rows,
                         .finish = finish,
                         .release = release};
