#include "bridge.h"

#include <stdlib.h>

METHOD(jlong, loadFile, jbyteArray path) {
    kiln_error err;
    kiln_model *model = NULL;
    char *text;
    kiln_status status = jni_copy_bytes(env, path, &text, &err);
    if (!status) status = kiln_model_load(text, &model, &err);
    free(text);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(model);
}

METHOD(jlong, loadBytes, jbyteArray array) {
    kiln_error err;
    kiln_model *model = NULL;
    const size_t size = (size_t)(*env)->GetArrayLength(env, array);
    char *bytes;
    kiln_status status = jni_copy_bytes(env, array, &bytes, &err);
    if (!status) status = kiln_model_load_memory(bytes, size, NULL, 0, &model, &err);
    free(bytes);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(model);
}

METHOD(jlong, loadDescriptor, jint descriptor, jlong offset, jlong size) {
    kiln_error err;
    kiln_model *model = NULL;
    const kiln_status status = kiln_model_load_descriptor(descriptor, (uint64_t)offset, (uint64_t)size, &model, &err);
    return jni_failed(env, native, status, &err) ? 0 : to_handle(model);
}

METHOD(void, releaseModel, jlong model) { kiln_model_release(from_handle(model)); }

METHOD(jobjectArray, portNames, jlong handle, jboolean outputs) {
    kiln_error err;
    const kiln_model *model = from_handle(handle);
    const size_t count = outputs ? kiln_model_output_count(model) : kiln_model_input_count(model);
    const char **names = calloc(count + 1, sizeof *names);
    if (!names) return jni_failed(env, native, kiln_out_of_memory(&err), &err), NULL;
    for (size_t i = 0; i < count; i++)
        names[i] = outputs ? kiln_model_output_name(model, i) : kiln_model_input(model, i)->name;
    jobjectArray texts = jni_texts(env, names, count);
    free(names);
    return texts;
}

static const kiln_port *port_of(jlong model, bool output, jint index) {
    return (output ? kiln_model_output : kiln_model_input)(from_handle(model), (size_t)index);
}

METHOD(jint, portType, jlong model, jboolean output, jint index) { return (jint)port_of(model, output, index)->type; }

METHOD(jlongArray, portShape, jlong model, jboolean output, jint index) {
    const kiln_port *port = port_of(model, output, index);
    int64_t shape[KILN_MAX_RANK];
    for (int i = 0; i < port->rank; i++) shape[i] = port->dimensions[i].size;
    return port->rank < 0 ? NULL : jni_shape(env, shape, port->rank);
}

METHOD(jobjectArray, portDimensionNames, jlong model, jboolean output, jint index) {
    const kiln_port *port = port_of(model, output, index);
    const char *names[KILN_MAX_RANK];
    for (int i = 0; i < port->rank; i++) names[i] = port->dimensions[i].name;
    return jni_texts(env, names, port->rank < 0 ? 0 : (size_t)port->rank);
}

METHOD(jobjectArray, metadata, jlong model, jint index) {
    const char *pair[2];
    return kiln_model_metadata(from_handle(model), (size_t)index, &pair[0], &pair[1]) ? jni_texts(env, pair, 2) : NULL;
}
