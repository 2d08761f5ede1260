/* ModelProto. */
#include "import/onnx/onnx.h"

#include "base/limits.h"
#include "os/path.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_IR_WITH_OPSETS = 3, MAX_OPSETS = 1024, INLINING_BYTES = KILN_LIMIT(256 << 20, 256 << 10) };

static kiln_status import_model(onnx_importer *in, onnx_bytes bytes, kiln_arena *arena) {
    KilnOnnx__Model *model;
    KILN_TRY(ONNX_UNPACK(model, bytes, arena, &model, in->err));
    in->model = model;
    if (!model->has_graph)
        return kiln_fail(in->err, KILN_INVALID_FILE, "the file is truncated, or not an ONNX model: it has no graph");
    if (!model->n_opsets && model->ir_version >= FIRST_IR_WITH_OPSETS)
        return kiln_fail(in->err, KILN_INVALID_FILE, "the file is truncated or damaged: it names no opset");
    if (model->n_opsets > MAX_OPSETS)
        return kiln_fail(in->err, KILN_UNSUPPORTED, "it names more than %d opsets", MAX_OPSETS);
    for (size_t i = 0; i < model->n_metadata; i++)
        kiln_edit_metadata(&in->edit, model->metadata[i]->key, model->metadata[i]->value);
    KILN_TRY(in->edit.status);
    KILN_TRY(kiln_onnx_list_functions(in, arena));
    KILN_TRY(kiln_onnx_graph(in, NULL, NULL, model->graph));
    KILN_TRY(kiln_onnx_description(in, arena));
    return in->edit.graph->outputs.count ? KILN_OK : kiln_fail(in->err, KILN_INVALID_FILE, "the model has no outputs");
}

static kiln_status import(onnx_bytes bytes, onnx_storage storage, kiln_network *network, kiln_error *err) {
    onnx_importer in = {.edit = kiln_edit(network, 0, err),
                        .storage = storage,
                        .inlining_budget = INLINING_BYTES + 4 * (int64_t)bytes.len,
                        .err = err};
    in.storage.file_bytes = &network->file_bytes;
    kiln_arena arena = {0};
    const kiln_status status = import_model(&in, bytes, &arena);
    kiln_arena_free(&arena);
    kiln_table_free(&in.functions);
    kiln_onnx_storage_free(&in.storage);
    return status;
}

kiln_status kiln_import_onnx(const uint8_t *bytes, size_t size, const kiln_external_file *files, size_t file_count,
                             kiln_mapping *holder, kiln_network *network, kiln_error *err) {
    const onnx_storage storage = {.model = holder, .files = files, .file_count = file_count};
    return import((onnx_bytes){size, (uint8_t *)bytes}, storage, network, err);
}

kiln_status kiln_import_onnx_file(const char *path, kiln_mapping *model, kiln_network *network, kiln_error *err) {
    char *folder = strndup(path, kiln_path_name(path) - path);
    if (!folder) return kiln_out_of_memory(err);
    const onnx_bytes bytes = {model->file.size, (uint8_t *)model->file.data};
    const kiln_status status = import(bytes, (onnx_storage){.model = model, .folder = folder}, network, err);
    free(folder);
    return status;
}
