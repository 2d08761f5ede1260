#include "upscale/video/containers.h"

#include "os/stream.h"
#include "upscale/codecs/codec.h"

static const up_container containers[] = {
    {UP_MATROSKA, "mkv", "matroska", NULL, "flac", "ass"},
    {UP_WEBM, "webm", "webm", "opus vorbis", "libopus", "webvtt"},
    {UP_MP4, "mp4 m4v", "mp4", "aac mp3 mp2 ac3 eac3 alac opus dts", "aac", "mov_text"},
    {UP_QUICKTIME, "mov", "mov",
     "aac mp3 mp2 ac3 eac3 alac pcm_u8 pcm_s16le pcm_s16be pcm_s24le pcm_s24be pcm_s32le pcm_f32le", "aac", "mov_text"},
    {UP_GIF, "gif", "gif"},
};

const up_container *up_container_for(const char *ending) {
    for (size_t i = 0; i < KILN_COUNT(containers); i++)
        if (up_is_among(ending, containers[i].endings)) return &containers[i];
    return NULL;
}

bool up_is_video_ending(const char *ending) {
    return up_is_among(ending, "mkv webm mp4 m4v mov qt avi divx wmv asf flv f4v mpg mpeg m2v vob ts mts m2ts ogv 3gp "
                               "3g2 rm rmvb mxf dv nut ivf wtv y4m");
}

static bool is_mp4(const up_container *container) {
    return container->kind == UP_MP4 || container->kind == UP_QUICKTIME;
}

static const char *choose_audio_encoder(const up_container *container, const char *codec) {
    const bool is_held = container->audio_codecs ? up_is_among(codec, container->audio_codecs)
                                                 : !up_is_among(codec, "pcm_dvd pcm_bluray s302m");
    return is_held ? "copy" : container->audio_encoder;
}

/* NULL if the container cannot hold them. */
static const char *choose_subtitle_encoder(const up_container *container, const char *codec) {
    const bool in_matroska = container->kind == UP_MATROSKA;
    if (!strcmp(codec, container->subtitle_encoder)) return "copy";
    if (in_matroska && up_is_among(codec, "subrip webvtt dvd_subtitle dvb_subtitle hdmv_pgs_subtitle")) return "copy";
    if (container->kind == UP_MP4 && !strcmp(codec, "dvd_subtitle")) return "copy";
    return up_is_among(codec, "subrip ass ssa webvtt mov_text text eia_608") ? container->subtitle_encoder : NULL;
}

/* Leaves `*encoder` NULL for a stream that is left out. */
static kiln_status choose_encoder(const up_stream_copy *copy, const json_t *stream, const char **encoder,
                                  kiln_error *err) {
    const up_container *container = copy->container;
    const char *type = up_probed_text(stream, "codec_type"), *codec = up_probed_text(stream, "codec_name");
    const char *tag = up_probed_text(stream, "codec_tag_string");
    *encoder = NULL;
    if (!strcmp(type, "audio") && up_probed_number(stream, "channels") && *codec)
        *encoder = choose_audio_encoder(container, codec);
    if (!strcmp(type, "subtitle")) {
        *encoder = choose_subtitle_encoder(container, codec);
        if (!*encoder && choose_subtitle_encoder(up_container_for("mkv"), codec))
            return kiln_fail(err, KILN_UNSUPPORTED, "%s cannot hold the video's %s subtitles; write an .mkv file",
                             container->muxer, codec);
    }
    if (!strcmp(type, "attachment") && container->kind == UP_MATROSKA) *encoder = "copy";
    if (up_is_cover(stream) && container->kind == UP_MP4) *encoder = "copy";
    /* The muxer makes the tracks of chapters and timecodes anew, and a DVD's navigation is of no use. */
    const bool is_remade = up_is_among(tag, "text tmcd") || !strcmp(codec, "dvd_nav_packet");
    if (!*encoder && !is_remade && !up_attaches_cover(container, stream))
        kiln_log(copy->logger, KILN_LOG_WARNING, "\"%s\": stream %d (%s, %s) cannot be copied to %s, and is left out",
                 copy->path, (int)up_probed_number(stream, "index"), up_is_cover(stream) ? "cover" : type,
                 *codec ? codec : tag, container->muxer);
    return KILN_OK;
}

static void map_video(const up_stream_copy *copy, up_command *command, int number) {
    /* What mkvmerge counted of the old stream. */
    static const char *const statistics[] = {"BPS",
                                             "NUMBER_OF_FRAMES",
                                             "NUMBER_OF_BYTES",
                                             "DURATION",
                                             "_STATISTICS_TAGS",
                                             "_STATISTICS_WRITING_APP",
                                             "_STATISTICS_WRITING_DATE_UTC"};
    const bool is_default = up_probed_number(json_object_get(copy->probe->video, "disposition"), "default");
    up_command_add_words(command, "-map 0:0 -disposition:%d %s", number, is_default ? "default" : "0");
    for (size_t i = 0; i < KILN_COUNT(statistics); i++)
        up_command_add_words(command, "-metadata:s:%d %s= -metadata:s:%d %s-eng=", number, statistics[i], number,
                             statistics[i]);
}

/* Phones keep the place and the camera under names that MP4's usual tags lack. */
static bool has_vendor_tags(const up_probe *probe) {
    json_t *tags = json_object_get(probe->container, "tags");
    for (void *tag = json_object_iter(tags); tag; tag = json_object_iter_next(tags, tag))
        if (!strncmp(json_object_iter_key(tag), "com.apple.", strlen("com.apple."))) return true;
    return false;
}

