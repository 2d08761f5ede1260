#include "bridge.h"

#include <kiln/upscale.h>

METHOD(jlong, createUpscaler, jlong model, jbyteArray device, jbyteArray cache, jbyteArray shipped_cache, jboolean fp16,
       jint tuning, jint threads, jboolean fp32, jdouble scale, jint tile) {
    kiln_error err;
    jni_options given;
    kiln_upscaler *upscaler = NULL;
    kiln_status status = jni_read_options(env, device, cache, shipped_cache, fp16, tuning, threads, &given, &err);
    const kiln_upscaler_options options = {.devices = (const char *[]){given.device},
                                           .device_count = 1,
                                           .session = given.session,
                                           .force_fp32 = fp32,
                                           .scale = scale,
                                           .tile = tile};
    if (!status) status = kiln_upscaler_create(from_handle(model), &options, &upscaler, &err);
    jni_free_options(&given);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(upscaler);
}

METHOD(void, releaseUpscaler, jlong upscaler) { kiln_upscaler_release(from_handle(upscaler)); }

METHOD(jlongArray, outputSize, jlong upscaler, jint width, jint height) {
    kiln_error err;
    int64_t size[] = {width, height};
    const kiln_status status = kiln_upscaler_output_size(from_handle(upscaler), &size[0], &size[1], &err);
    return jni_failed(env, native, status, &err) ? NULL : jni_shape(env, size, 2);
}

static kiln_pixels read_pixels(JNIEnv *env, jobject memory, jintArray array) {
    enum { WIDTH, HEIGHT, CHANNELS, TYPE, ROW_BYTES, FIELDS };
    jint form[FIELDS];
    (*env)->GetIntArrayRegion(env, array, 0, FIELDS, form);
    void *data = (*env)->GetDirectBufferAddress(env, memory);
    return (kiln_pixels){data, form[WIDTH], form[HEIGHT], form[CHANNELS], (kiln_type)form[TYPE], form[ROW_BYTES]};
}

METHOD(void, upscale, jlong upscaler, jobject input, jintArray input_form, jobject output, jintArray output_form) {
    kiln_error err;
    const kiln_pixels from = read_pixels(env, input, input_form), to = read_pixels(env, output, output_form);
    jni_failed(env, native, kiln_upscale_pixels(from_handle(upscaler), &from, &to, &err), &err);
}

METHOD(void, cancelUpscaler, jlong upscaler, jboolean cancelled) {
    (cancelled ? kiln_upscaler_cancel : kiln_upscaler_uncancel)(from_handle(upscaler));
}
