/* Video between two streams, as YUV4MPEG2 or raw frames. */
#include "upscale/codecs/codec.h"
#include "upscale/video/frames.h"
#include "upscale/video/y4m.h"

typedef struct pipe_end {
    FILE *file;
    up_y4m y4m; /* of raw frames, only the form */
} pipe_end;

static kiln_status read_frame(void *user, void *bytes, up_interval *shown, bool *found, kiln_error *err) {
    (void)shown;
    const pipe_end *in = user;
    *found = ungetc(getc(in->file), in->file) != EOF;
    if (ferror(in->file)) return kiln_system_error(err);
    if (!*found) return KILN_OK;
    if (in->y4m.form.is_planar) KILN_TRY(up_y4m_read_marker(in->file, err));
    const size_t size = up_frame_bytes(&in->y4m.form), got = fread(bytes, 1, size, in->file);
    if (ferror(in->file)) return kiln_system_error(err);
    return got == size ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "it is truncated: %zu of %zu bytes", got, size);
}

static kiln_status write_frame(void *user, const void *bytes, up_interval shown, kiln_error *err) {
    (void)shown;
    const pipe_end *out = user;
    const char *marker = out->y4m.form.is_planar ? UP_Y4M_MARKER : "";
    if (fputs(marker, out->file) >= 0 && !up_write(out->file, bytes, up_frame_bytes(&out->y4m.form), NULL) &&
        !fflush(out->file))
        return KILN_OK;
    return kiln_fail(err, KILN_IO_ERROR, "writing the video: %s", strerror(errno));
}

static void report_frame(void *user, size_t done, size_t repeated, up_interval shown) {
    (void)repeated;
    (void)shown;
    const kiln_upscale_stream *stream = user;
    if (stream->report) stream->report(stream->user, &(kiln_upscale_event){KILN_UPSCALE_DONE, .finished = done});
}

kiln_status kiln_upscale_video(kiln_upscaler *u, const kiln_upscale_stream *stream, kiln_error *err) {
    if (!u || !stream || !stream->input || !stream->output)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "video needs an upscaler, an input and an output");
    const kiln_pixels *raw = &stream->raw;
    if (raw->width && (raw->channels < 1 || raw->channels > 4 || (raw->type != KILN_U8 && raw->type != KILN_U16)))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "raw frames have 1 to 4 channels of uint8 or uint16");
    pipe_end in = {stream->input, .y4m.form.frame = {NULL, raw->width, raw->height, raw->channels, raw->type}};
    if (!raw->width) KILN_TRY(up_y4m_read_header(in.file, &in.y4m, err));
    pipe_end out = {stream->output, in.y4m};
    kiln_pixels *from = &in.y4m.form.frame, *to = &out.y4m.form.frame;
    KILN_TRY(kiln_upscaler_output_size(u, &to->width, &to->height, err));
    KILN_TRY(up_check_frame_sizes(from, to, err));
    if (up_is_stretched(u)) up_keep_shape(from, to, out.y4m.aspect);
    if (!raw->width) KILN_TRY(up_y4m_write_header(out.file, &out.y4m, err));
    return up_run_frames(u, &(up_frame_source){in.y4m.form, read_frame, &in},
                         &(up_frame_sink){out.y4m.form, write_frame, &out}, 0,
                         (up_frame_progress){report_frame, (void *)stream}, err);
}
