#include "import/import.h"

#include "base/math.h"
#include "base/strings.h"
#include "configuration.h"

enum { ONNX, MNN, NCNN };
static const struct format {
    const char *ending, *name, *option;
    /* NULL if the build leaves it out. */
    kiln_status (*from_file)(const char *path, kiln_mapping *model, kiln_network *network, kiln_error *err);
    kiln_memory_importer *from_memory;
} formats[] = {
    [ONNX] = {".onnx", "ONNX", "KILN_ONNX", KILN_ONNX ? kiln_import_onnx_file : NULL,
              KILN_ONNX ? kiln_import_onnx : NULL},
    [MNN] = {".mnn", "MNN", "KILN_MNN", KILN_MNN ? kiln_import_mnn_file : NULL, KILN_MNN ? kiln_import_mnn : NULL},
    [NCNN] = {".param", "ncnn", "KILN_NCNN", KILN_NCNN ? kiln_import_ncnn_file : NULL},
};

/* The format has no signature, but begins with a small offset. In ONNX, the third byte is a field's tag, or text. */
static bool is_mnn(const uint8_t *bytes, size_t size) {
    return size >= 8 && bytes[0] && bytes[0] % 4 == 0 && !bytes[1] && !bytes[2] && !bytes[3];
}

static const struct format *format_of(const char *path, const kiln_mapped_file *file) {
    for (size_t i = 0; i < KILN_COUNT(formats); i++)
        if (kiln_ends_with_any_case(path, formats[i].ending)) return &formats[i];
    return &formats[is_mnn(file->data, file->size) ? MNN : ONNX];
}

static kiln_status refuse_left_out(const struct format *format, kiln_error *err) {
    return kiln_fail(err, KILN_UNSUPPORTED, "this build of kiln leaves out %s models; build it with -D%s=ON",
                     format->name, format->option);
}

kiln_status kiln_import_file(const char *path, kiln_network *network, kiln_error *err) {
    kiln_mapping *model;
    KILN_TRY(kiln_mapping_open(path, &model, err));
    network->file_bytes = model->file.size;
    const struct format *format = format_of(path, &model->file);
    const kiln_status status =
        format->from_file ? format->from_file(path, model, network, err) : refuse_left_out(format, err);
    /* Only a failure is explained this way: a real model may hold any bytes at a signature's place. */
    const kiln_status foreign = status ? kiln_refuse_foreign(model->file.data, model->file.size, err) : KILN_OK;
    kiln_mapping_release(model);
    return foreign ? foreign : status;
}

kiln_status kiln_import_memory(const uint8_t *bytes, size_t size, const kiln_external_file *files, size_t file_count,
                               kiln_mapping *holder, kiln_network *network, kiln_error *err) {
    const struct format *format = &formats[is_mnn(bytes, size) ? MNN : ONNX];
    if (!format->from_memory) return refuse_left_out(format, err);
    const kiln_status status = format->from_memory(bytes, size, files, file_count, holder, network, err);
    if (status) KILN_TRY(kiln_refuse_foreign(bytes, size, err));
    return status;
}
