/* What the native methods of kiln.Native share. Java has checked for nulls, and holds each handle during the call.
 * A function that fails leaves an exception pending, after which the method must return without calling Java. */
#pragma once

#include "base/error.h"

#include <kiln_Native.h>

/* Each is a static method, so `native` is the class kiln.Native. */
#define METHOD(result, name, ...)                                                                                      \
    JNIEXPORT result JNICALL Java_kiln_Native_##name(JNIEnv *env __attribute__((unused)),                              \
                                                     jclass native __attribute__((unused)), ##__VA_ARGS__)

static inline jlong to_handle(const void *object) { return (jlong)(intptr_t)object; }
static inline void *from_handle(jlong handle) {
    return (void *)(intptr_t)handle; /* NOLINT(performance-no-int-to-ptr): Java has no pointers */
}

/* Throws if `status` is a failure, unless an exception is pending already. */
bool jni_failed(JNIEnv *env, jclass native, kiln_status status, const kiln_error *err);

/* A copy of an array's bytes, released with free(); NULL for null. */
kiln_status jni_copy_bytes(JNIEnv *env, jbyteArray array, char **out, kiln_error *err);

/* A byte[], and a byte[][]. NULL becomes null. */
jbyteArray jni_text(JNIEnv *env, const char *text);
jobjectArray jni_texts(JNIEnv *env, const char *const *texts, size_t count);
jlongArray jni_shape(JNIEnv *env, const int64_t *shape, int rank);

/* What sessions and upscalers take from kiln.Options. */
typedef struct jni_options {
    kiln_session_options session;
    char *device, *cache, *shipped_cache;
} jni_options;

/* Call jni_free_options() even if it fails. */
kiln_status jni_read_options(JNIEnv *env, jbyteArray device, jbyteArray cache, jbyteArray shipped_cache, bool fp16,
                             int tuning, int threads, jni_options *out, kiln_error *err);
void jni_free_options(jni_options *options);
