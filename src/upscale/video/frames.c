/* Frames through pipes. A few threads each read a frame, upscale it, and wait for its turn to be written. */
#include "upscale/codecs/codec.h"
#include "upscale/upscaler.h"
#include "upscale/video/y4m.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { EXPECTED_FRAMES = 1000 };

typedef struct video {
    kiln_upscaler *u;
    const kiln_upscale_stream *stream;
    bool is_raw;
    up_y4m from, to; /* of raw frames, only the form */
    kiln_mutex reading, writing;
    kiln_condition turn;
    size_t read, written;
    atomic_bool stopped;
    kiln_error error; /* of the first frame that failed */
} video;

/* A thread's frame: as it is in the streams, and as pixels. For raw frames the two are one. */
typedef struct frame {
    kiln_pixels input, output;
    void *input_planes, *output_planes;
    size_t index;
} frame;

static size_t frame_bytes(const video *v, const up_y4m *y) {
    return v->is_raw ? (size_t)(y->frame.width * y->frame.height * up_pixel_bytes(&y->frame)) : up_y4m_frame_bytes(y);
}

static kiln_status allocate_frame(const video *v, frame *f, kiln_error *err) {
    f->input = v->from.frame;
    f->output = v->to.frame;
    KILN_TRY(up_allocate(&f->input, err));
    KILN_TRY(up_allocate(&f->output, err));
    if (v->is_raw) return KILN_OK;
    f->input_planes = malloc(frame_bytes(v, &v->from));
    f->output_planes = malloc(frame_bytes(v, &v->to));
    return f->input_planes && f->output_planes ? KILN_OK : kiln_out_of_memory(err);
}

static kiln_status read_frame(const video *v, frame *f, kiln_error *err) {
    FILE *file = v->stream->input;
    if (ferror(file)) return kiln_system_error(err);
    if (!f->input.data) KILN_TRY(allocate_frame(v, f, err));
    if (!v->is_raw) KILN_TRY(up_y4m_read_marker(file, err));
    const size_t size = frame_bytes(v, &v->from),
                 got = fread(v->is_raw ? f->input.data : f->input_planes, 1, size, file);
    if (ferror(file)) return kiln_system_error(err);
    return got == size ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "it is truncated: %zu of %zu bytes", got, size);
}

/* False at the end of the input. */
static bool take_frame(video *v, frame *f, kiln_error *err) {
    kiln_mutex_lock(&v->reading);
    FILE *file = v->stream->input;
    const bool found = !v->stopped && (ungetc(getc(file), file) != EOF || ferror(file));
    if (found) {
        f->index = v->read++;
        if ((err->status = read_frame(v, f, err))) v->stopped = true;
    }
    kiln_mutex_unlock(&v->reading);
    return found;
}

static kiln_status upscale_frame(const video *v, const frame *f, kiln_error *err) {
    if (!v->is_raw) KILN_TRY(up_y4m_to_pixels(&v->from, f->input_planes, &f->input, err));
    KILN_TRY(kiln_upscale_pixels(v->u, &f->input, &f->output, err));
    return v->is_raw ? KILN_OK : up_y4m_from_pixels(&v->to, &f->output, f->output_planes, err);
}

static kiln_status write_frame(const video *v, const frame *f, kiln_error *err) {
    const kiln_upscale_stream *s = v->stream;
    if (!v->is_raw) KILN_TRY(up_write(s->output, UP_Y4M_MARKER, strlen(UP_Y4M_MARKER), err));
    KILN_TRY(up_write(s->output, v->is_raw ? f->output.data : f->output_planes, frame_bytes(v, &v->to), err));
    if (fflush(s->output)) return kiln_system_error(err);
    if (s->report) s->report(s->user, &(kiln_upscale_event){KILN_UPSCALE_DONE, .finished = f->index + 1});
    return KILN_OK;
}

/* The frames before a failed one are still written. */
static void deliver(video *v, const frame *f, kiln_error *err) {
    kiln_mutex_lock(&v->writing);
    while (v->written != f->index) kiln_condition_wait(&v->turn, &v->writing);
    if (!v->error.status && (err->status || write_frame(v, f, err))) {
        v->error = *err;
        (void)kiln_error_wrap(&v->error, err->status, "frame %zu", f->index + 1);
        v->stopped = true;
    }
    v->written++;
    kiln_condition_broadcast(&v->turn);
    kiln_mutex_unlock(&v->writing);
}

static void work(void *user, size_t index) {
    (void)index;
    video *v = user;
    frame f = {0};
    for (kiln_error err = {0}; take_frame(v, &f, &err);) {
        if (!err.status) err.status = upscale_frame(v, &f, &err);
        deliver(v, &f, &err);
    }
    free(f.input.data);
    free(f.output.data);
    free(f.input_planes);
    free(f.output_planes);
}

kiln_status kiln_upscale_video(kiln_upscaler *u, const kiln_upscale_stream *stream, kiln_error *err) {
    if (!u || !stream || !stream->input || !stream->output)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "video needs an upscaler, an input and an output");
    const kiln_pixels *raw = &stream->raw;
    if (raw->width && (raw->channels < 1 || raw->channels > 4 || (raw->type != KILN_U8 && raw->type != KILN_U16)))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "raw frames have 1 to 4 channels of uint8 or uint16");
    video v = {
        u,
        stream,
        raw->width,
        .from.frame = *raw,
    };
    v.from.frame.data = NULL;
    if (!v.is_raw) KILN_TRY(up_y4m_read_header(stream->input, &v.from, err));
    v.to = v.from;
    KILN_TRY(kiln_upscaler_output_size(u, &v.to.frame.width, &v.to.frame.height, err));
    if (!v.is_raw) KILN_TRY(up_y4m_write_header(stream->output, &v.to, err));
    u->expected_pictures = EXPECTED_FRAMES;
    const int threads = up_pictures_at_once(u);
    up_parallel((size_t)threads, threads, work, &v);
    if (v.error.status && err) *err = v.error;
    return v.error.status;
}
