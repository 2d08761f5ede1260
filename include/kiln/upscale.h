/* libkiln_upscale: enlarges pictures, folders and video with a picture-to-picture model. docs/upscaling.md describes
 * it. Errors and ownership are as in kiln.h. Any number of threads may share an upscaler. */
#ifndef KILN_UPSCALE_H
#define KILN_UPSCALE_H

#include <kiln/picture.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_upscaler kiln_upscaler;

/** All zeros gives the defaults. Strings are copied. */
typedef struct kiln_upscaler_options {
    /** As kiln_device_open() takes them. With none, "auto", which goes on with the CPU if its GPU fails. */
    const char *const *devices;
    size_t device_count;
    /** fp16 is used wherever it is faster, unless `force_fp32` is set. `expected_runs` comes from the job if it is 0.
     */
    kiln_session_options session;
    bool force_fp32;
    int tile;              /**< the input pixels that a tile contributes each way, its overlap aside; 0: what fits */
    double scale;          /**< of the output; 0: the model's own */
    int64_t width, height; /**< of the output, in place of a scale; with one alone, the other keeps the proportions */
    bool augment;          /**< averages the results of eight flips and turns */
    int overlap;           /**< the input pixels that a tile has beyond its own on each side; 0: chosen; -1: none */
    bool wrap;             /**< the picture is a texture, whose opposite edges adjoin */
    bool separate_alpha;   /**< alpha is data such as gloss, so the colours under transparent pixels are kept */
    /** Models to run first, in order, such as a restorer. Each passes its result on as floats. */
    const kiln_model *const *first_models;
    size_t first_model_count;
    /** Each input's value goes to the models that have that input, and the range to those that do not state theirs. */
    kiln_picture_adaptation adaptation;
} kiln_upscaler_options;

/** A NULL `model` is the built-in one, and NULL `options` are the defaults. */
KILN_API kiln_status kiln_upscaler_create(const kiln_model *model, const kiln_upscaler_options *options,
                                          kiln_upscaler **out, kiln_error *err);
KILN_API void kiln_upscaler_release(kiln_upscaler *upscaler);
/** With several models, the last one's. */
KILN_API const kiln_picture_geometry *kiln_upscaler_geometry(const kiln_upscaler *upscaler);
/** The sums over its sessions, of the figures that count from a session's creation. */
KILN_API kiln_session_figures kiln_upscaler_get_figures(kiln_upscaler *upscaler);
/** Makes present and later work end soon with KILN_CANCELLED. A signal handler may call it. */
KILN_API void kiln_upscaler_cancel(kiln_upscaler *upscaler);
/** Lets a cancelled upscaler work again, once the cancelled calls have returned. */
KILN_API void kiln_upscaler_uncancel(kiln_upscaler *upscaler);

/* ---- Pixels in memory ---- */

typedef struct kiln_pixels {
    void *data;
    int64_t width, height;
    int channels;      /**< 1 to 4: gray, gray and alpha, RGB, RGBA. Alpha is not premultiplied. */
    kiln_type type;    /**< KILN_U8 or KILN_U16 */
    int64_t row_bytes; /**< from one row to the next; 0 if there is no gap */
} kiln_pixels;

/** Turns an input's size into its output's. */
KILN_API kiln_status kiln_upscaler_output_size(const kiln_upscaler *upscaler, int64_t *width, int64_t *height,
                                               kiln_error *err);
/** Fills `output`, which has that size, and the input's channels and type. */
KILN_API kiln_status kiln_upscale_pixels(kiln_upscaler *upscaler, const kiln_pixels *input, const kiln_pixels *output,
                                         kiln_error *err);

/* ---- Files and folders ---- */

typedef enum kiln_upscale_event_kind {
    KILN_UPSCALE_PROGRESS,
    KILN_UPSCALE_DONE,
    KILN_UPSCALE_UP_TO_DATE, /**< the output is there, made from the same input, model and options */
    KILN_UPSCALE_IGNORED,    /**< a file in a folder is no picture, or is a video that was not asked for */
    KILN_UPSCALE_FAILED,
} kiln_upscale_event_kind;

typedef struct kiln_upscale_event {
    kiln_upscale_event_kind kind;
    const char *input, *output, *message; /**< NULL where there is none */
    size_t finished, total;               /**< pictures or frames; the total is 0 if it is unknown */
    double share;                         /**< of the whole job that is done, from 0 to 1 */
    const char *detail;                   /**< for people, once a file is done: "640x480 JPEG to 2560x1920 PNG" */
    bool is_video;
    size_t frames, total_frames; /**< of a video file or an animation; the total may be an estimate, or 0 */
} kiln_upscale_event;

typedef struct kiln_upscale_job {
    const char *input, *output; /**< a file and a file or folder, or two folders */
    /** "png", "jpg", "webp", "tiff", "avif", "jxl", or "same" for each picture's own where kiln writes that. An output
     * file's own ending comes first; the default is PNG. */
    const char *format;
    int compression;      /**< 1 to 100: that much loss, or effort for PNG and TIFF; 0: the default */
    bool resume;          /**< skips a single file that is up to date, as is done in folders */
    bool overwrite;       /**< skips nothing */
    int shard, shards;    /**< takes only the pictures whose position modulo `shards` is that of `shard` */
    int pictures_at_once; /**< 0: by the devices and cores */
    /** Called from any thread, but one at a time. */
    void (*report)(void *user, const kiln_upscale_event *event);
    void *user;
    bool force;       /**< where kiln chooses an output's name, replaces even a file that it did not write */
    bool strip;       /**< drops all metadata, GPS positions included, but for what the colours need */
    bool videos;      /**< takes a folder's videos too */
    bool deinterlace; /**< makes a frame of each field of an interlaced video, which is otherwise refused */
    /** For ffmpeg's output, such as "-c:v libx265 -crf 20". Split at spaces, except within quotes. May be NULL. */
    const char *encoder_options;
} kiln_upscale_job;

/** An output appears under its name only when it is complete. In a folder, a bad file is reported and the rest go on;
 *  the result is then the first such file's status. */
KILN_API kiln_status kiln_upscale_files(kiln_upscaler *upscaler, const kiln_upscale_job *job, kiln_error *err);
/** Calls `visit` with each input of the job and the output that it would get, and writes nothing. */
KILN_API kiln_status kiln_upscale_list(const kiln_upscale_job *job,
                                       void (*visit)(void *user, const char *input, const char *output), void *user,
                                       kiln_error *err);

/* ---- Video between streams. Video files go through kiln_upscale_files(). ---- */

typedef struct kiln_upscale_stream {
    FILE *input, *output;
    /** With a width, the frames are raw and of this form, whose `data` is not used. Otherwise they are YUV4MPEG2. */
    kiln_pixels raw;
    void (*report)(void *user, const kiln_upscale_event *event);
    void *user;
} kiln_upscale_stream;

/** Upscales frames until the input ends, and writes them in order, in the input's format. */
KILN_API kiln_status kiln_upscale_video(kiln_upscaler *upscaler, const kiln_upscale_stream *stream, kiln_error *err);

#ifdef __cplusplus
}
#endif
#endif
