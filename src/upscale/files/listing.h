/* A job's inputs, each with an output of its own. */
#pragma once

#include "os/file.h"
#include "upscale/support.h"

typedef enum up_item_kind {
    UP_OTHER_FILE,
    UP_UNASKED_VIDEO,
    UP_FOLDER,
    UP_WORK, /* a picture or a video, even one that cannot be decoded or looked at */
} up_item_kind;

typedef struct up_item {
    up_item_kind kind;
    const char *input, *below;   /* `below` is the end of `input`, from the job's folder on */
    const char *ending;          /* that names the output's format; NULL if there can be no output */
    const char *output, *chosen; /* as in up_target */
    int error;                   /* the errno that kept it from being looked at; or 0 */
    kiln_file_info info;
} up_item;

/* A zeroed listing is empty. */
typedef struct up_listing {
    KILN_ARRAY_OF(up_item) items;
    kiln_arena strings;
    bool is_folder;
} up_listing;

/* Lists the job's shard, in an order that depends on the names alone. The caller frees it, even on failure. */
kiln_status up_list(const kiln_upscale_job *job, up_listing *listing, kiln_error *err);
void up_listing_free(up_listing *listing);

/* In naming.c: gives each item that has an ending an output in `folder`, which is no other's and no input. */
kiln_status up_name_outputs(up_listing *listing, const char *folder, kiln_error *err);
