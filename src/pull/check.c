/* Tells a real file from what a failed download leaves. Servers send sign-in pages and error messages with status 200,
 * and a reply that states no length may be cut short unnoticed. */
#include "base/protobuf.h"
#include "base/signature.h"
#include "pull/internal.h"

#include <stdlib.h>

static bool has_ending(const char *path, const char *const *endings) {
    while (*endings && !kiln_ends_with_any_case(path, *endings)) endings++;
    return *endings;
}

static bool is_named_model(const char *path) {
    return has_ending(path, (const char *[]){".onnx", ".param", ".mnn", NULL});
}

static bool is_named_checkpoint(const char *path) {
    return has_ending(path, (const char *[]){".pth", ".pt", ".ckpt", ".safetensors", NULL});
}

static bool is_named_markup(const char *path) {
    return has_ending(path, (const char *[]){".html", ".htm", ".xml", ".svg", ".md", NULL});
}

/* What is pulled beside models: vocabularies, settings and sample inputs. */
static bool is_named_data(const char *path) {
    static const char *const endings[] = {".json", ".txt", ".yaml", ".yml", ".csv", ".model", ".tiktoken", ".pb", NULL};
    return has_ending(path, endings) || is_named_markup(path);
}

/* Exporters write ir_version first, and then another of ModelProto's fields. */
static bool begins_as_onnx(const kiln_mapped_file *file) {
    enum { IR_VERSION_TAG = 0x08, MAX_IR_VERSION = 31, LAST_FIELD = 8 };
    const uint8_t *bytes = file->data;
    return file->size > 2 && bytes[0] == IR_VERSION_TAG && bytes[1] <= MAX_IR_VERSION && bytes[2] >> 3 > 1 &&
           bytes[2] >> 3 <= LAST_FIELD;
}

static bool is_whole_message(const kiln_mapped_file *file) {
    kiln_wire_field field;
    for (size_t at = 0; at < file->size; at += field.size)
        if (kiln_wire_read(file->data + at, file->size - at, &field)) return false;
    return true;
}

/* The end-of-central-directory record is last, but for a comment. */
static bool is_whole_zip(const kiln_mapped_file *file) {
    enum { RECORD_SIZE = 22, MAX_COMMENT = 65535 };
    for (size_t back = RECORD_SIZE; back <= file->size && back <= RECORD_SIZE + MAX_COMMENT; back++)
        if (!memcmp(file->data + file->size - back, "PK\5\6", 4)) return true;
    return false;
}

static bool is_safetensors(const kiln_mapped_file *file) {
    return kiln_has_signature(file->data, file->size, 8, "{\"") && !memcmp(file->data + 4, "\0\0\0", 4);
}

/* A JSON header gives each tensor's "data_offsets": [begin, end] in the bytes that follow it. */
static bool is_whole_safetensors(const kiln_mapped_file *file) {
    uint32_t header_size;
    memcpy(&header_size, file->data, sizeof header_size);
    if (header_size > file->size - 8) return false;
    const size_t header_end = 8 + (size_t)header_size;
    for (size_t at = 8; at < header_end; at++) {
        if (!kiln_has_signature(file->data, header_end, at, "\"data_offsets\"")) continue;
        uint64_t end = 0;
        for (; at < header_end && file->data[at] != ']'; at++) {
            if (file->data[at] == ',') end = 0;
            if (file->data[at] >= '0' && file->data[at] <= '9') end = end * 10 + (file->data[at] - '0');
        }
        if (end > file->size - header_end) return false;
    }
    return true;
}

/* An error message is short, and has no control characters but white space. */
static bool may_be_message(const kiln_mapped_file *file) {
    enum { MAX_MESSAGE = 1 << 20 };
    for (size_t i = 0; i < file->size; i++)
        if (i == MAX_MESSAGE || file->data[i] < '\t') return false;
    return true;
}

static const char *find_fault(const char *path, const kiln_mapped_file *file) {
    const char *const truncated = "truncated or damaged";
    const char *placeholder = kiln_describe_placeholder(file->data, file->size);
    if (placeholder && !(file->size && is_named_markup(path))) return placeholder;
    if (is_named_data(path)) return NULL;
    if (begins_as_onnx(file) && !is_whole_message(file)) return truncated;
    if (kiln_has_signature(file->data, file->size, 0, "PK\3\4") && !is_whole_zip(file)) return truncated;
    if (is_safetensors(file) && !is_whole_safetensors(file)) return truncated;
    return is_named_checkpoint(path) && may_be_message(file) ? "text, and no checkpoint" : NULL;
}

kiln_status pull_inspect(const char *path, kiln_error *err) {
    kiln_model *model;
    const kiln_status status = kiln_model_inspect(path, &model, err);
    kiln_model_release(model);
    return status;
}

static kiln_status refuse(const char *fault, kiln_error *err) {
    return fault ? kiln_fail(err, KILN_INVALID_FILE, "the file is %s", fault) : KILN_OK;
}

kiln_status pull_check_weights(const char *path, kiln_error *err) {
    kiln_mapped_file file;
    KILN_TRY(kiln_file_map(path, &file, err));
    const char *fault = file.size ? kiln_describe_placeholder(file.data, file.size) : NULL;
    kiln_file_unmap(&file);
    return refuse(fault, err);
}

/* FlatBuffers begin with a small offset. */
static bool begins_as_mnn(const kiln_mapped_file *file) {
    return file->size >= 8 && file->data[0] && file->data[0] % 4 == 0 && !memcmp(file->data + 1, "\0\0", 3);
}

kiln_status pull_check_model(const char *path, kiln_error *err) {
    kiln_mapped_file file;
    KILN_TRY(kiln_file_map(path, &file, err));
    const char *fault = is_named_model(path) ? NULL : find_fault(path, &file);
    const bool is_model = is_named_model(path) || (!is_named_data(path) && begins_as_onnx(&file));
    kiln_file_unmap(&file);
    KILN_TRY(refuse(fault, err));
    return is_model && pull_inspect(path, err) == KILN_INVALID_FILE ? KILN_INVALID_FILE : KILN_OK;
}

pull_trust pull_judge_stored(const char *path) {
    kiln_mapped_file file;
    if (!kiln_path_exists(path)) return PULL_UNUSABLE;
    if (is_named_model(path) || kiln_file_map(path, &file, NULL)) return PULL_TRUSTED;
    const bool is_faulty = find_fault(path, &file);
    const bool is_doubtful =
        !is_named_data(path) && (may_be_message(&file) || (begins_as_mnn(&file) && !strchr(strrchr(path, '/'), '.') &&
                                                           pull_inspect(path, NULL) == KILN_INVALID_FILE));
    kiln_file_unmap(&file);
    if (is_faulty) return PULL_UNUSABLE;
    return is_doubtful ? PULL_DOUBTFUL : PULL_TRUSTED;
}
