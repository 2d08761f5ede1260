#include "upscale/video/encoder.h"

#include "upscale/video/matroska.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { LARGEST_SIDE = 16384 }; /* of H.264 as x264 writes it, and about that of HEVC and VP9 */

static kiln_status write_frame(void *user, const void *bytes, up_interval shown, kiln_error *err) {
    up_video_encoder *e = user;
    const size_t size = up_frame_bytes(&e->sink.form);
    const up_matroska_head head = up_matroska_frame(size, shown);
    if (kiln_child_write(&e->child, head.bytes, head.size) && kiln_child_write(&e->child, bytes, size)) return KILN_OK;
    KILN_TRY(up_video_encoder_finish(e, err));
    return kiln_fail(err, KILN_IO_ERROR, "FFmpeg stopped before the last frame");
}

/* ---- The frames' form ---- */

static void plan_colours(up_video_encoder *e) {
    const up_decoder *d = e->decoder;
    const up_frame_form *from = &d->source.form;
    up_frame_form *to = &e->sink.form;
    if (!d->animation) e->tags = d->probe->tags;
    if (!from->is_planar && (d->animation || e->container->kind != UP_MATROSKA)) {
        *to = (up_frame_form){to->frame,    .is_planar = true, .bits = to->frame.type == KILN_U8 ? 8 : 10,
                              .shift_x = 1, .shift_y = 1,      .is_left_sited = true};
        e->tags = (up_colour_tags){"bt709", e->tags.primaries, e->tags.transfer, "tv", "left"};
        up_set_matrix(to, e->tags.matrix);
    }
    /* Players guess a missing matrix from the size, and would now guess another. */
    const bool was_standard = up_is_standard_definition(&from->frame);
    if (to->is_planar && to->frame.channels > 1 && !e->tags.matrix &&
        was_standard != up_is_standard_definition(&to->frame))
        e->tags.matrix = was_standard ? "smpte170m" : "bt709";
}

kiln_status up_video_encoder_plan(up_video_encoder *e, const kiln_pixels *size, kiln_error *err) {
    const up_decoder *d = e->decoder;
    e->sink = (up_frame_sink){d->source.form, write_frame, e};
    kiln_pixels *frame = &e->sink.form.frame;
    frame->width = size->width;
    frame->height = size->height;
    if (e->container->kind == UP_GIF) {
        e->sink.form = (up_frame_form){*frame};
    } else {
        if (up_has_alpha(frame) && !d->animation && e->container->kind == UP_MP4)
            return kiln_fail(err, KILN_UNSUPPORTED,
                             "mp4 cannot hold the video's alpha; write an .mkv, .mov or .webm file");
        if (d->animation) frame->channels = 3;
        plan_colours(e);
    }
    if (kiln_max(frame->width, frame->height) <= LARGEST_SIDE &&
        up_frame_bytes(&e->sink.form) <= UP_MATROSKA_LARGEST_FRAME)
        return KILN_OK;
    return kiln_fail(err, KILN_UNSUPPORTED,
                     "the result would be %" PRId64 "x%" PRId64
                     ", but a frame may have at most %d pixels each way and %d bytes; choose a smaller scale",
                     frame->width, frame->height, LARGEST_SIDE, UP_MATROSKA_LARGEST_FRAME);
}

/* ---- The command ---- */

/* HDR's static metadata, in x265's units. */
static void add_x265_parameters(const up_video_encoder *e, up_command *command, int video) {
    static const char *const keys[] = {"green_x", "green_y",       "blue_x",        "blue_y",        "red_x",
                                       "red_y",   "white_point_x", "white_point_y", "max_luminance", "min_luminance"};
    static const char *const labels[] = {":master-display=G", "B", "R", "WP", "L"};
    const up_probe *probe = e->decoder->probe;
    kiln_text text = {0};
    kiln_text_append(&text, "log-level=error");
    const json_t *display = up_side_data(probe->first_frame, "Mastering display"),
                 *light = up_side_data(probe->first_frame, "Content light");
    if (!display) display = up_side_data(probe->video, "Mastering display");
    if (!light) light = up_side_data(probe->video, "Content light");
    for (size_t i = 0; display && i < KILN_COUNT(labels); i++) {
        const double unit = *labels[i] == 'L' ? 10000 : 50000;
        kiln_text_append(&text, "%s(%ld,%ld)", labels[i], lround(unit * up_probed_number(display, keys[2 * i])),
                         lround(unit * up_probed_number(display, keys[2 * i + 1])));
    }
    if (light)
        kiln_text_append(&text, ":max-cll=%ld,%ld", lround(up_probed_number(light, "max_content")),
                         lround(up_probed_number(light, "max_average")));
    command->failed |= text.failed;
    if (!text.failed) up_command_add_words(command, "-x265-params:%d %s", video, text.data);
    free(text.data);
}

