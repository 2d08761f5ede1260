/* A few threads each read a frame, upscale it, and wait for its turn to be written. */
#include "upscale/video/frames.h"

#include "base/hash.h"

#include <stdlib.h>

enum { USUAL_FRAMES = 1000 };

typedef struct pipeline {
    kiln_upscaler *u;
    const up_frame_source *source;
    const up_frame_sink *sink;
    up_frame_progress progress;
    atomic_bool stopped;
    kiln_mutex reading;
    size_t read;
    kiln_hash latest_input;
    kiln_mutex writing;
    kiln_condition turn;
    size_t written, repeated;
    void *latest_output; /* as the sink takes it */
    kiln_error error;    /* of the first frame that failed */
} pipeline;

/* A thread's frame. */
typedef struct frame {
    void *stored_input, *stored_output;
    kiln_pixels input; /* if the stored form is planar */
    size_t index;
    up_interval shown;
    bool is_repeat;
} frame;

static kiln_status allocate(const up_frame_form *form, void **stored, kiln_error *err) {
    return *stored || (*stored = malloc(up_frame_bytes(form))) ? KILN_OK : kiln_out_of_memory(err);
}

static kiln_status read_frame(pipeline *p, frame *f, bool *found, kiln_error *err) {
    const up_frame_source *source = p->source;
    if (p->u->cancelled) return kiln_fail(err, KILN_CANCELLED, "interrupted");
    KILN_TRY(allocate(&source->form, &f->stored_input, err));
    KILN_TRY(source->read(source->user, f->stored_input, &f->shown, found, err));
    if (!*found) return KILN_OK;
    const kiln_hash hash = kiln_hash_bytes(f->stored_input, up_frame_bytes(&source->form));
    f->is_repeat = f->index && kiln_hash_equal(hash, p->latest_input);
    p->latest_input = hash;
    return KILN_OK;
}

/* False at the end of the input. A frame that cannot be read is taken too, with its error. */
static bool take_frame(pipeline *p, frame *f, kiln_error *err) {
    kiln_mutex_lock(&p->reading);
    bool found = !p->stopped;
    f->index = p->read;
    if (found) err->status = read_frame(p, f, &found, err);
    if (err->status || !found) p->stopped = true;
    found |= err->status != KILN_OK;
    p->read += found;
    kiln_mutex_unlock(&p->reading);
    return found;
}

static kiln_pixels packed_pixels(const up_frame_form *form, void *stored) {
    kiln_pixels packed = form->frame;
    packed.data = stored;
    packed.row_bytes = packed.width * up_pixel_bytes(&packed);
    return packed;
}

static kiln_status take_rows(void *writer, const kiln_pixels *rows, kiln_error *err) {
    return up_write_planes(writer, rows, err);
}

static kiln_status enlarge_into_planes(kiln_upscaler *u, const kiln_pixels *input, up_plane_writer writer,
                                       kiln_error *err) {
    kiln_status status = KILN_OK;
    for (bool again = true; again; writer.row = 0)
        status = up_enlarge(u, input, (up_sink){take_rows, &writer}, (up_progress){0}, &again, err);
    free(writer.sums);
    return status;
}

static kiln_status upscale_frame(const pipeline *p, frame *f, kiln_error *err) {
    const up_frame_form *from = &p->source->form, *to = &p->sink->form;
    KILN_TRY(allocate(to, &f->stored_output, err));
    if (from->is_planar && !f->input.data) {
        f->input = from->frame;
        KILN_TRY(up_allocate(&f->input, err));
    }
    kiln_pixels input = from->is_planar ? f->input : packed_pixels(from, f->stored_input);
    if (from->is_planar) KILN_TRY(up_planes_to_pixels(from, f->stored_input, &input, err));
    if (input.channels > to->frame.channels) up_remove_alpha(&input, false);
    if (to->is_planar) return enlarge_into_planes(p->u, &input, (up_plane_writer){to, f->stored_output}, err);
    const kiln_pixels output = packed_pixels(to, f->stored_output);
    return kiln_upscale_pixels(p->u, &input, &output, err);
}

/* The latest output is kept for its repeats, by trading buffers with it. */
static kiln_status write_frame(pipeline *p, frame *f, kiln_error *err) {
    if (!f->is_repeat) {
        void *spare = p->latest_output;
        p->latest_output = f->stored_output;
        f->stored_output = spare;
    }
    p->repeated += f->is_repeat;
    KILN_TRY(p->sink->write(p->sink->user, p->latest_output, f->shown, err));
    if (p->progress.report) p->progress.report(p->progress.user, f->index + 1, p->repeated, f->shown);
    return KILN_OK;
}

static void write_in_turn(pipeline *p, frame *f, kiln_error *err) {
    kiln_mutex_lock(&p->writing);
    while (p->written != f->index) kiln_condition_wait(&p->turn, &p->writing);
    if (!p->error.status) {
        if (err->status) kiln_error_prefix(err, "frame %zu", f->index + 1);
        if (err->status || write_frame(p, f, err)) {
            p->error = *err;
            p->stopped = true;
        }
    }
    p->written++;
    kiln_condition_broadcast(&p->turn);
    kiln_mutex_unlock(&p->writing);
}

static void work(void *user, size_t index) {
    (void)index;
    pipeline *p = user;
    frame f = {0};
    for (kiln_error err = {0}; !err.status && take_frame(p, &f, &err);) {
        if (!err.status && !f.is_repeat) err.status = upscale_frame(p, &f, &err);
        write_in_turn(p, &f, &err);
    }
    free(f.input.data);
    free(f.stored_input);
    free(f.stored_output);
}

kiln_status up_run_frames(kiln_upscaler *u, const up_frame_source *source, const up_frame_sink *sink, size_t expected,
                          up_frame_progress progress, kiln_error *err) {
    pipeline p = {u, source, sink, progress};
    if (!expected) expected = USUAL_FRAMES;
    if (u->expected_pictures < expected) u->expected_pictures = expected;
    const int threads = up_pictures_at_once(u);
    up_parallel((size_t)threads, threads, work, &p);
    free(p.latest_output);
    if (p.error.status && err) *err = p.error;
    return p.error.status;
}

kiln_status up_check_frame_sizes(const kiln_pixels *input, const kiln_pixels *output, kiln_error *err) {
    enum { LEAST_COPIES = 3 };
    const double pixels = (double)input->width * (double)input->height + (double)output->width * (double)output->height;
    return up_check_memory(LEAST_COPIES * pixels * up_pixel_bytes(input), err);
}
