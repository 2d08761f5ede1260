/* A safetensors file: the length of a JSON header, the header, and the tensors' bytes. */
#include "base/math.h"
#include "checkpoint/read/weights.h"

#include <jansson.h>

enum { LENGTH_BYTES = 8, LARGEST_HEADER = 16 << 20 };

bool ck_is_safetensors(ck_bytes file) {
    return file.size > LENGTH_BYTES && file.data[LENGTH_BYTES] == '{' && !ck_little_endian(file.data + 4, 4);
}

static kiln_type type_named(const char *name) {
    static const struct {
        const char *name;
        kiln_type type;
    } types[] = {{"F32", KILN_F32}, {"F16", KILN_F16}, {"BF16", KILN_BF16}, {"F64", KILN_F64}, {"I64", KILN_I64},
                 {"I32", KILN_I32}, {"I16", KILN_I16}, {"I8", KILN_I8},     {"U8", KILN_U8},   {"BOOL", KILN_U8}};
    for (size_t i = 0; i < KILN_COUNT(types); i++)
        if (!strcmp(name, types[i].name)) return types[i].type;
    return KILN_NO_TYPE;
}

static kiln_status read_tensor(const char *name, json_t *entry, ck_bytes data, ck_weights *weights, kiln_error *err) {
    const char *type_name;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(entry, "{ss so s[II]}", "dtype", &type_name, "shape", &shape, "data_offsets", &begin, &end) ||
        !json_is_array(shape))
        return kiln_fail(err, KILN_INVALID_FILE, "it lacks a dtype, a shape or data_offsets");
    if (begin < 0 || end < begin) return kiln_fail(err, KILN_INVALID_FILE, "its data_offsets are not in order");
    if ((uint64_t)end > data.size) return kiln_fail(err, KILN_INVALID_FILE, "the file is truncated");
    if (!ck_is_needed(name)) return KILN_OK;
    const kiln_type type = type_named(type_name);
    if (!type) return kiln_fail(err, KILN_UNSUPPORTED, "the type %s is not supported", type_name);
    if (json_array_size(shape) > CK_MAX_RANK) return kiln_fail(err, KILN_UNSUPPORTED, "it has too many dimensions");

    ck_layout layout = {.rank = (int)json_array_size(shape)};
    int64_t bytes = (int64_t)kiln_type_size(type);
    bool fits = true;
    for (int i = 0; i < layout.rank; i++) {
        layout.shape[i] = json_integer_value(json_array_get(shape, (size_t)i));
        fits = fits && kiln_checked_mul(bytes, layout.shape[i], &bytes);
    }
    if (!fits || bytes != end - begin) return kiln_fail(err, KILN_INVALID_FILE, "its shape does not fit its data");
    kiln_tensor *storage;
    void *elements;
    kiln_status status = ck_storage_create(weights, type, (uint64_t)bytes, &storage, &elements, err);
    if (!status && bytes) memcpy(elements, data.data + begin, (size_t)bytes);
    if (!status) status = ck_weights_add(weights, name, storage, &layout, err);
    kiln_tensor_release(storage);
    return status;
}

kiln_status ck_read_safetensors(ck_bytes file, ck_weights *weights, kiln_error *err) {
    const uint64_t length = ck_little_endian(file.data, LENGTH_BYTES);
    if (length > file.size - LENGTH_BYTES) return kiln_fail(err, KILN_INVALID_FILE, "the file is truncated");
    if (length > LARGEST_HEADER)
        return kiln_fail(err, KILN_UNSUPPORTED, "its header is over the limit of %d MiB", LARGEST_HEADER >> 20);
    json_error_t problem;
    json_t *header = json_loadb((const char *)file.data + LENGTH_BYTES, length, 0, &problem);
    if (!header) return kiln_fail(err, KILN_INVALID_FILE, "its JSON header is damaged: %s", problem.text);
    const ck_bytes data = {file.data + LENGTH_BYTES + length, file.size - LENGTH_BYTES - length};
    kiln_status status = KILN_OK;
    for (void *at = json_object_iter(header); at && !status; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (!strcmp(name, "__metadata__")) continue;
        status = read_tensor(name, json_object_iter_value(at), data, weights, err);
        if (status) kiln_error_prefix(err, "tensor \"%s\"", name);
    }
    json_decref(header);
    return status;
}
