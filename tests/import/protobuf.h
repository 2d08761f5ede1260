/* Writes ONNX messages for tests. A message is the concatenation of its fields, and lives until pb_free_all(). */
#pragma once

#include "base/math.h"
#include "base/memory.h"
#include "support/testing.h"

#include <string.h>

typedef struct pb {
    uint8_t *data;
    size_t size;
} pb;

enum { PB_MAX_PARTS = 12 };

static kiln_arena pb_arena;

static inline int pb_free_all(void **state) {
    (void)state;
    kiln_arena_free(&pb_arena);
    return 0;
}

static inline pb pb_join(const pb *parts, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) size += parts[i].size;
    pb joined = {kiln_arena_allocate(&pb_arena, size, 1), 0};
    for (size_t i = 0; i < count; i++) {
        if (parts[i].size) memcpy(joined.data + joined.size, parts[i].data, parts[i].size);
        joined.size += parts[i].size;
    }
    return joined;
}

#define PB(...) pb_join((pb[PB_MAX_PARTS]){__VA_ARGS__}, PB_MAX_PARTS)
#define PB_NOTHING ((pb){0})

static inline pb pb_varint(uint64_t value) {
    pb out = {kiln_arena_allocate(&pb_arena, 10, 1), 0};
    for (; value >= 0x80; value >>= 7) out.data[out.size++] = (uint8_t)(value | 0x80);
    out.data[out.size++] = (uint8_t)value;
    return out;
}

static inline pb pb_int(int field, int64_t value) { return PB(pb_varint(field << 3), pb_varint(value)); }
static inline pb pb_nested(int field, pb message) {
    return PB(pb_varint(field << 3 | 2), pb_varint(message.size), message);
}
static inline pb pb_bytes(int field, const void *data, size_t size) {
    return pb_nested(field, (pb){(uint8_t *)data, size});
}
static inline pb pb_text(int field, const char *text) { return pb_bytes(field, text, strlen(text)); }

/* A field for each name in "a,b,c". */
static inline pb pb_names(int field, const char *names) {
    const size_t length = strcspn(names, ",");
    if (!*names) return PB_NOTHING;
    return PB(pb_bytes(field, names, length), pb_names(field, names + length + (names[length] == ',')));
}

/* ---- ONNX. Each gives a field of the message that holds it. ---- */

static inline pb vector_named(const char *name, kiln_type type, int64_t count, pb data) {
    return PB(pb_int(1, count), pb_int(2, type), pb_text(8, name), data);
}

static inline pb initializer(const char *name, kiln_type type, int64_t count, pb data) {
    return pb_nested(5, vector_named(name, type, count, data));
}

static inline pb float_vector_info(const char *name) {
    const pb shape = pb_nested(2, pb_nested(1, pb_text(2, "n")));
    return PB(pb_text(1, name), pb_nested(2, pb_nested(1, PB(pb_int(1, KILN_F32), shape))));
}

static inline pb input(const char *name) { return pb_nested(11, float_vector_info(name)); }
static inline pb output(const char *name) { return pb_nested(12, float_vector_info(name)); }

static inline pb attribute(const char *name, pb value) { return pb_nested(5, PB(pb_text(1, name), value)); }
static inline pb graph_attribute(const char *name, pb graph) { return attribute(name, pb_nested(6, graph)); }

static inline pb node_in(int field, const char *op, const char *inputs, const char *outputs, pb rest) {
    return pb_nested(field, PB(pb_names(1, inputs), pb_names(2, outputs), pb_text(4, op), rest));
}
#define node(...) node_in(1, __VA_ARGS__)
#define body_node(...) node_in(7, __VA_ARGS__)

static inline pb function(const char *name, const char *inputs, const char *outputs, pb body) {
    return pb_nested(25, PB(pb_text(1, name), pb_names(4, inputs), pb_names(5, outputs), body));
}

/* The opset comes last, so that no prefix of a model is a model. */
static inline pb model_with(pb graph, pb rest) {
    return PB(pb_int(1, 10), pb_nested(7, graph), rest, pb_nested(8, PB(pb_text(1, "ai.onnx"), pb_int(2, 21))));
}

static inline pb model_of(pb graph) { return model_with(graph, PB_NOTHING); }
