#include "run_options.h"

OrtStatus *ort_CreateRunOptions(OrtRunOptions **out) {
    OrtRunOptions *options = calloc(1, sizeof *options);
    if (!options || kiln_cancellation_create(&options->cancellation, NULL)) {
        free(options);
        return ort_out_of_memory();
    }
    options->log_severity = -1;
    *out = options;
    return NULL;
}

void ort_ReleaseRunOptions(OrtRunOptions *options) {
    if (!options) return;
    ort_pairs_free(&options->entries);
    free(options->profile_prefix);
    kiln_cancellation_release(options->cancellation);
    free(options->tag);
    free(options);
}

OrtStatus *ort_RunOptionsSetTerminate(OrtRunOptions *options) {
    kiln_cancellation_set(options->cancellation, true);
    return NULL;
}

OrtStatus *ort_RunOptionsUnsetTerminate(OrtRunOptions *options) {
    kiln_cancellation_set(options->cancellation, false);
    return NULL;
}

OrtStatus *ort_RunOptionsEnableProfiling(OrtRunOptions *options, const ORTCHAR_T *prefix) {
    return ort_set_path(&options->profile_prefix, prefix);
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
