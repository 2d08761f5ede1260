/* One picture, from its file to another. */
#pragma once

#include "upscale/codecs/codec.h"
#include "upscale/upscaler.h"

typedef struct up_conversion {
    const char *input, *output;
    const up_codec *codec;
    int compression;
    bool may_skip;
    up_progress progress;
    bool skipped; /* a result: the output was up to date */
} up_conversion;

/* The error does not name the input. */
kiln_status up_convert(kiln_upscaler *u, up_conversion *c, kiln_error *err);
