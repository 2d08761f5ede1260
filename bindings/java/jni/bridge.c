#include "bridge.h"

#include <stdlib.h>

bool jni_failed(JNIEnv *env, jclass native, kiln_status status, const kiln_error *err) {
    if (!status) return false;
    if ((*env)->ExceptionCheck(env)) return true;
    jbyteArray message = jni_text(env, err->message);
    jmethodID fail = message ? (*env)->GetStaticMethodID(env, native, "fail", "(I[B)V") : NULL;
    if (fail) (*env)->CallStaticVoidMethod(env, native, fail, (jint)status, message);
    return true;
}

kiln_status jni_copy_bytes(JNIEnv *env, jbyteArray array, char **out, kiln_error *err) {
    *out = NULL;
    if (!array) return KILN_OK;
    const jsize size = (*env)->GetArrayLength(env, array);
    if (!(*out = malloc((size_t)size + 1))) return kiln_out_of_memory(err);
    (*env)->GetByteArrayRegion(env, array, 0, size, (jbyte *)*out);
    return KILN_OK;
}

jbyteArray jni_text(JNIEnv *env, const char *text) {
    if (!text) return NULL;
    const jsize size = (jsize)strnlen(text, INT32_MAX); /* the most is too long for an array, and throws */
    jbyteArray array = (*env)->NewByteArray(env, size);
    if (array) (*env)->SetByteArrayRegion(env, array, 0, size, (const jbyte *)text);
    return array;
}

jobjectArray jni_texts(JNIEnv *env, const char *const *texts, size_t count) {
    jclass bytes = (*env)->FindClass(env, "[B");
    jobjectArray array = bytes ? (*env)->NewObjectArray(env, (jsize)count, bytes, NULL) : NULL;
    for (size_t i = 0; array && i < count; i++) {
        jbyteArray text = jni_text(env, texts[i]);
        if (!text && texts[i]) return NULL;
        (*env)->SetObjectArrayElement(env, array, (jsize)i, text);
        (*env)->DeleteLocalRef(env, text);
    }
    return array;
}

jlongArray jni_shape(JNIEnv *env, const int64_t *shape, int rank) {
    jlongArray array = (*env)->NewLongArray(env, rank);
    if (array) (*env)->SetLongArrayRegion(env, array, 0, rank, (const jlong *)shape);
    return array;
}

kiln_status jni_read_options(JNIEnv *env, jbyteArray device, jbyteArray cache, jbyteArray shipped_cache, bool fp16,
                             int tuning, int threads, jni_options *out, kiln_error *err) {
    *out = (jni_options){0};
    KILN_TRY(jni_copy_bytes(env, device, &out->device, err));
    KILN_TRY(jni_copy_bytes(env, cache, &out->cache, err));
    KILN_TRY(jni_copy_bytes(env, shipped_cache, &out->shipped_cache, err));
    out->session = (kiln_session_options){.precision = fp16 ? KILN_PRECISION_FP16 : KILN_PRECISION_MODEL,
                                          .tuning = (kiln_tuning)tuning,
                                          .threads = threads,
                                          .cache = out->cache,
                                          .shipped_cache = out->shipped_cache};
    return KILN_OK;
}

void jni_free_options(jni_options *options) {
    free(options->device);
    free(options->cache);
    free(options->shipped_cache);
}
