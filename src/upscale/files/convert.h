/* One picture or video, from its file to another. */
#pragma once

#include "upscale/codecs/formats.h"
#include "upscale/files/listing.h"
#include "upscale/files/output.h"
#include "upscale/upscaler.h"

typedef struct up_conversion {
    kiln_upscaler *u;
    const kiln_upscale_job *job;
    const up_item *item;
    bool may_skip;
    up_progress progress;
    kiln_mutex *one_video; /* held while a video is under way, since each keeps all devices busy */

    /* Filled in on the way: */
    up_target target;
    up_stamp stamp;
    bool is_video;
    size_t frames, total_frames; /* of a video, as of the latest progress; the total may be an estimate, or 0 */
    bool skipped;                /* the output was up to date */
    char detail[160];            /* what was done, for people */
} up_conversion;

/* The error does not name the input. */
kiln_status up_convert(up_conversion *c, kiln_error *err);

/* ---- For the two kinds of conversion ---- */

/* Decodes within the limits of the output's format, which may be NULL. The caller frees the picture, even on failure.
 */
kiln_status up_read_picture(const up_conversion *c, const up_format *format, up_source source, const up_format *output,
                            up_picture *picture, kiln_error *err);
/* Gives the output's size and form, and makes the metadata true of it. `picture` has the input's, upright. */
kiln_status up_plan_encoder(const up_conversion *c, const up_format *output, up_picture *picture, up_encoder *encoder,
                            kiln_error *err);
/* Commits the output if `status` is none, closes it, and names it in an error about writing. */
kiln_status up_end_output(const up_conversion *c, up_output *output, kiln_status status, kiln_error *err);

/* In film.c. For an animation, `format` and `file` are its format and bytes; for a video, `format` is NULL. */
kiln_status up_convert_film(up_conversion *c, const up_format *format, up_source file, kiln_error *err);
