/* OrtSessionOptions, but for its providers. */
#include "options.h"

#include <inttypes.h>
#include <stdio.h>

OrtStatus *ort_CreateSessionOptions(OrtSessionOptions **out) {
    if (!(*out = calloc(1, sizeof **out))) return ort_out_of_memory();
    (*out)->log.severity = -1;
    return NULL;
}

void ort_ReleaseSessionOptions(OrtSessionOptions *options) {
    if (!options) return;
    for (size_t i = 0; i < options->files.count; i++) free((char *)options->files.items[i].location);
    free(options->files.items);
    ort_pairs_free(&options->entries);
    ort_pairs_free(&options->sizes_by_name);
    ort_pairs_free(&options->sizes_by_denotation);
    free(options->log.id);
    free(options->profile_prefix);
    free(options->saved_model_path);
    free(options);
}

static OrtStatus *add_file(OrtSessionOptions *options, kiln_external_file file) {
    if (!*file.location) return ort_invalid("a file of external weights has no name");
    char *location = strdup(file.location);
    file.location = location;
    if (location && KILN_APPEND(options->files, file)) return NULL;
    free(location);
    return ort_out_of_memory();
}

static OrtStatus *copy_options(const OrtSessionOptions *from, OrtSessionOptions *to) {
    memcpy(to->device, from->device, sizeof to->device);
    to->threads = from->threads;
    to->global_threads = from->global_threads;
    to->deterministic = from->deterministic;
    to->no_memory_pattern = from->no_memory_pattern;
    to->execution_mode = from->execution_mode;
    to->log = (ort_log){.write = from->log.write, .user = from->log.user, .severity = from->log.severity};
    ORT_TRY(ort_set_text(&to->log.id, from->log.id));
    ORT_TRY(ort_set_text(&to->profile_prefix, from->profile_prefix));
    ORT_TRY(ort_set_text(&to->saved_model_path, from->saved_model_path));
    ORT_TRY(ort_pairs_set_all(&to->entries, &from->entries));
    ORT_TRY(ort_pairs_set_all(&to->sizes_by_name, &from->sizes_by_name));
    ORT_TRY(ort_pairs_set_all(&to->sizes_by_denotation, &from->sizes_by_denotation));
    for (size_t i = 0; i < from->files.count; i++) ORT_TRY(add_file(to, from->files.items[i]));
    return NULL;
}

OrtStatus *ort_CloneSessionOptions(const OrtSessionOptions *options, OrtSessionOptions **out) {
    OrtSessionOptions *copy = NULL;
    ORT_TRY(ort_CreateSessionOptions(&copy));
    OrtStatus *status = copy_options(options, copy);
    if (status) ort_ReleaseSessionOptions(copy);
    *out = status ? NULL : copy;
    return status;
}

/* ---- Options that kiln honours ---- */

OrtStatus *ort_SetIntraOpNumThreads(OrtSessionOptions *options, int threads) {
    options->threads = threads;
    return NULL;
}

OrtStatus *ort_DisablePerSessionThreads(OrtSessionOptions *options) {
    options->global_threads = true;
    return NULL;
}

OrtStatus *ort_SetDeterministicCompute(OrtSessionOptions *options, bool deterministic) {
    options->deterministic = deterministic;
    return NULL;
}

OrtStatus *ort_SetSessionLogId(OrtSessionOptions *options, const char *id) {
    return ort_set_text(&options->log.id, id);
}

OrtStatus *ort_SetSessionLogSeverityLevel(OrtSessionOptions *options, int severity) {
    options->log.severity = severity;
    return NULL;
}

OrtStatus *ort_SetUserLoggingFunction(OrtSessionOptions *options, OrtLoggingFunction write, void *user) {
    options->log.write = write;
    options->log.user = user;
    return NULL;
}

OrtStatus *ort_EnableProfiling(OrtSessionOptions *options, const ORTCHAR_T *prefix) {
    return ort_set_path(&options->profile_prefix, prefix);
}

OrtStatus *ort_DisableProfiling(OrtSessionOptions *options) { return ort_set_text(&options->profile_prefix, NULL); }

OrtStatus *ort_SetOptimizedModelFilePath(OrtSessionOptions *options, const ORTCHAR_T *path) {
    return path && *path ? ort_set_path(&options->saved_model_path, path)
                         : ort_set_text(&options->saved_model_path, NULL);
}

static OrtStatus *fix_size(OrtKeyValuePairs *sizes, const char *key, int64_t size) {
    if (size < 0) return ort_invalid("a free dimension cannot have the size %" PRId64, size);
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, size);
    return ort_pairs_set(sizes, key, text);
}

