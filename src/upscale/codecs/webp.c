/* libwebp encodes whole pictures only, so the output is held in memory. */
#include "upscale/codecs/codec.h"

#include <stdlib.h>
#include <webp/decode.h>
#include <webp/demux.h>
#include <webp/encode.h>
#include <webp/mux.h>

static kiln_status read_chunks(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err) {
    WebPMux *mux = WebPMuxCreate(&(WebPData){bytes, size}, 0);
    WebPData chunk;
    kiln_status status = mux ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "its chunks are truncated or inconsistent");
    if (!status && WebPMuxGetChunk(mux, "ICCP", &chunk) == WEBP_MUX_OK)
        status = up_picture_set_profile(picture, chunk.bytes, chunk.size, err);
    if (!status && WebPMuxGetChunk(mux, "EXIF", &chunk) == WEBP_MUX_OK)
        status = up_exif_read(&picture->metadata.exif, chunk.bytes, chunk.size, err);
    if (!status && WebPMuxGetChunk(mux, "XMP ", &chunk) == WEBP_MUX_OK)
        status = up_metadata_set_xmp(&picture->metadata, chunk.bytes, chunk.size, err);
    WebPMuxDelete(mux);
    return status;
}

/* An animation of one frame, which the plain decoder refuses. */
static kiln_status read_only_frame(const up_source *source, const kiln_pixels *to, kiln_error *err) {
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){source->bytes, source->size}, NULL);
    uint8_t *rgba;
    const bool decoded = decoder && WebPAnimDecoderGetNext(decoder, &rgba, &(int){0});
    if (decoded) memcpy(to->data, rgba, (size_t)(to->row_bytes * to->height));
    WebPAnimDecoderDelete(decoder);
    return decoded ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "its frame is truncated or corrupt");
}

static kiln_status decode(const up_source *source, up_picture *picture, kiln_error *err) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config)) return kiln_fail(err, KILN_UNAVAILABLE, "libwebp is of another version");
    const WebPBitstreamFeatures *features = &config.input;
    if (WebPGetFeatures(source->bytes, source->size, &config.input))
        return kiln_fail(err, KILN_INVALID_FILE, "its header makes no sense");
    KILN_TRY(up_check_size(source, features->width, features->height, err));
    KILN_TRY(read_chunks(source->bytes, source->size, picture, err));
    if (source->wants_no_pixels) return KILN_OK;
    const kiln_pixels form = {NULL, features->width, features->height,
                              features->has_alpha || features->has_animation ? 4 : 3, KILN_U8};
    KILN_TRY(up_picture_allocate(source, picture, form, err));
    const kiln_pixels *p = &picture->pixels;
    if (features->has_animation) return read_only_frame(source, p, err);
    config.output.colorspace = features->has_alpha ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){p->data, (int)p->row_bytes, (size_t)(p->row_bytes * p->height)};
    const VP8StatusCode result = WebPDecode(source->bytes, source->size, &config);
    if (result == VP8_STATUS_OUT_OF_MEMORY) return kiln_out_of_memory(err);
    return result ? kiln_fail(err, KILN_INVALID_FILE, "its pixels are truncated or corrupt") : KILN_OK;
}

typedef struct webp_writer {
    WebPPicture picture;
    WebPMemoryWriter encoded;
    WebPConfig config;
    int64_t filled;
    WebPAnimEncoder *animation;
    int64_t first_ms, end_ms;
} webp_writer;

static kiln_status begin(up_encoder *e, kiln_error *err) {
    webp_writer *w = e->state;
    WebPAnimEncoderOptions options;
    if (!WebPPictureInit(&w->picture) || !WebPAnimEncoderOptionsInit(&options) ||
        !WebPConfigPreset(&w->config, WEBP_PRESET_DEFAULT, (float)(100 - e->compression)) ||
        (!e->compression && !WebPConfigLosslessPreset(&w->config, 1)))
        return kiln_fail(err, KILN_UNAVAILABLE, "libwebp is of another version");
    w->config.exact = e->keeps_hidden_colours;
    w->config.thread_level = e->threads > 1;
    w->config.partition_limit = 50; /* large lossy pictures overflow the first partition otherwise */
    if (e->animation) {
        options.anim_params.loop_count = (int)kiln_min(e->animation->plays, UINT16_MAX);
        w->animation = WebPAnimEncoderNew((int)e->shape.width, (int)e->shape.height, &options);
        if (!w->animation) return kiln_out_of_memory(err);
    }
    w->picture.use_argb = true;
    w->picture.width = (int)e->shape.width;
    w->picture.height = (int)e->shape.height;
    w->picture.writer = WebPMemoryWrite;
    w->picture.custom_ptr = &w->encoded;
    return WebPPictureAlloc(&w->picture) ? KILN_OK : kiln_out_of_memory(err);
}

