/* The upscaler, and the way of a picture through it:
 *
 *     picture -> tiler (tiles on a lane, pasted into bands) -> relay -> finisher (colour, alpha, size) -> sink */
#pragma once

#include "os/thread.h"
#include "upscale/support.h"

#include <stdatomic.h>

/* A device and its sessions, which serve one band at a time. A CUDA device is opened again for spare lanes, each with a
 * stream of its own, so that one lane's transfers and copies on the host overlap another's kernels. */
typedef struct up_worker {
    kiln_device *device;
    kiln_session *sessions[2][2]; /* by 16-bit pixels and by fp16; made when first needed */
    bool fp16, busy;
    struct up_worker *first; /* of the device, if this is a spare one */
    int number;              /* among the device's */
    kiln_pixels tile;        /* the form of the latest that it was taken for */
    bool settled;            /* it has run one of those */
} up_worker;

struct kiln_upscaler {
    kiln_upscaler_options options;
    kiln_picture_geometry geometry;
    kiln_model *models[2]; /* for 8-bit and 16-bit pixels */
    up_worker *workers;    /* the spare ones last */
    size_t worker_count;
    bool may_fall_back; /* to the CPU */
    char *cache, *shipped_cache;
    uint64_t fingerprint[2]; /* the model's */
    atomic_bool cancelled;
    atomic_int generation; /* counts the changes that failures have led to */
    atomic_uint_fast64_t expected_pictures;
    /* Under the lock: */
    kiln_mutex lock;
    kiln_condition lane_freed;
    bool has_failed;              /* some lane has, so the spare ones are given up */
    double tile_limit;            /* in pixels, once a device has failed on more; else 0 */
    kiln_session_figures retired; /* of sessions that are gone */
};

/* Takes rows in order, from the top. */
typedef struct up_sink {
    kiln_status (*take)(void *user, const kiln_pixels *rows, kiln_error *err);
    void *user;
} up_sink;

typedef struct up_progress {
    void (*report)(void *user, double share); /* may be NULL */
    void *user;
} up_progress;

/* ---- calibrate.c ---- */

/* Runs the model on a test picture to find its number for white, and whether it gives a residual. */
kiln_status up_calibrate(const kiln_upscaler *u, const kiln_model *model, kiln_pixel_conversion *conversion,
                         kiln_error *err);

/* ---- lanes.c ---- */

kiln_status up_open_lanes(kiln_upscaler *u, kiln_error *err);
void up_close_lanes(kiln_upscaler *u);
/* Waits for one that may run tiles of this size and type. */
up_worker *up_lane_acquire(kiln_upscaler *u, const kiln_pixels *tile);
void up_lane_release(kiln_upscaler *u, up_worker *worker);
/* The most input pixels in a tile. A `generous` limit is for a picture that would otherwise have to be blended. */
double up_tile_limit(kiln_upscaler *u, bool generous);
/* Runs a model from kiln_model_for_pixels() on dense pixels. */
kiln_status up_run_session(kiln_session *session, const kiln_pixels *input, const kiln_pixels *output, bool *finite,
                           kiln_error *err);
/* Runs one of a picture's `tiles`, again in fp32 if need be. */
kiln_status up_lane_run(kiln_upscaler *u, up_worker *worker, int64_t tiles, const kiln_pixels *input,
                        const kiln_pixels *output, kiln_error *err);
/* After a failed tile of `pixels`, planned on `course`: lowers the tile limit or moves to the CPU, unless another
 * picture has done so since. False if there is nothing left to try. */
bool up_lane_recover(kiln_upscaler *u, up_worker *worker, double pixels, int generation, const kiln_error *cause);
/* How many pictures to have under way, so that no lane waits for decoding or encoding. */
int up_pictures_at_once(kiln_upscaler *u);

/* ---- tiling.c ---- */

/* How tiles cover one axis. Positions are in input pixels. Tiles lie in the padded picture, which begins `border`
 * before the picture itself. */
typedef struct up_axis {
    int64_t length, border, padded;
    int64_t tile, step, count;
    int64_t margin; /* how far a tile's output reaches past the line where the next one takes over */
    int64_t ramp;   /* the two are blended this far on each side of that line; 0 if they agree there */
} up_axis;

typedef struct up_tiling {
    up_axis rows, columns;
} up_tiling;

/* Tile `index` lies at `origin`, and contributes [begin, end) of the picture. */
typedef struct up_span {
    int64_t origin, begin, end;
} up_span;

up_tiling up_plan_tiles(kiln_upscaler *u, const kiln_pixels *picture);
up_span up_tile_span(const up_axis *axis, int64_t index);

/* ---- tiler.c ---- */

/* Gives the sink the model's output for the picture's colours, from a thread of its own if there are several bands. If
 * a device fails in a way that another attempt may avoid, sets `again`. */
kiln_status up_run_tiles(kiln_upscaler *u, const kiln_pixels *picture, up_sink sink, up_progress progress, bool *again,
                         kiln_error *err);

/* ---- finish.c ---- */

/* Upscales a picture to the size of kiln_upscaler_output_size(), with its own channels. */
kiln_status up_enlarge(kiln_upscaler *u, const kiln_pixels *picture, up_sink sink, up_progress progress, bool *again,
                       kiln_error *err);

/* ---- alpha.c ---- */

/* Gives transparent pixels the colours of the nearest visible ones, so that what they hide does not show at edges. */
kiln_status up_bleed(const kiln_pixels *picture, kiln_error *err);
/* Lays the picture on white, in place. Yields whether any of it was transparent. */
bool up_flatten(kiln_pixels *picture);
