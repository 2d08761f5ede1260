/* ffmpeg gives raw frames on one pipe, and on another a line with each frame's time, in its "framecrc" format. YCbCr
 * stays as it is stored, so that kiln converts it by the video's own matrix and range. */
#include "upscale/video/decoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* ---- The frames' form ---- */

/* VP8 and VP9 keep alpha beside the picture, where only libvpx looks. */
static bool has_side_alpha(const up_probe *probe) {
    const json_t *tags = json_object_get(probe->video, "tags");
    return up_is_among(up_probed_text(probe->video, "codec_name"), "vp8 vp9") &&
           (up_probed_number(tags, "alpha_mode") || up_probed_number(tags, "ALPHA_MODE"));
}

static kiln_status describe_ycbcr(const up_probe *probe, up_frame_form *form, kiln_error *err) {
    const up_colour_tags *tags = &probe->tags;
    const char *location = tags->chroma_location ? tags->chroma_location : "left";
    form->is_planar = true;
    form->shift_x = up_probed_number(probe->pixel_format, "log2_chroma_w") > 0;
    form->shift_y = form->shift_x && up_probed_number(probe->pixel_format, "log2_chroma_h") > 0;
    form->is_left_sited = form->shift_x && strstr(location, "left");
    form->is_top_sited = form->shift_y && strstr(location, "top");
    form->is_full_range = tags->range ? !strcmp(tags->range, "pc") : form->frame.channels == 1;
    const char *usual = up_is_standard_definition(&form->frame) ? "smpte170m" : "bt709";
    if (up_set_matrix(form, tags->matrix ? tags->matrix : usual) || form->frame.channels == 1) return KILN_OK;
    return kiln_fail(err, KILN_UNSUPPORTED,
                     "the video's matrix is %s; convert it first, as ffmpeg -vf zscale=matrix=2020_ncl does",
                     tags->matrix);
}

static kiln_status choose_form(const up_decoder *d, up_frame_form *form, kiln_error *err) {
    const json_t *format = d->probe->pixel_format, *flags = json_object_get(format, "flags");
    const int components = (int)up_probed_number(format, "nb_components");
    const int depth = (int)up_probed_number(json_array_get(json_object_get(format, "components"), 0), "bit_depth");
    const bool is_gray = components < 3 && !up_probed_number(flags, "palette");
    const bool has_alpha = d->animation || has_side_alpha(d->probe) || components == 2 || components == 4;
    *form = (up_frame_form){{NULL, (int64_t)up_probed_number(d->probe->video, "width"),
                             (int64_t)up_probed_number(d->probe->video, "height")}};
    form->bits = d->needs_8_bit_colour ? 8 : (int)kiln_clamp(kiln_round_up(depth, 2), 8, 16);
    form->frame.type = form->bits > 8 ? KILN_U16 : KILN_U8;
    form->frame.channels = has_alpha ? 4 : 3;
    if (is_gray && !has_alpha && !d->needs_8_bit_colour) form->frame.channels = 1;
    const bool is_rgb = form->frame.channels > 1 && (components < 3 || up_probed_number(flags, "rgb"));
    return is_rgb ? KILN_OK : describe_ycbcr(d->probe, form, err);
}

static void add_pixel_format(up_command *command, const up_probe *probe, const up_frame_form *form) {
    static const char *const packed[2][2] = {{"rgb24", "rgba"}, {"rgb48le", "rgba64le"}};
    static const char *const subsampling[] = {"444", "422", "420"};
    const bool has_alpha = up_has_alpha(&form->frame);
    char depth[16] = "";
    if (form->bits > 8) snprintf(depth, sizeof depth, "%dle", form->bits);
    const char *family = has_alpha ? "yuva" : "yuv";
    if (!strncmp(up_probed_text(probe->pixel_format, "name"), "yuvj", 4))
        family = "yuvj"; /* else the range would be converted */
    if (!form->is_planar)
        up_command_add_words(command, "-pix_fmt %s", packed[form->bits > 8][has_alpha]);
    else if (form->frame.channels == 1)
        up_command_add_words(command, "-pix_fmt gray%s", depth);
    else
        up_command_add_words(command, "-pix_fmt %s%sp%s", family, subsampling[form->shift_x + form->shift_y], depth);
}

/* ---- Reading ---- */

static void read_header_line(up_decoder *d, const char *line) {
    const char *value = strchr(line, ':');
    int64_t size[2];
    if (!value) return;
    if (!strncmp(line, "#tb", 3)) up_parse_ratio(value + 1, d->time_base);
    if (!strncmp(line, "#sar", 4)) up_parse_ratio(value + 1, d->aspect);
    if (strncmp(line, "#dimensions", 11) != 0) return;
    up_parse_ratio(value + 1, size);
    d->source.form.frame.width = size[0];
    d->source.form.frame.height = size[1];
}

static int64_t in_nanoseconds(const up_decoder *d, int64_t ticks) {
    return llround(
        fmin(fmax((double)ticks * (double)d->time_base[0] * UP_SECOND / (double)d->time_base[1], -1e18), 1e18));
}

