/* OrtEnv: the logger, thread count and allocator that sessions inherit. */
#include "allocator.h"
#include "options.h"

struct OrtThreadingOptions {
    int threads;
};

OrtStatus *ort_CreateThreadingOptions(OrtThreadingOptions **out) {
    return ort_check_allocated((*out = calloc(1, sizeof **out)));
}

OrtStatus *ort_SetGlobalIntraOpNumThreads(OrtThreadingOptions *options, int threads) {
    options->threads = threads;
    return NULL;
}

void ort_ReleaseThreadingOptions(OrtThreadingOptions *options) { free(options); }

OrtStatus *ort_CreateEnvWithCustomLoggerAndGlobalThreadPools(OrtLoggingFunction write, void *user,
                                                             OrtLoggingLevel severity, const char *id,
                                                             const OrtThreadingOptions *threading, OrtEnv **out) {
    OrtEnv *env = calloc(1, sizeof *env);
    char *own_id = strdup(id ? id : "");
    if (!env || !own_id) {
        free(env);
        free(own_id);
        return ort_out_of_memory();
    }
    env->log = (ort_log){.write = write, .user = user, .severity = (int)severity, .id = own_id};
    env->threads = threading ? threading->threads : 0;
    *out = env;
    return NULL;
}

OrtStatus *ort_CreateEnv(OrtLoggingLevel severity, const char *id, OrtEnv **out) {
    return ort_CreateEnvWithCustomLoggerAndGlobalThreadPools(NULL, NULL, severity, id, NULL, out);
}

OrtStatus *ort_CreateEnvWithCustomLogger(OrtLoggingFunction write, void *user, OrtLoggingLevel severity, const char *id,
                                         OrtEnv **out) {
    return ort_CreateEnvWithCustomLoggerAndGlobalThreadPools(write, user, severity, id, NULL, out);
}

OrtStatus *ort_CreateEnvWithGlobalThreadPools(OrtLoggingLevel severity, const char *id,
                                              const OrtThreadingOptions *threading, OrtEnv **out) {
    return ort_CreateEnvWithCustomLoggerAndGlobalThreadPools(NULL, NULL, severity, id, threading, out);
}

OrtStatus *ort_CreateEnvWithOptions(const OrtEnvCreationOptions *options, OrtEnv **out) {
    return ort_CreateEnvWithCustomLoggerAndGlobalThreadPools(
        options->custom_logging_function, options->custom_logging_param,
        (OrtLoggingLevel)options->logging_severity_level, options->log_id, options->threading_options, out);
}

void ort_ReleaseEnv(OrtEnv *env) {
    if (env) free(env->log.id);
    free(env);
}

OrtStatus *ort_UpdateEnvWithCustomLogLevel(OrtEnv *env, OrtLoggingLevel severity) {
    env->log.severity = (int)severity;
    return NULL;
}

OrtStatus *ort_RegisterAllocator(OrtEnv *env, OrtAllocator *allocator) {
    if (!env || !allocator) return ort_invalid("RegisterAllocator needs an environment and an allocator");
    ORT_TRY(ort_require_host_memory(allocator->Info(allocator)));
    env->allocator = allocator;
    return NULL;
}

OrtStatus *ort_UnregisterAllocator(OrtEnv *env, const OrtMemoryInfo *memory) {
    ORT_TRY(ort_require_host_memory(memory));
    env->allocator = NULL;
    return NULL;
}

OrtStatus *ort_GetSharedAllocator(OrtEnv *env, const OrtMemoryInfo *memory, OrtAllocator **out) {
    *out = env->allocator ? env->allocator : ort_default_allocator();
    if (memory->device_type != OrtMemoryInfoDeviceType_CPU) *out = NULL;
    return NULL;
}
