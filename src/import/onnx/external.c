/* Weights that lie in files beside the model. */
#include "import/onnx/onnx.h"
#include "os/path.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Judged by the text alone. Symbolic links are followed, since download caches are made of them. */
static bool stays_in_folder(const char *location) {
    if (kiln_path_root(location)) return false;
    int depth = 0;
    for (const char *part = location; *part && depth >= 0; part += strspn(part, KILN_PATH_SEPARATORS)) {
        const size_t length = strcspn(part, KILN_PATH_SEPARATORS), dots = strspn(part, ".");
        if (length != dots || dots > 2) depth++;
        if (length == dots && dots == 2) depth--;
        part += length;
    }
    return depth >= 0;
}

static kiln_status open_location(onnx_storage *storage, const char *location, kiln_mapping **out, kiln_error *err) {
    *out = kiln_table_find(&storage->external, kiln_hash_text(location));
    if (*out) return KILN_OK;
    if (!stays_in_folder(location)) return kiln_fail(err, KILN_INVALID_FILE, "that is outside the model's folder");
    kiln_text path = {0};
    kiln_text_append(&path, "%s%s", storage->folder, location);
    const kiln_status status = path.failed ? kiln_out_of_memory(err) : kiln_mapping_open(path.data, out, err);
    free(path.data);
    if (!status && storage->file_bytes) *storage->file_bytes += (*out)->file.size;
    if (status || kiln_table_put(&storage->external, kiln_hash_text(location), *out)) return status;
    kiln_mapping_release(*out);
    return kiln_out_of_memory(err);
}

static kiln_status find_file(onnx_storage *storage, const char *location, kiln_mapping **mapping, kiln_mapped_file *out,
                             kiln_error *err) {
    *mapping = NULL;
    if (storage->folder) {
        KILN_TRY(open_location(storage, location, mapping, err));
        *out = (*mapping)->file;
        return KILN_OK;
    }
    for (size_t i = 0; i < storage->file_count; i++) {
        const kiln_external_file *given = &storage->files[i];
        if (!given->location || strcmp(given->location, location) != 0) continue;
        *out = (kiln_mapped_file){given->bytes, given->bytes ? given->size : 0};
        *mapping = storage->model;
        return KILN_OK;
    }
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "that file's contents were not given");
}

static const char *setting(const KilnOnnx__Tensor *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external; i++)
        if (!strcmp(tensor->external[i]->key, key)) return tensor->external[i]->value;
    return "";
}

static kiln_status number_setting(const KilnOnnx__Tensor *tensor, const char *key, uint64_t *out, kiln_error *err) {
    const char *text = setting(tensor, key);
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    if (errno || *end || *text == '-') return kiln_fail(err, KILN_INVALID_FILE, "the %s is \"%s\"", key, text);
    return KILN_OK;
}

static kiln_status locate(onnx_storage *storage, const KilnOnnx__Tensor *tensor, size_t size, kiln_mapping **mapping,
                          onnx_bytes *out, kiln_error *err) {
    uint64_t offset, length;
    KILN_TRY(number_setting(tensor, "offset", &offset, err));
    KILN_TRY(number_setting(tensor, "length", &length, err));
    if (length && length != size)
        return kiln_fail(err, KILN_INVALID_FILE, "the length is %" PRIu64 ", but the shape needs %zu", length, size);
    kiln_mapped_file file;
    KILN_TRY(find_file(storage, setting(tensor, "location"), mapping, &file, err));
    if (offset > file.size || size > file.size - offset) {
        KILN_TRY(kiln_refuse_foreign(file.data, file.size, err));
        return kiln_fail(err, KILN_INVALID_FILE,
                         "the file is truncated: it has %zu bytes, and %zu are needed at %" PRIu64, file.size, size,
                         offset);
    }
    *out = (onnx_bytes){size, size ? (uint8_t *)file.data + offset : NULL};
    return KILN_OK;
}

kiln_status kiln_onnx_external(onnx_storage *storage, const KilnOnnx__Tensor *tensor, size_t size,
                               kiln_mapping **mapping, onnx_bytes *out, kiln_error *err) {
    const kiln_status status = locate(storage, tensor, size, mapping, out, err);
    return status ? kiln_error_wrap(err, status, "external data in \"%s\"", setting(tensor, "location")) : KILN_OK;
}

void kiln_onnx_storage_free(onnx_storage *storage) {
    for (size_t i = 0; i < storage->external.capacity; i++) kiln_mapping_release(storage->external.slots[i].value);
    kiln_table_free(&storage->external);
}
