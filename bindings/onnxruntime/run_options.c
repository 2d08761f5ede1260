#include "run_options.h"

#include "os/system.h"

OrtStatus *ort_CreateRunOptions(OrtRunOptions **out) {
    if (!(*out = calloc(1, sizeof **out))) return ort_out_of_memory();
    (*out)->log_severity = -1;
    return NULL;
}

void ort_ReleaseRunOptions(OrtRunOptions *options) {
    if (!options) return;
    ort_pairs_free(&options->entries);
    free(options->profile_prefix);
    free(options->running.items);
    free(options->tag);
    free(options);
}

OrtStatus *ort_run_begins(const OrtRunOptions *options, kiln_session *session) {
    if (!options) return NULL;
    OrtRunOptions *shared = (OrtRunOptions *)options;
    kiln_mutex_lock(&shared->lock);
    OrtStatus *status = shared->terminate ? ort_fail(ORT_FAIL, "the run was cancelled")
                                          : ort_check_allocated(KILN_APPEND(shared->running, session));
    kiln_mutex_unlock(&shared->lock);
    return status;
}

void ort_run_ends(const OrtRunOptions *options, kiln_session *session) {
    if (!options) return;
    OrtRunOptions *shared = (OrtRunOptions *)options;
    kiln_mutex_lock(&shared->lock);
    size_t i = 0;
    while (shared->running.items[i] != session) i++;
    shared->running.items[i] = shared->running.items[--shared->running.count];
    kiln_mutex_unlock(&shared->lock);
}

/* kiln forgets a cancellation that comes just before a run starts, so it is repeated until the runs have ended. */
OrtStatus *ort_RunOptionsSetTerminate(OrtRunOptions *options) {
    options->terminate = true;
    for (bool running = true; running && options->terminate;) {
        kiln_mutex_lock(&options->lock);
        running = options->running.count > 0;
        for (size_t i = 0; i < options->running.count; i++) kiln_session_cancel(options->running.items[i]);
        kiln_mutex_unlock(&options->lock);
        if (running) kiln_sleep(1e-3);
    }
    return NULL;
}

OrtStatus *ort_RunOptionsUnsetTerminate(OrtRunOptions *options) {
    options->terminate = false;
    return NULL;
}

OrtStatus *ort_RunOptionsEnableProfiling(OrtRunOptions *options, const char *prefix) {
    return ort_set_text(&options->profile_prefix, prefix ? prefix : "");
}

OrtStatus *ort_RunOptionsDisableProfiling(OrtRunOptions *options) {
    return ort_set_text(&options->profile_prefix, NULL);
}

OrtStatus *ort_RunOptionsSetRunLogVerbosityLevel(OrtRunOptions *options, int level) {
    options->log_verbosity = level;
    return NULL;
}

OrtStatus *ort_RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions *options, int *out) {
    *out = options->log_verbosity;
    return NULL;
}

OrtStatus *ort_RunOptionsSetRunLogSeverityLevel(OrtRunOptions *options, int level) {
    options->log_severity = level;
    return NULL;
}

OrtStatus *ort_RunOptionsGetRunLogSeverityLevel(const OrtRunOptions *options, int *out) {
    *out = options->log_severity;
    return NULL;
}

OrtStatus *ort_RunOptionsSetRunTag(OrtRunOptions *options, const char *tag) { return ort_set_text(&options->tag, tag); }

OrtStatus *ort_RunOptionsGetRunTag(const OrtRunOptions *options, const char **out) {
    *out = options->tag ? options->tag : "";
    return NULL;
}

OrtStatus *ort_AddRunConfigEntry(OrtRunOptions *options, const char *key, const char *value) {
    return ort_pairs_set(&options->entries, key, value);
}

const char *ort_GetRunConfigEntry(const OrtRunOptions *options, const char *key) {
    return ort_GetKeyValue(&options->entries, key);
}
