/* Creating and releasing sessions. */
#include "session.h"

#include "base/file.h"
#include "base/strings.h"
#include "os/file.h"
#include "os/system.h"

#include <inttypes.h>
#include <kiln/description.h>

/* ---- Saving the model ---- */

static bool write_new_file(const char *path, const void *bytes, size_t size) {
    const int descriptor = kiln_file_open(path, KILN_OPEN_WRITE | KILN_OPEN_CREATE | KILN_OPEN_EXCLUSIVE);
    if (descriptor < 0) return false;
    const bool written = kiln_file_write_at(descriptor, bytes, size, 0);
    return kiln_file_close(descriptor) && written;
}

/* Programs save an optimized model to load it next time. kiln optimizes on loading, so it saves the model as it is,
 * and loads the copy, to be sure that any external weights are found from there. */
static OrtStatus *save_model(const char *path, const void *bytes, size_t size) {
    if (kiln_ends_with_any_case(path, ".ort"))
        return ort_fail(ORT_NOT_IMPLEMENTED, "saving \"%s\": kiln does not write ONNX Runtime's own format", path);
    char *partial = kiln_format("%s.%" PRIu64 ".onnx", path, kiln_nanoseconds());
    if (!partial) return ort_out_of_memory();
    kiln_model *copy = NULL;
    kiln_error err;
    kiln_status status = write_new_file(partial, bytes, size) ? KILN_OK : kiln_system_error(&err);
    if (!status) status = kiln_model_load(partial, &copy, &err);
    kiln_model_release(copy);
    if (!status && !kiln_path_rename(partial, path)) status = kiln_system_error(&err);
    if (status) kiln_path_remove(partial);
    free(partial);
    return status ? ort_fail(ORT_FAIL, "saving the model as \"%s\": %s", path, err.message) : NULL;
}

/* ---- Loading it ---- */

/* A file, or if `path` is NULL, bytes. */
typedef struct model_source {
    const char *path;
    const void *bytes;
    size_t size;
} model_source;

static OrtStatus *load_bytes(model_source source, const OrtSessionOptions *options, kiln_model **out) {
    kiln_error err;
    const kiln_status status =
        source.path && !options->files.count
            ? kiln_model_load(source.path, out, &err)
            : kiln_model_load_memory(source.bytes, source.size, options->files.items, options->files.count, out, &err);
    ORT_TRY(ort_check(status, &err));
    return options->saved_model_path ? save_model(options->saved_model_path, source.bytes, source.size) : NULL;
}

static OrtStatus *load(model_source source, const OrtSessionOptions *options, kiln_model **out) {
    if (source.path && kiln_ends_with_any_case(source.path, ".ort"))
        return ort_fail(ORT_NOT_IMPLEMENTED,
                        "loading \"%s\": kiln does not read ONNX Runtime's own format; use the "
                        ".onnx file that it was converted from",
                        source.path);
    if (!source.path || (!options->files.count && !options->saved_model_path)) return load_bytes(source, options, out);
    kiln_mapped_file file = {0};
    kiln_error err;
    if (kiln_file_map(source.path, &file, &err))
        return ort_fail(ORT_NO_SUCHFILE, "loading \"%s\": %s", source.path, err.message);
    OrtStatus *status = load_bytes((model_source){source.path, file.data, file.size}, options, out);
    kiln_file_unmap(&file);
    return status;
}

/* ---- Settings ---- */

static void write_log(void *user, kiln_log_level level, const char *message) {
    static const OrtLoggingLevel severities[] = {[KILN_LOG_WARNING] = ORT_LOGGING_LEVEL_WARNING,
                                                 [KILN_LOG_INFO] = ORT_LOGGING_LEVEL_INFO,
                                                 [KILN_LOG_DEBUG] = ORT_LOGGING_LEVEL_VERBOSE};
    const ort_log *log = user;
    log->write(log->user, severities[level], "kiln", log->id, "", message);
}

