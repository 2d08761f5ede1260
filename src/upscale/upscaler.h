/* The upscaler, and the way of a picture through it:
 *
 *     picture -> tiler (tiles on a worker, pasted into bands) -> relay -> finisher (colour, alpha, size) -> sink
 *
 * With several models, each has an upscaler of its own, and a picture of floats passes from one to the next. */
#pragma once

#include "os/thread.h"
#include "upscale/support.h"

#include <stdatomic.h>

/* A tile's result in a GPU's tensor, which the tiler and its sink read through a mapping. */
typedef struct up_result {
    kiln_tensor *tensor;
    kiln_pixels pixels; /* its `data` is NULL unless the tensor is mapped */
    atomic_bool lent;   /* while it is not, all this belongs to whoever has the worker */
} up_result;

enum { UP_MOST_RESULTS = 10 };

/* A device and its sessions, which serve one band at a time. A GPU is opened again for spare workers, each with a queue
 * of its own, so that one worker's transfers and copies on the host overlap another's kernels. */
typedef struct up_worker {
    kiln_device *device;             /* a spare worker's is opened when it is first needed */
    kiln_session *sessions[2][2];    /* by 16-bit pixels and by fp16; made when first needed */
    _Atomic(kiln_session *) running; /* one of those, or NULL */
    bool fp16, busy, is_unavailable;
    struct up_worker *first; /* of the device, if this is a spare one */
    int number;              /* among the device's */
    kiln_pixels tile;        /* the form of the latest that it was taken for */
    bool settled;            /* it has run one of those */
    up_result results[UP_MOST_RESULTS], *latest_result;
} up_worker;

struct kiln_upscaler {
    kiln_upscaler_options options;
    kiln_upscaler *earlier; /* of the model that runs before this one, or NULL */
    int model_count;        /* in the whole sequence */
    int64_t total_scale;    /* of this model and the earlier ones */
    kiln_picture_geometry geometry;
    double weight_bytes;   /* of a session, roughly */
    kiln_model *models[2]; /* for 8-bit and 16-bit pixels */
    up_worker *workers;    /* the spare ones last */
    size_t worker_count;
    bool may_fall_back; /* to the CPU */
    char *cache, *shipped_cache;
    uint64_t fingerprint[2]; /* of the models, and of the options that came after the first release */
    atomic_bool cancelled;
    atomic_int cancelling;  /* threads that are in kiln_upscaler_cancel() */
    atomic_int generation;  /* counts the changes that failures have led to */
    atomic_bool has_failed; /* some worker has, so the spare ones are given up */
    atomic_uint_fast64_t expected_pictures;
    /* Under the lock: */
    kiln_mutex lock;
    kiln_condition worker_freed;
    double tile_limit;            /* in pixels, once a device has failed on more; else 0 */
    kiln_session_figures retired; /* of sessions that are gone */
};

/* Takes rows in order, from the top, and only reads them. */
typedef struct up_sink {
    kiln_status (*take)(void *user, const kiln_pixels *rows, kiln_error *err);
    void *user;
} up_sink;

typedef struct up_progress {
    void (*report)(void *user, double share); /* may be NULL */
    void *user;
} up_progress;

/* One model's work on one picture. */
typedef struct up_pass {
    const kiln_pixels *picture;
    bool deep; /* the result will have 16 bits */
    up_sink sink;
    up_progress progress;
    bool *again; /* set if a device fails in a way that another attempt may avoid */
} up_pass;

/* ---- models.c ---- */

/* Adapts the model as the options ask, finds its geometry and range, and wraps it for pixels. */
kiln_status up_take_model(kiln_upscaler *u, const kiln_model *model, kiln_error *err);
/* Fails if the options have an input's value or a range that none of the models takes. */
kiln_status up_check_adaptation(const kiln_upscaler_options *options, const kiln_model *last, kiln_error *err);

/* ---- calibrate.c ---- */

