#include "upscale/video/decoder.h"

#if UP_WITH_WEBP
#include <webp/demux.h>

static kiln_status read_frame(void *user, void *bytes, up_interval *shown, bool *found, kiln_error *err) {
    up_decoder *d = user;
    uint8_t *canvas;
    int end_ms;
    if (!(*found = WebPAnimDecoderHasMoreFrames(d->webp))) return KILN_OK;
    if (!WebPAnimDecoderGetNext(d->webp, &canvas, &end_ms))
        return kiln_fail(err, KILN_INVALID_FILE, "it is truncated or corrupt");
    memcpy(bytes, canvas, up_frame_bytes(&d->source.form));
    *shown = (up_interval){d->webp_ms * UP_MILLISECOND, (int64_t)end_ms * UP_MILLISECOND};
    d->webp_ms = end_ms;
    return KILN_OK;
}

kiln_status up_webp_frames_open(up_decoder *d, const uint8_t *bytes, size_t size, kiln_error *err) {
    WebPAnimInfo info;
    d->webp = WebPAnimDecoderNew(&(WebPData){bytes, size}, NULL);
    if (!d->webp || !WebPAnimDecoderGetInfo(d->webp, &info))
        return kiln_fail(err, KILN_INVALID_FILE, "the WebP animation is damaged");
    d->source = (up_frame_source){{{NULL, info.canvas_width, info.canvas_height, 4, KILN_U8}}, read_frame, d};
    d->time_base[0] = 1;
    d->time_base[1] = 1000;
    return KILN_OK;
}

void up_webp_frames_close(up_decoder *d) { WebPAnimDecoderDelete(d->webp); }
#else
kiln_status up_webp_frames_open(up_decoder *d, const uint8_t *bytes, size_t size, kiln_error *err) {
    (void)d;
    (void)bytes;
    (void)size;
    return kiln_fail(err, KILN_UNAVAILABLE, "this kiln was built without libwebp");
}

void up_webp_frames_close(up_decoder *d) { (void)d; }
#endif
