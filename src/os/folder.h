/* Walking through a folder and all below it. Failures are as in file.h. */
#pragma once

#include "os/file.h"

typedef struct kiln_walk_entry {
    const char *path;    /* begins with the folder that is walked */
    const char *below;   /* the end of `path` that lies below that folder; empty for the folder itself */
    bool is_link;        /* links are followed, so `info` describes the target */
    int error;           /* the errno that kept it from being looked at, ENOENT for a dangling link; or 0 */
    kiln_file_info info; /* zeroed after an error */
} kiln_walk_entry;

typedef enum kiln_walk_step { KILN_WALK_ON, KILN_WALK_SKIP_FOLDER, KILN_WALK_STOP } kiln_walk_step;

/* Visits each folder before its contents, which come in strcmp() order. A link back to an enclosing folder is left
 * out. A folder that cannot be listed is visited a second time, with an error. */
bool kiln_walk_folder(const char *path, kiln_walk_step (*visit)(void *user, const kiln_walk_entry *entry), void *user);

/* Fails with EEXIST if the name is taken. */
bool kiln_make_folder(const char *path);

/* The most bytes in a name within this folder, which need not exist yet. */
size_t kiln_longest_name(const char *folder);
/* Whether it lies on a kind of file system where "a" and "A" may name one file, such as a memory card. */
bool kiln_folder_may_ignore_case(const char *folder);