static OrtStatus *set_logger(OrtSession *session, const ort_log *of_env, const ort_log *own) {
    const ort_log *writer = own->write ? own : of_env;
    const int severity = own->severity < 0 ? of_env->severity : own->severity;
    session->log = (ort_log){.write = writer->write, .user = writer->user};
    kiln_logger *logger = &session->settings.logger;
    if (writer->write && severity <= ORT_LOGGING_LEVEL_WARNING)
        *logger = (kiln_logger){.write = write_log, .user = &session->log, .level = KILN_LOG_WARNING};
    if (severity == ORT_LOGGING_LEVEL_INFO) logger->level = KILN_LOG_INFO;
    if (severity == ORT_LOGGING_LEVEL_VERBOSE) logger->level = KILN_LOG_DEBUG;
    return ort_set_text(&session->log.id, own->id ? own->id : of_env->id);
}

static OrtStatus *apply_options(OrtSession *session, const OrtEnv *env, const OrtSessionOptions *options) {
    kiln_session_options *settings = &session->settings;
    const int threads = options->global_threads ? env->threads : options->threads;
    settings->threads = threads > 0 ? threads : 0;
    if (options->deterministic) { /* timings choose among kernels that round differently */
        settings->tuning = KILN_TUNE_OFF;
        settings->cache = "none";
    }
    if (ort_pairs_have(&options->entries, "session.disable_cpu_ep_fallback", "1"))
        settings->placement = KILN_DEVICE_ONLY;
    if (env->allocator && ort_pairs_have(&options->entries, "session.use_env_allocators", "1"))
        settings->allocator = ort_adapt_allocator(env->allocator);
    ORT_TRY(ort_pairs_set_all(&session->sizes_by_name, &options->sizes_by_name));
    ORT_TRY(ort_pairs_set_all(&session->sizes_by_denotation, &options->sizes_by_denotation));
    return set_logger(session, &env->log, &options->log);
}

/* ---- Sessions ---- */

static OrtStatus *list_ports(OrtSession *session) {
    const kiln_model *model = session->main.model;
    session->input_count = kiln_model_input_count(model);
    session->output_count = kiln_model_output_count(model);
    while (kiln_model_default(model, session->default_count)) session->default_count++;
    session->labels = calloc(session->output_count + 1, sizeof(OrtValue *));
    session->input_hints = calloc(session->input_count + 1, sizeof(atomic_size_t));
    session->output_hints = calloc(session->output_count + 1, sizeof(atomic_size_t));
    if (!session->labels || !session->input_hints || !session->output_hints) return ort_out_of_memory();
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && i < session->output_count; i++) {
        kiln_tensor *labels = NULL;
        kiln_error err;
        status = ort_check(kiln_model_output_labels(model, i, &labels, &err), &err);
        if (labels) status = ort_value_from_kiln(labels, &session->labels[i]);
        kiln_tensor_release(labels);
    }
    return status;
}

static OrtStatus *start(OrtSession *session, const OrtEnv *env, model_source source, const OrtSessionOptions *options) {
    ORT_TRY(apply_options(session, env, options));
    ORT_TRY(load(source, options, &session->main.model));
    ORT_TRY(list_ports(session));
    kiln_device *device = NULL;
    kiln_error err;
    ORT_TRY(ort_check(ort_chosen_device(options, &device, &err), &err));
    ort_variant *own = &session->main;
    ORT_TRY(ort_check(kiln_session_create(own->model, device, &session->settings, &own->session, &err), &err));
    kiln_log(&session->settings.logger, KILN_LOG_INFO, "the session runs on %s", kiln_device_describe(device)->id);
    return options->profile_prefix ? ort_profile_begin(&session->profile, options->profile_prefix) : NULL;
}

static OrtStatus *create(const OrtEnv *env, model_source source, const OrtSessionOptions *options, OrtSession **out) {
    static const OrtSessionOptions defaults = {.log.severity = -1};
    *out = NULL;
    if (!env) return ort_invalid("a session needs an environment");
    OrtSession *session = calloc(1, sizeof *session);
    if (!session) return ort_out_of_memory();
    atomic_init(&session->references, 1);
    OrtStatus *status = start(session, env, source, options ? options : &defaults);
    if (status) ort_ReleaseSession(session);
    *out = status ? NULL : session;
    return status;
}

