/* A video or an animation, from its file to another. */
#include "upscale/files/convert.h"
#include "upscale/video/encoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct film {
    up_conversion *c;
    up_probe probe;
    up_animation animation;
    up_picture description; /* an animation's colours and metadata, without pixels */
    up_decoder decoder;
    size_t repeated;
    /* The output is written by ffmpeg, or else by the codec of a picture format. */
    const up_container *container;
    const up_format *format;
    up_encoder encoder;
    kiln_pixels size;
} film;

static void report_frame(void *user, size_t done, size_t repeated, up_interval shown) {
    film *f = user;
    up_conversion *c = f->c;
    const double seconds = (double)(shown.end - f->decoder.first.start) / UP_SECOND;
    double share = f->probe.seconds ? seconds / f->probe.seconds : 0;
    if (f->animation.frames) share = (double)done / (double)f->animation.frames;
    f->repeated = repeated;
    c->frames = done;
    if (c->total_frames && c->total_frames < done) c->total_frames = done;
    c->progress.report(c->progress.user, fmin(fmax(share, 0), 0.999));
}

static kiln_status run(film *f, const up_frame_sink *sink, kiln_error *err) {
    f->c->is_video = true;
    f->c->progress.report(f->c->progress.user, 0);
    return up_run_frames(f->c->u, &f->decoder.source, sink, f->c->total_frames, (up_frame_progress){report_frame, f},
                         err);
}

/* ---- The input ---- */

static kiln_status judge_video(const film *f, kiln_error *err) {
    const up_probe *probe = &f->probe;
    if (probe->is_interlaced && !f->c->job->deinterlace)
        return kiln_fail(err, KILN_UNSUPPORTED, "the video is interlaced; --deinterlace makes a frame of each field");
    if (up_is_hdr(&probe->tags) && f->decoder.needs_8_bit_colour)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the video is HDR, which an animation cannot hold; write an .mkv or .mp4 file");
    const json_t *dolby = up_side_data(probe->video, "DOVI");
    if (dolby && !up_probed_number(dolby, "dv_bl_signal_compatibility_id"))
        return kiln_fail(
            err, KILN_UNSUPPORTED,
            "the video has Dolby Vision's own colours; convert it to HDR10 first, as ffmpeg -vf libplacebo does");
    if (dolby || up_side_data(probe->first_frame, "HDR Dynamic"))
        kiln_log(&f->c->u->options.session.logger, KILN_LOG_WARNING,
                 "\"%s\" stays HDR, without its Dolby Vision or HDR10+ metadata", f->c->item->input);
    return KILN_OK;
}

/* Players heed a rotation only in MP4 and QuickTime; and a size that is asked for is meant upright. */
static bool keeps_rotation(const film *f) {
    const kiln_upscaler_options *options = &f->c->u->options;
    return f->container && (f->container->kind == UP_MP4 || f->container->kind == UP_QUICKTIME) && !options->width &&
           !options->height;
}

static kiln_status open_input(film *f, const up_format *format, up_source file, kiln_error *err) {
    up_conversion *c = f->c;
    up_decoder *d = &f->decoder;
    *d = (up_decoder){c->u, c->item->input, &f->probe, format ? &f->animation : NULL};
    d->needs_8_bit_colour = f->container ? f->container->kind == UP_GIF : !f->format->codec->has_16_bits;
    if (format) {
        f->animation = up_scan_animation(file.bytes, file.size);
        c->total_frames = f->animation.frames;
        if (f->animation.is_truncated)
            return kiln_fail(err, KILN_INVALID_FILE, "the %s animation is truncated", format->name);
        file.wants_no_pixels = true;
        if (format != up_format_for("gif")) KILN_TRY(up_read_picture(c, format, file, f->format, &f->description, err));
        if (format == up_format_for("webp")) return up_webp_frames_open(d, file.bytes, file.size, err);
    }
    KILN_TRY(up_probe_file(c->u, d->path, &f->probe, err));
    const json_t *video = f->probe.video;
    const up_source limits = {.size = c->item->info.size};
    KILN_TRY(up_check_size(&limits, (int64_t)up_probed_number(video, "width"),
                           (int64_t)up_probed_number(video, "height"), err));
    KILN_TRY(judge_video(f, err));
    d->deinterlaces = f->probe.is_interlaced;
    d->applies_rotation = !keeps_rotation(f);
    if (!format) {
        double frames = up_probed_number(video, "nb_frames");
        if (!frames) frames = f->probe.seconds * up_probed_number(video, "avg_frame_rate");
        c->total_frames = (size_t)fmin(fmax(round(frames), 0), INT32_MAX) * (d->deinterlaces ? 2 : 1);
    }
    return up_decoder_open(d, err);
}

/* ---- The output ---- */

enum { MOST_COVERS = 32 };

/* Temporary files beside the output's, which are never committed. */
typedef struct cover_files {
    up_output files[MOST_COVERS];
    const char *paths[MOST_COVERS];
    int count;
} cover_files;