/* Runs the model on a test picture to find its number for white, and whether it gives a residual. */
kiln_status up_calibrate(const kiln_upscaler *u, const kiln_model *model, kiln_pixel_conversion *conversion,
                         kiln_error *err);

/* ---- workers.c ---- */

kiln_status up_open_workers(kiln_upscaler *u, kiln_error *err);
void up_close_workers(kiln_upscaler *u);
/* Waits for one that may run tiles of this size and type. */
up_worker *up_worker_acquire(kiln_upscaler *u, const kiln_pixels *tile);
void up_worker_release(kiln_upscaler *u, up_worker *worker);
/* Ends the runs that are under way. A signal handler may call it. */
void up_interrupt_workers(kiln_upscaler *u);

/* In input pixels. */
typedef struct up_tile_limits {
    double most;        /* that fit the memory */
    double comfortable; /* larger tiles run no faster for each pixel */
} up_tile_limits;

up_tile_limits up_find_tile_limits(kiln_upscaler *u);
/* Runs a model from kiln_model_for_pixels() on dense pixels. They go to `result` instead, unless that is NULL. */
kiln_status up_run_session(kiln_session *session, const kiln_pixels *input, const kiln_pixels *output,
                           kiln_tensor *result, bool *finite, kiln_error *err);
/* Runs one of a picture's `tiles`, again in fp32 if need be. If `lent` is given, a GPU may set it and leave `output`
 * alone. Return that result in the end, even after a failure. */
kiln_status up_worker_run(kiln_upscaler *u, up_worker *worker, int64_t tiles, bool deep, const kiln_pixels *input,
                          const kiln_pixels *output, up_result **lent, kiln_error *err);
/* After a failed tile of `pixels`, planned on `generation`: lowers the tile limit or moves to the CPU, unless another
 * picture has done so since. False if there is nothing left to try. */
bool up_worker_recover(kiln_upscaler *u, up_worker *worker, double pixels, int generation, const kiln_error *cause);
/* How many pictures to have under way, so that no worker waits for decoding or encoding. */
int up_pictures_at_once(kiln_upscaler *u);

/* ---- results.c ---- */

/* A tensor for pixels of this form, ready to be written; or NULL if the worker has lent too much. */
kiln_status up_borrow_result(up_worker *worker, const kiln_pixels *form, up_result **out, kiln_error *err);
/* Any thread may, without the worker. Clears `*result`, which may be NULL. */
void up_return_result(up_result **result);
/* Frees those that are not lent. */
void up_drop_results(up_worker *worker);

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

/* Gives the sink the model's output, from a thread of its own if there are several bands. */
kiln_status up_run_tiles(kiln_upscaler *u, const up_pass *pass, kiln_error *err);

/* ---- finish.c ---- */

/* Gives the sink the picture at the size of `output`, with its own channels. */
kiln_status up_run_model(kiln_upscaler *u, const up_pass *pass, kiln_pixels output, kiln_error *err);

/* ---- enlarge.c ---- */

/* Upscales a picture to the size of kiln_upscaler_output_size(), with all the models and options. If a device fails in
 * a way that another attempt may avoid, sets `again`. */
kiln_status up_enlarge(kiln_upscaler *u, const kiln_pixels *picture, up_sink sink, up_progress progress, bool *again,
                       kiln_error *err);
/* The same, into memory, with as many attempts as it takes. */
kiln_status up_enlarge_into(kiln_upscaler *u, const kiln_pixels *input, const kiln_pixels *output, kiln_error *err);

/* ---- alpha.c ---- */

/* Gives transparent pixels the colours of the nearest visible ones, so that what they hide does not show at edges. */
kiln_status up_bleed(const kiln_pixels *picture, kiln_error *err);
/* Lays the picture on white unless it is to keep its colours, in place. Yields whether any of it was transparent. */
bool up_remove_alpha(kiln_pixels *picture, bool keep_colours);
