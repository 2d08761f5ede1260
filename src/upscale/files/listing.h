/* A job's inputs, each with an output of its own. */
#pragma once

#include "upscale/codecs/codec.h"

#include <sys/types.h>

typedef struct up_item {
    char *input, *output; /* no output for a file that is no picture */
    size_t name_at;       /* where the part of `input` below the job's folder begins */
    bool is_picture;
    int error; /* the errno that kept it from being looked at; or 0 */
    dev_t device;
    ino_t inode;
} up_item;

/* A zeroed listing is empty. */
typedef struct up_listing {
    up_item *items;
    size_t count, capacity;
    const up_codec *codec;
    bool is_folder;
} up_listing;

/* Lists the job's shard, in an order that depends on the names alone. The caller frees it, even on failure. */
kiln_status up_list(const kiln_upscale_job *job, up_listing *listing, kiln_error *err);
void up_listing_free(up_listing *listing);