static kiln_status extract_covers(const film *f, const char *temporary, cover_files *covers, kiln_error *err) {
    for (size_t i = 0; i < json_array_size(f->probe.streams); i++) {
        const json_t *stream = json_array_get(f->probe.streams, i);
        if (!up_attaches_cover(f->container, stream)) continue;
        if (covers->count == MOST_COVERS)
            return kiln_fail(err, KILN_UNSUPPORTED, "the video has over %d attached pictures", MOST_COVERS);
        up_output *file = &covers->files[covers->count];
        char *name = kiln_format("%s-%d", temporary, covers->count);
        const kiln_status status = name ? up_output_open(file, &(up_target){name, name}, err) : kiln_out_of_memory(err);
        free(name);
        covers->paths[covers->count++] = file->temporary;
        KILN_TRY(status);
        KILN_TRY(up_extract_cover(f->c->u, f->decoder.path, stream, file->temporary, err));
    }
    return KILN_OK;
}

static kiln_status write_with_ffmpeg(film *f, kiln_error *err) {
    const up_conversion *c = f->c;
    cover_files covers = {0};
    up_video_encoder encoder = {&f->decoder, f->container, c->job, covers.paths};
    KILN_TRY(up_video_encoder_plan(&encoder, &f->size, err));
    up_output output = {0};
    kiln_status status = up_output_open(&output, &c->target, err);
    if (!status) status = extract_covers(f, output.temporary, &covers, err);
    if (!status) status = up_video_encoder_start(&encoder, output.temporary, err);
    if (!status) status = run(f, &encoder.sink, err);
    if (!status) status = up_video_encoder_finish(&encoder, err);
    kiln_child_close(&encoder.child);
    for (int i = 0; i < covers.count; i++) up_output_close(&covers.files[i]);
    if (!status && f->probe.is_turned && keeps_rotation(f))
        status = up_set_rotation(output.file, (const int32_t(*)[2])f->probe.turn, err);
    if (!status) status = up_stamp_container(f->container, output.file, c->stamp.text, err);
    return up_end_output(c, &output, status, err);
}

static int64_t in_milliseconds(int64_t time) { return kiln_floor_div(time + UP_MILLISECOND / 2, UP_MILLISECOND); }

static kiln_status add_frame(void *user, const void *bytes, up_interval shown, kiln_error *err) {
    film *f = user;
    kiln_pixels frame = f->encoder.shape;
    frame.data = (void *)bytes;
    frame.row_bytes = frame.width * up_pixel_bytes(&frame);
    return f->format->codec->add_frame(&f->encoder, &frame, in_milliseconds(shown.start), in_milliseconds(shown.end),
                                       err);
}

static kiln_status write_with_codec(film *f, kiln_error *err) {
    const up_conversion *c = f->c;
    const up_codec *codec = f->format->codec;
    f->description.pixels = f->decoder.source.form.frame;
    f->description.orientation = 0;
    KILN_TRY(up_settle_colours(&f->description, err));
    KILN_TRY(up_suit_description(&f->description, codec, err));
    KILN_TRY(up_plan_encoder(c, f->format, &f->description, &f->encoder, err));
    f->encoder.animation = &f->animation;
    up_output output = {0};
    kiln_status status = up_output_open(&output, &c->target, err);
    f->encoder.file = output.file;
    if (!status) status = up_encoder_open(&f->encoder, codec, err);
    if (!status) status = run(f, &(up_frame_sink){{f->encoder.shape}, add_frame, f}, err);
    if (!status && f->animation.frames && c->frames != f->animation.frames)
        status = kiln_fail(err, KILN_INVALID_FILE, "the animation is damaged: %zu of its %zu frames can be decoded",
                           c->frames, f->animation.frames);
    if (!status) status = codec->finish(&f->encoder, err);
    up_encoder_close(&f->encoder, codec);
    return up_end_output(c, &output, status, err);
}

static kiln_status convert(film *f, const up_format *format, up_source file, kiln_error *err) {
    up_conversion *c = f->c;
    const char *ending = c->item->ending;
    f->container = up_container_for(ending);
    f->format = f->container ? NULL : up_format_for(ending);
    if (!f->container && !format && f->format != up_format_for("webp"))
        return kiln_fail(err, KILN_INVALID_ARGUMENT,
                         "it is a video, so its output must be mkv, mp4, mov, webm, gif or webp");
    if (!f->container && !f->format->codec->add_frame)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is animated, so its output must be gif, webp, png or a video");
    KILN_TRY(open_input(f, format, file, err));
    const kiln_pixels *from = &f->decoder.source.form.frame;
    f->size = *from;
    KILN_TRY(kiln_upscaler_output_size(c->u, &f->size.width, &f->size.height, err));
    KILN_TRY(up_check_frame_sizes(from, &f->size, err));
    KILN_TRY(f->container ? write_with_ffmpeg(f, err) : write_with_codec(f, err));
    snprintf(c->detail, sizeof c->detail,
             "%zu frames of %" PRId64 "x%" PRId64 " to %" PRId64 "x%" PRId64 ", %zu of them repeats", c->frames,
             from->width, from->height, f->size.width, f->size.height, f->repeated);
    return KILN_OK;
}

kiln_status up_convert_film(up_conversion *c, const up_format *format, up_source file, kiln_error *err) {
    film f = {c};
    kiln_mutex_lock(c->one_video);
    const kiln_status status =
        c->u->cancelled ? kiln_fail(err, KILN_CANCELLED, "interrupted") : convert(&f, format, file, err);
    up_decoder_close(&f.decoder);
    kiln_mutex_unlock(c->one_video);
    up_picture_free(&f.description);
    up_probe_free(&f.probe);
    return status;
}