/* Sets `next` and `has_next`, from "stream, dts, pts, duration, size, checksum". */
static kiln_status read_time(up_decoder *d, kiln_error *err) {
    enum { PTS = 2, DURATION, SIZE, FIELDS };
    char line[256], *at = line;
    while ((d->has_next = fgets(line, sizeof line, d->child.second_output)) && *line == '#') read_header_line(d, line);
    if (!d->has_next) return KILN_OK;
    int64_t fields[FIELDS];
    for (int i = 0; i < FIELDS; i++) fields[i] = strtoll(at + (*at == ','), &at, 10);
    if (!d->time_base[0] || (size_t)fields[SIZE] != up_frame_bytes(&d->source.form))
        return kiln_fail(err, KILN_UNSUPPORTED, "FFmpeg gives frames of an unexpected form");
    d->next.start = in_nanoseconds(d, fields[PTS]);
    d->next.end = d->next.start + in_nanoseconds(d, fields[DURATION]);
    if (d->animation && d->animation->last_ms)
        d->next.end = d->next.start + (int64_t)d->animation->last_ms * UP_MILLISECOND;
    return KILN_OK;
}

/* Broadcasts and cut recordings often have a few bad frames, which FFmpeg conceals. A video that ends early is another
 * matter. */
static kiln_status judge_end(up_decoder *d, kiln_error *err) {
    up_messages said;
    KILN_TRY(up_command_finish(d->u, &d->child, KILN_INVALID_FILE, &said, err));
    if (!*said.text) return KILN_OK;
    const double seconds = (double)(d->next.end - d->first.start) / UP_SECOND;
    if (d->animation || seconds < 0.9 * d->probe->seconds || strstr(said.text, "prematurely") ||
        strstr(said.text, "partial file"))
        return kiln_fail(err, KILN_INVALID_FILE,
                         "the video is damaged or truncated (FFmpeg: %s); ffmpeg -c copy can save what is there",
                         said.text);
    kiln_log(&d->u->options.session.logger, KILN_LOG_WARNING, "\"%s\" has damaged frames (FFmpeg: %s)", d->path,
             said.text);
    return KILN_OK;
}

static kiln_status read_frame(void *user, void *bytes, up_interval *shown, bool *found, kiln_error *err) {
    enum { MOST_STEPS_BACK = 12 };
    up_decoder *d = user;
    if (!(*found = d->has_next)) return judge_end(d, err);
    const size_t size = up_frame_bytes(&d->source.form);
    if (fread(bytes, 1, size, d->child.output) != size) {
        KILN_TRY(judge_end(d, err));
        return kiln_fail(err, KILN_INVALID_FILE, "FFmpeg stopped within a frame");
    }
    *shown = d->next;
    KILN_TRY(read_time(d, err));
    if (!d->has_next) return KILN_OK;
    /* Where time runs backward, ffmpeg crowds the frames together, a tick apart. */
    const int64_t tick = in_nanoseconds(d, 1);
    const bool is_crowded = d->next.start - shown->start <= tick + 1 && shown->end - shown->start > 2 * tick;
    d->steps_back = is_crowded && !d->animation ? d->steps_back + 1 : 0;
    shown->end = d->next.start;
    if (d->steps_back <= MOST_STEPS_BACK) return KILN_OK;
    return kiln_fail(err, KILN_UNSUPPORTED, "the video's clock jumps back; remux it first, as ffmpeg -c copy does");
}

kiln_status up_decoder_open(up_decoder *d, kiln_error *err) {
    const up_probe *probe = d->probe;
    d->source = (up_frame_source){.read = read_frame, .user = d};
    KILN_TRY(choose_form(d, &d->source.form, err));
    up_command command = {0};
    up_command_add_words(&command, "ffmpeg -nostdin -v error -copyts %s", d->applies_rotation ? "" : "-noautorotate");
    if (has_side_alpha(probe))
        up_command_add_words(&command, "-c:v %s",
                             strcmp(up_probed_text(probe->video, "codec_name"), "vp8") ? "libvpx-vp9" : "libvpx");
    up_command_add_input(&command, d->path);
    up_command_add_words(
        &command, "-map 0:%d %s passthrough -enc_time_base %" PRId64 ":%" PRId64 " -c:v rawvideo -threads 1",
        (int)up_probed_number(probe->video, "index"), probe->is_before_ffmpeg_6 ? "-vsync" : "-fps_mode",
        probe->time_base[0], probe->time_base[1] * (d->deinterlaces ? 2 : 1));
    if (d->deinterlaces) up_command_add_words(&command, "-vf bwdif=mode=send_field");
    add_pixel_format(&command, probe, &d->source.form);
    up_command_add_words(
        &command, "-avoid_negative_ts disabled -f tee %s",
        "[f=framecrc:flush_packets=1:avoid_negative_ts=disabled]pipe:3|[f=rawvideo:flush_packets=1]pipe:1");
    KILN_TRY(up_command_start(&command, &d->child, KILN_CHILD_OUTPUT | KILN_CHILD_SECOND_OUTPUT, err));
    KILN_TRY(read_time(d, err));
    d->first = d->next;
    if (d->has_next) return KILN_OK;
    KILN_TRY(judge_end(d, err));
    return kiln_fail(err, KILN_INVALID_FILE, "the video has no frames");
}

void up_decoder_close(up_decoder *d) {
    kiln_child_close(&d->child);
    up_webp_frames_close(d);
}
