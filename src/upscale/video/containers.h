/* The containers that kiln has FFmpeg write, and how a video's other streams get into them. */
#pragma once

#include "upscale/video/ffmpeg.h"
#include "upscale/video/probe.h"

typedef enum up_container_kind { UP_MATROSKA, UP_WEBM, UP_MP4, UP_QUICKTIME, UP_GIF } up_container_kind;

typedef struct up_container {
    up_container_kind kind;
    const char *endings, *muxer;
    const char *audio_codecs;     /* that it holds as they are; NULL for nearly all */
    const char *audio_encoder;    /* for others */
    const char *subtitle_encoder; /* for text in a form that it does not hold */
} up_container;

/* NULL if kiln writes none with this ending. */
const up_container *up_container_for(const char *ending);
/* Whether files with this ending are videos, whatever kiln writes. */
bool up_is_video_ending(const char *ending);

/* ffmpeg reads Matroska's cover art as a video stream, but writes it only from a file. */
static inline bool up_attaches_cover(const up_container *container, const json_t *stream) {
    return container->kind == UP_MATROSKA && up_is_cover(stream);
}

/* Copies a cover's picture into the file `to`. */
kiln_status up_extract_cover(const kiln_upscaler *u, const char *path, const json_t *stream, const char *to,
                             kiln_error *err);

typedef struct up_stream_copy {
    const kiln_logger *logger;
    const char *path;
    const up_probe *probe;
    const up_container *container;
    bool strip;
    const char *const *covers; /* files with the pictures that up_attaches_cover() chose, in order */
} up_stream_copy;

/* Maps the new video, which is ffmpeg's input 0, and the other streams, chapters and metadata of the original, which is
 * its input 1, in the original's order. Gives the video's number among the output's streams. */
kiln_status up_map_streams(const up_stream_copy *copy, up_command *command, int *video_number, kiln_error *err);
/* Appends the stamp to a finished file, where players pass over it. */
kiln_status up_stamp_container(const up_container *container, FILE *file, const char *stamp, kiln_error *err);
/* In rotation.c: gives a finished MP4 or QuickTime file the corner of a display matrix that up_probe has. */
kiln_status up_set_rotation(FILE *file, const int32_t turn[2][2], kiln_error *err);
