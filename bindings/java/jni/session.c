#include "bridge.h"

#include <stdlib.h>

METHOD(jlong, createSession, jlong model, jbyteArray device_id, jbyteArray cache, jbyteArray shipped_cache,
       jboolean fp16, jint tuning, jint threads) {
    kiln_error err;
    jni_options options;
    kiln_device *device = NULL;
    kiln_session *session = NULL;
    kiln_status status = jni_read_options(env, device_id, cache, shipped_cache, fp16, tuning, threads, &options, &err);
    if (!status) status = kiln_device_open(options.device, &device, &err);
    if (!status) status = kiln_session_create(from_handle(model), device, &options.session, &session, &err);
    kiln_device_release(device);
    jni_free_options(&options);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(session);
}

METHOD(void, releaseSession, jlong session) { kiln_session_release(from_handle(session)); }

METHOD(jbyteArray, sessionDevice, jlong session) {
    return jni_text(env, kiln_device_describe(kiln_session_device(from_handle(session)))->id);
}

/* `handles` and `tensors` have room for the array's `count` elements. */
static kiln_status run(JNIEnv *env, kiln_session *session, const kiln_run_options *options, jlongArray array,
                       jsize input_count, jsize count, jlong *handles, kiln_tensor **tensors, kiln_error *err) {
    (*env)->GetLongArrayRegion(env, array, 0, count, handles);
    for (jsize i = 0; i < count; i++) tensors[i] = from_handle(handles[i]);
    KILN_TRY(kiln_session_run_with(session, options, tensors, (size_t)input_count, tensors + input_count,
                                   (size_t)(count - input_count), err));
    for (jsize i = input_count; i < count; i++) handles[i] = to_handle(tensors[i]);
    (*env)->SetLongArrayRegion(env, array, 0, count, handles);
    return KILN_OK;
}

METHOD(void, run, jlong session, jlongArray array, jint input_count, jlong cancellation) {
    kiln_error err;
    const kiln_run_options options = {.cancellation = from_handle(cancellation)};
    const jsize count = (*env)->GetArrayLength(env, array);
    jlong *handles = malloc(((size_t)count + 1) * sizeof *handles);
    kiln_tensor **tensors = malloc(((size_t)count + 1) * sizeof(kiln_tensor *));
    const kiln_status status =
        handles && tensors ? run(env, from_handle(session), &options, array, input_count, count, handles, tensors, &err)
                           : kiln_out_of_memory(&err);
    free(handles);
    free(tensors);
    jni_failed(env, native, status, &err);
}

METHOD(void, cancelSession, jlong session) { kiln_session_cancel(from_handle(session)); }

METHOD(jlong, createCancellation) {
    kiln_error err;
    kiln_cancellation *cancellation = NULL;
    const kiln_status status = kiln_cancellation_create(&cancellation, &err);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(cancellation);
}

METHOD(void, setCancellation, jlong cancellation) { kiln_cancellation_set(from_handle(cancellation), true); }

METHOD(void, releaseCancellation, jlong cancellation) { kiln_cancellation_release(from_handle(cancellation)); }
