/* Frames from a source, through the model, to a sink. Neither is called by two threads at once. */
#pragma once

#include "upscale/upscaler.h"
#include "upscale/video/planes.h"

enum { UP_SECOND = 1000000000, UP_MILLISECOND = 1000000 };

/* When a frame is shown, in nanoseconds. */
typedef struct up_interval {
    int64_t start, end;
} up_interval;

typedef struct up_frame_source {
    up_frame_form form;
    /* Fills `bytes` with the next frame, or clears `*found`. */
    kiln_status (*read)(void *user, void *bytes, up_interval *shown, bool *found, kiln_error *err);
    void *user;
} up_frame_source;

typedef struct up_frame_sink {
    up_frame_form form; /* of the output's size. If it lacks the source's alpha, frames are laid on white. */
    kiln_status (*write)(void *user, const void *bytes, up_interval shown, kiln_error *err);
    void *user;
} up_frame_sink;

typedef struct up_frame_progress {
    /* `repeated` of the `done` frames were the same as the one before, and were not computed. May be NULL. */
    void (*report)(void *user, size_t done, size_t repeated, up_interval shown);
    void *user;
} up_frame_progress;

/* The frames before a failed one are still written. `expected` guides the time spent on tuning; 0 if it is unknown. */
kiln_status up_run_frames(kiln_upscaler *u, const up_frame_source *source, const up_frame_sink *sink, size_t expected,
                          up_frame_progress progress, kiln_error *err);

/* Whether the options give both sides, so that the output need not have the input's proportions. */
static inline bool up_is_stretched(const kiln_upscaler *u) { return u->options.width && u->options.height; }
/* Refuses frames of which the few that are under way would not fit in memory. */
kiln_status up_check_frame_sizes(const kiln_pixels *input, const kiln_pixels *output, kiln_error *err);
