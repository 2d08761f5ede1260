#include "bridge.h"

#include <stdlib.h>

typedef struct dimensions {
    int rank;
    int64_t sizes[KILN_MAX_RANK];
} dimensions;

static kiln_status read_shape(JNIEnv *env, jintArray array, dimensions *shape, kiln_error *err) {
    jint sizes[KILN_MAX_RANK];
    shape->rank = (*env)->GetArrayLength(env, array);
    if (shape->rank > KILN_MAX_RANK)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a tensor has at most %d dimensions", KILN_MAX_RANK);
    (*env)->GetIntArrayRegion(env, array, 0, shape->rank, sizes);
    for (int i = 0; i < shape->rank; i++) shape->sizes[i] = sizes[i];
    return KILN_OK;
}

static size_t bytes_of(const kiln_tensor *array) {
    return kiln_tensor_count(array) * kiln_type_size(kiln_tensor_type(array));
}

static kiln_status wrap(JNIEnv *env, jobject memory, kiln_type type, jintArray sizes, kiln_tensor **out,
                        kiln_error *err) {
    dimensions shape;
    KILN_TRY(read_shape(env, sizes, &shape, err));
    KILN_TRY(kiln_tensor_wrap((*env)->GetDirectBufferAddress(env, memory), type, shape.rank, shape.sizes, out, err));
    const size_t needed = bytes_of(*out), capacity = (size_t)(*env)->GetDirectBufferCapacity(env, memory);
    if (needed <= capacity) return KILN_OK;
    kiln_tensor_release(*out);
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensor needs %zu bytes, but the buffer has %zu left", needed,
                     capacity);
}

METHOD(jlong, wrap, jobject memory, jint type, jintArray shape) {
    kiln_error err;
    kiln_tensor *tensor = NULL;
    const kiln_status status = wrap(env, memory, (kiln_type)type, shape, &tensor, &err);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(tensor);
}

/* `joined` has `count` strings, each with its NUL. */
METHOD(jlong, createStrings, jbyteArray joined, jint count, jintArray sizes) {
    kiln_error err;
    kiln_tensor *tensor = NULL;
    dimensions shape;
    char *text = NULL;
    const char **strings = calloc((size_t)count + 1, sizeof *strings);
    kiln_status status = strings ? read_shape(env, sizes, &shape, &err) : kiln_out_of_memory(&err);
    if (!status) status = jni_copy_bytes(env, joined, &text, &err);
    for (jint i = 0; !status && i < count; i++) strings[i] = i ? strchr(strings[i - 1], '\0') + 1 : text;
    if (!status) status = kiln_tensor_create_from(strings, KILN_STRING, shape.rank, shape.sizes, &tensor, &err);
    free(strings);
    free(text);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(tensor);
}

METHOD(jlong, cast, jlong tensor, jint type) {
    kiln_error err;
    kiln_tensor *copy = NULL;
    const kiln_status status = kiln_tensor_cast(from_handle(tensor), (kiln_type)type, &copy, &err);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(copy);
}

METHOD(void, releaseTensor, jlong tensor) { kiln_tensor_release(from_handle(tensor)); }

METHOD(jint, tensorType, jlong tensor) { return (jint)kiln_tensor_type(from_handle(tensor)); }

METHOD(jlongArray, tensorShape, jlong tensor) {
    return jni_shape(env, kiln_tensor_shape(from_handle(tensor)), kiln_tensor_rank(from_handle(tensor)));
}

static jobject new_array(JNIEnv *env, kiln_type type, const void *elements, jsize count) {
    jobject array;
    switch (type) {
    case KILN_F32:
        if ((array = (*env)->NewFloatArray(env, count))) (*env)->SetFloatArrayRegion(env, array, 0, count, elements);
        return array;
    case KILN_I32:
        if ((array = (*env)->NewIntArray(env, count))) (*env)->SetIntArrayRegion(env, array, 0, count, elements);
        return array;
    case KILN_I64:
        if ((array = (*env)->NewLongArray(env, count))) (*env)->SetLongArrayRegion(env, array, 0, count, elements);
        return array;
    default: return jni_texts(env, elements, (size_t)count);
    }
}

static kiln_status copy_out(JNIEnv *env, kiln_tensor *tensor, jobject *out, kiln_error *err) {
    void *elements;
    if (kiln_tensor_count(tensor) > INT32_MAX)
        return kiln_fail(err, KILN_UNSUPPORTED, "the tensor has more elements than an array can hold");
    KILN_TRY(kiln_tensor_map(tensor, KILN_READ, &elements, err));
    *out = new_array(env, kiln_tensor_type(tensor), elements, (jsize)kiln_tensor_count(tensor));
    return kiln_tensor_unmap(tensor, err);
}

METHOD(jobject, toArray, jlong handle, jint type) {
    kiln_error err;
    kiln_tensor *tensor = from_handle(handle), *converted = NULL;
    jobject array = NULL;
    kiln_status status = KILN_OK;
    if (kiln_tensor_type(tensor) != (kiln_type)type)
        status = kiln_tensor_cast(tensor, (kiln_type)type, &converted, &err);
    if (!status) status = copy_out(env, converted ? converted : tensor, &array, &err);
    kiln_tensor_release(converted);
    return jni_failed(env, native, status, &err) ? NULL : array;
}

static kiln_status map(kiln_tensor *tensor, void **elements, kiln_error *err) {
    if (kiln_tensor_type(tensor) == KILN_STRING)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "strings have no buffer; use toStrings()");
    if (bytes_of(tensor) > INT32_MAX) return kiln_fail(err, KILN_UNSUPPORTED, "a buffer cannot hold 2 GiB or more");
    return kiln_tensor_map(tensor, KILN_READ_WRITE, elements, err);
}

METHOD(jobject, map, jlong handle) {
    kiln_error err;
    kiln_tensor *tensor = from_handle(handle);
    void *elements = NULL;
    if (jni_failed(env, native, map(tensor, &elements, &err), &err)) return NULL;
    return (*env)->NewDirectByteBuffer(env, elements, (jlong)bytes_of(tensor));
}

METHOD(void, unmap, jlong tensor) { kiln_tensor_unmap(from_handle(tensor), NULL); /* in host memory, it cannot fail */ }
