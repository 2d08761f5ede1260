/* The model folder. A model is put together in .partial/KEY/files under a lock, checked, and renamed to KEY. */
#include "base/hash.h"
#include "pull/internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DIGITS = 2 * SHA256_DIGEST_LENGTH, LOCK_POLL_MS = 50 };

typedef struct pull {
    kiln_pull_options options;
    pull_source source;
    kiln_path folder, model; /* where it ends up */
    kiln_path partial, files;
    kiln_table fetched; /* by name */
} pull;

static kiln_status find_store(const char *chosen, kiln_path *out, kiln_error *err) {
    const char *below, *data = kiln_user_folder(KILN_FOR_DATA, &below);
    if (!chosen || !*chosen) chosen = kiln_setting("KILN_MODELS");
    if (chosen) return pull_format(out, err, "%s", chosen);
    if (data) return pull_format(out, err, "%s%s/kiln/models", data, below);
    return kiln_fail(err, KILN_IO_ERROR,
                     "there is no folder for models; set KILN_MODELS or " KILN_BY_SYSTEM("HOME", "LOCALAPPDATA"));
}

static kiln_status verify(const char *path, const char *expected, kiln_error *err) {
    pull_digest actual;
    if (!expected) return KILN_OK;
    KILN_TRY(pull_hash_file(path, &actual, err));
    if (kiln_equal_any_case(actual.text, expected)) return KILN_OK;
    return kiln_fail(err, KILN_INVALID_FILE, "its SHA-256 is %s, and not %s", actual.text, expected);
}

static kiln_status fetch(pull *p, const char *name, const char *sha256, kiln_error *err) {
    if (kiln_table_find(&p->fetched, kiln_hash_text(name))) return KILN_OK;
    if (!kiln_table_put(&p->fetched, kiln_hash_text(name), p)) return kiln_out_of_memory(err);
    pull_file file = {name, .on_hub = p->source.on_hub};
    KILN_TRY(pull_source_address(&p->source, name, &file.address, err));
    KILN_TRY(pull_format(&file.path, err, "%s/%s", p->files.text, name));
    KILN_TRY(pull_format(&file.version_path, err, "%s/%s", p->partial.text, pull_hash_text(name).text));
    kiln_status status = pull_transfer(&file, &p->options, err);
    if (!status) status = verify(file.path.text, sha256, err);
    const bool is_main = !strcmp(name, p->source.name.text);
    if (!status && !is_main) status = pull_check_weights(file.path.text, err);
    return !status || is_main ? status : kiln_fail(err, status, "its weights, \"%s\": %s", name, err->message);
}

static kiln_status fetch_weights(void *user, const char *location, size_t length, kiln_error *err) {
    kiln_path name;
    KILN_TRY(pull_safe_name(location, length, &name, err));
    return fetch(user, name.text, NULL, err);
}

/* Whether an MNN model asks for its .weight file, or an earlier pull has begun that. */
static bool has_weight_file(const char *path) {
    kiln_path weights;
    kiln_error err;
    return pull_format(&weights, &err, "%s.weight", path) || kiln_path_exists(weights.text) ||
           pull_inspect(path, &err) == KILN_IO_ERROR;
}

static kiln_status assemble(pull *p, kiln_error *err) {
    const kiln_known_model *known = p->source.known;
    const char *name = p->source.name.text;
    kiln_path path, weights;
    KILN_TRY(pull_format(&path, err, "%s/%s", p->files.text, name));
    KILN_TRY(fetch(p, name, known ? known->sha256 : p->options.sha256, err));
    if (known) KILN_TRY(verify(path.text, p->options.sha256, err));
    if (kiln_ends_with_any_case(name, ".param")) {
        KILN_TRY(pull_format(&weights, err, "%.*s.bin", (int)(strrchr(name, '.') - name), name));
        KILN_TRY(fetch(p, weights.text, known ? known->weights_sha256 : NULL, err));
    } else if (kiln_ends_with_any_case(name, ".mnn")) {
        KILN_TRY(pull_format(&weights, err, "%s.weight", name));
        if (has_weight_file(path.text)) KILN_TRY(fetch(p, weights.text, NULL, err));
    } else {
        KILN_TRY(pull_visit_weights(path.text, fetch_weights, p, err));
    }
    return pull_check_model(path.text, err);
}

static void remove_tree(const char *path);

static void remove_child(void *parent, const char *name) {
    kiln_path path;
    if (!pull_format(&path, NULL, "%s/%s", (const char *)parent, name)) remove_tree(path.text);
}