kiln_status up_extract_cover(const kiln_upscaler *u, const char *path, const json_t *stream, const char *to,
                             kiln_error *err) {
    up_command command = {0};
    up_command_add_words(&command, "ffmpeg -nostdin -v error -y");
    up_command_add_input(&command, path);
    up_command_add_words(&command, "-map 0:%d -c copy -frames:v 1 -f rawvideo", (int)up_probed_number(stream, "index"));
    up_command_add(&command, "file:%s", to);
    kiln_child child = {0};
    KILN_TRY(up_command_start(&command, &child, 0, err));
    const kiln_status status = up_command_finish(u, &child, KILN_IO_ERROR, &(up_messages){0}, err);
    kiln_child_close(&child);
    return status;
}

/* `number` is the first one's among the output's streams. */
static void attach_covers(const up_stream_copy *copy, up_command *command, int number) {
    const char *const *file = copy->covers;
    for (size_t i = 0; i < json_array_size(copy->probe->streams); i++) {
        const json_t *stream = json_array_get(copy->probe->streams, i);
        if (!up_attaches_cover(copy->container, stream)) continue;
        const char *codec = up_probed_text(stream, "codec_name"), *kind = strcmp(codec, "mjpeg") ? codec : "jpeg";
        const char *name = up_probed_text(json_object_get(stream, "tags"), "filename");
        up_command_add(command, "-attach");
        up_command_add(command, "file:%s", *file++);
        up_command_add(command, "-metadata:s:%d", number);
        up_command_add(command, "mimetype=image/%s", kind);
        up_command_add(command, "-metadata:s:%d", number++);
        up_command_add(command, "filename=%s%s", *name ? name : "cover.", *name ? "" : kind);
    }
}

/* Opus begins before time zero, by a delay that Matroska stores apart. Before version 6, ffmpeg subtracts it when it
 * reads and does not add it when it writes, and then moves all streams to make up for that. */
static void restore_opus_delay(const up_stream_copy *copy, const json_t *stream, up_command *command, int number) {
    const double start = up_probed_number(stream, "start_pts");
    if (copy->probe->is_before_ffmpeg_6 && !is_mp4(copy->container) && start < 0 &&
        !strcmp(up_probed_text(stream, "codec_name"), "opus") && !strcmp(up_probed_text(stream, "time_base"), "1/1000"))
        up_command_add_words(command, "-bsf:%d setts=ts=TS+%.0f", number, -start);
}

kiln_status up_map_streams(const up_stream_copy *copy, up_command *command, int *video_number, kiln_error *err) {
    const up_probe *probe = copy->probe;
    bool has_subtitles = false;
    int number = 0;
    for (int index = 0; (size_t)index < json_array_size(probe->streams); index++) {
        const json_t *stream = json_array_get(probe->streams, (size_t)index);
        const char *encoder;
        if (stream == probe->video) {
            *video_number = number;
            map_video(copy, command, number);
        } else {
            KILN_TRY(choose_encoder(copy, stream, &encoder, err));
            if (!encoder) continue;
            up_command_add_words(command, "-map 1:%d -c:%d %s", index, number, encoder);
            if (up_is_among(encoder, "aac libopus"))
                up_command_add_words(command, "-b:%d %dk", number, 96 * (int)up_probed_number(stream, "channels"));
            restore_opus_delay(copy, stream, command, number);
            has_subtitles |= !strcmp(up_probed_text(stream, "codec_type"), "subtitle");
        }
        up_command_add_words(command, "-map_metadata:s:%d 1:s:%d", number++, index);
    }
    attach_covers(copy, command, number);
    up_command_add_words(command, "-map_chapters 1 %s",
                         copy->strip ? "-map_metadata:g -1 -metadata:s creation_time=" : "-map_metadata:g 1:g");
    if (is_mp4(copy->container))
        up_command_add_words(command, "-movflags +faststart%s",
                             has_vendor_tags(probe) && !copy->strip ? "+use_metadata_tags" : "");
    /* ffmpeg reads on to the next subtitle, and after ten seconds' worth would write that audio far ahead of its video.
     */
    if (has_subtitles) up_command_add_words(command, "-max_interleave_delta 600000000");
    return KILN_OK;
}

kiln_status up_stamp_container(const up_container *container, FILE *file, const char *stamp, kiln_error *err) {
    enum { GIF_EXTENSION = 0x21, GIF_COMMENT = 0xFE, GIF_END = 0x3B, MATROSKA_VOID = 0xEC, ONE_BYTE_SIZE = 0x80 };
    const int length = (int)strlen(stamp);
    const bool is_gif = container->kind == UP_GIF;
    if (kiln_stream_seek(file, is_gif ? -1 : 0, SEEK_END) < 0) return kiln_system_error(err);
    if (is_mp4(container)) return up_write_stamp_box(file, stamp, err);
    const int written = is_gif ? fprintf(file, "%c%c%c%s%c%c", GIF_EXTENSION, GIF_COMMENT, length, stamp, 0, GIF_END)
                               : fprintf(file, "%c%c%s", MATROSKA_VOID, ONE_BYTE_SIZE | length, stamp);
    return written < 0 ? kiln_system_error(err) : KILN_OK;
}
