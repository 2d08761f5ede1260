/* Reading inputs, and writing outputs so that they appear whole or not at all. Errors do not name the file. */
#pragma once

#include "upscale/codecs/codec.h"

/* `*bytes` is released with free(), even on failure. */
kiln_status up_read_file(const char *path, uint8_t **bytes, size_t *size, kiln_error *err);

/* An output is written under a hidden name that follows from its own, so that a rerun takes over what a killed run
 * left. A zeroed one may be closed. */
typedef struct up_output {
    FILE *file;
    char *path, *draft;
} up_output;

/* Makes the folders on the way. */
kiln_status up_output_open(up_output *output, const char *path, kiln_error *err);
kiln_status up_output_commit(up_output *output, kiln_error *err);
/* Removes the draft unless it was committed. */
void up_output_close(up_output *output);

#define UP_STAMP_PREFIX "kiln upscale #"

/* The prefix and a hash of the input, model and options. */
typedef struct up_stamp {
    char text[sizeof UP_STAMP_PREFIX + 32];
} up_stamp;

/* Empty if the file has none. */
up_stamp up_read_stamp(const char *path, const up_codec *codec);
