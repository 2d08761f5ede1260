/* The model folder. A model is put together in .partial/KEY/files under a lock, checked, and renamed to KEY. */
#include "pull/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <unistd.h>

enum { DIGITS = 2 * SHA256_DIGEST_LENGTH, LOCK_POLL_MS = 50, OPEN_FOLDERS = 8 };

typedef struct pull {
    kiln_pull_options options;
    pull_source source;
    kiln_path folder, model; /* where it ends up */
    kiln_path draft, files;
    void *fetched; /* a search tree of names */
} pull;

static kiln_status find_store(const char *chosen, kiln_path *out, kiln_error *err) {
    const char *data = kiln_setting("XDG_DATA_HOME"), *home = kiln_setting("HOME");
    if (!chosen || !*chosen) chosen = kiln_setting("KILN_MODELS");
    if (chosen) return pull_format(out, err, "%s", chosen);
    if (data && *data == '/') return pull_format(out, err, "%s/kiln/models", data);
    if (home) return pull_format(out, err, "%s/.local/share/kiln/models", home);
    return kiln_fail(err, KILN_IO_ERROR, "there is no folder for models; set KILN_MODELS or HOME");
}

static kiln_status verify(const char *path, const char *expected, kiln_error *err) {
    char actual[DIGITS + 1];
    if (!expected) return KILN_OK;
    if (!SHA256File(path, actual)) return pull_file_error(err, path);
    if (!strcasecmp(actual, expected)) return KILN_OK;
    return kiln_fail(err, KILN_INVALID_FILE, "its SHA-256 is %s, and not %s", actual, expected);
}

static int compare_names(const void *a, const void *b) { return strcmp(a, b); }

static kiln_status fetch(pull *p, const char *name, const char *sha256, kiln_error *err) {
    if (tfind(name, &p->fetched, compare_names)) return KILN_OK;
    char *copy = strdup(name), digest[DIGITS + 1];
    if (!copy || !tsearch(copy, &p->fetched, compare_names)) {
        free(copy);
        return kiln_out_of_memory(err);
    }
    pull_file file = {name, .on_hub = p->source.on_hub};
    KILN_TRY(pull_source_address(&p->source, name, &file.address, err));
    KILN_TRY(pull_format(&file.path, err, "%s/%s", p->files.text, name));
    KILN_TRY(
        pull_format(&file.note, err, "%s/%s", p->draft.text, SHA256Data((const uint8_t *)name, strlen(name), digest)));
    kiln_status status = pull_transfer(&file, &p->options, err);
    if (!status) status = verify(file.path.text, sha256, err);
    const bool is_main = !strcmp(name, p->source.name.text);
    return !status || is_main ? status : kiln_fail(err, status, "its weights, \"%s\": %s", name, err->message);
}

static kiln_status fetch_weights(void *user, const char *location, size_t length, kiln_error *err) {
    kiln_path name;
    KILN_TRY(pull_safe_name(location, length, &name, err));
    return fetch(user, name.text, NULL, err);
}

static kiln_status inspect(const char *path, kiln_error *err) {
    kiln_model *model;
    const kiln_status status = kiln_model_inspect(path, &model, err);
    kiln_model_release(model);
    return status;
}

/* A web page or a damaged file, once stored, would never be fetched again. A model that kiln cannot run is kept. */
static kiln_status check_model(const char *path, kiln_error *err) {
    if (!pull_ends_with(path, ".onnx") && !pull_ends_with(path, ".param") && !pull_ends_with(path, ".mnn"))
        return KILN_OK;
    return inspect(path, err) == KILN_INVALID_FILE ? KILN_INVALID_FILE : KILN_OK;
}

/* Whether an MNN model asks for its .weight file, or an earlier pull has begun that. */
static bool has_weight_file(const char *path) {
    kiln_path weights;
    kiln_error err;
    return pull_format(&weights, &err, "%s.weight", path) || !access(weights.text, F_OK) ||
           inspect(path, &err) == KILN_IO_ERROR;
}

static kiln_status assemble(pull *p, kiln_error *err) {
    const kiln_known_model *known = p->source.known;
    const char *name = p->source.name.text;
    kiln_path path, weights;
    KILN_TRY(pull_format(&path, err, "%s/%s", p->files.text, name));
    KILN_TRY(fetch(p, name, known ? known->sha256 : p->options.sha256, err));
    if (known) KILN_TRY(verify(path.text, p->options.sha256, err));
    if (pull_ends_with(name, ".param")) {
        KILN_TRY(pull_format(&weights, err, "%.*s.bin", (int)(strrchr(name, '.') - name), name));
        KILN_TRY(fetch(p, weights.text, known ? known->weights_sha256 : NULL, err));
    } else if (pull_ends_with(name, ".mnn")) {
        KILN_TRY(pull_format(&weights, err, "%s.weight", name));
        if (has_weight_file(path.text)) KILN_TRY(fetch(p, weights.text, NULL, err));
    } else {
        KILN_TRY(pull_visit_weights(path.text, fetch_weights, p, err));
    }
    return check_model(path.text, err);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place) {
    (void)file, (void)kind, (void)place;
    return remove(path);
}