OrtStatus *ort_CreateSession(const OrtEnv *env, const ORTCHAR_T *path, const OrtSessionOptions *options,
                             OrtSession **out) {
    char *text = NULL;
    ORT_TRY(ort_set_path(&text, path));
    OrtStatus *status = create(env, (model_source){.path = text}, options, out);
    free(text);
    return status;
}

OrtStatus *ort_CreateSessionFromArray(const OrtEnv *env, const void *bytes, size_t size,
                                      const OrtSessionOptions *options, OrtSession **out) {
    return create(env, (model_source){.bytes = bytes, .size = size}, options, out);
}

OrtStatus *ort_CreateSessionWithPrepackedWeightsContainer(const OrtEnv *env, const ORTCHAR_T *path,
                                                          const OrtSessionOptions *options,
                                                          OrtPrepackedWeightsContainer *container, OrtSession **out) {
    (void)container;
    return ort_CreateSession(env, path, options, out);
}

OrtStatus *ort_CreateSessionFromArrayWithPrepackedWeightsContainer(const OrtEnv *env, const void *bytes, size_t size,
                                                                   const OrtSessionOptions *options,
                                                                   OrtPrepackedWeightsContainer *container,
                                                                   OrtSession **out) {
    (void)container;
    return ort_CreateSessionFromArray(env, bytes, size, options, out);
}

static void free_variant(ort_variant *variant) {
    kiln_session_release(variant->session);
    kiln_model_release(variant->model);
    free(variant->replaced);
}

void ort_ReleaseSession(OrtSession *session) {
    if (!session || atomic_fetch_sub(&session->references, 1) > 1) return;
    ort_ReleaseStatus(ort_profile_end(&session->profile, NULL));
    for (ort_variant *variant = session->main.next, *next; variant; variant = next) {
        next = variant->next;
        free_variant(variant);
        free(variant);
    }
    free_variant(&session->main);
    for (size_t i = 0; session->labels && i < session->output_count; i++) ort_ReleaseValue(session->labels[i]);
    free(session->labels);
    free(session->input_hints);
    free(session->output_hints);
    ort_pairs_free(&session->sizes_by_name);
    ort_pairs_free(&session->sizes_by_denotation);
    free(session->log.id);
    free(session);
}

/* ---- Variants ---- */

static kiln_status fill_variant(const OrtSession *session, const bool *replaced, ort_variant *variant,
                                kiln_error *err) {
    const char **names = calloc(session->default_count, sizeof *names);
    variant->replaced = calloc(session->default_count, sizeof *replaced);
    kiln_status status = names && variant->replaced ? KILN_OK : kiln_out_of_memory(err);
    size_t count = 0;
    for (size_t i = 0; !status && i < session->default_count; i++) {
        variant->replaced[i] = replaced[i];
        if (replaced[i]) names[count++] = kiln_model_default(session->main.model, i)->name;
    }
    if (!status) status = kiln_model_override(session->main.model, names, count, &variant->model, err);
    free(names);
    KILN_TRY(status);
    return kiln_session_create(variant->model, kiln_session_device(session->main.session), &session->settings,
                               &variant->session, err);
}

static OrtStatus *find_variant(OrtSession *session, const bool *replaced, const ort_variant **out) {
    for (*out = session->main.next; *out; *out = (*out)->next)
        if (!memcmp((*out)->replaced, replaced, session->default_count * sizeof *replaced)) return NULL;
    ort_variant *variant = calloc(1, sizeof *variant);
    if (!variant) return ort_out_of_memory();
    kiln_error err;
    if (fill_variant(session, replaced, variant, &err)) {
        free_variant(variant);
        free(variant);
        return ort_from_error(&err);
    }
    variant->next = session->main.next;
    *out = session->main.next = variant;
    return NULL;
}

OrtStatus *ort_session_variant(OrtSession *session, const bool *replaced, const ort_variant **out) {
    kiln_mutex_lock(&session->lock);
    OrtStatus *status = find_variant(session, replaced, out);
    kiln_mutex_unlock(&session->lock);
    return status;
}