static void add_codec(const up_video_encoder *e, up_command *command, int video) {
    const up_frame_form *form = &e->sink.form;
    const up_container_kind kind = e->container->kind;
    const int loss = e->job->compression * 3 / 10; /* in steps of CRF */
    if (kind == UP_WEBM) {
        up_command_add_words(command, "-c:%d libvpx-vp9 -crf %d -b:%d 0 -row-mt 1 -cpu-used 4", video, 22 + loss,
                             video);
    } else if (kind == UP_MATROSKA && (!form->is_planar || up_has_alpha(&form->frame) || form->bits > 12)) {
        up_command_add_words(command, "-c:%d ffv1 -level 3", video);
    } else if (up_has_alpha(&form->frame)) {
        up_command_add_words(command, "-c:%d prores_ks -profile:%d 4444", video, video);
    } else if (form->bits > 8 || up_is_hdr(&e->tags)) {
        up_command_add_words(command, "-c:%d libx265 -crf %d -preset fast", video, 18 + loss);
        if (kind != UP_MATROSKA)
            up_command_add_words(command, "-tag:%d hvc1", video); /* the only one that Apple's players take */
        add_x265_parameters(e, command, video);
    } else {
        up_command_add_words(command, "-c:%d libx264 -crf %d -preset fast", video, 17 + loss);
    }
}

static void add_colour_tags(const up_colour_tags *tags, up_command *command, kiln_text *filters, int video) {
    const struct {
        const char *option, *parameter, *value;
    } rows[] = {{"colorspace", "colorspace", tags->matrix},
                {"color_primaries", "color_primaries", tags->primaries},
                {"color_trc", "color_trc", tags->transfer},
                {"color_range", "range", tags->range},
                {"chroma_sample_location", NULL, tags->chroma_location}};
    for (size_t i = 0; i < KILN_COUNT(rows); i++) {
        const char *value = rows[i].value;
        if (!value) continue;
        /* Old versions take the options, new ones the frames' own tags, and three values have another name there. */
        if (rows[i].parameter) kiln_text_append(filters, "setparams=%s=%s,", rows[i].parameter, value);
        if (!strcmp(value, "gbr")) value = "rgb";
        if (!strcmp(rows[i].option, "color_trc") && !strcmp(value, "bt470m")) value = "gamma22";
        if (!strcmp(rows[i].option, "color_trc") && !strcmp(value, "bt470bg")) value = "gamma28";
        up_command_add_words(command, "-%s:%d %s", rows[i].option, video, value);
    }
}

/* H.264 and HEVC need whole chroma samples. */
static void add_shape_filters(const up_video_encoder *e, kiln_text *filters) {
    const up_decoder *d = e->decoder;
    const up_frame_form *form = &e->sink.form;
    const kiln_pixels even = {NULL, kiln_round_up(form->frame.width, 1 + form->shift_x),
                              kiln_round_up(form->frame.height, 1 + form->shift_y)};
    if (even.width != form->frame.width || even.height != form->frame.height)
        kiln_text_append(filters, "scale=%" PRId64 ":%" PRId64 ":flags=lanczos,", even.width, even.height);
    int64_t aspect[2] = {d->aspect[0], d->aspect[1]};
    if (up_is_stretched(d->u) && !aspect[0]) aspect[0] = aspect[1] = 1;
    if (up_is_stretched(d->u)) up_keep_shape(&d->source.form.frame, &even, aspect);
    kiln_text_append(filters, "setsar=%" PRId64 "/%" PRId64 ":max=65535", aspect[0], kiln_max(aspect[1], 1));
}

/* The user's options follow kiln's, and so override them. A choice of codec replaces kiln's settings for its own, and
 * filters are added to kiln's. */
