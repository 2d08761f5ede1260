/* The frames of a video file or an animation, with their times. */
#pragma once

#include "upscale/codecs/codec.h"
#include "upscale/video/ffmpeg.h"
#include "upscale/video/probe.h"

/* The caller sets the first group, and zeroes the rest. A decoder may be closed even if it was not opened. */
typedef struct up_decoder {
    const kiln_upscaler *u;
    const char *path;
    const up_probe *probe;
    const up_animation *animation; /* NULL for a video */
    bool applies_rotation, deinterlaces;
    bool needs_8_bit_colour;

    up_frame_source source;
    int64_t time_base[2], aspect[2]; /* the latter is a pixel's; zeros if it is unknown */

    kiln_child child;
    up_interval first, next; /* `next` is that of the frame to be read */
    bool has_next;
    int steps_back; /* how many frames in a row have come no later than the one before */
    void *webp;
    int64_t webp_ms;
} up_decoder;

kiln_status up_decoder_open(up_decoder *d, kiln_error *err);
void up_decoder_close(up_decoder *d);

/* For animated WebP, which FFmpeg cannot decode. The bytes outlive the decoder. These are in webp_frames.c. */
kiln_status up_webp_frames_open(up_decoder *d, const uint8_t *bytes, size_t size, kiln_error *err);
void up_webp_frames_close(up_decoder *d);