static kiln_status download(pull *p, kiln_error *err) {
    if (rmdir(p->folder.text) && errno == ENOTEMPTY)
        return kiln_fail(err, KILN_IO_ERROR, "\"%s\" has lost the model's main file; remove that folder",
                         p->folder.text);
    kiln_status status = assemble(p, err);
    if (!status && rename(p->files.text, p->folder.text)) status = pull_file_error(err, p->folder.text);
    /* After other failures, the next pull goes on from the draft. */
    if (!status || status == KILN_INVALID_FILE) nftw(p->draft.text, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    return status;
}

static bool is_stored(const pull *p) { return !access(p->model.text, F_OK); }

static kiln_status verify_stored(const pull *p, kiln_error *err) {
    const kiln_status status = verify(p->model.text, p->options.sha256, err);
    if (!status) return KILN_OK;
    return kiln_fail(err, status, "it is stored in \"%s\", but %s; remove that folder to pull it again", p->folder.text,
                     err->message);
}

/* The lock's file stays: removing it would let two processes hold locks on different files of that name. */
static kiln_status download_in_turn(pull *p, kiln_error *err) {
    kiln_path path;
    KILN_TRY(pull_format(&path, err, "%s.lock", p->draft.text));
    KILN_TRY(pull_make_parents(path.text, err));
    const int lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0) return pull_file_error(err, path.text);
    kiln_status status = KILN_OK;
    while (!status && flock(lock, LOCK_EX | LOCK_NB))
        status = errno == EWOULDBLOCK ? pull_pause(&p->options, p->source.name.text, 0, LOCK_POLL_MS, err)
                                      : pull_file_error(err, path.text);
    if (!status) status = is_stored(p) ? verify_stored(p, err) : download(p, err);
    flock(lock, LOCK_UN); /* a child that was forked meanwhile would keep it past the close */
    close(lock);
    return status;
}

static kiln_status obtain(pull *p, const char *source, kiln_error *err) {
    const char *sha256 = p->options.sha256;
    if (sha256 && (strspn(sha256, "0123456789abcdefABCDEF") != DIGITS || sha256[DIGITS]))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a SHA-256 is 64 hexadecimal digits, not \"%s\"", sha256);
    kiln_path store;
    KILN_TRY(pull_source_parse(source, &p->source, err));
    KILN_TRY(find_store(p->options.folder, &store, err));
    KILN_TRY(pull_format(&p->folder, err, "%s/%s", store.text, p->source.key));
    KILN_TRY(pull_format(&p->model, err, "%s/%s", p->folder.text, p->source.name.text));
    KILN_TRY(pull_format(&p->draft, err, "%s/.partial/%s", store.text, p->source.key));
    KILN_TRY(pull_format(&p->files, err, "%s/files", p->draft.text));
    return is_stored(p) ? verify_stored(p, err) : download_in_turn(p, err);
}

/* The message leaves out an address's password and query, which may be secret. */
static kiln_status name_source(const char *source, kiln_status status, kiln_error *err) {
    const char *scheme = strstr(source, "://"), *host = scheme ? scheme + 3 : source;
    const char *at = memrchr(host, '@', strcspn(host, "/")), *rest = at ? at + 1 : host;
    const size_t length = strcspn(rest, "?");
    return kiln_fail(err, status, "pulling \"%.*s%.*s\": %s", (int)(host - source), source,
                     length < 500 ? (int)length : 500, rest, err->message);
}

kiln_status kiln_pull(const char *source, const kiln_pull_options *options, kiln_path *out, kiln_error *err) {
    kiln_error unwanted;
    if (!err) err = &unwanted;
    if (out) *out->text = 0;
    if (!source || !out)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "kiln_pull() needs a source and a place for the path");
    pull *p = calloc(1, sizeof *p);
    if (!p) return kiln_out_of_memory(err);
    if (options) p->options = *options;
    const kiln_status status = obtain(p, source, err);
    if (!status) *out = p->model;
    tdestroy(p->fetched, free);
    free(p);
    return status ? name_source(source, status, err) : KILN_OK;
}
