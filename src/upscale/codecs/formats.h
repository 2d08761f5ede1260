/* The picture formats that kiln knows, whether it can decode them or not. */
#pragma once

#include "upscale/codecs/codec.h"

typedef struct up_format {
    const char *name;
    const char *endings;   /* with spaces between them; the first is the usual one */
    const up_codec *codec; /* NULL if kiln cannot decode it */
    const char *library;   /* that a build needs for it, if it may be built without */
} up_format;

enum { UP_SIGNATURE_BYTES = 32 };

/* By a file's first bytes, or by its ending where those do not tell. NULL if it is no picture. */
const up_format *up_format_of(const uint8_t *bytes, size_t size, const char *ending);
/* By an ending without its dot, in either case; NULL if it is no picture's. */
const up_format *up_format_for(const char *ending);
static inline bool up_can_write(const up_format *format) { return format && format->codec && format->codec->begin; }
/* The error for a format whose codec this build lacks. */
kiln_status up_refuse_format(const up_format *format, kiln_error *err);

/* Gives an upright picture in gray or RGB, in a format that has a codec. The caller frees it, even on failure. */
kiln_status up_decode(const up_format *format, const up_source *source, up_picture *picture, kiln_error *err);
