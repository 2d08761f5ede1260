/* What the parts of libkiln_pull share. They see the engine through its public API alone. */
#pragma once

#include "base/file.h"
#include "base/math.h"
#include "base/strings.h"
#include "os/file.h"
#include "os/path.h"
#include "os/system.h"

#include <kiln/pull.h>
#include <sha2.h>

/* ---- digest.c ---- */

/* In hexadecimal. */
typedef struct pull_digest {
    char text[SHA256_DIGEST_STRING_LENGTH];
} pull_digest;

pull_digest pull_hash_text(const char *text);
kiln_status pull_hash_file(const char *path, pull_digest *out, kiln_error *err);

/* ---- support.c. Within the library, `err` is never NULL. ---- */

#define pull_file_error(err, path) kiln_fail(err, KILN_IO_ERROR, "\"%s\": %s", path, strerror(errno))

/* Fails if the text does not fit. */
kiln_status pull_format(kiln_path *out, kiln_error *err, const char *format, ...) KILN_PRINTF(3, 4);
/* Makes the folders that lead to a file. */
kiln_status pull_make_parents(const char *path, kiln_error *err);
/* Tells the caller of kiln_pull() how far a file is; false if they cancel. */
bool pull_report(const kiln_pull_options *options, const char *file, uint64_t bytes, uint64_t total);
/* Waits, unless the caller cancels. */
kiln_status pull_pause(const kiln_pull_options *options, const char *file, uint64_t bytes, long milliseconds,
                       kiln_error *err);

/* ---- source.c ---- */

/* A model's files are at `base`, their escaped name, and `query`. */
typedef struct pull_source {
    kiln_path base, query;
    kiln_path name;                /* of the main file */
    kiln_path address;             /* of the main file, as it was given */
    char key[128];                 /* names the model's folder in the store */
    const kiln_known_model *known; /* NULL unless it was given by name */
    bool on_hub;                   /* Hugging Face's, which takes a token */
} pull_source;

kiln_status pull_source_parse(const char *text, pull_source *out, kiln_error *err);
kiln_status pull_source_address(const pull_source *source, const char *name, kiln_path *out, kiln_error *err);
/* A file's name without "." and repeated slashes. One that could leave its folder is refused. */
kiln_status pull_safe_name(const char *text, size_t length, kiln_path *out, kiln_error *err);

/* ---- transfer.c ---- */

typedef struct pull_file {
    const char *name;
    kiln_path address, path;
    kiln_path version_path; /* a file that tells which version `path` holds a part of */
    bool on_hub;
} pull_file;

/* Completes `file->path`, going on from what is there if the server still has that version. */
kiln_status pull_transfer(const pull_file *file, const kiln_pull_options *options, kiln_error *err);

/* ---- weights.c ---- */

typedef kiln_status pull_visitor(void *user, const char *location, size_t length, kiln_error *err);
/* Calls `visit` for each tensor of an ONNX file that lies in another file. What is not ONNX has none. */
kiln_status pull_visit_weights(const char *path, pull_visitor *visit, void *user, kiln_error *err);

/* ---- check.c ---- */

kiln_status pull_inspect(const char *path, kiln_error *err);
/* These fail with KILN_INVALID_FILE if a download must not be stored. A model that kiln cannot run passes. */
kiln_status pull_check_model(const char *path, kiln_error *err);
kiln_status pull_check_weights(const char *path, kiln_error *err);

typedef enum pull_trust {
    PULL_UNUSABLE, /* absent, or a bad download that an earlier release stored */
    PULL_DOUBTFUL, /* may be a server's error message: it is fetched again, and used only if that fails */
    PULL_TRUSTED,
} pull_trust;

/* Quick enough for every use of a stored model. */
pull_trust pull_judge_stored(const char *path);
