/* libwebp encodes whole pictures only, so this is the one format whose output is held in memory. */
#include "upscale/codecs/codec.h"

#include <string.h>
#include <webp/decode.h>
#include <webp/encode.h>
#include <webp/mux.h>

static kiln_status read_chunks(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err) {
    WebPMux *mux = WebPMuxCreate(&(WebPData){bytes, size}, 0);
    WebPData chunk;
    kiln_status status = mux ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "its chunks are truncated or inconsistent");
    if (!status && WebPMuxGetChunk(mux, "ICCP", &chunk) == WEBP_MUX_OK)
        status = up_picture_set_profile(picture, chunk.bytes, chunk.size, err);
    if (!status && WebPMuxGetChunk(mux, "EXIF", &chunk) == WEBP_MUX_OK)
        status = up_picture_read_exif(picture, chunk.bytes, chunk.size, err);
    WebPMuxDelete(mux);
    return status;
}

static kiln_status decode(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err) {
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(bytes, size, &features)) return kiln_fail(err, KILN_INVALID_FILE, "its header makes no sense");
    if (features.has_animation) return kiln_fail(err, KILN_UNSUPPORTED, "the WebP is animated; save its frames first");
    KILN_TRY(read_chunks(bytes, size, picture, err));
    KILN_TRY(up_picture_allocate(picture, features.width, features.height, features.has_alpha ? 4 : 3, KILN_U8, err));
    const kiln_pixels *p = &picture->pixels;
    const bool decoded = (features.has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto)(
        bytes, size, p->data, (size_t)(p->row_bytes * p->height), (int)p->row_bytes);
    return decoded ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "its pixels are truncated or corrupt");
}

typedef struct webp_writer {
    WebPPicture picture;
    WebPMemoryWriter encoded;
    int64_t filled;
} webp_writer;

static kiln_status begin(up_encoder *e, kiln_error *err) {
    webp_writer *w = e->state;
    if (!WebPPictureInit(&w->picture)) return kiln_fail(err, KILN_UNAVAILABLE, "libwebp is of another version");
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

static kiln_status write_with_chunks(const up_encoder *e, const WebPMemoryWriter *encoded, kiln_error *err) {
    const WebPData profile = {e->source->profile, e->source->profile_size};
    const WebPData stamp = {(const uint8_t *)e->stamp, strlen(e->stamp)};
    WebPData whole = {0};
    WebPMux *mux = WebPMuxCreate(&(WebPData){encoded->mem, encoded->size}, 0);
    const bool made = mux && (!profile.size || WebPMuxSetChunk(mux, "ICCP", &profile, 0) == WEBP_MUX_OK) &&
                      WebPMuxSetChunk(mux, "kiln", &stamp, 0) == WEBP_MUX_OK &&
                      WebPMuxAssemble(mux, &whole) == WEBP_MUX_OK;
    const kiln_status status = made ? up_write(e->file, whole.bytes, whole.size, err) : kiln_out_of_memory(err);
    WebPDataClear(&whole);
    WebPMuxDelete(mux);
    return status;
}

static kiln_status finish(up_encoder *e, kiln_error *err) {
    webp_writer *w = e->state;
    WebPConfig config;
    if (!WebPConfigPreset(&config, WEBP_PRESET_DEFAULT, (float)(100 - e->compression)) ||
        (!e->compression && !WebPConfigLosslessPreset(&config, 1)))
        return kiln_fail(err, KILN_UNAVAILABLE, "libwebp is of another version");
    config.thread_level = e->threads > 1;
    config.partition_limit = 50; /* large lossy pictures overflow the first partition otherwise */
    if (WebPEncode(&config, &w->picture)) return write_with_chunks(e, &w->encoded, err);
    if (w->picture.error_code <= VP8_ENC_ERROR_BITSTREAM_OUT_OF_MEMORY) return kiln_out_of_memory(err);
    return kiln_fail(err, KILN_UNSUPPORTED, "the picture has more detail than WebP holds (code %d); use PNG or JPEG",
                     w->picture.error_code);
}

static void release(up_encoder *e) {
    webp_writer *w = e->state;
    WebPPictureFree(&w->picture);
    WebPMemoryWriterClear(&w->encoded);
}

const up_codec up_webp = {.name = "WebP",
                          .endings = {"webp"},
                          .largest = WEBP_MAX_DIMENSION,
                          .has_alpha = true,
                          .state_size = sizeof(webp_writer),
                          .decode = decode,
                          .begin = begin,
                          .add_rows = add_rows,
                          .finish = finish,
                          .release = release};
