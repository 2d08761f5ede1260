/* Finds the files of an ONNX model's external weights. The engine cannot load the model until they are there, so this
 * walks the few fields that lead to tensors, and steps over the weights without reading them. */
#include "pull/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum message { MODEL, FUNCTION, GRAPH, NODE, ATTRIBUTE, SPARSE, TENSOR } message;
enum { EXTERNAL_DATA = 13, DATA_LOCATION = 14, ENTRY_KEY = 1, ENTRY_VALUE = 2, MAX_DEPTH = 1000 };
enum { WIRE_VARINT = 0, WIRE_64 = 1, WIRE_BYTES = 2, WIRE_32 = 5 };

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

typedef struct span {
    const char *at;
    size_t size;
} span;

typedef struct field {
    uint64_t number, integer;
    span bytes;
} field;

static bool read_varint(span *from, uint64_t *out) {
    *out = 0;
    for (int shift = 0; shift < 64 && from->size; shift += 7) {
        const uint8_t byte = *from->at++;
        from->size--;
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

/* False at the end, or at damage, which is for the engine to describe. */
static bool read_field(span *from, field *out) {
    uint64_t tag;
    if (!read_varint(from, &tag)) return false;
    *out = (field){.number = tag >> 3};
    const int wire = (int)(tag & 7);
    if (wire == WIRE_VARINT) return read_varint(from, &out->integer);
    uint64_t size = wire == WIRE_64 ? 8 : wire == WIRE_32 ? 4 : UINT64_MAX;
    if ((wire == WIRE_BYTES && !read_varint(from, &size)) || size > from->size) return false;
    out->bytes = (span){from->at, size};
    *from = (span){from->at + size, from->size - size};
    return true;
}

static field find_field(span from, unsigned number) {
    field found = {0};
    for (field f; read_field(&from, &f);)
        if (f.number == number) found = f;
    return found;
}

static span location_of(span tensor) {
    if (find_field(tensor, DATA_LOCATION).integer != 1) return (span){0};
    for (field f; read_field(&tensor, &f);) {
        if (f.number != EXTERNAL_DATA) continue;
        const span key = find_field(f.bytes, ENTRY_KEY).bytes;
        if (key.size == strlen("location") && !memcmp(key.at, "location", key.size))
            return find_field(f.bytes, ENTRY_VALUE).bytes;
    }
    return (span){0};
}

static kiln_status walk(span from, message kind, int depth, pull_visitor *visit, void *user, kiln_error *err) {
    if (depth > MAX_DEPTH) return kiln_fail(err, KILN_INVALID_FILE, "the model's graphs are nested too deeply");
    if (kind == TENSOR) {
        const span location = location_of(from);
        return location.size ? visit(user, location.at, location.size, err) : KILN_OK;
    }
    for (field f; read_field(&from, &f);)
        for (const struct link *link = links; link < links + KILN_COUNT(links); link++)
            if (link->from == kind && link->field == f.number)
                KILN_TRY(walk(f.bytes, link->to, depth + 1, visit, user, err));
    return KILN_OK;
}

kiln_status pull_visit_weights(const char *path, pull_visitor *visit, void *user, kiln_error *err) {
    struct stat file;
    if (stat(path, &file)) return pull_file_error(err, path);
    const size_t size = (size_t)file.st_size;
    if (!size) return KILN_OK;
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return pull_file_error(err, path);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    const kiln_status status =
        bytes == MAP_FAILED ? pull_file_error(err, path) : walk((span){bytes, size}, MODEL, 0, visit, user, err);
    if (bytes != MAP_FAILED) munmap(bytes, size);
    close(descriptor);
    return status;
}