static void add_options(const up_video_encoder *e, up_command *command, int video) {
    const bool is_gif = e->container->kind == UP_GIF;
    up_command own = {0};
    kiln_text filters = {0};
    if (e->job->encoder_options) up_command_add_words(&own, "%s", e->job->encoder_options);
    bool has_codec = is_gif;
    add_shape_filters(e, &filters);
    kiln_text_append(&filters, ",");
    add_colour_tags(&e->tags, command, &filters, video);
    for (size_t i = 0; i + 1 < own.words.count; i++) {
        has_codec |= up_is_among(own.words.items[i], "-c:v -c:v:0 -codec:v -vcodec");
        if (!up_is_among(own.words.items[i], "-vf -filter:v")) continue;
        kiln_text_append(&filters, "%s,", own.words.items[i + 1]);
        own.words.items[i] = own.words.items[i + 1] = NULL;
        i++;
    }
    /* A palette for each frame, since one for all would keep every frame in memory. */
    kiln_text_append(&filters, "%s",
                     is_gif ? "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1" : "null");
    command->failed |= own.failed || filters.failed;
    up_command_add(command, "-filter:%d", video);
    if (!filters.failed) up_command_add(command, "%s", filters.data);
    if (!has_codec) add_codec(e, command, video);
    for (size_t i = 0; i < own.words.count; i++)
        if (own.words.items[i]) up_command_add(command, "%s", own.words.items[i]);
    free(filters.data);
    up_command_free(&own);
}

static void add_gif_timing(const up_animation *animation, up_command *command) {
    if (!animation) return;
    const int repeats = animation->plays == 1 ? -1 : (int)kiln_max(animation->plays - 1, 0); /* 0 is for ever */
    up_command_add_words(command, "-loop %d", repeats);
    if (animation->last_ms)
        up_command_add_words(command, "-final_delay %d", (int)kiln_min((animation->last_ms + 5) / 10, UINT16_MAX));
}

static kiln_status make_command(const up_video_encoder *e, const char *path, up_command *command, kiln_error *err) {
    const up_decoder *d = e->decoder;
    const up_probe *probe = d->probe;
    const kiln_session_options *session = &d->u->options.session;
    const bool has_streams = !d->animation && e->container->kind != UP_GIF;
    /* A broadcast's clock starts anywhere. Other files keep their times exactly. */
    const bool restarts = up_is_among(up_probed_text(probe->container, "format_name"), "mpegts mpeg wtv");
    const int64_t start_us = restarts ? llround(1e6 * up_probed_number(probe->container, "start_time")) : 0;
    up_command_add_words(command, "ffmpeg -nostdin -v error -y -copyts");
    up_command_add_words(command, "-itsoffset %" PRId64 "us -thread_queue_size 2 -probesize 32 -f matroska -i pipe:0",
                         -start_us - (int64_t)UP_MATROSKA_LEAD * 1000000);
    int video = 0;
    if (has_streams) {
        up_command_add_words(command, "-itsoffset %" PRId64 "us", -start_us);
        up_command_add_input(command, d->path);
        KILN_TRY(
            up_map_streams(&(up_stream_copy){&session->logger, d->path, probe, e->container, e->job->strip, e->covers},
                           command, &video, err));
    }
    up_command_add_words(command, "%s passthrough -enc_time_base:%d %" PRId64 ":%" PRId64,
                         probe->is_before_ffmpeg_6 ? "-vsync" : "-fps_mode", video, d->time_base[0], d->time_base[1]);
    if (session->threads) up_command_add_words(command, "-threads %d", session->threads);
    if (e->container->kind == UP_GIF) add_gif_timing(d->animation, command);
    up_command_add_words(command, "-f %s", e->container->muxer);
    add_options(e, command, video);
    up_command_add(command, "file:%s", path);
    return KILN_OK;
}

kiln_status up_video_encoder_start(up_video_encoder *e, const char *path, kiln_error *err) {
    enum { USUAL_RATE = 25 };
    up_command command = {0};
    kiln_status status = make_command(e, path, &command, err);
    if (!status) status = up_command_start(&command, &e->child, KILN_CHILD_INPUT, err);
    up_command_free(&command);
    KILN_TRY(status);
    const int64_t *rate = e->decoder->probe->rate;
    const int64_t frame_time = rate[0] ? UP_SECOND * rate[1] / rate[0] : UP_SECOND / USUAL_RATE;
    const up_matroska_head head =
        up_matroska_begin(&e->sink.form, e->decoder->deinterlaces ? frame_time / 2 : frame_time);
    kiln_child_write(&e->child, head.bytes, head.size); /* if ffmpeg has failed, the first frame finds that out */
    return KILN_OK;
}

kiln_status up_video_encoder_finish(up_video_encoder *e, kiln_error *err) {
    up_messages said;
    KILN_TRY(up_command_finish(e->decoder->u, &e->child, KILN_IO_ERROR, &said, err));
    /* Before version 6.1, ffmpeg can fail to complete the file and still end with success. */
    if (strstr(said.text, "Error writing") || strstr(said.text, "Error closing") || strstr(said.text, strerror(ENOSPC)))
        return kiln_fail(err, KILN_IO_ERROR, "FFmpeg: %s", said.text);
    return KILN_OK;
}
