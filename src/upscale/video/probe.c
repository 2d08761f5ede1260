#include "upscale/video/probe.h"

#include "os/locale.h"
#include "upscale/video/ffmpeg.h"

#include <stdlib.h>

const char *up_probed_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double up_probed_number(const json_t *object, const char *key) {
    if (json_is_number(json_object_get(object, key))) return json_number_value(json_object_get(object, key));
    char *end;
    const double number = kiln_parse_double(up_probed_text(object, key), &end);
    const double divisor = *end == '/' ? kiln_parse_double(end + 1, &end) : 1;
    return divisor ? number / divisor : 0;
}

json_t *up_side_data(const json_t *object, const char *type) {
    const json_t *list = json_object_get(object, "side_data_list");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!strncmp(up_probed_text(json_array_get(list, i), "side_data_type"), type, strlen(type)))
            return json_array_get(list, i);
    return NULL;
}

void up_parse_ratio(const char *text, int64_t ratio[2]) {
    char *end;
    ratio[0] = strtoll(text, &end, 10);
    ratio[1] = *end ? strtoll(end + 1, NULL, 10) : 0;
    if (kiln_min(ratio[0], ratio[1]) < 1 || kiln_max(ratio[0], ratio[1]) > INT32_MAX) ratio[0] = ratio[1] = 0;
}

static json_t *find_by(const json_t *list, const char *key, const char *value) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!strcmp(up_probed_text(json_array_get(list, i), key), value)) return json_array_get(list, i);
    return NULL;
}

static kiln_status run_ffprobe(const kiln_upscaler *u, const char *path, up_probe *probe, kiln_error *err) {
    up_command command = {0};
    /* Interlacing and HDR's brightness show only in frames, so the first packets are decoded. */
    up_command_add_words(&command, "ffprobe -v error -of json -show_streams -show_format -show_pixel_formats "
                                   "-show_library_versions -show_frames -read_intervals %%+#12");
    up_command_add_input(&command, path);
    kiln_child child = {0};
    KILN_TRY(up_command_start(&command, &child, KILN_CHILD_OUTPUT, err));
    json_error_t fault;
    probe->all = json_loadf(child.output, JSON_ALLOW_NUL, &fault);
    while (getc(child.output) != EOF) continue;
    up_messages said = {0};
    kiln_status status = up_command_finish(u, &child, KILN_INVALID_FILE, &said, err);
    kiln_child_close(&child);
    if (strstr(said.text, "not on whitelist"))
        return kiln_fail(err, KILN_UNSUPPORTED, "the file is not a video in a container that kiln takes");
    if (status == KILN_INVALID_FILE) return kiln_error_wrap(err, status, "the file is damaged, or not a video");
    return status || probe->all ? status : kiln_fail(err, KILN_UNSUPPORTED, "ffprobe's report: %s", fault.text);
}

/* Names go into a filter's description, so they must be plain words. */
static const char *tag_of(const json_t *video, const char *key) {
    const char *name = up_probed_text(video, key);
    const bool is_plain = !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_")];
    return *name && is_plain && !up_is_among(name, "unknown unspecified reserved") ? name : NULL;
}

static void read_display_matrix(up_probe *probe) {
    const json_t *matrix = up_side_data(probe->video, "Display Matrix");
    const char *text = up_probed_text(matrix, "displaymatrix"); /* each row is printed as "00000001: a b c" */
    for (int row = 0; row < 2 && (text = strchr(text, ':')); row++) {
        char *end;
        probe->turn[row][0] = (int32_t)strtol(text + 1, &end, 10);
        probe->turn[row][1] = (int32_t)strtol(end, &end, 10);
        probe->is_turned |= probe->turn[row][row] < 0 || probe->turn[row][1 - row];
        text = end;
    }
}

static void describe_video(up_probe *probe) {
    const json_t *video = probe->video;
    probe->tags = (up_colour_tags){tag_of(video, "color_space"), tag_of(video, "color_primaries"),
                                   tag_of(video, "color_transfer"), tag_of(video, "color_range"),
                                   tag_of(video, "chroma_location")};
    up_parse_ratio(up_probed_text(video, "time_base"), probe->time_base);
    up_parse_ratio(up_probed_text(video, "avg_frame_rate"), probe->rate);
    if (!probe->rate[0]) up_parse_ratio(up_probed_text(video, "r_frame_rate"), probe->rate);
    probe->start = up_probed_number(video, "start_time");
    probe->seconds = up_probed_number(video, "duration");
    if (!probe->seconds) probe->seconds = up_probed_number(probe->container, "duration");
    probe->first_frame = find_by(json_object_get(probe->all, "frames"), "media_type", "video");
    probe->is_interlaced = up_probed_number(probe->first_frame, "interlaced_frame") ||
                           up_is_among(up_probed_text(video, "field_order"), "tt bb tb bt");
    read_display_matrix(probe);
}

kiln_status up_probe_file(const kiln_upscaler *u, const char *path, up_probe *probe, kiln_error *err) {
    KILN_TRY(run_ffprobe(u, path, probe, err));
    probe->streams = json_object_get(probe->all, "streams");
    probe->container = json_object_get(probe->all, "format");
    const json_t *library = find_by(json_object_get(probe->all, "library_versions"), "name", "libavformat");
    probe->is_before_ffmpeg_6 = up_probed_number(library, "major") < 60;
    for (size_t i = 0; i < json_array_size(probe->streams); i++) {
        json_t *stream = json_array_get(probe->streams, i);
        if (strcmp(up_probed_text(stream, "codec_type"), "video") != 0 || up_is_cover(stream)) continue;
        if (probe->video)
            return kiln_fail(err, KILN_UNSUPPORTED,
                             "the file has several video streams; split them first, as ffmpeg -map does");
        probe->video = stream;
    }
    if (!probe->video) return kiln_fail(err, KILN_UNSUPPORTED, "the file has no video stream");
    describe_video(probe);
    probe->pixel_format =
        find_by(json_object_get(probe->all, "pixel_formats"), "name", up_probed_text(probe->video, "pix_fmt"));
    if (probe->pixel_format && probe->time_base[0]) return KILN_OK;
    return kiln_fail(err, KILN_INVALID_FILE, "FFmpeg cannot decode the video: it is damaged, or its codec is missing");
}

void up_probe_free(up_probe *probe) {
    json_decref(probe->all);
    *probe = (up_probe){0};
}
