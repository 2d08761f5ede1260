/* Finds the files of an ONNX model's external weights. The engine cannot load the model until they are there, so this
 * walks the few fields that lead to tensors, and steps over the weights without reading them. */
#include "base/protobuf.h"
#include "pull/internal.h"

typedef enum message { MODEL, FUNCTION, GRAPH, NODE, ATTRIBUTE, SPARSE, TENSOR } message;
enum { EXTERNAL_DATA = 13, DATA_LOCATION = 14, ENTRY_KEY = 1, ENTRY_VALUE = 2, MAX_DEPTH = 1000 };

static const struct link {
    message from;
    unsigned field;
    message to;
} links[] = {
    {MODEL, 7, GRAPH},       {MODEL, 25, FUNCTION},   {FUNCTION, 7, NODE},     {FUNCTION, 11, ATTRIBUTE},
    {GRAPH, 1, NODE},        {GRAPH, 5, TENSOR},      {GRAPH, 15, SPARSE},     {NODE, 5, ATTRIBUTE},
    {ATTRIBUTE, 5, TENSOR},  {ATTRIBUTE, 6, GRAPH},   {ATTRIBUTE, 10, TENSOR}, {ATTRIBUTE, 11, GRAPH},
    {ATTRIBUTE, 22, SPARSE}, {ATTRIBUTE, 23, SPARSE}, {SPARSE, 1, TENSOR},     {SPARSE, 2, TENSOR},
};

typedef kiln_wire_field field;

/* Takes the next field off the front of a message. False at the end, or at damage, which the engine will describe. */
static bool next_field(field *parent, field *out) {
    if (kiln_wire_read(parent->payload, parent->payload_size, out)) return false;
    parent->payload += out->size;
    parent->payload_size -= out->size;
    return true;
}

static field find_field(field parent, unsigned number) {
    field found = {0};
    for (field f; next_field(&parent, &f);)
        if (f.number == number) found = f;
    return found;
}

static field location_of(field tensor) {
    if (find_field(tensor, DATA_LOCATION).integer != 1) return (field){0};
    for (field f; next_field(&tensor, &f);) {
        if (f.number != EXTERNAL_DATA) continue;
        const field key = find_field(f, ENTRY_KEY);
        if (key.payload_size == strlen("location") && !memcmp(key.payload, "location", key.payload_size))
            return find_field(f, ENTRY_VALUE);
    }
    return (field){0};
}

static kiln_status walk(field from, message kind, int depth, pull_visitor *visit, void *user, kiln_error *err) {
    if (depth > MAX_DEPTH) return kiln_fail(err, KILN_INVALID_FILE, "the model's graphs are nested too deeply");
    if (kind == TENSOR) {
        const field location = location_of(from);
        return location.payload_size ? visit(user, (const char *)location.payload, location.payload_size, err)
                                     : KILN_OK;
    }
    for (field f; next_field(&from, &f);)
        for (const struct link *link = links; link < links + KILN_COUNT(links); link++)
            if (link->from == kind && link->field == f.number) KILN_TRY(walk(f, link->to, depth + 1, visit, user, err));
    return KILN_OK;
}

kiln_status pull_visit_weights(const char *path, pull_visitor *visit, void *user, kiln_error *err) {
    kiln_mapped_file file;
    const kiln_status mapped = kiln_file_map(path, &file, err);
    if (mapped) return kiln_error_wrap(err, mapped, "\"%s\"", path);
    const kiln_status status =
        walk((field){.payload = file.data, .payload_size = file.size}, MODEL, 0, visit, user, err);
    kiln_file_unmap(&file);
    return status;
}
