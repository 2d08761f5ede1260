/* What ffprobe says of a video file. */
#pragma once

#include "upscale/video/frames.h"

#include <jansson.h>

/* The colour tags, by FFmpeg's names; NULL where the video has none. */
typedef struct up_colour_tags {
    const char *matrix, *primaries, *transfer, *range, *chroma_location;
} up_colour_tags;

/* A zeroed probe is empty. Its strings and objects belong to `all`. */
typedef struct up_probe {
    json_t *all;
    json_t *streams, *container, *video, *first_frame;
    json_t *pixel_format; /* the video's, as -show_pixel_formats describes it */
    up_colour_tags tags;
    int64_t time_base[2], rate[2];
    double start, seconds; /* of the video; 0 if unknown */
    int32_t turn[2][2];    /* the part of the display matrix that turns and mirrors; zeros if there is none */
    bool is_turned, is_interlaced;
    bool is_before_ffmpeg_6;
} up_probe;

/* The caller frees the probe, even on failure. */
kiln_status up_probe_file(const kiln_upscaler *u, const char *path, up_probe *probe, kiln_error *err);
void up_probe_free(up_probe *probe);

/* A field of an object that may be NULL. These give "" or 0 if it is absent. A number may be a string such as "1/25".
 */
const char *up_probed_text(const json_t *object, const char *key);
double up_probed_number(const json_t *object, const char *key);
/* The item of an object's side data whose type begins so, or NULL. */
json_t *up_side_data(const json_t *object, const char *type);
/* Reads "30000/1001". Gives zeros unless both parts are positive. */
void up_parse_ratio(const char *text, int64_t ratio[2]);

static inline bool up_is_cover(const json_t *stream) {
    return up_probed_number(json_object_get(stream, "disposition"), "attached_pic");
}
static inline bool up_is_hdr(const up_colour_tags *tags) {
    return tags->transfer && up_is_among(tags->transfer, "smpte2084 arib-std-b67");
}