OrtStatus *ort_AddFreeDimensionOverride(OrtSessionOptions *options, const char *denotation, int64_t size) {
    return fix_size(&options->sizes_by_denotation, denotation, size);
}

OrtStatus *ort_AddFreeDimensionOverrideByName(OrtSessionOptions *options, const char *name, int64_t size) {
    return fix_size(&options->sizes_by_name, name, size);
}

OrtStatus *ort_AddExternalInitializersFromFilesInMemory(OrtSessionOptions *options, const ORTCHAR_T *const *names,
                                                        char *const *contents, const size_t *sizes, size_t count) {
    char *name = NULL;
    OrtStatus *status = NULL;
    for (size_t i = 0; i < count && !status; i++)
        if (!(status = ort_set_path(&name, names[i])))
            status = add_file(options, (kiln_external_file){.location = name, .bytes = contents[i], .size = sizes[i]});
    free(name);
    return status;
}

/* ---- Configuration entries ---- */

OrtStatus *ort_AddSessionConfigEntry(OrtSessionOptions *options, const char *key, const char *value) {
    /* These decide which files are read or written, and in what format. Others are kept, and mostly only tune. */
    static const struct {
        const char *key, *value; /* NULL for any value but an empty one */
    } refused[] = {{"session.load_model_format", "ORT"},
                   {"session.save_model_format", "ORT"},
                   {"session.model_external_initializers_file_folder_path", NULL},
                   {"ep.context_enable", "1"}};
    for (size_t i = 0; key && value && *value && i < sizeof refused / sizeof *refused; i++)
        if (!strcmp(key, refused[i].key) && (!refused[i].value || !strcmp(value, refused[i].value)))
            return ort_fail(ORT_NOT_IMPLEMENTED, "%s=%s is not implemented by kiln", key, value);
    return ort_pairs_set(&options->entries, key, value);
}

OrtStatus *ort_HasSessionConfigEntry(const OrtSessionOptions *options, const char *key, int *out) {
    *out = ort_GetKeyValue(&options->entries, key) != NULL;
    return NULL;
}

OrtStatus *ort_GetSessionConfigEntry(const OrtSessionOptions *options, const char *key, char *out, size_t *size) {
    const char *value = ort_GetKeyValue(&options->entries, key);
    if (!value) return ort_invalid("the session's options have no entry \"%s\"", key ? key : "");
    const size_t room = *size;
    *size = strlen(value) + 1;
    if (out && room < *size) return ort_invalid("entry \"%s\" needs %zu bytes, but got %zu", key, *size, room);
    if (out) memcpy(out, value, *size);
    return NULL;
}

OrtStatus *ort_GetSessionOptionsConfigEntries(const OrtSessionOptions *options, OrtKeyValuePairs **out) {
    OrtKeyValuePairs *copy;
    ort_CreateKeyValuePairs(&copy);
    OrtStatus *status = copy ? ort_pairs_set_all(copy, &options->entries) : ort_out_of_memory();
    if (status) ort_ReleaseKeyValuePairs(copy);
    *out = status ? NULL : copy;
    return status;
}

/* ---- Options that only tune ONNX Runtime, but are checked or read back ---- */

/* kiln's rewrites keep the graph's meaning, so it always makes them. */
OrtStatus *ort_SetSessionGraphOptimizationLevel(OrtSessionOptions *options, GraphOptimizationLevel level) {
    (void)options;
    if ((unsigned)level <= ORT_ENABLE_LAYOUT || level == ORT_ENABLE_ALL) return NULL;
    return ort_invalid("%d is not a graph optimization level", (int)level);
}

OrtStatus *ort_SetSessionExecutionMode(OrtSessionOptions *options, ExecutionMode mode) {
    if ((unsigned)mode > ORT_PARALLEL) return ort_invalid("%d is not an execution mode", (int)mode);
    options->execution_mode = mode;
    return NULL;
}

OrtStatus *ort_GetSessionExecutionMode(const OrtSessionOptions *options, ExecutionMode *out) {
    *out = options->execution_mode;
    return NULL;
}

OrtStatus *ort_EnableMemPattern(OrtSessionOptions *options) {
    options->no_memory_pattern = false;
    return NULL;
}

OrtStatus *ort_DisableMemPattern(OrtSessionOptions *options) {
    options->no_memory_pattern = true;
    return NULL;
}

OrtStatus *ort_GetMemPatternEnabled(const OrtSessionOptions *options, int *out) {
    *out = !options->no_memory_pattern;
    return NULL;
}
