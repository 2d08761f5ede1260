/* Raw frames as a Matroska stream: the simplest form in which ffmpeg takes them from a pipe with their own times. */
#pragma once

#include "upscale/video/frames.h"

enum { UP_MATROSKA_LARGEST_FRAME = 255 << 20 }; /* that ffmpeg accepts */
/* Times cannot be negative, so they are all later by this many seconds. */
enum { UP_MATROSKA_LEAD = 600 };

typedef struct up_matroska_head {
    uint8_t bytes[320];
    size_t size;
} up_matroska_head;

/* What the stream begins with. `frame_time` is the usual one, in nanoseconds. */
up_matroska_head up_matroska_begin(const up_frame_form *form, int64_t frame_time);
/* What comes before each frame's bytes. */
up_matroska_head up_matroska_frame(size_t frame_bytes, up_interval shown);
