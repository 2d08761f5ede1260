/* Files that hold one value, as test data does. */
#include "import/onnx/onnx.h"

typedef struct reader {
    onnx_storage storage; /* empty: the caller may write to the tensors, so none points into a file */
    kiln_arena arena;
    kiln_error *err;
} reader;

static kiln_status read_array(reader *r, onnx_bytes bytes, kiln_tensor **out) {
    return kiln_onnx_tensor(&r->storage, bytes, &r->arena, NULL, out, r->err);
}

static kiln_status read_sequence(reader *r, onnx_bytes bytes, kiln_tensor **out) {
    enum { HOLDS_TENSORS = 1 };
    KilnOnnx__Container *proto;
    KILN_TRY(ONNX_UNPACK(container, bytes, &r->arena, &proto, r->err));
    if (proto->kind > HOLDS_TENSORS) return kiln_fail(r->err, KILN_UNSUPPORTED, "a sequence may hold only tensors");
    const size_t count = proto->n_tensors;
    kiln_tensor **items = kiln_arena_allocate(&r->arena, count, sizeof(kiln_tensor *));
    if (!items) return kiln_out_of_memory(r->err);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && !status; i++) status = read_array(r, proto->tensors[i], &items[i]);
    if (!status) status = kiln_tensor_create_sequence(count ? items[0]->type : KILN_NO_TYPE, items, count, out, r->err);
    for (size_t i = 0; i < count; i++) kiln_tensor_release(items[i]);
    return status;
}

static kiln_status read_optional(reader *r, onnx_bytes bytes, kiln_tensor **out) {
    KilnOnnx__Container *proto;
    KILN_TRY(ONNX_UNPACK(container, bytes, &r->arena, &proto, r->err));
    if (proto->n_tensors) return read_array(r, proto->tensors[0], out);
    if (proto->n_sequences) return read_sequence(r, proto->sequences[0], out);
    return kiln_tensor_create_absent(out, r->err);
}

kiln_status kiln_tensor_load_onnx(const char *path, kiln_kind kind, bool optional, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    kiln_mapped_file file;
    kiln_status status = kiln_file_map(path, &file, err);
    if (!status) {
        reader r = {.err = err};
        const onnx_bytes bytes = {file.size, (uint8_t *)file.data};
        status = (optional ? read_optional : kind == KILN_SEQUENCE ? read_sequence : read_array)(&r, bytes, out);
        kiln_arena_free(&r.arena);
        kiln_file_unmap(&file);
    }
    return status ? kiln_error_wrap(err, status, "reading \"%s\"", path) : KILN_OK;
}
