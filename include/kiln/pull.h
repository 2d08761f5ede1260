/* libkiln_pull: downloads models into the user's model folder. docs/models.md describes it. Errors are as in kiln.h.
 * Any number of threads and processes may pull at once, the same model too. */
#ifndef KILN_PULL_H
#define KILN_PULL_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

/** All zeros gives the defaults. */
typedef struct kiln_pull_options {
    const char *folder; /**< NULL: $KILN_MODELS, else $XDG_DATA_HOME/kiln/models */
    const char *sha256; /**< if not NULL, what the model's main file must hash to, as 64 hexadecimal digits */
    int attempts;       /**< how often in a row a transfer may fail with no gain; 0: five times */
    /** Called on the caller's thread, about once a second or more, while a file arrives or another pull of it is
     *  awaited. `total` is 0 if it is unknown. False ends the pull with KILN_CANCELLED, and keeps what has arrived. */
    bool (*progress)(void *user, const char *file, uint64_t bytes, uint64_t total);
    void *user;
} kiln_pull_options;

typedef struct kiln_path {
    char text[4096];
} kiln_path;

/** Gives the path of a model, for kiln_model_load(), after downloading it with its weight files unless it is stored.
 *  `source` is a well-known name, "https://..." or "hf://owner/repository[@revision]/file". `options` may be NULL. */
KILN_API kiln_status kiln_pull(const char *source, const kiln_pull_options *options, kiln_path *out, kiln_error *err);

/** Whether `text` is an address or a well-known name, and no file has that path: whether to pull it before loading. */
KILN_API bool kiln_pull_is_source(const char *text);

typedef struct kiln_known_model {
    const char *name, *summary, *licence;
    const char *address, *sha256;
    const char *weights_sha256; /**< of an ncnn model's `.bin`; otherwise NULL */
} kiln_known_model;

/** The well-known models; NULL past the end. */
KILN_API const kiln_known_model *kiln_pull_known(size_t index);

#ifdef __cplusplus
}
#endif
#endif
