/* Has ffmpeg encode frames into a file, beside the original's other streams. */
#pragma once

#include "upscale/video/containers.h"
#include "upscale/video/decoder.h"

/* The caller sets the first group, and zeroes the rest. It is closed with kiln_child_close(). */
typedef struct up_video_encoder {
    const up_decoder *decoder;
    const up_container *container;
    const kiln_upscale_job *job; /* for its compression, `strip` and encoder options */
    const char *const *covers;   /* as in up_stream_copy */

    up_frame_sink sink;
    up_colour_tags tags;
    kiln_child child;
} up_video_encoder;

/* Chooses the sink's form, and refuses what the container cannot hold. `size` is the output's. */
kiln_status up_video_encoder_plan(up_video_encoder *e, const kiln_pixels *size, kiln_error *err);
kiln_status up_video_encoder_start(up_video_encoder *e, const char *path, kiln_error *err);
/* Waits until the file is whole. */
kiln_status up_video_encoder_finish(up_video_encoder *e, kiln_error *err);