static kiln_status add_rows(void *encoder, const kiln_pixels *rows, kiln_error *err) {
    (void)err;
    webp_writer *w = ((up_encoder *)encoder)->state;
    for (int64_t y = 0; y < rows->height; y++) {
        uint32_t *to = w->picture.argb + w->filled++ * w->picture.argb_stride;
        const uint8_t *p = up_row(rows, y);
        for (int64_t x = 0; x < rows->width; x++, p += rows->channels)
            to[x] = (uint32_t)(rows->channels == 4 ? p[3] : UINT8_MAX) << 24 | p[0] << 16 | p[1] << 8 | p[2];
    }
    return KILN_OK;
}

static kiln_status animation_failure(const webp_writer *w, kiln_error *err) {
    return kiln_fail(err, KILN_UNSUPPORTED, "libwebp: %s", WebPAnimEncoderGetError(w->animation));
}

static kiln_status add_frame(up_encoder *e, const kiln_pixels *frame, int64_t start_ms, int64_t end_ms,
                             kiln_error *err) {
    webp_writer *w = e->state;
    if (!w->filled) w->first_ms = start_ms;
    w->filled = 0;
    w->end_ms = end_ms;
    KILN_TRY(add_rows(e, frame, err));
    return WebPAnimEncoderAdd(w->animation, &w->picture, (int)(start_ms - w->first_ms), &w->config)
               ? KILN_OK
               : animation_failure(w, err);
}

static bool add_chunk(WebPMux *mux, const char *name, const void *bytes, size_t size) {
    return !size || WebPMuxSetChunk(mux, name, &(WebPData){bytes, size}, 0) == WEBP_MUX_OK;
}

static kiln_status write_with_chunks(const up_encoder *e, const WebPData *encoded, kiln_error *err) {
    const char *xmp = e->source->metadata.xmp;
    up_exif_block exif;
    KILN_TRY(up_exif_write(&e->source->metadata.exif, false, INT32_MAX, &exif, err));
    WebPData whole = {0};
    WebPMux *mux = WebPMuxCreate(encoded, 0);
    const bool made = mux && add_chunk(mux, "ICCP", e->source->profile, e->source->profile_size) &&
                      add_chunk(mux, "EXIF", exif.bytes, exif.size) &&
                      add_chunk(mux, "XMP ", xmp, xmp ? strlen(xmp) : 0) &&
                      add_chunk(mux, "kiln", e->stamp, strlen(e->stamp)) && WebPMuxAssemble(mux, &whole) == WEBP_MUX_OK;
    const kiln_status status = made ? up_write(e->file, whole.bytes, whole.size, err) : kiln_out_of_memory(err);
    WebPDataClear(&whole);
    WebPMuxDelete(mux);
    free(exif.bytes);
    return status;
}

static kiln_status finish_animation(const up_encoder *e, kiln_error *err) {
    const webp_writer *w = e->state;
    WebPData encoded = {0};
    const bool made = WebPAnimEncoderAdd(w->animation, NULL, (int)(w->end_ms - w->first_ms), NULL) &&
                      WebPAnimEncoderAssemble(w->animation, &encoded);
    const kiln_status status = made ? write_with_chunks(e, &encoded, err) : animation_failure(w, err);
    WebPDataClear(&encoded);
    return status;
}

static kiln_status finish(up_encoder *e, kiln_error *err) {
    webp_writer *w = e->state;
    if (w->animation) return finish_animation(e, err);
    if (WebPEncode(&w->config, &w->picture))
        return write_with_chunks(e, &(WebPData){w->encoded.mem, w->encoded.size}, err);
    if (w->picture.error_code <= VP8_ENC_ERROR_BITSTREAM_OUT_OF_MEMORY) return kiln_out_of_memory(err);
    return kiln_fail(err, KILN_UNSUPPORTED, "the picture has more detail than WebP holds (code %d); use PNG or JPEG",
                     w->picture.error_code);
}

static void release(up_encoder *e) {
    webp_writer *w = e->state;
    WebPAnimEncoderDelete(w->animation);
    WebPPictureFree(&w->picture);
    WebPMemoryWriterClear(&w->encoded);
}

const up_codec up_webp = {.largest = WEBP_MAX_DIMENSION,
                          .held_per_pixel = 24,
                          .has_alpha = true,
                          .state_size = sizeof(webp_writer),
                          .decode = decode,
                          .begin = begin,
                          .add_rows = add_rows,
                          .add_frame = add_frame,
                          .finish = finish,
                          .release = release};