/* Links are removed, and not followed. */
static void remove_tree(const char *path) {
    kiln_file_info info;
    if (kiln_link_info(path, &info) && info.kind == KILN_FOLDER)
        kiln_list_folder(path, "*", remove_child, (void *)path);
    kiln_path_remove(path);
}

typedef struct replacement {
    const pull *pull;
    kiln_status status;
    kiln_error *err;
} replacement;

static void replace_file(void *user, const char *name) {
    replacement *r = user;
    kiln_path from, to;
    if (!r->status) r->status = pull_format(&from, r->err, "%s/%s", r->pull->files.text, name);
    if (!r->status) r->status = pull_format(&to, r->err, "%s/%s", r->pull->folder.text, name);
    if (!r->status && !kiln_path_rename(from.text, to.text)) r->status = pull_file_error(r->err, to.text);
}

/* Over a bad download, files are moved one by one, so that whatever else a user has put in the folder stays. */
static kiln_status publish(const pull *p, kiln_error *err) {
    if (!kiln_path_exists(p->folder.text))
        return kiln_path_rename(p->files.text, p->folder.text) ? KILN_OK : pull_file_error(err, p->folder.text);
    replacement r = {.pull = p, .err = err};
    return kiln_list_folder(p->files.text, "*", replace_file, &r) ? r.status : pull_file_error(err, p->files.text);
}

static kiln_status download(pull *p, kiln_error *err) {
    if (!kiln_path_exists(p->model.text) && !kiln_path_remove(p->folder.text) && errno == ENOTEMPTY)
        return kiln_fail(err, KILN_IO_ERROR, "\"%s\" has lost the model's main file; remove that folder",
                         p->folder.text);
    kiln_status status = assemble(p, err);
    if (!status) status = publish(p, err);
    /* After other failures, the next pull resumes from what has arrived. */
    if (!status || status == KILN_INVALID_FILE) remove_tree(p->partial.text);
    return status;
}

/* A hash that matches settles any doubt. */
static pull_trust judge_stored(const pull *p) {
    const pull_trust trust = pull_judge_stored(p->model.text);
    const bool matches = trust != PULL_TRUSTED && p->options.sha256 && !verify(p->model.text, p->options.sha256, NULL);
    return matches ? PULL_TRUSTED : trust;
}

static kiln_status verify_stored(const pull *p, kiln_error *err) {
    const kiln_status status = verify(p->model.text, p->options.sha256, err);
    if (!status) return KILN_OK;
    return kiln_fail(err, status, "it is stored in \"%s\", but %s; remove that folder to pull it again", p->folder.text,
                     err->message);
}

/* The lock's file stays: removing it would let two processes hold locks on different files of that name. */
static kiln_status download_in_turn(pull *p, kiln_error *err) {
    kiln_path path;
    KILN_TRY(pull_format(&path, err, "%s.lock", p->partial.text));
    KILN_TRY(pull_make_parents(path.text, err));
    const int lock = kiln_file_open(path.text, KILN_OPEN_WRITE | KILN_OPEN_CREATE);
    if (lock < 0) return pull_file_error(err, path.text);
    kiln_status status = KILN_OK;
    while (!status && !kiln_file_lock(lock, false))
        status = errno == EWOULDBLOCK ? pull_pause(&p->options, p->source.name.text, 0, LOCK_POLL_MS, err)
                                      : pull_file_error(err, path.text);
    if (!status) status = judge_stored(p) == PULL_TRUSTED ? verify_stored(p, err) : download(p, err);
    kiln_file_unlock(lock); /* a child that was forked meanwhile would keep it past the close */
    kiln_file_close(lock);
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
    KILN_TRY(pull_format(&p->partial, err, "%s/.partial/%s", store.text, p->source.key));
    KILN_TRY(pull_format(&p->files, err, "%s/files", p->partial.text));
    const pull_trust trust = judge_stored(p);
    if (trust == PULL_TRUSTED) return verify_stored(p, err);
    if (trust == PULL_DOUBTFUL) p->options.attempts = 1;
    const kiln_status status = download_in_turn(p, err);
    return status && status != KILN_CANCELLED && trust == PULL_DOUBTFUL ? verify_stored(p, err) : status;
}

/* The message leaves out an address's password and query, which may be secret. */
static kiln_status name_source(const char *source, kiln_status status, kiln_error *err) {
    const char *scheme = strstr(source, "://"), *host = scheme ? scheme + 3 : source;
    const char *at = kiln_find_last(host, strcspn(host, "/"), '@'), *rest = at ? at + 1 : host;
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
    kiln_table_free(&p->fetched);
    free(p);
    return status ? name_source(source, status, err) : KILN_OK;
}
