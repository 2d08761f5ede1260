/* Writing outputs so that they appear whole or not at all, and never in the place of someone else's file. */
#pragma once

#include "upscale/support.h"

/* The prefix and a hash of the input, model and options. */
typedef struct up_stamp {
    char text[sizeof UP_STAMP_PREFIX + 32];
} up_stamp;

/* Whether a file ends with a stamp, or with what is left of one. `whole` is empty unless the file is complete. */
bool up_read_stamp(const char *path, up_stamp *whole);

typedef struct up_target {
    const char *path;
    const char
        *chosen; /* the end of `path` that kiln made up; NULL if the user named the file, which is then replaced */
    bool force;  /* replaces a file that has no stamp, or a link */
} up_target;

/* Fails, naming the obstacle, if writing there would lose a file or go through a link. */
kiln_status up_target_check(const up_target *target, kiln_error *err);

/* An output is written under a hidden name that follows from its own, so that a rerun takes over what a killed run
 * left. A zeroed one may be closed. The errors of these functions do not name it. */
typedef struct up_output {
    FILE *file;
    char *path, *temporary;
    const up_target *target;
} up_output;

/* Makes the folders on the way. */
kiln_status up_output_open(up_output *output, const up_target *target, kiln_error *err);
/* `modified` is the time that the file gets; NULL for the present. */
kiln_status up_output_commit(up_output *output, const int64_t *modified, kiln_error *err);
/* Removes the temporary file unless it was committed. */
void up_output_close(up_output *output);

bool up_is_draft(const char *name);
